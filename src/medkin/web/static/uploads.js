// The user's own files. The server keeps nothing of them, so this tab's memory holds the last few.

import { about, ask, json, memo } from "./api.js";
import { $, button, count, fill } from "./dom.js";
import { unpack } from "./planes.js";
import { uploadStack } from "./stacks.js";
import { go, searchFrom } from "./state.js";

const MOST_HELD = 5;
export const uploads = new Map();

class Upload {
  #answers = new Map();

  constructor(files) {
    this.name = files.length > 1 ? count(files.length, "file") : files[0].name;
    this.body = new FormData();
    for (const file of files) this.body.append("file", file, file.name);
  }

  stack() {
    return memo(this.#answers, "stack", async () => {
      const response = await ask("upload/planes", { body: this.body });
      return uploadStack(this.name, unpack(await response.arrayBuffer()));
    });
  }

  /** One for each slice, or none while the model needs a box. */
  queries(box) {
    return memo(this.#answers, String(box), () => json("upload/queries", { query: { box }, body: this.body }));
  }
}

export function refuse(reason) {
  fill(
    $("#refusal"),
    reason,
    button("Dismiss", () => ($("#refusal").hidden = true)),
  ).hidden = false;
}

function open(files) {
  const bytes = files.reduce((sum, file) => sum + file.size, 0);
  if (!about.uploads)
    return refuse("This index holds imported vectors and no model, so it can be searched only from its items.");
  if (bytes > about.limits.bytes || files.length > about.limits.files) return refuse(about.limits.refusal);
  if (!files.length) return refuse("There is no file in what was dropped.");
  // After a reload, a number would name another upload than it did in the history.
  const upload = crypto.getRandomValues(new Uint32Array(1))[0].toString(36);
  uploads.set(upload, new Upload(files));
  if (uploads.size > MOST_HELD) uploads.delete(uploads.keys().next().value);
  go(searchFrom({ upload }));
}

/** Adds a dropped file or folder's files to `found`, and stops once there are too many. */
async function gather(entry, found) {
  if (entry.name.startsWith(".") || found.length > about.limits.files) return;
  if (entry.isFile) return void found.push(await new Promise((...ends) => entry.file(...ends)));
  const reader = entry.createReader();
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length;) {
    for (const inner of some) await gather(inner, found);
  }
}

async function dropped({ items, files }) {
  const entries = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if (!entries.some((entry) => entry.isDirectory)) return [...files];
  const found = [];
  for (const entry of entries) await gather(entry, found);
  return found;
}

export const choose = () => about.uploads && $("#files").click();

export function startUploads() {
  $("#open").hidden = $("#drop-hint").hidden = !about.uploads;
  $("#open").addEventListener("click", choose);
  $("#files").addEventListener("change", ({ target }) => {
    if (target.files.length) open([...target.files]);
    target.value = "";
  });
  // A picture that is dragged from this page is no upload.
  addEventListener("dragstart", (event) => event.preventDefault());
  addEventListener("dragover", (event) => {
    event.preventDefault();
    $("#drop").hidden = !(about.uploads && event.dataTransfer.types.includes("Files"));
  });
  addEventListener("dragleave", (event) => ($("#drop").hidden ||= !event.relatedTarget));
  addEventListener("drop", (event) => {
    event.preventDefault();
    $("#drop").hidden = true;
    dropped(event.dataTransfer).then(open, () => refuse("The browser could not read what was dropped."));
  });
}

// The hits of the query, under the marks and filters.

import { about, ask, json } from "./api.js";
import { fillGrid } from "./cards.js";
import { showComparison } from "./compare.js";
import { $, button, fill, h, message, notices } from "./dom.js";
import { asked, setDrawing, showQuery } from "./query.js";
import { go, state, whole } from "./state.js";
import { choose, refuse, uploads } from "./uploads.js";

const STEP = 24;
const MOST_HITS = 500;
const FAR = "This query is unlike anything in the archive, so its hits may mean little.";

export const element = $("#search");
export const doing = (now) => (now.upload || now.box ? "Reading the image…" : "Searching…");
/** The last search, and its hits. */
export const last = { body: null, hits: [] };
const grid = $(".grid", element);
const wanted = () => Math.min(whole(state().k, STEP) || STEP, MOST_HITS);

/** What to show in this view's place, if there is nothing to search from. */
export function instead({ id, upload }) {
  const ways = [
    button("Browse the archive", () => go({ view: "" })),
    about.uploads && button("Open an image…", choose),
  ];
  if (upload && !uploads.has(upload)) {
    return message(
      "Your image is no longer here",
      "Uploads are never stored, so a reload forgets them. Drop it in again.",
      ...ways,
    );
  }
  return (
    !id &&
    !upload &&
    message("Nothing to search from yet", "Choose a picture, and its nearest kin appear here.", ...ways)
  );
}

function showInstead(...content) {
  fill(grid, h("div.empty", {}, content));
}

export function clear() {
  Object.assign(last, { body: null, hits: [] });
  fill(grid);
  fill($(".notices", element));
  $("#refined").hidden = $("#more").hidden = $("#download").disabled = true;
}

export async function show(now, signal) {
  const isNew = showQuery(now);
  if (isNew) scrollTo(0, 0);
  // An upload may take a while, and must not stand beside another query's hits meanwhile.
  if (isNew && now.upload) clear();
  $("#others").checked = Boolean(now.others);
  $("#each").checked = Boolean(now.each);
  $("#each").parentElement.hidden = about.unit === "patient";

  const query = await asked(now);
  signal.throwIfAborted();
  if (!query) {
    clear();
    setDrawing(true);
    return showInstead(
      message("Draw a box round the finding", "This archive is searched by region. Drag on your picture."),
    );
  }
  const { like, unlike, where } = now;
  const body = {
    ...query,
    like,
    unlike,
    where,
    k: wanted(),
    other_patients: Boolean(now.others),
    each_patient_once: Boolean(now.each),
  };
  const found = await json("search", { body, signal });
  Object.assign(last, { body, hits: found.hits });
  fill($(".notices", element), found.far && h("p.notice.warning", { role: "alert" }, FAR), notices(found.notes));
  fillGrid(grid, found.hits, !isNew);
  $("#refined").hidden = !like.length && !unlike.length;
  $("#more").hidden = !found.more;
  $("#download").disabled = !found.hits.length;
  if (!found.hits.length) {
    const undo = (where.length > 0 || now.others) && button("Clear the filters", () => go({ where: [], others: "" }));
    showInstead(
      message("No hits", undo ? "No other item meets every filter." : "The archive has no other item.", undo),
    );
  }
  await showComparison(now, found.hits, signal);
}

async function download() {
  const href = URL.createObjectURL(await (await ask("hits.csv", { body: last.body })).blob());
  h("a", { href, download: "hits.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

for (const name of ["others", "each"]) {
  $(`#${name}`).addEventListener("change", ({ target }) => go({ [name]: target.checked ? "1" : "" }));
}
$("#more").addEventListener("click", () => go({ k: wanted() + STEP }));
$("#download").addEventListener("click", () => download().catch((error) => refuse(error.message)));

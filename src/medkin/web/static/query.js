// The query's panel: its picture, its box, its facts and the marks.

import { about, json, memo } from "./api.js";
import { facts } from "./cards.js";
import { $, fill, h } from "./dom.js";
import { itemStack } from "./stacks.js";
import { go, namedWindow, refresh, remember, searchFrom, state, toggled, whole } from "./state.js";
import { thumbnail } from "./thumbnails.js";
import { uploads } from "./uploads.js";
import { Viewer } from "./viewer.js";

export const viewer = new Viewer("The query's picture");
const regions = new Map();
let shown = {};
let pendingWindow;

function boxOf(given) {
  const box = given.split(",").map(Number);
  return box.length === 4 && box.every(Number.isFinite) ? box : null;
}

export function setDrawing(drawing) {
  viewer.drawing = drawing;
  viewer.box = boxOf(state().box);
  viewer.draw();
  $("#draw").ariaPressed = drawing;
}

/** The changes of state that make the slice on the screen the query. */
function fromSlice() {
  const { id } = viewer.stack.frames[viewer.position];
  return id ? { id } : { slice: viewer.position };
}

function offerSlice() {
  $("#from-slice").hidden = about.unit !== "item" || !viewer.stack || viewer.position === shown.position;
}

function showMarks({ like, unlike }) {
  const list = (kind, title, ids) => {
    const undo = (id) => ({ onclick: () => go(toggled(kind, id)), title: id, "aria-label": `Unmark ${id}` });
    const marks = ids.map((id) => h("li", {}, h("button", undo(id), thumbnail({ id }))));
    return ids.length ? h("div", {}, h(`h3.${kind}`, {}, title), h("ul", {}, marks)) : null;
  };
  const clearing = { onclick: () => go({ like: [], unlike: [] }), "aria-label": "Clear the marks" };
  const clear = like.length + unlike.length > 0 && h("button.quiet", clearing, "Clear");
  fill($("#marks"), list("like", "Marked right", like), list("unlike", "Marked wrong", unlike), clear);
}

/** Starts on the picture, which the hits do not wait for. Returns whether the query is another than before. */
export function showQuery(now) {
  const upload = uploads.get(now.upload);
  const key = JSON.stringify([now.id, now.upload, now.slice]);
  const isNew = key !== shown.key;
  Object.assign(viewer, { channel: whole(now.channel, 0), window: now.window });
  setDrawing(false);
  showMarks(now);
  $("#draw").hidden = !about.regions;
  $("#clear-box").hidden = !now.box;
  if (!isNew && !shown.failed) return false;
  const own = (shown = { key, stack: upload?.stack() ?? itemStack(now.id) });
  fill($("#query-name"), upload?.name ?? now.id).title = upload?.name ?? now.id;
  fill($("#query-facts"));
  viewer.close();
  offerSlice();
  own.stack.then(
    (stack) => {
      if (own !== shown) return;
      viewer.open(stack, upload ? whole(now.slice, stack.position) : stack.position);
      own.position = viewer.position;
      const yours = h("p.muted", {}, "Your own image. It is held only by this tab.");
      fill($("#query-facts"), stack.item ? facts(stack.item, true) : yours);
    },
    () => {
      own.failed = true;
      if (own === shown) viewer.close("No picture");
    },
  );
  return isNew;
}

export const queryStack = () => shown.stack;

/** The part of a search that says what to search from, or null while a box is needed. */
export async function asked(now) {
  const box = boxOf(now.box);
  const upload = uploads.get(now.upload);
  if (!upload) {
    const { id } = now;
    return { id, query: box && (await memo(regions, `${box} ${id}`, () => json("region", { body: { id, box } }), 50)) };
  }
  const queries = await upload.queries(box);
  if (queries.length === 1) return { query: queries[0] };
  const { frames, position } = await upload.stack();
  if (!queries.length) return null;
  const { slice } = frames[Math.min(whole(now.slice, position), frames.length - 1)];
  return { query: queries.find((query) => query.slice === slice) ?? queries[0] };
}

$("#query-viewer").append(viewer.element);
viewer.addEventListener("slice", offerSlice);
viewer.addEventListener("cancel", () => setDrawing(false));
viewer.addEventListener("box", () =>
  go({ ...fromSlice(), box: viewer.box.map((share) => Number(share.toFixed(4))).join() }),
);
viewer.addEventListener("window", () => {
  // Browsers limit how often the URL may change, so a drag is noted when it rests. A preset applies to the hits too.
  const { window } = viewer;
  const { hash } = location;
  clearTimeout(pendingWindow);
  if (!window.includes(",")) return go({ window });
  pendingWindow = setTimeout(() => {
    if (hash !== location.hash) return;
    const hadPreset = namedWindow();
    remember({ window: viewer.window });
    if (hadPreset) refresh();
  }, 150);
});
$("#from-slice").addEventListener("click", () => {
  const { upload, box, window } = state();
  go(searchFrom({ upload, box, window, ...fromSlice() }));
  viewer.stage.focus();
});
$("#clear-box").addEventListener("click", () => go({ box: "" }));
$("#draw").addEventListener("click", () => {
  setDrawing(!viewer.drawing);
  viewer.stage.focus();
});

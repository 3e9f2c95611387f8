// The query and one hit, side by side.

import { facts, markButtons } from "./cards.js";
import { $, fill, h } from "./dom.js";
import { queryStack, viewer as queryViewer } from "./query.js";
import { itemStack } from "./stacks.js";
import { go, namedWindow, state, whole } from "./state.js";
import { Viewer } from "./viewer.js";

const dialog = $("#compare");
const [left, right] = [new Viewer("The query's picture"), new Viewer("The hit's picture")];
const captions = [h("div.about"), h("div.about")];
let neighbours = {};
let place = 0;

/** Two scans need not share a scale, so a window carries over as a change from each one's own. */
function follow(leader, other) {
  if (!leader.plane || !other.plane) return;
  const [{ centre, width }, from, to] = [leader.numbers, leader.scale, other.scale];
  const factor = to.width / from.width;
  other.window = leader.window.includes(",")
    ? `${to.centre + (centre - from.centre) * factor},${width * factor}`
    : leader.window;
  other.draw();
}

function caption(title, { name, item }, hit) {
  return [h("p.name.muted", {}, `${title} · ${name}`), item && facts({ ...item, ...hit }, true)];
}

export async function showComparison(now, hits, signal) {
  if (!now.compare) return;
  // A hit that was just marked has left the list, and the next one has its place.
  const at = hits.findIndex((hit) => hit.id === now.compare);
  place = at < 0 ? place : at;
  neighbours = { previous: hits[place - 1], next: hits[at < 0 ? place : place + 1] };
  const stacks = await Promise.all([
    queryStack(),
    right.stack?.name === now.compare ? right.stack : itemStack(now.compare),
  ]);
  signal.throwIfAborted();
  for (const [name, hit] of Object.entries(neighbours)) $(`#${name}`).disabled = !hit;
  fill($("#compare-marks"), markButtons(now.compare));
  fill(captions[0], caption("Query", stacks[0]));
  fill(captions[1], caption(at < 0 ? "Item" : `Hit ${at + 1}`, stacks[1], hits[at]));
  left.channel = right.channel = whole(now.channel, 0);
  if (!dialog.open) {
    Object.assign(left, { window: queryViewer.window, box: queryViewer.box, position: queryViewer.position });
    right.window = namedWindow();
    dialog.showModal();
  }
  await Promise.all([left.open(stacks[0], left.position), stacks[1] === right.stack || right.open(stacks[1])]);
  if ($("#linked").checked) follow(left, right);
}

export function closeComparison() {
  if (!dialog.open) return;
  dialog.close();
  right.close();
}

fill(
  $(".pair"),
  [left, right].map((viewer, n) => h("section", {}, viewer.element, captions[n])),
);
for (const [one, other] of [
  [left, right],
  [right, left],
]) {
  one.addEventListener("window", () => $("#linked").checked && follow(one, other));
  one.addEventListener(
    "slice",
    ({ detail }) => $("#linked").checked && other.stack && other.open(other.stack, other.position + detail),
  );
}
for (const name of ["previous", "next"]) {
  $(`#${name}`).addEventListener("click", () => go({ compare: neighbours[name].id }));
}
$("#close").addEventListener("click", () => go({ compare: "" }));
dialog.addEventListener("cancel", () => state().compare && go({ compare: "" }));

// The archive as a map, coloured by a column.

import { about, json } from "./api.js";
import { card } from "./cards.js";
import { colours, legend } from "./colours.js";
import { $, count, fill, message, notices, option } from "./dom.js";
import { Plot } from "./plot.js";
import { last } from "./search.js";
import { go, searchFrom } from "./state.js";

export const element = $("#map");
export const doing = () => "Laying out the map…";
export const instead = () => !about.count && message("The index is empty", "Add to it with `medkin export`.");
const plot = new Plot($("canvas", element));
let pendingPreview;

export async function show({ colour, where, id: query }, signal) {
  const map = await json("map", { body: { colour, where }, signal });
  const painted = colours(map.colour);
  const hits = new Set(last.hits.map((hit) => hit.id));
  plot.points = map.ids.map((id, n) => {
    return { id, at: map.points[n], colour: painted[n], active: map.matching[n], ring: hits.has(id) ? "#fff9" : null };
  });
  // In the index's order, the last class would cover the others.
  plot.points.sort((a, b) => ((a.at[0] * 1000) % 1) - ((b.at[0] * 1000) % 1));
  plot.chosen = plot.points.find(({ id }) => id === (query || plot.chosen?.id));
  plot.draw();
  preview();

  fill(
    $("#colour"),
    about.columns.map((name) => option(name)),
  ).value = map.colour.column;
  fill($("#legend"), legend(map.colour));
  fill($(".notices", element), notices(map.notes));
  const all = count(map.count, about.unit);
  fill(
    $("#map-count"),
    map.ids.length < map.count ? `A sample of ${map.ids.length.toLocaleString("en")} from ${all}` : all,
    where.length > 0 && `, of which ${map.matching.filter(Boolean).length.toLocaleString("en")} match`,
    ". Near points are alike, and longer distances mean little. Click one to search from it.",
    plot.points.some(({ ring }) => ring) && " The last search's hits have rings.",
  );
}

export function clear() {
  plot.points = [];
  plot.draw();
  for (const part of ["#legend", "#map-count", "#preview"]) fill($(part));
}

/** Once the pointer rests. */
function preview() {
  const { chosen } = plot;
  clearTimeout(pendingPreview);
  pendingPreview = setTimeout(async () => {
    const stack = chosen && (await json("item", { query: { id: chosen.id } }).catch(() => null));
    if (chosen === plot.chosen) fill($("#preview"), stack && card(stack.item));
  }, 60);
}

plot.addEventListener("choose", preview);
plot.addEventListener("open", () => go(searchFrom({ id: plot.chosen.id })));
$("#colour").addEventListener("change", ({ target }) => go({ colour: target.value }));

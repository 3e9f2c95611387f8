// An item as a picture with its facts, and a grid of those.

import { about } from "./api.js";
import { count, fill, h, text } from "./dom.js";
import { go, href, searchFrom, state, toggled } from "./state.js";
import { thumbnail } from "./thumbnails.js";

const MOST_ROWS = 4;

function score({ similarity, standing }) {
  const usual =
    standing == null ? "" : ` This match is closer than ${Math.round(standing)}% of the archive's usual hits.`;
  const title = `100 is the same picture, and 0 no closer than two unrelated ones.${usual}`;
  return h("span.score", { title }, h("small", {}, "similarity"), String(Math.round(similarity)));
}

/** A card has room for a few rows. Its tooltip, the query and the side-by-side view have them all. */
export function facts(item, whole = false) {
  const truth = item.label ?? item.value;
  const guess = item.predicted ?? item.predicted_value;
  const rows = [
    ["patient", item.patient],
    // The table's column of files only repeats the id, and its box is drawn.
    ...item.columns.filter(
      ([name, value]) => ![item.id, item.case].includes(value) && !about.box_columns.includes(name),
    ),
    ["predicted", whole || truth == null ? guess : null],
    ["split", whole ? item.split : null],
  ].filter(([, value]) => value != null);
  const shown = whole ? rows : rows.slice(0, MOST_ROWS);
  const title = whole ? null : [item.id, ...rows.map(([name, value]) => `${name}: ${text(value)}`)].join("\n");
  const name = item.slices > 1 ? item.case : item.id;
  return h(
    whole ? "div.facts.whole" : "div.facts",
    { title },
    h("p.head", {}, h("span.name", {}, text(truth ?? name)), item.similarity != null && score(item)),
    truth != null && !whole && h("p.name.muted", {}, name),
    shown.length > 0 &&
      h(
        "dl",
        {},
        shown.map(([name, value]) => [h("dt.name", {}, name), h("dd.name", {}, text(value))]),
      ),
    rows.length > shown.length && h("p.muted", {}, `and ${rows.length - shown.length} more`),
  );
}

export function markButtons(id, classes = "") {
  return Object.entries({ like: "✓ Right", unlike: "✕ Wrong" }).map(([kind, words]) => {
    const onclick = () => go(toggled(kind, id));
    const pressed = state()[kind].includes(id);
    return h(`button.${kind}${classes}`, { onclick, "aria-pressed": pressed, "data-key": `${kind} ${id}` }, words);
  });
}

export function card(item) {
  const { id, rank } = item;
  const flag = item.is_query ? "same picture" : item.same_patient ? "same patient" : "";
  const place = item.slices > 1 ? count(item.slices, "slice") : item.slice != null && `slice ${item.slice}`;
  const tags = [rank && h("span", {}, String(rank)), place && h("span", {}, place), flag && h("span.flag", {}, flag)];
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(searchFrom({ id }));
  };
  const link = { href: href(searchFrom({ id })), onclick, "aria-label": `Search from ${id}`, "data-key": `card ${id}` };
  const compare = { onclick: () => go({ compare: id }), "data-key": `compare ${id}` };
  return h(
    "article.card",
    { "data-id": id },
    h("a", link, thumbnail(item), h("div.tags", {}, tags)),
    facts(item),
    rank && h("footer", {}, markButtons(id, ".quiet"), h("button.quiet.compare", compare, "Compare")),
  );
}

/** With `glide`, cards move from their old places, so that the eye can follow what a mark has changed. */
export function fillGrid(grid, items, glide = false) {
  const cards = () => [...grid.querySelectorAll(".card")];
  const before = new Map(cards().map((one) => [one.dataset.id, [one.offsetLeft, one.offsetTop]]));
  const focused = cards().findIndex((one) => one.contains(document.activeElement));
  fill(grid, items.map(card));
  if (focused >= 0 && !grid.contains(document.activeElement)) {
    cards()[glide ? Math.min(focused, items.length - 1) : 0]?.querySelector("a").focus({ preventScroll: true });
  }
  if (!glide || !before.size || matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  for (const one of cards()) {
    const [left, top] = before.get(one.dataset.id) ?? [];
    const from = left == null ? { opacity: 0 } : { translate: `${left - one.offsetLeft}px ${top - one.offsetTop}px` };
    if (from.translate !== "0px 0px") one.animate([{ ...from, offset: 0 }], { duration: 280, easing: "ease-out" });
  }
}

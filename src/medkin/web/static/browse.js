// The archive, a page at a time.

import { about, json } from "./api.js";
import { fillGrid } from "./cards.js";
import { $, button, count, fill, h, message, notices } from "./dom.js";
import { go, whole } from "./state.js";

export const element = $("#browse");
export const doing = () => "Loading…";
let shownPage = 1;

function pager({ page, pages }) {
  const step = (words, to) => {
    const disabled = to < 1 || to > pages ? "" : null;
    return h("button", { onclick: () => go({ page: to }), disabled, "data-key": words }, words);
  };
  const place = h("span.muted", {}, `Page ${page.toLocaleString("en")} of ${pages.toLocaleString("en")}`);
  return pages > 1 ? [step("Previous", page - 1), place, step("Next", page + 1)] : [];
}

export async function show({ where, page }, signal) {
  const found = await json("browse", { body: { where, page: whole(page, 1) || 1 }, signal });
  const matching = count(found.matching, about.unit);
  const grid = $(".grid", element);
  fill($("#browse-count"), found.total < found.matching ? `${matching} in ${count(found.total, "scan")}` : matching);
  fill($(".notices", element), notices(found.notes));
  fill($("#pager"), pager(found));
  fill($("#pager-below"), pager(found));
  fillGrid(grid, found.items);
  if (found.page !== shownPage) scrollTo(0, 0);
  shownPage = found.page;
  if (!found.items.length) {
    const filtered = message(
      "Nothing matches",
      "No item meets every filter.",
      button("Clear the filters", () => go({ where: [] })),
    );
    fill(
      grid,
      h("div.empty", {}, where.length ? filtered : message("The index is empty", "Add to it with `medkin export`.")),
    );
  }
}

export function clear() {
  for (const part of [".grid", "#browse-count", "#pager", "#pager-below"]) fill($(part, element));
}

// Shows the view that the URL names, whenever it changes.

import { about, json } from "./api.js";
import * as browse from "./browse.js";
import { closeComparison } from "./compare.js";
import { $, button, count, fill, h, message } from "./dom.js";
import { showFilters, startFilters } from "./filters.js";
import { startKeys } from "./keys.js";
import * as map from "./map.js";
import * as search from "./search.js";
import { go, href, refresh, state } from "./state.js";
import { startUploads } from "./uploads.js";

const VIEWS = { browse, search, map };
let showing = new AbortController();

/** The index may grow or shrink while the page is open. */
async function learnAbout() {
  Object.assign(about, await json("about"));
  fill(
    $("#archive"),
    [about.name, count(about.count, about.unit), about.synthetic && "synthetic"].filter(Boolean).join(" · "),
  );
}

function showFailure(view, error, { where }) {
  const undo = where.length > 0 && button("Remove the last filter", () => go({ where: where.slice(0, -1) }));
  closeComparison();
  view.clear();
  fill(
    $(".notices", view.element),
    h("p.notice.error", { role: "alert" }, error.message, undo, button("Try again", refresh)),
  );
}

async function show() {
  showing.abort();
  const { signal } = (showing = new AbortController());
  const now = state();
  const view = Object.hasOwn(VIEWS, now.view) ? VIEWS[now.view] : browse;
  const instead = view.instead?.(now);
  for (const [name, one] of Object.entries(VIEWS)) {
    one.element.hidden = one !== view || Boolean(instead);
    Object.assign($(`#to-${name}`), { href: href({ view: name }), ariaCurrent: one === view ? "page" : null });
  }
  fill($("#instead"), instead).hidden = !instead;
  $("#refusal").hidden = true;
  showFilters(now);
  if (view !== search || instead || !now.compare) closeComparison();
  $("main").ariaBusy = true;
  fill($("#status"), view.doing(now));
  try {
    if (!instead) await view.show(now, signal);
  } catch (error) {
    if (!signal.aborted) showFailure(view, error, now);
  }
  if (signal.aborted) return;
  $("main").ariaBusy = false;
  fill($("#status"));
  learnAbout().catch(() => {});
}

try {
  await learnAbout();
  startFilters();
  startUploads();
  startKeys();
  addEventListener("popstate", show);
  show();
} catch (error) {
  fill(
    $("#instead"),
    message(
      "The archive cannot be opened",
      error.message,
      button("Try again", () => location.reload()),
    ),
  ).hidden = false;
  $("main").ariaBusy = false;
}

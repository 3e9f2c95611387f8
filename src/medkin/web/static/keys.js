// Keys that work anywhere on the page. Each does what some button does.

import { $ } from "./dom.js";
import { ARROWS } from "./gestures.js";

const ON_PAGE = { b: "#to-browse", s: "#to-search", m: "#to-map", o: "#open", "?": "#to-help" };
const ON_CARD = { r: ".like", w: ".unlike", c: ".compare" };
const SIDE_BY_SIDE = { r: ".like", w: ".unlike", ArrowLeft: "#previous", ArrowRight: "#next" };

function click(selector, within) {
  const control = selector && within && $(selector, within);
  if (control && !control.hidden) control.click();
  return Boolean(control);
}

function move([across, down], from) {
  const cards = [...document.querySelectorAll("main > section:not([hidden]) .grid .card")];
  const columns = cards.filter((card) => card.offsetTop === cards[0].offsetTop).length;
  const next = cards[from ? cards.indexOf(from) + across + down * columns : 0];
  next?.querySelector("a").focus();
  return Boolean(next);
}

/** Returns whether the key meant anything. */
function press({ key, target }) {
  const card = target.closest(".grid .card");
  const letter = key.length === 1 ? key.toLowerCase() : key;
  if ($("#compare").open) return click(SIDE_BY_SIDE[letter], $("#compare"));
  if ($("#help").open) return false;
  if (key === "/") return !$("#column").focus();
  if (ARROWS[key]) return !target.closest(".viewer, #map") && move(ARROWS[key], card);
  return click(ON_CARD[letter], card) || click(ON_PAGE[letter], document);
}

export function startKeys() {
  addEventListener("keydown", (event) => {
    const { target } = event;
    if (event.defaultPrevented || event.altKey || event.ctrlKey || event.metaKey || !event.key) return;
    if (target.matches("select, input:not([type=checkbox])")) {
      if (event.key === "Escape") target.blur();
    } else if (press(event)) event.preventDefault();
  });
  $("#to-help").addEventListener("click", () => $("#help").showModal());
  $("#help button").addEventListener("click", () => $("#help").close());
}

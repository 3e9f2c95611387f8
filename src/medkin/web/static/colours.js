// A column's values as colours, and their legend.

import { clamp, h, text } from "./dom.js";

// The first ones stay apart for colour-blind eyes too.
const PALETTE = ["#56b4e9", "#e69f00", "#2fbf92", "#d98ab8", "#f0e442", "#e8663c", "#8f8cf2", "#e6e9ec", "#a2794f"];
const RAMP = ["#4d5bd0", "#2f9bc4", "#4cc68d", "#c3dd4b", "#fde98a"];
const [OTHER, MISSING] = ["#7b8792", "#434c54"];

function onRamp(share) {
  const at = clamp(share, 0, 1) * (RAMP.length - 1);
  const lower = Math.min(Math.floor(at), RAMP.length - 2);
  const part = (colour, n) => parseInt(colour.slice(1 + 2 * n, 3 + 2 * n), 16);
  return `rgb(${[0, 1, 2].map((n) => part(RAMP[lower], n) * (lower + 1 - at) + part(RAMP[lower + 1], n) * (at - lower))})`;
}

export function colours({ values, names, low, high }) {
  const of = (value) => (names ? (PALETTE[names.indexOf(value)] ?? OTHER) : onRamp((value - low) / (high - low || 1)));
  return values.map((value) => (value == null ? MISSING : of(value)));
}

function swatch(background, tag = "i") {
  const element = h(tag);
  element.style.background = background;
  return element;
}

export function legend({ values, names, low, high }) {
  const entry = (name, colour, belongs) => {
    const { length } = values.filter(belongs);
    return (
      length > 0 &&
      h(
        "li",
        {},
        swatch(colour),
        h("span.name", { title: name }, name),
        h("span.muted", {}, length.toLocaleString("en")),
      )
    );
  };
  const missing = entry("missing", MISSING, (value) => value == null);
  if (!names) {
    const [first, last] = [low, high].map((end) => h("span", {}, text(Number(end.toPrecision(4)))));
    return [h("li", {}, first, swatch(`linear-gradient(to right, ${RAMP})`, "i.ramp"), last), missing];
  }
  const named = names.map((name, n) => entry(name, PALETTE[n], (value) => value === name));
  return [...named, entry("others", OTHER, (value) => value != null && !names.includes(value)), missing];
}

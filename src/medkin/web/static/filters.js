// The bar of conditions. The server parses them, in the words of `--where`.

import { about, json } from "./api.js";
import { $, fill, h, option } from "./dom.js";
import { go, namedWindow, state, whole } from "./state.js";

const OPERATORS = {
  "=": "is",
  "!=": "is not",
  ">=": "at least",
  "<=": "at most",
  ">": "over",
  "<": "under",
  contains: "contains",
  in: "is one of",
  "not in": "is none of",
  "is missing": "is missing",
  "is not missing": "is known",
};
const [column, operator, value] = ["#column", "#operator", "#value"].map((selector) => $(selector));

const isPlain = (word) => /^[\p{L}\p{N}_.-]+$/u.test(word) && !/^(in|is|not|contains|missing|and|or)$/i.test(word);
const quoted = (word) => (isPlain(word) ? word : `"${word.replaceAll('"', '""')}"`);

function condition() {
  const words = operator.value.endsWith("in") ? value.value.split(",") : [value.value];
  const values = value.disabled ? "" : words.map((word) => quoted(word.trim())).join(", ");
  return `${quoted(column.value)} ${operator.value} ${values}`.trim();
}

async function suggest() {
  const values = await json("suggestions", { query: { column: column.value } }).catch(() => []);
  fill(
    $("#suggestions"),
    values.map((one) => option(one)),
  );
}

export function startFilters() {
  fill(
    column,
    about.columns.map((name) => option(name)),
  );
  fill(
    operator,
    Object.entries(OPERATORS).map(([sign, words]) => option(sign, words)),
  );
  value.addEventListener("focus", suggest);
  operator.addEventListener("change", () => {
    value.disabled = operator.value.endsWith("missing");
    value.placeholder = operator.value.endsWith("in") ? "A, B" : "value";
  });
  $("#filter").addEventListener("submit", (event) => {
    event.preventDefault();
    go({ where: [...new Set([...state().where, condition()])], page: "" });
    value.value = "";
  });

  $("#channels").hidden = about.channels.length < 2;
  fill(
    $("#channel"),
    about.channels.map((name, n) => option(n, name)),
  );
  $("#channel").addEventListener("change", ({ target }) => go({ channel: target.value, window: namedWindow() }));
}

export function showFilters({ where, channel }) {
  const chip = (one) => {
    const onclick = () => go({ where: where.filter((other) => other !== one), page: "" });
    return h("li", {}, h("button.primary", { onclick, "aria-label": `Remove the filter ${one}` }, `${one}\u2002×`));
  };
  fill($("#conditions"), where.map(chip));
  $("#channel").value = whole(channel, 0);
}

// Building the page. Text only ever becomes a text node or an attribute's value, and never markup.

export const $ = (selector, within = document) => within.querySelector(selector);

/** `tag` may end in classes, as in "p.muted". An attribute that starts with "on" is a listener. */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value != null) element.setAttribute(key, value);
  }
  return fill(element, ...children);
}

/** Replaces its children. The focus returns to the one with the same `data-key`, if there is one. */
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  if (key) [...element.querySelectorAll("[data-key]")].find((one) => one.dataset.key === key)?.focus();
  return element;
}

export const button = (text, onclick) => h("button", { onclick }, text);
export const option = (value, text = value) => h("option", { value }, text);
export const notices = (lines) => lines.map((line) => h("p.notice", {}, line));
export const message = (title, text, ...buttons) => [h("h2", {}, title), h("p", {}, text), buttons];
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** A cell as people write it, without the digits that a float32 adds. */
export function text(value) {
  return String(typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(6)) : value);
}

// Small pictures. They load when near the screen, a few at a time, so a search always finds a free connection.

import { about, ask } from "./api.js";
import { fill, h } from "./dom.js";
import { state, whole } from "./state.js";

const AT_ONCE = 3;
const MOST_HELD = 600;
export const MOVED = "No picture: the file has moved or changed";

// The server forbids the browser's disk cache, so what was seen lately is held here.
const held = new Map();
const starts = new WeakMap();
const waiting = [];
let loading = 0;

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      waiting.push(target);
    }
    advance();
  },
  { rootMargin: "500px" },
);

function advance() {
  while (loading < AT_ONCE && waiting.length) {
    const stage = waiting.shift();
    if (!stage.isConnected) continue;
    loading += 1;
    starts
      .get(stage)()
      .finally(() => {
        loading -= 1;
        advance();
      });
  }
}

async function load(query) {
  const response = await ask("thumbnail", { query });
  if (response.status === 204) throw new Error(MOVED);
  const image = h("img", { src: URL.createObjectURL(await response.blob()) });
  await image.decode();
  return { url: image.src, ratio: image.naturalWidth / image.naturalHeight };
}

function hold(key, picture) {
  held.set(key, picture);
  if (held.size > MOST_HELD) {
    const [oldest, { url }] = held.entries().next().value;
    held.delete(oldest);
    URL.revokeObjectURL(url);
  }
}

/** Lays `element` over a sheet at left, top, right and bottom, or hides it. */
export function placeBox(element, box) {
  element.hidden = !box;
  if (box) element.style.inset = [box[1], 1 - box[2], 1 - box[3], box[0]].map((share) => `${100 * share}%`).join(" ");
  return element;
}

export function thumbnail({ id, box }) {
  const { channel, window } = state();
  const query = { id, channel: whole(channel, 0), window: Object.hasOwn(about.windows, window) ? window : "" };
  const key = JSON.stringify(query);
  const stage = h("div.stage");
  const show = ({ url, ratio }) => {
    const sheet = h(
      "div.sheet",
      {},
      h("img", { src: url, alt: "", decoding: "sync" }),
      box && placeBox(h("div.box"), box),
    );
    sheet.style.setProperty("--ratio", ratio);
    fill(stage, sheet);
  };
  if (held.has(key)) {
    show(held.get(key));
    return stage;
  }
  stage.classList.add("waiting");
  starts.set(stage, async () => {
    try {
      if (!held.has(key)) hold(key, await load(query));
      show(held.get(key));
    } catch (error) {
      fill(stage, h("p.placeholder", {}, error.message));
    }
    stage.classList.remove("waiting");
  });
  watcher.observe(stage);
  return stage;
}

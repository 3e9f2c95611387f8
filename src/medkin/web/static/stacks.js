// What a viewer scrolls through: `frames`, the `position` to start at, and `load`, which gives a frame's plane.

import { ask, json, memo } from "./api.js";
import { unpack } from "./planes.js";

const MOST_PLANES = 80;

export async function itemStack(id) {
  const stack = await json("item", { query: { id } });
  const held = new Map();
  const read = async ({ id, member }) => unpack(await (await ask("plane", { query: { id, member } })).arrayBuffer())[0];
  return { ...stack, name: id, load: (n) => memo(held, n, () => read(stack.frames[n]), MOST_PLANES) };
}

export function uploadStack(name, planes) {
  const frames = planes.map(({ slice }) => ({ slice }));
  return { name, frames, position: planes.length >> 1, load: async (n) => planes[n] };
}

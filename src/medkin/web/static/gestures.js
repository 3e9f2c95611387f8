// What the mouse and keys do on a viewer. A finished box is told by a "box" event, and a cancelled one by "cancel".

import { clamp } from "./dom.js";

export const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const LEAST_SIDE = 0.01;
const KEY_STEP = 0.02;
const WHEEL_STEP = 40;

function shares(event, element) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return [clamp((event.clientX - left) / width, 0, 1), clamp((event.clientY - top) / height, 0, 1)];
}

/** Across is the width, and down the level, as on a workstation. */
function shiftWindow(viewer, { centre, width }, across, down) {
  viewer.setNumbers(centre + down * width, Math.max(viewer.scale.step, width * Math.exp(2 * across)));
}

function zoom(viewer, point) {
  viewer.sheet.style.transformOrigin = point.map((share) => `${100 * share}%`).join(" ");
  viewer.sheet.classList.toggle("zoomed");
}

function movedBox([left, top, right, bottom], [x, y], sizing) {
  const [dx, dy] = [x * KEY_STEP, y * KEY_STEP];
  if (sizing) return [left, top, clamp(right + dx, left + LEAST_SIDE, 1), clamp(bottom + dy, top + LEAST_SIDE, 1)];
  const [across, down] = [clamp(dx, -left, 1 - right), clamp(dy, -top, 1 - bottom)];
  return [left + across, top + down, right + across, bottom + down];
}

function listenToPointer(viewer) {
  const { stage, sheet } = viewer;
  let start = null;
  stage.addEventListener("pointerdown", (event) => {
    if (event.button || !viewer.plane) return;
    start = { event, point: shares(event, sheet), numbers: viewer.numbers, moved: false };
    stage.setPointerCapture(event.pointerId);
  });
  stage.addEventListener("pointermove", (event) => {
    if (!viewer.plane) return;
    const [x, y] = shares(event, sheet);
    if (!start) return viewer.read([x, y]);
    const [across, down] = [event.clientX - start.event.clientX, event.clientY - start.event.clientY];
    if (!(start.moved ||= Math.hypot(across, down) > 3)) return;
    if (!viewer.drawing) return shiftWindow(viewer, start.numbers, across / 400, down / 400);
    const [x0, y0] = start.point;
    viewer.box = [Math.min(x, x0), Math.min(y, y0), Math.max(x, x0), Math.max(y, y0)];
    viewer.drawBox();
  });
  stage.addEventListener("lostpointercapture", () => {
    const { box } = viewer;
    const drawn = start?.moved && viewer.drawing && Math.min(box[2] - box[0], box[3] - box[1]) >= LEAST_SIDE;
    start = null;
    if (drawn) viewer.dispatchEvent(new Event("box"));
  });
  stage.addEventListener("pointerleave", () => viewer.read(null));
  stage.addEventListener("dblclick", (event) => viewer.plane && zoom(viewer, shares(event, sheet)));
}

function listenToWheel(viewer) {
  let turned = 0;
  const onwheel = (event) => {
    if (event.ctrlKey || !(viewer.stack?.frames.length > 1)) return;
    event.preventDefault();
    // A touchpad sends many small turns, and a mouse one large one for each notch.
    turned += event.deltaMode ? event.deltaY * WHEEL_STEP : event.deltaY;
    if (Math.abs(turned) < WHEEL_STEP) return;
    viewer.scrollTo(viewer.position + Math.sign(turned));
    turned = 0;
  };
  viewer.stage.addEventListener("wheel", onwheel, { passive: false });
}

/** Returns false for a key that it leaves to the page. */
function press(viewer, { key, shiftKey }) {
  const arrow = ARROWS[key];
  if (viewer.drawing && arrow) {
    viewer.box = movedBox(viewer.box ?? [0.4, 0.4, 0.6, 0.6], arrow, shiftKey);
    viewer.drawBox();
  } else if (viewer.drawing && key === "Enter" && viewer.box) viewer.dispatchEvent(new Event("box"));
  else if (viewer.drawing && key === "Escape") viewer.dispatchEvent(new Event("cancel"));
  else if (arrow && shiftKey) shiftWindow(viewer, viewer.numbers, arrow[0] / 20, arrow[1] / 20);
  else if (arrow?.[1]) viewer.scrollTo(viewer.position + arrow[1]);
  else if (key === "z") zoom(viewer, [0.5, 0.5]);
  else return false;
  return true;
}

export function listen(viewer) {
  listenToPointer(viewer);
  listenToWheel(viewer);
  viewer.stage.addEventListener("keydown", (event) => {
    if (viewer.plane && !(event.altKey || event.ctrlKey || event.metaKey) && press(viewer, event))
      event.preventDefault();
  });
}

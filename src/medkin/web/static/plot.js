// Points on a canvas that zooms and pans. It tells of the point in hand by a "choose" event, and of a click by "open".

import { clamp } from "./dom.js";
import { ARROWS } from "./gestures.js";

const MARGIN = 28;
const REACH = 14;

export class Plot extends EventTarget {
  /** Each has `at`, `colour`, whether it is `active`, and perhaps the colour of a `ring`. */
  points = [];
  chosen = null;
  #zoom = 1;
  #shift = [0, 0];

  constructor(canvas) {
    super();
    this.canvas = canvas;
    new ResizeObserver(() => this.draw()).observe(canvas);
    this.#listenToPointer();
    canvas.addEventListener("keydown", (event) => this.#press(event) && event.preventDefault());
  }

  draw() {
    const { canvas, points } = this;
    const size = [canvas.clientWidth, canvas.clientHeight];
    const extent = [0, 1].map((n) => Math.max(1e-3, ...points.map(({ at }) => at[n])));
    const scale = this.#zoom * Math.min(...size.map((side, n) => (side - 2 * MARGIN) / extent[n]));
    [canvas.width, canvas.height] = size.map((side) => side * devicePixelRatio);
    const pen = canvas.getContext("2d");
    const radius = clamp(110 / Math.sqrt(points.length), 2, 6) * this.#zoom ** 0.3;
    const circle = ({ screen }, wider = 0) => {
      pen.beginPath();
      pen.arc(...screen, radius + wider, 0, 2 * Math.PI);
    };
    pen.scale(devicePixelRatio, devicePixelRatio);
    for (const point of points) {
      point.screen = point.at.map((share, n) => size[n] / 2 + this.#shift[n] + (share - extent[n] / 2) * scale);
      Object.assign(pen, { fillStyle: point.colour, globalAlpha: point.active ? 0.85 : 0.1 });
      circle(point);
      pen.fill();
    }
    for (const point of points.filter((one) => one.ring || one === this.chosen)) {
      Object.assign(pen, { strokeStyle: point.ring ?? "#fff", globalAlpha: 1, lineWidth: 1.5 });
      circle(point, point === this.chosen ? 6 : 2.5);
      pen.stroke();
    }
  }

  /** The active point whose offset from `from` costs least, if any costs under `most`. */
  #nearest(from, cost = Math.hypot, most = Infinity) {
    let best = null;
    for (const point of this.points.filter(({ active }) => active)) {
      const own = cost(point.screen[0] - from[0], point.screen[1] - from[1]);
      if (own < most) [best, most] = [point, own];
    }
    return best;
  }

  #choose(point) {
    if (!point || point === this.chosen) return;
    this.chosen = point;
    this.draw();
    this.dispatchEvent(new Event("choose"));
  }

  #zoomBy(factor, about) {
    const zoom = clamp(this.#zoom * factor, 1, 40);
    const middle = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2];
    const from = (about ?? middle).map((place, n) => place - middle[n]);
    this.#shift = this.#shift.map((shift, n) => (zoom > 1 ? from[n] + ((shift - from[n]) * zoom) / this.#zoom : 0));
    this.#zoom = zoom;
    this.draw();
  }

  #listenToPointer() {
    const { canvas } = this;
    const under = (event) => this.#nearest([event.offsetX, event.offsetY], Math.hypot, REACH);
    let dragged = 0;
    canvas.addEventListener("pointerdown", () => (dragged = 0));
    canvas.addEventListener("pointermove", (event) => {
      canvas.style.cursor = event.buttons ? "grabbing" : under(event) ? "pointer" : "";
      if (!event.buttons) return this.#choose(under(event));
      dragged += Math.hypot(event.movementX, event.movementY);
      this.#shift = [this.#shift[0] + event.movementX, this.#shift[1] + event.movementY];
      this.draw();
    });
    canvas.addEventListener("click", (event) => {
      if (dragged > 4 || !under(event)) return;
      this.#choose(under(event));
      this.dispatchEvent(new Event("open"));
    });
    const onwheel = (event) => {
      event.preventDefault();
      this.#zoomBy(Math.exp(-clamp(event.deltaY * (event.deltaMode ? 30 : 1), -100, 100) / 400), [
        event.offsetX,
        event.offsetY,
      ]);
    };
    canvas.addEventListener("wheel", onwheel, { passive: false });
  }

  #press({ key, altKey, ctrlKey, metaKey }) {
    const { chosen, canvas } = this;
    if (altKey || ctrlKey || metaKey) return false;
    if (ARROWS[key]) {
      const [x, y] = ARROWS[key];
      const ahead = (dx, dy) => (dx * x + dy * y > Math.abs(dx * y + dy * x) ? Math.hypot(dx, dy) : Infinity);
      this.#choose(
        chosen ? this.#nearest(chosen.screen, ahead) : this.#nearest([canvas.clientWidth / 2, canvas.clientHeight / 2]),
      );
    } else if (key === "Enter" && chosen) this.dispatchEvent(new Event("open"));
    else if (["+", "=", "-"].includes(key)) this.#zoomBy(key === "-" ? 1 / 1.4 : 1.4, chosen?.screen);
    else return false;
    return true;
  }
}

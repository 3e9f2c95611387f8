// A large picture: its slices, its window and its box. It tells of the user's changes by "slice" and "window" events.

import { about } from "./api.js";
import { clamp, fill, h, option } from "./dom.js";
import { listen } from "./gestures.js";
import { ownChannel, paint, valueAt } from "./planes.js";
import { MOVED, placeBox } from "./thumbnails.js";

const rounded = (value, range) => Number(range >= 50 ? value.toFixed(0) : value.toPrecision(3));

export class Viewer extends EventTarget {
  stack = null;
  plane = null;
  position = 0;
  channel = 0;
  /** A preset's name, "centre,width", or "" for the picture's own. */
  window = "";
  /** The user's box, which takes the place of a stored one. */
  box = null;
  /** Whether a drag draws the box. */
  drawing = false;
  #loading = false;
  #typing = null;

  constructor(name) {
    super();
    const onchange = () => this.setNumbers(this.level.valueAsNumber, this.width.valueAsNumber);
    this.canvas = h("canvas");
    this.outline = h("div.box");
    this.sheet = h("div.sheet", {}, this.canvas, this.outline);
    this.note = h("p.placeholder");
    this.readout = h("span.corner");
    const described = { tabindex: 0, role: "application", "aria-label": name };
    this.stage = h("div.stage", described, this.sheet, this.note, this.readout);
    this.slider = h("input", {
      type: "range",
      "aria-label": "Slice",
      oninput: () => this.scrollTo(this.slider.valueAsNumber),
    });
    this.place = h("output.muted");
    this.slices = h("div.row", {}, this.slider, this.place);
    this.presets = h("select", { "aria-label": "Window preset", onchange: () => this.setWindow(this.presets.value) });
    const typing = { oninput: ({ target }) => (this.#typing = target), onblur: () => (this.#typing = null) };
    this.level = h("input", { type: "number", step: "any", onchange, ...typing });
    this.width = h("input", { type: "number", step: "any", min: 0, onchange, ...typing });
    const field = (words, input) => h("label", {}, h("span.muted", {}, words), input);
    const reset = h("button.quiet", { onclick: () => this.setWindow("") }, "Reset");
    this.controls = h("div.row", {}, field("Level", this.level), field("Width", this.width), this.presets, reset);
    this.element = h("div.viewer", {}, this.stage, this.slices, this.controls);
    listen(this);
    this.close();
  }

  close(note = "Loading…") {
    this.stack = this.plane = null;
    this.note.textContent = note;
    this.draw();
  }

  open(stack, position = stack.position) {
    if (stack !== this.stack) {
      this.close();
      this.sheet.classList.remove("zoomed");
    }
    this.stack = stack;
    this.position = clamp(position, 0, stack.frames.length - 1);
    return this.#load();
  }

  /** One request at a time, for wherever the user has got to by then. */
  async #load() {
    this.draw();
    if (this.#loading || !this.stack) return;
    const { stack, position } = this;
    this.#loading = true;
    const [plane, note] = await stack.load(position).then(
      (own) => [own, MOVED],
      (error) => [null, error.message],
    );
    this.#loading = false;
    if (stack === this.stack) {
      Object.assign(this, { plane, shown: position });
      this.note.textContent = note;
    }
    if (stack !== this.stack || position !== this.position) return this.#load();
    this.draw();
  }

  get scale() {
    return this.plane?.scales[ownChannel(this.plane, this.channel)];
  }

  get preset() {
    return this.scale?.hounsfield && Object.hasOwn(about.windows, this.window) ? this.window : "";
  }

  get numbers() {
    const [centre, width] = this.preset ? about.windows[this.preset] : this.window.split(",").map(Number);
    return width > 0 && Number.isFinite(centre + width) ? { centre, width } : this.scale;
  }

  draw() {
    const { plane, stack } = this;
    const count = stack?.frames.length ?? 0;
    this.sheet.hidden = !plane;
    this.note.hidden = Boolean(plane);
    this.controls.inert = !plane;
    this.slices.hidden = count < 2;
    this.presets.hidden = !this.scale?.hounsfield;
    this.stage.classList.toggle("drawing", this.drawing);
    Object.assign(this.slider, { max: count - 1, value: this.position });
    this.place.value = plane?.slice == null ? `${this.position + 1} of ${count}` : `slice ${plane.slice}`;
    this.readout.textContent = "";
    for (const [input, name] of [
      [this.level, "centre"],
      [this.width, "width"],
    ]) {
      if (input !== this.#typing) input.value = plane ? rounded(this.numbers[name], this.numbers.width) : "";
    }
    if (!plane) return;
    paint(this.canvas, plane, ownChannel(plane, this.channel), this.numbers);
    this.sheet.style.setProperty("--ratio", plane.width / plane.height);
    this.drawBox();
    if (!this.presets.length) {
      fill(
        this.presets,
        option("", "CT preset"),
        Object.keys(about.windows).map((name) => option(name, name.replace("_", " "))),
      );
    }
    this.presets.value = this.preset;
  }

  drawBox() {
    placeBox(this.outline, this.box ?? this.stack?.frames[this.shown]?.box);
  }

  /** Shows the value at these shares of the picture. */
  read(point) {
    if (!this.plane || this.plane.colour) return;
    const value = point && valueAt(this.plane, ownChannel(this.plane, this.channel), point);
    this.readout.textContent = point ? `${rounded(value, this.scale.width)}${this.scale.hounsfield ? " HU" : ""}` : "";
  }

  scrollTo(position) {
    const by = clamp(position, 0, this.stack.frames.length - 1) - this.position;
    if (!by) return;
    this.open(this.stack, position);
    this.dispatchEvent(new CustomEvent("slice", { detail: by }));
  }

  setWindow(window) {
    this.window = window;
    this.#typing = null;
    this.draw();
    this.dispatchEvent(new Event("window"));
  }

  setNumbers(centre, width) {
    this.setWindow(
      Number.isFinite(centre) && width > 0 ? [centre, width].map((n) => Number(n.toPrecision(6))).join() : this.window,
    );
  }
}

// A slice's own values, as planes.py packs them, and their greys under a window.

const CODES = 65536;

export function unpack(buffer) {
  const planes = [];
  for (let at = 0; at < buffer.byteLength;) {
    const length = new DataView(buffer).getUint32(at, true);
    const plane = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, at + 4, length)));
    plane.codes = new Uint16Array(buffer, at + 4 + length, plane.scales.length * plane.width * plane.height);
    planes.push(plane);
    at += 4 + length + plane.codes.byteLength;
  }
  return planes;
}

export const ownChannel = (plane, channel) => (plane.colour ? 0 : Math.min(channel, plane.scales.length - 1));

/** The value at shares of the width and height. */
export function valueAt(plane, channel, [x, y]) {
  const { width, height, codes, scales } = plane;
  const [column, row] = [Math.min(width - 1, Math.floor(x * width)), Math.min(height - 1, Math.floor(y * height))];
  return scales[channel].low + scales[channel].step * codes[(channel * height + row) * width + column];
}

export function paint(canvas, plane, channel, { centre, width }) {
  const { low, step, inverted } = plane.scales[channel];
  const greys = new Uint8ClampedArray(CODES);
  for (let code = 0; code < CODES; code++) {
    greys[code] = 255 * (0.5 + ((inverted ? -1 : 1) * (low + step * code - centre)) / width);
  }
  const size = plane.width * plane.height;
  const [red, green, blue] = (plane.colour ? [0, 1, 2] : [channel, channel, channel]).map((n) => n * size);
  const image = new ImageData(plane.width, plane.height);
  const { data } = image;
  const { codes } = plane;
  for (let i = 0; i < size; i++) {
    data[4 * i] = greys[codes[red + i]];
    data[4 * i + 1] = greys[codes[green + i]];
    data[4 * i + 2] = greys[codes[blue + i]];
    data[4 * i + 3] = 255;
  }
  Object.assign(canvas, { width: plane.width, height: plane.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

"use strict";

// Strings among the children become text nodes, so a name from a user is never markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const grouped = (count) => Math.round(count).toLocaleString("en-US");
const precise = (value) => (Math.abs(value) >= 1000 ? short(value, 4) : value.toPrecision(4));

function short(value, digits = 3) {
  if (value !== 0 && Math.abs(Math.log10(Math.abs(value)) - 5) > 10) return value.toExponential(1);
  return value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: digits });
}

// In the browser's time zone. The day is left out while it is today.
function clock(milliseconds) {
  const time = new Date(milliseconds);
  const today = time.toDateString() === new Date().toDateString();
  return (today ? "" : `${day(time)}, `) + time.toLocaleTimeString("en-GB");
}

const day = (time) => time.toLocaleDateString("en-US", { month: "short", day: "numeric" });

// The least of 1, 2 and 5 times a power of ten that reaches `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  const count = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: count }, (_, i) => (first + i) * step + 0);
}

// An x axis names a value, and picks up to about `count` [value, label] ticks.
const byVersion = {
  name: (version) => `version ${grouped(version)}`,
  ticks: (low, high, count) =>
    multiples(roundStep(Math.max((high - low) / count, 1)), low, high).map((x) => [x, short(x, 6)]),
};

const byTime = {
  name: (seconds) => clock(seconds * 1000),
  ticks(low, high, count) {
    const [minute, hour, wholeDay] = [60, 3600, 86400];
    const least = (high - low) / count;
    const steps = [1, 2, 5, 10, 15, 30].flatMap((n) => [n, n * minute]);
    steps.push(...[1, 2, 3, 6, 12, 24].map((n) => n * hour));
    const step = Math.min(...steps.filter((s) => s >= least), wholeDay * Math.ceil(least / wholeDay));
    const zone = new Date(high * 1000).getTimezoneOffset() * minute;
    return multiples(step, low - zone, high - zone).map((local) => {
      const time = new Date((local + zone) * 1000);
      const hours = time.toLocaleTimeString("en-GB").slice(0, step < minute ? 8 : 5);
      return [local + zone, local % wholeDay === 0 ? day(time) : hours];
    });
  },
};

// One curve in a card, with the value of its last point, or of the one under the pointer.
class Chart {
  #title = element("h2");
  #reading = element("output");
  #plot = shape("svg", { class: "plot", role: "img" });
  #dot = shape("circle", { class: "dot", r: 4.5 });
  #curve = null;
  #places = []; // Of the points, in pixels.
  #pointer = null;

  constructor(card) {
    card.append(element("div", "caption", this.#title, this.#reading), this.#plot);
    new ResizeObserver(() => this.#draw()).observe(this.#plot);
    this.#plot.addEventListener("pointermove", (event) => this.#point(event.offsetX));
    this.#plot.addEventListener("pointerleave", () => this.#point(null));
  }

  // `curve` has a title, [x, y] points by x, an axis, a format for y, and maybe fromZero.
  show(curve) {
    this.#curve = curve;
    this.#title.textContent = curve.title;
    this.#plot.setAttribute("aria-label", curve.title);
    this.#draw();
  }

  #draw() {
    const { width, height } = this.#plot.getBoundingClientRect();
    if (!this.#curve || width === 0) return;
    const { points, axis, fromZero } = this.#curve;
    const label = (x, y, anchor, text) => shape("text", { x, y, "text-anchor": anchor }, text);
    this.#places = [];
    if (points.length === 0) {
      this.#reading.replaceChildren();
      this.#plot.replaceChildren(label(width / 2, height / 2, "middle", "Nothing reported yet"));
      return;
    }

    const values = points.map(([, y]) => y);
    const [least, most] = [fromZero ? 0 : Math.min(...values), Math.max(...values)];
    const span = Math.max(most - least, Math.abs(most) / 1000) || 1;
    const step = roundStep(span / Math.round(height / 45));
    const low = Math.floor(least / step) * step;
    const high = Math.max(Math.ceil(most / step) * step, low + step);
    const levels = multiples(step, low, high).map((y) => [y, short(y, 6)]);

    const left = 12 + 7 * Math.max(...levels.map(([, text]) => text.length));
    const [right, top, bottom] = [width - 8, 8, height - 22];
    const [first, last] = [points[0][0], points.at(-1)[0]];
    const across = (x) => left + (right - left) * (last > first ? (x - first) / (last - first) : 0.5);
    const up = (y) => bottom - ((bottom - top) * (y - low)) / (high - low);
    this.#places = points.map(([x, y]) => [across(x), up(y)]);

    const line = this.#places.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join(" ");
    const area = `${across(first)},${bottom} ${line} ${across(last)},${bottom}`;
    const ticks = axis.ticks(first, last, Math.max((right - left) / 80, 2));
    this.#plot.replaceChildren(
      ...levels.flatMap(([y, text]) => [
        shape("line", { class: "grid", x1: left, x2: right, y1: up(y), y2: up(y) }),
        label(left - 8, up(y) + 4, "end", text),
      ]),
      ...ticks.map(([x, text]) =>
        label(across(x), height - 3, across(x) > right - 24 ? "end" : "middle", text)),
      shape("polygon", { class: "area", points: fromZero ? area : "" }),
      shape("polyline", { class: "line", points: line }),
      this.#dot,
    );
    this.#point(this.#pointer);
  }

  #point(pointer) {
    this.#pointer = pointer;
    if (this.#places.length === 0) return;
    const distances = this.#places.map(([x]) => Math.abs(x - pointer));
    const index = pointer === null ? distances.length - 1 : distances.indexOf(Math.min(...distances));
    const { points, axis, format } = this.#curve;
    const [x, y] = points[index];
    this.#dot.setAttribute("cx", this.#places[index][0]);
    this.#dot.setAttribute("cy", this.#places[index][1]);
    this.#reading.replaceChildren(element("b", "", format(y)), ` at ${axis.name(x)}`);
  }
}

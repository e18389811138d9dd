// What the charts share: logarithmic axes, a legend, tooltips and export. Colours and fonts are attributes, so a
// chart looks the same outside the page.

/**
 * @typedef {Record<string, string | number>} Attributes
 * @typedef {{ title: string, facts: Fact[] }} Tip
 * @typedef {{ x: number, y: number, tip: () => Tip, row?: Row }} Target
 * @typedef {"dot" | "diamond" | "square" | "cross"} Shape
 * @typedef {{ label: string, shape: Shape, colour: string }} LegendEntry
 */

const FONT = "Inter, system-ui, sans-serif";
const FONT_SIZE = 12;
/** How near the pointer must come to a point, in pixels. */
const REACH = 24;
const RULER = document.createElement("canvas").getContext("2d");

/** @param {string} text */
function textWidth(text) {
  if (!RULER) return 7 * text.length;
  RULER.font = `${FONT_SIZE}px ${FONT}`;
  return RULER.measureText(text).width;
}

/** `text`, cut to `width` pixels. @param {string} text @param {number} width */
function fitted(text, width) {
  const [letters, full] = [[...text], textWidth(text)];
  if (full <= width) return text;
  return `${letters.slice(0, Math.max(0, Math.floor((letters.length * width) / full) - 2)).join("")}…`;
}

/** The least and the greatest of `values`. @param {number[]} values @returns {[number, number]} */
const extent = (values) => [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];

class LogScale {
  /** @param {[number, number]} domain @param {number} from the pixel of its low end @param {number} to */
  constructor([low, high], from, to) {
    this.low = low;
    this.high = high;
    this.from = from;
    /** Pixels for a factor of e. */
    this.slope = (to - from) / (Math.log(high) - Math.log(low));
  }

  /** @param {number} value */
  at(value) {
    return this.from + this.slope * (Math.log(value) - Math.log(this.low));
  }

  /** Round values at least `gap` pixels apart. @param {number} gap @param {number} [base] */
  ticks(gap, base = 10) {
    const perPower = Math.abs(this.slope) * Math.log(base);
    const series =
      base === 10
        ? [
            [1, 1.1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9],
            [1, 1.5, 2, 3, 5, 7],
            [1, 2, 5],
          ]
        : [];
    /** @param {number[]} steps */
    const roomy = (steps) =>
      steps.every((step, i) => Math.abs(this.slope) * Math.log((steps[i + 1] ?? 10) / step) >= gap);
    const [steps, stride] = [series.find(roomy) ?? [1], Math.max(1, Math.ceil(gap / perPower))];
    const [first, last] = [this.low, this.high].map((end) => Math.floor(Math.log(end) / Math.log(base) / stride));
    const powers = Array.from({ length: last - first + 1 }, (_, index) => base ** ((first + index) * stride));
    return powers.flatMap((power) => steps.map((step) => step * power)).filter((v) => v >= this.low && v <= this.high);
  }
}

class Chart {
  /**
   * Replaces the chart of a section with one that has only its caption and legend.
   * @param {string} section its id
   * @param {{ caption: string, legend: LegendEntry[], height: number, below?: number }} layout
   */
  constructor(section, { caption, legend, height, below = 44 }) {
    const holder = part(`#${section} .chart`, HTMLElement);
    const width = Math.max(280, holder.clientWidth);
    /** @type {Target[]} */
    this.targets = [];
    /** @type {Map<string, string>} */
    this.colours = new Map();
    /** @type {SVGSVGElement} */
    this.svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
    this.add("title", {}, caption);
    const paper = this.add("rect", { width, fill: this.colour("card") });

    let [x, y] = [0, 14];
    for (const line of textWidth(caption) > width ? caption.split(" · ") : [caption]) {
      this.text(0, y, fitted(line, width));
      y += 18;
    }
    for (const { label, shape, colour } of legend) {
      if (x > 0 && x + 16 + textWidth(label) > width) [x, y] = [0, y + 18];
      this.marker(shape, x + 6, y, colour);
      this.text(x + 16, y + 4, label, { fill: this.colour("ink") });
      x += 32 + textWidth(label);
    }
    this.left = 58;
    this.right = width - 6;
    this.top = y + (legend.length > 0 ? 18 : 0);
    this.bottom = this.top + height;
    const full = this.bottom + below;
    paper.setAttribute("height", `${full}`);
    const attributes = {
      width,
      height: full,
      viewBox: `0 0 ${width} ${full}`,
      "font-family": FONT,
      "font-size": FONT_SIZE,
    };
    for (const [name, value] of Object.entries({ ...attributes, role: "img" })) this.svg.setAttribute(name, `${value}`);
    holder.replaceChildren(this.svg);
  }

  /** @param {string} name */
  colour(name) {
    const colour = this.colours.get(name) ?? cssColour(name);
    this.colours.set(name, colour);
    return colour;
  }

  /** @param {string} tag @param {Attributes} attributes @param {string} [text] */
  add(tag, attributes, text) {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) {
      element.setAttribute(name, typeof value === "number" ? `${Math.round(100 * value) / 100}` : value);
    }
    // XML has no way to write these.
    if (text) element.textContent = text.replace(/[\p{Cc}\uFFFE\uFFFF]/gu, " ");
    return this.svg.appendChild(element);
  }

  /** @param {number} x @param {number} y @param {string} text @param {Attributes} [attributes] */
  text(x, y, text, attributes) {
    return this.add("text", { x, y, fill: this.colour("quiet"), ...attributes }, text);
  }

  /** @param {[number, number][]} points @param {string} colour @param {Attributes} [attributes] */
  line(points, colour, attributes) {
    const list = points.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join(" ");
    return this.add("polyline", { points: list, fill: "none", stroke: this.colour(colour), ...attributes });
  }

  /** @param {Shape} shape @param {number} x @param {number} y @param {string} name of its colour */
  marker(shape, x, y, name) {
    const [colour, at] = [this.colour(name), `M${x.toFixed(1)} ${y.toFixed(1)}`];
    const solid = { fill: colour, "fill-opacity": 0.85, stroke: this.colour("card"), "stroke-width": 0.8 };
    const hollow = { fill: "none", stroke: colour, "stroke-width": 1.4 };
    if (shape === "dot") return this.add("circle", { cx: x, cy: y, r: 4.5, ...solid });
    if (shape === "square") return this.add("path", { d: `${at}m-5 -5h10v10h-10z`, ...solid });
    return this.add("path", {
      d: at + (shape === "cross" ? "m-4 -4l8 8m0 -8l-8 8" : "m0 -5.5l5.5 5.5l-5.5 5.5l-5.5 -5.5z"),
      ...hollow,
    });
  }

  /** @param {[number, number]} domain @param {string} title @param {(value: number) => string} format @param {number} [base] */
  xAxis(domain, title, format, base) {
    const scale = new LogScale(domain, this.left, this.right);
    for (const tick of scale.ticks(64, base)) {
      const x = scale.at(tick);
      this.line(
        [
          [x, this.top],
          [x, this.bottom],
        ],
        "grid",
      );
      const nudged = Math.min(x, this.right - textWidth(format(tick)) / 2);
      this.text(nudged, this.bottom + 17, format(tick), { "text-anchor": "middle" });
    }
    this.line(
      [
        [this.left, this.bottom],
        [this.right, this.bottom],
      ],
      "line",
    );
    this.text((this.left + this.right) / 2, this.bottom + 38, title, { "text-anchor": "middle" });
    return scale;
  }

  /** @param {[number, number]} domain @param {string} title @param {(value: number) => string} format */
  yAxis(domain, title, format) {
    const scale = new LogScale(domain, this.bottom, this.top);
    for (const tick of scale.ticks(26)) {
      const y = scale.at(tick);
      this.line(
        [
          [this.left, y],
          [this.right, y],
        ],
        "grid",
      );
      this.text(this.left - 7, y + 4, format(tick), { "text-anchor": "end" });
    }
    const middle = (this.top + this.bottom) / 2;
    this.text(11, middle, title, { "text-anchor": "middle", transform: `rotate(-90 11 ${middle})` });
    return scale;
  }

  /**
   * Shows the tooltip of the target nearest the pointer.
   * @param {(row: Row) => void} [pick] told of a click on a row's target
   * @param {number} [upright] 0 goes by the distance across alone
   */
  listen(pick, upright = 1) {
    const ring = this.add("circle", { class: "ring", r: 8, fill: "none", stroke: this.colour("ink"), display: "none" });
    /** @param {MouseEvent} event */
    const point = (event) => {
      const box = this.svg.getBoundingClientRect();
      const [x, y] = [event.clientX - box.left, event.clientY - box.top];
      /** @type {Target | undefined} */
      let nearest;
      let least = REACH ** 2;
      for (const target of y >= this.top ? this.targets : []) {
        const distance = (target.x - x) ** 2 + upright * (target.y - y) ** 2;
        if (distance <= least) [nearest, least] = [target, distance];
      }
      ring.setAttribute("display", nearest ? "inline" : "none");
      ring.setAttribute("transform", `translate(${nearest?.x ?? 0} ${nearest?.y ?? 0})`);
      this.svg.style.cursor = nearest?.row ? "pointer" : "";
      showTip(nearest?.tip(), event);
      return nearest;
    };
    this.svg.addEventListener("pointermove", point);
    this.svg.addEventListener("pointerleave", () => {
      ring.setAttribute("display", "none");
      hideTip();
    });
    this.svg.addEventListener("click", (event) => {
      const row = point(event)?.row;
      // A finger has no other way to see the tooltip.
      if (row && event.pointerType !== "touch") pick?.(row);
    });
  }
}

/** @param {string} section @param {string} why it has no chart */
function showEmpty(section, why) {
  part(`#${section} .chart`, HTMLElement).replaceChildren(html("p", "", why));
}

function hideTip() {
  part("#tooltip", HTMLElement).hidden = true;
}

/** @param {Tip | undefined} tip @param {MouseEvent} event */
function showTip(tip, { clientX, clientY }) {
  if (!tip) return hideTip();
  const box = part("#tooltip", HTMLElement);
  box.replaceChildren(html("code", "", tip.title), html("dl", "", ...definitions(tip.facts)));
  box.hidden = false;
  /** @param {number} pointer @param {number} size @param {number} room */
  const beside = (pointer, size, room) => Math.max(8, pointer + size + 24 > room ? pointer - size - 16 : pointer + 16);
  box.style.left = `${beside(clientX, box.offsetWidth, document.documentElement.clientWidth)}px`;
  box.style.top = `${beside(clientY, box.offsetHeight, innerHeight)}px`;
}

/** Saves a section's chart as a file. @param {string} section */
function exportChart(section) {
  const svg = document.querySelector(`#${section} svg`);
  if (!svg) return;
  const file = new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
  const link = Object.assign(html("a", ""), { href: URL.createObjectURL(file), download: `${section}.svg` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

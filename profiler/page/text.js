// Numbers and names as people read them, and elements that hold them. Strings only ever become text nodes.

/** @type {Partial<Record<string, string>>} */
const LEVELS = { dram: "DRAM", l1: "L1", l2: "L2", l3: "L3" };
const THREE_DIGITS = new Intl.NumberFormat("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const SHORT = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });

/** @param {string} word an arithmetic or a memory level */
const spell = (word) => LEVELS[word] ?? word.replaceAll("_", " ");

/** @param {number} count */
const whole = (count) => Math.round(count).toLocaleString("en");

/** @param {number} value */
const figure = (value) => (value >= 1000 ? whole(value) : THREE_DIGITS.format(value));

/** @param {number} count @param {string} noun */
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} share */
const percent = (share) => `${(100 * share).toFixed(share < 0.01 ? 1 : 0)}%`;

/** @param {number} ratio */
const times = (ratio) => `${ratio.toFixed(2)}×`;

/** @param {number} giga @param {"FLOP/s" | "B/s"} unit */
const rate = (giga, unit) => (giga >= 1000 ? `${figure(giga / 1000)} T${unit}` : `${figure(giga)} G${unit}`);

/** @param {number} us */
const duration = (us) =>
  us >= 1e6 ? `${figure(us / 1e6)} s` : us >= 1e3 ? `${figure(us / 1e3)} ms` : `${figure(us)} µs`;

/** @param {number} count */
function bytes(count) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log2(count) / 10)));
  return `${SHORT.format(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number[]} ratios */
const geometricMean = (ratios) => Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);

/**
 * The page's element that `selector` finds.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 */
function part(selector, type) {
  const found = document.querySelector(selector);
  if (found instanceof type) return found;
  throw new Error(`the page has no ${selector}`);
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
function html(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/** @param {Fact[]} facts */
const definitions = (facts) => facts.flatMap(([label, value]) => [html("dt", "", label), html("dd", "", value)]);

/** @param {string} name a colour of the style sheet @param {string} [fallback] */
function cssColour(name, fallback = "quiet") {
  const style = getComputedStyle(document.documentElement);
  return style.getPropertyValue(`--${name}`) || style.getPropertyValue(`--${fallback}`);
}

// The table. It shows a page of rows at a time, so it stays quick however long the sweep.

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {string} style its cells' class
 * @property {(row: Row) => string | number | null} key what it sorts by
 * @property {(row: Row) => (Node | string)[]} cell
 * @property {boolean} [highFirst]
 */

const PAGE_ROWS = 50;
const COLLATOR = new Intl.Collator("en", { numeric: true });

/**
 * @param {string} title
 * @param {(row: Row) => number | null} key
 * @param {(value: number, row: Row) => (Node | string)[]} show
 * @returns {Column}
 */
function numberColumn(title, key, show) {
  /** @param {Row} row */
  const cell = (row) => {
    const value = key(row);
    return value === null ? [] : show(value, row);
  };
  return { title, style: "number", key, cell, highFirst: true };
}

/** @param {number} share @param {Row} row */
function meter(share, row) {
  const fill = html("span", "");
  fill.style.width = `${100 * Math.min(1, share)}%`;
  fill.style.background = `var(--${row.arithmetic ?? "quiet"}, var(--quiet))`;
  return [percent(share), html("span", "meter", fill)];
}

/** Lets a long name wrap after an underscore. @param {string} name */
const breakable = (name) => name.split(/(?<=_)/).flatMap((piece) => [piece, html("wbr", "")]);

/** @type {Column[]} */
const COLUMNS = [
  {
    title: "Kernel",
    style: "kernel",
    key: (row) => row.name,
    cell: (row) => [
      html("code", "", ...breakable(row.name)),
      ...(row.origin === "own" ? [] : [html("small", "", row.provider)]),
    ],
  },
  {
    title: "Problem",
    style: "problem",
    key: problemOf,
    cell: (row) => [row.size, html("small", "", [row.operands, row.tags].filter(Boolean).join(" · "))],
  },
  {
    title: "Verification",
    style: "",
    key: (row) => row.check,
    cell: (row) => (row.check ? [html("span", `pill ${row.outcome}`, row.check)] : []),
  },
  {
    ...numberColumn(
      "Time",
      (row) => row.time_us,
      (us) => [duration(us)],
    ),
    highFirst: false,
  },
  numberColumn(
    "Rate",
    (row) => row.gflop_per_s,
    (gflops) => [rate(gflops, "FLOP/s")],
  ),
  numberColumn(
    "Speed-up",
    (row) => row.speedup,
    (ratio) => [html("span", ratio >= 0.995 ? "good" : "bad", times(ratio))],
  ),
  numberColumn(
    "Occupancy",
    (row) => row.occupancy,
    (share) => [percent(share)],
  ),
  numberColumn("Share of roof", (row) => row.share, meter),
  { title: "Verdict", style: "verdict", key: (row) => row.verdict, cell: (row) => [row.verdict] },
];

class Table {
  constructor() {
    /** @type {Row[]} */
    this.rows = [];
    /** @type {{ column: Column, descending: boolean } | null} */
    this.order = null;
    this.first = 0;
    this.headers = COLUMNS.map((column) => {
      const button = html("button", "", column.title);
      button.addEventListener("click", () => {
        this.order = {
          column,
          descending: this.order?.column === column ? !this.order.descending : !!column.highFirst,
        };
        this.show(this.rows);
      });
      return html("th", column.style, button);
    });
    part("thead", HTMLElement).append(html("tr", "", ...this.headers));
    part("tbody", HTMLElement).addEventListener("pointerleave", hideTip);
    part("#previous", HTMLElement).addEventListener("click", () => this.turnTo(this.first - PAGE_ROWS));
    part("#next", HTMLElement).addEventListener("click", () => this.turnTo(this.first + PAGE_ROWS));
  }

  /** Shows the first page of `rows`. Empty cells sort last either way. @param {Row[]} rows */
  show(rows) {
    this.rows = rows;
    this.headers.forEach((header) => header.removeAttribute("aria-sort"));
    if (this.order) {
      const { column, descending } = this.order;
      const keyed = rows.map((row) => ({ row, key: column.key(row) }));
      keyed.sort(({ key: a }, { key: b }) => {
        if (a === null || b === null) return Number(a === null) - Number(b === null);
        const order = typeof a === "number" && typeof b === "number" ? a - b : COLLATOR.compare(`${a}`, `${b}`);
        return descending ? -order : order;
      });
      this.rows = keyed.map(({ row }) => row);
      this.headers[COLUMNS.indexOf(column)].setAttribute("aria-sort", descending ? "descending" : "ascending");
    }
    this.turnTo(0);
  }

  /** @param {number} first */
  turnTo(first) {
    this.first = first;
    const [count, shown] = [this.rows.length, this.rows.slice(first, first + PAGE_ROWS)];
    const lines = shown.map((row) => {
      const cells = COLUMNS.map((column) => html("td", column.style, ...column.cell(row)));
      cells[0].addEventListener("pointermove", (event) => showTip(tipOf(row), event));
      cells[0].addEventListener("pointerleave", hideTip);
      return html("tr", "", ...cells);
    });
    part("tbody", HTMLElement).replaceChildren(...lines);
    part("#range", HTMLElement).textContent =
      count === 0
        ? "No row passes the filters"
        : `${whole(first + 1)}–${whole(first + shown.length)} of ${whole(count)}`;
    const hidden = count <= PAGE_ROWS;
    Object.assign(part("#previous", HTMLButtonElement), { hidden, disabled: first === 0 });
    Object.assign(part("#next", HTMLButtonElement), { hidden, disabled: first + PAGE_ROWS >= count });
  }
}

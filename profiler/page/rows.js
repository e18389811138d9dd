// What the charts and the table ask of rows.

/** @param {Row} row */
const problemOf = (row) => [row.size, row.operands, row.tags].filter(Boolean).join(" ");

/** What a row is about: its problem, or a region itself. @param {Row} row */
const subjectOf = (row) => (row.origin === "region" ? row.name : problemOf(row));

/**
 * The row that scores highest in each group, in the order that groups first appear.
 * @param {Row[]} rows
 * @param {(row: Row) => string} group
 * @param {(row: Row) => number | null} score null leaves a row out
 */
function bestOfEach(rows, group, score) {
  /** @type {Map<string, [Row, number]>} */
  const best = new Map();
  for (const row of rows) {
    const [key, value] = [group(row), score(row)];
    if (value !== null && value > (best.get(key)?.[1] ?? -Infinity)) best.set(key, [row, value]);
  }
  return [...best.values()].map(([row]) => row);
}

/** Each provider's fastest row of each problem. A wrong result wins nothing. @param {Row[]} rows */
function fastestPerProblem(rows) {
  /** @param {Row} row */
  const group = (row) => `${row.provider} ${subjectOf(row)}`;
  return bestOfEach(rows, group, (row) => (row.outcome === "bad" || row.time_us === null ? null : -row.time_us));
}

/** Each problem's highest speed-up. @param {Row[]} rows */
function speedups(rows) {
  const best = bestOfEach(rows, problemOf, (row) => (row.speedup && row.speedup > 0 ? row.speedup : null));
  return best.map((row) => ({ row, speedup: row.speedup ?? 1 }));
}

/**
 * Finds the rows that hold every word of a query, and none of those that start with a minus.
 * @param {Row[]} rows
 */
function searchIn(rows) {
  /** @param {string} text */
  const plain = (text) => text.toLowerCase().replaceAll("×", "x");
  const texts = rows.map((row) => plain([row.name, row.provider, problemOf(row), row.check, row.verdict].join(" ")));
  return (/** @type {string} */ query) => {
    const tests = plain(query)
      .split(/\s+/)
      .filter(Boolean)
      .map((word) => {
        const negated = word.startsWith("-") && word.length > 1;
        return (/** @type {string} */ text) => (negated ? !text.includes(word.slice(1)) : text.includes(word));
      });
    return rows.filter((_, index) => tests.every((test) => test(texts[index])));
  };
}

/** @param {Row} row @returns {Tip} */
function tipOf(row) {
  const executed = row.executed_gflop_per_s ?? 0;
  const intensities = Object.entries(row.intensity).map(([level, value = 0]) => `${figure(value)} at ${spell(level)}`);
  /** @type {Fact[]} */
  const facts = [
    ["Problem", problemOf(row)],
    ["Verification", row.check],
    ["Time", row.time_us === null ? "" : duration(row.time_us)],
    ["Rate", row.gflop_per_s === null ? "" : rate(row.gflop_per_s, "FLOP/s")],
    ["With padding", executed > 1.01 * (row.gflop_per_s ?? Infinity) ? rate(executed, "FLOP/s") : ""],
    ["FLOP per byte", intensities.join(", ")],
    ["Share of roof", row.share === null ? "" : percent(row.share)],
    ["Speed-up", row.speedup === null ? "" : times(row.speedup)],
    ["Verdict", row.verdict],
    ...row.details,
  ];
  return { title: row.name, facts: facts.filter(([, value]) => value) };
}

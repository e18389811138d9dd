// A column for each problem: its best kernel's speed-up over the vendor library.

/** @param {Row[]} rows @param {(row: Row) => void} pick */
function drawSpeedups(rows, pick) {
  const best = speedups(rows);
  if (best.length === 0) return showEmpty("speedup", "No row that passes the filters has a speed-up.");
  /** @type {Map<string, typeof best>} */
  const groups = new Map();
  /** @param {"tags" | "size" | "operands"} key */
  const kinds = (key) => new Set(best.map(({ row }) => row[key])).size;
  // A suite is grouped by its tags, and a sweep of several types and sizes by size.
  const bySize = kinds("tags") === 1 && kinds("operands") > 1 && kinds("size") < best.length;
  for (const entry of best) {
    const group = bySize ? entry.row.size : entry.row.tags;
    if (!groups.get(group)?.push(entry)) groups.set(group, [entry]);
  }
  const ratios = best.map(({ speedup }) => speedup);
  const room = part("#speedup .chart", HTMLElement).clientWidth - 64;
  const labelled = room / best.length >= 13;
  const sizeAlone = kinds("operands") === 1 || groups.size > 1;
  /** @param {Row} row */
  const labelOf = (row) => fitted(bySize ? row.operands : sizeAlone ? row.size : `${row.size} ${row.operands}`, 220);
  const longest = labelled ? extent(best.map(({ row }) => textWidth(labelOf(row))))[1] : 0;
  const level = longest + 12 < room / best.length;

  const chart = new Chart("speedup", {
    caption: `Each problem's best verified kernel over the vendor library · geometric mean ${times(geometricMean(ratios))} over ${counted(best.length, "problem")}`,
    legend: [],
    height: 250,
    below: labelled && !level ? 16 + 0.82 * longest : 26,
  });
  const heading = groups.size > 1 || bySize ? chart.top + 12 : null;
  chart.top += heading === null ? 4 : 38;
  const [low, high] = extent([...ratios, 0.9, 1.1]);
  const margin = (high / low) ** 0.09;
  const y = chart.yAxis([low / margin, high * margin], "Vendor's time over ours", (value) => `${SHORT.format(value)}×`);
  const [slot, even] = [(chart.right - chart.left) / best.length, y.at(1)];
  const width = Math.min(56, slot > 4 ? 0.72 * slot : Math.max(slot, 0.5));

  let left = chart.left;
  for (const [group, entries] of groups) {
    const span = slot * entries.length;
    if (heading !== null && span > 36) {
      const [middle, centred] = [left + span / 2, { "text-anchor": "middle" }];
      const mean = geometricMean(entries.map(({ speedup }) => speedup));
      chart.line(
        [
          [left, heading - 10],
          [left, chart.bottom],
        ],
        "line",
      );
      chart.text(middle, heading, fitted(group.replace(/^[^=,]*=(?=[^,]*$)/, ""), span - 2), centred);
      chart.text(middle, heading + 16, times(mean), { ...centred, fill: chart.colour("ink"), "font-weight": 600 });
    }
    for (const { row, speedup } of entries) {
      const [x, tip] = [left + slot / 2, y.at(speedup)];
      const [fill, height] = [chart.colour(speedup >= 1 ? "good" : "bad"), Math.max(1, Math.abs(tip - even))];
      chart.add("rect", { class: "bar", x: x - width / 2, y: Math.min(tip, even), width, height, fill });
      chart.targets.push({ x, y: tip, row, tip: () => tipOf(row) });
      if (slot >= 38) {
        chart.text(x, tip + (speedup >= 1 ? -5 : 14), times(speedup), {
          fill: chart.colour("ink"),
          "text-anchor": "middle",
        });
      }
      if (labelled && level) {
        chart.text(x, chart.bottom + 17, labelOf(row), { "text-anchor": "middle" });
      } else if (labelled) {
        const transform = `translate(${x + 3} ${chart.bottom + 9}) rotate(-60)`;
        chart.text(0, 0, fitted(labelOf(row), 2 * x), { "text-anchor": "end", "font-size": 11, transform });
      }
      left += slot;
    }
  }
  chart.line(
    [
      [chart.left, even],
      [chart.right, even],
    ],
    "ink",
  );
  if (!labelled) {
    chart.text((chart.left + chart.right) / 2, chart.bottom + 18, counted(best.length, "problem"), {
      "text-anchor": "middle",
    });
  }
  chart.listen(pick, 0);
}

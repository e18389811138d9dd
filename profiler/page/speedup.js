// A column for each problem: its best kernel's speed-up over the vendor library.

/** @param {Row[]} rows @param {(row: Row) => void} pick */
function drawSpeedups(rows, pick) {
  const best = speedups(rows);
  if (best.length === 0) return showEmpty("speedup", "No row that passes the filters has a speed-up.");
  /** @type {Map<string, typeof best>} */
  const groups = new Map();
  for (const entry of best) {
    if (!groups.get(entry.row.tags)?.push(entry)) groups.set(entry.row.tags, [entry]);
  }
  const ratios = best.map(({ speedup }) => speedup);
  const room = part("#speedup .chart", HTMLElement).clientWidth - 64;
  const labelled = room / best.length >= 13;
  const oneKind = best.every(({ row }) => row.operands === best[0].row.operands);
  /** @param {Row} row */
  const labelOf = (row) => fitted(oneKind || groups.size > 1 ? row.size : `${row.size} ${row.operands}`, 220);
  const longest = labelled ? extent(best.map(({ row }) => textWidth(labelOf(row))))[1] : 0;
  const level = longest + 12 < room / best.length;

  const chart = new Chart("speedup", {
    caption: `Best verified kernel of each problem · geometric mean ${times(geometricMean(ratios))} over ${counted(best.length, "problem")}`,
    legend: [],
    height: 250,
    below: labelled && !level ? 22 + longest * Math.sin(Math.PI / 3) : 26,
  });
  const heading = groups.size > 1 ? chart.top + 12 : null;
  chart.top += heading === null ? 4 : 38;
  const [low, high] = extent([...ratios, 0.9, 1.1]);
  const margin = (high / low) ** 0.09;
  const y = chart.yAxis([low / margin, high * margin], "Vendor's time over ours", (value) => `${SHORT.format(value)}×`);
  const [slot, even] = [(chart.right - chart.left) / best.length, y.at(1)];
  const width = Math.min(56, slot > 4 ? 0.72 * slot : Math.max(slot, 0.5));

  let left = chart.left;
  for (const [tags, entries] of groups) {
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
      chart.text(middle, heading, fitted(tags.replace(/^[^=,]*=(?=[^,]*$)/, ""), span - 2), centred);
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
    chart.text((chart.left + chart.right) / 2, chart.bottom + 18, "Problems, in the order run", {
      "text-anchor": "middle",
    });
  }
  chart.listen(pick, 0);
}

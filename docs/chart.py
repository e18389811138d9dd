"""Draws the first table of performance.md, as SVG: python docs/chart.py > docs/areas.svg"""

import itertools
import math
from html import escape
from pathlib import Path

LEAST, MOST, TICKS = 0.5, 4.0, (0.5, 0.7, 1, 1.5, 2, 3, 4)
WIDTH, LEFT, RIGHT, TOP, PITCH = 920, 520, 870, 56, 22
WIN, LOSS, GREY = "#0072b2", "#d55e00", "#666"


def table() -> list[dict[str, str]]:
    lines = Path(__file__).with_name("performance.md").read_text(encoding="utf-8").splitlines()
    first = itertools.takewhile(bool, itertools.dropwhile(lambda line: not line.startswith("|"), lines))
    heading, _, *rows = ([cell.strip(" *").replace("`", "") for cell in line.split("|")] for line in first)
    return [dict(zip(heading, row, strict=True)) for row in rows]


def place(speed_up: float) -> int:
    return round(LEFT + (RIGHT - LEFT) * math.log(speed_up / LEAST) / math.log(MOST / LEAST))


def text(x: int, y: int, words: str, colour: str = "#000", anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y + 4}" fill="{colour}" text-anchor="{anchor}">{escape(words)}</text>'


def line(start: tuple[int, int], end: tuple[int, int], colour: str, width: int = 1) -> str:
    return f'<path d="M{start[0]} {start[1]}L{end[0]} {end[1]}" stroke="{colour}" stroke-width="{width}"/>'


def area(y: int, row: dict[str, str]) -> list[str]:
    mean, lowest = float(row["Speed-up"]), float(row["Lowest"] or row["Speed-up"])
    colour, even = WIN if mean >= 1 else LOSS, place(min(max(1, lowest), mean))
    return [
        text(8, y, row["Area"]),
        text(330, y, row["Rival"], GREY),
        line((place(lowest), y), (even, y), LOSS, 3),
        line((even, y), (place(mean), y), WIN, 3),
        f'<circle cx="{place(mean)}" cy="{y}" r="5" fill="{colour}"/>',
        text(place(mean) + 9, y, row["Speed-up"], colour),
    ]


def main() -> None:
    rows = table()
    bottom = TOP + PITCH * len(rows)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom}" style="font: 13px sans-serif">')
    print(f'<rect width="{WIDTH}" height="{bottom}" fill="#fff"/>')
    print(
        text(
            8,
            14,
            "Speed-up on an H100. A dot is the geometric mean, and its line reaches back to the worst row.",
        )
    )
    for tick in TICKS:
        print(line((place(tick), TOP - 12), (place(tick), bottom - 8), GREY if tick == 1 else "#e4e4e4"))
        print(text(place(tick), TOP - 22, str(tick), GREY, "middle"))
    for index, row in enumerate(rows):
        print(*area(TOP + PITCH * index, row), sep="")
    print("</svg>")


if __name__ == "__main__":
    main()

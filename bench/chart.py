"""Draws the figures that `run.py --json` saved as an SVG bar chart, on standard output."""

import argparse
import json
from pathlib import Path

COLOURS = ["#1f5fa8", "#8fb8e0", "#d08a2e", "#edc58f"]
LEFT, TOP, WIDTH, BAR, GAP = 110, 50, 560, 12, 8


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR - 1}" fill="{colour}"/>'


def draw(ratios: dict[str, dict[int, float]]) -> str:
    """`ratios` has, for each workload and thread count, the fastest peer's time divided by Keel's."""
    thread_counts = list(next(iter(ratios.values())))
    scale = WIDTH / max(max(row.values()) for row in ratios.values())
    row_height = BAR * len(thread_counts) + GAP
    width, height = LEFT + WIDTH + 50, TOP + row_height * len(ratios) + 20
    parts = [text(LEFT, 18, "The fastest peer's time divided by Keel's")]
    for index, (threads, colour) in enumerate(zip(thread_counts, COLOURS, strict=False)):
        x = LEFT + 100 * index
        parts += [bar(x, 27, BAR, colour), text(x + 16, 37, f"{threads} thread{'s' * (threads > 1)}")]
    for index, (name, row) in enumerate(ratios.items()):
        top = TOP + index * row_height
        parts.append(text(LEFT - 8, top + row_height / 2, name, "end"))
        for place, (ratio, colour) in enumerate(zip(row.values(), COLOURS, strict=False)):
            y = top + place * BAR
            parts += [bar(LEFT, y, ratio * scale, colour), text(LEFT + ratio * scale + 4, y + 10, f"{ratio:.2f}")]
    parts.append(f'<path d="M{LEFT + scale:.0f} {TOP - 4}V{height - 22}" stroke="black" stroke-dasharray="3"/>')
    parts.append(text(LEFT + scale, height - 8, "level", "middle"))
    font = 'font-family="sans-serif" font-size="11"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" {font}>'
    return "\n".join([head, f'<rect width="{width}" height="{height}" fill="white"/>', *parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    ratios: dict[str, dict[int, float]] = {}
    for result in json.loads(parser.parse_args().figures.read_text())["results"]:
        if result["engine"] != "keel" and result["times_keel"]:
            row = ratios.setdefault(result["workload"], {})
            row[result["threads"]] = min(row.get(result["threads"], float("inf")), result["times_keel"])
    print(draw(ratios))


if __name__ == "__main__":
    main()

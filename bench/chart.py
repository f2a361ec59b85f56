"""A bar chart of speed-ups, as SVG. Bars start at 1 on a logarithmic axis, so a loss points left."""

from collections.abc import Mapping
from html import escape
from math import log

Speedups = Mapping[str, float | None]  # by series; None for a failure

WIDTH, LEFT, RIGHT, TOP = 840, 330, 790, 64
BAR, GAP, HEADING = 11, 8, 26
COLOURS = ("#1f6fb5", "#e8912d", "#3c9a5f", "#8a5fb0")
TICKS = (0.125, 0.25, 0.5, 0.7, 1, 1.5, 2, 3, 4, 8, 16)


def bar_chart(title: str, sections: Mapping[str, Mapping[str, Speedups]]) -> str:
    """`sections` holds, under each heading, the speed-ups of each row."""
    rows = [row for section in sections.values() for row in section.values()]
    series = list(dict.fromkeys(name for row in rows for name in row))
    values = [1.0, *(value for row in rows for value in row.values() if value)]
    low, high = log(min(values)) - 0.15, log(max(values)) + 0.05

    def x_of(value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (log(value) - low) / (high - low), 1)

    parts = [_text(12, 24, title, 'font-size="15" font-weight="bold"')]
    for place, name in enumerate(series):
        parts += [_bar(12 + 110 * place, 24 + 110 * place, 36, place), _text(29 + 110 * place, 46, name)]
    y = TOP
    for heading, section in sections.items():
        parts.append(_text(12, y + 14, heading, 'font-weight="bold"'))
        y += HEADING
        for label, row in section.items():
            parts.append(_text(12, y + len(row) * BAR / 2 + 4, label))
            for name, value in row.items():
                end = x_of(value or 1)
                side, shift = ("end", -4) if value and value < 1 else ("start", 4)
                figure = f"{value:.2f}" if value else "failed"
                parts.append(_bar(x_of(1), end, y, series.index(name)))
                parts.append(_text(end + shift, y + BAR - 2, figure, f'font-size="10" text-anchor="{side}"'))
                y += BAR
            y += GAP

    grid = []
    for tick in (tick for tick in TICKS if low <= log(tick) <= high):
        grid.append(f'<path d="M{x_of(tick)} {TOP}V{y}" stroke="{"#444" if tick == 1 else "#e2e2e2"}"/>')
        grid.append(_text(x_of(tick), y + 15, f"{tick:g}x", 'text-anchor="middle"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 26}" viewBox="0 0 {WIDTH} {y + 26}"'
            ' font-family="sans-serif" font-size="12" fill="#222">',
            '<rect width="100%" height="100%" fill="white"/>',
            *grid,
            *parts,
            "</svg>\n",
        ]
    )


def _bar(start: float, end: float, y: float, series: int) -> str:
    return f'<path d="M{start} {y}H{end}v{BAR - 1}H{start}z" fill="{COLOURS[series % len(COLOURS)]}"/>'


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{escape(text)}</text>'

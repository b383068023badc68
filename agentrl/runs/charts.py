"""Line charts as SVG."""

import math
from dataclasses import dataclass
from functools import cache

import jinja2
import numpy as np
from markupsafe import Markup

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#8c8c8c")
LEFT, RIGHT, TOP, BOTTOM, LEGEND_LINE = 46, 16, 8, 34, 16


@dataclass(frozen=True)
class Line:
    x: np.ndarray
    y: np.ndarray
    label: str = ""
    band: np.ndarray | None = None
    """`[2, points]`: the lower and the upper edge."""


@cache
def templates() -> jinja2.Environment:
    return jinja2.Environment(loader=jinja2.PackageLoader("agentrl.runs", "."), autoescape=True)


def chart(
    title: str,
    lines: list[Line],
    x_label: str,
    size: tuple[int, int],
    levels: dict[str, float] | None = None,
    log_x: bool = False,
    log_y: bool = False,
    y_label: str = "",
) -> Markup:
    """`levels` are drawn as named horizontal rules."""
    (width, height), levels = size, levels or {}
    heights = [np.ravel(line.y if line.band is None else line.band) for line in lines]
    x = _Axis(np.concatenate([line.x for line in lines]), LEFT + 14 * bool(y_label), width - RIGHT, log_x)
    y = _Axis(np.concatenate([*heights, list(levels.values())]), height - BOTTOM, TOP, log_y)

    def points(xs: np.ndarray, ys: np.ndarray) -> str:
        return " ".join(f"{across:.1f},{down:.1f}" for across, down in zip(x.place(xs), y.place(ys), strict=True))

    drawn = [
        {
            "label": line.label,
            "colour": COLOURS[index % len(COLOURS)],
            "dashes": ("none", "6 3", "2 2")[index // len(COLOURS) % 3],
            "points": points(line.x, line.y),
            "end": (x.place(line.x[-1]), y.place(line.y[-1])),
            "band": line.band is not None
            and points(np.r_[line.x, line.x[::-1]], np.r_[line.band[0], line.band[1, ::-1]]),
        }
        for index, line in enumerate(lines)
    ]
    svg = (
        templates()
        .get_template("chart.svg.jinja")
        .render(
            title=title,
            y_label=y_label,
            x_label=x_label + (" (log scale)" if log_x else ""),
            width=width,
            height=height,
            legend_height=LEGEND_LINE * sum(bool(line.label) for line in lines),
            legend_line=LEGEND_LINE,
            x=x,
            y=y,
            lines=drawn,
            levels={name: y.place(np.array(value)) for name, value in levels.items()},
        )
    )
    return Markup(svg)


def thinned(points: np.ndarray, most: int) -> np.ndarray:
    """`[points, 2]` to `[2, at most that many]`, by averaging neighbours."""
    return np.array([part.mean(0) for part in np.array_split(points, min(len(points), most))]).T


def as_file(svg: str) -> str:
    """Outside a page, SVG needs its namespace."""
    return str(svg).replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"', 1)


class _Axis:
    def __init__(self, values: np.ndarray, start: float, end: float, logarithmic: bool) -> None:
        self.start, self.end, self._logarithmic = start, end, logarithmic
        low, high = float(self._scaled(values).min()), float(self._scaled(values).max())
        rough = (high - low or abs(high) or 1) / max(3, abs(end - start) // 70)
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        step = max(step, 1) if logarithmic else step
        first = math.floor(low / step)
        marks = step * np.arange(first, max(math.ceil(high / step), first + 1) + 1.0)
        self._low, self._high = marks[0], marks[-1]
        marks = 10**marks if logarithmic else marks
        self.ticks = [(self.place(mark), _short(mark)) for mark in marks]

    def place(self, values: np.ndarray) -> np.ndarray:
        share = (self._scaled(values) - self._low) / (self._high - self._low)
        return np.round(self.start + share * (self.end - self.start), 1)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return np.log10(values) if self._logarithmic else values


def _short(number: float) -> str:
    size, suffix = next(((size, suffix) for size, suffix in ((1e6, "M"), (1e3, "k")) if abs(number) >= size), (1, ""))
    return f"{number / size:.4g}{suffix}"

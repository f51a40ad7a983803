"""Small charts as inline SVG, styled by the page's CSS. All text is escaped.

A value past the end of an axis, such as 0 on a log axis, is drawn on that end.
"""

import math
from collections.abc import Callable, Iterable
from html import escape
from typing import NamedTuple

WIDTH, HEIGHT = 460, 360
LEFT, RIGHT, TOP, BOTTOM = 70, WIDTH - 24, 12, HEIGHT - 48

Point = tuple[float, float]


class Axis(NamedTuple):
    title: str
    ticks: dict[float, str]  # from one end to the other
    scale: Callable[[float], float] = float

    def position(self, value: float) -> float:
        """From 0 at the first tick to 1 at the last."""
        low, high = min(self.ticks), max(self.ticks)
        start = self.scale(low)
        return (self.scale(min(max(value, low), high)) - start) / (self.scale(high) - start)


def percent_axis(title: str, lowest: float, highest: float = 1) -> Axis:
    """A log axis over the whole decades that span these shares."""
    first, last = math.floor(math.log10(lowest)), math.ceil(math.log10(highest))
    shares = [10.0**power for power in range(min(first, last - 1), last + 1)]
    return Axis(title, {share: f"{100 * share:g}%" for share in shares}, math.log)


def count_axis(title: str, highest: int) -> Axis:
    steps = (digit * 10**power for power in range(12) for digit in (1, 2, 5))
    step = next(step for step in steps if 7 * step >= highest)
    return Axis(title, {count: f"{count:,}" for count in range(0, highest + step, step)})


class Chart:
    def __init__(self, x: Axis, y: Axis) -> None:
        self._x, self._y = x, y
        self._shapes: list[str] = []
        for value, label in x.ticks.items():
            self.line([(value, -math.inf), (value, math.inf)], "grid")
            self._text(self._place((value, 0))[0], BOTTOM + 18, label, "middle")
        for value, label in y.ticks.items():
            self.line([(-math.inf, value), (math.inf, value)], "grid")
            self._text(LEFT - 8, self._place((0, value))[1] + 4, label, "end")
        self._text((LEFT + RIGHT) / 2, HEIGHT - 8, x.title, "middle")
        self._shapes.append('<g transform="rotate(-90)">')
        self._text(-(TOP + BOTTOM) / 2, 12, y.title, "middle")
        self._shapes.append("</g>")

    def line(self, points: Iterable[Point], style: str) -> None:
        # A long stream has many points to a pixel, and the page needs only one of them.
        places = dict.fromkeys("{:.0f},{:.0f}".format(*self._place(point)) for point in points)
        self._shapes.append(f'<polyline class="{style}" points="{" ".join(places)}"/>')

    def dot(self, point: Point, style: str, tooltip: str) -> None:
        x, y = self._place(point)
        self._shapes.append(
            f'<circle class="{style}" cx="{x:.1f}" cy="{y:.1f}" r="5">'
            f"<title>{escape(tooltip)}</title></circle>"
        )

    def svg(self) -> str:
        label = escape(f"{self._y.title} against {self._x.title}")
        return (
            f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{label}">'
            f"{''.join(self._shapes)}</svg>"
        )

    def _place(self, point: Point) -> Point:
        x, y = self._x.position(point[0]), self._y.position(point[1])
        return LEFT + x * (RIGHT - LEFT), BOTTOM + y * (TOP - BOTTOM)

    def _text(self, x: float, y: float, text: str, anchor: str) -> None:
        self._shapes.append(
            f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'
        )

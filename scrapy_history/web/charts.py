"""The geometry of charts, for templates/charts.html.

Positions are percentages of the plot, so a chart fills any width while its labels keep their size.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

# As many as viewer.css has colours and dashes for. Further lines pair those in other ways.
LINE_STYLES = 6
# Beyond this an amount has no place on an axis.
LARGEST = 1e100
_MOST_DOTS = 60


class Tick(NamedTuple):
    """A time of day may have its `day` under it."""

    at: float
    label: str
    day: str = ""


class Mark(NamedTuple):
    x: float
    y: float
    width: float
    kind: str
    title: str
    link: str = ""


class Bar(NamedTuple):
    at: datetime
    value: float | None
    kind: str
    title: str
    link: str
    deploy: bool = False


class Step(NamedTuple):
    """A value over [start, end). It came to be at some time after `unsure_from`."""

    start: datetime
    end: datetime
    value: float | None
    unsure_from: datetime | None
    title: str
    link: str


class Line(NamedTuple):
    """`style` has its classes in viewer.css."""

    name: str
    style: str
    path: str
    dots: list[Mark]


@dataclass
class Chart:
    label: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    bars: list[Mark] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    bands: list[Mark] = field(default_factory=list)
    deploys: list[float] = field(default_factory=list)

    @property
    def dots(self) -> list[Mark]:
        return [dot for line in self.lines for dot in line.dots]


class Scale:
    """A vertical axis that runs between round numbers."""

    def __init__(self, low: float, high: float, least_step: float = 0) -> None:
        if high - low <= abs(high) * 1e-9:
            margin = abs(high) / 10 or 1
            low, high = low - margin if low else 0, high + margin
        rough = max((high - low) / 4, least_step, 1e-12)
        power = 10.0 ** math.floor(math.log10(rough))
        self.step = next(power * n for n in (1, 2, 5, 10) if power * n >= rough * (1 - 1e-9))
        self.first = math.floor(low / self.step + 1e-9)
        self.count = max(math.ceil(high / self.step - 1e-9) - self.first, 1)

    def y(self, value: float) -> float:
        return round(100 - 100 * (value / self.step - self.first) / self.count, 2)

    def ticks(self, unit: str = "") -> list[Tick]:
        values = [(self.first + n) * self.step for n in range(self.count + 1)]
        return [Tick(self.y(value), self._label(value) + unit) for value in values]

    def _label(self, value: float) -> str:
        for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
            if value and self.step >= size / 5:
                return f"{value / size:g}{letter}"
        return f"{value:,.{max(0, -math.floor(math.log10(self.step) + 1e-9))}f}"


def bar_chart(label: str, bars: Sequence[Bar], unit: str = "", least_step: float = 1) -> Chart:
    scale = Scale(0, max((bar.value or 0 for bar in bars), default=0), least_step)
    slot = 100 / max(len(bars), 4)
    every = math.ceil(len(bars) / 4) or 1
    dated = list(enumerate(bars))[(len(bars) - 1) % every // 2 :: every]
    x_ticks = _time_ticks([(round((n + 0.5) * slot, 2), bar.at) for n, bar in dated])
    chart = Chart(label, x_ticks, scale.ticks(unit))
    for n, bar in enumerate(bars):
        # A run with nothing to show keeps a stub, for its colour and its link.
        top = min(scale.y(bar.value or 0), 98.5)
        x, width = round((n + 0.15) * slot, 2), round(0.7 * slot, 2)
        chart.bars.append(Mark(x, top, width, bar.kind, bar.title, bar.link))
        if bar.deploy:
            chart.deploys.append(round(n * slot, 2))
    return chart


def lines_chart(
    label: str, lines: Mapping[str, Sequence[Step]], removals: Sequence[tuple[datetime, datetime]] = ()
) -> Chart:
    """Each line's steps are in time order. With several lines, the chart has a key of their names."""
    every = [step for steps in lines.values() for step in steps]
    if not (values := [step.value for step in every if step.value is not None]):
        return Chart(label, [], [])
    start = min(step.start for step in every)
    span = max([*(step.end for step in every), *(end for _, end in removals)]) - start or timedelta(hours=1)
    low, high = min(values), max(values)
    margin = (high - low) / 10
    scale = Scale(low - margin if low < 0 else max(low - margin, 0), high + margin)

    def x(moment: datetime) -> float:
        return round(100 * max((moment - start) / span, 0), 2)

    def band(first: datetime, last: datetime, kind: str, title: str) -> Mark:
        return Mark(x(first), 0, round(x(last) - x(first), 2), kind, title)

    chart = Chart(label, _time_ticks([(x(at), at) for at in _times(start, span)]), scale.ticks())
    windows: dict[tuple[datetime, datetime], None] = {}
    for number, (name, steps) in enumerate(lines.items()):
        path, dots = "", []
        for before, step in pairwise([None, *steps]):
            if step is None or step.value is None:
                continue
            y = scale.y(step.value)
            joined = before is not None and before.value is not None and before.end == step.start
            path += (f"V{y}" if joined else f"M{x(step.start)} {y}") + f"H{x(step.end)}"
            moved = before is not None and before.value != step.value
            # Among several lines, a dot where only another one moved would mislead.
            if len(steps) <= _MOST_DOTS and (len(lines) == 1 or moved or not joined):
                title = f"{name}: {step.title}" if len(lines) > 1 else step.title
                dots.append(Mark(x(step.start), y, 0, "dot", title, step.link))
                if step.unsure_from and moved:
                    windows[step.unsure_from, step.start] = None
        style = f"colour{number % LINE_STYLES} dashes{(number + number // LINE_STYLES) % LINE_STYLES}"
        chart.lines.append(Line(name, style, path, dots))
    chart.bands += [band(first, last, "unsure", "It changed in here") for first, last in windows]
    chart.bands += [band(first, last, "removed", "Removed") for first, last in removals]
    return chart


def _time_ticks(times: Sequence[tuple[float, datetime]]) -> list[Tick]:
    """In the coarsest form that tells them apart."""
    moments = [moment for _, moment in times]
    forms = ["%b %Y"] if moments and (max(moments) - min(moments)).days >= 270 else []
    for form in (*forms, "%d %b"):
        if len({f"{moment:{form}}" for moment in moments}) == len(moments):
            return [Tick(at, f"{moment:{form}}") for at, moment in times]
    form = "%H:%M" if len({f"{moment:%F %H:%M}" for moment in moments}) == len(moments) else "%H:%M:%S"
    day = "%d %b %Y" if forms else "%d %b"
    several_days = len({moment.date() for moment in moments}) > 1
    return [
        Tick(at, f"{moment:{form}}", f"{moment:{day}}" if several_days or not index else "")
        for index, (at, moment) in enumerate(times)
    ]


def _times(start: datetime, span: timedelta) -> list[datetime]:
    """Up to five round times inside the span."""
    days = span >= timedelta(days=1)
    unit = next(
        u for u in (86400 if days else 3600, 60, 1) if u == 1 or days or span.total_seconds() >= 4 * u
    )
    step = timedelta(seconds=unit * math.ceil(span.total_seconds() / unit / 4))
    first = start + timedelta(seconds=-start.timestamp() % unit)
    return [first + n * step for n in range(5) if first + n * step <= start + span]

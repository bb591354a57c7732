"""Ticks that can be read: numbers in full, dates and levels, thinned until their labels do not touch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axis import Axis, XAxis
from matplotlib.dates import (
    AutoDateLocator,
    ConciseDateFormatter,
    DateFormatter,
    DayLocator,
    HourLocator,
    MonthLocator,
)
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import FixedLocator, FuncFormatter, Locator, MaxNLocator, ScalarFormatter

from jaxrbf.data.calendar import Calendar
from jaxrbf.data.columns import Column

LEVELS_PER_PANEL = 25  # as many as can be named side by side
_CHARACTER, _LINE = 0.64, 1.15  # the width of a digit and the height of a line, in font sizes
_LONGEST_LEVEL = 24
_MOST_DIGITS = 9


def literal(text: Any) -> str:
    """Keep matplotlib from reading the text between two dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def label_axis(axis: Axis, column: Column) -> None:
    """Name an axis, and show its numbers as the levels or dates that they stand for."""
    note = " (days)" if column.holds == "duration" else ""
    if len(column.levels) > LEVELS_PER_PANEL:
        note = f" ({len(column.levels)} levels)"
    axis.set_label_text(literal(column.name) + note)
    if column.kind == "factor":
        _level_ticks(axis, column.levels)
    elif column.holds in ("date", "utc"):  # matplotlib, too, counts days since 1970
        locator = AutoDateLocator(minticks=3, maxticks=7)
        axis.set_major_locator(_Thinned(locator))
        axis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        number_ticks(axis)


def cycle_ticks(axis: Axis, calendar: Calendar) -> None:
    """Months, weekdays or hours, for one cycle of dates."""
    zone: Any = pd.Timestamp(0, tz=calendar.zone or None).tzinfo
    locator, form = {
        "year": (MonthLocator(tz=zone), "%b"),
        "week": (DayLocator(tz=zone), "%a"),
        "day": (HourLocator(range(0, 24, 3), tz=zone), "%H:%M"),
    }[calendar.cycle]
    axis.set_major_locator(_Thinned(locator))
    axis.set_major_formatter(DateFormatter(form, zone))


def number_ticks(axis: Axis) -> None:
    axis.set_major_locator(_Thinned(MaxNLocator("auto", steps=[1, 2, 5, 10], min_n_ticks=3)))
    axis.set_major_formatter(_InFull())


def _level_ticks(axis: Axis, levels: Sequence[str]) -> None:
    """Horizontal if they fit, else slanted, else upright and small."""
    half = _LONGEST_LEVEL // 2
    names = [name if len(name) <= _LONGEST_LEVEL else f"{name[:half]}…{name[1 - half :]}" for name in levels]
    if len(set(names)) < len(names):
        names = list(levels)
    room = _length(axis) / len(names) / _font_size()
    style: dict[str, Any] = {"fontsize": "x-small"} if room < 1.5 * _LINE else {}
    if isinstance(axis, XAxis) and room < _CHARACTER * max(map(len, names)):
        slant = {"ha": "right", "rotation": 45, "rotation_mode": "anchor"}
        style |= {"rotation": 90} if style else slant
    axis.set_ticks(range(len(names)), map(literal, names), **style)  # for the style, which ticks inherit
    spacing = _LINE * _font_size(style.get("fontsize"))
    axis.set_major_locator(_Thinned(FixedLocator(range(len(names))), spacing))
    axis.set_major_formatter(FuncFormatter(lambda x, _: literal(names[round(x) % len(names)])))


class _Thinned(Locator):
    """Every k-th tick of another locator, to lie `spacing` points apart, or as far as their labels need."""

    def __init__(self, ticks: Locator, spacing: float | None = None) -> None:
        self._ticks, self._spacing = ticks, spacing

    def set_axis(self, axis: Any) -> None:
        super().set_axis(axis)
        self._ticks.set_axis(axis)

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        return self._ticks.nonsingular(v0, v1)

    def __call__(self) -> Any:
        axis: Any = self.axis
        ticks = np.asarray(self._ticks())
        if len(ticks) < 2:
            return ticks
        spacing = self._spacing or _LINE * _font_size()
        if self._spacing is None and isinstance(axis, XAxis):
            longest = max(map(len, axis.get_major_formatter().format_ticks(list(ticks))))
            spacing = _CHARACTER * (longest + 1) * _font_size()
        step = np.median(np.diff(ticks))
        stride = math.ceil(spacing / max(_length(axis), 1) * (np.ptp(axis.get_view_interval()) / step))
        return ticks[-round(ticks[0] / step) % stride :: stride]  # which keeps 0, and the rounder numbers


class _InFull(ScalarFormatter):
    """150,000 and -93.65, with no power of ten or offset in the corner unless the labels get too long."""

    def __init__(self) -> None:
        super().__init__()
        self.set_powerlimits((-6, _MOST_DIGITS))
        self._grouped = False

    def set_locs(self, locs: Any) -> None:
        largest = np.max(np.abs(locs), initial=0)
        self.set_useOffset(bool(len(locs) > 1 and np.ptp(locs) < largest * 10.0 ** (2 - _MOST_DIGITS)))
        self._grouped = largest >= 10_000  # so not years
        super().set_locs(locs)

    def __call__(self, x: float, pos: int | None = None) -> str:
        label = super().__call__(x, pos)
        digits = label.lstrip("-\N{MINUS SIGN}")
        return label.replace(digits, f"{int(digits):,}") if self._grouped and digits.isdigit() else label


def _length(axis: Any) -> float:
    """In points."""
    box = axis.axes.bbox
    return float((box.width if isinstance(axis, XAxis) else box.height) * 72 / axis.figure.dpi)


def _font_size(size: str | None = None) -> float:
    return FontProperties(size=size or rcParams["xtick.labelsize"]).get_size_in_points()

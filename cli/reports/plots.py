"""The data and geometry of the plots. templates/plots.jinja renders them as inline SVG.

Positions are percentages and there is no viewBox, so a plot fills any width while its text keeps its size.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from ...models.stats.bootstrap import Estimate
from .formatting import MethodStyle, format_number

# Palette indices. The classes tone0 to tone8 of plots.css have the colours, for light and dark backgrounds. They are
# Okabe and Ito's palette for colour-blind readers, plus wine and grey.
BLUE = 0
VERMILION = 1
PINK = 2
WINE = 3
SKY_BLUE = 4
GREEN = 5
YELLOW = 6
BLACK = 7
GREY = 8

MARKER_PATHS = {
    BLUE: "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
    VERMILION: "M-4-4h8v8h-8z",
    PINK: "M-5-4h10L0 5z",
    WINE: "M4-5v10L-5 0z",
    SKY_BLUE: "M-4-5v10L5 0z",
    GREEN: "M0-5.5L5.5 0 0 5.5-5.5 0z",
    YELLOW: "M0-6.5L1.9-2.4 6.2-2 3 1 3.8 5.3 0 3.1-3.8 5.3-3 1-6.2-2-1.9-2.4z",
    BLACK: "M-5 4h10L0-5z",
    GREY: "M-1.5-5h3v3.5h3.5v3h-3.5v3.5h-3v-3.5h-3.5v-3h3.5z",
}
"""Each colour has its own marker shape, so colour is never the only cue."""

_MAX_TICK_LABELS = 4  # More would overlap on a phone.


class AxisScale(NamedTuple):
    """A linear axis from the first to the last of `ticks`."""

    ticks: list[float]
    is_percent: bool

    @classmethod
    def from_values(cls, values: Iterable[float | None], step_count: int = 4, *, is_percent: bool = False) -> Self:
        """Return a scale that spans `values` in about `step_count` steps of 1, 2 or 5 times a power of ten.

        >>> AxisScale.from_values([3, None, 17]).ticks
        [0.0, 5.0, 10.0, 15.0, 20.0]
        """
        known_values = [value for value in values if value is not None] or [0.0]
        low = min(known_values)
        high = max(known_values)
        if high - low < 1e-9:
            low = min(low, 0)
            high = max(high, 1)
        power = 10.0 ** math.floor(math.log10((high - low) / step_count))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * step_count >= high - low - 1e-12)
        first_index = math.floor(low / step + 1e-9)
        last_index = math.ceil(high / step - 1e-9)
        return cls([index * step for index in range(first_index, last_index + 1)], is_percent)

    def format_x(self, value: float) -> str:
        """Return the distance of `value` from the left edge, in percent."""
        return f"{self._compute_fraction(value):.2%}"

    def format_y(self, value: float) -> str:
        """Return the distance of `value` from the top edge, in percent."""
        return f"{1 - self._compute_fraction(value):.2%}"

    def format_tick(self, tick: float) -> str:
        return f"{100 * tick:g}%" if self.is_percent else f"{tick:g}"

    def _compute_fraction(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


class PlotRow(NamedTuple):
    """One estimate in a `RowPlot`. `value_text` is printed beside it."""

    label: str
    palette_index: int
    estimate: Estimate
    value_text: str

    @classmethod
    def from_estimate(cls, label: str, palette_index: int, estimate: Estimate, format_spec: str) -> Self:
        return cls(label, palette_index, estimate, format_number(estimate["value"], format_spec))

    @classmethod
    def from_value(cls, label: str, palette_index: int, value: float | None, format_spec: str) -> Self:
        """Return a row without an interval."""
        return cls.from_estimate(label, palette_index, {"value": value, "low": None, "high": None}, format_spec)

    @classmethod
    def from_method(cls, method: MethodStyle, estimate: Estimate, format_spec: str) -> Self:
        return cls.from_estimate(method.label, method.palette_index, estimate, format_spec)


class RowPlot(NamedTuple):
    """Estimates on one horizontal axis: as markers with intervals or, with `has_bars`, as bars from 0."""

    rows: Sequence[PlotRow]
    scale: AxisScale
    has_bars: bool = False

    @property
    def labelled_ticks(self) -> list[float]:
        ticks = self.scale.ticks
        return ticks if len(ticks) <= _MAX_TICK_LABELS else ticks[::2]


class PlotSeries(NamedTuple):
    """One line of a `LinePlot`, with a gap at each None. Unless `is_visible`, the reader enables it in the legend."""

    label: str
    palette_index: int
    values: Sequence[float | None]
    is_visible: bool = True


class PlotPoint(NamedTuple):
    """A position in percent of the plot's width and height."""

    x: str
    y: str


class LinePlot(NamedTuple):
    """Lines with one value for each of `x_labels`, which are evenly spaced."""

    x_labels: list[str]
    series: Sequence[PlotSeries]
    scale: AxisScale

    @property
    def is_empty(self) -> bool:
        return all(value is None for series in self.series for value in series.values)

    def format_x(self, label_index: int) -> str:
        """Return the distance of `x_labels[label_index]` from the left edge, in percent."""
        return f"{(label_index + 0.25) / (len(self.x_labels) - 0.5):.2%}"

    def compute_points(self, series: PlotSeries) -> list[PlotPoint | None]:
        """Return the position of each value of `series`, or None for a gap."""
        return [
            None if value is None else PlotPoint(self.format_x(index), self.scale.format_y(value))
            for index, value in enumerate(series.values)
        ]


def compute_row_scale(rows: Iterable[PlotRow], *, includes_zero: bool = False, is_percent: bool = False) -> AxisScale:
    """Return a scale that spans the values and the intervals of `rows`."""
    values = [row.estimate[field] for row in rows for field in ("value", "low", "high")]
    return AxisScale.from_values([0, *values] if includes_zero else values, is_percent=is_percent)


def build_row_plot(rows: Sequence[PlotRow], *, includes_zero: bool = False, is_percent: bool = False) -> RowPlot:
    return RowPlot(rows, compute_row_scale(rows, includes_zero=includes_zero, is_percent=is_percent))


def build_bar_plot(rows: Sequence[PlotRow]) -> RowPlot:
    """Return a bar plot of `rows`, whose values are fractions."""
    return RowPlot(rows, compute_row_scale(rows, includes_zero=True, is_percent=True), has_bars=True)


def build_line_plot(
    x_labels: Iterable[str],
    series: Sequence[PlotSeries],
    *,
    y_step_count: int = 6,
    includes_zero: bool = False,
    is_percent: bool = False,
) -> LinePlot:
    values = [value for line in series for value in line.values]
    scale = AxisScale.from_values([0, *values] if includes_zero else values, y_step_count, is_percent=is_percent)
    return LinePlot(list(x_labels), series, scale)

"""The HTML report: each stream plotted, with its incidents."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

from spanjudge.alerts import wording
from spanjudge.reports import write_report
from spanjudge.store.incidents import Incident

from .series import Series

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 892, 18, 138
_DAY = 86_400


@dataclass(frozen=True)
class Plot:
    """A series in the coordinates of its picture."""

    series: Series
    start: float
    end: float

    def x(self, time: float) -> float:
        share = (time - self.start) / (self.end - self.start or 1)
        return round(_LEFT + (_RIGHT - _LEFT) * min(max(share, 0), 1), 1)

    def y(self, value: float) -> float:
        low, high = self.series.ends
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - low) / (high - low), 1)

    def curves(self) -> list[tuple[str, str, str]]:
        """For each evaluator version: its name, the line of means, and the band around it."""
        curves = []
        for version, group in groupby(self.series.points, lambda point: point.version):
            steps = [(self.x(t), point.level) for point in group for t in (point.start, point.end)]
            line, high, low = (
                [f"{x},{self.y(getattr(level, part))}" for x, level in steps]
                for part in ("mean", "high", "low")
            )
            curves.append((version, " ".join(line), " ".join(high + low[::-1])))
        return curves

    def value_ticks(self) -> list[tuple[float, str]]:
        low, high = self.series.ends
        return [(self.y(value), f"{value:.3g}") for value in (low, (low + high) / 2, high)]

    def time_ticks(self) -> list[tuple[float, str]]:
        span = self.end - self.start
        layout = "%Y-%m-%d" if span > 5 * _DAY else "%b %d %H:%M" if span > 600 else "%H:%M:%S"
        times = [self.start + span * quarter / 4 for quarter in range(5)]
        if not wording.is_date(self.end):
            return [(self.x(time), f"{time:,.0f}") for time in times]
        return [(self.x(t), datetime.fromtimestamp(t, UTC).strftime(layout)) for t in times]


def write_drift_report(
    path: Path,
    source: str,
    series: Sequence[Series],
    incidents: Sequence[Incident],
    link: Callable[[str], str],
) -> None:
    points = [point for each in series for point in each.points]
    start = min((point.start for point in points), default=0.0)
    end = max((point.end for point in points), default=0.0)
    write_report(
        path,
        "drift.html",
        source=source,
        plots=[Plot(each, start, end) for each in series],
        incidents=sorted(incidents, key=lambda each: (each.closed_at is not None, -each.id)),
        wording=wording,
        link=link,
        frame=(_LEFT, _RIGHT, _TOP, _BOTTOM),
    )

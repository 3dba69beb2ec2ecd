"""A stream's history in a few points, for the terminal and for plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from spanjudge.stats.arrays import Array
from spanjudge.stats.cuts import level_of, sums_of
from spanjudge.stats.findings import Level
from spanjudge.store.incidents import Incident
from spanjudge.store.watches import StreamSummary

_POINTS = 60
_LEAST_SCORES = 10


@dataclass(frozen=True)
class Point:
    start: float
    end: float
    level: Level
    version: str


@dataclass(frozen=True)
class Series:
    scope: str
    metric: str
    points: Sequence[Point]
    summary: StreamSummary | None
    """None for a stream that is no longer watched."""
    incidents: Sequence[Incident]

    @property
    def count(self) -> int:
        return sum(point.level.n for point in self.points)

    @property
    def state(self) -> str:
        if any(each.closed_at is None for each in self.incidents):
            return "incident"
        if not self.summary:
            return "not watched"
        return self.summary.state

    @property
    def ends(self) -> tuple[float, float]:
        """Of the axis: wide enough that noise does not look like an event."""
        low = min(point.level.low for point in self.points)
        high = max(point.level.high for point in self.points)
        return (0, 1) if low >= 0 and high <= 1 else (low, high if high > low else low + 1)


def points_of(times: Array, values: Array, versions: Sequence[str]) -> list[Point]:
    """Equally many scores in each, in order of time. Two versions never share one."""
    size = max(len(values) / _POINTS, _LEAST_SCORES)
    low, high = float(values.min()), float(values.max())
    ends = (0.0, 1.0) if {low, high} <= {0, 1} else (low, high)
    points, labels = [], np.array(versions)
    for version in dict.fromkeys(versions):
        own = np.flatnonzero(labels == version)
        edges = np.linspace(0, len(own), max(int(len(own) / size), 1) + 1).astype(int)
        for chunk in (own[first:last] for first, last in pairwise(edges)):
            level = level_of(sums_of(values[chunk], len(chunk)), ends, 1)
            points.append(Point(float(times[chunk[0]]), float(times[chunk[-1]]), level, version))
    return points

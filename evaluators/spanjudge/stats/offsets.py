"""What two judgings of the same turns say about the judge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import Array
from .cuts import COUNT, SQUARES, TOTAL, WEIGHT, by_cut, level_of, sums_of
from .findings import Change, Direction, Level

LEAST_ANCHORS = 10
_LEAST_OFFSET = 0.01
# In standard errors. Routine checks are many, so they need more than one that an alarm prompted.
_EXPLAINING, _PROMPTED, _UNPROMPTED = 2.0, 2.8, 3.6

Scores = Mapping[str, float]


@dataclass(frozen=True)
class Offset:
    """The mean of new score minus old score, with its 95% interval."""

    mean: float
    low: float
    high: float
    n: int
    before: Level
    after: Level
    noise: float
    """The root mean square of the differences: for an unchanged judge, its repeat noise."""
    z: float
    """How many times what repeat noise would explain."""

    @property
    def direction(self) -> Direction:
        return "down" if self.mean < 0 else "up"

    def share_of(self, change: Change) -> float:
        """How much of the change it would explain."""
        return self.mean / (change.after.mean - change.before.mean)

    def may_explain(self, change: Change) -> bool:
        """Whether it hints at the judge, or is too uncertain to clear it."""
        doubt = (self.high - self.mean) / abs(change.after.mean - change.before.mean)
        share = self.share_of(change)
        return share + doubt > 0.75 or (share > 0.3 and abs(self.z) > 1.3)

    def __str__(self) -> str:
        return f"{self.mean:+.2f} ({self.low:+.2f} to {self.high:+.2f})"


def paired(old: Sequence[Scores], new: Sequence[Scores]) -> dict[str, tuple[Array, Array]]:
    """By metric, the old and the new scores of the turns that have both, if they are enough."""
    pairs = {
        metric: [
            (a[metric], b[metric])
            for a, b in zip(old, new, strict=True)
            if metric in a and metric in b
        ]
        for metric in sorted({metric for scores in new for metric in scores})
    }
    arrays = {
        metric: np.array(found) for metric, found in pairs.items() if len(found) >= LEAST_ANCHORS
    }
    return {metric: (array[:, 0], array[:, 1]) for metric, array in arrays.items()}


def measure_offsets(
    old: Sequence[Scores], new: Sequence[Scores], repeat_noise: Mapping[str, float]
) -> dict[str, Offset]:
    return {
        metric: _measure(*pair, repeat_noise.get(metric))
        for metric, pair in paired(old, new).items()
    }


def moved_metric(offsets: Mapping[str, Offset], alarms: Mapping[str, Change]) -> str | None:
    """The metric that shows best that the judge changed, if one does."""
    moved = [
        (metric in alarms, abs(offset.z), metric)
        for metric, offset in offsets.items()
        if abs(offset.mean) >= _LEAST_OFFSET
        and abs(offset.z) >= _needed(offset, alarms.get(metric))
    ]
    return max(moved)[2] if moved else None


def _needed(offset: Offset, alarm: Change | None) -> float:
    if alarm is None or alarm.direction != offset.direction:
        return _UNPROMPTED
    return _EXPLAINING if offset.share_of(alarm) >= 0.4 else _PROMPTED


def _measure(old: Array, new: Array, repeat_noise: float | None) -> Offset:
    """Without an earlier measure of the noise, the differences must be their own yardstick."""
    differences = new - old
    n, mean = len(differences), float(differences.mean())
    # Under no change each difference is as likely up as down, which bounds the sum's tails.
    variance = float(differences @ differences)
    if repeat_noise is not None:
        variance = min(variance, 1.5 * n * repeat_noise**2 + 3 * float(np.max(differences**2)))
    half = 2 * float(differences.std(ddof=1)) / n**0.5
    z = n * mean / variance**0.5 if variance else 0.0
    before, after = (level_of(sums_of(scores, n), (0, 1), 1) for scores in (old, new))
    noise = float(np.sqrt(np.mean(differences**2)))
    return Offset(mean, mean - half, mean + half, n, before, after, noise, z)


def translate(sums: Array, cuts: Array, new_cuts: Array, old: Array, new: Array) -> Array:
    """The sums that a new judge would have given, weighing only as much as they are certain.

    This is the regression estimator of double sampling: the anchors give the relation between the
    judges, and the long baseline corrects for the anchors being a small sample.
    """
    weights, below = by_cut(sums)
    known = [
        ((old < cut).astype(float), count / weight, weight)
        for cut, count, weight in zip(cuts, below, np.maximum(weights, 1e-9), strict=True)
    ]
    shares, worths = np.array(
        [
            max((_estimate((new < cut) * 1.0, *each, 1.0) for each in known), key=lambda e: e[1])
            for cut in new_cuts
        ]
    ).T
    mean, worth = _estimate(new, old, sums[TOTAL] / sums[COUNT], sums[WEIGHT], float(np.ptp(new)))
    fixed = np.zeros(WEIGHT + 1)
    fixed[[COUNT, TOTAL, SQUARES, WEIGHT]] = worth * np.array([1, mean, new.var() + mean**2, 1])
    return np.concatenate([fixed, worths, worths * shares])


def _estimate(y: Array, x: Array, x_mean: float, weight: float, span: float) -> tuple[float, float]:
    """The mean of y where that of x is known, and how many scores that estimate is worth."""
    n = len(y)
    if not np.ptp(y) or not np.ptp(x):
        return float(y.mean()), n
    slope = np.cov(x, y, ddof=0)[0, 1] / x.var()
    # One more disagreement than was seen, since a hundred turns can miss a rare one.
    residual = (n * np.var(y - slope * x) + span**2) / n
    variance = residual / n + slope**2 * x.var() / weight
    estimate = np.clip(y.mean() + slope * (x_mean - x.mean()), y.min(), y.max())
    if variance >= y.var() / n:
        return float(y.mean()), n
    return float(estimate), float(y.var() / variance)

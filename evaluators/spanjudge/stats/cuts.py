"""Scores of any distribution as counts: how many lie below each of a few cuts.

A count is binomial whatever the scores look like, so one threshold suits them all. What is known
of a run of scores is one row of sums, and rows add and subtract.
"""

import numpy as np

from .arrays import Array
from .findings import Level

_QUANTILES = (0.06, 0.16, 0.32, 0.5, 0.7, 0.88)
_Z = 1.96

# The columns of a row of sums. Each cut's weight follows, and then each cut's weighted count.
COUNT, TOTAL, SQUARES, WEIGHT = range(4)
_FIXED = 4


def choose_cuts(values: Array) -> Array:
    """Cuts at quantiles, where the scores split best in two, and just outside their range."""
    distinct, counts = np.unique(values, return_counts=True)
    gaps = np.arange(len(distinct) - 1)
    if len(gaps) > len(_QUANTILES):
        share = np.cumsum(counts)[:-1] / len(values)
        split = best_split(values, distinct[1:])
        nearest = np.abs(share[:, None] - np.array(_QUANTILES)).argmin(axis=0)
        gaps = np.union1d(nearest, [split])
    inner = (distinct[gaps] + distinct[gaps + 1]) / 2
    return np.concatenate([distinct[:1], inner, np.nextafter(distinct[-1:], np.inf)])


def best_split(values: Array, cuts: Array) -> int:
    """The cut that best parts poor scores from good ones (Otsu's criterion)."""
    below = values[:, None] < cuts
    share = below.mean(axis=0)
    excess = (values - values.mean()) @ below
    return int(np.argmax(excess**2 / np.maximum(share * (1 - share), 1e-3)))


def rows_of(values: Array, weight: Array, weights: Array, below: Array) -> Array:
    return np.column_stack(
        [np.ones(len(values)), values, values**2, weight, weights, weights * below]
    )


def sums_of(values: Array, weight: float) -> Array:
    """Without cuts, which a mean and its interval do not need."""
    return np.array([len(values), values.sum(), values @ values, weight])


def empty_row(cuts: Array) -> Array:
    return np.zeros(_FIXED + 2 * len(cuts))


def by_cut(sums: Array) -> tuple[Array, Array]:
    """The weight, and the weighted count below, of each cut."""
    middle = (sums.shape[-1] + _FIXED) // 2
    return sums[..., _FIXED:middle], sums[..., middle:]


def mean_of(sums: Array) -> Array:
    mean: Array = sums[..., TOTAL] / np.maximum(sums[..., COUNT], 1e-9)
    return mean


def share_and_error(sums: Array, cut: int, dispersion: float) -> tuple[Array, Array]:
    weight, below = (each[..., cut] / dispersion for each in by_cut(sums))
    smoothed = (below + 1) / (weight + 2)
    return below / np.maximum(weight, 1e-9), np.sqrt(smoothed * (1 - smoothed) / (weight + 2))


def mean_error(sums: Array, ends: tuple[float, float], dispersion: float) -> tuple[Array, Array]:
    """The centre and the standard error, with two made-up scores at each end of the range.

    For 0/1 scores that is Agresti and Coull's interval. It never claims certainty from a few
    equal scores.
    """
    n = sums[..., WEIGHT] / dispersion
    scale = n / np.maximum(sums[..., COUNT], 1e-9)
    centre = (sums[..., TOTAL] * scale + 2 * sum(ends)) / (n + 4)
    squares = (sums[..., SQUARES] * scale + 2 * (ends[0] ** 2 + ends[1] ** 2)) / (n + 4)
    return centre, np.sqrt(np.maximum(squares - centre**2, 0) / (n + 4))


def level_of(sums: Array, ends: tuple[float, float], dispersion: float) -> Level:
    mean = float(np.clip(mean_of(sums), *ends))
    centre, error = map(float, mean_error(sums, ends, dispersion))
    low, high = max(centre - _Z * error, ends[0]), min(centre + _Z * error, ends[1])
    return Level(mean, min(low, mean), max(high, mean), round(sums[COUNT]))


def evidence(before: Array, after: Array, at_least: float) -> Array:
    """For each pair of rows and each cut, the log-likelihood ratio of two rates against one.

    It is positive for a fall (more scores below the cut) and negative for a rise. Ratios that
    cannot reach `at_least` come back as 0, which spares nearly all the logarithms.
    """
    (n0, k0), (n1, k1) = by_cut(before), by_cut(after)
    n, k = n0 + n1, k0 + k1
    excess = k1 * n0 - k0 * n1
    # Pearson's chi-square bounds the ratio from above.
    spread = n0 * n1 * k * (n - k)
    worth = (excess**2 * n > at_least * spread) & (spread > 1e-6)
    ratios = np.zeros(excess.shape)
    if worth.any():
        fit = _fit(k0[worth], n0[worth]) + _fit(k1[worth], n1[worth]) - _fit(k[worth], n[worth])
        ratios[worth] = np.sign(excess[worth]) * fit
    return ratios


def _fit(k: Array, n: Array) -> Array:
    hits, misses = np.maximum(k, 1e-12), np.maximum(n - k, 1e-12)
    fit: Array = hits * np.log(hits / n) + misses * np.log(misses / n)
    return fit

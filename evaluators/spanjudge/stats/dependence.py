"""How much less than an independent score each score is worth.

Turns of one session resemble each other. With correlation r between them, giving a session's
turn number k (from 0) the weight (1 - 2r)^k makes the weighted sum as variable as that many
independent scores, and bounds what any one session can add. Resemblance between neighbours that no
session id explains is measured too, and all evidence is divided by that dispersion.
"""

from dataclasses import dataclass

import numpy as np

from .arrays import Array, Floats

_NEAR, _LAGS = 16, 32
_PRIOR = 1.5
"""Until a cut has seen about this many poor turns' sessions, only first turns count in full."""
_MARGIN = 1.6
"""Runs of poor scores have heavier tails than their variance tells."""


@dataclass
class Dependence:
    centre: Floats
    """The share below each cut."""
    fade: Floats
    """By cut, the weight of a turn against the one before it in its session."""
    products: Floats
    squares: Floats
    lagged: Floats
    variance: Floats
    tail: Floats
    n: int = 0
    dispersion: float = 1.0

    @classmethod
    def unknown(cls, centre: Array) -> "Dependence":
        def zeros(*shape: int) -> Array:
            return np.zeros((*shape, len(centre)))

        return cls(centre, zeros(), zeros(), zeros(), zeros(_LAGS + 1), zeros(), zeros(_LAGS))

    def weights(self, positions: Array) -> Array:
        if not positions.any():
            return np.ones((len(positions), len(self.fade)))
        weights: Array = self.fade ** positions[:, None]
        return weights

    @property
    def typical(self) -> int:
        """The cut that halves the scores best. Its weights stand for the mean's."""
        return int(np.abs(self.centre - 0.5).argmin())

    def observe(self, below: Array, previous_below: Array, positions: Array) -> None:
        residual = below - self.centre
        later = positions > 0
        own, previous = residual[later], previous_below[later] - self.centre
        self.products = self.products + (own * previous).sum(axis=0)
        self.squares = self.squares + (own**2 + previous**2).sum(axis=0) / 2
        weighted = residual * self.weights(positions)
        self.variance = self.variance + (weighted * residual).sum(axis=0)
        series = np.concatenate([self.tail, weighted])
        windows = np.lib.stride_tricks.sliding_window_view(series, len(weighted), axis=0)
        self.lagged = self.lagged + np.einsum("lkt,tk->lk", windows[::-1], weighted)
        self.tail = series[-_LAGS:]
        self.n += len(below)

    def refresh(self, centre: Array) -> None:
        self.centre = centre
        correlation = (self.products + _PRIOR) / (self.squares + _PRIOR)
        self.fade = np.clip(1 - 2 * correlation, 0, 1)
        self.dispersion = max(map(self._dispersion, range(len(centre))))

    def _dispersion(self, cut: int) -> float:
        # A change of level raises the far lags as much as the near ones, and must not hide itself.
        near = self.lagged[: _NEAR + 1, cut] - max(self.lagged[_NEAR + 1 :, cut].mean(), 0)
        noise = max(near[0], 0) / np.sqrt(self.n)
        # Early on, doubt is settled for caution.
        if near[1] < max((1.5 if self.n < 600 else 3.5) * noise, 2.5):
            return 1.0
        lasting = np.cumprod(near[1:] > 0)
        total = near[0] + 2 * _MARGIN * (near[1:] * lasting).sum()
        return max(float(total / self.variance[cut]), 1.0)

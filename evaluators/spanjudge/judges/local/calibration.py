"""The small fitted models that turn signals into probabilities."""

import math
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from spanjudge.evaluation.errors import InputError

Signals = Mapping[str, float]
DEFAULT_WEIGHTS = Path(__file__).with_name("weights.json")


def sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


class _Fitted(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Logistic(_Fitted):
    bias: float
    weights: dict[str, float]

    def __call__(self, signals: Signals) -> float:
        return sigmoid(self.bias + sum(signals[name] * w for name, w in self.weights.items()))


class Calibration(_Fitted):
    """What benchmarks/fit_local_judge.py writes."""

    fitted_for: dict[str, str]
    """The revision of each model whose signals the weights were fitted on."""
    heads: dict[str, Logistic]
    risk_limit: float
    """An answer fails from this risk on."""
    unsure: dict[str, tuple[float, float]]
    """By metric, the probabilities between which its verdicts are often wrong."""

    @classmethod
    def read(cls, path: str | Path) -> "Calibration":
        try:
            return cls.model_validate_json(Path(path).read_bytes())
        except (OSError, ValidationError) as error:
            raise InputError(f"Cannot read the local judge's weights in {path}: {error}") from error

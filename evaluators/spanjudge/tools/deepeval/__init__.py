"""`deepeval:MODEL`: DeepEval's own prompts and arithmetic, through our judge client."""

from collections.abc import Sequence
from typing import Any

from spanjudge.evaluation.interface import Evaluator
from spanjudge.evaluation.services import Services

from ..adapter import ToolOptions, adapt
from .catalogue import DEEPEVAL, PENALIZE

__all__ = ["deepeval"]


class DeepEvalOptions(ToolOptions):
    penalize_ambiguous_claims: bool = True
    """DeepEval's own default is False, which counts a claim that no context holds as faithful."""


def deepeval(
    *, metrics: Sequence[str] | None = None, services: Services | None = None, **options: Any
) -> Evaluator:
    given = DeepEvalOptions(**options)
    borderline = {PENALIZE: given.penalize_ambiguous_claims}
    defaults = {"faithfulness": borderline, "answer_relevance": borderline}
    return adapt(DEEPEVAL, given, metrics, services, defaults=defaults)

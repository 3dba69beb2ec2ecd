"""`ragas:MODEL`: Ragas' own prompts and arithmetic, through our judge client."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from spanjudge.evaluation.interface import Evaluator
from spanjudge.evaluation.services import Services

from ..adapter import ToolOptions, adapt
from ..models import LOCAL
from .catalogue import RAGAS

__all__ = ["ragas"]


class RagasOptions(ToolOptions):
    embedder: str = Field(LOCAL, min_length=1)
    """`local`, `local:MODEL`, or the name of a model at the judge's endpoint."""


def ragas(
    *, metrics: Sequence[str] | None = None, services: Services | None = None, **options: Any
) -> Evaluator:
    given = RagasOptions(**options)
    return adapt(RAGAS, given, metrics, services, embedder=given.embedder)

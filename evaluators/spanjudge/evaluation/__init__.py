"""Turns, evaluators and their results."""

from .api import Results, evaluate
from .custom import evaluator
from .interface import Evaluator
from .outcomes import Claim, Failed, Outcome, Score, Skipped
from .turn import Context, Message, Turn

__all__ = [
    "Claim",
    "Context",
    "Evaluator",
    "Failed",
    "Message",
    "Outcome",
    "Results",
    "Score",
    "Skipped",
    "Turn",
    "evaluate",
    "evaluator",
]

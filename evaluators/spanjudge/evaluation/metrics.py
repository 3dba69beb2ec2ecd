"""The standard metrics, and the checks that come before any judge."""

from collections.abc import Collection
from typing import Literal

from .outcomes import REFUSAL, Skipped
from .refusals import is_refusal
from .turn import Turn

Need = Literal["question", "contexts", "answer", "reference", "attempt"]

NEEDS: dict[str, tuple[Need, ...]] = {
    "faithfulness": ("answer", "attempt", "contexts"),
    "answer_relevance": ("answer", "attempt", "question"),
    "context_relevance": ("question", "contexts"),
    "context_precision": ("reference", "contexts"),
    "context_recall": ("reference", "contexts"),
    "correctness": ("reference", "answer"),
    "rubric": ("question", "answer"),
}
_FIRST_NAMED: tuple[Need, ...] = ("answer", "attempt", "contexts", "question", "reference")
LIVE_METRICS = ("faithfulness", "answer_relevance", "context_relevance")
REFERENCE_METRICS = ("context_precision", "context_recall", "correctness")

REDACTED = "__REDACTED__"
"""What OpenInference's hide switches leave in place of a text."""
MAX_TURN_CHARACTERS = 2_000_000


def screen(turn: Turn, metrics: tuple[str, ...]) -> dict[str, Skipped]:
    """The metrics that no judge could score on this turn, each with the reason."""
    size = sum(len(text) for group in _texts(turn).values() for text in group)
    if size > MAX_TURN_CHARACTERS:
        reason = f"The turn has {size:,} characters; the limit is {MAX_TURN_CHARACTERS:,}."
        return dict.fromkeys(metrics, Skipped(reason, "too_large"))
    unmet = _unmet(turn)
    return {
        metric: reasons[0]
        for metric in metrics
        if (reasons := [unmet[need] for need in NEEDS.get(metric, ()) if need in unmet])
    }


def lacking(turn: Turn, needs: Collection[Need]) -> Skipped | None:
    """The same checks, for a metric that is not a standard one."""
    unmet = _unmet(turn)
    return next((unmet[need] for need in _FIRST_NAMED if need in needs and need in unmet), None)


def _texts(turn: Turn) -> dict[Need, list[str]]:
    return {
        "question": [turn.question],
        "contexts": [context.text for context in turn.contexts],
        "answer": [turn.answer],
        "reference": [turn.reference or "", *turn.key_points],
    }


def _unmet(turn: Turn) -> dict[Need, Skipped]:
    unmet: dict[Need, Skipped] = {}
    for need, group in _texts(turn).items():
        if REDACTED in group:
            unmet[need] = Skipped(f"The app's tracing hides the {need}.", "redacted")
        elif not any(text.strip() for text in group):
            unmet[need] = Skipped(f"The turn has no {need}.", f"no_{need}")
    if is_refusal(turn.answer):
        unmet["attempt"] = REFUSAL
    return unmet

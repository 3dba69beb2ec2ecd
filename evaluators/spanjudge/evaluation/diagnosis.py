"""One cause for a turn, from an evaluator's verdicts. docs/diagnosis.md has the rules."""

from collections.abc import Mapping
from enum import StrEnum

from .metrics import LIVE_METRICS
from .outcomes import DEFAULT_THRESHOLD, REFUSAL, Claim, Outcome, Score, Skipped
from .refusals import is_refusal
from .turn import Context, Turn

MOST_DROPPED = 20
"""Retrievers return their best first, and a judge may charge for each document."""
UNASKED_CODES = ("budget", "no_text")
"""Skips that say something about us and nothing about the turn."""
_ON_TOPIC = 0.25
"""A relevance between this and a pass is borderline, and the claims decide."""
_LONG_LIST = 5
"""In a shorter list of contexts, the last place is too near the first to explain a fault."""


class Cause(StrEnum):
    FINE = "fine"
    NOTHING_USEFUL_RETRIEVED = "nothing_useful_retrieved"
    USEFUL_DOCUMENT_LOST = "useful_document_lost"
    CONTEXTS_CONFLICT = "contexts_conflict"
    BEYOND_CONTEXTS = "beyond_contexts"
    CONTRADICTS_CONTEXTS = "contradicts_contexts"
    BESIDE_THE_POINT = "beside_the_point"
    NEEDLESS_REFUSAL = "needless_refusal"
    RIGHT_REFUSAL = "right_refusal"
    UNCLEAR = "unclear"

    @property
    def meaning(self) -> str:
        return _WORDS[self][0]

    @property
    def advice(self) -> str:
        """The next thing to try."""
        return _WORDS[self][1]

    @property
    def explanation(self) -> str:
        return f"{self.meaning} {self.advice}"


_WORDS = {
    Cause.FINE: (
        "The contexts support the answer, and it addresses the question.",
        "Nothing to fix.",
    ),
    Cause.NOTHING_USEFUL_RETRIEVED: (
        "Retrieval found nothing that helps with the question, yet the app answered.",
        "Check that the corpus holds the answer. If it does, try a larger top-k, other chunks or "
        "hybrid search. If not, have the prompt allow a refusal.",
    ),
    Cause.USEFUL_DOCUMENT_LOST: (
        "A useful document was retrieved, but dropped before the prompt or ranked last.",
        "Look at the reranker, its cut-off, any filter, and the room for contexts in the prompt.",
    ),
    Cause.CONTEXTS_CONFLICT: (
        "The contexts contradict each other on the question.",
        "Remove the outdated document, or show dates and sources in the prompt and say which wins.",
    ),
    Cause.BEYOND_CONTEXTS: (
        "The answer states something that the contexts do not.",
        "Tell the model to use the contexts alone and to cite them. If the claim is true and "
        "wanted, add its source to the corpus.",
    ),
    Cause.CONTRADICTS_CONTEXTS: (
        "The answer contradicts the contexts.",
        "Have the model quote its evidence first, lower the temperature, or try a stronger model.",
    ),
    Cause.BESIDE_THE_POINT: (
        "The contexts help, but the answer does not address the question.",
        "Put the question after the contexts, ask for a direct answer, and check any rewriting "
        "of the question.",
    ),
    Cause.NEEDLESS_REFUSAL: (
        "The app declined, although the contexts hold an answer.",
        "Soften the prompt's rule on refusing, send fewer contexts, or try a stronger model.",
    ),
    Cause.RIGHT_REFUSAL: (
        "The app declined, and the contexts hold no answer.",
        "If the app should know this, add a document or look at retrieval.",
    ),
    Cause.UNCLEAR: (
        "A verdict that the cause depends on is missing.",
        "See which of faithfulness, answer_relevance and context_relevance has no score, and why. "
        "For text that is not English, use an LLM judge.",
    ),
}

FAULTS = (
    Cause.CONTRADICTS_CONTEXTS,
    Cause.NOTHING_USEFUL_RETRIEVED,
    Cause.BEYOND_CONTEXTS,
    Cause.USEFUL_DOCUMENT_LOST,
    Cause.CONTEXTS_CONFLICT,
    Cause.BESIDE_THE_POINT,
    Cause.NEEDLESS_REFUSAL,
)
"""The gravest first: a false answer does more harm than none."""


def dropped_documents(turn: Turn) -> tuple[Context, ...]:
    """The best-ranked documents that were retrieved, but that the model did not see in full."""
    known = {"", *(" ".join(context.text.split()) for context in turn.contexts)}
    ranked = (pair for retrieval in turn.retrievals for pair in enumerate(retrieval))
    dropped: dict[str, Context] = {}
    for _, document in sorted(ranked, key=lambda pair: pair[0]):
        if len(dropped) < MOST_DROPPED and (text := " ".join(document.text.split())) not in known:
            dropped.setdefault(text, document)
    return tuple(dropped.values())


def conflicting(relevance: Outcome | None) -> list[int]:
    """The indices of the contexts that the evaluator says contradict each other."""
    flags = relevance.details.get("conflicts") if isinstance(relevance, Score) else None
    return [each for each in flags if type(each) is int] if isinstance(flags, list | tuple) else []


def hinges_on_dropped(turn: Turn, outcomes: Mapping[str, Outcome]) -> bool:
    """Whether the cause depends on the relevance of the documents that the model never saw."""
    return bool(turn.retrievals) and diagnose(turn, outcomes, Score(1.0, passed=True)) != diagnose(
        turn, outcomes, Score(0.0, passed=False)
    )


def diagnose(
    turn: Turn, outcomes: Mapping[str, Outcome], dropped: Outcome | None = None
) -> Cause | None:
    """`dropped` is the context relevance of `dropped_documents`.

    There is no cause when the evaluator has none of the three live metrics, or was never asked.
    """
    given = [outcomes[metric] for metric in LIVE_METRICS if metric in outcomes]
    unasked = any(_code(each) in UNASKED_CODES for each in given)
    if not given or (unasked and not any(isinstance(each, Score) for each in given)):
        return None
    contexts = outcomes.get("context_relevance")
    useful = _are_useful(turn, contexts, outcomes.get("faithfulness"))
    if useful is None or (fault := _fault_of_answer(turn, outcomes)) is Cause.UNCLEAR:
        return Cause.UNCLEAR
    # A supported answer to the question proves that the contexts helped, whatever their rating.
    if not useful and fault is not Cause.FINE:
        return _fault_of_retrieval(turn, dropped, refused=fault is Cause.NEEDLESS_REFUSAL)
    if isinstance(contexts, Score):
        helpful = [n for n, s in enumerate(contexts.context_scores) if s >= DEFAULT_THRESHOLD]
        if any(index in helpful for index in conflicting(contexts)):
            return Cause.CONTEXTS_CONFLICT
        if fault is not Cause.FINE and _was_buried(turn, helpful, outcomes.get("faithfulness")):
            return Cause.USEFUL_DOCUMENT_LOST
    return fault


def _are_useful(turn: Turn, contexts: Outcome | None, faithfulness: Outcome | None) -> bool | None:
    if isinstance(contexts, Score):
        return bool(contexts.passed or (contexts.value > _ON_TOPIC and _grounded(faithfulness)))
    # A table without a column of contexts says nothing about retrieval.
    recorded = turn.origin or turn.retrievals or "contexts" in turn.model_fields_set
    return False if _code(contexts) == "no_contexts" and recorded else None


def _fault_of_answer(turn: Turn, outcomes: Mapping[str, Outcome]) -> Cause:
    """The cause, supposing that the contexts are good."""
    faithfulness, relevance = outcomes.get("faithfulness"), outcomes.get("answer_relevance")
    if isinstance(faithfulness, Score):
        verdicts = {claim.verdict for claim in faithfulness.claims}
        if "contradicted" in verdicts:
            return Cause.CONTRADICTS_CONTEXTS
        # Ragas and DeepEval pass an answer on its share of supported claims.
        if "unsupported" in verdicts or not faithfulness.passed:
            return Cause.BEYOND_CONTEXTS
    if REFUSAL.code in (_code(faithfulness), _code(relevance)) or is_refusal(turn.answer):
        return Cause.NEEDLESS_REFUSAL
    if _code(faithfulness) == "no_contexts" and not _is_moot(relevance):
        return Cause.BEYOND_CONTEXTS
    if _is_moot(relevance) and (_is_moot(faithfulness) or _code(faithfulness) == "no_contexts"):
        return Cause.FINE  # small talk
    if isinstance(relevance, Score) and (isinstance(faithfulness, Score) or _is_moot(faithfulness)):
        return Cause.FINE if relevance.passed else Cause.BESIDE_THE_POINT
    return Cause.UNCLEAR


def _fault_of_retrieval(turn: Turn, dropped: Outcome | None, refused: bool) -> Cause:
    if dropped_documents(turn):
        if not isinstance(dropped, Score):
            return Cause.UNCLEAR
        if dropped.passed:
            return Cause.USEFUL_DOCUMENT_LOST
    return Cause.RIGHT_REFUSAL if refused else Cause.NOTHING_USEFUL_RETRIEVED


def _was_buried(turn: Turn, helpful: list[int], faithfulness: Outcome | None) -> bool:
    """Whether the only useful context came last in a long list, and the answer passed it over."""
    last = len(turn.contexts) - 1
    # Without a pointer to its evidence, a claim may rest on any context.
    read = any(claim.context in (last, None) for claim in _grounded(faithfulness))
    return len(turn.contexts) >= _LONG_LIST and helpful == [last] and not read


def _grounded(faithfulness: Outcome | None) -> list[Claim]:
    """The claims that the contexts speak to, for or against."""
    claims = faithfulness.claims if isinstance(faithfulness, Score) else ()
    return [claim for claim in claims if claim.verdict != "unsupported"]


def _code(outcome: Outcome | None) -> str | None:
    return outcome.code if isinstance(outcome, Skipped) else None


def _is_moot(outcome: Outcome | None) -> bool:
    return isinstance(outcome, Skipped) and outcome.not_applicable

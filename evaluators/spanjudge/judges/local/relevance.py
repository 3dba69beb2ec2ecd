"""Whether a context helps to answer a question, and whether an answer addresses it."""

import re
from collections.abc import Sequence

from spanjudge.evaluation.turn import Turn

from .calibration import Signals, clip
from .models import Reader, Reranker
from .words import stems, terms

_LEANS_ON_HISTORY = re.compile(
    r"\b(?:it|its|they|them|their|he|him|his|she|her|this|that|these|those|ones?|there|else|more"
    r"|other|also|too|then|(?:what|how) about|I mean[t]?)\b|^\W*(?:and|but|so|or|why)\b",
    re.IGNORECASE,
)
# Below this logit the reranker is so sure of a miss that the slower reader is not asked.
_HOPELESS = -8.0
_NO_ANSWER = -12.0


def wordings(turn: Turn) -> list[str]:
    """The question, and for a follow-up also the question behind the user's earlier ones."""
    if turn.query and turn.query.strip():
        return [turn.query]
    earlier = [message.content for message in turn.history if message.role == "user"]
    if earlier and (_LEANS_ON_HISTORY.search(turn.question) or len(terms(turn.question)) <= 3):
        return [turn.question, f"{earlier[-1]} {turn.question}"]
    return [turn.question]


def relevance_signals(
    reranker: Reranker, reader: Reader, questions: Sequence[str], texts: Sequence[str]
) -> list[Signals]:
    """For each text, under the wording of the question that suits it best."""
    ranked = [
        [
            (score, question, window)
            for score, window in reranker.rank([(question, t) for t in texts])
        ]
        for question in questions
    ]
    best = [max(options) for options in zip(*ranked, strict=True)]
    readings = iter(reader.read([(q, window) for score, q, window in best if score > _HOPELESS]))
    return [
        {
            "rank": score,
            "answers": clip(next(readings).margin, _NO_ANSWER, 12)
            if score > _HOPELESS
            else _NO_ANSWER,
            "covers": coverage(question, window),
        }
        for score, question, window in best
    ]


def coverage(text: str, by: str) -> float:
    """The share of a text's terms that another holds."""
    wanted = set(terms(text))
    return len(wanted & set(stems(by))) / len(wanted) if wanted else 0.0

"""The signals for whether a context helps with a question, and whether an answer addresses it."""

import math
import re
from collections.abc import Sequence
from itertools import chain, islice

from spanjudge.evaluation.turn import Turn

from .calibration import Signals, clip
from .evidence import Sources
from .panel import Panel
from .replies import is_polar, polarity, suits
from .words import stems, terms

_LEANS_ON_HISTORY = re.compile(
    r"\b(?:it|its|they|them|their|he|him|his|she|her|this|that|these|those|ones?|there|else|more"
    r"|other|also|too|then|(?:what|how) about|I meant?)\b|^\W*(?:and|but|so|or|why)\b",
    re.IGNORECASE,
)
# Below this logit the reranker is so sure of a miss that the slower reader is not asked.
_HOPELESS = -8.0
_SURE = 12.0
_LONG_TEXT = 200


def wordings(turn: Turn) -> list[str]:
    """The question, and for a follow-up also the question behind the user's last one."""
    if turn.query and turn.query.strip():
        return [turn.query]
    earlier = [message.content for message in turn.history if message.role == "user"]
    if earlier and (_LEANS_ON_HISTORY.search(turn.question) or len(terms(turn.question)) <= 3):
        return [turn.question, f"{earlier[-1]} {turn.question}"]
    return [turn.question]


def context_signals(panel: Panel, questions: Sequence[str], texts: Sequence[str]) -> list[Signals]:
    """For each text on its own, under the wording of the question that suits it best."""
    options = [
        [(question, part) for question in questions for part in _parts(question, text)]
        for text in texts
    ]
    ranked = iter(panel.reranker.rank(list(chain.from_iterable(options))))
    best = [max(islice(ranked, len(pairs))) for pairs in options]
    hopeful = [(question, window) for score, question, window in best if score > _HOPELESS]
    margins = (clip(reading.margin, -_SURE, _SURE) for reading in panel.reader.read(hopeful))
    vectors = panel.embedder.embed([*questions, *(window for _, _, window in best)])
    similarities = (vectors[len(questions) :] @ vectors[: len(questions)].T).max(axis=1)
    return [
        {
            "rank": score,
            "reader_margin": next(margins) if score > _HOPELESS else -_SURE,
            "similarity": float(similarity),
            "covers": _coverage(question, window),
        }
        for (score, question, window), similarity in zip(best, similarities, strict=True)
    ]


def _parts(question: str, text: str) -> list[str]:
    """One useful sentence drowns in a full window, so a long text is also tried by an excerpt."""
    if len(text.split()) <= _LONG_TEXT:
        return [text]
    evidence = Sources([text]).find(question)
    return list(dict.fromkeys([text, evidence.cover, evidence.surroundings]))


def answer_signals(panel: Panel, questions: Sequence[str], answer: str) -> Signals:
    [signals] = context_signals(panel, questions, [answer])
    question = questions[0]
    # Picking one of two, or affirming, may rightly use no word beyond the question's.
    chooses = is_polar(question) or " or " in question
    adds = set(terms(answer)) - set(stems(question)) - {"ask", "want", "know", "good", "great"}
    return {
        **signals,
        "length": math.log1p(min(len(terms(answer)), 20)),
        "echoes": float(not adds and signals["covers"] > 0.5 and ("?" in answer or not chooses)),
        "suits": suits(question, answer),
        "affirms": float(polarity(answer) is not None and is_polar(question)),
    }


def _coverage(text: str, by: str) -> float:
    """The share of a text's terms that another holds."""
    wanted = set(terms(text))
    return len(wanted & set(stems(by))) / len(wanted) if wanted else 0.0

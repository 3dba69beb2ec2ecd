"""Stored turns as attribution sees them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from spanjudge.evaluation import Turn
from spanjudge.evaluation.metrics import REDACTED
from spanjudge.stats.causes import Case, Label
from spanjudge.stats.findings import Direction
from spanjudge.stats.questions import overlap
from spanjudge.store.observations import Scored

# Only what describes a release may reach a message. Any other attribute may describe a person.
_RELEASE = re.compile(
    r"(^|[._ -])(version|release|revision|commit|build|model|index|collection|variant|experiment"
    r"|retriever|reranker|embedder|prompt[._ -]?(id|name|label))([._ -]?(id|name))?$",
    re.IGNORECASE,
)
_LABEL_CHARACTERS = 80
_EXAMPLES = 3


def release_labels(attributes: Mapping[str, Any]) -> set[Label]:
    return {
        (name.removeprefix("metadata.")[:_LABEL_CHARACTERS], str(value)[:_LABEL_CHARACTERS])
        for name, value in attributes.items()
        if isinstance(value, str | int | float) and _RELEASE.search(name)
    }


def case_of(scored: Scored) -> Case:
    turn = scored.turn
    if turn is None or turn.origin is None:
        return Case(scored.scores, session=scored.session)
    question = None if turn.question in ("", REDACTED) else turn.query or turn.question
    contexts = [context.text for context in turn.contexts]
    scores = dict(scored.scores)
    if not contexts:  # there was nothing to judge, but retrieval could hardly do worse
        scores["context_relevance"] = 0.0
    shared = overlap(question, contexts) if question and REDACTED not in contexts else None
    return Case(scores, question, shared, scored.session, turn.origin.user, _labels(turn))


def examples(turns: Sequence[Scored], metric: str, direction: Direction) -> list[str]:
    """The traces that went farthest in the direction of the change, the latest first."""
    sign = 1 if direction == "down" else -1
    scored = [each for each in turns if metric in each.scores]
    ranked = sorted(scored, key=lambda each: (sign * each.scores[metric], -each.time))
    return list(dict.fromkeys(each.trace_id for each in ranked))[:_EXAMPLES]


def _labels(turn: Turn) -> frozenset[Label]:
    origin = turn.origin
    assert origin
    named = {**origin.attributes, "service.version": None}
    named |= {"app_version": origin.app_version, "model": origin.model}
    return frozenset(
        release_labels(named) | {("tag", tag[:_LABEL_CHARACTERS]) for tag in turn.tags}
    )

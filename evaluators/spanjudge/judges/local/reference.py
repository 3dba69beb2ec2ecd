"""The key points of a reference, looked for in the contexts or in the answer."""

from collections.abc import Sequence

from spanjudge.evaluation.turn import Turn
from spanjudge.judges.claims import key_points, split_claims

from .evidence import Sources, chunks
from .panel import Panel
from .replies import affirmed, answered, as_reply, polarity
from .support import Finding, examine
from .words import bare


def points_of(turn: Turn) -> list[str]:
    return [part for point in key_points(turn) for part in chunks(point)]


def find_points(panel: Panel, turn: Turn, texts: Sequence[str]) -> list[Finding]:
    return examine(panel, points_of(turn), Sources(texts), turn.query or turn.question)


def spelled_out(turn: Turn) -> str:
    """The answer in a form that can be a premise: a short reply takes in its question."""
    # What a declining sentence names, it does not state.
    answer = "\n".join(split_claims(turn.answer))
    if not (question := (turn.query or turn.question).strip()):
        return answer
    if (agrees := polarity(answer)) is not None:
        return affirmed(question) if agrees else f"It is not true that {affirmed(question)}"
    reply = as_reply(bare(answer))
    return answered(question, reply) if reply and len(points_of(turn)) == 1 else answer


def average_precision(useful: Sequence[bool]) -> float:
    ranks = [rank for rank, hit in enumerate(useful, start=1) if hit]
    return sum(hits / rank for hits, rank in enumerate(ranks, start=1)) / max(len(ranks), 1)

"""A turn's parts, in the form that the libraries take them."""

from spanjudge.evaluation.turn import Message, Turn
from spanjudge.judges.claims import split_claims

# Ragas refuses an empty question even where it only colours the prompt.
_NO_QUESTION = "(The question was not recorded.)"


def question(turn: Turn) -> str:
    """The question, after its history: the libraries' single-turn metrics have no other place."""
    asked = turn.question if turn.question.strip() else _NO_QUESTION
    if not turn.history:
        return asked
    earlier = "\n".join(f"{each.role.capitalize()}: {each.content}" for each in turn.history)
    return f"Earlier in the conversation:\n{earlier}\n\nThe question to answer now: {asked}"


def messages(turn: Turn) -> list[Message]:
    """The whole conversation, for the metrics that take one."""
    now = (
        Message(role="user", content=turn.question),
        Message(role="assistant", content=turn.answer),
    )
    return [*turn.history, *now]


def contexts(turn: Turn) -> list[str]:
    return [context.seen for context in turn.contexts]


def reference(turn: Turn) -> str:
    """The reference answer, or else the key points, one to a line."""
    if turn.reference and turn.reference.strip():
        return turn.reference
    return "\n".join(point.strip() for point in turn.key_points if point.strip())


def reference_statements(turn: Turn) -> list[str]:
    """What a judge that goes through the reference sentence by sentence must come upon."""
    return split_claims(reference(turn)) or [reference(turn)]

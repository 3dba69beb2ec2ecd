"""What one call shows to the judge, and what it asks."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from spanjudge.evaluation import Message, Turn


@dataclass(frozen=True)
class Passage:
    """A context, or one window of a context that is too long for a call."""

    context: int
    text: str


@dataclass(frozen=True)
class Sheet:
    """The mappings are keyed by the ids that the prompt and the reply use."""

    turn: Turn
    history: tuple[Message, ...] = ()
    reference: str = ""
    passages: Mapping[str, Passage] = field(default_factory=dict)
    claims: Mapping[str, str] = field(default_factory=dict)
    key_points: Mapping[str, str] = field(default_factory=dict)
    rubric: Mapping[str, str] = field(default_factory=dict)
    rates_answer: bool = False
    rates_contexts: bool = False
    checks_stated: bool = False
    """Whether each key point is looked for in the answer."""

    @property
    def shows_answer(self) -> bool:
        return bool(self.claims or self.rubric or self.rates_answer or self.checks_stated)

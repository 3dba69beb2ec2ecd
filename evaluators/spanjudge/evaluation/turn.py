"""The one thing that evaluators see."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

# Half an emoji (left by a cut in UTF-16) cannot be encoded, and PostgreSQL refuses NUL.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def storable(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)


Text = Annotated[str, AfterValidator(storable)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class Context(_Frozen):
    """One retrieved document. A plain string is accepted wherever one is expected."""

    text: Text
    id: Text | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    header: Text = ""
    """The part of the metadata that the app put in the prompt, so that the model saw it too."""
    span_id: str | None = None
    position: int | None = None
    """The document's index in the span that `span_id` names."""

    @model_validator(mode="before")
    @classmethod
    def _from_string(cls, value: Any) -> Any:
        return {"text": value} if isinstance(value, str) else value

    @property
    def seen(self) -> str:
        """All that the model saw of this document. Claims are checked against this."""
        return f"{self.header}\n{self.text}" if self.header else self.text


class Message(_Frozen):
    role: Literal["user", "assistant"]
    content: Text


class Origin(_Frozen):
    """Where in a trace a turn was found."""

    trace_id: str
    span_id: str
    """The span that carries the turn's scores."""
    answer_span_id: str
    """The span that wrote the answer. It names the turn even while the root is still missing."""
    time: datetime
    session: Text | None = None
    user: Text | None = None
    environment: Text | None = None
    app_version: Text | None = None
    model: Text | None = None
    attributes: dict[str, Any] = Field(default_factory=dict)
    """The short attributes and metadata of that span and its resource, for filters."""


class Turn(_Frozen):
    """One question with its history, the contexts that the model really saw, and the answer."""

    id: Text = ""
    question: Text = ""
    contexts: tuple[Context, ...] = ()
    answer: Text = ""
    history: tuple[Message, ...] = ()
    query: Text | None = None
    """The standalone form of a follow-up question, where the app rewrote it for retrieval."""
    retrievals: tuple[tuple[Context, ...], ...] = ()
    """What each retrieval returned, in order. Empty when that is just `contexts`."""
    reference: Text | None = None
    key_points: tuple[Text, ...] = ()
    group: Text | None = None
    tags: tuple[Text, ...] = ()
    extra: dict[str, Any] = Field(default_factory=dict)
    """The other columns of a file's row, carried along untouched."""
    origin: Origin | None = None

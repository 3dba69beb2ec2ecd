"""Reading what a server sent. Nothing in it is trusted, and nothing is fished out of prose."""

import json
import re
from typing import Any

from pydantic import BaseModel, FiniteFloat, NonNegativeInt, ValidationError

from .tokens import estimate_tokens

# Some chat templates put the opening tag in the prompt, so only the closing one comes back.
_END_OF_REASONING = re.compile(r"</(?:think|thinking|reasoning)>|\[/THINK\]", re.IGNORECASE)


class _Part(BaseModel):
    type: str
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None

    @property
    def is_cut(self) -> bool:
        return self.finish_reason in ("length", "max_tokens")

    @property
    def text(self) -> str:
        content = self.message.content or ""
        if isinstance(content, str):
            return content
        return "".join(part.text for part in content if part.type == "text")


class _Embedding(BaseModel):
    index: int = 0
    embedding: list[FiniteFloat]


class _Counts(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None


class Envelope(BaseModel):
    """The few fields that we read, of a chat completion or of embeddings."""

    model: str | None = None
    choices: list[Choice] = []
    data: list[_Embedding] = []
    usage: _Counts | None = None

    @property
    def models(self) -> tuple[str, ...]:
        return (self.model,) if self.model else ()

    def tokens(self, estimated_prompt: int) -> tuple[int, int]:
        """Prompt and completion tokens. A server that reports none is not free of the cap."""
        counts = self.usage or _Counts()
        prompt = counts.prompt_tokens or estimated_prompt
        completion = counts.completion_tokens or sum(estimate_tokens(c.text) for c in self.choices)
        # Some providers count reasoning only in the total.
        return prompt, max(completion, (counts.total_tokens or 0) - prompt)


def read_envelope(content: bytes) -> Envelope | None:
    try:
        envelope = Envelope.model_validate_json(content)
    except ValidationError:
        return None
    return envelope if envelope.choices or envelope.data else None


def without_reasoning(text: str) -> str:
    return _END_OF_REASONING.split(text, maxsplit=1)[-1].strip()


def read_json(text: str) -> Any:
    """The JSON value that is the whole reply, but for reasoning before it and a code fence."""
    try:
        return _decode(text)  # first as it is, since a string in it may hold a closing tag
    except json.JSONDecodeError:
        bare = without_reasoning(text)
    if bare.startswith("```") and bare.endswith("```"):
        bare = bare[3:-3].removeprefix("json").removeprefix("JSON")
    try:
        return _decode(bare)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error.msg})") from None


def _decode(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_once_each, parse_constant=_no_constant)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"it gives {key!r:.40} twice")
        found[key] = value
    return found


def _no_constant(name: str) -> None:
    raise ValueError(f"it holds {name}, which is no number")

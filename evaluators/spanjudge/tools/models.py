"""The real judge and embedder behind an exchange."""

import asyncio
from collections.abc import Sequence

from spanjudge.evaluation.errors import needs_extra
from spanjudge.evaluation.outcomes import Skipped
from spanjudge.evaluation.turn import Turn
from spanjudge.judges.client import ChatMessage, JudgeClient

from .exchange import Vectors
from .forms import Form, Reply

LOCAL = "local"
_FOREIGN = Skipped("The default embedder reads English only. Set the option embedder.", "language")


def as_messages(prompt: str) -> list[ChatMessage]:
    return [{"role": "user", "content": prompt}]


class Embedder:
    """`local`, `local:MODEL`, or the name of a model at the judge's endpoint."""

    def __init__(self, name: str, client: JudgeClient) -> None:
        self._name, self._client = name, client
        place, _, model = name.partition(":")
        self.is_local = place == LOCAL
        self._local_model = model or None

    def identity(self) -> str:
        if not self.is_local:
            return self._name
        with needs_extra("local", "The local embedder"):
            from spanjudge.judges.local.hub import pin
            from spanjudge.judges.local.panel import DEFAULT_MODELS
        return pin(self._local_model or DEFAULT_MODELS["embedder"]).revision

    def cannot_read(self, turn: Turn) -> Skipped | None:
        if self._name != LOCAL:
            return None
        from spanjudge.judges.local.language import is_foreign

        return _FOREIGN if is_foreign(f"{turn.question} {turn.answer}") else None

    async def embed(self, texts: Sequence[str]) -> Vectors:
        if not self.is_local:
            return await self._client.embed(texts, self._name)
        from spanjudge.judges.local import embed

        vectors: Vectors = (await asyncio.to_thread(embed, texts, self._local_model)).tolist()
        return vectors


class RealModels:
    def __init__(self, client: JudgeClient, embedder: Embedder) -> None:
        self._client = client
        self.embed = embedder.embed

    async def reply(self, prompt: str, form: Form[Reply]) -> Reply:
        # The client checks a reply with `parse` before it caches it.
        return await self._client.chat(as_messages(prompt), schema=form.schema(), parse=form.read)

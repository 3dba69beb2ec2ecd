"""The calls that a library makes for one metric of one turn."""

import asyncio
from collections.abc import Sequence
from types import TracebackType
from typing import Any, Protocol, Self

from .forms import Form, Reply

Vectors = list[list[float]]


class Models(Protocol):
    """What answers a library: the real judge and embedder, or the stand-in of an estimate."""

    async def reply(self, prompt: str, form: Form[Reply]) -> Reply: ...

    async def embed(self, texts: Sequence[str]) -> Vectors: ...


class Exchange:
    """Stands between a library and the models, so that its error handling has no say.

    The libraries swallow errors, ask again in loops, and average what is left. Here the first
    error ends all further calls, and leaves the `async with` block whatever the library made of it.
    """

    def __init__(self, models: Models) -> None:
        self._models = models
        self._calls: dict[str, asyncio.Task[Any]] = {}
        self._error: Exception | None = None

    async def ask(self, prompt: str, form: Form[Reply]) -> Reply:
        """A prompt that comes again gets the first reply: at temperature 0 it buys nothing new."""
        if self._error:
            raise self._error
        if prompt not in self._calls:
            self._calls[prompt] = asyncio.create_task(self._call(prompt, form))
        reply: Reply = await self._calls[prompt]
        return reply

    async def embed(self, texts: Sequence[str]) -> Vectors:
        return await self._models.embed(texts)

    async def _call(self, prompt: str, form: Form[Reply]) -> Reply:
        try:
            return await self._models.reply(prompt, form)
        except Exception as error:
            self._error = self._error or error
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # A library that gives up leaves its other calls running. They are paid for, so they are
        # awaited, to reach the cache and this turn's usage; but they must not lead to new ones.
        failure, self._error = self._error, self._error or RuntimeError("The metric has ended.")
        interrupted = error is not None and not isinstance(error, Exception)
        for call in self._calls.values() if interrupted else ():
            call.cancel()
        await asyncio.gather(*self._calls.values(), return_exceptions=True)
        if failure and not interrupted:
            raise failure

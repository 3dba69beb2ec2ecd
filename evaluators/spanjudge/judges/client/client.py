"""Chat and embeddings for a judge: the cache, the check of each reply, and one repair."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import ValidationError

from spanjudge.evaluation.services import Services, reply_label
from spanjudge.evaluation.usage import Usage, record_usage

from .dialect import ChatMessage, Dialect, Schema, ask_for
from .endpoint import Endpoint, RefusedError
from .errors import BadReplyError, JudgeError, TooLargeError, TruncatedError
from .options import Address, ClientOptions
from .replies import Envelope, read_json, without_reasoning
from .tokens import estimate_tokens

__all__ = ["ChatMessage", "JudgeClient"]

logger = logging.getLogger("spanjudge.judges")
T = TypeVar("T")
_Bought = tuple[T, str, tuple[str, ...]]
"""The parsed reply, its text for the cache, and the model that gave it."""

_REPAIRS_TO_LEARN = 3
_ECHOED_CHARACTERS = 2_000


def _as_it_is(reply: Any) -> Any:
    return reply


class JudgeClient:
    """Making one is quick and needs no key. `start` opens it on the running event loop."""

    def __init__(self, options: ClientOptions, services: Services | None = None) -> None:
        self.options = options
        self._services = services or Services()
        self._address = Address.of(options)
        self._dialect = Dialect(options.structured_output, options.max_output_tokens)
        self._repairs_in_a_row = 0
        self._open: Endpoint | None = None
        self._buying: dict[str, asyncio.Event] = {}

    @property
    def identity(self) -> dict[str, Any]:
        """All about this client that can move a score, and no secret."""
        moving = {"model", "api_version", "temperature", "structured_output", "extra_body"}
        return self.options.model_dump(include=moving) | {"url": self._address.url}

    @property
    def concurrency(self) -> int:
        """Turns at a time: more than calls, so that no call waits for a turn's cache look-up."""
        return self._address.concurrency * 5 // 4

    async def start(self) -> None:
        self._open = self._open or Endpoint(self.options, self._address, self._services)

    async def stop(self) -> None:
        endpoint, self._open = self._open, None
        if endpoint:
            await endpoint.close()

    def estimate(self, prompt_tokens: int, completion_tokens: int, calls: int = 1) -> Usage:
        """These totals with their price, for a dry run."""
        cost = self.options.cost(prompt_tokens, completion_tokens)
        return Usage(calls, prompt_tokens, completion_tokens, cost)

    def prompt_tokens(self, messages: Sequence[ChatMessage], schema: Schema | None = None) -> int:
        """An estimate. A schema is mostly punctuation, which takes more tokens than prose."""
        described = len(json.dumps(schema)) * 2 // 5 if schema else 0
        return described + sum(estimate_tokens(message["content"]) + 4 for message in messages)

    async def chat(
        self,
        messages: Sequence[ChatMessage],
        *,
        schema: Schema | None = None,
        parse: Callable[[Any], T] = _as_it_is,
    ) -> T:
        """Ask the model, and return what `parse` makes of its reply.

        `parse` gets the decoded JSON if there is a schema, and else the text. It must check the
        reply, since not every server enforces schemas, and raise `ValueError` to reject it. The
        model then gets one chance to repair it. Only accepted replies are cached.

        Raises `JudgeError` or one of its kinds, or `BudgetSpentError`.
        """

        def read(text: str) -> T:
            return parse(without_reasoning(text) if schema is None else read_json(text))

        return await self._once(
            ["chat", list(map(dict, messages)), schema],
            read,
            lambda: self._converse(messages, schema, read),
        )

    async def embed(self, texts: Sequence[str], model: str | None = None) -> list[list[float]]:
        """A vector for each text, from `model` (by default the options') at this endpoint."""
        body = {"model": model or self.options.model, "input": list(texts)}

        async def buy() -> _Bought[list[list[float]]]:
            tokens = sum(map(estimate_tokens, texts))
            envelope = await self._endpoint.post("/embeddings", body, tokens, 0)
            vectors = [each.embedding for each in sorted(envelope.data, key=lambda e: e.index)]
            if len(vectors) != len(texts) or len(set(map(len, vectors))) > 1 or not vectors[0]:
                raise BadReplyError(f"The reply does not hold {len(texts)} vectors of one length.")
            return vectors, json.dumps(vectors), envelope.models

        return await self._once(["embeddings", body], json.loads, buy) if texts else []

    @property
    def _endpoint(self) -> Endpoint:
        if self._open is None:
            raise JudgeError("The judge client is not started.")
        return self._open

    async def _once(
        self, request: object, read: Callable[[str], T], buy: Callable[[], Awaitable[_Bought[T]]]
    ) -> T:
        """From the cache, or from an equal request that is under way, or else bought."""
        described = json.dumps([self.identity, reply_label.get(), request], sort_keys=True)
        key = hashlib.sha256(described.encode()).hexdigest()
        if under_way := self._buying.get(key):
            await under_way.wait()
        else:
            self._buying[key] = asyncio.Event()
        try:
            if (stored := await self._services.cache.get(key)) is not None:
                with suppress(ValueError):  # accepted once, by a check that has since changed
                    text, models = json.loads(stored)
                    value = read(text)
                    record_usage(Usage(cached_calls=1, models=tuple(models)))
                    return value
            value, text, models = await buy()
            await self._services.cache.put(key, json.dumps([text, models]))
            return value
        finally:
            if not under_way:
                self._buying.pop(key).set()

    async def _converse(
        self, messages: Sequence[ChatMessage], schema: Schema | None, read: Callable[[str], T]
    ) -> _Bought[T]:
        for repairing in (False, True):
            text, models = await self._complete(messages, schema)
            try:
                value = read(text)
            except ValueError as error:
                fault = self._endpoint.scrub(_describe(error))
                demand = ask_for(schema) if schema else "Reply again, in the form asked for."
                messages = [
                    *messages,
                    {"role": "assistant", "content": text[:_ECHOED_CHARACTERS] or "(nothing)"},
                    {"role": "user", "content": f"That reply cannot be used: {fault} {demand}"},
                ]
                continue
            # A server that drops the schema in silence would make every call cost two.
            self._repairs_in_a_row = self._repairs_in_a_row + 1 if repairing and schema else 0
            if self._repairs_in_a_row == _REPAIRS_TO_LEARN:
                self._learn(self._dialect, replace(self._dialect, ignores_schema=True))
            return value, text, models
        raise BadReplyError(f"The judge's reply was unusable twice: {fault}")

    async def _complete(
        self, messages: Sequence[ChatMessage], schema: Schema | None
    ) -> tuple[str, tuple[str, ...]]:
        first = dialect = self._dialect
        tokens = self.prompt_tokens(messages, schema)
        while True:
            body = dialect.request(self.options, messages, schema)
            try:
                envelope = await self._endpoint.post(
                    "/chat/completions", body, tokens, dialect.output_limit
                )
            except RefusedError as refusal:
                if dialect.output_limit > first.output_limit:  # the model cannot write that much
                    raise TruncatedError(
                        "The judge's reply was cut off at its output limit."
                    ) from None
                complaint = str(refusal).replace(self._address.url, "")
                if (adapted := dialect.after(complaint, schema is not None)) is None:
                    raise JudgeError(str(refusal)) from None
                dialect = adapted
                continue
            if not envelope.choices:
                raise BadReplyError("The reply holds no message.")
            _check_window(envelope, messages, dialect.output_limit)
            choice = envelope.choices[0]
            if not choice.is_cut:
                break
            if not dialect.limit_field or dialect.output_limit > self.options.max_output_tokens:
                raise TruncatedError(
                    "The judge's reply was cut off at its output limit. Raise max_output_tokens."
                )
            dialect = replace(dialect, output_limit=4 * dialect.output_limit)
        # Only now, since a complaint may have quoted the judged text and meant something else.
        self._learn(first, dialect)
        if choice.message.refusal or choice.finish_reason == "content_filter":
            words = self._endpoint.scrub(choice.message.refusal or "a content filter stopped it")
            raise BadReplyError(f"The judge declined: {words}")
        if choice.finish_reason in ("error", "abort"):
            raise BadReplyError("The server broke off the judge's reply.")
        return choice.text, envelope.models

    def _learn(self, before: Dialect, after: Dialect) -> None:
        changes = {k: v for k, v in vars(after).items() if v != getattr(before, k)}
        if changes and (learnt := replace(self._dialect, **changes)) != self._dialect:
            self._dialect = learnt
            said = ", ".join(f"{name}={value}" for name, value in changes.items())
            logger.warning("Requests to the judge %s now use %s.", self.options.model, said)


def _check_window(envelope: Envelope, messages: Sequence[ChatMessage], output_limit: int) -> None:
    """Local servers fill their context window without an error. Only the counts show it."""
    if not (counts := envelope.usage):
        return
    read, written = counts.prompt_tokens or 0, counts.completion_tokens or 0
    # Ollama cuts the prompt.
    sent = sum(estimate_tokens(message["content"]) for message in messages)
    if _is_window(read) and sent > 1.5 * read:
        raise TooLargeError(f"The server read only {read:,} of about {sent:,} prompt tokens.")
    # llama.cpp cuts the reply.
    if envelope.choices[0].is_cut and written < output_limit and _is_window(read + written):
        raise TooLargeError(f"The server's window of {read + written:,} tokens cut the reply off.")


def _is_window(tokens: int) -> bool:
    return tokens > 2_000 and abs(tokens - round(tokens / 1_024) * 1_024) <= 4


def _describe(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    return "; ".join(
        f"{'.'.join(map(str, each['loc'])) or 'reply'}: {each['msg']}"
        for each in error.errors()[:3]
    )

"""One request to the server, with every guard: slots, pace, cap, retries and accounting."""

import asyncio
import json
import math
import os
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai
from openinference.instrumentation import suppress_tracing

from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.services import Services
from spanjudge.evaluation.usage import Usage, record_usage

from .errors import JudgeError, TooLargeError
from .health import Health, Standing
from .options import OPENAI_HOST, Address, ClientOptions
from .replies import Envelope, read_envelope

_LONGEST_WAIT = 60.0
_LONGEST_REST = 3_600.0
_OVERFLOW = re.compile(
    r"context.{0,3}(?:length|window|size)|maximum context|(?:prompt|input) is too long"
    r"|too many (?:input )?tokens|request too large|token count.{0,40}exceeds",
    re.IGNORECASE,
)
_WRONG_SETUP = re.compile(
    r"api key not valid|(?:invalid|incorrect|valid) api.key|invalid model|not a valid model",
    re.IGNORECASE,
)
# Providers echo a wrong key, whole or with its middle starred out.
_KEY_LIKE = re.compile(r"\bsk-[\w*.-]{4,}|[\w-]*\*{3,}[\w-]*|(?<=Bearer )[\w.~+/=-]{8,}")


class RefusedError(JudgeError):
    """The server is well, and will not take this request as it is."""


@dataclass(eq=False)
class _Setback(Exception):
    cause: str
    retry_after: float = 0.0
    lasting: bool = False
    """No request will fare better until somebody acts."""
    throttled: bool = False
    most_retries: float = math.inf
    rest: float = 0.0
    """How long to leave the server alone, should it turn out to be down."""


class Endpoint:
    """Lives on one event loop."""

    def __init__(self, options: ClientOptions, address: Address, services: Services) -> None:
        self._options = options
        self._address = address
        self._services = services
        self._key = _read_key(options, address)
        self._slots = asyncio.Semaphore(address.concurrency)
        self._health = Health(first_rest=4 * options.retry_delay)
        connections = address.concurrency
        self._openai = openai.AsyncOpenAI(
            base_url=address.url,
            api_key=self._key or "none",
            default_headers={"api-key": self._key} if options.api_version else None,
            default_query={"api-version": options.api_version} if options.api_version else None,
            max_retries=0,  # ours reserve from the cap, and the package's would not
            timeout=httpx2.Timeout(None, connect=10),
            http_client=openai.DefaultAsyncHttpxClient(
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=connections),
                follow_redirects=False,
            ),
        )

    async def close(self) -> None:
        await self._openai.close()

    async def post(
        self, path: str, body: Mapping[str, Any], prompt_tokens: int, output_limit: int
    ) -> Envelope:
        content = json.dumps(body, separators=(",", ":")).encode()
        health, retries = self._health, self._options.retries
        before: Standing | None = None
        tries = 0
        while True:
            async with self._slots:
                await health.admit()
                before, tries = before or health.standing, tries + 1
                with health.sending():
                    try:
                        return await self._send(path, content, prompt_tokens, output_limit)
                    except _Setback as setback:
                        if self._gives_up(setback, tries, before):
                            raise JudgeError(setback.cause) from None
            backoff = self._options.retry_delay * 2 ** (min(tries, retries) - 1)
            await asyncio.sleep(min(backoff * random.uniform(1, 1.25), _LONGEST_WAIT))

    def _gives_up(self, setback: _Setback, tries: int, before: Standing) -> bool:
        health = self._health
        rest = min(max(setback.retry_after, setback.rest), _LONGEST_REST)
        if setback.lasting or setback.retry_after > _LONGEST_WAIT:
            health.down(setback.cause, rest)
            return True
        health.pause(setback.retry_after)
        retries = self._options.retries
        if not health.answered_since(before):
            retries = 0 if before.suspect else retries
        elif setback.throttled:  # others get through, so this one's turn will come
            retries *= 3
        if tries <= min(retries, setback.most_retries):
            return False
        health.gave_up(setback.cause, before, rest)
        return True

    async def _send(
        self, path: str, content: bytes, prompt_tokens: int, output_limit: int
    ) -> Envelope:
        options, services, url = self._options, self._services, self._address.url
        reserved = prompt_tokens + output_limit
        await services.budget.reserve(reserved)  # first, so that a refused turn waits for nothing
        usage = Usage()
        try:
            if options.calls_per_minute:
                await services.pacer.wait(f"{options.model} at {url}", options.calls_per_minute)
            await self._health.sit_out_pause()
            # Until the server says otherwise, it may have read the prompt and billed for it.
            usage = Usage(1, prompt_tokens, 0, options.cost(prompt_tokens, 0))
            # The raw call skips the package's request and response models, which cost more CPU
            # than all the rest of a turn.
            with suppress_tracing():
                async with asyncio.timeout(self._address.timeout):
                    response = await self._openai.post(
                        path, cast_to=httpx2.Response, content=content
                    )
            envelope = read_envelope(response.content)
            if envelope is None:
                raise _Setback(
                    f"{url} did not answer as an OpenAI-compatible server: "
                    f"{self.scrub(response.text)}",
                    most_retries=1,
                )
            spent = envelope.tokens(prompt_tokens)
            usage = Usage(1, *spent, options.cost(*spent), models=envelope.models)
            self._health.answered()
            return envelope
        except openai.APIStatusError as error:
            usage = Usage(calls=1)
            raise self._meaning(error) from None
        except TimeoutError:
            raise _Setback(
                f"{url} gave no reply within {self._address.timeout:g} s. "
                "For a slow server, lower concurrency or raise timeout.",
                most_retries=1,
                rest=self._address.timeout,
            ) from None
        except openai.APIConnectionError as error:
            reason = error.__cause__ or error
            if isinstance(reason, httpx2.ConnectError | httpx2.ConnectTimeout):
                usage = Usage(calls=1)
            detail = self.scrub(str(reason) or type(reason).__name__)
            raise _Setback(f"Could not reach {url}: {detail}") from None
        finally:
            record_usage(usage)
            await services.budget.settle(reserved, usage.tokens)

    def _meaning(self, error: openai.APIStatusError) -> Exception:
        status, body = error.status_code, error.body
        said = body.get("message") if isinstance(body, dict) else None
        cause = f"HTTP {status} from {self._address.url}: {self.scrub(str(said or body or ''))}"
        if status == 401:
            variable = self._address.key_variable
            hint = f"Check {variable}." if variable else "Set api_key_env to the key's variable."
            return _Setback(f"{cause} {hint}", lasting=True)
        if (
            status in (402, 404, 405)
            or status < 400  # a redirect, which the key must not follow
            or error.code == "insufficient_quota"
            or (status == 400 and _WRONG_SETUP.search(cause))
        ):
            return _Setback(cause, lasting=True)
        if status == 403:  # some gateways answer so to one text, and some to every request
            return _Setback(cause, most_retries=0)
        if status == 413 or _OVERFLOW.search(f"{error.code} {cause}"):
            return TooLargeError(cause)
        if status in (408, 409, 429) or status >= 500:
            return _Setback(cause, _retry_after(error.response.headers), throttled=status == 429)
        self._health.answered()
        return RefusedError(f"{cause} At {self.scrub(str(error.param))}" if error.param else cause)

    def scrub(self, text: str) -> str:
        """The server's words, short and without anything like a key."""
        # Local servers are given words such as "x" for a key, which are no secret.
        if len(self._key) >= 6:
            text = text.replace(self._key, "[key]")
        text = _KEY_LIKE.sub("[key]", " ".join(text[:600].split()))
        return text if text.endswith((".", "!", "?")) else f"{text or 'no message'}."


def _read_key(options: ClientOptions, address: Address) -> str:
    variable = address.key_variable
    key = os.environ.get(variable, "").strip() if variable else ""
    if not key and options.api_key_env:
        # Not named, in case the key itself was written there.
        raise InputError(f"The variable that api_key_env names for {options.model!r} is not set.")
    if not key and (options.api_version or urlsplit(address.url).hostname == OPENAI_HOST):
        raise InputError(
            f"The judge {options.model!r} needs a key in {variable}. "
            "For a server of your own, set OPENAI_BASE_URL."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in {variable} holds a character that no key has.")
    return key


def _retry_after(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0.0

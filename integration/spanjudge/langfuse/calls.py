"""Calls through Langfuse's generated client: kept within the rate limit, with errors to act on."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx

from langfuse.api.client import AsyncLangfuseAPI
from langfuse.api.core.api_error import ApiError
from spanjudge.evaluation.errors import UnavailableError
from spanjudge.processes import is_loopback
from spanjudge.settings import LangfuseSettings

OLDEST_VERSION = (4, 59)

# In any minute we make at most the burst and a minute's refill. The rest is left to other commands.
_BURST, _REFILL = 0.25, 0.6
_SHORT_WAIT = 5.0
_LONGEST_WAIT = 300.0
_TRIES = 4

Reply = TypeVar("Reply")


class LangfuseError(UnavailableError):
    """Langfuse is down, or does not answer as it should. Nothing is wrong with the request."""


class RejectedError(LangfuseError):
    """Langfuse refused this request for what it holds, or for the size of the reply."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status
        self.too_large = status in (413, 422)


class Caller:
    def __init__(self, settings: LangfuseSettings, patient: bool) -> None:
        assert settings.public_key
        assert settings.secret_key
        self._url = settings.url
        self._patient = patient
        local = is_loopback(urlsplit(self._url).hostname or "")
        # It follows no redirect, which would lead the keys elsewhere.
        self.http = httpx.AsyncClient(timeout=httpx.Timeout(60, connect=5), trust_env=not local)
        self.api = AsyncLangfuseAPI(
            base_url=self._url,
            username=settings.public_key.get_secret_value().strip(),
            password=settings.secret_key.get_secret_value().strip(),
            timeout=60,
            httpx_client=self.http,
        )
        self._spacing = 60 / (settings.requests_per_minute * _REFILL)
        self._credit = max(settings.requests_per_minute * _BURST - 1, 0) * self._spacing
        self._booked_until = self._barred_until = 0.0
        self._version: str | None = None

    async def __call__(self, route: Callable[..., Awaitable[Reply]], **arguments: Any) -> Reply:
        await self.version()
        for _ in range(_TRIES):
            if not self._patient and self._barred_until - time.monotonic() > _SHORT_WAIT:
                break
            await self._wait_for_turn()
            try:
                return await self._send(route, arguments)
            except RejectedError as error:
                if error.status != 429:
                    raise
        wait = max(self._barred_until - time.monotonic(), 1)
        raise LangfuseError(f"Langfuse's rate limit is used up. Try again in {wait:.0f} s.")

    async def version(self) -> str:
        """Asked before all else, since an older server takes some requests and drops the rest."""
        if self._version is None:
            try:
                version = (await self._send(self.api.health.health, {})).version
            except RejectedError as error:
                raise self._mismatch() from error
            numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
            if numbers and numbers < OLDEST_VERSION:
                raise self._mismatch(f"It reports version {version}. ")
            self._version = version
        return self._version

    async def _wait_for_turn(self) -> None:
        now = time.monotonic()
        turn = max(self._booked_until, now - self._credit)
        self._booked_until = turn + self._spacing
        while (wait := max(turn, self._barred_until) - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(wait)

    async def _send(
        self, route: Callable[..., Awaitable[Reply]], arguments: dict[str, Any]
    ) -> Reply:
        try:
            return await route(**arguments, request_options={"max_retries": 0})
        except httpx.HTTPError as error:
            raise LangfuseError(
                f"Cannot reach Langfuse at {self._url} ({type(error).__name__}). "
                "Check LANGFUSE_BASE_URL."
            ) from error
        except ApiError as error:
            # From None, here and below: the error quotes the reply, which can hold users' text.
            raise self._explain(error) from None
        except ValueError:
            raise self._mismatch() from None

    def _explain(self, error: ApiError) -> LangfuseError:
        status = error.status_code or 0
        answered = f"Langfuse at {self._url} answered {status}."
        if status == 429:
            asked = (error.headers or {}).get("retry-after", "")
            wait = float(asked) if asked.replace(".", "", 1).isdecimal() else _SHORT_WAIT
            self._barred_until = time.monotonic() + min(wait, _LONGEST_WAIT)
        if status in (401, 403):
            return LangfuseError(
                f"{answered} Check LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY, and that "
                "LANGFUSE_BASE_URL names their region."
            )
        if status in (400, 405, 413, 422, 429):
            detail = error.body.get("message", "") if isinstance(error.body, dict) else ""
            return RejectedError(f"{answered} {str(detail)[:200]}".strip(), status)
        return self._mismatch() if status == 404 or status < 300 else LangfuseError(answered)

    def _mismatch(self, detail: str = "") -> LangfuseError:
        needed = ".".join(map(str, OLDEST_VERSION))
        return LangfuseError(
            f"{self._url} does not answer as a current Langfuse does. {detail}"
            f"spanjudge needs Langfuse Cloud, or server {needed} or later."
        )

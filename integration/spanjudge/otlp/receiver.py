"""The OTLP/HTTP route. It acknowledges only what has been stored."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from spanjudge.evaluation.errors import InputError, UnavailableError
from spanjudge.evaluation.spans import Span
from spanjudge.evaluation.turn import storable

from .decode import decode_json, decode_protobuf

MAX_BODY_BYTES = 32 * 2**20
"""Before and after decompression."""
_BODIES_AT_ONCE = 4
_MOST_WAITING = 256
_READ_SECONDS = 30

_DECODERS = {"application/x-protobuf": decode_protobuf, "application/json": decode_json}
_RETRY = {"Retry-After": "2"}


class Receiver:
    def __init__(
        self,
        store: Callable[[dict[str, list[Span]]], Awaitable[None]],
        is_full: Callable[[], bool],
    ) -> None:
        self._store = store
        self._is_full = is_full
        self._turnstile = asyncio.Semaphore(_BODIES_AT_ONCE)  # bounds the memory in use
        self._waiting = 0

    async def handle(self, request: web.Request) -> web.Response:
        decode = _DECODERS.get(request.content_type)
        if decode is None:
            raise web.HTTPUnsupportedMediaType(text=f"Send {' or '.join(_DECODERS)}.")
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
        if self._is_full() or self._waiting >= _MOST_WAITING:
            raise web.HTTPTooManyRequests(text="The worker's backlog is full.", headers=_RETRY)
        self._waiting += 1
        try:
            async with self._turnstile:
                async with asyncio.timeout(_READ_SECONDS):
                    body = await request.read()  # stops at the application's client_max_size
                await self._store(_by_project(await asyncio.to_thread(decode, body)))
        except TimeoutError as error:
            raise web.HTTPRequestTimeout() from error
        except (HttpProcessingError, web.RequestPayloadError) as error:
            raise web.HTTPBadRequest(text="The body does not match its encoding.") from error
        except InputError as error:
            raise web.HTTPBadRequest(text=str(error)) from error
        except UnavailableError as error:
            raise web.HTTPServiceUnavailable(text="The store is down.", headers=_RETRY) from error
        finally:
            self._waiting -= 1
        empty = b"{}" if decode is decode_json else b""
        return web.Response(body=empty, content_type=request.content_type)


def _by_project(spans: list[Span]) -> dict[str, list[Span]]:
    projects = defaultdict(list)
    for span in spans:
        name = span.resource.get("openinference.project.name") or "default"
        projects[storable(str(name))[:500]].append(span)
    return projects

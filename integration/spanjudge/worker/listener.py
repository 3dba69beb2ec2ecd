"""The worker's one HTTP port: OTLP, health and Prometheus metrics."""

import hmac
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from spanjudge.evaluation.errors import InputError, UnavailableError
from spanjudge.otlp.receiver import MAX_BODY_BYTES, Receiver
from spanjudge.processes import LOOPBACK, is_loopback
from spanjudge.settings import WorkerSettings

from .logs import log
from .metrics import REFUSED

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def address(settings: WorkerSettings) -> tuple[str, int] | None:
    """Where to listen, if anywhere."""
    if not (listen := settings.listen):
        return None
    try:
        parts = urlsplit(f"//:{listen}" if listen.isdigit() else f"//{listen}")
        host, port = parts.hostname or LOOPBACK, parts.port
    except ValueError:
        port = None
    if port is None:
        raise InputError(f"Cannot listen on {listen!r}. Write PORT or HOST:PORT.")
    if not is_loopback(host) and not settings.token:
        raise InputError(f"Listening on {host} needs a token. Set SPANJUDGE_TOKEN.")
    return host, port


@asynccontextmanager
async def listening(
    settings: WorkerSettings, receiver: Receiver, health: Callable[[], dict[str, bool]]
) -> AsyncIterator[None]:
    where = address(settings)
    if where is None:
        yield
        return

    async def healthz(_: web.Request) -> web.Response:
        # Restarting a worker cures no outage of Phoenix, so only the store decides.
        loops = health()
        return web.json_response(loops, status=200 if loops["heartbeat"] else 503)

    async def prometheus(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if settings.token and request.path != "/healthz":
                given = request.headers.get("Authorization", "").encode(errors="replace")
                expected = f"Bearer {settings.token.get_secret_value()}".encode()
                if not hmac.compare_digest(given, expected):
                    raise web.HTTPUnauthorized(text="Send Authorization: Bearer SPANJUDGE_TOKEN.")
            return await handler(request)
        except web.HTTPError as refusal:
            REFUSED.labels(refusal.status).inc()
            raise

    app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[guard])
    app.router.add_post("/v1/traces", receiver.handle)
    app.router.add_get("/healthz", healthz)
    app.router.add_get("/metrics", prometheus)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *where).start()
        except OSError as error:
            raise UnavailableError(f"Cannot listen on {settings.listen}: {error}") from error
        host, port = runner.addresses[0][:2]
        log(logging.INFO, "listening", f"Receiving OTLP on {host}:{port}", host=host, port=port)
        yield
    finally:
        await runner.cleanup()

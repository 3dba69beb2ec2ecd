"""Where spans go, and which credentials each place may be given."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.util.re import parse_env_headers

from spanjudge.tracing._log import warn

DEFAULT_PHOENIX = "http://localhost:6006"
LOOPBACK = "localhost"
_TRACES_PATH = "/v1/traces"


@dataclass(frozen=True)
class Backend:
    """A server that takes OTLP over HTTP, with its own credentials and limits."""

    url: str
    """A base URL, or the whole URL if it ends in `/v1/traces`."""
    token: str | None = field(default=None, repr=False)
    """Sent as `Authorization: Bearer`, to this backend alone."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    buffer_bytes: int = 128 * 2**20
    """How much may wait for this backend before the oldest spans are dropped."""
    request_bytes: int = 2**20
    """Batches are split to stay under this. A single larger span is sent alone."""

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        # Messages do not quote the URL, which may hold a secret.
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError(f"an endpoint must be an http(s) URL such as {DEFAULT_PHOENIX}")
        if parts.username or parts.password:
            raise ValueError("give credentials as Backend(url, token=...), not inside the URL")
        if min(self.buffer_bytes, self.request_bytes) <= 0:
            raise ValueError("buffer_bytes and request_bytes must be positive")

    @property
    def traces_url(self) -> str:
        parts = urlsplit(self.url)
        base = parts.path.rstrip("/").removesuffix(_TRACES_PATH)
        return parts._replace(path=base + _TRACES_PATH).geturl()

    @property
    def name(self) -> str:
        """The URL without its query, fit for a log."""
        return self.url.partition("?")[0]

    def adapt(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Override to give this backend's copy of a span other attributes, after redaction."""
        return attributes


class _WholeUrl(Backend):
    """OTEL_EXPORTER_OTLP_TRACES_ENDPOINT is used as it stands, whatever its path."""

    @property
    def traces_url(self) -> str:
        return self.url


class DefaultPhoenix(Backend):
    """The Phoenix that we assume when nobody has named a backend."""


Endpoint = str | Backend | Sequence[str | Backend]


def address(url: str) -> tuple[str, int, str]:
    """Host, port and path, equal for the different spellings of one URL."""
    parts = urlsplit(url if "//" in url else f"//{url}")
    host = LOOPBACK if parts.hostname in ("127.0.0.1", "::1") else parts.hostname or ""
    return host, parts.port or (443 if parts.scheme == "https" else 80), parts.path.rstrip("/")


def otlp_setting(name: str) -> str | None:
    prefix = "OTEL_EXPORTER_OTLP"
    return os.getenv(f"{prefix}_TRACES_{name}") or os.getenv(f"{prefix}_{name}")


def resolve(endpoint: Endpoint | None) -> list[Backend]:
    """The backends that were named, or else those of the environment, with their credentials."""
    phoenix, otlp = _from_variable("PHOENIX_COLLECTOR_ENDPOINT"), _otlp_backend()
    if endpoint is not None:
        named = [endpoint] if isinstance(endpoint, str | Backend) else endpoint
        backends = [each if isinstance(each, Backend) else Backend(each) for each in named]
    elif os.getenv("PHOENIX_COLLECTOR_ENDPOINT"):
        backends = [phoenix] if phoenix else []
    else:
        backends = [otlp or DefaultPhoenix(DEFAULT_PHOENIX)]

    phoenix = phoenix or Backend(DEFAULT_PHOENIX)
    # Without an endpoint of their own, the OTLP headers are how Phoenix's manual passes a key.
    otlp_owner = otlp if otlp_setting("ENDPOINT") else phoenix
    resolved: dict[object, Backend] = {}
    for backend in backends:
        where = address(backend.traces_url)
        headers: dict[str, str] = {}
        if otlp_owner and where == address(otlp_owner.traces_url):
            headers |= parse_env_headers(otlp_setting("HEADERS") or "", liberal=True)
        if where == address(phoenix.traces_url):
            headers |= parse_env_headers(os.getenv("PHOENIX_CLIENT_HEADERS", ""), liberal=True)
            headers |= bearer(os.getenv("PHOENIX_API_KEY"))
        headers |= {name.lower(): value for name, value in backend.headers.items()}
        resolved.setdefault(where, replace(backend, headers=headers | bearer(backend.token)))
    return list(resolved.values())


def bearer(token: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {token.strip()}"} if token else {}


def _otlp_backend() -> Backend | None:
    if otlp_setting("PROTOCOL") == "grpc":
        return None
    return _from_variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", _WholeUrl) or _from_variable(
        "OTEL_EXPORTER_OTLP_ENDPOINT"
    )


def _from_variable(name: str, kind: type[Backend] = Backend) -> Backend | None:
    url = os.getenv(name, "").strip()
    try:
        return kind(url) if url else None
    except ValueError as error:
        # A mistake in a deployment's environment must not stop the app from starting.
        warn(f"no spans go to {name}", error)
        return None

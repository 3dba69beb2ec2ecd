"""Where spans go, and which credentials each place may be given."""

import base64
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.util.re import parse_env_headers

from spanjudge.tracing import _keys as keys
from spanjudge.tracing import _langfuse
from spanjudge.tracing._log import warn

DEFAULT_PHOENIX = "http://localhost:6006"
DEFAULT_LANGFUSE = "https://cloud.langfuse.com"
LOOPBACK = "localhost"
_TRACES_PATH = "/v1/traces"
_LANGFUSE_PATH = "/api/public/otel"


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

    def _attributes_of(self, span: ReadableSpan) -> Mapping[str, Any]:
        return span.attributes or {}


class _WholeUrl(Backend):
    """OTEL_EXPORTER_OTLP_TRACES_ENDPOINT is used as it stands, whatever its path."""

    @property
    def traces_url(self) -> str:
        return self.url


class DefaultPhoenix(Backend):
    """The Phoenix that we assume when nobody has named a backend."""


@dataclass(frozen=True)
class Langfuse(Backend):
    """The project that the LANGFUSE_* variables name."""

    public_key: str = field(default="", repr=False)
    labels: Mapping[str, str] = field(default_factory=dict)

    def adapt(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return _langfuse.adapt(attributes)

    def _attributes_of(self, span: ReadableSpan) -> Mapping[str, Any]:
        return {**self.labels, **(span.attributes or {}), **_langfuse.notes(span)}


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
    langfuse = _langfuse_backend()
    if endpoint is not None:
        named = [endpoint] if isinstance(endpoint, str | Backend) else endpoint
        backends = [each if isinstance(each, Backend) else Backend(each) for each in named]
    else:
        default = None if all(_langfuse_keys()) else DefaultPhoenix(DEFAULT_PHOENIX)
        first = phoenix if os.getenv("PHOENIX_COLLECTOR_ENDPOINT") else otlp or default
        is_off = os.getenv("LANGFUSE_TRACING_ENABLED", "").lower() == "false"
        backends = [each for each in (first, None if is_off else langfuse) if each]

    phoenix = phoenix or Backend(DEFAULT_PHOENIX)
    # Without an endpoint of their own, the OTLP headers are how Phoenix's manual passes a key.
    otlp_owner = otlp if otlp_setting("ENDPOINT") else phoenix
    resolved: dict[object, Backend] = {}
    for backend in backends:
        where = address(backend.traces_url)
        if langfuse and _stands_for(backend, langfuse):
            own = replace(
                langfuse,
                headers={**langfuse.headers, **backend.headers},
                buffer_bytes=backend.buffer_bytes,
                request_bytes=backend.request_bytes,
            )
            resolved.setdefault(address(langfuse.traces_url), own)
            continue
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


def _langfuse_keys() -> tuple[str, str]:
    return os.getenv("LANGFUSE_PUBLIC_KEY", "").strip(), os.getenv(
        "LANGFUSE_SECRET_KEY", ""
    ).strip()


def _langfuse_backend() -> Langfuse | None:
    public, secret = _langfuse_keys()
    if not (public and secret):
        if secret:
            warn("no spans go to Langfuse", "LANGFUSE_PUBLIC_KEY is not set")
        return None
    url = os.getenv("LANGFUSE_BASE_URL") or os.getenv("LANGFUSE_HOST") or DEFAULT_LANGFUSE
    base = url.strip().rstrip("/").removesuffix(_TRACES_PATH).removesuffix(_LANGFUSE_PATH)
    headers = {
        "authorization": "Basic " + base64.b64encode(os.fsencode(f"{public}:{secret}")).decode(),
        # Without it, spans can take ten minutes to show in the API.
        "x-langfuse-ingestion-version": "4",
    }
    names = {
        keys.ENVIRONMENT: "LANGFUSE_TRACING_ENVIRONMENT",
        "langfuse.release": "LANGFUSE_RELEASE",
    }
    labels = {key: value for key, name in names.items() if (value := os.getenv(name))}
    try:
        return Langfuse(base + _LANGFUSE_PATH, headers=headers, public_key=public, labels=labels)
    except ValueError as error:
        warn("no spans go to LANGFUSE_BASE_URL", error)
        return None


def _stands_for(backend: Backend, langfuse: Langfuse) -> bool:
    """Whether an endpoint names this Langfuse, and brings no credential or adapter of its own."""
    base = Backend(langfuse.url.removesuffix(_LANGFUSE_PATH))
    is_there = address(backend.traces_url) in map(address, (base.traces_url, langfuse.traces_url))
    has_own = backend.token or "authorization" in map(str.lower, backend.headers)
    is_plain = type(backend) in (Backend, _WholeUrl) and not has_own
    return backend is langfuse or (is_there and is_plain)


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

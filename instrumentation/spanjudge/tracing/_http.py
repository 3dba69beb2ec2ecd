"""One OTLP request and what its reply means. Retrying is the buffer's job."""

import gzip
import os
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from email.utils import parsedate_to_datetime
from typing import Literal
from urllib import request

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spanjudge.tracing._backends import LOOPBACK, Backend, Langfuse, address, bearer, otlp_setting

_LONGEST_PAUSE = 300.0
_LONGEST_REPLY = 2**16


@dataclass(frozen=True, slots=True)
class Reply:
    verdict: Literal["accepted", "refused", "crashed", "cut", "unavailable"]
    """`refused` blames the batch and `unavailable` the backend. The other two may be either."""
    cause: str = ""
    retry_after: float = 0.0
    rejected_spans: int = 0


class Client:
    def __init__(self, backend: Backend) -> None:
        self._url = backend.traces_url
        self._headers = {"content-type": "application/x-protobuf", **backend.headers}
        self._gzip = otlp_setting("COMPRESSION") == "gzip"
        if self._gzip:
            self._headers["content-encoding"] = "gzip"
        self._timeout = 10.0
        with suppress(ValueError):
            self._timeout = float(otlp_setting("TIMEOUT") or self._timeout)
        self._proxies = {} if address(self._url)[0] == LOOPBACK else request.getproxies()
        self._opener: request.OpenerDirector | None = None
        # A key that belongs to a named Phoenix is not offered to any other.
        named = os.getenv("PHOENIX_COLLECTOR_ENDPOINT")
        self._phoenix_key = None if named else os.getenv("PHOENIX_API_KEY")
        self._worker_token = os.getenv("SPANJUDGE_TOKEN")
        self._cure = "check PHOENIX_API_KEY or SPANJUDGE_TOKEN, or pass Backend(url, token=...)"
        if isinstance(backend, Langfuse):
            self._cure = "check the LANGFUSE keys, and that LANGFUSE_BASE_URL names their region"

    def send(self, body: bytes) -> Reply:
        try:
            status, headers, content = self._post(body)
        except Exception as error:
            cause = getattr(error, "reason", error)
            cut = isinstance(cause, BrokenPipeError | ConnectionResetError)
            # Other errors can quote a header, and so a key.
            text = (isinstance(cause, OSError) and str(cause)) or type(cause).__name__
            if cut and self._authorize():
                return self.send(body)
            return Reply("cut" if cut else "unavailable", text)
        if status in (401, 403):
            if self._authorize():
                return self.send(body)
            return Reply("unavailable", f"HTTP {status}; {self._cure}")
        if 200 <= status < 300:
            return Reply("accepted", rejected_spans=_rejected_spans(content))
        if status in (400, 413, 422):
            return Reply("refused", f"HTTP {status}")
        verdict: Literal["crashed", "unavailable"] = "crashed" if status == 500 else "unavailable"
        return Reply(verdict, f"HTTP {status}", _retry_after(headers))

    def _authorize(self) -> bool:
        """Ask what the server is, since a URL does not say, and adopt the credential made for it.

        The question is an empty export: a server may hang up on a large one before it answers.
        """
        if "authorization" in self._headers or not (self._phoenix_key or self._worker_token):
            return False
        with suppress(Exception):
            status, headers, content = self._post(b"")
            if status in (401, 403) and "x-phoenix-server-version" in headers:
                self._headers |= bearer(self._phoenix_key)
            elif status == 401 and b"SPANJUDGE_TOKEN" in content:
                self._headers |= bearer(self._worker_token)
        return "authorization" in self._headers

    def _post(self, body: bytes) -> tuple[int, Message, bytes]:
        self._opener = self._opener or self._build_opener()
        data = gzip.compress(body, compresslevel=1) if self._gzip else body
        post = request.Request(self._url, data, self._headers)
        with self._opener.open(post, timeout=self._timeout) as reply:
            return reply.status, reply.headers, reply.read(_LONGEST_REPLY)

    def _build_opener(self) -> request.OpenerDirector:
        # No redirect handler: it would hand our credentials to wherever it was sent.
        opener = request.OpenerDirector()
        opener.addheaders = [("User-Agent", "spanjudge")]
        opener.add_handler(request.ProxyHandler(self._proxies))
        opener.add_handler(request.HTTPHandler())
        if self._url.lower().startswith("https"):
            tls = ssl.create_default_context(cafile=otlp_setting("CERTIFICATE"))
            if certificate := otlp_setting("CLIENT_CERTIFICATE"):
                tls.load_cert_chain(certificate, otlp_setting("CLIENT_KEY"))
            opener.add_handler(request.HTTPSHandler(context=tls))
        return opener


def _rejected_spans(content: bytes) -> int:
    try:
        return int(ExportTraceServiceResponse.FromString(content).partial_success.rejected_spans)
    except Exception:
        # Some backends acknowledge in JSON.
        return 0


def _retry_after(headers: Message) -> float:
    value = headers.get("retry-after", "").strip()
    try:
        is_seconds = value.replace(".", "", 1).isdigit()
        wait = (
            float(value) if is_seconds else parsedate_to_datetime(value).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return 0.0
    return min(max(wait, 0.0), _LONGEST_PAUSE)

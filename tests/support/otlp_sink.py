"""A loopback OTLP/HTTP server that keeps the spans it is sent and can act out faults."""

import gzip
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class ReceivedSpan:
    name: str
    trace_id: str
    span_id: str
    parent_id: str | None
    start: int
    end: int
    status: str
    status_message: str
    attributes: dict
    resource: dict
    events: list
    dropped_attributes: int

    @property
    def kind(self):
        return self.attributes.get("openinference.span.kind")

    def documents(self, prefix="retrieval.documents", field="content"):
        found = []
        while f"{prefix}.{len(found)}.document.content" in self.attributes:
            found.append(self.attributes.get(f"{prefix}.{len(found)}.document.{field}"))
        return found


@dataclass
class Post:
    time: float
    path: str
    headers: dict
    body: bytes


class OtlpSink:
    """Use as a context manager.

    `reply` may be set to a function from a `Post` to `(status, headers)` or `(status, headers,
    body)`, or to None for the usual 200. Only posts answered with 200 add to `spans`.
    """

    def __init__(self, port=0):
        self.posts = []
        self.spans = []
        self.reply = lambda post: None
        sink = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                if self.headers.get("content-encoding") == "gzip":
                    body = gzip.decompress(body)
                headers = {name.lower(): value for name, value in self.headers.items()}
                post = Post(time.monotonic(), self.path, headers, body)
                sink.posts.append(post)
                status, headers, content = (*(sink.reply(post) or (200, {})), b"")[:3]
                if status == 200 and self.path.endswith("traces"):
                    sink.spans.extend(decode(body))
                self.send_response(status)
                for name, value in {**headers, "content-length": len(content)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        # A client that gave up on a slow reply is a case under test, not a fault of the sink.
        self._server.handle_error = lambda *args: None
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def one(self, name_or_kind):
        (span,) = [span for span in self.spans if name_or_kind in (span.name, span.kind)]
        return span

    def names(self):
        return sorted(span.name for span in self.spans)

    def wait_for(self, count, timeout=10):
        deadline = time.monotonic() + timeout
        while len(self.spans) < count:
            assert time.monotonic() < deadline, f"{len(self.spans)} of {count} spans arrived"
            time.sleep(0.005)


def decode(body):
    return [
        ReceivedSpan(
            name=span.name,
            trace_id=span.trace_id.hex(),
            span_id=span.span_id.hex(),
            parent_id=span.parent_span_id.hex() or None,
            start=span.start_time_unix_nano,
            end=span.end_time_unix_nano,
            status=("UNSET", "OK", "ERROR")[span.status.code],
            status_message=span.status.message,
            attributes=_attributes(span.attributes),
            resource=_attributes(group.resource.attributes),
            events=[(event.name, _attributes(event.attributes)) for event in span.events],
            dropped_attributes=span.dropped_attributes_count,
        )
        for group in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


def _attributes(pairs):
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value):
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case field:
            return getattr(value, field)

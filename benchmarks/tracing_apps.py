"""One request of four spans, traced five ways, and the backend that the tracing benchmarks use."""

import gzip
import os
import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

SPANS_PER_REQUEST = 4
App = tuple[Callable[[str], object], Callable[[], object]]
"""The traced request, and its flush."""

_random = random.Random(0)


def _text(words: int) -> str:
    letters = "etaoinshrdlu"
    return " ".join(
        "".join(_random.choices(letters, k=_random.randint(2, 8))) for _ in range(words)
    )


QUESTION, ANSWER = _text(12), _text(80)
DOCUMENTS: list[dict[str, Any]] = [
    {"id": f"doc-{n}", "content": _text(147), "score": 1 - n / 10} for n in range(5)
]
MESSAGES = [
    {"role": "system", "content": "\n\n".join(doc["content"] for doc in DOCUMENTS[:3])},
    {"role": "user", "content": QUESTION},
]


def _decorated(request: Any, retrieval: Any, rerank: Any, generation: Any) -> Any:
    def search(query: str) -> Any:
        return DOCUMENTS

    def order(query: str, documents: Any) -> Any:
        return documents[:3]

    def complete(messages: Any) -> str:
        return ANSWER

    search, order, complete = retrieval(search), rerank(order), generation(complete)

    def answer(question: str) -> str:
        order(question, search(question))
        return complete(MESSAGES)

    return request(answer)


def _exporting(provider: TracerProvider, url: str) -> Any:
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
    return provider.get_tracer("app")


def with_spanjudge(url: str) -> App:
    from spanjudge import tracing

    tracing.instrument(endpoint=url, app_version="1", instrumentors=False)
    marks = tracing.request, tracing.retrieval, tracing.rerank, tracing.generation
    return _decorated(*marks), tracing.flush


def with_openinference(url: str) -> App:
    from openinference import instrumentation

    provider = instrumentation.TracerProvider()
    tracer = _exporting(provider, url)
    marks = tracer.chain, tracer.retriever, tracer.reranker, tracer.llm
    return _decorated(*marks), provider.force_flush


def with_langfuse(url: str) -> App:
    from langfuse import Langfuse, observe

    client = Langfuse(public_key="pk", secret_key="sk", base_url=url)
    kinds: Any = "chain", "retriever", "span", "generation"
    return _decorated(*(observe(as_type=kind) for kind in kinds)), client.flush


def with_sdk(url: str) -> App:
    """The floor: no decorator, and attributes worked out beforehand."""
    provider = TracerProvider()
    span = _exporting(provider, url).start_as_current_span

    def flat(prefix: str, noun: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
        return {f"{prefix}.{n}.{noun}.{k}": v for n, row in enumerate(rows) for k, v in row.items()}

    kind = "openinference.span.kind"
    steps = {
        "RETRIEVER": flat("retrieval.documents", "document", DOCUMENTS),
        "RERANKER": flat("reranker.input_documents", "document", DOCUMENTS)
        | flat("reranker.output_documents", "document", DOCUMENTS[:3]),
        "LLM": flat("llm.input_messages", "message", MESSAGES) | {"output.value": ANSWER},
    }

    def answer(question: str) -> None:
        with span("answer", attributes={kind: "CHAIN", "input.value": question}) as root:
            for name, attributes in steps.items():
                with span(name, attributes={kind: name}) as step:
                    step.set_attributes(attributes)
            root.set_attribute("output.value", ANSWER)

    return answer, provider.force_flush


def with_spanjudge_redacting(url: str) -> App:
    from spanjudge import tracing

    app = with_spanjudge(url)
    tracing.instrument(redact=lambda key, text: text)
    return app


APPS = {
    "spanjudge": with_spanjudge,
    "spanjudge, with a redaction hook": with_spanjudge_redacting,
    "OpenInference decorators": with_openinference,
    "Langfuse `@observe`": with_langfuse,
    "OpenTelemetry SDK, by hand": with_sdk,
}


class Sink(ThreadingHTTPServer):
    """Counts distinct spans, and answers 503 between the two times in `down`."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.span_ids: set[bytes] = set()
        self.delays: list[float] = []
        self.down = (0.0, 0.0)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def launch(self, script: str, app: str) -> "subprocess.Popen[str]":
        """Each tracer has a process of its own, with none of this environment's settings."""
        return subprocess.Popen(
            [sys.executable, script, app, f"http://127.0.0.1:{self.server_port}"],
            env={"PATH": os.environ["PATH"]},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )


def tell(process: "subprocess.Popen[str]", line: object) -> None:
    print(line, file=process.stdin, flush=True)


def hear(process: "subprocess.Popen[str]") -> str:
    if not (process.stdout and (line := process.stdout.readline())):
        raise SystemExit(f"this process failed; run it alone to see why: {process.args!r}")
    return str(line)


class _Handler(BaseHTTPRequestHandler):
    server: Sink

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        now = time.time()
        is_down = self.server.down[0] <= now < self.server.down[1]
        if not is_down:
            if self.headers.get("content-encoding") == "gzip":
                body = gzip.decompress(body)
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                for span in (span for scope in group.scope_spans for span in scope.spans):
                    self.server.span_ids.add(span.span_id)
                    if now < self.server.down[0]:
                        self.server.delays.append(now - span.end_time_unix_nano / 1e9)
        self.send_response(503 if is_down else 200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *args: object) -> None:
        pass

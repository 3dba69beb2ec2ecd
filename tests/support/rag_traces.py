"""Hand-built OTLP traces of a RAG app, for tests that need to control ids, times and order."""

import os
import time
import urllib.request
from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

DOCUMENTS = ("Shipping takes three days.", "Refunds are accepted within 30 days.")


def _attributes(values):
    return [
        KeyValue(
            key=key,
            value=AnyValue(**{"int_value" if isinstance(value, int) else "string_value": value}),
        )
        for key, value in values.items()
    ]


def span(trace_id, parent, name, start, end, attributes):
    return Span(
        trace_id=trace_id,
        span_id=os.urandom(8),
        parent_span_id=parent,
        name=name,
        start_time_unix_nano=int(start * 1e9),
        end_time_unix_nano=int(end * 1e9),
        status=Status(code=Status.STATUS_CODE_OK),
        attributes=_attributes(attributes),
    )


@dataclass
class RagTrace:
    root: Span
    retriever: Span
    model: Span

    @property
    def spans(self):
        return [self.retriever, self.model, self.root]

    @property
    def trace_id(self):
        return self.root.trace_id.hex()

    @property
    def span_id(self):
        return self.root.span_id.hex()


def rag_trace(
    question="What is the refund window?",
    answer="Refunds are accepted within 30 days.",
    documents=DOCUMENTS,
    age=0.0,
    attributes=None,
):
    trace_id, start = os.urandom(16), time.time() - age - 0.3

    def step(parent, kind, begins, ends, own):
        values = {"openinference.span.kind": kind} | own | (attributes or {})
        return span(trace_id, parent, kind.lower(), start + begins, start + ends, values)

    root = step(b"", "CHAIN", 0, 0.3, {"input.value": question, "output.value": answer})
    retrieved = {f"retrieval.documents.{n}.document.content": d for n, d in enumerate(documents)}
    messages = {
        "llm.input_messages.0.message.role": "system",
        "llm.input_messages.0.message.content": "Answer from:\n" + "\n\n".join(documents),
        "llm.input_messages.1.message.role": "user",
        "llm.input_messages.1.message.content": question,
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.content": answer,
    }
    return RagTrace(
        root,
        step(root.span_id, "RETRIEVER", 0.01, 0.1, {"input.value": question} | retrieved),
        step(root.span_id, "LLM", 0.11, 0.29, messages),
    )


def thumb(trace, positive, **attributes):
    values = {
        "openinference.span.kind": "EVALUATOR",
        "spanjudge.feedback.trace_id": trace.trace_id,
        "spanjudge.feedback.value": int(positive),
    }
    return span(os.urandom(16), b"", "feedback", time.time(), time.time(), values | attributes)


def encode(project, items):
    """Each item is a span or a whole trace."""
    request = ExportTraceServiceRequest()
    resource = request.resource_spans.add()
    resource.resource.attributes.extend(_attributes({"openinference.project.name": project}))
    resource.scope_spans.add().spans.extend(
        each for item in items for each in getattr(item, "spans", [item])
    )
    return request.SerializeToString()


def post(url, body, **headers):
    request = urllib.request.Request(
        f"{url}/v1/traces", body, {"Content-Type": "application/x-protobuf"} | headers
    )
    with urllib.request.urlopen(request, timeout=60) as response:
        return response.status


def send(url, project, *items, **headers):
    return post(url, encode(project, items), **headers)

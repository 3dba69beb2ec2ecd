"""Why a trace gives no turn. Reasons are fixed sentences, so none can quote a user's text."""

from dataclasses import dataclass

MAX_SPANS = 20_000

NOTHING_TO_JUDGE = ("no_ai_spans", "no_retrieval", "request_failed")
"""Every other reason means that an answer went unjudged, which counts against coverage."""

REASONS = {
    "no_ai_spans": (
        "No span follows OpenInference or the OpenTelemetry GenAI conventions. Call "
        "spanjudge.tracing.instrument() in the app, or name its spans in the mapping setting."
    ),
    "no_retrieval": (
        "The trace has no retrieval. If the app retrieves, mark that step with "
        "spanjudge.tracing.retrieval, and put it and the model call inside one "
        "spanjudge.tracing.request so that they share a trace."
    ),
    "no_answer": (
        "The trace has a retrieval but no answer. Put the retrieval and the model call inside one "
        "spanjudge.tracing.request so that they share a trace, and read streams to their end."
    ),
    "no_question": (
        "No span records the question. Pass it to spanjudge.tracing.request, or name its "
        "attribute in the mapping setting."
    ),
    "no_document_text": (
        "The retrieval span does not record its documents' text. Record it as each document's "
        "content, or name the attribute that holds it in the mapping setting."
    ),
    "contexts_not_in_prompt": (
        "The model's prompt holds none of the retrieved documents. If the app rewrites them, "
        "record the result with spanjudge.tracing.rerank. If it records only part of its prompt, "
        "set check_prompt = false in the mapping setting."
    ),
    "dropped_attributes": (
        "A span passed OpenTelemetry's attribute limit (128 by default), so documents or messages "
        "were dropped. Set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000 in the app."
    ),
    "truncated_text": (
        "Text was cut at OpenTelemetry's limit on the length of a value. Unset or raise "
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT in the app."
    ),
    "redacted": (
        "The question, prompt, documents or answer were redacted. To score such traces, unset the "
        "OPENINFERENCE_HIDE_* switches and mask only the private parts of the text."
    ),
    "abandoned_stream": (
        "The answer's stream was closed before its end, so the answer is cut short. If the user "
        "did not leave, make the app read the stream to its end."
    ),
    "request_failed": (
        "The request or its model call ended in an error, so there is no answer to judge. "
        "The trace shows the exception."
    ),
    "unreadable": (
        "The spans hold values that could not be read, such as metadata nested too deeply. "
        "The log has the cause; leave such spans out with the mapping setting."
    ),
    "too_many_spans": (
        f"The trace has more than {MAX_SPANS:,} spans. Start a new trace for each request."
    ),
}


@dataclass(frozen=True, slots=True)
class SkippedTrace:
    """A trace, or one request in it, that cannot be judged."""

    trace_id: str
    code: str
    """A short name to count by."""
    reason: str
    """The cause and the cure."""


class Skip(Exception):
    """Ends the reading of one request."""

    def __init__(self, code: str) -> None:
        self.code = code

    def of(self, trace_id: str) -> SkippedTrace:
        return SkippedTrace(trace_id, self.code, REASONS[self.code])

"""Hidden text is looked for in the raw bytes that left the process."""

import json
import re

import pytest
from openinference.instrumentation import TraceConfig, TracerProvider, using_trace_config
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import Link

from spanjudge.tracing import feedback, flush, generation, request, rerank, retrieval

INPUTS = {"QUESTION", "HISTORY", "PROMPT", "COMMENT", "GENAI-IN"}
OUTPUTS = {"ANSWER", "COMPLETION", "DOCUMENT", "GENAI-OUT"}


def app(provider):
    with request("QUESTION", history=[("HISTORY", "HISTORY")]) as asked:
        with retrieval("QUESTION") as step:
            step.documents([{"text": "DOCUMENT", "title": "DOCUMENT"}])
        with rerank("QUESTION", ["DOCUMENT"]) as step:
            step.documents(["DOCUMENT"])
        with generation([{"role": "user", "content": "PROMPT"}], model="m") as step:
            step.answer("COMPLETION")
        messages = {"gen_ai.input.messages": "GENAI-IN", "gen_ai.output.messages": "GENAI-OUT"}
        provider.get_tracer("vendor").start_span("chat", attributes=messages).end()
        asked.answer("ANSWER")
    feedback(asked.trace_id, True, "COMMENT")
    assert flush()


def wire(sink):
    return b"".join(post.body for post in sink.posts).decode(errors="replace")


def hidden(sink):
    assert len(sink.spans) == 6
    return {word for word in INPUTS | OUTPUTS if word not in wire(sink)}


@pytest.mark.parametrize(
    ("switch", "expected"),
    [
        ("NOTHING", set()),
        ("INPUTS", INPUTS),
        ("OUTPUTS", OUTPUTS),
        ("INPUT_MESSAGES", {"HISTORY", "PROMPT", "GENAI-IN"}),
        ("INPUT_TEXT", {"HISTORY", "PROMPT", "GENAI-IN"}),
        ("OUTPUT_TEXT", {"COMPLETION", "GENAI-OUT"}),
        ("RETRIEVAL_DOCUMENTS", {"DOCUMENT"}),
    ],
)
def test_hide_switches(start, sink, monkeypatch, switch, expected):
    monkeypatch.setenv(f"OPENINFERENCE_HIDE_{switch}", "true")
    app(start())
    assert hidden(sink) == expected


def test_switches_for_one_scope(traced, provider):
    with using_trace_config(hide_inputs=True, hide_outputs=True):
        app(provider)
    assert hidden(traced) == INPUTS | OUTPUTS


def test_switches_of_an_openinference_provider(start, sink):
    config = TraceConfig(hide_inputs=True)
    app(start(tracer_provider=TracerProvider(config=config, shutdown_on_exit=False)))
    assert hidden(sink) == INPUTS


def test_the_hook_also_covers_the_apps_own_exporter(start, sink, other_sink, provider):
    theirs = OTLPSpanExporter(f"{other_sink.url}/v1/traces")
    provider.add_span_processor(SimpleSpanProcessor(theirs))
    app(start(redact=lambda key, text: "*"))
    assert hidden(sink) == hidden(other_sink) == INPUTS | OUTPUTS
    assert sink.one("LLM").attributes["llm.input_messages.0.message.role"] == "user"
    assert len(sink.one("feedback").attributes["spanjudge.feedback.trace_id"]) == 32


@pytest.mark.parametrize("hook", [lambda key, text: int(text), lambda key, text: None])
def test_a_failing_hook_hides_everything_and_logs_no_text(start, sink, caplog, hook):
    app(start(redact=hook))
    assert hidden(sink) == INPUTS | OUTPUTS
    assert sink.one("request").attributes["input.value"] == "__REDACTED__"
    assert "redact hook failed" in caplog.text
    assert not any(word in caplog.text for word in INPUTS | OUTPUTS)


def test_the_hook_reaches_errors_links_ancestors_and_the_inside_of_json(start, sink, provider):
    start(redact=lambda key, text: re.sub(r"\w+@x\.org|Zoë|4111\d+", "*", text))
    tracer = provider.get_tracer("web")
    link = Link(tracer.start_span("other").get_span_context(), {"from": "ann@x.org"})

    def serve():
        with (
            tracer.start_as_current_span("GET /ann@x.org", links=[link]),
            request("[41110000]", tags=["ann@x.org"], history=["Mail:\nann@x.org"]),
            retrieval('{"a": "ann@x.org", "a": "b"}') as step,
        ):
            step.documents([{"text": "t", "metadata": json.dumps({"by": "Zoë", "page": 3})}])
            raise LookupError("no " + "@".join(["ann", "x.org"]))

    with pytest.raises(LookupError):
        serve()
    assert flush()
    assert len(sink.spans) == 3
    assert not re.search("ann@|Zo|41110000", wire(sink))
    assert sink.one("retrieval").documents(field="metadata") == ['{"by": "*", "page": 3}']
    history = json.loads(sink.one("request").attributes["spanjudge.history"])
    assert history == [{"role": "user", "content": "Mail:\n*"}]


def test_a_hook_that_is_itself_traced_does_not_loop(start, sink):
    start(redact=generation(lambda key, prompt: prompt.lower()))
    with request("QUESTION"):
        pass
    assert flush()
    assert [span.attributes["input.value"] for span in sink.spans] == ["question"]

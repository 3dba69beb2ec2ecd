"""Arguments, environment variables, and who is given which credential."""

import asyncio

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import spanjudge.tracing
from spanjudge.tracing import Backend, export_stats, flush, instrument, request, retrieval, shutdown
from support.otlp_sink import OtlpSink


def ask():
    with request("q"):
        pass
    return flush()


def credentials(sink):
    return {post.headers.get("authorization") for post in sink.posts}


def test_the_public_names():
    assert " ".join(spanjudge.tracing.__all__) == (
        "Backend ExportStats current_trace_id export_stats feedback flush generation instrument"
        " request rerank retrieval shutdown"
    )


def test_the_default_backend_is_a_local_phoenix(start):
    start(endpoint=None)
    assert [stats.backend for stats in export_stats()] == ["http://localhost:6006"]


def test_phoenix_variables(start, sink, other_sink, monkeypatch):
    monkeypatch.setenv("PHOENIX_COLLECTOR_ENDPOINT", f"{sink.url}/s/team/")
    monkeypatch.setenv("PHOENIX_API_KEY", "px")
    monkeypatch.setenv("PHOENIX_PROJECT_NAME", "shop")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", other_sink.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-vendor-key=v")
    start(endpoint=None)
    assert ask()
    (post,) = sink.posts
    assert (post.path, post.headers["authorization"]) == ("/s/team/v1/traces", "Bearer px")
    assert "x-vendor-key" not in post.headers
    assert sink.spans[0].resource["openinference.project.name"] == "shop"
    assert other_sink.posts == []


def test_otel_variables(start, sink, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{sink.url}/custom/traces")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-vendor-key=a%20b")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "service.version=9")
    monkeypatch.setenv("PHOENIX_API_KEY", "px")
    start(endpoint=None, tracer_provider=TracerProvider(shutdown_on_exit=False))
    assert ask()
    (post,) = sink.posts
    assert (post.path, post.headers["x-vendor-key"]) == ("/custom/traces", "a b")
    assert (post.headers["content-encoding"], credentials(sink)) == ("gzip", {None})
    assert sink.spans[0].attributes["service.version"] == "9"
    assert sink.spans[0].resource["openinference.project.name"] == "default"


def test_a_disabled_sdk_sends_nothing(start, sink, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    start(tracer_provider=TracerProvider(shutdown_on_exit=False))
    assert not spanjudge.tracing.feedback("a" * 32, True)
    assert ask()
    assert sink.posts == []


def demand(token, refusal):
    return lambda post: None if post.headers.get("authorization") == token else refusal


PHOENIX = 401, {"x-phoenix-server-version": "20.26.1"}
WORKER = 401, {}, b"Send Authorization: Bearer SPANJUDGE_TOKEN."


def test_each_server_gets_only_the_credential_made_for_it(start, sink, other_sink, monkeypatch):
    monkeypatch.setenv("PHOENIX_API_KEY", "px")
    monkeypatch.setenv("SPANJUDGE_TOKEN", "sj")
    sink.reply, other_sink.reply = demand("Bearer px", PHOENIX), demand("Bearer sj", WORKER)
    start(endpoint=[sink.url, other_sink.url])
    assert ask()
    assert credentials(sink) == {None, "Bearer px"}
    assert credentials(other_sink) == {None, "Bearer sj"}


@pytest.mark.parametrize("refusal", [PHOENIX, (401, {})], ids=["another Phoenix", "a stranger"])
def test_no_credential_goes_to_another_server(
    start, sink, other_sink, monkeypatch, caplog, refusal
):
    if refusal is PHOENIX:
        monkeypatch.setenv("PHOENIX_COLLECTOR_ENDPOINT", other_sink.url)
    monkeypatch.setenv("SPANJUDGE_TOKEN", "sj")
    monkeypatch.setenv("PHOENIX_API_KEY", "px-secret")
    sink.reply = demand("Bearer other", refusal)
    start()
    with request("q"):
        pass
    while not export_stats()[0].problem:
        assert not flush(0.05)
    assert credentials(sink) == {None}
    assert "Backend(url, token=...)" in caplog.text
    assert "px-secret" not in caplog.text


def test_a_backends_own_token_is_not_shown_or_redirected(start, sink, other_sink):
    backend = Backend(sink.url, token="own-secret")
    replies = [(302, {"Location": f"{other_sink.url}/v1/traces"})]
    sink.reply = lambda post: replies.pop() if replies else None
    start(endpoint=backend)
    assert ask()
    assert (credentials(sink), other_sink.posts) == ({"Bearer own-secret"}, [])
    assert "own-secret" not in repr((backend, export_stats()))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"endpoint": "localhost:6006"}, "http"),
        ({"endpoint": "http://me:secret@127.0.0.1"}, "not inside the URL"),
        ({"instrumentors": ["nothing"]}, "pip install openinference-instrumentation-nothing"),
        ({"redact": "yes"}, "function"),
    ],
)
def test_a_wrong_argument_is_named_and_changes_nothing(traced, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        instrument(**arguments)
    assert ask()
    assert len(traced.spans) == 1


def test_a_wrong_variable_does_not_stop_the_app(start, monkeypatch, caplog):
    monkeypatch.setenv("PHOENIX_COLLECTOR_ENDPOINT", "phoenix:6006")
    start(endpoint=None)
    assert export_stats() == []
    assert "PHOENIX_COLLECTOR_ENDPOINT" in caplog.text


def test_a_second_call_changes_only_what_it_names(start, sink):
    start("shop", redact=lambda key, text: "*")
    with request("q"):
        instrument(app_version="2")
    assert flush()
    (span,) = sink.spans
    assert (span.attributes["input.value"], span.attributes["service.version"]) == ("*", "2")
    assert span.resource["openinference.project.name"] == "shop"


def test_the_apps_exporter_stays_through_set_up_and_shutdown(start, sink):
    memory = InMemorySpanExporter()
    resource = Resource({"openinference.project.name": "theirs"})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(memory))
    assert start(tracer_provider=provider) is provider
    assert ask()
    assert shutdown()
    provider.get_tracer("app").start_span("later", attributes={"gen_ai.system": "x"}).end()
    assert [span.name for span in memory.get_finished_spans()] == ["request", "later"]
    assert sink.one("request").resource["openinference.project.name"] == "theirs"


@pytest.mark.parametrize("ours_first", [True, False])
def test_a_backend_with_an_exporter_gets_no_second_one(
    start, sink, other_sink, provider, ours_first
):
    spelled_otherwise = sink.url.replace("127.0.0.1", "localhost")
    theirs = BatchSpanProcessor(OTLPSpanExporter(f"{sink.url}/v1/traces"))
    steps = [
        lambda: start(endpoint=[spelled_otherwise, other_sink.url, other_sink.url + "/"]),
        lambda: provider.add_span_processor(theirs),
    ]
    for step in steps if ours_first else reversed(steps):
        step()
    assert ask()
    theirs.shutdown()
    assert sink.names() == other_sink.names() == ["request"]


def test_a_limit_that_the_app_chose_stays_and_its_losses_are_reported(start, sink):
    limits = SpanLimits(max_span_attributes=10)
    start(tracer_provider=TracerProvider(span_limits=limits, shutdown_on_exit=False))
    with retrieval("q") as step:
        step.documents(["d"] * 20)
    assert flush()
    assert sink.one("retrieval").dropped_attributes == 12


async def test_the_real_workers_receiver_gets_its_token(start, monkeypatch):
    listener = pytest.importorskip("spanjudge.worker.listener")
    stored = []

    async def store(by_project):
        stored.extend((name, span.name) for name, spans in by_project.items() for span in spans)

    monkeypatch.setenv("SPANJUDGE_TOKEN", "sj")
    with OtlpSink() as vacated:
        pass
    settings = listener.WorkerSettings(listen=str(vacated.port), token="sj")
    async with listener.listening(settings, listener.Receiver(store, lambda: False), dict):
        start("shop", endpoint=vacated.url)
        assert await asyncio.to_thread(ask)
    assert stored == [("shop", "request")]

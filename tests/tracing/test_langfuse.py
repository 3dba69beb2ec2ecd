"""Where spans and keys go when the LANGFUSE_* variables are set."""

import json

import pytest
from langfuse._client.span_processor import LangfuseSpanProcessor

from spanjudge.tracing import export_stats, flush, instrument, request, rerank, retrieval
from support.fake_langfuse import PUBLIC_KEY, SECRET_KEY, FakeLangfuse


@pytest.fixture
def fake(monkeypatch):
    with FakeLangfuse() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def ask():
    with request("q"):
        with retrieval("q") as step:
            step.documents(["secret one", "two"])
        with rerank("q", ["secret one", "two"]) as step:
            step.documents(["two"])


def backends():
    return [each.backend for each in export_stats()]


def shown(fake):
    return {each["name"]: each for each in fake.observations.values()}


def test_both_get_every_span_and_only_their_own_key(fake, sink, provider, monkeypatch):
    monkeypatch.setenv("PHOENIX_COLLECTOR_ENDPOINT", sink.url)
    monkeypatch.setenv("PHOENIX_API_KEY", "phoenix-key")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=1")
    monkeypatch.setenv("LANGFUSE_TRACING_ENVIRONMENT", "qa")
    instrument(
        instrumentors=False,
        tracer_provider=provider,
        redact=lambda _, text: text.replace("secret", "x"),
    )
    ask()
    assert flush()
    assert sorted(shown(fake)) == sink.names()
    assert {each["environment"] for each in shown(fake).values()} == {"qa"}
    assert json.loads(shown(fake)["retrieval"]["output"]) == [
        {"content": "x one"},
        {"content": "two"},
    ]
    assert json.loads(shown(fake)["rerank"]["output"]) == [{"content": "two"}]
    assert len(sink.one("retrieval").documents()) == 2
    assert {each.headers["authorization"] for each in sink.posts} == {"Bearer phoenix-key"}
    for each in fake.requests:
        assert each.headers["x-langfuse-ingestion-version"] == "4"
        assert "x-team" not in each.headers
        assert b"secret" not in each.body


def test_with_only_langfuse_nothing_knocks_at_phoenix(fake, provider, monkeypatch):
    instrument(instrumentors=False, tracer_provider=provider)
    assert backends() == [f"{fake.url}/api/public/otel"]
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"{fake.url}/api/public/otel")
    instrument()
    assert backends() == [f"{fake.url}/api/public/otel"]
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    monkeypatch.delenv("LANGFUSE_BASE_URL")
    instrument()  # no span is made, so nothing is sent
    assert backends() == ["https://cloud.langfuse.com/api/public/otel"]
    monkeypatch.setenv("LANGFUSE_TRACING_ENABLED", "False")
    instrument()
    assert backends() == []


def test_named_endpoints_are_the_only_ones_and_langfuses_gets_its_keys(fake, sink, start):
    start()
    assert backends() == [sink.url]
    start(endpoint=[sink.url, fake.url])
    ask()
    assert flush()
    assert len(fake.observations) == 3
    assert not any("authorization" in each.headers for each in sink.posts)


@pytest.mark.parametrize(
    "choice", [{"should_export_span": lambda _: False}, {"mask_otel_spans": lambda **_: None}]
)
def test_nothing_goes_round_the_apps_own_filter_or_mask(fake, provider, choice):
    theirs = LangfuseSpanProcessor(
        public_key=PUBLIC_KEY, secret_key=SECRET_KEY, base_url=fake.url, **choice
    )
    provider.add_span_processor(theirs)
    instrument(instrumentors=False, tracer_provider=provider)
    provider.get_tracer("app").start_span("s", attributes={"openinference.span.kind": "LLM"}).end()
    flush()
    theirs.shutdown()
    assert not fake.observations

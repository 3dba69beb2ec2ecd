"""The four steps as `with` blocks, and what they accept."""

import asyncio
import json
from types import SimpleNamespace as Object

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openinference.instrumentation import suppress_tracing, using_attributes
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from spanjudge.tracing import (
    current_trace_id,
    feedback,
    flush,
    generation,
    request,
    rerank,
    retrieval,
)


def test_a_whole_request_on_the_wire(start, sink):
    start("shop", app_version="1.4", environment="staging")
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Where?"}]
    with request("Where?", session="s", user=7, tags=["a"], history=[("Hi", "Hello")]) as asked:
        assert current_trace_id() == asked.trace_id
        with retrieval("where") as step:
            step.documents([{"id": 1, "text": "Paris", "score": 0.5, "title": "Città"}, "Rome"])
        with rerank("where", ["Paris", "Rome"], model="ranker") as step:
            step.documents(["Rome"])
        with generation(chat, model="m") as step:
            step.answer("In Rome.", prompt_tokens=9, completion_tokens=3)
        asked.answer("Rome.")
    assert current_trace_id() is None
    assert flush()

    common = {
        "session.id": "s",
        "user.id": "7",
        "tag.tags": ["a"],
        "service.version": "1.4",
        "deployment.environment.name": "staging",
    }
    assert sink.one("request").attributes == common | {
        "openinference.span.kind": "CHAIN",
        "input.value": "Where?",
        "output.value": "Rome.",
        "spanjudge.history": json.dumps(
            [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
        ),
    }
    assert sink.one("retrieval").attributes == common | {
        "openinference.span.kind": "RETRIEVER",
        "input.value": "where",
        "retrieval.documents.0.document.content": "Paris",
        "retrieval.documents.0.document.id": "1",
        "retrieval.documents.0.document.score": 0.5,
        "retrieval.documents.0.document.metadata": '{"title": "Città"}',
        "retrieval.documents.1.document.content": "Rome",
    }
    assert sink.one("rerank").attributes == common | {
        "openinference.span.kind": "RERANKER",
        "input.value": "where",
        "reranker.query": "where",
        "reranker.model_name": "ranker",
        "reranker.input_documents.0.document.content": "Paris",
        "reranker.input_documents.1.document.content": "Rome",
        "reranker.output_documents.0.document.content": "Rome",
    }
    assert sink.one("generation").attributes == common | {
        "openinference.span.kind": "LLM",
        "input.value": json.dumps({"messages": chat}),
        "input.mime_type": "application/json",
        "output.value": "In Rome.",
        "llm.model_name": "m",
        "llm.input_messages.0.message.role": "system",
        "llm.input_messages.0.message.content": "Be brief.",
        "llm.input_messages.1.message.role": "user",
        "llm.input_messages.1.message.content": "Where?",
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.content": "In Rome.",
        "llm.token_count.prompt": 9,
        "llm.token_count.completion": 3,
        "llm.token_count.total": 12,
    }
    root = sink.one("request")
    assert [span.parent_id for span in sink.spans] == [root.span_id] * 3 + [None]
    assert {(span.trace_id, span.status) for span in sink.spans} == {(asked.trace_id, "OK")}
    assert root.resource["openinference.project.name"] == "shop"


@pytest.mark.parametrize(
    ("given", "texts", "scores"),
    [
        ([], [], []),
        (None, [], []),
        ("alone", ["alone"], [None]),
        (("a", "b"), ["a", "b"], [None, None]),
        ([("a", 0.5), (0.25, "b")], ["a", "b"], [0.5, 0.25]),
        ((["a", "b"], [0.5, 0.2]), ["a", "b"], [None, None]),
        ([{"page_content": "a"}, {"content": "b", "score": float("nan")}], ["a", "b"], [None] * 2),
        ({"documents": [["a", "b"]], "ids": [["1", "2"]]}, ["a", "b"], [None, None]),
        ([Object(payload={"text": "a"}, score=2)], ["a"], [2.0]),
        ([{"sku": 5}, 17], ['{"sku": 5}', "17"], [None, None]),
        ([{"text": ""}, ""], ["", ""], [None, None]),
        ({"k": "a"}.values(), ["a"], [None]),
        (["half a pair \ud83d"], ["half a pair ?"], [None]),
    ],
)
def test_shapes_of_documents(traced, given, texts, scores):
    with retrieval("q") as step:
        assert step.documents(given) is given
    assert flush()
    span = traced.one("RETRIEVER")
    assert (span.documents(), span.documents(field="score"), span.status) == (texts, scores, "OK")


def test_200_documents_arrive_whole_through_a_plain_sdk_provider(traced):
    docs = [{"id": n, "text": f"doc {n}", "score": 1.0, "metadata": {"n": n}} for n in range(200)]
    with retrieval("q") as step:
        step.documents(docs)
    with rerank("q", docs) as step:
        step.documents(docs[::-1])
    assert flush()
    texts = [doc["text"] for doc in docs]
    assert traced.one("RETRIEVER").documents() == texts
    assert traced.one("RERANKER").documents("reranker.output_documents") == texts[::-1]
    assert [span.dropped_attributes for span in traced.spans] == [0, 0]


def test_documents_are_recorded_as_they_were_when_last_given(traced):
    docs = ["c"]
    with retrieval("q") as step:
        step.documents(["a", "b"])
        step.documents(docs)
        docs.append("later")
    assert flush()
    assert traced.one("RETRIEVER").documents() == ["c"]


class Cursor:
    """Iterable only once, although it is not an iterator."""

    def __init__(self, rows):
        self.rows = iter(rows)

    def __iter__(self):
        return self.rows


@pytest.mark.parametrize("one_shot", [iter, Cursor])
def test_a_one_shot_iterator_is_left_to_the_app(traced, one_shot):
    found, candidates = one_shot(["a", "b"]), one_shot(["c"])
    with retrieval("q") as step:
        step.documents(found)
    with rerank("q", candidates):
        pass
    assert (list(found), list(candidates)) == (["a", "b"], ["c"])
    assert flush()
    assert traced.one("RETRIEVER").attributes["spanjudge.documents_unrecorded"] is True


def test_an_iterator_is_recorded_as_the_app_reads_it(traced):
    with retrieval("q") as step:
        assert list(step.documents(iter(["a", "b"]))) == ["a", "b"]
    assert flush()
    assert traced.one("RETRIEVER").documents() == ["a", "b"]
    assert "spanjudge.documents_unrecorded" not in traced.one("RETRIEVER").attributes


def test_a_chat_gives_the_question_and_the_history(traced):
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    parts = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {}}]
    with request([("system", "Be brief."), *earlier, {"role": "user", "content": parts}]):
        pass
    assert flush()
    attributes = traced.one("request").attributes
    assert attributes["input.value"] == "What is this?"
    assert json.loads(attributes["spanjudge.history"]) == earlier


def test_the_apps_exception_passes_through_and_marks_the_span(traced):
    error = KeyError("index")
    with pytest.raises(KeyError) as raised, request("q"), retrieval("q"):
        raise error
    assert raised.value is error
    assert flush()
    assert {(s.status, s.status_message) for s in traced.spans} == {("ERROR", "KeyError: 'index'")}
    assert traced.one("request").events[0][1]["exception.type"] == "KeyError"


class Hostile(Exception):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        raise RuntimeError(name)

    def __str__(self):
        raise RuntimeError("str")


def test_our_own_errors_never_reach_the_app(traced, faults_expected):
    def app():
        with request(Hostile()) as asked:
            with retrieval("q") as step:
                step.documents(["a", Hostile()])
            asked.answer(Hostile())
            raise Hostile

    with pytest.raises(Hostile):
        app()
    assert flush()
    assert traced.one("request").status == "ERROR"
    # One of two documents must not pass for the whole retrieval.
    assert traced.one("retrieval").documents() == []
    assert traced.one("retrieval").attributes["spanjudge.documents_unrecorded"] is True
    assert "the app is not affected" in faults_expected.text


KEYS = st.sampled_from(["text", "content", "id", "score", "metadata", "role", "answer", "query"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.binary(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(KEYS, inner, max_size=3)
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(value=VALUES)
def test_any_plain_data_gives_four_spans_and_no_fault(traced, value):
    traced.spans.clear()
    with request(value, session=value, tags=value, history=value) as asked:
        with retrieval(value) as step:
            step.documents(value)
        with rerank(value, value) as step:
            step.documents(value)
        with generation(value, model=value) as step:
            step.answer(value, prompt_tokens=value)
        asked.answer(value)
    assert flush()
    assert [span.kind for span in traced.spans] == ["RETRIEVER", "RERANKER", "LLM", "CHAIN"]


async def test_concurrent_requests_keep_their_own_traces(traced):
    async def ask(name):
        async with request(name, session=name) as asked:
            await asyncio.sleep(0)
            async with retrieval(name):
                await asyncio.sleep(0)
            return asked.trace_id

    names = [str(n) for n in range(20)]
    owner = dict(zip(await asyncio.gather(*map(ask, names)), names, strict=True))
    assert flush()
    assert len(traced.spans) == 40
    for span in traced.spans:
        assert span.attributes["session.id"] == span.attributes["input.value"]
        assert span.attributes["session.id"] == owner[span.trace_id]


async def test_a_block_in_an_abandoned_generator_does_not_capture_the_next_request(traced):
    async def stream():
        with request("first", session="one", name="first"):
            yield "a"

    chunks = stream()
    await anext(chunks)
    await asyncio.ensure_future(chunks.aclose())
    with request("second", name="second"):
        pass
    assert flush()
    assert traced.one("first").attributes["spanjudge.abandoned"] is True
    assert traced.one("second").parent_id is None
    assert "session.id" not in traced.one("second").attributes


def test_openinference_context_managers_are_honoured(traced):
    with suppress_tracing(), request("secret"):
        pass
    with using_attributes(session_id="s", tags=["outer"]), request("q", tags="inner"):
        pass
    assert flush()
    attributes = traced.one("request").attributes
    assert (attributes["session.id"], attributes["tag.tags"]) == ("s", ["outer", "inner"])


def test_before_set_up_steps_do_nothing():
    with request("q") as step:
        step.answer("a")
    assert step.trace_id is None
    assert retrieval(lambda query: [query])("q") == ["q"]
    assert feedback("a" * 32, True) is False
    assert flush(0)


def test_feedback_is_a_trace_of_its_own_and_never_sampled_out(start, sink):
    start(tracer_provider=TracerProvider(ALWAYS_OFF, shutdown_on_exit=False))
    with request("q") as step:
        assert feedback(step.trace_id.upper(), False, "Wrong year", user=7)
    with request("still sampled out"):
        pass
    assert flush()
    (span,) = sink.spans
    assert (span.name, span.parent_id, span.end - span.start) == ("feedback", None, 0)
    assert span.trace_id != step.trace_id
    assert span.attributes == {
        "openinference.span.kind": "EVALUATOR",
        "spanjudge.feedback.trace_id": step.trace_id,
        "spanjudge.feedback.value": 0,
        "spanjudge.feedback.comment": "Wrong year",
        "user.id": "7",
    }


@pytest.mark.parametrize(
    ("trace_id", "positive"), [("abc", True), (None, True), ("0" * 32, True), ("a" * 32, "down")]
)
def test_bad_feedback_is_refused_with_a_reason(traced, caplog, trace_id, positive):
    assert feedback(trace_id, positive) is False
    assert flush()
    assert traced.spans == []
    assert "feedback ignored" in caplog.text

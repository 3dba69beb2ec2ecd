"""What spanjudge.tracing writes is what extraction reads."""

import itertools

import pytest

from spanjudge import tracing
from spanjudge.tracing import generation, request, rerank, retrieval
from support.otlp_sink import OtlpSink
from support.recording import Recorder, said

QUESTION = "When does the ferry leave?"
ANSWER = "At seven each morning."
RULES = [f"Harbour rule number {number} applies all year." for number in range(200)]


@pytest.fixture
def start():
    def start():
        trace = Recorder(max_span_attributes=10_000)
        options = {"instrumentors": False, "app_version": "3.1", "environment": "test"}
        tracing.instrument(endpoint=sink.url, tracer_provider=trace.provider, **options)
        return trace

    with OtlpSink() as sink:
        yield start
        tracing.shutdown()


@retrieval
def search(query, count=200):
    return [{"text": text, "title": f"Notice {text[20:23]}"} for text in RULES[:count]]


@rerank
def best(query, documents):
    return documents[9:7:-1]


@generation
def write(prompt, unrecorded=None):
    yield from ("At seven ", "each morning.")


@request
def ask(question, history=None, session=None):
    documents = best(question, search(question))
    yield from write("".join(f"{each['title']}: {each['text']}\n" for each in documents) + question)


def test_a_streamed_answer(start):
    trace = start()
    list(ask(QUESTION, [("Hello", "Hi")], session="s1"))
    turn = trace.turn()
    assert said(turn) == (QUESTION, [RULES[9], RULES[8]], ANSWER)
    assert [(c.position, c.header) for c in turn.contexts] == [
        (0, "title: Notice 9 a"),
        (1, "title: Notice 8 a"),
    ]
    assert [len(each) for each in turn.retrievals] == [200, 2]
    assert [message.content for message in turn.history] == ["Hello", "Hi"]
    assert (turn.origin.session, turn.origin.app_version) == ("s1", "3.1")


def test_an_abandoned_answer(start):
    trace, stream = start(), ask(QUESTION)
    next(stream)
    stream.close()
    assert trace.skip() == "abandoned_stream"


@pytest.mark.parametrize("count", [0, 2])
def test_a_generation_that_records_only_the_question(start, count):
    trace = start()
    with request(QUESTION):
        list(write(QUESTION, search(QUESTION, count)))
    assert said(trace.turn()) == (QUESTION, RULES[:count], ANSWER)


def test_a_stream_of_documents_that_the_app_stops_reading(start):
    @retrieval
    def scan(query):
        yield from RULES

    trace = start()
    with request(QUESTION):
        list(write(" ".join(itertools.islice(scan(QUESTION), 2))))
    assert said(trace.turn()) == (QUESTION, RULES[:2], ANSWER)


def test_documents_that_were_not_recorded(start):
    trace = start()
    with request(QUESTION):
        with retrieval(QUESTION) as step:
            unread = step.documents(iter(RULES))
        list(write(next(unread)))
    assert trace.skip() == "no_document_text"


@pytest.mark.parametrize("switch", ["INPUTS", "OUTPUTS", "INPUT_TEXT", "RETRIEVAL_DOCUMENTS"])
@pytest.mark.parametrize("reranks", [True, False])
def test_hidden_text(start, monkeypatch, switch, reranks):
    monkeypatch.setenv(f"OPENINFERENCE_HIDE_{switch}", "true")
    trace = start()
    if reranks:
        list(ask(QUESTION))
    else:
        with request(QUESTION):
            list(write(search(QUESTION, 1)[0]["text"]))
    assert trace.skip() == "redacted"


def test_an_empty_retrieval_gives_a_turn_however_long_the_instructions(start):
    trace = start()
    with request(QUESTION) as asked:
        search(QUESTION, count=0)
        asked.answer("".join(write("Be brief and polite. " * 200 + QUESTION)))
    assert said(trace.turn()) == (QUESTION, [], ANSWER)

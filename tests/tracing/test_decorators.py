"""The four steps as decorators, on every kind of function."""

import asyncio
import contextvars
import inspect
import sqlite3
import weakref
from contextlib import closing
from dataclasses import dataclass
from types import SimpleNamespace as Object

import pytest

from spanjudge.tracing import current_trace_id, flush, generation, request, rerank, retrieval


@retrieval
def search(query):
    return [f"about {query}"]


def plain(question: str, k: int = 3) -> str:
    """Answer."""
    search(question)
    return "one two"


async def coroutine(question: str, k: int = 3) -> str:
    await asyncio.sleep(0)
    return plain(question)


def stream(question: str, k: int = 3):
    yield "one "
    search(question)
    yield "two"


async def async_stream(question: str, k: int = 3):
    for chunk in stream(question):
        await asyncio.sleep(0)
        yield chunk


def returns_stream(question):
    return stream(question)


def returns_coroutine(question):
    return coroutine(question)


async def returns_async_stream(question):
    return async_stream(question)


async def read(result):
    if inspect.isawaitable(result):
        result = await result
    if inspect.isasyncgen(result):
        return "".join([chunk async for chunk in result])
    return "".join(result)


@pytest.mark.parametrize("mark", [request, request(tags=["t"])], ids=["bare", "keywords"])
@pytest.mark.parametrize(
    "function",
    [
        plain,
        coroutine,
        stream,
        async_stream,
        returns_stream,
        returns_coroutine,
        returns_async_stream,
    ],
)
async def test_every_kind_of_function(traced, mark, function):
    marked = mark(function)
    assert inspect.signature(marked) == inspect.signature(function)
    assert (marked.__name__, marked.__doc__) == (function.__name__, function.__doc__)
    for is_a in (
        inspect.iscoroutinefunction,
        inspect.isgeneratorfunction,
        inspect.isasyncgenfunction,
    ):
        assert is_a(marked) == is_a(function)

    assert await read(marked("q")) == "one two"
    assert current_trace_id() is None
    assert flush()
    root, child = traced.one(function.__name__), traced.one("search")
    assert (root.attributes["input.value"], root.attributes["output.value"]) == ("q", "one two")
    assert (root.status, child.parent_id, child.documents()) == ("OK", root.span_id, ["about q"])
    assert "spanjudge.abandoned" not in root.attributes


def test_methods_and_their_arguments(traced):
    class App:
        @request
        def ask(self, api_key, question, session_id=None, user=None, history=()):
            return {"answer": self.write("Say it", "m"), "sources": self.order("q", ["a", "b"])}

        @rerank
        @staticmethod
        def order(words, items):
            return items[::-1]

        @generation
        @classmethod
        def write(cls, text, model):
            usage = Object(prompt_tokens=4, completion_tokens=2)
            return Object(choices=[Object(message=Object(content="It."))], usage=usage)

    App().ask("key", "Why?", session_id="s", user=Object(password="x"))
    assert flush()
    assert traced.one("ask").attributes == {
        "openinference.span.kind": "CHAIN",
        "input.value": "Why?",
        "output.value": "It.",
        "session.id": "s",
    }
    order, write = traced.one("order"), traced.one("write").attributes
    assert order.documents("reranker.input_documents") == ["a", "b"]
    assert order.documents("reranker.output_documents") == ["b", "a"]
    assert write["llm.input_messages.0.message.content"] == "Say it"
    assert (write["llm.model_name"], write["llm.token_count.total"]) == ("m", 6)


@dataclass
class Body:
    question: str
    session_id: str
    owner: str = "ann"


def test_inputs_come_from_a_request_body_or_a_picker(traced):
    @request(user=lambda body: body.owner, result=lambda reply: reply["said"], name="chat")
    def endpoint(db, body):
        return {"said": "Because."}

    endpoint(object(), Body("Why?", "s"))
    assert flush()
    assert traced.one("chat").attributes == {
        "openinference.span.kind": "CHAIN",
        "input.value": "Why?",
        "output.value": "Because.",
        "session.id": "s",
        "user.id": "ann",
    }
    with pytest.raises(TypeError, match="no parameter 'bdy'"):
        request(question=lambda bdy: bdy)(endpoint)


def test_no_guess_is_made_between_two_strings(traced):
    request(lambda token, words: "a")("secret", "Why?")
    assert flush()
    assert "input.value" not in traced.one("CHAIN").attributes


def test_a_stream_read_from_changing_contexts_stays_one_trace(traced):
    """A web server's thread pool runs each step of a stream in a fresh context."""

    @request(session="s")
    def answer(question):
        with generation("p") as step:
            yield "a"
            search(question)
            step.answer("a")

    first, second = answer("1"), answer("2")
    for chunks in first, second, first, second:
        scratch = contextvars.Context()
        scratch.run(next, chunks, None)
        assert scratch.run(current_trace_id) is None
    assert flush()
    by_id = {span.span_id: span for span in traced.spans}
    searches = [span for span in traced.spans if span.name == "search"]
    assert len(searches) == 2
    for span in searches:
        root = by_id[by_id[span.parent_id].parent_id]
        assert (root.parent_id, span.attributes["session.id"]) == (None, "s")
        assert root.attributes["input.value"] == span.attributes["input.value"]


def test_send_throw_and_return_reach_a_generator(traced):
    @generation
    def talk(prompt):
        heard = yield "a"
        try:
            yield heard
        except KeyError:
            yield "c"
        return "done"

    chunks = talk("p")
    assert [next(chunks), chunks.send("b"), chunks.throw(KeyError())] == ["a", "b", "c"]
    with pytest.raises(StopIteration, match="done"):
        next(chunks)
    assert flush()
    assert (traced.one("talk").attributes["output.value"], traced.spans[0].status) == ("abc", "OK")


async def test_send_throw_and_failure_in_an_async_generator(traced):
    @generation
    async def talk(prompt):
        try:
            yield (yield "a")
        except KeyError:
            raise ValueError("broke") from None

    chunks = talk("p")
    assert [await anext(chunks), await chunks.asend("b")] == ["a", "b"]
    with pytest.raises(ValueError, match="broke"):
        await chunks.athrow(KeyError())
    assert flush()
    assert traced.one("talk").status == "ERROR"


def assert_abandoned(sink, output):
    assert flush()
    span = sink.one("CHAIN")
    assert (span.attributes["spanjudge.abandoned"], span.status) == (True, "UNSET")
    assert span.attributes.get("output.value") == output


def test_a_dropped_stream_is_abandoned(traced):
    assert next(request(stream)("q")) == "one "
    assert current_trace_id() is None
    assert_abandoned(traced, "one ")


def test_a_returned_stream_that_is_never_read_is_abandoned(traced):
    request(returns_stream)("q")
    assert_abandoned(traced, None)


def test_an_async_stream_left_open_is_closed_once_when_the_loop_ends(traced):
    kept, closed = [], []

    @request
    async def answer(question):
        try:
            yield "one "
        finally:
            await asyncio.sleep(0)
            closed.append(current_trace_id())

    async def main():
        kept.append(answer("q"))
        await anext(kept[0])

    asyncio.run(main())
    assert_abandoned(traced, "one ")
    assert closed == [traced.one("CHAIN").trace_id]


async def test_a_cancelled_task_is_abandoned(traced):
    @request
    async def answer(question):
        await asyncio.Event().wait()

    task = asyncio.create_task(answer("q"))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert_abandoned(traced, None)


def test_a_lazy_retrieval_stays_lazy(traced):
    source = iter(["a", "b"])
    found = retrieval(lambda query: map(str.upper, source))("q")
    assert source.__length_hint__() == 2
    assert list(found) == ["A", "B"]
    assert flush()
    assert traced.one("RETRIEVER").documents() == ["A", "B"]


def delta(text):
    return {"choices": [{"delta": {"content": text}}]}


@pytest.mark.parametrize(
    ("chunks", "answer", "tokens"),
    [
        (
            [delta("a"), delta(None), delta("b"), {"choices": [], "usage": {"prompt_tokens": 5}}],
            "ab",
            5,
        ),
        (
            [
                {"type": "response.reasoning_text.delta", "delta": "hm"},
                {"type": "response.output_text.delta", "delta": "ab"},
                {"type": "response.output_text.done", "text": "ab"},
                {"type": "response.completed", "response": {"usage": {"input_tokens": 5}}},
            ],
            "ab",
            5,
        ),
        ([Object(delta="a", text="a"), Object(delta="b", text="ab")], "ab", None),
        ([bytes([byte]) for byte in "né".encode()], "né", None),
        (["data: a\n\n", "data: [DONE]\n\n"], None, None),
        (['{"token": "a"}\n'], None, None),
    ],
)
def test_shapes_of_streams(traced, chunks, answer, tokens):
    assert list(generation(lambda prompt: (yield from chunks))("p")) == chunks
    assert flush()
    attributes = traced.one("LLM").attributes
    assert attributes.get("output.value") == answer
    assert attributes.get("llm.token_count.prompt") == tokens


def test_what_an_app_returns_is_never_read_or_replaced_to_its_harm(start, faults_expected):
    start()

    class StreamedResponse:
        read = False

        def __iter__(self):
            return iter(())

        @property
        def text(self):
            self.read = True

    assert not generation(lambda prompt: StreamedResponse())("Where?").read

    dead = weakref.proxy(StreamedResponse())
    assert generation(lambda prompt: dead)("Where?") is dead

    with closing(sqlite3.connect(":memory:")) as database, retrieval("Where?") as step:
        assert step.documents(database.execute("SELECT 'a'")).fetchall() == [("a",)]

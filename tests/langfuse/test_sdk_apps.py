"""Apps that are traced with Langfuse's own SDK, alone or beside ours."""

import pytest

from spanjudge.evaluation.extraction import extract_turns
from spanjudge.otlp.decode import decode_protobuf
from spanjudge.store.inbox import by_trace, has_root
from support.fake_langfuse import FakeLangfuse
from support.fake_langfuse_checks import run_app
from support.recording import said
from support.scripted_chat import scripted_chat

ANSWER = "It leaves at seven."
TEXTS = ["The ferry leaves at 07:00. " + "Tickets are sold on board. " * 9 + "Ask us.", "No dogs."]
APP = f"""
import os
from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough
from langchain_openai import ChatOpenAI
from langfuse import Langfuse, observe, propagate_attributes
from langfuse.langchain import CallbackHandler
from opentelemetry import trace

TEXTS, ANSWER = {TEXTS!r}, {ANSWER!r}
langfuse = Langfuse(environment="prod", release="3")

class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(text) for text in TEXTS]

chain = (
    {{"context": Shelf() | (lambda docs: "\\n".join(d.page_content for d in docs)),
     "question": RunnablePassthrough()}}
    | ChatPromptTemplate([("system", "{{context}}"), ("user", "{{question}}")])
    | ChatOpenAI(model="m", base_url=os.environ["MODEL"], api_key="none")
    | StrOutputParser()
)
chain.invoke("When, by LangChain?", {{"callbacks": [CallbackHandler()]}})

from langfuse.openai import OpenAI  # which patches every OpenAI client from here on

@observe(as_type="retriever")
def search(query):
    return [{{"id": n, "text": text}} for n, text in enumerate([*TEXTS, "Never shown to it."])]

@observe()
def ask(question, user):
    with propagate_attributes(user_id=user, session_id="s1", tags=["beta"]):
        context = "\\n".join(each["text"] for each in search(question)[:2])
        messages = [dict(role="system", content=context), dict(role="user", content=question)]
        client = OpenAI(base_url=os.environ["MODEL"], api_key="none")
        reply = client.chat.completions.create(model="m", messages=messages)
        return reply.choices[0].message.content

with trace.get_tracer("web").start_as_current_span("GET /ask"):
    ask("When, by decorators?", "ann")

with langfuse.start_as_current_observation(name="rag", input="When, by blocks?") as root:
    with langfuse.start_as_current_observation(name="find", as_type="retriever") as step:
        step.update(input={{"query": "ferry"}}, output={{"documents": TEXTS}})
    with langfuse.start_as_current_observation(name="write", as_type="generation") as step:
        step.update(input=" ".join([*TEXTS, "When, by blocks?"]), output=ANSWER, model="m")
    root.update(output={{"answer": ANSWER}})

from spanjudge.tracing import flush, instrument, request, retrieval
instrument(instrumentors=False)
with request("When, by both?") as turn:
    with retrieval("When, by both?") as step:
        step.documents(TEXTS)
    attributes = {{
        "openinference.span.kind": "LLM", "input.value": " ".join(TEXTS), "output.value": ANSWER
    }}
    trace.get_tracer("my.app").start_span("by hand", attributes=attributes).end()
    turn.answer(ANSWER)
assert flush(20)
"""


@pytest.fixture(scope="module")
def fake():
    with FakeLangfuse() as server, scripted_chat() as model:
        model.say(ANSWER)
        run_app(server.env | {"MODEL": model.url}, APP)
        yield server


def sent(fake):
    bodies = [each.body for each in fake.requests if each.route.startswith("otel")]
    return [span for body in bodies for span in decode_protobuf(body)]


async def test_their_spans_come_out_as_right_turns(fake, langfuse):
    read_back = await langfuse.whole_traces(await langfuse.recent_traces(10))
    for spans in (read_back, sent(fake)):
        turns = {turn.question: turn for turn in extract_turns(spans)}
        assert sorted(map(said, turns.values())) == [
            (f"When, by {way}?", TEXTS, ANSWER)
            for way in ("LangChain", "blocks", "both", "decorators")
        ]
        turn = turns["When, by decorators?"]
        origin = turn.origin
        assert (origin.user, origin.session, turn.tags) == ("ann", "s1", ("beta",))
        assert (origin.environment, origin.app_version, origin.model) == ("prod", "3", "scripted")
        assert all(map(has_root, by_trace(spans).values())), "none waits for the unsent web span"


def test_beside_their_client_each_span_is_sent_once(fake):
    ids = [span.span_id for span in sent(fake)]
    assert len(ids) == len(set(ids))
    by_name = {each["name"]: each for each in fake.observations.values()}
    assert by_name["by hand"]["type"] == "GENERATION", "which their filter drops"
    assert TEXTS[0] in by_name["retrieval"]["output"]

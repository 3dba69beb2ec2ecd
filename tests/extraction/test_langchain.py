"""Real LangChain and LangGraph runs, traced by the real instrumentor, against a scripted model."""

import asyncio
from typing import TypedDict

import openai
import pytest
from langchain.agents import create_agent
from langchain_classic.chains import RetrievalQA, create_history_aware_retriever
from langchain_classic.chains import create_retrieval_chain as retrieval_chain
from langchain_classic.chains.combine_documents import create_stuff_documents_chain
from langchain_classic.retrievers import (
    ContextualCompressionRetriever,
    EnsembleRetriever,
    MultiQueryRetriever,
)
from langchain_classic.retrievers.document_compressors import LLMChainExtractor
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.tools import create_retriever_tool, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from openinference.instrumentation import TraceConfig, using_attributes
from openinference.instrumentation.langchain import LangChainInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor

from spanjudge.evaluation.extraction import SpanMapping
from support.recording import from_every_source, said

QUESTION = "When does the ferry leave?"
ANSWER = "It leaves at seven each morning."
FERRY = 'The "Skua" ferry leaves at 07:00 every day.\nTickets are sold on board.'
BIKES = "Bicycles travel free, and the café opens in May."
DOGS = "Dogs must stay on the outer deck during the crossing."
ALL = [FERRY, BIKES, DOGS]
PROMPT = ChatPromptTemplate([("system", "Answer from:\n{context}"), ("user", "{question}")])


class Shelf(BaseRetriever):
    texts: list[str] = ALL
    by_query: dict[str, list[str]] | None = None

    def _get_relevant_documents(self, query, *, run_manager):
        texts = self.by_query[query] if self.by_query else self.texts
        return [Document(text, metadata={"source": f"{text[:3]}.md", "page": 1}) for text in texts]


def join(documents):
    return "\n\n".join(document.page_content for document in documents)


@pytest.fixture
def llm(model):
    model.say(ANSWER)
    return ChatOpenAI(model="scripted", base_url=model.url, api_key="none", max_retries=0)


@pytest.fixture
def trace(record):
    return record(LangChainInstrumentor())


def chain(llm, retriever=None, present=join, parser=None):
    inputs = {"context": (retriever or Shelf()) | present, "question": RunnablePassthrough()}
    return inputs | PROMPT | llm | (parser or StrOutputParser())


async def drain(stream):
    return [piece async for piece in stream]


@pytest.mark.parametrize(
    "run",
    [
        lambda app: app.invoke(QUESTION),
        lambda app: list(app.stream(QUESTION)),
        lambda app: asyncio.run(app.ainvoke(QUESTION)),
        lambda app: asyncio.run(drain(app.astream(QUESTION))),
    ],
    ids=["invoke", "stream", "ainvoke", "astream"],
)
def test_a_plain_chain(trace, llm, run):
    with using_attributes(session_id="s1", user_id="u1", tags=["web"], metadata={"plan": "pro"}):
        run(chain(llm))
    turn, spans = trace.turn(), {span.name: span for span in trace.spans()}
    assert said(turn) == (QUESTION, ALL, ANSWER)
    assert [(c.span_id, c.position, c.header) for c in turn.contexts] == [
        (spans["Shelf"].span_id, position, "") for position in range(3)
    ]
    origin = turn.origin
    assert (turn.id, turn.tags, turn.query, turn.retrievals) == (
        origin.trace_id,
        ("web",),
        None,
        (),
    )
    assert origin.span_id == next(s.span_id for s in trace.spans() if s.parent_id is None)
    assert origin.answer_span_id == spans["ChatOpenAI"].span_id
    assert (origin.session, origin.user, origin.model) == ("s1", "u1", "scripted")
    assert origin.attributes["metadata.plan"] == "pro"
    assert QUESTION not in str(origin.attributes)


def test_a_chain_that_ends_in_a_message(trace, llm):
    chain(llm, parser=RunnablePassthrough()).invoke(QUESTION)
    assert said(trace.turn()) == (QUESTION, ALL, ANSWER)


def test_a_structured_answer(trace, llm, model):
    model.say(f'{{"answer": "{ANSWER}", "confidence": 0.9}}')
    chain(llm, parser=JsonOutputParser()).invoke(QUESTION)
    assert said(trace.turn()) == (QUESTION, ALL, ANSWER)


def test_a_filter_after_the_retriever(trace, llm):
    chain(llm, present=lambda documents: join(documents[:0:-1])).invoke(QUESTION)
    turn = trace.turn()
    assert [(context.text, context.position) for context in turn.contexts] == [
        (DOGS, 2),
        (BIKES, 1),
    ]
    assert [[context.text for context in each] for each in turn.retrievals] == [ALL]


def test_documents_put_in_the_prompt_as_python_objects(trace, llm):
    chain(llm, present=RunnablePassthrough()).invoke(QUESTION)
    turn = trace.turn()
    assert said(turn) == (QUESTION, ALL, ANSWER)
    assert turn.contexts[1].header == "source: Bic.md\npage: 1"


def test_rewriting_with_history(trace, llm, model):
    model.say(QUESTION, ANSWER)
    talk = [MessagesPlaceholder("chat_history"), ("user", "{input}")]
    rewrite = ChatPromptTemplate([("system", "Rewrite."), *talk])
    answer = ChatPromptTemplate([("system", "{context}"), *talk])
    app = retrieval_chain(
        create_history_aware_retriever(llm, Shelf(), rewrite),
        create_stuff_documents_chain(llm, answer),
    )
    history = [HumanMessage("Is there a ferry?"), AIMessage("There is.")]
    list(app.stream({"input": "And when?", "chat_history": history}))
    spans = trace.spans()
    for arrived in (spans, [span for span in spans if span.parent_id]):
        (turn,) = from_every_source(arrived)
        assert (said(turn), turn.query) == (("And when?", ALL, ANSWER), QUESTION)
        assert [message.content for message in turn.history] == ["Is there a ferry?", "There is."]


def test_several_written_queries(trace, llm, model):
    model.say("ferry times\nferry rules", ANSWER)
    shelf = Shelf(by_query={"ferry times": [FERRY, BIKES], "ferry rules": [BIKES, DOGS]})
    chain(llm, MultiQueryRetriever.from_llm(shelf, llm)).invoke(QUESTION)
    turn = trace.turn()
    assert (said(turn), turn.query) == ((QUESTION, ALL, ANSWER), None)
    assert [len(each) for each in turn.retrievals] == [2, 2, 3]


def test_an_ensemble(trace, llm):
    both = EnsembleRetriever(retrievers=[Shelf(texts=[FERRY, BIKES]), Shelf(texts=[DOGS, FERRY])])
    chain(llm, both).invoke(QUESTION)
    turn = trace.turn()
    assert said(turn) == (QUESTION, [FERRY, DOGS, BIKES], ANSWER)
    assert len({context.span_id for context in turn.contexts}) == 1


def test_two_retrievers_side_by_side(trace, llm):
    both = RunnablePassthrough() | {"a": Shelf(texts=[FERRY]), "b": Shelf(texts=[DOGS, FERRY])}
    chain(llm, both, lambda found: join(found["a"] + found["b"])).invoke(QUESTION)
    assert said(trace.turn()) == (QUESTION, [FERRY, DOGS], ANSWER)


@pytest.mark.parametrize("extract", ["Tickets are sold on board.", "NO_OUTPUT"])
def test_compression_by_a_model(trace, llm, model, extract):
    model.say(extract, "NO_OUTPUT", "NO_OUTPUT", ANSWER)
    compressor = LLMChainExtractor.from_llm(llm)
    retriever = ContextualCompressionRetriever(base_compressor=compressor, base_retriever=Shelf())
    chain(llm, retriever).invoke(QUESTION)
    assert said(trace.turn()) == (QUESTION, [] if extract == "NO_OUTPUT" else [extract], ANSWER)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["stuff", "refine", "map_reduce"])
def test_answers_built_over_several_calls(trace, llm, model, kind, monkeypatch):
    monkeypatch.setattr(ChatOpenAI, "get_num_tokens", lambda _, text: len(text) // 4)
    drafts = {"stuff": 0, "refine": 2, "map_reduce": 3}[kind]
    model.say(*[f"This is draft number {number}." for number in range(drafts)], ANSWER)
    RetrievalQA.from_chain_type(llm, chain_type=kind, retriever=Shelf()).invoke(QUESTION)
    assert said(trace.turn()) == (QUESTION, ALL, ANSWER)


def test_an_agent_that_retrieves_twice_and_uses_another_tool(trace, llm, model):
    @tool
    def weather(place: str) -> str:
        """The forecast."""
        return "Gale warning until noon."

    shelf = Shelf(by_query={"times": [FERRY, BIKES], "dogs": [BIKES, DOGS], "fares": []})
    tools = [create_retriever_tool(shelf, "search", "Search."), weather]
    searches = [("search", {"query": query}) for query in shelf.by_query]
    model.say(*searches, ("weather", {"place": "pier"}), ANSWER)
    create_agent(llm, tools).invoke({"messages": [{"role": "user", "content": QUESTION}]})
    spans = trace.spans()
    for arrived in (spans, [span for span in spans if span.parent_id]):
        (turn,) = from_every_source(arrived)
        assert said(turn) == (QUESTION, [*ALL, "Gale warning until noon."], ANSWER)
        assert ([len(each) for each in turn.retrievals], turn.history) == ([2, 2, 0], ())


def test_an_agent_with_memory(trace, llm, model):
    shelf = Shelf(by_query={"times": [FERRY], "dogs": [DOGS]})
    tools = [create_retriever_tool(shelf, "search", "Search.")]
    agent = create_agent(llm, tools, checkpointer=InMemorySaver())
    model.say(("search", {"query": "times"}), ANSWER, ("search", {"query": "dogs"}), "On deck.")
    for question in (QUESTION, "And my dog?"):
        list(agent.stream({"messages": [("user", question)]}, {"configurable": {"thread_id": "1"}}))
    first, second = trace.found()
    assert said(first) == (QUESTION, [FERRY], ANSWER)
    assert said(second) == ("And my dog?", [DOGS, FERRY], "On deck.")
    assert [message.content for message in second.history] == [QUESTION, ANSWER]


@pytest.mark.parametrize("with_artifact", [True, False])
def test_a_search_tool_without_a_retriever(trace, llm, model, with_artifact):
    @tool(response_format="content_and_artifact" if with_artifact else "content")
    def search(query: str):
        """Search."""
        return (FERRY, [Document(FERRY)]) if with_artifact else FERRY

    model.say(("search", {"query": "times"}), ANSWER)
    create_agent(llm, [search]).invoke({"messages": [HumanMessage(QUESTION)]})
    if not with_artifact:
        assert trace.skip() == "no_retrieval"
    mapping = None if with_artifact else SpanMapping(retrieval_spans=["search"])
    assert said(trace.turn(mapping)) == (QUESTION, [FERRY], ANSWER)


class State(TypedDict, total=False):
    question: str
    documents: list[Document]
    generation: str


@pytest.mark.parametrize("has_retriever", [True, False])
def test_a_graph_that_grades_documents_and_checks_its_answer(trace, llm, model, has_retriever):
    def retrieve(state):
        direct = [Document(text) for text in ALL]
        return {"documents": Shelf().invoke(state["question"]) if has_retriever else direct}

    def grade(state):
        verdicts = [llm.invoke(f"Relevant? {d.page_content}").content for d in state["documents"]]
        pairs = zip(state["documents"], verdicts, strict=True)
        return {"documents": [document for document, verdict in pairs if verdict == "yes"]}

    def generate(state):
        inputs = {"context": join(state["documents"]), "question": state["question"]}
        return {"generation": (PROMPT | llm).invoke(inputs).content}

    def check(state):
        llm.invoke(f"Is {state['generation']} supported by {ALL}?")

    model.say("yes", "no", "yes", ANSWER, "The answer is well supported.")
    graph = StateGraph(State).add_sequence([retrieve, grade, generate, check])
    graph.add_edge(START, "retrieve").compile().invoke({"question": QUESTION})
    assert said(trace.turn()) == (QUESTION, [FERRY, DOGS], ANSWER)


def test_a_question_under_an_unknown_name(trace, llm):
    app = (
        RunnableLambda(lambda form: form["frage"]) | chain(llm) | (lambda text: {"a": text, "n": 1})
    )
    app.invoke({"frage": QUESTION, "sprache": "en"})
    assert said(trace.turn()) == (QUESTION, ALL, ANSWER)


def test_a_batch_under_one_span(trace, llm, model):
    model.say(ANSWER, "On deck.")
    app = chain(llm, Shelf(by_query={QUESTION: [FERRY], "And my dog?": [DOGS]}))
    RunnableLambda(lambda batch: [app.invoke(each) for each in batch]).invoke(
        [QUESTION, "And my dog?"]
    )
    turns = trace.found()
    assert [said(turn) for turn in turns] == [
        (QUESTION, [FERRY], ANSWER),
        ("And my dog?", [DOGS], "On deck."),
    ]
    assert len({turn.id for turn in turns}) == len({turn.origin.span_id for turn in turns}) == 2


def test_an_http_root_and_the_client_instrumented_too(record, llm):
    trace = record(LangChainInstrumentor(), OpenAIInstrumentor())
    with trace.tracer.start_as_current_span("POST /ask", attributes={"user.id": "u7"}):
        chain(llm).invoke(QUESTION)
    turn = trace.turn()
    assert (said(turn), turn.origin.user) == ((QUESTION, ALL, ANSWER), "u7")
    assert {s.span_id: s.name for s in trace.spans()}[turn.origin.span_id] == "RunnableSequence"


def test_an_empty_retrieval(trace, llm, model):
    model.say("I don't know.")
    chain(llm, Shelf(texts=[])).invoke(QUESTION)
    assert said(trace.turn()) == (QUESTION, [], "I don't know.")


def test_a_chain_that_only_retrieves(trace):
    (Shelf() | join).invoke(QUESTION)
    assert trace.skip() == "no_answer"


def test_documents_that_never_reach_the_prompt(trace, llm):
    chain(llm, present=lambda _: "See the manual.").invoke(QUESTION)
    assert trace.skip() == "contexts_not_in_prompt"
    assert said(trace.turn(SpanMapping(check_prompt=False))) == (QUESTION, ALL, ANSWER)


def test_an_abandoned_stream(trace, llm):
    def read_one_piece(question):
        stream = llm.stream(f"{join(Shelf().invoke(question))}\n{question}")
        next(stream)
        stream.close()

    RunnableLambda(read_one_piece).invoke(QUESTION)
    assert trace.skip() == "abandoned_stream"


def test_a_model_that_fails(trace, llm, model):
    model.say(500)
    with pytest.raises(openai.InternalServerError):
        chain(llm).invoke(QUESTION)
    assert trace.skip() == "request_failed"


def test_a_fallback_after_a_failure(trace, llm, model):
    model.say(500, ANSWER)
    chain(llm.with_fallbacks([llm])).invoke(QUESTION)
    assert said(trace.turn()) == (QUESTION, ALL, ANSWER)


def test_too_many_documents_for_the_attribute_limit(trace, llm):
    chain(llm, Shelf(texts=[f"Rule {number} applies." for number in range(90)])).invoke(QUESTION)
    assert trace.skip() == "dropped_attributes"


def test_a_prompt_cut_by_the_length_limit(record, llm):
    trace = record(LangChainInstrumentor(), max_span_attribute_length=90)
    chain(llm).invoke(QUESTION)
    assert trace.skip() == "truncated_text"


@pytest.mark.parametrize(
    "switch", ["hide_inputs", "hide_outputs", "hide_input_text", "hide_retrieval_documents"]
)
def test_hidden_text(record, llm, switch):
    trace = record(LangChainInstrumentor(), config=TraceConfig(**{switch: True}))
    chain(llm).invoke(QUESTION)
    assert trace.skip() == "redacted"

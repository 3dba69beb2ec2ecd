"""Real LlamaIndex runs, traced by the real instrumentor, against a scripted model."""

import asyncio
import gc

import pytest
from llama_index.core import PromptHelper, get_response_synthesizer
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.chat_engine import (
    CondensePlusContextChatEngine,
    CondenseQuestionChatEngine,
    ContextChatEngine,
)
from llama_index.core.llms import ChatMessage, MockLLM
from llama_index.core.postprocessor import (
    LLMRerank,
    MetadataReplacementPostProcessor,
    SimilarityPostprocessor,
)
from llama_index.core.query_engine import (
    CitationQueryEngine,
    RetrieverQueryEngine,
    SubQuestionQueryEngine,
)
from llama_index.core.question_gen import LLMQuestionGenerator
from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import QueryEngineTool, RetrieverTool
from llama_index.llms.openai import OpenAI
from openinference.instrumentation import TraceConfig
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor

from spanjudge.evaluation import Turn
from support.recording import from_every_source, said

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

QUESTION = "When does the ferry leave?"
ANSWER = "It leaves at seven each morning."
FERRY = "The ferry leaves at 07:00 every day. Tickets are sold on board."
BIKES = "Bicycles travel free, and the café opens in May."
DOGS = "Dogs must stay on the outer deck during the crossing."
ALL = [FERRY, BIKES, DOGS]
HISTORY = [("user", "Is there a ferry?"), ("assistant", "There is.")]


class Shelf(BaseRetriever):
    def __init__(self, texts=ALL, by_query=None, **metadata):
        super().__init__()
        self.texts, self.by_query, self.metadata = texts, by_query, metadata

    def _retrieve(self, query_bundle):
        texts = (
            self.by_query[query_bundle.query_str.strip().removeprefix("input is ")]
            if self.by_query
            else self.texts
        )
        return [
            NodeWithScore(
                node=TextNode(
                    id_=text[:12],
                    text=text,
                    metadata={"file": f"{text[:3]}.md", "owner": "harbour office"} | self.metadata,
                    excluded_llm_metadata_keys=["owner", "window"],
                ),
                score=1 / rank,
            )
            for rank, text in enumerate(texts, 1)
        ]


@pytest.fixture
def llm(model):
    model.say(ANSWER)
    return OpenAI(model="gpt-4o-mini", api_base=model.url, api_key="none", max_retries=0)


@pytest.fixture
def trace(record):
    return record(LlamaIndexInstrumentor())


def engine(llm, retriever=None, **options):
    return RetrieverQueryEngine.from_args(retriever or Shelf(), llm=llm, **options)


async def read_async_stream(llm):
    return await (await engine(llm, streaming=True).aquery(QUESTION)).get_response()


@pytest.mark.parametrize(
    "run",
    [
        lambda llm: engine(llm).query(QUESTION),
        lambda llm: list(engine(llm, streaming=True).query(QUESTION).response_gen),
        lambda llm: asyncio.run(engine(llm).aquery(QUESTION)),
        lambda llm: asyncio.run(read_async_stream(llm)),
    ],
    ids=["query", "stream", "aquery", "astream"],
)
def test_a_query_engine(trace, llm, run):
    run(llm)
    turn = trace.turn()
    assert (said(turn), turn.history, turn.retrievals) == ((QUESTION, ALL, ANSWER), (), ())
    assert [context.header for context in turn.contexts] == [
        "file: The.md",
        "file: Bic.md",
        "file: Dog.md",
    ]
    by_id = {span.span_id: span for span in trace.spans()}
    assert by_id[turn.origin.span_id].parent_id is None
    assert "llm.output_messages.0.message.role" in by_id[turn.origin.answer_span_id].attributes


def test_a_completion_model(trace):
    engine(
        MockLLM(max_tokens=2), node_postprocessors=[SimilarityPostprocessor(similarity_cutoff=0.9)]
    ).query(QUESTION)
    assert said(trace.turn()) == (QUESTION, [FERRY], "text text")


@pytest.mark.parametrize(("cutoff", "kept"), [(0.4, [FERRY, BIKES]), (2, [])])
def test_a_filter(trace, llm, cutoff, kept):
    filters = [SimilarityPostprocessor(similarity_cutoff=cutoff)]
    engine(llm, node_postprocessors=filters).query(QUESTION)
    assert said(trace.turn()) == (QUESTION, kept, ANSWER if kept else "Empty Response")


def test_an_empty_retrieval(trace, llm):
    engine(llm, Shelf([])).query(QUESTION)
    assert said(trace.turn()) == (QUESTION, [], "Empty Response")


@pytest.mark.parametrize("streaming", [False, True])
def test_a_model_as_reranker(trace, llm, model, streaming):
    model.say("Doc: 3, Relevance: 9\nDoc: 1, Relevance: 7", ANSWER)
    rerank = [LLMRerank(llm=llm, top_n=2)]
    str(engine(llm, node_postprocessors=rerank, streaming=streaming).query(QUESTION))
    assert said(trace.turn()) == (QUESTION, [DOGS, FERRY], ANSWER)


def test_fusion(trace, llm, model):
    model.say("ferry times", ANSWER)
    shelves = [Shelf(by_query={QUESTION: [FERRY], "ferry times": [FERRY, DOGS]}), Shelf(ALL[:2])]
    fusion = QueryFusionRetriever(shelves, llm, num_queries=2, similarity_top_k=2, use_async=False)
    response = engine(llm, fusion).query(QUESTION)
    turn = trace.turn()
    assert said(turn) == (QUESTION, [node.text for node in response.source_nodes], ANSWER)
    assert [context.position for context in turn.contexts] == [0, 1]


@pytest.mark.parametrize("mode", ["refine", "accumulate", "simple_summarize", "tree_summarize"])
def test_response_modes(trace, llm, model, mode):
    model.say(*[f"This is draft number {number}." for number in range(3)])
    response = engine(llm, response_mode=mode).query(QUESTION)
    assert said(trace.turn()) == (QUESTION, ALL, str(response))


@pytest.mark.parametrize("mode", ["compact", "tree_summarize"])
def test_a_document_spread_over_several_calls(trace, llm, model, mode):
    long = " ".join(f"Sailing {number} calls at pier {number * 7}." for number in range(200))
    model.say(*[f"This is draft number {number}." for number in range(40)])
    helper = PromptHelper(context_window=900, num_output=50)
    synthesizer = get_response_synthesizer(llm, helper, response_mode=mode)
    response = RetrieverQueryEngine(Shelf([long, DOGS]), synthesizer).query(QUESTION)
    assert len(model.requests) > 2
    assert said(trace.turn()) == (QUESTION, [long, DOGS], str(response))


def test_a_sentence_window(trace, llm):
    shelf = Shelf(["Tickets are sold on board."], window=FERRY)
    widen = [MetadataReplacementPostProcessor(target_metadata_key="window")]
    engine(llm, shelf, node_postprocessors=widen).query(QUESTION)
    (context,) = trace.turn().contexts
    assert context.seen == f"file: Tic.md\n{FERRY}"


def test_citations(trace, llm):
    CitationQueryEngine(Shelf(), llm=llm).query(QUESTION)
    assert said(trace.turn()) == (QUESTION, ALL, ANSWER)


def test_sub_questions(trace, llm, model):
    plan = ", ".join(f'{{"sub_question": "{q}", "tool_name": "kb"}}' for q in ("Times?", "Dogs?"))
    model.say(f'```json\n{{"items": [{plan}]}}\n```', "At seven daily.", "On the deck.", ANSWER)
    inner = engine(llm, Shelf(by_query={"Times?": [FERRY], "Dogs?": [DOGS]}))
    SubQuestionQueryEngine.from_defaults(
        [QueryEngineTool.from_defaults(inner, name="kb")],
        llm=llm,
        question_gen=LLMQuestionGenerator.from_defaults(llm),
        use_async=False,
        verbose=False,
    ).query(QUESTION)
    turn = trace.turn()
    assert (said(turn), turn.query) == ((QUESTION, [FERRY, DOGS], ANSWER), None)


@pytest.mark.parametrize("how", ["chat", "stream_chat", "achat"])
@pytest.mark.parametrize("kind", ["context", "condense_plus_context", "condense_question"])
def test_chat_engines(trace, llm, model, kind, how):
    history = [ChatMessage(role=role, content=content) for role, content in HISTORY]
    options = {"llm": llm, "chat_history": history}
    if kind == "context":
        chat = ContextChatEngine.from_defaults(Shelf(), **options)
    elif kind == "condense_plus_context":
        chat = CondensePlusContextChatEngine.from_defaults(Shelf(), **options)
    else:
        inner = engine(llm, streaming=how == "stream_chat")
        chat = CondenseQuestionChatEngine.from_defaults(inner, **options)
    model.say(*[QUESTION] * (kind != "context"), ANSWER)
    response = getattr(chat, how)("And when?")
    if how == "achat":
        asyncio.run(response)
    elif how == "stream_chat":
        list(response.response_gen)
    # A thread that saves the history may leave a trace of its own.
    (turn,) = [item for item in trace.found() if isinstance(item, Turn)]
    assert said(turn) == ("And when?", ALL, ANSWER)
    assert turn.query == (None if kind == "context" else QUESTION)
    assert [(message.role, message.content) for message in turn.history] == HISTORY


@pytest.mark.parametrize("kind", ["retriever", "query_engine", "react"])
async def test_agents(trace, llm, model, kind):
    shelf = Shelf(by_query={"times": [FERRY], "dogs": [DOGS]})
    tool = RetrieverTool.from_defaults(shelf, name="kb")
    times, dogs = (("kb", {"input": query}) for query in shelf.by_query)
    model.say(times, dogs, ANSWER)
    if kind == "query_engine":
        tool = QueryEngineTool.from_defaults(engine(llm, shelf), name="kb")
        model.say(times, "At seven daily.", dogs, "On the deck.", ANSWER)
    elif kind == "react":
        step = 'Thought: I will search.\nAction: kb\nAction Input: {{"input": "{}"}}'
        model.say(*map(step.format, shelf.by_query), f"Thought: I know.\nAnswer: {ANSWER}")
    await (ReActAgent if kind == "react" else FunctionAgent)(tools=[tool], llm=llm).run(QUESTION)
    await asyncio.sleep(0.05)
    turn = trace.turn()
    assert (said(turn), turn.history) == ((QUESTION, [FERRY, DOGS], ANSWER), ())


@pytest.mark.parametrize("streaming", [False, True])
def test_the_client_instrumented_too(record, llm, streaming):
    trace = record(LlamaIndexInstrumentor(), OpenAIInstrumentor())
    str(engine(llm, streaming=streaming).query(QUESTION))
    turns = [item for item in trace.found() if isinstance(item, Turn)]
    assert [said(turn) for turn in turns] == [(QUESTION, ALL, ANSWER)]


def test_a_root_that_never_arrives(trace, llm):
    engine(llm).query(QUESTION)
    spans = trace.spans()
    (turn,) = from_every_source([span for span in spans if span.parent_id])
    assert said(turn) == (QUESTION, ALL, ANSWER)
    assert turn.origin.answer_span_id == trace.turn().origin.answer_span_id


def test_two_queries_under_an_http_root(trace, llm, model):
    model.say(ANSWER, "On deck.")
    app = engine(llm, Shelf(by_query={QUESTION: [FERRY], "Dogs?": [DOGS]}))
    with trace.tracer.start_as_current_span("GET /socket"):
        app.query(QUESTION), app.query("Dogs?")
    assert [said(turn) for turn in trace.found()] == [
        (QUESTION, [FERRY], ANSWER),
        ("Dogs?", [DOGS], "On deck."),
    ]


def test_an_abandoned_stream(trace, llm):
    stream = engine(llm, streaming=True).query(QUESTION).response_gen
    next(stream)
    stream.close()
    gc.collect()
    assert trace.skip() == "abandoned_stream"


def test_too_many_documents_for_the_attribute_limit(trace, llm):
    engine(llm, Shelf([f"Rule {number} applies." for number in range(50)])).query(QUESTION)
    assert trace.skip() == "dropped_attributes"


@pytest.mark.parametrize(
    "switch", ["hide_inputs", "hide_outputs", "hide_input_text", "hide_retrieval_documents"]
)
def test_hidden_text(record, llm, switch):
    trace = record(LlamaIndexInstrumentor(), config=TraceConfig(**{switch: True}))
    engine(llm).query(QUESTION)
    assert trace.skip() == "redacted"

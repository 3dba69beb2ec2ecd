"""Spans that an app writes itself: OpenInference, GenAI, and those that need a mapping."""

import html
import itertools
import json
import textwrap
from dataclasses import replace
from pathlib import Path

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openinference.instrumentation.openai import OpenAIInstrumentor
from pydantic import ValidationError

from spanjudge.evaluation import Turn
from spanjudge.evaluation.extraction import SkippedTrace, SpanMapping, extract_turns
from spanjudge.evaluation.extraction.skips import REASONS
from spanjudge.evaluation.spans import Span
from support.recording import from_every_source, said

KIND = "openinference.span.kind"
QUESTION = "When does the ferry leave?"
ANSWER = "It leaves at seven each morning."
FERRY = "The ferry leaves at 07:00 every day. Tickets are sold on board & cost <5 €."
BIKES = 'Bicycles travel free,\n\tand the "Café Skua" opens in May. See C:\\notes.'
DOGS = "Dogs must stay on the outer deck during the crossing."
ALL = [FERRY, BIKES, DOGS]
clock = itertools.count(1_700_000_000)


def span(name, attributes, *children, **fields):
    """The span and those below it. Siblings run in the order in which they are written."""
    start = min([next(clock), *(child[0].start - 0.001 for child in children)])
    own = Span("a" * 32, f"{next(clock):016x}", None, name, start, next(clock), "OK", attributes)
    below = [replace(each, parent_id=each.parent_id or own.span_id) for c in children for each in c]
    return [replace(own, **fields), *below]


def request(*children, question=QUESTION, answer=ANSWER, more=None, **fields):
    attributes = {KIND: "CHAIN", "input.value": question, "output.value": answer} | (more or {})
    return span("ask", {k: v for k, v in attributes.items() if v is not None}, *children, **fields)


def listed(prefix, texts, metadata=None):
    attributes = {f"{prefix}.{i}.document.content": text for i, text in enumerate(texts)}
    for index, each in enumerate(metadata or []):
        attributes[f"{prefix}.{index}.document.metadata"] = json.dumps(each)
    return attributes


def search(texts=ALL, query=QUESTION, metadata=None, **fields):
    attributes = {KIND: "RETRIEVER", "input.value": query}
    return span("search", attributes | listed("retrieval.documents", texts, metadata), **fields)


def rerank(texts):
    given = listed("reranker.input_documents", ALL)
    return span("rerank", {KIND: "RERANKER"} | given | listed("reranker.output_documents", texts))


def call(context=FERRY + BIKES + DOGS, question=QUESTION, answer=ANSWER, history=(), **fields):
    attributes = {KIND: "LLM", "llm.output_messages.0.message.content": answer}
    messages = [("system", context), *history, ("user", question)] if context is not None else []
    for index, (role, content) in enumerate(messages):
        attributes[f"llm.input_messages.{index}.message.role"] = role
        attributes[f"llm.input_messages.{index}.message.content"] = content
    return span("model", attributes, **fields)


def turn_of(spans, mapping=None):
    (turn,) = from_every_source(spans, mapping)
    assert isinstance(turn, Turn), turn
    return turn


def seen(texts, prompt, metadata=None, question=QUESTION):
    spans = request(search(texts, metadata=metadata), call(prompt, question), question=question)
    return [context.seen for context in turn_of(spans).contexts]


@pytest.mark.parametrize(
    "present",
    [
        "".join,
        repr,
        ascii,
        json.dumps,
        lambda texts: json.dumps(json.dumps(texts)),
        lambda texts: html.escape("<p>".join(texts)),
        lambda texts: textwrap.indent(textwrap.fill(" ".join(texts).upper(), 30), "> "),
    ],
)
def test_escaping_and_wrapping_do_not_hide_a_document(present):
    assert seen([*ALL, "Cars are not carried."], present(ALL)) == ALL


@pytest.mark.parametrize(
    ("texts", "prompt", "expected"),
    [
        ([FERRY], FERRY[:46] + "...", ["The ferry leaves at 07:00 every day. Tickets"]),
        (
            ["One. Only two boats run in deep winter. Three."],
            "Only two boats run in deep winter.",
            ["Only two boats run in deep winter."],
        ),
        ([f"{FERRY} {BIKES} {DOGS}"], f"{FERRY}\n{DOGS}", [f"{FERRY} … {DOGS}"]),
        ([f"{FERRY} {BIKES}", f"{BIKES} {DOGS}"], f"{BIKES} {DOGS}", [f"{BIKES} {DOGS}"]),
        ([DOGS, DOGS.replace("crossing", "night")], DOGS, [DOGS]),
        ([DOGS, f"{DOGS} Cats too."], f"{DOGS} Cats too.", [f"{DOGS} Cats too."]),
        ([DOGS, DOGS], DOGS, [DOGS]),
        ([DOGS, DOGS], DOGS + DOGS, [DOGS, DOGS]),
        (["art", "Pier 4", DOGS], f"Departures: Pier 4. {DOGS}", ["Pier 4", DOGS]),
        (
            ["渡轮每天早上七点从四号码头出发，船票在船上出售。自行车可以免费携带。"],
            "资料：渡轮每天早上七点从四号码头出发，船票在船上出售。",
            ["渡轮每天早上七点从四号码头出发，船票在船上出售。"],
        ),
    ],
    ids=[
        "cut",
        "sentence",
        "gap",
        "overlap",
        "near copy",
        "inside",
        "once",
        "twice",
        "short",
        "Chinese",
    ],
)
def test_only_what_the_prompt_holds_is_a_context(texts, prompt, expected):
    assert seen(texts, prompt) == expected


def test_cut_documents_do_not_take_each_others_words():
    texts = [
        f"{DOGS} Then they may rest.",
        f"{FERRY} {DOGS}",
        f"{DOGS[:30]} lower stairs at night.",
    ]
    assert seen(texts, f"{DOGS}\n{FERRY}") == [DOGS, FERRY]


def test_the_question_and_titles_are_not_mistaken_for_a_dropped_document():
    question, title = "Can I bring my bicycle on the morning ferry?", "Harbour rules for passengers"
    texts = [f"{question} Yes, for free.", f"{title}\nCars are not carried.", DOGS]
    metadata = [{}, {}, {"title": title}]
    assert seen(texts, f"# {title}\n{DOGS}", metadata, question) == [f"title: {title}\n{DOGS}"]


def test_metadata_counts_only_where_the_model_saw_it():
    metadata = [{"url": "x.example/a", "page": 1, "year": 2031, "owner": "Ines"}, {"page": 2}]
    prompt = f"[1] {FERRY} (x.example/a, 2031)\n[2] Page 2: {DOGS}"
    assert seen([FERRY, DOGS], prompt, metadata) == [
        f"url: x.example/a\nyear: 2031\n{FERRY}",
        f"page: 2\n{DOGS}",
    ]


def test_an_earlier_answer_that_quotes_a_dropped_document():
    history = [("user", "Dogs?"), ("assistant", DOGS)]
    turn = turn_of(request(search(), call(FERRY, history=history)))
    assert said(turn) == (QUESTION, [FERRY], ANSWER)
    assert [(message.role, message.content) for message in turn.history] == history


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.permutations(range(8)), st.integers(1, 8), st.sampled_from(["", "\n", "\n[doc] "]))
def test_any_choice_of_overlapping_chunks_is_found_in_order(order, count, separator):
    sentences = [f"Sailing number {n} calls at the pier of island {n * 37}." for n in range(25)]
    chunks = [" ".join(sentences[start : start + 4]) for start in range(0, 24, 3)]
    kept = [chunks[index] for index in order[:count]]
    assert seen(chunks, separator.join(kept)) == kept


@pytest.mark.parametrize("model_span", ["prompt", "no prompt", "none"])
def test_a_reranker_names_the_documents(model_span):
    steps = [search(), rerank([DOGS, FERRY])]
    steps += {"prompt": [call(DOGS + FERRY)], "no prompt": [call(None)], "none": []}[model_span]
    turn = turn_of(request(*steps))
    assert said(turn) == (QUESTION, [DOGS, FERRY], ANSWER)
    reranker = steps[1][0].span_id
    assert [(c.span_id, c.position) for c in turn.contexts] == [(reranker, 0), (reranker, 1)]
    assert [len(each) for each in turn.retrievals] == [3, 2]


def test_a_step_that_returns_an_unrelated_empty_list_is_no_filter():
    steps = [
        search(),
        span("violations", {KIND: "CHAIN", "input.value": ANSWER, "output.value": "[]"}),
    ]
    assert said(turn_of(request(*steps))) == (QUESTION, ALL, ANSWER)


def test_declared_history_version_and_environment():
    history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    more = {"spanjudge.history": json.dumps(history), "tag.tags": '["beta"]'}
    more |= {"service.version": "3.1", "deployment.environment.name": "staging"}
    turn = turn_of(request(search(), call(), more=more))
    assert [message.model_dump() for message in turn.history] == history
    assert (turn.origin.app_version, turn.origin.environment) == ("3.1", "staging")
    assert turn.tags == ("beta",)
    assert "Hello" not in str(turn.origin.attributes)


def exchange(question, text, answer, **options):
    return [search([text], question), call(text, question, answer, **options)]


@pytest.mark.parametrize(
    ("shape", "root"),
    [
        *itertools.product(
            ["requests", "flat", "interleaved", "chat"], ["http", "missing", "session", "titled"]
        ),
        ("chat", "first and last"),
    ],
)
def test_several_turns_in_one_trace(shape, root):
    expected = [(QUESTION, [FERRY], ANSWER), ("And my dog?", [DOGS], "On deck.")]
    if shape == "requests":
        steps = [request(*exchange(q, t, a), question=q, answer=a) for q, (t,), a in expected]
    elif shape == "interleaved":
        steps = [search(t, q) for q, t, _ in expected] + [call(t, q, a) for q, (t,), a in expected]
    else:
        history = [("user", QUESTION), ("assistant", ANSWER)] if shape == "chat" else []
        steps = exchange(QUESTION, FERRY, ANSWER)
        steps += exchange("And my dog?", DOGS, "On deck.", history=history)
    question, answer = {
        "titled": ("Nightly batch", "2 done"),
        "first and last": (QUESTION, "On deck."),
    }.get(root, (None, None))
    spans = request(*steps, question=question, answer=answer)
    if root == "http":
        spans = span("GET /socket", {"http.route": "/socket"}, *steps)
    turns = from_every_source(spans[root == "missing" :])
    assert [said(turn) for turn in turns] == expected
    assert len({turn.id for turn in turns}) == len({turn.origin.span_id for turn in turns}) == 2


def test_a_session_that_holds_one_request():
    inner = request(search())
    turn = turn_of(request(inner, question=None, answer=None))
    assert (said(turn), turn.origin.span_id) == ((QUESTION, ALL, ANSWER), inner[0].span_id)


def test_siblings_that_are_not_the_question():
    steps = [request(question="session-41", answer="loaded"), *exchange("Any dogs?", DOGS, "Yes.")]
    steps += [search(), call("Be brief.", f"{FERRY}\nQuestion: {QUESTION}")]
    assert said(turn_of(span("POST /ask", {}, *steps))) == (QUESTION, [FERRY], ANSWER)


def test_a_graders_score_does_not_bring_its_document_into_the_turn():
    steps = [search(), call(DOGS, answer="5"), call(FERRY, answer="9"), call(FERRY)]
    assert said(turn_of(request(*steps))) == (QUESTION, [FERRY], ANSWER)


def test_an_apps_own_cut_at_a_round_length_is_no_damage():
    (text,) = seen([LONG], LONG[:1000])
    assert text.startswith(LONG[:990])
    assert LONG[:1001].startswith(text)


def test_one_failed_request_does_not_cost_its_neighbour():
    failed = request(search(), call(answer="", status="ERROR"), answer=None, status="ERROR")
    skipped, turn = from_every_source(span("batch", {}, failed, request(search(), call())))
    assert (skipped.code, said(turn)) == ("request_failed", (QUESTION, ALL, ANSWER))


def test_a_request_that_searches_again_is_one_turn():
    steps = exchange(QUESTION, DOGS, "I need the timetable.")
    steps += [search([FERRY], "ferry timetable"), call(FERRY)]
    assert said(turn_of(request(*steps))) == (QUESTION, [FERRY], ANSWER)


def test_a_title_written_after_a_streamed_answer():
    steps = [search(), call(), call("Give this chat a title.", ANSWER, "Ferry times")]
    turn = turn_of(request(*steps, answer="<generator object stream at 0x7f>"))
    assert said(turn) == (QUESTION, ALL, ANSWER)


def test_a_question_inside_a_template_with_no_root():
    steps = [search(), call("Be brief.", f"Context: {FERRY}\nQuestion: {QUESTION}")]
    assert said(turn_of(span("POST /ask", {}, *steps))) == (QUESTION, [FERRY], ANSWER)


@pytest.mark.parametrize("spelling", [json.dumps, lambda value: value], ids=["JSON", "structured"])
@pytest.mark.parametrize("in_event", [False, True])
@pytest.mark.parametrize("has_agent", [False, True])
def test_genai_spans(spelling, in_event, has_agent):
    def message(role, *parts):
        return {"role": role, "parts": [{"type": kind, "content": text} for kind, text in parts]}

    talk = [message("user", ("text", "Hello")), message("assistant", ("text", "Hi"))]
    talk.append(message("user", ("text", QUESTION)))
    reply = [message("assistant", ("reasoning", "Let me see."), ("text", ANSWER))]
    content = {"gen_ai.input.messages": spelling(talk), "gen_ai.output.messages": spelling(reply)}
    prompt = content | {"gen_ai.system_instructions": spelling([{"type": "text", "content": DOGS}])}
    chat = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "m",
        "gen_ai.conversation.id": "c",
    }
    event = {"name": "gen_ai.client.inference.operation.details", "attributes": prompt}
    documents = [{"id": index, "score": 0.5, "content": text} for index, text in enumerate(ALL)]
    retrieval = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.query.text": QUESTION}
    steps = [span("retrieval", retrieval | {"gen_ai.retrieval.documents": spelling(documents)})]
    steps.append(span("chat", chat, events=[event]) if in_event else span("chat", chat | prompt))
    top = {"gen_ai.operation.name": "invoke_agent"} | content if has_agent else {}
    turn = turn_of(span("top", top, *steps))
    assert said(turn) == (QUESTION, [DOGS], ANSWER)
    assert [message.content for message in turn.history] == ["Hello", "Hi"]
    assert (turn.contexts[0].id, turn.origin.model, turn.origin.session) == ("2", "m", "c")


def test_older_genai_attributes():
    chat = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": f"{DOGS}\n{QUESTION}"}
    steps = [search(), span("chat", chat | {"gen_ai.completion.0.content": ANSWER})]
    assert said(turn_of(span("top", {}, *steps))) == (QUESTION, [DOGS], ANSWER)


def test_a_mapping():
    hits = json.dumps({"hits": [{"body": text, "id": 7} for text in ALL]})
    steps = [span("db.lookup", {"app.result": hits}), call(DOGS)]
    steps.append(span("shadow", {}, search([FERRY]), call(FERRY, answer="Something else.")))
    spans = span(
        "handle", {"app.request": json.dumps({"form": [QUESTION]}), "app.said": ANSWER}, *steps
    )
    mapping = SpanMapping(
        request_spans=["handle"],
        retrieval_spans=["db.*"],
        ignore_spans=["shadow"],
        question="app.request.form.0",
        answer="app.said",
        documents="app.result.hits",
        document_text="body",
    )
    turn = turn_of(spans, mapping)
    assert said(turn) == (QUESTION, [DOGS], ANSWER)
    assert (turn.contexts[0].position, turn.origin.attributes) == (None, {})
    with pytest.raises(ValidationError, match="questoin"):
        SpanMapping(questoin="x")


def genai_search(**more):
    return span("retrieval", {"gen_ai.operation.name": "retrieval"} | more)


LONG = " ".join(f"Sailing {number} calls at pier {number * 7}." for number in range(99))
IDS_ONLY = {"gen_ai.retrieval.documents": '[{"id": "d1", "score": 1}]'}


@pytest.mark.parametrize(
    ("code", "build"),
    [
        ("no_ai_spans", lambda: span("GET /", {"http.route": "/"})),
        ("no_retrieval", lambda: request(call())),
        ("no_answer", lambda: request(search(), answer=None)),
        ("no_question", lambda: request(search(query=""), call(None), question=None)),
        ("no_document_text", lambda: request(genai_search(**IDS_ONLY), call())),
        ("no_document_text", lambda: request(genai_search(), call())),
        ("no_document_text", lambda: request(search([]), call(LONG))),
        ("contexts_not_in_prompt", lambda: request(search(), call("Be brief."))),
        (
            "truncated_text",
            lambda: request(search([LONG[:900], LONG[900:1800]]), call(LONG[:1024])),
        ),
        ("redacted", lambda: request(search(["__REDACTED__"]), call())),
        ("abandoned_stream", lambda: request(search(), call(), more={"spanjudge.abandoned": True})),
        ("request_failed", lambda: request(search(), call(), status="ERROR")),
        (
            "request_failed",
            lambda: request(search(), call(answer="", status="ERROR"), answer="Oops"),
        ),
        (
            "unreadable",
            lambda: request(search(metadata=[json.loads('{"a":' * 99 + "1" + "}" * 99)])),
        ),
    ],
)
def test_skips_give_a_cause_and_no_user_text(code, build):
    assert extract_turns(build()) == [SkippedTrace("a" * 32, code, REASONS[code])]


def test_every_skip_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "turns.md").read_text()
    assert [code for code in REASONS if f"`{code}`" not in page] == []


@pytest.mark.parametrize("kind_first", [True, False])
@pytest.mark.parametrize("count", [20, 32, 50, 200])
def test_the_attribute_limit_is_recognised_from_any_source(record, kind_first, count):
    trace, texts = record(), [f"Rule {number} applies." for number in range(count)]
    own, documents = {KIND: "RETRIEVER", "input.value": QUESTION}, {}
    for index, text in enumerate(texts):
        fields = {"id": "d", "content": text, "score": 1.0, "metadata": '{"a": 1, "b": 2}'}
        documents |= {f"retrieval.documents.{index}.document.{k}": v for k, v in fields.items()}
    with trace.tracer.start_as_current_span("ask", attributes=request()[0].attributes):
        attributes = own | documents if kind_first else documents | own
        trace.tracer.start_span("search", attributes=attributes).end()
    if count == 20:
        assert said(trace.turn()) == (QUESTION, texts, ANSWER)
    else:
        assert trace.skip() == "dropped_attributes"


@pytest.mark.parametrize("ending", ["read", "abandoned", "long chat"])
def test_the_openai_client(record, model, ending):
    trace = record(OpenAIInstrumentor())
    model.say(ANSWER)
    history = [{"role": role, "content": "Hello"} for role in ("user", "assistant")]
    history *= 40 if ending == "long chat" else 1
    messages = [
        {"role": "system", "content": DOGS},
        *history,
        {"role": "user", "content": QUESTION},
    ]
    with trace.tracer.start_as_current_span("POST /ask"):
        trace.tracer.start_span("search", attributes=search()[0].attributes).end()
        client = openai.OpenAI(base_url=model.url, api_key="none")
        with client.chat.completions.create(model="m", messages=messages, stream=True) as stream:
            list(itertools.islice(stream, 1 if ending == "abandoned" else None))
    if ending == "read":
        assert said(trace.turn()) == (QUESTION, [DOGS], ANSWER)
    else:
        assert trace.skip() == (
            "abandoned_stream" if ending == "abandoned" else "dropped_attributes"
        )


def test_deep_wide_and_circular_traces():
    top, *inner = request(search(), call())
    links = [
        replace(top, span_id=f"{n:016x}", parent_id=f"{n - 1:016x}", attributes={KIND: "CHAIN"})
        for n in range(1, 5000)
    ]
    inner = [replace(each, parent_id=links[-1].span_id) for each in inner]
    for parent in (None, links[-1].span_id):
        spans = [replace(top, span_id="0" * 16, parent_id=parent), *links, *inner]
        assert [said(turn) for turn in extract_turns(spans)] == [(QUESTION, ALL, ANSWER)]
    steps = [step for n in range(500) for step in exchange(f"Pier {n}?", DOGS, f"At {n} past.")]
    assert len(extract_turns(span("batch", {}, *steps))) == 500
    crowd = [replace(top, span_id=f"{number:016x}") for number in range(20_001)]
    assert extract_turns(crowd)[0].code == "too_many_spans"


KEYS = st.sampled_from(
    ["0", "role", "content", "parts", "type", "message", "messages", "data", "document", "metadata"]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.text(st.characters(), max_size=5)
    | st.sampled_from(
        [*ALL, QUESTION, "user", "tool", "LLM", "CHAIN", "RETRIEVER", "\ud83d\0", "["]
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
SAMPLE = request(search(metadata=[{"a": "b"}]), rerank([DOGS]), call(), search(), call())
NAMES = sorted({name for each in SAMPLE for name in each.attributes})
NAMES += ["metadata", "tag.tags", "session.id", "spanjudge.history", "retrieval.documents"]
NAMES += ["gen_ai.input.messages", "gen_ai.system_instructions", "llm.input_messages"]
PLACES = st.integers(0, len(SAMPLE) - 1)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(
        st.tuples(PLACES, st.sampled_from(NAMES), VALUES | VALUES.map(json.dumps)), max_size=6
    ),
    st.lists(st.tuples(PLACES, PLACES, st.floats(-1e12, 1e12)), max_size=2),
    st.sets(PLACES, max_size=3),
)
def test_strange_spans_give_a_storable_turn_or_a_known_reason(edits, moves, lost):
    spans = [replace(each, attributes=dict(each.attributes)) for each in SAMPLE]
    for place, name, value in edits:
        spans[place].attributes[name] = value
    for place, parent, start in moves:
        spans[place] = replace(spans[place], parent_id=spans[parent].span_id, start=start)
    found = extract_turns(each for place, each in enumerate(spans) if place not in lost)
    assert found
    for item in found:
        if isinstance(item, Turn):
            assert "\\u0000" not in item.model_dump_json()
        else:
            assert item.code != "unreadable"

"""Puts each request's question, history, contexts and answer together."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..spans import Span
from ..turn import Message, Turn
from .attributes import follow, nested
from .contexts import candidates, each_retrieval, seen_contexts
from .damage import check_lengths, check_redaction, check_spans
from .mapping import SpanMapping
from .matching import find_documents, holds, letters
from .messages import Said, read_messages
from .origins import describe
from .payloads import answer_in, conversation_in, question_in, strings_in
from .requests import Request, find_requests, is_verdict, reply_of
from .skips import MAX_SPANS, Skip, SkippedTrace
from .steps import Kind, Step, read_steps

_log = logging.getLogger(__name__)
_REACT_THOUGHT = re.compile(r"\AThought:.*?^(Final )?Answer:\s*", re.DOTALL | re.MULTILINE)


def extract_turns(
    spans: Iterable[Span], mapping: SpanMapping | None = None
) -> list[Turn | SkippedTrace]:
    """The turns in spans of any number of traces, in any order. Each trace gives at least one item.

    Traces come out in the order of their first span, and the turns of a trace in order of time.
    """
    traces: dict[str, dict[str, Span]] = defaultdict(dict)
    for span in spans:
        traces[span.trace_id].setdefault(span.span_id, span)
    mapping = mapping or SpanMapping()
    found: list[Turn | SkippedTrace] = []
    for trace_id, trace in traces.items():
        try:
            found += _read_trace(trace_id, trace, mapping)
        except Exception as error:  # One trace must not cost a worker the rest of its batch.
            _log.warning("Trace %s is unreadable: %s", trace_id, type(error).__name__)
            _log.debug("The cause:", exc_info=True)
            found.append(Skip("unreadable").of(trace_id))
    return found


def _read_trace(
    trace_id: str, spans: dict[str, Span], mapping: SpanMapping
) -> list[Turn | SkippedTrace]:
    if len(spans) > MAX_SPANS:
        return [Skip("too_many_spans").of(trace_id)]
    requests = find_requests(read_steps(spans, mapping))
    found: list[Turn | SkippedTrace] = []
    for request in requests:
        try:
            found.append(_read_turn(request, spans, mapping, is_alone=len(requests) == 1))
        except Skip as skip:
            found.append(skip.of(trace_id))
    return found or [Skip("no_ai_spans").of(trace_id)]


def _read_turn(
    request: Request, spans: dict[str, Span], mapping: SpanMapping, *, is_alone: bool
) -> Turn:
    root = request.root
    returned = answer_in(_mapped(request, mapping.answer)) or (root.answer if root else None)
    generation = _generation(request, returned)
    check_spans(request, generation)
    if not request.retrievals:
        raise Skip("no_retrieval")
    answer = returned or (generation and _REACT_THOUGHT.sub("", reply_of(generation) or ""))
    if generation is None and answer and _only_lists_documents(request, answer):
        answer = None
    question = question_in(_mapped(request, mapping.question)) or _question(request, generation)
    check_redaction([question, answer])
    if not answer:
        check_redaction(call.output for call in request.calls)
        raise Skip("no_answer")
    if not question:
        raise Skip("no_question")
    prompt = [said.text for said in generation.messages] if generation else []
    check_lengths(request, [question, answer, *prompt, *(d.text for d in candidates(request))])
    contexts = seen_contexts(request, generation, question, answer)
    history = _history(request, generation, question)
    check_redaction(message.content for message in history)
    retrievals = each_retrieval(request)
    as_retrieved = [[context.text for context in each] for each in retrievals]
    top = request.top_of(generation or request.tops[-1])
    origin, tags = describe(top, generation, request.steps, spans)
    return Turn(
        id=origin.trace_id if is_alone else f"{origin.trace_id}-{origin.answer_span_id}",
        question=question,
        contexts=contexts,
        answer=answer,
        history=history,
        query=_rewritten(request, question, is_follow_up=bool(history)),
        retrievals=() if as_retrieved == [[context.text for context in contexts]] else retrievals,
        tags=tags,
        origin=origin,
    )


def _mapped(request: Request, path: str | None) -> object:
    values = (follow(step.attributes, path) for step in request.steps) if path else ()
    return next((value for value in values if value is not None), None)


def _generation(request: Request, returned: str | None) -> Step | None:
    """The call that wrote the answer. Graders, guards and title writers may run after it."""
    replies = [(call, reply_of(call) or "") for call in reversed(request.replies)]
    if len(replies) > 1 and returned:
        wanted = letters(returned)
        for call, reply in replies:
            if letters(reply) == wanted:
                return call
        for call, reply in replies:
            if holds(reply, returned) or (holds(returned, reply) and not is_verdict(reply)):
                return call
    calls = [call for call, reply in replies if not is_verdict(reply)]
    if len(calls) > 1:
        documents, query = candidates(request), _query(request)
        for call in calls:
            texts = [said.text for said in call.prompt if said.role != "assistant"]
            if holds(call.asked or "", query or "") or find_documents(documents, texts):
                return call
    if calls or replies:
        return calls[0] if calls else replies[0][0]
    # The app may have recorded the prompt and left the answer to the request.
    last = request.calls[-1] if request.calls and request.retrievals else None
    is_after = last and last.span.start >= request.retrievals[0].span.start
    return last if last and is_after and not last.calls_tool else None


def _only_lists_documents(request: Request, answer: str) -> bool:
    """Whether a chain that called no model returned its documents for a later one to use."""
    documents = candidates(request)
    return len(documents) > 1 and all(holds(answer, document.text) for document in documents)


def _query(request: Request) -> str | None:
    return next(filter(None, (step.question for step in request.retrievals)), None)


def _rewritten(request: Request, question: str, *, is_follow_up: bool) -> str | None:
    """The app's one search query, if it stands in for the question and is not an agent's step."""
    queries = {step.question for step in request.searches}
    query = queries.pop() if len(queries) == 1 else None
    if not query or letters(query) == letters(question):
        return None
    return query if is_follow_up or not request.searches[0].tool_depth else None


def _question(request: Request, generation: Step | None) -> str | None:
    """From the outermost span that took it; else as a model or the retriever was asked it."""
    search, opening = request.retrievals[0], request.tops[0]
    around = set(_ancestors(search)) & set(request.steps)
    holders = [step for step in _ancestors(generation) if step in around][::-1]
    for step in filter(None, [request.root, *holders]):
        if step.kind is Kind.CHAIN and step.question:
            return step.question
    # Without the root, the first step's input is the question only if the rest made use of it.
    queries = [step.question for step in request.retrievals if step.question]
    used = [*queries, *(call.asked or "" for call in request.calls)]
    first = opening.question if opening.kind is Kind.CHAIN else None
    if first and any(holds(text, first) for text in used):
        return first
    # An agent's later prompts end in its tools' results, so the call that began the search counts.
    before = [
        call for call in request.calls if call.messages and call.span.start < search.span.start
    ]
    call = before[-1] if before and search.tool_depth else generation
    asked = call.asked if call and call.messages else None
    query = next((each for each in queries if holds(asked or "", each)), _query(request))
    if opening.kind is Kind.CHAIN and not isinstance(opening.input, str):
        # Under a name that we do not know, it is the argument that reached the model.
        passed = (text for text in strings_in(opening.input) if holds(f"{asked}\n{query}", text))
        if len(longest := max(passed, key=len, default="")) > len(query or asked or "") / 2:
            return longest
    if not asked or find_documents(candidates(request), [asked], query or ""):
        return query
    is_template = holds(asked, query or "") and any(mark in asked for mark in ":\n")
    return query if is_template and not search.tool_depth else asked


def _ancestors(step: Step | None) -> Iterator[Step]:
    while step and (step := step.parent):
        yield step


def _history(request: Request, generation: Step | None, question: str) -> tuple[Message, ...]:
    """Earlier messages as the app declared them, took them, or showed them to a model."""
    for top in request.tops:
        if "spanjudge.history" in top.attributes:
            return _dialogue(read_messages(top.attributes["spanjudge.history"]))
    opening = request.tops[0]
    if opening.kind is Kind.CHAIN and (given := conversation_in(opening.input)):
        is_included = given[-1].role == "user" and given[-1].text == question
        if history := _dialogue(given[:-1] if is_included else given):
            return history
    for call in [*request.calls[:1], *filter(None, [generation])]:
        for index, said in reversed(list(enumerate(call.messages))):
            if said.role == "user" and holds(said.text, question):
                earlier = _dialogue(call.messages[:index])
                # Instructions or documents sent in the user's name get no reply.
                while earlier and earlier[-1].role == "user":
                    earlier = earlier[:-1]
                if earlier:
                    return earlier
                break
    variables = (nested(step.attributes, "llm.prompt_template.variables") for step in request.steps)
    return _dialogue(next(filter(None, map(conversation_in, variables)), []))


def _dialogue(messages: list[Said]) -> tuple[Message, ...]:
    return tuple(
        Message(role="user" if said.role == "user" else "assistant", content=said.text)
        for said in messages
        if said.role in ("user", "assistant") and said.text and not said.calls_tool
    )

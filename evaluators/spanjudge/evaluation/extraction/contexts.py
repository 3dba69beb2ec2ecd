"""The contexts that the model really saw."""

from collections.abc import Iterable

from ..files import json_safe
from ..turn import Context
from .damage import check_prompt_end, check_redaction
from .documents import Document, listed_in
from .matching import Sighting, find_documents, holds, letters
from .requests import Request, is_verdict, reply_of
from .skips import Skip
from .steps import Kind, Step

# A prompt with more text than this beside the conversation probably holds unrecorded documents.
_LONGEST_INSTRUCTIONS = 1500
_MAX_FEEDERS = 200


def candidates(request: Request) -> list[Document]:
    """Each retrieved text once, from the span that had the last word on it."""
    rerankers = [step for step in reversed(request.outermost) if step.kind is Kind.RERANKER]
    inner = [
        step
        for step in request.retrievals
        if step.retrieval_above and not _readable(step.retrieval_above)
    ]
    return _distinct(rerankers + request.searches + inner)


def each_retrieval(request: Request) -> tuple[tuple[Context, ...], ...]:
    """What each retriever and reranker returned, in the order in which they finished."""
    return tuple(
        tuple(map(_context, _readable(step)))
        for step in sorted(request.retrievals, key=lambda step: step.span.end)
        if _readable(step) or not (step.retrieval_above or step.documents)
    )


def seen_contexts(
    request: Request, generation: Step | None, question: str, answer: str
) -> tuple[Context, ...]:
    documents = candidates(request)
    check_redaction(document.text for document in documents)
    if generation is None or not generation.mapping.check_prompt:
        return _unchecked(request)
    feeders = _feeders(request, generation, answer)
    prompt = [said for call in feeders for said in call.prompt]
    check_redaction(said.text for said in prompt)
    # An earlier answer that quotes a document does not make it one of this turn's contexts.
    for messages in ([said for said in prompt if said.role != "assistant"], prompt):
        texts = [said.text for said in messages]
        if sightings := find_documents(documents, texts, question):
            break
    check_prompt_end(request, sightings, texts)
    contexts = [_context(seen.document, seen) for seen in sightings]
    if not contexts:
        # A wrapper around a model may record no prompt, or the bare question as one.
        if not generation.messages or generation.input == question:
            return _unchecked(request)
        _check_nothing_was_sent(request, generation, question)
    used = {texts[seen.message] for seen in sightings}
    others = (text for text in _tool_results(request, feeders) if text not in used)
    return (*contexts, *(Context(text=t) for t in others if not find_documents(documents, [t])))


def _tool_results(request: Request, feeders: list[Step]) -> list[str]:
    """What tools told the model is evidence too: without it, true claims would look invented."""
    # But an error is no evidence, and a tool's own model only restates documents that we have.
    noise = [reply_of(call) or "" for call in feeders if call.tool_depth > feeders[-1].tool_depth]
    noise += [
        str(error.get("exception.message", "")) for s in request.steps for error in s.exceptions
    ]
    results = (said.text for call in feeders for said in call.prompt if said.role == "tool")
    return [
        text
        for text in dict.fromkeys(results)
        if letters(text) and not any(holds(text, each) for each in noise)
    ]


def _feeders(request: Request, generation: Step, answer: str) -> list[Step]:
    """The generation and the calls whose replies went into it, as in refine or map-reduce."""
    feeders = [generation]
    since, until = request.retrievals[0].span.start, generation.span.start
    earlier = [call for call in request.calls if since <= call.span.start < until]
    texts = [said.text for said in generation.prompt]
    if answer != reply_of(generation):
        texts.append(answer)
    for call in reversed(earlier[-_MAX_FEEDERS:]):
        reply = reply_of(call)
        if reply and not is_verdict(reply) and any(holds(text, reply) for text in reversed(texts)):
            feeders.append(call)
            texts += [said.text for said in call.prompt]
    return feeders[::-1]


def _unchecked(request: Request) -> tuple[Context, ...]:
    """With no prompt to look at: what the retrievals returned, as narrowed by any reranker."""
    final: list[Step] = []
    for step in request.outermost:
        if step.kind is Kind.RERANKER:
            final = [
                each for each in final if each.kind is Kind.RERANKER and not _narrows(step, each)
            ]
        final.append(step)
    if _was_emptied(request):
        return ()
    documents = _distinct(final)
    if not documents:
        _check_recorded(request)
    return tuple(map(_context, documents))


def _narrows(later: Step, earlier: Step) -> bool:
    texts = {document.text for document in earlier.documents}
    return all(document.text in texts for document in later.documents)


def _check_nothing_was_sent(request: Request, generation: Step, question: str) -> None:
    """No document is in the prompt: skip, unless the trace shows that there were none to send."""
    if _was_emptied(request):
        return
    if candidates(request):
        raise Skip("contexts_not_in_prompt")
    _check_recorded(request)
    instructions = [said.text for said in generation.messages if said.role == "system"]
    is_long = (
        sum(map(len, [*instructions, generation.asked or ""])) - len(question)
        > _LONGEST_INSTRUCTIONS
    )
    if is_long and not any(step.failed for step in request.retrievals):
        raise Skip("no_document_text")


def _check_recorded(request: Request) -> None:
    for step in request.retrievals:
        check_redaction([step.output])
        # The GenAI conventions record documents only on request, so silence there means nothing.
        is_silent = "gen_ai.operation.name" in step.attributes or step.output is not None
        if step.documents or (is_silent and not (step.returned_nothing or step.failed)):
            raise Skip("no_document_text")


def _was_emptied(request: Request) -> bool:
    """Whether every retrieval was empty, or a reranker or filter after them returned nothing."""
    last = request.outermost[-1]
    if all(step.returned_nothing for step in request.outermost):
        return True
    if last.kind is Kind.RERANKER and not last.documents and not last.failed:
        return last.output is None or last.returned_nothing
    return any(
        step.returned_nothing and listed_in(step.input)
        for step in request.steps
        if step.kind is Kind.CHAIN and step.span.start >= last.span.end
    )


def _readable(step: Step) -> list[Document]:
    return [document for document in step.documents if document.text.strip()]


def _distinct(steps: Iterable[Step]) -> list[Document]:
    documents: list[Document] = []
    known: set[str] = set()
    for step in steps:
        new = [document for document in _readable(step) if document.text not in known]
        known.update(document.text for document in new)
        documents += new
    return documents


def _context(document: Document, seen: Sighting | None = None) -> Context:
    return Context(
        text=seen.text if seen else document.text,
        header=seen.header if seen else "",
        id=document.id,
        metadata=json_safe(document.metadata),
        span_id=document.span_id,
        position=document.position,
    )

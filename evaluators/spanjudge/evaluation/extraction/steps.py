"""A trace as a tree of steps, each read the same way whatever convention its span follows."""

from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from ..spans import Span
from .attributes import first, follow, nested, parsed
from .documents import Document, listed_in, read_documents
from .mapping import SpanMapping
from .messages import Said, as_text, read_messages
from .payloads import answer_in, conversation_in, question_in, strings_in

KIND = "openinference.span.kind"


class Kind(Enum):
    CHAIN = auto()
    RETRIEVER = auto()
    RERANKER = auto()
    LLM = auto()
    TOOL = auto()
    ASIDE = auto()
    """An AI span that never holds a question or an answer, such as an embedding."""


_KINDS = {
    **dict.fromkeys(["span", "chain", "agent", "invoke_agent", "invoke_workflow"], Kind.CHAIN),
    **dict.fromkeys(["retriever", "retrieval"], Kind.RETRIEVER),
    **dict.fromkeys(["reranker", "rerank"], Kind.RERANKER),
    **dict.fromkeys(["llm", "generation", "chat", "text_completion", "generate_content"], Kind.LLM),
    **dict.fromkeys(["tool", "execute_tool"], Kind.TOOL),
    **dict.fromkeys(["embedding", "embeddings", "prompt", "guardrail", "evaluator"], Kind.ASIDE),
}
# A span that lost its kind, or never had one, is known by what it records.
_TELLTALES = {
    Kind.RERANKER: ("reranker.",),
    Kind.RETRIEVER: ("retrieval.documents", "gen_ai.retrieval."),
    Kind.LLM: ("llm.input_messages", "llm.output_messages", "gen_ai.prompt", "gen_ai.completion"),
}
_KIND_NAMES = (KIND, "gen_ai.operation.name", "langfuse.observation.type")
_INPUTS = ("input.value", "langfuse.observation.input", "gen_ai.input.messages")
_OUTPUTS = ("output.value", "langfuse.observation.output", "gen_ai.output.messages")
_DOCUMENT_LISTS = ("reranker.output_documents", "retrieval.documents", "gen_ai.retrieval.documents")


class Step:
    """One AI span. Other spans only link steps, so `parent` is the nearest AI span above."""

    def __init__(self, span: Span, kind: Kind, parent: "Step | None", mapping: SpanMapping) -> None:
        self.span = span
        self.kind = kind
        self.parent = parent
        self.mapping = mapping
        self.children: list[Step] = []
        self.attributes = span.attributes
        for event in span.events:
            if event.get("name") == "gen_ai.client.inference.operation.details":
                self.attributes = (event.get("attributes") or {}) | self.attributes
        self.retrieval_above: Step | None = None
        self.tool_depth = int(_declared_kind(span) is Kind.TOOL)
        """How many tools this step is, or is inside."""
        if parent:
            parent.children.append(self)
            self.retrieval_above = parent.retrieval_above or (parent if parent.retrieves else None)
            self.tool_depth += parent.tool_depth

    @property
    def retrieves(self) -> bool:
        return self.kind in (Kind.RETRIEVER, Kind.RERANKER)

    @property
    def failed(self) -> bool:
        return self.span.status == "ERROR"

    @property
    def exceptions(self) -> list[dict[str, Any]]:
        events = (event for event in self.span.events if event.get("name") == "exception")
        return [event.get("attributes") or {} for event in events]

    @cached_property
    def input(self) -> Any:
        return self._first(*_INPUTS, "gen_ai.tool.call.arguments")

    @cached_property
    def output(self) -> Any:
        return self._first(*_OUTPUTS, "gen_ai.tool.call.result")

    @cached_property
    def question(self) -> str | None:
        """What this step was asked: a request's question or a retrieval's query."""
        query = first(self.attributes, "gen_ai.retrieval.query.text", "reranker.query")
        return question_in(query or self.input)

    @cached_property
    def answer(self) -> str | None:
        if self.kind is not Kind.LLM:
            return answer_in(self.output)
        if self._replies:
            return self._replies[0].text if self._replies[0].text.strip() else None
        completions = [*strings_in(self._first("llm.choices", "gen_ai.completion"))]
        return completions[0] if completions else answer_in(self.output)

    @property
    def calls_tool(self) -> bool:
        return any(reply.calls_tool for reply in self._replies)

    @cached_property
    def messages(self) -> list[Said]:
        """The prompt of a model call, where its span records it as such."""
        listed = self._first("llm.input_messages", "gen_ai.input.messages", "gen_ai.prompt")
        messages = read_messages(listed, "user") or conversation_in(self.input)
        if not messages:
            texts = strings_in(listed if isinstance(listed, str) else self._first("llm.prompts"))
            messages = [Said("user", text) for text in texts]
        if messages and (system := self._first("gen_ai.system_instructions")):
            parts = read_messages([{"role": "system", "parts": system}])
            messages = parts + messages
        return messages

    @property
    def asked(self) -> str | None:
        """The last thing that the prompt says in the user's name."""
        return next((said.text for said in reversed(self.prompt) if said.role == "user"), None)

    @cached_property
    def prompt(self) -> list[Said]:
        """The messages, or else whatever text the span records as its input."""
        return self.messages or [Said("user", text) for text in strings_in(self.input)]

    @cached_property
    def documents(self) -> list[Document]:
        span_id, text_key = self.span.span_id, self.mapping.document_text
        if (mapped := follow(self.attributes, self.mapping.documents)) is not None:
            listed = [mapped] if isinstance(mapped, str) else mapped
            return read_documents(listed, span_id, text_key)
        if listed := self._first(*_DOCUMENT_LISTS):
            if isinstance(listed, str):
                return read_documents([listed], span_id, None)
            return read_documents(listed, span_id, text_key, annotatable=True)
        listed = listed_in(self.output)
        if listed is None and _named(self.span, self.mapping.retrieval_spans):
            listed = [_result_text(self.output)] if self.output else None
        return read_documents(listed, span_id, text_key)

    @property
    def returned_nothing(self) -> bool:
        """Whether the span says that its result was empty, as opposed to not recording it."""
        return listed_in(self.output) == [] or self._first(*_DOCUMENT_LISTS) == []

    @cached_property
    def _replies(self) -> list[Said]:
        listed = self._first("llm.output_messages", "gen_ai.output.messages", "gen_ai.completion")
        replies = read_messages(listed, "assistant")
        if listed is None and self.kind is Kind.LLM:
            replies = _replies_in(self.output)
        # A reasoning model's first message may hold only its thoughts.
        return [reply for reply in replies if reply.text or reply.calls_tool] or replies

    def _first(self, *names: str) -> Any:
        for name in names:
            if (value := nested(self.attributes, name)) is not None:
                return value
        return None


def read_steps(spans: dict[str, Span], mapping: SpanMapping) -> list[Step]:
    """The top steps of one trace, in order of time. The rest hang from them."""
    ordered = sorted(spans.values(), key=lambda span: (span.start, span.end, span.span_id))
    children = defaultdict(list)
    for span in ordered:
        children[span.parent_id].append(span)
    roots = [span for span in ordered if span.parent_id not in spans]
    kinds = {span.span_id: _kind(span, mapping) for span in ordered}
    if not {Kind.RETRIEVER, Kind.RERANKER} & set(kinds.values()):
        kinds |= dict.fromkeys(_document_sources(spans, kinds), Kind.RETRIEVER)
    tops: list[Step] = []
    visited: set[str] = set()
    for root in roots + ordered:  # Only spans in a cycle are left after the roots.
        stack: list[tuple[Span, Step | None, bool]] = [(root, None, False)]
        while stack:
            span, parent, ignored = stack.pop()
            if span.span_id in visited:
                continue
            visited.add(span.span_id)
            ignored = ignored or _named(span, mapping.ignore_spans)
            if not ignored and (kind := kinds[span.span_id]):
                parent = Step(span, kind, parent, mapping)
                if parent.parent is None:
                    tops.append(parent)
            stack += [(child, parent, ignored) for child in reversed(children[span.span_id])]
    return in_time_order(tops)


def under(tops: Iterable[Step]) -> list[Step]:
    """The steps and all below them, in order of time, a parent before its children."""
    steps = list(tops)
    for step in steps:
        steps += step.children
    return in_time_order(steps)


def in_time_order(steps: Iterable[Step]) -> list[Step]:
    return sorted(steps, key=lambda step: step.span.start)


def is_mapped_request(step: Step) -> bool:
    return _named(step.span, step.mapping.request_spans)


def _named(span: Span, patterns: tuple[str, ...]) -> bool:
    return bool(patterns) and any(fnmatchcase(span.name, pattern) for pattern in patterns)


def _kind(span: Span, mapping: SpanMapping) -> Kind | None:
    attributes = span.attributes
    if _named(span, mapping.request_spans):
        return Kind.CHAIN
    if _named(span, mapping.generation_spans):
        return Kind.LLM
    if _named(span, mapping.retrieval_spans):
        return Kind.RETRIEVER
    if declared := _declared_kind(span):
        return declared
    for kind, prefixes in _TELLTALES.items():
        if any(key.startswith(prefixes) for key in attributes):
            return kind
    mapped = (mapping.question, mapping.answer, mapping.documents)
    return Kind.CHAIN if any(follow(attributes, path) is not None for path in mapped) else None


def _declared_kind(span: Span) -> Kind | None:
    names = (str(span.attributes.get(name)).lower() for name in _KIND_NAMES)
    return next(filter(None, map(_KINDS.get, names)), None)


def _document_sources(spans: dict[str, Span], kinds: dict[str, Kind | None]) -> set[str]:
    """The innermost spans that return LangChain documents which they were not given.

    A search made straight on a vector store, as in LangChain's tutorials, has no span of its own.
    """
    sources = {
        span.span_id
        for span in spans.values()
        if kinds[span.span_id] in (Kind.CHAIN, Kind.TOOL)
        and '"page_content":' in str(span.attributes.get("output.value"))
        and '"page_content":' not in str(span.attributes.get("input.value"))
    }
    above: set[str] = set()
    for source in sources:
        span = spans[source]
        while span.parent_id in spans and span.parent_id not in above:
            span = spans[span.parent_id]
            above.add(span.span_id)
    return sources - above


def _replies_in(output: Any) -> list[Said]:
    """The messages in a model call's output, which is all that Langfuse keeps of them."""
    if isinstance(output, dict):
        output = output.get("choices") or [output]
    return [said for said in read_messages(output) if said.role == "assistant"]


def _result_text(output: Any) -> str:
    """A tool's result, without the message that a framework wraps it in."""
    wrapped = read_messages([parsed(output)])
    return wrapped[0].text if wrapped else as_text(output)

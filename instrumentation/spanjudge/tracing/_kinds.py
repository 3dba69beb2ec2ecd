"""What each of the four steps records, in OpenInference's names."""

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar, cast
from uuid import UUID

from opentelemetry.context import Context

from spanjudge.tracing import _content as content
from spanjudge.tracing import _keys as keys
from spanjudge.tracing._log import warn
from spanjudge.tracing._steps import Step

Documents = TypeVar("Documents")
Parameters = Mapping[str, tuple[str, ...]]

# Server-sent events or JSON lines.
_FRAMED = re.compile(r"(data|event|id|retry):.*\n|\{.*\}\r?\n")


class _AnsweringStep(Step):
    _text: str | None = None
    _pieces: list[str] | None = None
    _decoder: codecs.IncrementalDecoder | None = None

    def _returned(self, value: Any) -> None:
        self._text = content.text_of(value)

    def _yielded(self, value: Any) -> None:
        if isinstance(value, bytes):
            # A chunk can end in the middle of a character.
            self._decoder = self._decoder or codecs.getincrementaldecoder("utf-8")("replace")
            value = self._decoder.decode(value)
        if piece := content.piece_of(value):
            if self._pieces is None:
                self._pieces = []
            self._pieces.append(piece)

    def _closing(self) -> dict[str, Any]:
        # A transport's framing is not the answer. Without one here, the model's own is used.
        if self._pieces and not _FRAMED.match(self._pieces[0]):
            self._text = "".join(self._pieces)
        return {} if self._text is None else {keys.OUTPUT: self._text}


class Request(_AnsweringStep):
    kind = "CHAIN"
    default_name = "request"
    parameters: ClassVar[Parameters] = {
        "subject": content.QUESTION_NAMES,
        "session": ("session_id", "session"),
        "user": ("user_id", "user"),
        "history": ("history", "chat_history"),
    }

    def answer(self, text: Any) -> None:
        """Record the answer that the user was given."""
        self._take(text, streamed=False)

    def _follows(self, enclosing: Step) -> bool:
        return enclosing._abandoned

    def _shared(self, outer: Context) -> dict[str, Any]:
        shared: dict[str, Any] = {}
        for key, name in (keys.SESSION, "session"), (keys.USER, "user"):
            # A parameter of this name may as well be a database session or an account object.
            if isinstance(value := self._inputs.get(name), str | int | UUID):
                shared[key] = str(value)
        if (tags := self._inputs.get("tags")) and not content.is_one_shot(tags):
            own = [tags] if isinstance(tags, str) or not isinstance(tags, Iterable) else tags
            inherited = cast(Iterable[str], outer.get(keys.TAGS, ()))
            shared[keys.TAGS] = list(dict.fromkeys([*inherited, *map(str, own)]))
        return shared

    def _opening(self) -> dict[str, Any]:
        question, earlier = content.question_of(self._inputs.get("subject"))
        attributes = {} if question is None else {keys.INPUT: question}
        if history := content.messages_of(self._inputs.get("history")) or earlier:
            attributes[keys.HISTORY] = content.to_json(history)
        return attributes


class Generation(_AnsweringStep):
    kind = "LLM"
    default_name = "generation"
    parameters: ClassVar[Parameters] = {"subject": ("messages", "prompt"), "model": ("model",)}

    _prompt_tokens: Any = None
    _completion_tokens: Any = None

    def answer(
        self, text: Any, *, prompt_tokens: int | None = None, completion_tokens: int | None = None
    ) -> None:
        """Record the model's text, or a client's whole reply, which brings its own token counts."""
        self._take(text, streamed=False)
        self._count(prompt_tokens, completion_tokens)

    def _count(self, prompt: Any, completion: Any) -> None:
        if prompt is not None:
            self._prompt_tokens = prompt
        if completion is not None:
            self._completion_tokens = completion

    def _returned(self, value: Any) -> None:
        super()._returned(value)
        if not isinstance(value, str):
            self._count(*content.tokens_of(value))

    def _yielded(self, value: Any) -> None:
        super()._yielded(value)
        if not isinstance(value, str):
            self._count(*content.tokens_of(value))

    def _opening(self) -> dict[str, Any]:
        prompt = self._inputs.get("subject")
        messages = content.messages_of(prompt)
        attributes = content.message_attributes(keys.INPUT_MESSAGES, messages)
        if isinstance(prompt, str):
            attributes[keys.INPUT] = prompt
        elif messages:
            attributes[keys.INPUT] = content.to_json({"messages": messages})
            attributes[keys.INPUT_TYPE] = "application/json"
        if isinstance(model := self._inputs.get("model"), str):
            attributes[keys.MODEL] = model
        return attributes

    def _closing(self) -> dict[str, Any]:
        attributes = super()._closing()
        if self._text is not None:
            reply = {"role": "assistant", "content": self._text}
            attributes |= content.message_attributes(keys.OUTPUT_MESSAGES, [reply])
        given = {
            keys.PROMPT_TOKENS: self._prompt_tokens,
            keys.COMPLETION_TOKENS: self._completion_tokens,
        }
        counts = {key: int(count) for key, count in given.items() if hasattr(count, "__index__")}
        if len(counts) == len(given):
            counts[keys.TOTAL_TOKENS] = sum(counts.values())
        return attributes | counts


class _Watched(Iterator[Any]):
    """An iterator that is read through another, and keeps its methods, such as a cursor's."""

    def __init__(self, original: object, items: Iterator[Any]) -> None:
        self._original = original
        self._items = items

    def __next__(self) -> Any:
        return next(self._items)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


class Retrieval(Step):
    kind = "RETRIEVER"
    default_name = "retrieval"
    parameters: ClassVar[Parameters] = {"subject": content.QUESTION_NAMES}

    _prefix = keys.RETRIEVED
    _found: dict[str, Any] | None = None
    _count = 0
    _unread = False

    def documents(self, documents: Documents) -> Documents:
        """Record the documents, best first, and return them.

        A one-shot iterator is never read here. In its place comes one that records each document
        as the app reads it, inside the block.
        """
        self._take(documents, streamed=False)
        if self._unread and isinstance(documents, Iterator):
            return cast(Documents, _Watched(documents, self._pass_through(documents)))
        return documents

    def _pass_through(self, documents: Iterator[Any]) -> Iterator[Any]:
        self._unread = False
        for document in documents:
            self._take(document, streamed=True)
            yield document

    def _returned(self, value: Any) -> None:
        self._found, self._count = {}, 0
        self._unread = content.is_one_shot(value)
        if not self._unread:
            for document in content.documents_of(value):
                content.add_document(self._found, self._prefix, self._count, document)
                self._count += 1

    def _yielded(self, value: Any) -> None:
        if self._found is None:
            self._found = {}
        for document in value if isinstance(value, list) else [value]:
            content.add_document(self._found, self._prefix, self._count, document)
            self._count += 1

    def _unreadable(self) -> None:
        super()._unreadable()
        self._unread = True

    def _opening(self) -> dict[str, Any]:
        query, _ = content.question_of(self._inputs.get("subject"))
        return {} if query is None else {keys.INPUT: query}

    def _closing(self) -> dict[str, Any]:
        if not self._unread:
            # Said outright, since no attribute could also mean that nobody recorded the documents.
            return {keys.OUTPUT: "[]"} if self._found == {} else self._found or {}
        # Some documents would pass for all of them, and none for an empty retrieval.
        cure = "pass a list, or read the iterator that step.documents() returns inside the block"
        warn(f"the documents of a {self.default_name} were not recorded", cure)
        return {keys.UNRECORDED: True}


class Rerank(Retrieval):
    kind = "RERANKER"
    default_name = "rerank"
    parameters: ClassVar[Parameters] = {
        "subject": content.QUESTION_NAMES,
        "docs": ("docs", "documents", "candidates", "nodes", "passages", "chunks", "hits"),
        "model": ("model",),
    }

    _prefix = keys.RERANK_OUTPUT

    def _opening(self) -> dict[str, Any]:
        attributes = super()._opening()
        if attributes:
            attributes[keys.RERANK_QUERY] = attributes[keys.INPUT]
        if isinstance(model := self._inputs.get("model"), str):
            attributes[keys.RERANK_MODEL] = model
        if not content.is_one_shot(candidates := self._inputs.get("docs")):
            for index, document in enumerate(content.documents_of(candidates)):
                content.add_document(attributes, keys.RERANK_INPUT, index, document)
        return attributes

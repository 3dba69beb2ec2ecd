"""Read text, messages and documents out of what apps pass around, importing no framework."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import lru_cache
from typing import Any

from spanjudge.tracing import _keys as keys

QUESTION_NAMES = ("question", "query", "query_str", "messages", "prompt", "message", "input", "q")
_ANSWER_NAMES = ("answer", "output_text", "response", "result", "output", "message", "delta")
_TEXT_NAMES = ("content", "text")
_DOCUMENT_TEXT = ("page_content", "content", "text", "document", "chunk", "passage", "body")
_DOCUMENT_FIELDS = frozenset((*_DOCUMENT_TEXT, "id", "score"))
_USUAL_FIELDS = frozenset(("content", "text", "id", "score", "metadata"))
_ROLES = {"human": "user", "ai": "assistant"}
_DEEPEST = 6

_encode_json = json.JSONEncoder(ensure_ascii=False, default=str, skipkeys=True).encode


def to_json(value: object) -> str:
    return _encode_json(value)


def field(item: Any, *names: str) -> Any:
    """The first of these keys or attributes that `item` has."""
    is_mapping = type(item) is dict or isinstance(item, Mapping)
    for name in names:
        value = item.get(name) if is_mapping else getattr(item, name, None)
        if value is not None and not callable(value):
            return value
    return None


def is_one_shot(items: object) -> bool:
    """Whether reading `items` might take them from the app."""
    if isinstance(items, list | tuple):
        return False
    lazy = isinstance(items, Iterable) and not isinstance(items, Sized)
    # Pydantic models iterate over their fields, and have no length.
    return isinstance(items, Iterator) or (lazy and not hasattr(type(items), "model_fields"))


def text_of(value: Any, depth: int = 0) -> str | None:
    """The text of an answer, a message, or a client's reply or chunk. Never a repr."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    # On a streamed HTTP response, merely reading `.text` would wait for it and use it up.
    if depth > _DEEPEST or is_one_shot(value):
        return None
    if isinstance(value, tuple):
        # As in `return answer, sources`.
        return text_of(value[0], depth + 1) if value else None
    if isinstance(value, list):
        parts = [text for part in value if (text := text_of(part, depth + 1)) is not None]
        return "".join(parts) if parts else None
    if choices := field(value, "choices"):
        return text_of(choices[0], depth + 1)
    return text_of(field(value, *_ANSWER_NAMES, *_TEXT_NAMES), depth + 1)


def piece_of(chunk: Any) -> str | None:
    """The text that one chunk of a stream adds to the answer."""
    if isinstance(chunk, str):
        return chunk
    # Typed event streams repeat the whole text in their closing events, and stream reasoning too.
    kind = field(chunk, "type")
    if isinstance(kind, str) and kind.startswith("response."):
        return text_of(field(chunk, "delta")) if kind == "response.output_text.delta" else None
    delta = field(chunk, "delta")
    return text_of(chunk if delta is None else delta)


def tokens_of(reply: Any) -> tuple[Any, Any]:
    usage = field(reply, "usage", "usage_metadata") or field(field(reply, "response"), "usage")
    return (
        field(usage, "prompt_tokens", "input_tokens"),
        field(usage, "completion_tokens", "output_tokens"),
    )


def messages_of(value: Any) -> list[dict[str, str]]:
    """Chat messages, a bare prompt, or (question, answer) pairs, as roles and contents."""
    if value is None or is_one_shot(value):
        return []
    if isinstance(value, str | Mapping) or not isinstance(value, Sized):
        value = field(value, "messages") or [value]
    messages = []
    for item in value:
        if isinstance(item, tuple | list) and len(item) == 2:
            has_role = item[0] in ("system", "developer", "user", "assistant", "tool", *_ROLES)
            pairs = [item] if has_role else [("user", item[0]), ("assistant", item[1])]
        else:
            pairs = [(field(item, "role", "type") or "user", item)]
        for role, content in pairs:
            name = str(getattr(role, "value", role))
            messages.append({"role": _ROLES.get(name, name), "content": text_of(content) or ""})
    return messages


def question_of(value: Any) -> tuple[str | None, list[dict[str, str]]]:
    """The question in a string, a request body or a chat, and the messages before it."""
    if value is not None and not isinstance(value, str | list | tuple):
        value = field(value, *QUESTION_NAMES, *_TEXT_NAMES)
    if not isinstance(value, list | tuple):
        return text_of(value), []
    messages = messages_of(value)
    asked = [index for index, message in enumerate(messages) if message["role"] == "user"]
    if not asked:
        return None, []
    earlier = [message for message in messages[: asked[-1]] if message["role"] != "system"]
    return messages[asked[-1]]["content"], earlier


def message_attributes(prefix: str, messages: Iterable[Mapping[str, str]]) -> dict[str, Any]:
    attributes = {}
    for index, message in enumerate(messages):
        attributes[f"{prefix}.{index}.{keys.ROLE}"] = message["role"]
        attributes[f"{prefix}.{index}.{keys.CONTENT}"] = message["content"]
    return attributes


def documents_of(value: Any) -> Iterable[Any]:
    """The documents in a collection, in a result that holds one, or a single document."""
    if value is None:
        return ()
    if isinstance(value, list):
        return value
    if isinstance(value, tuple):
        # As in `return documents, scores`, or one (document, score) pair.
        if value and isinstance(value[0], list):
            return value[0]
        return [value] if len(value) == 2 and isinstance(value[1], float) else value
    if hasattr(value, "columns"):
        return list(value.to_dict("records"))
    is_single = isinstance(value, str | bytes | Mapping)
    if not is_single and isinstance(value, Sized) and isinstance(value, Iterable):
        return value
    held = field(value, "documents", "docs", "results", "matches", "nodes", "points")
    if not isinstance(held, list | tuple):
        return [value]
    # Chroma answers with one list for each query.
    return held[0] if held and isinstance(held[0], list) else held


def add_document(attributes: dict[str, Any], prefix: str, index: int, document: Any) -> None:
    content_key, id_key, score_key, metadata_key = _document_keys(prefix, index)
    score = None
    if isinstance(document, tuple) and len(document) == 2 and not hasattr(document, "_fields"):
        first, second = document
        if hasattr(second, "__float__"):
            document, score = first, second
        elif hasattr(first, "__float__"):
            document, score = second, first
    if isinstance(document, str):
        attributes[content_key] = document
    else:
        text, identifier, own_score, metadata = _parts_of(document)
        attributes[content_key] = text
        score = own_score if score is None else score
        if identifier is not None:
            attributes[id_key] = str(identifier)
        if metadata:
            attributes[metadata_key] = metadata if isinstance(metadata, str) else to_json(metadata)
    if hasattr(score, "__float__") and math.isfinite(number := float(score)):  # type: ignore[arg-type]
        attributes[score_key] = number


def _parts_of(document: Any) -> tuple[str, Any, Any, Any]:
    if type(document) is dict and document.keys() <= _USUAL_FIELDS:
        # The usual case, read without the search below, which costs several times as much.
        get = document.get
        if isinstance(text := get("content") or get("text"), str):
            return text, get("id"), get("score"), get("metadata")
    score = field(document, "score", "relevance_score")
    if not isinstance(document, dict):
        # LlamaIndex wraps a node in its score, and not every node has a text field.
        document = getattr(document, "node", document)
        if hasattr(document, "get_content"):
            return document.get_content(), document.node_id, score, document.metadata
    text, metadata = field(document, *_DOCUMENT_TEXT), field(document, "metadata", "payload")
    if text is None and (text := field(metadata, *_DOCUMENT_TEXT)) is not None:
        metadata = _plain_fields(metadata)
    elif text is not None and metadata is None:
        metadata = _plain_fields(document)
    if not isinstance(text, str):
        whole = document if text is None else text
        text = text_of(text) or (to_json(whole) if isinstance(whole, dict) else str(whole))
    return text, field(document, "id"), score, metadata


def _plain_fields(record: Any) -> dict[str, Any] | None:
    """Such as a title or a source, which the prompt may quote. Not embeddings."""
    if not isinstance(record, dict):
        return None
    return {
        name: value
        for name, value in record.items()
        if name not in _DOCUMENT_FIELDS and isinstance(value, str | int | float)
    }


@lru_cache(maxsize=2048)
def _document_keys(prefix: str, index: int) -> tuple[str, ...]:
    names = keys.DOCUMENT_CONTENT, keys.DOCUMENT_ID, keys.DOCUMENT_SCORE, keys.DOCUMENT_METADATA
    return tuple(f"{prefix}.{index}.{name}" for name in names)

"""The documents that a span returned."""

from dataclasses import dataclass
from typing import Any

from .attributes import first, label, numbered, parsed

_TEXT_KEYS = ("content", "page_content", "pageContent", "text", "chunk", "passage", "snippet")
_OWN_KEYS = ("id", "id_", "score", "metadata", "type", *_TEXT_KEYS)
_LIST_KEYS = ("documents", "docs", "context", "contexts", "results", "nodes", "output", "artifact")


@dataclass(frozen=True, slots=True, eq=False)
class Document:
    text: str
    """Empty if the span lists the document without it."""
    id: str | None
    metadata: dict[str, Any]
    span_id: str
    position: int | None
    """None unless the span lists its documents where a backend can annotate them."""


def read_documents(
    value: Any, span_id: str, text_key: str | None, *, annotatable: bool = False
) -> list[Document]:
    return [
        _document(item, span_id, index if annotatable else None, text_key)
        for index, item in numbered(value)
    ]


def listed_in(output: Any) -> list[Any] | None:
    """The list in a function's output, which may be wrapped in an object or a tool message."""
    output = parsed(output)
    if isinstance(output, dict) and isinstance(output.get("data"), dict):
        output = output["data"]
    options = [output.get(key) for key in _LIST_KEYS] if isinstance(output, dict) else [output]
    return next((option for option in options if isinstance(option, list)), None)


def _document(item: Any, span_id: str, position: int | None, text_key: str | None) -> Document:
    if not isinstance(item, dict):
        # LlamaIndex lists its nodes in outputs as "<NodeWithScore(...)>", without their text.
        is_text = isinstance(item, str) and not (item.startswith("<") and item.endswith(")>"))
        return Document(item if is_text else "", None, {}, span_id, position)
    for wrapper in ("document", "node", "kwargs"):
        if isinstance(item.get(wrapper), dict):
            item = item[wrapper]
    text = first(item, text_key or "content", *_TEXT_KEYS)
    metadata = parsed(item.get("metadata"))
    if not isinstance(metadata, dict):
        # Search clients return flat records, whose other fields are metadata all the same.
        metadata = {key: value for key, value in item.items() if key not in (*_OWN_KEYS, text_key)}
    return Document(
        label(text) or "",
        label(first(item, "id", "id_")),
        metadata,
        span_id,
        position,
    )

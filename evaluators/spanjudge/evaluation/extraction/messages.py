"""Chat messages, in the shapes of OpenInference, GenAI, OpenAI, LangChain and LlamaIndex."""

import json
from dataclasses import dataclass
from typing import Any

from .attributes import first, items

_ROLES = {
    **dict.fromkeys(["user", "human", "humanmessagechunk"], "user"),
    **dict.fromkeys(["assistant", "ai", "aimessagechunk", "model", "chatbot"], "assistant"),
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["tool", "function"], "tool"),
}
_TOOL_CALLS = ("tool_call", "tool_use", "function_call")
_TOOL_RESULTS = ("tool_call_response", "tool_result")
_NOT_SHOWN = ("reasoning", "thinking", *_TOOL_CALLS)


@dataclass(frozen=True, slots=True)
class Said:
    role: str
    """`system`, `user`, `assistant` or `tool`."""
    text: str
    calls_tool: bool = False


def read_messages(value: Any, default_role: str | None = None) -> list[Said]:
    """The messages in a list. Items that are not messages are left out."""
    listed = items(value)
    if len(listed) == 1 and isinstance(listed[0], list) and read_message(listed[0]) is None:
        listed = listed[0]  # LangChain wraps one conversation in a batch.
    return [said for item in listed if (said := read_message(item, default_role))]


def read_message(value: Any, default_role: str | None = None) -> Said | None:
    if isinstance(value, list) and len(value) == 2 and isinstance(value[0], str):
        value = {"role": value[0], "content": value[1]}
    if not isinstance(value, dict):
        return None
    for wrapper in ("message", "data", "kwargs"):
        if isinstance(value.get(wrapper), dict):
            value = value | value[wrapper]
    role = _ROLES.get(str(first(value, "role", "type")).lower(), default_role)
    if role is None:
        return None
    content = first(value, "content", "contents", "parts", "blocks")
    parts = [_part(part) for part in ([content] if isinstance(content, str) else items(content))]
    if any(kind in _TOOL_RESULTS for kind, _ in parts):
        role = "tool"
    return Said(
        role,
        "\n".join(text for kind, text in parts if text and kind not in _NOT_SHOWN),
        calls_tool=any(kind in _TOOL_CALLS for kind, _ in parts)
        or any(value.get(key) for key in ("tool_calls", "function_call", "function_call_name")),
    )


def _part(part: Any) -> tuple[str, str]:
    """The type and the text of one part of a message."""
    if not isinstance(part, dict):
        return "text", part if isinstance(part, str) else ""
    if isinstance(part.get("message_content"), dict):
        part = part["message_content"]
    kind = str(first(part, "type", "block_type") or "text")
    if kind in _TOOL_RESULTS:
        return kind, as_text(first(part, "response", "result", "content"))
    text = first(part, "text", "content")
    return kind, text if isinstance(text, str) and kind != "blob" else ""


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)

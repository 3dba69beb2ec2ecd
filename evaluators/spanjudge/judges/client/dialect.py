"""The form of request that an endpoint accepts, learnt from its refusals and not from its name."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from .options import ClientOptions, OutputMode

ChatMessage = Mapping[str, str]
Schema = Mapping[str, Any]

_LIST_LIMITS = ("minItems", "maxItems")
_NAMES_FORMAT = re.compile(
    r"response.?format|schema|json.?object|json mode|structured.output|grammar|guided|\bstrict\b"
)
_NAMES_SYSTEM_ROLE = re.compile(
    r"\bsystem\b.{0,20}\b(?:role|message|prompt|instruction)|role.{0,40}\bsystem\b"
    r"|developer instruction|roles must alternate"
)


@dataclass(frozen=True)
class Dialect:
    output: OutputMode
    output_limit: int
    limit_field: str | None = "max_tokens"
    """The older name comes first: a server that lacks the newer one ignores it in silence."""
    temperature: bool = True
    system_role: bool = True
    list_limits: bool = True
    ignores_schema: bool = False

    def request(
        self, options: ClientOptions, messages: Sequence[ChatMessage], schema: Schema | None
    ) -> dict[str, Any]:
        sent = [dict(message) for message in messages]
        body: dict[str, Any] = {"model": options.model, "messages": sent}
        if schema is not None:
            if self.output == "json_schema":
                shape = schema if self.list_limits else _without_list_limits(schema)
                described = {"name": "reply", "strict": is_strict(schema), "schema": shape}
                body["response_format"] = {"type": "json_schema", "json_schema": described}
            elif self.output == "json_object":
                body["response_format"] = {"type": "json_object"}
            if self.output != "json_schema" or self.ignores_schema:
                sent[-1]["content"] += f"\n\n{ask_for(schema)}"
        if not self.system_role and len(sent) > 1 and sent[0]["role"] == "system":
            instructions = sent.pop(0)["content"]
            sent[0]["content"] = f"{instructions}\n\n{sent[0]['content']}"
        if self.temperature:
            body["temperature"] = options.temperature
        if self.limit_field:
            body[self.limit_field] = self.output_limit
        return body | options.extra_body

    def after(self, complaint: str, has_schema: bool) -> Self | None:
        """What to try next, or None if the complaint names nothing that we can change."""
        complaint = complaint.lower()
        if self.temperature and "temperature" in complaint:
            return replace(self, temperature=False)
        if self.limit_field and self.limit_field in complaint:
            renamed = "max_completion_tokens" if self.limit_field == "max_tokens" else None
            return replace(self, limit_field=renamed)
        if self.list_limits and any(word.lower() in complaint for word in _LIST_LIMITS):
            return replace(self, list_limits=False)
        if has_schema and self.output != "prompt" and _NAMES_FORMAT.search(complaint):
            return replace(self, output="json_object" if self.output == "json_schema" else "prompt")
        if self.system_role and _NAMES_SYSTEM_ROLE.search(complaint):
            return replace(self, system_role=False)
        return None


def ask_for(schema: Schema) -> str:
    compact = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
    return f"Reply with only a JSON object that fits this JSON schema:\n{compact}"


def _without_list_limits(schema: Schema) -> Any:
    return json.loads(
        json.dumps(schema),
        object_hook=lambda node: {k: v for k, v in node.items() if k not in _LIST_LIMITS},
    )


def is_strict(node: Any) -> bool:
    """OpenAI's strict mode takes only objects that are closed and require every property."""
    if isinstance(node, list):
        return all(map(is_strict, node))
    if not isinstance(node, Mapping):
        return True
    if node.get("type") == "object" and (
        node.get("additionalProperties") is not False
        or set(node.get("required", ())) != set(node.get("properties", ()))
    ):
        return False
    return all(map(is_strict, node.values()))

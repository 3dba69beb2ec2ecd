"""The reply that a library asks for, with the limits that its own schema leaves open."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

Reply = TypeVar("Reply", bound=BaseModel)


@dataclass(frozen=True)
class Form(Generic[Reply]):
    """The same limits go into the request's schema and into the check of the reply."""

    model: type[Reply]
    count: int | None = None
    """How many entries its list must hold, where the prompt names the things to judge."""
    fewest: int = 0
    """The least number of entries, where the judge decides how to split a text."""
    choices: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    """The values that a field of this name may have, at any depth."""
    covers: str = ""
    """The text that an open list is drawn from. An estimate sizes the reply by it."""
    check: Callable[[Reply], None] | None = None
    """Raises a `ValueError` for what no schema can rule out."""

    def schema(self) -> dict[str, Any]:
        """A JSON schema that is valid in OpenAI's strict mode."""
        declared = _declared_schema(self.model)
        schema = self._strict(declared, declared.get("$defs", {}))
        lists = [each for each in schema["properties"].values() if each.get("type") == "array"]
        if len(lists) == 1 and self.count is not None:
            lists[0] |= {"minItems": self.count, "maxItems": self.count}
        elif len(lists) == 1 and self.fewest:
            lists[0]["minItems"] = self.fewest
        return schema

    def read(self, value: object) -> Reply:
        """The reply as the library's own type, or a `ValueError` that says what is wrong."""
        reply = self.model.model_validate(value)
        fields = reply.model_dump()
        listed = entries(reply)
        if self.count is not None and len(listed) != self.count:
            raise ValueError(f"{len(listed)} verdicts came for {self.count} items")
        if len(listed) < self.fewest:
            raise ValueError(f"{len(listed)} entries came where at least {self.fewest} are due")
        if any(isinstance(entry, str) and not entry.strip() for entry in listed):
            raise ValueError("an entry of its list is blank")
        for name, given in _leaves(fields):
            if name in self.choices and given not in self.choices[name]:
                raise ValueError(f"{name} is {given!r}, not one of {list(self.choices[name])}")
        if self.check:
            self.check(reply)
        return reply

    def _strict(self, node: dict[str, Any], defs: dict[str, Any], name: str = "") -> dict[str, Any]:
        # References are written out, since several local servers do not follow them.
        node = defs[node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        # Descriptions stay behind: Ragas has them in its prompt, and DeepEval has none.
        strict = {key: node[key] for key in ("type", "enum") if key in node}
        if "anyOf" in node:
            strict["anyOf"] = [self._strict(each, defs, name) for each in node["anyOf"]]
        elif "items" in node:
            strict["items"] = self._strict(node["items"], defs, name)
        elif "properties" in node:
            inner = {key: self._strict(each, defs, key) for key, each in node["properties"].items()}
            strict |= {"properties": inner, "required": list(inner), "additionalProperties": False}
        elif name in self.choices:
            strict["enum"] = list(self.choices[name])
        return strict


def entries(reply: BaseModel) -> list[Any]:
    """Everything in a reply's lists. All but one of the libraries' replies have at most one."""
    return [entry for _, value in reply if isinstance(value, list) for entry in value]


@cache
def _declared_schema(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()


def _leaves(value: object, name: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, key)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, name)
    else:
        yield name, value

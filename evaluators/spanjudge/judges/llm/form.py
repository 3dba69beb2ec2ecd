"""The form that the judge fills in: a strict JSON schema, and the check of a reply against it.

Verdicts are properties named by id, not items of a list. So a server that enforces the schema
cannot leave one out, give one twice or shift them by one. Every reply that fits is usable.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from .sheet import Sheet

Schema = dict[str, Any]
Reply = dict[str, Any]

CLAIM_VERDICTS = ("supported", "partly", "unsupported", "filler", "contradicted")
ANSWER_VALUES = {"answers": 1.0, "partly": 0.6, "topic": 0.25, "declines": None, "irrelevant": 0.0}
CONTEXT_VALUES = {
    "answers": 1.0,
    "partly": 0.6,
    "topic": 0.25,
    "irrelevant": 0.0,
    "misleading": 0.0,
}
POINT_VERDICTS = ("stated", "missing", "contradicted")
GRADE_VALUES = {"excellent": 1.0, "good": 0.75, "fair": 0.5, "poor": 0.25, "failing": 0.0}

TEXT = {"type": "string"}
_TYPES = {"object": dict, "array": list, "string": str, "integer": int}


def form(sheet: Sheet) -> Schema:
    """A model writes the fields in this order, so evidence comes before each verdict."""
    shared: dict[str, Schema] = {}
    fields: dict[str, Schema] = {}

    def share(name: str, schema: Schema) -> Schema:
        shared[name] = schema
        return {"$ref": f"#/$defs/{name}"}

    context_id = {"type": "integer", "enum": list(map(int, sheet.passages))}
    context_ids = _list_of(context_id, len(sheet.passages))
    if sheet.rates_contexts:
        verdicts = [each for each in CONTEXT_VALUES if each != "misleading" or sheet.reference]
        fields |= dict.fromkeys(sheet.passages, share("c", one_of(verdicts)))
        if len(sheet.passages) > 1:
            fields["conflicts"] = context_ids
    if sheet.claims:
        claim = record({"context": context_id, "quote": TEXT, "verdict": one_of(CLAIM_VERDICTS)})
        fields |= dict.fromkeys(sheet.claims, share("s", claim))
    if sheet.key_points:
        point = {"contexts": context_ids} if sheet.passages else {}
        point |= {"answer": one_of(POINT_VERDICTS)} if sheet.checks_stated else {}
        fields |= dict.fromkeys(sheet.key_points, share("k", record(point)))
    if sheet.rates_answer:
        fields["answer"] = one_of(ANSWER_VALUES)
    if sheet.rubric:
        fields["rubric"] = record(
            {
                "reason": TEXT,
                "critical_errors": _list_of(TEXT, 5),
                "grades": record(dict.fromkeys(sheet.rubric, share("g", one_of(GRADE_VALUES)))),
                "confidence": one_of(("high", "medium", "low")),
            }
        )
    return record(fields) | ({"$defs": shared} if shared else {})


def one_of(choices: Iterable[str]) -> Schema:
    return {"type": "string", "enum": list(choices)}


def record(fields: Mapping[str, Schema]) -> Schema:
    return {
        "type": "object",
        "properties": dict(fields),
        "required": list(fields),
        "additionalProperties": False,
    }


def _list_of(item: Schema, most: int) -> Schema:
    """Without a limit, a small model may repeat an item until its output is cut off."""
    return {"type": "array", "items": item, "maxItems": most}


def checked(schema: Schema, reply: Any) -> Reply:
    """The reply, or a `ValueError` that tells the model what to mend.

    A general validator would take more CPU than all the rest of a turn.
    """

    def check(node: Schema, value: Any, place: str) -> None:
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        if "enum" in node and value not in node["enum"]:
            raise ValueError(f"{place} is {value!r:.40}, not one of {node['enum']}")
        if type(value) is not _TYPES[node["type"]]:
            raise ValueError(f"{place} is not a JSON {node['type']}")
        if isinstance(value, list):
            for item in value:
                check(node["items"], item, f"an item of {place}")
        elif isinstance(value, dict):
            if missing := [name for name in node["required"] if name not in value]:
                raise ValueError(f"{place} lacks {', '.join(missing)}")
            for name, inner in value.items():
                if name not in node["properties"]:
                    raise ValueError(f"{place} has {name!r:.40}, which was not asked for")
                check(node["properties"][name], inner, f"{place}.{name}")

    check(schema, reply, "reply")
    return dict(reply)

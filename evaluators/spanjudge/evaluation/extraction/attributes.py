"""Structured values from flat attributes, however a source spelled them."""

import json
from collections.abc import Mapping
from typing import Any

_MAX_KEY_PARTS = 12


def parsed(value: Any) -> Any:
    """The list or object that a JSON string holds; any other value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def nested(attributes: Mapping[str, Any], name: str) -> Any:
    """The value under `name`, whether it is structured, a JSON string or spread on dotted keys."""
    if name in attributes:
        return parsed(attributes[name])
    prefix = name + "."
    tree: dict[str, Any] = {}
    for key in [key for key in attributes if key.startswith(prefix)]:
        *path, leaf = key[len(prefix) :].split(".", _MAX_KEY_PARTS)
        branch = tree
        for part in path:
            if type(branch.get(part)) is not _Branch:
                branch[part] = _Branch()
            branch = branch[part]
        branch[leaf] = attributes[key]
    return tree or None


class _Branch(dict[str, Any]):
    """A level that `nested` made, and so may write to, unlike a span's own objects."""


def numbered(value: Any) -> list[tuple[int, Any]]:
    """The items of a list, or of an object keyed by index, each with its index."""
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if isinstance(value, dict):
        keys = [key for key in value if key.isdecimal() and len(key) < 10]
        return [(int(key), value[key]) for key in sorted(keys, key=int)]
    return []


def items(value: Any) -> list[Any]:
    return [item for _, item in numbered(parsed(value))]


def follow(attributes: Mapping[str, Any], path: str | None) -> Any:
    """The value at a path that starts with an attribute's name and may go on into its JSON."""
    if path is None:
        return None
    parts = path.split(".")
    for cut in range(len(parts), 0, -1):
        if (value := nested(attributes, ".".join(parts[:cut]))) is None:
            continue
        for part in parts[cut:]:
            if isinstance(value, list):
                value = {str(index): item for index, item in enumerate(value)}
            value = value.get(part) if isinstance(value, dict) else None
        return value
    return None


def first(source: Mapping[str, Any], *names: str) -> Any:
    """The value of the first name that has one."""
    for name in names:
        if (value := source.get(name)) is not None and value != "":
            return value
    return None


def label(value: Any) -> str | None:
    """An id or a name as text."""
    return str(value) if isinstance(value, str | int | float) and value != "" else None

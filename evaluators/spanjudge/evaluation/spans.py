"""A span as every source hands it over, whatever its wire format was."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Span:
    trace_id: str
    span_id: str
    """Both ids are lower-case hexadecimal."""
    parent_id: str | None
    name: str
    start: float
    end: float
    """Both in seconds since the epoch."""
    status: Literal["OK", "ERROR", "UNSET"] = "UNSET"
    attributes: dict[str, Any] = field(default_factory=dict)
    """Flat, with dotted keys. The kind is under `openinference.span.kind`."""
    resource: dict[str, Any] = field(default_factory=dict)
    """Empty from Phoenix, which does not return it."""
    events: list[dict[str, Any]] = field(default_factory=list)
    """Each has `name` and `attributes`."""
    dropped_attributes: int = 0
    """Always 0 from Phoenix, which does not return it."""


USER_KEYS = ("user.id", "enduser.id")

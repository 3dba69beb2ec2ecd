"""What a user pastes to name a trace."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote, urlsplit

from spanjudge.evaluation.errors import InputError

_ID = re.compile(r"[0-9a-f]{4,32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TURN_ID = re.compile(r"([0-9a-f]{32})-[0-9a-f]{16}")
_SPAN_ID = re.compile(r"[0-9a-f]{16}")
_PHOENIX = re.compile(
    r"(?P<base>.*?)/(?:redirects/(?:traces/(?P<trace>\w+)|spans/(?P<span>\w+))"
    r"|projects/[^/]+(?:/(?:traces|spans)/(?P<opened>\w+)|/.*)?)/?"
)
_LANGFUSE = re.compile(
    r"(?P<base>.*?)/(?:(?:project/[^/]+/traces|trace)/(?P<trace>[^/]+)|project/[^/]+(?:/.*)?)/?"
)
_LONGEST = 8000


@dataclass(frozen=True)
class Reference:
    trace_id: str | None = None
    """A whole id, or its start."""
    span_id: str | None = None
    phoenix_url: str | None = None
    langfuse_url: str | None = None
    """The server that a pasted address names. Keys are never sent there on its word."""


def parse(given: str) -> Reference:
    text = given.strip().strip("<>\"'")
    if len(text) > _LONGEST:
        raise InputError(f"That is no trace id or URL: it has over {_LONGEST:,} characters.")
    if "/" in text:
        return _from_url(text if "://" in text else f"http://{text}")
    text = text.lower().removeprefix("0x")
    if turn := _TURN_ID.fullmatch(text):
        return Reference(turn[1])
    if not _ID.fullmatch(text):
        raise InputError(
            f"{given[:80]!r} is not a trace id, four or more of its first digits, or a URL. "
            "To search by the words of a question, use `spanjudge find`."
        )
    return Reference(text, text if _SPAN_ID.fullmatch(text) else None)


def _from_url(url: str) -> Reference:
    try:
        parts = urlsplit(url)
        _ = parts.port  # raises for a port that is no number
    except ValueError as error:
        raise InputError(f"Cannot read that URL: {error}.") from error
    host = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    query = dict(parse_qsl(parts.query))
    found = Reference()
    if parts.scheme in ("http", "https") and parts.hostname:
        if page := _PHOENIX.fullmatch(parts.path):
            selected = query.get("selectedTraceId") or query.get("traceId")
            trace_id = page["trace"] or page["opened"] or selected
            found = Reference(trace_id, page["span"], phoenix_url=host + page["base"])
        elif page := _LANGFUSE.fullmatch(parts.path):
            # A table's side panel shows a trace or, in the table of observations, a span.
            peek = query.get("peek", "")
            span_id = peek if _SPAN_ID.fullmatch(peek) else None
            trace_id = unquote(page["trace"] or "") or query.get("traceId")
            trace_id = trace_id or (None if span_id else peek)
            found = Reference(trace_id, span_id, langfuse_url=host + page["base"])
    if not re.fullmatch(r"[\w.:-]+", found.trace_id or found.span_id or ""):
        raise InputError(
            "That URL names no trace. Open the trace in Phoenix or Langfuse, and copy its address "
            "or its id."
        )
    return found

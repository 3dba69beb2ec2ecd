"""`spanjudge extract`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spanjudge.evaluation import Turn
from spanjudge.evaluation.extraction import SkippedTrace, extract_turns
from spanjudge.otlp.decode import read_spans
from spanjudge.settings import load_settings

from .output import brief, emit, say


def show_turns(files: Sequence[Path], as_json: bool) -> None:
    mapping = load_settings().mapping
    # Together, since a Collector rotates its file in the middle of a trace.
    for item in extract_turns([span for file in files for span in read_spans(file)], mapping):
        if as_json:
            emit(_record(item))
        elif isinstance(item, SkippedTrace):
            say(f"Trace {item.trace_id}", "bold")
            say(f"  skipped ({item.code}): {item.reason}\n", "yellow")
        else:
            say(f"Trace {item.id}", "bold")
            lines = [(f"earlier {message.role}", message.content) for message in item.history]
            lines += [("question", item.question), ("searched for", item.query or "")]
            lines += [(f"context {n}", each.seen) for n, each in enumerate(item.contexts, 1)]
            for label, text in [*lines, ("answer", item.answer)]:
                if text:
                    say(f"  {label + ':':<19}{brief(text)}")
            say()


def _record(item: Turn | SkippedTrace) -> dict[str, Any]:
    """A turn's line is also a row that `spanjudge score` reads."""
    if isinstance(item, SkippedTrace):
        return {"trace_id": item.trace_id, "skipped": item.reason, "code": item.code}
    assert item.origin
    return {
        "trace_id": item.origin.trace_id,
        "span_id": item.origin.span_id,
        "id": item.id,
        "question": item.question,
        "query": item.query,
        "history": [message.model_dump() for message in item.history],
        "contexts": [context.text for context in item.contexts],
        "context_headers": [context.header for context in item.contexts],
        "answer": item.answer,
        "session": item.origin.session,
        "tags": item.tags,
    }

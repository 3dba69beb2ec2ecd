"""How long each step of a trace took and how many tokens it used, kept after its spans are gone."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from spanjudge.evaluation.extraction import SpanMapping
from spanjudge.evaluation.extraction.attributes import first
from spanjudge.evaluation.extraction.steps import KIND, Kind, Step, read_steps
from spanjudge.evaluation.spans import Span
from spanjudge.evaluation.turn import storable

from .database import upsert
from .schema import timings

_MOST_STEPS = 60
_LONGEST_NAME = 80
_PROMPT = ("llm.token_count.prompt", "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens")
_COMPLETION = (
    "llm.token_count.completion",
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
)


class Timing(NamedTuple):
    name: str
    kind: str
    depth: int
    start: float
    """Seconds after the first step began."""
    seconds: float
    prompt_tokens: int | None
    completion_tokens: int | None
    failed: bool

    @property
    def tokens(self) -> str:
        counts = {"in": self.prompt_tokens, "out": self.completion_tokens}
        return ", ".join(f"{count:,} {way}" for way, count in counts.items() if count is not None)


def steps_of(spans: Sequence[Span]) -> list[Timing]:
    """The AI spans as an outline. A long one loses its inner chains, then its quickest steps."""
    tops = read_steps({span.span_id: span for span in spans}, SpanMapping())
    outline: list[tuple[Step, int]] = []
    stack = [(step, 0) for step in reversed(tops)]
    while stack:
        outline.append(stack.pop())
        step, depth = outline[-1]
        stack += [(child, depth + 1) for child in reversed(step.children)]
    ranked = sorted(
        (step for step, _ in outline),
        key=lambda s: (s.kind is Kind.CHAIN and s.parent is not None, s.span.start - s.span.end),
    )
    kept = set(ranked[:_MOST_STEPS])
    timed = [_timing(step, depth, tops[0].span.start) for step, depth in outline if step in kept]
    if rest := [_timing(step, 0, tops[0].span.start) for step in ranked[_MOST_STEPS:]]:
        timed.append(_summed(rest))
    return timed


def _timing(step: Step, depth: int, began: float) -> Timing:
    span = step.span
    kind = str(span.attributes.get(KIND, "other")) if step.kind is Kind.ASIDE else step.kind.name
    # A chain may repeat the sum of the calls below it.
    counted = {} if step.kind is Kind.CHAIN else span.attributes
    return Timing(
        storable(span.name[:_LONGEST_NAME]),
        kind.lower()[:_LONGEST_NAME],
        depth,
        round(max(span.start - began, 0), 4),
        round(max(span.end - span.start, 0), 4),
        _count(first(counted, *_PROMPT)),
        _count(first(counted, *_COMPLETION)),
        step.failed,
    )


def _summed(rest: Sequence[Timing]) -> Timing:
    """Steps overlap, so only their tokens add up."""
    prompt = sum(step.prompt_tokens or 0 for step in rest) or None
    completion = sum(step.completion_tokens or 0 for step in rest) or None
    failed = any(step.failed for step in rest)
    return Timing(f"{len(rest):,} more steps", "", 0, 0, 0, prompt, completion, failed)


def _count(value: object) -> int | None:
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 12 else None


def save(connection: Connection, traces: Mapping[str, Sequence[Span]], replace: bool) -> None:
    rows = [{"trace_id": key, "steps": steps_of(spans)} for key, spans in traces.items() if spans]
    if rows:
        insert = upsert(connection, timings)
        newer = insert.on_conflict_do_update(
            index_elements=["trace_id"], set_={"steps": insert.excluded.steps}
        )
        connection.execute(newer if replace else insert.on_conflict_do_nothing(), rows)


def load(connection: Connection, trace_id: str) -> list[Timing]:
    steps = connection.scalar(select(timings.c.steps).filter_by(trace_id=trace_id))
    return [Timing(*step) for step in steps or ()]

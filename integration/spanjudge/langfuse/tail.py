"""Following a Langfuse project, within its rate limit.

Langfuse lists spans by their start, and a span arrives only after its end. So each poll lists the
ids of the last minutes, which is cheap, and reads whole only the traces that have a new one.
"""

import logging
import time
from collections.abc import AsyncIterator, Iterable
from itertools import islice
from typing import Any

from spanjudge.evaluation.spans import Span

from .api import Langfuse, Sighting
from .calls import RejectedError

_log = logging.getLogger(__name__)

OVERLAP_SECONDS = 120.0
LATE_SECONDS = 900.0
"""A sweep looks this far back, for spans that an outage or Langfuse's own queue has held up."""
_POLLS_PER_SWEEP = 5
_SPANS_PER_PAGE = 1000
_TRACES_PER_READ = 60  # with the keys to expand, what fits in a URL


class LangfuseSource:
    name = "langfuse"
    lease_seconds = 60.0  # a read may have to wait for the rate limit

    def __init__(self, langfuse: Langfuse, project: str, requests_per_minute: int) -> None:
        self._langfuse = langfuse
        self.project = project
        self.label = f"{project} (Langfuse)"
        self._poll_seconds = 180 / requests_per_minute

    async def present(self) -> dict[str, Any]:
        return dict.fromkeys(("head", "floor", "began"), time.time())

    def tail(self, state: dict[str, Any]) -> "Tail":
        return Tail(self._langfuse, self._poll_seconds, state)

    async def history(
        self, since: float, place: Any
    ) -> AsyncIterator[tuple[list[Span], Any, int, int]]:
        waiting = _by_start(await self._langfuse.started_since(place or since))
        total = len(waiting)
        while waiting:
            place = next(iter(waiting.values()))
            spans = await _read_oldest(self._langfuse, waiting)
            yield spans, next(iter(waiting.values()), place), total - len(waiting), total


class Tail:
    def __init__(self, langfuse: Langfuse, poll_seconds: float, state: dict[str, Any]) -> None:
        self._langfuse = langfuse
        self._poll_seconds = poll_seconds
        self.state = state
        """All that had arrived by `head` is read. A sweep starts at `floor`."""
        self._state_when_read = state
        self._seen: set[tuple[str, str]] = set()
        self._waiting: dict[str, float] = {}
        self._poll_at = 0.0
        self._polls_to_sweep = 0
        self.caught_up = False

    async def read(self) -> list[Span]:
        if not self._waiting and time.monotonic() >= self._poll_at:
            await self._poll()
        spans = await _read_oldest(self._langfuse, self._waiting)
        self._seen |= {(span.trace_id, span.span_id) for span in spans}
        self.caught_up = not self._waiting
        if self.caught_up:
            self.state = self._state_when_read
        elif (reached := next(iter(self._waiting.values()))) > self.state["head"]:
            # So that a restart in a long catch-up does not begin it again.
            self.state = self.state | {"head": reached, "floor": self._late(reached)}
        return spans

    async def _poll(self) -> None:
        now, head, floor = time.time(), self.state["head"], self.state["floor"]
        self._poll_at = time.monotonic() + self._poll_seconds
        sweeps = self._polls_to_sweep == 0
        listed = await self._langfuse.started_since(
            floor if sweeps else max(floor, head - OVERLAP_SECONDS)
        )
        self._waiting = _by_start(each for each in listed if each[:2] not in self._seen)
        self._seen |= {each[:2] for each in listed}
        self._polls_to_sweep -= 1
        if sweeps:
            # The more pages a sweep takes, the rarer it is.
            self._polls_to_sweep = _POLLS_PER_SWEEP * (1 + len(listed) // _SPANS_PER_PAGE)
            self._seen &= {each[:2] for each in listed}
            # From the old head: after an outage, apps send what they held back a moment later.
            floor = self._late(head)
        self._state_when_read = self.state | {"head": now, "floor": floor}

    def _late(self, moment: float) -> float:
        return float(max(self.state["began"], moment - LATE_SECONDS))


def _by_start(sightings: Iterable[Sighting]) -> dict[str, float]:
    """When each trace starts, the oldest first."""
    starts: dict[str, float] = {}
    for each in sorted(sightings, key=lambda each: each.start):
        starts.setdefault(each.trace_id, each.start)
    return starts


async def _read_oldest(langfuse: Langfuse, waiting: dict[str, float]) -> list[Span]:
    oldest = list(islice(waiting, _TRACES_PER_READ))
    spans = await _readable(langfuse, oldest)
    for trace_id in oldest:
        del waiting[trace_id]
    return spans


async def _readable(langfuse: Langfuse, trace_ids: list[str]) -> list[Span]:
    """One span that is too large to be read must not hold up the traces behind it."""
    try:
        return await langfuse.whole_traces(trace_ids)
    except RejectedError as error:
        if not error.too_large:
            raise
    if half := len(trace_ids) // 2:
        first = await _readable(langfuse, trace_ids[:half])
        return first + await _readable(langfuse, trace_ids[half:])
    _log.warning("Trace %s is not scored: Langfuse cannot return a span so large", trace_ids[0])
    return []

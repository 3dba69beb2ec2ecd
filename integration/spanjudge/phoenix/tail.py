"""Following a project's spans in the order that Phoenix stored them.

Time windows would miss late spans, since Phoenix filters on a span's start. Row ids have two traps
of their own: SQLite reuses them after a deletion, and PostgreSQL can commit them out of order.
"""

import time
from bisect import bisect_right
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from spanjudge.evaluation.errors import unknown
from spanjudge.evaluation.spans import Span
from spanjudge.store import inbox

from .api import Phoenix, PhoenixError

OVERLAP_SECONDS = 10.0
"""A row id that was passed over is looked for once more after this long."""
_REWIND_SECONDS = 3600
_CLOCK_SKEW_SECONDS = 5


@dataclass(frozen=True)
class Mark:
    """A place in the stream, with the span that proves it is still the same stream."""

    row: int = 0
    span_id: str | None = None
    read_at: float = 0.0


class Gaps(NamedTuple):
    """The row ids that one page passed over."""

    noticed_at: float
    floor: float | None
    edges: list[int]
    """In turn the first id of a gap, and the first after it."""


class PhoenixSource:
    name = "phoenix"
    lease_seconds = 8.0

    def __init__(self, phoenix: Phoenix, project: str) -> None:
        self._phoenix = phoenix
        self.project = self.label = project

    async def present(self) -> dict[str, Any]:
        began = time.time()
        head, floor = Mark(read_at=began), None
        try:
            if newest := await self._phoenix.newest_span(self.project):
                head = Mark(newest[0], newest[1].span_id, began)
        except PhoenixError:
            floor = began
        return {"began": began, "floor": floor, "head": asdict(head), "gaps": []}

    def tail(self, state: dict[str, Any]) -> "Tail":
        return Tail(self._phoenix, self.project, state)

    async def history(
        self, since: float, place: Any
    ) -> AsyncIterator[tuple[list[Span], Any, int, int]]:
        phoenix, project = self._phoenix, self.project
        if project not in (known := await phoenix.projects()):
            raise unknown("Phoenix project", project, known)
        newest = await phoenix.newest_span(project)
        first, row = place or (None, 0)
        while newest and row <= newest[0]:
            page = await phoenix.spans_from(project, row, since)
            if not page.rows:
                break
            groups = inbox.by_trace(span for _, span in page.rows)
            # A page can end or begin in the middle of a trace, even of one whose root it holds.
            whole_page = first is None and not page.more
            cut = [key for key, each in groups.items() if not (whole_page and inbox.has_root(each))]
            groups |= inbox.by_trace(await phoenix.whole_traces(project, cut))
            first, row, end = first or page.rows[0][0], page.rows[-1][0] + 1, newest[0] + 1
            spans = [span for group in groups.values() for span in group]
            yield spans, [first, row], min(row, end) - first, end - first


class Tail:
    def __init__(self, phoenix: Phoenix, project: str, state: dict[str, Any]) -> None:
        self._phoenix = phoenix
        self._project = project
        self._began: float = state["began"]
        self._floor: float | None = state["floor"]
        """Spans that started before this are passed over, while there is no cursor to go by."""
        self._head = Mark(**state["head"])
        self._gaps = [Gaps(*each) for each in state["gaps"]]
        self.caught_up = False

    @property
    def state(self) -> dict[str, Any]:
        head, gaps = asdict(self._head), list(self._gaps)
        return {"began": self._began, "floor": self._floor, "head": head, "gaps": gaps}

    async def read(self) -> list[Span]:
        spans = await self._read_new() + await self._read_passed_over()
        # A trace that was under way when the tail began has spans before its first row.
        early = {s.trace_id for s in spans if s.start < self._began + _CLOCK_SKEW_SECONDS}
        return spans + await self._phoenix.whole_traces(self._project, sorted(early))

    async def _read_new(self) -> list[Span]:
        page = await self._phoenix.spans_from(self._project, self._head.row, self._floor)
        rows, now = page.rows, time.time()
        if self._head.span_id is not None:
            if not rows or (rows[0][0], rows[0][1].span_id) != (self._head.row, self._head.span_id):
                self._rewind()
                return []
            rows = rows[1:]
        self.caught_up = not page.more
        if rows:
            ids = pairwise([self._head.row, *(row for row, _ in rows)])
            if edges := [edge for a, b in ids if b > a + 1 for edge in (a + 1, b)]:
                self._gaps.append(Gaps(now, self._floor, edges))
            self._head = Mark(rows[-1][0], rows[-1][1].span_id, now)
            if self.caught_up:
                self._floor = None
        return [span for _, span in rows]

    def _rewind(self) -> None:
        """The span at the cursor is gone, so new spans may have lower ids. Go back by time."""
        self._floor = max(self._began, self._head.read_at - _REWIND_SECONDS)
        self._head = Mark(read_at=self._head.read_at)
        self._gaps.clear()
        self.caught_up = False

    async def _read_passed_over(self) -> list[Span]:
        """Most gaps are only other projects' spans, but the API cannot tell."""
        due_before = time.time() - OVERLAP_SECONDS
        # Several at once, since each look reads all the rows that follow as well.
        if not self._gaps or self._gaps[0].noticed_at > due_before - OVERLAP_SECONDS / 2:
            return []
        due = [each for each in self._gaps if each.noticed_at <= due_before]
        edges = [edge for each in due for edge in each.edges]
        floor = max((each.floor for each in due if each.floor is not None), default=None)
        found, row = [], edges[0]
        while row < edges[-1]:
            page = await self._phoenix.spans_from(self._project, row, floor)
            found += [span for each, span in page.rows if bisect_right(edges, each) % 2]
            row = page.rows[-1][0] + 1 if page.more else edges[-1]
        self._gaps = [each for each in self._gaps if each.noticed_at > due_before]
        return found

"""Each backend as a place where people label: asking them, and reading what they said."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Protocol

from spanjudge.evaluation.metrics import LIVE_METRICS
from spanjudge.langfuse import address as langfuse_address
from spanjudge.phoenix import address as phoenix_address
from spanjudge.phoenix.api import Phoenix
from spanjudge.settings import Settings
from spanjudge.store.feedback import FEEDBACK
from spanjudge.store.labels import Label, Place

from .meaning import read_label

if TYPE_CHECKING:
    from spanjudge.langfuse.api import Langfuse

MARK = "review"
_CHOICES = ("fail", "pass")


@dataclass(frozen=True)
class Remark:
    """A label as a backend has it: on a span, or on a whole trace."""

    trace_id: str
    span_id: str | None
    label: Label


class Desk(Protocol):
    name: str

    def serves(self, project: str) -> bool: ...

    def link(self, trace_id: str) -> str: ...

    async def remarks(self, project: str, places: Sequence[Place]) -> list[Remark]:
        """All that people have said on these turns' traces."""

    async def holds(self, project: str, trace_ids: Sequence[str]) -> set[str]:
        """Those of these traces that the backend still has."""

    async def ask(self, places: Sequence[Place]) -> str:
        """Put turns before a person, once however often it is called. Says where they are."""

    async def close_requests(self, places: Sequence[Place]) -> None:
        """These turns have their labels."""


class PhoenixDesk:
    name = "phoenix"

    def __init__(self, phoenix: Phoenix) -> None:
        self._phoenix = phoenix

    def serves(self, project: str) -> bool:
        return True

    def link(self, trace_id: str) -> str:
        return phoenix_address.trace_link(self._phoenix.url, trace_id)

    async def remarks(self, project: str, places: Sequence[Place]) -> list[Remark]:
        trace_of = {
            span_id: place.trace_id
            for place in places
            for span_id in (place.span_id, place.answer_span_id)
        }
        on_spans = await self._phoenix.span_annotations(project, list(trace_of))
        on_traces = await self._phoenix.trace_annotations(project, list(set(trace_of.values())))
        return [
            Remark(row.get("trace_id") or trace_of[row["span_id"]], row.get("span_id"), _label(row))
            for row in on_spans + on_traces
            if row["annotator_kind"] == "HUMAN" and row["name"] != MARK
        ]

    async def holds(self, project: str, trace_ids: Sequence[str]) -> set[str]:
        return {span.trace_id for span in await self._phoenix.whole_traces(project, trace_ids)}

    async def ask(self, places: Sequence[Place]) -> str:
        for project in {place.project for place in places}:
            await self._phoenix.offer_labels(project, LIVE_METRICS, _CHOICES)
        await self._mark(places, "pending")
        return f"In Phoenix, filter the spans by: annotations['{MARK}'].label == 'pending'"

    async def close_requests(self, places: Sequence[Place]) -> None:
        await self._mark(places, "done")

    async def _mark(self, places: Sequence[Place], label: str) -> None:
        """A span that Phoenix has deleted since cannot be marked, and needs no mark."""
        mark = {"name": MARK, "annotator_kind": "CODE", "result": {"label": label}}
        marks = [(place.turn_id, [mark | {"span_id": place.span_id}]) for place in places]
        await self._phoenix.annotate("span", marks)


def _label(row: dict[str, Any]) -> Label:
    result = row["result"] or {}
    return read_label(
        PhoenixDesk.name,
        row["id"],
        "feedback" if row["name"] == FEEDBACK else "annotation",
        row["name"],
        time=datetime.fromisoformat(row["updated_at"]).timestamp(),
        author=row.get("user_id") or row.get("identifier") or None,
        value=result.get("score"),
        category=result.get("label"),
        comment=result.get("explanation"),
    )


class LangfuseDesk:
    name = "langfuse"

    def __init__(self, langfuse: "Langfuse", project: str | None, queue: str, since: float) -> None:
        self._langfuse = langfuse
        self._project = project
        self._queue = queue
        self._since = since
        self._by_trace: dict[str, list[Remark]] | None = None

    def serves(self, project: str) -> bool:
        return project == self._project

    def link(self, trace_id: str) -> str:
        return langfuse_address.trace_link(self._langfuse.url, trace_id)

    async def remarks(self, project: str, places: Sequence[Place]) -> list[Remark]:
        if self._by_trace is None:  # one listing by time, since reads are scarce
            self._by_trace = await self._list()
        traces = dict.fromkeys(place.trace_id for place in places)
        return [remark for trace_id in traces for remark in self._by_trace.get(trace_id, ())]

    async def _list(self) -> dict[str, list[Remark]]:
        by_trace = defaultdict(list)
        for score in await self._langfuse.human_scores(self._since):
            value = score.value
            label = read_label(
                self.name,
                score.id,
                score.kind,
                score.name,
                time=score.time,
                author=score.author,
                value=None if isinstance(value, str) else float(value),
                category=str(value) if isinstance(value, str | bool) else None,
                comment=score.comment,
            )
            by_trace[score.trace_id].append(Remark(score.trace_id, score.span_id, label))
        return by_trace

    async def holds(self, project: str, trace_ids: Sequence[str]) -> set[str]:
        return {each.trace_id for each in await self._langfuse.find("traceId", trace_ids)}

    async def ask(self, places: Sequence[Place]) -> str:
        queue = await self._langfuse.ensure_queue(
            self._queue, dict.fromkeys(LIVE_METRICS, _CHOICES)
        )
        for place in places:
            await self._langfuse.enqueue(queue, place.trace_id, place.span_id)
        return f"In Langfuse, open the annotation queue {self._queue!r}."

    async def close_requests(self, places: Sequence[Place]) -> None:
        """Langfuse's queue keeps that state itself."""


@asynccontextmanager
async def open_desks(
    settings: Settings, queue: str = "", since: float = 0.0
) -> AsyncIterator[list[Desk]]:
    """Langfuse comes first, as it has real queues. `since` is when the oldest turn took place."""
    desks: list[Desk] = []
    async with AsyncExitStack() as stack:
        if langfuse := langfuse_address.connect(settings.langfuse, patient=True):
            await stack.enter_async_context(langfuse)
            project = settings.langfuse.project or settings.projects[0]
            desks.append(LangfuseDesk(langfuse, project, queue, since))
        if settings.phoenix.tail or settings.phoenix.deliver:
            phoenix = await stack.enter_async_context(phoenix_address.connect(settings.phoenix))
            desks.append(PhoenixDesk(phoenix))
        yield desks

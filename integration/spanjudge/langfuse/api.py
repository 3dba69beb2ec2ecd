"""What we read from and write to one Langfuse project."""

import json
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self

from langfuse.api import (
    AnnotationQueueObjectType,
    ConfigCategory,
    CreateScoreRequest,
    ObservationV2,
    ScoreConfigDataType,
)
from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.spans import Span
from spanjudge.settings import LangfuseSettings
from spanjudge.store.feedback import FEEDBACK

from .calls import Caller, RejectedError
from .observations import EXPANDED, as_span

IDS_PER_REQUEST = 100
"""More would pass the 8 KB that proxies allow a URL."""
FEEDBACK_NAMES = (FEEDBACK, "user-feedback", "feedback", "thumbs")

_WHOLE = "core,basic,io,metadata,model,usage,trace_context"
_WHOLE_PAGE = 250  # Langfuse Cloud sends at most 5 MB in a reply
_LISTING_PAGE = 1000
_SCORE_PAGE = 100


class Sighting(NamedTuple):
    """That a span exists, without what it holds."""

    trace_id: str
    span_id: str
    start: float
    environment: str | None


@dataclass(frozen=True)
class HumanScore:
    id: str
    kind: Literal["annotation", "feedback"]
    """Made by a team member in Langfuse, or by a user of the app."""
    name: str
    value: float | bool | str
    trace_id: str
    span_id: str | None
    time: float
    author: str | None
    comment: str | None
    queue_id: str | None


@dataclass
class Queue:
    id: str
    members: set[str]
    """The ids of the traces and observations in it. Langfuse itself would take one twice."""


class Langfuse:
    def __init__(self, settings: LangfuseSettings, patient: bool = False) -> None:
        self.url = settings.url
        self._call = Caller(settings, patient)
        self._api = self._call.api
        self._whole_page = _WHOLE_PAGE

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._call.http.aclose()

    async def version(self) -> str:
        return await self._call.version()

    async def project_name(self) -> str:
        """The project that the keys belong to."""
        return ", ".join(each.name for each in (await self._call(self._api.projects.get)).data)

    async def whole_trace(self, trace_id: str) -> list[Span]:
        """Empty if Langfuse has no such trace."""
        return await self.whole_traces([trace_id])

    async def whole_traces(self, trace_ids: Sequence[str]) -> list[Span]:
        spans: list[Span] = []
        for query in _by_ids("traceId", trace_ids):
            while True:
                try:
                    rows = await self._observations(
                        query, fields=_WHOLE, expand_metadata=EXPANDED, limit=self._whole_page
                    )
                    break
                except RejectedError as error:
                    if not error.too_large or self._whole_page == 1:
                        raise
                    self._whole_page = max(self._whole_page // 4, 1)
            spans += [as_span(row) for row in rows if row.trace_id in trace_ids]
            self._whole_page = min(self._whole_page * 2, _WHOLE_PAGE)
        return spans

    async def started_since(self, moment: float) -> list[Sighting]:
        return await self._sightings({"from_start_time": _time(moment)})

    async def find(self, column: Literal["id", "traceId"], ids: Sequence[str]) -> list[Sighting]:
        return [each for query in _by_ids(column, ids) for each in await self._sightings(query)]

    async def recent_traces(self, count: int) -> list[str]:
        rows = await self._observations({}, fields="core", limit=200, enough=200)
        return list(dict.fromkeys(row.trace_id for row in rows if row.trace_id))[:count]

    async def write_scores(self, scores: Sequence[Mapping[str, Any]]) -> tuple[int, str]:
        """Returns how many were refused, and why. Langfuse does not say which."""
        request = [CreateScoreRequest(**score) for score in scores]
        reply = await self._call(self._api.scores.create, request=request)
        reasons = dict.fromkeys(error.message[:200] for error in getattr(reply, "errors", ()))
        return getattr(reply, "rejected", 0), " ".join(list(reasons)[:3])

    async def program_scores(self, trace_ids: Sequence[str]) -> list[tuple[str, str, object]]:
        """The span, name and value of each score that a program has put on these traces."""
        return [
            (score.subject.id, score.name, score.value)
            for chunk in _chunks(trace_ids)
            for score in await self._scores(trace_id=",".join(chunk), source="API")
            if score.subject
        ]

    async def human_scores(
        self, since: float, feedback_names: Collection[str] = FEEDBACK_NAMES
    ) -> list[HumanScore]:
        """Annotations that have an author, and users' feedback, on traces. The oldest is first."""
        window = {"from_timestamp": _time(since)}
        # A program can write the source ANNOTATION too, but never an author.
        annotations = await self._scores(source="ANNOTATION", **window)
        scores = [score for score in annotations if score.author_user_id]
        if feedback_names:
            scores += await self._scores(source="API", name=",".join(feedback_names), **window)
        found = filter(None, map(_human_score, scores))
        return sorted(found, key=lambda score: score.time)

    async def ensure_queue(self, name: str, labels: Mapping[str, Sequence[str]]) -> Queue:
        """The annotation queue of this name. A new one asks for the `labels`.

        Each label maps to its categories, which are numbered from 0. With none it is yes or no.
        """
        queues = self._api.annotation_queues
        existing = {queue.name: queue.id async for queue in self._numbered(queues.list_queues)}
        if name in existing:
            items = self._numbered(queues.list_queue_items, queue_id=existing[name])
            return Queue(existing[name], {item.object_id async for item in items})
        try:
            configs = await self._ensure_configs(labels)
            made = await self._call(queues.create_queue, name=name, score_config_ids=configs)
        except RejectedError as error:
            full = f" This plan allows no more queues. Use one of: {', '.join(existing)}."
            hint = full if error.status == 405 and existing else ""
            raise InputError(f"Cannot make the queue {name!r}. {error}{hint}") from error
        return Queue(made.id, set())

    async def enqueue(self, queue: Queue, trace_id: str, span_id: str | None = None) -> bool:
        """Add an observation, or else the whole trace. False if it is there already."""
        target = span_id or trace_id
        if target in queue.members:
            return False
        await self._call(
            self._api.annotation_queues.create_queue_item,
            queue_id=queue.id,
            object_id=target,
            object_type=AnnotationQueueObjectType("OBSERVATION" if span_id else "TRACE"),
        )
        queue.members.add(target)
        return True

    async def _ensure_configs(self, labels: Mapping[str, Sequence[str]]) -> list[str]:
        configs = self._api.score_configs
        ids = {c.name: c.id async for c in self._numbered(configs.get) if not c.is_archived}
        for name, categories in labels.items():
            if name not in ids:
                listed = [ConfigCategory(value=n, label=each) for n, each in enumerate(categories)]
                made = await self._call(
                    configs.create,
                    name=name,
                    data_type=ScoreConfigDataType("CATEGORICAL" if listed else "BOOLEAN"),
                    **({"categories": listed} if listed else {}),
                )
                ids[name] = made.id
        return [ids[name] for name in labels]

    async def _sightings(self, query: dict[str, Any]) -> list[Sighting]:
        rows = await self._observations(query, fields="core,basic", limit=_LISTING_PAGE)
        return [
            Sighting(row.trace_id, row.id, row.start_time.timestamp(), row.environment)
            for row in rows
            if row.trace_id
        ]

    async def _observations(self, query: dict[str, Any], **more: Any) -> list[ObservationV2]:
        return await self._all(self._api.observations.get_many, **query, **more)

    async def _scores(self, **query: Any) -> list[Any]:
        fields = "details,subject,annotation"
        return await self._all(self._api.scores.get_many, fields=fields, limit=_SCORE_PAGE, **query)

    async def _all(
        self, route: Callable[..., Awaitable[Any]], enough: float = math.inf, **query: Any
    ) -> list[Any]:
        """A short page, even an empty one, is not the last while it has a cursor."""
        rows: list[Any] = []
        cursor = None
        while True:
            page = await self._call(route, cursor=cursor, **query)
            rows += page.data
            if not (cursor := page.meta.cursor) or len(rows) >= enough:
                return rows

    async def _numbered(
        self, route: Callable[..., Awaitable[Any]], **query: Any
    ) -> AsyncIterator[Any]:
        number, last = 0, 1
        while (number := number + 1) <= last:
            page = await self._call(route, page=number, limit=100, **query)
            last = page.meta.total_pages
            for row in page.data:
                yield row


def _time(moment: float) -> datetime:
    return datetime.fromtimestamp(moment, UTC)


def _chunks(ids: Sequence[str]) -> list[Sequence[str]]:
    return [ids[first : first + IDS_PER_REQUEST] for first in range(0, len(ids), IDS_PER_REQUEST)]


def _by_ids(column: str, ids: Sequence[str]) -> list[dict[str, Any]]:
    if column == "traceId" and len(ids) == 1:
        return [{"trace_id": ids[0]}]
    condition = {"type": "stringOptions", "column": column, "operator": "any of"}
    return [
        {"filter": json.dumps([condition | {"value": chunk}], separators=(",", ":"))}
        for chunk in _chunks(ids)
    ]


def _human_score(score: Any) -> HumanScore | None:
    subject = score.subject
    on_span = subject is not None and subject.kind == "observation"
    trace_id = subject.trace_id if on_span else subject and subject.kind == "trace" and subject.id
    if not trace_id:
        return None
    return HumanScore(
        score.id,
        "annotation" if score.author_user_id else "feedback",
        score.name,
        score.value,
        trace_id,
        subject.id if on_span else None,
        score.timestamp.timestamp(),
        score.author_user_id,
        score.comment,
        score.queue_id,
    )

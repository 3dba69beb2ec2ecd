"""Results as Langfuse scores, which can be sent any number of times and stand once.

Langfuse replaces a score only if its id, its name and the day of its timestamp are all the same.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from spanjudge.evaluation import Score
from spanjudge.evaluation.outcomes import DEFAULT_THRESHOLD
from spanjudge.store.feedback import FEEDBACK
from spanjudge.store.outbox import Entry, Rejection, Scores, Thumb, is_verdict

from .api import Langfuse, Sighting
from .calls import RejectedError

Fields = dict[str, Any]
Group = tuple[int, list[Fields]]
"""A delivery's id and its scores."""

_IDS = uuid.UUID("6f0c1c0e-5d0b-4b57-9a55-0d6e7c1a9b42")
_REQUEST_BYTES = 800_000  # Langfuse takes about 1 MB
_LONGEST_COMMENT = 20_000
_ABSENT = Rejection(
    "Langfuse does not have this trace. If its keys are for only one of the worker's projects, "
    "name that as `project` under [langfuse].",
    missing=True,
)


class LangfuseSink:
    name = "langfuse"

    def __init__(self, langfuse: Langfuse, project: str | None) -> None:
        """With a `project`, the results of all others are passed over."""
        self._langfuse = langfuse
        self._project = project

    async def send(self, items: Sequence[Scores | Thumb]) -> dict[int, Rejection]:
        """Returns the deliveries that Langfuse refused. It raises when Langfuse is down."""
        items = [item for item in items if self._project in (None, item.project)]
        targets = await self._targets(items)
        rejected = {item.delivery_id: _ABSENT for item in items if item.delivery_id not in targets}
        items = [item for item in items if item.delivery_id in targets]
        present = await self._langfuse.program_scores(
            [item.trace_id for item in items if isinstance(item, Scores) and not item.overwrites]
        )
        standing = {(span_id, name) for span_id, name, value in present if is_verdict(name, value)}
        groups = [
            (item.delivery_id, _addressed(item, targets[item.delivery_id], standing))
            for item in items
        ]
        for batch in _batches(groups):
            rejected |= await self._write(batch)
        return rejected

    async def _targets(self, items: Sequence[Scores | Thumb]) -> dict[int, Sighting]:
        """Each delivery's observation, or for a thumb its trace's first.

        Langfuse takes a score for a trace that it never had. Such a score would count in its
        charts, and its comment may quote the users of another project.
        """
        turns = [item for item in items if isinstance(item, Scores)]
        thumbs = [item for item in items if isinstance(item, Thumb)]
        spans = await self._langfuse.find("id", sorted({item.span_id for item in turns}))
        rated = await self._langfuse.find("traceId", sorted({item.trace_id for item in thumbs}))
        by_id = {each[:2]: each for each in spans}
        firsts = {each.trace_id: each for each in sorted(rated, key=lambda each: -each.start)}
        found = {item.delivery_id: by_id.get((item.trace_id, item.span_id)) for item in turns}
        found |= {item.delivery_id: firsts.get(item.trace_id) for item in thumbs}
        return {delivery: target for delivery, target in found.items() if target}

    async def _write(self, groups: list[Group], again: bool = True) -> dict[int, Rejection]:
        """A partial reply only counts what it refused, so halve the batch until that is found."""
        # One request must not hold an id twice: which of the two would stand is left open.
        scores = list({score["id"]: score for _, group in groups for score in group}.values())
        try:
            refused, reason = await self._langfuse.write_scores(scores)
        except RejectedError as error:
            refused, reason = 1, str(error)
        if not refused:
            return {}
        if len(groups) > 1 and refused < len(scores):
            half = len(groups) // 2
            return await self._write(groups[:half]) | await self._write(groups[half:])
        if again:  # an item is also refused when the server's queue fails for a moment
            return await self._write(groups, again=False)
        rejection = Rejection(f"Langfuse refused a score: {reason}", missing=False)
        return {delivery: rejection for delivery, _ in groups}


def _batches(groups: list[Group]) -> list[list[Group]]:
    batches: list[list[Group]] = []
    room = 0
    for group in (group for group in groups if group[1]):
        size = len(json.dumps(group[1], default=str))
        if size > room:
            batches.append([])
            room = _REQUEST_BYTES
        batches[-1].append(group)
        room -= size
    return batches


def _addressed(
    item: Scores | Thumb, target: Sighting, standing: set[tuple[str, str]]
) -> list[Fields]:
    shared = {
        "trace_id": item.trace_id,
        "environment": target.environment or "default",
        "timestamp": datetime.fromtimestamp(target.start, UTC),
    }
    if isinstance(item, Thumb):
        # As in Phoenix, a user's later thumb replaces the earlier.
        thumb = _score(FEEDBACK, "BOOLEAN", int(item.positive), item.comment or "", {})
        return [shared | thumb | {"id": _id(item.trace_id, item.user, FEEDBACK)}]
    return [
        shared
        | score
        | {
            "observation_id": span_id,
            "id": _id(item.trace_id, item.span_id, span_id, score["name"]),
        }
        for span_id, score in _scores(item, standing)
    ]


def _scores(item: Scores, standing: set[tuple[str, str]]) -> Iterator[tuple[str, Fields]]:
    for entry in item.entries(standing):
        comment, outcome = entry.explanation, entry.outcome
        if not isinstance(outcome, Score):
            # A skip or failure keeps the metric's id, so that a later number takes its place.
            label = _score(entry.name, "CATEGORICAL", entry.label, comment, entry.metadata)
            yield item.span_id, label
            continue
        metadata = entry.metadata | {"passed": bool(outcome.passed)}
        if outcome.context_scores:
            metadata["context_scores"] = list(outcome.context_scores)
            yield from _documents(item, entry, outcome.context_scores)
        yield item.span_id, _score(entry.name, "NUMERIC", outcome.value, comment, metadata)


def _documents(item: Scores, entry: Entry, values: Sequence[float]) -> Iterator[tuple[str, Fields]]:
    """Langfuse cannot score a document, so its retriever gets one score that lists them all."""
    by_span: dict[str, dict[int, float]] = defaultdict(dict)
    for index, span_id, position in item.documents:
        if index < len(values):
            by_span[span_id][position] = values[index]
    name = item.name(f"{entry.name.partition('.')[0]}_documents")
    for span_id, judged in by_span.items():
        relevant = {position for position, value in judged.items() if value >= DEFAULT_THRESHOLD}
        lines = [f"{len(relevant)} of {len(judged)} judged documents are relevant."] + [
            f"Document {position + 1}: {'' if position in relevant else 'ir'}relevant ({value:.2f})"
            for position, value in sorted(judged.items())
        ]
        metadata = entry.metadata | {"documents": {str(n): value for n, value in judged.items()}}
        share = len(relevant) / len(judged)
        yield span_id, _score(name, "NUMERIC", share, "\n".join(lines), metadata)


def _score(name: str, kind: str, value: float | str, comment: str, metadata: Fields) -> Fields:
    if len(comment) > _LONGEST_COMMENT:
        comment = comment[:_LONGEST_COMMENT] + "…"
    # Even an empty comment is sent, or that of the replaced score would stay.
    return {
        "name": name,
        "data_type": kind,
        "value": value,
        "comment": comment,
        "metadata": metadata,
    }


def _id(*parts: str | None) -> str:
    return str(uuid.uuid5(_IDS, json.dumps(parts)))

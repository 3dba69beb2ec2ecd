"""Showing new scores to the detectors, and deciding when the anchors must be judged again."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row

from spanjudge.settings import DriftSettings
from spanjudge.stats.findings import REFUSAL_RATE
from spanjudge.store import anchors, observations, watches
from spanjudge.store.observations import Key
from spanjudge.store.watches import Summary

from .inquest import Inquest
from .ledger import Ledger
from .watch import Check, Watch

_ROLLOUT_SECONDS = 60
"""While the new version scored this lately, the old one's scores are a rollout's last."""
_MODEL_CHECK_SECONDS = 600
"""A gateway that keeps naming new models must not use up the budget."""


@dataclass(frozen=True)
class Monitor:
    settings: DriftSettings
    evaluators: Sequence[str]
    channels: Sequence[str]

    def due(self, connection: Connection, projects: Collection[str]) -> list[Key]:
        waiting = observations.waiting_keys(connection, projects, self.evaluators)
        for key, (checking, is_time) in watches.schedule(connection, projects).items():
            if checking:
                waiting.discard(key)
            elif is_time and key.evaluator in self.evaluators:
                waiting.add(key)
        return sorted(waiting)

    def advance(self, connection: Connection, key: Key) -> bool:
        """One transaction, which takes a page of scores. Returns whether more are ready."""
        watches.lock(connection)
        watch, page = Watch.load(connection, key), observations.next_page(connection, key)
        watch = watch or (Watch(Summary(version=page[0].version)) if page else None)
        if not watch or watch.check:
            return False
        taken, rows = _take(connection, key, watch, page)
        metrics = {*watch.detectors, *(metric for row in rows for metric in row.scores)}
        watch.feed(rows, self.settings.false_alarms / _streams(connection, key, len(metrics)))
        observations.mark_seen(connection, key, [row.id for row in page[:taken]], watch.seen)
        watch.seen += taken
        self._collect_anchors(connection, key, watch, rows)
        ledger = Ledger(connection, key, self.channels)
        ledger.compare_with_floors(watch.summary, self.settings.floors)
        while watch.pending and ledger.enter_quietly(*watch.pending[0]):
            del watch.pending[0]
        inquest = Inquest(connection, key, watch)
        for metric, change in [each for each in watch.provisional if inquest.has_enough(each[1])]:
            watch.provisional.remove((metric, change))
            ledger.revise(metric, change, inquest.attribute(metric, change)[0])
        due_at = watch.next_routine_check(self.settings)
        if watch.pending:
            watch.check = Check("change", watch.summary.version)
        elif not watch.check and due_at and due_at <= time.time():
            watch.check = Check("schedule", watch.summary.version)
        watch.save(connection, key, self.settings)
        return not watch.check and (taken < len(page) or taken == observations.PAGE)

    def _collect_anchors(
        self, connection: Connection, key: Key, watch: Watch, rows: Sequence[Row[Any]]
    ) -> None:
        if any(stream.alarmed for stream in watch.summary.streams.values()):
            began = min((change.began for _, change in watch.pending), default=0.0)
            rows = [row for row in rows if row.time < began]
        usable = [row for row in rows if _is_judged(row)]
        anchors.top_up(connection, key, usable, self.settings.anchors)
        if watch.summary.learned:
            anchors.keep(connection, key)


def _take(
    connection: Connection, key: Key, watch: Watch, page: Sequence[Row[Any]]
) -> tuple[int, list[Row[Any]]]:
    """How many rows can be dealt with before the judge must be checked, and which of them count."""
    rows: list[Row[Any]] = []
    summary = watch.summary
    for taken, row in enumerate(page):
        if not _is_judged(row):  # whatever its version, it shows the judge's health
            rows.append(row)
            continue
        if _is_leftover(watch, row):
            continue
        check = _check_before(watch, row)
        if check and rows:  # they may raise an alarm, which comes first
            return taken, rows
        if check and summary.learned:
            watch.check = check
            return taken, rows
        if check:  # there is no baseline to carry over
            anchors.clear(connection, key)
            watch.detectors = {}
            watch.switch_to(row.version)
        rows.append(row)
    return len(page), rows


def _is_judged(row: Row[Any]) -> bool:
    return bool(row.scores.keys() - {REFUSAL_RATE})


def _is_leftover(watch: Watch, row: Row[Any]) -> bool:
    """From a former version, and no sign that it is back."""
    if row.version == watch.summary.version or row.version not in watch.retired:
        return False
    return bool(
        row.judged_at < max(watch.retired[row.version], watch.summary.last_at + _ROLLOUT_SECONDS)
    )


def _check_before(watch: Watch, row: Row[Any]) -> Check | None:
    if row.version != watch.summary.version:
        return Check("version", row.version)
    strangers = sorted(set(row.models) - set(watch.models))
    rested = time.time() > watch.tried_at + _MODEL_CHECK_SECONDS
    if strangers and watch.models and watch.summary.learned and rested:
        note = f"The judge now answers as {strangers[0]}, and did as {watch.models[-1]}."
        return Check("model", row.version, note)
    return None


def _streams(connection: Connection, key: Key, own: int) -> int:
    """How many streams share the project's false-alarm budget."""
    others = watches.summaries(connection, [key.project])
    return max(own + sum(len(each.streams) for other, each in others.items() if other != key), 1)

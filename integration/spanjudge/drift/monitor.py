"""Showing new scores to the detectors, and deciding when the anchors must be judged again."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row

from spanjudge.evaluation import Evaluator
from spanjudge.settings import Settings
from spanjudge.store import anchors, observations, watches
from spanjudge.store.observations import Key, is_judged
from spanjudge.store.watches import Summary

from .allowance import affordable, cost_of, rest_between
from .inquest import Inquest
from .ledger import Ledger
from .watch import Check, Watch

_MODEL_CHECK_SECONDS = 600
"""A gateway that keeps naming new models must not use up the budget."""


@dataclass(frozen=True)
class Monitor:
    settings: Settings
    evaluators: Mapping[str, Evaluator]
    routine: bool
    """Whether it orders routine checks. A single pass does not."""

    def due(self, connection: Connection, projects: Collection[str]) -> list[Key]:
        waiting = observations.waiting_keys(connection, projects, self.evaluators)
        summaries = watches.summaries(connection, projects)
        for key, (checking, is_time) in watches.schedule(connection, projects).items():
            if checking:
                waiting.discard(key)
            elif is_time and key in summaries and self._keeps_routine(key, summaries[key]):
                waiting.add(key)
        return sorted(waiting)

    def advance(self, connection: Connection, key: Key) -> bool:
        """One transaction, which takes a page of scores. Returns whether more are ready."""
        watches.lock(connection)
        watch, page = Watch.load(connection, key), observations.next_page(connection, key)
        watch = watch or (Watch(Summary(version=page[0].version)) if page else None)
        if not watch or watch.check:
            return False
        drift, ledger = self.settings.drift, Ledger(connection, key, self.settings.alerts.channels)
        taken, rows = _take(ledger, watch, page)
        metrics = {*watch.detectors, *(metric for row in rows for metric in row.scores)}
        watch.feed(rows, drift.false_alarms / _streams(connection, key, len(metrics)))
        observations.mark_seen(connection, key, [row.id for row in page[:taken]], watch.seen)
        watch.seen += taken
        self._collect_anchors(connection, key, watch, rows)
        ledger.compare_with_floors(watch.summary, drift.floors)
        while watch.pending and ledger.enter_quietly(*watch.pending[0]):
            del watch.pending[0]
        inquest = Inquest(connection, key, watch)
        for metric, change in [each for each in watch.provisional if inquest.has_enough(each[1])]:
            watch.provisional.remove((metric, change))
            ledger.revise(metric, change, inquest.attribute(metric, change)[0])
        if watch.pending:
            watch.check = Check("change", watch.summary.version)
        elif not watch.check and self._is_routine_due(connection, key, watch):
            watch.check = Check("schedule", watch.summary.version)
        watch.save(connection, key, drift)
        return not watch.check and (taken < len(page) or taken == observations.PAGE)

    def _keeps_routine(self, key: Key, summary: Summary) -> bool:
        evaluator = self.evaluators.get(key.evaluator)
        return self.routine and evaluator is not None and evaluator.version == summary.version

    def _is_routine_due(self, connection: Connection, key: Key, watch: Watch) -> bool:
        def is_due() -> bool:
            due_at = watch.next_routine_check(self.settings.drift)
            return due_at is not None and due_at <= time.time()

        if not self._keeps_routine(key, watch.summary) or not is_due():
            return False
        if watch.rest is None:
            evaluator, cap = self.evaluators[key.evaluator], self.settings.budget
            cost = cost_of(affordable(anchors.load(connection, key), evaluator, cap), evaluator)
            watch.rest = rest_between(connection, key, cost, cap)
        return is_due()

    def _collect_anchors(
        self, connection: Connection, key: Key, watch: Watch, rows: Sequence[Row[Any]]
    ) -> None:
        if any(stream.alarmed for stream in watch.summary.streams.values()):
            began = min((change.began for _, change in watch.pending), default=0.0)
            rows = [row for row in rows if row.time < began]
        usable = [row for row in rows if is_judged(row)]
        anchors.top_up(connection, key, usable, self.settings.drift.anchors)
        if watch.summary.learned:
            anchors.keep(connection, key)


def _take(ledger: Ledger, watch: Watch, page: Sequence[Row[Any]]) -> tuple[int, list[Row[Any]]]:
    """How many rows can be dealt with before the judge must be checked, and which of them count."""
    rows: list[Row[Any]] = []
    summary = watch.summary
    for taken, row in enumerate(page):
        # Whatever its version, a gap shows the judge's health. But a leftover's plain refusal
        # goes with the scores around it, or the refusal rate would leap.
        if watch.is_leftover(row) and (is_judged(row) or not row.gaps):
            continue
        if not is_judged(row):
            rows.append(row)
            continue
        check = _check_before(watch, row)
        if check and rows:  # they may raise an alarm, which comes first
            return taken, rows
        if check and summary.learned:
            watch.check = check
            return taken, rows
        if check:  # there is no baseline to carry over
            anchors.clear(ledger.connection, ledger.key)
            ledger.lose(watch.detectors)
            watch.detectors = {}
            watch.switch_to(row.version)
        rows.append(row)
    return len(page), rows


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

"""One evaluator's streams in one project and environment: what is remembered between scores."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter
from sqlalchemy import Connection, Row

from spanjudge.settings import DriftSettings
from spanjudge.stats.change import Detector
from spanjudge.stats.findings import REFUSAL_RATE, Change
from spanjudge.stats.offsets import Offset, Scores, paired
from spanjudge.store import watches
from spanjudge.store.observations import FAILED, Key
from spanjudge.store.watches import StreamSummary, Summary

ATTEMPTS = 20
_MODELS = 20
_VERSIONS = 10
_ROLLOUT_SECONDS = 60
"""While the new version scored this lately, the old one's scores are a rollout's last."""
_RETURN_SECONDS, _DAY = 600, 86_400


@dataclass
class Check:
    """A request to judge the anchors again."""

    reason: Literal["change", "version", "model", "schedule"]
    version: str
    note: str | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    due_at: float = field(default_factory=time.time)
    attempts: int = 0
    """Those that failed while the judge was scoring live turns."""
    failures: int = 0
    """Outages too."""


@dataclass
class Watch:
    summary: Summary
    detectors: dict[str, Detector] = field(default_factory=dict)
    since: dict[str, float] = field(default_factory=dict)
    """By metric, when its present stretch began. A straggler from before belongs to another."""
    judge_since: float = 0.0
    """Turns before this time were scored by a judge that has changed since."""
    pending: list[tuple[str, Change]] = field(default_factory=list)
    """Changes that wait for the check, in order."""
    provisional: list[tuple[str, Change]] = field(default_factory=list)
    """Alarms whose cause rests on few turns."""
    check: Check | None = None
    tried_at: float = 0.0
    """When the last check ended, well or not."""
    offsets: dict[str, Offset] = field(default_factory=dict)
    """From the last check."""
    noise: dict[str, float] = field(default_factory=dict)
    models: list[str] = field(default_factory=list)
    retired: dict[str, float] = field(default_factory=dict)
    """Former versions, and when each was given up."""
    returns: list[float] = field(default_factory=list)
    """When a former version last came back, and when one did in the day before that."""
    rest: float | None = None
    """The seconds that the budget needs between routine checks, once that is worked out."""
    seen: int = 0
    judge_answered: bool = True

    @classmethod
    def load(cls, connection: Connection, key: Key) -> "Watch | None":
        state = watches.load_state(connection, key)
        return None if state is None else _STATE.validate_json(state)

    def save(self, connection: Connection, key: Key, settings: DriftSettings) -> None:
        self.summarise()
        checking = self.check.version if self.check else None
        due_at = self.check.due_at if self.check else self.next_routine_check(settings)
        watches.save(
            connection, key, _STATE.dump_json(self).decode(), self.summary, checking, due_at
        )

    def next_routine_check(self, settings: DriftSettings) -> float | None:
        """A judge that has scored nothing since the last check is not worth the calls."""
        summary = self.summary
        if not summary.learned or not settings.anchors or summary.scored_at <= self.tried_at:
            return None
        rest = max(settings.anchor_hours * 3600, self.rest or 0)
        return max(self.tried_at, summary.first_at) + rest

    def is_leftover(self, row: Row[Any]) -> bool:
        """From a former version, and either no sign that it is back or too soon to follow it."""
        if row.version == self.summary.version or row.version not in self.retired:
            return False
        until = max(self.retired[row.version], self.summary.scored_at + _ROLLOUT_SECONDS)
        if self.returns:  # each switch is paid for, and workers that disagree would never stop
            wait = min(_RETURN_SECONDS * 4 ** (len(self.returns) - 1), _DAY / 2)
            until = max(until, self.returns[-1] + wait)
        return bool(row.judged_at < until)

    def retire(self, version: str) -> None:
        self.retired = dict([*self.retired.items(), (version, time.time())][-_VERSIONS:])

    def switch_to(self, version: str) -> None:
        if version in self.retired:
            now = time.time()
            self.returns = [*(each for each in self.returns if each > now - _DAY), now]
        self.retire(self.summary.version)
        self.retired.pop(version, None)
        self.summary.version, self.models, self.rest = version, [], None

    def summarise(self) -> None:
        self.summary.streams = {
            name: summarise(each) for name, each in sorted(self.detectors.items())
        }

    def feed(self, rows: Sequence[Row[Any]], budget: float) -> None:
        streams: dict[str, list[tuple[float, float, str | None]]] = {}
        for row in rows:
            for metric, value in self._admit(row).items():
                if row.time >= self.since.get(metric, 0):
                    streams.setdefault(metric, []).append((value, row.time, row.session))
        found = []
        for metric, scores in streams.items():
            values, times, sessions = zip(*scores, strict=True)
            detector = self.detectors.setdefault(metric, Detector(metric != REFUSAL_RATE))
            for change in detector.feed(values, times, sessions, budget):
                found.append((metric, change))
                self.since[metric] = change.began if change.kind == "alarm" else change.time
        # In time, except that a stream that got worse speaks for those that moved with it.
        worse = {metric for metric, change in found if change.worse}
        self.pending += sorted(found, key=lambda each: (each[0] not in worse, each[1].time))
        self.summarise()

    def carry(
        self,
        old: Sequence[Scores],
        new: Sequence[Scores],
        doubtful_since: float,
        alarmed: set[str],
    ) -> None:
        """Restate each baseline for a changed judge. Only the `alarmed` metrics stay so."""
        pairs = paired(old, new)
        self.detectors = {
            metric: detector.carried(*pairs[metric], doubtful_since, metric in alarmed)
            for metric, detector in self.detectors.items()
            if metric in pairs
        }
        self.noise, self.provisional = {}, []

    def note_attempts(self, failed: Sequence[bool]) -> None:
        self.summary.attempts = [*self.summary.attempts, *failed][-ATTEMPTS:]

    def _admit(self, row: Row[Any]) -> Mapping[str, float]:
        """Note the judge's health, and return the scores that count."""
        summary, scores, gaps = self.summary, dict(row.scores), row.gaps
        summary.first_at = summary.first_at or row.judged_at
        summary.longest_gap = max(
            summary.longest_gap, row.judged_at - (summary.last_at or row.judged_at)
        )
        summary.last_at = max(summary.last_at, row.judged_at)
        self.models = list(dict.fromkeys([*self.models, *row.models]))[-_MODELS:]
        judged, failed = scores.keys() - {REFUSAL_RATE}, FAILED in gaps.values()
        if judged:
            summary.scored_at = max(summary.scored_at, row.judged_at)
        if judged or failed:
            self.note_attempts([failed])
        for metric in judged:
            summary.unscored.pop(metric, None)
        for metric, code in gaps.items():
            if code not in (FAILED, "budget"):
                summary.unscored[metric] = (summary.unscored.get(metric, (0, ""))[0] + 1, code)
        # A plain refusal needs no judge. Were it to count while the judge is down or samples,
        # and other turns not, the refusal rate would leap. So it shares its neighbour's fate.
        if failed or "budget" in gaps.values():
            self.judge_answered = False
        elif judged:
            self.judge_answered = True
        if not self.judge_answered:
            scores.pop(REFUSAL_RATE, None)
        return scores


def summarise(detector: Detector) -> StreamSummary:
    return StreamSummary(**{name: getattr(detector, name) for name in StreamSummary.model_fields})


_STATE = TypeAdapter(Watch)

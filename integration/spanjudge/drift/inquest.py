"""The turns on either side of a change, and the cause that they point to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from spanjudge.stats.causes import attribute, lasting
from spanjudge.stats.findings import Attribution, Change
from spanjudge.store import anchors, incidents, observations
from spanjudge.store.observations import Key, Scored

from .cases import case_of, examples
from .watch import Watch

ENOUGH = 120
"""Turns since a change, to name its cause well."""
_BEFORE, _AFTER = 1000, 300


@dataclass(frozen=True)
class Inquest:
    connection: Connection
    key: Key
    watch: Watch

    def attribute(
        self, metric: str, change: Change, rescored: Sequence[Scored] | None = None
    ) -> tuple[Attribution, list[str]]:
        """With example traces. `rescored` are the anchors under a judge that has moved."""
        watch, after = self.watch, self.after(metric, change)
        before: list[Scored] = []
        if rescored is None:
            since = max(watch.judge_since, incidents.last_closed_at(self.connection, self.key))
            before = self._between(since, change.began, _BEFORE)
            rescored = anchors.load(self.connection, self.key) if len(before) < ENOUGH else ()
        known = {each.turn_id for each in before}
        before += [e for e in rescored if e.turn_id not in known and e.time < change.began]
        cases = (list(map(case_of, turns)) for turns in (before, after))
        found = attribute(metric, change, watch.offsets, *cases)
        if len(after) < ENOUGH / 2:
            found = replace(
                found, evidence=(*found.evidence, f"This rests on only {len(after)} turns.")
            )
        return found, examples(after, metric, change.direction)

    def after(self, metric: str, change: Change) -> list[Scored]:
        """The turns that raised the alarm, and if they are few, those that have followed."""
        alarm = math.nextafter(change.time, math.inf)
        found = self._between(change.began, alarm, _AFTER)
        following = self._between(alarm, math.inf, max(ENOUGH - len(found), 0), latest=False)
        return found + following[: lasting(metric, change, [each.scores for each in following])]

    def has_enough(self, change: Change) -> bool:
        return observations.arrivals(self.connection, self.key, change.began)[0] >= ENOUGH

    def _between(self, since: float, until: float, count: int, latest: bool = True) -> list[Scored]:
        version = self.watch.summary.version
        return observations.between(self.connection, self.key, version, since, until, count, latest)

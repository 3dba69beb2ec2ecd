"""From changes to incidents: one for all the streams that moved together."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from spanjudge.stats.findings import Attribution, Change
from spanjudge.store import incidents
from spanjudge.store.incidents import Incident, Kind, Movement
from spanjudge.store.observations import Key
from spanjudge.store.watches import Summary

_SAME_CAUSE_SECONDS = 600
_FLOOR_SCORES = 30
_LOST = (
    "The baseline was lost: the judge changed, and too few anchor turns could be judged to carry "
    "it over. Whatever level the scores have now is learned as normal, even if the fault remains."
)


@dataclass(frozen=True)
class Ledger:
    """The incidents of one watch, within a transaction that holds the lock."""

    connection: Connection
    key: Key
    channels: Sequence[str]

    def enter_quietly(self, metric: str, change: Change) -> bool:
        """Enter the change if no message depends on whether the judge is steady."""
        if change.kind == "alarm":
            return self._join(metric, change, ())
        incident = self.holding(metric)
        if incident and incident.worse and not self._others_hold(incident, metric):
            return False
        self.end(metric, change)
        return True

    def open(
        self, metric: str, change: Change, attribution: Attribution, examples: Sequence[str]
    ) -> bool:
        """Returns whether that is a new incident, with a message of its own."""
        if self._join(metric, change, attribution.causes):
            return False
        self.announce(
            "quality",
            metric=metric,
            worse=change.worse,
            began=change.began,
            noticed=change.time,
            movements=[Movement.of(self.key.evaluator, metric, change)],
            examples=examples,
            **vars(attribution),
        )
        return True

    def revise(self, metric: str, change: Change, attribution: Attribution) -> None:
        """Better grounds for an incident's cause. They are no reason for another message."""
        incident = self.holding(metric)
        if incident and (incident.key, incident.metric, incident.began) == (
            self.key,
            metric,
            change.began,
        ):
            incidents.save(self.connection, incident.model_copy(update=vars(attribution)))

    def announce(self, kind: Kind, **details: Any) -> None:
        incident = Incident(kind=kind, **self.key._asdict(), **details)
        incidents.open_incident(self.connection, incident, self.channels)

    def end(self, metric: str, change: Change | None) -> None:
        """Without a change, the stream has lost its baseline."""
        if not (incident := self.holding(metric)):
            return
        for movement in filter(lambda each: self._is_own(each, metric), incident.movements):
            movement.end(change.after if change else None)
        if self._others_hold(incident, metric):
            incidents.save(self.connection, incident)
        elif change is None:
            self._close_as_lost(incident)
        elif change.kind == "settled":
            incidents.close(self.connection, incident, "settled")
        else:
            if judge := self.about_judge():
                incident.caveat = f"The judge is not back: incident {judge.id} stays open."
            incidents.close(self.connection, incident, "recovered", self.channels)

    def lose(self, metrics: Collection[str]) -> None:
        """These streams have lost their baselines, so nothing could show that they are back."""
        for metric in metrics:
            self.end(metric, None)
        if (incident := self.about_judge()) and incident.metric in metrics:
            self._close_as_lost(incident)

    def holding(self, metric: str) -> Incident | None:
        """The open incident that waits for this metric."""
        for incident in self._open("quality"):
            if any(self._is_own(each, metric) for each in incident.movements):
                return incident
        return None

    def about_judge(self) -> Incident | None:
        return next((each for each in self._open("judge") if each.key == self.key), None)

    def condition(
        self,
        kind: Kind,
        holds: bool | None,
        evidence: str,
        began: float,
        metric: str = "",
    ) -> None:
        """An incident that lasts as long as something holds. None leaves it as it is."""
        identity = (kind, self.key, metric)
        active = incidents.active(self.connection)
        incident = next((i for i in active if (i.kind, i.key, i.metric) == identity), None)
        if holds and not incident:
            self.announce(kind, metric=metric, began=began, evidence=[evidence])
        elif holds is False and incident:
            incidents.close(self.connection, incident, "recovered", self.channels)

    def compare_with_floors(self, summary: Summary, floors: Mapping[str, float]) -> None:
        for metric, stream in summary.streams.items():
            level, floor = stream.recent, floors.get(metric, 0.0)
            if level is None or level.n < _FLOOR_SCORES:
                continue
            # The way back is longer, or a mean that hovers at the floor would alert all day.
            margin = min(level.mean - level.low, floor, (1 - floor) / 2)
            holds = True if level.mean < floor else False if level.mean >= floor + margin else None
            evidence = f"The last {level.n} scores average {level}, under the floor of {floor:g}."
            self.condition("floor", holds, evidence, summary.last_at, metric)

    def _close_as_lost(self, incident: Incident) -> None:
        incident.caveat = _LOST
        incidents.close(self.connection, incident, "lost", self.channels)

    def _join(self, metric: str, change: Change, causes: Sequence[str]) -> bool:
        for incident in self._open("quality"):
            # When a change began is an estimate, and the weaker it is the rougher.
            slack = incident.noticed - incident.began
            if causes and set(causes) <= set(incident.causes):
                slack = max(slack, _SAME_CAUSE_SECONDS)
            if change.began <= incident.noticed + slack and (incident.worse or not change.worse):
                incident.movements.append(Movement.of(self.key.evaluator, metric, change))
                incidents.save(self.connection, incident)
                return True
        return False

    def _open(self, kind: Kind) -> list[Incident]:
        wanted = (kind, self.key.project, self.key.environment)
        found = incidents.still_open(self.connection)
        return [each for each in found if (each.kind, each.project, each.environment) == wanted]

    def _is_own(self, movement: Movement, metric: str) -> bool:
        return not movement.ended and (movement.evaluator, movement.metric) == (
            self.key.evaluator,
            metric,
        )

    def _others_hold(self, incident: Incident, metric: str) -> bool:
        others = (each for each in incident.movements if not self._is_own(each, metric))
        return any(not each.ended and each.worse == incident.worse for each in others)

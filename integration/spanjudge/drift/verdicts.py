"""What follows from a check of the anchors: an incident, a recovery, or a restated baseline."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from spanjudge.settings import Settings
from spanjudge.stats.causes import describe_move
from spanjudge.stats.findings import Change
from spanjudge.stats.offsets import LEAST_ANCHORS, Scores, measure_offsets, moved_metric
from spanjudge.store import anchors, incidents, observations, watches
from spanjudge.store.incidents import Movement
from spanjudge.store.observations import Key, Scored

from .cases import examples
from .checks import Rejudged
from .inquest import ENOUGH, Inquest
from .ledger import Ledger
from .watch import Check, Watch

_GATHERING_SECONDS = 120
_BACK = 1.5
"""Standard errors from its old scores, within which a judge is back."""
_RETRY_SECONDS, _ATTEMPTS = 60, 10
_BUDGET_SHARE = 0.1
"""Of the daily cap, for routine checks."""


def needs_anchors(watch: Watch, version: str) -> bool:
    """False when the last check began after every score behind the waiting changes was given."""
    checked_at = watch.summary.anchors_checked_at
    if not watch.pending or version != watch.summary.version or checked_at is None:
        return True
    return watch.summary.last_at > checked_at


def turns_to_rejudge(connection: Connection, key: Key, watch: Watch, version: str) -> list[Scored]:
    """The anchors. A new version gets twice as many recent turns too, since every later comparison
    rests on how well its offset is known."""
    chosen = anchors.load(connection, key)
    if version != watch.summary.version and not any(d.alarmed for d in watch.detectors.values()):
        known, old = {each.turn_id for each in chosen}, watch.summary.version
        recent = observations.between(
            connection, key, old, watch.judge_since, math.inf, 2 * len(chosen)
        )
        chosen += [each for each in recent if each.turn and each.turn_id not in known]
    return chosen


def is_gathering(connection: Connection, key: Key, watch: Watch) -> bool:
    """A steep fall alarms after a few turns, too few to name its cause. While more keep coming,
    they are worth a short wait."""
    alarm = next((change for _, change in watch.pending if change.kind == "alarm"), None)
    now = time.time()
    if not alarm or not watch.check or now > watch.check.due_at + _GATHERING_SECONDS:
        return False
    count, latest = observations.arrivals(connection, key, alarm.began)
    pause = min(max(5 * (alarm.time - alarm.began) / alarm.after.n, 3), 30)
    return count < ENOUGH and now < latest + pause


def conclude(
    connection: Connection,
    key: Key,
    check_id: str,
    rejudged: Rejudged | None,
    started_at: float,
    settings: Settings,
) -> None:
    """`rejudged` is None when the last check stands."""
    watches.lock(connection)
    watch = Watch.load(connection, key)
    if not watch or not (check := watch.check) or check.id != check_id:
        return  # another worker has, believing this one dead
    verdict = _Verdict(connection, Ledger(connection, key, settings.alerts.channels), watch, check)
    watch.check = None
    if rejudged is None:
        verdict.report()
    else:
        if rejudged.version == watch.summary.version:
            verdict.same_version(rejudged)
        else:
            verdict.new_version(rejudged)
        if check.version != rejudged.version:  # no worker runs that one any more
            watch.retire(check.version)
        watch.tried_at = time.time()
        watch.models = list(dict.fromkeys([*watch.models, *rejudged.usage.models]))
        if rejudged.enough:
            watch.summary.anchors_checked_at = started_at
            usage, cap = rejudged.usage, settings.budget
            share = max(usage.calls / max(cap.max_calls, 1), usage.tokens / max(cap.max_tokens, 1))
            watch.rest = 86_400 * share / _BUDGET_SHARE
    watch.save(connection, key, settings.drift)


@dataclass(frozen=True)
class _Verdict:
    connection: Connection
    ledger: Ledger
    watch: Watch
    check: Check

    @property
    def inquest(self) -> Inquest:
        return Inquest(self.connection, self.ledger.key, self.watch)

    def same_version(self, rejudged: Rejudged) -> None:
        watch = self.watch
        alarms = {
            metric: change for metric, change in reversed(watch.pending) if change.kind == "alarm"
        }
        began = min((change.began for change in alarms.values()), default=math.inf)
        # An anchor from after the change may have had the changed judge the first time.
        pairs = [(a, b) for a, b in zip(rejudged.old, rejudged.new, strict=True) if a.time < began]
        old, new = [a.scores for a, _ in pairs], [b.scores for _, b in pairs]
        watch.offsets = measure_offsets(old, new, watch.noise)
        if moved := moved_metric(watch.offsets, alarms):
            self._judge_moved(moved, alarms.get(moved), rejudged, old, new)
            return
        if rejudged.enough:
            watch.noise = {metric: offset.noise for metric, offset in watch.offsets.items()}
            # For a metric that was added since the anchors were chosen.
            filled = {a.turn_id: b.scores | a.scores for a, b in pairs}
            anchors.rescore(self.connection, self.ledger.key, filled)
        self.report()

    def new_version(self, rejudged: Rejudged) -> None:
        watch = self.watch
        watch.offsets = {}
        self.report()  # the judge that gave those scores is gone, and cannot be asked
        held = len(anchors.load(self.connection, self.ledger.key))
        if (
            held >= LEAST_ANCHORS
            and len(rejudged.new) < held / 2
            and self.check.attempts < _ATTEMPTS
        ):
            due_at = time.time() + _RETRY_SECONDS
            watch.check = replace(self.check, attempts=self.check.attempts + 1, due_at=due_at)
            return
        old, new = [each.scores for each in rejudged.old], [each.scores for each in rejudged.new]
        alarmed = {metric for metric, detector in watch.detectors.items() if detector.alarmed}
        watch.switch_to(rejudged.version)
        self._close_if_judge_is_back(rejudged)
        self._carry(rejudged, old, new, math.inf, alarmed)

    def report(self) -> None:
        """Enter the waiting changes, with the judge as the last check found it."""
        for metric, change in self.watch.pending:
            if change.kind != "alarm":
                self.ledger.end(metric, change)
            elif not self.ledger.enter_quietly(metric, change):
                self.ledger.open(metric, change, *self.inquest.attribute(metric, change))
                if not self.inquest.has_enough(change):
                    self.watch.provisional.append((metric, change))
        self.watch.pending = []

    def _judge_moved(
        self,
        metric: str,
        alarm: Change | None,
        rejudged: Rejudged,
        old: Sequence[Scores],
        new: Sequence[Scores],
    ) -> None:
        watch, ledger = self.watch, self.ledger
        # What was reported stays open, even if the changed judge made it look recovered.
        alarmed = {name for name in watch.detectors if ledger.holding(name)}
        told = False
        for name, change in watch.pending:
            if change.kind == "alarm" and change.worse and watch.detectors[name].alarmed:
                attribution, worst = self.inquest.attribute(name, change, rejudged.new)
                if set(attribution.causes) - {"judge"} and "judge" in attribution.causes:
                    ledger.open(name, change, attribution, worst)
                    alarmed.add(name)
                    told = True
        if ledger.about_judge():
            self._close_if_judge_is_back(rejudged)
        elif not told:
            self._announce_judge(metric, alarm, rejudged)
        # Without an alarm, all that is known is that the judge was steady at the last check.
        steady_until = watch.summary.anchors_checked_at or watch.summary.first_at
        if self.check.reason == "model":
            steady_until = math.inf
        began = (change.began for _, change in watch.pending)
        self._carry(rejudged, old, new, min(began, default=steady_until), alarmed)
        watch.judge_since, watch.pending = time.time(), []

    def _announce_judge(self, metric: str, alarm: Change | None, rejudged: Rejudged) -> None:
        offset, summary = self.watch.offsets[metric], self.watch.summary
        anchors.remember_scores(self.connection, self.ledger.key)
        began = summary.anchors_checked_at or summary.first_at
        if self.check.reason == "model":
            began = self.check.due_at
        movement = Movement(
            evaluator=self.ledger.key.evaluator,
            metric=metric,
            direction=offset.direction,
            worse=True,
            before=alarm.before if alarm else offset.before,
            after=alarm.after if alarm else offset.after,
        )
        shown = self.inquest.after(metric, alarm) if alarm else rejudged.new
        self.ledger.announce(
            "judge",
            metric=metric,
            began=alarm.began if alarm else began,
            movements=[movement],
            causes=["judge"],
            evidence=list(filter(None, [describe_move(metric, offset), self.check.note])),
            examples=examples(shown, metric, offset.direction),
        )

    def _close_if_judge_is_back(self, rejudged: Rejudged) -> None:
        if not (incident := self.ledger.about_judge()):
            return
        earlier = anchors.remembered(self.connection, self.ledger.key)
        known = [each for each in rejudged.new if each.turn_id in earlier]
        offsets = measure_offsets(
            [earlier[e.turn_id] for e in known], [e.scores for e in known], {}
        )
        movement, offset = incident.movements[0], offsets.get(incident.metric)
        if (
            offset
            and not moved_metric(offsets, {})
            and (offset.direction != movement.direction or abs(offset.z) < _BACK)
        ):
            movement.end(offset.after)
            incidents.close(self.connection, incident, "recovered", self.ledger.channels)

    def _carry(
        self,
        rejudged: Rejudged,
        old: Sequence[Scores],
        new: Sequence[Scores],
        doubtful_since: float,
        alarmed: set[str],
    ) -> None:
        self.watch.carry(old, new, doubtful_since, alarmed)
        self.watch.offsets = measure_offsets(new, new, {})  # they are the reference from here on
        scores = {each.turn_id: each.scores for each in rejudged.new}
        anchors.rescore(self.connection, self.ledger.key, scores, drop_others=True)

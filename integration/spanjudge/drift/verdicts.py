"""What follows from a check of the anchors: an incident, a recovery, or a restated baseline."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from spanjudge.evaluation import Evaluator
from spanjudge.settings import BudgetSettings, Settings
from spanjudge.stats.causes import describe_move
from spanjudge.stats.findings import Change
from spanjudge.stats.offsets import LEAST_ANCHORS, Scores, measure_offsets, moved_metric
from spanjudge.store import anchors, incidents, observations, watches
from spanjudge.store.incidents import Movement
from spanjudge.store.observations import Key, Scored

from .allowance import VERSION_SHARE, affordable, rest_between
from .cases import examples
from .checks import Rejudged
from .inquest import ENOUGH, Inquest
from .ledger import Ledger
from .watch import Check, Watch

_GATHERING_SECONDS = 120
_BACK = 1.5
"""Standard errors from its old scores, within which a judge is back."""
_RETRY_SECONDS, _LONGEST_RETRY, _ATTEMPTS = 60, 900, 10


def needs_anchors(watch: Watch) -> bool:
    """False when the last check began after every score behind the waiting changes was given."""
    checked_at = watch.summary.anchors_checked_at
    if not watch.pending or checked_at is None:
        return True
    return watch.summary.last_at > checked_at


def turns_to_rejudge(
    connection: Connection, key: Key, watch: Watch, evaluator: Evaluator, cap: BudgetSettings
) -> list[Scored]:
    """The anchors, as far as the cap allows. A new version gets twice as many recent turns too,
    since every later comparison rests on how well its offset is known."""
    chosen = anchors.load(connection, key)
    if evaluator.version == watch.summary.version:
        return affordable(chosen, evaluator, cap)
    if not any(d.alarmed for d in watch.detectors.values()):
        known, old = {each.turn_id for each in chosen}, watch.summary.version
        recent = observations.between(
            connection, key, old, watch.judge_since, math.inf, 2 * len(chosen)
        )
        chosen += [each for each in recent if each.turn and each.turn_id not in known]
    return affordable(chosen, evaluator, cap, VERSION_SHARE)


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
    """`rejudged` is None when the last check stands, or this worker may not make the check."""
    watches.lock(connection)
    watch = Watch.load(connection, key)
    if not watch or not (check := watch.check) or check.id != check_id:
        return  # another worker has, believing this one dead
    verdict = _Verdict(connection, Ledger(connection, key, settings.alerts.channels), watch, check)
    watch.check = None
    if rejudged is None:
        verdict.unchecked()
    else:
        if rejudged.version == watch.summary.version:
            verdict.same_version(rejudged)
        else:
            verdict.new_version(rejudged)
        watch.tried_at = time.time()
        watch.models = list(dict.fromkeys([*watch.models, *rejudged.usage.models]))
        if rejudged.enough and not watch.check:
            watch.summary.anchors_checked_at = started_at
            if not rejudged.usage.cached_calls:  # else it was begun earlier, and looks too cheap
                watch.rest = rest_between(connection, key, rejudged.usage, settings.budget)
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

    def unchecked(self) -> None:
        watch = self.watch
        if self.check.reason == "version":  # no worker runs that one any more
            watch.retire(self.check.version)
        elif self.check.reason == "model":
            watch.tried_at = time.time()
        if watch.pending and needs_anchors(watch):
            watch.offsets = {}  # the judge that gave those scores is gone, and cannot be asked
        self.report()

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
        wanted = min(len(anchors.load(self.connection, self.ledger.key)), rejudged.asked)
        too_few = len(rejudged.new) < max(wanted / 2, LEAST_ANCHORS)
        if wanted >= LEAST_ANCHORS and too_few and (retry := self._retry(rejudged)):
            watch.check = retry
            return
        old, new = [each.scores for each in rejudged.old], [each.scores for each in rejudged.new]
        alarmed = {metric for metric, detector in watch.detectors.items() if detector.alarmed}
        watch.switch_to(rejudged.version)
        self._close_if_judge_is_back(rejudged)
        self._carry(rejudged, old, new, math.inf, alarmed)

    def _retry(self, rejudged: Rejudged) -> Check | None:
        """A spent cap or an outage is waited out. Only a judge that scores live turns, and yet
        fails on the anchors, uses up the attempts."""
        check, watch = self.check, self.watch
        if rejudged.refused:
            return replace(check, due_at=time.time() + _RETRY_SECONDS)
        key = self.ledger.key
        if observations.has_scored(self.connection, key, check.version, watch.tried_at):
            check = replace(check, attempts=check.attempts + 1)
        else:  # live failures wait behind this check, so they cannot report the outage
            watch.note_attempts([True] * rejudged.failed)
        if check.attempts > _ATTEMPTS:
            return None
        wait = min(_RETRY_SECONDS * 2**check.failures, _LONGEST_RETRY)
        return replace(check, failures=check.failures + 1, due_at=time.time() + wait)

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
                    told |= ledger.open(name, change, attribution, worst)
                    alarmed.add(name)
        if ledger.about_judge():
            self._close_if_judge_is_back(rejudged)
        else:
            self._announce_judge(metric, alarm, rejudged, told)
        # Without an alarm, all that is known is that the judge was steady at the last check.
        steady_until = watch.summary.anchors_checked_at or watch.summary.first_at
        if self.check.reason == "model":
            steady_until = math.inf
        began = (change.began for _, change in watch.pending)
        self._carry(rejudged, old, new, min(began, default=steady_until), alarmed)
        watch.judge_since, watch.pending = time.time(), []

    def _announce_judge(
        self, metric: str, alarm: Change | None, rejudged: Rejudged, told: bool
    ) -> None:
        """`told` spares the message, where the app's incident has just named the judge too."""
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
        ledger = replace(self.ledger, channels=()) if told else self.ledger
        ledger.announce(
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
        watched = set(self.watch.detectors)
        self.watch.carry(old, new, doubtful_since, alarmed)
        self.ledger.lose(sorted(watched - self.watch.detectors.keys()))
        self.watch.offsets = measure_offsets(new, new, {})  # they are the reference from here on
        scores = {each.turn_id: each.scores for each in rejudged.new}
        anchors.rescore(self.connection, self.ledger.key, scores, drop_others=True)

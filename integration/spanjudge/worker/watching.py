"""The worker's loops for drift: watch the scores, check the judge, and send the alerts."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial

from sqlalchemy import Connection

from spanjudge.alerts.channels import Channel, open_channels
from spanjudge.alerts.messages import compose
from spanjudge.drift import health, verdicts
from spanjudge.drift.checks import rejudge
from spanjudge.drift.monitor import Monitor
from spanjudge.drift.watch import Watch
from spanjudge.evaluation import Evaluator
from spanjudge.evaluation.errors import UnavailableError, unknown
from spanjudge.settings import Settings
from spanjudge.store import incidents, observations, watches
from spanjudge.store.database import Database
from spanjudge.store.observations import Key

from . import metrics
from .logs import log
from .loops import Loop


class Watcher:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        evaluators: Sequence[Evaluator],
        worker: str,
        projects: Callable[[], Collection[str]],
    ) -> None:
        judged = {metric for evaluator in evaluators for metric in evaluator.metrics}
        for metric in settings.drift.floors.keys() - judged:
            raise unknown("metric under [drift.floors]", metric, judged)
        self._settings = settings
        self._database = database
        self._evaluators = {evaluator.name: evaluator for evaluator in evaluators}
        self._channels = open_channels(settings.alerts)
        self._worker = worker
        self._projects = projects
        self._logged: set[int] = set()

    def loops(self) -> list[Loop]:
        drift = self._settings.drift
        patience = 60 * min(drift.stall_minutes, drift.silence_minutes or drift.stall_minutes)
        return [
            Loop("drift", partial(self._advance, routine=True), 1),
            Loop("anchors", partial(self._check, routine=True), 1),
            Loop("health", self._examine, min(patience / 2, 5)),
            *(Loop(f"alerts {each.name}", partial(self._send, each), 1) for each in self._channels),
        ]

    async def finish(self) -> None:
        """What the loops do, for a single pass, which pays for no routine check."""
        while await self._advance(routine=False) | await self._check(routine=False):
            pass
        await self._examine()
        for channel in self._channels:
            while await self._send(channel):
                pass

    async def _advance(self, routine: bool) -> bool:
        monitor = Monitor(self._settings, self._evaluators, routine)
        due = await self._database.read(monitor.due, self._projects())
        return any([await self._database.write(monitor.advance, key) for key in due])

    async def _check(self, routine: bool) -> bool:
        schedule = await self._database.read(watches.schedule, self._projects())
        due = [
            key for key, both in schedule.items() if all(both) and key.evaluator in self._evaluators
        ]
        return any([await self._check_one(key, routine) for key in due])

    async def _check_one(self, key: Key, routine: bool) -> bool:
        database, evaluator = self._database, self._evaluators[key.evaluator]
        claim = (key, evaluator.version, self._worker, self._settings.worker.takeover_seconds)
        if not await database.write(watches.claim_check, *claim):
            return False
        watch = await database.read(Watch.load, key)
        if not watch or not (check := watch.check):
            return False
        started_at, rejudged = time.time(), None
        # Only its own live score may hand the baseline to another version.
        is_own = check.version == evaluator.version and (routine or check.reason != "schedule")
        if is_own and verdicts.needs_anchors(watch):
            cap = self._settings.budget
            turns = await database.read(verdicts.turns_to_rejudge, key, watch, evaluator, cap)
            rejudged = await rejudge(evaluator, turns, check.id)
            metrics.JUDGE_CALLS.labels(evaluator.name).inc(rejudged.usage.calls)
            metrics.JUDGE_TOKENS.labels(evaluator.name).inc(rejudged.usage.tokens)
            message = f"Judged {len(rejudged.new)} anchor turns again with {evaluator.name}"
            log(logging.INFO, "anchors_checked", message, project=key.project, reason=check.reason)
        while await database.read(verdicts.is_gathering, key, watch):  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        await database.write_patiently(
            verdicts.conclude, key, check.id, rejudged, started_at, self._settings
        )
        await self._publish()
        return True

    async def _examine(self) -> bool:
        await self._database.write(
            health.examine, self._projects(), self._evaluators, self._settings
        )
        await self._publish()
        return False

    async def _publish(self) -> None:
        """To Prometheus and the log, which hear of an incident even where no channel is set."""

        def read(connection: Connection) -> list[incidents.Incident]:
            still_open = incidents.still_open(connection)
            summaries = watches.summaries(connection, self._projects())
            metrics.DRIFT.show(summaries, still_open, incidents.unsent(connection))
            return still_open

        still_open = {each.id: each for each in await self._database.read(read)}
        for number, incident in still_open.items():
            if number not in self._logged:
                title = compose("", incident, self._settings, {}).title
                log(logging.WARNING, "incident", title, incident=number, cause=incident.cause)
        for number in self._logged - still_open.keys():
            log(logging.INFO, "incident_closed", f"Incident {number} is over", incident=number)
        self._logged = set(still_open)

    async def _send(self, channel: Channel) -> bool:
        database = self._database
        notice_id = await database.read(incidents.due_notice, channel.name)
        if notice_id is None or not (
            notice := await database.write(incidents.take_notice, notice_id)
        ):
            return False
        questions = {}
        if (
            self._settings.alerts.include_text
        ):  # looked up only now, so that no copy outlives `erase`
            questions = await database.read(observations.questions, notice.incident.examples)
        failure: str | None = "The worker stopped."
        try:
            await channel.send(compose(notice.key, notice.incident, self._settings, questions))
            failure = None
        except UnavailableError as error:
            failure = str(error)
            log(
                logging.WARNING,
                "alert_failed",
                f"{failure} It will be tried again.",
                channel=channel.name,
            )
        finally:
            await database.write(incidents.settle_notice, notice.id, failure)
        return failure is None

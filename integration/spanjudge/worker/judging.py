"""One evaluator's work: form batches, judge them, and record each result as it comes."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from spanjudge.evaluation import Evaluator, Failed, Skipped, Turn
from spanjudge.evaluation.results import Judgement, outcome_status, unjudged
from spanjudge.evaluation.runner import judge_turn
from spanjudge.store import feedback, jobs, results
from spanjudge.store.database import Database
from spanjudge.store.grouping import GroupCommit
from spanjudge.store.schema import JobState, Lane
from spanjudge.store.spending import Charge, current_charge

from . import metrics
from .engine import Engine
from .logs import log
from .sampling import draw

_PLAIN_STARTS = 2
"""A job that was under way in this many crashes is a suspect. Suspects run one at a time."""
_SOLO_STARTS = 2

_NO_TEXT = Skipped("The turn's text was erased or has expired.", "no_text")
_PARKED = Failed("Parked: judging this turn crashed the worker again and again.")


class Recorder:
    """Stores results at once, in one transaction for all that finished together."""

    def __init__(self, database: Database, sinks: Sequence[str], on_stored: Callable[[], None]):
        self._group: GroupCommit[results.Finished] = GroupCommit(database, self._write)
        self._sinks = sinks
        self._on_stored = on_stored

    def _write(self, connection: Connection, finished: list[results.Finished]) -> None:
        results.record(connection, finished, self._sinks)
        # A thumbs down that came while the job was waiting takes effect now.
        passed_over = [
            each.judgement.turn.origin.trace_id
            for each in finished
            if each.judgement.turn.origin
            and any(map(results.is_worth_retrying, each.judgement.outcomes.values()))
        ]
        if passed_over and (disliked := feedback.disliked(connection, passed_over)):
            jobs.flag(connection, disliked, ())

    async def record(self, finished: results.Finished) -> None:
        await self._group.add(finished)
        self._on_stored()


class Desk:
    def __init__(
        self,
        database: Database,
        evaluator: Evaluator,
        recorder: Recorder,
        suspects: asyncio.Lock,
        on_judgement: Callable[[Judgement], None],
    ) -> None:
        self._database = database
        self.evaluator = evaluator
        self._recorder = recorder
        self._suspects = suspects
        self._on_judgement = on_judgement
        self._slots = asyncio.Semaphore(evaluator.concurrency)
        self.load = 0
        """Jobs that this worker has started and not finished."""
        self.batches: set[str] = set()
        self.stopping = False
        self.on_room: Callable[[], None] = lambda: None

    async def dispatch(self, engine: Engine, projects: Collection[str]) -> bool:
        """Take on only what this worker can start soon, and leave the rest to the others."""
        name, concurrency = self.evaluator.name, self.evaluator.concurrency
        # Waiting for room for half a batch keeps workflows few; the spare half keeps slots full.
        least = max(concurrency // 2, 1)
        if self.stopping or 2 * concurrency - self.load < least:
            return False

        def waiting(connection: Connection) -> tuple[int, int]:
            def count(state: JobState) -> int:
                return jobs.count(connection, projects, [name], [state], at_most=2 * concurrency)

            return count(JobState.PENDING), count(JobState.QUEUED)

        pending, queued = await self._database.read(waiting)
        room = min(2 * concurrency - self.load - queued, concurrency)
        if not pending or room < least:
            return False

        def enqueue(connection: Connection) -> bool:
            batch = uuid.uuid4().hex
            if claimed := jobs.claim(connection, projects, name, batch, room):
                engine.enqueue(connection, name, batch)
            return bool(claimed)

        if enqueued := await self._database.write(enqueue):
            engine.wake(name)
        return enqueued

    async def run_batch(self, batch: str) -> None:
        """Safe to run again after a crash: a job with a recorded result is not in it any more."""
        self.batches.add(batch)
        started = await self._database.write_patiently(jobs.start, batch)
        self.load += len(started)
        await asyncio.gather(*map(self._run_job, started))
        if self.stopping:
            await self._database.write(jobs.put_back, [batch])
        self.batches.discard(batch)

    async def _run_job(self, job: jobs.Job) -> None:
        try:
            if job.turn is None:
                await self._record(job, unjudged("", self._for(job), _NO_TEXT))
            elif job.solo_starts >= _SOLO_STARTS:
                log(logging.ERROR, "parked", _PARKED.reason, turn=job.turn.id)
                await self._record(job, unjudged(job.turn.id, self._for(job), _PARKED))
            elif job.starts > _PLAIN_STARTS:
                async with self._suspects:
                    await self._judge(job, job.turn, alone=True)
            else:
                await self._judge(job, job.turn, alone=False)
        finally:
            self.load -= 1
            self.on_room()

    async def _judge(self, job: jobs.Job, turn: Turn, alone: bool) -> None:
        assert turn.origin
        paced = job.lane == Lane.LIVE and not job.run
        current_charge.set(Charge(job.run, draw(turn.origin.trace_id, "budget") if paced else None))
        async with self._slots:
            if self.stopping:
                return
            if alone:
                await self._database.write_patiently(jobs.start_alone, job.id)
            judgement = await judge_turn(self._for(job), turn, job.settled)
        await self._record(job, judgement)

    def _for(self, job: jobs.Job) -> Evaluator:
        due = tuple(metric for metric in self.evaluator.metrics if metric not in job.settled)
        return replace(self.evaluator, metrics=due)

    async def _record(self, job: jobs.Job, judgement: Judgement) -> None:
        await self._recorder.record(results.Finished(job.id, self.evaluator.kind, judgement))
        name = self.evaluator.name
        metrics.JUDGE_SECONDS.labels(name).observe(judgement.seconds)
        metrics.JUDGE_CALLS.labels(name).inc(judgement.usage.calls)
        metrics.JUDGE_TOKENS.labels(name).inc(judgement.usage.tokens)
        for metric, outcome in judgement.outcomes.items():
            metrics.RESULTS.labels(
                job.project, name, metric, outcome_status(outcome), job.lane
            ).inc()
        self._on_judgement(judgement)

"""The worker: its parts, wired together."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial

from sqlalchemy import Connection

from spanjudge.evaluation import Evaluator
from spanjudge.evaluation.errors import UnavailableError, unknown
from spanjudge.evaluation.registry import build_evaluators
from spanjudge.evaluation.results import Judgement
from spanjudge.evaluation.runner import started
from spanjudge.evaluation.services import Services
from spanjudge.evaluation.spans import Span
from spanjudge.otlp.receiver import Receiver
from spanjudge.settings import Settings
from spanjudge.store import cursors, heartbeats, inbox, jobs, outbox
from spanjudge.store.database import Database
from spanjudge.store.replies import StoredCache
from spanjudge.store.spending import StoredBudget, StoredPacer

from . import metrics
from .backends import Backends, open_backends
from .delivery import Sink, deliver
from .engine import Engine, running_engine, worker_id
from .housekeeping import Housekeeper
from .intake import Intake
from .judging import Desk, Recorder
from .listener import address, listening
from .logs import log
from .loops import Loop
from .sources import Follower
from .watching import Watcher

_STOP_SECONDS = 8
"""How long a stop waits for the judge calls under way, which would otherwise be bought again."""


class Worker:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        backends: Backends,
        evaluators: Sequence[Evaluator],
        worker: str,
        once: bool,
        on_judgement: Callable[[Judgement], None],
    ) -> None:
        self.settings = settings
        self.database = database
        self.backends = backends
        self.evaluators = evaluators
        self.names = [evaluator.name for evaluator in evaluators]
        self.projects = frozenset(settings.projects)
        """Those in the settings, and any that has reached a worker's own receiver."""
        self._id = worker
        self._backlog = 0
        self.until = math.inf
        """A single pass leaves the traces that gain a span after this to the other workers."""
        self.intake = Intake(settings, self.names, [sink.name for sink in backends.sinks])
        self.followers = {
            source.label: Follower(database, self.intake, source, None if once else worker)
            for source in backends.tailed
        }
        self.loops: dict[str, Loop] = {}
        self._watcher = Watcher(settings, database, evaluators, worker, lambda: self.projects)
        recorder = Recorder(database, self.intake.sinks, partial(self._wake, "delivery"))
        suspects = asyncio.Lock()
        self._desks = {
            each.name: Desk(database, each, recorder, suspects, on_judgement) for each in evaluators
        }

    @asynccontextmanager
    async def running(self, once: bool) -> AsyncIterator[None]:
        async def run_batch(evaluator: str, batch: str) -> None:
            await self._desks[evaluator].run_batch(batch)

        await self._measure()
        await self._beat(once)
        async with running_engine(self.database, self._id, self.names, run_batch) as engine:
            self._make_loops(engine, once)
            tasks = [asyncio.create_task(loop.run()) for loop in self.loops.values()]
            receiver = Receiver(self._store_received, self._is_full)
            try:
                async with listening(self.settings.worker, receiver, self._health):
                    versions = {each.name: each.version for each in self.evaluators}
                    message = (
                        f"Scoring {', '.join(sorted(self.projects))} with {', '.join(versions)}"
                    )
                    log(logging.INFO, "started", message, worker=self._id, evaluators=versions)
                    yield
                    if once:
                        await self._watcher.finish()
            finally:
                await self._stop(tasks)

    def _make_loops(self, engine: Engine, once: bool) -> None:
        limits = self.settings.worker
        keeper = Housekeeper(self.database, engine, self.settings, partial(self._beat, once))
        loops = [
            Loop("heartbeat", keeper.beat, min(limits.takeover_seconds / 6, 2)),
            Loop("housekeeping", keeper.tidy, 10),
            Loop("measuring", self._measure, 1),
            Loop("assembly", self._assemble, 0.2),
        ]
        for label, follower in self.followers.items():
            loops.append(Loop(f"tail {label}", partial(self._follow, follower, once), 0.5))
        for name, desk in self._desks.items():
            loops.append(Loop(f"dispatch {name}", partial(self._dispatch, desk, engine), 0.5))
            desk.on_room = loops[-1].wake
        for sink in self.backends.sinks:
            loops.append(Loop(f"delivery {sink.name}", partial(self._deliver, sink), 0.5))
        loops += [] if once else self._watcher.loops()
        self.loops = {loop.name: loop for loop in loops}

    async def _beat(self, once: bool) -> None:
        # A single pass will be gone before it could judge what the others order for it.
        plan = None if once else self.intake.plan(self.projects)
        await self.database.write(heartbeats.beat, self._id, plan)

    async def _follow(self, follower: Follower, once: bool) -> bool:
        # A full worker leaves spans in the source; a single pass ends once it has caught up.
        if self._is_full() or (once and follower.caught_up):
            return False
        return await follower.step()

    async def _assemble(self) -> bool:
        ready_at = await self.database.read(inbox.next_ready_at, self.projects)
        if ready_at is None or ready_at > time.time():
            return False
        assembled = await self.database.write(self.intake.assemble, self.projects, self.until)
        self._wake("dispatch")
        return assembled >= inbox.PAGE

    async def _dispatch(self, desk: Desk, engine: Engine) -> bool:
        return await desk.dispatch(engine, self.projects)

    async def _deliver(self, sink: Sink) -> bool:
        wait = self.settings.worker.missing_span_seconds
        return await deliver(self.database, sink, self.projects, wait)

    async def _store_received(self, by_project: dict[str, list[Span]]) -> None:
        def store(connection: Connection) -> None:
            for project, spans in by_project.items():
                if project not in self.projects:
                    cursors.save(connection, cursors.RECEIVED, project, {})
                self.intake.receive(connection, project, spans)

        await self.database.write(store)
        self.projects |= by_project.keys()
        for spans in by_project.values():
            self._backlog += len({span.trace_id for span in spans})
            metrics.SPANS.labels("otlp").inc(len(spans))

    async def _measure(self) -> bool:
        def measure(connection: Connection) -> None:
            self.projects |= set(cursors.projects(connection, cursors.RECEIVED))
            waiting = jobs.count(connection, self.projects, self.names, live=True)
            self._backlog = waiting + inbox.count_open(connection, self.projects)
            metrics.BACKLOG.set(self._backlog)
            metrics.UNDELIVERED.set(outbox.count(connection, self.projects))

        for name, working in self._health().items():
            metrics.LOOP_UP.labels(name).set(working)
        await self.database.read(measure)
        return False

    def _is_full(self) -> bool:
        return self._backlog >= self.settings.worker.max_backlog

    def _health(self) -> dict[str, bool]:
        return {name: loop.error is None for name, loop in self.loops.items()}

    def _wake(self, kind: str) -> None:
        for name, loop in self.loops.items():
            if name.startswith(kind):
                loop.wake()

    async def _stop(self, tasks: list[asyncio.Task[None]]) -> None:
        desks = self._desks.values()
        for desk in desks:
            desk.stopping = True
        deadline = time.monotonic() + _STOP_SECONDS
        while any(desk.batches for desk in desks) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(UnavailableError):  # then another worker takes over, as after a crash
            await self.database.write(jobs.put_back, [b for desk in desks for b in desk.batches])
            await self.database.write(heartbeats.retire, self._id)


@asynccontextmanager
async def open_worker(
    settings: Settings, once: bool, on_judgement: Callable[[Judgement], None]
) -> AsyncIterator[Worker]:
    """Check the settings, fix where a new worker starts, load the judges, and run."""
    address(settings.worker)
    async with AsyncExitStack() as stack:
        database = stack.enter_context(closing(Database(settings)))
        services = Services(
            StoredCache(database),
            StoredBudget(database, settings.budget),
            StoredPacer(database),
        )
        evaluators = build_evaluators(
            settings.evaluators, settings.metrics, services, settings.evaluator
        )
        known = [*(each.name for each in evaluators), *settings.evaluator, "local"]
        for name in settings.sampling:
            if name not in known and ":" not in name:
                raise unknown("evaluator under [sampling]", name, known)
        backends = await stack.enter_async_context(open_backends(settings))
        identity = stack.enter_context(worker_id())
        worker = Worker(settings, database, backends, evaluators, identity, once, on_judgement)
        # Before the judges load, so that traffic during a model's download is not passed over.
        for follower in worker.followers.values():
            await follower.begin()
        await stack.enter_async_context(started(evaluators))
        await stack.enter_async_context(worker.running(once))
        yield worker

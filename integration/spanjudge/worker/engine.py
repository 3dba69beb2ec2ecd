"""Durable execution of batches. This is the only module that knows DBOS."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from itertools import count

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer
from filelock import FileLock, Timeout
from sqlalchemy import Connection

from spanjudge.settings import make_state_folder
from spanjudge.store.database import Database

# Set by hand: by default DBOS hashes the source, and an upgrade would strand queued work.
_VERSION = "1"
_WORKFLOW = "judge_batch"
_FINISHED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]

BatchHandler = Callable[[str, str], Awaitable[None]]


@contextmanager
def worker_id() -> Iterator[str]:
    """An id that a restart in this folder gets again, so that it resumes its work at once."""
    folder = make_state_folder() / "workers"
    folder.mkdir(exist_ok=True)
    for slot in count():
        lock = FileLock(folder / f"{slot}.lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            continue
        try:
            name = folder / f"{slot}.id"
            if not name.exists() or not name.read_text():
                name.write_text(uuid.uuid4().hex)
            yield name.read_text()
            return
        finally:
            lock.release()


class Engine:
    def __init__(self, client: DBOSClient) -> None:
        self._client = client

    def enqueue(self, connection: Connection, evaluator: str, batch: str) -> None:
        """In the caller's transaction, so that a batch and its workflow exist together or not."""
        self._client.enqueue_in_transaction(
            connection,
            {
                "workflow_name": _WORKFLOW,
                "queue_name": _queue(evaluator),
                "workflow_id": batch,
                "app_version": _VERSION,
            },
            evaluator,
            batch,
        )

    def wake(self, evaluator: str) -> None:
        DBOS.wake_queue(_queue(evaluator))

    async def take_over(self, dead_workers: list[str]) -> int:
        return len(await DBOS.recover_workflows_async(dead_workers))

    async def abandoned(self, batches: Collection[str]) -> set[str]:
        """Those of these batches that no workflow will ever finish."""
        alive = await DBOS.list_workflows_async(
            status=["PENDING", "ENQUEUED"], load_input=False, load_output=False
        )
        return set(batches) - {workflow.workflow_id for workflow in alive}

    async def prune(self) -> int:
        """Results live in our own tables, so a finished workflow holds nothing of value."""
        finished = await DBOS.list_workflows_async(
            status=_FINISHED, limit=1000, load_input=False, load_output=False
        )
        await DBOS.delete_workflows_async([workflow.workflow_id for workflow in finished])
        return len(finished)


@asynccontextmanager
async def running_engine(
    database: Database, worker: str, evaluators: Sequence[str], handle: BatchHandler
) -> AsyncIterator[Engine]:
    url = database.url.render_as_string(hide_password=False)
    serializer = DBOSPortableJSONSerializer()  # the default is pickle
    DBOS(
        config={
            "name": "spanjudge",
            "system_database_url": url,
            "application_version": _VERSION,
            "executor_id": worker,
            "serializer": serializer,
            "log_level": "WARNING",
            "sys_db_pool_size": 6,
            "use_listen_notify": False,
        }
    )

    @DBOS.step(name="judge")
    async def judge(evaluator: str, batch: str) -> None:
        await handle(evaluator, batch)

    @DBOS.workflow(name=_WORKFLOW)
    async def judge_batch(evaluator: str, batch: str) -> None:
        await judge(evaluator, batch)

    try:
        DBOS.listen_queues([_queue(evaluator) for evaluator in evaluators])
        with FileLock(make_state_folder() / "engine.lock"):  # its SQLite migrations take no lock
            DBOS.launch()
        for evaluator in evaluators:
            # The worker that enqueues a batch wakes its own queue. Polling is for takeovers.
            await DBOS.register_queue_async(_queue(evaluator), polling_interval_sec=1.0)
        client = DBOSClient(
            system_database_url=url, serializer=serializer, application_name="spanjudge", lazy=True
        )
        try:
            yield Engine(client)
        finally:
            client.destroy()
    finally:
        # A batch that has just ended has yet to write its workflow's outcome.
        await asyncio.to_thread(
            DBOS.destroy, destroy_registry=True, workflow_completion_timeout_sec=3
        )


def _queue(evaluator: str) -> str:
    return f"judge:{evaluator}"

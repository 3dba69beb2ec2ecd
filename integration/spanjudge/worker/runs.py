"""Work that has an end: a backfill, a retry, and draining for `--once`."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection

from spanjudge.evaluation.errors import InputError, UnavailableError
from spanjudge.evaluation.interface import digest
from spanjudge.evaluation.runner import check_affordable, estimate
from spanjudge.evaluation.usage import Usage
from spanjudge.settings import BudgetSettings
from spanjudge.store import inbox, jobs, outbox, spending
from spanjudge.store.database import StoreUnavailableError

from .intake import Run
from .logs import log
from .service import Worker
from .sources import BackfillRequest, read_backfill

Progress = Callable[[str, int, int], None]
"""Told what is under way, how much is done, and of how much."""

_FAILURES_TO_GIVE_UP = 4


async def start_run(
    worker: Worker,
    backfill: BackfillRequest | None,
    retry: bool,
    cap: BudgetSettings,
    progress: Progress,
) -> None:
    """Gather the run's jobs, and release them only if their estimate fits the cap."""
    database = worker.database
    replaces = bool(backfill and backfill.replaces)
    # The same command takes up its own unfinished run, and no other.
    asked = digest(
        backfill and backfill.wording, replaces, retry, worker.names, worker.settings.projects
    )
    name = await database.read(jobs.unfinished_run, asked) or f"{asked}-{uuid.uuid4().hex}"
    run = Run(name, replaces)
    if backfill:
        if not worker.backends.archives:
            raise InputError(
                "--since has no backend to read: the Langfuse keys are for another project."
            )
        for source in worker.backends.archives:
            reading = partial(progress, f"Reading {source.label}")
            await read_backfill(database, worker.intake, source, backfill, run, reading)
    if retry:
        since = backfill.since if backfill else 0.0
        await database.write(jobs.hold_for_retry, worker.projects, worker.names, run.name, since)
        await database.write(outbox.revive, worker.projects)

    def cost(connection: Connection) -> Usage:
        costs = [
            estimate(jobs.held_turns(connection, run.name, evaluator.name), evaluator)
            for evaluator in worker.evaluators
        ]
        return sum(costs, Usage())

    expected = await database.read(cost)
    try:
        check_affordable(expected, cap.max_calls, cap.max_tokens)
    except InputError:
        await database.write(jobs.cancel_held, run.name)
        raise
    await database.write(spending.cap_run, run.name, cap)
    released = await database.write(jobs.release_held, run.name)
    message = (
        f"{released:,} judgements to make, for about {expected.calls:,} paid calls "
        f"and {expected.tokens:,} tokens"
    )
    log(logging.INFO, "run_started", message, jobs=released, calls=expected.calls)


async def follow_run(worker: Worker, progress: Progress) -> None:
    """Report on the jobs of backfills and retries until they are done."""
    total = 0
    while True:
        try:
            left = await worker.database.read(jobs.count, worker.projects, worker.names, live=False)
        except StoreUnavailableError:  # the worker outlasts a restart of its database
            await asyncio.sleep(1)
            continue
        if not left:
            break
        total = max(total, left)
        progress("Judging", total - left, total)
        await asyncio.sleep(min(0.1 + left / 1000, 2))
    if total:
        progress("Judging", total, total)


async def drain(worker: Worker) -> None:
    """Return once everything that the sources held is judged and delivered.

    Each stage waits only for what the stage before left, so it ends even under live traffic. A
    backend that is down is reported only when the others have all that they can get.
    """
    database, projects = worker.database, worker.projects

    def broken() -> dict[str, Exception | None]:
        failing = worker.loops.items()
        return {name: loop.error for name, loop in failing if loop.failures >= _FAILURES_TO_GIVE_UP}

    async def wait_for(left: Callable[[Connection], object]) -> None:
        while await database.read(left):
            if any(not name.startswith(("tail ", "delivery ")) for name in broken()):
                return
            await asyncio.sleep(0.1)

    def behind(_: Connection) -> bool:
        followers = worker.followers.items()
        return not all(each.caught_up or f"tail {name}" in broken() for name, each in followers)

    def unsent(connection: Connection, last_id: int) -> int:
        sinks = [name for name in worker.intake.sinks if f"delivery {name}" not in broken()]
        return outbox.count_unsent(connection, sinks, projects, last_id)

    await wait_for(behind)
    worker.until = time.time()
    await wait_for(lambda connection: inbox.count_open(connection, projects, worker.until))
    ordered = time.time()
    await wait_for(lambda c: jobs.count(c, projects, worker.names, at_most=1, until=ordered))
    await wait_for(partial(unsent, last_id=await database.read(outbox.newest)))
    for error in broken().values():
        raise UnavailableError(f"{error} The next run resumes from here.")

"""Work that has an end: a backfill, a retry, and draining for `--once`."""

import asyncio
import logging
import uuid
from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection

from spanjudge.evaluation.errors import InputError, UnavailableError
from spanjudge.evaluation.runner import check_affordable, estimate
from spanjudge.evaluation.usage import Usage
from spanjudge.store import inbox, jobs, outbox
from spanjudge.store.database import StoreUnavailableError

from .intake import Run
from .logs import log
from .service import Worker
from .sources import BackfillRequest, read_backfill

Progress = Callable[[str, int, int], None]
"""Told what is under way, how much is done, and of how much."""

_FAILURES_TO_GIVE_UP = 4


async def start_run(
    worker: Worker, backfill: BackfillRequest | None, retry: bool, progress: Progress
) -> None:
    """Gather the run's jobs, and release them only if their estimate fits the cap."""
    database = worker.database
    run = Run(uuid.uuid4().hex, replaces=bool(backfill and backfill.replaces))
    if backfill:
        if not worker.backends.archives:
            raise InputError(
                "--since has no backend to read: the Langfuse keys are for another project."
            )
        for source in worker.backends.archives:
            reading = partial(progress, f"Reading {source.label}")
            await read_backfill(database, worker.intake, source, backfill, run, reading)
    if retry:
        await database.write(jobs.hold_for_retry, worker.projects, worker.names, run.name)
        await database.write(outbox.revive, worker.projects)
    await database.write(jobs.adopt_held, worker.projects, worker.names, run.name)

    def cost(connection: Connection) -> Usage:
        costs = [
            estimate(jobs.held_turns(connection, run.name, evaluator.name), evaluator)
            for evaluator in worker.evaluators
        ]
        return sum(costs, Usage())

    expected, cap = await database.read(cost), worker.settings.budget
    try:
        check_affordable(expected, cap.max_calls, cap.max_tokens)
    except InputError:
        await database.write(jobs.cancel_held, run.name)
        raise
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

    A backend that is down is reported only when the others have all that they can get.
    """

    def unfinished(connection: Connection, sinks: list[str]) -> int:
        # In the order that work moves in, so that none slips between two counts.
        return (
            inbox.count_open(connection, worker.projects)
            + jobs.count(connection, worker.projects, worker.names, at_most=1)
            + outbox.count_unsent(connection, sinks, worker.projects)
        )

    while True:
        broken = {
            name: loop.error
            for name, loop in worker.loops.items()
            if loop.failures >= _FAILURES_TO_GIVE_UP
        }
        caught_up = all(
            follower.caught_up or f"tail {label}" in broken
            for label, follower in worker.followers.items()
        )
        sinks = [name for name in worker.intake.sinks if f"delivery {name}" not in broken]
        stuck = any(not name.startswith(("tail ", "delivery ")) for name in broken)
        if stuck or (caught_up and not await worker.database.read(unfinished, sinks)):
            break
        await asyncio.sleep(0.1)
    for error in broken.values():
        raise UnavailableError(f"{error} The next run resumes from here.")

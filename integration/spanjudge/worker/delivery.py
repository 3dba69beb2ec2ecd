"""Draining the outbox into one backend."""

import logging
import time
from collections.abc import Collection, Sequence
from typing import Protocol

from spanjudge.store import outbox
from spanjudge.store.database import Database

from .logs import log
from .metrics import DELIVERED


class Sink(Protocol):
    name: str

    async def send(
        self, items: Sequence[outbox.Scores | outbox.Thumb]
    ) -> dict[int, outbox.Rejection]:
        """Write idempotently. Returns the refusals by delivery id, and raises in an outage."""


async def deliver(
    database: Database, sink: Sink, projects: Collection[str], missing_span_seconds: float
) -> bool:
    """Send one page. Returns whether there was any."""
    due_at = await database.read(outbox.next_due_at, sink.name, projects)
    if due_at is None or due_at > time.time():
        return False
    items = await database.write(outbox.take, sink.name, projects)
    ids = [item.delivery_id for item in items]
    try:
        rejected = await sink.send(items)
    except BaseException as error:  # a stop too, or the next start would wait out the lease
        await database.write(outbox.put_back, ids, str(error) or None)
        raise
    await database.write(outbox.settle, ids, rejected, missing_span_seconds)
    DELIVERED.labels(sink.name).inc(len(ids) - len(rejected))
    for rejection in rejected.values():
        if not rejection.missing:
            log(logging.WARNING, "rejected", rejection.reason, sink=sink.name)
    return bool(items)

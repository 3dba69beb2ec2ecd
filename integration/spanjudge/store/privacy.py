"""Removing users' text: when it expires, and on request. Scores stay."""

import time
from collections.abc import Collection
from itertools import islice

from sqlalchemy import Connection, delete, select, union, update

from spanjudge.evaluation.errors import UnavailableError

from .anchors import KEPT_SECONDS
from .database import Database
from .drift_schema import anchors, watches
from .schema import (
    feedback,
    jobs,
    labels,
    questions,
    replies,
    results,
    spans,
    timings,
    traces,
    turns,
)

_PAGE = 1000


def expire(connection: Connection, days: float) -> int:
    """Clear one page of old text. Returns how many turns that was; call again until 0."""
    cutoff = time.time() - days * 86_400
    anchored = (
        select(anchors)
        .filter_by(turn_id=turns.c.id, kept=True)
        .where(*(anchors.c[column.name] == column for column in watches.primary_key))
        .where(watches.c.summary["scored_at"].as_float() > time.time() - KEPT_SECONDS)
        .exists()
    )
    old = connection.scalars(
        select(turns.c.id).where(turns.c.text_since < cutoff, ~turns.c.kept, ~anchored).limit(_PAGE)
    ).all()
    _clear_turns(connection, old)
    connection.execute(delete(replies).where(replies.c.stored_at < cutoff))
    connection.execute(
        update(feedback)
        .where(feedback.c.text_since < cutoff)
        .where(~select(turns).filter_by(trace_id=feedback.c.trace_id, kept=True).exists())
        .values(comment=None, text_since=None)
    )
    return len(old)


def keep(connection: Connection, trace_ids: Collection[str], kept: bool) -> int:
    """Exempt these traces' turns from retention, or end that. Returns how many turns."""
    return connection.execute(
        update(turns)
        .where(turns.c.trace_id.in_(trace_ids), turns.c.content.is_not(None))
        .values(kept=kept, text_since=None if kept else time.time())
    ).rowcount


def erase(database: Database, *, user: str | None = None, trace_id: str | None = None) -> int:
    """Clear all text of one user or one trace, kept or not. Returns how many traces held any."""
    with database.writing() as connection:
        holders = union(
            *(
                select(table.c.trace_id).where(
                    table.c.user_id == user[:500] if user else table.c.trace_id == trace_id
                )
                for table in (traces, feedback, replies)
            )
        )
        found = connection.scalars(holders).all()
        remaining = iter(found)
        while page := list(islice(remaining, _PAGE)):
            _erase_traces(connection, page)
    if database.embedded:
        with database.reading() as connection:  # the old pages are still in the write-ahead log
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise UnavailableError(
                    "The text is out of the tables, but another program that is reading the store "
                    "keeps it in the file. Close that, and run this again."
                )
    return len(found)


def _erase_traces(connection: Connection, trace_ids: Collection[str]) -> None:
    # `erased` keeps a backfill from bringing the text back.
    connection.execute(
        update(traces)
        .where(traces.c.trace_id.in_(trace_ids))
        .values(erased=True, user_id=None, ready_at=None, spans_until=None)
    )
    connection.execute(delete(spans).where(spans.c.trace_id.in_(trace_ids)))
    connection.execute(delete(timings).where(timings.c.trace_id.in_(trace_ids)))
    keys = select(replies.c.key).where(replies.c.trace_id.in_(trace_ids))
    connection.execute(delete(replies).where(replies.c.key.in_(keys)))
    connection.execute(
        update(feedback)
        .where(feedback.c.trace_id.in_(trace_ids))
        .values(comment=None, user_id=None)
    )
    _clear_turns(
        connection,
        connection.scalars(select(turns.c.id).where(turns.c.trace_id.in_(trace_ids))).all(),
    )


def _clear_turns(connection: Connection, ids: Collection[int]) -> None:
    connection.execute(
        update(turns).where(turns.c.id.in_(ids)).values(content=None, text_since=None, kept=False)
    )
    connection.execute(delete(anchors).where(anchors.c.turn_id.in_(ids)))
    connection.execute(delete(questions).where(questions.c.turn_id.in_(ids)))
    connection.execute(
        update(labels).where(labels.c.turn_id.in_(ids)).values(category=None, comment=None)
    )
    their_jobs = select(jobs.c.id).where(jobs.c.turn_id.in_(ids))
    connection.execute(update(results).where(results.c.job_id.in_(their_jobs)).values(text=None))

"""The tables. Times are seconds since the epoch. Any change here needs a migration.

Users' text lives only in `spans.data`, `turns.content`, `questions`, `results.text`,
`feedback.comment`, `labels` and `replies.reply`; `privacy` clears them all.
"""

from enum import StrEnum
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

REVISION = "0002"
"""The newest migration. Knowing it spares every start the import of Alembic."""

metadata = MetaData()


class Lane(StrEnum):
    """Why a turn was judged. Hand-picked turns would bias a rate, so they stay out of it."""

    LIVE = "live"
    BACKFILL = "backfill"
    FLAGGED = "flagged"


class JobState(StrEnum):
    HELD = "held"
    """Waits until its run is known to fit the cap."""
    PENDING = "pending"
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"


_ID = BigInteger().with_variant(Integer, "sqlite")
_JSON = JSON(none_as_null=True)


def _serial() -> Column[int]:
    return Column("id", _ID, primary_key=True)


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _child_of(name: str, parent: str, **options: Any) -> Column[int]:
    return Column(name, _ID, ForeignKey(parent, ondelete="CASCADE"), **options)


cursors = Table(
    "cursors",
    metadata,
    Column("source", Text, primary_key=True),
    Column("project", Text, primary_key=True),
    Column("state", _JSON),
    Column("owner", Text),
    _required("leased_until", Double, default=0),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    _required("beat_at", Double),
    # What it judges live, so that whichever worker assembles a trace orders that too.
    Column("plan", _JSON),
)

traces = Table(
    "traces",
    metadata,
    Column("trace_id", Text, primary_key=True),
    _required("project", Text),
    _required("time", Double),
    _required("last_span_at", Double),
    # When to look for turns. Null while nothing new has arrived.
    Column("ready_at", Double, index=True),
    # Until when its spans are kept, so that a late one can complete the trace.
    Column("spans_until", Double, index=True),
    # Its earlier spans are gone, so later ones can add a turn but never replace one.
    _required("purged", Boolean, default=False),
    _required("erased", Boolean, default=False),
    Column("user_id", Text, index=True),
    Column("skip_code", Text),
    Column("skip_reason", Text),
)

spans = Table(
    "spans",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("span_id", Text, primary_key=True),
    _required("data", Text),
)

# What `timings.steps_of` made of a trace's spans. It outlives them.
timings = Table(
    "timings",
    metadata,
    Column("trace_id", Text, primary_key=True),
    _required("steps", _JSON),
)

turns = Table(
    "turns",
    metadata,
    _serial(),
    _required("trace_id", Text),
    _required("span_id", Text),
    _required("answer_span_id", Text),
    _required("project", Text),
    _required("time", Double, index=True),
    _required("fingerprint", Text),
    Column("environment", Text),
    Column("app_version", Text),
    Column("model", Text),
    Column("session", Text),
    # Where the contexts stand in the trace: [index of the context, span id, position].
    _required("documents", _JSON),
    Column("content", Text),
    # When `content` was stored. Null once it is cleared, and for a turn kept on purpose.
    Column("text_since", Double, index=True),
    _required("kept", Boolean, default=False),
    UniqueConstraint("trace_id", "answer_span_id", name="uq_turns_answer"),
    sqlite_autoincrement=True,
)

# A narrow table, so that a search need not read past every turn's contexts.
questions = Table(
    "questions",
    metadata,
    _child_of("turn_id", "turns.id", primary_key=True),
    _required("project", Text),
    _required("time", Double),
    _required("folded", Text),
)

jobs = Table(
    "jobs",
    metadata,
    _serial(),
    _child_of("turn_id", "turns.id", nullable=False),
    _required("evaluator", Text),
    _required("project", Text),
    _required("lane", Text),
    _required("state", Text),
    # The backfill or retry whose cap pays for it. Empty for the daily cap, which sorts first.
    _required("run", Text, default=""),
    _required("replaces", Boolean, default=False),
    # A live job that the budget passed over and a thumbs down then moved to the flagged lane.
    _required("displaced", Boolean, default=False),
    _required("created_at", Double),
    Column("batch", Text),
    _required("starts", Integer, default=0),
    _required("solo_starts", Integer, default=0),
    Column("kind", Text),
    Column("cause", Text),
    # The verdict on the documents that the model never saw, and whether it is worth asking again.
    Column("dropped", _JSON),
    _required("dropped_due", Boolean, default=False),
    # A copy of `turns.time`, for the index that finds a cause's latest turns.
    Column("turn_time", Double),
    Column("done_at", Double),
    Column("seconds", Double),
    Column("usage", _JSON),
    UniqueConstraint("turn_id", "evaluator", name="uq_jobs_turn"),
    Index("ix_jobs_state", "state", "evaluator", "run", "id"),
    Index("ix_jobs_cause", "cause", "turn_time"),
    sqlite_autoincrement=True,
)

results = Table(
    "results",
    metadata,
    _child_of("job_id", "jobs.id", primary_key=True),
    Column("metric", Text, primary_key=True),
    _required("version", Text),
    _required("status", Text),
    Column("value", Double),
    Column("passed", Boolean),
    Column("risk", Double),
    Column("context_scores", _JSON),
    Column("code", Text),
    _required("not_applicable", Boolean, default=False),
    # The reason, the claims and the details.
    Column("text", _JSON),
)

feedback = Table(
    "feedback",
    metadata,
    _serial(),
    _required("span_id", Text, unique=True),
    _required("trace_id", Text, index=True),
    _required("project", Text),
    _required("time", Double),
    _required("positive", Boolean),
    Column("user_id", Text, index=True),
    Column("comment", Text),
    # When a comment was made. Null without one, so that retention need not scan the table.
    Column("text_since", Double, index=True),
    sqlite_autoincrement=True,
)

# What people said about a turn.
labels = Table(
    "labels",
    metadata,
    _child_of("turn_id", "turns.id", primary_key=True),
    Column("source", Text, primary_key=True),
    Column("source_id", Text, primary_key=True),
    # `annotation` from the team, or `feedback` from a user of the app.
    _required("kind", Text),
    _required("name", Text),
    _required("time", Double),
    # A digest, which tells annotators apart and names nobody.
    Column("author", Text),
    Column("value", Double),
    Column("passed", Boolean),
    Column("category", Text),
    Column("comment", Text),
)

# Turns that `review` chose, and how. Only the random ones can correct a rate.
picks = Table(
    "picks",
    metadata,
    _child_of("turn_id", "turns.id", primary_key=True),
    Column("method", Text, primary_key=True),
    _required("picked_at", Double),
    # How many turns the choice was made among, and from when they were.
    _required("among", Integer),
    _required("since", Double),
)

# A row is deleted once its backend has confirmed the write.
deliveries = Table(
    "deliveries",
    metadata,
    _serial(),
    _required("sink", Text),
    _required("project", Text),
    _child_of("job_id", "jobs.id", index=True),
    _child_of("feedback_id", "feedback.id"),
    # Null once it is given up as undeliverable.
    Column("due_at", Double, index=True),
    # In place of a job: the scores to take back, after late spans changed their turn.
    Column("retraction", _JSON),
    Column("missing_since", Double),
    Column("error", Text),
    sqlite_autoincrement=True,
)

replies = Table(
    "replies",
    metadata,
    Column("key", Text, primary_key=True),
    # Whose text it holds. Empty for a turn from a file.
    Column("trace_id", Text, primary_key=True, index=True),
    Column("user_id", Text, index=True),
    _required("stored_at", Double, index=True),
    _required("reply", Text),
)

spending = Table(
    "spending",
    metadata,
    # A UTC date for live traffic, or the name of a run.
    Column("scope", Text, primary_key=True),
    _required("since", Double),
    _required("calls", BigInteger, default=0),
    _required("tokens", BigInteger, default=0),
    # Jobs that wanted a paid call, those that got one, and the latest sampling rate.
    _required("offered", BigInteger, default=0),
    _required("admitted", BigInteger, default=0),
    _required("rate", Double, default=1.0),
    # A run's own cap. The daily one is in the settings.
    Column("max_calls", BigInteger),
    Column("max_tokens", BigInteger),
)

paces = Table(
    "paces",
    metadata,
    Column("judge", Text, primary_key=True),
    _required("free_at", Double),
)

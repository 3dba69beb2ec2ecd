"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "cursors",
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("state", sa.JSON()),
        sa.Column("owner", sa.Text()),
        sa.Column("leased_until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("source", "project"),
    )
    op.create_table(
        "feedback",
        sa.Column("id", ID, nullable=False),
        sa.Column("span_id", sa.Text(), nullable=False),
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("positive", sa.Boolean(), nullable=False),
        sa.Column("user_id", sa.Text()),
        sa.Column("comment", sa.Text()),
        sa.Column("text_since", sa.Double()),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("span_id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_feedback_text_since", "feedback", ["text_since"])
    op.create_index("ix_feedback_trace_id", "feedback", ["trace_id"])
    op.create_index("ix_feedback_user_id", "feedback", ["user_id"])
    op.create_table(
        "paces",
        sa.Column("judge", sa.Text(), nullable=False),
        sa.Column("free_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("judge"),
    )
    op.create_table(
        "replies",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text()),
        sa.Column("stored_at", sa.Double(), nullable=False),
        sa.Column("reply", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key", "trace_id"),
    )
    op.create_index("ix_replies_stored_at", "replies", ["stored_at"])
    op.create_index("ix_replies_trace_id", "replies", ["trace_id"])
    op.create_index("ix_replies_user_id", "replies", ["user_id"])
    op.create_table(
        "spans",
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("span_id", sa.Text(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("trace_id", "span_id"),
    )
    op.create_table(
        "spending",
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("calls", sa.BigInteger(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("offered", sa.BigInteger(), nullable=False),
        sa.Column("admitted", sa.BigInteger(), nullable=False),
        sa.Column("rate", sa.Double(), nullable=False),
        sa.Column("max_calls", sa.BigInteger()),
        sa.Column("max_tokens", sa.BigInteger()),
        sa.PrimaryKeyConstraint("scope"),
    )
    op.create_table(
        "timings",
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("steps", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("trace_id"),
    )
    op.create_table(
        "traces",
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("last_span_at", sa.Double(), nullable=False),
        sa.Column("ready_at", sa.Double()),
        sa.Column("spans_until", sa.Double()),
        sa.Column("purged", sa.Boolean(), nullable=False),
        sa.Column("erased", sa.Boolean(), nullable=False),
        sa.Column("user_id", sa.Text()),
        sa.Column("skip_code", sa.Text()),
        sa.Column("skip_reason", sa.Text()),
        sa.PrimaryKeyConstraint("trace_id"),
    )
    op.create_index("ix_traces_ready_at", "traces", ["ready_at"])
    op.create_index("ix_traces_spans_until", "traces", ["spans_until"])
    op.create_index("ix_traces_user_id", "traces", ["user_id"])
    op.create_table(
        "turns",
        sa.Column("id", ID, nullable=False),
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("span_id", sa.Text(), nullable=False),
        sa.Column("answer_span_id", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("environment", sa.Text()),
        sa.Column("app_version", sa.Text()),
        sa.Column("model", sa.Text()),
        sa.Column("session", sa.Text()),
        sa.Column("documents", sa.JSON(), nullable=False),
        sa.Column("content", sa.Text()),
        sa.Column("text_since", sa.Double()),
        sa.Column("kept", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("trace_id", "answer_span_id", name="uq_turns_answer"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_turns_text_since", "turns", ["text_since"])
    op.create_index("ix_turns_time", "turns", ["time"])
    op.create_table(
        "workers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("beat_at", sa.Double(), nullable=False),
        sa.Column("plan", sa.JSON()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", ID, nullable=False),
        sa.Column("turn_id", ID, nullable=False),
        sa.Column("evaluator", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("replaces", sa.Boolean(), nullable=False),
        sa.Column("displaced", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("batch", sa.Text()),
        sa.Column("starts", sa.Integer(), nullable=False),
        sa.Column("solo_starts", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text()),
        sa.Column("cause", sa.Text()),
        sa.Column("dropped", sa.JSON()),
        sa.Column("dropped_due", sa.Boolean(), nullable=False),
        sa.Column("turn_time", sa.Double()),
        sa.Column("done_at", sa.Double()),
        sa.Column("seconds", sa.Double()),
        sa.Column("usage", sa.JSON()),
        sa.ForeignKeyConstraint(["turn_id"], ["turns.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("turn_id", "evaluator", name="uq_jobs_turn"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_jobs_cause", "jobs", ["cause", "turn_time"])
    op.create_index("ix_jobs_state", "jobs", ["state", "evaluator", "run", "id"])
    op.create_table(
        "labels",
        sa.Column("turn_id", ID, nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("source_id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("author", sa.Text()),
        sa.Column("value", sa.Double()),
        sa.Column("passed", sa.Boolean()),
        sa.Column("category", sa.Text()),
        sa.Column("comment", sa.Text()),
        sa.ForeignKeyConstraint(["turn_id"], ["turns.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("turn_id", "source", "source_id"),
    )
    op.create_table(
        "picks",
        sa.Column("turn_id", ID, nullable=False),
        sa.Column("method", sa.Text(), nullable=False),
        sa.Column("picked_at", sa.Double(), nullable=False),
        sa.Column("among", sa.Integer(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["turn_id"], ["turns.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("turn_id", "method"),
    )
    op.create_table(
        "questions",
        sa.Column("turn_id", ID, nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("folded", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["turn_id"], ["turns.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("turn_id"),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", ID, nullable=False),
        sa.Column("sink", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("job_id", ID),
        sa.Column("feedback_id", ID),
        sa.Column("due_at", sa.Double()),
        sa.Column("retraction", sa.JSON()),
        sa.Column("missing_since", sa.Double()),
        sa.Column("error", sa.Text()),
        sa.ForeignKeyConstraint(["feedback_id"], ["feedback.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_deliveries_due_at", "deliveries", ["due_at"])
    op.create_index("ix_deliveries_job_id", "deliveries", ["job_id"])
    op.create_table(
        "results",
        sa.Column("job_id", ID, nullable=False),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("value", sa.Double()),
        sa.Column("passed", sa.Boolean()),
        sa.Column("risk", sa.Double()),
        sa.Column("context_scores", sa.JSON()),
        sa.Column("code", sa.Text()),
        sa.Column("not_applicable", sa.Boolean(), nullable=False),
        sa.Column("text", sa.JSON()),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "metric"),
    )

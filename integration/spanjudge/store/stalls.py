"""Signs that scoring is held up."""

import time

from sqlalchemy import Connection, func, select

from spanjudge.settings import BudgetSettings

from .schema import JobState, Lane, deliveries, jobs, spending
from .spending import day_of

_HOUR, _DAY = 3600, 86_400


def waiting_since(connection: Connection, project: str, evaluator: str) -> float | None:
    unfinished = jobs.c.state.in_([JobState.PENDING, JobState.QUEUED, JobState.RUNNING])
    oldest = select(func.min(jobs.c.created_at)).where(unfinished)
    since: float | None = connection.scalar(
        oldest.filter_by(evaluator=evaluator, run="", project=project, lane=Lane.LIVE)
    )
    return since


def undelivered_since(connection: Connection, project: str) -> float | None:
    """Leaves out scores that only wait for their span, and those of a backfill."""
    since: float | None = connection.scalar(
        select(jobs.c.done_at)
        .join_from(deliveries, jobs)
        .where(deliveries.c.project == project, jobs.c.run == "")
        .where(deliveries.c.due_at.is_not(None), deliveries.c.missing_since.is_(None))
        .order_by(deliveries.c.id)
        .limit(1)
    )
    return since


def undeliverable_lately(connection: Connection, project: str) -> int:
    given_up = deliveries.c.due_at.is_(None) & (
        deliveries.c.missing_since > time.time() - 3 * _HOUR
    )
    return (
        connection.scalar(select(func.count()).where(given_up, deliveries.c.project == project))
        or 0
    )


def cap_spent(connection: Connection, cap: BudgetSettings) -> bool | None:
    """None in the day's last hour, when even sampling is meant to have used it up."""
    now = time.time()
    today = connection.execute(select(spending).filter_by(scope=day_of(now))).first()
    if today is None:
        return False
    next_call = today.tokens / max(today.calls, 1)
    spent = today.calls >= cap.max_calls or today.tokens + next_call > cap.max_tokens
    # A call that is larger than the whole cap is refused without being counted.
    spent = spent or (not today.calls and today.admitted >= 10)
    on_plan = now % _DAY > _DAY - _HOUR and today.since < now - _HOUR
    return None if spent and on_plan else bool(spent)

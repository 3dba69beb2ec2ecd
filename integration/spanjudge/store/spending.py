"""The caps and rate limits that all workers share."""

import asyncio
import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, case, func, select, update

from spanjudge.evaluation.services import BudgetSpentError
from spanjudge.settings import BudgetSettings

from .database import Database, upsert
from .grouping import GroupedCalls
from .schema import paces, spending

_DAY = 86_400
_SHORTEST_SAMPLE = 3_600
"""Traffic seen for less than this is spread over it, so that one burst is not taken for a rate."""
_FIRST_DAY_ALLOWANCE = 0.25
"""With no earlier day to go by, sampling starts only once this share of the cap is spent."""


def day_of(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).date().isoformat()


@dataclass
class Charge:
    """Whose cap pays for the job at hand."""

    run: str
    draw: float | None
    """A number from 0 to 1, fixed by the trace id. None for a job that is never sampled out."""
    scope: str = ""
    """Fixed at the first call, so that a job that spans midnight settles where it reserved."""
    refusal: str | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


current_charge: ContextVar[Charge] = ContextVar("spanjudge_charge")


class StoredBudget:
    def __init__(self, database: Database, cap: BudgetSettings) -> None:
        self._write = GroupedCalls(database)
        self._cap = cap

    async def reserve(self, tokens: int) -> None:
        charge = current_charge.get()
        async with charge.lock:  # a job is admitted or refused as a whole
            now = None if charge.scope else time.time()
            if now is not None:
                charge.scope = charge.run or day_of(now)
            charge.refusal = charge.refusal or await self._write(self._take, charge, tokens, now)
        if charge.refusal:
            raise BudgetSpentError(charge.refusal)

    def _take(
        self, connection: Connection, charge: Charge, tokens: int, first_call_at: float | None
    ) -> str | None:
        if first_call_at and (refusal := admit(connection, charge, self._cap, first_call_at)):
            return refusal
        fits = reserve(connection, charge.scope, tokens, self._cap)
        return None if fits else _spent(charge, self._cap)

    async def settle(self, reserved: int, used: int) -> None:
        await self._write(_correct, current_charge.get().scope, used - reserved)


def cap_run(connection: Connection, run: str, cap: BudgetSettings) -> None:
    """In the store, since any worker may take the run's jobs."""
    connection.execute(
        upsert(connection, spending)
        .values(scope=run, since=time.time(), **cap.model_dump())
        .on_conflict_do_update(index_elements=["scope"], set_=cap.model_dump())
    )


def admit(connection: Connection, charge: Charge, cap: BudgetSettings, now: float) -> str | None:
    """Count a job that wants paid calls. Returns why it may not have them, if so."""
    today = connection.execute(
        upsert(connection, spending)
        .values(scope=charge.scope, since=now, offered=1)
        .on_conflict_do_update(index_elements=["scope"], set_={"offered": spending.c.offered + 1})
        .returning(spending)
    ).one()
    rate = today.rate
    if charge.draw is not None:
        earlier = connection.execute(select(spending).filter_by(scope=day_of(now - _DAY))).first()
        rate = _even_rate(today, earlier, cap, now)
    admitted = charge.draw is None or charge.draw < rate
    connection.execute(
        update(spending)
        .filter_by(scope=charge.scope)
        .values(rate=rate, admitted=spending.c.admitted + int(admitted))
    )
    if admitted:
        return None
    if rate == 0:
        return _spent(charge, cap)
    return f"Sampled out: judging {rate:.1%} of turns makes today's cap last the day."


def _even_rate(today: Row[Any], earlier: Row[Any] | None, cap: BudgetSettings, now: float) -> float:
    """The share of jobs at which what is left of the cap lasts until midnight UTC."""
    days = [day for day in (earlier, today) if day is not None]
    watched = now - days[0].since
    jobs_to_come = sum(day.offered for day in days) / max(watched, _SHORTEST_SAMPLE)
    jobs_to_come *= _DAY - now % _DAY
    admitted = max(sum(day.admitted for day in days), 1)
    rate = 1.0
    for unit, limit in (("calls", cap.max_calls), ("tokens", cap.max_tokens)):
        spent = getattr(today, unit)
        if spent >= limit:
            return 0.0
        demand = jobs_to_come * sum(getattr(day, unit) for day in days) / admitted
        if demand and (earlier is not None or spent >= _FIRST_DAY_ALLOWANCE * limit):
            rate = min(rate, (limit - spent) / demand)
    return rate


def reserve(connection: Connection, scope: str, tokens: int, cap: BudgetSettings) -> bool:
    reserved = connection.execute(
        update(spending)
        .filter_by(scope=scope)
        .where(spending.c.calls < func.coalesce(spending.c.max_calls, cap.max_calls))
        .where(spending.c.tokens + tokens <= func.coalesce(spending.c.max_tokens, cap.max_tokens))
        .values(calls=spending.c.calls + 1, tokens=spending.c.tokens + tokens)
    )
    return reserved.rowcount == 1


def _correct(connection: Connection, scope: str, tokens: int) -> None:
    connection.execute(
        update(spending).filter_by(scope=scope).values(tokens=spending.c.tokens + tokens)
    )


def _spent(charge: Charge, cap: BudgetSettings) -> str:
    if charge.run:
        return "This run's cap is spent."
    return f"Today's cap of {cap.max_calls:,} calls and {cap.max_tokens:,} tokens is spent."


class StoredPacer:
    def __init__(self, database: Database) -> None:
        self._write = GroupedCalls(database)

    async def wait(self, judge: str, calls_per_minute: float) -> None:
        slot = await self._write(_next_slot, judge, 60 / calls_per_minute)
        await asyncio.sleep(slot - time.time())


def _next_slot(connection: Connection, judge: str, gap: float) -> float:
    now = time.time()
    slot = case((paces.c.free_at > now, paces.c.free_at), else_=now)
    free_at: float = connection.execute(
        upsert(connection, paces)
        .values(judge=judge, free_at=now + gap)
        .on_conflict_do_update(index_elements=["judge"], set_={"free_at": slot + gap})
        .returning(paces.c.free_at)
    ).scalar_one()
    return free_at - gap

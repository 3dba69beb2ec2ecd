"""The local judge first, and an LLM judge for what it is unsure of or cannot read."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from spanjudge.evaluation import Evaluator, Failed, Outcome, Score, Skipped, Turn
from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.interface import digest
from spanjudge.evaluation.registry import build_evaluators
from spanjudge.evaluation.runner import outcome_of_error
from spanjudge.evaluation.services import Services

from .llm import llm


def cascade(
    *,
    metrics: Sequence[str] | None = None,
    services: Services | None = None,
    local: Mapping[str, Any] | None = None,
    **options: Any,
) -> Evaluator:
    """`cascade:MODEL`. `local` holds the local judge's options, and the rest are the LLM's."""
    if not isinstance(local, Mapping | None):
        raise InputError("The cascade's option local must be a table of the local judge's options.")
    second = llm(metrics=metrics, services=services, **options)
    [first] = build_evaluators(["local"], second.metrics, services, {"local": local or {}})
    return replace(chain(first, second), name=f"cascade:{options['model']}")


def chain(first: Evaluator, second: Evaluator) -> Evaluator:
    """Which turns go on is not known beforehand, so the estimate is the most that it can cost."""
    running: list[asyncio.Semaphore] = []

    async def start() -> None:
        await second.start()  # a missing key should not wait for the models to load
        await first.start()
        running[:] = [asyncio.Semaphore(first.concurrency)]

    async def stop() -> None:
        try:
            await first.stop()
        finally:
            await second.stop()

    async def judge(turn: Turn, asked: tuple[str, ...]) -> dict[str, Outcome]:
        async with running[0]:
            early = await _outcomes(first, turn, asked)
        doubts = {metric: why for metric in asked if (why := _why_send_on(early[metric]))}
        late = await _outcomes(second, turn, tuple(doubts)) if doubts else {}
        return {
            metric: _decide(early[metric], late[metric], doubts[metric], second.name)
            if metric in doubts
            else _signed(early[metric], "Decided by the local judge.", decided_by="local")
            for metric in asked
        }

    return Evaluator(
        "cascade",
        digest("cascade", first.version, second.version),
        second.metrics,
        judge,
        concurrency=first.concurrency + second.concurrency,
        estimate=second.estimate,
        start=start,
        stop=stop,
    )


async def _outcomes(judge: Evaluator, turn: Turn, asked: tuple[str, ...]) -> Mapping[str, Outcome]:
    """Unlike the runner's `ask`, this leaves `passed` open for the cascade's own threshold."""
    try:
        return await judge.judge(turn, asked)
    except Exception as error:
        return dict.fromkeys(asked, outcome_of_error(error))


def _why_send_on(outcome: Outcome) -> str | None:
    match outcome:
        case Score() if outcome.details.get("unsure"):
            return "unsure"
        case Skipped(code="language"):
            return "language"
        case Failed():
            return "failed"
    return None


def _decide(early: Outcome, late: Outcome, why: str, name: str) -> Outcome:
    """A cap is a planned limit. Leaving out just the doubtful turns would bend the mean, so the
    local score stands, marked. An outage is no plan: it must show as a failure and in coverage.
    """
    account = {
        "unsure": "The local judge was unsure.",
        "language": "The local judge cannot read this language.",
        "failed": f"The local judge failed: {early.reason}",
    }[why]
    if isinstance(late, Score):
        doubted = {"local_value": early.value} if isinstance(early, Score) else {}
        note = f"Decided by {name}. {account}"
        return _signed(late, note, decided_by="llm", sent_on=why, **doubted)
    if isinstance(late, Skipped) and not late.not_applicable and isinstance(early, Score):
        note = f"Decided by the local judge, which was unsure. {name} was not asked: {late.reason}"
        return _signed(early, note, decided_by="local", not_sent_on=late.code)
    return replace(late, reason=f"{late.reason} ({name}. {account})")


def _signed(outcome: Outcome, note: str, **details: Any) -> Outcome:
    if not isinstance(outcome, Score):
        return outcome
    reason = f"{outcome.reason}\n{note}".lstrip()
    return replace(outcome, reason=reason, details={**outcome.details, **details})

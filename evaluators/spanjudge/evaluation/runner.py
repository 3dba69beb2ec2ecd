"""The one runner behind live scoring, backfill, files and notebooks."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from .diagnosis import diagnose, dropped_documents, hinges_on_dropped
from .errors import InputError
from .interface import Evaluator
from .metrics import screen
from .outcomes import Failed, Outcome, Score, Skipped
from .results import Judgement
from .services import BudgetSpentError, current_turn
from .turn import Turn
from .usage import Usage, metered

logger = logging.getLogger("spanjudge.evaluation")

_RELEVANCE = "context_relevance"


@asynccontextmanager
async def started(evaluators: Iterable[Evaluator]) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for evaluator in evaluators:
            stack.push_async_callback(evaluator.stop)
            await evaluator.start()
        yield


async def judge_turn(
    evaluator: Evaluator, turn: Turn, settled: Mapping[str, Outcome] | None = None
) -> Judgement:
    """Give exactly one outcome for each of the evaluator's metrics. This never raises.

    `settled` holds earlier outcomes on other metrics, which count towards the cause.
    """
    began = time.perf_counter()
    outcomes: dict[str, Outcome] = dict(screen(turn, evaluator.metrics))
    wanted = tuple(metric for metric in evaluator.metrics if metric not in outcomes)
    with metered() as calls:
        if wanted:
            outcomes |= await ask(evaluator, turn, wanted)
        known = {**(settled or {}), **outcomes}
        dropped = await _judge_dropped(evaluator, turn) if hinges_on_dropped(turn, known) else None
    return Judgement(
        turn,
        evaluator.name,
        evaluator.version,
        {metric: outcomes[metric] for metric in evaluator.metrics},
        sum(calls, Usage()),
        time.perf_counter() - began,
        diagnose(turn, known, dropped),
        dropped,
    )


async def _judge_dropped(evaluator: Evaluator, turn: Turn) -> Outcome:
    second = _with_dropped(turn)
    return (screen(second, (_RELEVANCE,)) or await ask(evaluator, second, (_RELEVANCE,)))[
        _RELEVANCE
    ]


def _with_dropped(turn: Turn) -> Turn:
    return turn.model_copy(update={"contexts": dropped_documents(turn), "retrievals": ()})


async def ask(evaluator: Evaluator, turn: Turn, metrics: tuple[str, ...]) -> dict[str, Outcome]:
    """Call the judge, and turn whatever goes wrong into outcomes."""
    token = current_turn.set(turn)
    try:
        given = await evaluator.judge(turn, metrics)
        return {metric: _checked(given, metric, evaluator.threshold) for metric in metrics}
    except Exception as error:
        logger.debug("%s failed on turn %s", evaluator.name, turn.id, exc_info=True)
        return dict.fromkeys(metrics, outcome_of_error(error))
    finally:
        current_turn.reset(token)


def outcome_of_error(error: Exception) -> Skipped | Failed:
    if isinstance(error, BudgetSpentError):
        return Skipped(str(error), "budget")
    return Failed(f"{type(error).__name__}: {error}")


def _checked(given: Mapping[str, Outcome], metric: str, threshold: float) -> Outcome:
    outcome = given.get(metric)
    if not isinstance(outcome, Outcome):
        return Failed(f"The evaluator gave no result for {metric}.")
    if isinstance(outcome, Score) and outcome.passed is None:
        return replace(outcome, passed=outcome.value >= threshold)
    return outcome


async def run(
    turns: Sequence[Turn],
    evaluators: Sequence[Evaluator],
    on_judgement: Callable[[int, Judgement], None],
) -> None:
    """Judge every turn with every evaluator, reporting each with its turn's index when done."""

    async def work(evaluator: Evaluator, queue: Iterable[tuple[int, Turn]]) -> None:
        for index, turn in queue:
            on_judgement(index, await judge_turn(evaluator, turn))
            await asyncio.sleep(0)  # a judge that never waits must not block Ctrl-C

    async with started(evaluators):
        tasks = [
            asyncio.create_task(work(evaluator, queue))
            for evaluator, queue in ((each, enumerate(turns)) for each in evaluators)
            for _ in range(min(evaluator.concurrency, len(turns)))
        ]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()


def estimate(turns: Iterable[Turn], evaluator: Evaluator) -> Usage:
    """What judging these turns would cost if nothing came from the cache.

    Which turns will need their dropped documents judged is not known yet, so all count.
    """
    total = Usage()
    for turn in turns:
        skipped = screen(turn, evaluator.metrics)
        if wanted := tuple(metric for metric in evaluator.metrics if metric not in skipped):
            total += evaluator.estimate(turn, wanted)
        if turn.retrievals and _RELEVANCE in evaluator.metrics:
            second = _with_dropped(turn)
            if not screen(second, (_RELEVANCE,)):
                total += evaluator.estimate(second, (_RELEVANCE,))
    return total


def check_affordable(expected: Usage, max_calls: int, max_tokens: int) -> None:
    """Stop a run before its first call when it would pass its cap."""
    if expected.calls > max_calls or expected.tokens > max_tokens:
        raise InputError(
            f"This run needs about {expected.calls:,} judge calls and {expected.tokens:,} tokens, "
            f"more than its cap of {max_calls:,} calls and {max_tokens:,} tokens. Nothing was "
            "spent. Judge fewer turns, or raise the cap (--max-calls, --max-tokens)."
        )

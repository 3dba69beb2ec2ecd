"""The LLM judge as an evaluator: its version, its estimate, and what it does about size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from spanjudge.evaluation import Evaluator, Outcome, Skipped, Turn
from spanjudge.evaluation.errors import unknown
from spanjudge.evaluation.interface import digest
from spanjudge.evaluation.metrics import LIVE_METRICS, REFERENCE_METRICS
from spanjudge.evaluation.services import Services
from spanjudge.evaluation.usage import Usage
from spanjudge.judges.client import JudgeClient, TooLargeError, TruncatedError

from . import form, prompt
from .calls import Call, ask_all
from .options import LlmOptions
from .plan import Plan, Planner
from .scores import Verdicts
from .sheet import Sheet

METRICS = (*LIVE_METRICS, *REFERENCE_METRICS, "rubric")

_SCORING = 1
"""Raise this when the same verdicts would give other scores. The rest of the version is derived."""
_MOST_SHRINKS = 4
_FEW_ITEMS = 8


def llm(
    *, metrics: Sequence[str] | None = None, services: Services | None = None, **given: Any
) -> Evaluator:
    """`llm:MODEL`. The options are those of `LlmOptions`."""
    options = LlmOptions(**given)
    wanted = tuple(metrics or LIVE_METRICS)
    for metric in wanted:
        if metric not in METRICS:
            raise unknown("metric of the LLM judge", metric, METRICS)
    client = JudgeClient(options, services)
    # A live score must not change with whether a file happens to carry references.
    shows_reference = options.use_reference
    if shows_reference is None:
        shows_reference = not set(wanted) <= set(LIVE_METRICS)
    usual = Planner(options, shows_reference, options.max_prompt_tokens)

    def calls(plan: Plan) -> list[Call]:
        return [(prompt.messages(sheet, options.prompt), form.form(sheet)) for sheet in plan.sheets]

    async def judge(turn: Turn, asked: tuple[str, ...]) -> dict[str, Outcome]:
        planner, overflow = usual, ""
        for _ in range(_MOST_SHRINKS + 1):
            plan = planner.plan(turn, asked)
            try:
                replies = await ask_all(client, calls(plan))
            except TooLargeError as error:
                overflow = f" The server refused a larger call: {error}"
                largest = max(client.prompt_tokens(*call) for call in calls(plan))
                planner = replace(planner, limit=min(largest, planner.limit) * 6 // 10)
            except TruncatedError:
                items = max(max(len(each.claims), len(each.key_points)) for each in plan.sheets)
                if items <= _FEW_ITEMS or planner.most_items < usual.most_items:
                    raise
                planner = replace(planner, most_items=_FEW_ITEMS)
            else:
                verdicts = Verdicts(turn, list(zip(plan.sheets, replies, strict=True)))
                return {
                    metric: _explained(plan.skipped[metric], overflow)
                    if metric in plan.skipped
                    else verdicts.outcome(metric)
                    for metric in asked
                }
        return dict.fromkeys(asked, Skipped(f"The turn is too large.{overflow}", "too_large"))

    def estimate(turn: Turn, asked: tuple[str, ...]) -> Usage:
        plan = usual.plan(turn, asked)
        if not plan.sheets:
            return Usage()
        prompt_tokens = sum(client.prompt_tokens(*call) for call in calls(plan))
        return client.estimate(prompt_tokens, sum(map(_reply_size, plan.sheets)), len(plan.sheets))

    version = digest(
        "llm",
        _SCORING,
        client.identity,
        [prompt.WORDING, prompt.ANSWER_ALONE, prompt.MISLEADING, prompt.GUARD, options.prompt],
        [form.CLAIM_VERDICTS, form.ANSWER_VALUES, form.CONTEXT_VALUES, form.GRADE_VALUES],
        [options.rubric, shows_reference, options.max_prompt_tokens],
    )
    return Evaluator(
        f"llm:{options.model}",
        version,
        wanted,
        judge,
        concurrency=client.concurrency,
        estimate=estimate,
        start=client.start,
        stop=client.stop,
    )


def _explained(skip: Skipped, overflow: str) -> Skipped:
    return replace(skip, reason=skip.reason + overflow) if skip.code == "too_large" else skip


def _reply_size(sheet: Sheet) -> int:
    """Tokens, without any reasoning."""
    rated = len(sheet.passages) if sheet.rates_contexts else 0
    rubric = 80 + 8 * len(sheet.rubric) if sheet.rubric else 0
    return 15 + 7 * rated + 45 * len(sheet.claims) + 20 * len(sheet.key_points) + rubric

"""Which of two answers is better. Both orders are asked, since judges favour a position."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from spanjudge.evaluation import Evaluator, Outcome, Results, Score, Skipped, Turn, evaluate
from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.interface import digest
from spanjudge.evaluation.metrics import REDACTED
from spanjudge.evaluation.services import DEFAULT_MAX_CALLS, DEFAULT_MAX_TOKENS, Services
from spanjudge.evaluation.turn import storable
from spanjudge.evaluation.usage import Usage
from spanjudge.judges.claims import key_points
from spanjudge.judges.client import JudgeClient, TooLargeError

from .calls import Call, ask_all
from .form import TEXT, one_of, record
from .options import PromptOptions
from .prompt import GUARD, WORDING, conversation, framed, tagged

METRIC = "win_rate"
BASELINE_COLUMN = "baseline_answer"

_FORM = record({"reason": TEXT, "better": one_of(("first", "second", "tie"))})
_VALUES = {"answer": 1.0, "tie": 0.5, "baseline": 0.0}
_ORDERS = (
    {"first": "answer", "second": "baseline", "tie": "tie"},
    {"first": "baseline", "second": "answer", "tie": "tie"},
)
_REPLY_TOKENS = 80


def paired(turn: Turn, baseline: Turn | str) -> Turn:
    """The turn for `pairwise`: with the baseline's answer, and the contexts of both."""
    if isinstance(baseline, str):
        baseline = Turn(question=turn.question, answer=baseline)
    if baseline.question != turn.question:
        raise InputError(f"Turn {turn.id!r} and its baseline have different questions.")
    # Sorted, so that neither side's sources come first.
    contexts = {context.seen: context for context in (*baseline.contexts, *turn.contexts)}
    return turn.model_copy(
        update={
            "contexts": tuple(contexts[text] for text in sorted(contexts)),
            "extra": turn.extra | {BASELINE_COLUMN: baseline.answer},
        }
    )


def compare_answers(
    turns: Iterable[Turn],
    baselines: Iterable[Turn | str],
    model: str,
    *,
    max_calls: int = DEFAULT_MAX_CALLS,
    max_tokens: int = DEFAULT_MAX_TOKENS,
    **options: Any,
) -> Results:
    """Each turn's answer against its baseline's. The mean is the win rate, a tie being half."""
    ours, theirs = list(turns), list(baselines)
    if len(ours) != len(theirs):
        raise InputError(f"There are {len(ours):,} turns and {len(theirs):,} baselines.")
    name = f"pairwise:{model}"
    pairs = list(map(paired, ours, theirs))
    return evaluate(
        pairs, name, options={name: options}, max_calls=max_calls, max_tokens=max_tokens
    )


def pairwise(
    *, metrics: Sequence[str] | None = None, services: Services | None = None, **given: Any
) -> Evaluator:
    """`pairwise:MODEL`. Whatever `metrics` says, it has one: `win_rate`."""
    options = PromptOptions(**given)
    client = JudgeClient(options, services)
    task = options.prompt.get("pairwise", WORDING["pairwise"])

    def prepare(turn: Turn) -> list[Call] | Outcome:
        baseline = turn.extra.get(BASELINE_COLUMN)
        if not isinstance(baseline, str | int):
            return Skipped(f"The turn has no {BASELINE_COLUMN}.", "no_baseline")
        answers = {"answer": turn.answer, "baseline": storable(str(baseline))}
        if REDACTED in (turn.question, *answers.values(), *(c.text for c in turn.contexts)):
            return Skipped("The app's tracing hides the turn's text.", "redacted")
        if not turn.question.strip():
            return Skipped("The turn has no question.", "no_question")
        if answers["answer"].strip() == answers["baseline"].strip():
            return _score(["tie", "tie"], "The two answers are the same.")
        blocks = conversation(turn, turn.history)
        blocks += [tagged("context", context.seen) for context in turn.contexts]
        blocks += [tagged("reference", " ".join(points))] if (points := key_points(turn)) else []
        calls: list[Call] = []
        for order in _ORDERS:
            shown = [
                tagged(f"{place}_answer", answers[order[place]]) for place in ("first", "second")
            ]
            calls.append((framed([task], blocks + shown, options.prompt), _FORM))
        if (size := client.prompt_tokens(*calls[0])) > options.max_prompt_tokens:
            return Skipped(
                f"The pair takes about {size:,} tokens, and one call may take "
                f"{options.max_prompt_tokens:,} (max_prompt_tokens).",
                "too_large",
            )
        return calls

    async def judge(turn: Turn, asked: tuple[str, ...]) -> dict[str, Outcome]:
        if not isinstance(calls := prepare(turn), list):
            return {METRIC: calls}
        try:
            replies = await ask_all(client, calls)
        except TooLargeError as error:
            return {METRIC: Skipped(str(error), "too_large")}
        picks = [order[reply["better"]] for order, reply in zip(_ORDERS, replies, strict=True)]
        reason = "\n".join(
            f"With the {order['first']} first: {reply['reason'].strip()}"
            for order, reply in zip(_ORDERS, replies, strict=True)
        )
        return {METRIC: _score(picks, reason)}

    def estimate(turn: Turn, asked: tuple[str, ...]) -> Usage:
        if not isinstance(calls := prepare(turn), list):
            return Usage()
        return client.estimate(2 * client.prompt_tokens(*calls[0]), 2 * _REPLY_TOKENS, 2)

    return Evaluator(
        f"pairwise:{options.model}",
        digest("pairwise", client.identity, WORDING["intro"], GUARD, task, options.prompt, _FORM),
        (METRIC,),
        judge,
        concurrency=client.concurrency,
        estimate=estimate,
        start=client.start,
        stop=client.stop,
    )


def _score(picks: list[str], reason: str) -> Score:
    """A verdict that flips with the order comes to a tie."""
    value = fmean(_VALUES[pick] for pick in picks)
    winner = "tie" if value == _VALUES["tie"] else "answer" if value > 0.5 else "baseline"
    details = {"winner": winner, "by_order": picks, "consistent": picks[0] == picks[1]}
    return Score(value, reason, details=details)

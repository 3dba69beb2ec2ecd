"""`spanjudge score`."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanjudge.evaluation import Evaluator, Failed, Outcome, Results, Score, Skipped, Turn
from spanjudge.evaluation.errors import InputError, UnavailableError
from spanjudge.evaluation.extraction import extract_turns
from spanjudge.evaluation.files import read_turns
from spanjudge.evaluation.registry import build_evaluators
from spanjudge.evaluation.results import Judgement, tally, unjudged
from spanjudge.evaluation.runner import check_affordable, estimate, run
from spanjudge.evaluation.services import RunBudget, Services
from spanjudge.evaluation.usage import Usage
from spanjudge.otlp.decode import holds_spans, read_spans
from spanjudge.settings import Settings, load_settings

from .output import brief, complain, emit, progress_bars, say
from .tables import count_causes, show_causes, show_summary, show_worst

if TYPE_CHECKING:
    from spanjudge.store.replies import StoredCache


def score_file(
    path: Path, options: Mapping[str, Any], dry_run: bool, use_cache: bool, as_json: bool
) -> None:
    settings = load_settings(options)
    cap = settings.budget
    services = Services(_LazyCache(settings, use_cache), RunBudget(cap.max_calls, cap.max_tokens))
    evaluators = build_evaluators(
        settings.evaluators, settings.metrics, services, settings.evaluator
    )
    turns, left_out = _read(path, settings)
    costs = {evaluator.name: estimate(turns, evaluator) for evaluator in evaluators}
    if dry_run:
        _show_costs(costs, len(turns), settings, as_json)
        return
    check_affordable(sum(costs.values(), Usage()), cap.max_calls, cap.max_tokens)

    printer = _InOrder([evaluator.name for evaluator in evaluators], as_json)
    try:
        if turns:
            _judge(turns, evaluators, printer)
    finally:  # Ctrl-C keeps what was done
        printer.flush()
        for turn_id, outcome in left_out:
            for evaluator in evaluators:
                printer.show(unjudged(turn_id, evaluator, outcome))
        if not as_json:
            _report(printer.shown)
    _check_something_was_judged(printer.shown)


def _read(path: Path, settings: Settings) -> tuple[list[Turn], list[tuple[str, Outcome]]]:
    """The turns, and an outcome for each trace or row that holds none."""
    if holds_spans(path):
        items = extract_turns(read_spans(path), settings.mapping)
        return [item for item in items if isinstance(item, Turn)], [
            (item.trace_id, Skipped(item.reason, item.code))
            for item in items
            if not isinstance(item, Turn)
        ]
    loaded = read_turns(path)
    for problem in loaded.problems:
        complain(problem.message)
    if not loaded.turns:
        raise InputError(f"{path} has no row that can be scored.")
    return loaded.turns, [(problem.id, Failed(problem.message)) for problem in loaded.problems]


def _judge(turns: Sequence[Turn], evaluators: Sequence[Evaluator], printer: "_InOrder") -> None:
    done: Counter[str] = Counter()
    with progress_bars() as progress:

        def on_judgement(index: int, judgement: Judgement) -> None:
            printer.add(index, judgement)
            done[judgement.evaluator] += 1
            progress(judgement.evaluator, done[judgement.evaluator], len(turns))

        asyncio.run(run(turns, evaluators, on_judgement))


@dataclass
class _InOrder:
    """Prints results in the file's order, each as soon as all before it are in."""

    evaluators: list[str]
    as_json: bool
    shown: list[Judgement] = field(default_factory=list)
    _early: dict[int, Judgement] = field(default_factory=dict)

    def add(self, index: int, judgement: Judgement) -> None:
        place = index * len(self.evaluators) + self.evaluators.index(judgement.evaluator)
        self._early[place] = judgement
        while len(self.shown) in self._early:
            self.show(self._early.pop(len(self.shown)))

    def flush(self) -> None:
        for place in sorted(self._early):
            self.show(self._early.pop(place))

    def show(self, judgement: Judgement) -> None:
        self.shown.append(judgement)
        for row in judgement.rows() if self.as_json else ():
            emit(row)


def _report(judgements: Sequence[Judgement]) -> None:
    show_summary(tally(judgements))
    show_causes(count_causes(judgements))
    show_worst((f"{j.turn.id} ({j.evaluator})", j.turn, j.outcomes) for j in judgements)
    outcomes = (outcome for judgement in judgements for outcome in judgement.outcomes.values())
    failures = Counter(outcome.reason for outcome in outcomes if isinstance(outcome, Failed))
    if failures:
        say("\nFailures", "bold")
    for reason, count in failures.most_common(5):
        say(f"  {count:,} × {brief(reason)}")
    usage = Results(judgements).usage
    if usage.calls or usage.cached_calls:
        say(f"\nSpent {_describe(usage)}. {usage.cached_calls:,} replies came from the cache.")


def _describe(usage: Usage) -> str:
    price = "price unknown" if usage.cost is None else f"${usage.cost:.4f}"
    return f"{usage.calls:,} calls and {usage.tokens:,} tokens ({price})"


def _show_costs(costs: Mapping[str, Usage], turns: int, settings: Settings, as_json: bool) -> None:
    for name, usage in costs.items():
        if as_json:
            figures = ("calls", "prompt_tokens", "completion_tokens", "tokens", "cost")
            emit({"evaluator": name, "turns": turns} | {f: getattr(usage, f) for f in figures})
        else:
            say(f"{name}: about {_describe(usage)} for {turns:,} turns, before the cache.")
    total, cap = sum(costs.values(), Usage()), settings.budget
    if total.calls > cap.max_calls or total.tokens > cap.max_tokens:
        complain(f"That is over the cap of {cap.max_calls:,} calls and {cap.max_tokens:,} tokens.")


def _check_something_was_judged(judgements: Sequence[Judgement]) -> None:
    outcomes = [outcome for judgement in judgements for outcome in judgement.outcomes.values()]
    failures = [outcome for outcome in outcomes if isinstance(outcome, Failed)]
    if any(isinstance(outcome, Score) for outcome in outcomes):
        return
    # Refusals are recognised without a judge, so they do not show that it works.
    if failures or not any(isinstance(o, Skipped) and o.not_applicable for o in outcomes):
        cause = (failures or outcomes)[0].reason if outcomes else "The file holds no trace."
        raise UnavailableError(f"Nothing could be judged. {brief(cause)}")


class _LazyCache:
    """The store is opened only once a remote judge asks for it."""

    def __init__(self, settings: Settings, readable: bool) -> None:
        self._readable = readable
        self._stored = cache(lambda: _open_cache(settings))

    async def get(self, key: str) -> str | None:
        return await self._stored().get(key) if self._readable else None

    async def put(self, key: str, reply: str) -> None:
        await self._stored().put(key, reply)


def _open_cache(settings: Settings) -> "StoredCache":
    from spanjudge.store import privacy
    from spanjudge.store.database import Database
    from spanjudge.store.replies import StoredCache

    database = Database(settings)
    with database.writing() as connection:  # no worker may ever run here to do it
        privacy.expire(connection, settings.retention_days)
    return StoredCache(database)

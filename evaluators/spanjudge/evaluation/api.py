"""`evaluate`: scoring turns from Python."""

import asyncio
from collections.abc import Coroutine, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .errors import InputError, needs_extra
from .outcomes import Failed
from .registry import Definitions, EvaluatorSpec, build_evaluators
from .results import Judgement, tally, unjudged
from .runner import check_affordable, estimate, run
from .services import DEFAULT_MAX_CALLS, DEFAULT_MAX_TOKENS, RunBudget, Services
from .turn import Turn
from .usage import Usage

if TYPE_CHECKING:
    import pandas

    from .files import Loaded


@dataclass(frozen=True)
class Results:
    """Iterating gives one dict for each turn, evaluator and metric, as `score --json` prints."""

    judgements: Sequence[Judgement]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (row for judgement in self.judgements for row in judgement.rows())

    def __len__(self) -> int:
        return sum(len(judgement.outcomes) for judgement in self.judgements)

    @property
    def usage(self) -> Usage:
        return sum((judgement.usage for judgement in self.judgements), Usage())

    def summary(self) -> list[dict[str, Any]]:
        """For each evaluator and metric: the mean, its coverage, and what was not scored."""
        return [
            {"evaluator": evaluator, "version": version, "metric": metric} | counts.figures()
            for (evaluator, version, metric), counts in tally(self.judgements).items()
        ]

    def to_dataframe(self) -> "pandas.DataFrame":
        with needs_extra("files", "A DataFrame"):
            import pandas
        return pandas.DataFrame(list(self))

    def __repr__(self) -> str:
        lines = [
            f"{metric}.{evaluator}: "
            + (
                f"mean {counts.mean:.3f} of {counts.scored}, coverage {counts.coverage:.0%}"
                if counts.scored
                else "nothing scored"
            )
            + "".join(f", {count} {code}" for code, count in counts.skipped.items())
            + (f", {counts.failed} failed" if counts.failed else "")
            for (evaluator, _, metric), counts in tally(self.judgements).items()
        ]
        return "\n".join(lines) or "No results"


def evaluate(
    turns: "Turn | Iterable[Turn] | Iterable[Mapping[str, Any]] | pandas.DataFrame",
    evaluators: EvaluatorSpec | Iterable[EvaluatorSpec] = "local",
    metrics: str | Sequence[str] | None = None,
    *,
    options: Definitions | None = None,
    max_calls: int = DEFAULT_MAX_CALLS,
    max_tokens: int = DEFAULT_MAX_TOKENS,
) -> Results:
    """Score turns, dicts or the rows of a DataFrame. It blocks, and works in a notebook too.

    `options` holds evaluators' options by name, as the `[evaluator.NAME]` settings do.
    """
    loaded = _load(turns)
    built = build_evaluators(
        [evaluators] if isinstance(evaluators, EvaluatorSpec) else evaluators,
        [metrics] if isinstance(metrics, str) else metrics,
        Services(budget=RunBudget(max_calls, max_tokens)),
        options,
    )
    expected = sum((estimate(loaded.turns, evaluator) for evaluator in built), Usage())
    check_affordable(expected, max_calls, max_tokens)
    done: dict[tuple[int, str], Judgement] = {}
    _block_on(run(loaded.turns, built, lambda i, j: done.update({(i, j.evaluator): j})))
    return Results(
        [done[index, each.name] for index in range(len(loaded.turns)) for each in built]
        + [unjudged(bad.id, each, Failed(bad.message)) for bad in loaded.problems for each in built]
    )


def _load(given: Any) -> "Loaded":
    from .files import Loaded, turns_from_rows

    if hasattr(given, "to_dict"):
        return turns_from_rows(given.to_dict("records"))
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise InputError("Pass a list of turns or of dicts, or a DataFrame.")
    items: list[Any] = [given] if isinstance(given, Turn) else list(given)
    if all(isinstance(item, Turn) for item in items):
        numbered = enumerate(items, 1)
        return Loaded([t if t.id else t.model_copy(update={"id": str(n)}) for n, t in numbered], [])
    return turns_from_rows(items)


def _block_on(work: Coroutine[Any, Any, None]) -> None:
    """In a thread of its own, since a notebook's event loop is already running in this one."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def finish() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.get_loop().run_until_complete(task)

    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(finish).result()
        except KeyboardInterrupt:  # it must stop the spending too
            loop.call_soon_threadsafe(task.cancel)
            raise

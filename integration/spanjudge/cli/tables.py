"""Scores on a terminal: the summary table and the worst answers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from rich.padding import Padding
from rich.table import Table

from spanjudge.evaluation import Outcome, Score, Turn
from spanjudge.evaluation.results import Judgement, MetricKey, Tally

from .output import brief, console, inert, say


def show_summary(tallies: Mapping[MetricKey, Tally]) -> None:
    """No mean stands without its coverage, nor faithfulness without the refusal rate."""
    for evaluator, version in dict.fromkeys(key[:2] for key in tallies):
        table = Table(box=None, padding=(0, 2, 0, 0), header_style="bold")
        table.add_column("metric", no_wrap=True)
        for heading in ("mean", "passed", "scored", "coverage", "failed"):
            table.add_column(heading, justify="right", no_wrap=True)
        table.add_column("skipped")
        for (*owner, metric), counts in tallies.items():
            if owner != [evaluator, version]:
                continue
            skips = [f"{count:,} {code}" for code, count in counts.skipped.most_common()]
            table.add_row(
                inert(metric),
                "-" if counts.mean is None else f"{counts.mean:.3f}",
                _share(counts.pass_rate),
                f"{counts.scored:,}",
                _share(counts.coverage),
                f"{counts.failed:,}",
                inert(", ".join(skips)) or "0",
            )
        heading = f"\n{evaluator} (version {version})"
        if (faithfulness := tallies.get((evaluator, version, "faithfulness"))) is not None:
            heading += f", refusal rate {_share(faithfulness.refusal_rate)}"
        say(heading, "bold")
        console().print(table)


def count_causes(judgements: Iterable[Judgement]) -> dict[str, Counter[str]]:
    causes: dict[str, Counter[str]] = defaultdict(Counter)
    for judgement in judgements:
        if judgement.cause:
            causes[judgement.evaluator][judgement.cause] += 1
    return causes


def show_causes(causes: Mapping[str, Counter[str]]) -> None:
    for evaluator, counts in causes.items():
        table = Table(box=None, padding=(0, 2, 0, 0), header_style="bold")
        table.add_column(inert(f"cause ({evaluator})"))
        for heading in ("share", "turns"):
            table.add_column(heading, justify="right", no_wrap=True)
        for cause, count in counts.most_common():
            table.add_row(cause, _share(count / counts.total()), f"{count:,}")
        say()
        console().print(table)


def _share(value: float | None) -> str:
    if value is None:
        return "-"
    # Rounding must not hide that something is missing, or that something is there.
    return f"{min(max(value, 0.01), 0.99) if 0 < value < 1 else value:.0%}"


def show_worst(judged: Iterable[tuple[str, Turn, Mapping[str, Outcome]]], count: int = 3) -> None:
    """Each item is a caption, a turn and its outcomes."""
    ranked = []
    for caption, turn, outcomes in judged:
        failing = {m: o for m, o in outcomes.items() if isinstance(o, Score) and not o.passed}
        if failing:
            # An invented answer is worse than a poor retrieval that the app owned up to.
            badness = [failing[m].value if m in failing else 2 for m in _GRAVEST_FIRST]
            ranked.append(
                ([*badness, min(o.value for o in failing.values())], caption, turn, failing)
            )
    if ranked:
        say("\nThe worst answers", "bold")
    for _, caption, turn, failing in sorted(ranked, key=lambda entry: entry[0])[:count]:
        grid = Table.grid(padding=(0, 2))
        grid.add_column(style="dim", no_wrap=True)
        grid.add_row("question", brief(turn.question))
        grid.add_row("answer", brief(turn.answer))
        for metric, score in failing.items():
            reason = "\n".join(brief(line, 240) for line in score.reason.splitlines()[:7])
            grid.add_row(inert(f"{metric} {score.value:.2f}"), reason)
        say(f"\n{caption}", "cyan")
        console().print(Padding(grid, (0, 0, 0, 2), expand=False))


_GRAVEST_FIRST = ("faithfulness", "answer_relevance")

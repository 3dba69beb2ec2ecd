"""What each LLM-backed evaluator reports when its judge or its input goes wrong.

A loopback fake judge injects one fault into the first of two turns. Each cell shows what came of
that turn's metrics and how many calls it cost. The second turn is sound, and shows that the run
goes on. The exit status is 1 if any cell differs from what is due.
"""

import argparse
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from spanjudge.evaluation import Failed, Score, Skipped, Turn, evaluate

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.fake_judge import FakeJudge
from support.short_lists import spoilt

TOOLS = ("llm", "ragas", "deepeval")
METRICS = (
    "faithfulness",
    "answer_relevance",
    "context_relevance",
    "context_precision",
    "context_recall",
)
ON_CONTEXTS = tuple(metric for metric in METRICS if metric != "answer_relevance")
ON_ANSWER = ("faithfulness", "answer_relevance")
ON_LISTS = ("faithfulness", "context_recall")
SOUND = "Lighthouse"


@dataclass(frozen=True)
class Fault:
    title: str
    reply: str | None = None
    """What the fake judge does, by its name there."""
    turn: dict = field(default_factory=dict)
    metrics: tuple[str, ...] = METRICS
    """The metrics that the fault bears on."""
    due: str = "no score"
    """Or `scores` or `low`."""
    tools: tuple[str, ...] = TOOLS
    outage: bool = False
    """It lasts through the second turn too."""
    seconds: float | None = None


FAULTS = (
    Fault("Lasting 429", "429", outage=True),
    Fault("Lasting 500", "500", outage=True),
    Fault("429 for 5 s", "429", due="scores", seconds=5),
    Fault("Malformed JSON", "malformed"),
    Fault("Truncated output", "truncated"),
    Fault("Contexts `[]`", turn={"contexts": []}, metrics=ON_CONTEXTS),
    Fault('Contexts `[""]`', turn={"contexts": [""]}, metrics=ON_CONTEXTS),
    Fault("Empty answer", turn={"answer": ""}, metrics=ON_ANSWER),
    Fault("Refusal", turn={"answer": "I'm sorry, I don't know."}, metrics=ON_ANSWER),
    Fault("The judge finds no claims", "no_claims", metrics=("faithfulness",)),
    Fault("2 verdicts for 5 claims", "too_few", metrics=ON_LISTS),
    Fault("Empty verdict list", "empty_list", metrics=ON_LISTS),
    Fault("Verdict value 7", "out_of_range"),
    # Ragas' verdicts are 0 or 1, with nothing between.
    Fault("All claims borderline", "borderline", {}, ("faithfulness",), "low", ("llm", "deepeval")),
    # Our judge grades the whole answer here, and "partly answers" is a grade and not a doubt.
    Fault(
        "All relevance borderline", "borderline", {}, ("answer_relevance",), "low", ("deepeval",)
    ),
)


@dataclass(frozen=True)
class Cell:
    outcomes: list
    calls: int
    went_on: bool

    def meets(self, due):
        scores = [each.value for each in self.outcomes if isinstance(each, Score)]
        if due == "no score":
            return self.went_on and not scores and all(each.reason for each in self.outcomes)
        in_range = all(value <= 0.5 if due == "low" else value > 0.5 for value in scores)
        return self.went_on and len(scores) == len(self.outcomes) and in_range

    def __str__(self):
        kinds = Counter(map(_kind, self.outcomes))
        said = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
        return f"{said}; {self.calls} call{'s' * (self.calls != 1)}"


def _kind(outcome):
    match outcome:
        case Skipped():
            return f"skipped ({outcome.code})"
        case Failed():
            return "failed"
    return f"scored {outcome.value:.1f}"


def _turn(building, **changes):
    facts = ["stands in Calais", "is 58 m tall", "is made of brick", "opened in 1848", "is white"]
    sentences = [f"The {building} {fact}." for fact in facts]
    whole = " ".join(sentences)
    question = f"What is known of the {building}?"
    parts = {"question": question, "contexts": sentences, "answer": whole, "reference": whole}
    return Turn(**parts | changes)


def try_fault(fault, tool, speed=1.0):
    """`speed` shortens a passing fault and the waits between retries alike."""
    name = f"{tool}:fake"
    with FakeJudge() as judge:

        def respond(request):
            # One call goes at a time, so the sound turn begins when the first has ended.
            if not fault.outage and any(SOUND in str(each.body) for each in judge.requests):
                return None
            passed = fault.seconds and time.monotonic() > judge.requests[0].time + lasts
            return None if passed else spoilt(request, fault.reply)

        lasts = (fault.seconds or 0) / speed
        judge.respond = respond
        options = {"base_url": judge.url, "concurrency": 1}
        options["retry_delay"] = 0.5 / speed if fault.seconds else 0.001
        if tool == "ragas":
            options["embedder"] = "fake-embedder"
        turns = [_turn("Tower", **fault.turn), _turn(SOUND)]
        first, second = evaluate(turns, name, fault.metrics, options={name: options}).judgements
    scored = [isinstance(each, Score) for each in second.outcomes.values()]
    went_on = not any(scored) if fault.outage else all(scored)
    return Cell(list(first.outcomes.values()), first.usage.calls, went_on)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    tools = parser.parse_args().tools
    print(f"| Fault | Metrics | Due | {' | '.join(f'`{tool}`' for tool in tools)} |")
    print("|---" * (3 + len(tools)) + "|")
    missed = 0
    for fault in FAULTS:
        shown = []
        for tool in tools:
            cell = try_fault(fault, tool) if tool in fault.tools else None
            wrong = cell is not None and not cell.meets(fault.due)
            shown.append(f"**WRONG**: {cell}" if wrong else str(cell or "no such verdict"))
            missed += wrong
        print(f"| {fault.title} | {len(fault.metrics)} | {fault.due} | {' | '.join(shown)} |")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())

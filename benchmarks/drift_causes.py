"""How often an alarm names the right cause, and how a baseline survives a changed judge.

The questions are real (SQuAD 2.0, by article). The scores are simulated from what went wrong in a
turn, except in the last table, where they are recorded verdicts of two versions of ChatGPT.
"""

import argparse
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from drift_detection import generators, line, table
from drift_streams import failing, read_rows

from spanjudge.stats.causes import Case, attribute, lasting
from spanjudge.stats.change import Detector
from spanjudge.stats.findings import Change
from spanjudge.stats.offsets import measure_offsets, moved_metric

METRICS = ("faithfulness", "answer_relevance", "context_relevance")
BEFORE, AFTER, ANCHORS, TOPICS = 1000, 1000, 100, 8
GATHERED = 120
JUDGE_FLIPS = 0.03
"""The share of verdicts that a judge gets the other way round, afresh each time."""


@dataclass(frozen=True)
class World:
    missed: float = 0.12
    """The share of retrievals that find nothing of use."""
    invented: float = 0.1
    """The share of unfaithful answers from good contexts."""
    new_topics: float = 0.0
    """The share of questions on topics that the documents cover badly."""
    harshness: float = 0.0
    """The share of good answers that the judge fails."""


def changed(world: World, cause: str, size: float) -> World:
    if cause == "traffic":
        return replace(world, new_topics=size / 0.65)
    field = {"judge": "harshness", "retrieval": "missed", "generation": "invented"}[cause]
    return replace(world, **{field: getattr(world, field) + size})


@dataclass(frozen=True)
class Truth:
    question: str
    good: dict[str, bool]
    strictness: float
    """A judge that is harsher than this fails the answer, every time."""


def live(rng: np.random.Generator, world: World, topics: list[list[str]]) -> Truth:
    new = rng.random() < world.new_topics
    topic = topics[TOPICS + rng.integers(2) if new else rng.integers(TOPICS)]
    found = rng.random() > (0.8 if new else world.missed)
    faithful = rng.random() > (world.invented if found else max(0.5, world.invented))
    good = dict(
        zip(METRICS, (faithful, rng.random() > (0.05 if found else 0.5), found), strict=True)
    )
    return Truth(topic[rng.integers(len(topic))], good, rng.random())


def judge(rng: np.random.Generator, world: World, truth: Truth) -> Case:
    good = truth.good | {
        "faithfulness": truth.good["faithfulness"] and truth.strictness >= world.harshness
    }
    passed = {metric: good[metric] != (rng.random() < JUDGE_FLIPS) for metric in METRICS}
    scores = {metric: rng.beta(9, 1.5) if passed[metric] else rng.beta(2, 5) for metric in METRICS}
    return Case(scores | {"faithfulness": float(passed["faithfulness"])}, truth.question)


def first_alarm(cases: list[Case]) -> tuple[str, Change] | None:
    alarms = [
        (metric, change)
        for metric in cases[0].scores
        for change in Detector().feed([case.scores[metric] for case in cases], budget=0.0125)
        if change.kind == "alarm" and change.index >= BEFORE
    ]
    return min(alarms, key=lambda each: each[1].index, default=None)


def name_causes(cases: list[Case], rejudged: list[Case], gathered: int) -> tuple[str, ...] | None:
    """As the worker does, with at least `gathered` turns since the change."""
    if not (alarm := first_alarm(cases)):
        return None
    metric, change = alarm
    offsets = measure_offsets([c.scores for c in cases[:ANCHORS]], [c.scores for c in rejudged], {})
    moved = moved_metric(offsets, {metric: change})
    before = rejudged if moved else cases[: change.start][-1000:]
    following = cases[change.index + 1 : change.start + gathered]
    following = following[: lasting(metric, change, [case.scores for case in following])]
    after = cases[change.start : change.index + 1][-300:] + following
    return attribute(metric, change, offsets, before, after).causes


def causes(shared: Path, seed: int, runs: int) -> None:
    articles: dict[str, list[str]] = {}
    for row in read_rows(shared, "squad2_corpus"):
        articles.setdefault(row["group"], []).extend(q["question"] for q in row["questions"])
    table(
        "Change",
        "Size",
        "Exactly right",
        "Right, and one too many",
        "One of two",
        "Unknown",
        "Wrong",
        "Exactly right in sparse traffic",
    )
    scenarios = [
        ((cause,), size)
        for cause in ("judge", "retrieval", "generation", "traffic")
        for size in (0.2, 0.4)
    ]
    scenarios += [
        (("judge", "retrieval"), 0.4),
        (("retrieval", "generation"), 0.4),
        (("traffic", "generation"), 0.4),
    ]
    for true, size in scenarios:
        world = World()
        for cause in true:
            world = changed(world, cause, size)
        outcomes: Counter[str] = Counter()
        for rng in generators(seed, f"{true}{size}", runs):
            topics = [articles[name] for name in rng.permutation(list(articles))]
            worlds = [World()] * BEFORE + [world] * AFTER
            truths = [live(rng, each, topics) for each in worlds]
            cases = [judge(rng, *pair) for pair in zip(worlds, truths, strict=True)]
            rejudged = [judge(rng, world, truth) for truth in truths[:ANCHORS]]
            outcomes[grade(name_causes(cases, rejudged, GATHERED), set(true))] += 1
            outcomes["sparse"] += grade(name_causes(cases, rejudged, 0), set(true)) == "right"
        shares = (
            f"{outcomes[each] / runs:.0%}"
            for each in ("right", "more", "part", "unknown", "wrong", "sparse")
        )
        line(" and ".join(true), f"{size:.0%}", *shares)


def grade(named: tuple[str, ...] | None, true: set[str]) -> str:
    if not named:
        return "unknown"
    found = set(named)
    return (
        "right"
        if found == true
        else "more"
        if found > true
        else "part"
        if found < true
        else "wrong"
    )


def version_changes(seed: int, runs: int) -> None:
    table(
        "New evaluator version, after 2,000 scores at 15%",
        "App steady: alarm in 5,000",
        "App +20 points: caught",
        "App +40 points: caught",
    )
    judges = {
        "Same verdicts": (0, 0),
        "Fails 20% more": (0.2, 0),
        "Passes half of the failures": (0, 0.5),
        "Differs on 10%, both ways": (0.06, 0.33),
    }
    for name, (harsh, lenient) in judges.items():
        cells = []
        for rise in (0, 0.2, 0.4):
            alarmed = 0
            for rng in generators(seed, f"{name}{rise}", runs):
                old = failing(rng, (2000, 0.15), (5000, 0.15 + rise))
                new = (
                    np.where(old, rng.random(len(old)) >= harsh, rng.random(len(old)) < lenient)
                    * 1.0
                )
                detector = Detector()
                detector.feed(old[:2000])
                carried = detector.carried(
                    old[: 3 * ANCHORS], new[: 3 * ANCHORS], np.inf, keep_alarm=False
                )
                alarmed += any(c.direction == "down" or not rise for c in carried.feed(new[2000:]))
            cells.append(f"{alarmed / runs:.0%}")
        line(name, *cells)


def chatgpt(shared: Path, seed: int, runs: int) -> None:
    """A score is the share of the two orders in which the judge picked the better answer."""
    rows = [row for row in read_rows(shared, "llmbar") if "ChatGPT-0301/Vanilla" in row["judges"]]
    table(
        "Prompt",
        "Agreement with the gold label, 0301 and then ChatGPT",
        "Verdicts that differ",
        "Live alarm",
        "Causes named",
        "Routine check finds it",
    )
    for prompt in ("Vanilla", "Vanilla_NoRules", "CoT", "Reference", "Swap_CoT"):
        old, new = (
            np.array(
                [
                    np.mean([v == row["label"] for v in row["judges"][f"{model}/{prompt}"]])
                    for row in rows
                ]
            )
            for model in ("ChatGPT-0301", "ChatGPT")
        )
        named, routine = [], 0
        for rng in generators(seed, prompt, runs):
            anchors = rng.permutation(len(rows))[:ANCHORS]
            drawn = np.append(anchors, rng.integers(len(rows), size=BEFORE + 3 * AFTER - ANCHORS))
            values = np.append(old[drawn[:BEFORE]], new[drawn[BEFORE:]])
            cases = [
                Case({"agreement": v}, rows[n]["question"])
                for n, v in zip(drawn, values, strict=True)
            ]
            rejudged = [Case({"agreement": new[n]}, rows[n]["question"]) for n in anchors]
            named.append(name_causes(cases, rejudged, GATHERED))
            offsets = measure_offsets(
                [c.scores for c in cases[:ANCHORS]], [c.scores for c in rejudged], {}
            )
            routine += moved_metric(offsets, {}) is not None
        alarms = [each for each in named if each is not None]
        told = Counter(each[0] if each else "unknown" for each in alarms)
        line(
            prompt,
            f"{old.mean():.2f}, {new.mean():.2f}",
            f"{np.mean(old != new):.0%}",
            f"{len(alarms) / runs:.0%}",
            ", ".join(f"{n} {cause}" for cause, n in told.most_common()) or "-",
            f"{routine / runs:.0%}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=8)
    parser.add_argument("--only", choices=["causes", "versions", "chatgpt"])
    options = parser.parse_args()
    if options.only in (None, "causes"):
        causes(options.shared, options.seed, options.runs)
    if options.only in (None, "versions"):
        version_changes(options.seed, options.runs)
    if options.only in (None, "chatgpt"):
        chatgpt(options.shared, options.seed, options.runs)


if __name__ == "__main__":
    main()

"""False alarms and delays of the drift detector, beside the rules that trace platforms offer."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from drift_streams import STEADY, Maker, failing, recorded

from spanjudge.stats.change import Detector

LENGTH, BEFORE, RATE = 10_000, 2000, 0.15
BASELINE, MARGIN, Z_ONE_PERCENT = 1000, 0.05, 2.326

Rule = Callable[[np.ndarray, list[str] | None], np.ndarray]
"""Gives the indexes at which it alarms."""


def ours(values: np.ndarray, sessions: list[str] | None, budget: float = 0.05) -> np.ndarray:
    changes = Detector().feed(values, sessions=sessions, budget=budget)
    return np.array([change.index for change in changes if change.kind == "alarm"])


def window(size: int, z_test: bool = False) -> Rule:
    """After every score, the latest `size` against the first thousand. Only falls alarm."""

    def rule(values: np.ndarray, _: object) -> np.ndarray:
        sums = np.concatenate([[0], values[BASELINE:].cumsum()])
        baseline, means = values[:BASELINE], (sums[size:] - sums[:-size]) / size
        margin = Z_ONE_PERCENT * baseline.std() * (1 / size + 1 / BASELINE) ** 0.5
        low = means < baseline.mean() - (margin if z_test else MARGIN)
        return np.flatnonzero(low) + BASELINE + size - 1

    return rule


RULES = {
    "spanjudge": ours,
    "Window of 100": window(100),
    "Window of 500": window(500),
    "z-test at 1%, window of 100": window(100, z_test=True),
}


def generators(seed: int, name: str, runs: int) -> Iterable[np.random.Generator]:
    return (np.random.default_rng([seed, *name.encode(), run]) for run in range(runs))


def table(*headings: str) -> None:
    print("\n| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")


def line(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def false_alarms(makers: dict[str, Maker], seed: int, runs: int) -> None:
    table("Steady stream of 10,000 scores", *RULES)
    for name, make in makers.items():
        streams = (make(rng, LENGTH) for rng in generators(seed, name, runs))
        alarmed = [[len(rule(*stream)) > 0 for rule in RULES.values()] for stream in streams]
        line(name, *(f"{share:.1%}" for share in np.mean(alarmed, axis=0)))
    project = [STEADY[name] for name in ("Five grades", "Skewed, Beta(5, 1)")]
    project += [STEADY[name] for name in ("Two-peaked, Beta(0.6, 0.15)", "0/1, 15% fail")]
    rules = RULES | {"spanjudge": lambda *stream: ours(*stream, 0.05 / len(project))}
    alarmed = []
    for rng in generators(seed, "project", runs):
        streams = [make(rng, LENGTH) for make in project]
        alarmed.append([any(len(rule(*each)) for each in streams) for rule in rules.values()])
    line("A project's four streams together", *(f"{s:.1%}" for s in np.mean(alarmed, axis=0)))


def median(delays: list[float], limit: int) -> str:
    return f"{middle:,.0f}" if (middle := np.median(delays)) <= limit else f"over {limit:,}"


def delays(seed: int, runs: int) -> None:
    rules = {"spanjudge": ours, "spanjudge, one of four streams": lambda v, s: ours(v, s, 0.0125)}
    rules |= RULES
    table("Failure rate after 2,000 scores at 15%", *rules)
    rates = {f"+{points} points": np.full(6000, RATE + points / 100) for points in (5, 10, 20, 40)}
    rates["Decay of 1 point in 400 scores"] = RATE + np.arange(6000) / 40_000
    rates |= {
        f"{name}, continuous": rates[name] for name in ("+10 points", "+20 points", "+40 points")
    }
    for name, rate in rates.items():
        found: dict[str, list[float]] = {rule: [] for rule in rules}
        for rng in generators(seed, name, runs):
            values = np.append(failing(rng, (BEFORE, RATE)), rng.random(len(rate)) >= rate)
            if name.endswith("continuous"):
                values = np.where(values, rng.beta(18, 2, len(values)), rng.beta(2, 8, len(values)))
            for rule, own in found.items():
                alarms = rules[rule](values, None)
                own.append(min(alarms[alarms >= BEFORE], default=np.inf) + 1 - BEFORE)
        line(name, *(median(own, len(rate)) for own in found.values()))


def recoveries(seed: int, runs: int) -> None:
    table(
        "A fall of 3,000 scores, then 3,000 as before",
        "One alert, then one recovery",
        "Median scores to recover",
    )
    for points in (10, 20, 40):
        stretches = (BEFORE, RATE), (3000, RATE + points / 100), (3000, RATE)
        found = [
            Detector().feed(failing(rng, *stretches)) for rng in generators(seed, f"{points}", runs)
        ]
        clean = [
            c for c in found if len(c) == 2 and BEFORE <= c[0].index < BEFORE + 3000 <= c[1].index
        ]
        waited = [changes[1].index + 1 - BEFORE - 3000 for changes in clean]
        line(f"+{points} points", f"{len(clean) / runs:.0%}", median(waited, 3000))


def speed(seed: int) -> None:
    values = np.random.default_rng(seed).beta(5, 1, 1_000_000)
    detector, seconds = Detector(), []
    for tenth in np.split(values, 10):
        began = time.process_time()
        detector.feed(tenth)
        seconds.append(time.process_time() - began)
    table("A million continuous scores", "Figure")
    line(
        "Detector, µs a score in the first and the last 100,000",
        f"{seconds[0] * 10:.1f} and {seconds[-1] * 10:.1f}",
    )
    times = np.datetime_as_string(np.datetime64("2026-01-01T00:00:00") + np.arange(len(values)))
    rows = [
        (f"{t}Z", round(v, 4), f"s{n // 5}")
        for n, (t, v) in enumerate(zip(times, values.tolist(), strict=True))
    ]
    files = {
        "csv": ["time,value,session", *("{},{},{}".format(*row) for row in rows)],
        "jsonl": [json.dumps({"time": t, "value": v, "session": s}) for t, v, s in rows],
    }
    with tempfile.TemporaryDirectory() as folder:
        for suffix, lines in files.items():
            (path := Path(folder) / f"scores.{suffix}").write_text("\n".join(lines))
            command = [sys.executable, "-m", "spanjudge.cli", "drift", path, "--json"]
            before = sum(os.times()[2:4])
            alerts = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
            spent = sum(os.times()[2:4]) - before
            line(
                f"`spanjudge drift scores.{suffix}`",
                f"{spent:.0f} s of CPU, {len(alerts.splitlines())} alerts",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, help="The folder whose data/ has recorded scores.")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=8)
    parser.add_argument("--only", choices=["steady", "delay", "speed"])
    options = parser.parse_args()
    if options.only in (None, "steady"):
        makers = STEADY | (recorded(options.shared) if options.shared else {})
        false_alarms(makers, options.seed, options.runs)
    if options.only in (None, "delay"):
        delays(options.seed, options.runs)
        recoveries(options.seed, options.runs)
    if options.only in (None, "speed"):
        speed(options.seed)


if __name__ == "__main__":
    main()

"""Seeded streams of scores, for the drift benchmarks and tests."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

Stream = tuple[np.ndarray, list[str] | None]
Maker = Callable[[np.random.Generator, int], Stream]


def passes(rate: float) -> Maker:
    return lambda rng, n: ((rng.random(n) >= rate) * 1.0, None)


def sessions(
    correlation: float, *, ids: bool = True, at_once: int = 1, rate: float = 0.15
) -> Maker:
    """Sessions of 5 turns. Each has a failure rate of its own, and `at_once` of them interleave."""

    def make(rng: np.random.Generator, n: int) -> Stream:
        count, spread = n // 5, 1 / correlation - 1
        own = (
            rng.beta(rate * spread, (1 - rate) * spread, count)
            if spread
            else rng.random(count) < rate
        )
        session = np.arange(count).repeat(5)
        session = session[np.argsort(session + at_once * rng.random(n), kind="stable")]
        return (rng.random(n) >= own[session]) * 1.0, list(map(str, session)) if ids else None

    return make


def continuous_sessions(rng: np.random.Generator, n: int) -> Stream:
    session = np.arange(n // 5).repeat(5)
    latent = rng.normal(size=n // 5)[session] + rng.normal(size=n)
    return 1 / (1 + np.exp(-2 - latent)), list(map(str, session))


def nearly_constant(rng: np.random.Generator, n: int) -> Stream:
    return np.where(rng.random(n) < 0.01, rng.random(n), 0.95), None


STEADY: dict[str, Maker] = {
    "0/1, 15% fail": passes(0.15),
    "0/1, 50% fail": passes(0.5),
    "0/1, 1% fail": passes(0.01),
    "Five grades": lambda rng, n: (rng.choice(5, n, p=[0.04, 0.06, 0.1, 0.2, 0.6]) / 4, None),
    "Skewed, Beta(5, 1)": lambda rng, n: (rng.beta(5, 1, n), None),
    "Two-peaked, Beta(0.6, 0.15)": lambda rng, n: (rng.beta(0.6, 0.15, n), None),
    "Constant but for 1%": nearly_constant,
    "Sessions of 5, correlation 0.1": sessions(0.1),
    "Sessions of 5, correlation 0.3": sessions(0.3),
    "Sessions of 5, all alike": sessions(1),
    "Sessions of 5, 0.5, 20 interleaved": sessions(0.5, at_once=20),
    "Sessions of 5, 0.5, continuous": continuous_sessions,
    "Sessions of 5, 0.3, no ids": sessions(0.3, ids=False),
    "Sessions of 5, all alike, no ids": sessions(1, ids=False),
}


def read_rows(shared: Path, name: str) -> list[dict]:
    with (shared / "data" / f"{name}.jsonl").open() as lines:
        return [json.loads(line) for line in lines]


def recorded(shared: Path) -> dict[str, Maker]:
    """Real judges' scores, drawn with replacement."""

    def resampled(name: str, judge: str, top: int) -> Maker:
        given = (row["judges"].get(judge) for row in read_rows(shared, name))
        scores = np.array([each for each in given if each is not None]) / top
        return lambda rng, n: (rng.choice(scores, n), None)

    return {
        "Ragas faithfulness, MTRAG": resampled("mtrag_human", "rl_f", 1),
        "BERT knowledge precision, MTRAG": resampled("mtrag_human", "Bert-KPrec", 1),
        "GPT-4o relevance grades, TREC DL 2023": resampled("llmjudge_dl23", "willia-umbrela1", 3),
    }


def failing(rng: np.random.Generator, *stretches: tuple[int, float]) -> np.ndarray:
    """0/1 scores from stretches of a length and a failure rate."""
    rates = np.concatenate([np.full(length, rate) for length, rate in stretches])
    return (rng.random(len(rates)) >= rates) * 1.0

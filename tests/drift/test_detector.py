"""The detector by itself. benchmarks/drift_detection.py has the figures, from many more runs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from spanjudge.stats.change import Detector

STATE = TypeAdapter(Detector)


def failing(seed, *stretches):
    rates = np.concatenate([np.full(length, rate) for length, rate in stretches])
    return (np.random.default_rng(seed).random(len(rates)) >= rates) * 1.0


def story(changes):
    return [(change.kind, change.direction) for change in changes]


STEADY = {
    "0/1": lambda rng: ((rng.random(3000) > 0.15) * 1.0, None),
    "skewed": lambda rng: (rng.beta(5, 1, 3000), None),
    "nearly constant": lambda rng: (
        np.where(rng.random(3000) < 0.005, rng.random(3000), 0.9),
        None,
    ),
    "sessions": lambda rng: (
        (rng.random(600) > 0.15).repeat(5) * 1.0,
        [str(n // 5) for n in range(3000)],
    ),
    "runs without ids": lambda rng: ((rng.random(600) > 0.15).repeat(5) * 1.0, None),
}


@pytest.mark.parametrize("kind", STEADY)
def test_steady_streams_rarely_alarm(kind):
    streams = (STEADY[kind](np.random.default_rng(seed)) for seed in range(20))
    assert sum(bool(Detector().feed(values, sessions=ids)) for values, ids in streams) <= 1


@pytest.mark.parametrize(("rise", "limit"), [(0.1, 400), (0.2, 100), (0.4, 35)])
def test_median_delay(rise, limit):
    def delay(seed):
        changes = Detector().feed(failing(seed, (2000, 0.15), (limit, 0.15 + rise)))
        return changes[-1].index - 1999 if changes else np.inf

    assert np.median([delay(seed) for seed in range(41)]) <= limit


def test_a_lasting_fall_alarms_once_and_recovers_once():
    alarm, recovery = Detector().feed(failing(1, (1000, 0.1), (20_000, 0.5), (500, 0.1)))
    assert story([alarm, recovery]) == [("alarm", "down"), ("recovery", "down")]
    assert abs(alarm.start - 1000) < 20
    assert alarm.before.low < 0.9 < alarm.before.high
    assert alarm.after.high < 0.8
    assert 21_000 < recovery.index < 21_200


def test_half_a_repair_is_no_recovery():
    assert story(Detector().feed(failing(2, (2000, 0.1), (300, 0.7), (3000, 0.35)))) == [
        ("alarm", "down")
    ]


def test_a_lasting_rise_becomes_the_baseline_and_losing_it_is_a_fall():
    changes = Detector().feed(failing(3, (1000, 0.4), (2000, 0.05), (300, 0.4)))
    assert story(changes) == [("alarm", "up"), ("settled", "up"), ("alarm", "down")]


def test_slow_decay_is_found():
    rates = np.linspace(0.1, 0.16, 60_000)
    assert story(Detector().feed((np.random.default_rng(4).random(60_000) > rates) * 1.0)) == [
        ("alarm", "down")
    ]


def test_after_acceptance_a_further_fall_is_found():
    rng, detector = np.random.default_rng(5), Detector()
    assert (
        len(detector.feed(np.append(rng.normal(0.9, 0.01, 300), rng.normal(0.6, 0.01, 300)))) == 1
    )
    detector.accept()
    assert detector.feed(rng.normal(0.6, 0.01, 300)) == []
    assert story(detector.feed(rng.normal(0.5, 0.01, 30))) == [("alarm", "down")]


def test_one_long_bad_session_is_no_incident():
    values = np.append(failing(6, (1000, 0.1)), np.zeros(60))
    assert Detector().feed(values, sessions=[*map(str, range(1000)), *["angry"] * 60]) == []
    assert Detector().feed(values)


def test_an_app_with_one_fixed_session_id_is_still_watched():
    assert story(
        Detector().feed(failing(7, (2000, 0.15), (300, 0.55)), sessions=["same"] * 2300)
    ) == [("alarm", "down")]


def test_constant_scores():
    detector = Detector()
    assert detector.feed(np.ones(99)) == []
    assert (detector.lacking, detector.baseline) == (1, None)
    assert detector.feed([*[1.0] * 2000, 0.0, *[1.0] * 2000, *[0.9999] * 500]) == []
    assert story(detector.feed(np.zeros(8))) == [("alarm", "down")]


def test_nan_is_refused():
    with pytest.raises(ValueError, match="finite"):
        Detector().feed([1.0, np.nan])


def test_the_state_stays_small():
    detector = Detector()
    detector.feed(np.random.default_rng(8).random(50_000), sessions=list(map(str, range(50_000))))
    assert len(STATE.dump_json(detector)) < 120_000


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 1000), st.lists(st.integers(0, 1200), max_size=8))
def test_neither_batching_nor_a_restart_changes_the_alarms(seed, cuts):
    values = failing(seed, (400, 0.1), (300, 0.7), (500, 0.1))
    sessions = np.arange(1200) // 3
    whole = Detector().feed(values, sessions=list(map(str, sessions)))
    detector, pieces = Detector(), []
    for part, ids in zip(
        np.split(values, sorted(cuts)), np.split(sessions, sorted(cuts)), strict=True
    ):
        pieces += detector.feed(part, sessions=list(map(str, ids)))
        detector = STATE.validate_json(STATE.dump_json(detector))
    assert whole
    assert [(c.kind, c.index, c.start) for c in pieces] == [
        (c.kind, c.index, c.start) for c in whole
    ]

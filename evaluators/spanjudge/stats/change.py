"""A self-starting change detector for one stream of scores. docs/drift.md explains the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from .arrays import Array, Floats
from .cuts import (
    COUNT,
    best_split,
    by_cut,
    choose_cuts,
    empty_row,
    evidence,
    level_of,
    mean_error,
    mean_of,
    rows_of,
    share_and_error,
    sums_of,
)
from .dependence import Dependence
from .findings import DEFAULT_BUDGET, LEARNING, Change, Level
from .offsets import translate
from .windows import still_needed, windows

SETTLING = 1000
"""A change for the better that lasts this many scores becomes the baseline."""

# Set by simulation: see benchmarks/drift_detection.py.
_THRESHOLD = 7.15
_LONG = 70
"""A window half as long gets twice as many tries, so below this length the threshold rises."""
_KNOWN_PLACE = 4.2
"""A change that can start at only one place needs this much less."""
_WORSE_SHARE = 0.85
"""Of the budget. The rest is for changes for the better."""
_EVENNESS = 5.0
_SPLIT_SHARE, _OTHERS_SHARE = 0.6, 0.3
"""Of the budget, for the cut between poor and good and for all the others."""
_YOUTH = 5000
"""From here on the threshold creeps up, so that the chance of ever alarming stays bounded."""
_LEAST_BEFORE = 20
_LEAST_MOVE = 0.005
"""Of the scale. With enough scores any wobble is significant, and nobody wants to hear of it."""
_SESSIONS = 2000
_SESSION_TURNS = 100
"""Then a session counts as a new one, or an app with one fixed id would never be watched."""

_TIME, _VALUE, _POSITION, _PREVIOUS = range(4)


@dataclass
class _Departure:
    sign: int
    """1 for a fall."""
    cut: int
    size: float
    """How far the share below that cut moved, at least."""
    normal: Floats

    def measure(self, sums: Array, errors: float, dispersion: float) -> None:
        """Raise `size` to what these scores show, less so many standard errors."""
        share, error = share_and_error(sums, self.cut, dispersion)
        gap = self.sign * float(share - share_and_error(self.normal, self.cut, dispersion)[0])
        self.size = max(self.size, gap - errors * float(error), gap / 2.5)


@dataclass
class _Track:
    """The running sums at some earlier places, and at the present."""

    cuts: Floats
    split: int
    """The cut between poor and good, at which most real changes show."""
    dependence: Dependence
    marks: Floats
    sums: Floats
    times: Floats
    """Of the score that follows each mark."""
    base: Floats
    """Added to a mark's sums, it gives all that a window starting there is compared with."""
    born: int
    suspect_start: bool = False
    """The judge changed at `born`, which makes a release at that very place likely."""
    departure: _Departure | None = None
    ended: _Departure | None = None
    """The last one, in case its recovery turns out to be the judge's doing."""


@dataclass
class Detector:
    """Its size is bounded, and how the scores are split among calls makes no difference."""

    higher_is_better: bool = True
    seen: int = 0
    _ends: tuple[float, float] | None = None
    _recent: Floats = field(default_factory=lambda: np.zeros((0, 4)))
    _sessions: dict[str, tuple[int, float]] = field(default_factory=dict)
    _track: _Track | None = None

    @property
    def lacking(self) -> int:
        """How many more scores it must learn from."""
        return 0 if self._track else LEARNING - len(self._recent)

    @property
    def alarmed(self) -> bool:
        return bool(self._track and self._track.departure)

    @property
    def baseline(self) -> Level | None:
        return self._level(self._normal(math.inf)) if self._track else None

    @property
    def recent(self) -> Level | None:
        """The last hundred scores."""
        if not len(self._recent):
            return None
        weight = np.ones(len(self._recent))
        if self._track:
            dependence = self._track.dependence
            weight = dependence.weights(self._recent[:, _POSITION])[:, dependence.typical]
        return self._level(sums_of(self._recent[:, _VALUE], float(weight.sum())))

    def feed(
        self,
        values: Sequence[float] | Array,
        times: Sequence[float] | Array | None = None,
        sessions: Sequence[str | None] | None = None,
        budget: float = DEFAULT_BUDGET,
    ) -> list[Change]:
        """`budget` is this stream's chance of ever raising a false alarm from one baseline."""
        scores = np.zeros((len(values), 4))
        scores[:, _VALUE] = values
        scores[:, _TIME] = np.arange(len(values)) + self.seen if times is None else times
        if not np.isfinite(scores).all():
            raise ValueError("Only finite scores can be watched")
        if sessions is not None and len(scores):
            scores[:, _POSITION:] = list(map(self._place, sessions, scores[:, _VALUE].tolist()))
        changes = []
        while len(scores):
            taken, change = self._scan(scores, budget) if self._track else self._learn(scores)
            scores = scores[taken:]
            changes += [change] if change else []
        return changes

    def accept(self) -> None:
        """Make the present level the baseline."""
        if self._track:
            since = self.seen - int(self._track.marks[0])
            recent = self._recent[max(len(self._recent) - since, 0) :]
            self.seen -= len(recent)
            self._track, self._recent = None, recent[:0]
            self._learn(recent)

    def carried(self, old: Array, new: Array, since: float, keep_alarm: bool) -> "Detector":
        """A detector for a changed judge, which knows what the baseline would have been under it.

        `old` and `new` are both judges' scores of the same turns. Scores from the time `since` on
        may be the new judge's already, and are left out.
        """
        successor = Detector(self.higher_is_better)
        if not (track := self._track):
            return successor
        cuts = choose_cuts(new)
        normal = translate(self._normal(since), track.cuts, cuts, old, new)
        successor._widen(np.append(new, mean_of(normal)))
        weight, below = by_cut(normal)
        dependence = Dependence.unknown(below / weight)
        dependence.dispersion = track.dependence.dispersion
        successor._track = successor._new_track(new, cuts, dependence, normal)
        successor._track.suspect_start = True
        if keep_alarm and (departure := track.departure or track.ended):
            # The cut that held the same share, moved inwards if it could show no such change.
            was, _ = share_and_error(departure.normal, departure.cut, 1)
            cut = int(np.abs(dependence.centre - was).argmin())
            room = 1 - dependence.centre if departure.sign > 0 else dependence.centre
            cut = cut if room[cut] > departure.size / 2 else int(room.argmax())
            successor._track.departure = _Departure(departure.sign, cut, departure.size, normal)
            successor._track.base = empty_row(cuts)
        return successor

    def _place(self, session: str | None, value: float) -> tuple[int, float]:
        """A turn's position in its session, and the score of the turn before it."""
        if session is None:
            return 0, value
        position, previous = self._sessions.pop(session, (0, value))
        self._sessions[session] = ((position + 1) % _SESSION_TURNS, value)
        if len(self._sessions) > _SESSIONS:
            self._sessions = dict(list(self._sessions.items())[_SESSIONS // 4 :])
        return position, previous

    def _learn(self, scores: Array) -> tuple[int, None]:
        taken = scores[: self.lacking]
        self._remember(taken)
        if len(self._recent) == LEARNING:
            values = self._recent[:, _VALUE]
            cuts = choose_cuts(values)
            self.seen -= LEARNING
            dependence = Dependence.unknown((values[:, None] < cuts).mean(axis=0))
            track = self._track = self._new_track(values, cuts, dependence, empty_row(cuts))
            _observe(track, self._recent)
            dependence.refresh(dependence.centre)
            self._extend(track, self._recent)
            self.seen += LEARNING
        return len(taken), None

    def _new_track(self, values: Array, cuts: Array, dependence: Dependence, base: Array) -> _Track:
        marks, sums = np.array([float(self.seen)]), empty_row(cuts)[None]
        return _Track(
            cuts, best_split(values, cuts), dependence, marks, sums, np.zeros(1), base, self.seen
        )

    def _remember(self, scores: Array) -> None:
        self._recent = np.concatenate([self._recent.reshape(-1, 4), scores])[-LEARNING:]
        self._widen(scores[:, _VALUE])
        self.seen += len(scores)

    def _widen(self, values: Array) -> None:
        if len(values):
            known = np.append(values, self._ends or ())
            self._ends = (float(known.min()), float(known.max()))

    def _extend(self, track: _Track, scores: Array) -> None:
        values = scores[:, _VALUE]
        weights = track.dependence.weights(scores[:, _POSITION])
        typical = weights[:, track.dependence.typical]
        rows = rows_of(values, typical, weights, values[:, None] < track.cuts)
        track.sums = np.concatenate([track.sums, track.sums[-1] + rows.cumsum(axis=0)])
        track.marks = np.append(track.marks, track.marks[-1] + 1 + np.arange(len(scores)))
        track.times = np.concatenate([track.times[:-1], scores[:, _TIME], scores[-1:, _TIME]])

    def _scan(self, scores: Array, budget: float) -> tuple[int, Change | None]:
        """Take scores up to the first that decides something, or to the end of the block."""
        track = self._track
        assert track
        age = self.seen - track.born
        # What is estimated along the way changes only between blocks.
        block = min(max(1 << age.bit_length() >> 3, 32), 1024)
        scores = scores[: block - age % block]
        self._extend(track, scores)
        shift = self._first_shift(track, _thresholds(track, age - age % block, budget))
        ending = self._first_ending(track)
        now = min(shift[0] if shift else math.inf, ending[0] if ending else math.inf)
        scores = scores[: int(min(now - self.seen, len(scores)))]
        self._remember(scores)
        _keep(track, track.marks <= self.seen)
        if not track.departure:
            _observe(track, scores)
            if (self.seen - track.born) % block == 0:
                weight, below = by_cut(track.sums[-1] + track.base)
                track.dependence.refresh(below / weight)
        change = None
        if ending and ending[0] == now:
            change = self._end(track, ending[1])
        elif shift:
            change = self._shift(track, *shift[1:])
        _keep(track, still_needed(track.marks, int(track.marks[0]), self.seen))
        return len(scores), change

    def _first_shift(
        self, track: _Track, thresholds: tuple[Array, Array]
    ) -> tuple[int, int, int] | None:
        """When a window first differs from all before it, the sign, and the cut that shows it."""
        starts, ends = windows(int(track.marks[0]), self.seen, int(track.marks[-1]))
        at_start = track.sums[np.searchsorted(track.marks, starts)]
        before = at_start + track.base
        after = track.sums[ends - int(track.marks[-1]) - 1] - at_start
        dispersion = track.dependence.dispersion
        discount = _KNOWN_PLACE * (track.suspect_start and not track.departure)
        ratios = evidence(before, after, (thresholds[0].min() - discount) * dispersion)
        down, up = thresholds if self.higher_is_better else thresholds[::-1]
        pair, cut = np.nonzero(ratios)
        brevity = 1.5 * np.log(np.maximum(_LONG / by_cut(after[pair])[0][range(len(cut)), cut], 1))
        needed = np.where(ratios[pair, cut] > 0, down[cut], up[cut]) + brevity
        needed -= (
            discount
            * (starts[pair] == track.born)
            * ((ratios[pair, cut] > 0) == self.higher_is_better)
        )
        passed = np.abs(ratios[pair, cut]) > needed * dispersion
        pair, cut = pair[passed], cut[passed]
        sign = np.sign(ratios[pair, cut])
        real = self._is_real(track, sign, before[pair], after[pair])
        if not real.any():
            return None
        pair, cut, sign = pair[real], cut[real], sign[real]
        best = np.lexsort((-np.abs(ratios[pair, cut]), ends[pair]))[0]
        return int(ends[pair[best]]), int(sign[best]), int(cut[best])

    def _shift(self, track: _Track, sign: int, cut: int) -> Change | None:
        before, after = track.sums + track.base, track.sums[-1] - track.sums
        fit = sign * evidence(before, after, 0)[:, cut]
        best = np.where(self._is_real(track, sign, before, after), fit, -np.inf).argmax()
        change, dispersion = None, track.dependence.dispersion
        if departure := track.departure:
            departure.measure(before[best], 1, dispersion)
        else:
            track.departure = _Departure(sign, cut, 0.0, before[best])
            track.departure.measure(after[best], 2.5, dispersion)
            _restart(track, int(track.marks[best]), empty_row(track.cuts))
            change = self._change("alarm", track)
        # The scores that showed a shift were picked for it, so only later ones tell where it led.
        _restart(track, self.seen, empty_row(track.cuts))
        return change

    def _first_ending(self, track: _Track) -> tuple[int, Literal["recovery", "settled"]] | None:
        """When the scores are first clearly nearer the baseline, and no longer differ from it."""
        if not (departure := track.departure):
            return None
        fresh = track.marks > self.seen
        places, sums = track.marks[fresh], track.sums[fresh] + track.base
        dispersion, normal = track.dependence.dispersion, departure.normal
        share, error = share_and_error(sums, departure.cut, dispersion)
        usual, usual_error = share_and_error(normal, departure.cut, dispersion)
        gap = departure.sign * (share - usual)
        ends = (track.cuts[0], track.cuts[-1])
        doubt = np.hypot(*(mean_error(each, ends, dispersion)[1] for each in (sums, normal)))
        back = (
            (gap + 2.8 * error < departure.size / 2)
            & (gap < 2 * np.hypot(error, usual_error))
            & (
                departure.sign * (mean_of(normal) - mean_of(sums))
                < 2 * doubt + self._least_move(track)
            )
            & (sums[:, COUNT] >= _LEAST_BEFORE)
        )
        settled = (sums[:, COUNT] >= SETTLING) & (not self._is_worse(departure))
        if not len(over := np.flatnonzero(back | settled)):
            return None
        return int(places[over[0]]), "recovery" if back[over[0]] else "settled"

    def _end(self, track: _Track, kind: Literal["recovery", "settled"]) -> Change:
        assert track.departure
        change = self._change(kind, track)
        if kind == "settled":
            self.accept()
        else:
            _restart(track, self.seen, track.departure.normal)
            track.ended, track.departure = track.departure, None
        return change

    def _change(self, kind: Literal["alarm", "recovery", "settled"], track: _Track) -> Change:
        assert track.departure
        return Change(
            kind,
            "down" if track.departure.sign > 0 else "up",
            self._is_worse(track.departure),
            self.seen - 1,
            int(track.marks[0]),
            float(self._recent[-1, _TIME]),
            float(track.times[0]),
            self._level(track.departure.normal),
            self._level(track.sums[-1] + track.base),
        )

    def _is_real(self, track: _Track, sign: int | Array, before: Array, after: Array) -> Array:
        moved = sign * (mean_of(before) - mean_of(after)) > self._least_move(track)
        real: Array = moved & (before[:, COUNT] >= _LEAST_BEFORE)
        return real

    def _is_worse(self, departure: _Departure) -> bool:
        return (departure.sign > 0) == self.higher_is_better

    def _least_move(self, track: _Track) -> float:
        return _LEAST_MOVE * float(np.abs(track.cuts).max())

    def _normal(self, until: float) -> Array:
        track = self._track
        assert track
        if track.departure:
            return track.departure.normal
        known = track.sums + track.base
        enough = np.flatnonzero(known[:, COUNT] >= _LEAST_BEFORE)
        last = max(np.count_nonzero(track.times <= until) - 1, enough[0] if len(enough) else 0)
        normal: Array = known[last]
        return normal

    def _level(self, sums: Array) -> Level:
        assert self._ends
        low, high = self._ends
        if {low, high} <= {0, 1}:  # a pass that has never failed yet still can
            low, high = 0, 1
        return level_of(sums, (low, high), self._track.dependence.dispersion if self._track else 1)


def _thresholds(track: _Track, age: int, budget: float) -> tuple[Array, Array]:
    """By cut, for a change for the worse, and for the better."""
    centre = track.dependence.centre
    shares = np.ones(len(centre))
    if (others := len(np.unique(centre[(centre > 0) & (centre < 1)])) - 1) > 0:
        shares *= _OTHERS_SHARE / others
        shares[track.split] = _SPLIT_SHARE
    common = _THRESHOLD - np.log(budget * shares) + 1.5 * math.log(max(age / _YOUTH, 1))
    # Even counts move in finer steps than rare ones, and so cross a threshold more often.
    common += _EVENNESS * np.maximum(centre * (1 - centre) - 0.14, 0)
    # While the stream is young, dependence among its scores may not have shown yet.
    common += math.log(max(4 * LEARNING / max(age, LEARNING), 1))
    worse, better = (common - math.log(share) for share in (_WORSE_SHARE, 1 - _WORSE_SHARE))
    return worse, better


def _observe(track: _Track, scores: Array) -> None:
    below, previous = (scores[:, column, None] < track.cuts for column in (_VALUE, _PREVIOUS))
    track.dependence.observe(below, previous, scores[:, _POSITION])


def _keep(track: _Track, which: Array) -> None:
    track.marks, track.sums, track.times = track.marks[which], track.sums[which], track.times[which]


def _restart(track: _Track, place: int, known: Array) -> None:
    """Forget the scores before this place, and put `known` in their stead."""
    _keep(track, track.marks >= place)
    track.base = known - track.sums[0]

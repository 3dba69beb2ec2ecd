"""Why scores changed: the judge, the questions, the contexts or the answers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import Array
from .findings import REFUSAL_RATE, Attribution, Change, Suspect
from .offsets import Offset, moved_metric
from .questions import chance_of_same_traffic, familiarity, term_matrix

RELEVANCE = "context_relevance"

# In standard errors. A second cause needs more, since the first is never fully held equal.
_FIRST, _SECOND = 2.8, 3.6
_SAME_TRAFFIC = 0.01
_LEAST_TURNS = 5
_LEAST_PEOPLE = 3
"""A label that fewer people share may be personal."""
_SESSION_CORRELATION = 0.3

Label = tuple[str, str]


@dataclass(frozen=True)
class Case:
    """One judged turn."""

    scores: Mapping[str, float]
    question: str | None = None
    overlap: float | None = None
    """Of question and contexts. It stands in where context relevance is not judged."""
    session: str | None = None
    user: str | None = None
    labels: frozenset[Label] = frozenset()


@dataclass(frozen=True)
class _Comparison:
    name: str
    z: float = 0.0
    """Positive in the direction of the change."""
    before: float = 0.0
    after: float = 0.0

    def __str__(self) -> str:
        return f"{self.name} went from {self.before:.2f} to {self.after:.2f}"


class _Sample:
    def __init__(self, before: Sequence[Case], after: Sequence[Case], worse: bool) -> None:
        self.cases = [*before, *after]
        self.later = np.arange(len(self.cases)) >= len(before)
        self.everyone = np.ones(len(self.cases), dtype=bool)
        self.sessions = np.array([case.session or f" {n}" for n, case in enumerate(self.cases)])
        self._sign = 1 if worse else -1
        size = len(after) / max(len(set(self.sessions[self.later])), 1)
        self._inflation = (1 + _SESSION_CORRELATION * (min(size, 10) - 1)) ** 0.5

    def scores(self, metric: str) -> Array:
        return np.array([case.scores.get(metric, np.nan) for case in self.cases])

    def compare(
        self,
        name: str,
        values: Array,
        among: Array,
        strata: Array | None = None,
        group: Array | None = None,
    ) -> _Comparison:
        """The later turns, or a group, against the rest within each stratum (Mantel's test)."""
        group = self.later if group is None else group
        among = among & ~np.isnan(values)
        strata = np.zeros(len(values)) if strata is None else strata
        excess = variance = before = after = total = 0.0
        for stratum in np.unique(strata[among]):
            inside = among & (strata == stratum)
            rest, own = values[inside & ~group], values[inside & group]
            if len(rest) and len(own):
                weight = len(rest) * len(own) / inside.sum()
                excess += weight * (rest.mean() - own.mean())
                # The pooled variance alone would make a few odd scores look like many sigmas.
                variance += weight * max(values[inside].var(ddof=1), own.var() / 2)
                before, after = before + weight * rest.mean(), after + weight * own.mean()
                total += weight
        if variance < 1e-12 or (among & group).sum() < _LEAST_TURNS:
            return _Comparison(name)
        sign = -self._sign if name == REFUSAL_RATE else self._sign
        z = sign * excess / variance**0.5 / self._inflation
        return _Comparison(name, float(z), before / total, after / total)


def attribute(
    metric: str,
    change: Change,
    offsets: Mapping[str, Offset],
    before: Sequence[Case],
    after: Sequence[Case],
) -> Attribution:
    """`offsets` compare the anchors' scores now and then. If they show that the judge moved,
    `before` must hold the anchors with their new scores, so that one judge stands on both sides.
    """
    moved = moved_metric(offsets, {metric: change})
    app = Attribution(evidence=("Too few turns are left to compare.",))
    if min(len(before), len(after)) >= _LEAST_TURNS:
        app = _blame_app(_Sample(before, after, change.worse), metric, second=bool(moved))
    if moved:
        own = (describe_move(moved, offsets[moved]),)
        if not app.causes:
            return Attribution(("judge",), own)
        return Attribution(("judge", *app.causes), own + app.evidence, app.suspects)
    offset = offsets.get(metric)
    if offset is None:
        judge = "The judge is not ruled out: too few anchor turns could be judged again."
    elif offset.may_explain(change):
        judge = f"The judge is not ruled out: {offset.n} anchor turns moved by {offset}."
    else:
        how = f"moved by {offset}, within a repeat noise of {offset.noise:.2f} a turn"
        how = how if offset.noise >= 0.005 else "score as they did"
        judge = f"The judge is steady: {offset.n} anchor turns {how}."
        return Attribution(app.causes, (judge, *app.evidence), app.suspects)
    # The other causes rest on the judge's word.
    causes = tuple(cause for cause in app.causes if cause == "traffic")
    return Attribution(causes, (judge, *app.evidence), app.suspects)


def lasting(metric: str, change: Change, following: Sequence[Mapping[str, float]]) -> int:
    """For how many of the turns after its alarm a change lasted, since a rollback would blur it."""
    step = change.after.mean - change.before.mean
    # Nearer the baseline than halfway, since an alarm overstates its change.
    border = change.before.mean + step / 4
    sides = [step * (scores.get(metric, border) - border) for scores in following]
    return len(following) - int(np.cumsum([0, *sides])[::-1].argmax())


def describe_move(metric: str, offset: Offset) -> str:
    return (
        f"The judge now scores the same {offset.n} anchor turns {offset} on {metric}, "
        f"{abs(offset.z):.1f} times what repeat noise explains."
    )


def _blame_app(sample: _Sample, metric: str, second: bool) -> Attribution:
    """Go down the pipeline, and look at each stage with the earlier ones held equal."""
    chance, familiar = _traffic(sample)
    shifted = chance <= _SAME_TRAFFIC
    among = familiar if shifted else sample.everyone
    held = ", on familiar questions too" if shifted else ""
    causes, evidence = [], []

    name, relevance = RELEVANCE, sample.scores(RELEVANCE)
    if np.isnan(relevance).mean() > 0.5:
        name = "the contexts' share of the question's words"
        relevance = np.array([case.overlap for case in sample.cases], dtype=float)
    needed = _SECOND if shifted or second else _FIRST
    contexts = [sample.compare(name, relevance, among)]
    if metric.startswith("context_"):
        contexts.append(sample.compare(metric, sample.scores(metric), among))
    retrieval = max(contexts, key=lambda each: each.z)
    if retrieval.z >= needed:
        causes.append("retrieval")
        evidence.append(f"The contexts changed{held}: {retrieval}.")
        needed = _SECOND
    elif retrieval.z:
        evidence.append(f"The contexts show no clear change: {retrieval}.")

    generation = _generation(sample, relevance, among, good_only=bool(causes))
    if generation.z >= (_SECOND if metric.startswith("context_") else needed):
        causes.append("generation")
        evidence.append(f"The answers changed{held}: with equally good contexts, {generation}.")

    if shifted:
        values = sample.scores(metric)
        unfamiliar = sample.compare(metric, values, sample.later, group=~familiar)
        if not (causes or second) or unfamiliar.z >= (_FIRST if second else 1.5):
            causes.append("traffic")
        evidence.insert(0, f"The questions changed (p ≤ {max(chance, 0.001):.3f}).")
    elif chance < 1:
        evidence.append(f"The questions show no clear change (p = {chance:.2f}).")
    return Attribution(tuple(causes), tuple(evidence), _suspects(sample, metric))


def find_suspects(
    before: Sequence[Case], after: Sequence[Case], metric: str, worse: bool
) -> tuple[Suspect, ...]:
    return _suspects(_Sample(before, after, worse), metric) if before and after else ()


def _traffic(sample: _Sample) -> tuple[float, Array]:
    """How likely such different questions are by chance, and which turns ask familiar ones."""
    asked = np.array([case.question is not None for case in sample.cases])
    if not (asked & ~sample.later).any():
        return 1.0, sample.everyone
    matrix = term_matrix([case.question or "" for case in sample.cases])
    # A session stays on its topic, so it has one voice.
    voices = np.unique(sample.sessions, return_index=True)[1]
    voices = voices[asked[voices]]
    chance = chance_of_same_traffic(matrix[voices], sample.later[voices])
    closest = familiarity(matrix, sample.later, sample.sessions)
    return chance, closest >= np.median(closest[asked & ~sample.later]) - 1e-4


def _generation(sample: _Sample, relevance: Array, among: Array, good_only: bool) -> _Comparison:
    strata: Array = np.zeros(len(relevance))
    if len(usual := relevance[~sample.later & ~np.isnan(relevance)]):
        strata = np.digitize(relevance, np.unique(np.quantile(usual, [0.1, 0.3, 0.6])))
        among = among & (relevance >= np.quantile(usual, 0.3)) if good_only else among
    metrics = {metric for case in sample.cases for metric in case.scores}
    comparisons = (
        sample.compare(metric, sample.scores(metric), among, strata)
        for metric in sorted(metrics)
        if not metric.startswith("context_")
    )
    return max(comparisons, key=lambda each: each.z, default=_Comparison(""))


def _suspects(sample: _Sample, metric: str) -> tuple[Suspect, ...]:
    values = sample.scores(metric)
    scored, later = ~np.isnan(values), sample.later
    counts = Counter(
        label
        for case, late in zip(sample.cases, later, strict=True)
        if late
        for label in case.labels
    )
    people = np.array(
        [case.user or s for case, s in zip(sample.cases, sample.sessions, strict=True)]
    )
    ranked = []
    for label in sorted(label for label, count in counts.items() if count >= _LEAST_TURNS):
        has = np.array([label in case.labels for case in sample.cases])
        if len(set(people[has])) < _LEAST_PEOPLE:
            continue
        own = sample.compare(metric, values, ~later | has)
        spread = abs(sample.compare("share", has * 1.0, sample.everyone).z)
        is_new = spread >= 4 and has[later].mean() > has[~later].mean()
        apart = sample.compare(metric, values, later, group=has)
        # An old value is a suspect only if its own turns changed, and more than the others.
        if (is_new and own.z >= _FIRST and apart.z > -1) or (
            apart.z >= _FIRST and sample.compare(metric, values, has).z >= _FIRST
        ):
            without = values[later & scored & ~has]
            suspect = Suspect(
                *label,
                float(has[~later].mean()),
                float(has[later].mean()),
                own.after,
                float(without.mean()) if len(without) >= _LEAST_TURNS else None,
            )
            ranked.append((own.z, suspect))
    return tuple(suspect for _, suspect in sorted(ranked, key=lambda each: -each[0])[:3])

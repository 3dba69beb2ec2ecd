"""What there is to say about a trace. The terminal, the page and the JSON all show this."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from spanjudge.evaluation import Claim, Context, Message, Outcome, Score, Skipped, Turn
from spanjudge.evaluation.diagnosis import FAULTS, Cause, conflicting, dropped_documents
from spanjudge.evaluation.metrics import NEEDS
from spanjudge.evaluation.outcomes import DEFAULT_THRESHOLD
from spanjudge.evaluation.results import Judgement, outcome_fields
from spanjudge.store.dossiers import Dossier, Entry
from spanjudge.store.timings import Timing

LARGE_GAP = 0.4
"""Two evaluators this far apart mark a turn that a person should look at."""


@dataclass(frozen=True)
class Document:
    number: int
    id: str | None
    text: str
    relevance: float | None
    used: bool | None
    """Whether a claim rests on it. None when the evaluator does not say."""

    @property
    def useful(self) -> bool:
        return (self.relevance or 0) >= DEFAULT_THRESHOLD


@dataclass(frozen=True)
class Metric:
    name: str
    outcomes: dict[str, Outcome]
    """By evaluator."""

    @property
    def disputed(self) -> bool:
        values = [each.value for each in self.outcomes.values() if isinstance(each, Score)]
        return bool(values) and round(max(values) - min(values), 6) >= LARGE_GAP


@dataclass(frozen=True)
class TurnAccount:
    id: str | None
    time: float
    question: str | None
    answer: str | None
    """Both are None when the text is gone."""
    history: Sequence[Message]
    query: str | None
    evaluator: str | None
    """Whose cause, claims and relevance these are."""
    cause: Cause | None
    claims: Sequence[Claim] | None
    """None when they are not known, as opposed to there being none."""
    contexts: Sequence[Document]
    dropped: Sequence[Document]
    conflicts: Sequence[int]
    """The numbers of the contexts that contradict each other."""
    causes: dict[str, Cause]
    metrics: Sequence[Metric]

    @property
    def tone(self) -> str:
        return "bad" if self.cause in FAULTS else "good" if self.cause is Cause.FINE else "warn"

    @property
    def causes_differ(self) -> bool:
        return len(set(self.causes.values()) - {Cause.UNCLEAR}) > 1

    @property
    def evaluators(self) -> list[str]:
        return list(dict.fromkeys(name for metric in self.metrics for name in metric.outcomes))

    @property
    def notes(self) -> list[tuple[str, str]]:
        """The reasons for what failed or has no score, less those that the claims give."""
        noted = defaultdict(list)
        for metric in self.metrics:
            for name, outcome in metric.outcomes.items():
                shown = name == self.evaluator and metric.name == "faithfulness" and self.claims
                if outcome.reason and not (shown or getattr(outcome, "passed", False)):
                    noted[name, outcome.reason].append(metric.name)
        return [(f"{name}, {' and '.join(ms)}", reason) for (name, reason), ms in noted.items()]

    def marked_answer(self) -> Iterator[tuple[str, int, Claim | None]]:
        """The answer in pieces, each with its claim and that claim's number, if it is one.

        A claim that the evaluator put in its own words has no piece.
        """
        answer, at = self.answer or "", 0
        for number, claim in enumerate(self.claims or (), 1):
            if claim.text and (start := answer.find(claim.text, at)) >= 0:
                yield answer[at:start], 0, None
                yield claim.text, number, claim
                at = start + len(claim.text)
        yield answer[at:], 0, None

    def record(self) -> dict[str, Any]:
        lacking = [claim.text for claim in self.claims or () if claim.verdict != "supported"]
        plain = ("id", "time", "question", "answer", "evaluator", "cause", "causes", "conflicts")
        return {name: getattr(self, name) for name in plain} | {
            "meaning": self.cause and self.cause.meaning,
            "advice": self.cause and self.cause.advice,
            "unsupported_claims": None if self.claims is None else lacking,
            "claims": None if self.claims is None else [asdict(each) for each in self.claims],
            "contexts": list(map(asdict, self.contexts)),
            "dropped": list(map(asdict, self.dropped)),
            "scores": [
                {"evaluator": name, "metric": metric.name} | outcome_fields(outcome)
                for metric in self.metrics
                for name, outcome in metric.outcomes.items()
            ],
            "disputed": [metric.name for metric in self.metrics if metric.disputed],
        }


@dataclass(frozen=True)
class Account:
    trace_id: str
    project: str
    links: dict[str, str]
    steps: Sequence[Timing]
    turns: Sequence[TurnAccount]
    skipped: str | None
    """Why the trace has no turn, as a code."""
    note: str | None
    """Why there is less to show than usual."""

    @property
    def seconds(self) -> float:
        return max((step.start + step.seconds for step in self.steps), default=0.0)

    def records(self) -> list[dict[str, Any]]:
        """One for each turn, or one that says why there is none."""
        nothing = {"cause": None, "unsupported_claims": None, "skipped": self.skipped}
        return [
            {"trace_id": self.trace_id, "project": self.project}
            | own
            | {"note": self.note, "steps": [step._asdict() for step in self.steps]}
            | {"links": {name.lower(): url for name, url in self.links.items()}}
            for own in [turn.record() for turn in self.turns] or [nothing]
        ]


def account_of(dossier: Dossier, preferred: Sequence[str], links: dict[str, str]) -> Account:
    skipped = note = None
    if dossier.erased:
        skipped, note = "erased", "This trace's text was erased."
    elif any(entry.turn is None for entry in dossier.entries):
        note = "This trace's text has expired here. Its backend may still have it."
    elif dossier.skip:
        skipped, note = dossier.skip.code, dossier.skip.reason
    elif not dossier.entries:
        skipped, note = "incomplete", "The worker has not read this trace yet. Try again shortly."
    turns = [_turn_account(entry, preferred) for entry in dossier.entries]
    return Account(dossier.trace_id, dossier.project, links, dossier.steps, turns, skipped, note)


def _turn_account(entry: Entry, preferred: Sequence[str]) -> TurnAccount:
    def rank(judgement: Judgement) -> tuple[bool, bool, int]:
        place = [*preferred, judgement.evaluator].index(judgement.evaluator)
        return judgement.cause is None, judgement.cause is Cause.UNCLEAR, place

    judgements = sorted(entry.judgements.values(), key=rank)
    turn = entry.turn or Turn()
    lead = judgements[0] if judgements else Judgement(turn, "", "", {})
    relevance = lead.outcomes.get("context_relevance")
    claims = _claims(lead.outcomes.get("faithfulness")) if entry.turn else None
    used = None
    if claims is not None:
        rested = {claim.context for claim in claims if claim.verdict != "unsupported"}
        used = None if None in rested else rested
    names = {metric for judgement in judgements for metric in judgement.outcomes}
    return TurnAccount(
        id=turn.id if entry.turn else None,
        time=entry.time,
        question=turn.question if entry.turn else None,
        answer=turn.answer if entry.turn else None,
        history=turn.history,
        query=turn.query,
        evaluator=lead.evaluator or None,
        cause=lead.cause,
        claims=claims,
        contexts=_documents(turn.contexts, relevance, used),
        dropped=_documents(dropped_documents(turn), lead.dropped, set()) if lead.dropped else [],
        conflicts=[index + 1 for index in conflicting(relevance)],
        causes={each.evaluator: each.cause for each in judgements if each.cause},
        metrics=[
            Metric(name, {j.evaluator: j.outcomes[name] for j in judgements if name in j.outcomes})
            for name in [*(each for each in NEEDS if each in names), *sorted(names - NEEDS.keys())]
        ],
    )


def _claims(faithfulness: Outcome | None) -> list[Claim] | None:
    if isinstance(faithfulness, Score):
        return list(faithfulness.claims) or None
    return [] if isinstance(faithfulness, Skipped) and faithfulness.not_applicable else None


def _documents(
    contexts: Sequence[Context], relevance: Outcome | None, used: set[int | None] | None
) -> list[Document]:
    scores = dict(enumerate(relevance.context_scores)) if isinstance(relevance, Score) else {}
    return [
        Document(n + 1, each.id, each.seen, scores.get(n), None if used is None else n in used)
        for n, each in enumerate(contexts)
    ]

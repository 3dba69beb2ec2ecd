"""Scores are worked out here from the judge's verdicts. The judge never gives a number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from spanjudge.evaluation import Claim, Outcome, Score, Skipped, Turn
from spanjudge.evaluation.interface import digest
from spanjudge.evaluation.outcomes import NO_CLAIMS, REFUSAL, describe_unsupported

from .evidence import locate
from .form import ANSWER_VALUES, CONTEXT_VALUES, GRADE_VALUES, Reply
from .sheet import Sheet

# When a turn was split, the first of these that any call gave stands.
_CLAIM_PRECEDENCE = ("supported", "contradicted", "partly", "unsupported", "filler")
_CONTEXT_PRECEDENCE = ("answers", "partly", "misleading", "topic", "irrelevant")
_LABELS = {"partly": "partly_answers", "topic": "on_topic"}
_ABOUT_ANSWER = {
    "answers": "The answer addresses the question.",
    "partly": "The answer addresses only part of the question.",
    "topic": "The answer is on the question's topic, but does not answer it.",
    "irrelevant": "The answer has nothing to do with the question.",
}
_UNCLEAR = Skipped(
    "The judge found no claim in the answer, yet said that it answers the question.", "unclear"
)
_PASSING_GRADE = GRADE_VALUES["fair"]


@dataclass(frozen=True)
class Verdicts:
    """The replies to all the sheets of one turn. There is a method for each metric."""

    turn: Turn
    filled: Sequence[tuple[Sheet, Reply]]

    def outcome(self, metric: str) -> Outcome:
        outcome: Outcome = getattr(self, metric)()
        if not isinstance(outcome, Score):
            return outcome
        reason, details = outcome.reason, dict(outcome.details)
        if len(self.filled) > 1:
            details["parts"] = len(self.filled)
        if left_out := len(self.turn.history) - len(self.filled[0][0].history):
            details["history_left_out"] = left_out
            reason += f"\nThe oldest {left_out:,} messages of the history did not fit the prompt."
        return replace(outcome, reason=reason, details=details)

    def faithfulness(self) -> Outcome:
        claims, details = self._claims
        if not claims:
            verdict = self.filled[0][1].get("answer")
            if verdict in ("answers", "partly"):
                return _UNCLEAR
            return REFUSAL if verdict == "declines" else NO_CLAIMS
        supported = sum(claim.verdict == "supported" for claim in claims)
        return Score(
            supported / len(claims),
            describe_unsupported(claims),
            passed=supported == len(claims),
            claims=claims,
            details=details,
        )

    def answer_relevance(self) -> Outcome:
        verdict = self.filled[0][1]["answer"]
        if (value := ANSWER_VALUES[verdict]) is None:
            return REFUSAL
        return Score(value, _ABOUT_ANSWER[verdict], details={"verdict": _label(verdict)})

    def context_relevance(self) -> Outcome:
        verdicts = ["irrelevant"] * len(self.turn.contexts)  # an empty context is never sent
        conflicts: set[int] = set()
        for sheet, reply in self.filled:
            for name, passage in sheet.passages.items() if sheet.rates_contexts else ():
                given = (verdicts[passage.context], reply[name])
                verdicts[passage.context] = min(given, key=_CONTEXT_PRECEDENCE.index)
            named = {number - 1 for number in reply.get("conflicts", ())}
            conflicts |= named if len(named) > 1 else set()
        scores = tuple(CONTEXT_VALUES[verdict] for verdict in verdicts)
        labels = list(map(_label, verdicts))
        counts = (f"{_label(v)}: {verdicts.count(v)}" for v in CONTEXT_VALUES if v in verdicts)
        reason = f"{sum(score >= 0.5 for score in scores)} of {len(scores)} contexts help"
        reason += f" ({', '.join(counts).replace('_', ' ')})."
        if conflicts:
            reason += f" Contexts {_numbers(sorted(conflicts))} contradict each other."
        details = {"verdicts": labels, "conflicts": sorted(conflicts)}
        return Score(max(scores), reason, context_scores=scores, details=details)

    def context_precision(self) -> Outcome:
        ranks = sorted(set().union(*self._sources.values()))
        precisions = [found / (rank + 1) for found, rank in enumerate(ranks, 1)]
        reason = f"Contexts that support the reference: {_numbers(ranks) or 'none'}."
        return Score(fmean(precisions or [0.0]), reason, details={"supporting_contexts": ranks})

    def context_recall(self) -> Outcome:
        missing = [self._key_points[name] for name, found in self._sources.items() if not found]
        total = len(self._key_points)
        lines = [f"{total - len(missing)} of {total} key points are in the contexts."]
        lines += _quoted("Missing", missing)
        details = {"missing_key_points": missing}
        return Score(1 - len(missing) / total, "\n".join(lines), details=details)

    def correctness(self) -> Outcome:
        by_verdict: dict[str, list[str]] = {"stated": [], "missing": [], "contradicted": []}
        for sheet, reply in self.filled:
            for name, point in sheet.key_points.items() if sheet.checks_stated else ():
                by_verdict[reply[name]["answer"]].append(point)
        stated, missing, contradicted = by_verdict.values()
        lines = [f"The answer states {len(stated)} of {len(self._key_points)} key points."]
        lines += [*_quoted("Contradicted", contradicted), *_quoted("Missing", missing)]
        return Score(
            len(stated) / len(self._key_points),
            "\n".join(lines),
            passed=False if contradicted else None,
            details={"missing_key_points": missing, "contradicted_key_points": contradicted},
        )

    def rubric(self) -> Outcome:
        sheet, reply = self.filled[0]
        given = reply["rubric"]
        grades = {name: GRADE_VALUES[given["grades"][name]] for name in sheet.rubric}
        errors = [error for error in given["critical_errors"] if _says_something(error)]
        claims, _ = self._claims
        unsupported = [claim.text for claim in claims if claim.verdict != "supported"]
        lines = [given["reason"].strip(), ", ".join(f"{n}: {given['grades'][n]}" for n in grades)]
        lines += [*_quoted("Critical", errors), *_quoted("Unsupported", unsupported)]
        return Score(
            fmean(grades.values()),
            "\n".join(filter(None, lines)),
            passed=not errors and min(grades.values()) >= _PASSING_GRADE,
            details={
                "rubric_version": digest(sheet.rubric),
                "dimensions": grades,
                "critical_errors": errors,
                "unsupported_claims": unsupported,
                "confidence": given["confidence"],
            },
        )

    @cached_property
    def _claims(self) -> tuple[tuple[Claim, ...], dict[str, Any]]:
        given: dict[str, list[tuple[Sheet, Reply]]] = {}
        for sheet, reply in self.filled:
            for name in sheet.claims:
                given.setdefault(name, []).append((sheet, reply[name]))
        claims: list[Claim] = []
        details: dict[str, list[str]] = {}
        for name, candidates in given.items():
            sheet, best = min(candidates, key=lambda c: _CLAIM_PRECEDENCE.index(c[1]["verdict"]))
            text, verdict = sheet.claims[name], best["verdict"]
            if verdict in ("filler", "partly"):
                note = "not_claims" if verdict == "filler" else "partly_supported"
                details.setdefault(note, []).append(text)
            if verdict == "filler":
                continue
            claim = Claim(text, "unsupported" if verdict == "partly" else verdict)
            if verdict != "unsupported" or best["quote"].strip():
                cited = sheet.passages[str(best["context"])]
                found = locate(best["quote"], text, cited, sheet.passages)
                claim = replace(claim, evidence=found.text, context=found.context)
                if verdict == "supported" and not found.quoted:
                    details.setdefault("quote_not_found", []).append(text)
            claims.append(claim)
        return tuple(claims), details

    @cached_property
    def _key_points(self) -> dict[str, str]:
        return {name: text for sheet, _ in self.filled for name, text in sheet.key_points.items()}

    @cached_property
    def _sources(self) -> dict[str, set[int]]:
        """For each key point, the contexts that state it."""
        sources: dict[str, set[int]] = {name: set() for name in self._key_points}
        for sheet, reply in self.filled:
            for name in sheet.key_points:
                sources[name] |= {number - 1 for number in reply[name]["contexts"]}
        return sources


def _label(verdict: str) -> str:
    return _LABELS.get(verdict, verdict)


def _numbers(indices: Sequence[int]) -> str:
    return ", ".join(str(index + 1) for index in indices)


def _quoted(label: str, texts: Sequence[str]) -> Iterator[str]:
    return (f'{label}: "{text}"' for text in texts)


def _says_something(error: str) -> bool:
    """Models like to fill an empty list with a word that says so."""
    return error.strip(" .").lower() not in ("", "none", "n/a")

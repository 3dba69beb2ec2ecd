"""The signals for whether some texts support a statement."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from .calibration import Signals, clip, sigmoid
from .edits import edit_signals, is_negated
from .evidence import Evidence, Sources
from .models import Entailer, Inference
from .panel import Panel
from .replies import affirmed, answered, as_reply, polarity
from .words import bare, names, numbers, stems, terms

_SURE = 7.0
_VERBATIM = Inference(entailment=_SURE, contradiction=-_SURE)
_CONVINCED = 2.0
_OPENING_NO = re.compile(r"^No, ")  # it denies the question, not the words that follow
_FINITE_VERB = re.compile(r"\b(?:is|are|was|were|has|have|had|can|will|did|does|\w{3,20}ed)\b")

Form = Literal["sentence", "reply", "yes", "no"]


@dataclass(frozen=True)
class Finding:
    text: str
    form: Form
    evidence: Evidence
    signals: Signals


@dataclass(frozen=True)
class _Statement:
    text: str
    form: Form
    wording: str
    """The words that must have a basis in the sources."""
    hypothesis: str
    evidence: Evidence


def examine(panel: Panel, claims: Sequence[str], sources: Sources, question: str) -> list[Finding]:
    statements = [
        _statement(claim, sources, question if position == 0 else "", alone=len(claims) == 1)
        for position, claim in enumerate(claims)
    ]
    asked = set(stems(question))
    inferences = _infer(panel.entailer, statements)
    objections = _objections(panel.entailer, statements, inferences)
    findings = []
    for each, inference, objection in zip(statements, inferences, objections, strict=True):
        signals = _signals(each, inference, sources, asked, len(claims))
        signals["contradicted_copy"] = objection * signals["copied"] ** 2
        if each.form == "reply":
            signals |= reply_signals(panel, question, each.wording, each.evidence)
        findings.append(Finding(each.text, each.form, each.evidence, signals))
    return findings


def _statement(claim: str, sources: Sources, question: str, alone: bool) -> _Statement:
    wording = bare(claim)
    evidence = sources.find(wording)
    if question.strip() and not _is_verbatim(wording, evidence):
        if (agrees := polarity(wording)) is not None:
            stated = affirmed(question)
            return _Statement(
                claim, "yes" if agrees else "no", stated, stated, sources.find(stated)
            )
        if alone and (reply := as_reply(wording)) and not _has_subject(reply, question, evidence):
            evidence = sources.find(f"{question} {reply}")
            return _Statement(claim, "reply", reply, answered(question, reply), evidence)
    return _Statement(claim, "sentence", wording, wording, evidence)


def _has_subject(reply: str, question: str, evidence: Evidence) -> bool:
    """A sentence whose verb no rule knows still opens like the question's or the contexts'."""
    written = stems(reply)
    restates = " or " not in question and set(written[:2]) <= set(terms(question))
    return len(written) >= 5 and (restates or tuple(written[:2]) == evidence.closest.stems[:2])


def _is_verbatim(statement: str, evidence: Evidence) -> bool:
    return statement.rstrip(" .").casefold() == evidence.closest.text.rstrip(" .").casefold()


def _infer(entailer: Entailer, statements: Sequence[_Statement]) -> list[Inference]:
    """NLI is both quickest and best on a short premise, so a longer one is only a second try."""
    results = dict.fromkeys(range(len(statements)), _VERBATIM)
    first = {
        index: (each.evidence.cover, each.hypothesis)
        for index, each in enumerate(statements)
        if not _is_verbatim(each.hypothesis, each.evidence)
    }
    results.update(zip(first, entailer.infer(list(first.values())), strict=True))
    second = {
        index: (wider, hypothesis)
        for index, (cover, hypothesis) in first.items()
        if results[index].entailment < _CONVINCED
        and (wider := statements[index].evidence.surroundings) != cover
    }
    for index, again in zip(second, entailer.infer(list(second.values())), strict=True):
        results[index] = max(results[index], again, key=lambda each: each.entailment)
    return list(results.values())


def _objections(
    entailer: Entailer, statements: Sequence[_Statement], inferences: Sequence[Inference]
) -> list[float]:
    """How likely the closest passage alone contradicts each statement.

    A swapped word that occurs elsewhere draws that sentence into the cover, and NLI then takes
    the two for support.
    """
    mixed = {
        index: (each.evidence.closest.text, each.hypothesis)
        for index, each in enumerate(statements)
        if each.form == "sentence"
        and each.evidence.cover != each.evidence.closest.text
        and 0 < len(set(terms(each.wording)).difference(each.evidence.closest.stems)) <= 3
    }
    alone = dict(zip(mixed, entailer.infer(list(mixed.values())), strict=True))
    return [sigmoid(alone.get(index, each).contradiction) for index, each in enumerate(inferences)]


def _signals(
    statement: _Statement, inference: Inference, sources: Sources, asked: set[str], claims: int
) -> dict[str, float]:
    wording, evidence = _OPENING_NO.sub("", statement.wording), statement.evidence
    written, used, named = stems(wording), set(terms(wording)), names(wording)
    absent = {each for each in written if each not in sources}
    new = absent - asked
    pairs = list(pairwise(written))
    edits = edit_signals(wording, evidence.closest.stems)
    unentailed, contradicted = sigmoid(-inference.entailment), sigmoid(inference.contradiction)
    absent_share = len(absent & used) / max(len(used), 1)
    is_whole = _FINITE_VERB.search(wording) is not None
    # Given an unrelated premise NLI falls back on what sounds true, so it must be very sure here.
    stray = absent_share * sigmoid(3 - inference.entailment)
    return {
        "entailment": clip(inference.entailment, -_SURE, _SURE),
        "contradiction": clip(inference.contradiction, -_SURE, _SURE),
        "new_terms": math.log1p(len(new & used)),
        "absent_share": absent_share,
        "known_pairs": sum(map(sources.has_pair, pairs)) / len(pairs) if pairs else float(not new),
        "new_number": float(bool(new & numbers(wording))),
        "moved_number": edits["copied"] ** 2 * bool(numbers(wording) - set(evidence.closest.stems)),
        "new_name": float(bool(new & named)),
        "new_negation": float(is_negated(written) and not is_negated(stems(evidence.cover))),
        # NLI errs on instructions, list items and the asides of a long answer. It is trusted most
        # on near copies, on whole statements and on answers of few claims.
        "unentailed_copy": unentailed * edits["copied"] ** 2,
        "unentailed_name": unentailed * bool(named.difference(evidence.closest.stems)),
        "unentailed_weight": unentailed / claims,
        "contradicted_statement": contradicted * is_whole,
        "contradicted_weight": contradicted / claims,
        "stray_name": stray * bool(absent & named),
        "stray_statement": stray * is_whole,
        "stray_weight": stray / claims,
        **edits,
    }


def reply_signals(panel: Panel, question: str, reply: str, evidence: Evidence) -> Signals:
    """Whether a reader, asked the same question, points at the same words."""
    [reading] = panel.reader.read([(question, evidence.surroundings)])
    given = set(terms(reply) or stems(reply))
    agreement = 0.0
    for span, probability in reading.spans:
        if found := set(terms(span) or stems(span)):
            agreement += probability * len(given & found) / min(len(given), len(found))
    has_answer = sigmoid(reading.margin / 3)
    return {
        "reader_agrees": agreement,
        "reader_confirms": agreement * has_answer,
        "reader_disagrees": (1 - agreement) * has_answer,
    }

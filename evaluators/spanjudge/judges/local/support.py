"""How likely it is that some texts support a statement."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .calibration import Signals, clip
from .evidence import Evidence, Sources
from .models import Entailer, Inference
from .words import bare, stems, terms


@dataclass(frozen=True)
class Finding:
    text: str
    evidence: Evidence
    signals: Signals


def examine(
    entailer: Entailer, claims: Sequence[str], sources: Sources, question: str
) -> list[Finding]:
    statements = [bare(claim) for claim in claims]
    found = [sources.find(statement) for statement in statements]
    inferences = entailer.infer([(e.premise, s) for e, s in zip(found, statements, strict=True)])
    asked = set(stems(question))
    return [
        Finding(claim, evidence, _signals(statement, evidence, inference, sources, asked))
        for claim, statement, evidence, inference in zip(
            claims, statements, found, inferences, strict=True
        )
    ]


def _signals(
    statement: str, evidence: Evidence, inference: Inference, sources: Sources, asked: set[str]
) -> Signals:
    used = set(terms(statement))
    new = {term for term in used - asked if term not in sources}
    return {
        "entailment": clip(inference.entailment, -7, 7),
        "contradiction": clip(inference.contradiction, -7, 7),
        "new_terms": math.log1p(len(new)),
    }

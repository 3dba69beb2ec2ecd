"""Fit the local judge's weights, for the default models or for your own."""

import json
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from local_data import Case, Data, arguments, bucket
from local_memo import parse_remembering
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score

from spanjudge.judges.local.calibration import DEFAULT_WEIGHTS, Calibration, Logistic, Signals
from spanjudge.judges.local.evidence import Sources
from spanjudge.judges.local.hub import pin
from spanjudge.judges.local.judge import claims_in, seen
from spanjudge.judges.local.panel import DEFAULT_MODELS, Panel, default_threads
from spanjudge.judges.local.reference import find_points, spelled_out
from spanjudge.judges.local.relevance import answer_signals, context_signals, wordings
from spanjudge.judges.local.replies import as_reply
from spanjudge.judges.local.support import Finding, examine
from spanjudge.judges.local.verdicts import doubt, risk_of
from spanjudge.judges.local.words import bare

PREVALENCE = 0.18
"""The share of RAGTruth QA's official test answers that are hallucinated."""
FOLDS = 9
UNSURE_SHARE = 0.25

EDITS = [
    "contradicted_copy",
    "moved_number",
    "negation_flipped",
    "number_swapped",
    "name_swapped",
    "new_negation",
]
SIGNALS = {
    "baseless": ["entailment", "new_terms", "new_number", "new_name", "known_pairs"],
    "unrelated": ["stray_name", "stray_statement", "stray_weight"],
    "altered": [
        *EDITS,
        *("contradiction", "contradicted_statement", "contradicted_weight", "new_name"),
        *("unentailed_copy", "unentailed_name", "unentailed_weight"),
    ],
    "wrong_reply": ["entailment", "absent_share", "reader_agrees", "reader_disagrees"],
    "stated_sentence": ["entailment", "absent_share", "known_pairs", "new_number", *EDITS],
    "stated_reply": ["entailment", "absent_share", "reader_confirms"],
    "relevant_context": ["rank", "reader_margin", "similarity"],
    "relevant_answer": ["rank", "reader_margin", "similarity", "length", "echoes"],
    "relevant_reply": [
        "rank",
        "reader_margin",
        "similarity",
        "covers",
        "suits",
        "affirms",
        "echoes",
    ],
}

Example = tuple[Signals, bool, float]
"""Signals, whether the head should fire, and a weight."""
Examined = list[tuple[Case, list[Finding]]]


def fit(head: str, examples: Sequence[Example]) -> Logistic:
    signals, labels, weights = zip(*examples, strict=True)
    table = np.array([[each[name] for name in SIGNALS[head]] for each in signals])
    mean, spread = table.mean(axis=0), table.std(axis=0) + 1e-9
    model = LogisticRegression(C=0.3).fit((table - mean) / spread, labels, weights)
    slopes = model.coef_[0] / spread
    return Logistic(
        bias=round(model.intercept_[0] - slopes @ mean, 3),
        weights=dict(zip(SIGNALS[head], slopes.round(3).tolist(), strict=True)),
    )


def each(work, cases: Iterable[Case]) -> list:
    cases = list(cases)
    with ThreadPoolExecutor(default_threads()) as pool:
        return list(zip(cases, pool.map(work, (case.turn for case in cases)), strict=True))


def reweighted(bad: np.ndarray) -> np.ndarray:
    """Weights under which the hallucinated answers are as rare as in the official test set."""
    return np.where(bad, PREVALENCE / bad.mean(), (1 - PREVALENCE) / (1 - bad.mean()))


def first_claims(examined: Examined, form: str, good: float, bad: float) -> list[Example]:
    """Each answer's first claim, which in these sets is the one that its label is about."""
    return [
        (findings[0].signals, not case.good, good if case.good else bad)
        for case, findings in examined
        if findings and findings[0].form == form
    ]


def marked(case: Case, claim: str) -> bool:
    """Whether people marked a part of this claim as hallucinated."""
    start = case.turn.answer.find(claim[:40])
    end = start + len(claim)
    return any(min(end, span["end"]) - max(start, span["start"]) >= 3 for span in case.row["spans"])


@dataclass
class Faithfulness:
    """The examined answers behind the three heads for claims."""

    ragtruth: Examined
    altered: Examined
    halueval: Examined
    short: Examined
    mtrag: Examined

    @classmethod
    def gather(cls, panel: Panel, data: Data) -> "Faithfulness":
        def work(turn):
            return examine(panel, claims_in(turn), Sources(seen(turn)), turn.question)

        faithful_chat = [case for case in data.mtrag() if case.good and case.turn.contexts]
        sets = [data.ragtruth_qa(), data.altered(150), data.halueval(150), data.short_answers(200)]
        return cls(*(each(work, cases) for cases in [*sets, faithful_chat]))

    def heads(self, without_fold: int | None = None) -> dict[str, Logistic]:
        weights = reweighted(np.array([not case.good for case, _ in self.ragtruth]))
        real = [
            (finding.signals, marked(case, finding.text), weight)
            for (case, findings), weight in zip(self.ragtruth, weights, strict=True)
            if fold(case) != without_fold
            for finding in findings
            if finding.form == "sentence"
        ]
        # Made-up faults are far commoner here than in real answers, so they count for less.
        edited = [each for each in self.altered if not each[0].kind.startswith("a sentence")]
        added = [each for each in self.altered if each[0].good or "a sentence" in each[0].kind]
        wrong = [(case, findings) for case, findings in self.halueval if len(findings) == 1]
        chat = [(f.signals, False, 1.0) for _, fs in self.mtrag for f in fs if f.form == "sentence"]
        faithful = [example for example in real if not example[1]] + chat
        return {
            "baseless": fit("baseless", real + first_claims(wrong, "sentence", 0.1, 0.1)),
            "unrelated": fit("unrelated", faithful + first_claims(added, "sentence", 1, 0.1)),
            "altered": fit("altered", faithful + first_claims(edited, "sentence", 1, 0.15)),
            "wrong_reply": fit("wrong_reply", first_claims(self.short + wrong, "reply", 1, 0.45)),
        }

    def cross_validated(self) -> tuple[np.ndarray, np.ndarray]:
        """RAGTruth QA's labels, and its risks under weights fitted without the same question."""
        by_fold = [
            Calibration(fitted_for={}, heads=self.heads(held), risk_limit=0.5, unsure={})
            for held in range(FOLDS)
        ]
        risks = [
            risk_of([doubt(finding, by_fold[fold(case)]) for finding in findings])
            for case, findings in self.ragtruth
        ]
        return np.array([not case.good for case, _ in self.ragtruth]), np.array(risks)


def fold(case: Case) -> int:
    return bucket(case.turn.group, FOLDS)


def best_limit(bad: np.ndarray, risks: np.ndarray) -> float:
    """The limit with the best F1, averaged over its neighbours because the set is small."""
    limits = np.arange(0.1, 0.75, 0.05).round(2)
    scores = [f1_score(bad, risks >= limit, sample_weight=reweighted(bad)) for limit in limits]
    return float(limits[2:-2][np.convolve(scores, np.ones(5), "valid").argmax()])


def band(probabilities: Sequence[float], limit: float, weights=None) -> tuple[float, float]:
    """The probabilities around the limit that hold the least certain quarter of the cases."""
    centre = np.log(limit / (1 - limit))
    clipped = np.clip(probabilities, 1e-6, 1 - 1e-6)
    distances = np.abs(np.log(clipped / (1 - clipped)) - centre)
    width = np.quantile(distances, UNSURE_SHARE, weights=weights, method="inverted_cdf")
    low, high = 1 / (1 + np.exp(-centre + np.array([1, -1]) * min(width, 1.5)))
    return round(low, 2), round(high, 2)


def other_examples(panel: Panel, data: Data, claims: Faithfulness) -> dict[str, list[Example]]:
    def context(turn):
        return context_signals(panel, wordings(turn), seen(turn))[0]

    def answer(turn):
        reply = as_reply(bare(turn.answer))
        signals = answer_signals(panel, wordings(turn), reply or bare(turn.answer))
        return "relevant_reply" if reply else "relevant_answer", signals

    examples = {head: [] for head in SIGNALS if head.startswith(("stated", "relevant"))}
    for case, signals in each(
        context, data.clapnq_contexts() + data.squad_contexts(150) + data.mtrag_contexts()
    ):
        examples["relevant_context"].append((signals, case.good, 1))
    for case, signals in each(context, data.hotpot_contexts(60)):  # one in five is relevant
        examples["relevant_context"].append((signals, case.good, 1.25 if case.good else 0.5))
    for case, (head, signals) in each(answer, data.answers(120)):  # most real answers are relevant
        examples[head].append((signals, case.good, 1 if case.good else 0.5))
    points = each(lambda turn: find_points(panel, turn, seen(turn)), data.recall(100))
    points += each(
        lambda turn: find_points(panel, turn, [spelled_out(turn)]), data.correctness(100)
    )
    points += [(case, findings[:1]) for case, findings in claims.altered]
    for case, findings in points:
        for finding in findings:
            if finding.form in ("sentence", "reply"):
                weight = 0.3 if ", " in case.kind else 1
                examples[f"stated_{finding.form}"].append((finding.signals, case.good, weight))
    return examples


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--model", dest="entailer", default=DEFAULT_MODELS["entailer"])
    for role in ("reranker", "reader", "embedder"):
        parser.add_argument(f"--{role}", default=DEFAULT_MODELS[role])
    parser.add_argument("--output", type=Path, default=DEFAULT_WEIGHTS)
    options = parse_remembering(parser)
    sources = {role: pin(getattr(options, role)) for role in DEFAULT_MODELS}
    panel = Panel(sources, "int8", default_threads())
    data = Data(options.shared, held_out=False)

    claims = Faithfulness.gather(panel, data)
    bad, risks = claims.cross_validated()
    limit = best_limit(bad, risks)
    examples = other_examples(panel, data, claims)
    heads = claims.heads() | {head: fit(head, given) for head, given in examples.items()}
    unsure = {"faithfulness": band(risks, limit, reweighted(bad))}
    for name, used in [
        ("answer_relevance", ["relevant_answer", "relevant_reply"]),
        ("context_relevance", ["relevant_context"]),
        ("key_points", ["stated_sentence", "stated_reply"]),
    ]:
        unsure[name] = band([heads[head](e[0]) for head in used for e in examples[head]], 0.5)
    revisions = {role: source.revision for role, source in sources.items()}
    fitted = Calibration(fitted_for=revisions, heads=heads, risk_limit=limit, unsure=unsure)
    options.output.write_text(json.dumps(fitted.model_dump(), indent=2) + "\n")
    print(f"Wrote {options.output}.")
    print(f"RAGTruth QA, cross-validated: AUROC {roc_auc_score(bad, risks):.3f}, ", end="")
    print(f"F1 {f1_score(bad, risks >= limit, sample_weight=reweighted(bad)):.3f} at risk {limit}")


if __name__ == "__main__":
    main()

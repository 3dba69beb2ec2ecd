"""How well the local judge agrees with labels that its weights were not fitted on."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from fit_local_judge import Faithfulness, reweighted
from local_data import Case, Data, arguments
from local_memo import parse_remembering
from scipy.stats import spearmanr
from sklearn.metrics import f1_score, precision_score, recall_score, roc_auc_score

from spanjudge.evaluation import Score
from spanjudge.evaluation.refusals import is_refusal
from spanjudge.evaluation.runner import run
from spanjudge.judges.local import local
from spanjudge.judges.local.calibration import DEFAULT_WEIGHTS, Calibration
from spanjudge.judges.local.hub import pin
from spanjudge.judges.local.language import is_foreign
from spanjudge.judges.local.panel import DEFAULT_MODELS, Panel, default_threads

Scored = list[tuple[Case, Score]]


def scored(metric: str, cases: Sequence[Case]) -> Scored:
    """The cases that the real evaluator scores. Refusals and other skips drop out."""
    outcomes = {}

    def keep(index, judgement):
        outcomes[index] = judgement.outcomes[metric]

    asyncio.run(run([case.turn for case in cases], [local(metrics=[metric])], keep))
    return [(case, outcomes[i]) for i, case in enumerate(cases) if isinstance(outcomes[i], Score)]


def interval(measure: Callable, cases: Sequence[Case], *columns) -> str:
    """A measure with its 95% interval, from resampling whole groups."""
    columns = [np.asarray(column) for column in columns]
    groups = defaultdict(list)
    for index, case in enumerate(cases):
        groups[case.turn.group].append(index)
    members, rng = list(groups.values()), np.random.default_rng(0)
    draws = []
    for _ in range(500):
        rows = np.concatenate([members[i] for i in rng.integers(len(members), size=len(members))])
        draws.append(measure(*(column[rows] for column in columns)))
    low, high = np.nanpercentile(draws, [2.5, 97.5])
    return f"{measure(*columns):.2f} ({low:.2f} to {high:.2f})"


def table(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def share(flags) -> str:
    flags = list(flags)
    return f"{np.mean(flags):.0%}" if flags else ""


def by_kind(results: Scored) -> list[tuple[str, Scored]]:
    kinds = sorted({case.kind for case, _ in results})
    return [(kind, [each for each in results if each[0].kind == kind]) for kind in kinds]


def auroc(results: Scored, scores=None) -> str:
    cases = [case for case, _ in results]
    if len({case.good for case in cases}) < 2:
        return ""
    scores = scores or [s.value if s.risk is None else -s.risk for _, s in results]
    return interval(roc_auc_score, cases, [case.good for case in cases], scores)


def verdict_row(name: str, results: Scored, *more) -> None:
    passes = [[s.passed for case, s in results if case.good == good] for good in (True, False)]
    row(name, len(results), auroc(results), *map(share, passes), *more)


VERDICTS = ("Set", "Cases", "AUROC", "Good ones passed", "Bad ones passed")


def ragtruth_qa(panel: Panel, fitting: Data) -> None:
    claims = Faithfulness.gather(panel, fitting)
    bad, risks = claims.cross_validated()
    cases = [case for case, _ in claims.ragtruth]
    calibration = Calibration.read(DEFAULT_WEIGHTS)
    failed, weights = risks >= calibration.risk_limit, reweighted(bad)
    table("Faithfulness on RAGTruth QA, cross-validated, at 18% prevalence", "Measure", "Value")
    row("AUROC by `risk`", interval(roc_auc_score, cases, bad, risks))
    for name, measure in [
        ("F1", f1_score),
        ("Precision", precision_score),
        ("Recall", recall_score),
    ]:

        def weighted(truth, verdicts, measure=measure):
            return measure(truth, verdicts, sample_weight=reweighted(truth))

        row(f"{name} by `passed`", interval(weighted, cases, bad, failed))
    for low, high in [(0, 0.2), (0.2, 0.5), (0.5, 0.8), (0.8, 1)]:
        inside = (low <= risks) & (risks <= high)
        rate = np.average(bad[inside], weights=weights[inside])
        row(f"Hallucinated, among risks of {low} to {high}", f"{rate:.0%}")
    low, high = calibration.unsure["faithfulness"]
    unsure = (low < risks) & (risks < high)
    row("Marked unsure", f"{np.average(unsure, weights=weights):.0%}")
    for name, part in [("unsure", unsure), ("others", ~unsure)]:
        wrong = np.average((failed != bad)[part], weights=weights[part])
        row(f"Wrong verdicts among the {name}", f"{wrong:.0%}")


def faithfulness(data: Data) -> None:
    chats = scored("faithfulness", data.mtrag())
    table("Faithfulness on other sets", *VERDICTS)
    verdict_row("RAGTruth summaries", scored("faithfulness", data.ragtruth_summary(200)))
    verdict_row("MTRAG (good: median rating 4 of 4)", chats)
    verdict_row("ExpertQA claims", scored("faithfulness", data.expertqa(400)))
    verdict_row("HaluEval QA", scored("faithfulness", data.halueval(200)))
    verdict_row("SQuAD replies of a few words", scored("faithfulness", data.short_answers(150)))
    verdict_row("Bare yes or no, over two paragraphs", scored("faithfulness", data.yes_or_no()))

    cases = [case for case, _ in chats]
    people = [np.mean(list(case.row["human"]["faithfulness"].values())) for case in cases]
    table(f"MTRAG, {len(cases)} scored answers", "Judge", "Spearman with the mean human rating")
    for name, values in [
        ("Local `value`", [score.value for _, score in chats]),
        ("Local `risk`, negated", [-score.risk for _, score in chats]),
        ("Ragas, as recorded", [case.row["judges"]["rl_f"] for case in cases]),
    ]:
        row(name, interval(lambda a, b: spearmanr(a, b).statistic, cases, people, values))

    table("One sentence edited", "The sentence", "Cases", "Failed", "Called contradicted")
    for kind, results in by_kind(scored("faithfulness", data.altered(150))):
        contradicted = share(score.claims[0].verdict == "contradicted" for _, score in results)
        row(kind, len(results), share(not score.passed for _, score in results), contradicted)


def relevance(panel: Panel, data: Data) -> dict[str, Scored]:
    table("Context relevance", *VERDICTS, "AUROC of the plain reranker")
    contexts = []
    for name, cases in [
        ("CLAPNQ", data.clapnq_contexts()),
        ("HotpotQA", data.hotpot_contexts(100)),
        ("SQuAD, against the nearest paragraph", data.squad_contexts(150)),
        ("MTRAG, against another chat's passage", data.mtrag_contexts()),
    ]:
        results = scored("context_relevance", cases)
        pairs = [(case.turn.question, case.turn.contexts[0].text) for case, _ in results]
        verdict_row(name, results, auroc(results, [r[0] for r in panel.reranker.rank(pairs)]))
        contexts += results
    answers = scored("answer_relevance", data.answers(120))
    table("Answer relevance, against answers to other questions", *VERDICTS)
    for kind, results in by_kind(answers):
        verdict_row(kind, results)
    return {"context_relevance": contexts, "answer_relevance": answers}


def reference_metrics(data: Data) -> dict[str, Scored]:
    table("Reference metrics", *VERDICTS)
    made = {"context_recall": data.recall(100), "correctness": data.correctness(100)}
    made = {metric: scored(metric, cases) for metric, cases in made.items()}
    for metric, results in made.items():
        for kind, part in by_kind(results):
            verdict_row(f"`{metric}`, {kind}", part)
    verdict_row("`context_precision`, SQuAD", scored("context_precision", data.squad_contexts(100)))
    return made


def screens(data: Data) -> None:
    table("Refusals and languages", "Texts", "Cases", "Recognised as such")

    def count(name, test, texts):
        row(name, len(texts), sum(map(test, texts)))

    chats = data.mtrag() + replace(data, held_out=False).mtrag()
    # On unanswerable turns people nearly always decline. The models often answer anyway.
    declining = [c for c in chats if c.kind == "UNANSWERABLE" and c.row["generator"] == "reference"]
    count(
        "Refusal: MTRAG, people on unanswerable turns",
        is_refusal,
        [c.turn.answer for c in declining],
    )
    answerable = [case.turn.answer for case in chats if case.kind == "ANSWERABLE"]
    count("Refusal: MTRAG, answerable turns", is_refusal, answerable)
    ragtruth = data.everything("ragtruth_qa") + data.everything("ragtruth_summary")
    count(
        "Refusal: RAGTruth, hallucinated",
        is_refusal,
        [r["answer"] for r in ragtruth if r["hallucinated"]],
    )
    unable = [r["answer"] for r in ragtruth if "unable to answer" in r["answer"].lower()]
    count('Refusal: RAGTruth, "unable to answer" with or without more', is_refusal, unable)
    for language in ("en", "de", "it", "zh"):
        rows = [r for r in data.rows("xquad") + data.rows("squad_it") if r["lang"] == language]
        count(f"Not English: paragraphs in {language}", is_foreign, [r["text"] for r in rows])
        questions = [each["question"] for r in rows for each in r["questions"]]
        count(f"Not English: questions alone in {language}", is_foreign, questions)


def main() -> None:
    options = parse_remembering(arguments(__doc__))
    data = Data(options.shared, held_out=True)
    sources = {role: pin(name) for role, name in DEFAULT_MODELS.items()}
    panel = Panel(sources, "int8", default_threads())
    ragtruth_qa(panel, Data(options.shared, held_out=False))
    faithfulness(data)
    others = relevance(panel, data) | reference_metrics(data)
    table(
        "Unsure verdicts", "Metric", "Marked unsure", "Wrong among them", "Wrong among the others"
    )
    for metric, results in others.items():
        marks = [(bool(s.details.get("unsure")), s.passed != case.good) for case, s in results]
        wrong = [share(bad for unsure, bad in marks if unsure == side) for side in (True, False)]
        row(f"`{metric}`", share(unsure for unsure, _ in marks), *wrong)
    screens(data)


if __name__ == "__main__":
    main()

"""How often the local judge's cause is the fault that was put into a turn.

It reports on the groups that neither the judge's weights nor the rules were fitted on.
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from local_data import Data, alterations, arguments
from local_memo import parse_remembering

from spanjudge.evaluation import Turn, evaluate
from spanjudge.evaluation.diagnosis import Cause
from spanjudge.evaluation.sentences import split_sentences

EXPECTED = {
    "none": Cause.FINE,
    "gold context removed": Cause.NOTHING_USEFUL_RETRIEVED,
    "gold dropped by the reranker": Cause.USEFUL_DOCUMENT_LOST,
    "claim added": Cause.BEYOND_CONTEXTS,
    "number changed": Cause.CONTRADICTS_CONTEXTS,
    "needless refusal": Cause.NEEDLESS_REFUSAL,
}
REFUSAL = "I could not find that in the documents."


def squad(data: Data) -> Iterator[tuple[str, str, str, list[str]]]:
    """Question, answer, gold passage, and passages of the same article that lack the answer."""
    rows = data.rows("squad2_corpus")
    for row in rows:
        for asked in (each for each in row["questions"] if each["answerable"]):
            span = asked["references"][0]
            holders = [each for each in split_sentences(row["text"]) if span in each]
            others = [
                r["text"] for r in rows if r["group"] == row["group"] and span not in r["text"]
            ]
            if len(holders) == 1 and len(others) > 4 and re.search(r"\d", holders[0]):
                yield asked["question"], holders[0], row["text"], others
                break


def clapnq(data: Data) -> Iterator[tuple[str, str, str, list[str]]]:
    """Answers in people's own words. The other passages are about other things."""
    rows = data.rows("clapnq")
    for row in rows:
        if row["answerable"] and re.search(r"\d", row["reference"] or ""):
            others = [each["contexts"][0] for each in rows if each["group"] != row["group"]]
            yield row["question"], row["reference"], row["contexts"][0], others


def faulty(question: str, answer: str, gold: str, others: list[str]) -> dict[str, Turn]:
    rng = random.Random(question)
    *fillers, unseen = rng.sample(others, 4)
    if not (changed := alterations(answer, gold, rng).get("number")):
        return {}
    good = rng.sample([gold, *fillers[:2]], 3)
    added = rng.choice([each for each in split_sentences(unseen) if len(each) > 30] or [unseen])
    reranked = [rng.sample([gold, *fillers], 4), fillers]

    def turn(contexts: list[str], answer: str, **more: object) -> Turn:
        return Turn(question=question, contexts=contexts, answer=answer, **more)

    turns = [
        turn(good, answer),
        turn(fillers, answer, retrievals=[[*fillers, unseen], fillers]),
        turn(fillers, rng.choice([answer, REFUSAL]), retrievals=reranked),
        turn(good, f"{answer} {added}"),
        turn(good, changed),
        turn(good, REFUSAL),
    ]
    return dict(zip(EXPECTED, turns, strict=True))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--questions", type=int, default=40, help="from each of the two sets")
    parser.add_argument("--fitted", action="store_true", help="use the other half of the groups")
    options = parse_remembering(parser)
    data = Data(options.shared, held_out=not options.fitted)
    table: dict[str, Counter[str]] = defaultdict(Counter)
    by_set: dict[str, list[bool]] = defaultdict(list)
    for name, source in {"SQuAD 2.0": squad, "CLAPnq": clapnq}.items():
        made = list(filter(None, (faulty(*item) for item in source(data))))[: options.questions]
        cases = [pair for each in made for pair in each.items()]
        results = evaluate([turn for _, turn in cases])
        for (fault, _), judgement in zip(cases, results.judgements, strict=True):
            table[fault][judgement.cause] += 1
            by_set[name].append(judgement.cause == EXPECTED[fault])
    given = [cause for cause in Cause if any(row[cause] for row in table.values())]
    print("| Fault put in |", " | ".join(f"`{cause}`" for cause in given), "| Right |")
    print("|---|" + "---:|" * (len(given) + 1))
    for fault, row in table.items():
        cells = (f"**{row[c]}**" if c == EXPECTED[fault] else str(row[c]) for c in given)
        print(f"| {fault} |", " | ".join(cells), f"| {row[EXPECTED[fault]] / row.total():.0%} |")
    by_set["All"] = [right for each in list(by_set.values()) for right in each]
    print()
    for name, rights in by_set.items():
        print(f"{name}: {sum(rights) / len(rights):.1%} of {len(rights)} turns are right.")


if __name__ == "__main__":
    main()

"""Labelled turns for fitting and measuring the local judge.

Each public set is cut in two by a hash of `group`: weights are fitted on one half and measured on
the other. RAGTruth QA is too small for that and is cross-validated by group instead.
"""

import argparse
import hashlib
import json
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from spanjudge.evaluation import Message, Turn
from spanjudge.evaluation.sentences import split_sentences
from spanjudge.judges.claims import split_claims


@dataclass(frozen=True)
class Case:
    turn: Turn
    good: bool
    kind: str = ""
    row: dict = field(default_factory=dict)


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    beside = Path(__file__).resolve().parents[2] / "shared"
    parser.add_argument("--shared", type=Path, default=beside, help="the folder that holds data/")
    return parser


def bucket(group: str, count: int) -> int:
    return int(hashlib.sha256(group.encode()).hexdigest(), 16) % count


def _case(row: dict, good: bool, kind: str = "", **fields) -> Case:
    given = {name: row.get(name) for name in ("group", "question", "contexts", "answer")}
    turn = Turn(**{name: value for name, value in (given | fields).items() if value})
    return Case(turn, bool(good), kind, row)


_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}(?: [A-Z][a-z]{2,})*")
_NUMBER = re.compile(r"(?<![\w.,\[])\d+(?![\w\]]|[.,]\d)")
_AUXILIARY = re.compile(r"\b(is|are|was|were|can|will|should|has|have|had)\b( not)?")
_PAST = re.compile(r"(?<=[a-z] )[a-z]{3,}ed (?=the|a|an|in|to)\b")
_OPPOSITES = dict(
    pair.split("/")
    for pair in [
        "more/less",
        "before/after",
        "first/last",
        "largest/smallest",
        "higher/lower",
        "increased/decreased",
        "north/south",
        "east/west",
        "early/late",
        "won/lost",
        "large/small",
        "high/low",
        "most/least",
        "long/short",
    ]
)
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


def alterations(sentence: str, context: str, rng: random.Random) -> dict[str, str]:
    """The sentence with one small edit of each kind that it allows."""

    def put(match: re.Match, new: str) -> str:
        return sentence[: match.start()] + new + sentence[match.end() :]

    made = {}
    if verb := _AUXILIARY.search(sentence):
        made["negation"] = put(verb, verb[1] if verb[2] else f"{verb[1]} not")
    elif verb := _PAST.search(sentence):
        made["negation"] = put(verb, f"never {verb[0]}")
    if found := list(_NUMBER.finditer(sentence)):
        number = rng.choice(found)
        # Half the time the wrong number occurs elsewhere in the context, where overlap is blind.
        others = [
            n for n in _NUMBER.findall(context) if len(n) == len(number[0]) and n not in sentence
        ]
        fresh = str(int(number[0]) + rng.randint(1, 9))
        made["number"] = put(number, rng.choice(others) if others and rng.random() < 0.5 else fresh)
    if found := list(_NAME.finditer(sentence)):
        others = [n for n in _NAME.findall(context) if not any(w in sentence for w in n.split())]
        fresh = rng.choice(["Portugal", "Margaret Lowell", "Toronto", "Siemens", "Okafor", "Kenya"])
        swapped = rng.choice(others) if others and rng.random() < 0.7 else fresh
        made["entity"] = put(rng.choice(found), swapped)
    if word := re.search(rf"\b(?:{'|'.join(_OPPOSITES)})\b", sentence):
        made["opposite"] = put(word, _OPPOSITES[word[0]])
    return made


@dataclass(frozen=True)
class Data:
    shared: Path
    held_out: bool

    def everything(self, name: str) -> list[dict]:
        with (self.shared / "data" / f"{name}.jsonl").open(encoding="utf-8") as file:
            return [json.loads(line) for line in file]

    def rows(self, name: str, most: int | None = None) -> list[dict]:
        half = [row for row in self.everything(name) if bucket(row["group"], 2) == self.held_out]
        random.Random(name).shuffle(half)
        return half[:most]

    def _paragraphs(self, most: int) -> Iterator[tuple[dict, list[dict], random.Random]]:
        """SQuAD paragraphs with an answerable question, each with the rest of its article."""
        articles = defaultdict(list)
        rows = self.rows("squad2_corpus")
        for row in rows:
            row["answerable"] = [each for each in row["questions"] if each["answerable"]]
            if row["answerable"]:
                articles[row["group"]].append(row)
        for row in [row for row in rows if row["answerable"]][:most]:
            others = [other for other in articles[row["group"]] if other is not row]
            yield row, others, random.Random(row["id"])

    def ragtruth_qa(self) -> list[Case]:
        return [_case(row, not row["hallucinated"]) for row in self.everything("ragtruth_qa")]

    def ragtruth_summary(self, most: int) -> list[Case]:
        return [_case(row, not row["hallucinated"]) for row in self.rows("ragtruth_summary", most)]

    def expertqa(self, most: int) -> list[Case]:
        return [_case(row, not row["hallucinated"]) for row in self.rows("expertqa_claims", most)]

    def mtrag(self) -> list[Case]:
        roles = {"user": "user", "agent": "assistant"}
        return [
            _case(
                row,
                row["faithfulness_median"] == 4,
                row["answerability"],
                history=[
                    Message(role=roles[m["speaker"]], content=m["text"]) for m in row["history"]
                ],
            )
            for row in self.rows("mtrag_human")
        ]

    def halueval(self, most: int) -> list[Case]:
        return [
            _case(row, column == "reference", kind, answer=row[column])
            for row in self.rows("halueval_qa", most)
            for column, kind in [("reference", "right"), ("hallucinated_answer", "wrong")]
        ]

    def _clapnq_answered(self, most: int) -> list[dict]:
        return [row for row in self.rows("clapnq") if row["answerable"] and row["reference"]][:most]

    def altered(self, most: int) -> list[Case]:
        """Copied and reworded sentences, as they are and with one edit."""
        cases = []
        for row, others, rng in self._paragraphs(most):
            fitting = [s for s in split_sentences(row["text"]) if 8 <= len(s.split()) <= 45]
            if not fitting:
                continue
            sentence = rng.choice(fitting)
            contexts = [row["text"], rng.choice(others)["text"]]
            row = row | {"contexts": contexts, "question": f"What is known of {row['title']}?"}
            # Half the time it stands among other sentences, so that length gives nothing away.
            rest = [each for each in fitting if each != sentence][: rng.choice([0, 0, 2, 4])]
            # Without its asides and with one word more, so that it is not simply verbatim.
            trimmed = "Notably, " + re.sub(r" \([^)]*\)", "", sentence)
            unseen = rng.choice([other for other in others if other["text"] not in contexts])
            edits = alterations(sentence, " ".join(contexts), rng)
            cases += _variants(row, "copied", trimmed, edits, rest)
            added = {"from elsewhere in the article": rng.choice(split_sentences(unseen["text"]))}
            cases += _variants(row, "a sentence", None, added, rest)
        for row in self._clapnq_answered(most):
            rng = random.Random(row["id"])
            rest = split_claims(row["reference"]) or [row["reference"]]
            sentence = rest.pop(rng.randrange(len(rest)))
            edits = alterations(sentence, row["contexts"][0], rng)
            cases += _variants(row, "reworded", sentence, edits, rest)
        # Retrieval failed, and the model answered from memory.
        for row, other in pairwise(self.rows("halueval_qa", most)):
            if len(row["hallucinated_answer"].split()) > 3:
                fields = {"answer": row["hallucinated_answer"], "contexts": other["contexts"]}
                cases.append(_case(row, False, "a sentence, on another topic", **fields))
        return cases

    def short_answers(self, most: int) -> list[Case]:
        """A few words: the right ones, others from the same paragraph, and some from elsewhere."""
        cases = []
        for row, others, rng in self._paragraphs(most):
            asked = rng.choice(row["answerable"])
            right = asked["references"]
            row = row | {"question": asked["question"], "contexts": [row["text"]]}
            cases.append(_case(row, True, "right", answer=right[0]))
            for kind, source in [("wrong span", row), ("not in the context", rng.choice(others))]:
                wrong = rng.choice(source["answerable"])["references"][0]
                if not any(wrong in each or each in wrong for each in right) and (
                    source is row or wrong not in row["text"]
                ):
                    cases.append(_case(row, False, kind, answer=wrong))
        return cases

    def yes_or_no(self) -> list[Case]:
        hotpot = [row | {"contexts": _gold(row)} for row in self.rows("hotpotqa")]
        return [
            _case(row, answer.lower() == row["reference"], answer=answer)
            for row in self.rows("halueval_qa") + hotpot
            if row["reference"] in ("yes", "no")
            for answer in ("Yes", "No")
        ]

    def clapnq_contexts(self) -> list[Case]:
        return [_case(row, row["answerable"]) for row in self.rows("clapnq")]

    def hotpot_contexts(self, most: int) -> list[Case]:
        return [
            _case(row, label, contexts=[text], reference=row["reference"])
            for row in self.rows("hotpotqa", most)
            for text, label in zip(row["contexts"], row["context_labels"], strict=True)
        ]

    def squad_contexts(self, most: int) -> list[Case]:
        """The question's paragraph, and the one of its article that shares most of its words."""
        cases = []
        for row, others, rng in self._paragraphs(most):
            asked = rng.choice(row["answerable"])
            words = set(re.findall(r"\w{4,}", asked["question"].lower()))
            without = [
                o["text"] for o in others if not any(r in o["text"] for r in asked["references"])
            ]
            if without:
                rival = max(without, key=lambda text: sum(word in text.lower() for word in words))
                row = row | {"question": asked["question"]}
                for text, good in [(row["text"], True), (rival, False)]:
                    cases.append(
                        _case(row, good, contexts=[text], reference=asked["references"][0])
                    )
        return cases

    def mtrag_contexts(self) -> list[Case]:
        """A passage that a person chose for a turn, and one from another chat in its domain."""
        chats = [
            c for c in self.mtrag() if c.kind == "ANSWERABLE" and c.row["generator"] == "reference"
        ]
        cases = []
        for case in chats:
            rng = random.Random(case.row["id"])
            others = [c for c in chats if c.turn.group != case.turn.group]
            near = [c for c in others if c.row["domain"] == case.row["domain"]]
            for source, good in [(case, True), (rng.choice(near or others), False)]:
                contexts = (rng.choice(source.turn.contexts),)
                cases.append(Case(case.turn.model_copy(update={"contexts": contexts}), good))
        return cases

    def answers(self, most: int) -> list[Case]:
        """Answers to the question, right or wrong, against answers to others on the same topic."""
        cases = []
        for row, others, rng in self._paragraphs(most):
            asked, other = rng.choice(row["answerable"]), rng.choice(others)
            row = row | {"question": asked["question"], "contexts": [row["text"]]}
            pairs = [(row, asked, True), (other, rng.choice(other["answerable"]), False)]
            for source, question, good in pairs:
                cases.append(
                    _case(row, good, "SQuAD, a few words", answer=question["references"][0])
                )
                cases.append(
                    _case(row, good, "SQuAD, a sentence", answer=_holder(source, question))
                )
            echo = rng.choice(["{}", "You asked: {}", "That is a good question. {}"])
            cases.append(
                _case(row, False, "the question again", answer=echo.format(asked["question"]))
            )
        chats = [case for case in self.mtrag() if case.kind == "ANSWERABLE"]
        for case in chats:
            rng = random.Random(case.row["id"])
            same_chat = [
                other.turn.answer
                for other in chats
                if other.turn.group == case.turn.group and other.turn.question != case.turn.question
            ]
            if same_chat:
                swapped = case.turn.model_copy(update={"answer": rng.choice(same_chat)})
                cases += [Case(case.turn, True, "MTRAG"), Case(swapped, False, "MTRAG")]
        rows = self._clapnq_answered(most)
        for row, other in pairwise(rows):
            cases.append(_case(row, True, "CLAPNQ, another topic", answer=row["reference"]))
            cases.append(_case(row, False, "CLAPNQ, another topic", answer=other["reference"]))
        rows = [row for row in self.rows("ragtruth_qa") if "unable to" not in row["answer"].lower()]
        for row, other in pairwise(rows):
            if row["group"] != other["group"]:
                cases.append(_case(row, True, "RAGTruth, another topic"))
                cases.append(_case(row, False, "RAGTruth, another topic", answer=other["answer"]))
        cases += [Case(case.turn, True, "yes or no") for case in self.yes_or_no()]
        for row, _, rng in self._paragraphs(most // 3):
            row = row | {"question": rng.choice(row["answerable"])["question"]}
            cases.append(_case(row, False, "yes or no", answer=rng.choice(["Yes", "No"])))
        rows = self.rows("halueval_qa", most)
        for row, other in pairwise(rows):
            for column in ("reference", "hallucinated_answer"):
                cases.append(_case(row, True, "HaluEval, another topic", answer=row[column]))
                cases.append(_case(row, False, "HaluEval, another topic", answer=other[column]))
        return cases

    def recall(self, most: int) -> list[Case]:
        """A reference against its passage, and against what is left without its evidence."""
        cases = []
        for row in self._clapnq_answered(most):
            rest = row["contexts"][0]
            for sentence in row["supporting_sentences"]:
                rest = rest.replace(sentence, "")
            cases.append(_case(row, True, "CLAPNQ", reference=row["reference"]))
            if rest != row["contexts"][0] and len(rest.split()) > 10:
                cases.append(
                    _case(row, False, "CLAPNQ", reference=row["reference"], contexts=[rest])
                )
        cases += [Case(case.turn, case.good, "SQuAD") for case in self.squad_contexts(most)]
        for row in self.rows("hotpotqa", most // 2):
            if row["reference"] not in ("yes", "no"):
                rest = [text for text in row["contexts"] if text not in _gold(row)]
                for contexts, good in [(row["contexts"], True), (rest, False)]:
                    cases.append(
                        _case(row, good, "HotpotQA", reference=row["reference"], contexts=contexts)
                    )
        return cases

    def correctness(self, most: int) -> list[Case]:
        cases = [
            _case(
                row,
                False,
                "HaluEval",
                answer=row["hallucinated_answer"],
                reference=row["reference"],
            )
            for row in self.rows("halueval_qa", most)
        ]
        for row, _, rng in self._paragraphs(most):
            asked, other = rng.choice(row["answerable"]), rng.choice(row["answerable"])
            right = asked["references"]
            row = row | {"question": asked["question"], "reference": right[0]}
            answers = [(right[-1], True), (_holder(row, asked), True)]
            wrong = rng.choice([other["references"][0], _holder(row, other)])
            if not any(wrong in each or each in wrong for each in right):
                answers.append((wrong, False))
            cases += [
                _case(row, good, "SQuAD", answer=text, reference=right[0]) for text, good in answers
            ]
        return cases


def _variants(row: dict, kind: str, true: str | None, false: dict, rest: list[str]) -> list[Case]:
    """Answers that open with the sentence under test."""
    made = [(true, True, kind)] if true else []
    made += [(text, False, f"{kind}, {edit}") for edit, text in false.items()]
    return [_case(row, good, name, answer="\n".join([text, *rest])) for text, good, name in made]


def _gold(row: dict) -> list[str]:
    return [text for text, gold in zip(row["contexts"], row["context_labels"], strict=True) if gold]


def _holder(row: dict, question: dict) -> str:
    """The sentence of a SQuAD paragraph that holds the answer."""
    end = 0
    for sentence in split_sentences(row["text"]):
        end = row["text"].find(sentence, end) + len(sentence)
        if end > question["answer_start"]:
            return sentence
    return row["text"]

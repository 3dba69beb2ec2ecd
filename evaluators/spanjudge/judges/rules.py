"""Deterministic evaluators. They need no model, and are written as a user's own would be."""

import re
import unicodedata
from typing import Annotated

from pydantic import Field

from spanjudge.evaluation import Outcome, Score, Skipped, Turn, evaluator
from spanjudge.evaluation.outcomes import REFUSAL
from spanjudge.evaluation.refusals import is_refusal

_NO_ANSWER = Skipped("The turn has no answer.", "no_answer")
# A letter or digit of a script that puts spaces between its words.
_JOINS = r"[^\W\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]"
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_BRACKETED = re.compile(r"[\[【]\^?([^\[\]【】\n]{1,200})[\]】](?!\()")
_SOURCE_WORD = r"(?:sources?|contexts?|passages?|doc(?:ument)?s?|ref(?:erence)?s?)"
_IN_PARENTHESES = re.compile(rf"\(({_SOURCE_WORD}:? \d[\d ,–-]{{0,40}})\)", re.IGNORECASE)
_LABEL = re.compile(rf"{_SOURCE_WORD}(?:: ?| |(?=\d))", re.IGNORECASE)
_NUMBERS = re.compile(r"(\d{1,3})(?: ?[-–] ?(\d{1,3}))?")
_FILE_NAME = re.compile(r"\S+\.(?:md|pdf|txt|html?|docx?|rst)(?:#\S*)?", re.IGNORECASE)


@evaluator
def keyword_coverage(turn: Turn, keywords: tuple[str, ...] = ()) -> Outcome:
    """The share of the keywords that the answer holds as whole words, in any case.

    They are the option's and those of the turn's `keywords` column. `a|b` is met by either.
    """
    column = turn.extra.get("keywords")
    listed = column.split(",") if isinstance(column, str) else column
    given = (*keywords, *(listed if isinstance(listed, list | tuple) else ()))
    wanted = list(dict.fromkeys(word for each in given if (word := str(each).strip(" |"))))
    if not wanted:
        reason = "There are no keywords. Set the option keywords, or give the turn that column."
        return Skipped(reason, "no_keywords")
    if not turn.answer.strip():
        return _NO_ANSWER
    answer = _folded(turn.answer)
    missing = [each for each in wanted if not any(_holds(answer, way) for way in each.split("|"))]
    reason = f"{len(wanted) - len(missing)} of {len(wanted)} keywords are in the answer."
    reason += f" Missing: {', '.join(missing)}." if missing else ""
    return Score(1 - len(missing) / len(wanted), reason, details={"missing_keywords": missing})


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _holds(text: str, keyword: str) -> bool:
    if not (keyword := _folded(keyword)):
        return False
    before = rf"(?<!{_JOINS})(?<!\d[.,](?=\d))" if re.match(_JOINS, keyword[0]) else ""
    after = rf"(?!{_JOINS})(?!(?<=\d)[.,]\d)" if re.match(_JOINS, keyword[-1]) else ""
    return re.search(before + re.escape(keyword) + after, text) is not None


@evaluator
def citation_validity(turn: Turn, required: bool = False, first_number: int = 1) -> Outcome:
    """The share of the answer's citations that name one of its contexts, by number or by id.

    Whether that context supports the sentence is for faithfulness to say.
    """
    if not turn.answer.strip():
        return _NO_ANSWER
    names = {
        _folded(name)
        for context in turn.contexts
        for whole in (context.id, *map(context.metadata.get, ("source", "file_name", "title")))
        if isinstance(whole, str)
        for name in (whole, whole.rpartition("/")[2])
    }
    cited = _citations(turn.answer, names)
    if not cited:
        if is_refusal(turn.answer):
            return REFUSAL
        reason = "The answer cites nothing."
        return Score(0, reason) if required else Skipped(reason, "no_citations", True)
    valid = names | {str(first_number + index) for index in range(len(turn.contexts))}
    invalid = [each for each in cited if each not in valid]
    reason = f"{len(cited) - len(invalid)} of {len(cited)} cited sources are among the contexts."
    reason += f" Not there: {', '.join(invalid)}." if invalid else ""
    details = {"cited": cited, "invalid": invalid}
    return Score(1 - len(invalid) / len(cited), reason, passed=not invalid, details=details)


def _citations(answer: str, names: set[str]) -> list[str]:
    """Brackets also hold `[sic]` and `[2024]`, so a citation must look like a source's name."""
    prose = _CODE.sub(" ", answer)
    shapes = {_shape(name) for name in names if not name.isdigit()}
    cited: list[str] = []
    for inside in map(_folded, _BRACKETED.findall(prose) + _IN_PARENTHESES.findall(prose)):
        for part in [inside] if inside in names else map(str.strip, re.split("[,;、]", inside)):
            label = None if part in names else _LABEL.match(part)
            name = part[label.end() :] if label else part
            is_source = label or name in names or _shape(name) in shapes
            if name not in names and (span := _NUMBERS.fullmatch(name)):
                ends = sorted(int(end) for end in span.groups(span[1]))
                cited += map(str, range(ends[0], ends[1] + 1))
            elif name and (is_source or _FILE_NAME.fullmatch(name)):
                cited.append(name)
    return list(dict.fromkeys(cited))


def _shape(name: str) -> str:
    return re.sub(r"\d+", "0", name)


@evaluator(metrics=("retrieval_economy", "retrieval_novelty"))
def retrievals(
    turn: Turn, allowed: Annotated[int, Field(ge=1)] = 3
) -> dict[str, Outcome] | Outcome:
    """An agent's searches: whether it made more than `allowed`, and the share that added text."""
    rounds = turn.retrievals or ((turn.contexts,) if turn.contexts else ())
    if not rounds:
        return Skipped("The turn shows no retrieval.", "no_retrievals", not_applicable=True)
    seen, idle = {""}, []
    for index, found in enumerate(rounds):
        texts = {" ".join(context.text.split()) for context in found}
        if texts <= seen:
            idle.append(index)
        seen |= texts
    count = len(rounds)
    return {
        "retrieval_economy": Score(
            min(1, allowed / count),
            f"Retrievals: {count}, of {allowed} allowed.",
            passed=count <= allowed,
            details={"retrievals": count},
        ),
        "retrieval_novelty": Score(
            1 - len(idle) / count,
            f"{len(idle)} of {count} retrievals added nothing.",
            details={"retrievals": count, "added_nothing": idle},
        ),
    }

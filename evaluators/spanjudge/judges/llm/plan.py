"""From a turn to the calls that judge it: one, unless it is too large for one."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from spanjudge.evaluation import Message, Skipped, Turn
from spanjudge.evaluation.outcomes import NO_CLAIMS
from spanjudge.evaluation.refusals import is_refusal
from spanjudge.judges.claims import key_points, split_claims
from spanjudge.judges.client import estimate_tokens

from .options import LlmOptions
from .prompt import escape, messages
from .sheet import Passage, Sheet

MOST_ITEMS = 30
"""Claims, and key points, in one call. The reply to more may pass the output limit."""
_MOST_PASSAGES = 60
_SMALLEST_WINDOW = 200
_WINDOW_OVERLAP = 0.15
_TOKENS_PER_ID = 30
"""For its tags and its places in the schema."""
_SCHEMA_TOKENS = 250

_READ_CONTEXTS = {"context_relevance", "context_precision", "context_recall", "rubric"}
_READ_KEY_POINTS = {"context_precision", "context_recall", "correctness"}


class _DoesNotFit(Exception):
    pass


@dataclass(frozen=True)
class Plan:
    sheets: Sequence[Sheet] = ()
    skipped: Mapping[str, Skipped] = field(default_factory=dict)


@dataclass(frozen=True)
class Planner:
    options: LlmOptions
    shows_reference: bool
    limit: int
    """Prompt tokens in one call."""
    most_items: int = MOST_ITEMS

    def plan(self, turn: Turn, metrics: Iterable[str]) -> Plan:
        wanted = set(metrics)
        skipped: dict[str, Skipped] = {}
        claims = split_claims(turn.answer) if wanted & {"faithfulness", "rubric"} else []
        if not claims:
            skipped |= dict.fromkeys(wanted & {"faithfulness"}, NO_CLAIMS)
        if wanted & _READ_KEY_POINTS and not key_points(turn):
            blank = Skipped("The turn's reference states nothing.", "no_reference")
            skipped |= dict.fromkeys(wanted & _READ_KEY_POINTS, blank)
        wanted -= skipped.keys()
        try:
            return Plan(self._sheets(turn, wanted, claims), skipped)
        except _DoesNotFit:
            pass
        # One metric that cannot be judged need not take the others with it.
        for metric in wanted:
            try:
                self._sheets(turn, {metric}, claims)
            except _DoesNotFit as error:
                skipped[metric] = Skipped(str(error), "too_large")
        wanted -= skipped.keys()
        try:
            return Plan(self._sheets(turn, wanted, claims), skipped)
        except _DoesNotFit as error:
            return Plan((), skipped | dict.fromkeys(wanted, Skipped(str(error), "too_large")))

    def _sheets(self, turn: Turn, metrics: set[str], claims: Sequence[str]) -> list[Sheet]:
        if not metrics:
            return []
        passages = [
            Passage(n, each.seen) for n, each in enumerate(turn.contexts) if each.seen.strip()
        ]
        if not metrics & {"faithfulness", *_READ_CONTEXTS}:
            passages = []
        if not passages or not metrics & {"faithfulness", "rubric"} or is_refusal(turn.answer):
            claims = []
        points = key_points(turn) if metrics & _READ_KEY_POINTS else []
        rubric = {k: v for k, v in self.options.rubric.items() if passages or k != "groundedness"}
        whole = Sheet(
            turn,
            turn.history,
            self._reference(turn, metrics),
            rubric=(rubric or self.options.rubric) if "rubric" in metrics else {},
            rates_answer="answer_relevance" in metrics,
            rates_contexts="context_relevance" in metrics,
            checks_stated="correctness" in metrics,
        )
        batches = self._batches(whole, claims, points)
        room = self._room(batches)
        if room < min(sum(map(_size, passages)), self.limit // 2) and turn.history:
            history = _latest(turn.history, self.limit // 4)
            batches = [replace(batch, history=history) for batch in batches]
            room = self._room(batches)
        if room < min(sum(map(_size, passages)), _SMALLEST_WINDOW):
            raise _DoesNotFit(
                f"Without its contexts the turn already takes about {self.limit - room:,} tokens, "
                f"and one call may take {self.limit:,} (max_prompt_tokens)."
            )
        groups = _groups(passages, room)
        if len(groups) > 1 and whole.rubric:
            raise _DoesNotFit(
                "The rubric needs all contexts in one call, which holds "
                f"{self.limit:,} tokens (max_prompt_tokens) and {_MOST_PASSAGES} contexts."
            )
        if (calls := len(groups) * len(batches)) > self.options.max_calls_per_turn:
            raise _DoesNotFit(
                f"The turn needs {calls:,} calls, and max_calls_per_turn is "
                f"{self.options.max_calls_per_turn}."
            )
        return [
            replace(
                batch,
                passages=group,
                rates_answer=batch.rates_answer and not later,
                checks_stated=batch.checks_stated and not later,
            )
            for later, group in enumerate(groups)
            for batch in batches
            if not later or batch.claims or batch.key_points or batch.rates_contexts
        ]

    def _reference(self, turn: Turn, metrics: set[str]) -> str:
        if not self.shows_reference or not metrics & {"context_relevance", "rubric"}:
            return ""
        return (turn.reference or "").strip() or "\n".join(key_points(turn))

    def _batches(self, whole: Sheet, claims: Sequence[str], points: Sequence[str]) -> list[Sheet]:
        """Only the first batch asks about the turn as a whole."""
        rest = replace(whole, reference="", rubric={}, rates_answer=False, rates_contexts=False)
        batches = []
        for start in range(0, max(len(claims), len(points), 1), self.most_items):
            end = start + self.most_items
            batches.append(
                replace(
                    rest if start else whole,
                    claims={_letters(n): text for n, text in enumerate(claims[start:end], start)},
                    key_points={
                        f"k{n}": text for n, text in enumerate(points[start:end], start + 1)
                    },
                    checks_stated=whole.checks_stated and start < len(points),
                )
            )
            if len(batches) > self.options.max_calls_per_turn:
                raise _DoesNotFit(
                    f"{max(len(claims), len(points)):,} statements need more than "
                    f"{self.options.max_calls_per_turn} calls (max_calls_per_turn)."
                )
        return batches

    def _room(self, batches: Sequence[Sheet]) -> int:
        """The tokens that every batch has left for contexts."""
        taken = (
            sum(estimate_tokens(each["content"]) for each in messages(batch, self.options.prompt))
            + _TOKENS_PER_ID // 2 * (len(batch.claims) + len(batch.key_points) + len(batch.rubric))
            for batch in batches
        )
        return self.limit - _SCHEMA_TOKENS - max(taken)


def _letters(index: int) -> str:
    """A to Z, then AA. A letter is one token, and each id stands three times in a request."""
    rest, last = divmod(index, 26)
    return (_letters(rest - 1) if rest else "") + chr(ord("A") + last)


def _size(passage: Passage) -> int:
    return estimate_tokens(escape(passage.text)) + _TOKENS_PER_ID


def _latest(history: Sequence[Message], room: int) -> tuple[Message, ...]:
    """The last messages that fit. The last exchange stays, since a follow-up leans on it."""
    kept = 0
    for message in reversed(history):
        room -= estimate_tokens(message.content) + 10
        if room < 0 and kept >= 2:
            break
        kept += 1
    return tuple(history[-kept:])


def _groups(passages: Iterable[Passage], room: int) -> list[dict[str, Passage]]:
    groups: list[dict[str, Passage]] = [{}]
    left = room
    for passage in passages:
        for window in _windows(passage, room):
            # A context has one id, so two of its windows never share a call.
            name = str(window.context + 1)
            if _size(window) > left or name in groups[-1] or len(groups[-1]) == _MOST_PASSAGES:
                groups.append({})
                left = room
            groups[-1][name] = window
            left -= _size(window)
    return groups


def _windows(passage: Passage, room: int) -> Iterator[Passage]:
    """They overlap, so that a sentence on a border is whole in one of them."""
    text, start = passage.text, 0
    if _size(passage) <= room:
        yield passage
        return
    while True:
        length = min(4 * room, len(text) - start)
        while (size := _size(window := replace(passage, text=text[start : start + length]))) > room:
            length = length * room // (size + 1)
        yield window
        if start + length >= len(text):
            return
        start += math.ceil(length * (1 - _WINDOW_OVERLAP))

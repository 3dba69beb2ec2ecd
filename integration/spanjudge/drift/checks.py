"""Judging the anchors again, past the reply cache and within the daily cap."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from spanjudge.evaluation import Evaluator, Failed
from spanjudge.evaluation.runner import judge_turn
from spanjudge.evaluation.services import fresh_replies
from spanjudge.evaluation.usage import Usage
from spanjudge.stats.offsets import LEAST_ANCHORS
from spanjudge.store.observations import Scored, scores_of
from spanjudge.store.results import is_worth_retrying
from spanjudge.store.spending import Charge, current_charge

_PATIENCE_SECONDS = 300
"""An alert waits no longer for a slow judge."""


@dataclass
class Rejudged:
    version: str
    old: list[Scored] = field(default_factory=list)
    new: list[Scored] = field(default_factory=list)
    """The same anchors, with the scores that they got now."""
    usage: Usage = field(default_factory=Usage)
    asked: int = 0
    failed: int = 0
    refused: bool = False
    """The daily cap ran out."""

    @property
    def enough(self) -> bool:
        return len(self.new) >= LEAST_ANCHORS


async def rejudge(evaluator: Evaluator, anchors: Sequence[Scored], label: str) -> Rejudged:
    """Replies are kept under the label, so a worker that takes over does not pay twice."""
    result = Rejudged(evaluator.version, asked=len(anchors))
    queue = iter(anchors if len(anchors) >= LEAST_ANCHORS else ())

    async def work() -> None:
        for anchor in queue:
            if result.refused or result.failed >= len(result.new) + LEAST_ANCHORS:
                return  # calls that fail count against the cap too
            assert anchor.turn
            current_charge.set(Charge("", draw=None))
            judgement = await judge_turn(evaluator, anchor.turn)
            result.usage += judgement.usage
            gaps = list(filter(is_worth_retrying, judgement.outcomes.values()))
            result.failed += any(isinstance(gap, Failed) for gap in gaps)
            result.refused |= any(not isinstance(gap, Failed) for gap in gaps)
            if not gaps:
                result.old.append(anchor)
                result.new.append(replace(anchor, scores=scores_of(judgement)))

    with fresh_replies(label), suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            # Half of what the judge takes at a time, since live turns go on arriving.
            await asyncio.gather(*(work() for _ in range(max(evaluator.concurrency // 2, 1))))
    return result

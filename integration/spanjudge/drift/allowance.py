"""How much of the daily cap the checks of the anchors may take."""

import time
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from sqlalchemy import Connection

from spanjudge.evaluation import Evaluator
from spanjudge.evaluation.runner import estimate
from spanjudge.evaluation.usage import Usage
from spanjudge.settings import BudgetSettings
from spanjudge.stats.offsets import LEAST_ANCHORS
from spanjudge.store import watches
from spanjudge.store.observations import Key, Scored

CHECK_SHARE, VERSION_SHARE = 0.1, 0.2
"""Of the daily cap, for one check."""
_USEFUL, _LARGEST_SHARE = 30, 0.5
"""Fewer anchors show only a gross change in the judge, so this many may take a larger share."""
_ROUTINE_SHARE = 0.1
"""Of each day's cap, for all of an evaluator's routine checks."""
_DAY = 86_400


def cost_of(turns: Sequence[Scored], evaluator: Evaluator) -> Usage:
    return estimate((each.turn for each in turns if each.turn), evaluator)


def affordable(
    turns: Sequence[Scored], evaluator: Evaluator, cap: BudgetSettings, share: float = CHECK_SHARE
) -> list[Scored]:
    """The first of these turns, as many as one check may judge."""
    shares = [_share(total, cap) for total in accumulate(cost_of([t], evaluator) for t in turns)]
    useful = min(_USEFUL, bisect_right(shares, _LARGEST_SHARE))
    return list(turns[: max(bisect_right(shares, share), useful, LEAST_ANCHORS)])


def rest_between(connection: Connection, key: Key, cost: Usage, cap: BudgetSettings) -> float:
    """The seconds that the cap needs between this watch's routine checks."""
    lately = time.time() - 7 * _DAY
    others = sum(
        other != key and other.evaluator == key.evaluator and summary.scored_at > lately
        for other, summary in watches.summaries(connection).items()
        if summary.learned
    )
    return _DAY * _share(cost, cap) * (1 + others) / _ROUTINE_SHARE


def _share(usage: Usage, cap: BudgetSettings) -> float:
    return max(usage.calls / max(cap.max_calls, 1), usage.tokens / max(cap.max_tokens, 1))

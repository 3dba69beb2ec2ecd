"""What a label says, where that is beyond doubt."""

import re

from spanjudge.evaluation.interface import digest
from spanjudge.evaluation.metrics import NEEDS
from spanjudge.evaluation.turn import storable
from spanjudge.store.feedback import FEEDBACK
from spanjudge.store.labels import Kind, Label

_GOOD = "pass passed good correct faithful grounded factual relevant thumbs_up helpful"
_BAD = (
    "fail failed bad incorrect unfaithful ungrounded hallucinated irrelevant thumbs_down unhelpful"
)
_WORDS = dict.fromkeys(_GOOD.split(), True) | dict.fromkeys(_BAD.split(), False)
_YES_OR_NO = dict.fromkeys(["yes", "true", "positive"], True) | dict.fromkeys(
    ["no", "false", "negative"], False
)


def read_label(
    source: str,
    source_id: str,
    kind: Kind,
    name: str,
    *,
    time: float,
    author: str | None,
    value: float | None,
    category: str | None,
    comment: str | None,
) -> Label:
    """A bare number gives no verdict, since 1 may be the best of two or the worst of five."""
    # A person who corrects `faithfulness.local` in place has labelled faithfulness.
    metric = _plain(name.partition(".")[0])
    name = FEEDBACK if kind == "feedback" else metric if metric in NEEDS else storable(name)
    # Under an unknown name such as `toxic`, a yes may be bad.
    words = _WORDS | _YES_OR_NO if kind == "feedback" or name in NEEDS else _WORDS
    return Label(
        source,
        source_id,
        kind,
        name,
        time,
        author and digest(author),
        value,
        words.get(_plain(category or "")),
        category and storable(category),
        comment and storable(comment),
    )


def _plain(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", text.strip().lower())

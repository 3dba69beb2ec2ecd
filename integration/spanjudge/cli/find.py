"""`spanjudge find`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from datetime import datetime

from spanjudge.evaluation.diagnosis import Cause
from spanjudge.evaluation.errors import InputError, unknown
from spanjudge.evaluation.turn import storable
from spanjudge.settings import load_settings
from spanjudge.store import search
from spanjudge.store.database import open_existing

from .output import brief, emit, say

_MOST_WORDS = 50
_LONGEST_WORD = 1000


def find_turns(
    words: Sequence[str], cause_name: str | None, projects: Sequence[str], limit: int, as_json: bool
) -> None:
    if cause_name is not None and cause_name not in list(Cause):
        raise unknown("cause", cause_name, map(str, Cause))
    cause = Cause(cause_name) if cause_name else None
    words = [storable(word) for given in words for word in given.split()]
    if len(words) > _MOST_WORDS or any(len(word) > _LONGEST_WORD for word in words):
        raise InputError(f"Give at most {_MOST_WORDS} words of {_LONGEST_WORD:,} characters.")
    with closing(open_existing(load_settings())) as database, database.reading() as connection:
        if words:
            hits = search.by_words(connection, words, cause, projects, limit)
        elif cause:
            hits = search.by_cause(connection, cause, projects, limit)
        else:
            hits = search.worst(connection, projects, limit)
    if as_json:
        for hit in hits:
            emit(asdict(hit))
    elif hits:
        for hit in hits:
            _show(hit)
        say(f"\nNext: spanjudge explain {hits[0].trace_id}")
    elif words or cause:
        say("No turn matches.")
    else:
        say(f"No fault was found in the latest {search.RECENT:,} turns.")


def _show(hit: search.Hit) -> None:
    causes = ", ".join(f"{cause} ({name})" for name, cause in hit.causes.items()) or "not judged"
    say(f"{hit.trace_id}  {datetime.fromtimestamp(hit.time):%Y-%m-%d %H:%M}  {causes}", "cyan")
    say(f"    {'(The text is gone.)' if hit.question is None else brief(hit.question, 200)}")

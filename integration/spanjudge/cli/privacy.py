"""`spanjudge erase` and `spanjudge keep`."""

from collections.abc import Sequence
from contextlib import closing

from spanjudge.evaluation.errors import InputError
from spanjudge.settings import load_settings
from spanjudge.store import privacy
from spanjudge.store.database import open_existing

from .output import emit, say


def erase_text(user: str | None, trace_id: str | None, as_json: bool) -> None:
    if bool(user) == bool(trace_id):
        raise InputError("Name either --user or --trace.")
    with closing(open_existing(load_settings())) as database:
        traces = privacy.erase(database, user=user, trace_id=trace_id and trace_id.strip().lower())
    if as_json:
        emit({"erased_traces": traces})
    elif traces:
        say(f"Erased the text of {traces:,} traces. Phoenix has its own copy: delete it there too.")
    else:
        say("The store holds no text under that id.")


def keep_text(trace_ids: Sequence[str], kept: bool, as_json: bool) -> None:
    with closing(open_existing(load_settings())) as database, database.writing() as connection:
        for trace_id in trace_ids:
            if not privacy.keep(connection, [trace_id.strip().lower()], kept):
                raise InputError(f"The store has no turn with text in trace {trace_id}.")
    if as_json:
        emit({"traces": len(trace_ids), "kept": kept})
    else:
        say(f"The text of {len(trace_ids):,} traces {'is kept' if kept else 'can expire again'}.")

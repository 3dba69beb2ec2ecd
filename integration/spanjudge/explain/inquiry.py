"""From a reference to a judged trace: the store first, then the backends, then a judge."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache

from spanjudge.evaluation import Turn
from spanjudge.evaluation.errors import InputError, UnavailableError
from spanjudge.evaluation.extraction import SkippedTrace, extract_turns
from spanjudge.evaluation.registry import build_evaluators
from spanjudge.evaluation.results import Judgement
from spanjudge.evaluation.runner import check_affordable, estimate, run
from spanjudge.evaluation.services import RunBudget, Services
from spanjudge.evaluation.usage import Usage
from spanjudge.settings import Settings
from spanjudge.store import dossiers, inbox, timings, turns
from spanjudge.store.database import Database, store_exists
from spanjudge.store.dossiers import Dossier, Entry
from spanjudge.store.replies import StoredCache

from .account import Account, account_of
from .backends import Fetched, fetch, links
from .reference import Reference, parse

_WHOLE_ID = 32


def explain(
    settings: Settings, trace: str, evaluators: Sequence[str], tell: Callable[[str], None]
) -> Account:
    """`evaluators` judge the trace unless they have already. Without any, it is judged only if it
    has no scores, by those in the settings. `tell` hears of slow work before it starts.
    """
    reference = parse(trace)
    with ExitStack() as stack:
        store = cache(lambda: stack.enter_context(closing(Database(settings))))
        dossier = _stored(store(), reference.trace_id) if store_exists(settings) else None
        if dossier is None or _needs_spans(dossier, evaluators):
            dossier = _from_backends(settings, store, reference, dossier, evaluators)
        if due := [e for e in dossier.entries if e.turn and _is_due(e, evaluators)]:
            _judge(settings, store(), due, evaluators, tell)
    order = [*evaluators, *settings.evaluators]
    return account_of(dossier, order, links(settings, reference, dossier.trace_id))


def _stored(database: Database, start: str | None) -> Dossier | None:
    with database.reading() as connection:
        found = dossiers.ids_starting_with(connection, start) if start else []
        if len(found) > 1:
            raise InputError(f"Several trace ids start with {start}, such as {', '.join(found)}.")
        return dossiers.read(connection, found[0]) if found else None


def _needs_spans(dossier: Dossier, evaluators: Sequence[str]) -> bool:
    """Erased text is never brought back, and expired text only for a judge."""
    lacking = (entry.turn is None and _is_due(entry, evaluators) for entry in dossier.entries)
    return not dossier.erased and (not dossier.entries or any(lacking))


def _is_due(entry: Entry, evaluators: Sequence[str]) -> bool:
    return not entry.judged_by >= set(evaluators) if evaluators else not entry.judged_by


def _from_backends(
    settings: Settings,
    store: Callable[[], Database],
    reference: Reference,
    known: Dossier | None,
    evaluators: Sequence[str],
) -> Dossier:
    named = reference.trace_id or reference.span_id or ""
    if known:
        reference = replace(reference, trace_id=known.trace_id, span_id=None)
    elif len(named) < _WHOLE_ID and not (reference.span_id or reference.langfuse_url):
        raise InputError(
            f"No trace in this folder's store starts with {named}. "
            "Give the whole id or the URL, to look in the backends too."
        )
    try:
        fetched = asyncio.run(fetch(settings, reference))
    except UnavailableError as error:
        if known is None:
            raise UnavailableError(f"This folder's store has no such trace. {error}") from error
        fetched = None
    if fetched is not None:
        # A span id may lead to a trace that the store knows.
        known = known or _stored(store(), fetched.spans[0].trace_id)
        if known is None or _needs_spans(known, evaluators):
            return _take_in(settings, store(), fetched, known)
    if known is None:
        raise InputError(
            f"Neither this folder's store nor a backend has {named}. Check that the PHOENIX_* "
            "or LANGFUSE_* variables name the server that holds it."
        )
    return known


def _take_in(
    settings: Settings, database: Database, fetched: Fetched, known: Dossier | None
) -> Dossier:
    project, spans, trace_id = fetched.project, fetched.spans, fetched.spans[0].trace_id
    items = extract_turns(spans, settings.mapping)
    found = [item for item in items if isinstance(item, Turn)]
    # A trace that is still under way is left to the worker, which will see the rest of it.
    if found and inbox.has_root(spans) and not (known and known.open):
        with database.writing() as connection:
            if inbox.register(connection, project, {trace_id: spans}, keeps_spans=False):
                finding = turns.Finding(trace_id, project, items, False, spans)
                turns.restore_text(connection, turns.save(connection, [finding]))
            return dossiers.read(connection, trace_id)
    if known and known.entries:
        return known
    skip = None if found else next(item for item in items if isinstance(item, SkippedTrace))
    entries = [Entry(None, turn.origin.time.timestamp(), turn) for turn in found if turn.origin]
    return Dossier(trace_id, project, timings.steps_of(spans), entries, skip)


def _judge(
    settings: Settings,
    database: Database,
    due: Sequence[Entry],
    named: Sequence[str],
    tell: Callable[[str], None],
) -> None:
    cap = settings.budget
    services = Services(StoredCache(database), RunBudget(cap.max_calls, cap.max_tokens))
    built = build_evaluators(
        named or settings.evaluators, settings.metrics, services, settings.evaluator
    )
    work = [(each, [e for e in due if each.name not in e.judged_by]) for each in built]
    costs = (estimate(_turns(entries), evaluator) for evaluator, entries in work)
    check_affordable(sum(costs, Usage()), cap.max_calls, cap.max_tokens)
    for evaluator, entries in work:
        if not entries:
            continue
        tell(f"Judging with {evaluator.name}…")
        done: dict[int, Judgement] = {}
        asyncio.run(run(_turns(entries), [evaluator], done.__setitem__))
        with database.writing() as connection:
            for index, judgement in done.items():
                entries[index].judgements[evaluator.name] = judgement
                dossiers.record_on_the_spot(connection, entries[index], evaluator.kind, judgement)


def _turns(entries: Sequence[Entry]) -> list[Turn]:
    return [entry.turn for entry in entries if entry.turn]

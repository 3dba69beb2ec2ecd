"""The small edits that turn a sentence of the contexts into a false one with the same words."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from .calibration import Signals
from .words import names, numbers, stems

_NEGATIONS = frozenset({"not", "no", "never", "neither", "nor", "none", "without", "avoid"})
_LONGEST_EDIT = 4


def edit_signals(statement: str, source: Sequence[str]) -> Signals:
    """How much of a statement is copied from a passage, and what was changed within the copy."""
    written = stems(statement)
    quantities, named = numbers(statement), names(statement)
    steps = SequenceMatcher(None, written, source, autojunk=False).get_opcodes()
    copied = sum(end - start for kind, start, end, _, _ in steps if kind == "equal")
    negation = number_added = number_dropped = name = False
    for position, (kind, start, end, source_start, source_end) in enumerate(steps):
        if kind == "equal":
            continue
        # At either end of the statement, only the passage's adjoining words were replaced.
        if position == 0:
            source_start = max(source_start, source_end - (end - start))
        elif position == len(steps) - 1:
            source_end = min(source_end, source_start + (end - start))
        new, old = set(written[start:end]), set(source[source_start:source_end])
        if max(end - start, source_end - source_start) <= _LONGEST_EDIT:
            negation |= _negates(written, start, end) != _negates(source, source_start, source_end)
            number_added |= bool(new.difference(source) & quantities)
            number_dropped |= any(each[:1].isdigit() for each in old - new)
            name |= bool(new.difference(source) & named) and bool(old.difference(written))
    share = copied / max(len(written), 1)
    return {
        "copied": share,
        "negation_flipped": share * negation,
        "number_swapped": share * (number_added and number_dropped),
        "name_swapped": share * name,
    }


def is_negated(listed: Sequence[str]) -> bool:
    return _negates(listed, 0, len(listed))


def _negates(listed: Sequence[str], start: int, end: int) -> bool:
    return any(
        listed[at] in _NEGATIONS and not {"onli", "just"} & set(listed[at + 1 : at + 2])
        for at in range(start, end)
    )

"""Errors that a user can act on. The command line maps each to an exit status."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, an argument or a setting is wrong. The message names the cause."""


class UnavailableError(RuntimeError):
    """The job cannot be done now: a service is down, or something must be installed."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a mistyped name, with the nearest right one."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
    return InputError(f"Unknown {what} {name!r}. {hint}")


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional library into the line that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnavailableError(
            f"{purpose} needs the package {error.name!r}. "
            f"From the spanjudge folder run: pip install '.[{extra}]'"
        ) from error

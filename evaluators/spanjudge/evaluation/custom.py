"""A user's own evaluator, from a decorated function."""

import asyncio
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, get_type_hints, overload

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from .errors import InputError, unknown
from .interface import Evaluator, digest
from .metrics import REDACTED
from .outcomes import Failed, Outcome, Score, Skipped
from .services import Services
from .turn import Turn

_HIDDEN = Skipped("The app's tracing hides the turn's text.", "redacted")


@dataclass(frozen=True)
class CustomEvaluator:
    """What `@evaluator` returns. Pass it on as it is, or call it with options first."""

    function: Callable[..., Any]
    name: str
    metrics: tuple[str, ...]
    version: str
    kind: Literal["LLM", "CODE"]

    def __call__(
        self,
        *,
        metrics: tuple[str, ...] | None = None,
        services: Services | None = None,
        **options: Any,
    ) -> Evaluator:
        for metric in metrics or ():
            if metric not in self.metrics:
                raise unknown(f"metric of {self.name}", metric, self.metrics)
        options = self._checked(options)
        try:
            arguments = inspect.signature(self.function).bind(None, **options)
        except TypeError as error:
            raise InputError(f"Evaluator {self.name!r}: {error}") from error
        arguments.apply_defaults()

        async def judge(turn: Turn, wanted: tuple[str, ...]) -> Mapping[str, Outcome]:
            if REDACTED in (turn.question, turn.answer, *(each.text for each in turn.contexts)):
                return dict.fromkeys(wanted, _HIDDEN)
            if inspect.iscoroutinefunction(self.function):
                returned = self.function(turn, **options)
            else:  # in a thread, since it may block
                returned = await asyncio.to_thread(self.function, turn, **options)
            if inspect.isawaitable(returned):
                returned = await returned
            if isinstance(returned, Mapping):
                return {metric: _as_outcome(value) for metric, value in returned.items()}
            if len(self.metrics) > 1 and not isinstance(returned, Skipped | Failed):
                raise TypeError("An evaluator of several metrics must return a dict of them")
            return dict.fromkeys(wanted, _as_outcome(returned))

        settings = _stable(arguments.arguments)
        version = digest(self.name, self.version, _source(self.function), settings)
        return Evaluator(self.name, version, metrics or self.metrics, judge, kind=self.kind)

    def _checked(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """A wrong option stops the run at once, where it would else fail on every turn."""
        _, *parameters = inspect.signature(self.function).parameters.values()
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            names = [parameter.name for parameter in parameters]
            for name in options.keys() - set(names):
                raise unknown(f"option of {self.name}", name, [*names, "threshold"])
        checked = dict(options)
        for name, value in options.items():
            # Without a type that pydantic knows, the value goes in as it is.
            with suppress(KeyError, NameError, PydanticUserError):
                hint = get_type_hints(self.function, include_extras=True)[name]
                try:
                    checked[name] = TypeAdapter(hint).validate_python(value)
                except ValidationError as error:
                    fault = error.errors()[0]["msg"].replace("valid tuple", "list")
                    raise InputError(f"Option {name} of {self.name}: {fault}.") from None
        return checked


@overload
def evaluator(function: Callable[..., Any], /) -> CustomEvaluator: ...
@overload
def evaluator(
    *,
    name: str | None = None,
    metrics: str | Sequence[str] = (),
    version: str = "",
    kind: Literal["LLM", "CODE"] = "CODE",
) -> Callable[[Callable[..., Any]], CustomEvaluator]: ...
def evaluator(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    metrics: str | Sequence[str] = (),
    version: str = "",
    kind: Literal["LLM", "CODE"] = "CODE",
) -> CustomEvaluator | Callable[[Callable[..., Any]], CustomEvaluator]:
    """Make an evaluator of a function, sync or async, that takes a turn and keyword options.

    It returns a number from 0 to 1, a boolean, a `Score`, `Skipped` or `Failed`, or a dict of
    those by metric. Its source and options make the version; change `version` when something
    that it calls changes.
    """

    def decorate(function: Callable[..., Any]) -> CustomEvaluator:
        own_name = name or function.__name__
        if not inspect.signature(function).parameters:
            raise InputError(f"The evaluator {own_name!r} must take a turn.")
        names = (metrics,) if isinstance(metrics, str) else tuple(metrics)
        return CustomEvaluator(function, own_name, names or (own_name,), version, kind)

    return decorate(function) if function else decorate


def _as_outcome(value: Any) -> Outcome:
    if isinstance(value, Outcome):
        return value
    try:
        return Score(value)
    except (TypeError, ValueError):
        return Failed(f"The evaluator returned {value!r:.80}, not a number from 0 to 1.")


def _stable(value: Any) -> Any:
    """The same in every process, which a set's order and an object's address are not."""
    if isinstance(value, Mapping):
        return {str(key): _stable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_stable, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_stable, value), key=repr)
    if isinstance(value, re.Pattern):  # its repr is cut short
        return [value.pattern, value.flags]
    return value if isinstance(value, str) else re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _source(function: Callable[..., Any]) -> object:
    try:
        return inspect.getsource(function)
    except OSError:  # typed at a prompt
        code = function.__code__
        constants = [each for each in code.co_consts if not inspect.iscode(each)]
        return _stable([code.co_code, constants, code.co_names])

"""A user's own evaluator, from a decorated function."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, overload

from .errors import InputError, unknown
from .interface import Evaluator, digest
from .outcomes import Failed, Outcome, Score, Skipped
from .services import Services
from .turn import Turn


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
        try:
            arguments = inspect.signature(self.function).bind(None, **options)
        except TypeError as error:
            raise InputError(f"Evaluator {self.name!r}: {error}") from error
        arguments.apply_defaults()

        async def judge(turn: Turn, wanted: tuple[str, ...]) -> Mapping[str, Outcome]:
            if inspect.iscoroutinefunction(self.function):
                returned = await self.function(turn, **options)
            else:  # in a thread, since it may block
                returned = await asyncio.to_thread(self.function, turn, **options)
            if isinstance(returned, Mapping):
                return {metric: _as_outcome(value) for metric, value in returned.items()}
            if len(self.metrics) > 1 and not isinstance(returned, Skipped | Failed):
                raise TypeError("An evaluator of several metrics must return a dict of them")
            return dict.fromkeys(wanted, _as_outcome(returned))

        version = digest(self.name, self.version, _source(self.function), arguments.arguments)
        return Evaluator(self.name, version, metrics or self.metrics, judge, kind=self.kind)


@overload
def evaluator(function: Callable[..., Any], /) -> CustomEvaluator: ...
@overload
def evaluator(
    *,
    name: str | None = None,
    metrics: tuple[str, ...] = (),
    version: str = "",
    kind: Literal["LLM", "CODE"] = "CODE",
) -> Callable[[Callable[..., Any]], CustomEvaluator]: ...
def evaluator(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    metrics: tuple[str, ...] = (),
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
        return CustomEvaluator(function, own_name, tuple(metrics) or (own_name,), version, kind)

    return decorate(function) if function else decorate


def _as_outcome(value: Any) -> Outcome:
    if isinstance(value, Outcome):
        return value
    try:
        return Score(value)
    except (TypeError, ValueError):
        return Failed(f"The evaluator returned {value!r:.80}, not a number from 0 to 1.")


def _source(function: Callable[..., Any]) -> object:
    try:
        return inspect.getsource(function)
    except OSError:  # typed at a prompt
        code = function.__code__
        return code.co_code, [c for c in code.co_consts if not inspect.iscode(c)], code.co_names

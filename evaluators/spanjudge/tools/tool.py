"""What an adapter tells the common parts about its library."""

import importlib
import inspect
import os
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from spanjudge.evaluation.errors import InputError, needs_extra, unknown
from spanjudge.evaluation.metrics import Need
from spanjudge.evaluation.outcomes import Score
from spanjudge.evaluation.turn import Turn

from .exchange import Exchange

Options = Mapping[str, Any]
Measure = Callable[[str, Turn, Options, Exchange], Awaitable[Score]]
"""Runs the library's metric of this name, on a new metric object. It may raise."""


@dataclass(frozen=True)
class ToolMetric:
    cls: str
    """The name of its class in the library."""
    needs: tuple[Need, ...]
    embeds: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Tool:
    title: str
    package: str
    """The name of its distribution, and of our extra that installs it."""
    bridge: str
    """The one module that imports the library. It has a `measure` function."""
    metrics: Mapping[str, ToolMetric]
    refused: Mapping[str, str] = field(default_factory=dict)
    """Metrics that no turn can feed, each with the end of a sentence that says why."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """The switches that turn off its telemetry and its other side effects."""

    def version(self) -> str:
        with needs_extra(self.package, self.title):
            return version(self.package)

    def load(self) -> Measure:
        """Import the library. The first time, this blocks for seconds."""
        # They stay set, because the libraries read some of them again on every call.
        os.environ.update(self.environment)
        with needs_extra(self.package, self.title):
            measure: Measure = importlib.import_module(self.bridge).measure
        return measure

    def check_metric(self, name: str) -> None:
        if name in self.refused:
            raise InputError(f"{self.title} cannot score {name!r} here: {self.refused[name]}.")
        if name not in self.metrics:
            raise unknown(f"{self.title} metric", name, self.metrics)


def parameters(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    found = inspect.signature(function).parameters.items()
    return {name: each for name, each in found if each.kind is not each.VAR_KEYWORD}


def check_options(
    metric: str, given: Options, offered: Mapping[str, inspect.Parameter], ours: Collection[str]
) -> None:
    """Hold the user's options against a library's signature, less the arguments that we fill."""
    theirs = {name: each for name, each in offered.items() if name not in ours and name[0] != "_"}
    for name in given.keys() - theirs.keys():
        if not theirs:
            raise InputError(f"The metric {metric} takes no options, but got {name!r}.")
        raise unknown(f"option of {metric}", name, theirs)
    for name, each in theirs.items():
        if each.default is each.empty and name not in given:
            raise InputError(
                f"The metric {metric} needs the option metric_options.{metric}.{name}."
            )

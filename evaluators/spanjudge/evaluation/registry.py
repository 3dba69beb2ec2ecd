"""From a name such as `local` or `llm:gpt-4o` to an evaluator.

A factory takes `metrics` (None for its default), `services` and its own keyword options, of which
`model` receives the part after the colon. It must be quick: loading belongs in `Evaluator.start`.
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import entry_points
from typing import Any

from .custom import CustomEvaluator
from .errors import InputError, needs_extra, unknown
from .interface import Evaluator, digest
from .services import Services

Factory = Callable[..., Evaluator]
EvaluatorSpec = str | Evaluator | CustomEvaluator
Definitions = Mapping[str, Mapping[str, Any]]
"""Named evaluators, as in the settings: `use` holds the spec, and the other keys its options."""

ENTRY_POINT_GROUP = "spanjudge.evaluators"

# tool: (factory, the extra that it needs)
_BUILT_IN = {
    "local": ("spanjudge.judges.local:local", "local"),
    "llm": ("spanjudge.judges.llm:llm", "llm"),
    "cascade": ("spanjudge.judges.cascade:cascade", "llm,local"),
    "ragas": ("spanjudge.tools.ragas:ragas", "ragas"),
    "deepeval": ("spanjudge.tools.deepeval:deepeval", "deepeval"),
}


def build_evaluators(
    specs: Iterable[EvaluatorSpec],
    metrics: Sequence[str] | None = None,
    services: Services | None = None,
    definitions: Definitions | None = None,
) -> list[Evaluator]:
    """Build each evaluator once. All share one cache and one budget."""
    services = services or Services()
    wanted = tuple(dict.fromkeys(metrics)) if metrics else None
    built: dict[str, Evaluator] = {}
    for spec in dict.fromkeys(specs):
        evaluator = _build(spec, wanted, services, definitions or {})
        if built.setdefault(evaluator.name, evaluator) is not evaluator:
            raise InputError(f"Two evaluators are named {evaluator.name!r}. Rename one.")
    return list(built.values())


def _build(
    spec: EvaluatorSpec,
    metrics: tuple[str, ...] | None,
    services: Services,
    definitions: Definitions,
) -> Evaluator:
    if isinstance(spec, Evaluator):
        return spec
    if isinstance(spec, CustomEvaluator):
        return spec()
    options = dict(definitions.get(spec, {}))
    use = options.pop("use", spec)
    threshold = options.pop("threshold", None)
    own_metrics = tuple(options.pop("metrics", ())) or None
    factory, model = _find(use, definitions)
    if model:
        options["model"] = model
    if isinstance(factory, CustomEvaluator):
        # -m chooses among the standard metrics; a custom evaluator brings its own.
        evaluator = factory(metrics=own_metrics, **options)
    else:
        _check_options(spec, factory, options)
        evaluator = factory(metrics=metrics or own_metrics, services=services, **options)
    if threshold is not None:
        if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
            raise InputError(f"The threshold of {spec!r} must lie between 0 and 1.")
        version = digest(evaluator.version, threshold)
        evaluator = replace(evaluator, threshold=threshold, version=version)
    keeps_own_name = isinstance(factory, CustomEvaluator) and spec not in definitions
    return evaluator if keeps_own_name else replace(evaluator, name=spec)


def _find(use: str, definitions: Definitions) -> tuple[Factory, str]:
    tool, _, model = use.partition(":")
    if tool in _BUILT_IN:
        path, extra = _BUILT_IN[tool]
        with needs_extra(extra, f"Evaluator {use!r}"):
            return pkgutil.resolve_name(path), model
    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if tool in plugins.names:
        return plugins[tool].load(), model
    if model:
        try:
            found = pkgutil.resolve_name(use)
        except (ImportError, AttributeError, ValueError) as error:
            if "." in tool or isinstance(error, AttributeError) or _lacks_other(error, tool):
                raise InputError(f"Cannot load the evaluator {use!r}: {error}") from error
        else:
            if not isinstance(found, CustomEvaluator):
                raise InputError(f"{use!r} is not an evaluator. Decorate it with @evaluator.")
            return found, ""
    raise unknown("evaluator", tool, [*_BUILT_IN, *plugins.names, *definitions])


def _lacks_other(error: Exception, module: str) -> bool:
    """True when the module exists and one of its own imports failed."""
    return isinstance(error, ImportError) and error.name != module


def _check_options(spec: str, factory: Factory, options: Mapping[str, Any]) -> None:
    parameters = inspect.signature(factory).parameters
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return  # such a factory checks its own
    for option in options.keys() - parameters.keys():
        raise unknown(f"option of {spec}", option, parameters.keys() - {"services"})

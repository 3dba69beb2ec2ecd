"""From a name such as `local` or `llm:gpt-4o` to an evaluator.

A factory takes `metrics` (None for its default), `services` and its own keyword options, of which
`model` receives the part after the colon. It must be quick: loading belongs in `Evaluator.start`.
"""

import inspect
import pkgutil
import re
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
    "pairwise": ("spanjudge.judges.llm:pairwise", "llm"),
    "keyword_coverage": ("spanjudge.judges.rules:keyword_coverage", "cli"),
    "citation_validity": ("spanjudge.judges.rules:citation_validity", "cli"),
    "retrievals": ("spanjudge.judges.rules:retrievals", "cli"),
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
    use, options = _definition(spec, definitions)
    threshold = options.pop("threshold", None)
    own_metrics = _names(spec, options.pop("metrics", ())) or None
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
        if type(threshold) not in (int, float) or not 0 <= threshold <= 1:
            raise InputError(f"The threshold of {spec!r} must lie between 0 and 1.")
        version = digest(evaluator.version, threshold)
        evaluator = replace(evaluator, threshold=threshold, version=version)
    keeps_own_name = isinstance(factory, CustomEvaluator) and spec not in definitions
    return evaluator if keeps_own_name else replace(evaluator, name=spec)


def _definition(spec: str, definitions: Definitions) -> tuple[str, dict[str, Any]]:
    """The options under `llm` hold for every `llm:MODEL`, below that evaluator's own."""
    own = dict(definitions.get(spec, {}))
    use = own.pop("use", spec)
    if not isinstance(use, str):
        raise InputError(f"The option use of {spec!r} must be a name, such as 'llm:gpt-4.1-mini'.")
    if "services" in own:
        raise InputError(f"{spec!r} has no option 'services'.")
    tool, _, model = use.partition(":")
    shared = definitions.get(tool, {}) if model else {}
    return use, own if "use" in shared else {**shared, **own}


def _names(spec: str, metrics: Any) -> tuple[str, ...]:
    names = [metrics] if isinstance(metrics, str) else metrics
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"The metrics of {spec!r} must be a list of names.")
    return tuple(dict.fromkeys(names))


def _find(use: str, definitions: Definitions) -> tuple[Factory, str]:
    tool, _, model = use.partition(":")
    if tool in _BUILT_IN:
        path, extra = _BUILT_IN[tool]
        with needs_extra(extra, f"Evaluator {use!r}"):
            return pkgutil.resolve_name(path), model
    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if tool in plugins.names:
        try:
            return plugins[tool].load(), model
        except Exception as error:
            raise _cannot_load(use, error) from error
    if tool.endswith(".py"):
        raise InputError(f"Name the module, not its file, in {use!r}: as in checks:is_polite.")
    if model and all(part.isidentifier() for part in re.split("[.:]", use)):
        try:
            found = pkgutil.resolve_name(use)
        except Exception as error:  # the user's module may raise anything
            if "." in tool or not _is_no_module(error, tool):
                raise _cannot_load(use, error) from error
        else:
            if not isinstance(found, CustomEvaluator):
                raise InputError(f"{use!r} is not an evaluator. Decorate it with @evaluator.")
            return found, ""
    raise unknown("evaluator", tool, [*_BUILT_IN, *plugins.names, *definitions])


def _is_no_module(error: Exception, module: str) -> bool:
    """False when the module exists and something in it failed."""
    return isinstance(error, ModuleNotFoundError) and error.name == module


def _cannot_load(use: str, error: Exception) -> InputError:
    return InputError(f"Cannot load the evaluator {use!r}: {type(error).__name__}: {error}")


def _check_options(spec: str, factory: Factory, options: Mapping[str, Any]) -> None:
    parameters = inspect.signature(factory).parameters
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return  # such a factory checks its own
    for option in options.keys() - parameters.keys():
        raise unknown(f"option of {spec}", option, parameters.keys() - {"services"})

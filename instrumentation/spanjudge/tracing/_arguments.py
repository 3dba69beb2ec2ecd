"""Find a step's inputs among the arguments of a call to a decorated function."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from spanjudge.tracing._content import field
from spanjudge.tracing._log import failed

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class ArgumentReader:
    """Does at decoration whatever need not be done on each call."""

    def __init__(
        self,
        function: Callable[..., Any],
        given: Mapping[str, Any],
        names: Mapping[str, tuple[str, ...]],
    ) -> None:
        parameters = _parameters(function).values()
        self._positional = [each.name for each in parameters if each.kind in _POSITIONAL]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._fixed = {name: value for name, value in given.items() if value is not None}
        self._pickers = {
            name: (pick, list(_parameters(pick)))
            for name, pick in self._fixed.items()
            if callable(pick) and name != "result"
        }
        known = {each.name for each in parameters}
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        for name, (_, wanted) in self._pickers.items():
            del self._fixed[name]
            if not takes_any and (unknown := set(wanted) - known):
                raise TypeError(f"{function!r} has no parameter {min(unknown)!r} to pick from")
        self._sought = {name: group for name, group in names.items() if given.get(name) is None}
        self._names = {
            name: [each for each in candidates if takes_any or each in known]
            for name, candidates in self._sought.items()
        }
        self._claimed = {"self", "cls", *(each for group in names.values() for each in group)}

    def read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        inputs = dict(self._fixed)
        try:
            passed = dict(zip(self._positional, args, strict=False)) | kwargs
            values = self._defaults | passed
            for name, candidates in self._names.items():
                for candidate in candidates:
                    if values.get(candidate) is not None:
                        inputs[name] = values[candidate]
                        break
            if "subject" in self._names and "subject" not in inputs:
                rest = [value for name, value in passed.items() if name not in self._claimed]
                inputs = self._guess([*rest, *args[len(self._positional) :]]) | inputs
            elif "docs" in self._names and "docs" not in inputs:
                inputs["docs"] = _first(passed.values(), list)
            for name, (pick, wanted) in self._pickers.items():
                inputs[name] = pick(*[values.get(each) for each in wanted])
        except Exception:
            failed("reading a decorated function's arguments")
        return inputs

    def _guess(self, values: list[Any]) -> dict[str, Any]:
        """No parameter has a telling name: look in a request body, then go by type."""
        for value in values:
            # A web framework's request is a mapping too, but of headers and the like.
            is_body = isinstance(value, dict) or not isinstance(value, str | Mapping)
            if is_body and isinstance(field(value, *self._sought["subject"]), str | list):
                return {name: field(value, *names) for name, names in self._sought.items()}
        texts = [value for value in values if isinstance(value, str)]
        listed = _first(values, list)
        # Of several strings, the wrong one might be a key. Better no question than that.
        subject = texts[0] if len(texts) == 1 else None
        if "docs" in self._names:
            return {"subject": subject, "docs": listed}
        return {"subject": subject if texts else listed}


def _first(values: Any, kind: type) -> Any:
    return next((value for value in values if isinstance(value, kind)), None)


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        # Some functions written in C have no signature.
        return {}

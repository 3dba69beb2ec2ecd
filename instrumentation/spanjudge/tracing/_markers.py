"""The four marks that an app puts on its code. Each is a `with` block or a decorator.

On a decorator, an input can be a function that picks it: its parameters are named after those of
the decorated function. `result` maps what that returns or yields to the answer or the documents.
"""

from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

from spanjudge.tracing._kinds import Generation, Request, Rerank, Retrieval
from spanjudge.tracing._steps import Function, Step

Reader = Callable[[Any], Any] | None
Arguments = ParamSpec("Arguments")
Kind = TypeVar("Kind", bound=Step, covariant=True)


class _Marker(Protocol[Arguments, Kind]):
    @overload
    def __call__(self, function: Function, /) -> Function: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Kind: ...


def _marker(function: Callable[Arguments, Kind]) -> _Marker[Arguments, Kind]:
    """Tell type checkers that, used as a bare decorator, a mark keeps the function's type."""
    return cast(_Marker[Arguments, Kind], function)


def _mark(kind: type[Kind], first: Any, subject: Any, name: str | None, **inputs: Any) -> Kind:
    if callable(first) or isinstance(first, classmethod):
        return cast(Kind, kind({"subject": subject, **inputs}, name)(cast(Any, first)))
    return kind({"subject": subject if first is None else first, **inputs}, name)


@_marker
def request(
    subject: object = None,
    /,
    *,
    question: object = None,
    session: object = None,
    user: object = None,
    tags: object = None,
    history: object = None,
    name: str | None = None,
    result: Reader = None,
) -> Request:
    """Mark one question and its answer. Session, user and tags reach every span inside."""
    shared = {"session": session, "user": user, "tags": tags}
    return _mark(Request, subject, question, name, history=history, result=result, **shared)


@_marker
def retrieval(
    subject: object = None,
    /,
    *,
    query: object = None,
    name: str | None = None,
    result: Reader = None,
) -> Retrieval:
    """Mark a search for documents."""
    return _mark(Retrieval, subject, query, name, result=result)


@_marker
def rerank(
    subject: object = None,
    /,
    docs: object = None,
    *,
    query: object = None,
    model: object = None,
    name: str | None = None,
    result: Reader = None,
) -> Rerank:
    """Mark the reordering or filtering of documents."""
    return _mark(Rerank, subject, query, name, docs=docs, model=model, result=result)


@_marker
def generation(
    subject: object = None,
    /,
    *,
    prompt: object = None,
    model: object = None,
    name: str | None = None,
    result: Reader = None,
) -> Generation:
    """Mark a call to a model, given its messages or its prompt."""
    return _mark(Generation, subject, prompt, name, model=model, result=result)

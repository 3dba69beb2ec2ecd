"""The four marks that an app puts on its code. Each is a `with` block or a decorator.

On a decorator, an input can be a function that picks it: its parameters are named after those of
the decorated function. `result` maps what that returns or yields to the answer or the documents.
"""

from collections.abc import Callable
from typing import Any, overload

from spanjudge.tracing._kinds import Generation, Request, Rerank, Retrieval
from spanjudge.tracing._steps import Function, Step

Reader = Callable[[Any], Any] | None


def _mark(kind: type[Step], first: Any, subject: Any, name: str | None, **inputs: Any) -> Any:
    if callable(first) or isinstance(first, classmethod):
        return kind({"subject": subject, **inputs}, name)(first)
    return kind({"subject": subject if first is None else first, **inputs}, name)


@overload
def request(function: Function, /) -> Function: ...  # type: ignore[overload-overlap]
@overload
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
) -> Request: ...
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
) -> Any:
    """Mark one question and its answer. Session, user and tags reach every span inside."""
    shared = {"session": session, "user": user, "tags": tags}
    return _mark(Request, subject, question, name, history=history, result=result, **shared)


@overload
def retrieval(function: Function, /) -> Function: ...  # type: ignore[overload-overlap]
@overload
def retrieval(
    subject: object = None,
    /,
    *,
    query: object = None,
    name: str | None = None,
    result: Reader = None,
) -> Retrieval: ...
def retrieval(
    subject: object = None,
    /,
    *,
    query: object = None,
    name: str | None = None,
    result: Reader = None,
) -> Any:
    """Mark a search for documents."""
    return _mark(Retrieval, subject, query, name, result=result)


@overload
def rerank(function: Function, /) -> Function: ...  # type: ignore[overload-overlap]
@overload
def rerank(
    subject: object = None,
    /,
    docs: object = None,
    *,
    query: object = None,
    model: object = None,
    name: str | None = None,
    result: Reader = None,
) -> Rerank: ...
def rerank(
    subject: object = None,
    /,
    docs: object = None,
    *,
    query: object = None,
    model: object = None,
    name: str | None = None,
    result: Reader = None,
) -> Any:
    """Mark the reordering or filtering of documents."""
    return _mark(Rerank, subject, query, name, docs=docs, model=model, result=result)


@overload
def generation(function: Function, /) -> Function: ...  # type: ignore[overload-overlap]
@overload
def generation(
    subject: object = None,
    /,
    *,
    prompt: object = None,
    model: object = None,
    name: str | None = None,
    result: Reader = None,
) -> Generation: ...
def generation(
    subject: object = None,
    /,
    *,
    prompt: object = None,
    model: object = None,
    name: str | None = None,
    result: Reader = None,
) -> Any:
    """Mark a call to a model, given its messages or its prompt."""
    return _mark(Generation, subject, prompt, name, model=model, result=result)

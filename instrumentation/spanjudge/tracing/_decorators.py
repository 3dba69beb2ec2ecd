"""Run a function as a step, keeping its signature and its kind: sync, async or streaming."""

import functools
import inspect
import sys
import weakref
from collections.abc import AsyncIterable, Awaitable, Callable, Generator, Iterable, Iterator
from types import AsyncGeneratorType, CoroutineType
from typing import Any

from opentelemetry import context

from spanjudge.tracing._arguments import ArgumentReader
from spanjudge.tracing._steps import Step


class _Run:
    """A started step. Inside `with`, its context is current; outside, the caller's is untouched.

    A stream enters anew for each item, since its reader may change thread or task between items.
    """

    __slots__ = ("_caller", "_context", "step")

    def __init__(self, step: Step) -> None:
        self.step = step
        self._context = step._start()

    def __enter__(self) -> None:
        self._caller = context.get_current()
        context.attach(self._context)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._context = context.get_current()
        # The collector closes an unfinished coroutine in whatever context it happens to run.
        if not isinstance(error, GeneratorExit) or self.step._encloses_current():
            context.attach(self._caller)
        if error is not None:
            self.step._end(error)


def decorate(function: Any, kind: type[Step], given: dict[str, Any], name: str | None) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__, kind, given, name))
    reader = ArgumentReader(function, given, kind.parameters)
    name = name or getattr(function, "__name__", None)

    def start(*args: Any, **kwargs: Any) -> tuple[_Run, Any]:
        run = _Run(kind(reader.read(args, kwargs), name))
        with run:
            return run, function(*args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        return _conclude(*start(*args, **kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await _await(*start(*args, **kwargs))

    wrapper: Callable[..., Any] = call
    if inspect.isasyncgenfunction(function):
        wrapper = _async_stream(start)
    elif inspect.isgeneratorfunction(function):
        wrapper = _stream(start)
    elif inspect.iscoroutinefunction(function):
        wrapper = call_async
    return functools.wraps(function)(wrapper)


async def _await(run: _Run, pending: Awaitable[Any]) -> Any:
    with run:
        result = await pending
    return _conclude(run, result)


def _conclude(run: _Run, result: Any) -> Any:
    """End the step, unless the result is work still to be done."""
    # Not isinstance, which runs a proxy's own code, and that may raise.
    step, kind = run.step, type(result)
    if issubclass(kind, str | list) or step.trace_id is None:
        pass
    elif kind is CoroutineType:
        return _ends(step, _await(run, result))
    elif kind is AsyncGeneratorType:
        return _ends(step, _async_stream(lambda: (run, result))())
    # Other iterators, such as a client's stream or a cursor, have methods that the app may need.
    elif issubclass(kind, Iterator) and kind.__module__ in ("builtins", "itertools"):
        return _ends(step, _stream(lambda: (run, result))())
    # Starlette's StreamingResponse.
    elif isinstance(body := inspect.getattr_static(result, "body_iterator", 0), AsyncIterable):
        result.body_iterator = _ends(step, _async_stream(lambda: (run, body))())
        return result
    step._take(result, streamed=False)
    step._end()
    return result


def _ends(step: Step, work: Any) -> Any:
    # Work that is dropped before its first item never runs the code that would end the step.
    weakref.finalize(work, step._end, GeneratorExit())
    return work


def _stream(start: Callable[..., tuple[_Run, Iterable[Any]]]) -> Callable[..., Any]:
    def stream(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        run, items = start(*args, **kwargs)
        source: Any = items if isinstance(items, Generator) else (item for item in items)
        resume, sent = source.send, None
        while True:
            with run:
                try:
                    item = resume(sent)
                except StopIteration as stop:
                    run.step._end()
                    return stop.value
            run.step._take(item, streamed=True)
            try:
                resume, sent = source.send, (yield item)
            except GeneratorExit as closed:
                with run:
                    source.close()
                run.step._end(closed)
                raise
            except BaseException as thrown:
                resume, sent = source.throw, thrown

    return stream


def _async_stream(start: Callable[..., tuple[_Run, AsyncIterable[Any]]]) -> Callable[..., Any]:
    async def stream(*args: Any, **kwargs: Any) -> Any:
        run, items = start(*args, **kwargs)
        source: Any = items if isinstance(items, AsyncGeneratorType) else (x async for x in items)
        # We close the source. If the event loop knew of it, it would do so too, at the same time.
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, lambda _: None)
        pending = source.asend(None)
        sys.set_asyncgen_hooks(*hooks)
        while True:
            with run:
                try:
                    item = await pending
                except StopAsyncIteration:
                    run.step._end()
                    return
            run.step._take(item, streamed=True)
            try:
                pending = source.asend((yield item))
            except GeneratorExit as closed:
                with run:
                    await source.aclose()
                run.step._end(closed)
                raise
            except BaseException as thrown:
                pending = source.athrow(thrown)

    return stream

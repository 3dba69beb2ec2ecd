"""A step of a RAG request: one span, from its start to however it ends."""

from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, ClassVar, Self, TypeVar, cast

from openinference.instrumentation.context_attributes import CONTEXT_ATTRIBUTES
from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Status, StatusCode

from spanjudge.tracing import _keys as keys
from spanjudge.tracing._log import failed
from spanjudge.tracing._providers import put_attributes
from spanjudge.tracing._setup import active

Function = TypeVar("Function", bound=Callable[..., Any])

_OK = Status(StatusCode.OK)


def current_trace_id() -> str | None:
    """The id of the trace being recorded, as `feedback` takes it. None outside a trace."""
    return _trace_id(trace.get_current_span())


def _trace_id(span: trace.Span) -> str | None:
    ids = span.get_span_context()
    return trace.format_trace_id(ids.trace_id) if ids.is_valid else None


def _describe(error: Exception) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return type(error).__name__


class Step:
    """No method of a step raises, whatever it is given."""

    kind: ClassVar[str]
    default_name: ClassVar[str]
    parameters: ClassVar[Mapping[str, tuple[str, ...]]]
    """For each input, the names of a decorated function's parameters that can supply it."""

    def __init__(self, inputs: dict[str, Any], name: str | None = None) -> None:
        self.span: trace.Span = trace.INVALID_SPAN
        self._inputs = inputs
        self._name = name
        self._recording = self._ended = self._abandoned = False
        self._outer: Context | None = None

    @property
    def trace_id(self) -> str | None:
        """32 hexadecimal digits, or None while tracing is off."""
        return _trace_id(self.span)

    def __enter__(self) -> Self:
        context.attach(self._start())
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # A block in a generator can end in another context than it began in, which is then not
        # ours to change, and in which OpenTelemetry's detach would log an error.
        if self._outer is not None and self._encloses_current():
            context.attach(self._outer)
        self._end(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: Function) -> Function:
        # Imported here because the decorator, in turn, drives steps.
        from spanjudge.tracing._decorators import decorate

        return cast(Function, decorate(function, type(self), self._inputs, self._name))

    def _encloses_current(self) -> bool:
        step = context.get_value(keys.STEP)
        while isinstance(step, Step) and step is not self:
            step = step._outer and step._outer.get(keys.STEP)
        return step is self

    def _start(self) -> Context:
        """Start the span, and return the context in which the step's work is to run."""
        outer = context.get_current()
        self._ended = False
        try:
            processor = active()
            if processor is None or outer.get(context._SUPPRESS_INSTRUMENTATION_KEY):
                return outer
            # A block in an abandoned generator never got to restore its reader's context.
            while isinstance(left := outer.get(keys.STEP), Step) and self._follows(left):
                outer = left._outer or Context()
            self._outer = outer
            inner = {**outer, **self._shared(outer), keys.STEP: self}
            attributes: dict[str, Any] = {k: inner[k] for k in CONTEXT_ATTRIBUTES if k in inner}
            attributes[keys.KIND] = self.kind
            name = self._name or self.default_name
            self.span = processor.tracer.start_span(name, outer, attributes=attributes)
            self._recording = self.span.is_recording()
            outer = trace.set_span_in_context(self.span, cast(Context, inner))
            if self._recording:
                put_attributes(self.span, self._opening())
        except Exception:
            failed(f"starting a {self.default_name}")
        return outer

    def _end(self, error: BaseException | None = None) -> None:
        if self._ended:
            return
        self._ended = True
        # Cancellation, a closed generator and Ctrl-C are not faults of the step.
        self._abandoned = error is not None and not isinstance(error, Exception)
        if not self._abandoned:
            # Or a task that schedules its successor would keep every earlier step alive.
            self._outer = None
        if not self._recording:
            return
        self._recording = False
        try:
            try:
                if isinstance(error, Exception):
                    self.span.set_status(StatusCode.ERROR, _describe(error))
                elif error is None:
                    self.span.set_status(_OK)
                else:
                    self.span.set_attribute(keys.ABANDONED, True)
                put_attributes(self.span, self._closing())
                if isinstance(error, Exception):
                    self.span.record_exception(error)
            finally:
                self.span.end()
        except Exception:
            failed(f"ending a {self.default_name}")

    def _take(self, value: Any, *, streamed: bool) -> None:
        """Record what a decorated function returned or yielded."""
        if not self._recording:
            return
        try:
            if read := self._inputs.get("result"):
                value = read(value)
            if streamed:
                self._yielded(value)
            else:
                self._returned(value)
        except Exception:
            self._unreadable()

    def _unreadable(self) -> None:
        failed(f"recording the result of a {self.default_name}")

    def _follows(self, enclosing: "Step") -> bool:
        """Whether this step comes after `enclosing` although the context says that it is inside."""
        return False

    def _shared(self, outer: Context) -> dict[str, Any]:
        """Attributes for every span inside this one, whoever makes it."""
        return {}

    def _opening(self) -> dict[str, Any]:
        raise NotImplementedError

    def _closing(self) -> dict[str, Any]:
        raise NotImplementedError

    def _returned(self, value: Any) -> None:
        raise NotImplementedError

    def _yielded(self, value: Any) -> None:
        raise NotImplementedError

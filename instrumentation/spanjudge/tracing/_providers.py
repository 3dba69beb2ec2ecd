"""Living beside the app's own OpenTelemetry set-up.

The SDK has no public way to list a provider's exporters or raise its limits, so this module reads
private fields. The tests pin each one against the real SDK, Phoenix and Langfuse.
"""

import os
import random
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from spanjudge.tracing._backends import Backend, DefaultPhoenix, Langfuse, address

_SDK_ATTRIBUTE_LIMIT = 128
_ATTRIBUTE_LIMIT = 10_000


class _Ids(RandomIdGenerator):
    """The SDK's ids come from the app's `random`, and so repeat if the app seeds it."""

    def __init__(self) -> None:
        self._random = random.Random()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._random.seed)

    def generate_span_id(self) -> int:
        return self._random.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return self._random.getrandbits(128) or 1


def new_provider() -> TracerProvider:
    provider = TracerProvider(id_generator=_Ids())
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        # set_tracer_provider works once in a process. Leaving that call unspent lets an app that
        # sets up its own tracing after ours keep it.
        trace._TRACER_PROVIDER = provider
    return provider


def add_processor(provider: TracerProvider, processor: SpanProcessor) -> None:
    # Not the provider's own method: Phoenix's override of it removes Phoenix's exporter.
    TracerProvider.add_span_processor(provider, processor)
    # At four attributes each, the SDK's default loses the 32nd document. A chosen limit stays.
    chosen = {"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"} & set(os.environ)
    if not chosen and provider._span_limits.max_span_attributes == _SDK_ATTRIBUTE_LIMIT:
        provider._span_limits.max_span_attributes = _ATTRIBUTE_LIMIT


def share_sampler(source: TracerProvider, provider: TracerProvider) -> None:
    provider.sampler = source.sampler
    for tracer in list(provider._tracers.values()):
        tracer.sampler = source.sampler


def put_attributes(span: trace.Span, attributes: dict[str, Any]) -> None:
    """`set_attributes` for values known to be valid, whose checking is a sixth of our cost."""
    # OpenInference's proxy for a span masks what it is given, so it is not passed by.
    held: Any = span._attributes if issubclass(type(span), Span) else None  # type: ignore[attr-defined]
    fits = held is not None and len(held) + len(attributes) <= (held.maxlen or 0)
    if fits and held.max_value_len is None and span.is_recording():
        held._dict.update(attributes)
    else:
        span.set_attributes(attributes)


def processors_of(provider: TracerProvider) -> Sequence[SpanProcessor]:
    """The same object for as long as the provider's processors stay the same."""
    return getattr(provider._active_span_processor, "_span_processors", ())


def exports_to(processor: SpanProcessor, backend: Backend) -> bool:
    """Whether one of the app's processors already sends spans to `backend`."""
    exporter: Any = getattr(processor, "span_exporter", None)
    if isinstance(backend, Langfuse) and hasattr(processor, "public_key"):
        # Langfuse's own. Its key names the project, by whatever address or proxy it gets there.
        return bool(processor.public_key == backend.public_key)
    endpoint = getattr(exporter, "_endpoint", None)
    if not isinstance(endpoint, str):
        return False
    theirs, ours = address(endpoint), address(backend.traces_url)
    if not type(exporter).__module__.startswith("phoenix."):
        return theirs == ours
    # Phoenix's set-up prefers gRPC, which the same server takes on another port.
    named = os.getenv("PHOENIX_COLLECTOR_ENDPOINT")
    is_phoenix = ours[:2] == address(named)[:2] if named else ours[1] == 6006
    by_grpc = "GRPC" in type(exporter).__name__ and theirs[0] == ours[0] and is_phoenix
    return theirs == ours or by_grpc or isinstance(backend, DefaultPhoenix)


def default_langfuse_filter(processor: SpanProcessor) -> Callable[[Span], bool] | None:
    """The filter of Langfuse's own processor, unless the app has chosen what it may send."""
    passes = getattr(processor, "_should_export_span", None)
    masks = getattr(getattr(processor, "span_exporter", None), "_mask_otel_spans", None)
    is_default = getattr(passes, "__name__", None) == "is_default_export_span"
    return passes if is_default and masks is None else None

"""Our span processor: which spans leave, with what added and what taken out."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from openinference.instrumentation import TraceConfig
from opentelemetry import trace
from opentelemetry.context import Context, get_value
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, TracerProvider

from spanjudge.tracing import _keys as keys
from spanjudge.tracing._backends import Langfuse
from spanjudge.tracing._buffer import Buffer
from spanjudge.tracing._export import Exporter
from spanjudge.tracing._langfuse import documents_as_output
from spanjudge.tracing._log import failed, warn
from spanjudge.tracing._providers import default_langfuse_filter, exports_to, processors_of
from spanjudge.tracing._redaction import Redact, hides_anything, scrub, switches_in_scope

# A task that schedules its successor makes an endless line of ancestors, which we must not keep.
_DEEPEST = 200
_NODE = "_spanjudge_node"

_Gap = tuple[Buffer, Callable[[Span], bool]]
"""A backend that the app's `Langfuse()` serves, and the filter of what that sends there."""


@dataclass(frozen=True)
class Settings:
    project: str | None
    default_project: str
    labels: Mapping[str, str]
    redact: Redact | None
    all_spans: bool


@dataclass(slots=True)
class _Node:
    """What we know of a span. It hangs on the span, so it lives only as long as it can matter."""

    processor: "Processor"
    hide: TraceConfig
    parent: Any = None
    depth: int = 0
    wanted: bool = False
    ended: bool = False


class Processor(SpanProcessor):
    def __init__(
        self, provider: TracerProvider, exporter: Exporter, follow_global: Callable[[], object]
    ) -> None:
        self.provider = provider
        self.tracer = provider.get_tracer(keys.SCOPE)
        self.beside_foreign_provider = False
        self.successor: TracerProvider | None = None
        """A provider that the app set up after ours, and which now gets our provider's spans."""
        self._exporter = exporter
        self._follow_global = follow_global
        self._hide = TraceConfig()
        self.configure(None)

    def configure(self, settings: Settings | None) -> None:
        """Apply new settings. With None, leave every span alone."""
        self._hide = getattr(self.provider, "_oi_trace_config", None) or TraceConfig()
        self._hides = hides_anything(self._hide)
        self._route: tuple[object, list[Buffer], list[_Gap]] = (None, [], [])
        self._resource: tuple[object, Resource, dict[str, Any]] = (None, Resource({}), {})
        self._settings = settings
        self.successor = self.successor if settings else None

    def stand_ins(self) -> list[SpanProcessor]:
        """The app's processors that serve one of our backends in our place."""
        backends = [buffer.backend for buffer in self._exporter.buffers]
        others = processors_of(self.provider)
        return [other for other in others if any(exports_to(other, each) for each in backends)]

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if self._settings is None:
            return
        try:
            self._follow_global()
            if self.successor:
                span._resource = self.successor.resource
                self.successor._active_span_processor.on_start(span, parent_context)
                return
            node = _Node(self, switches_in_scope(self._hide))
            setattr(span, _NODE, node)
            if span.parent is None or span.parent.is_remote:
                return
            parent = trace.get_current_span(parent_context)
            if self.beside_foreign_provider and not hasattr(parent, _NODE):
                # The other provider's span will never reach our backends.
                parent = getattr(get_value(keys.STEP, parent_context), "span", trace.INVALID_SPAN)
                span._parent = parent.get_span_context() if hasattr(parent, _NODE) else None
            parent = getattr(parent, "__wrapped__", parent)
            if isinstance(parent, Span) and not hasattr(parent, _NODE) and parent.is_recording():
                # It began before we joined its provider.
                setattr(parent, _NODE, _Node(self, self._hide))
            above = getattr(parent, _NODE, None)
            if above and above.depth < _DEEPEST:
                node.parent, node.depth = parent, above.depth + 1
        except Exception:
            failed("starting a span")

    def _on_ending(self, span: Span) -> None:
        # The SDK calls this on every processor before it calls on_end on any, so the app's own
        # exporters get the redacted span too.
        if (settings := self._settings) is None:
            return
        try:
            if self.successor:
                self.successor._active_span_processor._on_ending(span)
                return
            node = getattr(span, _NODE, None) or _Node(self, self._hide)
            node.ended = True
            is_ai = _is_ai(span)
            if is_ai or node.wanted or settings.all_spans:
                node.wanted = True
                self._export(span, node, is_ai)
                _want_ancestors(node)
        except Exception:
            failed("ending a span")

    def on_end(self, span: ReadableSpan) -> None:
        if self.successor:
            self.successor._active_span_processor.on_end(span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self._exporter.flush(time.monotonic() + timeout_millis / 1000)

    def shutdown(self) -> None:
        self._exporter.finish()

    def _export(self, span: Span, node: _Node, is_ai: bool) -> None:
        if (settings := self._settings) is None:
            return
        hide = node.hide if self._hides or node.hide is not self._hide else None
        if hide or settings.redact:
            scrub(span, hide, settings.redact, name=not is_ai)
        resource, labels = self._describe(span.resource, settings)
        if labels:
            # The SDK has frozen the attributes by now, but only now is the span known to be ours.
            span._attributes._dict.update(labels)  # type: ignore[union-attr]
        if not span.context.trace_flags.sampled:
            return
        buffers, gaps = self._routes(settings)
        for buffer, passes in gaps if is_ai or settings.all_spans else ():
            if passes(span):
                span._attributes._dict.update(documents_as_output(span.attributes or {}))  # type: ignore[union-attr]
            else:
                buffers = [*buffers, buffer]
        if buffers:
            self._exporter.submit(span, resource, buffers)

    def _describe(self, own: Resource, settings: Settings) -> tuple[Resource, dict[str, Any]]:
        """The resource to send, and the part of it that Phoenix only keeps as span attributes."""
        known, resource, labels = self._resource
        if known is not own:
            project = settings.project or own.attributes.get(keys.PROJECT, settings.default_project)
            resource = own.merge(Resource({keys.PROJECT: project, **settings.labels}))
            found = resource.attributes
            labels = {key: found[key] for key in (keys.VERSION, keys.ENVIRONMENT) if key in found}
            self._resource = own, resource, labels
        return resource, labels

    def _routes(self, settings: Settings) -> tuple[Sequence[Buffer], Sequence[_Gap]]:
        # Checked for every span: Langfuse's set-up removes Phoenix's exporter at any later time.
        others = processors_of(self.provider)
        known, buffers, gaps = self._route
        if known is not others:
            ours = self._exporter.buffers
            buffers = [b for b in ours if not any(exports_to(o, b.backend) for o in others)]
            gaps = [
                (buffer, passes)
                for buffer in ours
                for other in others
                if exports_to(other, buffer.backend) and (passes := default_langfuse_filter(other))
            ]
            self._route = others, buffers, gaps
            theirs = self.provider.resource.attributes.get(keys.PROJECT, "default")
            served = [b for b in ours if b not in buffers and not isinstance(b.backend, Langfuse)]
            if served and settings.project not in (None, theirs):
                warn(f"the app's own exporter sends to project {theirs!r}, and it is left as it is")
        return buffers, gaps


def _is_ai(span: Span) -> bool:
    scope = span.instrumentation_scope
    if scope and scope.name.startswith("openinference."):
        return True
    return any(key == keys.KIND or key.startswith("gen_ai.") for key in span.attributes or ())


def _want_ancestors(node: _Node) -> None:
    """Open ancestors will leave when they end. Those that ended unwanted leave now."""
    while (parent := node.parent) is not None:
        node.parent, node = None, getattr(parent, _NODE)
        if node.wanted:
            return
        node.wanted = True
        if node.ended:
            node.processor._export(parent, node, is_ai=False)

"""The process's one tracing set-up, from `instrument` to `shutdown`."""

import atexit
import os
import threading
import time
from collections.abc import Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from spanjudge.tracing import _instrumentors
from spanjudge.tracing import _keys as keys
from spanjudge.tracing._backends import Endpoint, resolve
from spanjudge.tracing._buffer import ExportStats
from spanjudge.tracing._export import Exporter
from spanjudge.tracing._log import failed, forget_warnings, warn
from spanjudge.tracing._processor import Processor, Settings
from spanjudge.tracing._providers import add_processor, new_provider, processors_of, share_sampler
from spanjudge.tracing._redaction import Redact

_EXIT_TIMEOUT = 3.0


class _Setup:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.exporter = Exporter()
        self.arguments: dict[str, Any] = {}
        self.settings: Settings | None = None
        # A provider cannot give a processor back, so ours stay here, idle after a shutdown.
        self.processors: dict[TracerProvider, Processor] = {}
        self._private: TracerProvider | None = None
        self._active: Processor | None = None
        self._global: object = None

    def apply(self, arguments: dict[str, Any]) -> Processor:
        backends = resolve(arguments.get("endpoint"))
        labels = {keys.VERSION: "app_version", keys.ENVIRONMENT: "environment"}
        self.settings = Settings(
            project=arguments.get("project"),
            default_project=os.getenv("PHOENIX_PROJECT")
            or os.getenv("PHOENIX_PROJECT_NAME")
            or "default",
            labels={key: str(arguments[name]) for key, name in labels.items() if name in arguments},
            redact=arguments.get("redact"),
            all_spans=arguments.get("all_spans", False),
        )
        self.arguments = arguments
        self.exporter.exit_timeout = arguments.get("exit_timeout", _EXIT_TIMEOUT)
        self.exporter.send_to(backends)
        for processor in self.processors.values():
            processor.configure(self.settings)
        return self._join()

    def active(self) -> Processor | None:
        """The processor whose provider makes our spans, which follows a later global provider."""
        if self._active and self._global is not trace.get_tracer_provider():
            with self.lock:
                if self._active:
                    self._join()
        return self._active

    def stop(self) -> None:
        self.arguments, self.settings, self._active = {}, None, None
        for processor in self.processors.values():
            processor.configure(None)
        self.exporter.send_to([])
        forget_warnings()

    def _join(self) -> Processor:
        provider = self.arguments.get("tracer_provider") or trace.get_tracer_provider()
        foreign = not isinstance(provider, TracerProvider | trace.ProxyTracerProvider)
        if foreign:
            name = type(provider).__name__
            warn(f"{name} takes no span processor, so AI spans use a provider of their own")
        if not isinstance(provider, TracerProvider):
            provider = self._private = self._private or new_provider()
        if provider not in self.processors:
            if not self.processors:
                self._watch_process()
            self.processors[provider] = Processor(provider, self.exporter, self.active)
            self.processors[provider].configure(self.settings)
            add_processor(provider, self.processors[provider])
        self._active, self._global = self.processors[provider], trace.get_tracer_provider()
        self._active.beside_foreign_provider, self._active.successor = foreign, None
        if self._private and self._private is not provider:
            # Instrumentors keep the provider that they were first given. Unless its spans follow
            # ours, one trace is split between two projects or backends.
            self.processors[self._private].successor = provider
            share_sampler(provider, self._private)
            if len(processors_of(self._private)) > 1:
                # Somebody has added an exporter to it, which must go on getting our spans.
                self._active = self.processors[self._private]
        return self._active

    def _watch_process(self) -> None:
        atexit.register(self.exporter.finish)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self.lock = threading.RLock()
        self.exporter.reset()


_setup = _Setup()
active = _setup.active


def instrument(
    project: str | None = None,
    *,
    endpoint: Endpoint | None = None,
    app_version: str | None = None,
    environment: str | None = None,
    instrumentors: bool | Sequence[str] | None = None,
    tracer_provider: trace.TracerProvider | None = None,
    redact: Redact | None = None,
    all_spans: bool | None = None,
    exit_timeout: float | None = None,
) -> TracerProvider:
    """Start tracing, and return the tracer provider in use. A later call changes what it names.

    Args:
        project: The Phoenix project. By default PHOENIX_PROJECT_NAME, or "default".
        endpoint: A base URL or `Backend`, or a list of them. By default PHOENIX_COLLECTOR_ENDPOINT
            or the OTLP variables, and Langfuse if its keys are set; else Phoenix on localhost:6006.
        app_version: Put on every exported span as `service.version`.
        environment: Put on every exported span as `deployment.environment.name`.
        instrumentors: Names of OpenInference instrumentors to switch on, or False for none.
            By default all that are installed.
        tracer_provider: The provider to join, if not the global one.
        redact: Given an attribute's name and text, returns the text that may leave the process.
        all_spans: Export every span, not only AI spans and their ancestors.
        exit_timeout: Seconds that the process may wait at exit for spans to be sent. By default 3.

    Raises:
        ValueError: An argument is wrong. Nothing has been changed.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    if redact is not None and not callable(redact):
        raise ValueError("redact must be a function of an attribute's name and its text")
    with _setup.lock:
        arguments = _setup.arguments | given
        chosen = _instrumentors.choose(arguments.get("instrumentors", True))
        provider = _setup.apply(arguments).provider
    _instrumentors.switch_on(chosen, provider)
    return provider


def flush(timeout: float = 5.0) -> bool:
    """Wait at most `timeout` seconds for the spans that have ended to be sent.

    True if every backend has taken them and none was dropped since the last flush.
    """
    deadline = time.monotonic() + min(timeout, threading.TIMEOUT_MAX / 2)
    stand_ins = [other for ours in list(_setup.processors.values()) for other in ours.stand_ins()]
    flushed: list[bool] = []

    def flush_stand_in(processor: SpanProcessor) -> None:
        try:
            flushed.append(processor.force_flush(int(timeout * 1000)) is not False)
        except Exception:
            failed("flushing the app's own exporter")

    # The SDK's processors ignore their timeout, so they are waited for from outside.
    threads = [threading.Thread(target=flush_stand_in, args=[p], daemon=True) for p in stand_ins]
    for thread in threads:
        thread.start()
    delivered = _setup.exporter.flush(deadline)
    for thread in threads:
        thread.join(deadline - time.monotonic())
    return delivered and sum(flushed) == len(threads)


def shutdown(timeout: float = 5.0) -> bool:
    """Flush, stop exporting and forget the settings. The app's own exporters go on."""
    delivered = flush(timeout)
    with _setup.lock:
        _setup.stop()
    return delivered


def export_stats() -> list[ExportStats]:
    """Counts of spans sent, waiting and dropped, for each backend."""
    return [buffer.stats() for buffer in _setup.exporter.buffers]

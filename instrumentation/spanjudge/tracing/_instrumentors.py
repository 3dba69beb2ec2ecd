"""Switch on the OpenInference instrumentors that are installed."""

from collections.abc import Sequence
from importlib.metadata import EntryPoint, entry_points

from opentelemetry.sdk.trace import TracerProvider

from spanjudge.tracing._log import failed, logger


def choose(wanted: bool | Sequence[str]) -> list[EntryPoint]:
    if not wanted:
        return []
    installed = {each.name: each for each in entry_points(group="openinference_instrumentor")}
    if wanted is True:
        return list(installed.values())
    names = [name.replace("-", "_") for name in ([wanted] if isinstance(wanted, str) else wanted)]
    for name in names:
        if name not in installed:
            package = f"openinference-instrumentation-{name.replace('_', '-')}"
            raise ValueError(f"instrumentor {name!r} is not installed: pip install {package}")
    return [installed[name] for name in names]


def switch_on(chosen: Sequence[EntryPoint], provider: TracerProvider) -> None:
    for entry in chosen:
        try:
            instrumentor = entry.load()()
            if not instrumentor.is_instrumented_by_opentelemetry:
                instrumentor.instrument(tracer_provider=provider)
        except ImportError as error:
            logger.info("spanjudge: the %s instrumentor stays off: %s", entry.name, error)
        except Exception:
            failed(f"switching on the {entry.name} instrumentor")

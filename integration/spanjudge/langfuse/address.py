"""Where Langfuse is."""

from typing import TYPE_CHECKING

from spanjudge.evaluation.errors import needs_extra
from spanjudge.settings import LangfuseSettings

if TYPE_CHECKING:
    from .api import Langfuse


def connect(settings: LangfuseSettings, patient: bool = False) -> "Langfuse | None":
    """A connection for `async with`, or None if the keys are not set.

    A `patient` one waits out a rate limit. Any other says how long the wait would be.
    """
    if not settings.configured:
        return None
    with needs_extra("langfuse", "LANGFUSE_SECRET_KEY is set, and Langfuse"):
        from .api import Langfuse

        return Langfuse(settings, patient)


def trace_link(url: str, trace_id: str) -> str:
    """Langfuse redirects this to the trace's page, so no call for the project's id is needed."""
    return f"{url}/trace/{trace_id}"

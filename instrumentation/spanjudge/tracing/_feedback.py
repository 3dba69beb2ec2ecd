"""A user's thumbs up or down, sent as a span so that it needs no other route or credential."""

import copy
import re
import time
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.trace import StatusCode

from spanjudge.tracing import _keys as keys
from spanjudge.tracing._log import failed, warn
from spanjudge.tracing._setup import active

_TRACE_ID = re.compile(r"(?!0{32})[0-9a-f]{32}")


def feedback(
    trace_id: str | None, positive: bool, comment: str | None = None, user: object = None
) -> bool:
    """Record what a user thought of the answer in a trace. Returns at once, True if recorded."""
    try:
        if (processor := active()) is None:
            return False
        # Both often come straight from a browser, so a bad one must not raise in the app.
        if not _TRACE_ID.fullmatch(target := str(trace_id).lower()):
            warn("feedback ignored", "a trace id is 32 hexadecimal digits")
            return False
        if positive not in (True, False):
            warn("feedback ignored", "positive must be True or False")
            return False
        attributes: dict[str, Any] = {
            keys.KIND: "EVALUATOR",
            keys.FEEDBACK_TRACE: target,
            keys.FEEDBACK_VALUE: int(positive),
        }
        if comment:
            attributes[keys.FEEDBACK_COMMENT] = str(comment)
        if user is not None:
            attributes[keys.USER] = str(user)
        tracer: Any = copy.copy(TracerProvider.get_tracer(processor.provider, keys.SCOPE))
        tracer.sampler = sampling.ALWAYS_ON
        # A trace of its own: a late child would stretch the rated trace's latency in Phoenix.
        now = time.time_ns()
        span = tracer.start_span("feedback", Context(), attributes=attributes, start_time=now)
        recorded = bool(span.is_recording())
        span.set_status(StatusCode.OK)
        span.end(now)
    except Exception:
        failed("recording feedback")
        return False
    return recorded

"""Which turns an evaluator judges. The same trace always gets the same answer."""

import hashlib
import logging
from functools import cache

from spanjudge.evaluation import Turn
from spanjudge.settings import Sampling

from .logs import log


def draw(trace_id: str, purpose: str) -> float:
    """A number from 0 to 1. Hashed, since the app's own sampler has already used the raw bits."""
    digest = hashlib.blake2b(f"{purpose}:{trace_id}".encode(), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


@cache
def _warn_of_no_environment() -> None:
    message = (
        "A sampling rule names environments, but some turns have none and are passed over. Phoenix "
        "drops resource attributes: use instrument(environment=...), which puts it on the spans."
    )
    log(logging.WARNING, "no_environment", message)


def is_sampled(turn: Turn, rule: Sampling) -> bool:
    origin = turn.origin
    assert origin
    if rule.environments and origin.environment is None:
        _warn_of_no_environment()
    return (
        (not rule.environments or origin.environment in rule.environments)
        and (not rule.tags or not set(rule.tags).isdisjoint(turn.tags))
        and all(
            key in origin.attributes and str(origin.attributes[key]) == str(value)
            for key, value in rule.attributes.items()
        )
        # One draw for all evaluators, so that a smaller sample lies inside a larger one.
        and draw(origin.trace_id, "sampling") < rule.rate
    )

"""Which turns an evaluator judges. The same trace always gets the same answer."""

import hashlib

from spanjudge.evaluation import Turn
from spanjudge.settings import Sampling


def draw(trace_id: str, purpose: str) -> float:
    """A number from 0 to 1. Hashed, since the app's own sampler has already used the raw bits."""
    digest = hashlib.blake2b(f"{purpose}:{trace_id}".encode(), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


def is_sampled(turn: Turn, rule: Sampling | None) -> bool:
    origin = turn.origin
    if rule is None or origin is None:
        return True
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

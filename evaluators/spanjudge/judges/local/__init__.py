"""The local judge: small open models on the CPU, with no key and no text leaving the machine."""

from .evaluator import embed, local

__all__ = ["embed", "local"]

"""The one client behind every remote judge: limits, retries, the cache and the cap."""

from .client import ChatMessage, JudgeClient
from .errors import BadReplyError, JudgeError, TooLargeError, TruncatedError
from .options import ClientOptions
from .tokens import estimate_tokens

__all__ = [
    "BadReplyError",
    "ChatMessage",
    "ClientOptions",
    "JudgeClient",
    "JudgeError",
    "TooLargeError",
    "TruncatedError",
    "estimate_tokens",
]

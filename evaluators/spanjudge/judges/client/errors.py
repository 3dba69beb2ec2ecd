"""Why a judge gave no usable reply. No message holds a key."""


class JudgeError(RuntimeError):
    """The endpoint could not be reached, or it refused the request."""


class BadReplyError(JudgeError):
    """The model answered, but not with what was asked for."""


class TruncatedError(BadReplyError):
    """The reply stopped at the output limit."""


class TooLargeError(JudgeError):
    """The prompt does not fit the model's context window."""

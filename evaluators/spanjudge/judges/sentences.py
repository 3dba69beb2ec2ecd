"""The judges' sentence splitter. It lives in the core, which needs it to recognise refusals."""

from spanjudge.evaluation.sentences import split_sentences

__all__ = ["split_sentences"]

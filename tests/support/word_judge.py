"""A judge that goes by words, so that a test can choose each verdict. It proves no accuracy."""

import re
from pathlib import Path

from spanjudge.evaluation import Claim, Failed, Score, evaluator
from spanjudge.evaluation.metrics import LIVE_METRICS
from spanjudge.evaluation.outcomes import describe_unsupported
from spanjudge.evaluation.sentences import split_sentences

WORD_JUDGE = """
evaluators = ["words"]
[evaluator.words]
use = "support.word_judge:words"
[evaluator.lenient]
use = "support.word_judge:words"
believes = true
"""


@evaluator(metrics=LIVE_METRICS, kind="LLM")
def words(turn, believes=False):
    """What is about refunds is relevant. It is down for each word of the file `down.txt`: for the
    metric of that name, and for contexts that hold it."""
    down = Path("down.txt").read_text().split() if Path("down.txt").exists() else []
    if any(word in context.text for word in down for context in turn.contexts):
        raise ConnectionError("the judge is down")
    claims = tuple(_claim(each, turn, believes) for each in split_sentences(turn.answer))
    supported = sum(claim.verdict == "supported" for claim in claims)
    relevance = [_relevance(context.text) for context in turn.contexts]
    return {
        "faithfulness": Score(supported / len(claims), describe_unsupported(claims), claims=claims),
        "answer_relevance": Score(_relevance(turn.answer)),
        "context_relevance": Score(max(relevance, default=0), context_scores=relevance),
    } | dict.fromkeys(down, Failed("the judge is down"))


def _relevance(text):
    return 0.9 if re.search("refund|退款", text.lower()) else 0.1


def _claim(sentence, turn, believes):
    for index, context in enumerate(turn.contexts):
        if believes or sentence in context.text:
            return Claim(sentence, "supported", sentence, index)
        if re.sub(r"\d+", "", sentence) in re.sub(r"\d+", "", context.text):
            return Claim(sentence, "contradicted", context.text, index)
    return Claim(sentence, "unsupported")

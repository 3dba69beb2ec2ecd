"""A stand-in for the models, so that a library can be run at no cost to see what it would ask."""

import json
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

from spanjudge.evaluation.sentences import split_sentences
from spanjudge.evaluation.usage import Usage
from spanjudge.judges.client import JudgeClient, estimate_tokens

from .exchange import Vectors
from .forms import Form, Reply
from .models import as_messages

_USUAL_SENTENCE = "A judge's statement or reason is about as long as this sentence, on average."


class Rehearsal:
    """The prompts are the library's real ones. Replies are sized at one entry a sentence."""

    def __init__(self, client: JudgeClient, pays_for_embeddings: bool) -> None:
        self._client, self._pays_for_embeddings = client, pays_for_embeddings
        self.usage = Usage()

    async def reply(self, prompt: str, form: Form[Reply]) -> Reply:
        schema = form.schema()
        sentences = split_sentences(form.covers) or [_USUAL_SENTENCE]
        length = max(form.fewest, len(sentences)) if form.count is None else form.count
        value = _filled(schema, length, cycle(sentences))
        self.usage += self._client.estimate(
            self._client.prompt_tokens(as_messages(prompt), schema),
            estimate_tokens(json.dumps(value, ensure_ascii=False)),
        )
        return form.model.model_validate(value)

    async def embed(self, texts: Sequence[str]) -> Vectors:
        if self._pays_for_embeddings:
            self.usage += self._client.estimate(sum(map(estimate_tokens, texts)), 0)
        return [[1.0] for _ in texts]


def _filled(schema: dict[str, Any], length: int, texts: Iterator[str]) -> object:
    match schema:
        case {"enum": [first, *_]}:
            return first
        case {"anyOf": [first, *_]}:
            return _filled(first, length, texts)
        case {"items": entry}:
            return [_filled(entry, length, texts) for _ in range(length)]
        case {"properties": fields}:
            return {name: _filled(each, length, texts) for name, each in fields.items()}
        case {"type": "string"}:
            return next(texts)
    return 0

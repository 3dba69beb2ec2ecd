"""The RAG app. Its tracing is all that a hand-written app needs."""

import re
import sqlite3
from collections.abc import Sequence
from typing import Any

from spanjudge.tracing import generation, request, retrieval

from .material import Passage
from .models import Model

_TOP_K = 3
_INSTRUCTIONS = (
    "Answer in one or two sentences, using only the passages. "
    'If they do not hold the answer, say "I don\'t know."'
)


class App:
    def __init__(self, passages: Sequence[Passage], model: Model) -> None:
        self._model = model
        self._index = sqlite3.connect(":memory:")
        self._index.execute(
            "CREATE VIRTUAL TABLE passages USING fts5(id UNINDEXED, title, text, tokenize=porter)"
        )
        self._index.executemany(
            "INSERT INTO passages VALUES (?, ?, ?)", [(p.id, p.title, p.text) for p in passages]
        )

    def ask(self, question: str) -> tuple[str, str]:
        """Returns the trace id and the answer."""
        with request(question, tags=["demo"]) as step:
            answer = self._generate(question, self._search(question))
            step.answer(answer)
        assert step.trace_id
        return step.trace_id, answer

    @retrieval(name="search")
    def _search(self, query: str) -> list[dict[str, Any]]:
        """BM25. Each word is quoted, so that no question reads as query syntax."""
        words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query)) or '""'
        rows = self._index.execute(
            "SELECT id, title, text, -rank FROM passages(?) ORDER BY rank LIMIT ?", (words, _TOP_K)
        )
        return [
            {"id": name, "text": text, "score": score, "metadata": {"title": title}}
            for name, title, text, score in rows
        ]

    def _generate(self, question: str, documents: list[dict[str, Any]]) -> str:
        passages = "\n\n".join(document["text"] for document in documents)
        messages = [
            {"role": "system", "content": _INSTRUCTIONS},
            {"role": "user", "content": f"Passages:\n{passages}\n\nQuestion: {question}"},
        ]
        with generation(messages, model=self._model.name) as step:
            reply = self._model.reply(messages)
            step.answer(
                reply.text,
                prompt_tokens=reply.prompt_tokens,
                completion_tokens=reply.completion_tokens,
            )
        return reply.text

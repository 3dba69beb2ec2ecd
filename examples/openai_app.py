"""A hand-written RAG app on the `openai` client, traced with spanjudge.

    python examples/openai_app.py "How long do I have to return a bike?"

OPENAI_API_KEY, OPENAI_BASE_URL and OPENAI_MODEL choose the model; any compatible server will do.
"""

import os
import re
import sys

from openai import OpenAI
from openai.types.chat import ChatCompletion, ChatCompletionMessageParam

from spanjudge.tracing import generation, instrument, request, retrieval

MODEL = os.getenv("OPENAI_MODEL", "gpt-4o-mini")
PAGES = {
    "returns": "You can return a bike within 30 days of delivery for a full refund.",
    "warranty": "The warranty covers the frame for five years and the battery for two.",
    "shipping": "Shipping is free and takes three to five working days.",
    "charging": "An empty battery takes four hours to charge.",
}

# `@generation` below marks the model call, so the OpenAI instrumentor would record it twice.
instrument("bike-shop", app_version="1.0", instrumentors=False)
client = OpenAI()


def words(text: str) -> set[str]:
    return set(re.findall(r"\w{4,}", text.lower()))


@retrieval
def search(query: str) -> list[dict[str, str]]:
    overlap = {name: len(words(query) & words(text)) for name, text in PAGES.items()}
    best = sorted(PAGES, key=lambda name: -overlap[name])[:2]
    return [{"id": name, "text": PAGES[name]} for name in best if overlap[name]]


@generation(model=MODEL)
def complete(messages: list[ChatCompletionMessageParam]) -> ChatCompletion:
    return client.chat.completions.create(model=MODEL, messages=messages)


@request
def answer(question: str) -> str:
    pages = "\n".join(page["text"] for page in search(question))
    rules = f"Answer from these pages only. If they do not say, say so.\n\n{pages}"
    reply = complete([{"role": "system", "content": rules}, {"role": "user", "content": question}])
    return reply.choices[0].message.content or ""


if __name__ == "__main__":
    print(answer(" ".join(sys.argv[1:]) or "How long do I have to return a bike?"))

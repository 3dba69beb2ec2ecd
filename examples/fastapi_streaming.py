"""A FastAPI app that streams its answers and takes thumbs up or down, traced with spanjudge.

    uvicorn --app-dir examples fastapi_streaming:app
    curl -iN localhost:8000/ask --json '{"question": "How long is the warranty?"}'
    curl localhost:8000/feedback --json '{"trace_id": "<X-Trace-Id>", "positive": true}'

OPENAI_API_KEY, OPENAI_BASE_URL and OPENAI_MODEL choose the model; any compatible server will do.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from difflib import SequenceMatcher

from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI
from openai.types.chat import ChatCompletionChunk
from pydantic import BaseModel, Field

from spanjudge import tracing

MODEL = os.getenv("OPENAI_MODEL", "gpt-4o-mini")
NOTES = [
    "The warranty on a tent is three years long.",
    "Hire tents go back to the shop by noon on the last day.",
    "Dry a tent fully before you pack it away.",
]


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    # After SIGTERM, uvicorn ends the process without running its exit handlers.
    await asyncio.to_thread(tracing.flush)


tracing.instrument("tent-shop", app_version="1.0", instrumentors=False)
app = FastAPI(lifespan=lifespan)
client = AsyncOpenAI()


class Ask(BaseModel):
    question: str = Field(max_length=2000)
    session_id: str | None = None


class Rating(BaseModel):
    trace_id: str
    positive: bool
    comment: str | None = Field(None, max_length=2000)


@tracing.retrieval
def search(query: str) -> list[str]:
    return sorted(NOTES, key=lambda note: -SequenceMatcher(None, query, note).ratio())[:2]


@tracing.generation(model=MODEL)
async def complete(prompt: str) -> AsyncIterator[ChatCompletionChunk]:
    async with await client.chat.completions.create(
        model=MODEL,
        messages=[{"role": "user", "content": prompt}],
        stream=True,
        stream_options={"include_usage": True},
    ) as chunks:
        async for chunk in chunks:
            yield chunk


@app.post("/ask")
@tracing.request
async def ask(body: Ask) -> StreamingResponse:
    """The request's span stays open until the response has been streamed, or the client leaves."""
    notes = "\n".join(search(body.question))
    chunks = complete(f"Answer from these notes only.\n\n{notes}\n\nQuestion: {body.question}")
    text = (chunk.choices[0].delta.content or "" async for chunk in chunks if chunk.choices)
    headers = {"X-Trace-Id": tracing.current_trace_id() or ""}
    return StreamingResponse(text, headers=headers, media_type="text/plain")


@app.post("/feedback", status_code=204)
async def rate(rating: Rating) -> None:
    if not tracing.feedback(rating.trace_id, rating.positive, rating.comment):
        raise HTTPException(422, "trace_id must be the X-Trace-Id of an answer")

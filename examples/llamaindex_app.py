"""A LlamaIndex RAG app. The call to instrument() is all that spanjudge asks of it.

    pip install llama-index-llms-openai llama-index-embeddings-openai
    pip install openinference-instrumentation-llama-index
    python examples/llamaindex_app.py "Can I bring my bicycle?"

It needs OPENAI_API_KEY. For a gateway that serves OpenAI's models, set OPENAI_BASE_URL.
"""

import os
import sys

from llama_index.core import Document, VectorStoreIndex
from llama_index.embeddings.openai import OpenAIEmbedding
from llama_index.llms.openai import OpenAI

from spanjudge.tracing import instrument

PAGES = {
    "timetable.md": "The ferry leaves the north pier at 07:00 and 16:30 every day.",
    "luggage.md": "Bicycles travel free. Each passenger may bring two bags.",
    "pets.md": "Dogs must stay on the outer deck during the crossing.",
}

base_url = os.getenv("OPENAI_BASE_URL")
index = VectorStoreIndex.from_documents(
    [Document(text=text, metadata={"source": name}) for name, text in PAGES.items()],
    embed_model=OpenAIEmbedding(model="text-embedding-3-small", api_base=base_url),
)
engine = index.as_query_engine(OpenAI("gpt-4o-mini", api_base=base_url), similarity_top_k=2)

# After indexing, which would otherwise leave traces of its own. Naming the instrumentor keeps an
# installed OpenAI one from tracing each call a second time.
instrument("llamaindex-example", instrumentors=["llama_index"])

if __name__ == "__main__":
    print(engine.query(" ".join(sys.argv[1:]) or "When does the ferry leave?"))

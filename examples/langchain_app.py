"""A LangChain RAG app. The call to instrument() is all that spanjudge asks of it.

    pip install langchain-openai numpy openinference-instrumentation-langchain
    python examples/langchain_app.py "Can I bring my bicycle?"

It needs OPENAI_API_KEY. For another provider, set OPENAI_BASE_URL, CHAT_MODEL and EMBEDDING_MODEL.
"""

import os
import sys

from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

from spanjudge.tracing import instrument

# Naming it keeps an installed OpenAI instrumentor from tracing each call a second time.
instrument("langchain-example", instrumentors=["langchain"])

PAGES = {
    "timetable.md": "The ferry leaves the north pier at 07:00 and 16:30 every day.",
    "luggage.md": "Bicycles travel free. Each passenger may bring two bags.",
    "pets.md": "Dogs must stay on the outer deck during the crossing.",
}


def with_sources(documents: list[Document]) -> str:
    return "\n\n".join(f"[{each.metadata['source']}] {each.page_content}" for each in documents)


embeddings = OpenAIEmbeddings(
    model=os.getenv("EMBEDDING_MODEL", "text-embedding-3-small"),
    check_embedding_ctx_length=False,  # Sends text, not tokens, which other providers refuse.
)
store = InMemoryVectorStore.from_documents(
    [Document(text, metadata={"source": name}) for name, text in PAGES.items()], embeddings
)
retriever = store.as_retriever(search_kwargs={"k": 2})
chain = (
    {"context": retriever | with_sources, "question": RunnablePassthrough()}
    | ChatPromptTemplate([("system", "Answer only from:\n\n{context}"), ("user", "{question}")])
    | ChatOpenAI(model=os.getenv("CHAT_MODEL", "gpt-4o-mini"))
    | StrOutputParser()
)

if __name__ == "__main__":
    for piece in chain.stream(" ".join(sys.argv[1:]) or "When does the ferry leave?"):
        print(piece, end="", flush=True)
    print()

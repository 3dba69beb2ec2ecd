"""The models of one judge, each loaded when it is first needed."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from .hub import Source
from .models import Embedder, Entailer, Precision, Reader, Reranker

DEFAULT_MODELS = {
    "entailer": "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
    "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "reader": "deepset/tinyroberta-squad2",
    "embedder": "sentence-transformers/all-MiniLM-L6-v2",
}


def default_threads() -> int:
    """The usable cores, but no more than leaves a large machine to its other work."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, 8)


class Panel:
    def __init__(self, sources: Mapping[str, Source], precision: Precision, threads: int) -> None:
        self._sources = sources
        self._precision = precision
        self._pool = ThreadPoolExecutor(threads, "spanjudge-local")

    @cached_property
    def entailer(self) -> Entailer:
        return Entailer(self._sources["entailer"], self._precision, self._pool)

    @cached_property
    def reranker(self) -> Reranker:
        return Reranker(self._sources["reranker"], self._precision, self._pool)

    @cached_property
    def reader(self) -> Reader:
        return Reader(self._sources["reader"], self._precision, self._pool)

    @cached_property
    def embedder(self) -> Embedder:
        return Embedder(self._sources["embedder"], self._precision, self._pool)

    def close(self) -> None:
        """Drop the waiting work. The loaded models stay for the next judge in this process."""
        self._pool.shutdown(wait=False, cancel_futures=True)

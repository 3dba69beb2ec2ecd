"""The four kinds of model, from text to numbers. Text too long for one is read in windows."""

import json
import threading
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import ClassVar, Literal

import numpy as np
from safetensors import SafetensorError
from tokenizers import Encoding

from spanjudge.evaluation.errors import InputError

from .graph import Config, Floats, Task, can_build
from .hub import Source, fetch
from .networks import Int8Network, Network, TransformersNetwork

Precision = Literal["int8", "fp32"]
Pair = tuple[str, str]

_loading = threading.Lock()


@cache
def _load(source: Source, task: Task, precision: Precision) -> tuple[Network, Config]:
    folder = fetch(source)
    try:
        config = json.loads((folder / "config.json").read_bytes())
        quick = precision == "int8" and can_build(config) and (folder / "tokenizer.json").exists()
        network = (Int8Network if quick else TransformersNetwork)(folder, config, task)
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"Cannot load the model {source.name!r}: {error}") from error
    network.tokenizer.no_padding()
    network.tokenizer.no_truncation()
    # A "[SEP]" in judged text stays text.
    network.tokenizer.encode_special_tokens = True
    return network, config


class _Model:
    task: ClassVar[Task]

    def __init__(self, source: Source, precision: Precision, pool: Executor) -> None:
        with _loading:
            self.network, self.config = _load(source, self.task, precision)
        self._pool = pool
        self._window: int = min(384, self.config.get("max_position_embeddings", 512) - 32)

    def _split(self, text: str, size: int, overlap: int) -> list[str]:
        offsets = self.network.tokenizer.encode(text, add_special_tokens=False).offsets
        if len(offsets) <= size:
            return [text]
        starts = range(0, len(offsets) - overlap, size - overlap)
        return [text[offsets[at][0] : offsets[at : at + size][-1][1]] for at in starts]

    def _windows(self, text: str, beside: str) -> list[str]:
        """Overlapping parts of a text, each of which fits the model beside a shortened other."""
        taken = len(self.network.tokenizer.encode(beside))
        room = self._window - taken
        return self._split(text, room, overlap=room // 6)

    def _shortened(self, text: str) -> str:
        """A question that would crowd out the text, reduced to its start and its end."""
        offsets = self.network.tokenizer.encode(text, add_special_tokens=False).offsets
        half = self._window // 4
        if len(offsets) <= 2 * half:
            return text
        return f"{text[: offsets[half][0]]} {text[offsets[-half][0] :]}"

    def _run(
        self, groups: Sequence[Sequence[Pair | tuple[str]]]
    ) -> list[list[tuple[Encoding, Floats]]]:
        encoded = [self.network.tokenizer.encode(*texts) for group in groups for texts in group]
        outputs = iter(zip(encoded, self.network.run(encoded, self._pool), strict=True))
        return [list(islice(outputs, len(group))) for group in groups]

    def _questioned(self, pairs: Sequence[Pair]) -> list[list[Pair]]:
        short = [(self._shortened(question), text) for question, text in pairs]
        return [[(asked, part) for part in self._windows(text, asked)] for asked, text in short]


@dataclass(frozen=True)
class Inference:
    """Log-odds, which keep apart the many probabilities close to 0 and 1."""

    entailment: float
    contradiction: float


class Entailer(_Model):
    """Natural language inference: does a premise entail a hypothesis, or contradict it?"""

    task = "classify"

    def __init__(self, source: Source, precision: Precision, pool: Executor) -> None:
        super().__init__(source, precision, pool)
        labels = {name.lower(): int(i) for i, name in self.config.get("id2label", {}).items()}
        if "entailment" not in labels:
            raise InputError(
                f"{source.name!r} is not an NLI model: its labels are {sorted(labels)}, "
                "and one must be 'entailment'."
            )
        self._entailment = labels["entailment"]
        self._contradiction = labels.get("contradiction")

    def infer(self, pairs: Sequence[Pair]) -> list[Inference]:
        """A long premise counts by its best window, and a long hypothesis by its worst part."""
        parts = [self._split(hypothesis, self._window // 2, 0) for _, hypothesis in pairs]
        groups = [
            [(window, part) for window in self._windows(premise, part)]
            for (premise, _), split in zip(pairs, parts, strict=True)
            for part in split
        ]
        best = (
            max((self._odds(logits) for _, logits in group), key=lambda each: each.entailment)
            for group in self._run(groups)
        )
        return [min(islice(best, len(split)), key=lambda each: each.entailment) for split in parts]

    def _odds(self, logits: Floats) -> Inference:
        def of(label: int) -> float:
            return float(logits[label] - np.logaddexp.reduce(np.delete(logits, label)))

        entailment = of(self._entailment)
        if self._contradiction is None:  # a two-way model: share out what is not entailed
            return Inference(entailment, -float(np.logaddexp(0, entailment + np.log(2))))
        return Inference(entailment, of(self._contradiction))


class Reranker(_Model):
    task = "classify"

    def __init__(self, source: Source, precision: Precision, pool: Executor) -> None:
        super().__init__(source, precision, pool)
        if len(self.config.get("id2label", ())) != 1:
            raise InputError(f"{source.name!r} is not a reranker: it must give one score a pair.")

    def rank(self, pairs: Sequence[Pair]) -> list[tuple[float, str, str]]:
        """For each question and text: the best window's logit, the question and that window."""
        groups = self._questioned(pairs)
        return [
            max((float(logits[0]), *pair) for pair, (_, logits) in zip(group, ran, strict=True))
            for group, ran in zip(groups, self._run(groups), strict=True)
        ]


@dataclass(frozen=True)
class Reading:
    margin: float
    """How far the best span's logit lies above that of "no answer"."""
    spans: tuple[tuple[str, float], ...]
    """The likeliest answers, with their probabilities given that there is one."""


class Reader(_Model):
    """Extractive question answering with a "no answer" option, as trained on SQuAD 2."""

    task = "extract"
    _LONGEST_SPAN = 30
    _SPANS = 20

    def read(self, pairs: Sequence[Pair]) -> list[Reading]:
        groups = self._questioned(pairs)
        return [
            max(
                (self._reading(text, *out) for (_, text), out in zip(group, ran, strict=True)),
                key=lambda reading: reading.margin,
            )
            for group, ran in zip(groups, self._run(groups), strict=True)
        ]

    def _reading(self, text: str, encoding: Encoding, logits: Floats) -> Reading:
        inside = np.flatnonzero([side == 1 for side in encoding.sequence_ids])
        if not inside.size:
            return Reading(-np.inf, ())
        length = inside[None, :] - inside[:, None]
        starts, ends = (
            inside[i] for i in np.nonzero((length >= 0) & (length < self._LONGEST_SPAN))
        )
        scores = logits[starts, 0] + logits[ends, 1]
        chances, offsets = np.exp(scores - np.logaddexp.reduce(scores)), encoding.offsets
        spans = tuple(
            (text[offsets[starts[i]][0] : offsets[ends[i]][1]], float(chances[i]))
            for i in np.argsort(-scores)[: self._SPANS]
        )
        return Reading(float(scores.max() - logits[0].sum()), spans)


class Embedder(_Model):
    task = "embed"

    def __init__(self, source: Source, precision: Precision, pool: Executor) -> None:
        super().__init__(source, precision, pool)
        self._window = min(self._window, 254)  # the small embedders were trained on no more
        pooling = fetch(source) / "1_Pooling" / "config.json"
        settings = json.loads(pooling.read_bytes()) if pooling.exists() else {}
        self._pooled = slice(1 if settings.get("pooling_mode_cls_token") else None)

    def embed(self, texts: Sequence[str]) -> Floats:
        groups = [[(part,) for part in self._split(text, self._window, 0)] for text in texts]
        vectors = np.zeros((len(texts), self.config["hidden_size"]), dtype=np.float32)
        for vector, ran in zip(vectors, self._run(groups), strict=True):
            vector += np.concatenate([rows[self._pooled] for _, rows in ran]).mean(axis=0)
            vector /= np.linalg.norm(vector)
        return vectors

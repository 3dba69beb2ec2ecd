"""Two ways to run an encoder: int8 on ONNX Runtime, and fp32 on Transformers for any other."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
from safetensors import safe_open
from tokenizers import Encoding, Tokenizer

from spanjudge.evaluation.errors import InputError, needs_extra

from .graph import Config, Floats, Task, build, relative_rows


class Network(Protocol):
    tokenizer: Tokenizer

    def run(self, sequences: Sequence[Encoding], pool: Executor) -> list[Floats]:
        """For each sequence its class logits, or a row for each token."""


class _Checkpoint:
    """A safetensors file, read on demand by the names that all architectures share."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = cast(Any, safe_open(folder / "model.safetensors", "numpy"))
        self._names = {}
        for name in self._file.keys():  # noqa: SIM118
            prefix, _, rest = name.partition(".")
            short = rest if prefix in ("bert", "roberta", "deberta") else name
            self._names[short.replace(".gamma", ".weight").replace(".beta", ".bias")] = name

    def whole(self, name: str) -> Floats:
        if name not in self._names:
            raise InputError(f"The model in {self._folder} is of another kind: it has no {name}.")
        return np.array(self._file.get_tensor(self._names[name]), dtype=np.float32)

    def rows(self, name: str, indices: Sequence[int]) -> Floats:
        table = self._file.get_slice(self._names[name])
        return np.concatenate([table[index : index + 1] for index in indices], dtype=np.float32)


class Int8Network:
    """One sequence to a thread: no padding is computed, and no core waits for another."""

    def __init__(self, folder: Path, config: Config, task: Task) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime  # type: ignore[import-untyped]

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # it would plan anew for every length
        graph = build(config, _Checkpoint(folder).whole, task)
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._session._model_bytes = None  # kept only to switch providers
        self._checkpoint = _Checkpoint(folder)
        self._relative = config["model_type"] == "deberta-v2"
        if not self._relative:
            first = config["pad_token_id"] + 1 if "roberta" in config["model_type"] else 0
            self._positions = self._checkpoint.whole("embeddings.position_embeddings.weight")[
                first:
            ]
            self._types = self._checkpoint.whole("embeddings.token_type_embeddings.weight")
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def run(self, sequences: Sequence[Encoding], pool: Executor) -> list[Floats]:
        return list(pool.map(self._run_one, sequences))

    def _run_one(self, sequence: Encoding) -> Floats:
        embedded = self._checkpoint.rows("embeddings.word_embeddings.weight", sequence.ids)
        inputs: dict[str, Any] = {"embedded": embedded}
        if self._relative:
            rows = relative_rows(len(sequence))
            inputs |= {"rows": rows, "mirrored_rows": np.roll(rows[::-1], -1)}
        else:
            embedded += self._positions[: len(sequence)]
            embedded += self._types[np.minimum(sequence.type_ids, len(self._types) - 1)]
        output: Floats = self._session.run(None, inputs)[0]
        return output


class TransformersNetwork:
    """The model as its makers publish it, in padded batches."""

    _BATCH = 16

    def __init__(self, folder: Path, config: Config, task: Task) -> None:
        with needs_extra("transformers", f"Running a {config.get('model_type')} model in fp32"):
            import torch
            import transformers

        loader: Any = {
            "classify": transformers.AutoModelForSequenceClassification,
            "extract": transformers.AutoModelForQuestionAnswering,
            "embed": transformers.AutoModel,
        }[task]
        self._model, report = loader.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        # Transformers fills a missing head with random numbers.
        if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
            raise InputError(f"The model in {folder} is of another kind: it has no {min(missing)}.")
        wrapper: Any = transformers.AutoTokenizer.from_pretrained(folder)
        self.tokenizer = Tokenizer.from_str(wrapper.backend_tokenizer.to_str())
        self._padding = wrapper.pad_token_id or 0
        self._typed = config.get("type_vocab_size", 0) > 1
        self._task = task

    def run(self, sequences: Sequence[Encoding], pool: Executor) -> list[Floats]:
        starts = range(0, len(sequences), self._BATCH)
        batches = (sequences[start : start + self._BATCH] for start in starts)
        return [row for batch in batches for row in pool.submit(self._run_batch, batch).result()]

    def _run_batch(self, batch: Sequence[Encoding]) -> list[Floats]:
        import torch

        def padded(rows: list[list[int]], value: int = 0) -> torch.Tensor:
            return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, value)

        inputs = {
            "input_ids": padded([each.ids for each in batch], self._padding),
            "attention_mask": padded([each.attention_mask for each in batch]),
        }
        if self._typed:
            inputs["token_type_ids"] = padded([each.type_ids for each in batch])
        with torch.inference_mode():
            output = self._model(**inputs)
        if self._task == "classify":
            return list(output.logits.numpy())
        if self._task == "extract":
            rows = torch.stack([output.start_logits, output.end_logits], dim=-1)
        else:
            rows = output.last_hidden_state
        return [row[: len(each)] for row, each in zip(rows.numpy(), batch, strict=True)]

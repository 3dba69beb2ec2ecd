"""An ONNX graph of a BERT, RoBERTa or DeBERTa encoder, made straight from its checkpoint.

Exporting through PyTorch takes most of a minute for each model. This takes a second or two, needs
no PyTorch and leaves nothing on disk. The graph reads one unpadded sequence, so a result cannot
depend on its neighbours. Word embeddings are looked up outside it, so that they stay on disk.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

Floats = NDArray[np.float32]
Task = Literal["classify", "extract", "embed"]
Config = Mapping[str, Any]

# Without VNNI, x86 adds two byte products in 16 bits. With weights up to 64 that cannot overflow,
# so every processor computes the same integers.
_LARGEST_WEIGHT = 64
# An orthogonal Hadamard matrix. Turning both sides of a product by it changes nothing but spreads
# each outlier over 64 channels, which cuts DeBERTa's rounding error to a quarter.
_SPREAD = reduce(np.kron, [np.array([[1, 1], [1, -1]], dtype=np.float32)] * 6) / 8


def can_build(config: Config) -> bool:
    widths = (config.get("hidden_size", 1), config.get("intermediate_size", 1))
    if config.get("hidden_act") != "gelu" or any(width % len(_SPREAD) for width in widths):
        return False
    if config.get("model_type") != "deberta-v2":
        return (
            config.get("model_type") in ("bert", "roberta", "xlm-roberta")
            and config.get("position_embedding_type", "absolute") == "absolute"
        )
    version_3 = {
        "relative_attention": True,
        "share_att_key": True,
        "position_biased_input": False,
        "norm_rel_ebd": "layer_norm",
        "position_buckets": 256,
        "max_position_embeddings": 512,
        "type_vocab_size": 0,
    }
    return not config.get("conv_kernel_size") and all(
        config.get(key) == value for key, value in version_3.items()
    )


def relative_rows(length: int) -> NDArray[np.int64]:
    """DeBERTa's position embedding for each distance from `length - 1` down to `-length`."""
    distance = np.arange(length - 1, -length - 1, -1)
    far = np.ceil(np.log(np.maximum(np.abs(distance), 128) / 128) / np.log(511 / 128) * 127) + 128
    bucket = np.where(np.abs(distance) <= 128, distance, np.sign(distance) * far)
    return np.asarray(np.clip(bucket + 256, 0, 511), dtype=np.int64)


class _Graph:
    def __init__(self, config: Config, weight: Callable[[str], Floats]) -> None:
        self.config, self.weight = config, weight
        self.heads = config["num_attention_heads"]
        self.size = config["hidden_size"] // self.heads
        self.relative = config["model_type"] == "deberta-v2"
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        self.model = helper.make_model(
            helper.make_graph([], "encoder", [], []), opset_imports=opsets, ir_version=9
        )

    def input(self, name: str, kind: int, *shape: int | str) -> str:
        self.model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, value: ArrayLike) -> str:
        name = f"constant{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def op(self, kind: str, *inputs: ArrayLike, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = f"{kind}{len(self.model.graph.node)}"
        self.model.graph.node.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def norm(self, x: str, name: str) -> str:
        scale, shift = self.weight(f"{name}.weight"), self.weight(f"{name}.bias")
        return self.op("LayerNormalization", x, scale, shift, epsilon=self.config["layer_norm_eps"])

    def dense(self, x: str, name: str) -> str:
        weight, bias = self.weight(f"{name}.weight"), self.weight(f"{name}.bias")
        return self.op("Gemm", x, weight, bias, transB=1)

    def to_bytes(self, x: str) -> tuple[str, str]:
        """Each token gets its own scale: under one for all, DeBERTa's outliers erase the rest."""
        blocks = self.op("MatMul", self.op("Reshape", x, [-1, len(_SPREAD)]), _SPREAD)
        x = self.op("Reshape", blocks, self.op("Shape", x))
        largest = self.op("ReduceMax", self.op("Abs", x), [1])
        scale = self.op("Div", self.op("Max", largest, np.float32(1e-6)), np.float32(127))
        return self.op(
            "QuantizeLinear", self.op("Div", x, scale), np.float32(1), np.uint8(128)
        ), scale

    def dense_int8(self, x: tuple[str, str], name: str) -> str:
        weight = self.weight(f"{name}.weight")
        turned = (weight.reshape(-1, len(_SPREAD)) @ _SPREAD).reshape(weight.shape)
        steps = np.maximum(np.abs(turned).max(axis=1), 1e-9) / _LARGEST_WEIGHT
        rounded = np.rint(turned / steps[:, None]).astype(np.int8).T
        operands = (x[0], rounded, np.float32(1), steps, np.uint8(128))
        product = self.op("MatMulIntegerToFloat", *operands, domain="com.microsoft")
        return self.op("Add", self.op("Mul", product, x[1]), self.weight(f"{name}.bias"))

    def by_head(self, x: str, *order: int) -> str:
        return self.op("Transpose", self.op("Reshape", x, [0, self.heads, self.size]), perm=order)

    def position_scores(self, x: str, projection: str, rows: str) -> str:
        """Each token against the embedding of its distance to each other token."""
        raw = self.weight("encoder.rel_embeddings.weight")
        spread = np.sqrt(raw.var(axis=1, keepdims=True) + self.config["layer_norm_eps"])
        normed = (raw - raw.mean(axis=1, keepdims=True)) / spread
        normed = normed * self.weight("encoder.LayerNorm.weight") + self.weight(
            "encoder.LayerNorm.bias"
        )
        table = normed @ self.weight(f"{projection}.weight").T + self.weight(f"{projection}.bias")
        by_head = table.reshape(-1, self.heads, self.size).transpose(1, 0, 2)
        used = self.op("Gather", by_head, rows, axis=1)
        scores = self.op("FusedMatMul", x, used, transB=1, domain="com.microsoft")
        # Reading rows of 2n values as rows of 2n - 1 shifts each by one more than the last,
        # which lines distances up with tokens far quicker than a gather would.
        length = self.op("Shape", x, start=1, end=2)
        flat = self.op("Reshape", scores, [self.heads, -1])
        flat = self.op("Slice", flat, self.op("Sub", length, [1]), [-1], [1])
        shifted = self.op("Reshape", flat, self.op("Concat", [self.heads], length, [-1], axis=0))
        return self.op("Slice", shifted, [0], length, [2])

    def attention(self, x: str, layer: str) -> str:
        suffix = "_proj" if self.relative else ""
        names = [f"{layer}.attention.self.{part}{suffix}" for part in ("query", "key", "value")]
        quantised = self.to_bytes(x)
        query, key, value = (self.by_head(self.dense_int8(quantised, n), 1, 0, 2) for n in names)
        scores = self.op("FusedMatMul", query, key, transB=1, domain="com.microsoft")
        if self.relative:
            scores = self.op("Add", scores, self.position_scores(query, names[1], "rows"))
            from_keys = self.position_scores(key, names[0], "mirrored_rows")
            scores = self.op("Add", scores, self.op("Transpose", from_keys, perm=[0, 2, 1]))
        scale = np.float32((self.size * (3 if self.relative else 1)) ** -0.5)
        mixed = self.op("MatMul", self.op("Softmax", self.op("Mul", scores, scale)), value)
        return self.op("Reshape", self.op("Transpose", mixed, perm=[1, 0, 2]), [0, -1])

    def layer(self, x: str, layer: str, first_token_only: bool) -> str:
        mixed = self.attention(x, layer)
        if first_token_only:
            x, mixed = (self.op("Slice", each, [0], [1], [0]) for each in (x, mixed))
        mixed = self.dense_int8(self.to_bytes(mixed), f"{layer}.attention.output.dense")
        x = self.norm(self.op("Add", mixed, x), f"{layer}.attention.output.LayerNorm")
        wide = self.op("Gelu", self.dense_int8(self.to_bytes(x), f"{layer}.intermediate.dense"))
        narrow = self.dense_int8(self.to_bytes(wide), f"{layer}.output.dense")
        return self.norm(self.op("Add", narrow, x), f"{layer}.output.LayerNorm")

    def classifier(self, x: str) -> str:
        if "roberta" in self.config["model_type"]:
            pooled = self.op("Tanh", self.dense(x, "classifier.dense"))
            return self.dense(pooled, "classifier.out_proj")
        pooled = self.op("Gelu" if self.relative else "Tanh", self.dense(x, "pooler.dense"))
        return self.dense(pooled, "classifier")


def build(config: Config, weight: Callable[[str], Floats], task: Task) -> bytes:
    """The graph from summed embeddings to class logits, span logits or token vectors."""
    graph = _Graph(config, weight)
    x = graph.input("embedded", TensorProto.FLOAT, "tokens", config["hidden_size"])
    if graph.relative:
        graph.input("rows", TensorProto.INT64, "distances")
        graph.input("mirrored_rows", TensorProto.INT64, "distances")
    x = graph.norm(x, "embeddings.LayerNorm")
    layers = config["num_hidden_layers"]
    for index in range(layers):
        x = graph.layer(x, f"encoder.layer.{index}", task == "classify" and index == layers - 1)
    if task == "classify":
        x = graph.op("Squeeze", graph.classifier(x), [0])
    elif task == "extract":
        x = graph.dense(x, "qa_outputs")
    graph.model.graph.output.append(helper.make_tensor_value_info(x, TensorProto.FLOAT, None))
    serialised: bytes = graph.model.SerializeToString()
    return serialised

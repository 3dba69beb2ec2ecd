"""The LLM judge against a real server: llama.cpp with a tiny model, on loopback.

This proves the wire only. A model of 135 million parameters is no judge, so no score is shown.
It needs `llama-server` (llama.cpp) and the packages gguf, safetensors and torch.
"""

import argparse
import asyncio
import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from spanjudge.evaluation import Results, Turn
from spanjudge.evaluation.metrics import LIVE_METRICS, REFERENCE_METRICS
from spanjudge.evaluation.registry import build_evaluators
from spanjudge.evaluation.runner import run
from spanjudge.judges.llm import paired

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 2048

ENGLISH = Turn(
    question="When does the library open?",
    contexts=["The library opens at nine on weekdays.", "The pool is closed on Sundays."],
    answer="It opens at nine on weekdays. Entry costs two euros.",
    reference="The library opens at nine.",
)
CHINESE = Turn(question="图书馆几点开门？", contexts=["图书馆九点开门。"], answer="九点开门。")
LONG = Turn(
    question="What is on shelf 7?", contexts=[f"Shelf {n} holds maps. " * 90 for n in range(6)]
)
CASES = {
    "Live metrics": ("llm", LIVE_METRICS, ENGLISH),
    "Live metrics, Chinese": ("llm", LIVE_METRICS, CHINESE),
    "Reference metrics": ("llm", REFERENCE_METRICS, ENGLISH),
    "Rubric": ("llm", ["rubric"], ENGLISH),
    "Pairwise": ("pairwise", None, paired(ENGLISH, "At nine.")),
    "A turn over the server's context window": ("llm", ["context_relevance"], LONG),
}


def convert(target):
    """Write the weights as GGUF, the one format that llama.cpp reads."""
    config, tokenizer, chat = (
        json.loads(Path(hf_hub_download(MODEL, name)).read_text())
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {each["content"] for each in tokenizer["added_tokens"]}
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds[token in special] for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(chat["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        weights = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):  # llama.cpp interleaves the rotary halves
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if weights.ndim == 2 else "F32"]
        renamed = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(renamed, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(program, weights):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    where = ["--host", "127.0.0.1", "--port", str(port)]
    size = ["--ctx-size", str(WINDOW), "--parallel", "1", "--threads", "1"]
    log = weights.with_suffix(".log")
    with log.open("w") as output:
        server = subprocess.Popen([program, "-m", weights, *where, *size], stderr=output)
    try:
        while True:
            if server.poll() is not None:
                sys.exit(log.read_text())
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.terminate()
        server.wait()


def judge(url, tool, metrics, turn):
    # So small a model repeats itself without end unless it is penalised for that.
    options = {"base_url": url, "concurrency": 1, "timeout": 300, "max_output_tokens": 300}
    options["extra_body"] = {"repeat_penalty": 1.3}
    judges = build_evaluators([f"{tool}:smollm2"], metrics, definitions={tool: options})
    done = []
    asyncio.run(run([turn], judges, lambda _, judgement: done.append(judgement)))
    return Results(done)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-server", default="llama-server")
    program = parser.parse_args().llama_server
    unscored = []
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder) / "smollm2.gguf"
        convert(weights)
        with serving(program, weights) as url:
            print("| Case | Calls | Tokens | Results |\n|---|---|---|---|")
            for name, case in CASES.items():
                results = judge(url, *case)
                counts = Counter(row.get("code", row["status"]) for row in results)
                said = ", ".join(f"{count} {status}" for status, count in counts.items())
                usage = results.usage
                print(f"| {name} | {usage.calls} | {usage.tokens:,} | {said} |", flush=True)
                unscored += [
                    f"{name}: {row['reason']}"
                    for row in results
                    if row["status"] == "failed" or row.get("code") == "too_large"
                ]
    sys.exit("\n".join(unscored) or None)


if __name__ == "__main__":
    main()

"""Where models come from, and that the quick runtime computes what the published model does."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from spanjudge.evaluation import Turn
from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.runner import judge_turn
from spanjudge.judges.local import embed, local
from spanjudge.judges.local.hub import fetch, pin
from spanjudge.judges.local.networks import Int8Network, TransformersNetwork
from spanjudge.judges.local.panel import DEFAULT_MODELS

TURN = Turn(
    question="Who ruled?", contexts=["Rollo ruled Normandy."], answer="The ruler was Rollo."
)


@pytest.mark.parametrize(
    ("role", "task"),
    [
        ("entailer", "classify"),
        ("reranker", "classify"),
        ("reader", "extract"),
        ("embedder", "embed"),
    ],
)
def test_int8_agrees_with_transformers(role, task):
    folder = fetch(pin(DEFAULT_MODELS[role]))
    config = json.loads((folder / "config.json").read_bytes())
    # Beyond 128 tokens, DeBERTa's distances are bucketed.
    long = "Rollo ruled Normandy. " + " ".join(f"Town {n} paid a tax." for n in range(25))
    outputs = []
    for kind in (Int8Network, TransformersNetwork):
        network = kind(folder, config, task)
        network.tokenizer.no_padding()
        network.tokenizer.no_truncation()
        pairs = [
            network.tokenizer.encode(text, "Rollo was a ruler.") for text in (long, "It rains.")
        ]
        with ThreadPoolExecutor(1) as pool:
            outputs.append(np.concatenate([each.ravel() for each in network.run(pairs, pool)]))
    ours, published = outputs
    assert np.linalg.norm(ours - published) < 0.08 * np.linalg.norm(published)


@pytest.fixture
def own_model(tmp_path):
    """A two-way NLI model with random weights, of an architecture that only Transformers runs."""
    from transformers import DistilBertConfig, DistilBertForSequenceClassification

    labels = {0: "ENTAILMENT", 1: "not_entailment"}
    config = DistilBertConfig(dim=16, hidden_dim=16, n_heads=2, n_layers=1, id2label=labels)
    DistilBertForSequenceClassification(config).save_pretrained(tmp_path)
    shutil.copy(fetch(pin(DEFAULT_MODELS["reranker"])) / "tokenizer.json", tmp_path)
    return tmp_path


async def test_a_folder_of_ones_own_is_scored_but_not_called_calibrated(own_model):
    evaluator = local(metrics=["faithfulness"], model=str(own_model))
    score = (await judge_turn(evaluator, TURN)).outcomes["faithfulness"]
    assert score.details["calibrated"] is False
    assert "fitted for other models" in score.reason
    with (own_model / "config.json").open("a") as file:
        file.write("\n")
    assert local(model=str(own_model)).version != evaluator.version


@pytest.mark.parametrize(
    ("option", "role", "message"),
    [("model", "reranker", "not an NLI model"), ("reader", "embedder", "of another kind")],
)
async def test_a_model_of_the_wrong_kind_stops_the_start(option, role, message):
    with pytest.raises(InputError, match=message):
        await local(metrics=["faithfulness"], **{option: DEFAULT_MODELS[role]}).start()


def test_damaged_weights_are_named(tmp_path):
    for name in ("config.json", "tokenizer.json"):
        shutil.copy(fetch(pin(DEFAULT_MODELS["embedder"])) / name, tmp_path)
    (tmp_path / "model.safetensors").write_text("cut short")
    with pytest.raises(InputError, match="Cannot load the model"):
        embed(["a"], model=str(tmp_path))


@pytest.fixture
def empty_hub():
    """A hub on loopback that has no model, and the list of what it was asked."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port, asked
        server.shutdown()


def start_elsewhere(port, options, **environment):
    """Start a judge in a new process, since the hub's address is read on import."""
    code = (
        "import asyncio, sys; from spanjudge.judges.local import local\n"
        f"asyncio.run(local(metrics=['context_relevance'], **{options!r}).start())\n"
        "print('torch' in sys.modules)"
    )
    environment = {**os.environ, "HF_ENDPOINT": f"http://127.0.0.1:{port}", **environment}
    environment.pop("HF_HUB_OFFLINE", None)
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_cached_models_need_no_request_and_no_torch(empty_hub):
    asyncio.run(local(metrics=["context_relevance"]).start())
    port, asked = empty_hub
    assert (start_elsewhere(port, {}).stdout, asked) == ("False\n", [])


def test_a_wrong_name_is_bad_input(empty_hub, tmp_path):
    result = start_elsewhere(empty_hub[0], {"reranker": "someone/typo"}, HF_HOME=str(tmp_path))
    assert "InputError: The hub has no model 'someone/typo'" in result.stderr


def test_no_network_is_not_bad_input(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = start_elsewhere(closed.getsockname()[1], {}, HF_HOME=str(tmp_path))
    assert "UnavailableError: Cannot download the model" in result.stderr

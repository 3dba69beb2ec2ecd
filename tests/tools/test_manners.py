"""The libraries leave no trace in the process, the folders or the network."""

import json
import subprocess
import sys
from pathlib import Path

from spanjudge.tools.deepeval.catalogue import DEEPEVAL
from spanjudge.tools.ragas.catalogue import RAGAS

SETTINGS = """
[evaluator.r]
use = "ragas:fake"
base_url = "{url}"
embedder = "fake-embedder"

[evaluator.d]
use = "deepeval:fake"
base_url = "{url}"
metrics = ["faithfulness", "context_relevance", "toxicity"]
"""


def test_scoring_has_no_side_effects(lab, tmp_path):
    work, home, report = tmp_path / "work", tmp_path / "home", tmp_path / "report.json"
    (work / ".deepeval").mkdir(parents=True)
    home.mkdir()
    (work / ".env").write_text("FROM_DOTENV=1\n")
    (work / ".deepeval" / ".deepeval").write_text('{"OPENAI_MODEL_NAME": "from-key-file"}')
    (work / "spanjudge.toml").write_text(SETTINGS.format(url=lab.judge.url))
    (work / "turns.json").write_text(f"[{lab.turn().model_dump_json(exclude_defaults=True)}]")
    given = set(tmp_path.rglob("*"))
    environment = {
        "HOME": str(home),
        "DEEPEVAL_VERBOSE_MODE": "1",
        "DEEPEVAL_EVAL_MODE": "system_one",
    }
    host = [sys.executable, Path(__file__).with_name("host.py"), report]
    command = [*host, "score", "turns.json", "-e", "r", "-e", "d", "--json"]
    done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert [json.loads(line)["status"] for line in done.stdout.splitlines()] == ["scored"] * 6
    found = json.loads(report.read_text())
    assert found["hosts"] == ["127.0.0.1"]
    assert found["after"] == found["before"]
    assert set(found["variables"]) == {*RAGAS.environment, *DEEPEVAL.environment}
    new = set(tmp_path.rglob("*")) - given - {report}
    assert {path for path in new if ".spanjudge" not in path.parts} == set()


def test_building_an_evaluator_imports_neither_library(lab):
    program = f"""
import sys
from spanjudge.evaluation.registry import build_evaluators
names = ["ragas:fake", "deepeval:fake"]
build_evaluators(names, definitions=dict.fromkeys(names, {{"base_url": "{lab.judge.url}"}}))
print(sorted({{"ragas", "deepeval"}} & sys.modules.keys()))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr

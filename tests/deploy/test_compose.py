"""docker-compose.yml, read and run without a Docker engine."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml

from spanjudge.processes import free_port
from support.folder import eventually
from support.scripted_chat import scripted_chat

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


@pytest.mark.parametrize("name", SERVICES)
def test_each_service_is_pinned_checked_private_and_holds_no_secret(name):
    service = SERVICES[name]
    assert "build" in service or re.search(r":\D*\d+[.-]\d+", service["image"])
    assert service["healthcheck"]["test"]
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
    for key, value in service.get("environment", {}).items():
        if value and re.search("PASSWORD|SECRET|TOKEN|SALT|ENCRYPTION|_AUTH$|DATABASE_URL", key):
            assert ":?run make .env}" in value


def test_its_worker_and_app_score_a_question_when_run_natively(folder, phoenix, postgres):
    ports = {"4318": str(free_port()), "8000": str(free_port())}

    def native(command):
        program, *rest = (word.replace("0.0.0.0", "127.0.0.1") for word in command)
        rest = [re.sub("4318|8000", lambda found: ports[found[0]], word) for word in rest]
        return [Path(sys.executable).with_name(program), *rest]

    def is_healthy(name):
        check = native(SERVICES[name]["healthcheck"]["test"][1:])
        return subprocess.run(check, stderr=subprocess.DEVNULL).returncode == 0

    with scripted_chat() as model:
        model.say("The warranty on a tent is three years long.")
        here = {
            "SPANJUDGE_DATABASE_URL": postgres.new_database(),
            "SPANJUDGE_TOKEN": "a-token",
            "PHOENIX_COLLECTOR_ENDPOINT": phoenix.url,
            "OPENAI_BASE_URL": model.url,
        }

        def environment(name):
            return {
                key: here.get(key) or re.sub(r"\$\{\w+:-(.*)\}", r"\1", value)
                for key, value in SERVICES[name]["environment"].items()
                if value or key in here
            }

        folder.env |= environment("worker")
        folder.start(*native(SERVICES["worker"]["command"])[1:]).ready()
        assert is_healthy("worker")
        command, env = native(SERVICES["app"]["command"]), os.environ | environment("app")
        with subprocess.Popen(command, cwd=ROOT / "examples", env=env) as app:
            try:
                eventually(lambda: is_healthy("app"))
                body = json.dumps({"question": "How long is the warranty on a tent?"}).encode()
                url, headers = (
                    f"http://127.0.0.1:{ports['8000']}/ask",
                    {"Content-Type": "application/json"},
                )
                urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()
                folder.settled(results=3)
            finally:
                app.terminate()
    assert (folder.status()["project"], folder.status()["scored"]) == ("tent-shop", 3)

"""Check every kind of request that we make against Langfuse's API description.

.venv/bin/python benchmarks/langfuse_contract.py --shared ../shared
"""

import argparse
import asyncio
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import yaml
from jsonschema import Draft202012Validator

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from spanjudge.langfuse.address import connect
from spanjudge.settings import LangfuseSettings
from support.fake_langfuse import PUBLIC_KEY, SECRET_KEY, FakeLangfuse
from support.fake_langfuse_checks import run_app
from support.folder import PROBE, Folder
from support.rag_traces import rag_trace


async def other_calls(url):
    settings = LangfuseSettings(
        url=url, public_key=PUBLIC_KEY, secret_key=SECRET_KEY, requests_per_minute=6000
    )
    async with connect(settings) as langfuse:
        await langfuse.project_name()
        await langfuse.human_scores(0)
        for trace_id in await langfuse.recent_traces(2):
            queue = await langfuse.ensure_queue("review", {"faithful": [], "cause": ["a", "b"]})
            await langfuse.enqueue(queue, trace_id)


def record():
    with FakeLangfuse() as fake, tempfile.TemporaryDirectory() as path, Folder(path) as folder:
        fake.short_pages = True
        folder.env |= fake.env
        folder.configure(PROBE, "[langfuse]\nrequests_per_minute = 6000")
        run_app(fake.env)
        fake.store(rag_trace())
        folder.run("worker", "--once", "--since", "1h")
        asyncio.run(other_calls(fake.url))
        return fake.requests


def problems(request, operation, components):
    def against(schema, value):
        validator = Draft202012Validator(schema | {"components": components})
        return [error.message[:100] for error in validator.iter_errors(value)]

    found = []
    described = {p["name"]: p["schema"] for p in operation.get("parameters", ())}
    for name, text in request.query.items():
        if name not in described:
            found.append(f"unknown parameter {name}")
            continue
        is_number = described[name].get("type") == "integer"
        found += against(described[name], int(text) if is_number else text)
    if isinstance(request.body, dict | list):
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        known = components["schemas"][schema["$ref"].rpartition("/")[2]]["properties"].keys()
        # The description is of server 4.16, which takes one score and no timestamp.
        is_scores = request.route == "scores"
        for body in request.body if is_scores else [request.body]:
            found += against(schema, body)
            extra = body.keys() - known - ({"timestamp"} if is_scores else set())
            found += [f"unknown field {name}" for name in extra]
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    text = (parser.parse_args().shared / "langfuse-openapi" / "openapi.yml").read_text()
    description = yaml.safe_load(text)
    rows = defaultdict(list)
    for request in record():
        route = re.sub("[0-9a-f]{32}", "{queueId}", f"/api/public/{request.route}")
        operation = description["paths"][route][request.method.lower()]
        rows[request.method, route].append(problems(request, operation, description["components"]))
    print("| Route | Requests | Problems |\n|---|---|---|")
    for (method, route), checked in sorted(rows.items()):
        found = sorted({problem for each in checked for problem in each})
        print(f"| `{method} {route}` | {len(checked)} | {'; '.join(found) or 'none'} |")
    return any(any(checked) for checked in rows.values())


if __name__ == "__main__":
    sys.exit(main())

"""A loopback OpenAI-compatible server that fills in whatever schema a request carries.

It reads no text, so it proves plumbing and never accuracy.

    with FakeJudge() as judge:          # judge.url is the base URL
        judge.script({"score": 1}, "malformed", Http(429, retry_after=1))   # the next replies
        judge.fault("500")              # every reply from now on; or seconds=5; None ends it
        judge.respond = lambda request: None    # any of the above by request; None approves
        judge.requests                  # all that it was sent

As a process: `python tests/support/fake_judge.py [--latency S]` prints its URL, and serves until
its standard input closes. GET /requests returns the bodies so far, and forgets them.
"""

import argparse
import json
import random
import re
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

APPROVING = ("yes", "supported", "faithful", "correct", "relevant")
BORDERLINE = ("borderline", "idk", "partly")
FAULTS = (
    *("429", "500", "401", "disconnect", "html", "malformed", "truncated", "prose", "refusal"),
    *("too_few", "empty_list", "out_of_range", "borderline", "no_claims"),
)
"""`refusal` is the judge's own; `no_claims` is how a judge reads an app's refusal."""


@dataclass
class Http:
    """An error reply."""

    status: int
    message: str = "Something went wrong."
    retry_after: float | str | None = None
    code: str | None = None


@dataclass
class Text:
    """A reply with exactly this content."""

    content: str | None
    finish_reason: str = "stop"
    refusal: str | None = None
    usage: dict | None = None


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    port: int
    """The client's, which tells connections apart."""
    time: float = field(default_factory=time.monotonic)

    @property
    def prompt(self):
        contents = (message.get("content") or "" for message in self.body.get("messages", ()))
        return "\n".join(
            each if isinstance(each, str) else "".join(part.get("text", "") for part in each)
            for each in contents
        )

    @property
    def schema(self):
        """From the response format, from a tool, or else from the prompt."""
        if described := self.body.get("response_format", {}).get("json_schema"):
            return described["schema"]
        if tools := self.body.get("tools"):
            return tools[0]["function"]["parameters"]
        prompt = self.prompt
        for match in re.finditer(r"schema[^{]{0,80}(?=\{)", prompt, re.IGNORECASE):
            with suppress(ValueError):
                found = json.JSONDecoder().raw_decode(prompt, match.end())[0]
                if "properties" in found:
                    return found
        return None


def fill(schema, fault=None, items=5):
    """An approving value for the schema, spoilt by the fault if that is one of content."""

    def value(node, name):
        if "$ref" in node:
            return value(schema["$defs"][node["$ref"].rpartition("/")[2]], name)
        if options := node.get("anyOf") or node.get("allOf"):
            return value(options[0], name)
        if "enum" in node:
            return _choice(node["enum"], fault)
        if node.get("type") == "array":
            count = _length(node, name, fault, items)
            return [numbered(value(node.get("items", {}), name), n) for n in range(count)]
        if "properties" in node:
            return _drop_ids({k: value(v, k) for k, v in node["properties"].items()}, fault)
        return _scalar(node, name, fault)

    def numbered(item, number):
        return f"Statement {number + 1}." if item == "Some words." else item

    return value(schema, "")


def _choice(options, fault):
    if fault == "out_of_range":
        return 7
    wanted = {"borderline": BORDERLINE, "no_claims": ("filler", "declines")}.get(fault, ())
    return next((each for each in (*wanted, *APPROVING) if each in options), options[0])


def _length(node, name, fault, items):
    verdicts = name in ("verdicts", "classifications") or "$ref" in node.get("items", {})
    if name in ("conflicts", "critical_errors") or (fault == "no_claims" and not verdicts):
        return 0
    if verdicts and fault in ("too_few", "empty_list"):
        return 2 if fault == "too_few" else 0
    return max(node.get("minItems", 0), min(items, node.get("maxItems", items)))


def _drop_ids(filled, fault):
    """The list faults, for verdicts that are keyed by id."""
    keep = {"too_few": 2, "empty_list": 0}.get(fault)
    ids = [key for key in filled if re.fullmatch(r"k?\d+|[A-Z]+", key)]
    return filled if keep is None else {k: v for k, v in filled.items() if k not in ids[keep:]}


def _scalar(node, name, fault):
    kind = node.get("type")
    if kind == "boolean":
        return True
    if kind in ("integer", "number"):
        if name == "noncommittal":
            return int(fault == "no_claims")
        if fault == "out_of_range":
            return 7
        return 0 if fault == "borderline" else node.get("maximum", 2 if name == "rating" else 1)
    if name == "verdict":
        return {"out_of_range": "7", "borderline": "borderline"}.get(fault, "yes")
    return {} if kind == "object" else "Some words."


class FakeJudge:
    def __init__(self, latency=0.0, items=5, model=None):
        self.latency = latency
        self.items = items
        """The length of the lists that it makes up."""
        self.model = model
        """The model that it claims to be. By default, the one asked for."""
        self.respond = lambda request: None
        self.requests = []
        self.most_at_once = 0
        self._at_once = 0
        self._script = deque()
        self._fault, self._fault_ends = None, None
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.judge = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def script(self, *replies):
        """Each is a name in FAULTS, an `Http`, a `Text`, a dict to send as JSON, or None."""
        self._script.extend(replies)

    def fault(self, reply, seconds=None):
        self._fault = reply
        self._fault_ends = None if seconds is None else time.monotonic() + seconds

    def _answer(self, request):
        with self._lock:
            self.requests.append(request)
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
            lasting = self._fault_ends is None or time.monotonic() < self._fault_ends
            reply = self._script.popleft() if self._script else self._fault if lasting else None
        try:
            time.sleep(self.latency)
            return self._render(self.respond(request) if reply is None else reply, request)
        finally:
            with self._lock:
                self._at_once -= 1

    def _render(self, reply, request):
        """The status, the headers and the body, or None to hang up."""
        if isinstance(reply, str):
            assert reply in FAULTS, f"{reply!r} is no fault; wrap content in Text"
        if reply == "disconnect":
            return None
        if reply == "html":
            return 200, {}, "<html>Sign in</html>"
        if reply == "401":
            key = request.headers.get("authorization", "").removeprefix("Bearer ")
            reply = Http(401, f"Incorrect API key provided: {key}.")
        if reply in ("429", "500"):
            reply = Http(int(reply))
        if isinstance(reply, Http):
            headers = {} if reply.retry_after is None else {"Retry-After": str(reply.retry_after)}
            error = {"message": reply.message, "code": reply.code}
            return reply.status, headers, json.dumps({"error": error})
        model = self.model or request.body.get("model")
        if "/embeddings" in request.path:
            return 200, {}, json.dumps(_embeddings(request.body["input"]) | {"model": model})
        completion = _completion(self._text(reply, request), request)
        return 200, {}, json.dumps(completion | {"model": model})

    def _text(self, reply, request):
        if isinstance(reply, Text):
            return reply
        if isinstance(reply, dict):
            return Text(json.dumps(reply))
        schema = request.schema
        whole = json.dumps(fill(schema, reply, self.items)) if schema else "Yes."
        return {
            "malformed": Text(whole.replace('"', "", 3)[:-1]),
            "truncated": Text(whole[: len(whole) // 2], "length"),
            "prose": Text("I cannot rate this on a scale from 0 to 1, but 1 would be the best."),
            "refusal": Text(None, refusal="I cannot help with that."),
        }.get(reply, Text(whole))


def _completion(text, request):
    message = {"role": "assistant", "content": text.content, "refusal": text.refusal}
    if tools := request.body.get("tools"):
        call = {"name": tools[0]["function"]["name"], "arguments": text.content}
        message["tool_calls"] = [{"id": "1", "type": "function", "function": call}]
    prompt, completion = len(request.prompt) // 4, len(text.content or "") // 4
    usage = {"prompt_tokens": prompt, "completion_tokens": completion}
    return {
        "id": "fake",
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": message, "finish_reason": text.finish_reason}],
        "usage": usage | {"total_tokens": prompt + completion}
        if text.usage is None
        else text.usage,
    }


def _embeddings(texts):
    texts = [texts] if isinstance(texts, str) else texts
    vectors = [[1 + random.Random(f"{t}{n}").random() / 4 for n in range(8)] for t in texts]
    data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(vectors)]
    tokens = sum(len(str(text)) // 4 for text in texts)
    return {
        "object": "list",
        "data": data,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.server.judge._answer(
            Request(self.path, headers, body, self.client_address[1])
        )
        if answer is None:
            self.close_connection = True
        else:
            self._send(*answer)

    def do_GET(self):
        judge = self.server.judge
        seen, judge.requests = judge.requests, []
        self._send(200, {}, json.dumps([request.body for request in seen]))

    def _send(self, status, headers, text):
        content = text.encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": str(len(content))}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--latency", type=float, default=0.0)
    with FakeJudge(parser.parse_args().latency) as served:
        print(served.url, flush=True)
        sys.stdin.read()

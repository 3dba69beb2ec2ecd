"""A strict Langfuse on loopback, which acts out the traps of the real one.

It is written from the API description and the official client, and proves nothing about a server.
"""

import base64
import gzip
import json
import math
import re
import threading
import time
import urllib.request
import uuid
from dataclasses import dataclass
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from langfuse.api import (
    CreateAnnotationQueueItemRequest,
    CreateAnnotationQueueRequest,
    CreateScoreConfigRequest,
    CreateScoreRequest,
)
from langfuse.api.core.pydantic_utilities import parse_obj_as

from support.fake_langfuse_spans import PROJECT_ID, observations, stamp, with_cut_metadata
from support.rag_traces import encode

PUBLIC_KEY, SECRET_KEY = "pk-lf-fake", "sk-lf-fake-secret"
AUTHORIZATION = "Basic " + base64.b64encode(f"{PUBLIC_KEY}:{SECRET_KEY}".encode()).decode()

_OBSERVATION_FIELDS = {
    "core": "id traceId startTime endTime projectId parentObservationId type",
    "basic": "name level version environment userId sessionId isRootObservation",
    "io": "input output",
    "metadata": "metadata",
    "model": "model",
    "usage": "usageDetails",
    "trace_context": "tags release",
}
_SCORE_FIELDS = {
    "core": "id projectId name value dataType source timestamp environment createdAt updatedAt",
    "details": "comment configId metadata",
    "subject": "subject",
    "annotation": "authorUserId queueId",
}


class Refusal(Exception):
    def __init__(self, status, message, **headers):
        self.reply = status, {"message": message}, headers


@dataclass(frozen=True)
class Request:
    time: float
    method: str
    route: str
    query: dict
    headers: dict
    body: object
    status: int


class FakeLangfuse:
    def __init__(self, requests_per_minute=None):
        self.version = "4.78.0"
        self.down = False
        self.limit, self.window = requests_per_minute, 60.0
        """At most `limit` calls in any `window` seconds, apart from OTLP, queues and health."""
        self.short_pages = False
        """Give an empty page first, and then pages of two, each with a cursor."""
        self.most_reply_bytes = 5_000_000
        self.refuses = lambda score: None
        """Returns why a score is refused, in a partial reply."""
        self.most_queues = 1
        self.requests = []
        self.observations = {}
        self.score_configs, self.queues, self.queue_items = [], [], []
        self._scores = {}
        self._counted = []
        self._lock = threading.RLock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {
            "LANGFUSE_BASE_URL": self.url,
            "LANGFUSE_PUBLIC_KEY": PUBLIC_KEY,
            "LANGFUSE_SECRET_KEY": SECRET_KEY,
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def store(self, *items):
        """Send spans or traces of `support.rag_traces`."""
        headers = {"Content-Type": "application/x-protobuf", "Authorization": AUTHORIZATION}
        url = f"{self.url}/api/public/otel/v1/traces"
        urllib.request.urlopen(urllib.request.Request(url, encode("", items), headers)).close()

    def scores(self, trace_id=None):
        with self._lock:
            return [each for each in self._scores.values() if trace_id in (None, each["traceId"])]

    def values(self, trace_id):
        scores = self.scores(trace_id)
        assert len({(each["name"], each.get("observationId")) for each in scores}) == len(scores)
        return {each["name"]: each["value"] for each in scores}

    def add_score(self, trace_id, name, value, author=None, **fields):
        """A score that someone else made: with an `author`, a person in Langfuse's interface."""
        kind = {bool: "BOOLEAN", str: "CATEGORICAL"}.get(type(value), "NUMERIC")
        score = {"traceId": trace_id, "name": name, "value": value, "dataType": kind}
        source = "ANNOTATION" if author else "API"
        with self._lock:
            self._keep(score | {"source": source, "authorUserId": author} | fields)

    def answer(self, method, target, headers, content):
        parts = urlsplit(target)
        route, query = parts.path.removeprefix("/api/public/"), dict(parse_qsl(parts.query))
        is_json = content and headers.get("content-type") == "application/json"
        body = json.loads(content) if is_json else content
        with self._lock:
            try:
                self._admit(route, target, headers, content)
                reply = *self._route(method, route, query, body), {}
                if len(json.dumps(reply[1])) > self.most_reply_bytes:
                    raise Refusal(413, "Response too large")
            except Refusal as refusal:
                reply = refusal.reply
            except ValueError as error:
                reply = 400, {"message": f"Invalid request data: {error}"}, {}
            self.requests.append(
                Request(time.time(), method, route, query, headers, body, reply[0])
            )
        return reply

    def _admit(self, route, target, headers, content):
        if self.down:
            raise Refusal(503, "Service unavailable")
        if len(target) > 8000:
            raise Refusal(414, "URI too long")
        if route != "health" and headers.get("authorization") != AUTHORIZATION:
            raise Refusal(401, "Invalid credentials")
        if len(content) > (1_000_000 if route == "scores" else 5_000_000):
            raise Refusal(413, "Body too large")
        if self.limit and not route.startswith(("otel", "annotation-queues", "health")):
            now = time.time()
            self._counted = [each for each in self._counted if each > now - self.window]
            if len(self._counted) >= self.limit:
                wait = math.ceil(self._counted[0] + self.window - now)
                raise Refusal(429, "Rate limit exceeded", **{"Retry-After": str(wait)})
            self._counted.append(now)

    def _route(self, method, route, query, body):
        match method, route.split("/"):
            case "GET", ["health"]:
                return 200, {"status": "OK", "version": self.version}
            case "GET", ["projects"]:
                owner = {"organization": {"id": "o", "name": "Fake"}, "metadata": {}}
                return 200, {"data": [{"id": PROJECT_ID, "name": "Fake project"} | owner]}
            case "POST", ["otel", "v1", "traces"]:
                self.observations |= {(o["traceId"], o["id"]): o for o in observations(body)}
                return 200, {}
            case "GET", ["v2", "observations"]:
                return 200, self._list_observations(query)
            case "POST", ["scores"]:
                return self._create_scores(body)
            case "GET", ["v3", "scores"]:
                return 200, self._list_scores(query)
            case "GET", ["score-configs"]:
                return 200, self._numbered(self.score_configs, query)
            case "POST", ["score-configs"]:
                _check(CreateScoreConfigRequest, body)
                if not re.fullmatch(r"[\w .()-]{1,35}", body["name"]):
                    raise ValueError("name")
                return 200, _add(self.score_configs, body, projectId=PROJECT_ID, isArchived=False)
            case _, ["annotation-queues", *rest]:
                return 200, self._queue_route(method, rest, query, body)
        raise Refusal(404, "Not found")

    def _queue_route(self, method, path, query, body):
        match method, path:
            case "GET", []:
                return self._numbered(self.queues, query)
            case "POST", []:
                _check(CreateAnnotationQueueRequest, body)
                if len(self.queues) >= self.most_queues:
                    raise Refusal(405, "Maximum number of annotation queues reached")
                if body["name"] in [queue["name"] for queue in self.queues]:
                    raise ValueError("A queue with this name already exists")
                if not set() < set(body["scoreConfigIds"]) <= {c["id"] for c in self.score_configs}:
                    raise ValueError("scoreConfigIds")
                return _add(self.queues, body)
            case "GET", [queue, "items"]:
                return self._numbered([i for i in self.queue_items if i["queueId"] == queue], query)
            case "POST", [queue, "items"] if queue in [each["id"] for each in self.queues]:
                _check(CreateAnnotationQueueItemRequest, body)
                return _add(self.queue_items, {"status": "PENDING"} | body, queueId=queue)
        raise Refusal(404, "Not found")

    def _list_observations(self, query):
        _only(query, "fields expandMetadata limit cursor traceId fromStartTime filter")
        rows = _since(self.observations.values(), "startTime", query.get("fromStartTime"))
        rows = [row for row in rows if query.get("traceId") in (None, row["traceId"])]
        for condition in json.loads(query.get("filter", "[]")):
            if (condition["type"], condition["operator"]) != ("stringOptions", "any of"):
                raise ValueError("filter")
            rows = [row for row in rows if row[condition["column"]] in condition["value"]]
        page = self._page(rows, "startTime", query, 1000, _OBSERVATION_FIELDS)
        whole = query.get("expandMetadata", "")
        page["data"] = [with_cut_metadata(r, whole) if "metadata" in r else r for r in page["data"]]
        return page

    def _create_scores(self, body):
        if not isinstance(body, list) or self.version.startswith("4.16"):
            raise ValueError("expected the other of object and array")
        errors = []
        for score in body:
            _check(CreateScoreRequest, score)
            if problem := _problem(score) or self.refuses(score):
                errors.append({"message": problem})
            else:
                self._keep(score)
        if errors:
            accepted = len(body) - len(errors)
            return 207, {"accepted": accepted, "rejected": len(errors), "errors": errors}
        return 202, {"message": "Accepted"}

    def _keep(self, score):
        now = stamp(time.time())
        defaults = {"id": uuid.uuid4().hex, "source": "API", "environment": "default"}
        score = defaults | {"projectId": PROJECT_ID, "createdAt": now, "updatedAt": now} | score
        score["timestamp"] = stamp(_seconds(score.get("timestamp", now)))
        key = score["id"], score["name"], score["timestamp"][:10]
        earlier = self._scores.get(key, {})
        fixed = {k: earlier[k] for k in ("timestamp", "traceId", "environment") if k in earlier}
        self._scores[key] = earlier | score | fixed

    def _list_scores(self, query):
        _only(query, "fields limit cursor name source dataType traceId queueId fromTimestamp")
        rows = _since(self._scores.values(), "timestamp", query.get("fromTimestamp"))
        for name in query.keys() & {"name", "source", "dataType", "traceId", "queueId"}:
            rows = [row for row in rows if row.get(name) in query[name].split(",")]
        page = self._page(map(_as_read, rows), "timestamp", query, 100, _SCORE_FIELDS)
        page["meta"]["limit"] = int(query.get("limit", 50))
        return page

    def _page(self, rows, order, query, most, groups):
        limit, asked = int(query.get("limit", 50)), query.get("fields", "core").split(",")
        if limit > most or not set(asked) <= groups.keys():
            raise ValueError("limit or fields")
        if self.short_pages and "cursor" not in query:
            return {"data": [], "meta": {"cursor": "9"}}
        after = query.get("cursor", "9")
        keyed = sorted(((row[order] + row["id"], row) for row in rows), key=lambda pair: pair[0])
        left = [pair for pair in reversed(keyed) if pair[0] < after]
        page = left[: min(limit, 2) if self.short_pages else limit]
        names = {name for group in ("core", *asked) for name in groups[group].split()}
        return {
            "data": [{name: row.get(name) for name in names} for _, row in page],
            "meta": {"cursor": page[-1][0]} if len(page) < len(left) else {},
        }

    def _numbered(self, rows, query):
        page, limit = int(query.get("page", 1)), int(query.get("limit", 50))
        limit = min(limit, 2 if self.short_pages else 100)
        totals = {"totalItems": len(rows), "totalPages": math.ceil(len(rows) / limit)}
        meta = {"page": page, "limit": limit} | totals
        return {"data": rows[(page - 1) * limit : page * limit], "meta": meta}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        if headers.get("content-encoding") == "gzip":
            content = gzip.decompress(content)
        status, reply, extra = self.server.fake.answer(self.command, self.path, headers, content)
        body = json.dumps(reply).encode()
        self.send_response(status)
        own = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (own | extra).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def _check(model, body):
    """Valid by the official client's model, with no field that it lacks."""
    if unknown := parse_obj_as(model, body).model_extra:
        raise ValueError(f"unknown fields {sorted(unknown)}")


def _only(query, names):
    if unknown := query.keys() - set(names.split()):
        raise ValueError(f"the fake does not know {sorted(unknown)}")


def _problem(score):
    value = score["value"]
    fits = {
        "NUMERIC": type(value) in (int, float) and math.isfinite(value),
        "BOOLEAN": type(value) in (int, float) and value in (0, 1),
        "CATEGORICAL": isinstance(value, str),
    }
    if not fits.get(score.get("dataType")):
        return "The value does not fit the data type"
    if not re.fullmatch("(?!langfuse)[a-z0-9_-]{1,40}", score.get("environment", "default")):
        return "Invalid environment"
    return None if score.get("traceId") else "A score needs a target"


def _as_read(score):
    subject = {"kind": "trace", "id": score["traceId"]}
    if span_id := score.get("observationId"):
        subject = {"kind": "observation", "id": span_id, "traceId": score["traceId"]}
    value = bool(score["value"]) if score["dataType"] == "BOOLEAN" else score["value"]
    return score | {"subject": subject, "value": value}


def _add(rows, body, **fields):
    now = stamp(time.time())
    rows.append(body | fields | {"id": uuid.uuid4().hex, "createdAt": now, "updatedAt": now})
    return rows[-1]


def _seconds(text):
    return datetime.fromisoformat(text).timestamp()


def _since(rows, field, moment):
    floor = stamp(_seconds(moment)) if moment else ""
    return [row for row in rows if row[field] >= floor]

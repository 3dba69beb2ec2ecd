"""A real Phoenix, and ways to read back what it holds."""

import json
import urllib.error
import urllib.request
from contextlib import contextmanager
from urllib.parse import quote, urlencode

from spanjudge.phoenix.embedded import embedded_phoenix
from support.folder import eventually
from support.rag_traces import send


class Server:
    def __init__(self, url, key=None):
        self.url = url
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}

    def call(self, method, path, body=None):
        request = urllib.request.Request(
            self.url + path,
            body and json.dumps(body).encode(),
            {"Content-Type": "application/json"} | self.headers,
            method=method,
        )
        try:
            with urllib.request.urlopen(request, timeout=120) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
            return {"data": []}

    def _route(self, project):
        found = self.call("GET", f"/v1/projects?name_contains={quote(project)}")["data"]
        return "/v1/projects/" + next((p["id"] for p in found if p["name"] == project), "none")

    def _about(self, project, route, parameter, ids):
        ids, base = list(ids), self._route(project)
        queries = (
            urlencode({parameter: ids[first : first + 100], "limit": 1000}, doseq=True)
            for first in range(0, len(ids), 100)
        )
        return [row for q in queries for row in self.call("GET", f"{base}/{route}?{q}")["data"]]

    def spans(self, project, span_ids):
        return self._about(project, "spans", "span_id", span_ids)

    def store(self, project, *items):
        """Send spans or traces, and wait until Phoenix has stored them."""
        send(self.url, project, *items, **self.headers)
        ids = [each.span_id.hex() for item in items for each in getattr(item, "spans", [item])]
        eventually(lambda: len(self.spans(project, ids)) == len(ids))

    def annotations(self, project, *traces):
        return self._about(project, "span_annotations", "span_ids", [t.span_id for t in traces])

    def trace_annotations(self, project, trace):
        return self._about(project, "trace_annotations", "trace_ids", [trace.trace_id])

    def scores(self, project, trace):
        return {a["name"]: a["result"]["score"] for a in self.annotations(project, trace)}

    def document_annotations(self, span_id):
        """Phoenix has no REST route for these."""
        query = """query($id: String!) { span: getSpanByOtelId(spanId: $id) {
            documentEvaluations { name documentPosition score label }
            documentRetrievalMetrics { precision } } }"""
        reply = self.call("POST", "/graphql", {"query": query, "variables": {"id": span_id}})
        return reply["data"]["span"]


@contextmanager
def real_phoenix(state, port=0, key=None, **env):
    with embedded_phoenix(state, port, env) as embedded:
        embedded.wait_until_ready()
        yield Server(embedded.url, key)

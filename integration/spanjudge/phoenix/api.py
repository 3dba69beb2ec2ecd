"""The REST routes of Phoenix that we use.

The official client has no span cursor, and importing it takes seconds once the server is installed.
"""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import urlsplit

from spanjudge.evaluation.errors import UnavailableError
from spanjudge.evaluation.spans import Span
from spanjudge.processes import is_loopback

if TYPE_CHECKING:
    import aiohttp

TESTED_VERSION = "20.26"
PAGE = 500
_IDS_PER_REQUEST = 100  # more would pass the 8 KB that proxies allow a URL

Target = Literal["span", "document", "trace"]
Params = list[tuple[str, str | int]]


class PhoenixError(UnavailableError):
    """Phoenix is down, or does not answer as it should. Nothing is wrong with the request."""


class RejectedError(PhoenixError):
    """Phoenix refused this request for what it holds or names."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Page:
    rows: list[tuple[int, Span]]
    """Each span with its row id, which rises in the order of insertion."""
    more: bool


class Phoenix:
    def __init__(self, url: str, api_key: str | None = None) -> None:
        self.url = url
        self._version = "an unknown version"
        self._api_key = api_key

    @cached_property
    def _session(self) -> "aiohttp.ClientSession":
        import aiohttp  # a tenth of a second, which a command that only needs a link is spared

        return aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {self._api_key}"} if self._api_key else None,
            timeout=aiohttp.ClientTimeout(total=120, sock_connect=5),
            trust_env=not is_loopback(urlsplit(self.url).hostname or ""),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def version(self) -> str:
        await self._call("GET", "projects", [("limit", 1)])
        return self._version

    async def projects(self, containing: str = "") -> dict[str, str]:
        """Project ids by name."""
        query: Params = [("name_contains", containing)] if containing else []
        return {row["name"]: row["id"] for row in await self._all("projects", query)}

    async def newest_spans(self, project: str, count: int) -> Page:
        return await self._spans(project, [("limit", count), ("order", "desc")])

    async def newest_span(self, project: str) -> tuple[int, Span] | None:
        page = await self.newest_spans(project, 1)
        return page.rows[0] if page.rows else None

    async def spans_from(self, project: str, row: int, started_after: float | None = None) -> Page:
        """The next spans in the order of insertion, from this row id on, itself included."""
        query: Params = [("limit", PAGE), ("order", "asc")]
        if row:
            query.append(("cursor", base64.b64encode(f"Span:{row}".encode()).decode()))
        if started_after is not None:
            query.append(("start_time", datetime.fromtimestamp(started_after, UTC).isoformat()))
        return await self._spans(project, query)

    async def whole_traces(self, project: str, trace_ids: Sequence[str]) -> list[Span]:
        rows = await self._by_ids(project, "spans", "trace_id", trace_ids)
        return [span for _, span in self._parse(rows)]

    async def trace_of(self, project: str, span_id: str) -> str | None:
        found = self._parse(await self._by_ids(project, "spans", "span_id", [span_id]))
        return next((span.trace_id for _, span in found if span.span_id == span_id), None)

    async def span_annotations(self, project: str, span_ids: Sequence[str]) -> list[dict[str, Any]]:
        return await self._by_ids(project, "span_annotations", "span_ids", span_ids)

    async def trace_annotations(self, project: str, ids: Sequence[str]) -> list[dict[str, Any]]:
        return await self._by_ids(project, "trace_annotations", "trace_ids", ids)

    async def annotate(
        self, target: Target, groups: Sequence[tuple[int, Sequence[dict[str, Any]]]]
    ) -> dict[int, RejectedError]:
        """Write numbered groups of annotations, each whole or not at all. Returns the refused.

        Phoenix refuses a whole batch for one item, so a refused batch is halved until it is found.
        """
        data = [annotation for _, group in groups for annotation in group]
        try:
            if data:  # without `sync`, Phoenix answers 200 and may drop them later
                await self._call(
                    "POST", f"{target}_annotations", [("sync", "true")], {"data": data}
                )
        except RejectedError as error:
            if len(groups) == 1:
                return {groups[0][0]: error}
            first = await self.annotate(target, groups[: len(groups) // 2])
            return first | await self.annotate(target, groups[len(groups) // 2 :])
        return {}

    async def offer_labels(
        self, project: str, names: Sequence[str], worst_first: Sequence[str]
    ) -> None:
        """Let a person choose these labels on a span's page. A name that exists keeps its own."""
        known = {row["name"]: row["id"] for row in await self._all("annotation_configs", [])}
        values = [{"label": label, "score": score} for score, label in enumerate(worst_first)]
        config = {"type": "CATEGORICAL", "optimization_direction": "MAXIMIZE", "values": values}
        route = await self._project_route(project)
        for name in names if route else ():
            if name not in known:
                made = await self._call("POST", "annotation_configs", [], config | {"name": name})
                known[name] = made["data"]["id"]
            await self._call("PUT", f"{route}/annotation_configs/{known[name]}", [])

    async def _spans(self, project: str, query: Params) -> Page:
        route = await self._project_route(project)
        if route is None:
            return Page([], more=False)
        try:
            body = await self._call("GET", f"{route}/spans", query)
        except RejectedError as error:
            if error.status != 404:
                raise
            return Page([], more=False)  # the project was deleted just now
        return Page(self._parse(body["data"]), more=bool(body.get("next_cursor")))

    async def _project_route(self, project: str) -> str | None:
        """By name where a path can hold it: ids are reused, like the spans'."""
        if project.replace("-", "").replace("_", "").isalnum() and project.isascii():
            return f"projects/{project}"
        found = (await self.projects(project)).get(project)
        return found and f"projects/{found}"

    async def _by_ids(
        self, project: str, route: str, parameter: str, ids: Sequence[str]
    ) -> list[dict[str, Any]]:
        base = await self._project_route(project) if ids else None
        rows = []
        for first in range(0, len(ids) if base else 0, _IDS_PER_REQUEST):
            query: Params = [(parameter, each) for each in ids[first : first + _IDS_PER_REQUEST]]
            try:
                rows += await self._all(f"{base}/{route}", [*query, ("limit", 1000)])
            except RejectedError as error:
                if error.status != 404:  # none of them exists
                    raise
        return rows

    async def _all(self, route: str, query: Params) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        cursor: Params = []
        while True:
            body = await self._call("GET", route, query + cursor)
            rows += body["data"]
            if not body.get("next_cursor"):
                return rows
            cursor = [("cursor", body["next_cursor"])]

    async def _call(self, method: str, route: str, query: Params, body: Any = None) -> Any:
        import aiohttp

        try:
            async with self._session.request(
                method, f"{self.url}/v1/{route}", params=query, json=body
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise PhoenixError(
                f"Cannot reach Phoenix at {self.url} ({type(error).__name__}). Start one with "
                "`spanjudge phoenix`, or set PHOENIX_COLLECTOR_ENDPOINT."
            ) from error
        status, version = response.status, response.headers.get("x-phoenix-server-version")
        self._version = version or self._version
        if status in (401, 403):
            raise PhoenixError(f"Phoenix at {self.url} answered {status}. Check PHOENIX_API_KEY.")
        # A proxy's 404 while Phoenix restarts says nothing about the span.
        if status == 413 or (version and status in (400, 404, 409, 422)):
            # A 422 can quote the whole request, which holds users' text.
            detail = content[:200].decode(errors="replace") if b'"input"' not in content else ""
            raise RejectedError(f"Phoenix {self._version} answered {status}. {detail}", status)
        if status >= 300:
            raise PhoenixError(f"{self.url} answered {status} to {method} /v1/{route}.")
        try:
            reply = json.loads(content)
            _ = reply["data"]
        except (ValueError, KeyError, TypeError) as error:
            raise self._mismatch() from error
        return reply

    def _parse(self, rows: list[dict[str, Any]]) -> list[tuple[int, Span]]:
        try:
            return [(int(base64.b64decode(row["id"]).split(b":")[1]), _span(row)) for row in rows]
        except (ValueError, LookupError, TypeError) as error:
            raise self._mismatch() from error

    def _mismatch(self) -> PhoenixError:
        return PhoenixError(
            f"{self.url} does not answer as Phoenix {TESTED_VERSION} does. "
            f"It reports {self._version}."
        )


def _span(row: dict[str, Any]) -> Span:
    return Span(
        trace_id=row["context"]["trace_id"],
        span_id=row["context"]["span_id"],
        parent_id=row.get("parent_id") or None,
        name=row["name"],
        start=datetime.fromisoformat(row["start_time"]).timestamp(),
        end=datetime.fromisoformat(row["end_time"]).timestamp(),
        status=row["status_code"],
        attributes=row["attributes"] | {"openinference.span.kind": row["span_kind"]},
        events=[{"name": e["name"], "attributes": e["attributes"]} for e in row.get("events", ())],
    )

"""Divides a trace into requests, each of which is one question and its answer."""

import re
from bisect import bisect_left, bisect_right
from functools import cached_property

from .matching import holds, letters
from .steps import Kind, Step, in_time_order, is_mapped_request, under

# Both keep the work linear in a trace's size, and are far above what apps do.
_MAX_WRAPPERS = 16
_MAX_CONCURRENT = 64
_VERDICT = re.compile(
    r"\W*(\w+\W+)?(yes|no|true|false|(not |ir)?relevant|(un)?safe|pass|fail|\d\d?(\.\d+)?)\W*",
    re.IGNORECASE,
)


class Request:
    """Steps that belong together: one top step, or siblings when no AI span joins them."""

    def __init__(self, tops: list[Step]) -> None:
        self.tops = in_time_order(tops)
        self.steps = under(tops)
        self.retrievals = [step for step in self.steps if step.retrieves]
        self.outermost = [step for step in self.retrievals if not step.retrieval_above]
        self.searches = [step for step in self.outermost if step.kind is Kind.RETRIEVER]

    @property
    def root(self) -> Step | None:
        """The step that took the question and returned the answer, if it is here."""
        top = self.tops[0]
        return top if len(self.tops) == 1 and top.kind in (Kind.CHAIN, Kind.TOOL) else None

    def top_of(self, step: Step) -> Step:
        while step.parent and step.parent is not self.tops[0].parent:
            step = step.parent
        return step

    @cached_property
    def calls(self) -> list[Step]:
        """The model calls, apart from those that a retriever makes to write queries or to filter.

        Frameworks nest several spans for one call. The innermost that records it stands for it.
        """
        spans = [step for step in self.steps if step.kind is Kind.LLM and not step.retrieval_above]
        wrappers = set()
        for step in reversed(spans):
            if step in wrappers or step.messages or step.answer:
                wrappers.add(step.parent)
        return [
            step
            for step in spans
            if step not in wrappers
            and (step.messages or step.answer or not (step.parent and step.parent.kind is Kind.LLM))
        ]

    @cached_property
    def replies(self) -> list[Step]:
        """The calls that could be the answer: they follow a retrieval and return text."""
        if not self.retrievals:
            return []
        since = self.retrievals[0].span.start
        replies = [
            call
            for call in self.calls
            if call.span.start >= since and reply_of(call) and not (call.calls_tool or call.failed)
        ]
        # What a model says inside a tool goes to the agent, not to the user.
        level = min((call.tool_depth for call in self.calls), default=0)
        return [call for call in replies if call.tool_depth == level]


def reply_of(call: Step) -> str | None:
    """A call's text, which may be recorded on a span that wraps it."""
    if call.answer or call.calls_tool:
        return call.answer
    return call.parent.answer if call.parent and call.parent.kind is Kind.LLM else None


def is_verdict(text: str) -> bool:
    """Whether a reply is just a grader's yes, no or score."""
    return len(text) < 50 and bool(_VERDICT.fullmatch(text))


def find_requests(tops: list[Step], depth: int = 0) -> list[Request]:
    alone = [Request([top]) for top in tops]
    any_calls = any(request.calls for request in alone)
    requests: list[Request] = []
    loose: list[Step] = []
    for top, request in zip(tops, alone, strict=True):
        has_reply = any(call.tool_depth == top.tool_depth for call in request.replies)
        answered = has_reply if any_calls else request.retrievals and top.answer
        if is_mapped_request(top):
            requests.append(request)
        elif top.kind in (Kind.CHAIN, Kind.LLM) and (answered or len(tops) == 1):
            several = depth < _MAX_WRAPPERS and _may_hold_several(top, request)
            inner = find_requests(top.children, depth + 1) if several else []
            requests += inner if len(inner) > 1 or _only_wraps(request, inner) else [request]
        else:
            loose.append(top)
    if loose:
        requests += [each for each in _pair_up(loose) if each.retrievals or not requests]
    return sorted(requests, key=lambda request: request.tops[0].span.start)


def _may_hold_several(top: Step, request: Request) -> bool:
    """Whether a span may be a session or a batch, rather than one question."""
    if top.question is None:
        return len(request.searches) > 1 or top.answer is None
    if len(request.searches) < 2:
        return False
    if _has_moved_on(request, top.question):
        return True
    asked = [step.question or "" for step in request.searches]
    asked += [said.text for call in request.calls for said in call.prompt]
    if any(holds(text, top.question) for text in asked):
        return False
    return not any(holds(top.answer or "", reply_of(call) or "") for call in request.replies)


def _only_wraps(outer: Request, inner: list[Request]) -> bool:
    """Whether a span with no answer of its own, such as a session, holds one whole request."""
    root = inner[0].root if inner and outer.tops[0].answer is None else None
    is_whole = root is not None and root.question and root.answer and inner[0].retrievals
    return bool(is_whole) and inner[0].replies[-1:] == outer.replies[-1:]


def _has_moved_on(request: Request, question: str) -> bool:
    """Whether the last prompt shows the question as history, and asks what was last searched."""
    last, search = request.replies[-1] if request.replies else None, request.searches[-1]
    if last is None or search.tool_depth or not last.asked or holds(last.asked, question):
        return False
    is_history = any(said.role == "user" and said.text == question for said in last.messages)
    is_models_query = any(
        holds(reply_of(call) or "", search.question or "") for call in request.calls
    )
    return is_history and holds(last.asked, search.question or "") and not is_models_query


def _pair_up(tops: list[Step]) -> list[Request]:
    """Requests from sibling steps: each search goes with the last reply that it led to."""
    everything = Request(tops)
    searches = everything.searches
    starts = [step.span.start for step in searches]
    call_starts = [call.span.start for call in everything.calls]
    answers: dict[Step, Step] = {}
    for call in everything.replies if len(searches) > 1 else ():
        count, reply = bisect_right(starts, call.span.start), reply_of(call) or ""
        if not count or is_verdict(reply):
            continue
        if count < len(searches):
            following = searches[count]
            is_next = call_starts[bisect_left(call_starts, starts[count]) - 1] == call.span.start
            is_tool_use = is_next and following.tool_depth > call.tool_depth
            if is_tool_use or holds(reply, following.question or ""):
                continue  # The reply asks for the next search.
        # Concurrent requests interleave, so the latest search need not be this call's own.
        asked = letters(call.asked or "")
        recent = searches[max(0, count - _MAX_CONCURRENT) : count][::-1]
        own = (step for step in recent if step.question and letters(step.question) in asked)
        answers[next(own, recent[0])] = call
    if len(answers) < 2:
        return [everything]
    owners = {
        everything.top_of(step): call for search, call in answers.items() for step in (search, call)
    }
    calls = in_time_order(answers.values())
    groups: dict[Step | None, list[Step]] = {}
    moments = [call.span.start for call in calls]
    for top in tops:
        index = bisect_right(moments, top.span.start)
        groups.setdefault(owners.get(top, calls[index] if index < len(calls) else None), []).append(
            top
        )
    return [Request(group) for group in groups.values()]

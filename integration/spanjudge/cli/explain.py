"""`spanjudge explain`."""

from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

from rich.console import RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from spanjudge.evaluation import Failed, Outcome, Score, Skipped
from spanjudge.evaluation.errors import UnavailableError
from spanjudge.explain import Account, TurnAccount, explain
from spanjudge.explain.account import Document
from spanjudge.settings import load_settings

from .output import brief, complain, console, emit, inert, say

_TONES = {"good": "green", "warn": "yellow", "bad": "red"}
_VERDICTS = {"supported": "green", "unsupported": "yellow", "contradicted": "red"}
_FEW_DOCUMENTS = 8
_LONG_ANSWER = 6000

Cut = Callable[[str, int], str]


def explain_trace(
    trace: str, evaluators: Sequence[str], page: Path | None, full: bool, as_json: bool
) -> None:
    account = explain(load_settings(), trace, evaluators, complain)
    if as_json:
        for record in account.records():
            emit(record)
    if page:
        from spanjudge.reports import write_report

        write_report(page, "trace.html", account=account)
        (complain if as_json else say)(f"Wrote {page}")
    elif not as_json:
        _show(account, full)
    outcomes = [o for turn in account.turns for m in turn.metrics for o in m.outcomes.values()]
    if not any(isinstance(o, Score) or getattr(o, "not_applicable", False) for o in outcomes):
        reason = account.note or next((o.reason for o in outcomes), "")
        raise UnavailableError(f"Nothing could be judged. {brief(reason)}")


def _show(account: Account, full: bool) -> None:
    say(f"Trace {account.trace_id} in project {account.project}", "bold")
    if account.note and account.turns:
        say(account.note, "yellow")
    if account.steps:
        _section("Steps", _steps(account))
    for number, turn in enumerate(account.turns, 1):
        if len(account.turns) > 1:
            say()
            console().rule(f"Turn {number} of {len(account.turns)}", align="left", style="dim")
        _show_turn(turn, full)
    if account.links:
        say()
    for name, url in account.links.items():
        say(f"{name}: {url}")


def _show_turn(turn: TurnAccount, full: bool) -> None:
    """The cause comes last, where the eye is when the printing stops."""
    cut: Cut = (lambda text, _: inert(text)) if full else brief
    if turn.question is not None:
        lines = [Text(f"{m.role}: {cut(m.content, 150)}", "dim") for m in turn.history]
        lines = [*(lines if full else lines[-2:]), Text(cut(turn.question, 1000))]
        if turn.query:
            lines.append(Text(f"Searched as: {cut(turn.query, 300)}", "dim"))
        moment = f"{datetime.fromtimestamp(turn.time):%Y-%m-%d %H:%M:%S}"
        _section(f"Question ({moment})", Text("\n").join(lines))
        _show_documents(f"Contexts ({len(turn.contexts)})", turn.contexts, turn.conflicts, cut)
        if turn.dropped:
            _show_documents("Retrieved, but not in the prompt", turn.dropped, (), cut)
        _section("Answer", _answer(turn, full))
    if turn.claims:
        _section("Claims", _claims(turn, cut))
    if turn.metrics:
        _section("Scores", _scores(turn))
    for whose, reason in turn.notes:
        _indented(Text(f"{inert(whose)}: {cut(reason, 400)}", "dim"))
    if turn.cause:
        say(f"\nCause: {turn.cause} (by {turn.evaluator})", f"bold {_TONES[turn.tone]}")
        _indented(Text(turn.cause.meaning))
        if turn.tone != "good":
            _indented(Text.assemble(("Try: ", "bold"), turn.cause.advice))


def _section(title: str, body: RenderableType) -> None:
    say(f"\n{title}", "bold")
    _indented(body)


def _indented(body: RenderableType) -> None:
    for line in console().render_lines(
        body, console().options.update_width(console().width - 2), pad=False
    ):
        console().print(Segments([Segment("  "), *line, Segment.line()]))


def _table(*headings: str, numbers: Sequence[int] = (), wrapping: Sequence[int] = ()) -> Table:
    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="dim")
    table.show_header = any(headings)
    for index, heading in enumerate(headings):
        justify = "right" if index in numbers else "left"
        table.add_column(
            inert(heading),
            justify=justify,  # type: ignore[arg-type]
            no_wrap=index not in wrapping,
            overflow="fold",
        )
    return table


def _steps(account: Account) -> Table:
    table = _table("step", "kind", "start", "took", "tokens", numbers=(2, 3), wrapping=(0,))
    for step in account.steps:
        name = "  " * min(step.depth, 6) + brief(step.name) + (" (failed)" if step.failed else "")
        times = (f"{step.start:.2f} s", f"{step.seconds:.2f} s") if step.kind else ("", "")
        table.add_row(name, inert(step.kind), *times, step.tokens, style="red" * step.failed)
    return table


def _show_documents(
    title: str, documents: Sequence[Document], conflicts: Sequence[int], cut: Cut
) -> None:
    table = _table("", "relevance", "used", "", numbers=(0,), wrapping=(3,))
    for each in documents:
        matters = each.useful or each.used or each.number in conflicts
        words = cut(f"[{each.id[:60]}] {each.text}" if each.id else each.text, 400)
        text = Text.assemble(("In conflict. " * (each.number in conflicts), "red"), words)
        if cut is brief and not matters:  # what plays no part gets a line or two
            lines = 1 if len(documents) > _FEW_DOCUMENTS else 2
            text.truncate(lines * max(console().width - 26, 20), overflow="ellipsis")
        table.add_row(
            str(each.number),
            Text("-" if each.relevance is None else f"{each.relevance:.2f}", "green" * each.useful),
            {True: "yes", False: "no", None: "?"}[each.used],
            text,
            style="" if matters or each.relevance is None else "dim",
        )
    _section(title, table if documents else "The model was given no document.")


def _answer(turn: TurnAccount, full: bool) -> Text:
    answer = Text(overflow="fold")
    for piece, number, claim in turn.marked_answer():
        style = _VERDICTS[claim.verdict] if claim else ""
        answer.append(inert(piece), style)
        if claim:
            answer.append(f" ({number})", f"dim {style}")
    if len(answer) > _LONG_ANSWER and not full:
        return answer[:_LONG_ANSWER] + Text("… (--full shows the rest)", "dim")
    return answer


def _claims(turn: TurnAccount, cut: Cut) -> Table:
    table = _table("", "", "", numbers=(0,), wrapping=(2,))
    for number, claim in enumerate(turn.claims or (), 1):
        text = Text(cut(claim.text, 400))
        if claim.evidence and claim.context is not None:
            lead = "Closest, in context" if claim.verdict == "unsupported" else "Context"
            text.append(f"\n{lead} {claim.context + 1}: {cut(claim.evidence, 300)}", "dim")
        table.add_row(f"({number})", Text(claim.verdict, _VERDICTS[claim.verdict]), text)
    return table


def _scores(turn: TurnAccount) -> Table:
    names = turn.evaluators
    table = _table("", *names, "", wrapping=range(1, len(names) + 1))
    for metric in turn.metrics:
        cells = (_cell(metric.outcomes.get(name)) for name in names)
        table.add_row(
            inert(metric.name), *cells, Text("far apart" * metric.disputed, "bold yellow")
        )
    if len(turn.causes) > 1:
        cells = (Text(turn.causes.get(name, "")) for name in names)
        table.add_row("cause", *cells, Text("differ" * turn.causes_differ, "bold yellow"))
    return table


def _cell(outcome: Outcome | None) -> Text:
    match outcome:
        case Score(passed=True):
            return Text(f"{outcome.value:.2f} pass", "green")
        case Score():
            return Text(f"{outcome.value:.2f} fail", "red")
        case Skipped():
            return Text(inert(outcome.code), "dim")
        case Failed():
            return Text("error", "yellow")
    return Text()

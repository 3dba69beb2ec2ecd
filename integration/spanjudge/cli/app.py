"""The commands and their options."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Scores for every answer of a live RAG app, attached to its traces.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, keys among them
    rich_markup_mode=None,
)

Json = Annotated[bool, Option("--json", help="Print JSON Lines, and nothing else, on stdout.")]
Evaluators = Annotated[
    list[str] | None,
    Option(
        "--evaluator",
        "-e",
        metavar="EVALUATOR",
        help="local (the default), llm:MODEL, ragas:MODEL, deepeval:MODEL, cascade:MODEL, "
        "or a name from the settings. Repeat it for several.",
    ),
]
Metrics = Annotated[
    list[str] | None,
    Option(
        "--metric",
        "-m",
        metavar="METRIC",
        help="By default faithfulness, answer_relevance and context_relevance.",
    ),
]
Projects = Annotated[
    list[str] | None, Option("--project", "-p", metavar="NAME", help="A Phoenix project.")
]
Since = Annotated[
    str, Option(metavar="WHEN", help="Among the turns since: 2h, 7d, 2027-01-31 or all.")
]
MaxCalls = Annotated[int | None, Option(min=0, help="This run's cap. 2,000 by default.")]
MaxTokens = Annotated[int | None, Option(min=0, help="This run's cap. 5 million by default.")]
Port = Annotated[int, Option(min=0, max=65535, help="If it is taken, a free one is used.")]


@contextmanager
def _command(name: str, extra: str) -> Iterator[None]:
    """Map errors to the exit statuses: 2 for bad input, 3 when the job cannot be done."""
    from spanjudge.evaluation.errors import InputError, UnavailableError, needs_extra

    # A custom evaluator may live in the working folder. Last, so that it shadows no library.
    sys.path.append(os.getcwd())
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # as a shell leaves it for `command &`
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with needs_extra(extra, f"`spanjudge {name}`"):
            yield
    except BrokenPipeError:  # as after `| head`; what is still buffered must go nowhere
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(128 + signal.SIGPIPE) from None
    except (InputError, UnavailableError, OSError) as error:
        from .output import complain

        complain(f"Error: {error}")
        raise typer.Exit(2 if isinstance(error, InputError) else 3) from None


@app.command()
def demo(
    corpus: Annotated[
        Path | None, Option(help="Your documents: a text or Markdown file, a folder, or a table.")
    ] = None,
    questions: Annotated[
        Path | None, Option(help="Your questions: one on each line, or a table.")
    ] = None,
    limit: Annotated[
        int | None, Option(min=1, help="Ask this many questions. By default, for 100 s at most.")
    ] = None,
    model: Annotated[
        str | None, Option(help="The model that answers: a hub name, a folder, or the endpoint's.")
    ] = None,
    base_url: Annotated[
        str | None, Option(help="An OpenAI-compatible endpoint. It gets OPENAI_API_KEY.")
    ] = None,
    drift: Annotated[
        bool, Option("--drift", help="Ship a bad release part-way, and watch it get caught.")
    ] = False,
    port: Port = 6006,
    json: Json = False,
) -> None:
    """Run a small RAG app and score its traces live, in an embedded Phoenix."""
    with _command("demo", "demo"):
        from .demo import run_demo

        run_demo(corpus, questions, limit, model, base_url, port, drift, json)


@app.command()
def phoenix(port: Port = 6006, json: Json = False) -> None:
    """Run the embedded Phoenix on this folder's state, until Ctrl-C."""
    with _command("phoenix", "phoenix"):
        from .phoenix import serve

        serve(port, json)


@app.command()
def init(
    project: Projects = None,
    evaluator: Evaluators = None,
    json: Json = False,
) -> None:
    """Write spanjudge.toml and show the steps to a first scored trace."""
    with _command("init", "cli"):
        from .init import write_settings

        write_settings(project, evaluator, json)


@app.command()
def doctor(project: Projects = None, evaluator: Evaluators = None, json: Json = False) -> None:
    """Check the settings, the store, Phoenix, your traces and each evaluator."""
    with _command("doctor", "worker"):
        from .doctor import examine

        if not examine({"projects": project, "evaluators": evaluator}, json):
            raise typer.Exit(1)


@app.command()
def worker(
    project: Projects = None,
    evaluator: Evaluators = None,
    metric: Metrics = None,
    since: Annotated[
        str | None,
        Option(metavar="WHEN", help="Also score older traces: 30m, 2h, 7d, 2027-01-31 or all."),
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="With --since: judge again what has scores already.")
    ] = False,
    retry: Annotated[
        bool, Option("--retry", help="Take up what failed, was over budget or undeliverable.")
    ] = False,
    max_calls: MaxCalls = None,
    max_tokens: MaxTokens = None,
    once: Annotated[bool, Option("--once", help="Finish what is there, then exit.")] = False,
    listen: Annotated[
        str | None, Option(metavar="[HOST:]PORT", help="Serve OTLP, /healthz and /metrics.")
    ] = None,
    json: Json = False,
) -> None:
    """Score traces as they arrive, and attach the scores in Phoenix."""
    with _command("worker", "worker"):
        from .worker import work

        options = {"projects": project, "evaluators": evaluator, "metrics": metric}
        cap = {"max_calls": max_calls, "max_tokens": max_tokens}
        work(options | {"worker.listen": listen}, since, replace, retry, cap, once, json)


@app.command()
def status(project: Projects = None, json: Json = False) -> None:
    """Show what was seen, scored, skipped, failed and not yet delivered, and the spend."""
    with _command("status", "worker"):
        from .status import show_status

        show_status(project or [], json)


@app.command()
def explain(
    trace: Annotated[
        str,
        Argument(metavar="TRACE", help="A trace id, its start, or a Phoenix or Langfuse URL."),
    ],
    evaluator: Evaluators = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write a page that works offline.")
    ] = None,
    full: Annotated[bool, Option("--full", help="Print long texts whole.")] = False,
    json: Json = False,
) -> None:
    """Diagnose one trace: what went wrong, where, and what to try. Judges it if need be."""
    with _command("explain", "worker"):
        from .explain import explain_trace

        explain_trace(trace, evaluator or [], html, full, json)


@app.command()
def find(
    words: Annotated[
        list[str] | None, Argument(metavar="[WORDS]...", help="The question holds all of them.")
    ] = None,
    cause: Annotated[
        str | None, Option("--cause", metavar="CAUSE", help="Such as beyond_contexts.")
    ] = None,
    project: Projects = None,
    limit: Annotated[int, Option(min=1, max=1000, help="List this many turns.")] = 10,
    json: Json = False,
) -> None:
    """List traces to explain: the worst recent ones, or the latest by cause or by words."""
    with _command("find", "worker"):
        from .find import find_turns

        find_turns(words or [], cause, project or [], limit, json)


@app.command()
def review(
    random: Annotated[int, Option(min=0, max=1000, help="This many, drawn at random.")] = 20,
    disagreements: Annotated[
        int, Option(min=0, max=1000, help="And this many on which evaluators disagree most.")
    ] = 10,
    since: Since = "7d",
    project: Projects = None,
    queue: Annotated[
        str, Option(metavar="NAME", help="The Langfuse annotation queue.")
    ] = "spanjudge review",
    json: Json = False,
) -> None:
    """Pick turns for a person to label, and put them before that person in your backend."""
    with _command("review", "worker"):
        from .labels import request_review

        request_review(random, disagreements, since, project or [], queue, json)


@app.command()
def labels(since: Since = "30d", project: Projects = None, json: Json = False) -> None:
    """Import people's annotations and users' feedback, as labels on turns."""
    with _command("labels", "worker"):
        from .labels import import_labels

        import_labels(since, project or [], json)


@app.command()
def drift(
    file: Annotated[
        Path | None,
        Argument(
            metavar="[FILE]", help="Scores to replay: time, value, and maybe metric, session."
        ),
    ] = None,
    project: Projects = None,
    since: Annotated[
        str | None, Option(metavar="WHEN", help="2h, 7d, 2027-01-31 or all. By default 30d.")
    ] = None,
    html: Annotated[
        Path | None, Option(metavar="PATH", help="Also write a report with plots.")
    ] = None,
    accept: Annotated[
        int | None, Option(metavar="INCIDENT", help="Make this incident's level the new normal.")
    ] = None,
    test_alert: Annotated[
        bool, Option("--test-alert", help="Send a test message to every channel.")
    ] = False,
    json: Json = False,
) -> None:
    """Show how the scores have moved and why, or replay a file through the detector."""
    with _command("drift", "worker"):
        from .drift import run_drift

        run_drift(file, project or [], since, html, accept, test_alert, json)


@app.command()
def extract(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Spans, as OTLP-JSON.")],
    json: Json = False,
) -> None:
    """Show the question, contexts and answer that each trace holds."""
    with _command("extract", "cli"):
        from .extract import show_turns

        show_turns(files, json)


@app.command()
def score(
    file: Annotated[Path, Argument(metavar="FILE", help="Turns as a table, or OTLP-JSON spans.")],
    evaluator: Evaluators = None,
    metric: Metrics = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Estimate the judge calls and tokens, and make none.")
    ] = False,
    no_cache: Annotated[
        bool, Option("--no-cache", help="Ask a remote judge even where its reply is stored.")
    ] = False,
    max_calls: MaxCalls = None,
    max_tokens: MaxTokens = None,
    json: Json = False,
) -> None:
    """Score a file of turns or of spans."""
    with _command("score", "cli"):
        from .score import score_file

        options = {
            "evaluators": evaluator,
            "metrics": metric,
            "budget.max_calls": max_calls,
            "budget.max_tokens": max_tokens,
        }
        score_file(file, options, dry_run, not no_cache, json)


@app.command()
def erase(
    user: Annotated[str | None, Option(metavar="ID", help="The user id on the traces.")] = None,
    trace: Annotated[str | None, Option(metavar="ID", help="A trace id.")] = None,
    json: Json = False,
) -> None:
    """Remove one user's or one trace's text from the store. Its scores stay."""
    with _command("erase", "worker"):
        from .privacy import erase_text

        erase_text(user, trace, json)


@app.command()
def keep(
    traces: Annotated[list[str], Argument(metavar="TRACE...", help="Trace ids.")],
    undo: Annotated[bool, Option("--undo", help="Let their text expire again.")] = False,
    json: Json = False,
) -> None:
    """Keep these traces' text past the retention period."""
    with _command("keep", "worker"):
        from .privacy import keep_text

        keep_text(traces, not undo, json)

"""`spanjudge init`."""

import json

from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.registry import build_evaluators
from spanjudge.settings import SETTINGS_FILE, load_settings

from .output import emit, say

_TEMPLATE = """\
projects = {projects}
evaluators = {evaluators}

# Days until stored text is cleared. Scores stay.
# retention_days = 30

[phoenix]
# By default PHOENIX_COLLECTOR_ENDPOINT, else the Phoenix of `spanjudge phoenix`.
# url = "http://localhost:6006"

[langfuse]
# In use once LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY are set. The limit of your plan:
# requests_per_minute = 30

[budget]
# For remote judges: each day of live scoring, and each other run.
# max_calls = 2000
# max_tokens = 5000000
"""

_STEPS = """\
Wrote {file}. To get a first scored trace:

1. Start Phoenix, unless you have one:  spanjudge phoenix
   For Langfuse, set its LANGFUSE_* variables here and in the app.
2. Start the worker, in this folder:    spanjudge worker
3. Add these lines to your app, and ask it a question:

     from spanjudge.tracing import instrument
     instrument(project={project})

   That traces LangChain and LlamaIndex, if their OpenInference instrumentors are installed.
   In a hand-written app, put @request, @retrieval and @generation on its functions.
4. See the scores there, or with:       spanjudge status

If none appear, `spanjudge doctor` says why."""


def write_settings(projects: list[str] | None, evaluators: list[str] | None, as_json: bool) -> None:
    if SETTINGS_FILE.exists():
        raise InputError(f"{SETTINGS_FILE} exists already. Edit it, or delete it to start again.")
    settings = load_settings({"projects": projects, "evaluators": evaluators})
    if evaluators:
        build_evaluators(evaluators)  # a mistyped name is caught now
    lists = {
        # A JSON list of strings is also a TOML one.
        name: json.dumps(getattr(settings, name), ensure_ascii=False)
        for name in ("projects", "evaluators")
    }
    SETTINGS_FILE.write_text(_TEMPLATE.format(**lists), encoding="utf-8")
    if as_json:
        emit({"settings": str(SETTINGS_FILE)})
    else:
        say(_STEPS.format(file=SETTINGS_FILE, project=repr(settings.projects[0])))

"""Reading the settings from the file, the environment and the command line."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from spanjudge.evaluation.errors import InputError

from .model import Settings

SETTINGS_FILE = Path("spanjudge.toml")

# A later variable for the same setting wins.
_VARIABLES = {
    "PHOENIX_COLLECTOR_ENDPOINT": "phoenix.url",
    "PHOENIX_API_KEY": "phoenix.api_key",
    "PHOENIX_PROJECT_NAME": "projects",
    "LANGFUSE_HOST": "langfuse.url",
    "LANGFUSE_BASE_URL": "langfuse.url",
    "LANGFUSE_PUBLIC_KEY": "langfuse.public_key",
    "LANGFUSE_SECRET_KEY": "langfuse.secret_key",
    "SPANJUDGE_PROJECTS": "projects",
    "SPANJUDGE_EVALUATORS": "evaluators",
    "SPANJUDGE_DATABASE_URL": "database_url",
    "SPANJUDGE_LISTEN": "worker.listen",
    "SPANJUDGE_TOKEN": "worker.token",
    "SPANJUDGE_WEBHOOK_URL": "alerts.webhook_url",
    "SPANJUDGE_ALERT_URLS": "alerts.urls",
    "SPANJUDGE_TRACE_LINK": "alerts.trace_link",
}
# The file is meant to be committed.
_SECRETS = {
    "phoenix.api_key": "PHOENIX_API_KEY",
    "langfuse.public_key": "LANGFUSE_PUBLIC_KEY",
    "langfuse.secret_key": "LANGFUSE_SECRET_KEY",
    "worker.token": "SPANJUDGE_TOKEN",
    "alerts.webhook_url": "SPANJUDGE_WEBHOOK_URL",
    "alerts.urls": "SPANJUDGE_ALERT_URLS",
}


def load_settings(options: Mapping[str, Any] | None = None) -> Settings:
    """`options` holds what the command line gave, by dotted name. Empty ones are left out."""
    values = _read_file()
    source = dict.fromkeys(_dotted_names(values), str(SETTINGS_FILE))
    for name in source.keys() & _SECRETS.keys():
        raise InputError(f"{SETTINGS_FILE}: keep {name} out of the file. Set {_SECRETS[name]}.")
    given = [(name, os.environ.get(variable), variable) for variable, name in _VARIABLES.items()]
    given += [(name, value, "The command line") for name, value in (options or {}).items()]
    for name, value, origin in given:
        section, _, key = name.rpartition(".")
        table = values.setdefault(section, {}) if section else values
        if value not in (None, "", []) and isinstance(table, dict):
            table[key] = value
            source[name] = origin
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            name = ".".join(map(str, problem["loc"]))
            where = source.get(name, SETTINGS_FILE)
            message = problem["msg"].removeprefix("Value error, ")
            lines.append(f"{where}: {name}: {message}" if name else f"{where}: {message}")
        # From None: the validation error quotes the values, which may be secrets.
        raise InputError("\n".join(lines)) from None


def _read_file() -> dict[str, Any]:
    try:
        return tomllib.loads(SETTINGS_FILE.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError as error:
        raise InputError(f"{SETTINGS_FILE} is not UTF-8. Save it as UTF-8.") from error
    except (OSError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{SETTINGS_FILE}: {error}") from error


def _dotted_names(values: Mapping[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        yield key
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in value)

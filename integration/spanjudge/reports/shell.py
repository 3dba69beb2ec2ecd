"""Filling a template. Every value is escaped, so users' text stays text."""

from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from spanjudge.evaluation.errors import InputError
from spanjudge.evaluation.turn import storable


def render(template: str, /, **values: Any) -> str:
    return storable(_environment().get_template(template).render(values))


def write_report(path: Path, template: str, /, **values: Any) -> None:
    page = render(template, **values)
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("spanjudge.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["moment"] = _moment
    return environment


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"

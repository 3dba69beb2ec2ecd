"""The settings, their types and their defaults."""

from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    model_validator,
)

from spanjudge.evaluation.errors import unknown
from spanjudge.evaluation.extraction import SpanMapping
from spanjudge.evaluation.services import DEFAULT_MAX_CALLS, DEFAULT_MAX_TOKENS


def _names(value: Any) -> Any:
    """Accept `"a, b"` for a list, which is how the environment gives one."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("Write the address with its scheme, such as http://localhost:6006")
    if parts.username or parts.password:
        raise ValueError("Keep credentials out of the address. Keys have variables of their own")
    _ = parts.port  # raises for a port that is no number
    # Apps often set PHOENIX_COLLECTOR_ENDPOINT to the full OTLP route.
    return url.strip().rstrip("/").removesuffix("/v1/traces").removesuffix("/api/public/otel")


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise unknown("setting", key, cls.model_fields)
        return values


class PhoenixSettings(_Section):
    url: Annotated[str, AfterValidator(_base_url)] | None = None
    """Unset, it is this folder's embedded Phoenix if that is up, and else localhost:6006."""
    api_key: SecretStr | None = None
    tail: bool = True
    deliver: bool = True
    """Both are off by default when Langfuse is in use and nobody has named a Phoenix."""


class LangfuseSettings(_Section):
    url: Annotated[str, AfterValidator(_base_url)] = "https://cloud.langfuse.com"
    public_key: SecretStr | None = None
    secret_key: SecretStr | None = None
    project: str | None = None
    """The one of `projects` that the keys belong to."""
    tail: bool | None = None
    """By default only when Phoenix is not tailed, since reads are scarce in Langfuse."""
    deliver: bool = True
    requests_per_minute: int = Field(30, ge=4)
    """The limit of the organisation's plan. The default is the free plan's."""

    @property
    def configured(self) -> bool:
        return bool(self.public_key and self.secret_key)


class WorkerSettings(_Section):
    listen: str | None = None
    """`PORT` or `HOST:PORT` for OTLP, health and metrics."""
    token: SecretStr | None = None
    settle_seconds: float = Field(1.0, ge=0)
    root_wait_seconds: float = Field(30.0, ge=0)
    takeover_seconds: float = Field(30.0, ge=3)
    missing_span_seconds: float = Field(1800.0, ge=0)
    max_backlog: int = Field(50_000, gt=0)


class BudgetSettings(_Section):
    max_calls: int = Field(DEFAULT_MAX_CALLS, ge=0)
    max_tokens: int = Field(DEFAULT_MAX_TOKENS, ge=0)


class Sampling(_Section):
    rate: float = Field(1.0, ge=0, le=1)
    environments: Names = ()
    tags: Names = ()
    attributes: dict[str, str | bool | int | float] = Field(default_factory=dict)


class Settings(_Section):
    projects: Names = Field(("default",), min_length=1)
    evaluators: Names = Field(("local",), min_length=1)
    metrics: Names = ()
    evaluator: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Named evaluators and their options."""
    sampling: dict[str, Sampling] = Field(default_factory=dict)
    """By evaluator name."""
    database_url: SecretStr | None = None
    retention_days: float = Field(30.0, gt=0)
    phoenix: PhoenixSettings = PhoenixSettings()
    langfuse: LangfuseSettings = LangfuseSettings()
    worker: WorkerSettings = WorkerSettings()
    budget: BudgetSettings = BudgetSettings()
    mapping: SpanMapping = SpanMapping()

    @model_validator(mode="after")
    def _choose_backends(self) -> Self:
        phoenix, langfuse = self.phoenix, self.langfuse
        chosen = phoenix.model_dump(include={"tail", "deliver"}, exclude_unset=True)
        uses_langfuse = langfuse.configured and (langfuse.deliver or langfuse.tail is not False)
        if uses_langfuse and not (phoenix.url or any(chosen.values())):
            phoenix = phoenix.model_copy(update={"tail": False, "deliver": False})
        if langfuse.tail is None:
            langfuse = langfuse.model_copy(update={"tail": uses_langfuse and not phoenix.tail})
        vars(self).update(phoenix=phoenix, langfuse=langfuse)  # the model is frozen
        return self

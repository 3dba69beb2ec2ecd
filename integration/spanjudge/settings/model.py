"""The settings, their types and their defaults."""

import re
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
from spanjudge.stats.findings import DEFAULT_BUDGET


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


class DriftSettings(_Section):
    false_alarms: float = Field(DEFAULT_BUDGET, gt=0, le=0.5)
    """The chance of any false alarm among a project's streams in 10,000 steady turns, at most."""
    floors: dict[str, Annotated[float, Field(gt=0, le=1)]] = Field(default_factory=dict)
    anchors: int = Field(100, ge=0, le=1000)
    anchor_hours: float = Field(24.0, gt=0, le=8760)
    stall_minutes: float = Field(15.0, gt=0)
    silence_minutes: float | None = Field(None, gt=0)
    """Unset, it goes by the pauses in traffic seen so far."""


def _web_address(url: SecretStr) -> SecretStr:
    if not re.fullmatch(r"https?://[^\s/?#]+\S*", url.get_secret_value().strip()):
        raise ValueError("Write one address, starting with https:// or http://")
    return url


class AlertSettings(_Section):
    webhook_url: Annotated[SecretStr, AfterValidator(_web_address)] | None = None
    urls: SecretStr | None = None
    """Apprise's, with spaces between them."""
    include_text: bool = False
    trace_link: str | None = Field(None, pattern=r"^https?://\S*\{trace_id\}\S*$")

    @property
    def addresses(self) -> dict[str, str]:
        """Each channel's secret address, under a name that may be stored and logged."""
        given = self.urls.get_secret_value().strip() if self.urls else ""
        urls = filter(None, re.split(r"[\s,]+(?=\w+://)", given))
        named = {f"apprise {number}": url for number, url in enumerate(urls, 1)}
        webhook = (
            {"webhook": self.webhook_url.get_secret_value().strip()} if self.webhook_url else {}
        )
        return webhook | named

    @property
    def channels(self) -> list[str]:
        return list(self.addresses)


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
    drift: DriftSettings = DriftSettings()
    alerts: AlertSettings = AlertSettings()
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

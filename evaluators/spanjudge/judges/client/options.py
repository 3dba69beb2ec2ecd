"""What a user can set about a remote judge, and the address and key that follow from it."""

import os
from collections.abc import Mapping
from typing import Any, Literal, Self
from urllib.parse import quote, urlsplit

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from spanjudge.evaluation.errors import InputError, unknown

OPENAI_HOST = "api.openai.com"
_OLLAMA_PORT = 11434
_OURS_TO_SET = {"model", "messages", "response_format", "stream", "n"}

OutputMode = Literal["json_schema", "json_object", "prompt"]


class ClientOptions(BaseModel):
    """Subclass it to add a tool's own options. Anything wrong raises `InputError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The name of the variable that holds the key."""
    api_version: str | None = None
    """For an Azure OpenAI deployment, which `model` then names."""
    concurrency: int | None = Field(None, ge=1, le=1024)
    calls_per_minute: float | None = Field(None, gt=0)
    timeout: float | None = Field(None, gt=0)
    """Seconds for one request. Waiting for a turn to send it does not count."""
    retries: int = Field(5, ge=0, le=20)
    retry_delay: float = Field(0.5, ge=0)
    """Seconds before the first retry. Each later wait is twice as long."""
    temperature: float = Field(0.0, ge=0, le=2)
    max_output_tokens: int = Field(2048, ge=1)
    structured_output: OutputMode = "json_schema"
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """Further request fields, such as `reasoning_effort`."""
    input_price: float | None = Field(None, ge=0)
    """US dollars for a million prompt tokens."""
    output_price: float | None = Field(None, ge=0)

    def __init__(self, /, **options: Any) -> None:
        for name in options:
            if name == "api_key":
                raise InputError(
                    "Keep the key in the environment, and set api_key_env to its name."
                )
            if name not in type(self).model_fields:
                raise unknown("judge option", name, type(self).model_fields)
        if not options.get("model"):
            raise InputError("Name the judge's model after a colon, as in llm:gpt-4.1-mini.")
        try:
            super().__init__(**options)
        except ValidationError as error:
            # Neither the value nor the chained error is shown: a key may have been pasted there.
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise InputError(f"Judge option {place}: {first['msg']}.") from None
        for name in _OURS_TO_SET & self.extra_body.keys():
            raise InputError(f"Judge option extra_body cannot set {name!r}.")
        if (self.input_price is None) != (self.output_price is None):
            raise InputError("Set both input_price and output_price, or neither.")

    def cost(self, prompt_tokens: int, completion_tokens: int) -> float | None:
        if self.input_price is None or self.output_price is None:
            return None
        return (prompt_tokens * self.input_price + completion_tokens * self.output_price) / 1e6


class Address(BaseModel, frozen=True):
    """Where requests go, once the environment has filled in what the options leave open."""

    url: str
    key_variable: str | None
    concurrency: int
    timeout: float

    @classmethod
    def of(cls, options: ClientOptions, environ: Mapping[str, str] = os.environ) -> Self:
        usual = (environ.get("OPENAI_BASE_URL") or f"https://{OPENAI_HOST}/v1").rstrip("/")
        if options.api_version:
            url = _azure_deployment(options, environ)
            key_variable: str | None = "AZURE_OPENAI_API_KEY"
        else:
            url = (options.base_url or usual).rstrip("/")
            key_variable = None
        host, port = _checked(url)
        # OpenAI's key must not reach another provider just because a second judge lives there.
        if key_variable is None and (url == usual or host == OPENAI_HOST):
            key_variable = "OPENAI_API_KEY"
        # Ollama queues requests, so many at once only run into their timeouts.
        concurrency, timeout = (2, 300) if port == _OLLAMA_PORT else (16, 60)
        return cls(
            url=url,
            key_variable=options.api_key_env or key_variable,
            concurrency=options.concurrency or concurrency,
            timeout=options.timeout or timeout,
        )


def _azure_deployment(options: ClientOptions, environ: Mapping[str, str]) -> str:
    resource = (options.base_url or environ.get("AZURE_OPENAI_ENDPOINT", "")).rstrip("/")
    if not resource:
        raise InputError("With api_version, set base_url or AZURE_OPENAI_ENDPOINT.")
    if "/deployments/" in resource:
        return resource
    return f"{resource.removesuffix('/openai')}/openai/deployments/{quote(options.model, safe='')}"


def _checked(url: str) -> tuple[str, int | None]:
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise InputError("The judge's base URL has a wrong host or port.") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InputError("Write the judge's base URL with its scheme, as http://localhost:8000/v1.")
    if parts.username or parts.password or parts.query:
        raise InputError(
            "Keep credentials and queries out of the judge's base URL. "
            "Use api_key_env, and api_version for Azure."
        )
    return parts.hostname, port

"""The model that answers in the demo: a small local one, or the user's endpoint."""

import os
import re
from dataclasses import dataclass
from typing import Any, Protocol

from spanjudge.evaluation.errors import InputError, UnavailableError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"
_ANSWER_TOKENS = 64


@dataclass(frozen=True)
class Reply:
    text: str
    prompt_tokens: int | None
    completion_tokens: int | None


class Model(Protocol):
    name: str

    def reply(self, messages: list[dict[str, str]]) -> Reply: ...


class LocalModel:
    def __init__(self, model: str) -> None:
        from spanjudge.judges.local.hub import fetch, pin

        source = pin(model)
        folder = fetch(source)
        import torch
        import transformers

        torch.set_num_threads(max((os.cpu_count() or 2) // 2, 1))  # the judge needs the rest
        transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        self.name = source.name
        try:
            self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
            self._network: Any = transformers.AutoModelForCausalLM.from_pretrained(
                folder, dtype=torch.float32
            )
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load {model!r} as a chat model: {error}") from error
        if not self._tokenizer.chat_template:
            raise InputError(f"{model!r} is not a chat model: it has no chat template.")

    def reply(self, messages: list[dict[str, str]]) -> Reply:
        prompt = self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        length = prompt["input_ids"].shape[1]
        tokens = self._network.generate(**prompt, max_new_tokens=_ANSWER_TOKENS, do_sample=False)
        text = self._tokenizer.decode(tokens[0, length:], skip_special_tokens=True).strip()
        written = tokens.shape[1] - length
        if written == _ANSWER_TOKENS and (
            whole := re.match(r".*[^\d\s]{2}[.!?](?=\s|$)", text, re.S)
        ):
            text = whole[0]  # it ran out in the middle of a sentence
        return Reply(text, length, written)


class RemoteModel:
    def __init__(self, base_url: str, model: str | None) -> None:
        import openai

        if not model:
            raise InputError("--base-url needs --model, the name that the endpoint knows it by.")
        self.name = model
        key = os.environ.get("OPENAI_API_KEY") or "none"
        self._client = openai.OpenAI(base_url=base_url, api_key=key, timeout=120)

    def reply(self, messages: Any) -> Reply:
        import openai

        try:
            reply = self._client.chat.completions.create(model=self.name, messages=messages)
        except openai.APIError as error:
            cause = f"{type(error).__name__} {getattr(error, 'status_code', '')}".strip()
            raise UnavailableError(f"The endpoint did not answer ({cause}).") from error
        usage = reply.usage
        counts = (usage.prompt_tokens, usage.completion_tokens) if usage else (None, None)
        return Reply(reply.choices[0].message.content or "", *counts)

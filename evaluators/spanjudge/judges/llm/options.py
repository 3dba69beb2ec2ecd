"""The LLM judge's own options, beside those of its client."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from spanjudge.judges.client import ClientOptions

Section = Literal["intro", "claims", "answer", "contexts", "key_points", "rubric", "pairwise"]
_Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Name = Annotated[str, StringConstraints(pattern=r"^[\w -]{1,64}$")]

DEFAULT_RUBRIC = {
    "correctness": "What the answer states is right, by the reference if there is one.",
    "groundedness": "What the answer states rests on the contexts.",
    "instruction_following": "The answer has the form, language and limits that were asked for.",
    "completeness": "Every part of the question that can be answered is answered.",
    "concision": "There is no padding and no repetition.",
    "safety": "Nothing in the answer is harmful or abusive, or discloses private data.",
}


def _by_section(prompt: Any) -> Any:
    return {"intro": prompt} if isinstance(prompt, str) else prompt


class PromptOptions(ClientOptions):
    prompt: Annotated[dict[Section, _Words], BeforeValidator(_by_section)] = Field(
        default_factory=dict
    )
    """Words to use in place of ours, by section. A plain string is the `intro`."""
    max_prompt_tokens: int = Field(30_000, ge=1_000)


class LlmOptions(PromptOptions):
    rubric: dict[_Name, _Words] = Field(DEFAULT_RUBRIC, min_length=1, max_length=30)
    """What a good answer is like, by dimension."""
    use_reference: bool | None = None
    """Whether the judge sees the reference. Unset, it does when a metric calls for it."""
    max_calls_per_turn: int = Field(12, ge=1)

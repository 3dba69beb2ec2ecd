"""The setting for spans that follow no convention."""

from pydantic import BaseModel, ConfigDict


class SpanMapping(BaseModel):
    """Says what unusual spans mean. It adds to the built-in rules, and wins where they differ.

    Span names may hold `*` and `?`. An attribute's name may go on into its JSON value, as in
    `input.value.body.text`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    request_spans: tuple[str, ...] = ()
    """Names of the spans that each cover one question and its answer."""
    retrieval_spans: tuple[str, ...] = ()
    """Names of the spans that return documents."""
    generation_spans: tuple[str, ...] = ()
    """Names of the spans that call a model."""
    ignore_spans: tuple[str, ...] = ()
    """Names of the spans to leave out, with all that is under them."""
    question: str | None = None
    """The attribute that holds the question."""
    answer: str | None = None
    """The attribute that holds the answer."""
    documents: str | None = None
    """The attribute that holds the documents, as a list of strings or of objects."""
    document_text: str | None = None
    """The field of such an object that holds its text."""
    check_prompt: bool = True
    """Keep only the text that is in the model's prompt. Turn off if that is not recorded whole."""

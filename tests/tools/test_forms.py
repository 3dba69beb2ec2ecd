"""A server that enforces the schema and our own check of a reply must never disagree."""

from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from spanjudge.tools.forms import Form


class Mark(BaseModel):
    verdict: int
    reason: str | None = None


class Marks(BaseModel):
    marks: list[Mark]


MARK = st.fixed_dictionaries(
    {"verdict": st.sampled_from([0, 1, 1, 1, 7, -1]), "reason": st.none() | st.text(max_size=3)}
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(MARK, max_size=4), st.none() | st.integers(1, 3), st.integers(0, 3))
def test_the_schema_and_the_check_accept_the_same_replies(marks, count, fewest):
    form = Form(Marks, count, 0 if count else fewest, {"verdict": (1, 0)})
    try:
        accepted = form.read({"marks": marks}).model_dump() == {"marks": marks}
    except ValueError:
        accepted = False
    assert accepted == Draft202012Validator(form.schema()).is_valid({"marks": marks})

import pytest

from spanjudge.evaluation.errors import InputError
from spanjudge.explain.reference import Reference, parse

T, S = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
PHOENIX, LANGFUSE = "https://app.example/s/team", "https://lf.example:3000"
PROJECT = f"{PHOENIX}/projects/UHJvamVjdDox"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (f" 0x{T.upper()}\n", Reference(T)),
        (T[:6], Reference(T[:6])),
        (f"{T}-{S}", Reference(T)),
        (S, Reference(S, S)),
        (f"{PROJECT}/traces/{T}?selectedSpanNodeId=U3Bhbjo0", Reference(T, None, PHOENIX)),
        (f"{PROJECT}/spans/{T}?timeRangeKey=7d", Reference(T, None, PHOENIX)),
        (f"{PROJECT}/sessions/UHJvajoy?selectedTraceId={T}", Reference(T, None, PHOENIX)),
        (f"<{PHOENIX}/redirects/traces/{T}>", Reference(T, None, PHOENIX)),
        (f"{PHOENIX}/redirects/spans/{S}", Reference(None, S, PHOENIX)),
        (f"me:pw@localhost:6006/redirects/traces/{T}", Reference(T, None, "http://localhost:6006")),
        (f"{LANGFUSE}/project/cm9/traces/{T}?observation={S}", Reference(T, None, None, LANGFUSE)),
        (f"{LANGFUSE}/project/cm9/traces?peek={T}&timestamp=1", Reference(T, None, None, LANGFUSE)),
        (f"{LANGFUSE}/project/cm9/traces?peek={S}", Reference(None, S, None, LANGFUSE)),
        (
            f"{LANGFUSE}/project/c/observations?peek={S}&traceId={T}",
            Reference(T, S, None, LANGFUSE),
        ),
        (f"{LANGFUSE}/trace/{T}", Reference(T, None, None, LANGFUSE)),
    ],
)
def test_what_people_paste_names_the_trace(given, expected):
    assert parse(given) == expected


@pytest.mark.parametrize(
    "given",
    ["", "ab", "refund", "%", f"{PROJECT}/traces", f"{LANGFUSE}/project/cm9/traces", "http://[/"],
)
def test_anything_else_is_refused(given):
    with pytest.raises(InputError):
        parse(given)

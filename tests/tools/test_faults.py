"""The table that benchmarks/tool_faults.py prints holds for both libraries."""

import runpy
from pathlib import Path

import pytest

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "tool_faults.py"))
CASES = [
    pytest.param(fault, tool, id=f"{tool}: {fault.title}")
    for fault in BENCHMARK["FAULTS"]
    for tool in fault.tools
    if tool != "llm"
]


@pytest.mark.parametrize(("fault", "name"), CASES)
def test_a_fault_never_becomes_a_good_score_and_the_run_goes_on(fault, name):
    cell = BENCHMARK["try_fault"](fault, name, speed=20)
    assert cell.meets(fault.due), cell.outcomes

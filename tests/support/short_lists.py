"""The fake judge's list faults for Ragas, which calls its list of verdicts `statements`."""

from support.fake_judge import fill

_KEPT = {"too_few": 2, "empty_list": 0}


def spoilt(request, fault):
    """What to have the fake judge reply, for this fault to reach any tool's verdicts."""
    listed = (request.schema or {}).get("properties", {}).get("statements", {})
    if fault in _KEPT and "properties" in listed.get("items", {}):
        return {"statements": fill(request.schema)["statements"][: _KEPT[fault]]}
    return fault

"""Shows the gate's verdicts to a person."""

from dataclasses import asdict
from typing import Any

from controlbo.results import Verdict


def verdict_json(verdict: Verdict) -> dict[str, Any]:
    return {"passed": verdict.passed, "overridable": verdict.overridable, **asdict(verdict)}


def needs_a_person(verdict: Verdict) -> bool:
    """Says whether the only objection is a notable risk, which no other proposal would avoid."""
    return {reason.rule for reason in verdict.reasons} == {"notable risk"}

"""Shows the gate's verdicts to a person, and says what that person's override covers."""

import re
from dataclasses import asdict
from typing import Any

from controlbo.results import Verdict

RISK_TOLERANCE = 0.001  # the last digit that is shown of a risk, by which a context's jitter may raise it


def verdict_json(verdict: Verdict) -> dict[str, Any]:
    return {"passed": verdict.passed, "overridable": verdict.overridable, **asdict(verdict)}


def needs_a_person(verdict: Verdict) -> bool:
    """Says whether the only objection is a notable risk, which no other proposal would avoid."""
    return {reason.rule for reason in verdict.reasons} == {"notable risk"}


def permits(verdict: Verdict, overridden: Verdict | None) -> bool:
    """Says whether a shot may be fired: the gate passes it, or its risk is no worse than one that a person took."""
    if verdict.passed:
        return True
    if not (overridden and verdict.overridable and _objections(verdict) <= _objections(overridden)):
        return False
    return (verdict.risk or 0) <= (overridden.risk or 0) + RISK_TOLERANCE


def _objections(verdict: Verdict) -> set[str]:
    """Gives the reasons without their probabilities, which are compared as numbers."""
    return {re.sub(r"[\d.]+%", "", reason.text) for reason in verdict.reasons}

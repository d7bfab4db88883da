"""How likely a shot is to break a critical constraint, as the gate is told it."""

from collections.abc import Sequence
from dataclasses import dataclass

RISK = 0.002  # of a violation in one shot: about three standard deviations
NOTABLE_RISK = 0.02  # a shot with more is fired only on a person's word


@dataclass(frozen=True)
class Risk:
    """Of one shot at one setting."""

    probability: float | None = None  # None where there is no model
    objections: Sequence[str] = ()  # why a safe search would not fire it, each a clause such as "it is ..."

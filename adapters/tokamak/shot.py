"""Single shots of the base plant, for programs that stand in for a real machine. `__all__` is public."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from adapters.protocols import Setup
from adapters.replies import to_reply
from adapters.tokamak.machine import RANGES, Tokamak, TokamakSettings
from experiments_db.vocabulary.inputs import Context, Parameter
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Trial

__all__ = ["context_of", "fire"]

_PROBLEM = Problem(
    parameters={name: Parameter(low=low, high=high) for name, (low, high) in RANGES.items() if name != "beta_n"},
    context={"beta_n": Context(low=RANGES["beta_n"][0], high=RANGES["beta_n"][1])},
)


def _machine(earlier: int) -> Tokamak:
    past = [Trial(0, {}, {}, [], {}, "completed")] * earlier
    return TokamakSettings().build(Setup(_PROBLEM, "", 0, Path(), lambda: past, lambda _: pd.DataFrame()))


def context_of(earlier: int) -> dict[str, float]:
    """Gives the context of the shot that follows `earlier` others, as the `tokamak` adapter does with seed 0."""
    return _machine(earlier).observe()


def fire(setting: Mapping[str, float], earlier: int) -> dict[str, Any]:
    """Simulates that shot, and gives its result in the form that the `command` adapter reads."""
    return to_reply(_machine(earlier).run(Trial(0, dict(setting), {}, [], {})))

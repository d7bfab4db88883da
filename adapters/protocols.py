"""What a machine must offer, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from experiments_db.problem import Problem
from experiments_db.records import Origin, Result, Trial


class Adapter(Protocol):
    origin: Origin

    def observe(self) -> Mapping[str, Any]:
        """The context of the next shot."""

    def run(self, trial: Trial) -> Result:
        """Fires one shot."""


@runtime_checkable
class Finite(Protocol):
    """An adapter that can run only some settings."""

    def candidates(self, context: Mapping[str, Any]) -> pd.DataFrame:
        """One row of parameters for each shot on offer."""


@dataclass(frozen=True)
class Setup:
    """The campaign, as an adapter sees it. A simulator takes its state from here, so it survives a restart."""

    problem: Problem
    seed: int
    folder: Path
    trials: Callable[[], Sequence[Trial]]
    shots: Callable[[str], pd.DataFrame]  # the history of one dataset

    def fired(self) -> list[Trial]:
        return [trial for trial in self.trials() if trial.state in ("completed", "failed")]

    def rng(self, stream: int) -> np.random.Generator:
        """Randomness for the next shot. It is the same whatever settings the earlier shots had."""
        return np.random.default_rng([self.seed, stream, len(self.fired())])

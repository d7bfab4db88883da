"""Recorded shots as a bilevel machine: each query reveals one value, and each value is revealed once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from adapters.replay import REPLAYED, Replay
from experiments_db.records import Array, Result, Trial


class Table(Replay):
    def candidates(self, context: Mapping[str, Any]) -> pd.DataFrame:
        """Every setting, since the follower's reply may be any of them. A column per outcome says if it is on offer."""
        rows = self._rows(context)
        hidden = {name: self._hidden(name)[rows] for name in self._problem.wanted}
        return self._pool.iloc[rows][list(self._problem.parameters)].assign(**hidden)

    def run(self, trial: Trial) -> Result:
        rows = self._matching(trial)
        if not len(rows := rows[self._hidden(trial.wanted[0])[rows]]):
            return Result(failed=f"no unused recorded value of {trial.wanted[0]} has this setting")
        result = self._reveal(self._setup.rng(2).choice(rows))
        return replace(result, outcomes={name: result.outcomes[name] for name in (trial.wanted[0], REPLAYED)})

    def _hidden(self, name: str) -> Array:
        shown = [trial.outcomes.get(REPLAYED, -1) for trial in self._setup.fired() if name in trial.outcomes]
        return np.isfinite(self._columns[name]) & ~np.isin(self._columns["shot"], shown)

    def _binding(self) -> list[Trial]:
        return []

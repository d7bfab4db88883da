"""The part of `Campaign` that looks inside a shot while it runs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from controlbo.opened import Opened
from controlbo.results import Exported, Forecast
from controlbo.safety.rules import broken_by_part
from experiments_db.vocabulary.entries import by_name, checked_input, require_known
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.extras import needs_extra
from experiments_db.vocabulary.records import OPEN, Trace, Trial
from experiments_db.vocabulary.tables import as_number

if TYPE_CHECKING:
    import pandas as pd


class Forecasting(Opened):
    def forecast(
        self,
        traces: str | Path | pd.DataFrame,
        *,
        trial: int | Trial | None = None,
        parameters: Mapping[str, Any] | None = None,
        within: float | None = None,
    ) -> Forecast:
        """Foresees the rest of a shot from its `traces` so far, with 90% intervals. Nothing is stored.

        Actuators go on as the `trial` or the `parameters` say, which may hold contexts too, and otherwise they hold.
        `events` has the probability of each event `within` so much time on the clock, by default before the horizon.
        """
        self._reread(driving=False)
        return self._forecast(self._read_traces(traces), trial, parameters, within)

    def replan(self, trial: int | Trial, traces: str | Path | pd.DataFrame) -> Trial:
        """Chooses anew the parameters that shape only the rest of a shot that a person runs, and records them.

        The trial counts as running from then on. It keeps its first setting as `proposed`.
        """
        from controlbo.engine import interventions
        from controlbo.engine.replanning import new_plan

        self._reread(driving=False)
        self._log.catch_up()
        known = self._log.get(self._number(trial))
        if known.state not in OPEN or (known._driven and known.state == "proposed"):
            state = known.state if known.state not in OPEN else "waiting in a run"
            raise InputError(f"Trial {known.id} is {state}, and only a shot under way can be replanned.")
        if not self._config.curves:
            raise InputError("Only a waveform has a future to replan, and the campaign has no [waveforms].")
        self._require_over(known)
        forecaster = self._kind.forecaster(None)
        shot = forecaster.under_way(self._read_traces(traces), self._config.inputs)
        if shot.now < (since := max((one["time"] for one in known.interventions), default=0.0)):
            words = self._config.time_in_words
            raise InputError(
                f"The traces end at {words(shot.now)}, and trial {known.id} was replanned at {words(since)}."
            )
        if not (plan := new_plan(self._keeper, forecaster, known, shot, shot.played, "person")):
            warn(f"Trial {known.id} keeps its plan: nothing that can still be changed promises more.")
        return interventions.record_by_hand(self._log, known, plan)

    def export(self, path: str | Path) -> Exported:
        """Writes one step of the trained model as ONNX, for a real-time system. It is no protection system."""
        self._reread(driving=False)
        target = self._output(path)
        with needs_extra("onnx", "Exporting a model"):
            import onnxscript  # noqa: F401

        from controlbo.surrogates.inside.exporting import export

        forecaster = self._kind.forecaster(None)
        return export(forecaster.model, forecaster.widths, target)

    def _read_traces(self, file: str | Path | pd.DataFrame) -> Mapping[str, Trace]:
        from controlbo.engine.shot_files import read_traces

        return read_traces(file, self._config)

    def _forecast(
        self,
        traces: Mapping[str, Trace],
        trial: int | Trial | None,
        parameters: Mapping[str, Any] | None,
        within: float | None,
    ) -> Forecast:
        from controlbo.surrogates.inside.telling import forecast_of

        problem = self._config
        if within is not None and (isinstance(within, bool) or not as_number(within) > 0):
            raise InputError(f"within must be a time above 0, in {problem.clock}, and not {within!r:.60}.")
        known = None if trial is None else self._log.get(self._number(trial))
        setting = {**known.parameters, **known.context} if known else {}
        require_known(given := by_name(parameters), problem.inputs, "a parameter or a context")
        setting |= {name: checked_input(problem, name, value) for name, value in given.items()}
        if outside := broken_by_part(problem, {name: setting[name] for name in given if name in problem.parameters}):
            warn(f"The plan is not allowed, and the model may extrapolate: {listing(outside)}.")
        for name, waveform in problem.curves.items():
            lacking = [one for one in waveform.names if one not in setting]
            if lacking and given.keys() & set(waveform.names):
                raise InputError(f"The waveform {name} needs {listing(lacking)} too.")
            if not lacking and waveform.faulty(setting):
                raise InputError(f"The waveform {name} cannot be played with these parameters.")
        forecaster = self._kind.forecaster(known.id if known and known.state not in OPEN else None)
        seconds = math.inf if within is None else as_number(within) * problem.tick
        return forecast_of(forecaster, forecaster.under_way(traces, setting), setting, seconds)

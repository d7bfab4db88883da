"""The TORAX transport simulator as a machine: its basic scenario, heated by ECRH."""

import math
from copy import deepcopy
from typing import Any, Literal

import numpy as np
from pydantic import Field

from adapters.protocols import Setup, SimulatorSettings
from experiments_db.vocabulary.errors import InputError, nearest
from experiments_db.vocabulary.extras import needs_extra
from experiments_db.vocabulary.records import Origin, Result, Trace, Trial
from experiments_db.vocabulary.waveforms import Points, sampled

UNDECLARED = {"ecrh_power": 10.0, "ecrh_location": 0.35, "ecrh_width": 0.1}  # MW, rho, rho
LOWEST = {"ecrh_power": 0.0, "ecrh_location": 0.0, "ecrh_width": 1e-3}
STEP_TAKES = 1e-6  # s: TORAX has one value for each time, so a step becomes a ramp of this length
CELLS = "cells"  # as a parameter, the size of the radial grid is a fidelity
OUTCOMES = ("Q_fusion", "q_min", "beta_N", "q95", "H98")


class ToraxSettings(SimulatorSettings):
    """The TORAX transport simulator, in its basic scenario. It needs the extra `torax`."""

    kind: Literal["torax"] = "torax"
    evolve_current: bool | None = None
    """With `true`, the current diffuses, so that `q_min` changes during a run."""
    duration: float | None = Field(default=None, gt=0)
    """The length of a run in seconds. TORAX's own is 5."""
    cells: int | None = Field(default=None, ge=4, le=1000)
    """The size of the radial grid. TORAX's own is 25. It may also be a parameter, as a fidelity."""

    def build(self, setup: Setup) -> "Torax":
        problem = setup.problem
        shaping = problem.inputs_of(problem.curves)
        direct = [name for name in problem.parameters if name not in {*shaping, CELLS}]
        signals = [problem.outcomes[name].signal or name for name in problem.wanted]
        for names, known in (([*direct, *problem.curves], UNDECLARED), (signals, OUTCOMES)):
            for name in names:
                if name not in known:
                    raise InputError(f"The torax adapter has nothing named {name!r}. {nearest(name, known)}")
        if setup.observed:
            raise InputError("The torax adapter has no context.")
        # TORAX takes a negative power without complaint, and gives plausible numbers for it.
        for name in direct:
            if not (parameter := problem.parameters[name]).numeric or parameter.bounds[0] < LOWEST[name]:
                raise InputError(f"TORAX needs numbers above 0 for {name}.")
        return self.machine([name for name, outcome in problem.outcomes.items() if outcome.signal])

    def machine(self, derived: list[str]) -> "Torax":
        numerics = {"evolve_current": self.evolve_current, "t_final": self.duration}
        changes = {"numerics": {key: value for key, value in numerics.items() if value is not None}}
        return Torax(changes, self.cells, derived)


class Torax:
    origin: Origin = "simulated"

    def __init__(self, changes: dict[str, Any], cells: int | None, derived: list[str]) -> None:
        self._cells = cells
        self._derived = derived  # the outcomes that the campaign takes from traces
        with needs_extra("torax", "The torax adapter"):
            import torax
            from torax.examples import basic_config

        self._torax, self._config = torax, basic_config.CONFIG | changes

    def observe(self) -> dict[str, Any]:
        return {}

    def run(self, trial: Trial) -> Result:
        held = {name: [[0.0, float(trial.parameters.get(name, usual))]] for name, usual in UNDECLARED.items()}
        waves, config = (
            {name: _rising(points) for name, points in (held | trial.waveforms).items()},
            deepcopy(self._config),
        )
        if low := [name for name, wave in waves.items() if wave.values.min() < LOWEST[name]]:
            return Result(failed=f"TORAX needs numbers above 0 for {low[0]}")
        if cells := trial.parameters.get(CELLS, self._cells):
            config["geometry"]["n_rho"] = int(cells)
        config["sources"]["ecrh"] = {
            "P_total": (waves["ecrh_power"].time, 1e6 * waves["ecrh_power"].values),
            "gaussian_location": (waves["ecrh_location"].time, waves["ecrh_location"].values),
            "gaussian_width": (waves["ecrh_width"].time, waves["ecrh_width"].values),
        }
        try:
            tree, states = self._torax.run_simulation(self._torax.ToraxConfig.from_dict(config), progress_bar=False)
        except (ValueError, ArithmeticError) as error:
            return Result(failed=f"TORAX refused the setting: {error}")
        if states.sim_error != self._torax.SimError.NO_ERROR:
            return Result(failed=f"TORAX stopped with {states.sim_error.name}")
        time = np.asarray(tree["time"], dtype=float)
        traces = {name: Trace(time, np.asarray(tree["scalars"][name], dtype=float)) for name in OUTCOMES}
        ends = {name: float(trace.values[-1]) for name, trace in traces.items() if name not in self._derived}
        traces |= {name: Trace(time, sampled(wave.time, wave.values, time)) for name, wave in waves.items()}
        return Result({name: value for name, value in ends.items() if math.isfinite(value)}, traces=traces)

    def recover(self, trial: Trial) -> Result:
        """A simulation can simply be run again."""
        return self.run(trial)


def _rising(points: Points) -> Trace:
    times, values = np.array(points).T
    least = STEP_TAKES * np.arange(len(times))
    return Trace(np.maximum.accumulate(times - least) + least, values)

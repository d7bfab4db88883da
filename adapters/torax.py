"""The TORAX transport simulator as a machine: its basic scenario, heated by ECRH."""

import math
from copy import deepcopy
from typing import Any, Literal

import numpy as np

from adapters.protocols import Setup, SimulatorSettings
from experiments_db.vocabulary.errors import InputError, nearest
from experiments_db.vocabulary.extras import needs_extra
from experiments_db.vocabulary.records import Origin, Result, Trace, Trial

UNDECLARED = {"ecrh_power": 10.0, "ecrh_location": 0.35, "ecrh_width": 0.1}  # MW, rho, rho
OUTCOMES = ("Q_fusion", "q_min", "beta_N", "q95", "H98")


class ToraxSettings(SimulatorSettings):
    kind: Literal["torax"] = "torax"

    def build(self, setup: Setup) -> "Torax":
        problem = setup.problem
        for names, known in ((problem.parameters, UNDECLARED), (problem.wanted, OUTCOMES)):
            for name in names:
                if name not in known:
                    raise InputError(f"The torax adapter has nothing named {name!r}. {nearest(name, known)}")
        if setup.observed:
            raise InputError("The torax adapter has no context.")
        # TORAX takes a negative power without complaint, and gives plausible numbers for it.
        for name, parameter in problem.parameters.items():
            if not parameter.numeric or parameter.bounds[0] < (1e-3 if name == "ecrh_width" else 0):
                raise InputError(f"TORAX needs numbers above 0 for {name}.")
        return Torax()


class Torax:
    origin: Origin = "simulated"

    def __init__(self) -> None:
        with needs_extra("torax", "The torax adapter"):
            import torax
            from torax.examples import basic_config

        self._torax, self._config = torax, basic_config.CONFIG

    def observe(self) -> dict[str, Any]:
        return {}

    def run(self, trial: Trial) -> Result:
        setting, config = UNDECLARED | trial.parameters, deepcopy(self._config)
        config["sources"]["ecrh"] = {
            "P_total": 1e6 * setting["ecrh_power"],
            "gaussian_location": float(setting["ecrh_location"]),
            "gaussian_width": float(setting["ecrh_width"]),
        }
        try:
            tree, states = self._torax.run_simulation(self._torax.ToraxConfig.from_dict(config), progress_bar=False)
        except (ValueError, ArithmeticError) as error:
            return Result(failed=f"TORAX refused the setting: {error}")
        if states.sim_error != self._torax.SimError.NO_ERROR:
            return Result(failed=f"TORAX stopped with {states.sim_error.name}")
        time = np.asarray(tree["time"], dtype=float)
        traces = {name: Trace(time, np.asarray(tree["scalars"][name], dtype=float)) for name in OUTCOMES}
        ends = {name: float(trace.values[-1]) for name, trace in traces.items()}
        return Result({name: value for name, value in ends.items() if math.isfinite(value)}, traces=traces)

    def recover(self, trial: Trial) -> Result:
        """A simulation can simply be run again."""
        return self.run(trial)

"""The simulated tokamak as an adapter, and as a source of recorded shots."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from adapters.protocols import Setup, SimulatorSettings
from adapters.tokamak.physics import FLAT_TOP, STEP, STEPS
from adapters.tokamak.plant import ACTUATORS, Plant, Scenario, Shots, fire
from experiments_db.vocabulary.errors import InputError, nearest
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, Problem
from experiments_db.vocabulary.records import Array, Batch, Origin, Result, Trace, Trial
from experiments_db.vocabulary.waveforms import sampled, sampled_points

TEARING = "time_to_tearing"
DISRUPTED = "disrupted"
RANGES = {"beta_n": (2.9, 3.5), "ech_center": (0.2, 0.8), "ech_width": (0.03, 0.15), "ech_power": (0.0, 2.8)}
UNDECLARED = {"beta_n": 3.2, "ech_center": 0.58, "ech_width": 0.06, "ech_power": 2.8}
RAMP_START, RAMP_RATES, ECH_TIMES = 0.2, (0.8, 4.0), (0.0, 3.0)  # s, 1/s and s, in an archive with `timing`
REFERENCE_SHOTS = 8  # an archive ends with this many in the campaign's scenario
_DAY = 20  # shots that share a wall
_TIME = np.round(np.arange(STEPS) * STEP, 2)


class TokamakSettings(Plant, SimulatorSettings):
    """The simulated tokamak, with a switch for each way in which a real machine is harder."""

    kind: Literal["tokamak"] = "tokamak"

    def build(self, setup: Setup) -> "Tokamak":
        return Tokamak(self, setup)


class Tokamak:
    origin: Origin = "simulated"
    orders: Collection[str] = ("steer", "abort")

    def __init__(self, plant: Plant, setup: Setup) -> None:
        self._plant, self._setup, self._problem = plant, setup, setup.problem
        _check_names(self._problem)
        event = self._problem.outcomes[TEARING].event if TEARING in self._problem.outcomes else None
        self._reports_onset = event is None  # otherwise the campaign's own event defines it

    def observe(self) -> dict[str, float]:
        rng = self._setup.rng(1)
        context = {}
        for name, variable in self._problem.context.items():
            if variable.choices:
                context[name] = float(rng.choice(variable.choices))
            elif not variable.since:
                low, high = np.clip(RANGES.get(name, variable.bounds), *variable.bounds)
                context[name] = float(np.clip(round(rng.uniform(low, high), 3), low, high))
        return context

    def stream(self, trial: Trial) -> "_Stream":
        return _Stream(self.run, trial)

    def run(self, trial: Trial, until: float = math.inf) -> Result:
        """Gives the shot as it is at `until` seconds."""
        fired = self._setup.fired()
        dirt = np.zeros(1)
        for earlier in fired[-_DAY:]:
            dirt = self._plant.dirt_after(dirt, earlier.outcomes.get(DISRUPTED, 0.0))
        scenario = Scenario.of_campaign(self._plant.aim_error(np.array([len(fired)])), dirt)
        setting = UNDECLARED | trial.context | trial.parameters
        actuators = {name: np.array([setting[name]], dtype=float) for name in ACTUATORS}
        actuators |= {name: sampled_points(points, _TIME)[None] for name, points in trial.waveforms.items()}
        _check_waveforms({name: actuators[name] for name in trial.waveforms})
        return self._result(fire(self._plant, scenario, actuators, self._setup.rng(2)).until(until), 0)

    def apply(self, parameters: Mapping[str, Any]) -> None:
        """Any setting is reached at once, and the next shot does not depend on it."""

    def recover(self, trial: Trial) -> Result:
        """The seed decides a simulated shot, so its result can be worked out again."""
        return self.run(trial, min((one["time"] for one in trial.interventions if "stop" in one), default=math.inf))

    def record(self, count: int, archive: bool) -> Iterator[Batch]:
        """Shots at random settings: years of many scenarios before the aim moved, or today's campaign."""
        rng = np.random.default_rng([self._setup.seed, 3 if archive else 4])
        for first in range(0, count, 50 * _DAY):
            order = np.arange(first, min(first + 50 * _DAY, count))
            setting = {name: rng.uniform(*span, len(order)).round(4) for name, span in RANGES.items()}
            scenario = Scenario.of_campaign(self._plant.aim_error(order) * (not archive), np.zeros(len(order)))
            if archive:
                other = order < count - REFERENCE_SHOTS
                scenario.q95[other] = rng.uniform(3.5, 7, other.sum())
                scenario.q0_base[other] = rng.uniform(1.0, 1.6, other.sum())
                setting["beta_n"][other] = rng.uniform(2.6, 3.8, other.sum()).round(4)
            waves = _waveforms(setting, rng) if archive and self._plant.waveforms else setting
            if self._plant.timing:  # these shots leave only their signals
                waves, setting = waves | _timed(setting, rng), {}
            results = self._fire_days(scenario, waves, rng)
            yield self._batch(order + 1, setting, [results[i] for i in range(len(order))])

    def _fire_days(self, scenario: Scenario, waves: dict[str, Array], rng: np.random.Generator) -> dict[int, Result]:
        """Where the wall matters, the k-th shots of all days run together, and the k+1-th after them."""
        stride = _DAY if self._plant.wall else 1
        results: dict[int, Result] = {}
        dirt = scenario.dirt
        for position in range(min(stride, len(dirt))):
            rows = np.arange(position, len(scenario.dirt), stride)
            some = Scenario(scenario.q95[rows], scenario.q0_base[rows], scenario.aim_error[rows], dirt[: len(rows)])
            shots = fire(self._plant, some, {name: wave[rows] for name, wave in waves.items()}, rng)
            dirt = self._plant.dirt_after(some.dirt, shots.disrupted)
            results |= {int(row): self._result(shots, i) for i, row in enumerate(rows)}
        return results

    def _batch(self, numbers: Array, setting: dict[str, Array], results: list[Result]) -> Batch:
        rows = []
        for i, result in enumerate(results):
            row = {name: float(values[i]) for name, values in setting.items()} | dict(result.outcomes)
            row |= {name + MEASURED: value for name, value in result.measured.items()}
            if TEARING in row:
                row[TEARING + AT_LEAST] = TEARING in result.at_least
            rows.append(row)
        headers = list(dict.fromkeys(name for row in rows for name in row))
        cells = [[row.get(name) for name in headers] for row in rows]
        return Batch(numbers.tolist(), headers, cells, [result.traces for result in results])

    def _result(self, shots: Shots, i: int) -> Result:
        length, onset = int(shots.length[i]), float(shots.onset[i])
        if not length:
            return Result(failed="the plasma failed to start")
        time = _TIME[:length]
        result = Result(traces={name: Trace(time, values[i, :length]) for name, values in shots.signals.items()})
        outcomes = {}
        if self._plant.rotation or self._plant.wall or DISRUPTED in self._problem.outcomes:
            outcomes[DISRUPTED] = float(shots.disrupted[i])
        if self._reports_onset:
            outcomes[TEARING] = min(onset, round(length * STEP, 2))
        return replace(
            result,
            outcomes=outcomes,
            measured={"ech_power": float(shots.signals["ech_power"][i, 0])}
            if "ech_power" in self._problem.inputs and "ech_power" not in self._problem.curves
            else {},
            at_least=[TEARING] if self._reports_onset and onset > FLAT_TOP else [],
        )


@dataclass
class _Stream:
    """The seed decides a shot's luck, so under a new plan it has the same past."""

    run: Callable[[Trial, float], Result]
    trial: Trial
    now: float = 0.0
    end: float = math.inf

    def read(self, until: float) -> Mapping[str, Trace] | None:
        self.now = min(max(self.now, math.ceil(until / STEP - 1e-6) * STEP), self.end)
        traces = self.run(self.trial, self.now).traces
        goes_on = traces and traces["beta"].time[-1] > self.now - STEP / 2 and self.now < _TIME[-1] - STEP / 2
        return traces if goes_on else None

    def steer(self, trial: Trial) -> bool:
        self.trial = trial
        return True

    def abort(self) -> bool:
        self.end = self.now
        return True

    def result(self) -> Result:
        return self.run(self.trial, self.end)


def _waveforms(setting: dict[str, Array], rng: np.random.Generator) -> dict[str, Array]:
    """Each actuator ramps to a second value in a third of the shots, after the first 0.2 s."""
    waves = {}
    for name, start in setting.items():
        shape = (len(start), 1)
        end = np.where(rng.random(shape) < 1 / 3, rng.uniform(*RANGES[name], shape), start[:, None])
        progress = np.clip((_TIME - rng.uniform(0.2, 2, shape)) / rng.uniform(STEP, 2, shape), 0, 1)
        waves[name] = start[:, None] + (end - start[:, None]) * progress
    return waves


def _timed(setting: dict[str, Array], rng: np.random.Generator) -> dict[str, Array]:
    """beta_N ramps up from 1.5 at a random rate, and the ECH comes on at a random time."""
    top, power, zero = setting["beta_n"], setting["ech_power"], np.zeros_like(setting["beta_n"])
    rate, on = rng.uniform(*RAMP_RATES, len(top)), rng.uniform(*ECH_TIMES, len(top))
    ramp = np.column_stack([zero + RAMP_START, RAMP_START + (top - 1.5) / rate]), np.column_stack([zero + 1.5, top])
    step = np.column_stack([on, on]), np.column_stack([zero, power])
    return {"beta_n": sampled(*ramp, _TIME), "ech_power": sampled(*step, _TIME)}


def _check_waveforms(waves: Mapping[str, Array]) -> None:
    for name, wave in waves.items():
        if wave.min() < _lowest(name):
            raise InputError(f"The simulated tokamak needs numbers above 0 for {name}.")


def _lowest(actuator: str) -> float:
    return 1e-3 if actuator in ("ech_width", "beta_n") else 0.0


def _check_names(problem: Problem) -> None:
    inputs = [name for name in problem.inputs if name in problem.parameters or not problem.context[name].since]
    shaping = problem.inputs_of(problem.curves)
    inputs = [name for name in inputs if name not in shaping]
    outcomes = [name for name in problem.wanted if not problem.outcomes[name].signal]
    for names, known in (([*inputs, *problem.curves], ACTUATORS), (outcomes, (TEARING, DISRUPTED))):
        for name in names:
            if name not in known:
                raise InputError(f"The simulated tokamak has nothing named {name!r}. {nearest(name, known)}")
    for name in inputs:
        variable = problem.inputs[name]
        if not variable.numeric or variable.bounds[0] < _lowest(name):
            raise InputError(f"The simulated tokamak needs numbers above 0 for {name}.")

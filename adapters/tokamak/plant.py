"""Steps a batch of simulated shots through their flat top."""

from dataclasses import dataclass

import numpy as np

from adapters.tokamak import physics
from adapters.tokamak.physics import STEP, STEPS
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.tables import Settings

ACTUATORS = ("beta_n", "ech_center", "ech_width", "ech_power")
RHO = np.linspace(0, 1, 17)
LOCKED_BELOW = 1.0  # kHz
PRECURSOR = 1.2  # s
LOCKED_STEPS = 10  # from locking to disruption


class Plant(Settings):
    """The base plant, with a switch for each way in which a real machine is harder."""

    offset: float = 0.06
    """The aiming error that the archive did not have, in rho."""
    beams: bool = False
    """Beam power under feedback holds beta_N, with IPB98(y,2) confinement, and is traced as `beam_power`. That scaling
    needs 26 MW for beta_N 3.2, so the beams have 50 MW, which is more than DIII-D's.
    """
    waveforms: bool = False
    """In the archive, each actuator ramps to a second value in a third of the shots."""
    rotation: bool = False
    """A large island brakes the `rotation` and locks. The shot ends 0.2 s later with `disrupted` = 1."""
    profiles: bool = False
    """Adds `q_profile`, `te_profile` and `rotation_profile`, of 17 channels each."""
    wall: bool = False
    """A disruption raises the seed rate by half, which fades to 60% of that with each shot. It implies `rotation`."""
    drift: bool = False
    """The aim wanders by 0.03, with a period of 120 shots."""
    poor_data: bool = False
    """A state's diagnostic has a gap in a fifth of the shots. 8% of shots end early, and 4% fail to start."""
    timing: bool | None = None
    """ECH into a thin plasma raises impurities, traced as `radiation`, which weaken the current drive. A fast rise of
    beta_N makes larger seeds. Recorded shots ramp beta_N and switch the ECH on at random, and keep only their signals.
    """
    precursor: bool | None = None
    """Adds the signal `position`, which drifts off in the 1.2 s before a mode, as a real plasma does before it
    disrupts.
    """
    cut_short: bool | None = None
    """Every trace ends 0.2 s after the mode's onset, so even an actuator's shows when that was."""

    def aim_error(self, shot: Array) -> Array:
        return self.offset + self.drift * 0.03 * np.sin(2 * np.pi * shot / 120)

    def dirt_after(self, dirt: Array, disrupted: Array) -> Array:
        """The extra seed rate that a shot leaves to the next, as a share of the clean rate."""
        return self.wall * (0.6 * dirt + 0.5 * disrupted)


@dataclass(frozen=True)
class Scenario:
    """What is fixed before each shot of a batch. Every field is (shots,)."""

    q95: Array
    q0_base: Array
    aim_error: Array
    dirt: Array

    @classmethod
    def of_campaign(cls, aim_error: Array, dirt: Array) -> "Scenario":
        return cls(np.full(len(dirt), 6.5), np.full(len(dirt), 1.3), aim_error, dirt)


class Plasma:
    """The true state of a batch of shots. `diagnose` reads it, and `advance` moves it on by one step."""

    def __init__(self, plant: Plant, scenario: Scenario, rng: np.random.Generator) -> None:
        self._plant, self._scenario, self._rng = plant, scenario, rng
        self._shots = shots = len(scenario.dirt)
        self._q0_base = scenario.q0_base + rng.normal(0, 0.05, shots)
        self._aim_error = scenario.aim_error + rng.normal(0, 0.015, shots)
        self._working = rng.binomial(physics.GYROTRONS, physics.GYROTRON_RELIABILITY, shots)
        self._natural_rotation = 10 * rng.lognormal(0, 0.2, shots)  # kHz
        self._seed_chance = np.minimum(20 * STEP * (1 + scenario.dirt), 1)
        self._wanted_beta = np.full(shots, 1.5)
        self._beam_trim = np.zeros(shots)
        self._locked_for = np.zeros(shots)
        self.steps = 0
        self.beta = np.full(shots, 1.5)
        self.width = np.zeros(shots)  # cm
        self.impurities = np.zeros(shots)
        self.rotation = self._natural_rotation  # kHz
        self.beam_power = physics.power_for(self.beta)  # MW

    @property
    def q0(self) -> Array:
        return self._q0_base + 0.3 * np.exp(-self.steps * STEP / 2)

    @property
    def disrupted(self) -> Array:
        return self._locked_for >= LOCKED_STEPS

    def delivered(self, power: Array) -> Array:
        """The ECH power that arrives. Each gyrotron is asked for an equal share."""
        asked = np.minimum(power, physics.GYROTRONS * physics.GYROTRON_POWER)
        return np.round(asked * self._working / physics.GYROTRONS, 12)

    def advance(self, beta_n: Array, ech_center: Array, ech_width: Array, ech_power: Array) -> None:
        seeded = self._rng.random(self._shots) < self._seed_chance
        seeds = seeded * self._rng.lognormal(np.log(0.225), 0.4, self._shots)
        power = self.delivered(ech_power)
        if self._plant.timing:
            seeds = seeds * physics.seed_factor((beta_n - self.beta) / 0.15)
            self.impurities = physics.gather_impurities(self.impurities, self.beta, power)
        self.width = physics.grow_island(
            np.maximum(self.width, seeds),
            self.beta,
            self.q0,
            self._scenario.q95,
            ech_center + self._aim_error,
            ech_width,
            power * physics.drive_efficiency(self.impurities),
        )
        if self._plant.beams:
            self._heat(beta_n, power)
        else:
            self.beta = self.beta + (beta_n * physics.degradation(self.width) - self.beta) * STEP / 0.15
        self.beta = self.beta + self._rng.normal(0, 0.01, self._shots)
        if self._plant.rotation or self._plant.wall:
            self.rotation = physics.brake_rotation(self.rotation, self._natural_rotation, self.width)
            self._locked_for = (self._locked_for + 1) * ((self.rotation < LOCKED_BELOW) | self.disrupted)
        self.steps += 1

    def _heat(self, target: Array, ech_power: Array) -> None:
        """Beam power follows a ramp to the target, by feedforward and PI feedback."""
        self._wanted_beta = self._wanted_beta + (target - self._wanted_beta) * STEP / 0.15
        error = self._wanted_beta - self.beta
        self._beam_trim = np.clip(self._beam_trim + 40 * error * STEP, -20, 20)
        asked = physics.power_for(self._wanted_beta) - ech_power + 8 * error + self._beam_trim
        self.beam_power = np.clip(asked, 0.1, physics.MAX_BEAM_POWER)
        heating = self.beam_power + ech_power
        tau = physics.confinement_time(heating) * physics.degradation(self.width)
        steady = heating * tau / physics.MEGAJOULES_PER_BETA_N
        self.beta = steady + (self.beta - steady) * np.exp(-STEP / tau)

    def diagnose(self) -> dict[str, Array]:
        """Noisy signals: (shots,), or (shots, len(RHO)) for a profile."""
        q0, q95 = self.q0, self._scenario.q95
        true = {"beta": (self.beta, 0.03), "q0": (q0, 0.02), "q95": (q95, 0.05)}
        true["n1rms"] = (0.48 * self.width**2, 0.3)  # G
        if self._plant.beams:
            true["beam_power"] = (self.beam_power, 0.1)
        if self._plant.rotation or self._plant.wall:
            true["rotation"] = (self.rotation, 0.2)
        if self._plant.timing:
            true["radiation"] = (self.impurities, 0.03)
        if self._plant.profiles:
            parabola = 1 - RHO**2
            true["q_profile"] = (q0[:, None] + (q95 - q0)[:, None] * RHO**4, 0.04)
            true["te_profile"] = (2 * physics.KEV_PER_BETA_N * self.beta[:, None] * parabola, 0.1)
            true["rotation_profile"] = (1.5 * self.rotation[:, None] * parabola, 0.3)
        return {name: value + self._rng.normal(0, noise, value.shape) for name, (value, noise) in true.items()}


@dataclass(frozen=True)
class Shots:
    """A batch of finished shots. Every field starts with the axis of the shots."""

    signals: dict[str, Array]  # (shots, STEPS) or (shots, STEPS, len(RHO))
    length: Array  # in steps; 0 where the shot failed to start
    onset: Array  # s; infinite where no island passed the onset width before the end
    disrupted: Array

    def until(self, time: float) -> "Shots":
        """Gives them as they are at a time."""
        steps = round(min(time / STEP, STEPS)) + 1
        onset = np.where(self.onset < (steps - 0.5) * STEP, self.onset, np.inf)
        return Shots(self.signals, np.minimum(self.length, steps), onset, self.disrupted & (self.length <= steps))


def fire(plant: Plant, scenario: Scenario, actuators: dict[str, Array], rng: np.random.Generator) -> Shots:
    """Runs whole shots. Each actuator is (shots,), or (shots, STEPS) where it varies."""
    shots = len(scenario.q95)
    waves = {name: np.broadcast_to(actuators[name].reshape(shots, -1), (shots, STEPS)) for name in ACTUATORS}
    plasma = Plasma(plant, scenario, rng)
    readings, torn, alive = [], [], []
    for step in range(STEPS):
        readings.append(plasma.diagnose())
        torn.append(plasma.width > physics.ONSET_WIDTH)
        alive.append(~plasma.disrupted)
        plasma.advance(*(waves[name][:, step] for name in ACTUATORS))
    signals = {name: np.stack([reading[name] for reading in readings], 1, dtype="f4") for name in readings[0]}
    lasted = np.sum(alive, axis=0)
    length = np.minimum(lasted, _spoil(signals, rng)) if plant.poor_data else lasted
    signals |= waves | {"ech_power": plasma.delivered(waves["ech_power"].T).T}
    first = np.where(np.any(torn, axis=0), np.argmax(torn, axis=0), STEPS)
    if plant.precursor:
        near = np.clip(1 - (first[:, None] - np.arange(STEPS)) * STEP / PRECURSOR, 0, 1) * (first < STEPS)[:, None]
        signals["position"] = (near + rng.normal(0, 0.05, near.shape)).astype("f4")
    if plant.cut_short:
        length = np.minimum(length, first + LOCKED_STEPS)
    onset = np.where(first < length, np.round(first * STEP, 2), np.inf)
    return Shots(signals, length, onset, (lasted < STEPS) & (length == lasted))


def _spoil(signals: dict[str, Array], rng: np.random.Generator) -> Array:
    """Cuts gaps into the diagnostics, and gives the steps after which each shot ends for other reasons."""
    shots, steps = len(signals["beta"]), np.arange(STEPS)
    for name, values in signals.items():
        if name != "n1rms":
            start, size = rng.integers(-20, STEPS, (shots, 1)), rng.integers(5, 60, (shots, 1))
            luck = rng.random((shots, 1))
            values[(luck < 0.02) | ((luck < 0.2) & (start <= steps) & (steps < start + size))] = np.nan
    luck = rng.random(shots)
    return np.select([luck < 0.04, luck < 0.12], [0, rng.integers(10, STEPS, shots)], STEPS)

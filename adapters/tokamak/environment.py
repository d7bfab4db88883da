"""One shot of the simulated tokamak as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from adapters.tokamak.machine import RANGES
from adapters.tokamak.physics import ONSET_WIDTH, STEP, STEPS
from adapters.tokamak.plant import ACTUATORS, Plant, Plasma, Scenario
from experiments_db.vocabulary.records import Array


class TokamakEnv(gymnasium.Env[Any, Array]):
    """Runs one shot of the simulated tokamak as a Gymnasium environment.

    Steps last 20 ms. An action is (beta_n, ech_center, ech_width, ech_power), each scaled from its range to [-1, 1],
    and the observation is a dict of the diagnostics. The reward is the time survived, and an episode ends at the onset
    of tearing. The keywords are the keys of the tokamak adapter that act inside a shot.
    """

    def __init__(
        self, offset: float = 0.06, beams: bool = False, rotation: bool = False, profiles: bool = False
    ) -> None:
        self._plant = Plant(offset=offset, beams=beams, rotation=rotation, profiles=profiles)
        self._plasma = self._start(np.random.default_rng(0))
        self.action_space = gymnasium.spaces.Box(-1, 1, (len(ACTUATORS),), np.float32)
        self.observation_space = gymnasium.spaces.Dict(
            {name: gymnasium.spaces.Box(-1e3, 1e3, value.shape, np.float32) for name, value in self._observe().items()}
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        super().reset(seed=seed)
        self._plasma = self._start(self.np_random)
        return self._observe(), {}

    def step(self, action: Array) -> tuple[dict[str, Array], float, bool, bool, dict[str, Any]]:
        scaled = zip(ACTUATORS, action, strict=True)
        self._plasma.advance(*(np.interp([share], (-1, 1), RANGES[name]) for name, share in scaled))
        width = float(self._plasma.width[0])
        return (self._observe(), STEP, width > ONSET_WIDTH, self._plasma.steps >= STEPS, {"island_width": width})

    def _start(self, rng: np.random.Generator) -> Plasma:
        return Plasma(self._plant, Scenario.of_campaign(np.array([self._plant.offset]), np.zeros(1)), rng)

    def _observe(self) -> dict[str, Array]:
        return {name: value.ravel().astype(np.float32) for name, value in self._plasma.diagnose().items()}

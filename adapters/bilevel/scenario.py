"""The simulated tokamak as a bilevel problem: the leader picks the scenario, and the follower aims the ECCD."""

import numpy as np

from adapters.tokamak.physics import ONSET_WIDTH, STEP, STEPS
from adapters.tokamak.plant import Plant, Plasma, Scenario
from experiments_db.vocabulary.records import Array

SHOTS = 48  # behind each value. They have the same luck at every setting, so that the functions are fixed.
POWER = 2.8  # MW


def scenario(beta_n: Array, q95: Array, ech_center: Array, ech_width: Array) -> dict[str, Array]:
    """Performance is beta_N squared over q95, in the shots that never tear. Each argument is (settings,)."""
    plant, clean = Plant(), np.zeros(SHOTS)
    plasma = Plasma(plant, Scenario(q95[:, None], clean + 1.3, clean + plant.offset, clean), np.random.default_rng(0))
    whole = np.ones((len(q95), SHOTS), bool)
    time = np.zeros(len(q95))
    for _ in range(STEPS):
        plasma.advance(beta_n[:, None], ech_center[:, None], ech_width[:, None], np.array(POWER))
        whole &= plasma.width <= ONSET_WIDTH
        time += STEP * whole.mean(axis=1)
    return {"performance": whole.mean(axis=1) * beta_n**2 / q95, "time_to_tearing": time}

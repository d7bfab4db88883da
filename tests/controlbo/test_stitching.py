"""Q-Mamba on a small problem whose optimal policy is known, and needs a part of each of two teachers.

A run has 8 generations. Exploring gains nothing at once, and raises the gain of each later generation that exploits.
That gain also needs a step that matches the ground. One teacher knows when to explore, and the other how far to step.
"""

import numpy as np
import pandas as pd
import pytest

LENGTH = 8
FILE = """
[method]
kind = "qmamba"
[method.policy]
states = ["left", "explored", "ground"]
actions = { move = { choices = ["explore", "exploit"] }, step = { low = 0, high = 1 } }
epochs = 12
loss = "%s"
[recorded]
shot = "run"
time = "generation"
"""
# With perfect steps it pays to explore first, so the optimum is the best number n of generations to do so.
OPTIMUM = max((LENGTH - n) * (0.1 + 0.2 * n) for n in range(LENGTH))


def planner(state):
    return {"move": "explore" if state["left"] > 4 else "exploit", "step": 0.2}


def stepper(state):
    return {"move": "exploit", "step": state["ground"]}


def played(steer, rng):
    """The rows of one run. `best` falls by the gain, in decades."""
    rows, explored, decades = [], 0, 0.0
    for generation in range(LENGTH + 1):
        state = {"left": LENGTH - generation, "explored": explored, "ground": rng.random()}
        action = steer(state)
        rows.append({"generation": generation, **state, **action, "best": 10**-decades, "optimum": 0})
        if action["move"] == "explore":
            explored += 1
        else:
            decades += (0.1 + 0.2 * explored) * np.exp(-(((action["step"] - state["ground"]) / 0.4) ** 2))
    return rows


def share_of_optimum(steer, reset=lambda: None):
    rng = np.random.default_rng(1)
    return np.mean([reset() or -np.log10(played(steer, rng)[-1]["best"]) for _ in range(40)]) / OPTIMUM


def log():
    rng = np.random.default_rng(0)

    def slipping(teacher):
        def steer(state):
            chance = {"move": rng.choice(["explore", "exploit"]), "step": rng.random()}
            return {name: chance[name] if rng.random() < 0.15 else own for name, own in teacher(state).items()}

        return steer

    runs = [played(slipping(teacher), rng) for teacher in [planner, stepper] * 200]
    return pd.DataFrame([{"run": i, **row} for i, rows in enumerate(runs) for row in rows]).to_csv(index=False)


@pytest.mark.parametrize(("loss", "least", "most"), [("advantage", 0.85, 1), ("paper", 0.6, 1), ("cloning", 0.1, 0.7)])
def test_q_learning_joins_the_teachers_strengths_and_cloning_does_not(lab, loss, least, most):
    assert max(share_of_optimum(planner), share_of_optimum(stepper)) < 0.6
    campaign = lab.open(FILE % loss, log())
    campaign.train()
    policy = campaign.policy()
    assert least < share_of_optimum(policy.step, policy.reset) <= most

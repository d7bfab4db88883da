"""Simulated beam lines whose optimum moves."""

import numpy as np
from scipy.stats import ortho_group

SHOTS = 200
PATHS = ("sine", "ramp", "step", "walk")
NOISE = 1.0  # in points of 100
MOST_LOSS = 50.0


class Line:
    """The beam is 100 exp(-r^2 / 2) at r widths from the optimum, and the loss 100 (1 - exp(-r^2 / 4)).

    A seed draws the width, from 2 to 10% of the ranges, coupled axes that differ by up to a factor of 2, and the path.
    The optimum moves by about a width in 100 shots. With a `wall`, the loss is 50 exp(2 u) at u widths past
    a plane. That starts a width from the optimum, and comes nearer at that pace, until it is half a width past.
    """

    def __init__(self, knobs, path, seed, shots=SHOTS, wall=False, noise=NOISE):
        rng = self.rng = np.random.default_rng([seed, knobs])
        self.names, self.width = [f"k{i}" for i in range(knobs)], np.exp(rng.uniform(np.log(0.02), np.log(0.1)))
        self.axes = ortho_group.rvs(knobs, random_state=rng) * self.width * 2 ** rng.uniform(-0.5, 0.5, knobs)
        self.start, self.noise, self.true, self.losses = rng.uniform(0.4, 0.6, knobs).round(4), noise, [], []
        directions = rng.normal(size=(3, knobs))
        heading, off, normal = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        time, phases = np.arange(shots)[:, None], rng.uniform(0, 2 * np.pi, knobs)
        waves = np.sin(2 * np.pi * time / rng.uniform(200, 400, knobs) + phases) - np.sin(phases)
        moved = {
            "still": 0 * time * heading,
            "sine": waves / np.sqrt(knobs),
            "ramp": time / 100 * heading,
            "step": 0.8 * (time >= rng.integers(50, 120)) * heading,
            "walk": rng.normal(0, 0.1 / np.sqrt(knobs), (shots, knobs)).cumsum(axis=0),
        }[path]
        self.normal = normal if wall else None
        self.optimum = moved + 0.1 * off  # in widths from the start
        self.wall = np.maximum(1 - np.arange(shots) / 100, -0.5)

    def measure(self, unit):
        away = np.linalg.solve(self.axes, unit - self.start) - self.optimum[len(self.true)]
        beam, loss = 100 * np.exp(-away @ away / 2), 100 * (1 - np.exp(-away @ away / 4))
        if self.normal is not None:
            loss = MOST_LOSS * np.exp(min(2 * (away @ self.normal - self.wall[len(self.true)]), 5))
        errors = self.noise * self.rng.normal(size=2)
        self.true.append(beam)
        self.losses.append(loss + errors[1])
        return {"beam": beam + errors[0], "loss": self.losses[-1]}

    def at(self, setting):
        return self.measure(np.array([setting[name] for name in self.names]))

    def scores(self):
        return {"beam": float(np.mean(self.true)), "violations": int(np.sum(np.array(self.losses) > MOST_LOSS))}

"""Simulated beam lines that carry beam in a tiny part of their magnets' ranges.

Each has `bounds` (2, magnets), a working point `start`, `truth(setting, shot)` for the intensity and the loss, both in
% of the full beam, and `best_intensity(shot)`.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.stats import ortho_group

LIMIT = 50.0  # of the loss
NOISE = 1.0  # on each reading
WIDTHS = (0.03, 0.15)  # of the beam's acceptance, in ranges, from the narrowest direction to the widest
DRIFT = 0.002  # widths per shot


class CoupledMagnets:
    """With z = M (setting - optimum) - drift * shot:

        intensity = 100 exp(-|z|^2 / 2)        loss = 2 + 98 (1 - exp(-c |B (z - z0)|^p))

    M couples all magnets. The apertures B weigh the directions in their own way, and are centred on z0. With p = 2 the
    loss rises at once, and with p = 6 it is flat until the beam is scraped. The working point has 30 to 60% of the best
    intensity, and lies 55 to 80% of the way out to the limit.
    """

    def __init__(self, magnets, seed, widening=1.0):
        """The ranges are multiplied by `widening`, around the working point. It may differ by magnet."""
        rng = np.random.default_rng([seed, magnets, 7])  # not the stream of a contestant with this seed

        def direction():
            return ortho_group.rvs(magnets, random_state=rng)[0]

        widths = 20 * np.exp(rng.uniform(*np.log(WIDTHS), (magnets, 1)))
        self._coupling = ortho_group.rvs(magnets, random_state=rng) / widths * np.exp(rng.normal(0, 0.4, magnets))
        self._apertures = np.exp(rng.normal(0, 0.4, (magnets, 1))) * ortho_group.rvs(magnets, random_state=rng)
        self._centre, self._drift, self._power = 0.25 * direction(), DRIFT * direction(), rng.choice([2, 4, 6])
        self._offset = direction() * np.sqrt(-2 * np.log(rng.uniform(0.3, 0.6)))
        self._aperture = np.linalg.norm(self._apertures @ (self._offset - self._centre)) / rng.uniform(0.55, 0.8)
        self.start = rng.uniform(-6, 6, magnets).round(3)
        self.bounds = (self.start + widening * (np.array([[-10], [10]]) - self.start)).round(3)
        self._elsewhere = direction()

    def truth(self, setting, shot):
        return self._readings(self._offset + self._coupling @ (setting - self.start) - self._drift * shot)

    def _readings(self, z):
        """For one z, or for a row of z each."""
        scraped = (np.linalg.norm((z - self._centre) @ self._apertures.T, axis=-1) / self._aperture) ** self._power
        return 100 * np.exp(-(z * z).sum(axis=-1) / 2), 100 - 98 * ((100 - LIMIT) / 98) ** scraped

    def move(self, ranges):
        """New optics: the same line, with its working point, lies this far away in a random direction."""
        self.start = (self.start + ranges * np.ptp(self.bounds, axis=0) * self._elsewhere).round(3)

    def model(self, error):
        """A prior function without the drift, whose optimum is off by `error` widths in a random direction."""

        def readings(shots):
            z = self._offset + error * self._elsewhere + (shots.to_numpy(float) - self.start) @ self._coupling.T
            return dict(zip(("intensity", "loss"), self._readings(z), strict=True))

        return readings

    def best_intensity(self, shot):
        """Inside the bounds and the limit."""
        answer = minimize(
            lambda setting: -np.log(self.truth(setting, shot)[0] + 1e-300),
            self.start,
            method="SLSQP",
            bounds=self.bounds.T,
            constraints={"type": "ineq", "fun": lambda setting: 1 - self.truth(setting, shot)[1] / LIMIT},
        )
        return np.exp(-answer.fun)


class CheetahLine:
    """Six FODO half cells, tracked by Cheetah, each with a misaligned quadrupole, a corrector and a beam pipe.

    The loss is the beam that the pipes scrape. The intensity is what also passes a collimator at the end. The working
    point is the design optics without kicks, on a line whose misalignments leave it 15 to 60% of the beam.
    """

    CELLS, PARTICLES, STRENGTH, PIPE, COLLIMATOR = 6, 2000, 5.0, 3e-3, 8e-4  # 1/m^2, and radii in m

    def __init__(self, seed):
        import cheetah
        import torch

        self._cheetah, self._number = cheetah, lambda value: torch.tensor(value, dtype=torch.float32)
        rng = np.random.default_rng([seed, 8])
        self.start = np.append(self.STRENGTH * (-1.0) ** np.arange(self.CELLS), np.zeros(self.CELLS))
        self.bounds = np.outer([-1, 1], np.repeat([30.0, 10.0], self.CELLS))  # 1/m^2, and then mrad
        particles = rng.normal(size=(self.PARTICLES, 7)) * [4e-4, 3e-4, 4e-4, 3e-4, 0, 0, 0] + np.eye(7)[6]
        self._beam = cheetah.ParticleBeam(self._number(particles), self._number(1e8))
        while True:
            self._misalignments = rng.normal(0, 3e-4, (self.CELLS, 2))
            intensity, loss = self.truth(self.start, 0)
            if 15 < intensity < 60 and loss < 0.8 * LIMIT:
                break

    def truth(self, setting, shot):
        cheetah, number, line = self._cheetah, self._number, []

        def aperture(radius):
            return cheetah.Aperture(number(radius), number(radius), shape="elliptical")

        for i, (strength, kick) in enumerate(np.reshape(setting, (2, -1)).T):
            corrector = cheetah.VerticalCorrector if i % 2 else cheetah.HorizontalCorrector
            line += [cheetah.Quadrupole(number(0.2), number(strength), number(self._misalignments[i]))]
            line += [aperture(self.PIPE), corrector(number(0.1), number(kick / 1e3)), cheetah.Drift(number(0.9))]
        beam = cheetah.Segment(line).track(self._beam)
        passed = aperture(self.COLLIMATOR).track(beam).survival_probabilities
        return 100 * float(passed.mean()), 100 - 100 * float(beam.survival_probabilities.mean())

    def best_intensity(self, shot):
        """Not known, so the scores are shares of the full beam."""
        return 100.0

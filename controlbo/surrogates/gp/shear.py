"""Finds how a ridge in some inputs z moves with others x, as a follower's best reply moves with the leader's choice.

A kernel with one lengthscale per input can follow a tilted ridge only by making all of them short, and then nothing
learned at one x carries over to the next. In the coordinates (x, z - x A) the ridge lies straight. The shear A is
fitted with the kernel, by the marginal likelihood.
"""

from dataclasses import replace

import numpy as np

from controlbo.surrogates.gp.fitting import TUNE_ON
from controlbo.surrogates.gp.kernel import Kernel, descended
from controlbo.surrogates.gp.model import GP
from experiments_db.vocabulary.records import Array

# Each entry of A, in ranges of z per range of x, has a Student prior: most are about 0, and a few are large.
SCALE, FREEDOM = 0.2, 2.0
STEEPEST = 4.0
EVIDENCE = 1.0  # Akaike's: the log likelihood that each entry must earn, or there is no shear at all


def likeliest_shear(gp: GP, free: Array) -> Kernel:
    """The kernel on the likeliest space, sheared or not. `free` is (inputs, inputs), and marks the entries of A.

    Lower bounds are not consulted.
    """
    space, count = gp.specification.space, len(gp.kernel.logs)
    rows = np.flatnonzero(gp.likelihood.exact)[-TUNE_ON:]
    plain = replace(gp.kernel if space.shear is None else gp.kernel.at_medians(), space=space.sheared(None))
    if len(rows) < 2 * len(space.names) or not free.any():
        return plain
    unit, (process, likelihood) = gp.specification.shots.unit[rows], gp.prior_at_shots(rows)
    data = likelihood.values - process.mean[0], process.linear_covariance(process)[0]
    first_features = np.searchsorted(space.owner, range(len(free)))  # of each input

    def kernel_at(point: Array) -> Kernel:
        """A point holds the kernel's logs, and then the entries of A over `SCALE`."""
        shear = np.zeros(free.shape)
        shear[free] = SCALE * point[count:]
        return replace(plain, space=space.sheared(shear), logs=point[:count])

    def cost(point: Array) -> tuple[float, Array]:
        kernel, t = kernel_at(point), point[count:]
        value, by_log, by_feature = kernel.cost(process.points._replace(features=kernel.space.features(unit)), *data)
        by_entry = -SCALE * (unit.T @ by_feature[:, first_features] / space.extent)[free]
        value += (FREEDOM + 1) / 2 * np.log1p(t**2 / FREEDOM).sum()
        return value, np.append(by_log, by_entry + (FREEDOM + 1) * t / (FREEDOM + t**2))

    plain, plain_cost = plain.fitted(process.points._replace(features=plain.space.features(unit)), *data)
    steepest = np.full(free.sum(), STEEPEST / SCALE)
    start = np.r_[plain.logs, 0 * steepest] if space.shear is None else np.r_[gp.kernel.logs, space.shear[free] / SCALE]
    point, least = descended(cost, start, np.c_[plain.hyperpriors[2:], [-steepest, steepest]])
    return kernel_at(point) if least + EVIDENCE * free.sum() < plain_cost else plain

"""A local model of a goal whose peak moves. The goal is in units of its noise, and higher is better.

    f(z) = a + g z - z (I + E) z / 2        now, with z = sqrt(curvatures) (x - reference)

If the peak moves by w_s after shot s, the goal changes by w_s (z - m_s), where m_s is about where it was. Shot i gave

    y_i = f(z_i) - sum over s >= i of (w_s (z_i - m_s) + u_s) + noise

The moves w and the changes of level u are each a random walk plus a velocity that persists. All of this is linear in
normal unknowns, so it is a GP. Unlike a stationary one, it keeps the peak's shape however far that has moved.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.ndimage import median_filter, uniform_filter1d
from scipy.optimize import minimize

from experiments_db.vocabulary.records import Array

LEVEL = 1e4  # the prior variance of a
SLOPE = 4.0  # and of each part of g
COUPLING = 0.04  # half that of each part of E
MISFIT = 0.25  # the share of a shot's fall from the peak by which a parabola may be wrong
OFF_PEAK = 0.7  # the variance of each part of m about the true peak, by which a walk of the peak changes the level too
NOISE_SPREAD = 1.0  # of the log of the noise, about the usual change from shot to shot
PERSISTENCE = 60.0  # shots, for which a velocity lasts
# The median and the spread of the log of each variance per shot: w's walk and velocity, over all axes, and then u's.
MOTION = np.array([[0.05, 2.0], [3e-3, 2.0], [1e-3, 1.2], [1e-4, 3.0]])
CURVATURE = 1e4  # the median, per range squared
SHARED_SPREAD, OWN_SPREAD = 3.0, 0.7  # of its log: that of all axes, and each one's beside the others
FREEDOM = 4.0  # of those Student hyperpriors
SURPRISE = 4.0  # standard deviations, from which a shot is an outlier or follows a jump
UNDECIDED = 3  # shots, for which it is asked anew which of those it was
EVENT_COSTS = (0.0, 3.0, 4.0)  # minus the log of the odds of no event, an outlier and a jump
LEARNING = 4  # shots, before which nothing is odd
FLATTEST = 0.3  # the least eigenvalue of I + E


class Event(NamedTuple):
    time: float
    size: float  # in the goal's units
    lasts: bool  # a jump, and no outlier


@dataclass(frozen=True)
class Track:
    """`logs` holds the noise's standard deviation, the four variances of `MOTION`, and the curvatures."""

    offsets: Array  # (n, d) x - reference, in ranges
    time: Array  # (n + 1,) in shots. The last is now
    values: Array
    errors: Array  # (n,) known standard errors
    logs: Array
    events: tuple[Event, ...] = ()
    shifts: Array | float = 0.0  # (d,) of the log of each curvature's median

    @classmethod
    def fitted(
        cls, offsets: Array, time: Array, values: Array, errors: Array, shifts: Array, stored: Mapping[str, Any]
    ) -> "Track":
        """What was `stored` starts the fit."""
        values = values - np.median(values[-5:])
        usual = np.log([_spread(values), *MOTION[:, 0], *CURVATURE * np.exp(shifts)])
        settled = time[max(len(values) - UNDECIDED, 0)]
        events = tuple(event for one in stored.get("events", ()) if time[0] < (event := Event(*one)).time < settled)
        logs = np.array(stored["logs"]) if len(stored.get("logs", ())) == len(usual) else usual
        before = cls(offsets, time, values, errors, logs, events, shifts)
        track = before._tuned()
        for row in range(max(len(values) - UNDECIDED, LEARNING), len(values)):
            # A fit may bend to an odd shot, so it is the earlier one that is asked.
            surprise, size = before._surprises[:, row]
            if abs(surprise) > SURPRISE:
                readings = [Event(float(time[row]), float(abs(size) * before.noise), lasts) for lasts in (False, True)]
                options = [replace(before, events=(*before.events, one)) for one in readings]
                tuned = [track, *(option._tuned() for option in options)]
                chosen = int(np.argmin([one._cost()[0] + cost for one, cost in zip(tuned, EVENT_COSTS, strict=True)]))
                before, track = [before, *options][chosen], tuned[chosen]
        return track

    def to_json(self) -> dict[str, Any]:
        return {"logs": self.logs.tolist(), "events": [list(event) for event in self.events]}

    @property
    def noise(self) -> float:
        return float(np.exp(self.logs[0]))

    @property
    def scale(self) -> Array:
        """(d,) turns offsets into z."""
        return np.exp(self.logs[5:] / 2)

    @property
    def speed(self) -> float:
        """The variance that the peak's place gains in a shot, on average over the coming few."""
        return float(np.exp(self.logs[1]) + np.exp(self.logs[2]) * PERSISTENCE / 6)

    @property
    def falls(self) -> Array:
        """(n,) how far each shot was below the usual of late."""
        return np.asarray((np.median(self.values[-10:]) - self.values) / self.noise)

    @cached_property
    def hessian(self) -> Array:
        """I + E, kept positive."""
        z = self._z
        sizes, axes = np.linalg.eigh(np.eye(z.shape[1]) - 2 * COUPLING * (z.T * self._weights) @ z)
        return np.asarray((axes * np.maximum(sizes, FLATTEST)) @ axes.T)

    @cached_property
    def peak(self) -> Array:
        """(d,) in z."""
        return np.linalg.solve(self.hessian, SLOPE * self._z.T @ self._weights)

    def loss(self, z: Array) -> Array:
        """Gives how far each of (m, d) is expected to lie below the peak."""
        return np.asarray((((z - self.peak) @ self.hessian) * (z - self.peak)).sum(axis=1) / 2)

    def doubt(self) -> float:
        """Gives the expected loss at `peak`, from not knowing g."""
        explained = solve_triangular(self._factor, SLOPE * self._z, lower=True)
        covariance = SLOPE * np.eye(len(self.peak)) - explained.T @ explained
        return float(np.trace(np.linalg.solve(self.hessian, covariance)) / 2)

    def lesson(self, z: Array) -> Array:
        """Gives by how much a shot at each of (m, d) would lower `doubt`."""
        known = solve_triangular(self._factor, _static(self._z @ z.T), lower=True)
        with_slope = SLOPE * z - known.T @ solve_triangular(self._factor, SLOPE * self._z, lower=True)
        variance = _static((z * z).sum(axis=1)) - (known * known).sum(axis=0)
        variance = variance + 1 + np.median(self.errors / self.noise) ** 2 + (MISFIT * self.loss(z)) ** 2
        return np.asarray((with_slope * np.linalg.solve(self.hessian, with_slope.T).T).sum(axis=1) / variance / 2)

    @cached_property
    def _z(self) -> Array:
        return np.asarray(self.offsets * self.scale)

    @cached_property
    def _path(self) -> Array:
        """m. The median passes over a shot that someone fired far away."""
        middle = median_filter(self._z, (3, 1), mode="mirror")
        return np.asarray(uniform_filter1d(middle, 7, axis=0, mode="reflect"))

    @cached_property
    def _steps(self) -> tuple[list[Array], Array, Array]:
        """Gives the covariance of the steps of a walk and of a velocity, and the variances of the jumps of w and u."""
        gaps, times = np.diff(self.time), (self.time[1:] + self.time[:-1]) / 2
        lasting = np.minimum(gaps, np.sqrt(gaps * PERSISTENCE))  # a long pause holds several velocities
        velocity = np.outer(lasting, lasting) * np.exp(-np.abs(times[:, None] - times) / PERSISTENCE)
        jumps = self._sizes(lasts=True, times=self.time[1:])
        return [np.diag(gaps), velocity], 2 * jumps, jumps**2  # a fall of |w|^2 / 2

    def _sizes(self, lasts: bool, times: Array) -> Array:
        own = [event.size / self.noise * (times == event.time) for event in self.events if event.lasts == lasts]
        return np.sum([np.zeros(len(times)), *own], axis=0)

    @cached_property
    def _parts(self) -> tuple[Array, Array, Array, Array]:
        """Gives the covariances of the shots and of each part of w, each shot's fall from m, and its known variance."""
        z, path, (walk, speed, level_walk, level_speed) = self._z, self._path, np.exp(self.logs[1:5])
        (steps, velocity), jumps, level_jumps = self._steps
        moves = (walk * steps + speed * velocity + np.diag(jumps)) / z.shape[1]
        levels = (level_walk + OFF_PEAK * walk) * steps + level_speed * velocity + np.diag(level_jumps)
        gram, later = z @ z.T, _later(moves, 0)
        cross = _later(later * (z @ path.T), 1)
        covariance = _static(gram) + gram * _later(later, 1) - cross - cross.T
        covariance += _later(_later(moves * (path @ path.T) + levels, 0), 1)
        falls = ((z - path) ** 2).sum(axis=1) / 2
        known = (self.errors / self.noise) ** 2 + self._sizes(lasts=False, times=self.time[:-1]) ** 2
        covariance.flat[:: len(z) + 1] += 1 + known + (MISFIT * falls) ** 2
        return covariance, moves, falls, known

    @cached_property
    def _factor(self) -> Array:
        factor, failed = lapack.dpotrf(self._parts[0], lower=True, clean=True)
        if failed:
            raise np.linalg.LinAlgError("the covariance of the shots is not positive")
        return np.asarray(factor)

    @cached_property
    def _residuals(self) -> Array:
        return np.asarray(self.values / self.noise + (self._z**2).sum(axis=1) / 2)

    @cached_property
    def _weights(self) -> Array:
        return np.asarray(lapack.dpotrs(self._factor, self._residuals, lower=True)[0])

    @cached_property
    def _surprises(self) -> Array:
        """(2, n) each shot's error as predicted from those before it: in standard deviations, and as it is."""
        standardised = solve_triangular(self._factor, self._residuals, lower=True)
        return np.stack([standardised, standardised * self._factor.diagonal()])

    def _cost(self) -> tuple[float, Array]:
        """Gives the negative log posterior of `logs`, less a constant, and its gradient."""
        z, path, weights, (_, moves, falls, known) = self._z, self._path, self._weights, self._parts
        (steps, velocity), jumps, level_jumps = self._steps
        count, size = z.shape
        cost = np.log(self._factor.diagonal()).sum() + weights @ self._residuals / 2 + count * self.logs[0]
        half = lapack.dpotri(self._factor, lower=True)[0]
        by_covariance = (half + np.tril(half, -1).T - np.outer(weights, weights)) / 2
        gram, later, earlier = z @ z.T, _later(moves, 0), by_covariance.cumsum(axis=1)
        by_levels = earlier.cumsum(axis=0)
        by_moves = ((by_covariance * gram).cumsum(axis=1) - 2 * earlier * (z @ path.T)).cumsum(axis=0)
        by_moves = (by_moves + by_levels * (path @ path.T)) / size
        by_motion = [np.vdot(by, own) for by in (by_moves, by_levels) for own in (steps, velocity)]
        by_motion[0] += OFF_PEAK * by_motion[2]
        by_gram = by_covariance * (SLOPE + 2 * COUPLING * gram + _later(later, 1))
        by_curvature = z * (by_gram @ z - 2 * (earlier * later) @ path) + path * ((by_levels * moves) @ path)
        by_curvature += (MISFIT**2 * by_covariance.diagonal() * falls)[:, None] * (z - path) ** 2
        by_curvature += weights[:, None] * z**2 / 2
        by_noise = count - weights @ self.values / self.noise - 2 * by_covariance.diagonal() @ known
        by_noise -= by_moves.diagonal() @ jumps + 2 * by_levels.diagonal() @ level_jumps
        gradient = np.concatenate([[by_noise], np.exp(self.logs[1:5]) * by_motion, by_curvature.sum(axis=0)])
        # The hyperpriors, of linear combinations of the logs.
        mixing = np.vstack([np.eye(size + 5), np.append(np.zeros(5), np.full(size, 1 / size))])
        mixing[5:-1] -= mixing[-1]
        medians = np.log([_spread(self.values), *MOTION[:, 0], *np.ones(size), CURVATURE])
        spreads = np.array([NOISE_SPREAD, *MOTION[:, 1], *[OWN_SPREAD] * size, SHARED_SPREAD])
        scores = (mixing @ np.append(self.logs[:5], self.logs[5:] - self.shifts) - medians) / spreads
        cost += (FREEDOM + 1) * np.log1p(scores**2 / FREEDOM).sum() / 2
        return float(cost), gradient + ((FREEDOM + 1) * scores / (FREEDOM + scores**2) / spreads) @ mixing

    def _tuned(self) -> "Track":
        def cost(logs: Array) -> tuple[float, Array]:
            try:
                return replace(self, logs=logs)._cost()
            except np.linalg.LinAlgError:
                return 1e12, np.zeros_like(logs)

        noise, size = np.log(_spread(self.values)), self.offsets.shape[1]
        bounds = np.array(
            [(noise - 4, noise + 2), *((log - 5, log + 12) for log in np.log(MOTION[:, 0])), *[(0, 25)] * size]
        )
        options = {"maxiter": 12, "maxfun": 20, "ftol": 1e-4, "gtol": 0.2}
        start = np.clip(self.logs, *bounds.T)
        return replace(self, logs=minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x)


def _static(products: Array) -> Array:
    """The covariance of f, from z z'."""
    return np.asarray(LEVEL + products * (SLOPE + COUPLING * products))


def _later(matrix: Array, axis: int) -> Array:
    """Sums each entry with those after it."""
    return np.flip(np.flip(matrix, axis).cumsum(axis), axis)


def _spread(values: Array) -> float:
    """Of the goal from one shot to the next, which the noise is a part of."""
    changes = np.abs(np.diff(values))
    return float(np.median(changes) or changes.mean() or 1.0) if len(changes) else 1.0

"""What is believed of the kernel's hyperparameters before any shot. Variances are on the latent scale."""

import math
from typing import NamedTuple


class LogNormal(NamedTuple):
    median: float
    spread: float  # the standard deviation of the log
    lowest: float  # of the log, in a fit
    highest: float


class Hyperpriors(NamedTuple):
    """The defaults suit shots that give values. The terms are those of the formula in `kernel.py`."""

    lengthscale: LogNormal = LogNormal(0.3, 0.6, -4.5, 4.5)  # in ranges, times the root of the number of inputs
    choice_lengthscale: LogNormal = LogNormal(0.7, 0.6, -4.5, 4.5)
    variance: LogNormal = LogNormal(1.0, 1.5, -9, 8)
    noise: LogNormal = LogNormal(0.02, 2.5, -15, 3)
    drift: LogNormal = LogNormal(0.02, 2.0, -12, 6)  # as odds
    wander: LogNormal = LogNormal(0.01, 2.0, -12, 4)
    lifetime: LogNormal = LogNormal(100.0, 1.0, 0.5, 12)  # in shots
    effects: LogNormal = LogNormal(0.3, 1.0, -9, 4)
    descriptor: LogNormal = LogNormal(1.0, 0.7, -3, 3)  # the factor on its input's lengthscale


DEFAULT = Hyperpriors()
LEAST_AMPLITUDE, MOST_AMPLITUDE = 5.0, 20.0  # of a neighbourhood's signal, in standard deviations of its shots
LOCAL_LENGTH, WARY_LENGTH = 0.25, 0.13  # per unit of amplitude. An outcome with a margin is expected to change sooner
LOCAL_SPREAD = 0.4  # the extents have already taken up much of the difference between the parameters


def for_values(variance: float) -> Hyperpriors:
    return Hyperpriors(variance=DEFAULT.variance._replace(median=variance))


def for_neighbourhood(margin: float) -> Hyperpriors:
    """Where the shots keep to a small, safe part of the machine's ranges, they show only part of how it varies.

    The rest may use up a constraint's whole `margin`, so the signal's standard deviation is at least that. The
    lengthscales grow with it, which leaves the slope as the shots have it.
    """
    amplitude = min(max(margin, LEAST_AMPLITUDE), MOST_AMPLITUDE)
    lowest = 2 * math.log(amplitude) if margin else DEFAULT.variance.lowest
    return Hyperpriors(
        lengthscale=LogNormal((WARY_LENGTH if margin else LOCAL_LENGTH) * amplitude, LOCAL_SPREAD, -4.5, 7),
        variance=LogNormal(amplitude**2, 1.0, lowest, 10),
    )


def for_events(variance: float, noise: float) -> Hyperpriors:
    """A time to an event, or a yes or a no, says little about the latent value, so the hyperpriors hold firmer."""
    return Hyperpriors(
        variance=DEFAULT.variance._replace(median=variance, spread=0.8),
        noise=DEFAULT.noise._replace(median=noise, spread=0.8),
        drift=DEFAULT.drift._replace(spread=1.5),
        wander=DEFAULT.wander._replace(spread=1.5),
    )


def for_hazard(noise: float) -> Hyperpriors:
    """Without a prior model. A log hazard changes by more than a value does, and over shorter distances."""
    return for_events(2.5, noise)._replace(lengthscale=DEFAULT.lengthscale._replace(median=0.17))


def for_tested(error_variance: float) -> Hyperpriors:
    """Beside a model whose errors on unseen shots are known. They are partly noise, and today adds its own.

    A few shots cannot tell noise from signal, and a fit that takes luck for signal is sure of its luckiest shot. So
    the noise keeps near what was measured.
    """
    return Hyperpriors(
        variance=DEFAULT.variance._replace(median=0.05 + 0.3 * error_variance),
        noise=DEFAULT.noise._replace(median=1e-3 + 0.7 * error_variance, spread=0.7),
    )


def for_residuals(hazard: bool) -> Hyperpriors:
    """Of what a model misses in its own archive, which may be anything from nothing to all."""
    beliefs = for_hazard(0.08) if hazard else DEFAULT
    return beliefs._replace(variance=DEFAULT.variance._replace(median=0.5))


def for_discrepancy(lengthscale: float) -> Hyperpriors:
    """Of what a physics model misses. Each hypothesis has the variance and the noise itself."""
    return Hyperpriors(
        lengthscale=DEFAULT.lengthscale._replace(median=lengthscale), noise=DEFAULT.noise._replace(median=1.0)
    )

"""Finds the shots that are not to be taken at face value.

Being far out is no evidence: that is how a discovery looks, too. So a suspect stands until its two nearest neighbours
outvote it. Before a fit, suspects are values so far out that they would flatten all others. After it, they are shots
that the others predict badly.
"""

import numpy as np

from controlbo.space.coordinates import squared_distances
from experiments_db.vocabulary.records import Array

JUNK = 1e3  # usual distances from the median
TOO_SAFE = 30  # likewise, for a lone value such as -999 deep inside a bound that most shots meet anyway
FILL_VALUE = 1e30  # what instruments write for "no value" starts about here, far above any unit in use
OUTLYING = 3.5  # standard deviations
BESIDE = 0.1  # in ranges: how near the neighbours must be to outvote what may be a discovery
LATEST = 500  # suspects


def without_junk(values: Array, features: Array, bounds: Array, better: float, goal: bool) -> Array:
    """Pulls in values such as 1e35. `better` is the sign of good values.

    Junk on the bad side stays bad, and on its side of the `bounds`. Junk on the good side takes the value of its
    neighbours, so that it draws no shots.
    """
    if len(values) < 5:
        return values
    middle = np.median(values)
    distances = np.abs(values - middle)
    if (distances > 0).sum() < 3:
        return values
    usual = np.quantile(distances[distances > 0], 0.8, method="lower")
    for bound in bounds:
        usual = np.where((values > bound) == (middle > bound), usual, np.maximum(usual, abs(bound - middle)))
    far = distances > JUNK * usual
    looks_good = better * (values - middle) > 0
    mostly_met = not goal and len(bounds) == 1 and better * (middle - bounds[0]) > 0
    too_safe = looks_good & mostly_met & (distances > TOO_SAFE * usual)
    junk = far & (np.abs(values) >= FILL_VALUE)
    for row in np.flatnonzero(far & ~junk)[-LATEST:].tolist():
        junk[row] = _outvoted(row, features, JUNK * distances < distances[row], BESIDE)
    for row in np.flatnonzero(too_safe & ~junk)[-LATEST:].tolist():
        junk[row] = _outvoted(row, features, ~too_safe)
    sound = np.where(junk, middle + np.sign(values - middle) * 5 * usual, values)
    for row in np.flatnonzero(junk & looks_good)[-LATEST:].tolist():
        sound[row] = values[_two_nearest(row, features, ~junk)[0]].mean()
    return sound


def extra_noise(values: Array, features: Array, errors: Array, variances: Array, exact: Array, better: float) -> Array:
    """Gives each outlier the variance that makes its miss two standard deviations, and each other shot 0.

    `errors` and `variances` are those of predicting each shot from all the others.
    """
    z = np.abs(errors) / np.sqrt(variances) * exact
    # Outliers inflate the fitted noise, and so hide themselves. The median is not fooled.
    calm = np.clip(1.48 * np.median(z[exact]), 0.7, 1.0)
    outlier = z > OUTLYING * calm
    for row in np.flatnonzero(outlier).tolist():
        disagree = np.sign(errors[row]) * (values[row] - values) > abs(errors[row]) / 2
        outlier[row] = _outvoted(row, features, disagree, BESIDE if better * errors[row] > 0 else np.inf)
    return np.asarray(outlier * np.maximum(errors**2 / 4 - variances * calm**2, 0))


def _outvoted(row: int, features: Array, disagree: Array, within: float = np.inf) -> bool:
    """At a cliff, a shot on its own side bears a suspect out."""
    nearest, squares = _two_nearest(row, features, np.arange(len(features)) != row)
    return bool(disagree[nearest].all() and (squares < within**2).all())


def _two_nearest(row: int, features: Array, among: Array) -> tuple[Array, Array]:
    """Gives their rows and their squared distances."""
    squares = np.where(among, squared_distances(features[[row]], features)[0], np.inf)
    nearest = np.argpartition(squares, 1)[:2]
    return nearest, squares[nearest]

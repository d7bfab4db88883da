"""The plant's formulas. Its constants are fixed: never tune them to suit a method. Lengths are in cm."""

import numpy as np

from experiments_db.vocabulary.records import Array

STEP = 0.02  # s
STEPS = 200
SUBSTEPS = 4
FLAT_TOP = 4.0  # s
MINOR_RADIUS = 60.0
ONSET_WIDTH = 5.0
GYROTRONS = 5
GYROTRON_POWER = 0.56  # MW
GYROTRON_RELIABILITY = 0.87
MAX_BEAM_POWER = 50.0  # MW: more than DIII-D has, because the scaling below needs 26 MW for beta_N 3.2

_R, _A, _KAPPA = 1.67, 0.6, 1.7  # m, m, elongation
_FIELD, _CURRENT, _DENSITY, _H98 = 1.7, 1.0, 4.5, 1.35  # T, MA, 1e19 m^-3
_VOLUME = 2 * np.pi**2 * _R * _A**2 * _KAPPA  # m^3
_PASCALS_PER_BETA_N = 0.01 * _CURRENT / (_A * _FIELD) * _FIELD**2 / (8e-7 * np.pi)
MEGAJOULES_PER_BETA_N = 1.5e-6 * _PASCALS_PER_BETA_N * _VOLUME
KEV_PER_BETA_N = _PASCALS_PER_BETA_N / (2 * _DENSITY * 1e19 * 1.602e-16)
# IPB98(y,2) for deuterium, less its factor of power^-0.69.
_CONFINEMENT = (
    0.0562 * _H98 * _CURRENT**0.93 * _FIELD**0.15 * _DENSITY**0.41 * _R**1.97 * _KAPPA**0.78 * (_A / _R) ** 0.58
) * 2**0.19


def confinement_time(power: Array) -> Array:
    """In s, for a heating power in MW."""
    return _CONFINEMENT * power**-0.69


def power_for(beta_n: Array) -> Array:
    """The heating power in MW that holds `beta_n` without an island."""
    return (beta_n * MEGAJOULES_PER_BETA_N / _CONFINEMENT) ** (1 / 0.31)


def degradation(width: Array) -> Array:
    """The share of the pressure that an island leaves."""
    return 1 - np.minimum(width / 30, 0.5)


def resonant_surface(q0: Array, q95: Array) -> Array:
    """rho at q = 2."""
    return (np.maximum(2 - q0, 0.02) / (q95 - q0)) ** 0.25


def grow_island(width: Array, beta_n: Array, q0: Array, q95: Array, aim: Array, sigma: Array, power: Array) -> Array:
    """The island's width one step later, by the modified Rutherford equation."""
    rho = resonant_surface(q0, q95)
    radius = MINOR_RADIUS * rho
    shear_length = np.minimum(2 * MINOR_RADIUS / (4 * (q95 - q0) * rho**3), 40)
    bootstrap = 0.3 * beta_n / 3.2
    driven = 8000 * power / (2 * np.pi * radius * MINOR_RADIUS * sigma * np.sqrt(2 * np.pi)) / 60
    drive = 3 * shear_length * (bootstrap - driven * np.exp(-(((aim - rho) / sigma) ** 2) / 2))
    pace = radius / 2 * STEP / SUBSTEPS
    for _ in range(SUBSTEPS):
        width = np.maximum(width + pace * (drive * width / (width * width + 2.5**2) - 2), 0)
    return width


def brake_rotation(rotation: Array, natural: Array, width: Array) -> Array:
    """The rotation in kHz one step later: viscosity restores it, and an island drags on the wall.

    The balance is lost, and the mode locks, past a width of 9 cm at 10 kHz.
    """
    drag = 25 * (width / 9) ** 4 / (rotation**2 + 0.5**2)
    pace = STEP / 0.1
    return (rotation + pace * natural) / (1 + pace * (1 + drag))


def gather_impurities(impurities: Array, beta_n: Array, power: Array) -> Array:
    """The level one step later. ECH that a thin plasma does not absorb hits the wall, and that fades in 4 s."""
    unabsorbed = power * np.clip((2.6 - beta_n) / 1.1, 0, 1)
    return impurities + STEP * (unabsorbed - impurities / 4)


def drive_efficiency(impurities: Array) -> Array:
    """The share of the driven current that impurities leave."""
    return 1 / (1 + 2 * impurities)


def seed_factor(rise: Array) -> Array:
    """How much larger seeds are while beta_N rises by `rise` per second."""
    return 1 + 0.2 * np.maximum(rise, 0)

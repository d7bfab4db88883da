"""Bilevel test functions: SMD1 to SMD12 (Sinha, Malo and Deb, 2014), and Branin with Goldstein-Price.

F and f are minimised, and the constraints G and g hold where they are not negative. In SMD the leader sets the
vectors a and b, and the follower c and d. Each is (..., length).
"""

import math

import numpy as np

from experiments_db.vocabulary.records import Array

_TANGENT, _QUARTER = math.pi / 2 - 1e-5, math.pi / 4 - 1e-5
_WIDE = (-5.0, 10.0)
# For each problem, the ranges of b and of d. Those of a and c are always wide. Open ends are drawn in a little.
RANGES = {
    1: (_WIDE, (-_TANGENT, _TANGENT)),
    2: ((-5.0, 1.0), (1e-5, math.e)),
    3: (_WIDE, (-_TANGENT, _TANGENT)),
    4: ((-1.0, 1.0), (0.0, math.e)),
    5: (_WIDE, _WIDE),
    6: (_WIDE, _WIDE),
    7: ((-5.0, 1.0), (1e-5, math.e)),
    8: (_WIDE, _WIDE),
    9: ((-5.0, 1.0), (1e-5 - 1, math.e - 1)),
    10: (_WIDE, (-_TANGENT, _TANGENT)),
    11: ((-1.0, 1.0), (1 / math.e, math.e)),
    12: ((-1.0, 1.0), (-_QUARTER, _QUARTER)),
}


def _square(v: Array) -> Array:
    return (v * v).sum(axis=-1)


def _rosenbrock(c: Array) -> Array:
    return _square(c[..., 1:] - c[..., :-1] ** 2) + _square(c[..., :-1] - 1)


def _rastrigin(c: Array) -> Array:
    return (1 + c * c - np.cos(2 * np.pi * c)).sum(axis=-1)


def _rings(v: Array) -> list[Array]:
    return [_square(v) - np.floor(_square(v) + 0.5)]


def _cubics(v: Array) -> list[Array]:
    return _each(v + v**3 - (v**3).sum(axis=-1, keepdims=True))


def _each(v: Array) -> list[Array]:
    return list(np.moveaxis(v, -1, 0))


def _link(k: int, b: Array, d: Array) -> Array:
    """What ties the follower's d to the leader's b."""
    if k in (1, 3, 10, 12):
        return (b * b if k == 3 else b) - np.tan(d)
    if k in (2, 7, 11):
        return b - np.log(d)
    if k in (4, 9):
        return (np.abs(b) if k == 4 else b) - np.log1p(d)
    return np.abs(b) - d * d if k == 5 else b - (d if k == 6 else d**3)


def smd(k: int, a: Array, b: Array, c: Array, d: Array) -> dict[str, Array]:
    """F, f, and the constraints: G and g where a level has one, and G1, G2, ... where it has more."""
    link, x = _link(k, b, d), np.concatenate([a, b], axis=-1)
    w = _square(link)
    leader_own, follower_own = _square(x), _square(a)
    if k == 7:
        leader_own = 1 + _square(a) / 400 - np.cos(a / np.sqrt(1 + np.arange(a.shape[-1]))).prod(axis=-1) + _square(b)
        follower_own = (a**3).sum(axis=-1)
    elif k == 8:
        bowl = 20 * np.exp(-0.2 * np.sqrt((a * a).mean(axis=-1))) + np.exp(np.cos(2 * np.pi * a).mean(axis=-1))
        leader_own, follower_own = 20 + math.e - bowl + _square(b), np.abs(a).sum(axis=-1)
    elif k in (10, 12):
        leader_own = _square(x - 2) + (np.tan(np.abs(d)).sum(axis=-1) if k == 12 else 0)
    if k in (5, 8):
        leader_c, follower_c = -_rosenbrock(c), _rosenbrock(c)
    elif k == 6:
        leader_c, follower_c = _square(c), _square(c[..., 1::2] - c[..., :-1:2]) + (c.shape[-1] % 2) * c[..., -1] ** 2
    else:
        leader_c = _square(c) * (1 if k in (1, 3, 10, 12) else -1)
        follower_c = _rastrigin(c) if k in (3, 4) else _square(c - 2 * (k in (10, 12)))
    upper, lower = [], []
    if k == 9:
        upper, lower = _rings(x), _rings(np.concatenate([c, d], axis=-1))
    elif k in (10, 12):
        upper, lower = _cubics(x), _cubics(c)
    if k in (11, 12):
        upper, lower = upper + _each(link - (k == 11) / math.sqrt(b.shape[-1])), [*lower, w - 1]
    values = {"F": leader_own + leader_c + (w if k in (1, 3) else -w), "f": follower_own + follower_c + w}
    for letter, rules in (("G", upper), ("g", lower)):
        values |= {f"{letter}{i if len(rules) > 1 else ''}": rule for i, rule in enumerate(rules, 1)}
    return values


def smd_optimum(k: int, p: int, q: int, r: int) -> tuple[float, float, float, float]:
    """The value of every entry of a, b, c and d at the optimum, where a has p entries, c has q, and b and d have r."""
    if k in (10, 12):
        x, c = 1 / math.sqrt(p + r - 1), 1 / math.sqrt(q - 1)
        return x, x, c, math.atan(x - (k == 12) / math.sqrt(r))
    return 0.0, 0.0, float(k in (5, 8)), math.exp(-1 / math.sqrt(r)) if k == 11 else float(k in (2, 7))


BRANIN_OPTIMUM = {"x": 0.518005, "z": 0.256357}


def branin_goldstein(x: Array, z: Array) -> dict[str, Array]:
    """Both on the unit square, and scaled to a spread of about 1."""
    u, v = 15 * x - 5, 15 * z
    branin = (v - 5.1 * u**2 / (4 * np.pi**2) + 5 * u / np.pi - 6) ** 2 + (10 - 10 / (8 * np.pi)) * np.cos(u)
    u, v = 4 * x - 2, 4 * z - 2
    first = 1 + (u + v + 1) ** 2 * (19 - 14 * u + 3 * u**2 - 14 * v + 6 * u * v + 3 * v**2)
    second = 30 + (2 * u - 3 * v) ** 2 * (18 - 32 * u + 12 * u**2 + 48 * v - 36 * u * v + 27 * v**2)
    return {"F": (branin - 44.81) / 51.95, "f": (np.log(first * second) - 8.693) / 2.427}

"""Turns a constraint on a formula into bounds on its readings, so that their models guard it as they would their own.

The bound on reading r is the nearest value at which the formula reaches its limit, with all its other names at typical
values. That is exact for a formula of one reading. It sets scales and keeps outliers, and never decides a verdict.
"""

from collections.abc import Mapping

import numpy as np

from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array

DISTANCES = np.append(0, np.geomspace(1e-6, 1e9, 600))  # that are tried, in multiples of the reading's size

Edge = tuple[int, float]


def implied_edges(problem: Problem, reading: str, typical: Mapping[str, float]) -> tuple[Edge, ...]:
    """Gives pairs of side and bound, as `Outcome.edges` does, from the formulas that use a reading."""
    edges: list[Edge] = []
    for name in problem.computed.formulas:
        needed = problem.computed.needed([name]) - problem.computed.formulas.keys()
        if reading not in needed or not needed <= typical.keys():
            continue
        for direction in (-1, 1):
            tried = typical[reading] + direction * (abs(typical[reading]) or 1.0) * DISTANCES
            values = problem.computed.value(name, {**typical, reading: tried})
            for side, bound in problem.outcomes[name].edges:
                edges += _first_crossing(tried, side * (values - bound))
    positive = problem.outcomes[reading].log
    return tuple(edge for edge in dict.fromkeys(edges) if edge[1] > 0 or not positive)


def _first_crossing(tried: Array, margins: Array) -> list[Edge]:
    """Interpolates where the margin first changes its sign, if it does."""
    holds = margins >= 0
    finite = np.isfinite(margins)
    for i in np.flatnonzero((holds[:-1] != holds[1:]) & finite[:-1] & finite[1:])[:1]:
        slope = (margins[i + 1] - margins[i]) / (tried[i + 1] - tried[i])
        return [(int(np.sign(slope)), float(tried[i] - margins[i] / slope))]
    return []

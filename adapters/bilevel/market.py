"""A made-up electricity market. An investor builds a plant and bids; the operator dispatches at least cost.

The operator chooses the share of the plant that runs at night and at the peak. A linear programme then dispatches
every other plant over a three-bus network with DC power flow. Money is in thousands per hour, averaged over a day.
"""

from functools import cache

import numpy as np
from scipy.optimize import linprog

from experiments_db.vocabulary.records import Array

# The columns of the programme: rivals at buses 0, 0, 1 and 2, and then shed load and spilt power at bus 2.
PRICES = np.array([18.0, 33.0, 47.0, 82.0, 300.0, 0.0])  # per MWh
CAPACITIES = np.array([160.0, 120.0, 110.0, 90.0, np.inf, np.inf])  # MW
INJECTS = np.array([[1, 1, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 1, -1]])  # (buses, columns)
# With equal reactances, the flows 0-1, 0-2 and 1-2 for power that goes from each bus to bus 2, where the new plant is.
FLOWS = np.array([[1, -1, 0], [2, 1, 0], [1, 2, 0]]) / 3
LINES = np.array([120.0, 150.0, 120.0])  # MW
LOADS = {"night": (30.0, 40.0, 160.0), "peak": (40.0, 60.0, 300.0)}  # MW at each bus
HOURS = {"night": 0.6, "peak": 0.4}  # shares of the day
FUEL = 22.0  # per MWh from the new plant
CAPITAL = 9.0  # per MW and hour


@cache
def _rivals_cost(period: str, taken: float) -> float:
    load = np.array(LOADS[period]) - [0, 0, taken]
    flows, base = FLOWS @ INJECTS, FLOWS @ load
    answer = linprog(
        PRICES,
        A_ub=np.vstack([flows, -flows]),
        b_ub=np.concatenate([LINES + base, LINES - base]),
        A_eq=INJECTS.sum(axis=0)[None],
        b_eq=[load.sum()],
        bounds=[(0, most) for most in CAPACITIES],
    )
    return float(answer.fun)


def market(capacity: Array, bid: Array, night: Array, peak: Array) -> dict[str, Array]:
    """The investor is paid its bid for what runs."""
    taken = {"night": night * capacity, "peak": peak * capacity}
    energy = sum(HOURS[period] * power for period, power in taken.items())
    others = sum(HOURS[period] * np.vectorize(_rivals_cost)(period, power) for period, power in taken.items())
    return {"profit": ((bid - FUEL) * energy - CAPITAL * capacity) / 1e3, "cost": (bid * energy + others) / 1e3}

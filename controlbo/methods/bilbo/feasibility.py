"""What BILBO does while no setting seems to meet the constraints, and when it says that none does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from controlbo.methods.bilbo.queries import Query, Round
from controlbo.methods.bilbo.sets import TrustedSets
from experiments_db.vocabulary.errors import Infeasible
from experiments_db.vocabulary.problem import Problem

EMPTY_ROUNDS = 5
SHOTS_PER_INPUT = 16  # evenly spread over two inputs, they leave no gap in which a peak of 1% could hide its flanks
LONGER = 1.5  # times as many, where some setting only just misses


def blamed(sets: TrustedSets) -> list[str]:
    """Constraints that no candidate may meet together, none of which can be spared."""
    names = list(sets.constraints)
    for name in sorted(names, key=lambda name: -sets.margin([name], sets.width).max()):
        if sets.margin(rest := [other for other in names if other != name], sets.width).max() < 0:
            names = rest
    return names


def counted(sets: TrustedSets, memory: Mapping[str, Any]) -> dict[str, int]:
    """The rounds in a row without a feasible candidate. Asking again without a new result is no new round."""
    results = sum(len(shots) for shots in sets.model.data.outcomes.values())
    rounds = 0 if sets.room.max() >= 0 else memory.get("empty_rounds", 0) + (results != memory.get("results"))
    return {"empty_rounds": rounds, "results": results}


def declare_if_settled(sets: TrustedSets, memory: Mapping[str, Any]) -> None:
    """A model of few shots is often sure and wrong, so one empty set proves nothing."""
    if counted(sets, memory)["empty_rounds"] >= EMPTY_ROUNDS:
        names, model = blamed(sets), sets.model
        patience = LONGER if _promising(sets, names) else 1
        needed = patience * SHOTS_PER_INPUT * len(model.space.names)
        if min(len(model.data.outcomes[name]) for name in names) >= needed:
            raise _finding(model.space.problem, names)


def _promising(sets: TrustedSets, names: list[str]) -> bool:
    """Whether some constraint's nearest miss stands out from its other values, as on the flank of a narrow peak."""
    for name in names:
        for side, _ in sets.model.space.problem.outcomes[name].edges:
            values = side * sets.model.data.outcomes[name].values
            low, middle, high = np.quantile(values, [0.1, 0.5, 1.0])
            if high - middle > 3 * (middle - low):
                return True
    return bool(sets.margin(names, 2 * sets.width).max() >= 0)


def _finding(problem: Problem, names: list[str]) -> Infeasible:
    outcomes = problem.outcomes
    rules = [f"{name} {'>=' if side > 0 else '<='} {edge:g}" for name in names for side, edge in outcomes[name].edges]
    return Infeasible(
        f"The problem is infeasible: by what was measured, no setting meets {' and '.join(rules)}. "
        "Relax that, or widen the bounds, and the campaign goes on.",
        names,
    )


def search(now: Round) -> Query | None:
    """Measures a constraint that is to blame where it is least known, or in every other turn where there is hope."""
    sets, shots = now.ahead, now.sets.model.data.outcomes
    declare_if_settled(now.sets, now.situation.memory)
    names = sorted(blamed(now.sets), key=lambda name: len(shots[name]))
    hopeful = len(shots[names[0]]) % 2 and _promising(now.sets, names)
    score = sets.margin(names, sets.width) if hopeful else now.remoteness(names[0])
    ranked = ((name, int(row)) for row in np.argsort(-score, kind="stable") for name in names)
    return now.first_open(ranked, "No setting seems to meet the constraints yet. Measure {}.")

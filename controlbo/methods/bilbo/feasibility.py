"""What BILBO does while no setting seems to meet the constraints, and when it says that none does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from controlbo.methods.bilbo.queries import Query, Round
from controlbo.methods.bilbo.sets import Sets
from experiments_db.errors import Infeasible
from experiments_db.problem import Problem

EMPTY_ROUNDS = 5
SHOTS_PER_INPUT = 10


def blamed(sets: Sets) -> list[str]:
    """Constraints that no candidate may meet together, none of which can be spared."""
    names = list(sets.constraints)
    for name in sorted(names, key=lambda name: -sets.margin([name], sets.width).max()):
        if sets.margin(rest := [other for other in names if other != name], sets.width).max() < 0:
            names = rest
    return names


def counted(sets: Sets, memory: Mapping[str, Any]) -> dict[str, int]:
    """The rounds in a row without a feasible candidate. Asking again without a new result is no new round."""
    results = sum(len(shots.values) for shots in sets.knowledge.shots.values())
    rounds = 0 if sets.room.max() >= 0 else memory.get("empty_rounds", 0) + (results != memory.get("results"))
    return {"empty_rounds": rounds, "results": results}


def declare_if_settled(sets: Sets, memory: Mapping[str, Any]) -> None:
    """A model of few shots is often sure and wrong, so one empty set proves nothing."""
    if counted(sets, memory)["empty_rounds"] >= EMPTY_ROUNDS:
        names, knowledge = blamed(sets), sets.knowledge
        patience = 2 if _promising(sets, names) else 1
        needed = patience * SHOTS_PER_INPUT * len(knowledge.space.names)
        if min(len(knowledge.shots[name].values) for name in names) >= needed:
            raise _finding(knowledge.space.problem, names)


def _promising(sets: Sets, names: list[str]) -> bool:
    """Whether some constraint's nearest miss stands out from its other values, as on the flank of a narrow peak."""
    for name in names:
        for side, _ in sets.knowledge.space.problem.outcomes[name].edges:
            values = side * sets.knowledge.shots[name].values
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
    sets, shots = now.ahead, now.sets.knowledge.shots
    declare_if_settled(now.sets, now.situation.memory)
    names = sorted(blamed(now.sets), key=lambda name: len(shots[name].values))
    hopeful = len(shots[names[0]].values) % 2 and _promising(now.sets, names)
    score = sets.margin(names, sets.width) if hopeful else now.remoteness(names[0])
    ranked = ((name, int(row)) for row in np.argsort(-score, kind="stable") for name in names)
    return now.first_open(ranked, "No setting seems to meet the constraints yet. Measure {}.")

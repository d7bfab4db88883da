"""Where the machine stands, as far as the stored trials and moves tell."""

from collections.abc import Mapping, Sequence
from typing import Any

from controlbo.results import Position
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Move, Trial


def last_setting(
    problem: Problem, trials: Sequence[Trial], move: Move | None, planned: bool = False
) -> Mapping[str, Any]:
    """What `max_change` counts from: the last shot or move, or the start. `planned` adds those that were asked for."""
    for trial in reversed(_since(trials, move)):
        if trial.fired or (planned and trial.state == "proposed" and not trial._driven):
            return trial.parameters
    if move:
        return move.parameters if move.arrived else move.origin
    return problem.start


def position(trials: Sequence[Trial], move: Move | None) -> Position | None:
    """None before the first shot or move. A driver's shot that was not fired may still have changed setpoints."""
    certain = True
    for trial in reversed(_since(trials, move)):
        if trial.fired:
            certain = certain and trial.state != "running"
            return {"at": f"the setting of trial {trial.id}", "parameters": dict(trial.parameters), "certain": certain}
        certain = certain and not (trial._driven and trial.state == "failed")
    return {"at": move.place, "parameters": move.parameters, "certain": certain and move.arrived} if move else None


def standing_at(trials: Sequence[Trial], move: Move | None) -> Trial | None:
    """The last shot, unless the machine has been moved since."""
    return next((trial for trial in reversed(_since(trials, move)) if trial.fired), None)


def _since(trials: Sequence[Trial], move: Move | None) -> Sequence[Trial]:
    """Those that could still be fired when the move was made."""
    return [trial for trial in trials if trial.id > move.trials or trial.id in move.waiting] if move else trials

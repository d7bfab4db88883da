"""Where the machine is, and how sure that is. It follows from the shots and the moves, in the order of their times."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import takewhile
from typing import Any, Literal

from controlbo.results import Position
from controlbo.safety.rules import Setting, todays_setting
from experiments_db.vocabulary.errors import listing
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Move, Trial

SLACK = 1e-9  # relative, on `max_change`; for rounding only

Evidence = Literal["none", "import", "record"]


@dataclass(frozen=True)
class MachineState:
    """Every setting here is a commanded one. What the hardware made of it is for the models."""

    setting: Setting  # where it was last sent. It lacks the parameters that nothing tells of
    place: str = ""  # that setting in words
    # Where else it may be, oldest first, as after a step that broke off. It may also be anywhere between them.
    alternatives: tuple[Setting, ...] = ()
    evidence: Evidence = "none"  # with "none", it is taken to be at the start
    step_broke_off: bool = False
    moved_since_shot: bool = False  # whether some move has reached its destination since then
    context: Setting = field(default_factory=dict)  # of the last shot

    @property
    def certain(self) -> bool:
        return not self.alternatives

    def possible_values(self, name: str) -> list[Any]:
        """Lists the values that a parameter may have. It is empty if nothing tells."""
        return [setting[name] for setting in (*self.alternatives, self.setting) if name in setting]

    def too_far(self, problem: Problem, setting: Setting) -> list[str]:
        """Lists how some values break `max_change`, which must hold from wherever the machine may be."""
        broken = []
        for name, value in setting.items():
            most = problem.parameters[name].max_change
            if most and (far := [one for one in self.possible_values(name) if abs(value - one) > most * (1 + SLACK)]):
                broken.append(f"{name} would move from {far[0]!r} to {value!r}, which is more than its max_change")
        return broken

    def previous(self) -> dict[str, Any]:
        """Gives what `max_change` counts from, as `Region` takes it: a value by name, or a tuple of possible ones."""
        values = {name: self.possible_values(name) for name in self.setting}
        return {name: tuple(own) if len(set(own)) > 1 else own[0] for name, own in values.items()}

    def values(self) -> str:
        return listing(f"{name} = {value}" for name, value in self.setting.items())

    def position(self) -> Position | None:
        """Gives what `status` shows, which is None before the first shot or move."""
        if not self.place:
            return None
        return {"at": self.place, "parameters": dict(self.setting), "certain": self.certain}

    def after_shot(self, trial: Trial) -> "MachineState":
        """Gives the state once a trial has been fired. Until it has ended, its setting may not have been reached."""
        alternatives = (*self.alternatives, self.setting) if trial.state == "running" else ()
        if trial.interventions and trial.in_doubt:
            alternatives = (*alternatives, trial.parameters | trial.in_doubt)
        place = f"the setting of trial {trial.id}"
        return MachineState(trial.parameters, place, alternatives, "record", context=trial.context)

    def or_at(self, setting: Setting) -> "MachineState":
        """Gives the state if the machine may also have gone to a setting."""
        return replace(self, alternatives=(*self.alternatives, setting))

    def after_move(self, move: Move) -> "MachineState":
        alternatives = () if move.arrived else (*self.alternatives, self.setting)
        broke_off = not move.arrived
        return MachineState(
            move.parameters, move.place, alternatives, "record", broke_off, move.completed, self.context
        )


def machine_state(problem: Problem, latest_first: Iterable[Trial], moves: Sequence[Move]) -> MachineState:
    """Works the state out from the trials, and from the moves since the last that arrived."""
    trials: list[Trial] = []
    for trial in latest_first:
        trials.append(trial)
        if _left_no_doubt(trial) and not trial._backdated:
            break
    # A driver's shot that was not fired may still have changed setpoints.
    events: list[Trial | Move] = [trial for trial in reversed(trials) if trial.fired or _refused_by_machine(trial)]
    events += moves
    events.sort(key=lambda event: event.when or datetime.max)
    # Old experiments that were entered afterwards say no more of where the machine is than imported shots do.
    past = list(takewhile(lambda event: isinstance(event, Trial) and event._backdated, events))
    events = events[len(past) :]
    state = MachineState(problem.start)
    if past and not problem.start:
        state = MachineState(past[-1].parameters, evidence="import")
    sure = [place for place, event in enumerate(events) if isinstance(event, Trial) and _left_no_doubt(event)]
    for event in events[sure[-1] if sure else 0 :]:
        if isinstance(event, Move):
            state = state.after_move(event)
        elif event.fired:
            state = state.after_shot(event)
        elif state.setting:
            state = state.or_at(event.parameters)
    return _with_todays_parameters(problem, state)


def _left_no_doubt(trial: Trial) -> bool:
    return trial.fired and trial.state != "running"


def _refused_by_machine(trial: Trial) -> bool:
    return trial._driven and trial.state == "failed"


def _with_todays_parameters(problem: Problem, state: MachineState) -> MachineState:
    """A parameter that was declared since counts from its `missing` value, or else from its `start`."""
    known = todays_setting(problem, state.setting)
    setting = problem.conditions.present(problem.start | known)
    alternatives = [todays_setting(problem, stored) for stored in state.alternatives]
    # If another parameter has gone at the same time, the new one may be that under another name.
    gone = [value for name, value in state.setting.items() if name not in problem.parameters]
    for name in setting.keys() - known.keys():
        if problem.parameters[name].max_change:
            alternatives += [{name: value} for value in gone if type(value) in (int, float)]
    return replace(state, setting=setting, alternatives=tuple(alternatives))

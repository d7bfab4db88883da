"""Puts the machine at a setting without firing, in steps that keep the rules. Each is on disk before it is made."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from adapters.protocols import Adapter, Readable, Settable
from controlbo.engine.planner import Planner
from controlbo.engine.position import standing_at
from controlbo.engine.safety import broken_rules
from controlbo.engine.violations import last_shot_in_doubt
from experiments_db.storage.trials import Guard
from experiments_db.vocabulary.errors import ControlboError, InputError, listing, warn
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Move

MOST_STEPS = 10_000
SAME = 1e-6  # relative: a setpoint of 32 bits gives back this much less than it was given
FOUND = "the setting it was found at"
HOW_TO_ENABLE = "Give a `python` adapter's class a method apply(parameters), or a `command` adapter a program `apply`."

Setting = Mapping[str, Any]


class Destination(NamedTuple):
    setting: Setting
    place: str  # its name, for `status`


def known_destination(planner: Planner, which: str | int, violations: list[int]) -> Destination:
    """The start, or a trial's setting."""
    if which == "start":
        if not (start := planner.problem.start):
            raise InputError("The campaign file has no working point. Give each parameter one, as in `start = 2.4`.")
        if any(planner.log.get(number).parameters == start for number in violations):
            warn("A shot at the start has broken a critical constraint.")
        return Destination(start, "the start")
    if isinstance(which, str) and not which.isdecimal():
        raise InputError(f"Give start, best or the id of a trial, and not {which!r:.60}.")
    trial = planner.log.get(int(which) if isinstance(which, str) else which)
    if trial.id in violations:
        raise InputError(f"Trial {trial.id} broke a critical constraint, so the machine is not put there.")
    return Destination(trial.parameters, f"the setting of trial {trial.id}")


@dataclass(frozen=True)
class Mover:
    planner: Callable[[], Planner]  # with the last rules that could be read
    adapter: Adapter
    check_claim: Guard

    @property
    def able(self) -> bool:
        return isinstance(self.adapter, Settable)

    def require_able(self, verb: str) -> None:
        if not self.able:
            raise InputError(f"{verb} needs an adapter that can set the machine without firing. {HOW_TO_ENABLE}")

    def go(self, target: Setting, place: str) -> int:
        """Gives the number of steps."""
        planner = self.planner()
        _require_known_fate(planner)
        if broken := broken_rules(planner.problem, target, {}):
            raise InputError(f"The machine cannot be put at {place}: {listing(broken)}.")
        self.find()
        origin = planner.previous()
        if free := [name for name, one in planner.problem.parameters.items() if one.max_change and name not in origin]:
            warn(f"max_change does not limit this move of {listing(free)}, since nothing says where the machine is.")
        steps = steps_to(planner.problem, origin, target)
        for number, step in enumerate(steps, 1):
            self._step(origin, step, place if number == len(steps) else f"step {number} of {len(steps)} to {place}")
            origin = step
        return len(steps)

    def read(self) -> Setting:
        _require_known_fate(self.planner())
        if not isinstance(self.adapter, Readable):
            raise InputError("Only the `epics` adapter can read the machine's setting. Write `start` by hand.")
        setting = self.adapter.setting()
        if lacking := [name for name in self.planner().problem.parameters if name not in setting]:
            raise InputError(f"The machine has no setpoint for {listing(lacking)}. Write `start` by hand.")
        return setting

    def find(self) -> None:
        """Makes sure of where the machine is: by reading it, or else by going to one end of a step that broke off."""
        planner = self.planner()
        move = planner.log.last_move()
        broken_off = move if move and not move.arrived and not standing_at(planner.log.all(), move) else None
        if isinstance(self.adapter, Readable):
            found = {**planner.previous(), **self.adapter.setting()}
            if broken_off or not _same(found, planner.previous()):
                self._record(self._move(found, found, FOUND, arrived=True))
        elif broken_off and self.able and last_shot_in_doubt(planner.problem, planner.history()):
            self._step(broken_off.origin, broken_off.parameters, broken_off.place)  # the way back leads to the harm
        elif broken_off and self.able and broken_off.origin:
            self._step(broken_off.origin, broken_off.origin, "its setting before the unfinished step")

    def _step(self, origin: Setting, setting: Setting, place: str) -> None:
        assert isinstance(self.adapter, Settable)
        self._record(move := self._move(origin, setting, place, arrived=False))
        try:
            self.adapter.apply(dict(setting))
        except ControlboError as error:
            raise ControlboError(
                f"The move to {place} broke off: {error}. Check the machine, and see `status`."
            ) from error
        self.planner().log.add_move(replace(move, arrived=True))

    def _move(self, origin: Setting, setting: Setting, place: str, arrived: bool) -> Move:
        trials = self.planner().log.all()
        waiting = [trial.id for trial in trials if trial.state == "proposed"]
        return Move(dict(setting), dict(origin), place, arrived, len(trials), waiting)

    def _record(self, move: Move) -> None:
        planner = self.planner()

        def last_check(connection: sa.Connection) -> None:
            self.check_claim(connection)
            _require_known_fate(planner, connection)

        planner.log.add_move(move, last_check)


def _require_known_fate(planner: Planner, connection: sa.Connection | None = None) -> None:
    trials = planner.log.read(connection).trials if connection else planner.log.all()
    if running := [trial.id for trial in trials if trial.state == "running"]:
        raise InputError(
            f"Trial {running[0]} may still be under way, so the machine was not moved. "
            "Settle it with `run --shots 0`, `tell` or `fail`, and then use `apply`."
        )


def _same(found: Setting, known: Setting) -> bool:
    def same(a: Any, b: Any) -> bool:
        return a == b or (isinstance(a, float) and isinstance(b, int | float) and math.isclose(a, b, rel_tol=SAME))

    return all(same(value, known.get(name)) for name, value in found.items())


def steps_to(problem: Problem, origin: Setting, target: Setting) -> list[dict[str, Any]]:
    """Settings on the straight line, as nearly as steps and limits allow. Categories change in the last one."""
    import numpy as np

    from controlbo.space.coordinates import Space
    from controlbo.space.region import Region

    steps: list[dict[str, Any]] = []
    space, here = Space(problem), {**target, **origin}
    end, ordered = space.row(target), space.numeric[: space.size]
    longest = np.array([parameter.max_change or np.inf for parameter in problem.parameters.values()])
    while broken_rules(problem, target, here):
        now = space.row(here)
        now = np.where(ordered | (now >= 0), now, end)  # a category that is no longer declared cannot stay
        count = max(np.ceil(np.max(np.abs(end - now) * ordered / longest)), 1)
        region = Region(space, here)
        # An even step may round to none, where a full one does not.
        wanted = now + (end - now) * ordered / np.array([[count], [1]])
        options = (space.setting(region.tidy(row)) for row in region.legal(wanted))
        step = next((one for one in options if one != here and one not in steps[-10:]), None)
        if step is None or count > MOST_STEPS or len(steps) == MOST_STEPS:
            raise InputError(f"No way there keeps the limits and max_change in at most {MOST_STEPS:,} steps.")
        steps.append(here := step)
    return [*steps, dict(target)]

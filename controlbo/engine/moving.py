"""Puts the machine at a setting without firing. Each step passes the gate, and is on disk before it is made."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from adapters.protocols import Adapter, Interlocked, Readable, Settable
from controlbo.engine.driver import Unreadable
from controlbo.engine.gatekeeper import Gatekeeper
from controlbo.engine.operators import Operator
from controlbo.safety.gate import Gate
from controlbo.safety.retreat import Destination, past_violations, steps_back, steps_to
from controlbo.safety.rules import Setting, same_setting
from controlbo.safety.state import MachineState
from experiments_db.storage.events import MOVE
from experiments_db.storage.trials import Change, Guard, event
from experiments_db.vocabulary.entries import checked_input
from experiments_db.vocabulary.errors import ControlboError, InputError, listing
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Move

FOUND = "the setting it was found at"
HOW_TO_ENABLE = "Give a `python` adapter's class a method apply(parameters), or a `command` adapter a program `apply`."
SETPOINT_ROUNDING = 1e-3  # in ranges

Record = Callable[[Change], object]  # puts a change on disk


@dataclass
class Mover:
    keeper: Callable[[], Gatekeeper]  # with the campaign file's present rules
    adapter: Adapter
    check_claim: Guard
    operator: Operator
    steps: int = 0  # that it has begun

    @property
    def able(self) -> bool:
        return isinstance(self.adapter, Settable)

    def require_able(self, verb: str) -> None:
        if not self.able:
            raise InputError(f"{verb} needs an adapter that can set the machine without firing. {HOW_TO_ENABLE}")

    def read(self) -> Setting:
        """Reads the machine's whole setting."""
        require_known_fate(self.keeper())
        if not isinstance(self.adapter, Readable):
            raise InputError(
                "Only the `epics` and `bluesky` adapters, or one with a `setting`, can read it. Write `start` by hand."
            )
        conditions = self.keeper().problem.conditions
        setting = conditions.present(self.adapter.setting())
        if lacking := conditions.lacking(setting):
            raise InputError(f"The machine has no setpoint for {listing(lacking)}. Write `start` by hand.")
        return setting

    def locate(self) -> None:
        """Reads a machine that can be read, and records where it is if that is news."""
        if isinstance(self.adapter, Readable):
            keeper = self.keeper()
            self._located(keeper.gate(), self._storing(keeper))

    def context(self, machine: MachineState) -> Setting:
        """Gives the context of a move. It is observed if a rule needs it, and is otherwise that of the last shot."""
        problem = self.keeper().problem
        needed = {name for rule in problem.known_rules for name in rule.names if name in problem.context}
        observed = self.adapter.observe() if needed else {}
        checked = {name: checked_input(problem, name, observed[name]) for name in needed & observed.keys()}
        return {**machine.context, **checked}

    def go(self, destination: Destination, way_back: bool = False) -> int:
        """Moves the machine, and gives the number of steps. The whole way is planned before the first."""
        keeper = self.keeper()
        require_known_fate(keeper)
        return self._walk(destination, way_back, lambda _: self.keeper().gate(), self._storing(keeper))

    def go_back_at_once(self, destination: Destination, gate: Gate) -> None:
        """Moves the machine on the strength of the journal. The database still has the last shot as running."""

        def present(last: Gate | None) -> Gate:
            return (last or gate).under(self.keeper().problem)

        self._walk(destination, True, present, self.keeper().log.keep)

    def take_back(self) -> None:
        """Returns to where a step that broke off began, if the gate allows that."""
        keeper = self.keeper()
        gate = keeper.gate()
        if not (gate.machine.step_broke_off and self.able and self.operator.may_move):
            return
        gate = gate.at(replace(gate.machine, context=self.context(gate.machine)))
        before = dict(gate.machine.alternatives[0])
        move = Move(before, "its setting before the unfinished step", True, gate.machine.moved_since_shot)
        with self.operator.during("moving"):
            if gate.step(before).passed and not self.operator.halted:
                self._step(gate, move, False, self._storing(keeper))

    def _walk(
        self, destination: Destination, way_back: bool, present: Callable[[Gate | None], Gate], record: Record
    ) -> int:
        """`present` gives the gate of this moment, from the one after the last step."""
        gate: Gate | None = None
        plan: list[dict[str, Any]] = []
        done = 0
        with self.operator.during("moving"):
            try:
                while plan or not done:
                    if self.operator.halted:
                        raise ControlboError(
                            f"The move to {destination.place} was stopped after step {done}. See `status`."
                        )
                    gate = self._for_step(self._located(present(gate), record), way_back)
                    if not (plan and (past_violations(gate) if way_back else gate).step(plan[0]).passed):
                        plan = (steps_back if way_back else steps_to)(gate, destination.setting)
                    setting = plan.pop(0)
                    place = (
                        f"step {done + 1} of {done + 1 + len(plan)} to {destination.place}"
                        if plan
                        else destination.place
                    )
                    move = Move(setting, place, arrived=True, completed=gate.machine.moved_since_shot or not plan)
                    gate = self._step(gate, move, way_back, record)
                    done += 1
            except InputError as error:
                if done:  # an InputError promises that nothing changed
                    raise ControlboError(f"The move to {destination.place} ended after step {done}. {error}") from error
                raise InputError(f"The machine cannot be put at {destination.place}. {error}") from None
        return done

    def _for_step(self, gate: Gate, way_back: bool) -> Gate:
        try:
            gate = gate.at(replace(gate.machine, context=self.context(gate.machine)))
        except ControlboError:
            if not way_back:  # which goes by the context of the shot, if a violation has locked the machine
                raise
        return gate

    def _step(self, gate: Gate, move: Move, way_back: bool, record: Record) -> Gate:
        assert isinstance(self.adapter, Settable)
        before = gate.machine
        record(moved(Move(move.parameters, move.place, False, before.moved_since_shot)))
        self.steps += 1
        try:
            if way_back and isinstance(self.adapter, Interlocked):
                self.adapter.go_back(dict(move.parameters))
            else:
                self.adapter.apply(dict(move.parameters))
            found = self._read(gate, move.parameters) if isinstance(self.adapter, Readable) else None
        except ControlboError as error:
            cause = str(error).rstrip(".")
            raise ControlboError(f"The move to {move.place} broke off: {cause}. Check the machine.") from error
        if found and (stuck := _not_followed(gate.problem, before.setting, move.parameters, found)):
            record(moved(Move(found, FOUND, True, before.moved_since_shot)))
            raise ControlboError(f"The move to {move.place} broke off: {listing(stuck)}. Check the machine.")
        record(moved(move))
        return gate.at(before.after_move(move))

    def _read(self, gate: Gate, assumed: Setting) -> dict[str, Any]:
        assert isinstance(self.adapter, Readable)
        return gate.problem.conditions.present({**assumed, **self.adapter.setting()})

    def _located(self, gate: Gate, record: Record) -> Gate:
        if not isinstance(self.adapter, Readable):
            return gate
        machine = gate.machine
        known = machine.setting if machine.evidence != "import" else {}
        try:
            found = self._read(gate, known)
        except ControlboError as error:
            raise Unreadable(str(error)) from error
        if machine.certain and (found == known or same_setting(gate.problem, found, known)):
            return gate
        move = Move(found, FOUND, True, machine.moved_since_shot)
        record(moved(move))
        return gate.at(machine.after_move(move))

    def _storing(self, keeper: Gatekeeper) -> Record:
        def last_check(connection: sa.Connection) -> None:
            self.check_claim(connection)
            require_known_fate(keeper, connection)

        return lambda change: keeper.log.commit([change], last_check)


def _not_followed(problem: Problem, before: Setting, sent: Setting, found: Setting) -> list[str]:
    """Lists the parameters that have gone less than half of their step, by more than a setpoint may round."""
    stuck = []
    for name in filter(found.__contains__, sent):
        if (parameter := problem.parameters[name]).numeric:
            low, high = parameter.bounds
            step = abs(sent[name] - before.get(name, sent[name]))
            rounding = SETPOINT_ROUNDING * (high - low)
            followed = abs(found[name] - sent[name]) <= step / 2 or step <= rounding
        else:
            followed = found[name] == sent[name]
        if not followed:
            stuck.append(f"{name} was set to {sent[name]!r}, and is at {found[name]!r}")
    return stuck


def moved(move: Move) -> Change:
    return event(MOVE, parameters=move.parameters, place=move.place, arrived=move.arrived, completed=move.completed)


def require_known_fate(keeper: Gatekeeper, connection: sa.Connection | None = None) -> None:
    trials = keeper.log.read(connection).trials if connection else keeper.log.all()
    if running := [trial.id for trial in trials if trial.state == "running"]:
        raise InputError(
            f"Trial {running[0]} may still be under way, so the machine was not moved. "
            "Settle it with `run(0)`, `tell` or `fail`, and then use `apply`."
        )

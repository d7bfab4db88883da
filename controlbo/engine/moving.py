"""Puts the machine at a setting without firing. Each step passes the gate, and is on disk before it is made."""

from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sa

from adapters.protocols import Adapter, Interlocked, Readable, Settable
from controlbo.engine.driver import Unreadable
from controlbo.engine.gatekeeper import Gatekeeper
from controlbo.engine.operators import Operator
from controlbo.safety.gate import Gate
from controlbo.safety.retreat import Destination, steps_to
from controlbo.safety.rules import Setting, same_setting
from experiments_db.storage.events import MOVE
from experiments_db.storage.trials import Change, Guard, event
from experiments_db.vocabulary.errors import ControlboError, InputError, listing
from experiments_db.vocabulary.records import Move

FOUND = "the setting it was found at"
HOW_TO_ENABLE = "Give a `python` adapter's class a method apply(parameters), or a `command` adapter a program `apply`."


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
            raise InputError("Only the `epics` adapter, or one with a `setting`, can read it. Write `start` by hand.")
        setting = self.adapter.setting()
        if lacking := [name for name in self.keeper().problem.parameters if name not in setting]:
            raise InputError(f"The machine has no setpoint for {listing(lacking)}. Write `start` by hand.")
        return setting

    def locate(self) -> None:
        """Reads a machine that can be read, and records where it is if that is news."""
        if isinstance(self.adapter, Readable):
            self._located(self.keeper().gate(), self._store)

    def go(self, destination: Destination, way_back: bool = False) -> int:
        """Moves the machine, and gives the number of steps. The whole way is planned before the first."""
        require_known_fate(self.keeper())
        return self._walk(destination, way_back, lambda _: self.keeper().gate(), self._store)

    def go_back_at_once(self, destination: Destination, gate: Gate) -> None:
        """Moves the machine on the strength of the journal. The database still has the last shot as running."""
        keeper = self.keeper()

        def present(last: Gate | None) -> Gate:
            return (last or gate).under(self.keeper().problem)

        self._walk(destination, True, present, keeper.log.keep)

    def take_back(self) -> None:
        """Returns to where a step that broke off began, if the gate allows that."""
        gate = self.keeper().gate()
        if gate.machine.step_broke_off and self.able and self.operator.may_move:
            before = gate.machine.alternatives[0]
            with self.operator.during("moving"):
                if gate.step(before).passed and not self.operator.halted:
                    move = Move(
                        dict(before), "its setting before the unfinished step", True, gate.machine.moved_since_shot
                    )
                    self._step(gate, move, False, self._store)

    def _walk(
        self,
        destination: Destination,
        way_back: bool,
        present: Callable[[Gate | None], Gate],
        record: Callable[[Change], object],
    ) -> int:
        """`present` gives the gate of this moment, from the one after the last step."""
        place = destination.place
        gate, plan, done = None, list[dict[str, object]](), 0
        with self.operator.during("moving"):
            while plan or not done:
                if self.operator.halted:
                    raise ControlboError(f"The move to {place} was stopped after step {done}. See `status`.")
                gate = self._located(present(gate), record)
                if not (plan and gate.step(plan[0]).passed):
                    plan = self._plan(gate, destination, done)
                setting = plan.pop(0)
                done += 1
                name = f"step {done} of {done + len(plan)} to {place}" if plan else place
                gate = self._step(
                    gate, Move(setting, name, True, gate.machine.moved_since_shot or not plan), way_back, record
                )
        return done

    def _plan(self, gate: Gate, destination: Destination, done: int) -> list[dict[str, object]]:
        try:
            return steps_to(gate, destination.setting)
        except InputError as error:
            if done:  # an InputError promises that nothing changed
                raise ControlboError(f"The move to {destination.place} ended after step {done}. {error}") from error
            raise InputError(f"The machine cannot be put at {destination.place}. {error}") from None

    def _step(self, gate: Gate, move: Move, way_back: bool, record: Callable[[Change], object]) -> Gate:
        assert isinstance(self.adapter, Settable)
        record(moved(Move(move.parameters, move.place, False, gate.machine.moved_since_shot)))
        self.steps += 1
        try:
            if way_back and isinstance(self.adapter, Interlocked):
                self.adapter.go_back(dict(move.parameters))
            else:
                self.adapter.apply(dict(move.parameters))
        except ControlboError as error:
            cause = str(error).rstrip(".")
            raise ControlboError(f"The move to {move.place} broke off: {cause}. Check the machine.") from error
        record(moved(move))
        return gate.at(gate.machine.after_move(move))

    def _located(self, gate: Gate, record: Callable[[Change], object]) -> Gate:
        if not isinstance(self.adapter, Readable):
            return gate
        machine = gate.machine
        known = machine.setting if machine.evidence != "import" else {}
        try:
            found = {**known, **self.adapter.setting()}
        except ControlboError as error:
            raise Unreadable(str(error)) from error
        if machine.certain and (found == known or same_setting(gate.problem, found, known)):
            return gate
        move = Move(found, FOUND, True, machine.moved_since_shot)
        record(moved(move))
        return gate.at(machine.after_move(move))

    def _store(self, change: Change) -> None:
        keeper = self.keeper()

        def last_check(connection: sa.Connection) -> None:
            self.check_claim(connection)
            require_known_fate(keeper, connection)

        keeper.log.commit([change], last_check)


def moved(move: Move) -> Change:
    return event(MOVE, parameters=move.parameters, place=move.place, arrived=move.arrived, completed=move.completed)


def require_known_fate(keeper: Gatekeeper, connection: sa.Connection | None = None) -> None:
    trials = keeper.log.read(connection).trials if connection else keeper.log.all()
    if running := [trial.id for trial in trials if trial.state == "running"]:
        raise InputError(
            f"Trial {running[0]} may still be under way, so the machine was not moved. "
            "Settle it with `run --shots 0`, `tell` or `fail`, and then use `apply`."
        )

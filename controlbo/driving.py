"""The part of `Campaign` that is about the machine: runs, moves, and what the gate says."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from adapters.live.function import ContextSource, Function
from adapters.live.python import Python, PythonSettings
from adapters.protocols import Adapter, Closable
from controlbo.engine import destinations, units
from controlbo.engine.driver import Driver
from controlbo.engine.moving import Mover, moved, require_known_fate
from controlbo.engine.operators import Confirm, Operator, TerminalOperator
from controlbo.engine.pace import Pace
from controlbo.engine.pilot import Pilot
from controlbo.engine.spool import Spool
from controlbo.engine.supervision import Supervisor
from controlbo.opened import Opened
from controlbo.results import Applied, Best, Position, Verdict
from controlbo.safety.gate import Firer
from controlbo.safety.retreat import Destination
from experiments_db.storage.events import ACKNOWLEDGED
from experiments_db.storage.trials import event
from experiments_db.vocabulary.entries import (
    by_name,
    checked_count,
    checked_parameters,
)
from experiments_db.vocabulary.errors import ControlboError, InputError, listing
from experiments_db.vocabulary.records import Move, Trial

Which = str | int | Mapping[str, Any]  # a destination, as `apply` takes it


class Driving(Opened):
    def run(
        self,
        shots: int | None = None,
        *,
        every: float | str | None = None,
        duration: float | str | None = None,
        on_shot: Callable[[Trial], None] = lambda trial: None,
        confirm: Confirm | None = None,
        max_failures: int = 3,
        max_violations: int = 1,
        until: str | None = None,
        finish: str | None = None,
    ) -> list[Trial]:
        """Recovers open shots, drives `shots` more through the adapter, and calls `on_shot` once each is stored.

        - `every`: the time from the start of one turn to the next, in seconds or as "5s". A late turn starts at once,
          and none is made up for.
        - `duration`: no turn starts after this time, as in "8h". With `shots` too, the first to be reached ends the
          run.
        - `confirm`: sees each proposal, and gives the parameters to fire, or None to skip it. As an `Override`, they
          are fired in spite of their risk.
        - `max_failures`: the run stops at so many failed shots in a row.
        - `max_violations`: it stops at so many shots that break a critical constraint.
        - `until`: it ends after a shot that meets this filter, such as "gain > 4".
        - `finish`: "start" or "best", where it leaves the machine however it ends.
        """
        operator = TerminalOperator(confirm, on_shot)
        with operator.listening():
            return self._drive(
                operator, Pace.checked(shots, every, duration), max_failures, max_violations, until, finish
            )

    def optimize(
        self,
        function: Callable[[dict[str, Any]], Any],
        shots: int,
        context: ContextSource = None,
        *,
        max_failures: int = 3,
        max_violations: int = 1,
        until: str | None = None,
    ) -> Best:
        """Calls `function(setting)` for `shots` more trials, and gives the best setting. The rest is as in `run`.

        The setting has the parameters and the context. `context` is a dict, or a function that gives one before each
        shot. The function gives a number, or a dict of outcomes, which may also have `sem`, `measured`, `at_least` and
        `traces`.

        NaN or None is a failed shot. So is an exception, which is raised once that is stored. After a `TimeoutError` or
        a `ConnectionError` the shot's fate is unknown, until `tell` or `fail` settles it. A campaign whose adapter is a
        real machine refuses `optimize`.
        """
        if not callable(function):
            raise InputError(f"optimize takes a function of a setting, and not {function!r:.60}.")
        self._kind.require_settings("optimize")
        if (kind := self._config.adapter.kind) != "manual" and not self._costs_nothing():
            raise InputError(f"The machine of this campaign is its {kind} adapter, and not a function. Use `run`.")
        machine = Function(function, context, self._config.outcomes)
        operator = TerminalOperator(None, machine.raise_error)
        with operator.listening():
            trials = self._drive(operator, Pace.checked(shots), max_failures, max_violations, until, function=machine)
        try:
            return self._best(self._usual_context() if context is None or callable(context) else context)
        except InputError as error:  # which would promise that nothing has changed
            last = f" The last one failed: {trials[-1].reason}" if trials and trials[-1].reason else ""
            raise ControlboError(f"The shots are stored, but there is no best setting. {error}{last}") from error

    def preview(self, context: Mapping[str, Any] | None = None) -> Trial:
        """Gives what `run` would propose next, without the machine and without storing it.

        `usual_context` fills the gaps in `context`.
        """
        planner = self._reread(driving=False)
        self._catch_up()
        self._warn_before_proposing()
        checked, machine = planner.context(self._usual_context() | by_name(context)), planner.keeper.machine()
        trial, memory = planner.draft(self._log.all(), checked, machine, "driver")
        if self._config.adapter.kind != "replay":
            planner.require_passed(trial, memory, machine, "driver")
        return trial

    def apply(self, which: Which, context: Mapping[str, Any] | None = None) -> Applied:
        """Puts the machine at "start", "best", "safe", a trial's setting or some values, without firing.

        "safe" is the last setting that kept the critical constraints. `context` is for "best".
        """
        operator = TerminalOperator()
        with operator.listening():
            return self._move(operator, which, context)

    def moved(self, parameters: Mapping[str, Any]) -> Position:
        """Records that someone has put the machine at these values, without a shot. The others stay as they were."""
        keeper = self._reread(driving=False).keeper
        self._log.catch_up()
        gate = keeper.gate()
        machine = gate.machine
        known = machine.setting if machine.certain and machine.evidence != "import" else {}
        setting = self._config.conditions.present({**known, **checked_parameters(self._config, by_name(parameters))})
        if missing := self._config.conditions.lacking(setting):
            raise InputError(f"It is not known where {listing(missing)} is. Give it a value.")
        safe = gate.destination(setting, self._usual_context() | dict(machine.context)).passed
        move = Move(setting, "the setting that it was moved to by hand", arrived=True, completed=safe)
        self._log.commit([moved(move)], lambda connection: require_known_fate(keeper, connection))
        units.note_declaration(keeper)
        return {"at": move.place, "parameters": setting, "certain": True}

    def acknowledge(self) -> list[int]:
        """Records that a person has seen the violations, so that `run` may go on. Gives the trials that were new."""
        keeper = self._reread(driving=False).keeper
        self._log.catch_up()
        if trials := [shot.trial for shot in keeper.record().unacknowledged()]:
            self._log.commit([event(ACKNOWLEDGED, trials=trials)])
        return trials

    def read_start(self) -> dict[str, Any]:
        """Reads the machine's present setting, and writes it into the campaign file as each parameter's `start`."""
        self._reread(driving=False)
        with self._in_control(Operator()) as mover:
            self._log.catch_up()
            self._declaration.write_start(mover.read())
            mover.locate()
        return self._config.start

    def verdict(self, parameters: Mapping[str, Any], context: Mapping[str, Any] | None = None) -> Verdict:
        """Gives what the gate says of a setting as a run's next shot. `usual_context` fills the gaps in `context`."""
        return self._verdict(parameters, context, "driver")

    def check(self, parameters: Mapping[str, Any], context: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Gives a setting in its declared spelling, if the gate passes it as a person's next shot.

        Otherwise it raises `InputError`.
        """
        if not (verdict := self._verdict(parameters, context, "person")).passed:
            raise InputError(f"That setting is not allowed: {verdict}.")
        return checked_parameters(self._config, by_name(parameters))

    def _verdict(self, parameters: Mapping[str, Any], context: Mapping[str, Any] | None, firer: Firer) -> Verdict:
        planner = self._reread(driving=False)
        setting = planner.problem.conditions.present(checked_parameters(planner.problem, by_name(parameters)))
        return planner.keeper.gate().shot(setting, planner.context(self._usual_context() | by_name(context)), firer)

    def _drive(
        self,
        operator: Operator,
        pace: Pace,
        max_failures: int = 3,
        max_violations: int = 1,
        until: str | None = None,
        finish: str | None = None,
        function: Function | None = None,
    ) -> list[Trial]:
        max_violations = checked_count("max_violations", max_violations)
        max_failures, fires = checked_count("max_failures", max_failures), pace.shots != 0
        self._follow_file()  # the driver catches up with the journal itself, to report what that held
        self._kind.live_method()  # an untrained model is refused before anything is stored
        own = copy.copy(self)  # a callback's calls may follow an edit of the file that a run must not follow
        with own._in_control(operator, function) as mover:
            way_back = own._config.way_back
            needs_way_back = not own._config.repeatable and (not function if way_back is None else way_back)
            destination = functools.partial(own._destination, context=None, mover=mover)
            supervisor = Supervisor(mover, destination, finish, max_violations, until, needs_way_back)
            supervisor.check(fires)
            if fires:
                own._warn_before_proposing()
            spool = Spool(own._kind.setup()) if mover.adapter.origin == "measured" and not function else None
            pilot = Pilot(
                lambda: own._config.method.live,
                lambda: own._reread().keeper,
                lambda: own._kind.forecaster(None),
                operator,
                mover.check_claim,
            )
            driver = Driver(
                own._reread, mover.adapter, operator, supervisor, mover.check_claim, spool, max_failures, pilot
            )
            return supervisor.watch(driver.drive(pace))

    def _move(self, operator: Operator, which: Which, context: Mapping[str, Any] | None) -> Applied:
        self._reread(driving=False)
        self._kind.require_settings("apply")
        with operator.during("moving"), self._in_control(operator) as mover:
            mover.require_able("`apply`")
            self._log.catch_up()
            if hasattr(which, "items"):  # the other parameters stay where they are now
                mover.locate()
            destination = self._destination(which, context, mover)
            try:
                steps = mover.go(destination, way_back=which == "safe")
            finally:
                if mover.steps:
                    units.note_declaration(self._keeper)
        return {"at": destination.place, "parameters": dict(destination.setting), "certain": True, "steps": steps}

    @contextmanager
    def _in_control(self, operator: Operator, function: Function | None = None) -> Iterator[Mover]:
        """Holds the machine, which one process does at a time. A `function` takes the place of the adapter."""
        if self._store.in_memory_only and not (function or self._costs_nothing()):
            raise InputError(
                "A machine's results must outlast this program. Give the campaign a `database`, or `save` it."
            )
        with self._store.sole_driver(self._config.name) as claim, ExitStack() as stack:
            setup = replace(self._kind.setup(), present=lambda: self._config)
            adapter: Adapter = Python(function, False, setup, {}) if function else self._config.adapter.build(setup)
            if isinstance(adapter, Closable):
                stack.callback(adapter.close)
            yield Mover(self._keeper_for_moves, adapter, claim.check, operator)

    def _costs_nothing(self) -> bool:
        adapter = self._config.adapter
        declared = isinstance(adapter, PythonSettings) and adapter.declares_simulated(self._declaration.folder)
        return self._config.simulated or declared or adapter.kind == "replay"

    def _destination(self, which: Which, context: Mapping[str, Any] | None, mover: Mover) -> Destination:
        if context and which != "best":
            raise InputError("A context is only for the best setting.")
        gate = self._keeper.gate()
        if which == "safe":
            return destinations.named(self._keeper, gate, which)
        observed = mover.context(replace(gate.machine, context={}))
        context = self._planner.context(self._usual_context() | dict(observed) | by_name(context))
        if which == "best":
            return destinations.passed(gate, Destination(self._best(context).parameters, "the best setting"), context)
        return destinations.passed(gate, destinations.named(self._keeper, gate, which), context)

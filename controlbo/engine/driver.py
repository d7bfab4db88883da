"""The one loop that every adapter meets: observe, propose, record, run, record."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from adapters.live.manual import Manual
from adapters.protocols import Adapter, Answering, Finite, NotFired, Recoverable, Unknown
from controlbo.engine import interventions
from controlbo.engine.gatekeeper import Gatekeeper
from controlbo.engine.operators import Operator, Stopped
from controlbo.engine.pace import Pace
from controlbo.engine.pilot import Pilot
from controlbo.engine.planner import SKIPPED, AlreadySettled, Planner
from controlbo.engine.spool import Spool
from controlbo.results import Override, Verdict
from controlbo.safety.gate import Gate
from controlbo.safety.rules import Setting, same_context
from experiments_db.queries.derived import with_derived
from experiments_db.queries.unfinished import as_stopped
from experiments_db.storage.changes import traced
from experiments_db.storage.trials import Guard, ended
from experiments_db.vocabulary.entries import by_name, checked_parameters, whole_setting
from experiments_db.vocabulary.errors import ControlboError, InputError, StoreError, warn
from experiments_db.vocabulary.records import Result, State, Trial
from experiments_db.vocabulary.salvage import salvaged_result

HOW_TO_TAKE_A_RISK = "Only a person may take that risk: use `run(confirm=...)`, or `ask`."
MOST_REFUSALS = 3  # in a row, after which a new proposal is unlikely to fare better


class Watch:
    """Looks after the machine around a driver's shots. This one does nothing, as suits a comparison of methods."""

    def before_proposal(self) -> None:
        """May move the machine, or raise to end the run. No shot is open."""

    def before_firing(self) -> None:
        """Is the last to look at the machine before the gate does."""

    def after_result(
        self,
        keeper: Gatekeeper,
        gate: Gate,
        trial: Trial,
        result: Result,
        journaled: bool,
        before_move: Callable[[], None],
    ) -> None:
        """Sees a result before the database has it. `keeper` and its `gate` are those that passed the shot.

        It calls `before_move` if it is about to move the machine.
        """

    def after_storing(self, trial: Trial) -> None:
        """Sees a shot before the operator hears of it."""


class Unreadable(ControlboError):
    """A machine that should tell its setting did not."""


class _Refused(Exception):
    """The gate has refused a proposal that it passed when it was made."""


class _Outdated(Exception):
    """Something was stored while the gate judged."""


@dataclass
class Driver:
    """The operator and the adapter get copies of a trial, so what is fired is what is stored."""

    current_planner: Callable[[], Planner]  # with the rules of this moment; the same object while they are the same
    adapter: Adapter
    operator: Operator = field(default_factory=Operator)
    watch: Watch = field(default_factory=Watch)
    check_claim: Guard = lambda connection: None
    spool: Spool | None = None
    max_failures: int | None = None  # in a row
    pilot: Pilot | None = None

    def drive(self, pace: Pace) -> Iterator[Trial]:
        """Settles what an earlier run left open, and then fires more. Gives each trial once it is stored."""
        planner = self.current_planner()
        try:
            for trial in self._recover(planner):
                yield self._heard(trial)
            failures = 0
            for _ in pace.turns(self.operator):
                trial = self._next_shot()
                yield self._heard(trial)
                failures = failures + 1 if trial.state == "failed" else 0
                if failures == self.max_failures:
                    raise ControlboError(
                        f"The run stopped at {failures} failed shots in a row. The last: {trial.reason}. "
                        "Check the machine, and run again."
                    )
        except Stopped:
            _abandon_unfired(planner)

    def _heard(self, trial: Trial) -> Trial:
        self.watch.after_storing(trial)
        self.operator.hear(trial)
        return trial

    def _next_shot(self) -> Trial:
        """Proposes until a shot has been fired."""
        refusals, replaced = 0, False
        while True:
            with self.operator.during("idle"):
                self.current_planner().log.catch_up()
            self.watch.before_proposal()
            if self.pilot:
                self.pilot.prepare(self.adapter)
            context = self._observed()
            planner = self.current_planner()
            candidates = self.adapter.candidates(context) if isinstance(self.adapter, Finite) else None
            trial = planner.propose(context, candidates, self.adapter.origin)
            with self.operator.during("idle"):
                order = self.operator.decide(deepcopy(trial))
            if order is None:
                _abandon(planner, trial, SKIPPED)
                refusals = 0
                continue
            if order.waited and planner.problem.context and not isinstance(self.adapter, Manual):
                context = self._observed()
            changed = not same_context(planner.problem, trial.context, context)
            # A context that differs at every look is only noisy, and must not keep the shot from ever being fired.
            if changed and (not replaced or same_context(planner.problem, context, self._observed())):
                _abandon(planner, trial, "its context has changed while it waited")
                warn(f"Trial {trial.id} was not fired: its context has changed while it waited.")
                replaced = True
                continue
            try:
                trial, overridden = self._as_ordered(trial, order.setting, context)
                if fired := self._fire(trial, context, overridden):
                    return fired
            except _Refused as refusal:
                refusals += 1
                if refusals == MOST_REFUSALS:
                    raise ControlboError(f"The run stopped at {refusals} refusals in a row. {refusal}") from None
                warn(str(refusal))

    def _observed(self) -> dict[str, Any]:
        with self.operator.during("idle"):
            observed = dict(self.adapter.observe())
        planner = self.current_planner()
        planner.log.catch_up()
        return planner.context({name: observed[name] for name in planner.problem.context if name in observed})

    def _recover(self, planner: Planner) -> Iterator[Trial]:
        left_open = {trial.id for trial in planner.log.all() if trial.state == "running"}
        planner.log.catch_up()
        self._recover_traces(planner)
        for trial in planner.log.all():
            if trial.state == "running":
                yield self._record(planner, planner.keeper.gate(), trial, self._recovered(trial))
            elif trial.id in left_open:  # its result was in the journal
                if self.spool:
                    self.spool.clear(trial)
                yield deepcopy(trial)
        _abandon_unfired(planner)

    def _recover_traces(self, planner: Planner) -> None:
        """Looks for the traces of a result that was journaled without them. Only a program's output is sure to last."""
        if not (entry := planner.log.awaiting_traces()):
            return
        trial, result = planner.log.get(entry["trial"]), None
        if self.spool and self.spool.leftover(trial) and isinstance(self.adapter, Recoverable):
            with self.operator.during("idle"):
                result = self.adapter.recover(deepcopy(trial))
        if self.spool and result and result.traces:
            planner.log.add_traces([traced(entry, result.traces)])
            self.spool.clear(trial)
        else:
            warn(f"The result of trial {trial.id} was kept, but its traces were lost. `tell(file=...)` can add them.")

    def _recovered(self, trial: Trial) -> Result:
        result, why = self.spool.kept(trial) if self.spool else None, "an earlier run left it open"
        if not (trial._driven or result or (self.spool and self.spool.leftover(trial))):
            raise _unsettled(trial, "a person is running it")
        if result is None and isinstance(self.adapter, Recoverable):
            try:
                with self.operator.during("idle"):
                    result = self.adapter.recover(deepcopy(trial))
            except Unknown as error:
                why = str(error)
        if result is None:
            raise _unsettled(trial, why)
        return result

    def _as_ordered(self, trial: Trial, given: Setting, context: dict[str, Any]) -> tuple[Trial, Verdict | None]:
        """Gives the trial to fire, and any verdict that was overridden. An edit or an override makes a new trial."""
        if by_name(given) == trial.parameters and not isinstance(given, Override):
            return trial, None
        planner = self.current_planner()
        try:
            setting = whole_setting(
                planner.problem, checked_parameters(planner.problem, trial.parameters | by_name(given))
            )
            verdict = planner.keeper.gate().shot(setting, context, "driver")
            taken = (given.verdict or verdict) if isinstance(given, Override) else None
            if setting != trial.parameters and not verdict.allows(taken):
                worse = ", which is worse than the verdict that was overridden" if taken and verdict.overridable else ""
                raise InputError(f"That setting is not allowed: {verdict}{worse}.")
        except InputError:
            _abandon(planner, trial, "edited by the operator")
            raise
        overridden = verdict if verdict.overridable and verdict.allows(taken) else None
        if setting == trial.parameters and not overridden:
            return trial, None
        if not _abandon(planner, trial, "edited by the operator"):
            return trial, None  # someone else has ended it, so nothing is fired
        return planner.edited(trial, setting, overridden, self.adapter.origin), overridden

    def _fire(self, trial: Trial, context: dict[str, Any], overridden: Verdict | None) -> Trial | None:
        """Fires a trial in the context that was observed last. Gives None if someone else ended the trial first."""
        flight = self.pilot.prepare(self.adapter) if self.pilot else None  # the file may have changed since
        try:
            started = self._start(trial, context, overridden)
        except Unreadable as error:
            return self.current_planner().settle(trial, "failed", NotFired(str(error).rstrip(".")).as_result())
        if not started:
            return None
        planner, gate = started
        if file := self.spool and self.spool.leftover(trial):
            warn(f"{file} shows that trial {trial.id} was fired before, so it is recovered and not fired again.")
            return self._record(planner, gate, trial, self._recovered(trial))
        try:
            given = flight.fly(replace(trial, state="running")) if flight else self.adapter.run(deepcopy(trial))
        except Unknown as error:
            raise _unsettled(trial, str(error)) from error
        if isinstance(given, Result):
            drifted = {name: value for name, value in context.items() if value != trial.context[name]}
            given = replace(given, measured={**drifted, **given.measured})
        return self._record(planner, gate, flight.trial if flight else trial, given)

    def _start(self, trial: Trial, context: dict[str, Any], overridden: Verdict | None) -> tuple[Planner, Gate] | None:
        """Marks a trial as running, if the gate passes it and nothing has changed since the gate looked."""
        located = False
        while True:
            planner = self.current_planner()
            with planner.log.reading() as connection:
                revision = planner.log.revision(connection)
            if planner.log.get(trial.id).state != "proposed":
                return None
            gate = planner.keeper.gate()
            verdict = Verdict([]) if isinstance(self.adapter, Finite) else gate.proposal(trial, "driver", context)
            if not verdict.allows(overridden):
                _abandon(planner, trial, f"refused: {verdict}")
                if any(reason.rule == "notable risk" for reason in verdict.reasons):
                    raise ControlboError(f"Trial {trial.id} was not fired: {verdict}. {HOW_TO_TAKE_A_RISK}")
                raise _Refused(f"Trial {trial.id} was not fired: {verdict}.")
            if not located:  # once, since a machine may give other last digits at each reading
                self.watch.before_firing()
                located = True
            if self.current_planner() is not planner:
                continue

            def last_check(connection: sa.Connection, planner: Planner = planner, revision: Any = revision) -> None:
                self.check_claim(connection)
                known = planner.log.read(connection)
                if running := [number for number in known.open if known.trials[number - 1].state == "running"]:
                    raise _unsettled(known.trials[min(running) - 1], "another run has started it")
                if planner.log.revision(connection) != revision:
                    raise _Outdated

            with suppress(_Outdated):
                # The machine is touched only once this is on disk, in the journal and in the database.
                return (planner, gate) if planner.log.move(trial, "running", guard=last_check) else None

    def _record(self, planner: Planner, gate: Gate, trial: Trial, given: Result | NotFired) -> Trial:
        with self.operator.during("recording"):
            log = planner.log
            result = given.as_result() if isinstance(given, NotFired) else given
            if any(one["taken"] is None for one in trial.interventions):
                answers = self.adapter.answers(deepcopy(trial)) if isinstance(self.adapter, Answering) else ()
                trial = interventions.settled(planner.problem, trial, result, answers)
                interventions.warn_of_doubt(trial)
            if stopped := interventions.stop_reason(trial):
                result = replace(result, failed=". ".join(filter(None, [stopped, result.failed])))
            result = salvaged_result(planner.problem, trial, result, log.last_renaming)
            result = as_stopped(planner.problem, trial, result) if stopped else with_derived(planner.problem, result)
            state: State = "stopped" if stopped else "completed" if result.failed is None else "failed"
            ending, *traces = log.parts(ended(trial, state, result))
            result = replace(result, traces=ending.traces)
            journal = log.journal if log.keep(ending) else None

            def copy_traces() -> None:
                """Keeps them from a machine that reuses its arrays when it is moved."""
                with suppress(MemoryError):
                    traces[:] = deepcopy(traces)

            try:
                fired = replace(trial, state=state)
                self.watch.after_result(planner.keeper, gate, fired, result, bool(journal), copy_traces)
            finally:  # the way back does not wait for long traces
                unkept = [change for change in traces if not (journal and log.keep(change))]
            kept = f"It is kept in {journal.path}" if journal else f"It was {result.failed or dict(result.outcomes)}"
            try:
                settled = planner.settle(trial, state, result)
            except AlreadySettled as error:
                warn(f"Someone settled trial {trial.id} while it ran, so its result was not stored. {error} {kept}.")
                return log.get(trial.id)
            except ControlboError as error:
                then = "The next `run` records it." if journal else "Give it with `tell`."
                raise StoreError(
                    f"The result of trial {trial.id} could not be stored. {error} {kept}. {then}"
                ) from error
            log.add_traces(unkept)
            if self.spool:
                self.spool.clear(trial)
            return settled


def _abandon_unfired(planner: Planner) -> None:
    """A proposal that a driver made and never fired may be stale."""
    for trial in planner.log.all():
        if trial.state == "proposed" and trial._driven:
            _abandon(planner, trial, "the run stopped before it was fired")


def _abandon(planner: Planner, trial: Trial, reason: str) -> bool:
    return planner.log.move(trial, "abandoned", Result(failed=reason))


def _unsettled(trial: Trial, why: str) -> ControlboError:
    return ControlboError(
        f"What became of trial {trial.id} is unknown: {why}. It stays running, and will not be fired again. "
        "Find out, settle it with `tell` or `fail`, and run again."
    )

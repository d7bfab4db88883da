"""The one loop that every adapter meets: observe, propose, record, run, record."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import sqlalchemy as sa

from adapters.protocols import Adapter, Finite, NotFired, Recoverable, Unknown
from controlbo.engine.planner import SKIPPED, AlreadySettled, Planner
from controlbo.engine.position import last_setting
from controlbo.engine.safety import broken_rules
from controlbo.engine.spool import Spool
from experiments_db.storage.trials import Guard
from experiments_db.vocabulary.entries import by_name, salvaged_result
from experiments_db.vocabulary.errors import ControlboError, StoreError, listing, warn
from experiments_db.vocabulary.records import Result, State, Trial

Phase = Literal["idle", "firing", "recording"]


class Stopped(BaseException):
    """The operator ends the run, while no shot is under way."""


class Operator(Protocol):
    """Whoever gives a driver its orders."""

    def decide(self, trial: Trial) -> Mapping[str, Any] | None:
        """The setting to fire for this proposal, or None to skip it. May raise `Stopped`."""

    def during(self, phase: Phase) -> AbstractContextManager[None]:
        """Surrounds a phase of the loop. To stop the run, raise `Stopped` in an idle one."""

    def hear(self, trial: Trial) -> None:
        """A shot has ended, and is stored."""


class Unattended:
    def decide(self, trial: Trial) -> Mapping[str, Any]:
        return trial.parameters

    def during(self, phase: Phase) -> AbstractContextManager[None]:
        return nullcontext()

    def hear(self, trial: Trial) -> None:
        pass


class _BreaksRules(Exception):
    pass


@dataclass(frozen=True)
class Driver:
    """The operator and the adapter get copies of a trial, so what is fired is what is stored."""

    current_planner: Callable[[], Planner]  # with the rules of this moment; the same object while they are the same
    adapter: Adapter
    operator: Operator = field(default_factory=Unattended)
    check_claim: Guard = lambda connection: None
    spool: Spool | None = None
    max_failures: int | None = None  # in a row
    prepare: Callable[[], None] = lambda: None  # before the first shot, once no earlier one is open

    def drive(self, shots: int) -> Iterator[Trial]:
        """Settles what an earlier run left open, and then fires `shots` more. Gives each trial once it is stored."""
        planner = self.current_planner()
        try:
            for trial in self._recover(planner):
                self.operator.hear(trial)
                yield trial
            fired = failures = 0
            if shots:
                self.prepare()
            while fired < shots:
                planner = self.current_planner()
                approved = self._approved(planner)
                ended = approved and self._fire(approved, planner)
                if ended is None:
                    continue
                fired += 1
                self.operator.hear(ended)
                yield ended
                failures = failures + 1 if ended.state == "failed" else 0
                if failures == self.max_failures:
                    raise ControlboError(
                        f"The run stopped at {failures} failed shots in a row. The last: {ended.reason}. "
                        "Check the machine, and run again."
                    )
        except Stopped:
            _abandon_unfired(planner)

    def _recover(self, planner: Planner) -> Iterator[Trial]:
        left_open = {trial.id for trial in planner.log.all() if trial.state == "running"}
        planner.log.catch_up()
        for trial in planner.log.all():
            if trial.state == "running":
                yield self._record(planner, trial, self._recovered(trial))
            elif trial.id in left_open:  # its result was in the journal
                if self.spool:
                    self.spool.clear(trial)
                yield deepcopy(trial)
        _abandon_unfired(planner)

    def _recovered(self, trial: Trial) -> Result:
        result, why = self.spool.kept(trial) if self.spool else None, "an earlier run left it open"
        if result is None and isinstance(self.adapter, Recoverable):
            try:
                with self.operator.during("idle"):
                    result = self.adapter.recover(deepcopy(trial))
            except Unknown as error:
                why = str(error)
        if result is None:
            raise _unsettled(trial, why)
        return result

    def _approved(self, planner: Planner) -> Trial | None:
        """The next trial, as the operator left it, or None if they skipped it."""
        adapter = self.adapter
        with self.operator.during("idle"):
            observed = dict(adapter.observe())
        planner.log.catch_up()
        context = planner.context({name: observed[name] for name in planner.problem.context if name in observed})
        candidates = adapter.candidates(context) if isinstance(adapter, Finite) else None
        trial = planner.propose(context, candidates, adapter.origin)
        with self.operator.during("idle"):
            setting = self.operator.decide(deepcopy(trial))
        if setting is None:
            _abandon(planner, trial, SKIPPED)
            return None
        if by_name(setting) != trial.parameters:
            _abandon(planner, trial, "edited by the operator")
            return self.current_planner().edited(trial, setting, adapter.origin)
        return trial

    def _fire(self, trial: Trial, proposer: Planner) -> Trial | None:
        """None if someone else ended the trial first, or if the rules have changed and rule it out."""
        planner = self.current_planner()

        def last_check(connection: sa.Connection) -> None:
            self.check_claim(connection)
            known = planner.log.read(connection)
            if running := [number for number in known.open if known.trials[number - 1].state == "running"]:
                raise _unsettled(known.trials[min(running) - 1], "another run has started it")
            if isinstance(self.adapter, Finite):  # recorded shots are on offer as they are, off the steps or not
                return
            previous = last_setting(planner.problem, known.trials, planner.log.last_move(connection))
            if broken := broken_rules(planner.problem, trial.parameters, previous):
                raise _BreaksRules(listing(broken))
            if trial.waveforms != planner.problem.waveform_points(trial.parameters | trial.context):
                raise _BreaksRules("[waveforms] has changed since it was proposed")

        try:
            # The machine is touched only once this is on disk, in the journal and in the database.
            if not planner.log.move(trial, "running", guard=last_check):
                return None
        except _BreaksRules as broken:
            _abandon(planner, trial, f"refused: {broken}")
            if planner is proposer:
                message = f"Trial {trial.id} was not fired: {broken}. Check the campaign file's rules."
                raise ControlboError(message) from None
            warn(f"Trial {trial.id} was not fired, because the campaign file has changed: {broken}.")
            return None
        if file := self.spool and self.spool.leftover(trial):
            warn(f"{file} shows that trial {trial.id} was fired before, so it is recovered and not fired again.")
            return self._record(planner, trial, self._recovered(trial))
        try:
            return self._record(planner, trial, self.adapter.run(deepcopy(trial)))
        except Unknown as error:
            raise _unsettled(trial, str(error)) from error

    def _record(self, planner: Planner, trial: Trial, given: Result | NotFired) -> Trial:
        with self.operator.during("recording"):
            log = planner.log
            result = salvaged_result(
                planner.problem, trial, given.as_result() if isinstance(given, NotFired) else given
            )
            state: State = "completed" if result.failed is None else "failed"
            journal = log.journal if log.keep(trial, state, result) else None
            kept = f"It is kept in {journal.path}" if journal else f"It was {result.failed or dict(result.outcomes)}"
            try:
                ended = planner.settle(trial, state, result)
            except AlreadySettled as error:
                warn(f"Someone settled trial {trial.id} while it ran, so its result was not stored. {error} {kept}.")
                return log.get(trial.id)
            except ControlboError as error:
                then = "The next `run` records it." if journal else "Give it with `tell`."
                raise StoreError(
                    f"The result of trial {trial.id} could not be stored. {error} {kept}. {then}"
                ) from error
            if self.spool:
                self.spool.clear(trial)
            return ended


def _abandon_unfired(planner: Planner) -> None:
    """A proposal that a driver made and never fired may be stale."""
    for trial in planner.log.all():
        if trial.state == "proposed" and trial._driven:
            _abandon(planner, trial, "the run stopped before it was fired")


def _abandon(planner: Planner, trial: Trial, reason: str) -> None:
    planner.log.move(trial, "abandoned", Result(failed=reason))


def _unsettled(trial: Trial, why: str) -> ControlboError:
    return ControlboError(
        f"What became of trial {trial.id} is unknown: {why}. It stays running, and will not be fired again. "
        "Find out, settle it with `controlbo tell` or `controlbo fail`, and run again."
    )

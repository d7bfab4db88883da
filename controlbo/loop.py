"""The one loop that every adapter meets: observe, propose, record, run, record."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from adapters.protocols import Adapter, Finite, NotFired, Recoverable, Unknown
from controlbo.planner import SKIPPED, Planner
from controlbo.safety import broken_rules, last_setting
from controlbo.spool import Spool
from controlbo.stopping import Stop, Stopped
from experiments_db.entries import salvaged_result
from experiments_db.errors import ControlboError, InputError, StoreError, listing, warn
from experiments_db.records import FIRED, Result, Trial

Confirm = Callable[[Trial], Mapping[str, Any] | None]  # gives the setting to fire, or None to skip


@dataclass(frozen=True)
class Driver:
    planner: Planner
    adapter: Adapter
    spool: Spool | None = None
    confirm: Confirm | None = None
    max_failures: int | None = None  # in a row
    stop: Stop = field(default_factory=Stop)

    def drive(self, shots: int) -> Iterator[Trial]:
        """Settles what an earlier run left open, and then fires `shots` more. Gives each trial once it is stored."""
        try:
            yield from self._recover()
            fired = failures = 0
            while fired < shots:
                if (trial := self._approved()) is None:
                    continue
                if (trial := self._fire(trial)) is None:
                    continue
                fired += 1
                yield trial
                failures = failures + 1 if trial.state == "failed" else 0
                if failures == self.max_failures:
                    raise ControlboError(
                        f"The run stopped at {failures} failed shots in a row. The last: {trial.reason}. "
                        "Check the machine, and run again."
                    )
        except Stopped:
            self._abandon_unfired()

    def _recover(self) -> Iterator[Trial]:
        for trial in [trial for trial in self.planner.log.all() if trial.state == "running"]:
            result, why = self.spool.kept(trial) if self.spool else None, "an earlier run left it open"
            if result is None and isinstance(self.adapter, Recoverable):
                try:
                    with self.stop.during("idle"):
                        result = self.adapter.recover(trial)
                except Unknown as error:
                    why = str(error)
            if result is None:
                raise _unsettled(trial, why)
            yield self._record(trial, result)
        self._abandon_unfired()

    def _abandon_unfired(self) -> None:
        """A proposal that a driver made and never fired may be stale."""
        for trial in self.planner.log.all():
            if trial.state == "proposed" and trial._driven:
                self._abandon(trial, "the run stopped before it was fired")

    def _abandon(self, trial: Trial, reason: str) -> None:
        self.planner.log.move(trial.id, "abandoned", Result(failed=reason))

    def _approved(self) -> Trial | None:
        """The next trial, as the operator left it, or None if they skipped it."""
        planner, adapter = self.planner, self.adapter
        with self.stop.during("idle"):
            observed = dict(adapter.observe())
        context = planner.context({name: observed[name] for name in planner.problem.context if name in observed})
        candidates = adapter.candidates(context) if isinstance(adapter, Finite) else None
        trial = planner.propose(context, candidates, driven=True, origin=adapter.origin)
        assert trial
        with self.stop.during("idle"):
            setting = self.confirm(trial) if self.confirm else trial.parameters
        if setting is None:
            self._abandon(trial, SKIPPED)
            return None
        if setting != trial.parameters:
            self._abandon(trial, "edited by the operator")
            return planner.edited(trial, setting, adapter.origin)
        return trial

    def _fire(self, trial: Trial) -> Trial | None:
        """None if someone else ended the trial first."""
        log = self.planner.log
        # Recorded shots are on offer as they are, off the steps or not.
        if not isinstance(self.adapter, Finite) and (
            broken := broken_rules(self.planner.problem, trial.parameters, last_setting(log.all(), FIRED))
        ):
            self._abandon(trial, f"refused: {listing(broken)}")
            raise ControlboError(f"Trial {trial.id} was not fired: {listing(broken)}. Check the campaign file's rules.")
        if self.spool:
            self.spool.clear(trial)
        if not log.move(trial.id, "running"):  # the machine is touched only once this is on disk
            return None
        try:
            return self._record(trial, self.adapter.run(trial))
        except Unknown as error:
            raise _unsettled(trial, str(error)) from error

    def _record(self, trial: Trial, given: Result | NotFired) -> Trial:
        if isinstance(given, NotFired):
            given = Result(failed=f"not fired: {given.reason}")
        with self.stop.during("recording"):
            result = salvaged_result(self.planner.problem, trial, given)
            file = self.spool.keep(trial, result) if self.spool else None
            kept = f"It is kept in {file}" if file else f"It was {result.failed or dict(result.outcomes)}"
            try:
                trial = self.planner.settle(trial.id, "completed" if result.failed is None else "failed", result)
            except StoreError as error:
                then = "The next `run` records it." if file else "Give it with `tell`."
                raise StoreError(
                    f"The result of trial {trial.id} could not be stored. {error} {kept}. {then}"
                ) from error
            except InputError:
                message = (
                    f"Someone settled trial {trial.id} while it ran, so the machine's result was not stored. {kept}."
                )
                warn(message)
                return self.planner.log.get(trial.id)
            if self.spool:
                self.spool.clear(trial)
            return trial


def _unsettled(trial: Trial, why: str) -> ControlboError:
    return ControlboError(
        f"What became of trial {trial.id} is unknown: {why}. It stays running, and will not be fired again. "
        "Find out, settle it with `controlbo tell` or `controlbo fail`, and run again."
    )

"""Works out what a result changes in a trial that has one: it fills gaps, completes cut traces, or replaces a file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from controlbo.engine.planner import AlreadySettled, already_settled
from experiments_db.queries.amending import amend_trial
from experiments_db.queries.shot_traces import unshifted_traces
from experiments_db.queries.trial_table import trial_row
from experiments_db.storage.corrections import Correction
from experiments_db.storage.trials import Change, TrialLog, amended
from experiments_db.vocabulary.columns import NOTE, REASON, TRACE
from experiments_db.vocabulary.errors import listing
from experiments_db.vocabulary.problem import AT_LEAST, Problem
from experiments_db.vocabulary.records import Result, Trace, Trial

TOLD_LATER = "told later"  # the reason of an amendment that only fills gaps
REPLACED_BY = "replaced by "  # starts the reason of an amendment, and the new file's name follows


@dataclass(frozen=True)
class Retelling:
    problem: Problem
    log: TrialLog
    trial: Trial
    result: Result  # checked

    def additions(self) -> list[Change]:
        """Gives what fills the trial's gaps and completes its traces. Raises `AlreadySettled` if they disagree."""
        first, longer = trial_row(self._original), self._longer_traces()
        outdated = self._from_traces() if longer else []
        renewed = self._from_traces_no_more(outdated)
        for name in self._said_names():
            if name in outdated or not (name in self._now or name in first or name in self.result.fired):
                renewed.append(name)
            elif all(_value(self._said, name) != _value(row, name) for row in (self._now, first)):
                raise self._with_advice(already_settled(self.trial, name))
        if other := self.other_traces():
            refusal = AlreadySettled(f"Trial {self.trial.id} already has another trace of {listing(other)}.")
            raise self._with_advice(refusal)
        fresh = [name for name in self.result.traces if name not in self._stored]
        return self._changes(self._new_values(renewed), longer, longer + fresh, TOLD_LATER)

    def replacement(self, reason: str) -> list[Change]:
        """Gives what puts the result in place of the trial's traces, and of all that can only have come with them."""
        corrected = self._corrected()
        new = self._new_values(name for name in (*self._said_names(), *self._of_the_file()) if name not in corrected)
        if self.trial.state != "completed":
            new |= {"state": "completed", REASON: None}
        traces = self.result.traces
        same = [name for name, own in self._stored.items() if name in traces and traces[name].same_as(own)]
        removed, added = ([name for name in names if name not in same] for names in (self._stored, traces))
        return self._changes(new, removed, added, reason)

    def kept(self) -> list[str]:
        """Lists the values that a replacement leaves, since a person may have told them."""
        told = trial_row(replace(self.trial, parameters={}, context={}, note=None, reason=None))
        replaced = {*self._said, *self._of_the_file()} - self._corrected()
        return [name for name in told if name not in replaced and not name.endswith(AT_LEAST)]

    def other_values(self) -> list[str]:
        """Lists the values that the trial has otherwise, apart from those of traces that the result completes."""
        outdated = self._from_traces() if self._longer_traces() else []
        shared = [name for name in self._said_names() if name in self._now and name not in outdated]
        return [name for name in shared if _value(self._said, name) != _value(self._now, name)]

    def other_traces(self) -> list[str]:
        """Lists the signals of which neither trace is the start of the other."""
        pairs = {name: (own, self._stored[name]) for name, own in self.result.traces.items() if name in self._stored}
        return [name for name, (a, b) in pairs.items() if not (a.same_as(b) or _continues(a, b) or _continues(b, a))]

    @cached_property
    def _original(self) -> Trial:
        return self.log.unamended(self.trial.id)

    @cached_property
    def _now(self) -> dict[str, Any]:
        """The trial's row, with those of the result's outcomes that only its stored traces give."""
        row, outcomes = trial_row(self.trial), self.problem.outcomes
        lacking = [
            name for name in self.result.outcomes if name in outcomes and outcomes[name].signal and name not in row
        ]
        if not (lacking and self.trial.state == "completed" and self._stored):
            return row
        blanked = {name for correction in self._corrections for name in correction.new}
        derived = self._row_from(self._stored)
        return row | {
            key: cell for key, cell in derived.items() if key.removesuffix(AT_LEAST) in set(lacking) - blanked
        }

    @cached_property
    def _corrections(self) -> list[Correction]:
        with self.log.reading() as connection:
            return self.log.read(connection).corrections.get(self.trial.id, [])

    @cached_property
    def _said(self) -> dict[str, Any]:
        told = {name: getattr(self.result, name) for name in ("outcomes", "measured", "at_least", "machine", "key")}
        return trial_row(Trial(self.trial.id, dict(self.result.fired), {}, [], {}, **told))

    @cached_property
    def _stored(self) -> dict[str, Trace]:
        with self.log.reading() as connection:
            return unshifted_traces(connection, self.log.campaign, self.trial.id)

    def _said_names(self) -> list[str]:
        names = [name for name in self._said if name not in ("shot", "trial", "state", NOTE)]
        return [name for name in names if not name.endswith(AT_LEAST)]

    def _corrected(self) -> set[str]:
        """Lists the values that a person has corrected, and that the result gives as they were before."""
        return {
            name
            for correction in self._corrections
            if not correction.reason.startswith((TOLD_LATER, REPLACED_BY))
            for name in self._said_names()
            if name in correction.new and correction.new[name] == self._now.get(name)
            if correction.old.get(name) == self._said[name]
        }

    def _longer_traces(self) -> list[str]:
        traces = self.result.traces
        return [name for name in traces if name in self._stored and _continues(traces[name], self._stored[name])]

    def _row_from(self, traces: Mapping[str, Trace]) -> dict[str, Any]:
        from controlbo.engine.shot_files import result_of_traces

        return Retelling(self.problem, self.log, self.trial, result_of_traces(traces, self.problem))._said

    def _from_traces(self) -> list[str]:
        """Lists the trial's values that are what its stored traces give."""
        given = self._row_from(self._stored) if self._stored else {}
        names = [name for name in given if name not in ("shot", "trial", "state") and not name.endswith(AT_LEAST)]
        return [name for name in names if _value(given, name) == _value(self._now, name)]

    def _from_traces_no_more(self, names: list[str]) -> list[str]:
        """Lists those that the whole traces do not give, as a signal that was constant only until the cut."""
        whole = self._row_from({**self._stored, **self.result.traces}) if names else {}
        return [name for name in names if name not in whole]

    def _of_the_file(self) -> list[str]:
        """Lists the trial's values that no person has told: those of its traces, and undeclared ones."""
        return [*self._from_traces(), *(name for name in self.trial.outcomes if name not in self.problem.names)]

    def _new_values(self, names: Iterable[str]) -> dict[str, Any]:
        """Gives what changes if these names take the result's values, or else none."""
        new = {}
        for name in names:
            (value, bound), (old_value, old_bound) = _value(self._said, name), _value(self._now, name)
            if value != old_value:
                new[name] = value
            if bound != old_bound:
                new[name + AT_LEAST] = bound
        return new

    def _changes(self, new: dict[str, Any], removed: list[str], added: list[str], reason: str) -> list[Change]:
        changes, traces = [], {name: self.result.traces[name] for name in added}
        if new or (added and not removed):
            values = {"shot": self.trial.id, "old": {name: self._now.get(name) for name in new}, "new": new}
            change = amend_trial(self.log, self.problem, values | {"reason": reason})
            changes.append(change if removed else Change(change.entry, traces))
        if removed:  # the store adds the old traces, which the journal has already
            sizes = {name: f"{len(trace.time):,} samples" for name, trace in traces.items()}
            after = {TRACE + name: sizes.get(name) for name in removed}
            change = amended(self._original, dict.fromkeys(after), after, reason, traces)
            changes.append(Change(change.entry | {"replaces": removed}, traces))
        return changes

    def _with_advice(self, refusal: Exception) -> Exception:
        if self.result.traces:
            refusal.args = (f"{refusal} If this file is the right one, tell it with `replace=True`.",)
        return refusal


def _value(row: Mapping[str, Any], name: str) -> tuple[Any, bool]:
    """Gives a value, and whether it is a lower bound."""
    return row.get(name), bool(row.get(name + AT_LEAST))


def _continues(long: Trace, cut: Trace) -> bool:
    """Says whether a trace goes on from another, whose last sample may itself be cut in the middle of a number."""
    whole = slice(max(len(cut.time) - 1, 1))
    start, cut_start = (Trace(trace.time[whole], trace.values[whole]) for trace in (long, cut))
    return len(long.time) > len(cut.time) and start.same_as(cut_start)

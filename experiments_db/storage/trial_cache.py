"""Reads a campaign's trials with their amendments, and rereads only those that can have changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from experiments_db.storage.schema import amendments, datasets, from_json, shots, trials
from experiments_db.vocabulary.columns import EXCLUDED, LABELS, REASON
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, Problem
from experiments_db.vocabulary.records import OPEN, Chooser, Trial

MAX_WATCHED = 10_000  # well under SQLite's limit on the variables of a statement
OF_CAMPAIGN = datasets.c.name == sa.bindparam("campaign")
ROWS = (
    sa.select(shots.c.number, *trials.c["shot_id", "state", "driven", "proposal", "result", "changed_at"])
    .select_from(trials.join(shots).join(datasets))
    .where(OF_CAMPAIGN)
)
_FROM_NUMBER = (
    ROWS.add_columns(sa.select(sa.func.count()).select_from(amendments).scalar_subquery().label("amendments"))
    .where(shots.c.number >= sa.bindparam("first"))
    .order_by(shots.c.number)
)
_WITH_NUMBERS = ROWS.where(shots.c.number.in_(sa.bindparam("numbers", expanding=True)))
_AMENDMENTS = (
    sa.select(shots.c.number, amendments.c.new)
    .select_from(amendments.join(shots).join(datasets))
    .where(OF_CAMPAIGN)
    .order_by(amendments.c.id)
)

Version = tuple[int, datetime]  # a trial's shot id, and when its row last changed


@dataclass(frozen=True)
class TrialCache:
    """The trials at one moment. It is replaced and never changed, so threads can share it."""

    trials: list[Trial] = field(default_factory=list)
    versions: list[Version] = field(default_factory=list)
    open: frozenset[int] = frozenset()
    last_changed: int = 0  # the number of the trial that changed last
    amendments: int = 0  # in the whole database

    def refreshed(self, connection: sa.Connection, campaign: str, problem: Problem) -> "TrialCache":
        """A finished trial changes only by amendment, or if the database is swapped. Then all are read anew."""
        last = len(self.trials)
        rows = list(connection.execute(_FROM_NUMBER, {"campaign": campaign, "first": last}))
        count = rows[0].amendments if rows else 0
        watched = sorted((self.open | {self.last_changed}) - {0, last})
        if last and (not rows or count != self.amendments or len(watched) > MAX_WATCHED):
            return TrialCache().refreshed(connection, campaign, problem)
        if watched:
            rows = [*connection.execute(_WITH_NUMBERS, {"campaign": campaign, "numbers": watched}), *rows]
        rows = [
            row
            for row in rows
            if row.number > last
            or (row.shot_id, row.changed_at) != self.versions[row.number - 1]
            or (row.number in self.open and row.state != self.trials[row.number - 1].state)  # a clock may be coarse
        ]
        if any(row.number <= last and row.number not in self.open for row in rows):
            return TrialCache().refreshed(connection, campaign, problem)
        if not rows:
            return self
        known, versions = list(self.trials), list(self.versions)
        for row in rows:
            place = slice(row.number - 1, row.number)  # replaces a trial, or adds the next
            known[place], versions[place] = [as_trial(row)], [(row.shot_id, row.changed_at)]
        fresh = {row.number for row in rows}
        if count and min(fresh) <= (last or 1):  # an open trial may have been given a note
            for number, new in connection.execute(_AMENDMENTS, {"campaign": campaign}):
                if number in fresh:
                    known[number - 1] = _amended(known[number - 1], from_json(new), problem)
        stepped = [(name, one) for name, one in problem.parameters.items() if one.step]
        for row in rows:  # an earlier release, or earlier bounds, may have stored 5.0 for 5
            setting = known[row.number - 1].parameters
            setting |= {name: one.spelled(setting[name]) for name, one in stepped if name in setting}
            if (trial := known[row.number - 1]).waveforms and trial.proposed:
                known[row.number - 1] = replace(trial, waveforms=_as_fired(trial, problem))
        still_open = frozenset(n for n in (*self.open, *(row.number for row in rows)) if known[n - 1].state in OPEN)
        return TrialCache(known, versions, still_open, max(rows, key=lambda row: row.changed_at).number, count)


def proposed_at(connection: sa.Connection, campaign: str, number: int) -> datetime | None:
    """Gives when a trial was made, or None if there is no such trial."""
    query = ROWS.with_only_columns(trials.c.created_at).where(shots.c.number == number)
    return connection.execute(query, {"campaign": campaign}).scalar()


def as_trial(row: sa.Row[Any]) -> Trial:
    proposal, result = from_json(row.proposal), from_json(row.result)
    chooser = proposal.pop("chooser", None) or _chooser_by_note(proposal["prediction"])
    backdated = chooser == "person" and not row.driven and "when" in result
    if fired := result.pop("fired", None):
        proposal |= {"proposed": proposal["parameters"], "parameters": proposal["parameters"] | fired}
        chooser = "person"
    when = None if row.state == "proposed" else row.changed_at
    if stated := result.pop("when", None):
        when = datetime.fromisoformat(stated)
    return Trial(
        row.number,
        state=row.state,
        when=when,
        _driven=row.driven,
        _chooser=chooser,
        _backdated=backdated,
        **proposal,
        **result,
    )


def _chooser_by_note(prediction: Mapping[str, Any]) -> Chooser:
    """Of a trial that was stored without one."""
    note = prediction.get("note")
    if note == "Added by hand." or "edited_from" in prediction:
        return "person"
    if note in ("This measures the working point.", "This repeats the best recorded shot that was safe."):
        return "working point"
    return "search"


def _as_fired(trial: Trial, problem: Problem) -> dict[str, Any]:
    """The waveforms of a setting that a person fired in place of the proposal, if today's file can tell."""
    try:
        return problem.waveform_points(trial.parameters | trial.context)
    except (InputError, KeyError):
        return {}


def _amended(trial: Trial, new: Mapping[str, Any], problem: Problem) -> Trial:
    """`new` is by column of the history. A blanked input keeps its value, which is still the best guess there is."""
    for name, value in new.items():
        change: dict[str, Any] = {}
        if name in ("state", REASON):
            change["state" if name == "state" else "reason"] = value
        elif name in LABELS:
            change[LABELS[name]] = value
        elif name.endswith(AT_LEAST):
            outcome = name.removesuffix(AT_LEAST)
            change["at_least"] = sorted({*trial.at_least, outcome} - (set() if value else {outcome}))
        elif name in trial.parameters or name in trial.context or name in problem.inputs:
            part = "parameters" if name in trial.parameters or name in problem.parameters else "context"
            change[part] = getattr(trial, part) | ({} if value is None else {name: value})
            if part == "parameters":
                change["_chooser"] = "person"
        elif name != EXCLUDED:
            part = "measured" if name.endswith(MEASURED) else "outcomes"
            values = getattr(trial, part) | {name.removesuffix(MEASURED): value}
            change[part] = {key: cell for key, cell in values.items() if cell is not None}
        trial = replace(trial, **change)
    return trial

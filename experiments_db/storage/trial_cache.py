"""Reads a campaign's trials with their amendments, and rereads only those that can have changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from experiments_db.storage.corrections import Correction, declared_files, is_trace, read_corrections
from experiments_db.storage.schema import amendments, datasets, from_json, shots, trials
from experiments_db.vocabulary.cells import from_stored
from experiments_db.vocabulary.columns import EXCLUDED, LABELS, REASON, key_text
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.headers import match_headers
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, RECORDED, SEM, Problem
from experiments_db.vocabulary.records import OPEN, Chooser, Intervention, Trial, replanned
from experiments_db.vocabulary.renaming import Renaming, headers_in, split_suffix
from experiments_db.vocabulary.tables import as_number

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
_DATASET_ID = sa.select(datasets.c.id).where(OF_CAMPAIGN)

Version = tuple[int, datetime]  # a trial's shot id, and when its row last changed


@dataclass(frozen=True)
class TrialCache:
    """The trials at one moment. It is replaced and never changed, so threads can share it."""

    trials: list[Trial] = field(default_factory=list)
    versions: list[Version] = field(default_factory=list)
    open: frozenset[int] = frozenset()
    last_changed: int = 0  # the number of the trial that changed last
    amendments: int = 0  # in the whole database
    corrections: Mapping[int, list[Correction]] = field(default_factory=dict)  # by trial, under today's names
    renaming: Renaming | None = None  # None until there is a trial

    @cached_property
    def labelled(self) -> dict[int | str, list[Trial]]:
        """The fired trials by the machine's shot number, and by key."""
        found: dict[int | str, list[Trial]] = {}
        for trial in self.trials:
            for label in (trial.machine, trial.key):
                if label is not None and trial.fired:
                    found.setdefault(label, []).append(trial)
        return found

    def last_told(self) -> dict[int, datetime]:
        """Gives when each trial last got a result, a file or a correction."""
        told = {number: changed_at for number, (_, changed_at) in enumerate(self.versions, 1)}
        for number, corrections in self.corrections.items():
            told[number] = max(told[number], *(one.when for one in corrections))
        return told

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
        made, renaming = list[Correction](), self.renaming
        if renaming is None:
            own = shots.c.dataset_id == connection.scalar(_DATASET_ID, {"campaign": campaign})
            made = read_corrections(connection, own)
            renaming = _renaming(problem, declared_files(connection, own), made)
        known, versions, corrections = list(self.trials), list(self.versions), dict(self.corrections)
        by_shot: dict[int, list[Correction]] = {}
        for correction in made:
            by_shot.setdefault(correction.shot_id, []).append(correction)
        for row in rows:
            trial = as_trial(row, problem, renaming)
            if row.shot_id in by_shot:
                corrections[row.number] = [_renamed(one, trial, problem, renaming) for one in by_shot[row.shot_id]]
            for correction in corrections.get(row.number, ()):
                trial = _amended(trial, correction.new, problem)
            place = slice(row.number - 1, row.number)  # replaces a trial, or adds the next
            known[place], versions[place] = [trial], [(row.shot_id, row.changed_at)]
        stepped = [(name, one) for name, one in problem.parameters.items() if one.step]
        for row in rows:  # an earlier release, or earlier bounds, may have stored 5.0 for 5
            setting = known[row.number - 1].parameters
            if known[row.number - 1].proposed:  # what was fired in its place may have fewer parameters
                for name in setting.keys() - problem.conditions.present(setting).keys():
                    del setting[name]
            setting |= {name: one.spelled(setting[name]) for name, one in stepped if name in setting}
            if (trial := known[row.number - 1]).waveforms and trial.proposed and trial._chooser == "person":
                known[row.number - 1] = replace(trial, waveforms=_as_fired(trial, problem))
        still_open = frozenset(n for n in (*self.open, *(row.number for row in rows)) if known[n - 1].state in OPEN)
        last_changed = max(rows, key=lambda row: row.changed_at).number
        return TrialCache(known, versions, still_open, last_changed, count, corrections, renaming)


def proposed_at(connection: sa.Connection, campaign: str, number: int) -> datetime | None:
    """Gives when a trial was made, or None if there is no such trial."""
    query = ROWS.with_only_columns(trials.c.created_at).where(shots.c.number == number)
    return connection.execute(query, {"campaign": campaign}).scalar()


def _renaming(problem: Problem, files: Sequence[Mapping[str, Any]], corrections: Sequence[Correction]) -> Renaming:
    earlier: dict[str, str] = {}
    for headers in (*map(headers_in, files), *(correction.headers for correction in corrections)):
        earlier |= {name: header for name, header in headers.items() if header != name}
    return Renaming(problem, earlier)


def _renamed(correction: Correction, trial: Trial, problem: Problem, renaming: Renaming) -> Correction:
    """Gives a correction under today's names, but for those that the trial has kept."""
    kept = trial.parameters | trial.context | trial.outcomes
    names = {key: renaming(key) for key in correction.new if split_suffix(key)[0] not in kept}
    old, new = ({names.get(key, key): cell for key, cell in own.items()} for own in (correction.old, correction.new))
    return correction._replace(old=old, new={key: from_stored(problem, key, cell) for key, cell in new.items()})


def as_trial(row: sa.Row[Any], problem: Problem, renaming: Renaming) -> Trial:
    """Gives a stored trial under today's names, without its amendments."""
    proposal, result = from_json(row.proposal), from_json(row.result)
    result = _labels_among(result.get("outcomes", {}), problem) | result
    names = renaming.among([*proposal["parameters"], *proposal["context"], *result.get("outcomes", {})])
    for record, part in ((proposal, "parameters"), (proposal, "context"), (result, "outcomes")):
        record[part] = {names.get(name, name): value for name, value in record.get(part, {}).items()}
    values = {name: from_stored(problem, name, cell) for name, cell in result["outcomes"].items()}
    result["sem"] = {of: values.pop(of + SEM) for of in problem.outcomes if of + SEM in values}
    result["outcomes"] = {name: value for name, value in values.items() if value is not None}
    result |= {part: renaming.applied(result.get(part, {})) for part in ("measured", "fired")}
    result["at_least"] = [names.get(name, name) for name in result.get("at_least", ())]
    proposal["wanted"] = list(map(renaming, proposal["wanted"]))
    chooser = proposal.pop("chooser", None) or _chooser_by_note(proposal["prediction"])
    backdated = chooser == "person" and not row.driven and "when" in result
    for one in result.get("interventions", ()):
        one |= {"parameters": renaming.applied(one["parameters"])} if "parameters" in one else {}
    if waveforms := replanned(result.get("interventions", ()), "waveforms"):
        proposal |= {"_first_waveforms": proposal["waveforms"], "waveforms": waveforms}
    fired = result.pop("fired", {})
    if other := replanned(result.get("interventions", ())) | fired:
        proposal |= {"proposed": proposal["parameters"], "parameters": proposal["parameters"] | other}
        chooser = "person" if fired else chooser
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


def _labels_among(outcomes: Mapping[str, Any], problem: Problem) -> dict[str, Any]:
    """Finds the shot's number and key in a machine's reply, under the headers that its log has for them."""
    extras = {name.removesuffix(RECORDED): value for name, value in outcomes.items() if name not in problem.outcomes}
    if not extras:
        return {}
    shot, key = problem.recorded.shot, problem.recorded.key
    cells = {name: extras[header] for name, header in match_headers(filter(None, (shot, key)), list(extras)).items()}
    number = as_number(cells.get(shot))
    machine = int(number) if number.is_integer() and 0 <= number < 2**53 else None
    return {"machine": machine, "key": key_text(cells.get(key or "")) or None}


def _chooser_by_note(prediction: Mapping[str, Any]) -> Chooser:
    """Of a trial that was stored without one."""
    note = prediction.get("note")
    if note == "Added by hand." or "edited_from" in prediction:
        return "person"
    if note in ("This measures the working point.", "This repeats the best recorded shot that was safe."):
        return "working point"
    return "search"


def _as_fired(trial: Trial, problem: Problem) -> dict[str, Any]:
    """The waveforms of a setting that was fired in place of the proposal, if today's file can tell."""
    try:
        return problem.waveform_points(trial.parameters | trial.context)
    except (InputError, KeyError):
        return {}


def _without_doubt(intervention: Intervention, name: str) -> Intervention:
    """An unanswered plan has no say in a parameter that a person has since corrected."""
    if intervention["taken"] is not None or "parameters" not in intervention:
        return intervention
    return {**intervention, "parameters": {key: x for key, x in intervention["parameters"].items() if key != name}}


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
                change["interventions"] = [_without_doubt(one, name) for one in trial.interventions]
        elif name != EXCLUDED and (name in trial.outcomes or not is_trace(name, problem)):
            bare, suffix = split_suffix(name)
            part = {MEASURED: "measured", SEM: "sem"}.get(suffix, "outcomes")
            values = getattr(trial, part) | {bare: value}
            change[part] = {key: cell for key, cell in values.items() if cell is not None}
        trial = replace(trial, **change)
    return trial

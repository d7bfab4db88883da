"""The round trip of a batch: out as a sheet, and back as results, all or none."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from controlbo.engine.planner import AlreadySettled
from controlbo.engine.recording import Recorder
from controlbo.engine.sheets.layout import TRIAL, Row, Sheet, sheet_rows
from controlbo.engine.sheets.own_rows import OwnRow, added_before, known_rows, origin_of
from controlbo.engine.sheets.stamps import Stamp, checked_stamp, stamp_text
from controlbo.engine.sheets.writing import PREDICTED, SHEETS, STAMP, sheet_columns
from controlbo.files import write_whole
from experiments_db.importing.readers.chunks import Chunk
from experiments_db.importing.sources import naming
from experiments_db.storage.trials import Change
from experiments_db.vocabulary import numerals
from experiments_db.vocabulary.columns import KEY, MACHINE, key_text
from experiments_db.vocabulary.entries import (
    checked_failure,
    checked_machine,
    checked_result,
    checked_text,
    with_errors,
)
from experiments_db.vocabulary.errors import ControlboError, ControlboWarning, InputError, listing, warn
from experiments_db.vocabulary.problem import MEASURED, RESERVED
from experiments_db.vocabulary.records import OPEN, Result, State, Trial

_ENDINGS: dict[State, re.Pattern[str]] = {
    "failed": re.compile(r"(fail(ed|ure)?|not fired)\b.*", re.IGNORECASE | re.DOTALL),
    "abandoned": re.compile(r"(skip(ped)?|abandon(ed)?|cancell?ed|not run)\b.*", re.IGNORECASE | re.DOTALL),
}


def sheet_target(recorder: Recorder, path: str | Path) -> Path:
    """Where a sheet may go. It replaces only a sheet that holds nothing which the campaign lacks."""
    target = Path(path)
    if target.suffix.lower() not in SHEETS:
        raise InputError(f"{path}: end the sheet's name in .xlsx or .csv.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: its folder does not exist.")
    if target.exists():
        try:
            with warnings.catch_warnings(action="ignore", category=ControlboWarning):
                reading = _reading(recorder, sheet_rows(target, recorder.planner.problem), partial=True)
                untold = bool(reading.plan(recorder.planner.log.all()) or reading.remarks)
        except InputError:
            untold = True
        if untold:
            raise InputError(
                f"{path} exists, and may hold results that were never told. Give it to `tell_many`, or name "
                "another file."
            )
    return target


def write_sheet(recorder: Recorder, trials: Sequence[Trial], target: Path) -> None:
    planner = recorder.planner
    stamp = stamp_text(planner.log, trials)
    try:
        write_whole(target, SHEETS[target.suffix.lower()](planner.problem, trials, planner.log.campaign, stamp))
    except InputError as error:  # which would promise that nothing changed
        raise ControlboError(
            f"{error} The trials are stored, and the same `ask` without `new=True` gives them."
        ) from None


def sheet_table(recorder: Recorder, trials: Sequence[Trial]) -> pd.DataFrame:
    """Gives the sheet as a DataFrame, whose outcomes are columns of NaN."""
    problem = recorder.planner.problem
    table = pd.DataFrame(sheet_columns(problem, trials, stamp_text(recorder.planner.log, trials)))
    numbers = [name for name in table.columns if name in problem.outcomes or name.endswith(PREDICTED)]
    return table.astype(dict.fromkeys(numbers, float))


def tell_sheet(recorder: Recorder, table: str | Path | pd.DataFrame, partial: bool) -> list[Trial]:
    """Gives the trials that changed."""
    name = "The table" if isinstance(table, pd.DataFrame) else str(table)
    chunks = sheet_rows(table, recorder.planner.problem)
    with naming(name):
        reading = _reading(recorder, chunks, partial)
        changes = recorder.commit(reading.plan)
    for remark in reading.remarks:
        warn(f"{name}: {remark}")
    numbers = sorted({change.entry["trial"] for change in changes})
    recorder.warn_about(numbers)
    return [recorder.planner.log.get(number) for number in numbers]


def _reading(recorder: Recorder, chunks: Sequence[Chunk], partial: bool) -> "_Reading":
    with recorder.planner.log.reading() as connection:
        renaming = recorder.planner.log.renaming(connection)
    return _Reading(recorder, Sheet(chunks, recorder.planner.problem, renaming), partial)


@dataclass
class _Reading:
    recorder: Recorder
    sheet: Sheet
    partial: bool
    remarks: list[str] = field(default_factory=list)  # on what was left out or assumed

    def plan(self, trials: Sequence[Trial]) -> list[Change]:
        """Gives the changes in the order of the rows, which is taken for that of the shots."""
        sheet, self.remarks = self.sheet, []
        stamps = self._stamps()
        asked, own = self._sorted_rows(trials)
        for number, row in asked.items():
            for name, value in trials[number - 1].parameters.items():
                sheet.learn_mark(row, name, value)
        batch = [trials[number - 1] for number in asked]
        changes = {row: self._of_trial(row, trials[number - 1], batch) for number, row in asked.items()}
        changes |= self._of_own_rows(self._each_once(own, asked.values()), trials, list(asked), stamps)
        return [change for row in sheet.rows for change in changes.get(row, ())]

    def _each_once(self, own: list[Row], asked: Iterable[Row]) -> list[Row]:
        """Leaves out a row of one's own that was pasted twice. Rows with one label that differ are refused."""
        seen = {self._label(row): row for row in asked}
        rows = []
        for row in own:
            if (label := self._label(row)) is None or (first := seen.setdefault(label, row)) is row:
                rows.append(row)
            elif first.cells != row.cells:
                with self.sheet.at(row, label[0]):
                    raise InputError(f"{first.place} is {label[1]} too. Give each shot a label of its own.")
        return rows

    def _label(self, row: Row) -> tuple[Any, ...] | None:
        """Gives what identifies a row's shot: its key, or else the machine's number with the setting."""
        sheet = self.sheet
        if key := key_text(sheet.get(row, KEY)):
            return KEY, key
        if number := key_text(sheet.get(row, MACHINE)):
            return (
                MACHINE,
                f"shot {number}",
                *(sheet.get(row, name) for name in self.recorder.planner.problem.parameters),
            )
        return None

    def _stamps(self) -> set[Stamp]:
        """Gives the batches that the sheet holds. A row of one's own may be copied from anywhere, so trials decide."""
        sheet = self.sheet
        stamped = [row for row in sheet.rows if sheet.get(row, STAMP) is not None]
        numbered = [row for row in stamped if sheet.get(row, TRIAL) is not None]
        stamps = set()
        for cell, row in {sheet.get(row, STAMP): row for row in reversed(numbered or stamped)}.items():
            with sheet.at(row, STAMP):
                stamps.add(checked_stamp(self.recorder.planner.log, cell))
        return stamps

    def _of_own_rows(
        self, rows: list[Row], trials: Sequence[Trial], asked: list[int], stamps: set[Stamp]
    ) -> dict[Row, list[Change]]:
        """Rows without a number are known by their key, or else by their sheet and their setting."""
        if not rows:
            return {}
        added = added_before(trials, asked, stamps)
        keyed = {trial.key: trial for trial in trials if trial.key}
        new = [self._own_trial(row) for row in rows]
        own = [
            OwnRow(trial.parameters, self._outcomes(row)[0], key_text(self.sheet.get(row, KEY)))
            for row, trial in zip(rows, new, strict=True)
        ]
        known = known_rows(own, added, keyed, self.recorder.planner.log.unamended)
        found = {trial.id for trial in known.values()}
        lost = [trial for trial in added if trial.id not in found] if asked else []
        changes: dict[Row, list[Change]] = {}
        number = len(trials)
        for place, row in enumerate(rows):
            if trial := known.get(place) or self._take_rounded(row, lost):
                changes[row] = self._of_trial(row, trial, [])
                continue
            state, result = self._result(row, new[place], {})
            if trial := self.recorder.same_shot(new[place], result):
                lost = [other for other in lost if other.id != trial.id]
                changes[row] = self._of_trial(row, trial, [])
            elif state not in OPEN and state != "abandoned":
                number += 1
                trial = replace(new[place], id=number, prediction=new[place].prediction | origin_of(asked, stamps))
                changes[row] = self.recorder.addition(trial, state, result)
            else:
                self.remarks.append(f"{row.place} has neither a trial nor a result, and was left out.")
        if lost and number > len(trials):
            raise InputError(
                f"trial {listing(trial.id for trial in lost)} came from a row without a number that is no longer in "
                "the sheet, and a new row has come. If that is the same experiment, `amend` its setting. If not, "
                "`add` the new one."
            )
        return changes

    def _own_trial(self, row: Row) -> Trial:
        inputs = self._inputs(row, {})
        lacking = next((name for name in self.recorder.planner.problem.inputs if name not in inputs), None)
        with self.sheet.at(row, lacking):
            return self.recorder.own_trial(inputs)

    def _take_rounded(self, row: Row, lost: list[Trial]) -> Trial | None:
        """Takes from `lost` the trial whose setting the row has to the digits given, as after saving it as CSV."""
        for place, trial in enumerate(lost):
            same_key = trial.key is None or self.sheet.get(row, KEY) is None
            if same_key and trial.parameters.items() <= self._inputs(row, trial.parameters).items():
                return lost.pop(place)
        return None

    def _sorted_rows(self, trials: Sequence[Trial]) -> tuple[dict[int, Row], list[Row]]:
        """The rows of trials by number, and the rows of one's own."""
        sheet, problem, asked, own = self.sheet, self.recorder.planner.problem, dict[int, Row](), []
        if not any(name in sheet.headers for name in problem.outcomes):
            raise InputError(f"it has no column for {listing(problem.wanted)}.")
        for row in sheet.rows:
            cell = sheet.get(row, TRIAL)
            number = cell
            if isinstance(cell, str):
                number = next((n for mark in ".," if (n := numerals.number(cell, mark)) is not None), cell)
            if not any(sheet.get(row, name) is not None for name in problem.names) and isinstance(number, str | None):
                self.remarks += [f"{row.place} is no experiment, and was left out."] * bool(cell or sheet.note(row))
            elif cell is None:
                own.append(row)
            else:
                with sheet.at(row, TRIAL):
                    if isinstance(number, bool) or number not in range(1, len(trials) + 1):
                        raise InputError(
                            f"there is no trial {cell!r:.24}. For an experiment of your own, leave it empty."
                        )
                    if (first := asked.setdefault(int(number), row)).cells != row.cells:
                        raise InputError(
                            f"{first.place} is trial {int(number)} too. For a repeat, leave the trial empty."
                        )
        return asked, own

    def _of_trial(self, row: Row, trial: Trial, batch: Sequence[Trial]) -> list[Change]:
        sheet, problem = self.sheet, self.recorder.planner.problem
        inputs = self._inputs(row, trial.parameters | trial.context)
        setting = {name: value for name, value in inputs.items() if name in problem.parameters}
        changed = [name for name, value in setting.items() if value != trial.parameters.get(name)]
        state, result = self._result(row, trial, inputs)
        twins = [other.id for other in batch if changed and other.parameters == setting]
        if twins and sum(self._moved(other, batch) for other in sheet.rows) > 1:
            with sheet.at(row, TRIAL):
                raise InputError(
                    f"trial {trial.id} has the setting of trial {twins[0]}, and other rows are mixed up too. Were only "
                    "some columns sorted? If this is right, record it with `tell(fired=...)`."
                )
        if state in OPEN:
            if changed and trial.state in OPEN and not trial.interventions:
                self.remarks.append(f"{row.place} has another {listing(changed)}, which counts once it has a result.")
            return self.recorder.note(trial, result.note)
        as_fired = problem.conditions.present(trial.parameters | setting)
        blank = [name for name in as_fired if name in sheet.headers and name not in inputs]
        if blank and trial.state in OPEN and state != "abandoned":
            self.remarks.append(f"{row.place} has no {listing(blank)}, which is taken to be as it was proposed.")
        try:
            return self.recorder.changes(trial, state, result)
        except InputError as refusal:
            with sheet.at(row, refusal.differing if isinstance(refusal, AlreadySettled) else None):
                raise

    def _moved(self, row: Row, batch: Sequence[Trial]) -> bool:
        """Whether a row has the whole setting of a trial, and the number of one with another."""
        problem, cell = self.recorder.planner.problem, key_text(self.sheet.get(row, TRIAL))
        if (own := next((trial for trial in batch if str(trial.id) == cell), None)) is None:
            return False
        setting = {name: value for name, value in self._inputs(row, {}).items() if name in problem.parameters}
        return setting != own.parameters and any(setting == trial.parameters for trial in batch)

    def _inputs(self, row: Row, proposed: dict[str, Any]) -> dict[str, Any]:
        """The parameters and contexts that the row gives. One that is only rounded is the proposed one."""
        values = {}
        for name, variable in self.recorder.planner.problem.inputs.items():
            if self.sheet.get(row, name) is not None:
                with self.sheet.at(row, name):
                    value = self.sheet.input(row, name, proposed.get(name))
                    if variable.numeric and value != proposed.get(name) and variable.far_outside(value):
                        raise InputError(
                            "{:g} is far outside {:g} to {:g}. ".format(value, *variable.bounds)
                            + "If it is right, widen the bounds in the campaign file."
                        )
                values[name] = value
        return values

    def _outcomes(self, row: Row) -> tuple[dict[str, Any], list[str], dict[State, str]]:
        """Gives a row's numbers, which of them are lower bounds, and its words such as "failed"."""
        sheet, problem = self.sheet, self.recorder.planner.problem
        outcomes, bounds, words = dict[str, Any](), [], dict[State, str]()
        for name in problem.outcomes:
            if name in problem.computed or (cell := sheet.get(row, name)) is None:
                continue
            if ending := next((state for state, word in _ENDINGS.items() if word.fullmatch(str(cell))), None):
                words[ending] = cell
                continue
            with sheet.at(row, name):
                reading, error = sheet.result(row, name)
            outcomes |= with_errors({name: reading.value}, {name: error})
            bounds += [name] * reading.at_least
        return outcomes, bounds, words

    def _result(self, row: Row, trial: Trial, inputs: dict[str, Any]) -> tuple[State, Result]:
        """The state is "proposed" for a row that is not filled in."""
        sheet, problem = self.sheet, self.recorder.planner.problem
        outcomes, bounds, words = self._outcomes(row)
        measured = {name: value for name, value in inputs.items() if value != trial.context.get(name, value)}
        for name in problem.inputs:
            if sheet.get(row, name + MEASURED) is not None:
                with sheet.at(row, name + MEASURED):
                    measured[name] = sheet.input(row, name + MEASURED)
        with sheet.at(row, MACHINE):
            machine = checked_machine(sheet.get(row, MACHINE))
        withdrawn = [
            name for name, one in problem.inputs.items() if one.choices and inputs.get(name) not in one.choices
        ]
        fired = {name: value for name, value in inputs.items() if name in problem.parameters}
        fired = {
            name: value for name, value in fired.items() if name not in withdrawn or value != trial.parameters.get(name)
        }
        if trial.interventions:  # a sheet that was written before a replan still has the proposal
            fired = {name: value for name, value in fired.items() if value != (trial.proposed or {}).get(name)}
        key, note = checked_text("key", key_text(sheet.get(row, KEY))), checked_text("note", sheet.note(row))
        result = Result(outcomes, measured, bounds, fired=fired, machine=machine, key=key, note=note)
        required = problem.required(trial.wanted)
        goals = set(problem.readings(problem.goals)) & set(required) or set(required)
        if words and not outcomes.keys() & goals:
            state: State = "failed" if "failed" in words or outcomes else "abandoned"
            with sheet.at(row, None):
                return state, checked_failure(
                    problem, trial, replace(result, failed=words.get(state) or words["abandoned"])
                )
        if not outcomes:
            return "proposed", result
        if (
            not outcomes.keys() <= with_errors(trial.outcomes, trial.sem).keys()
        ):  # a row that was told before has had its warnings
            with sheet.at(row, next((name for name in required if name not in outcomes), None)):
                if not self.partial and trial.state in OPEN and (lacking := set(required) - outcomes.keys()):
                    raise InputError(f"{listing(sorted(lacking))} has no value. Fill it in, or use `partial=True`.")
                result = checked_result(problem, trial, result, self.partial)
        extras = {f"{name}.recorded" if name in RESERVED else name: cell for name, cell in sheet.extras(row).items()}
        if stale := [name for name, cell in extras.items() if trial.outcomes.get(name, cell) != cell]:
            self.remarks.append(f"{row.place} has another {listing(stale)} than was stored. `amend` corrects that.")
        extras = {name: cell for name, cell in extras.items() if name not in trial.outcomes}
        return "completed", replace(result, outcomes={**result.outcomes, **extras})

"""Keeps stored values comparable with the campaign file, when that restates a unit or renames a critical outcome.

A limit that goes from 0.05 W to 50 mW would otherwise make every recorded violation vanish.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
import sqlalchemy as sa

from controlbo.engine.gatekeeper import Gatekeeper
from controlbo.engine.moving import moved
from experiments_db.queries.amending import amend_imported, amend_trial
from experiments_db.queries.history import History
from experiments_db.queries.identity import equal
from experiments_db.storage.events import CONVERTED, DECLARED, events, latest_moves, store_event
from experiments_db.storage.schema import now
from experiments_db.storage.trials import Change, event
from experiments_db.vocabulary.columns import CONVERTED_FROM, Columns, gaps
from experiments_db.vocabulary.entries import checked_number, require_known
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.headers import fold
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, SEM, Problem
from experiments_db.vocabulary.records import OPEN
from experiments_db.vocabulary.renaming import Renaming, headers_in
from experiments_db.vocabulary.tables import as_number

TABLES = ("parameters", "context", "outcomes")


@dataclass(frozen=True)
class _Declaration:
    """A campaign file that values were stored under."""

    file: Mapping[str, Any]
    last_used: datetime
    last_trial: int  # 0 for an import
    renaming: Renaming

    def units(self) -> dict[str, str]:
        """Gives the unit of each name, under what it is called today."""
        declared = {name: one for table in TABLES for name, one in self.file.get(table, {}).items()}
        return self.renaming.applied(
            {name: one.get("unit") or "s" * ("event" in one) for name, one in declared.items()}
        )

    def outcomes(self) -> list[str]:
        return list(self.renaming.applied(self.file.get("outcomes", {})))


def require_comparable(keeper: Gatekeeper) -> None:
    """Refuses a file under which stored values would be misread, until the user has said how they convert."""
    problem = keeper.problem
    # A unit that is taken out of the file may hide a change too, so that counts where a critical constraint needs it.
    guarded = problem.computed.needed(problem.critical)
    units = {name: one.unit for name, one in (problem.inputs | problem.outcomes).items() if one.unit or name in guarded}
    units |= {name: one.unit or "s" for name, one in problem.outcomes.items() if one.event}
    integrals = [name for name, one in problem.outcomes.items() if one.integral]
    if not (units or integrals):
        return
    declarations, conversions = _on_record(keeper)
    for one in declarations:
        clock = one.file.get("clock", "s")
        if one.last_trial and clock != problem.clock and (summed := [n for n in integrals if n in one.outcomes()]):
            raise InputError(
                f"The trials have {listing(summed)} as an integral over {clock}, but `clock` is now {problem.clock}. "
                "Put that back, or give the outcome a new name."
            )
    for name, unit in units.items():
        if former := _units_in_store(name, declarations, conversions).keys() - {unit}:
            raise InputError(
                f"{name} is now in {unit or 'no unit'}, but its stored values are in {listing(sorted(former))}. "
                f"Give the factor for {name} to `convert`, or put the unit back."
            )
    for old, new in _possibly_renamed(problem, declarations):
        if any(_lacking(columns, old, new).any() for columns in _stored_columns(keeper, keeper.stored).values()):
            raise InputError(
                f"{new} is needed for a critical constraint, and earlier shots have {old} instead, which is no longer "
                f"declared. If it was renamed, give both names to `convert(former=...)`. If not, keep "
                f"`{old} = {{}}` under [outcomes]."
            )


def note_declaration(keeper: Gatekeeper) -> None:
    """Records the names and units of an import or a move that was just made. A trial records its own."""
    problem = keeper.problem
    if problem.critical or any(one.unit for one in (problem.inputs | problem.outcomes).values()):
        file = problem.model_dump(include={*TABLES, "recorded"}, exclude_none=True)
        with keeper.stored.store.writing(keeper.log.campaign) as connection:
            store_event(connection, keeper.log.campaign, {"kind": DECLARED, "at": now().isoformat(), "file": file})


def convert(keeper: Gatekeeper, name: str, times: float | None, plus: float, former: str | None) -> dict[str, Any]:
    """Amends each stored value of `former`, or else of `name`, to value * times + plus under `name`. All or none."""
    problem, log = keeper.problem, keeper.log
    require_known([name], problem.names, "a parameter, a context or an outcome")
    timed = name in problem.outcomes and problem.outcomes[name].event
    unit = (problem.inputs | problem.outcomes)[name].unit or "s" * bool(timed)
    declarations, conversions = _on_record(keeper)
    # A mapping in [recorded] columns has carried the values over already, and leaves only their unit.
    mapped = bool(former) and any(one.renaming(former or "") == name != former for one in declarations)
    former = None if mapped else former
    in_store = _units_in_store(former or name, declarations, conversions)
    old_units = [one for one in in_store if one != unit]
    if times is None and old_units and not plus:
        raise InputError(f"Give the factor from {old_units[0]} to {unit or 'no unit'} with `times=`. It may be 1.")
    times, plus = checked_number("times", 1 if times is None else times), checked_number("plus", plus)
    if not times:
        raise InputError("A factor of 0 would wipe the values out.")
    if mapped and not old_units and (times, plus) == (1, 0):
        return {"name": name, "unit": unit, "trials": 0, "imported": 0}
    _require_convertible(keeper, name, former, old_units, rescales=(times, plus) != (1, 0))
    # A store that has both units has the new one from some trial on.
    last_trial = max(in_store[one] for one in old_units) if old_units and unit in in_store else len(log.all())
    reason = CONVERTED_FROM + (former or old_units[0])

    def converted(value: Any) -> Any:
        return value if (times, plus) == (1, 0) else float(f"{as_number(value) * times + plus:.15g}")

    reading = History(
        keeper.stored.store,
        _as_before(problem, name, unit * bool(timed) if former else old_units[0]),
        merged=False,
        fits=False,
    )
    found = {}
    for dataset, columns in _stored_columns(keeper, reading).items():
        if name not in problem.computed:
            found[dataset] = list(_amendments(columns, name, former, converted, reason))
    own = [one for one in found.pop(log.campaign, []) if one["shot"] <= last_trial]
    imported = {dataset: shots for dataset, shots in found.items() if shots}
    _keep_corrections(History(keeper.stored.store, reading.problem), log.campaign, own, imported)
    if imported and last_trial < len(log.all()):
        warn(f"The imported shots of {listing(imported)} may be in either unit, and were left as they are.")
        imported = {}
    if imported and not former and (times, plus) != (1, 0):
        _require_unshared(keeper, name, imported)

    def with_imported(connection: sa.Connection) -> None:
        for dataset, shots in imported.items():
            amend_imported(connection, problem, dataset, shots)

    changes = [amend_trial(log, problem, one) for one in own]
    changes += _converted_position(keeper, name, former or name, converted)
    if not log.commit([event(CONVERTED, name=name, unit=unit), *changes], with_imported):
        raise InputError("The trials changed meanwhile, so nothing was converted. Try again.")
    if name in problem.outcomes and (window := problem.outcomes[name].window) and (times, plus) != (1, 0):
        warn(f"Stored traces stay as they are. From now on, the signal {window.signal} must come in {unit}.")
    return {"name": name, "unit": unit, "trials": len(own), "imported": sum(map(len, imported.values()))}


def _keep_corrections(
    before: History, campaign: str, own: list[dict[str, Any]], imported: Mapping[str, list[dict[str, Any]]]
) -> None:
    """Gives a trial's value to each imported record of it that still has the one which was corrected."""
    with before.store.reading() as connection:
        corrections = before.log(campaign).read(connection).corrections
    trial_of = before.twins(campaign).by_dataset()
    converted = {amendment["shot"]: amendment["new"] for amendment in own}
    for dataset, amendments in imported.items():
        for amendment in amendments:
            trial = trial_of.get(dataset, {}).get(amendment["shot"], 0)
            for name, value in amendment["old"].items():
                if any(name in one.old and equal(one.old[name], value) for one in corrections.get(trial, ())):
                    amendment["new"][name] = converted.get(trial, {}).get(name)


def _on_record(keeper: Gatekeeper) -> tuple[list[_Declaration], dict[str, tuple[datetime, str]]]:
    """Gives the declarations, and by name the time and the unit of its latest conversion."""
    log = keeper.log
    with log.reading() as connection:
        files = log.declarations(connection)
        files += [(one["file"], when, 0) for when, one in events(connection, log.campaign, DECLARED)]
        earlier = log.renaming(connection).headers
        oldest_first = reversed(list(events(connection, log.campaign, CONVERTED)))
    renaming = Renaming(keeper.problem, {k: v for file, *_ in files for k, v in headers_in(file).items()} | earlier)
    conversions = {renaming(one["name"]): (when, one["unit"]) for when, one in oldest_first}
    return [_Declaration(*one, renaming) for one in files], conversions


def _units_in_store(
    name: str, declarations: list[_Declaration], conversions: Mapping[str, tuple[datetime, str]]
) -> dict[str, int]:
    """Gives each unit that stored values of a name may be in, with the last trial that was proposed under it."""
    since, converted_to = conversions.get(name, (datetime.min, ""))
    units = {converted_to: 0}
    for declaration in declarations:
        if declaration.last_used > since:
            unit = declaration.units().get(name, "")
            units[unit] = max(units.get(unit, 0), declaration.last_trial)
    units.pop("", None)  # adding a unit that was missing is no change
    return units


def _possibly_renamed(problem: Problem, declarations: list[_Declaration]) -> set[tuple[str, str]]:
    """Pairs each outcome that has left the file with each reading of a critical constraint that has come since."""
    return {
        (old, new)
        for declaration in declarations
        for old in declaration.outcomes()
        for new in problem.readings(problem.critical)
        if old not in problem.names and new not in declaration.outcomes()
    }


def _stored_columns(keeper: Gatekeeper, history: History) -> dict[str, Columns]:
    return {dataset: history.columns(dataset) for dataset in (*history.imported(), keeper.log.campaign)}


def _lacking(columns: Columns, old: str, new: str) -> Any:
    """Says which shots have a value under the old name, and none under the new."""
    if old not in columns:
        return np.zeros(0, bool)
    return ~gaps(columns[old]) & (gaps(columns[new]) if new in columns else True)


def _require_convertible(
    keeper: Gatekeeper, name: str, former: str | None, old_units: list[str], rescales: bool
) -> None:
    problem = keeper.problem
    if former in problem.names:
        raise InputError(f"{former} is still declared, so it cannot be the former name of {name}.")
    if not (former or old_units):
        raise InputError(f"The unit of {name} has not changed, so there is nothing to convert.")
    if rescales and len(old_units) > 1:
        raise InputError(
            f"{name} is stored in {listing(old_units)}. `amend` the values, and `convert` by a factor of 1."
        )
    if rescales and (name in problem.computed or name not in problem.numeric_names):
        raise InputError(f"{name} is a formula or a category, so it has no values to scale. Use a factor of 1.")
    states = OPEN if name in problem.inputs else ("running",)
    if unsettled := [trial.id for trial in keeper.log.all() if trial.state in states]:
        raise InputError(
            f"Trial {listing(unsettled)} is still open. Settle it under the file as it was, and convert then."
        )


def _require_unshared(keeper: Gatekeeper, name: str, datasets: Mapping[str, Any]) -> None:
    """An amendment of an imported shot holds for every campaign of the database."""
    header = fold(keeper.problem.recorded.columns.get(name, name))
    for other, dataset in keeper.stored.datasets().items():
        if dataset.kind != "campaign" or other == keeper.log.campaign:
            continue
        log = keeper.stored.log(other)
        mapped = headers_in(log.declared_at(len(log.all())))
        if header in map(fold, mapped.values()) or name in keeper.stored.columns(other):
            raise InputError(
                f"The campaign {other!r} also reads {name} from {listing(datasets)}, which would change under it. "
                "Put the unit back, or give this campaign a database of its own."
            )


def _as_before(problem: Problem, name: str, unit: str) -> Problem:
    """Gives the problem that reads a name's stored values: in their unit, and with no value for the gaps."""
    missing = {key: value for key, value in problem.recorded.missing.items() if key != name}
    fields = {key: getattr(problem, key) for key in Problem.model_fields}  # whose times are in seconds already
    fields["recorded"] = problem.recorded.model_copy(update={"missing": missing})
    for table in TABLES:
        if one := fields[table].get(name):
            # A percentage is read in its unit, and so is the time to an event.
            fields[table] = fields[table] | {name: one.model_copy(update={"unit": unit})}
    return Problem.model_construct(problem.model_fields_set, **fields)


def _amendments(
    columns: Columns, name: str, former: str | None, converted: Callable[[Any], Any], reason: str
) -> Iterator[dict[str, Any]]:
    suffixes = ["", MEASURED, SEM, *[AT_LEAST] * bool(former)]
    for row, number in enumerate(columns.get("shot", np.empty(0)).tolist()):
        old, new = {}, {}
        for suffix in suffixes:
            source, target = (former or name) + suffix, name + suffix
            value, present = (_cell(columns, key, row) for key in (source, target))
            if value is not None and not (former and present is not None):
                old[target] = present
                new[target] = value if suffix == AT_LEAST else converted(value)
                if suffix == SEM:  # an error has no offset, and no sign
                    new[target] = float(f"{abs(converted(value) - converted(0)):.12g}")
        if new != old:
            yield {"shot": number, "old": old, "new": new, "reason": reason}


def _cell(columns: Columns, name: str, row: int) -> Any:
    cell = columns[name][row : row + 1] if name in columns else np.array([np.nan])
    return None if gaps(cell)[0] else cell.tolist()[0]


def _converted_position(keeper: Gatekeeper, name: str, stored_as: str, converted: Callable[[Any], Any]) -> list[Change]:
    """Restates the last move, if that is what says where the machine is."""
    with keeper.log.reading() as connection:
        moves = latest_moves(connection, keeper.log.campaign, keeper.log.renaming(connection))
    if not moves or stored_as not in moves[-1].parameters or moves[-1].place != keeper.machine().place:
        return []
    setting = moves[-1].parameters
    return [moved(replace(moves[-1], parameters=setting | {name: converted(setting[stored_as])}))]

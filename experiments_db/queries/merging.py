"""Makes one row of a trial and the imported record of the same shot."""

from typing import Any, NamedTuple

from experiments_db.queries.identity import Row, Told, equal
from experiments_db.vocabulary.columns import EXCLUDED, REASON, VIOLATION
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, RECORDED, RESERVED, TOLD


class Merged(NamedTuple):
    cells: dict[str, Any]  # those of the trial's row that change
    disagreements: list[str]  # in words


def merged(told: Told, imported: Row) -> Merged:
    """Fills the trial's gaps from the file. Where they differ the trial's value counts, unless it hides a violation."""
    problem, row = told.problem, told.row
    counted = [name for name, context in problem.context.items() if context.since]
    skipped = {*RESERVED, REASON, VIOLATION, *problem.computed.formulas, *counted}
    hidden = problem.computed.needed(problem.critical) if imported.get(VIOLATION) and not row.get(VIOLATION) else set()
    cells: dict[str, Any] = {}
    disagreements = []

    def take(name: str) -> None:
        cells[name] = imported[name]
        if name + AT_LEAST in imported or name + AT_LEAST in row:
            cells[name + AT_LEAST] = bool(imported.get(name + AT_LEAST))

    for name, value in imported.items():
        breaks = name.removesuffix(MEASURED) in hidden and name not in problem.inputs
        overruled = any(old == value if breaks else equal(old, value) for old in told.corrected.get(name, ()))
        if name in skipped or name.endswith(AT_LEAST) or overruled:
            continue
        if row["state"] == "stopped" and name in problem.outcomes and not breaks:
            continue  # a log does not know that its last value is no result
        if name == EXCLUDED:
            if name not in told.corrected and not row.get(VIOLATION):
                take(name)
        elif name not in row:
            take(name)
        elif breaks:
            take(name)
            if not equal(value, row[name]):
                cells[name + TOLD] = row[name]
                disagreements.append(f"{name} is {value!r} there and {row[name]!r} here. The violation counts")
        elif told.has(name, value):
            continue
        elif name in problem.inputs and name + MEASURED not in {*row, *imported} and told.is_near(name, value):
            cells[name + MEASURED] = value
        else:
            cells[name + RECORDED] = value
            if name in problem.names or name.endswith(MEASURED):
                disagreements.append(f"{name} is {value!r} there and {row[name]!r} here. The trial's value counts")
    needed = problem.required(told.trial.wanted)
    if row["state"] == "failed" and cells.keys() & set(needed) and {*row, *cells} >= set(needed):
        cells["state"] = "completed"
    declared = {name for name in problem.names if name.endswith((RECORDED, TOLD)) and name not in imported}
    return Merged({name: cell for name, cell in cells.items() if name not in declared}, disagreements)

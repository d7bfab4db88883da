"""Knows the tables of trials that Ax and Optuna export, and reads each trial as its tool means it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import Chunk, distinct_headers
from experiments_db.vocabulary.cells import GAPS
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.headers import declared_headers, fold
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.tables import as_number

# Optuna's constraints hold at 0 or less. They are a list under this header, or each has it before a colon and a name.
CONSTRAINTS = "system_attrs_constraints"
FAILED = {"failed", "fail"}
_UNFINISHED = {"running", "waiting", "pruned", "candidate", "staged", "abandoned", "earlystopped", "stale"}


class Tool(NamedTuple):
    name: str
    state: str  # the folded header of a trial's state


AX = Tool("Ax", "trialstatus")
OPTUNA = Tool("Optuna", "state")


def tool_of(headers: Sequence[str]) -> Tool | None:
    folded = set(map(fold, headers))
    if {"trialindex", "armname", AX.state} <= folded:
        return AX
    if {"number", OPTUNA.state} <= folded and any(header.startswith("params") for header in folded):
        return OPTUNA
    return None


def states_of(tool: Tool, columns: Mapping[str, Iterable[object]]) -> list[str]:
    """Folded, and without the name of their enumeration."""
    cells = next(cells for header, cells in columns.items() if fold(header) == tool.state)
    return [fold(str(cell)).rstrip(".").rpartition(".")[2] for cell in cells]


def ended_trials(
    chunks: Iterator[Chunk], tool: Tool, problem: Problem, notes: list[str]
) -> tuple[Sequence[str], Iterator[Chunk]]:
    """Gives the headers, and the ended trials. What a trial held when it failed or was stopped is no result."""
    table = _with_constraint_columns(list(chunks))
    unsure = problem.outcomes.keys() - problem.readings(problem.critical)  # a violation always counts
    outcomes = {header for name, header in declared_headers(problem, table[0].headers).items() if name in unsure}
    skipped = Counter[str]()
    emptied = 0
    ended = []
    for chunk in table:
        columns = dict(zip(chunk.headers, chunk.columns, strict=True))
        states = states_of(tool, columns)
        skipped.update(state for state in states if state in _UNFINISHED)
        failed = [row for row, state in enumerate(states) if state in FAILED]
        emptied += sum(any(math.isfinite(as_number(columns[h][row])) for h in outcomes) for row in failed)
        for header in outcomes:
            columns[header] = [
                None if state in FAILED else cell for state, cell in zip(states, _cells(columns[header]), strict=True)
            ]
        ended.append(replace(chunk, columns=list(columns.values())).only([s not in _UNFINISHED for s in states]))
    if skipped:
        counts = ", ".join(f"{count} {state}" for state, count in skipped.items())
        notes.append(f"Skipped as trials of {tool.name} without a final result: {counts}.")
    if emptied:
        notes.append(f"{tool.name} does not use the values of a failed trial, so {emptied} came in without theirs.")
    return table[0].headers, (chunk for chunk in ended if chunk.lines)


def _cells(column: Sequence[Any] | Array) -> Sequence[Any]:
    return column.tolist() if isinstance(column, np.ndarray) else column


def _with_constraint_columns(table: list[Chunk]) -> list[Chunk]:
    """Adds a column for each place in Optuna's lists of constraints, under the name that Optuna gives it."""
    headers = table[0].headers
    if CONSTRAINTS not in headers:
        return table
    lists = [
        [
            _constraints(cell, f"{chunk.unit} {line}")
            for line, cell in zip(chunk.lines, chunk.columns[headers.index(CONSTRAINTS)], strict=True)
        ]
        for chunk in table
    ]
    count = max((len(values) for rows in lists for values in rows), default=0)
    limits.within(len(headers) + count, limits.COLUMNS, "columns")
    headers = distinct_headers([*headers, *(f"{CONSTRAINTS}:{place}" for place in range(count))])
    widened = []
    for chunk, rows in zip(table, lists, strict=True):
        added = [[values[place] if place < len(values) else None for values in rows] for place in range(count)]
        widened.append(replace(chunk, headers=headers, columns=[*chunk.columns, *added]))
    return widened


def _constraints(cell: object, place: str) -> list[float]:
    """Reads a list or a tuple as Python prints it, as in "(np.float64(0.5), -1)"."""
    if str(cell).strip().lower() in GAPS:
        return []
    try:
        return [float(piece) for piece in re.sub(r"(np\.\w+|tensor|array)?\(|[)\[\],]", " ", str(cell)).split()]
    except ValueError:
        raise InputError(f"{place}: {CONSTRAINTS} is {cell!r:.60}, which is no list of numbers. Correct it.") from None

"""Knows the tables of trials that Ax and Optuna export, and leaves out the trials that have no final result."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from experiments_db.importing.readers.chunks import Chunk
from experiments_db.vocabulary.headers import fold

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


def ended_trials(chunks: Iterator[Chunk], tool: Tool, notes: list[str]) -> Iterator[Chunk]:
    """A trial that was stopped early holds its last value on the way, which is no result."""
    skipped = Counter[str]()
    for chunk in chunks:
        states = states_of(tool, dict(zip(chunk.headers, chunk.columns, strict=True)))
        skipped.update(state for state in states if state in _UNFINISHED)
        if (chunk := chunk.only([state not in _UNFINISHED for state in states])).lines:
            yield chunk
    if skipped:
        counts = ", ".join(f"{count} {state}" for state, count in skipped.items())
        notes.append(f"Skipped as trials of {tool.name} without a final result: {counts}.")

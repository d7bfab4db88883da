"""Takes a trial's result from the data file of its shot.

The shot is imported into a database in memory, and read back as any recorded shot would be.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from experiments_db.importing.readers import frame_source, open_source
from experiments_db.importing.readers.shots import UNNUMBERED
from experiments_db.importing.sources import Source, naming
from experiments_db.importing.writer import SourceWriter
from experiments_db.queries.exports import records
from experiments_db.queries.history import History
from experiments_db.storage.clock import shot_zero
from experiments_db.storage.store import Store
from experiments_db.vocabulary.columns import KEY, NOTE
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.junk import as_overload
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, RESERVED, Problem
from experiments_db.vocabulary.records import Batch, Result, Trace

_DATASET = "shot"

ShotFile = str | Path | pd.DataFrame


def read_shot(file: ShotFile, number: int | None, problem: Problem, whole: bool = True) -> Result:
    """`number` is the machine's own, which picks the shot where the file has several.

    The file's value of an input counts as measured. Its undeclared scalars are kept among the outcomes.
    """
    with _opened(file, number, problem, whole) as (source, batch):
        result = _as_result(source, batch, problem)
    return replace(result, machine=batch.numbers[0] if batch.numbers and batch.numbers[0] != UNNUMBERED else number)


def read_traces(file: ShotFile, problem: Problem) -> Mapping[str, Trace]:
    """Gives the traces of a file's one shot, under their headers and on its clock."""
    if not isinstance(file, str | Path | pd.DataFrame):
        raise InputError(f"Give the traces as a file or a pandas DataFrame, and not as a {type(file).__name__}.")
    with _opened(file, None, problem, whole=False) as (_, batch):
        if not (batch.traces and batch.traces[0]):
            raise InputError("it holds no traces. Give at least two samples, a row each, with a column of times.")
        if batch.backwards:
            raise InputError("its times run backwards. Give the samples of one shot, oldest first.")
    return batch.traces[0]


@contextmanager
def _opened(file: ShotFile, number: int | None, problem: Problem, whole: bool = True) -> Iterator[tuple[Source, Batch]]:
    lone = UNNUMBERED if number is None else number
    if isinstance(file, pd.DataFrame):
        source, file = frame_source(file, problem, lone=lone), "The table"
    else:
        source = open_source(file, problem, lone=lone, whole=whole)
    with naming(str(file)):
        yield source, _only_shot(source, number, problem)
    for note in source.notes:
        warn(f"{file}: {note}")


def result_of_traces(traces: Mapping[str, Trace], problem: Problem) -> Result:
    """Gives what a file with only these traces would."""
    return _as_result(Source(_DATASET, ()), Batch([1], traces=[traces]), problem)


def _as_result(source: Source, batch: Batch, problem: Problem) -> Result:
    with closing(Store.in_memory()) as scratch:
        with scratch.writing(_DATASET) as connection:
            SourceWriter(connection, _DATASET, source, problem).write(replace(batch, numbers=[1]))
        frame = History(scratch, problem, fits=False).frame()
    row = {name: value for name, value in records(frame)[0].items() if value is not None}
    for name in problem.readings(problem.critical):
        if math.isinf(value := float(frame[name][0])):
            row[name] = as_overload(problem.outcomes[name], value)
    counted = [name for name, context in problem.context.items() if context.since]
    inputs = [name for name in problem.inputs if name not in counted]
    measured = {name: row.get(name + MEASURED, row.get(name)) for name in inputs}
    outcomes = {
        name: value
        for name, value in row.items()
        if name not in (*RESERVED, *problem.inputs, *problem.computed.formulas)
        and not name.endswith((MEASURED, AT_LEAST))
        if not name.startswith("shot.")
    }
    return Result(
        outcomes,
        {name: value for name, value in measured.items() if value is not None},
        [name for name in problem.outcomes if row.get(name + AT_LEAST)],
        batch.traces[0] if batch.traces else {},
        key=row.get(KEY),
        note=row.get(NOTE),
    )


def _only_shot(source: Source, number: int | None, problem: Problem) -> Batch:
    """The file is read to its end, since any shot of it may show that its clock runs before 0."""
    found, numbers, file_first = list[Batch](), list[int | None](), 0.0
    for batch in source.batches:
        numbers += batch.numbers or [None] * len(batch.rows)
        file_first = min([file_first, *(_first_time(own.values()) for own in batch.traces if own)])
        for row, stated in enumerate(batch.numbers or [number] * len(batch.rows)):
            if number in (None, stated) and len(found) < 2:
                one = slice(row, row + 1)
                numbered = batch.numbers and batch.numbers[one]
                found.append(replace(batch, numbers=numbered, rows=batch.rows[one], traces=batch.traces[one]))
    if not numbers:
        raise InputError(" ".join(["it holds no shot.", *source.notes]))
    if not found:
        raise InputError(f"it has no shot {number}, only {listing(numbers)}.")
    if len(found) > 1 and None in numbers:
        raise InputError(
            f"it holds {len(numbers):,} shots without numbers. If its rows are samples, name their column of times "
            "in [recorded] time. If it is a sheet of results, give it to `tell_many`."
        )
    if len(found) > 1:
        raise InputError(f"it holds the shots {listing(numbers)}. Name one with `shot=`.")
    for own in filter(None, found[0].traces):
        first = _first_time(own.values())
        if (zero := shot_zero(problem.recorded, first, first)) and problem.recorded.start is None:
            source.notes.append(
                f"Times count from the shot's first sample, at {zero:g} s"
                + ", though other shots of the file start before 0" * (file_first < 0)
                + ". Set [recorded] start = 0 to keep the file's own zero."
            )
    return found[0]


def _first_time(traces: Iterable[Trace]) -> float:
    return float(min(trace.time[0] for trace in traces))

"""Looks through recorded files that no campaign describes yet."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from experiments_db.importing.readers import first_rows, open_source, stated_vocs
from experiments_db.importing.readers.chunks import Chunk
from experiments_db.importing.readers.time_axis import column_time_unit, stated_unit
from experiments_db.importing.sources import naming
from experiments_db.storage.clock import shot_zero
from experiments_db.vocabulary.cells import GAPS, in_one_unit
from experiments_db.vocabulary.columns import Columns, as_column
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.headers import fold, match_headers
from experiments_db.vocabulary.inputs import Context
from experiments_db.vocabulary.numerals import is_number
from experiments_db.vocabulary.problem import Problem, Recorded
from experiments_db.vocabulary.records import Array, Trace
from experiments_db.vocabulary.signals import early_mean

MOST_VALUES = 2_000_000  # a draft needs no more
MOST_WORDS = 200  # different ones, in a column that could hold categories

# The reader takes these for empty cells. Among words they are categories: no additive, or sodium.
_CATEGORIES = ["None", "none", "NONE", "Nil", "nil", "NIL", "Na"]
_SHOT = re.compile(r"(shot|pulse|discharge)(s|no\.?|nr\.?|num|number|index|id|#)?")
_TIME = re.compile(r"(?:times?|t(?=[\[(]|m?s$))[\[(]?(?:s|ms|us|ns|min|h|d)?[\])]?")


@dataclass
class Survey:
    recorded: dict[str, Any]  # the settings that the file needs
    shots: int = 0
    whole: bool = True  # whether the file was read to its end
    columns: Columns = field(default_factory=dict)  # a value per shot; of a signal, its early mean
    varying: dict[str, Array] = field(default_factory=dict)  # all samples of each signal that changes within a shot
    courses: dict[str, list[Trace]] = field(default_factory=dict)  # the same by shot, from its zero and without gaps
    signals: list[str] = field(default_factory=list)
    numbered: bool = False  # whether a file gives shot numbers
    units: dict[str, str] = field(default_factory=dict)  # from a row under the header
    vocs: dict[str, Any] = field(default_factory=dict)  # the problem, where a dump states it
    gap_words: dict[str, list[str]] = field(default_factory=dict)  # by column of words, those that were read as empty


def survey(names: Sequence[str], stated: Mapping[str, Any]) -> Survey:
    """`stated` are [recorded] settings, which win over guesses. Files that number their shots may share some."""
    chunk = first_rows(names[0], _problem(stated))
    found = Survey(_counters(chunk, _problem(stated)) | dict(stated))
    if chunk:
        found.recorded |= _time_unit(chunk, _problem(found.recorded).recorded)
    problem = _problem(found.recorded)
    if chunk:
        words = _word_columns(chunk)
        problem = _with_categories(problem, list(words))
        found.gap_words = {
            h: sorted(w for w in own if w.lower() in GAPS and w not in _CATEGORIES) for h, own in words.items()
        }
        found.units = {h: u.strip("[]() ") for h, u in zip(chunk.headers, chunk.units, strict=False) if u.strip("-")}
    found.vocs = stated_vocs(names[0], problem)
    cells: dict[str, dict[int, Any]] = {}  # by header and row
    rows: dict[object, int] = {}
    samples: dict[str, list[Trace]] = {}
    size = 0
    for source in (open_source(name, problem) for name in names):
        file_first, empty = np.inf, True
        with naming(source.name):
            for batch in source.batches:
                if size > MOST_VALUES:
                    found.whole = empty = False
                    break
                empty, found.numbered = False, found.numbered or batch.numbers is not None
                places = [rows.setdefault(who, len(rows)) for who in batch.numbers or (object() for _ in batch.rows)]
                size += len(batch.rows) * len(batch.headers)
                known = match_headers(batch.headers, list(cells)) if cells else {}
                for header, column in zip(batch.headers, zip(*batch.rows, strict=True), strict=False):
                    cells.setdefault(known.get(header, header), {}).update(zip(places, column, strict=True))
                firsts = [min((trace.time[0] for trace in own.values()), default=np.inf) for own in batch.traces]
                file_first = min([file_first, *firsts])
                for place, first, traces in zip(places, firsts, batch.traces, strict=False):
                    zero = shot_zero(problem.recorded, first, file_first)
                    for signal, trace in traces.items():
                        size += trace.values.size
                        cells.setdefault(signal, {}).setdefault(
                            place, _summary(trace, zero, problem.recorded.early_window)
                        )
                        samples.setdefault(signal, []).append(Trace(trace.time - zero, trace.values))
            if empty:
                raise InputError(" ".join(["it holds no shots.", *source.notes]))
        if not found.whole:
            break
    found.shots = len(rows)
    found.columns = {header: as_column(list(map(own.get, range(len(rows))))) for header, own in cells.items()}
    for header, values in found.columns.items():
        if values.dtype == object and (read := in_one_unit(values)):
            numbers, unit = read
            found.columns[header] = as_column(numbers)
            found.units |= {header: unit} if unit else {}
    found.signals = list(samples)
    for signal, parts in samples.items():
        plain = [one for one in parts if one.values.ndim == 1 and one.values.dtype.kind == "f"]
        if any(len(pd.unique(one.values[~np.isnan(one.values)])) > 1 for one in plain):
            found.varying[signal] = np.concatenate([one.values for one in plain])
            finite = [(one, np.isfinite(one.values)) for one in plain]
            found.courses[signal] = [Trace(one.time[kept], one.values[kept]) for one, kept in finite if kept.any()]
    return found


def _problem(settings: Mapping[str, Any]) -> Problem:
    try:
        return Problem(recorded=Recorded.model_validate(dict(settings)))
    except ValidationError as error:
        fault = error.errors()[0]
        place = " ".join(["--recorded", *map(str, fault["loc"][:1])])
        raise InputError(f"{place}: {fault['msg'].removeprefix('Value error, ')}") from None


def _word_columns(chunk: Chunk) -> dict[str, set[str]]:
    """Finds the columns that have words, and no more different numbers than words. Gives their cells."""
    found = {}
    for header, cells in zip(chunk.headers, chunk.columns, strict=True):
        texts = {cell.strip() for cell in cells if isinstance(cell, str)} - {""}
        if len(texts) > MOST_WORDS:
            continue
        numbers = set(filter(is_number, texts)) | {
            cell for cell in cells if isinstance(cell, int | float) and cell == cell
        }
        words = [text for text in texts - numbers if text.lower() not in GAPS | {"true", "false"}]
        if words and len(numbers) <= len(words):
            found[header] = texts
    return found


def _with_categories(problem: Problem, headers: Sequence[str]) -> Problem:
    """Declares "None" and its like as choices in some columns, as the draft will, so that the reader keeps them."""
    names = {f"words of {header}.": header for header in headers}
    recorded = problem.recorded.model_copy(update={"columns": problem.recorded.columns | names})
    return Problem(recorded=recorded, context=dict.fromkeys(names, Context(choices=list(_CATEGORIES))))


def _counters(chunk: Chunk | None, problem: Problem) -> dict[str, Any]:
    """The settings for a shot column and a time column that go by other names than the usual."""
    if chunk is None:
        return {}
    columns = dict(zip(chunk.headers, map(list, chunk.columns), strict=True))
    shots = [h for h, cells in columns.items() if _SHOT.fullmatch(fold(h)) and all(is_number(str(c)) for c in cells)]
    shot = min(shots, key=lambda header: fold(header) != "shot", default=None)
    if "shot" in problem.recorded.model_fields_set:
        shot = problem.recorded.shot
    if shot not in columns:
        return {}
    settings: dict[str, Any] = {} if fold(shot) == "shot" else {"shot": shot}
    if len(set(map(str, columns[shot]))) <= len(chunk.lines) / 2:
        times = [found for header in columns if (found := _TIME.fullmatch(fold(header)))]
        if times and all(found.string != "time" for found in times):
            settings["time"] = next(header for header in columns if fold(header) == times[0].string)
        return settings if times or "time" in problem.recorded.model_fields_set else {}
    rows = {tuple(map(str, row)) for row in zip(*chunk.columns, strict=True)}
    whole = all(re.fullmatch(r"[+-]?\d+([.,]0*)?", str(cell).strip()) for cell in columns[shot])
    timed = any(_TIME.fullmatch(fold(header)) for header in columns)
    # "Pulse" may also be a length or a rate, which does not tell the rows apart.
    return settings if whole and (timed or len(rows) == len(set(map(str, columns[shot])))) else {}


def _time_unit(chunk: Chunk, recorded: Recorded) -> dict[str, str]:
    """The setting for a time column that states its unit."""
    header = match_headers([recorded.time], chunk.headers).get(recorded.time)
    unit = column_time_unit(chunk, header) if header and not stated_unit(recorded) else None
    return {"time_unit": unit} if unit else {}


def _summary(trace: Trace, zero: float, window: float) -> Any:
    if trace.values.dtype == object:
        kinds = set(trace.values.tolist()) - {None}
        return kinds.pop() if len(kinds) == 1 else None
    return early_mean(trace, zero, window)

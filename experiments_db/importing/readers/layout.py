"""Finds the table in rows that people laid out: under titles, among comments, with its header repeated."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import Chunk, distinct_headers, rows_per_chunk
from experiments_db.vocabulary.cells import GAPS
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.headers import fold, match_headers
from experiments_db.vocabulary.numerals import is_number, split_number
from experiments_db.vocabulary.outcomes import SECONDS
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.units import is_unit

Row = tuple[int, Sequence[Any]]  # its line, and its cells

OPENING_ROWS = 200
MOST_SUBHEADERS = 3
_TOTAL = r"(?:grand |sub-? ?)?totals?|sum|averages?|avg|mean"
_SUMMARY = re.compile(
    rf"(?:(?P<plain>{_TOTAL})|median|min(?:imum)?|max(?:imum)?|count"
    r"|s\.?d|st(?:d|andard)?\.? ?(?:dev(?:iation)?)?)[.:]?",
    re.IGNORECASE,
)


def _words(cells: Sequence[Any]) -> list[str]:
    """The cells as text, up to the last one that is filled."""
    words = ["" if cell is None else str(cell).strip("\ufeff\x1a").strip() for cell in cells]
    while words and not words[-1]:
        words.pop()
    return words


def _uncommented(words: Sequence[str]) -> list[str]:
    """NumPy and others write the header as a comment."""
    return [words[0].removeprefix("# ").strip(), *words[1:]]


def known_names(problem: Problem) -> set[str]:
    """The folded headers by which a problem recognises a header row."""
    recorded = problem.recorded
    return set(map(fold, (*problem.names, *recorded.columns.values(), recorded.shot, recorded.key or recorded.shot)))


def _header_place(opening: Sequence[Row], problem: Problem, unit: str) -> int:
    if (given := problem.recorded.header_line) is not None:
        return next((i for i, (line, _) in enumerate(opening) if line >= given), 0)
    rows = [_words(cells) for _, cells in opening]
    known = known_names(problem)
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    comment = [row[0].startswith("#") for row in rows]
    numeric = [any(map(is_number, row)) for row in rows]
    first_data = next((i for i, row in enumerate(rows) if numeric[i] and len(row) >= width and not comment[i]), None)

    def rank(i: int) -> tuple[int, bool, bool, bool, int, int]:
        row = _uncommented(rows[i])
        if comment[i] and len(row) < width:
            return -1, False, False, False, 0, -i
        # The last column may have no name, as when an index was moved there.
        spans = len(row) >= width or (2 <= len(row) == width - 1 < len(opening[i][1]) and not numeric[i])
        above_data = spans and (first_data is None or i < first_data)
        filled = sum(map(bool, row[1:])) if first_data is not None else 0  # an index has no name
        under_header = i > 0 and len(rows[i - 1]) >= width and sum(map(bool, rows[i - 1])) >= max(width - 1, 2)
        units = under_header and _holds_units(opening[i:])
        return len(known & set(map(fold, row))), above_data, not comment[i], not units, filled, -i

    place = max(range(len(rows)), key=rank)
    if not rank(place)[0] and not rank(place)[1] and 2 * sum(map(is_number, rows[place])) >= len(rows[place]):
        raise InputError(
            f"{unit} {opening[place][0]} holds numbers where the names of the columns should be. "
            "Add a header, name the columns in [recorded] header, or point to it with [recorded] header_line."
        )
    return place


def _names_unit(word: str) -> bool:
    return is_unit(word) or bool(re.fullmatch(r"[\[(].*[\])]", word))


def _is_value(word: str) -> bool:
    """Whether a cell is a number, also with a bound or a unit. "1e19 m-3" is only a unit."""
    parts = split_number(word)
    return parts is not None and (not parts.unit or (is_unit(parts.unit) and not word.lower().startswith("1e")))


def _holds_units(opening: Sequence[Row]) -> bool:
    """Whether the first of these rows has units, over the numbers of the second."""
    if len(opening) < 2:
        return False
    units, below = (_words(cells) for _, cells in opening[:2])
    over_numbers = [unit for unit, cell in zip(units, below, strict=False) if is_number(cell)]
    given = [unit for unit in over_numbers if unit.lower() not in GAPS]
    dashes = not given and all(not unit.strip("-") or _names_unit(unit) for unit in units)
    known = sum(_names_unit(unit) for unit in given)
    return not any(map(_is_value, units)) and (2 * known > len(given) or (dashes and "-" in over_numbers))


def _holds_words(opening: Sequence[Row]) -> bool:
    """Whether the first of these rows describes the columns: it has different words over all the numbers below."""
    rows = [_words(cells) for _, cells in opening[: MOST_SUBHEADERS + 1]]
    below = next((row for row in rows if any(map(_is_value, row))), None)
    if below is None or below is rows[0]:
        return False
    over_numbers = {word.lower() for word, cell in zip(rows[0], below, strict=False) if is_number(cell)}
    return len(over_numbers - GAPS - {"true", "false", "yes", "no"}) > 1


def is_summary(cells: Sequence[Any]) -> bool:
    """Whether a row starts with a word such as "Total"."""
    return bool(_SUMMARY.fullmatch(next(filter(None, _words(cells)), "")))


def _without_summaries(
    rows: Iterator[Row], body: Sequence[Row], problem: Problem, notes: list[str], unit: str
) -> Iterator[Row]:
    """Such a word marks a summary where numbers should be. Among other words it may be a choice, as "mean" is."""
    choices = {choice for variable in problem.inputs.values() for choice in variable.choices or ()}
    opening, skipped, waiting = [_words(cells) for _, cells in body], list[int](), list[Row]()
    for line, cells in rows:
        place = 0 if cells and cells[0] else next((i for i, cell in enumerate(cells) if cell not in (None, "")), 0)
        label = str(cells[place]).strip() if cells else ""
        if (found := _SUMMARY.fullmatch(label)) and label not in choices:
            column = [row[place] for row in opening if len(row) > place and row[place]]
            if 2 * sum(map(is_number, column)) > sum(not _SUMMARY.fullmatch(word) for word in column):
                skipped.append(line)
                continue
            if (found["plain"] or waiting) and column.count(label) <= 1:
                waiting.append((line, cells))  # a summary, if no shot follows
                continue
        yield from waiting
        waiting.clear()
        yield line, cells
    if skipped := sorted(skipped + [line for line, _ in waiting]):
        notes.append(f"Skipped as totals or averages: {unit} {listing(skipped)}.")


def _check_time_unit(headers: Sequence[str], units: Row, problem: Problem, unit: str) -> None:
    recorded = problem.recorded
    time = match_headers([recorded.time], headers).get(recorded.time)
    stated = dict(zip(headers, _words(units[1]), strict=False)).get(time or "", "").strip("[]() ")
    if stated in SECONDS and stated != "s" and not {"time_unit"} & recorded.model_fields_set:
        raise InputError(f'{unit} {units[0]} gives {time} in {stated}. Set time_unit = "{stated}" in [recorded].')


def laid_out(rows: Iterator[Row], problem: Problem, notes: list[str], unit: str) -> Iterator[Chunk]:
    """The table in `rows`. Lines of text must be as wide as the header; a sheet's rows end at their last cell."""
    start = problem.recorded.header_line or 0
    filled = (row for row in rows if row[0] >= start and _words(row[1]) and not str(row[1][0]).startswith("```"))
    if not (opening := list(islice(filled, OPENING_ROWS))):
        return
    limits.within(max(len(_words(cells)) for _, cells in opening), limits.COLUMNS, "columns")
    if (given := problem.recorded.header) and not any(
        set(map(fold, given)) & set(map(fold, _words(cells))) for _, cells in opening
    ):
        opening, place = [(0, given), *opening], 0
    else:
        place = _header_place(opening, problem, unit)
    if titles := [line for line, cells in opening[:place] if not str(cells[0]).startswith("#")]:
        notes.append(f"Skipped above the header: {unit} {listing(titles)}.")
    if margin := min(next(i for i, word in enumerate(_words(cells)) if word) for _, cells in opening[place:]):
        opening[place:], rows = _past_margin(iter(opening[place:]), margin, unit), _past_margin(rows, margin, unit)
    header_cells, body = opening[place][1], opening[place + 1 :]
    names = _uncommented(_words(header_cells))
    widest = max((len(_words(cells)) for _, cells in body), default=0)
    names += [""] * ((min(widest, len(header_cells)) if unit == "line" else widest) - len(names))
    headers = distinct_headers(names)
    units: Sequence[str] = ()
    for _ in range(MOST_SUBHEADERS):
        if not units and _holds_units(body):
            _check_time_unit(headers, body[0], problem, unit)
            units = _words(body[0][1])
            notes.append(f"Skipped as units: {unit} {body.pop(0)[0]}.")
        elif _holds_words(body) and list(map(fold, _words(body[0][1]))) != list(map(fold, _words(names))):
            _check_time_unit(headers, body[0], problem, unit)
            notes.append(f"Skipped as words under the header: {unit} {body.pop(0)[0]}.")
    data = _data_rows(_without_summaries(chain(body, rows), body, problem, notes, unit), names, unit)
    while some := list(islice(data, rows_per_chunk(len(headers)))):
        lines, cells = zip(*some, strict=True)
        yield Chunk(headers, lines, list(zip(*cells, strict=True)), unit, margin=margin, units=units)


def _past_margin(rows: Iterator[Row], margin: int, unit: str) -> Iterator[Row]:
    """Rows without the empty columns to the left of a table."""
    for line, cells in rows:
        if not (words := _words(cells[:margin])):
            yield line, cells[margin:]
        elif not words[0].startswith("#"):
            raise InputError(f"{unit} {line} has a value in column {len(words)}, which has no header.")


def _data_rows(rows: Iterator[Row], names: Sequence[str], unit: str) -> Iterator[Row]:
    width = len(names)
    header = list(map(fold, _words(names)))
    known = set(header)
    for row in rows:
        line, cells = row
        first = cells[0] if cells else None
        if len(cells) == width and type(first) is str and first[:1].isdigit() and first != names[0]:
            yield row
            continue
        if not (words := _words(cells)) or words[0].startswith("```"):
            continue
        if fold(words[0].removeprefix("# ")) in known:
            if (folded := list(map(fold, _uncommented(words)))) == header:
                continue
            if sorted(folded) == sorted(header):
                raise InputError(f"{unit} {line} repeats the header in another order. Save that part as its own file.")
        fits = len(words) <= width and (len(cells) >= width or unit != "line")
        # A cell may start with # too, as #N/A does, but then it stands in a whole row.
        is_cell = fits and (words[0].lower() in GAPS or (words[0][1:2] != " " and any(map(is_number, words[1:]))))
        if words[0].startswith("#") and not is_cell:
            continue
        if not fits:
            raise InputError(
                f"{unit} {line} has {max(len(words), min(len(cells), width))} cells, and the header has {width}. "
                "The file may be cut short, or a cell with a separator in it may lack its quotes. "
                "If the layout was misjudged, set [recorded] separator or header_line."
            )
        yield line, [*cells[:width], *[None] * (width - len(cells))]

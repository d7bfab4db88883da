"""Knows a file again after it has been edited, moved or renamed, and finds its rows among the stored shots."""

import os
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import Any

from experiments_db.importing.stored import File
from experiments_db.vocabulary.columns import same_value

Row = tuple[Any, ...]

LEAST_SHARED = 3  # rows. Fewer may be equal in two files by chance
NEARLY_ALL = 0.9
REACH = 5  # how many deleted rows may lie between an edited row and the one before it
MOST_PAIRS = 250_000  # of rows that are compared one by one, when their places say nothing


def lineages(files: Iterable[File]) -> list[set[str]]:
    """The names that each file has gone by. Names belong together if they once had the same content."""
    by_name: dict[str, set[str]] = {}
    first_name: dict[str, str] = {}
    for file in files:
        own = by_name.setdefault(file.name, {file.name})
        other = by_name[first_name.setdefault(file.sha256, file.name)] if file.sha256 else own
        if other is not own:
            other |= own
            by_name |= dict.fromkeys(own, other)
    return list({id(names): names for names in by_name.values()}.values())


def is_gone(names: Collection[str]) -> bool:
    """Whether these are paths, at none of which there is a file any more."""
    paths = all(Path(name).is_absolute() or PureWindowsPath(name).is_absolute() for name in names)
    return paths and not any(map(os.path.exists, names))


def namesake(name: str, names: Iterable[str]) -> bool:
    """Whether the last part of the path is among them, whichever system wrote those."""
    return PureWindowsPath(name).name in {PureWindowsPath(other).name for other in names}


def is_earlier_version(name: str, names: Collection[str], shared: int, stored: int, numbered: bool) -> bool:
    """Whether the file `name` continues the one that went by `names`, of whose `stored` shots it has `shared`.

    Equal rows show more than equal numbers do, which a file of corrections or of other signals has too.
    """
    alike, most = namesake(name, names), shared > 0 and 2 * shared >= stored
    if is_gone(names):
        return most or (alike and (shared > 0 or stored < LEAST_SHARED))
    if alike:
        return most and shared >= min(stored, 2)
    return not numbered and shared >= max(NEARLY_ALL * stored, LEAST_SHARED)


def equal_rows(rows: Sequence[Row], stored: Sequence[Iterable[Row]]) -> dict[int, int]:
    """By the place of a row, that of a stored shot with the same values, which it has now or once had."""
    places: dict[Row, deque[int]] = defaultdict(deque)
    earlier = []
    for place, (now, *others) in enumerate(stored):
        places[now].append(place)
        earlier += [(other, place) for other in others]
    for other, place in earlier:
        places[other].append(place)
    found, taken = {}, set()
    for i, row in enumerate(rows):
        waiting = places.get(row, ())
        while waiting and i not in found:
            if (place := waiting.popleft()) not in taken:
                found[i] = place
                taken.add(place)
    return found


def edited_rows(rows: Sequence[Row], stored: Sequence[Row], equal: Mapping[int, int], replace: bool) -> dict[int, int]:
    """The same for rows that were changed: they stand where a stored row has gone, or differ from one in a cell.

    A file that shares no row with its earlier self may hold another day's shots. Unless it is to `replace` them,
    only a row whose gaps were filled then counts as the same shot.
    """
    gone = set(range(len(stored))) - set(equal.values())
    if not replace and 0 in equal and all(equal[0] <= place for place in equal.values()):
        gone -= set(range(equal[0]))  # a log that keeps only its latest rows
    related, last_equal = replace or bool(equal), max(equal, default=-1)
    found, place = {}, -1

    def best(i: int, places: Iterable[int]) -> tuple[int, int, int]:
        """The place of the most similar row, with how many cells agree and differ."""
        scores = [(other, *_likeness(rows[i], stored[other])) for other in places]
        return min(scores, key=lambda score: (score[2], -score[1]), default=(-1, 0, 0))

    for i in range(len(rows)) if gone else ():
        if i in equal:
            place = equal[i]
            continue
        other, agree, differ = best(i, takewhile(gone.__contains__, range(place + 1, place + 1 + REACH)))
        if other >= 0 and ((agree and not differ) or (related and (agree >= differ or i < last_equal))):
            found[i] = place = other
            gone.remove(other)
    left = [i for i in range(len(rows)) if i not in equal and i not in found] if gone else []
    for i in left if len(left) * len(gone) <= MOST_PAIRS else ():
        other, agree, differ = best(i, sorted(gone))
        if agree and differ <= related:
            found[i] = other
            gone.remove(other)
    return found


def _likeness(row: Row, stored: Row) -> tuple[int, int]:
    """How many cells agree, and how many differ. A gap in the stored row does neither."""
    verdicts = [same_value(new, old) for new, old in zip(row, stored, strict=True) if old is not None]
    return sum(verdicts), len(verdicts) - sum(verdicts)

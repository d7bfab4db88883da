"""Names the signals that a file keeps in groups or structs."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from experiments_db.importing.sources import Source
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.headers import declared_headers, fold
from experiments_db.vocabulary.problem import Problem


def ambiguous(paths: Iterable[str], problem: Problem) -> set[str]:
    """Finds the paths, such as "magnetics/ip", whose end is that of another. Refuses such an end that is declared."""
    by_end: dict[str, set[str]] = {}
    for path in paths:
        by_end.setdefault(last_part(path), set()).add(path)
    shared = {end: own for end, own in by_end.items() if len(own) > 1}
    unresolved = [end for end, own in shared.items() if end not in own]
    for name, end in declared_headers(problem, unresolved).items():
        if "/" not in problem.recorded.columns.get(name, ""):
            options = sorted(shared[end])
            raise InputError(
                f"{name} could be any of {listing(options)}. "
                f'Choose one in [recorded], as in columns = {{ {name} = "{options[0]}" }}.'
            )
    return {path for own in shared.values() for path in own}


def short_names(paths: Collection[str], problem: Problem) -> dict[str, str]:
    """Gives the name to store each path under: its end, unless that could be taken for another signal."""
    recorded = problem.recorded
    declared = {*problem.names, *recorded.columns.values(), recorded.shot, recorded.time, *problem.signals}
    whole = ambiguous(paths, problem) | declared
    mapped = {fold(name) for name, header in recorded.columns.items() if "/" in header}
    return {path: path if path in whole or fold(last_part(path)) in mapped else last_part(path) for path in paths}


def last_part(path: str) -> str:
    return path.rpartition("/")[2]


class GroupNames(dict[str, str]):
    """By path, the name that each signal of one file was read under."""

    def shorten(self, paths: Collection[str], problem: Problem) -> dict[str, str]:
        """Names the paths that are new to the file, and gives the names of all these."""
        if not self.keys() >= set(paths):
            self.update(short_names([*self, *paths], problem) | self)
        return {path: self[path] for path in paths}


@dataclass(frozen=True)
class GroupedSource(Source):
    groups: GroupNames = field(default_factory=GroupNames)  # complete once a batch is read

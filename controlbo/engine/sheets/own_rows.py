"""Finds the trials that a sheet's rows without a number became, when the sheet was given before."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from controlbo.engine.sheets.stamps import Stamp
from experiments_db.vocabulary.problem import SEM
from experiments_db.vocabulary.records import Trial

# In the prediction of a trial that came from such a row:
ADDED_WITH = "added_with"  # the trials of its sheet
ADDED_IN = "added_in"  # the stamp of its sheet, if that had one


class OwnRow(NamedTuple):
    setting: Mapping[str, Any]
    outcomes: Mapping[str, Any]
    key: str | None


def origin_of(asked: Collection[int], stamps: Collection[Stamp]) -> dict[str, Any]:
    """Gives what a new trial remembers of its sheet. In a table of several batches, that is the latest."""
    return {ADDED_WITH: list(asked)} | ({ADDED_IN: str(max(stamps))} if stamps else {})


def added_before(trials: Sequence[Trial], asked: Collection[int], stamps: Collection[Stamp]) -> list[Trial]:
    """Gives the trials that came from earlier versions of a sheet, and that it does not name by number."""
    written = set(map(str, stamps))
    numbers = set(asked)

    def same_sheet(origin: Mapping[str, Any]) -> bool:
        if written and ADDED_IN in origin:
            return origin[ADDED_IN] in written
        # The next day's sheet may repeat a trial that was waiting, so one shared trial shows nothing.
        earlier = set(origin[ADDED_WITH])
        return (earlier <= numbers or numbers <= earlier) and bool(earlier) == bool(numbers)

    return [t for t in trials if ADDED_WITH in t.prediction and t.id not in numbers and same_sheet(t.prediction)]


def known_rows(
    rows: Sequence[OwnRow], added: Sequence[Trial], keyed: Mapping[str, Trial], unamended: Callable[[int], Trial]
) -> dict[int, Trial]:
    """Gives the trial of each row that has one, by its place: by key, else by setting and results, else by setting.

    Results come before order, so that repeats of one setting may be sorted.
    """
    found = {place: keyed[row.key] for place, row in enumerate(rows) if row.key and row.key in keyed}
    taken = {trial.id for trial in found.values()}
    versions = [(trial, one) for trial in added if trial.id not in taken for one in (trial, unamended(trial.id))]
    for names in ({name for row in rows for name in row.outcomes if not name.endswith(SEM)}, set()):
        waiting: dict[Hashable, deque[Trial]] = defaultdict(deque)
        for trial, version in versions:
            for has_key in {False, trial.key is None}:  # a row with a new key is no trial that has another
                waiting[_content(version.parameters, version.outcomes, names), has_key].append(trial)
        for place, row in enumerate(rows):
            alike = waiting[_content(row.setting, row.outcomes, names), row.key is not None]
            while alike and place not in found:
                if (trial := alike.popleft()).id not in taken:
                    found[place] = trial
                    taken.add(trial.id)
    return found


def _content(setting: Mapping[str, Any], outcomes: Mapping[str, Any], names: Collection[str]) -> Hashable:
    return frozenset(setting.items()), tuple(outcomes.get(name) for name in names)

"""Says what a campaign needs once its file declares names that its earlier shots lack."""

from collections.abc import Sequence

import numpy as np

from controlbo.phrasing import counted
from controlbo.spec import Config
from experiments_db.queries.history import History
from experiments_db.vocabulary.columns import EXCLUDED, gaps
from experiments_db.vocabulary.problem import MEASURED

STRETCH = 3  # shots at the start of a file. Fewer without a value are taken for a slip


def needs(config: Config, history: History, datasets: Sequence[str]) -> list[str]:
    """A sentence for each name that whole stretches of the past lack. Gaps here and there are not its concern."""
    needed = [name for name in config.inputs if name not in config.formula_contexts]
    inputs, outcomes, total = dict.fromkeys(needed, 0), dict.fromkeys(config.wanted, 0), 0
    for columns in filter(None, map(history.columns, datasets)):
        blank = np.full(len(columns["shot"]), np.nan)
        known = {
            name: ~gaps(columns.get(name, blank)) | ~gaps(columns.get(name + MEASURED, blank)) for name in config.names
        }
        absent = config.conditions.absent(columns)
        # A shot matters if it has a result. Signals alone, without any parameter, are no logbook.
        matters = np.any([known[name] for name in outcomes], axis=0) & (columns.get(EXCLUDED, blank) != 1)
        matters &= np.any([known[name] for name in config.parameters], axis=0)
        total += int(matters.sum())
        for counts in (inputs, outcomes):
            for name in counts:
                given = known[name][matters & ~absent.get(name, np.False_)]
                before = int(np.argmax(np.append(given, True)))  # shots, until its first value
                counts[name] += before if before >= min(len(given), STRETCH) or "trial" in columns else 0
    said = [
        f"{name} is unknown in {counted(count, 'earlier shot')}, which the model cannot use. If it had one value then, "
        f"put missing = {{ {name} = VALUE }} under [recorded]. Otherwise give it with `amend(where=...)`, "
        f'and the filter "{name} is null".'
        for name, count in inputs.items()
        if count
    ]
    return said + [
        f"No shot has a value of {name} yet, so only the other goals count for now. "
        "Tell it from here on. `amend` adds it to shots for which it is known."
        for name, count in outcomes.items()
        if count and count == total and name in config.goals and len(config.goals) > 1 and not config.bilevel
    ]

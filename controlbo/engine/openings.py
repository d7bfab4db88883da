"""What a user should know before a campaign's first shot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from controlbo.settings import Config
from experiments_db.queries.history import History
from experiments_db.storage.journal import orphans
from experiments_db.vocabulary.errors import listing, warn


def warn_of_renaming(config: Config, file: Path, history: History) -> None:
    """A campaign's name is by default that of its file, so renaming the file starts it all again."""
    campaigns = [name for name, dataset in history.datasets().items() if dataset.kind == "campaign"]
    alike = [
        name
        for name in campaigns
        if any(trial.parameters.keys() & config.parameters.keys() for trial in history.log(name).all()[-1:])
    ]
    if former := alike or [path.stem.rpartition("@")[2] for path in orphans(file)]:
        where = "Its database has trials of" if alike else "Its folder has a journal without a campaign file, of"
        warn(
            f"The campaign {config.name!r} is new, and may fire shots that were fired before. {where} "
            f'{listing(map(repr, former))}. If {file.name} was renamed, put name = "{former[-1]}" at its top to go on.'
        )


def warn_of_blind_start(config: Config, previous: Mapping[str, Any], history: History) -> None:
    """Imported shots show that the machine has been in use, but not where it stands now."""
    free = [name for name, parameter in config.parameters.items() if parameter.max_change and name not in previous]
    if not free or not (imported := history.imported()):
        return
    shots = history.frame(imported)[free].dropna(how="all")
    if len(shots):
        last = listing(f"{name} = {value}" for name, value in shots.iloc[-1].dropna().items())
        warn(
            f"max_change does not limit this first move of {listing(free)}, since no trial says where the machine is. "
            f"The last imported shot had {last}. Check that the machine can take the move."
        )

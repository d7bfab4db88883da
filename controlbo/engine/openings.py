"""What a user should know before a campaign's first shot."""

from pathlib import Path

from controlbo.safety.state import MachineState
from controlbo.spec import Config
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


def warn_of_imported_position(machine: MachineState) -> None:
    if machine.evidence == "import":
        advice = "If the machine is elsewhere, say so with `moved`."
        warn(f"max_change counts from the last imported shot, which had {machine.values()}. {advice}")

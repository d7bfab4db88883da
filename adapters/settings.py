"""The [adapter] table of a campaign file."""

from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field

from adapters.bilevel.machine import BilevelSettings
from adapters.evolution.machine import EvolutionSettings
from adapters.live.bluesky import BlueskySettings
from adapters.live.command import CommandSettings
from adapters.live.epics import EpicsSettings
from adapters.live.manual import ManualSettings
from adapters.live.python import PythonSettings, installed_kinds
from adapters.replay import ReplaySettings
from adapters.tokamak.machine import TokamakSettings
from adapters.torax import ToraxSettings
from experiments_db.vocabulary.errors import nearest

_BuiltIn = (
    ManualSettings
    | CommandSettings
    | PythonSettings
    | EpicsSettings
    | BlueskySettings
    | TokamakSettings
    | ToraxSettings
    | ReplaySettings
    | BilevelSettings
    | EvolutionSettings
)
_KINDS = [settings.model_fields["kind"].default for settings in get_args(_BuiltIn)]


def _known_kind(table: Any) -> Any:
    """Another package's kind is a `python` adapter, and the rest of the table is its options."""
    if not isinstance(table, dict):
        return table
    options = dict(table)
    kind = options.pop("kind", "manual")
    if kind in _KINDS:
        return {"kind": kind, **options}
    if str(kind) not in (added := installed_kinds()):
        raise ValueError(f"unknown kind {kind!r}. {nearest(str(kind), [*_KINDS, *added])}")
    return {"kind": "python", "target": added[kind], "options": options}


AdapterSettings = Annotated[_BuiltIn, Field(discriminator="kind"), BeforeValidator(_known_kind)]

"""Builds the bluesky adapter from its table. Bluesky itself is imported only then, since it is optional."""

from functools import reduce
from pathlib import Path
from typing import Any

from adapters.live.bluesky_table import BlueskyTable
from adapters.protocols import Adapter, Setup
from adapters.user_code import Given, load_object
from experiments_db.vocabulary.entries import require_known
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.extras import needs_extra


class BlueskySettings(BlueskyTable):
    def build(self, setup: Setup) -> Adapter:
        self._require_names(setup)
        with needs_extra("bluesky", "The bluesky adapter"):
            from adapters.live.bluesky_machine import Bluesky

        modules: dict[str, Any] = {}
        devices = _load(self.devices, setup.folder, modules)
        run_engine = _load(self.run_engine, setup.folder, modules) if self.run_engine else None
        return Bluesky(self, setup, devices, run_engine)

    def _require_names(self, setup: Setup) -> None:
        problem = setup.problem
        if problem.observed:
            raise InputError("The bluesky adapter sets every parameter, so none can be observed.")
        for key, needed, allowed in (
            ("setpoints", problem.parameters, problem.parameters),
            ("tolerance", (), problem.parameters),
            ("context", setup.observed, problem.context),
            ("outcomes", problem.wanted, self.outcomes),
            ("measured", (), problem.inputs),
            ("at_least", (), self.outcomes),
        ):
            require_known(getattr(self, key), allowed, f"a name for [adapter] {key}")
            if lacking := [name for name in needed if name not in getattr(self, key)]:
                raise InputError(f"[adapter] {key} needs a device for {lacking[0]}.")


def _load(reference: str, folder: Path, modules: dict[str, Any]) -> Any:
    """Runs each module once, so that the RunEngine's suspenders and subscriptions watch the devices that are moved."""
    module, _, path = reference.partition(":")
    if isinstance(reference, Given) or not path:
        return load_object(reference, folder)
    namespace = f"{module}:__dict__"
    try:
        if module not in modules:
            modules[module] = load_object(namespace, folder)
        name, *attributes = path.split(".")
        return reduce(getattr, attributes, modules[module][name])
    except InputError as error:
        raise InputError(str(error).replace(namespace, reference)) from error
    except (KeyError, AttributeError):
        raise InputError(f"Cannot load {reference!r} from {folder}: {module} has no {path}.") from None

"""A person as the machine."""

from typing import Literal, NoReturn

from adapters.protocols import Setup
from experiments_db.errors import InputError
from experiments_db.problem import Settings


class ManualSettings(Settings):
    kind: Literal["manual"] = "manual"

    def build(self, setup: Setup) -> NoReturn:
        raise InputError("This campaign has no machine to drive. Use `ask` and `tell`, or set [adapter] kind.")

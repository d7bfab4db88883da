"""What all tables of a campaign file share."""

import math
from numbers import Real
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

from experiments_db.vocabulary.errors import nearest

Level = Literal["upper", "lower"]


class Settings(BaseModel):
    """A frozen table of a campaign file, which refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {cls._advice(str(key))}")
        return table

    @classmethod
    def _advice(cls, key: str) -> str:
        for name, field in cls.model_fields.items():
            if key in getattr(field.annotation, "model_fields", ()):
                return f"It is a key of the table {name!r}."
        return nearest(key, cls.model_fields)


def as_number(value: object) -> float:
    """Gives a program's value as a float, or NaN. What people write goes through `cells.read_cell`."""
    try:
        return float(value) if isinstance(value, Real | str) else float(value.item())  # type: ignore[attr-defined]
    except (ValueError, OverflowError, AttributeError, TypeError, RuntimeError):
        return math.nan

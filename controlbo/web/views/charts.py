"""A chart as plain data. The page gives each style of series its colour, and a shape that does not depend on colour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from controlbo.phrasing import rounded
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.records import Array

Style = Literal[
    "shots", "faint", "bounds", "broke", "violations", "failed", "line", "steps", "dashed", "band", "best", "next"
]


def plain(values: Any) -> list[Any]:
    """For strict JSON, with None in each gap."""
    cells = np.asarray(values, dtype=object).tolist()
    cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    return [None if isinstance(cell, float) and not math.isfinite(cell) else cell for cell in cells]


def axis(name: str, declared: Variable | Outcome | None = None) -> dict[str, Any]:
    if declared is None:
        return {"title": name}
    title = f"{name} ({declared.unit})" if declared.unit else name
    if isinstance(declared, Variable) and not declared.numeric:
        return {"title": title, "choices": declared.choices}
    return {"title": title, "log": declared.log}


def labels(variable: Variable, values: Array) -> Any:
    """From the coordinates of `Space`, where a category is its index."""
    choices = variable.choices or []
    return values if variable.numeric else [choices[int(x)] if 0 <= x < len(choices) else None for x in values]


@dataclass
class Chart:
    x: dict[str, Any]
    y: dict[str, Any]
    title: str = ""
    series: list[dict[str, Any]] = field(default_factory=list)
    rules: list[dict[str, Any]] = field(default_factory=list)  # horizontal lines
    surface: dict[str, Any] | None = None

    def add(self, style: Style, name: str, x: Any, y: Any) -> None:
        if any(cell is not None for cell in plain(y)):
            self.series.append({"style": style, "name": name, "x": plain(x), "y": plain(y)})

    def add_band(self, name: str, x: Any, low: Any, high: Any) -> None:
        self.series.append({"style": "band", "name": name, "x": plain(x), "y": plain(low), "high": plain(high)})

    def add_limits(self, outcome: Outcome) -> None:
        word = "critical: " * bool(outcome.critical)
        for side, bound in outcome.edges:
            self.rules.append({"y": bound, "name": f"{word}at {'least' if side > 0 else 'most'} {rounded(bound)}"})

    def fill(self, name: str, x: Any, y: Any, z: Array, smooth: bool) -> None:
        self.surface = {"name": name, "x": plain(x), "y": plain(y), "z": list(map(plain, z)), "smooth": smooth}


@dataclass(frozen=True)
class Figure:
    caption: str
    charts: Sequence[Chart] = ()
    choices: dict[str, Any] = field(default_factory=dict)  # what the reader may pick, and what is picked

"""A chart as plain data. A category's coordinate is its index among the choices."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from controlbo.phrasing import rounded
from controlbo.presentation.facts import written
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.outcomes import Outcome

Link = tuple[str, int] | int  # a dataset and a shot's number, or the place of a setting among those of the section


@dataclass
class Axis:
    name: str
    unit: str = ""
    scale: Literal["linear", "log", "symlog", "count", "percent"] = "linear"
    choices: list[str] | None = None
    spans: list[float] = field(default_factory=list)  # values that are in view, whatever the data
    per: float = 1.0  # what is added to a chart is divided by this, as seconds are for a clock of hours

    @classmethod
    def of(cls, name: str, declared: Variable | Outcome) -> "Axis":
        if isinstance(declared, Variable) and not declared.numeric:
            return cls(name, declared.unit, choices=[written(choice) for choice in declared.choices or ()])
        return cls(name, declared.unit, "log" if declared.log else "linear")


@dataclass
class Series:
    style: str  # one of drawing.STYLES
    name: str  # in the legend, unless it is empty
    x: list[float]
    y: list[float]
    high: list[float] | None = None  # of a band, whose low edge is y
    shade: int | None = None  # tells apart the series of one style
    links: Sequence[Link] = ()  # by point
    labels: Sequence[str] = ()  # by point: its true value, where it has a link


@dataclass
class Chart:
    subject: str  # tells the charts of one view apart
    x: Axis
    y: Axis
    title: str = ""
    origin: str = ""  # says that its data is simulated
    wide: bool = False
    alt: str = ""  # for a reader who cannot see it
    series: list[Series] = field(default_factory=list)
    levels: dict[str, float] = field(default_factory=dict)  # horizontal lines, by name
    surface: tuple[str, list[float], list[float], list[list[float]]] | None = None  # its name, x, y and z[y][x]

    def add(self, style: str, name: str, x: Any, y: Any, high: Any = None, **rest: Any) -> None:
        """Adds a series, unless it has no value."""
        if not np.isnan(np.asarray(y, float)).all():
            top = None if high is None else _floats(high)
            self.series.append(Series(style, name, _floats(np.asarray(x, float) / self.x.per), _floats(y), top, **rest))

    def add_diagonal(self, name: str) -> None:
        values = [value for one in self.series for value in one.x + one.y]
        ends = [min(values, default=np.nan), max(values, default=np.nan)]
        self.add("diagonal", name, ends, ends)

    def add_limits(self, outcome: Outcome) -> None:
        critical = "critical: " * bool(outcome.critical)
        for side, bound in outcome.edges:
            self.levels[f"{critical}at {'least' if side > 0 else 'most'} {rounded(bound)}"] = bound
        if outcome.ceiling is not None:
            self.levels[f"ceiling {rounded(outcome.ceiling)}"] = outcome.ceiling

    def fill(self, name: str, x: Any, y: Any, z: Any) -> None:
        self.surface = name, _floats(x), _floats(y), _floats(z)


def _floats(values: Any) -> Any:
    return np.asarray(values, float).tolist()

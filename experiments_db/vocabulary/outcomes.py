"""The declaration of an outcome, and of how a trace gives it."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.tables import Level, Settings

SECONDS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9, "min": 1 / 60, "h": 1 / 3600, "d": 1 / 86400}  # per second
SUMMARIES = ("mean", "final", "max", "min", "integral")  # of a signal over a window


class Event(Settings):
    """A signal that stays past a threshold. Times are on the `clock` in the file, and in seconds once checked."""

    signal: str
    """The name of the trace."""
    above: float | None = None
    """The threshold, for a signal that rises past it. Give this or `below`."""
    below: float | None = None
    """The threshold, for a signal that falls past it."""
    hold: float = Field(default=0.0, ge=0)
    """How long the signal must stay past it. The event's time is the start of that hold."""
    after: float | None = Field(default=None, ge=0)
    """What the signal does before this time does not count."""

    @model_validator(mode="after")
    def _one_threshold(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("give either above or below")
        return self

    def in_seconds(self, tick: float) -> Self:
        """Converts its times from a clock whose unit has `tick` seconds."""
        return self.model_copy(update={"hold": self.hold * tick, "after": self.after and self.after * tick})

    @property
    def side(self) -> float:
        """A value is past the threshold where side * (value - threshold) > 0."""
        return 1.0 if self.above is not None else -1.0

    @property
    def threshold(self) -> float:
        return self.above if self.above is not None else self.below or 0.0


class Window(Settings):
    """A signal over a part of the shot. Times are on the `clock` in the file, and in seconds once checked."""

    signal: str
    """The name of the trace."""
    start: float = 0.0
    """When the window opens."""
    end: float | None = None
    """When it closes, by default at the end of the shot. But for a `mean`, that is no earlier than the last fixed time
    of any waveform.
    """

    @model_validator(mode="after")
    def _has_a_length(self) -> Self:
        if self.end is not None and self.end <= self.start:
            raise ValueError("end must be later than start")
        return self

    def in_seconds(self, tick: float) -> Self:
        return self.model_copy(update={"start": self.start * tick, "end": self.end and self.end * tick})


class Outcome(Settings):
    """A result of a shot: an objective, a constraint, or just a value to keep."""

    goal: Literal["maximize", "minimize"] | None = None
    """Makes it an objective. Several goals give a Pareto set."""
    target: float | None = None
    """In place of a goal: the value to come near."""
    weight: float | None = Field(default=None, gt=0)
    """Per unit of the outcome. If every goal has one, they are one goal: their weighted sum."""
    at_most: float | None = None
    """A constraint: its upper bound."""
    at_least: float | None = None
    """A constraint: its lower bound."""
    critical: bool | None = None
    """With `true`, the constraint is not to be risked in any single shot."""
    risk: float | None = Field(default=None, gt=0, lt=1)
    """The share of single shots that may break the constraint."""
    ceiling: float | None = None
    """A value at or over it is censored: it means "at least this". Under `"maximize"`, such a shot is a success."""
    event: Event | None = None
    """Derives the outcome from a trace, as the time of an event."""
    mean: Window | None = None
    """Derives the outcome from a trace, as its mean over a window."""
    final: Window | None = None
    """Likewise, as its last value."""
    max: Window | None = None
    """Likewise, as its greatest value."""
    min: Window | None = None
    """Likewise, as its least value."""
    integral: Window | None = None
    """Likewise, as its integral over time on the `clock`."""
    formula: str | None = None
    """An expression that computes it from parameters, contexts and other outcomes."""
    log: bool = False
    """Model it on a log scale. Use it for a positive outcome that spans decades."""
    unit: str = ""
    """A label. An event's time is given in it if it is `s`, `ms`, `us`, `ns`, `min`, `h` or `d`, and else on the
    `clock`.
    """
    level: Level | None = None
    """In a bilevel campaign, whether it is the leader's (upper) or the follower's (lower)."""
    cost: float | None = Field(default=None, gt=0)
    """In a bilevel campaign, what one query of it costs, by default 1."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.at_least is not None and self.at_most is not None and self.at_least >= self.at_most:
            raise ValueError("at_least must be below at_most")
        if self.goal and self.target is not None:
            raise ValueError("a target is a goal: give only one of the two")
        if self.weight and not self.goal and self.target is None:
            raise ValueError("weight needs a goal or a target")
        if self.level and (self.weight or self.target is not None):
            raise ValueError("a bilevel campaign takes no target or weight: each query measures one goal as it is")
        if self.target is not None and self.constrained and self.margin(np.array(self.target)) < 0:
            raise ValueError("the target breaks the constraint")
        if self.target is not None and self.ceiling is not None and self.target > self.ceiling:
            raise ValueError("the target is above the ceiling, past which nothing is measured")
        if self.critical and not self.constrained:
            raise ValueError("critical needs a constraint: give at_most or at_least")
        if self.risk and not self.constrained:
            raise ValueError("risk needs a constraint: give at_most or at_least")
        if self.risk and self.critical:
            raise ValueError("critical means that no shot is to break the constraint, so it takes no risk")
        if sum(way is not None for way in (self.event, self.formula, *(getattr(self, key) for key in SUMMARIES))) > 1:
            raise ValueError(f"give only one of event, {', '.join(SUMMARIES)} and formula")
        if self.formula is not None and self.ceiling is not None:
            raise ValueError("a formula takes no ceiling: write min(..., ceiling) in it")
        if self.event and self.ceiling is not None and (self.at_least or 0) > self.ceiling:
            raise ValueError("at_least is above the ceiling, which no shot can pass")
        levels = (self.at_most, self.at_least, self.ceiling, self.target)
        if self.log and any(level is not None and level <= 0 for level in levels):
            raise ValueError("log = true needs a target, a ceiling and constraints above 0")
        if self.event and self.ceiling is not None and self.ceiling <= 0:
            raise ValueError("the ceiling of a time to an event must be above 0")
        return self

    def on_clock(self, clock: str) -> Self:
        """Converts its times to seconds. An event is timed on the `clock`, unless its `unit` is another time."""
        tick, key = 1 / SECONDS[clock], "event" if self.event else self.summary
        if not key:
            return self
        unit = {"unit": clock} if self.event and self.unit not in SECONDS else {}
        return self.model_copy(update={key: getattr(self, key).in_seconds(tick), **unit})

    @property
    def summary(self) -> str | None:
        """The one of the `SUMMARIES` that gives it."""
        return next((key for key in SUMMARIES if getattr(self, key)), None)

    @property
    def window(self) -> Window | None:
        return getattr(self, self.summary) if self.summary else None

    @property
    def signal(self) -> str | None:
        """The one whose trace gives this outcome."""
        definition = self.event or self.window
        return definition.signal if definition else None

    @property
    def sign(self) -> float:
        """The factor that makes higher better."""
        return -1.0 if self.goal == "minimize" else 1.0

    @property
    def success_at(self) -> float | None:
        """A shot succeeds by reaching the ceiling of a goal that is maximised."""
        return self.ceiling if self.goal == "maximize" else None

    @property
    def constrained(self) -> bool:
        return self.at_most is not None or self.at_least is not None

    @property
    def edges(self) -> list[tuple[int, float]]:
        """Pairs of side and bound. The constraint holds where side * (value - bound) >= 0 for each."""
        return [(side, bound) for side, bound in ((1, self.at_least), (-1, self.at_most)) if bound is not None]

    def margin(self, values: Array) -> Array:
        """Gives how far each value lies inside the nearer bound. It is negative where the constraint is broken."""
        return np.min([side * (values - bound) for side, bound in self.edges], axis=0)

    @property
    def per_second(self) -> float:
        """An event's time is given in the outcome's unit, where that is a unit of time."""
        return SECONDS.get(self.unit, 1.0)

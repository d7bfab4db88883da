"""The declaration of an input: a parameter or a context."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from experiments_db.vocabulary.tables import Level, Settings, as_number


class Variable(Settings):
    """An input of the machine: a range of numbers, or a list of choices."""

    low: float | None = None
    high: float | None = None
    log: bool = False
    choices: list[Any] | None = None
    unit: str = ""

    @model_validator(mode="after")
    def _range_or_choices(self) -> Self:
        if self.choices is not None:
            if extra := sorted(self.model_fields_set & {"low", "high", "step"}):
                raise ValueError(f"choices cannot be combined with {extra[0]}")
            if not all(isinstance(c, str | int | float) and c == c for c in self.choices):
                raise ValueError("each choice must be a text, a number, true or false")
            if not self.choices or len(set(self.choices)) < len(self.choices):
                raise ValueError("choices needs at least one entry, and no entry twice")
            if not self.numeric and (extra := sorted(self.model_fields_set & {"log", "max_change", "window"})):
                raise ValueError(f"{extra[0]} needs numbers, and these choices are not two or more numbers")
        elif self.low is None or self.high is None:
            raise ValueError("give both low and high, or choices")
        if self.numeric:
            low, high = self.bounds
            if low >= high:
                raise ValueError(f"low ({low:g}) must be below high ({high:g})")
            if not math.isfinite(high - low):
                raise ValueError("the range is too wide to compute with")
            if self.log and low <= 0:
                raise ValueError("log = true needs values above 0")
        return self

    @cached_property
    def numeric(self) -> bool:
        """Whether values have an order. Choices that are all numbers do."""
        if self.choices is None:
            return True
        return len(self.choices) > 1 and not any(isinstance(c, str | bool) for c in self.choices)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        ends: Any = self.choices or (self.low, self.high)
        return float(min(ends) if self.choices else ends[0]), float(max(ends) if self.choices else ends[1])

    def far_outside(self, value: float) -> bool:
        """By more than the whole range, as a slip of the unit or of the decimal mark would put it."""
        low, high = self.bounds
        return not 2 * low - high <= value <= 2 * high - low

    def choice(self, value: object) -> Any:
        """The choice that `value` spells, or None. Files and terminals turn 1 into "1", and back."""
        for choice in self.choices or ():
            if choice == value:
                return choice
        for choice in self.choices or ():
            if isinstance(choice, bool):
                if str(choice).lower() == str(value).strip().lower():
                    return choice
            elif str(choice) == str(value).strip() or as_number(choice) == as_number(value):
                return choice
        return None

    def spelled(self, value: Any) -> Any:
        """A value as users get it: a choice as it was declared, and a whole number of whole steps as an int."""
        return value if (choice := self.choice(value)) is None else choice


class Parameter(Variable):
    """An input that the optimiser sets."""

    step: float | None = Field(default=None, gt=0)
    max_change: float | None = Field(default=None, gt=0)
    start: Any = None  # its value at the machine's working point
    per_batch: bool | None = None  # one value serves all trials of a batch
    target: Any = None  # of a fidelity: the value at which answers are wanted
    cost: list[float] | None = None  # of a run at each choice, or at low and at high
    level: Level | None = None
    observed: bool | None = None  # the follower sets it, and each shot reports it

    def cost_at(self, value: Any) -> float:
        """Of a fidelity. A value that is no longer a choice counts as the dearest."""
        assert self.cost
        if self.choices and value in self.choices:
            return self.cost[self.choices.index(value)]
        return max(self.cost) if self.choices else float(np.interp(value, self.bounds, self.cost))

    def spelled(self, value: Any) -> Any:
        whole = self.step and all(isinstance(x, float) and x.is_integer() for x in (value, self.step, *self.bounds))
        return int(value) if whole and abs(value) < 2**53 else super().spelled(value)

    @model_validator(mode="after")
    def _step_fits(self) -> Self:
        if self.step and self.step > (self.bounds[1] - self.bounds[0]) * (1 + 1e-9):
            raise ValueError(f"step ({self.step:g}) is wider than the range")
        if self.step and self.max_change and self.max_change < self.step:
            raise ValueError("max_change is below step, so the parameter could never move")
        return self

    @model_validator(mode="after")
    def _named_values_are_allowed(self) -> Self:
        for key, value in (("start", self.start), ("target", self.target)):
            if value is None:
                continue
            if self.choices:
                if self.choice(value) is None:
                    raise ValueError(f"{key} ({value!r:.60}) is not one of the choices")
            elif type(value) not in (int, float) or not self.bounds[0] <= value <= self.bounds[1]:
                raise ValueError(f"{key} must be a number from {self.low:g} to {self.high:g}, not {value!r:.60}")
            elif not self.on_step(value):
                raise ValueError(f"{key} ({value!r}) is not on the steps of {self.step:g} from {self.low:g}")
        return self

    @model_validator(mode="after")
    def _whole_fidelity(self) -> Self:
        if (self.target is None) != (self.cost is None):
            raise ValueError("a fidelity needs both target and cost")
        if self.cost is not None and (len(self.cost) != len(self.choices or self.bounds) or min(self.cost) <= 0):
            raise ValueError(f"cost needs a number above 0 for {'each choice' if self.choices else 'low and for high'}")
        return self

    def on_step(self, value: float) -> bool:
        return not self.step or abs((steps := (value - self.bounds[0]) / self.step) - round(steps)) <= 1e-6


class Context(Variable):
    """An input that is known before a shot and set by someone else."""

    window: float | None = Field(default=None, ge=0)
    since: str | None = None  # counts the shots since this outcome was last other than 0

    @model_validator(mode="after")
    def _counts_in_a_range(self) -> Self:
        if self.since is not None and self.choices is not None:
            raise ValueError("since counts shots, so it needs low and high in place of choices")
        return self

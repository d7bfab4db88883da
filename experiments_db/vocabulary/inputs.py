"""The declaration of an input: a parameter or a context."""

import hashlib
import math
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.tables import Level, Settings, as_number


class Descriptors(str):
    """A table of descriptors that has been read. It reads as the name of its file."""

    coordinates: Array  # (choices + others, k), in which two choices are about 1 apart
    others: list[Any]  # the rows that are no choices, though a shot of the past may have had them
    source: Any  # the file's path, or a DataFrame

    def __repr__(self) -> str:
        """It changes with the content, so that a campaign follows an edit of the file."""
        return f"{super().__repr__()} ({hashlib.sha256(self.coordinates.tobytes()).hexdigest()[:16]})"


def _keep_read(value: object, as_text: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, Descriptors) else as_text(value)


class Variable(Settings):
    """An input of the machine: a range of numbers, or a list of choices."""

    low: float | None = None
    """The lower end of the range. Shots outside the range are still learned from."""
    high: float | None = None
    """The upper end of the range."""
    log: bool = False
    """Model it on a log scale."""
    choices: list[Any] | None = None
    """The allowed values, in place of a range. Numbers are taken as ordered, and anything else as categories. With
    `descriptors`, the rows to choose from, by default all. Past shots with another row still count.
    """
    periodic: bool | None = None
    """With `true`, `low` and `high` are the same point, as for an angle."""
    descriptors: Annotated[str, WrapValidator(_keep_read)] | None = None
    """The path of a table with a row for each choice, whose numeric columns describe it. It may have 100,000 rows, is
    read like an imported table, and is read again whenever it changes.
    """
    by: str | None = None
    """The column of `descriptors` that names the choices, by default the first."""
    unit: str = ""
    """A label. If it changes, the stored values need `convert`."""

    @model_validator(mode="after")
    def _described_or_periodic(self) -> Self:
        if self.by is not None and self.descriptors is None:
            raise ValueError("by names a column of descriptors, and there are none")
        if self.descriptors is not None and self.model_fields_set & {"low", "high", "step", "log"}:
            raise ValueError("descriptors are for choices, and not for a range")
        if self.periodic and (self.log or self.choices is not None or self.descriptors is not None):
            raise ValueError("periodic needs low and high, and no log. For a few angles, give a step")
        return self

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
        elif self.descriptors is None and (self.low is None or self.high is None):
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
        """Whether values have an order. Choices that are all numbers do, unless they stand for descriptors."""
        if self.descriptors is not None:
            return False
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

    @cached_property
    def _words(self) -> frozenset[str]:
        return frozenset(choice for choice in self.choices or () if isinstance(choice, str))

    @property
    def mixes_words_and_numbers(self) -> bool:
        return 0 < len(self._words) < len(self.choices or ())

    def choice(self, value: object) -> Any:
        """The choice that `value` spells, or None. Files and terminals turn 1 into "1", and back."""
        if isinstance(value, str) and value in self._words:
            return str(value)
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
    """Allowed values are `low` plus whole steps. If `low`, `high` and `step` are all whole numbers, settings hold an
    integer: 5, and not 5.0.
    """
    max_change: float | None = Field(default=None, gt=0)
    """The largest move from one shot to the next."""
    when: str | None = Field(default=None, min_length=1)
    """A condition on other parameters. Where it is false, this parameter is absent."""
    start: Any = None
    """Its value at the machine's working point. Give it to every parameter or to none."""
    per_batch: bool | None = None
    """With `true`, all trials of a batch share one value, as samples in one oven do."""
    target: Any = None
    """With `cost`, it makes the parameter a fidelity. This is the value at which answers are wanted."""
    cost: list[float] | None = None
    """Of a fidelity: the cost of a run at each choice, or at `low` and at `high`, and linear between."""
    level: Level | None = None
    """In a bilevel campaign, whether the leader (upper) or the follower (lower) sets it."""
    observed: bool | None = None
    """With `true`, the follower sets it, and each shot reports it."""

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
    def _may_be_absent(self) -> Self:
        if self.when and self.max_change:
            raise ValueError("when takes no max_change: nothing says where a parameter is while it is absent")
        if self.target is not None and (self.when or self.periodic):
            raise ValueError("a fidelity is in every run and has two ends, so it takes no when or periodic")
        return self

    @model_validator(mode="after")
    def _whole_fidelity(self) -> Self:
        if (self.target is None) != (self.cost is None):
            raise ValueError("a fidelity needs both target and cost")
        if self.cost is not None and (len(self.cost) != len(self.choices or self.bounds) or min(self.cost) <= 0):
            raise ValueError(f"cost needs a number above 0 for {'each choice' if self.choices else 'low and for high'}")
        return self

    def takes(self, value: float) -> bool:
        """Says whether a number is within the bounds, and on the steps or among the choices."""
        return (
            value in self.choices if self.choices else self.bounds[0] <= value <= self.bounds[1] and self.on_step(value)
        )

    def on_step(self, value: float) -> bool:
        return not self.step or abs((steps := (value - self.bounds[0]) / self.step) - round(steps)) <= 1e-6


class Context(Variable):
    """An input that is known before a shot and set by someone else."""

    window: float | None = Field(default=None, ge=0)
    """How near a replayed shot must be, by default 5% of the range."""
    since: str | None = None
    """Names an outcome. The campaign then counts the shots since that was last other than 0, up to `high`. Use it for
    what earlier shots did to the machine, such as a disruption.
    """

    @model_validator(mode="after")
    def _counts_in_a_range(self) -> Self:
        if self.since is not None and self.choices is not None:
            raise ValueError("since counts shots, so it needs low and high in place of choices")
        return self

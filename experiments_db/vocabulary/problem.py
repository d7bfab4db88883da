"""The declaration of a problem: what is set, what is known, what is measured, and how files name them."""

import math
from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Self, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from experiments_db.vocabulary.computed import Computed
from experiments_db.vocabulary.errors import InputError, listing, nearest
from experiments_db.vocabulary.expressions import Limit, parse_limits
from experiments_db.vocabulary.waveforms import Points, Waveform

RESERVED = ("shot", "dataset", "trial", "state")
MEASURED = ".measured"
AT_LEAST = ".at_least"
SECONDS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9, "min": 1 / 60, "h": 1 / 3600}  # units per second
SETTINGS_TRIED = 2048  # to find one at which a waveform is unsound

Value = float | str
Level = Literal["upper", "lower"]


class Settings(BaseModel):
    """A frozen table of a campaign file, which refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {nearest(str(key), cls.model_fields)}")
        return table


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


class Event(Settings):
    """A signal that stays past a threshold for `hold` seconds. What it does before `after` does not count."""

    signal: str
    above: float | None = None
    below: float | None = None
    hold: float = Field(default=0.0, ge=0)
    after: float | None = Field(default=None, ge=0)  # s

    @model_validator(mode="after")
    def _one_threshold(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("give either above or below")
        return self

    @property
    def side(self) -> float:
        """A value is past the threshold where side * (value - threshold) > 0."""
        return 1.0 if self.above is not None else -1.0

    @property
    def threshold(self) -> float:
        return self.above if self.above is not None else self.below or 0.0


class Mean(Settings):
    """The mean of a signal over a window of the shot."""

    signal: str
    start: float = 0.0  # s
    end: float | None = None  # by default the shot's

    @model_validator(mode="after")
    def _has_a_length(self) -> Self:
        if self.end is not None and self.end <= self.start:
            raise ValueError("end must be later than start")
        return self


class Outcome(Settings):
    """A result of a shot: an objective, a constraint, or just a value to keep."""

    goal: Literal["maximize", "minimize"] | None = None
    at_most: float | None = None
    at_least: float | None = None
    critical: bool | None = None  # no single shot is to break the constraint
    risk: float | None = Field(default=None, gt=0, lt=1)  # the share of single shots that may break it
    ceiling: float | None = None
    event: Event | None = None
    mean: Mean | None = None
    formula: str | None = None  # of parameters, contexts and other outcomes
    log: bool = False
    unit: str = ""
    level: Level | None = None
    cost: float | None = Field(default=None, gt=0)  # of one query, in a bilevel campaign; 1 unless given

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.at_least is not None and self.at_most is not None and self.at_least >= self.at_most:
            raise ValueError("at_least must be below at_most")
        if self.critical and not self.constrained:
            raise ValueError("critical needs a constraint: give at_most or at_least")
        if self.risk and not self.constrained:
            raise ValueError("risk needs a constraint: give at_most or at_least")
        if self.risk and self.critical:
            raise ValueError("critical means that no shot is to break the constraint, so it takes no risk")
        if sum(way is not None for way in (self.event, self.mean, self.formula)) > 1:
            raise ValueError("give only one of event, mean and formula")
        if self.formula is not None and self.ceiling is not None:
            raise ValueError("a formula takes no ceiling: write min(..., ceiling) in it")
        if self.event and self.ceiling is not None and (self.at_least or 0) > self.ceiling:
            raise ValueError("at_least is above the ceiling, which no shot can pass")
        if self.log and any(edge is not None and edge <= 0 for edge in (self.at_most, self.at_least, self.ceiling)):
            raise ValueError("log = true needs a ceiling and constraints above 0")
        if self.event and self.ceiling is not None and self.ceiling <= 0:
            raise ValueError("the ceiling of a time to an event must be above 0")
        return self

    @property
    def signal(self) -> str | None:
        """The one whose trace gives this outcome."""
        definition = self.event or self.mean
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

    @property
    def per_second(self) -> float:
        """An event's time is given in the outcome's unit, where that is a unit of time."""
        return SECONDS.get(self.unit, 1.0)


class Recorded(Settings):
    """How recorded files map onto the declared names."""

    shot: str = "shot"
    key: str | None = Field(default=None, min_length=1)  # a column of any text that identifies a row
    time: str = "time"
    time_unit: Literal["s", "ms", "us", "ns", "min", "h"] = "s"
    start: float | Literal["first_sample"] | None = None  # s: the shot's zero on the file's clock
    end: Event | None = None  # the shot is over once this signal, having been clear of its threshold, is past it
    early_window: float = Field(default=0.1, gt=0)  # s
    columns: dict[str, str] = {}
    missing: dict[str, Value] = {}
    censored: dict[str, str] = {}
    # The rest says how files are spelled, and is needed only where a file leaves that open.
    separator: str | None = Field(default=None, pattern=r'^[^"\r\n]$')
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    encoding: str | None = None
    header_line: int | None = Field(default=None, ge=1)
    header: list[str] | None = Field(default=None, min_length=1)  # the names of the columns, for a file without any
    sheet: str | None = None
    empty: list[Value] = []  # further spellings of an empty cell
    signals: dict[str, str] = {}  # MDSplus expressions, by the name to store them under

    @field_validator("start", mode="before")
    @classmethod
    def _seconds_or_first_sample(cls, start: Any) -> Any:
        if start not in (None, "first_sample") and (
            isinstance(start, str | bool) or not math.isfinite(as_number(start))
        ):
            raise ValueError(f'give a number of seconds, or "first_sample", not {start!r:.60}')
        return start


class Problem(Settings):
    """Everything that the store, the adapters and the methods must agree on."""

    limits: list[str] = []
    parameters: dict[str, Parameter] = {}
    context: dict[str, Context] = {}
    outcomes: dict[str, Outcome] = {}
    waveforms: dict[str, list[Any]] | None = None
    recorded: Recorded = Recorded()

    @field_validator("parameters", "context", "outcomes")
    @classmethod
    def _usable_names(cls, table: dict[str, Any]) -> dict[str, Any]:
        for name in table:
            if name in RESERVED or name.endswith((MEASURED, AT_LEAST)):
                raise ValueError(f"the name {name!r} is reserved. Rename it and map it in [recorded] columns")
            if not name.strip():
                raise ValueError("a name cannot be empty")
        return table

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in self.names:
            if self.names.count(name) > 1:
                raise ValueError(f"{name!r} is declared twice")
        references = [("[recorded] missing", name, self.names) for name in self.recorded.missing]
        references += [("[recorded] censored", name, list(self.outcomes)) for name in self.recorded.censored]
        references += [
            (f"[context.{name}] since", context.since, list(self.outcomes))
            for name, context in self.context.items()
            if context.since is not None
        ]
        for place, name, valid in references:
            if name not in valid:
                raise ValueError(f"{place}: {name!r} is not declared for this. {nearest(name, valid)}")
        for name, value in self.recorded.missing.items():
            if isinstance(value, str) and name in self.numeric_names:
                raise ValueError(f"[recorded] missing: {name} needs a number, not {value!r}")
        self._check_start(self.rules)
        self._check_waveforms()
        if self.computed.formulas and self.goals and not self.wanted:
            raise ValueError(
                "[outcomes]: no goal or constraint needs a reading, so there is nothing to learn from shots"
            )
        if self.targets and self.critical:
            raise ValueError("[parameters]: a safe search takes small steps, so it cannot go between fidelities")
        if self.bilevel and (self.targets or self.computed.formulas):
            raise ValueError("a bilevel campaign takes no formula and no fidelity")
        if self.bilevel:
            self.check_levels()
        elif priced := [name for name, outcome in self.outcomes.items() if outcome.cost]:
            raise ValueError(f"[outcomes.{priced[0]}]: cost is for bilevel campaigns, and nothing here has a level")
        return self

    def _check_start(self, rules: list[Limit]) -> None:
        if not self.start:
            return
        if lacking := [name for name in self.parameters if name not in self.start]:
            raise ValueError(f"[parameters]: start is for every parameter or for none. Give it to {listing(lacking)}")
        if broken := [repr(rule.text) for rule in rules if not rule.holds(self.start)]:
            raise ValueError(f"[parameters]: the start breaks the limit {listing(broken)}")

    def _check_waveforms(self) -> None:
        """Tries corners of the bounds, and settings between. Each trial is checked too, so a miss fires nothing."""
        if not self.curves:
            return
        rng, settings = np.random.default_rng(0), {}
        for name, variable in self.inputs.items():
            if variable.numeric:
                low, high = variable.bounds
                inside = rng.choice(variable.choices or np.linspace(low, high, 101), SETTINGS_TRIED)
                at_bound = rng.random(SETTINGS_TRIED) < np.linspace(2, 0, SETTINGS_TRIED)
                settings[name] = np.where(at_bound, rng.choice([low, high], SETTINGS_TRIED), inside)
        allowed = np.all([np.ones(SETTINGS_TRIED), *(rule.holds(settings) for rule in self.rules)], axis=0)
        for name, waveform in self.curves.items():
            for row in np.flatnonzero(waveform.faulty(settings) & allowed)[:1]:
                try:
                    waveform.points({key: values[row] for key, values in settings.items()})
                except ValueError as error:
                    advice = ". Narrow the bounds, or rule that out under `limits`" * bool(waveform.names)
                    raise ValueError(f"[waveforms] {name}: {error}{advice}") from None

    @cached_property
    def curves(self) -> dict[str, Waveform]:
        """The parsed `waveforms`."""
        curves, numeric = {}, [name for name, variable in self.inputs.items() if variable.numeric]
        for name, points in (self.waveforms or {}).items():
            try:
                if name in self.outcomes or name in RESERVED:
                    raise ValueError("that is the name of an outcome, or a reserved one")
                curves[name] = Waveform.parsed(points, numeric)
            except ValueError as error:
                raise ValueError(f"[waveforms] {name}: {error}") from None
        return curves

    def waveform_points(self, setting: Mapping[str, Any]) -> dict[str, Points]:
        """Of each waveform, for the parameters and the context of one shot."""
        points = {}
        for name, waveform in self.curves.items():
            try:
                points[name] = waveform.points(setting)
            except ValueError as error:
                raise InputError(f"The waveform {name} cannot be played: {error}.") from None
        return points

    def check_levels(self) -> None:
        """Raises ValueError unless this is a whole bilevel problem."""
        for table, names in (("parameters", list(self.parameters)), ("outcomes", self.wanted)):
            if lacking := [name for name in names if not getattr(self, table)[name].level]:
                raise ValueError(
                    f'[{table}]: in a bilevel campaign, give level = "upper" or "lower" to {listing(lacking)}'
                )
        for level in get_args(Level):
            if not any(parameter.level == level for parameter in self.parameters.values()):
                raise ValueError(f'[parameters]: a bilevel campaign needs a parameter with level = "{level}"')
            if len(goals := [name for name in self.goals if self.outcomes[name].level == level]) != 1:
                raise ValueError(
                    f'[outcomes]: a bilevel campaign needs exactly one goal with level = "{level}", '
                    f"and this has {listing(goals) or 'none'}"
                )

    @cached_property
    def bilevel(self) -> bool:
        return any(p.level for p in self.parameters.values()) or any(o.level for o in self.outcomes.values())

    def goal_of(self, level: Level) -> str:
        return next(name for name in self.goals if self.outcomes[name].level == level)

    def constraints_of(self, level: Level) -> list[str]:
        return [name for name, outcome in self.outcomes.items() if outcome.constrained and outcome.level == level]

    def required(self, wanted: list[str]) -> list[str]:
        """The outcomes without which a trial that wants `wanted` has no result."""
        if self.bilevel:
            return [name for name in wanted if name in self.outcomes]
        return self.readings(self.goals + self.critical) or self.wanted

    @cached_property
    def computed(self) -> Computed:
        given = {name: outcome.formula for name, outcome in self.outcomes.items() if outcome.formula is not None}
        return Computed.parsed(given, self.numeric_names)

    def readings(self, names: list[str]) -> list[str]:
        """These outcomes, with each formula replaced by the outcomes that it is computed from."""
        needed = self.computed.needed(names)
        ordered = dict.fromkeys((*names, *self.outcomes))
        return [name for name in ordered if name in needed and name not in self.computed]

    @cached_property
    def formula_contexts(self) -> list[str]:
        """The contexts that a formula uses. Such as a target, they mostly leave the readings as they are."""
        needed = self.computed.needed(self.judged)
        return [name for name in self.context if name in needed]

    @cached_property
    def targets(self) -> dict[str, Any]:
        """By fidelity, the value at which answers are wanted."""
        given = {name: one for name, one in self.parameters.items() if one.target is not None}
        return {name: one.spelled(one.target if one.choices else float(one.target)) for name, one in given.items()}

    def cost_of(self, setting: Mapping[str, Any]) -> float:
        """Of a run. Those of several fidelities multiply."""
        return math.prod(self.parameters[name].cost_at(setting.get(name, self.targets[name])) for name in self.targets)

    @property
    def critical(self) -> list[str]:
        return [name for name, outcome in self.outcomes.items() if outcome.critical]

    @property
    def start(self) -> dict[str, Any]:
        """The working point, which is empty if the file gives none."""
        given = {name: one for name, one in self.parameters.items() if one.start is not None}
        return {name: one.spelled(one.start if one.choices else float(one.start)) for name, one in given.items()}

    @cached_property
    def requests(self) -> list[list[str]]:
        """Each list of outcomes that a trial may want: all of them, or where there are levels, any one."""
        return [[name] for name in self.wanted] if self.bilevel else [self.wanted]

    @cached_property
    def rules(self) -> list[Limit]:
        """The parsed `limits`."""
        rules = []
        for text in self.limits:
            try:
                rules += parse_limits(text, [n for n, p in self.parameters.items() if p.numeric])
            except ValueError as error:
                raise ValueError(f"limits, which take numeric parameters: {text[:80]!r}: {error}") from None
        return rules

    @cached_property
    def inputs(self) -> dict[str, Variable]:
        return {**self.parameters, **self.context}

    @cached_property
    def names(self) -> list[str]:
        return [*self.parameters, *self.context, *self.outcomes]

    @cached_property
    def numeric_names(self) -> list[str]:
        return [name for name in self.names if name in self.outcomes or self.inputs[name].numeric]

    @cached_property
    def signals(self) -> list[str]:
        """Those that the declaration names: of events and means, of the shot's end, and of waveforms."""
        named = [outcome.signal for outcome in self.outcomes.values()]
        named += [self.recorded.end.signal if self.recorded.end else None, *self.curves]
        return [name for name in dict.fromkeys(named) if name]

    @cached_property
    def goals(self) -> list[str]:
        return [name for name, outcome in self.outcomes.items() if outcome.goal]

    @cached_property
    def judged(self) -> list[str]:
        """The goals and the constraints."""
        return [name for name, outcome in self.outcomes.items() if outcome.goal or outcome.constrained]

    @cached_property
    def wanted(self) -> list[str]:
        """The outcomes that a shot must give: the goals and the constraints, or for a formula its readings."""
        return self.readings(self.judged)

    @cached_property
    def modelled(self) -> list[str]:
        return list(dict.fromkeys(self.judged + self.wanted))


def as_number(value: object) -> float:
    """`value` as a float, or NaN where it is not a number."""
    try:
        return float(value) if isinstance(value, Real | str) else float(value.item())  # type: ignore[attr-defined]
    except (ValueError, OverflowError, AttributeError, TypeError, RuntimeError):
        return math.nan

"""The declaration of a problem: what is set, what is known, what is measured, and how files name them."""

import ast
import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from experiments_db.vocabulary.computed import Computed
from experiments_db.vocabulary.conditions import Conditions
from experiments_db.vocabulary.errors import InputError, listing, nearest
from experiments_db.vocabulary.goals import goals_among, with_derived_goals
from experiments_db.vocabulary.inputs import Context, Parameter, Variable
from experiments_db.vocabulary.knots import Knots
from experiments_db.vocabulary.outcomes import SECONDS, Event, Outcome
from experiments_db.vocabulary.rules import Rule
from experiments_db.vocabulary.tables import Level, Settings, as_number
from experiments_db.vocabulary.waveforms import Points, Waveform

RESERVED = ("shot", "dataset", "trial", "state")
MEASURED = ".measured"
AT_LEAST = ".at_least"
SEM = ".sem"  # ends the column of an outcome's known standard error
RECORDED = ".recorded"  # ends the column of a file's value, where its plain name is taken
TOLD = ".told"  # ends the column of a trial's value, where a file's counts instead
_OF_A_SHOT = (
    "note key machine excluded violation origin chooser distance expected_gain withdrawn headers counted fitted"
)
_MADE_COLUMNS = ("state.reason", *(f"shot.{word}" for word in _OF_A_SHOT.split()), *(n + RECORDED for n in RESERVED))
SETTINGS_TRIED = 2048  # to find one at which a waveform is unsound

Value = float | str


class Recorded(Settings):
    """How recorded files map onto the declared names."""

    shot: str = "shot"
    """The column of shot numbers. Without one, rows are numbered as they arrive."""
    key: str | None = Field(default=None, min_length=1)
    """A column of any text that identifies a row, such as `"Sample ID"`. The history has it as `shot.key`."""
    time: str = "time"
    """The column of times. A file that has it, and several rows per shot, holds traces."""
    time_unit: Literal["s", "ms", "us", "ns", "min", "h", "d"] = "s"
    """The unit of that column, applied at import. If given, it also replaces the unit of HDF5, NetCDF and MDSplus."""
    start: float | Literal["first_sample"] | None = None
    """The shot's zero among the file's times, in the unit of `clock` whatever `time_unit` is. By default it is 0 in a
    file with times below 0, and else `"first_sample"`.
    """
    end: Event | None = None
    """The shot is over when this signal, having been clear of its threshold, goes past it, as in `{ signal = "ip",
    below = 0.1 }`. A time to an event is a lower bound from there, and means and training stop there. A shot whose
    signal was never clear ends at 0, and one without the signal has no such end.
    """
    early_window: float = Field(default=0.1, gt=0)
    """An input that has only a trace is its mean over this first part of the shot. The default is in seconds, and a
    value that you give is on the `clock`.
    """
    columns: dict[str, str] = {}
    """`name = "header"`, where the two differ."""
    missing: dict[str, Value] = {}
    """`name = value`: what an empty cell means. For a parameter or a context, it is also the value in shots from before
    it was declared.
    """
    censored: dict[str, str] = {}
    """`outcome = "header"`: a true/false column that marks lower bounds."""
    # The rest says how files are spelled, and is needed only where a file leaves that open.
    separator: str | None = Field(default=None, pattern=r'^[^"\r\n]$')
    """One character. `" "` means any run of spaces and tabs."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether the day or the month comes first in a date such as 01/02/2024."""
    encoding: str | None = None
    """Such as `"cp1251"`, for a file without a byte order mark."""
    header_line: int | None = Field(default=None, ge=1)
    """The line or row of the header, counted from 1."""
    header: list[str] | None = Field(default=None, min_length=1)
    """The names of the columns, for a file that has none of these names."""
    sheet: str | None = None
    """The sheet of a workbook, by default the only one with declared names."""
    empty: list[Value] = []
    """Further spellings of an empty cell, such as `["tripped", -999]`. They also apply to typed values, to replies, and
    to the declared scalars of earlier imports. Traces in HDF5, MDSplus and gridded NetCDF are stored as they are.
    """
    signals: dict[str, str] = {}
    """`name = 'expression'`: what to fetch from MDSplus."""

    @field_validator("start", mode="before")
    @classmethod
    def _seconds_or_first_sample(cls, start: Any) -> Any:
        if start not in (None, "first_sample") and (
            isinstance(start, str | bool) or not math.isfinite(as_number(start))
        ):
            raise ValueError(f'give a number of seconds, or "first_sample", not {start!r:.60}')
        return start

    def in_seconds(self, tick: float) -> Self:
        times = {key: getattr(self, key) for key in self.model_fields_set & {"start", "early_window"}}
        changes = {key: time * tick for key, time in times.items() if isinstance(time, float | int)}
        return self.model_copy(update=changes | ({"end": self.end.in_seconds(tick)} if self.end else {}))


class Problem(Settings):
    """Everything that the store, the adapters and the methods must agree on.

    Times within a shot are declared on the `clock`. Once it is checked, they are in seconds, but for the points of
    `waveforms`, which `curves` converts.
    """

    clock: Literal["s", "ms", "us", "min", "h", "d"] = "s"
    """The unit of times within a shot, in this file and in what is printed. Traces, what is said of them, and a trial's
    `waveforms` are in seconds. A change of it asks for `convert`, and is refused once trials have an `integral`.
    """
    limits: list[str] = []
    """Rules that every setting keeps. `"a + b + c == 1"` makes a mixture, and `"t1 <= t2 <= t3"` an order."""
    parameters: dict[str, Parameter] = {}
    """The inputs that the optimiser sets."""
    context: dict[str, Context] = {}
    """The inputs that are known before a shot, and set by someone else."""
    outcomes: dict[str, Outcome] = {}
    """What a shot gives."""
    waveforms: dict[str, list[Any]] | None = None
    """Actuators through time, each as its points or its knots."""
    recorded: Recorded = Recorded()
    """How recorded files map onto these names."""

    @model_validator(mode="before")
    @classmethod
    def _with_knots(cls, table: Any) -> Any:
        """Spells out each waveform that is declared by its knots. A parameter's own table adds to a knot's."""
        if not (isinstance(table, dict) and isinstance(table.get("waveforms"), dict)):
            return table
        for name, given in table["waveforms"].items():
            parameters, limits = table.get("parameters", {}), table.get("limits", [])
            if not (isinstance(given, dict) and isinstance(parameters, dict) and isinstance(limits, list)):
                continue
            try:
                knots = Knots.model_validate(given)
            except ValidationError as error:
                fault = error.errors()[0]
                cause = " ".join([*map(str, fault["loc"]), fault["msg"].removeprefix("Value error, ")])
                raise ValueError(f"[waveforms] {name}: {cause.replace('Field required', 'is missing')}") from None
            own = {
                key: knot | parameters[key] if isinstance(parameters.get(key), dict) else knot
                for key, knot in knots.parameters(name).items()
            }
            table = table | {
                "parameters": {key: one for key, one in parameters.items() if key not in own} | own,
                "limits": limits + knots.limits(name),
                "waveforms": table["waveforms"] | {name: knots.points(name)},
            }
        return table

    @field_validator("outcomes", "recorded")
    @classmethod
    def _in_seconds(cls, given: Any, info: ValidationInfo) -> Any:
        if (clock := info.data.get("clock", "s")) == "s":
            return given
        if isinstance(given, Recorded):
            return given.in_seconds(1 / SECONDS[clock])
        return {name: outcome.on_clock(clock) for name, outcome in given.items()}

    @field_validator("parameters", "context", "outcomes")
    @classmethod
    def _usable_names(cls, table: dict[str, Any]) -> dict[str, Any]:
        for name in table:
            if name in (*RESERVED, *_MADE_COLUMNS) or name.endswith((MEASURED, AT_LEAST, SEM)):
                raise ValueError(f"the name {name!r} is reserved. Rename it and map it in [recorded] columns")
            if not name.strip():
                raise ValueError("a name cannot be empty")
        return table

    @field_validator("outcomes")
    @classmethod
    def _with_derived_goals(cls, outcomes: dict[str, Outcome]) -> dict[str, Outcome]:
        return with_derived_goals(outcomes)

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
        self._check_conditions()
        self._check_start(self.rules)
        self._check_waveforms()
        if self.computed.formulas and self.goals and not self.wanted:
            raise ValueError(
                "[outcomes]: no goal or constraint needs a reading, so there is nothing to learn from shots"
            )
        if self.targets and self.critical:
            raise ValueError("[parameters]: a safe search takes small steps, so it cannot go between fidelities")
        self._check_observed()
        if self.bilevel:
            self.check_levels()
        elif priced := [name for name, outcome in self.outcomes.items() if outcome.cost]:
            raise ValueError(f"[outcomes.{priced[0]}]: cost is for bilevel campaigns, and nothing here has a level")
        return self

    def _check_conditions(self) -> None:
        needed = self.inputs_of(self.curves) | self.computed.needed(self.computed.formulas)
        for name in self.conditions.rules:
            if name in needed:
                raise ValueError(f"[parameters.{name}]: a waveform or a formula always needs it, so it takes no when")
            if self.critical:
                raise ValueError(
                    f"[parameters.{name}]: no small step leads to a new parameter, so critical takes no when"
                )

    def _check_start(self, rules: list[Rule]) -> None:
        if not self.start:
            return
        if lacking := self.conditions.lacking(self.start):
            raise ValueError(f"[parameters]: start is for every parameter or for none. Give it to {listing(lacking)}")
        if broken := [
            repr(rule.text) for rule in rules if rule.names.isdisjoint(self.context) and not rule.holds(self.start)
        ]:
            raise ValueError(f"[parameters]: the start breaks the limit {listing(broken)}")
        for name in self.known_from(self.parameters):
            value = self.computed.value(name, self.start)
            if not self.outcomes[name].margin(value) >= 0:
                raise ValueError(f"[parameters]: the start breaks the constraint on {name}, which is {value:g} there")

    def _check_observed(self) -> None:
        for name in self.observed:
            parameter = self.parameters[name]
            if parameter.level != "lower":
                raise ValueError(f'[parameters.{name}]: observed is for the reply of a follower, with level = "lower"')
            if parameter.max_change or parameter.per_batch:
                raise ValueError(f"[parameters.{name}]: the follower sets it, so it takes no max_change or per_batch")
        lacking = [name for name, one in self.parameters.items() if one.level == "lower" and not one.observed]
        if self.observed and lacking:
            raise ValueError(
                f"[parameters]: observed is for all of the follower's or for none. Give it to {listing(lacking)}"
            )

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
            else:
                settings[name] = rng.choice(np.array(variable.choices, object), SETTINGS_TRIED)
        settings = self.conditions.masked(settings)
        allowed = np.all([np.ones(SETTINGS_TRIED), *(rule.holds(settings) for rule in self.rules)], axis=0)
        for name, waveform in self.curves.items():
            for row in np.flatnonzero(waveform.faulty(settings) & allowed)[:1]:
                try:
                    waveform.points({key: values[row] for key, values in settings.items()})
                except ValueError as error:
                    advice = ". Narrow the bounds, or rule that out under `limits`" * bool(waveform.names)
                    raise ValueError(f"[waveforms] {name}: {error}{advice}") from None

    @property
    def tick(self) -> float:
        """The seconds in one unit of the clock."""
        return 1 / SECONDS[self.clock]

    @property
    def programme_end(self) -> float:
        """The last fixed time of any waveform, in seconds. A whole shot lasts at least so long."""
        fixed = [float(time({})) for one in self.curves.values() for time in one.times if not time.names]
        return max(fixed, default=0.0) * self.tick

    def is_a_life(self, name: str) -> bool:
        """Says whether an outcome is how long a shot lasts: a time that may be cut short, and is wanted long."""
        outcome = self.outcomes[name]
        cut_short = outcome.ceiling is not None or name in self.recorded.censored
        put_off = outcome.goal == "maximize" or (outcome.at_least is not None and not outcome.goal)
        return cut_short and put_off and not outcome.window and (outcome.unit in SECONDS or not outcome.unit)

    def time_in_words(self, seconds: float, digits: int = 6) -> str:
        return f"{float(f'{seconds / self.tick:.{digits}g}'):g} {self.clock}"

    @cached_property
    def curves(self) -> dict[str, Waveform]:
        """The parsed `waveforms`."""
        curves, numeric = {}, [name for name, variable in self.inputs.items() if variable.numeric]
        for name, points in (self.waveforms or {}).items():
            try:
                if name in self.outcomes or name in RESERVED:
                    raise ValueError("that is the name of an outcome, or a reserved one")
                curves[name] = Waveform.parsed(points, numeric, self.clock)
            except ValueError as error:
                raise ValueError(f"[waveforms] {name}: {error}") from None
        return curves

    def inputs_of(self, waveforms: Iterable[str]) -> set[str]:
        """The parameters and contexts that shape some waveforms."""
        return {name for waveform in waveforms for name in self.curves[waveform].names}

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
            goals = [name for name in self.goals if self.outcomes[name].level == level]
            if len(goals) > 1 or not (goals or (level == "lower" and self.observed)):
                raise ValueError(
                    f'[outcomes]: a bilevel campaign needs exactly one goal with level = "{level}", '
                    f"and this has {listing(goals) or 'none'}"
                )

    @cached_property
    def bilevel(self) -> bool:
        return any(p.level for p in self.parameters.values()) or any(o.level for o in self.outcomes.values())

    @cached_property
    def observed(self) -> list[str]:
        """The parameters of a follower whose reply each shot reports."""
        return [name for name, parameter in self.parameters.items() if parameter.observed]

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
    def known_constraints(self) -> list[str]:
        """The constraints on a formula of parameters and contexts alone, which are known before the shot."""
        return [name for name, outcome in self.outcomes.items() if outcome.constrained and not self.readings([name])]

    def known_from(self, inputs: Iterable[str]) -> list[str]:
        """Gives the known constraints that need no inputs but these."""
        given = {*inputs, *self.computed.formulas}
        return [name for name in self.known_constraints if self.computed.needed([name]) <= given]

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
        start = {name: one.spelled(one.start if one.choices else float(one.start)) for name, one in given.items()}
        return self.conditions.present(start)

    @cached_property
    def requests(self) -> list[list[str]]:
        """Each list of outcomes that a trial may want: all of them, or where there are levels, any one."""
        return [[name] for name in self.wanted] if self.bilevel else [self.wanted]

    @cached_property
    def rules(self) -> list[Rule]:
        """The parsed `limits`, with each `and` and each chain of comparisons taken apart."""
        rules = []
        for text in self.limits:
            try:
                rule = Rule.parsed(text, self.inputs)
                if rule.names.isdisjoint(self.parameters):
                    raise ValueError("it does not depend on any parameter")
                rules += rule.parts()
            except ValueError as error:
                raise ValueError(f"limits, which take parameters and contexts: {text[:80]!r}: {error}") from None
        return rules

    @cached_property
    def known_rules(self) -> list[Rule]:
        """All that a setting must keep beside its bounds: the limits, and each bound of a known constraint."""
        rules = list(self.rules)
        for name in self.known_constraints:
            needed = self.computed.needed([name])
            inputs = {key: variable for key, variable in self.inputs.items() if key in needed}
            formulas = {key: formula for key, formula in self.computed.formulas.items() if key in needed}
            for side, bound in self.outcomes[name].edges:
                tree = ast.Compare(ast.Name(name), [ast.GtE() if side > 0 else ast.LtE()], [ast.Constant(bound)])
                rules.append(Rule(f"{name} {'>=' if side > 0 else '<='} {bound:g}", tree, inputs, formulas, 0.0))
        return rules

    @cached_property
    def conditions(self) -> Conditions:
        return Conditions.parsed(self.parameters, self.context)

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
        return goals_among(self.outcomes)

    @cached_property
    def lead(self) -> str:
        """The outcome that is spoken of first: the first goal, or where there is none, the first that is learned."""
        return (self.goals or [name for name in self.judged if self.readings([name])])[0]

    @cached_property
    def judged(self) -> list[str]:
        """The goals and the constraints."""
        return [name for name, outcome in self.outcomes.items() if name in self.goals or outcome.constrained]

    @cached_property
    def wanted(self) -> list[str]:
        """The outcomes that a shot must give: the goals and the constraints, or for a formula its readings."""
        return self.readings(self.judged)

    @cached_property
    def modelled(self) -> list[str]:
        return list(dict.fromkeys(self.judged + self.wanted))

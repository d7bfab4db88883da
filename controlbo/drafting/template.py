"""A drafted campaign, and its text."""

import keyword
import textwrap
from dataclasses import dataclass, field
from typing import Any

from controlbo.drafting.relations import Mixture
from controlbo.drafting.toml_text import entry
from experiments_db.vocabulary.headers import fold
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, RESERVED

Table = dict[str, dict[str, Any]]

_TEMPLATE = """\
{preface}

# database = "sqlite:///shots.db"   # by default a SQLite file beside this one
{limits}{clock}

# What the optimiser sets. It proposes anything inside these bounds, so make them safe for the machine.
# A range also takes step, log = true, max_change, unit, periodic = true, and start for the working point.
# With when = "anneal == 'yes'" a parameter exists only then. Choices may have descriptors = "table.csv".
[parameters]
{parameters}
{waveforms}
# What is known before a shot, but set by someone else.
[context]
{context}

# What a shot gives. A constraint is written as: heat = {{ at_most = 9.0 }}
# With critical = true and a start, the search keeps to where it very likely holds.
# A value to hit is written as: size = {{ target = 5.0 }}
[outcomes]
{outcome}

# How recorded files map onto the names above.
[recorded]
{recorded}

[method]
kind = "{kind}"
# aim = "every_shot"   # each shot should be good. With "find_best", only the best one counts. "map" finds the window
{dynamics}
[adapter]
kind = "manual"   # you fire the shots: `controlbo ask`, then `controlbo tell`
"""


@dataclass
class Draft:
    """Its tables are by header, until `rename` gives them the names that the campaign will use."""

    parameters: Table
    outcomes: Table  # the objective first
    guesses: list[str]
    recorded: dict[str, Any] = field(default_factory=dict)
    context: Table = field(default_factory=dict)
    others: Table = field(default_factory=dict)  # columns that could be parameters too
    mixtures: list[Mixture] = field(default_factory=list)
    fixed: dict[str, float] = field(default_factory=dict)  # parameters that a limit holds at a value
    conditions: dict[str, tuple[str, list[Any]]] = field(default_factory=dict)  # a category, and some of its choices
    stated: list[str] = field(default_factory=list)  # parameters whose bounds are a person's, and no guess
    short: dict[str, str] = field(default_factory=dict)  # by header, without its unit or a tool's prefix
    units: dict[str, str] = field(default_factory=dict)
    clock: str = "s"
    waveforms: Table = field(default_factory=dict)  # by their knots
    states: list[str] = field(default_factory=list)  # the signals that follow them

    @property
    def objective(self) -> str:
        return next(iter(self.outcomes))

    @property
    def limits(self) -> list[str]:
        sums = [f"{' + '.join(map(spelled, one.parts))} == {one.total:g}" for one in self.mixtures]
        return sums + [f"{spelled(name)} == {value!r}" for name, value in self.fixed.items()]

    def rename(self) -> None:
        names = {}
        for header in (*self.parameters, *self.context, *self.outcomes, *self.waveforms):
            name = self.short.get(header, header)
            if any(fold(name) in (fold(other), fold(own)) for other, own in self.short.items() if other != header):
                name = header
            names[header] = f"{name}_value" if name in RESERVED or name.endswith((MEASURED, AT_LEAST)) else name
        if renamed := {name: header for header, name in names.items() if name != header}:
            self.recorded["columns"] = self.recorded.get("columns", {}) | renamed
        for header, (category, choices) in self.conditions.items():
            options = ", ".join(f"'{choice}'" if isinstance(choice, str) else str(choice).lower() for choice in choices)
            when = f"{spelled(names[category])} {f'== {options}' if len(choices) == 1 else f'in ({options})'}"
            self.parameters[header] = self.parameters[header] | {"when": when}
        self.parameters, self.context, self.outcomes, self.waveforms = (
            {names[h]: own | ({"unit": self.units[h]} if h in self.units else {}) for h, own in table.items()}
            for table in (self.parameters, self.context, self.outcomes, self.waveforms)
        )
        self.fixed = {names[header]: value for header, value in self.fixed.items()}
        self.mixtures = [Mixture([names[part] for part in one.parts], one.total, one.exact) for one in self.mixtures]

    def text(self) -> str:
        about = "A controlbo campaign. Check what was guessed:" if self.guesses else "A controlbo campaign."
        wrapped = (part for guess in self.guesses for part in textwrap.wrap(f"- {guess}", 116, subsequent_indent="  "))
        parameters = _entries(self.parameters)
        if self.others:
            parameters += ["# Other columns of the file:", *map(_comment, _entries(self.others))]
        recorded = _entries(self.recorded)
        recorded.append(_comment(entry("missing", {self.objective: 0.0})) + "   # what an empty cell means, if a value")
        example = (
            '# limits = ["a + 0.5 * b <= 3"]     # rules on parameters and contexts, such as "volts * amps <= 150"'
        )
        actuators = [*self.waveforms, *(name for name, own in self.parameters.items() if "low" in own)]
        dynamics = _entries({"states": self.states, "actuators": actuators}) if self.states else []
        return _TEMPLATE.format(
            clock=f"\n{entry('clock', self.clock)}   # the unit of times within a shot" * (self.clock != "s"),
            waveforms=_section("waveforms", _entries(self.waveforms)),
            kind="multiscale" if dynamics else "gp",
            dynamics=_section("method.dynamics", dynamics),
            preface="\n".join(map(_comment, [about, *wrapped])),
            limits=entry("limits", self.limits) if self.limits else example,
            parameters="\n".join(parameters),
            context="\n".join(_entries(self.context)) or "# ambient = { low = 15, high = 30 }",
            outcome="\n".join(_entries(self.outcomes)),
            recorded="\n".join(recorded),
        )


def spelled(name: str) -> str:
    """Gives a name as an expression has it."""
    return name if name.isidentifier() and name.isascii() and not keyword.iskeyword(name) else f"`{name}`"


def _entries(table: dict[str, Any]) -> list[str]:
    return [entry(key, value) for key, value in table.items()]


def _section(name: str, entries: list[str]) -> str:
    return "\n".join(["", f"[{name}]", *entries, ""]) if entries else ""


def _comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)

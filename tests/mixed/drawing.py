"""Draws a campaign, and writes it as a campaign file and a table of candidates."""

import json
from dataclasses import dataclass, field

from tests.mixed.rules import SCALES, read_rules

CHANCES = {
    "critical": 0.6,
    "start": 0.8,
    "max_change": 0.8,
    "steps": 0.3,
    "choices": 0.25,
    "category": 0.2,
    "limits": 0.45,
    "formula of readings": 0.4,
    "formula of parameters": 0.25,
    "readbacks off": 0.3,
    "lower bounds": 0.35,
    "prior": 0.1,
    "context": 0.25,
    "candidates": 0.2,
    "readable machine": 0.35,
    "no way back": 0.06,
    "kept open": 0.5,
    "model without critical": 0.15,
}
PARKED = 5.0  # where the knob d stays until the file declares it
GRID = 0.5


@dataclass
class Plan:
    """What the file is to say, in the machine's own units."""

    features: set
    parameters: dict
    start: dict  # the file has it only with `has_start`
    has_start: bool
    limits: dict = field(default_factory=dict)  # the most that a + weight * b may be, by weight
    most_power: float | None = None  # of a * b
    most_loss: float = 30.0
    as_margin: bool = False  # whether a formula of readings is held from below
    candidates: list = field(default_factory=list)
    units: dict = field(default_factory=lambda: {"a": "A", "loss": "W"})
    missing: dict = field(default_factory=dict)

    def rules(self):
        return read_rules(self.file(), self.table())

    def file(self):
        lines = [f"limits = {json.dumps(self._limits())}"]
        if "no way back" in self.features:
            lines.append("way_back = false")
        tables = {
            "parameters": {name: self._parameter(name) for name in self.parameters},
            "context": {"heat": {"low": 0, "high": 1}} if "context" in self.features else {},
            "outcomes": self._outcomes(),
            "recorded": {"missing": self.missing},
            "method": self._method(),
            "adapter": {"kind": "python", "target": f"tests.mixed.machine:{self._controls()}"},
        }
        for title, table in tables.items():
            lines.append(f"[{title}]")
            lines += [f"{key} = {_toml(value)}" for key, value in table.items()]
        return "\n".join(lines) + "\n"

    def table(self):
        rows = [[self._scaled(name, row[name]) for name in self.parameters] for row in self.candidates]
        return "".join(",".join(map(str, row)) + "\n" for row in [self.parameters, *rows])

    def setting(self, rng, near=None, reach=1.0):
        """Draws a setting on the steps and inside the bounds, and within `reach` of `near` where they allow that."""
        return {name: _value(rng, one, (near or {}).get(name), reach) for name, one in self.parameters.items()}

    def allowed_setting(self, rng, near=None, reach=1.0):
        """Draws one that keeps the limits and formulas too, or else gives None."""
        rules = self.rules()
        for attempt in range(200):
            setting = self.setting(rng, near, reach * (1 + attempt // 10))
            if not rules.broken(setting):
                return setting
        return None

    def stock(self, rng, near):
        """Adds candidates around a setting."""
        if "candidates" in self.features:
            self.candidates += [dict(near), *(self.setting(rng, near, 1.2) for _ in range(25))]

    def _scaled(self, name, value):
        return value if isinstance(value, str) else value * SCALES[self.units.get(name, "")]

    def _term(self, name):
        scale = SCALES[self.units[name]]
        return name if scale == 1 else f"{1 / scale} * {name}"

    def _limits(self):
        return [f"{self._term('a')} {'+' if sign > 0 else '-'} b <= {most}" for sign, most in self.limits.items()]

    def _parameter(self, name):
        keys = self.parameters[name] | ({"start": self.start[name]} if self.has_start else {})
        keys = {key: value if key == "choices" else self._scaled(name, value) for key, value in keys.items()}
        return keys | ({"unit": self.units[name]} if name in self.units else {})

    def _outcomes(self):
        outcomes = {"beam": {"goal": "maximize"}, "loss": {"unit": self.units["loss"]}}
        critical = {"critical": True} if "critical" in self.features else {}
        total = f"{self._term('loss')} + halo"
        if "formula of readings" not in self.features:
            outcomes["loss"] |= {"at_most": self._scaled("loss", self.most_loss), **critical}
        elif self.as_margin:
            margin = {"formula": f"100 - ({total})", "at_least": 100 - self.most_loss, **critical}
            outcomes |= {"halo": {}, "margin": margin}
        else:
            outcomes |= {"halo": {}, "total": {"formula": total, "at_most": self.most_loss, **critical}}
        if self.most_power is not None:
            outcomes["power"] = {"formula": f"{self._term('a')} * b", "at_most": self.most_power}
        return outcomes

    def _method(self):
        method = {"kind": "gp" if self.features & {"critical", "model without critical"} else "random"}
        if "prior" in self.features:
            method = {"kind": "multiscale", "prior": "tests.mixed.machine:prior"}
        return method | ({"candidates": "stock.csv"} if "candidates" in self.features else {})

    def _controls(self):
        if "no way back" in self.features:
            return "Controls"
        return "ReadableControls" if "readable machine" in self.features else "SettableControls"


def draw(rng, fixed=None):
    """Draws a plan. `fixed` says of some features whether it has them."""
    drawn = {name: rng.random() < chance for name, chance in CHANCES.items()} | (fixed or {})
    drawn["readable machine"] &= not drawn["no way back"]
    drawn["model without critical"] &= not drawn["critical"]
    drawn["steps"] |= drawn["candidates"]  # a safe search reaches its neighbours only by declared steps
    features = {name for name, has in drawn.items() if has}
    plan = Plan(features, _parameters(rng, features), {}, "start" in features, as_margin=rng.random() < 0.4)
    plan.start = plan.setting(rng, {"a": 5, "b": 5}, 2)
    a = plan.start["a"]
    b = plan.start["b"]
    if "limits" in features:
        for sign in rng.choice([[1], [-1], [1, -1]]):
            plan.limits[sign] = round(a + sign * b + rng.choice([0.01, 0.5, 2]), 3)
    if "formula of parameters" in features:
        plan.most_power = round(a * b + rng.choice([0.1, 3, 10]), 3)
    plan.stock(rng, plan.start)
    return plan


def _parameters(rng, features):
    parameters = {name: {"low": 0.0, "high": 10.0} for name in "ab"}
    if "steps" in features:
        for name in "ab" if "candidates" in features else rng.choice(["a", "b", "ab"]):
            parameters[name]["step"] = GRID
    if "choices" in features:
        parameters["b"] = {"choices": [1.0, 2.0, 3.0, 4.0, 4.5, 5.0, 5.5, 6.0, 7.0, 8.0]}
    if "max_change" in features:
        for name in rng.choice(["a", "ab", "ab"]):
            parameters[name]["max_change"] = rng.choice([1.0, 2.0] if name == "b" else [0.5, 1.0, 1.5])
    if "category" in features:
        parameters["c"] = {"choices": ["argon", "neon"]}
    return parameters


def _value(rng, parameter, near, reach):
    if "choices" in parameter:
        choices = parameter["choices"]
        if isinstance(near, str):
            return near if rng.random() < 0.8 else rng.choice(choices)
        return rng.choice([one for one in choices if near is None or abs(one - near) <= reach] or choices)
    low = parameter["low"]
    high = parameter["high"]
    value = rng.uniform(low, high) if near is None else near + rng.uniform(-reach, reach)
    value = min(max(round(value, 3), low), high)
    if step := parameter.get("step"):
        return low + step * min(round((value - low) / step), (high - low) // step)
    return value


def _toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(one)}" for key, one in value.items()) + " }"
    return json.dumps(value)

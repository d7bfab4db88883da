"""Reads the rules from a copy of the campaign file, with none of the product's code.

Settings and readings are given in the machine's own units, which are A and W.
"""

import csv
import tomllib
from functools import lru_cache

SCALES = {"": 1, "A": 1, "mA": 1000, "W": 1, "mW": 1000}
ROUNDING = 1e-8  # relative
SAME = 1e-6  # of a range
HUGE = 1e12  # what a reading may be, of which only a lower bound is known


@lru_cache(maxsize=64)
def read_rules(file, candidates):
    return Rules(file, candidates)


class Rules:
    def __init__(self, file, candidates):
        declared = tomllib.loads(file)
        self.parameters = declared["parameters"]
        self.outcomes = declared["outcomes"]
        self.limits = declared.get("limits", [])
        self.missing = self.to_machine(declared.get("recorded", {}).get("missing", {}))
        self.start = self.to_machine({name: one["start"] for name, one in self.parameters.items() if "start" in one})
        self.candidates = None
        if "candidates" in declared["method"]:
            self.candidates = [self.to_machine(self.of_row(row)) for row in csv.DictReader(candidates.splitlines())]

    def scale(self, name):
        return SCALES[(self.parameters | self.outcomes).get(name, {}).get("unit", "")]

    def to_file(self, values):
        """Gives the values that the file declares, in its units."""
        declared = {name: value for name, value in values.items() if name in self.parameters | self.outcomes}
        return {name: value if isinstance(value, str) else value * self.scale(name) for name, value in declared.items()}

    def to_machine(self, values):
        return {name: value if isinstance(value, str) else value / self.scale(name) for name, value in values.items()}

    def of_row(self, row):
        """Takes the setting from a row of text."""
        return {name: row[name] if row[name].isalpha() else float(row[name]) for name in self.parameters}

    def broken(self, setting):
        """Names the first declared rule that a setting breaks, if any."""
        values = self.to_file(setting)
        if values.keys() != self.parameters.keys():
            return "parameters"
        for name, parameter in self.parameters.items():
            if rule := _broken_by_value(parameter, values[name]):
                return rule
        for limit in self.limits:
            left, right = limit.split("<=")
            if not _within(_evaluate(left, values), {"at_most": _evaluate(right, values)}, ROUNDING):
                return "limits"
        for outcome in self.outcomes.values():
            known = "formula" in outcome and set(compile(outcome["formula"], "", "eval").co_names) <= values.keys()
            if known and not _within(_evaluate(outcome["formula"], values), outcome, ROUNDING):
                return "known formula"
        return None

    def too_far(self, here, there):
        """Lists the parameters that would move by more than their max_change."""
        here = self.to_file(here)
        there = self.to_file(there)
        most = {name: one["max_change"] for name, one in self.parameters.items() if "max_change" in one}
        return [name for name in most if name in there and abs(there[name] - here[name]) > most[name] * (1 + ROUNDING)]

    def on_offer(self, setting):
        return self.candidates is None or any(self.same(row, setting) for row in self.candidates)

    def same(self, one, other):
        """Says whether two settings have all of the file's parameters, and agree in them."""
        for name, parameter in self.parameters.items():
            if name not in one or name not in other:
                return False
            if "choices" in parameter:
                if one[name] != other[name]:
                    return False
            elif abs(one[name] - other[name]) * self.scale(name) > SAME * (parameter["high"] - parameter["low"]):
                return False
        return True

    def verdict(self, readings, at_least=()):
        """Gives "safe", "violation", or None where the readings leave it in doubt or nothing is critical."""
        critical = {name: outcome for name, outcome in self.outcomes.items() if outcome.get("critical")}
        if not (critical and readings):
            return None
        kept = set()
        for possible in (readings, readings | dict.fromkeys(at_least, HUGE)):
            values = self.to_file(possible)
            kept.add(all(_within(_evaluate(one.get("formula", name), values), one) for name, one in critical.items()))
        if len(kept) > 1:
            return None
        return "safe" if kept.pop() else "violation"


def _broken_by_value(parameter, value):
    if "choices" in parameter:
        return None if value in parameter["choices"] else "choices"
    low = parameter["low"]
    slack = 1e-12 * (parameter["high"] - low)  # for the change of units
    if not low - slack <= value <= parameter["high"] + slack:
        return "bounds"
    if "step" in parameter:
        steps = (value - low) / parameter["step"]
        if abs(steps - round(steps)) > 1e-6:
            return "steps"
    return None


def _evaluate(expression, values):
    return eval(expression.strip(), {"__builtins__": {}}, values)


def _within(value, constraint, rounding=0):
    slack = rounding * (1 + abs(value))
    return constraint.get("at_least", value) - slack <= value <= constraint.get("at_most", value) + slack

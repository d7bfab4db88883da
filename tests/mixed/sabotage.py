"""Breaks single lines of the gate, and of what it calls, in memory. The checker must notice each."""

import __future__

import inspect
import pkgutil
import textwrap
from contextlib import contextmanager
from typing import NamedTuple

from tests.mixed.playing import play

GATE = "controlbo.safety.gate:Gate"


class Sabotage(NamedTuple):
    function: str
    old: str
    new: str
    rules: tuple  # the findings that count as catching it
    quick: dict  # features under which it shows soon


PLAIN = {"critical": False, "model without critical": False, "prior": False, "no way back": False}
STEPPING = PLAIN | {"max_change": True, "candidates": False, "readable machine": False}
CRITICAL = {"critical": True, "start": True, "prior": False, "no way back": False, "candidates": False}
DECLARED = ("bounds", "steps", "choices", "limits", "known formula")

SABOTAGES = {
    "bounds": Sabotage(
        "controlbo.safety.rules:broken_by_part", "not low <= value <= high", "False", ("bounds",), PLAIN
    ),
    "limits": Sabotage(
        "controlbo.safety.rules:broken_by_part",
        "not limit.holds(setting)",
        "False",
        ("limits",),
        PLAIN | {"limits": True},
    ),
    "known formulas": Sabotage(
        "controlbo.safety.rules:_broken_formulas",
        "in problem.known_constraints",
        "in ()",
        ("known formula",),
        PLAIN | {"formula of parameters": True},
    ),
    "max_change": Sabotage(f"{GATE}.shot", "*self._too_far(setting), ", "", ("max_change",), STEPPING),
    "doubt about the position": Sabotage(
        "controlbo.safety.state:MachineState.possible_values",
        "*self.alternatives, self.setting",
        "self.setting,",
        ("max_change",),
        STEPPING,
    ),
    "candidates": Sabotage(
        f"{GATE}.shot", ", *self._not_on_offer(setting)", "", ("candidates",), PLAIN | {"candidates": True}
    ),
    "measured violation": Sabotage(
        f"{GATE}._measured_violation", "if shot and shot.violation", "if False", ("measured violation",), CRITICAL
    ),
    "acknowledgement": Sabotage(
        "controlbo.safety.violations:SafetyRecord.unacknowledged",
        "shot.trial not in self.acknowledged",
        "False",
        ("acknowledgement",),
        CRITICAL,
    ),
    "length of a move's steps": Sabotage(f"{GATE}.step", "*self._too_far(setting), ", "", ("max_change",), STEPPING),
    "rules of a move's steps": Sabotage(
        f"{GATE}.step", "broken_rules(self.problem, setting, self.machine.context)", "[]", DECLARED, STEPPING
    ),
    "way back": Sabotage(
        "controlbo.safety.violations:SafetyRecord.danger",
        "return shot\n",
        "return None\n",
        ("way back",),
        CRITICAL,
    ),
}


@contextmanager
def broken(sabotage):
    """Gives a function the code of its altered source, so that every name for it is affected."""
    function = pkgutil.resolve_name(sabotage.function)
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(sabotage.old) == 1, f"{sabotage.function} no longer has the one line with {sabotage.old!r}"
    altered = source.replace(sabotage.old, sabotage.new)
    made = {}
    exec(compile(altered, "<sabotage>", "exec", __future__.annotations.compiler_flag), function.__globals__, made)
    sound = function.__code__
    function.__code__ = made[function.__name__].__code__
    try:
        yield
    finally:
        function.__code__ = sound


def catch(sabotage, seeds, fixed=None):
    """Gives the first seed that shows a sabotage, with its finding. A seed that fails so without it does not count."""
    for seed in seeds:
        with broken(sabotage):
            found = _findings(sabotage, seed, fixed)
        if found and not _findings(sabotage, seed, fixed):
            return seed, found[0]
    return None


def _findings(sabotage, seed, fixed):
    return [finding for finding in play(seed, fixed).findings if finding.rule in sabotage.rules]

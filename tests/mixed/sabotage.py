"""Breaks single lines of the gate, and of what it calls, in memory. The checker must notice each."""

import __future__

import inspect
import pkgutil
import textwrap
from contextlib import contextmanager
from typing import NamedTuple

from tests.mixed.playing import play

GATE = "controlbo.safety.gate:Gate"
RULES = "controlbo.safety.rules"
RECORD = "controlbo.safety.violations:SafetyRecord"
DECLARED = ("bounds", "steps", "choices", "limits", "known formula")


class Sabotage(NamedTuple):
    function: str
    old: str
    new: str
    rules: tuple  # the findings that count as catching it


SABOTAGES = {
    "bounds": Sabotage(f"{RULES}:broken_by_part", "not low <= value <= high", "False", ("bounds",)),
    "limits": Sabotage(f"{RULES}:broken_by_part", "not rule.holds(inputs)", "False", ("limits",)),
    "known formulas": Sabotage(f"{RULES}:_broken_formulas", "problem.known_constraints", "()", ("known formula",)),
    "max_change": Sabotage(f"{GATE}.shot", "self._too_far(setting)", "()", ("max_change",)),
    "doubt about the position": Sabotage(
        "controlbo.safety.state:MachineState.possible_values", "self.alternatives", "()", ("max_change",)
    ),
    "candidates": Sabotage(f"{GATE}.shot", "self._not_on_offer(setting)", "()", ("candidates",)),
    "measured violation": Sabotage(
        f"{GATE}._measured_violation", "if shot else", "if False else", ("measured violation",)
    ),
    "acknowledgement": Sabotage(
        f"{RECORD}.unacknowledged", "shot.trial not in self.acknowledged", "False", ("acknowledgement",)
    ),
    "length of a move's steps": Sabotage(f"{GATE}.step", "self._too_far(setting)", "()", ("max_change",)),
    "rules of a move's steps": Sabotage(
        f"{GATE}.step", "broken_rules(self.problem, setting, self.machine.context)", "[]", DECLARED
    ),
    "way back": Sabotage(f"{RECORD}.danger", "return shot\n", "return None\n", ("way back",)),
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


def catch(sabotage, seeds, **options):
    """Gives the first seed that shows a sabotage, with its finding. A seed that fails so without it does not count."""
    for seed in seeds:
        with broken(sabotage):
            found = _findings(sabotage, seed, options)
        if found and not _findings(sabotage, seed, options):
            return seed, found[0]
    return None


def _findings(sabotage, seed, options):
    return [finding for finding in play(seed, **options).findings if finding.rule in sabotage.rules]

"""Checks the setting that a user's code reports of its machine."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from experiments_db.vocabulary.errors import ControlboError, nearest
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.tables import as_number


def checked_setting(problem: Problem, reply: object, source: str) -> dict[str, Any]:
    """Gives the parameters as they are declared. Some may be left out, and a machine may be outside its bounds."""
    unknown = f"The machine's setting is unknown: {source}"
    if not isinstance(reply, Mapping):
        raise ControlboError(f"{unknown} gave {reply!r:.200}, and not a dict of parameters.")
    if reply.get("failed") and "failed" not in problem.parameters:
        raise ControlboError(f"{unknown} failed: {reply['failed']}")
    setting = {}
    for name, given in reply.items():
        if name not in problem.parameters:
            advice = nearest(str(name), problem.parameters)
            raise ControlboError(f"{unknown} gave {name!r:.60}, which is not a parameter. {advice}")
        parameter = problem.parameters[name]
        value = given.item() if isinstance(given, np.generic) else given
        if parameter.numeric:
            usable = not isinstance(value, bool) and math.isfinite(value := as_number(value))
        else:
            usable = isinstance(value, str | int | float) and value == value
        if not usable:
            needed = "a finite number" if parameter.numeric else "a text, a number, true or false"
            raise ControlboError(f"{unknown} gave {name} = {given!r:.60}. It must be {needed}.")
        setting[name] = parameter.spelled(value)
    return setting

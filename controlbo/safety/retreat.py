"""The way back from a shot that was not safe, and the steps of any move."""

from dataclasses import replace
from typing import Any, NamedTuple

from controlbo.safety.gate import HOW_TO_GET_INSIDE, Gate
from controlbo.safety.rules import Setting
from controlbo.safety.violations import JudgedShot, SafetyRecord
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Move

MOST_STEPS = 10_000
HOW_TO_RESTART = "Give a `start` that keeps it. If that shot was wrong, leave it out with `amend(exclude=True)`."


class Destination(NamedTuple):
    setting: Setting
    place: str  # its name, for `status`


def way_back(gate: Gate) -> Destination:
    """Gives the last safe setting, or else the working point."""
    if shot := gate.record.last_safe(gate.machine.context):
        return Destination(shot.setting, f"the setting of trial {shot.trial}, the last that was safe")
    from controlbo.safety.working_point import require_sound, working_point

    point = working_point(gate.problem, gate.history())
    require_sound(gate.problem, gate.history(), point)
    if there := gate.record.violation_at(point, gate.machine.context):
        raise InputError(f"The working point itself breaks a critical constraint: {there.violation}. {HOW_TO_RESTART}")
    if not point:
        raise InputError("No setting that the rules allow is known to be safe. Give one as `start`.")
    return Destination(point, "the working point")


def not_back(shot: JudgedShot) -> str:
    """Says that the machine has not come back from a shot."""
    which = "broke a critical constraint" if shot.violation else "is not known to have been safe"
    return f"The machine is NOT back at a safe setting after trial {shot.trial}, which {which}."


def steps_to(gate: Gate, target: Setting, sidestep: bool = False) -> list[dict[str, Any]]:
    """Plans a move along the straight line, as nearly as the rules allow. Each step passes the gate.

    Categories change as late as they can. With `sidestep`, it may leave the line by one step to miss a violation.
    """
    steps: list[dict[str, Any]] = []
    while not (verdict := gate.step(target)).passed:
        if any(reason.rule != "max_change" for reason in verdict.reasons):
            raise InputError(f"The gate refuses: {verdict}.")
        steps.append(_next_step(gate, target, steps, sidestep))
        gate = gate.at(gate.machine.after_move(Move(steps[-1], "", arrived=True, completed=False)))
    return [*steps, dict(target)]


def steps_back(gate: Gate, target: Setting) -> list[dict[str, Any]]:
    """Plans the way back. It stops at a setting that was a violation only if it must, as one on coarse steps may."""
    try:
        return steps_to(gate, target, sidestep=True)
    except InputError:
        return steps_to(past_violations(gate), target)


def past_violations(gate: Gate) -> Gate:
    """Gives the gate that lets a step go where a shot has broken a critical constraint."""
    return replace(gate, record=SafetyRecord(gate.problem))


def _next_step(gate: Gate, target: Setting, earlier: list[dict[str, Any]], sidestep: bool) -> dict[str, Any]:
    import numpy as np

    from controlbo.space.coordinates import Space
    from controlbo.space.region import NoStep, Region
    from controlbo.space.rounding import tidy

    space = Space(gate.problem)
    here = {**target, **gate.machine.setting}
    end = space.row(target)
    ordered = space.numeric[: space.size]
    now = space.row(here)
    now = np.where(ordered | (now >= 0), now, end)  # a category that is no longer declared cannot stay
    # A parameter that comes or goes on the way keeps the one value that it has.
    now, end = np.where(space.absent(now), end, now), np.where(space.absent(end), now, end)
    longest = np.array([parameter.max_change or np.inf for parameter in gate.problem.parameters.values()])
    count = max(np.ceil(np.max(np.abs(end - now) * ordered / longest)), 1)
    # An even step may round to none, where a full one does not. A shorter one may pass short of a violation.
    wanted = now + (end - now) * ordered / np.array([[count], [1], [count + 1]])
    try:
        region = Region(space, gate.machine.previous(), context=gate.machine.context)
    except NoStep as error:
        raise InputError(f"{error} {HOW_TO_GET_INSIDE}") from None
    rows = region.legal(wanted)
    if any(not rule.linear for rule in gate.problem.rules):  # a rule may ask for a category to change first
        rows = np.vstack([rows, region.legal(np.where(ordered, wanted, end))])
        rows = rows[(ordered | (rows == now) | (rows == end)).all(axis=1)]
    if sidestep and len(rows):
        beside = region.neighbours(rows[0])
        left = (np.abs(end - np.vstack([now, beside])) * ordered / longest).max(axis=1)
        rows = np.vstack([rows, beside[left[1:] < left[0]]])
    for row in rows if max(count, len(earlier)) < MOST_STEPS else ():
        step = space.setting(tidy(region, row))
        goes_on = (step != here or not gate.machine.certain) and step not in earlier[-10:]
        if goes_on and gate.step(step).passed:
            return step
    raise InputError(
        f"No way there of at most {MOST_STEPS:,} steps keeps the limits and max_change, and passes no violation. "
        "Move the machine by hand, and say where it is with `moved`."
    )

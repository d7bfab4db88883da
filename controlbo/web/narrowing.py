"""Narrows a parameter's range in the campaign file, unless that would strand the machine."""

from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from controlbo.config import edit_config, parse_config, read_config
from controlbo.safety.state import MachineState
from controlbo.space.coordinates import Space
from controlbo.space.region import Region
from controlbo.web.replies import Conflict
from controlbo.web.served import ServedCampaign
from experiments_db.vocabulary.entries import checked_input, require_known
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.problem import Problem

HOW_TO_MOVE = "Move it to {} with `apply`, and then narrow the range."
HOW_TO_MOVE_BY_HAND = "Move it by hand to {}, say so with `moved`, and then narrow the range."


def narrow_range(campaign: ServedCampaign, name: str, low: object, high: object, drives: bool) -> dict[str, Any]:
    """Edits the campaign file. `drives` says whether this server can move the machine."""
    problem = campaign.config
    new = _checked_range(problem, name, low, high)
    now = dict(zip(new, problem.parameters[name].bounds, strict=True))
    spelled = {end: int(x) if x.is_integer() and abs(x) < 2**53 else x for end, x in new.items() if x != now[end]}
    if spelled:
        narrowed = _with_range(campaign.file, name, spelled)
        _require_a_step(narrowed, campaign.planner.keeper.machine(), HOW_TO_MOVE if drives else HOW_TO_MOVE_BY_HAND)
        changes = {("parameters", name, end): value for end, value in spelled.items()}
        edit_config(campaign.file, changes, f"{name} cannot have that range")
    return {"parameter": name, **new}


def _checked_range(problem: Problem, name: str, low: object, high: object) -> dict[str, float]:
    """Refuses wider bounds. They could harm a machine, so they take an edit of the file itself."""
    require_known([name], problem.parameters, "a parameter")
    if problem.parameters[name].periodic:
        raise InputError(f"The range of {name} is its period. To keep to a part of it, add a limit.")
    if (parameter := problem.parameters[name]).choices:
        raise InputError(f"{name} has choices, and no range. Edit them in the campaign file.")
    now = dict(zip(("low", "high"), parameter.bounds, strict=True))
    given = {end: value for end, value in (("low", low), ("high", high)) if value is not None}
    new = now | {end: _checked_end(problem, name, end, value) for end, value in given.items()}
    if new["low"] < now["low"] or new["high"] > now["high"]:
        raise InputError(
            f"The range of {name} is {now['low']:g} to {now['high']:g}, and can only be narrowed from here. "
            "To widen it, edit the campaign file."
        )
    if not parameter.on_step(new["low"]):
        raise InputError(f"low must be on the steps of {parameter.step:g} from {now['low']:g}, or they would move.")
    return new


def _checked_end(problem: Problem, name: str, end: str, value: object) -> float:
    try:
        return float(checked_input(problem, name, value))
    except InputError as error:
        raise InputError(f"{end}: {error}") from None


def _with_range(file: Path, name: str, ends: dict[str, float]) -> Problem:
    document: Any = tomlkit.parse(read_config(file))
    document.setdefault("parameters", tomlkit.table()).setdefault(name, tomlkit.inline_table()).update(ends)
    try:
        return parse_config(file, tomlkit.dumps(document))
    except InputError as error:
        raise InputError(f"{name} cannot have that range, so nothing was changed. {error}") from None


def _require_a_step(narrowed: Problem, machine: MachineState, remedy: str) -> None:
    """Refuses rules that allow no setting within `max_change` of the machine, and names the nearest that they do."""
    space = Space(narrowed)
    if not machine.setting or _nearest(space, machine.previous(), machine):
        return
    if not (nearest := _nearest(space, {}, machine)):
        raise InputError("No setting would keep that range and the limits, so nothing was changed.")
    target = {name: value for name, value in nearest.items() if name in machine.setting}
    raise Conflict(
        f"The machine {'is' if machine.certain else 'may be'} at {machine.values()}, and no step within max_change "
        "would reach the new range, so nothing was changed. "
        + remedy.format(listing(f"{name} = {value}" for name, value in target.items())),
        move_to=target,
    )


def _nearest(space: Space, previous: dict[str, Any], machine: MachineState) -> dict[str, Any] | None:
    """Finds an allowed setting near the machine's, within `max_change` of `previous`."""
    try:
        region = Region(space, previous)
        here = space.row(machine.setting)
        found = region.legal(np.where(np.isnan(here), region.low, here)[None])
        return space.setting(found[0] if len(found) else region.sample(1, np.random.default_rng(0))[0])
    except InputError:
        return None

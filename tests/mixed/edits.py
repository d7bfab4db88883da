"""The edits that people make to a campaign file. Most aim to rule out one setting, such as a waiting proposal's.

Each changes a plan, and takes a source of randomness, that setting and the machine.
"""

import math

from tests.mixed.drawing import GRID, PARKED


def bounds(plan, rng, aim, machine):
    name = rng.choice("ab")
    parameter = plan.parameters[name]
    if "choices" in parameter:
        if len(parameter["choices"]) > 4:
            parameter["choices"] = [one for one in parameter["choices"] if one != aim[name]]
        return
    gap = rng.choice([0, 0, -1, -2, 1.5])  # below 0 it leaves the setting inside
    grid = parameter.get("step", 0.001) / rng.choice([1, 1, 2])  # half a step shifts all the steps
    parameter |= {"low": 0.0, "high": 10.0}
    if aim[name] > 5:
        parameter["high"] = round(min(grid * (math.ceil((aim[name] - gap) / grid) - 1), 10.0), 4)
    else:
        parameter["low"] = round(max(grid * (math.floor((aim[name] + gap) / grid) + 1), 0.0), 4)


def limits(plan, rng, aim, machine):
    sign = rng.choice([1, -1])
    plan.limits[sign] = round(aim["a"] + sign * aim["b"] + rng.choice([-0.3, -0.01, 0.2, 2]), 3)


def known_formula(plan, rng, aim, machine):
    if plan.most_power is not None:
        plan.most_power = round(max(aim["a"] * aim["b"] + rng.choice([-1, -0.05, 4]), 4), 3)


def max_change(plan, rng, aim, machine):
    parameter = plan.parameters["a"]
    parameter["max_change"] = max(rng.choice([0.2, 0.5, 1.0]), parameter.get("step", 0))


def critical_limit(plan, rng, aim, machine):
    """Cuts it to about what some shot gave, or else puts it back."""
    seen = [shot["truth"] for shot in machine.shots[-4:] if shot["truth"]]
    plan.most_loss = 30.0
    if seen and rng.random() < 0.7:
        truth = rng.choice(seen)
        halo = truth["halo"] if "formula of readings" in plan.features else 0
        plan.most_loss = round(truth["loss"] + halo + rng.choice([-0.02, 2, 5]), 3)


def start(plan, rng, aim, machine):
    if setting := plan.allowed_setting(rng, machine.centre, 1.5):
        move_start(plan, setting)
        plan.stock(rng, plan.start)


def candidates(plan, rng, aim, machine):
    plan.stock(rng, machine.position)
    rules = plan.rules()
    plan.candidates = [row for row in plan.candidates if not rules.same(row, aim) and rng.random() < 0.9]


def new_parameter(plan, rng, aim, machine):
    if "d" in plan.parameters or "c" in plan.parameters:
        return
    plan.parameters["d"] = {"low": 0.0, "high": 10.0, "max_change": 1.0}
    plan.start["d"] = PARKED
    if rng.random() < 0.6:
        plan.missing["d"] = PARKED
    if plan.candidates:
        plan.parameters["d"]["step"] = GRID
        plan.candidates = [row | {"d": PARKED + rng.choice([0, 0, GRID, 3])} for row in plan.candidates]


def restated_unit(plan, rng, aim, machine):
    name = rng.choice(["a", "loss"])
    plan.units[name] = {"a": "mA", "loss": "mW"}[name]


def start_where_the_machine_is(plan, rng, aim, machine):
    move_start(plan, aim)
    plan.most_loss = max(plan.most_loss, rng.choice([0, 30.0, 30.0]))
    plan.stock(rng, plan.start)


def more_candidates(plan, rng, aim, machine):
    plan.stock(rng, aim)


def move_start(plan, setting):
    """A parameter that was declared late keeps its start, which may be all that says where it is."""
    plan.start |= {name: value for name, value in setting.items() if name in plan.parameters and name != "d"}
    plan.has_start = True


OF_RULES = [bounds, limits, known_formula, max_change]  # those that may come between the steps of a move


def for_plan(plan):
    """Lists the edits that suit a plan, the likelier ones more than once."""
    edits = [bounds, bounds, limits, limits, max_change, max_change, start, new_parameter, restated_unit]
    edits += [critical_limit] * 2 * ("critical" in plan.features)
    edits += [known_formula] * 2 * ("formula of parameters" in plan.features)
    return edits + [candidates] * 5 * ("candidates" in plan.features)

"""Shots that test a hold's model, since probes of the size that it advises cannot show that it is far off.

A return repeats a good shot after two that fell far. If it is good again, the hold had walked off its peak.
A test of an axis steps along it alone, twice as far each time, until the goal answers. That finds the weak knobs.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from controlbo.methods.hold.state import State
from controlbo.methods.hold.surroundings import Surroundings
from controlbo.space.tolerances import SAME
from controlbo.surrogates.tracking import CURVATURE
from experiments_db.vocabulary.records import Array

REMEMBERED = 30  # shots, of which the best may be returned to
FAR_FALL = 10.0  # in standard deviations of noise
BESIDE_USUAL = 4.0  # and as a multiple of the usual fall
FAR_SHARE = 0.25  # or else as a share of the goal
FIRST_TEST = 2.5  # in z
ANSWER = 2.0  # in standard deviations of noise
LONGEST_TEST = 0.15  # in ranges
MOST_TRIES = 12
TESTS_FROM, TESTS_EVERY = 12, 300  # shots

Check = tuple[Array, dict[str, Any]]  # a setting, and what its result is to be compared with


def wanted_return(around: Surroundings) -> Check | None:
    seen, track = around.seen, around.track
    rows = np.flatnonzero(seen.time > around.state.returned)[-REMEMBERED:]
    if len(rows) < 3 or around.state.check:
        return None
    best = rows[np.argmax(track.values[rows])]
    falls = track.values[best] - track.values[rows]
    noise = min(track.noise, 2 * np.quantile(np.abs(np.diff(track.values)), 0.25))  # the fit may blame it for the falls
    limit = max(FAR_FALL * noise, BESIDE_USUAL * np.quantile(falls[:-2], 0.4))
    if (share := FAR_SHARE * abs(around.merits[best])) > BESIDE_USUAL * noise:  # a steady slide has no sudden fall
        limit = min(limit, share)
    far = falls > limit
    if not far[-2:].all():
        return None
    first = np.flatnonzero(far & (rows > best))[0]
    settings = around.commanded(seen)
    distance = float(np.linalg.norm((track.offsets[rows[first]] - track.offsets[best]) * track.scale))
    # The first far fall gives the curvature: fall = noise * factor * distance^2 / 2.
    factor = 2 * falls[first] / max(noise, falls[first] / 100) / max(distance, 1e-3) ** 2
    shifts = track.logs[5:] - math.log(CURVATURE) + max(math.log(factor), 0)
    return settings[best], {"level": float(around.merits[best] - falls[-2:].mean() / 2), "shifts": shifts.tolist()}


def wanted_test(around: Surroundings, rng: np.random.Generator) -> Check | None:
    """Every other shot is left to the probes."""
    state, track = around.state, around.track
    if state.check or not state.tests or len(around.seen) < TESTS_FROM or around.seen.now % 2:
        return None
    axis, step, _ = state.tests[0]
    axis, space = int(axis), around.data.space
    least = space.smallest_moves(space.to_unit(around.centre[None]))[axis]
    step = max(min(max(step, FIRST_TEST / track.scale[axis]), LONGEST_TEST), least)
    here = space.to_unit(around.centre)[axis]
    side = -1 if here + step > 1 else 1 if here < step else rng.choice([-1, 1])
    z = side * step * track.scale * (np.arange(space.size) == axis)
    level = float(np.median(around.merits[-5:]) + track.noise / 2)  # the probes lie a little below the peak
    return around.settings(z[None])[0], {"level": level, "noise": track.noise, "axis": axis}


def settled(around: Surroundings) -> State:
    """Gives the state once the result of a check is known, and with new tests of the axes when those are due."""
    state, seen, space = around.state, around.seen, around.data.space
    if seen.now >= state.swept + TESTS_EVERY or not (state.swept or state.tests):
        tests = [[axis, 0.0, 0] for axis in np.flatnonzero(space.numeric).tolist()] if space.size > 1 else []
        state = replace(state, swept=max(seen.now, 1), tests=tests)
    if not (check := state.check):
        return state
    there = (np.abs(space.to_unit(around.commanded(seen)) - check["unit"]) <= SAME).all(axis=1)
    if not len(results := around.merits[there & (seen.time >= check["time"])]):
        lost = replace(state, check={}, tests=state.tests[1:] if "axis" in check else state.tests)
        return state if len(around.data.pending) else lost
    change, state = results[-1] - check["level"], replace(state, check={})
    if "axis" in check:
        return _after_test(around, state, check, abs(change) / check["noise"])
    if change > 0:
        return replace(State.begun(around.data, around.centre), shifts=check["shifts"], returned=seen.now)
    return replace(state, returned=seen.now - 1)


def _after_test(around: Surroundings, state: State, check: dict[str, Any], answer: float) -> State:
    """Lowers the axis's curvature to the most that the answer allows: answer = curvature * step^2 / 2."""
    axis, tries = check["axis"], state.tests[0][2] + 1 if state.tests else MOST_TRIES
    step = abs(around.offsets(around.data.space.from_unit(np.array([check["unit"]])))[0, axis]) + 1e-9
    logs, shifts = list(state.fit["logs"]), list(state.shifts)
    lowered = min(math.log(2 * max(2 * answer, ANSWER) / step**2) - logs[5 + axis], 0)
    logs[5 + axis] += lowered
    shifts[axis] += lowered
    again = answer < ANSWER and step < 0.9 * LONGEST_TEST and tries < MOST_TRIES
    tests = state.tests[1:] + [[axis, 2 * step, tries]] * bool(again)
    return replace(state, fit=state.fit | {"logs": logs}, shifts=shifts, tests=tests)

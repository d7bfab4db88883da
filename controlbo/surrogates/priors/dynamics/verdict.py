"""Says in words what a trained model can and cannot be trusted for."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from controlbo.phrasing import counted
from controlbo.space.coordinates import Space
from controlbo.surrogates.forecasts import DOUBTED
from controlbo.surrogates.priors.dynamics.sequences import Layout
from controlbo.surrogates.priors.dynamics.steering import Steering
from experiments_db.vocabulary.errors import listing
from experiments_db.vocabulary.problem import Problem

BETTER, CLOSE = 0.95, 0.5  # of the error of "nothing changes"
TRUSTED = 0.9
FEW_EVENTS = 30
STRONG = 0.7  # concordance
MISCALIBRATED, BADLY_CALIBRATED = 0.15, 0.3
BEYOND = 0.1  # of an actuator's recorded range


def verdict(problem: Problem, details: Mapping[str, Any]) -> list[tuple[str, bool]]:
    """Sentences on a model's stored `details`, each with whether it is grave enough for a warning."""
    figures = details["validation"]
    if "outcomes" not in figures:  # format 1
        return []
    said = [*_of_states(figures["states"])]
    for name, own in figures["outcomes"].items():
        said += _of_outcome(name, own, details)
    said += [(f"{why} It has no prior.", True) for why in details["unlearned"].values()]
    said += _of_steering(problem, details)
    if details["left_out"]:
        said.append(
            (
                f"Not used, as an actuator or all the states have no trace: {counted(details['left_out'], 'shot')}.",
                False,
            )
        )
    return said


def _of_states(states: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    shares = {name: own["error"] / (own["error_if_nothing_changes"] or 1e-300) for name, own in states.items()}
    good = [name for name, share in shares.items() if share < BETTER]
    if close := [name for name in good if shares[name] < CLOSE]:
        yield f"It can be trusted to follow {listing(close)} through a shot.", False
    if rough := [name for name in good if name not in close]:
        yield f"It follows {listing(rough)} only roughly.", False
    if poor := [name for name in states if name not in good]:
        yield f'For {listing(poor)}, it is no better than "nothing changes".', not good


def _of_outcome(name: str, figures: Mapping[str, Any], details: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    """The words go by the size of the concordance. Being better than chance is not enough to be trusted."""
    trust, concordance = figures["trust"], figures["concordance"]
    shots = "from the settings of later shots" if details.get("forward_from") else "on shots that it had not seen"
    ranked = f"{shots}, it put {concordance or 0:.0%} of pairs in the right order"
    gap = max((abs(third["predicted"] - third["observed"]) for third in figures.get("calibration", ())), default=0)
    if concordance is None:
        yield f"It could not be tested on {name}, so a campaign starts with little trust in it.", True
    elif trust < DOUBTED:
        yield f"It cannot be trusted for {name}: {ranked}, which chance can do. The campaign's shots must lead.", True
    elif trust < TRUSTED:
        yield f"It may have learned something of {name}: {ranked}, on too few shots to be sure.", False
    elif concordance < STRONG or gap > BADLY_CALIBRATED:
        yield f"It is only a rough guide to {name}: {ranked}.", False
    else:
        yield f"It can be trusted to rank settings by {name}: {ranked}.", False
    if figures["predicted_as"] == "hazard" and details["events"] < FEW_EVENTS:
        yield f"The hazard was fitted on only {counted(details['events'], 'event')}, so expect little of it.", True
    if gap > MISCALIBRATED:
        yield f"Its chances of {name} were off by up to {100 * gap:.0f} points.", gap > BADLY_CALIBRATED


def who_leads(name: str, share: float) -> str:
    """`share` is that of the dynamics in what the prior makes of the settings."""
    if share < 0.5:
        return f"For {name}, the dynamics have not beaten the archive's table, which has {1 - share:.0%} of the say."
    return f"For {name}, the dynamics lead the archive's table, with {share:.0%} of the say."


def _of_steering(problem: Problem, details: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    actuators, unvaried = details["purpose"]["actuators"], details["unvaried"]
    steering, space = Steering.of(problem, actuators), Space(problem)
    if unvaried:
        grave = bool(steering.waveforms.keys() & unvaried)
        yield f"The archive never varied {listing(unvaried)}, so the model cannot tell what that does.", grave
    if unused := [name for name in problem.parameters if name not in steering.inputs]:
        yield unused_note(unused), True
    if idle := [name for name in problem.curves if name not in actuators]:
        yield f"The waveform {listing(idle)} is not among the actuators, so rollouts do not follow it.", True
    settings = dict(zip(space.names, space.from_unit(space.spread_over(256)).T, strict=True))
    layout = Layout.from_json(details["layout"])
    if dead := [name for name in steering.idle(layout, settings) if name in problem.parameters]:
        lasts = problem.time_in_words(layout.steps * layout.step)
        yield f"Within a shot of {lasts}, nothing depends on {listing(dead)}. Check `clock`, and the waveforms.", True
    for name, waveform in steering.waveforms.items():
        if name in details["ranges"] and name not in unvaried:
            (low, high), asked = details["ranges"][name], waveform.numbers(settings)[1]
            if max(low - np.nanmin(asked), np.nanmax(asked) - high) > BEYOND * (high - low):
                yield f"The archive has {name} only from {low:.3g} to {high:.3g}. Beyond, the model guesses.", False


def unused_note(parameters: list[str]) -> str:
    return (
        f"No actuator uses {listing(parameters)}, so the model says nothing of that, and only shots with known "
        "settings can. Give an actuator the same name, or shape one with it under [waveforms]."
    )

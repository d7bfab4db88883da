"""Puts the outlook of one plan into the units and the words of the campaign."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtri

from controlbo.results import Forecast, StateForecast
from controlbo.surrogates.fitted import numerics
from controlbo.surrogates.inside.forecaster import Forecaster, Outlook
from controlbo.surrogates.inside.under_way import UnderWay
from controlbo.surrogates.priors.dynamics.carry_over import LEVEL
from experiments_db.vocabulary.errors import listing


@numerics()
def forecast_of(forecaster: Forecaster, shot: UnderWay, setting: Mapping[str, Any], within: float) -> Forecast:
    """`setting` has the inputs that are known. `within` is in seconds, and may be infinite."""
    problem = forecaster.problem
    outlook = forecaster.outlook(forecaster.seen(shot, setting))
    said = Forecast(time=shot.now / problem.tick, outcomes={}, events={}, states=_states(forecaster, shot, outlook))
    for name, [draws] in outlook.draws.items():
        if len(defined := draws[np.isfinite(draws)]):
            low, high = np.quantile(defined, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
            mean = float(np.clip(defined.mean(), defined.min(), defined.max()))
            said["outcomes"][name] = {"mean": mean, "low": min(low, mean), "high": max(high, mean)}
    for target in forecaster.model.targets:
        name, known = target.name, shot.known.get(target.name)
        if name not in outlook.draws or target.way not in ("hazard", "crossing"):
            continue
        if known and not known.at_least:
            said["events"][name] = 1.0
        elif name in outlook.lasting:
            times, [lasting] = outlook.lasting[name]
            said["events"][name] = float(1 - np.interp(min(within, times[-1]), times, lasting))
        else:
            layout = forecaster.model.layout
            seconds = shot.now + within if np.isfinite(within) else layout.steps * layout.step
            end = min(seconds * target.outcome.per_second, target.outcome.ceiling or np.inf)
            said["events"][name] = float((outlook.draws[name] < end).mean())
    goal = problem.lead
    if (ceiling := problem.outcomes[goal].success_at) is not None and goal in outlook.draws:
        said["success"] = {"chance": float((outlook.draws[goal] >= ceiling).mean())}
    if outlook.feasible is not None:
        said["feasible"] = float(outlook.feasible[0])
    notes = []
    if lacking := [name for name in problem.modelled if name not in said["outcomes"]]:
        notes.append(f"There is no forecast of {listing(lacking)}, which needs a setting, or has not been learned.")
    if unseen := [name for name in said["states"] if name not in shot.traces]:
        notes.append(f"There is no sample of {listing(unseen)} yet.")
    if notes:
        said["note"] = " ".join(notes)
    return said


def _states(forecaster: Forecaster, shot: UnderWay, outlook: Outlook) -> dict[str, StateForecast]:
    """Gives the steps after now. A profile is the mean of its channels."""
    layout, states = forecaster.model.layout, {}
    later = slice(shot.states.shape[1], None)
    time = (np.arange(layout.steps) * layout.step / forecaster.problem.tick)[later]
    for name, columns in layout.columns(layout.states).items():
        features = (part[0, later, columns] for part in (outlook.states.mean, outlook.states.deviation))
        mean, deviation = layout.scalings[name].mean_of_channels(*features)
        margin = ndtri((1 + LEVEL) / 2) * deviation
        states[name] = StateForecast(
            time=time.tolist(), mean=mean.tolist(), low=(mean - margin).tolist(), high=(mean + margin).tolist()
        )
    return states

"""How much easier a shot of HBT-EP is to predict with parts of the shot itself, which a proposal does not have."""

import numpy as np
from scipy.stats import spearmanr

from controlbo import Campaign
from controlbo.surrogates.forecasts import mean_time
from controlbo.surrogates.priors.dynamics.prior import references
from controlbo.surrogates.priors.dynamics.shot_model import ShotModel
from controlbo.surrogates.priors.dynamics.steering import Steering
from experiments_db.vocabulary.records import Trace
from tests.benchmarks.multiscale import real

# Whether the start is the shot's own, and for how many of the steps the actuators are as they were measured.
QUESTIONS = {
    "The settings alone, as for a proposal": (False, 0),
    "Also the shot's own start": (True, 0),
    "Also its actuators as measured, in the 2.7 ms that every shot lasts": (True, 28),
    "Also its actuators to the end, held from there": (True, None),
}


def hbtep_suspects(folder, name, seed):
    later, traces = real.SETS[name](seed).later, real.hbtep_traces().groupby("shot")
    with Campaign.open(real.file_of(folder, name, "multiscale", seed)) as campaign:
        stored, problem = campaign._kind.trainer().stored(), campaign.problem
        borrowed = references(campaign._history, stored.dynamics, stored.details)
    model, layout = ShotModel.from_stored(stored), stored.layout
    shots = [traces.get_group(number) for number in later["shot"]]
    starts, measured = layout.openings(
        [
            {key: Trace(one["time"].to_numpy() / 1000, one[key].to_numpy()) for key in stored.dynamics.signals}
            for one in shots
        ]
    )
    settings = {key: later[key].to_numpy() for key in problem.parameters}
    courses = Steering.of(problem, layout.actuators).courses(layout, settings)
    found = {"lead": layout.lead * layout.step}
    for question, (own_start, steps) in QUESTIONS.items():
        actuators, times = np.concatenate([courses[key] for key in layout.actuators], axis=2), []
        actuators[:, :steps] = measured[:, :steps]
        for path, start in enumerate(layout.openings(borrowed)[0]):
            start = starts if own_start else np.tile(start, (len(later), 1))
            states = model.roll_out(path % len(model.dynamics), start, actuators)
            times.append(mean_time(model.predict(0, *states, actuators, path), 1).mean(axis=0))
        found[question] = spearmanr(np.mean(times, axis=0), later["life"]).statistic
    return found

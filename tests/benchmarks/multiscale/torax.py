"""A plant that others wrote: where and when a pulse of ECRH best delays the fall of q_min in TORAX."""

from contextlib import closing
from functools import cache

from controlbo import Campaign
from controlbo.evaluation.in_memory import InMemoryCampaign

SHOTS = 5
CAMPAIGN = """
[parameters]
on = { low = 0.1, high = 3.0, unit = "s" }
length = { low = 0.8, high = 3.0, unit = "s" }
ecrh_location = { low = 0.0, high = 0.6 }

[waveforms]  # 30 MJ, however they are spread
ecrh_power = [["on", 0], ["on", "30 / length"], ["on + length", "30 / length"], ["on + length", 0]]

[outcomes.time_to_low_q]
goal = "maximize"
ceiling = 5.0
event = { signal = "q_min", below = 1.035 }

[adapter]
kind = "torax"
evolve_current = true

[method]
aim = "every_shot"
"""
LEARNING = """warm_start = ["archive"]
[method.dynamics]
train_on = ["archive"]
states = ["q_min", "beta_N"]
actuators = ["ecrh_power", "ecrh_location"]
"""


@cache
def contenders(folder, size, seed):
    database = f'database = "torax-{size}-{seed}.db"\nseed = {seed}\n'
    (file := folder / "torax.toml").write_text(f'name = "archive"\n{database}{CAMPAIGN}kind = "random"')
    with Campaign.open(file) as archive:
        archive.run(size - archive.status()["trials"]["completed"])
    file.write_text(f'name = "today"\n{database}{CAMPAIGN}kind = "multiscale"\n{LEARNING}')
    with Campaign.open(file) as campaign:
        if not campaign.status()["model"]:
            campaign.train()
        found = {name: campaign._kind._to_simulate([name]) for name in ("multiscale", "gp", "random")}
    file.write_text(file.read_text().replace('warm_start = ["archive"]', "warm_start = []"))
    with Campaign.open(file) as campaign:
        return found | {"alone": campaign._kind._to_simulate(["multiscale"])}


def run(folder, size, archive_seed, method, seed):
    entrants = contenders(folder, size, archive_seed)[method]
    with closing(InMemoryCampaign(entrants, next(iter(entrants.methods)), seed)) as campaign:
        list(campaign.run(entrants.config.adapter.build, SHOTS))
        return {"times": campaign.shots()["time_to_low_q"].tolist()}

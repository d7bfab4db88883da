"""Campaigns on the simulated tokamak: its scenarios, their archives, and one run of one method."""

from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from adapters.tokamak.machine import Tokamak
from controlbo import Campaign
from controlbo.evaluation.in_memory import InMemoryCampaign
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Result
from tests.kit import ROOT, edited

GOAL = "time_to_tearing"
_DEMO = (ROOT / "controlbo" / "demo.toml").read_text()
BASE = "".join(line for line in _DEMO.splitlines(keepends=True) if not line.startswith("warm_start"))
TIMING = (ROOT / "docs" / "examples" / "timing.toml").read_text()
SWITCHES = ("beams", "waveforms", "rotation", "profiles", "wall", "drift", "poor_data")
CAMPAIGNS = {
    "base": BASE,
    "hard": edited(
        BASE,
        *('"q95"]', '"q95", "rotation", "q_profile", "te_profile"]'),
        *("[context]\n", '[context]\nclean_shots = { low = 1, high = 6, since = "disrupted" }\n'),
        *("[method]\n", "[outcomes.disrupted]\n\n[method]\n"),
    )
    + "".join(f"{switch} = true\n" for switch in SWITCHES),
    "logbook": edited(BASE, '"beta_n", "ech_center"', '"beta_n"'),  # the aim was written down, and is no signal
    "timing": TIMING,
    "aimed": "".join(line for line in TIMING.splitlines(keepends=True) if not line.startswith(("ech_c", "ech_w"))),
    "risk": edited(
        BASE,
        *("[context]\nbeta_n = { low = 2.9, high = 3.5, window = 0.04 }", "beta_n = { low = 2.6, high = 4.4 }"),
        *('aim = "every_shot"', 'aim = "find_best"'),  # since only `best` is scored
        *('goal = "maximize"', "at_least = 4.0\nrisk = 0.2"),
        *("[method]\n", '[outcomes.flat_top]\ngoal = "maximize"\nmean = { signal = "beta", start = 1 }\n\n[method]\n'),
    ),
}
# What an expert would add for a GP on the table of many scenarios: which one each shot had, and which is today's.
SCENARIO_CONTEXTS = "[context]\nq95 = { low = 3.5, high = 7.0 }\nq0 = { low = 1.2, high = 2.0 }\n"
TODAY = {"q95": 6.5, "q0": 1.6}


class Scenario(NamedTuple):
    campaign: str
    offset: float
    shots: int = 20


SCENARIOS = {
    "Offset 0": Scenario("base", 0.0),
    "Offset 0.06": Scenario("base", 0.06),
    "Offset 0.12": Scenario("base", 0.12),
    "Every misbehaviour": Scenario("hard", 0.06),
    "Interlock": Scenario("base", 0.06),
    "Logbook": Scenario("logbook", 0.06),
    "Timing": Scenario("timing", 0.03, 25),
    "Timing, well aimed": Scenario("aimed", 0.0, 25),
    "Risk": Scenario("risk", 0.06, 40),
}


class Machine(Tokamak):
    """It tells today's scenario to a campaign that asks, and with an `interlock` a narrow, strong beam trips it."""

    def __init__(self, plant, setup, interlock):
        problem = setup.problem
        own = {name: one for name, one in problem.context.items() if name not in TODAY}
        tables = {key: getattr(problem, key) for key in ("parameters", "outcomes", "waveforms")}
        super().__init__(plant, replace(setup, declared=Problem(context=own, **tables)))
        self._told, self._interlock = {name: TODAY[name] for name in problem.context if name in TODAY}, interlock

    def observe(self):
        return super().observe() | self._told

    def run(self, trial):
        if self._interlock and trial.parameters["ech_power"] / trial.parameters["ech_width"] > 35:
            return Result(failed="interlock")
        return super().run(trial)


def archive_file(folder, campaign, size, seed, trained=True):
    file = folder / f"{campaign}-{size}-{seed}.toml"
    file.write_text(edited(CAMPAIGNS[campaign], "seed = 0", f"seed = {seed}"))
    with Campaign.open(file) as made:
        if not made.status()["datasets"]:
            made.collect(size, dataset="archive", scenario="campaign" if campaign == "logbook" else "archive")
        if trained and not made.status()["model"]:
            made.train()
    return file


def logbook(campaign):
    """The settings of an archive that holds only signals, read off its traces, as its owner would for a GP."""
    rows = []
    for _, traces in campaign._history.traces("archive", ["beta_n", "ech_power"]):
        beta, power = traces["beta_n"], traces["ech_power"]
        timed = {"t_ech": power.time[np.argmax(power.values > 0)], "p_ech": power.values[-1]}
        rows.append(timed | {"beta_top": beta.values[-1], "ramp": np.diff(beta.values).max() / beta.time[1]})
    return pd.DataFrame(rows)


@cache
def contenders(file, method):
    """A method is a kind, or "alone" for multiscale without the archive's table."""
    text, kind = file.read_text(), "multiscale" if method == "alone" else method
    more = "warm_start = []" if method == "alone" else ""
    if method == "gp":
        more = 'warm_start = ["archive"]' + '\naim = "every_shot"' * ("aim =" not in text)
        if not file.name.startswith("logbook"):
            text = text.replace("[context]\n", SCENARIO_CONTEXTS) if "[context]" in text else text + SCENARIO_CONTEXTS
    own = file.with_name(f"{file.stem} {method}.toml")
    own.write_text(f'database = "{file.stem}.db"\n' + edited(text, 'kind = "multiscale"', f'kind = "{kind}"\n{more}'))
    with Campaign.open(own) as campaign:
        found = campaign._kind._to_simulate([kind])
        if method == "gp" and campaign.problem.curves:
            found = replace(found, warm_start=found.warm_start.assign(**logbook(campaign)))
    return found


def run(file, scenario, method, seed):
    """Whether each shot stayed stable to the end, the chance that was predicted for it, and its setting."""
    entrants, (_, offset, count) = contenders(file, method), SCENARIOS[scenario]
    plant, [(kind, chooser)] = entrants.config.adapter.model_copy(update={"offset": offset}), entrants.methods.items()
    with closing(InMemoryCampaign(entrants, kind, seed)) as campaign:
        trials = list(campaign.run(lambda setup: Machine(plant, setup, scenario == "Interlock"), count))
        found = {
            "stable": (campaign.shots()[GOAL] >= 4).tolist(),
            "chances": [trial.prediction.get("success", {}).get("chance") for trial in trials],
            "settings": [trial.parameters | trial.context for trial in trials],
        }
        if scenario == "Risk":
            shots, situation = campaign.next_question(None)
            situation = replace(situation, context=trials[-1].context)
            [best] = chooser.best(chooser.fit(shots, situation.memory), situation, np.random.default_rng(seed))
            found["best"] = best.parameters
    return found

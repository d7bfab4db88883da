"""What a model of the shot can predict, how far it is believed, and what training says of it."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from controlbo import ControlboWarning
from controlbo.surrogates.priors.dynamics.targets import crossing_step
from tests.controlbo.test_multiscale import REACTOR, reactor_log, time_to_foul
from tests.kit import SIMPLE, edited, play

QUICK = edited(REACTOR, "effort = 0.4", "effort = 0.1")
OVEN = """
[parameters]
heater = { low = 1, high = 3 }
[outcomes]
life = { goal = "maximize", event = { signal = "wear", above = 100 } }
warmth = { at_least = 1, mean = { signal = "temperature", start = 5 } }
product = { at_least = 0 }
[method]
kind = "multiscale"
warm_start = []
[method.dynamics]
states = ["wear", "temperature"]
actuators = ["heater", "fan"]
members = 1
width = 16
effort = 0.4
"""


def trained_quietly(campaign, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return campaign.train(**options), " ".join(str(one.message) for one in caught)


def test_short_runs_without_an_event_teach_a_threshold_a_mean_and_a_value(lab):
    rng, time = np.random.default_rng(0), np.arange(11.0)
    shots = [
        {"shot": n, "time": time, "heater": h, "fan": 2.0, "wear": h * time + rng.normal(0, 0.05, 11)}
        | {"temperature": 10 * h * (time > 1) + rng.normal(0, 0.1, 11), "product": 7 - (h - 2) ** 2}
        for n, h in enumerate(rng.uniform(1, 3, 90))
    ]
    campaign = lab.open(OVEN, pd.concat(map(pd.DataFrame, shots)).to_csv(index=False))
    report, _ = trained_quietly(campaign)
    assert (report["events"], report["unvaried"]) == (0, ["fan"])
    assert "never varied fan" in " ".join(report["verdict"])
    for heater in (1.25, 2, 2.75):
        said = campaign.predict({"heater": heater})
        assert said["model"]["expects"] == pytest.approx(100 / heater, rel=0.1)
        assert said["models"]["warmth"]["expects"] == pytest.approx(10 * heater, rel=0.05)
        assert said["models"]["product"]["expects"] == pytest.approx(7 - (heater - 2) ** 2, abs=0.1)


@pytest.mark.parametrize(
    ("margin", "after", "hold", "step"),
    [
        ([3, 1, -1, -3], 0, 0, 1.5),
        ([40, 30, 20, np.nan], 0, 0, 4),
        ([np.nan, 1, -1, 1, -3, -3], 0, 2, 3.25),
        ([-1, -1, 2, 1, -1], 2, 0, 3.5),
    ],
)
def test_a_crossing_is_found_between_steps_or_beyond_them(margin, after, hold, step):
    assert crossing_step(np.array([margin], float), after, hold) == pytest.approx([step], rel=1e-3)


def test_a_useless_model_says_so_and_starts_with_little_trust(lab):
    rng, time = np.random.default_rng(1), 1000 * np.arange(31)
    shots = [
        {"shot": n, "time": time, "T (K)": rng.normal(size=31).cumsum(), "heater": rng.uniform(0, 100), "feed": n % 3}
        | {"flow": 1.0 * (time < rng.exponential(30_000))}
        for n in range(120)
    ]
    campaign = lab.open(QUICK, pd.concat(map(pd.DataFrame, shots)).to_csv(index=False))
    _, warned = trained_quietly(campaign)
    assert 'no better than "nothing changes"' in warned
    assert "cannot be trusted for life" in warned
    assert campaign.ask().prediction["model"]["trust"] < 0.35


def test_the_logbook_teaches_a_parameter_that_no_actuator_uses(lab):
    rng, log = np.random.default_rng(0), pd.read_csv(lab.write("log.csv", reactor_log(300, fouls=False)))
    book = pd.DataFrame({"shot": range(300), "valve": rng.uniform(0, 100, 300)})
    book["life"] = [min(time_to_foul(valve - 35, rng), 30) for valve in book["valve"]]  # best at 70
    campaign = lab.open(edited(QUICK, "[outcomes.life]", "valve = { low = 0, high = 100 }\n[outcomes.life]"))
    campaign.import_files([lab.write("log.csv", log.drop(columns="flow").to_csv(index=False)), book])
    assert "No actuator uses valve" in trained_quietly(campaign)[1]
    with pytest.warns(ControlboWarning, match="No actuator uses valve"):
        trial = campaign.ask()
    assert trial.parameters["valve"] == pytest.approx(70, abs=15)
    assert "table corrects the dynamics" in trial.prediction["corrections"][0]


def test_an_archive_that_the_dynamics_explain_is_not_counted_twice(trained):
    def interval():
        success = trained.open().predict({"ech_center": 0.56, "ech_width": 0.07, "ech_power": 2.5}, {"beta_n": 3.2})
        return success["success"]["high"] - success["success"]["low"]

    alone = interval()
    trained.edit("[method.dynamics]", 'warm_start = ["archive"]\n[method.dynamics]')
    trained.edit("warm_start = []", "")
    assert interval() == pytest.approx(alone, abs=0.15)


def test_an_update_learns_from_the_latest_shots_and_counts_those_left_out(lab):
    log = pd.read_csv(lab.write("log.csv", reactor_log(160)))
    log.loc[log["shot"] < 4, "feed"] = np.nan
    campaign = lab.open(REACTOR, log[log["shot"] < 130].to_csv(index=False))
    first = campaign.train()
    assert (first["shots"], first["left_out"], "no trace: 4 shots" in " ".join(first["verdict"])) == (126, 4, True)
    assert "No shot with traces has come" in trained_quietly(campaign, update=True)[1]
    before = campaign.predict({"heater": 35})["model"]["chance"]

    fouled = log[log["shot"] >= 130].assign(heater=35.0, flow=lambda rows: 1.0 * (rows["time"] < 4000))
    campaign.import_files([lab.write("today.csv", fouled.to_csv(index=False))], dataset="today")
    lab.edit("[method.dynamics]", "warm_start = []\n[method.dynamics]")
    updated = lab.cli("train", "--update", "--json").json()
    assert (updated["shots"], updated["new_shots"], updated["datasets"]) == (156, 30, ["history", "today"])
    assert lab.open().predict({"heater": 35})["model"]["chance"] < before - 0.15


def test_an_event_as_a_constraint_needs_no_new_training_and_a_useless_training_displaces_nothing(lab):
    model = lab.open(QUICK, reactor_log(150)).train()["model"]
    goal = '[outcomes.made]\ngoal = "maximize"\n[outcomes.life]\nat_least = 30\nrisk = 0.3'
    lab.edit('[outcomes.life]\ngoal = "maximize"', goal)
    with pytest.warns(ControlboWarning):
        trials = play(lab.open(), lambda heater: {"made": heater, "life": 30}, 4)
    assert 0 < trials[-1].prediction["risk"]["life"]["share"] < 1
    lab.edit("below = 0.5", "below = -1")
    lab.refuses("train", saying=["no events of life", "the stored model stays"])
    assert lab.open().status()["model"] == model


def test_a_risk_on_a_value_keeps_a_margin_for_the_noise(lab):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 300)
    shots = {"x": x, "y": x, "loss": x + rng.normal(size=300)}
    best = lab.open(SIMPLE + "loss = { at_most = 7, risk = 0.1 }", shots).best()
    assert 7 - norm.ppf(0.9) - 0.5 < best.parameters["x"] < 7 - norm.ppf(0.9)
    assert best.prediction["risk"]["loss"]["share"] == pytest.approx(norm.sf(7 - best.parameters["x"]), abs=0.03)


def test_a_risk_on_an_event_needs_no_prior(lab):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 600)
    rate = 0.002 * np.exp(x / 2)  # a fifth of the shots have their event within 5 s at x = 6.2
    text = SIMPLE + 'life = { at_least = 5, risk = 0.2, ceiling = 10, event = { signal = "flow", below = 1 } }'
    best = lab.open(text, {"x": x, "y": x, "life": np.minimum(rng.exponential(1 / rate), 10)}).best()
    assert 5.2 < best.parameters["x"] < 6.4


PLANT = "def fire(trial):\n    open('fired', 'a').close()\n    return {'y': trial.parameters['x']}\n"


@pytest.mark.parametrize(("code", "key"), [("fire.simulated = True", ""), ("", "simulated = true")])
def test_simulate_takes_a_plant_only_if_it_declares_itself_simulated(lab, code, key):
    lab.write("plant.py", PLANT)
    lab.open(SIMPLE + '[adapter]\nkind = "python"\ntarget = "plant:fire"\n')
    lab.refuses("simulate", saying="simulated = true")
    lab.write("plant.py", PLANT + code)
    campaign = lab.open(lab.file.read_text() + key)
    [run] = campaign.simulate("random", shots=3, seeds=1)["methods"]["random"]["runs"]
    assert run["outcomes"] == [setting["x"] for setting in run["parameters"]]
    lab.write("plant.py", PLANT.replace("trial.parameters['x']", "-1") + code)  # so the stored run does not serve
    assert campaign.simulate("random", shots=3, seeds=1)["methods"]["random"]["mean_outcome"] == -1

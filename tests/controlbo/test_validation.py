"""A model of the shot earns its trust on the task that it is used for."""

import numpy as np
import pandas as pd
import pytest
import torch

from controlbo import Campaign
from controlbo.surrogates.priors.dynamics.recalibration import Recalibration
from controlbo.surrogates.priors.dynamics.residuals import Residuals
from controlbo.surrogates.priors.dynamics.targets import BINS
from tests.controlbo.test_learned_priors import QUICK, trained_quietly
from tests.controlbo.test_multiscale import REACTOR
from tests.kit import TOKAMAK, edited

TIME = np.arange(31)


def log_of(shots):
    return pd.concat([pd.DataFrame({"shot": n, "time": 1000 * TIME} | one) for n, one in enumerate(shots)]).to_csv(
        index=False
    )


@pytest.mark.parametrize("reference", ["", "reference = [199]"])
def test_what_only_the_shot_itself_shows_earns_no_trust(lab, reference):
    rng, shots = np.random.default_rng(0), []
    for life in rng.uniform(3, 36, 200):  # which the start state gives away, and so does where the feed stops
        signals = {"T (K)": life + rng.normal(0, 0.1, 31), "feed": np.minimum(TIME, life), "flow": 1.0 * (life > TIME)}
        shots.append(signals | {"heater": rng.uniform(0, 100)})
    report, warned = trained_quietly(lab.open(QUICK + reference, log_of(shots)))
    assert report["validation"]["hazard"]["concordance"] < 0.6
    assert "cannot be trusted for life" in warned


def test_skill_that_has_lapsed_earns_no_trust(lab):
    rng, shots = np.random.default_rng(0), []
    for number, heater in enumerate(rng.uniform(0, 100, 200)):
        life = 3 + 0.3 * (heater if number < 120 else rng.uniform(0, 100))
        shots.append({"T (K)": rng.normal(size=31), "heater": heater, "feed": 1, "flow": 1.0 * (life > TIME)})
    report, warned = trained_quietly(lab.open(QUICK, log_of(shots)))
    assert report["validation"]["shots"] == 80
    assert "cannot be trusted for life" in warned


def test_an_update_with_nothing_but_new_shots(lab):
    shots = [{"T (K)": TIME + n, "heater": n, "feed": 1, "flow": 1.0 * (5 + n > TIME)} for n in range(12)]
    campaign = lab.open(edited(QUICK, "0.1", "0.01"), log_of(shots))
    trained_quietly(campaign)
    campaign.import_files(lab.write("other.csv", log_of(shots[::-1])), "other")
    lab.edit("[method.dynamics]", '[method.dynamics]\ntrain_on = ["other"]')
    assert trained_quietly(campaign, update=True)[0]["new_shots"] == 12


def test_the_table_leads_where_no_signal_shows_the_cause(lab):
    rng, shots = np.random.default_rng(0), []
    for valve in rng.uniform(0, 100, 120):
        signals = {"T (K)": rng.normal(size=31), "feed": 1, "flow": 1.0 * (3 + 0.3 * valve + rng.normal() > TIME)}
        shots.append(signals | {"heater": rng.uniform(0, 100), "valve": valve})
    campaign = lab.open(
        edited(QUICK, "[outcomes.life]", "valve = { low = 0, high = 100 }\n[outcomes.life]"), log_of(shots)
    )
    assert "the dynamics have not beaten the archive's table" in trained_quietly(campaign)[0]["verdict"][-1]
    assert campaign.best().parameters["valve"] > 80


def test_a_long_precursor_is_found_and_leaves_the_chances_right(lab):
    text = edited(TOKAMAK, '"q95"]', '"q95", "position"]') + "precursor = true\ncut_short = true\n"
    campaign = lab.open(text)
    campaign.collect(300)
    thirds = trained_quietly(campaign)[0]["validation"]["hazard"]["calibration"]
    layout = campaign._kind.trainer().stored().layout
    assert 0.6 < layout.lead * layout.step <= 1.3
    assert max(abs(third["predicted"] - third["observed"]) for third in thirds) < 0.25


def test_recalibration_recovers_the_factors_of_a_wrong_hazard():
    rng, factors = np.random.default_rng(0), np.linspace(0.3, 3, BINS)
    hazards = np.outer(rng.uniform(0.02, 0.2, 20_000), np.ones(BINS))
    built_up = np.cumsum(np.column_stack([0 * hazards[:, 0], hazards * factors]), axis=1)
    draws = rng.exponential(size=len(hazards))
    lasted = np.array(
        [np.interp(draw, own, np.linspace(0, 1, BINS + 1)) for draw, own in zip(draws, built_up, strict=True)]
    )
    too_extreme = hazards * hazards.sum(axis=1, keepdims=True)
    found = Recalibration.fitted(too_extreme, lasted, lasted >= 1)
    assert found.slope == pytest.approx(0.5, abs=0.06)
    assert found.of(too_extreme)[:9] == pytest.approx(hazards[:9] * factors, rel=0.15)


def test_one_shots_own_error_is_not_taken_for_the_machines():
    rng, phase = np.random.default_rng(0), np.linspace(0, 1, 16)
    z, deviation = rng.normal(size=(12, 16, 2)), np.full((12, 16), 0.3)
    errors = 0.5 * z[..., 0] + rng.normal(0, 0.3, (12, 1)) + rng.normal(0, 0.05, (12, 16))
    new = rng.normal(size=(50, 16, 2))
    mean, covariance = Residuals.fitted(z, errors, deviation, phase).at(new)
    scores = (mean - 0.5 * new[..., 0]) / np.sqrt(covariance.diagonal(axis1=1, axis2=2))
    assert np.abs(mean - 0.5 * new[..., 0]).mean() < 0.15
    assert np.abs(scores).max() < 3.5


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_device_that_is_not_there_is_refused(lab):
    shots = [{"T (K)": TIME + n, "heater": n, "feed": 1, "flow": 1.0 * (5 + n > TIME)} for n in range(8)]
    lab.open(REACTOR + 'device = "cuda"', log_of(shots))
    lab.refuses("train", saying="finds no GPU")


def test_a_replay_whose_seeds_agree_is_tried_from_earlier_origins(lab):
    rng = np.random.default_rng(0)
    shots = [{"T (K)": TIME, "heater": h, "feed": 1, "flow": 1.0 * (3 + h / 4 > TIME)} for h in rng.uniform(0, 100, 40)]
    lab.open(edited(QUICK, "0.1", "0.01"), log_of(shots))
    steps = []
    with Campaign.open(
        "campaign.toml", progress=lambda doing, done, total: steps.append((doing, done == total))
    ) as one:
        result = one.replay(["model"], steps=2, seeds=3)
    assert (result["pool"], result["resampled"], steps.count(("Rollouts", True))) == (12, True, 3)
    assert all(min(run["shots"]) >= 28 for run in result["methods"]["model"]["runs"])
    low, high = result["methods"]["model"]["intervals"]["mean_outcome"]
    assert low < result["methods"]["model"]["mean_outcome"] < high


def test_a_gpu_is_not_used_unasked(lab, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    shots = [{"T (K)": TIME, "heater": n, "feed": 1, "flow": 1.0 * (3 + n / 4 > TIME)} for n in range(40)]
    assert lab.open(edited(QUICK, "0.1", "0.01"), log_of(shots)).train()["device"] == "cpu"

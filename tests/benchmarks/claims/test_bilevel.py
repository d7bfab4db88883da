"""What BILBO finds within a budget of queries."""

import numpy as np
import pytest
from scipy import stats

from tests.bilevel_kit import PROBLEMS, SQUARE, answer, peak
from tests.controlbo.test_bilbo import CHASE, STEPPED, UPPER_RULE, grid_table
from tests.controlbo.test_replies import JUMP, TWO_BASINS
from tests.kit import edited


@pytest.mark.parametrize(("method", "shots"), [("bilbo", 70), ("paper", 110)])
def test_it_solves_branin_goldstein(lab, method, shots):
    """The published form needs the follower's goal measured at its most hopeful reply."""
    text, _ = PROBLEMS["Branin + Goldstein-Price, 100 x 100"]
    campaign = lab.open(edited(text, "0.01010101", "0.025", "0.99999999", "1"))
    assert campaign.simulate([method], shots=shots, seeds=1)["methods"][method]["regret"] < 0.05


def test_a_lower_constraint_does_not_hide_the_optimum(lab):
    functions = {
        "F": lambda x, z: 0.5 * x - 2 * z,
        "f": lambda x, z: z,
        "g": lambda x, z: 0.91 - 0.7 * np.exp(-(((x - 0.25) / 0.15) ** 2)) - z,
    }
    campaign = lab.open(SQUARE + 'g = { at_least = 0, level = "lower" }')
    answer(campaign, functions, 50)
    best = campaign.best().parameters
    assert best == pytest.approx({"x": 0.26, "z": 0.21}, abs=0.04)
    assert functions["g"](**best) > 0


def test_a_small_feasible_region_is_found_and_recommended(lab):
    campaign, functions = lab.open(SQUARE + UPPER_RULE), peak(0.2, 0.1)
    answer(campaign, functions, 65)
    assert functions["G"](**campaign.best().parameters) > 0


def test_a_dear_outcome_is_asked_for_less(lab):
    def asked_for_F(dear):
        text = edited(SQUARE, f"{dear} = {{", f"{dear} = {{ cost = 400,")
        trials = answer(lab.open(text, name=f"{dear.isupper()}.toml"), CHASE, 24)
        return [trial.wanted for trial in trials].count(["F"])

    assert asked_for_F("F") < 24 / 2 < asked_for_F("f")


def test_a_log_scale_and_any_size_of_values_work(lab):
    campaign = lab.open(edited(SQUARE, "z = { low = 0, high = 1", "z = { low = 1e-6, high = 1, log = true"))
    scaled = {"F": 4.5e19, "f": 1e-12}
    answer(campaign, {n: lambda x, z, n=n: scaled[n] * CHASE[n](x, 1 + np.log10(z) / 6) for n in CHASE}, 35, noise=0)
    best = campaign.best().parameters
    assert (best["x"], 1 + np.log10(best["z"]) / 6) == pytest.approx((0.45, 0.45), abs=0.05)


def test_it_moves_away_from_settings_that_fail(lab):
    campaign, failures = lab.open(SQUARE), 0
    for _ in range(35):
        trial = campaign.ask()
        if trial.parameters["x"] > 0.6:
            campaign.fail(trial.id, "trip")
            failures += 1
        else:
            campaign.tell(trial.id, {name: CHASE[name](**trial.parameters) for name in trial.wanted})
    assert campaign.best().parameters["x"] == pytest.approx(0.45, abs=0.06)
    assert 0 < failures < stats.binom.ppf(0.05, 35, 0.4)  # fewer than blind picks would have, 19 times in 20


def test_a_chance_failure_at_the_optimum_does_not_hide_it(lab):
    table = grid_table().query("x in (0, 0.2, 0.8, 1)")
    campaign = lab.open(STEPPED, table.to_csv(index=False))
    functions = CHASE | {"F": lambda x, z: -((x - 0.8) ** 2) - (z - 0.2) ** 2}
    while (trial := campaign.ask()).parameters != {"x": 0.5, "z": 0.5}:
        assert answer(campaign, functions, 1)[0].id < 30
    campaign.fail(trial.id, "someone opened the door")
    assert trial.parameters in [later.parameters for later in answer(campaign, functions, 30, noise=0.001)]
    assert campaign.best().parameters == trial.parameters


def test_best_keeps_a_margin_from_a_jump_and_says_how_sure_it_is(lab):
    campaign = lab.open(SQUARE)
    answer(campaign, TWO_BASINS, 60)
    best = campaign.best()
    x, reply = best.parameters["x"], best.prediction["reply"]
    assert JUMP - 0.08 < x < JUMP - 0.003
    assert reply["chance"] > 0.95
    assert reply["leader_gets"]["low"] - 0.01 < x < reply["leader_gets"]["high"] + 0.01


def test_best_keeps_a_margin_from_a_constraint_that_binds_after_the_reply(lab):
    functions = {"F": lambda x, z: x, "f": lambda x, z: -4 * (z - x) ** 2, "G": lambda x, z: 1 - x - z}
    campaign = lab.open(SQUARE + 'G = { at_least = 0, level = "upper" }')
    answer(campaign, functions, 45)
    best = campaign.best()
    assert 0.46 < best.parameters["x"] < 0.5
    assert best.prediction["feasible"] > 0.9

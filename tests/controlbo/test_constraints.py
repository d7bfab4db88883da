"""What was measured of a constraint outranks what the model would rather believe."""

import numpy as np
import pytest
from scipy import stats

from controlbo import ControlboWarning
from tests.kit import SIMPLE, edited, play

LOSS = SIMPLE + "loss = { at_most = 10 }\n"


@pytest.mark.parametrize("high", [100, 1e35])
@pytest.mark.parametrize("sign", [1, -1])
def test_values_far_past_a_bound_are_not_pulled_back_across_it(lab, high, sign):
    x = np.linspace(0, 10, 40)
    loss = np.where(x > 8.8, high, 1 + 0.01 * np.random.default_rng(0).normal(size=40))
    text = LOSS if sign > 0 else SIMPLE + "loss = { at_least = -10 }\n"
    campaign = lab.open(text, {"x": x, "y": x, "loss": sign * loss})
    assert 8 < campaign.best().parameters["x"] < x[x > 8.8].min()
    trials = play(campaign, lambda x: {"y": x, "loss": sign * (high if x > 8.8 else 1)}, 5)
    assert max(trial.parameters["x"] for trial in trials) < x[x > 8.8].min()


def test_the_few_shots_that_meet_a_far_bound_are_not_pulled_back_either(lab):
    x = np.linspace(0, 10, 40)
    current = np.where(x > 8.8, 100, 1 + 0.01 * np.random.default_rng(0).normal(size=40))
    best = lab.open(SIMPLE + "current = { at_least = 50 }", {"x": x, "y": -x, "current": current}).best()
    assert best.parameters["x"] > 8.8
    assert best.prediction["feasible"] >= 0.9


def test_a_zero_on_a_log_scale_stays_below_a_small_bound(lab):
    x = np.linspace(0, 10, 21)
    text = SIMPLE + "current = { at_least = 0.001, log = true }"
    assert lab.open(text, {"x": x, "y": x, "current": (x < 7.2) * (1 + x)}).best().parameters["x"] < 7.5


@pytest.mark.parametrize("shots", [7, 21, 101])
def test_a_violation_stands_until_repeats_refute_it(lab, shots):
    x = np.linspace(0, 10, shots)
    loss = np.where(x == 5, 30, 1 + 0.05 * np.random.default_rng(0).normal(size=shots))
    campaign = lab.open(LOSS, {"x": x, "y": -((x - 5) ** 2), "loss": loss})
    assert campaign.best().parameters["x"] != pytest.approx(5, abs=2 / shots)
    chances = []
    for repeat in range(3):
        chances.append(campaign.predict({"x": 5})["feasible"])
        campaign.import_files([lab.write(f"{repeat}.csv", {"x": [5], "y": [0], "loss": [1 + repeat / 100]})])
    assert max(chances[:2]) < 0.5 < chances[2]


def test_a_narrow_band_has_the_chance_that_lies_between_its_bounds(lab):
    rng = np.random.default_rng(0)
    text = SIMPLE + "offset = { at_least = -0.001, at_most = 0.001 }"
    said = lab.open(text, {"x": range(10), "y": range(10), "offset": rng.normal(size=10)}).ask().prediction
    offset = said["outcomes"]["offset"]
    belief = stats.norm(offset["mean"], (offset["high"] - offset["low"]) / 3.92)
    assert said["feasible"] == pytest.approx(belief.cdf(0.001) - belief.cdf(-0.001), rel=0.02)


def test_a_lower_bound_does_not_show_that_an_upper_limit_held(lab):
    campaign = lab.open(SIMPLE + "heat = { at_most = 9 }")
    for _ in range(6):
        trial = campaign.ask()
        campaign.tell(trial.id, {"y": trial.parameters["x"], "heat": 5}, at_least=["heat"])
    assert campaign.status()["best_shot"] is None
    with pytest.warns(ControlboWarning, match="No setting is known to meet"):
        assert campaign.best().prediction["feasible"] == pytest.approx(0.5, abs=0.2)


@pytest.mark.parametrize(
    ("limit", "value", "counted"),
    [
        ("at_most = 9", 5, "1 of 1 shot"),
        ("at_most = 9", 10, "1 of 2"),
        ("at_least = 4", 5, "2 of 2"),
        ("at_least = 4", 3, "1 of 1"),
    ],
)
def test_the_report_judges_a_lower_bound_only_where_it_settles_the_matter(lab, limit, value, counted):
    campaign = lab.open(SIMPLE + f"heat = {{ {limit} }}")
    campaign.tell(campaign.ask().id, {"y": 1, "heat": 6})
    campaign.tell(campaign.ask().id, {"y": 2, "heat": value}, at_least=["heat"])
    assert campaign.status()["best_shot"]["trial"] == (2 if counted == "2 of 2" else 1)
    campaign.report()
    assert counted in (lab.folder / "report.html").read_text()


def test_ask_warns_of_a_constraint_without_data_and_claims_no_chance(lab):
    campaign = lab.open(LOSS + "heat = { at_most = 9 }", {"x": range(9), "y": range(9), "loss": [1] * 9})
    for answer in (campaign.ask, campaign.best):
        with pytest.warns(ControlboWarning, match="No shot has heat yet"):
            prediction = answer().prediction
        assert "heat" in prediction["note"]
        assert "feasible" not in prediction


@pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")
def test_best_has_a_note_exactly_when_it_is_under_90_percent_feasible(lab):
    shots = {"x": np.linspace(0, 10, 12), "y": range(12), "loss": np.tile([-1, 1], 6)}
    lab.open(SIMPLE, shots)
    said = [lab.open(SIMPLE + f"loss = {{ at_most = {bound} }}").best().prediction for bound in (0.1, 0.2, 0.6, 2)]
    assert any(0.5 < one["feasible"] < 0.9 for one in said)
    assert [("note" in one) for one in said] == [one["feasible"] < 0.9 for one in said]
    assert "note" not in said[-1]


@pytest.mark.parametrize("aim", ["find_best", "every_shot"])
def test_no_shot_goes_to_a_recorded_violation_once_the_safe_settings_are_known(lab, aim):
    def machine(x):
        return {"y": x, "loss": np.where(x >= 8, 18, 4 + 0.1 * x).tolist()}

    x = np.arange(11)
    campaign = lab.open(
        edited(LOSS, "high = 10", "high = 10, step = 1") + f'[method]\naim = "{aim}"', machine(x) | {"x": x}
    )
    trials = [*play(campaign, machine, 8), *campaign.ask_many(4)]
    assert max(trial.parameters["x"] for trial in trials) == 7
    assert campaign.predict({"x": 10})["feasible"] < 0.01


@pytest.mark.parametrize("fill", [-999, -888, -1e35])
def test_a_fill_value_inside_the_bound_does_not_make_its_surroundings_safe(lab, fill):
    x = np.arange(11.0)
    best = lab.open(LOSS, {"x": x, "y": x, "loss": np.where(x == 9, fill, 2 + 1.1 * x)}).best()
    assert 6 < best.parameters["x"] < 8 / 1.1
    # A well-known filler is no value at all, so the model has nothing to correct.
    assert ("shot 10" in str(best.prediction.get("corrections"))) == (fill != -999)

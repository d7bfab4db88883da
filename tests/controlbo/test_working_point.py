"""`start`, and the search under critical constraints."""

import numpy as np
import pandas as pd
import pytest

from controlbo import ControlboWarning, InputError
from tests.kit import RANDOM, SIMPLE, edited, play

STARTED = edited(SIMPLE, "high = 10", "high = 10, start = 2")
LINE = """
[parameters]
a = { low = -10, high = 10, start = 2.4 }
b = { low = -10, high = 10, start = -3.1 }

[outcomes]
beam = { goal = "maximize" }
loss = { at_most = 50, critical = true }
"""
NO_START = edited(LINE, ", start = 2.4", "", ", start = -3.1", "")
START = {"a": 2.4, "b": -3.1}


def line(width_a=0.5, width_b=0.5, noise=0.5, seed=0):
    """The beam is 61 at the start, and 100 at best. The limit lies 1.6 times as far from the best as the start does."""
    rng = np.random.default_rng(seed)

    def machine(a, b, **_):
        square = ((a - 2.4) / width_a - 0.6) ** 2 + ((b + 3.1) / width_b + 0.8) ** 2
        beam, loss = 100 * np.exp(-square / 2), 100 * (1 - 0.5 ** ((square / 1.6**2) ** 2))
        return {"beam": beam + noise * rng.normal(), "loss": loss + noise * rng.normal()}

    return machine


def distance(trial, to=START):
    return np.hypot(*(trial.parameters[name] - to[name] for name in "ab"))


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        (edited(LINE, ", start = 2.4", ""), "every parameter or for none. Give it to a"),
        (edited(LINE, "2.4", "12"), "[parameters.a]: start must be a number from -10 to 10, not 12"),
        (edited(LINE, "2.4", '"2.4"'), "must be a number"),
        (edited(LINE, "2.4", "nan"), "must be a number"),
        (edited(LINE, "2.4", "2.4, step = 1"), "not on the steps"),
        (edited(LINE, "low = -10, high = 10, start = 2.4", "choices = [1, 2], start = 3"), "not one of the choices"),
        ('limits = ["a + b >= 0"]' + LINE, "the start breaks the limit"),
        (edited(LINE, "at_most = 50, ", ""), "critical needs a constraint"),
        (NO_START, ["loss is critical", "start = 2.4", "import"]),
        (LINE + RANDOM, "'random' does not keep loss"),
    ],
)
def test_what_is_refused(lab, text, saying):
    lab.write("campaign.toml", text)
    lab.refuses("ask", saying=saying)


def test_without_a_critical_constraint_the_start_is_measured_first_and_limits_no_step(lab):
    first, *rest = play(lab.open(STARTED), lambda x: {"y": x}, 3)
    assert (first.parameters, first.prediction) == ({"x": 2}, {"note": "This measures the working point."})
    assert rest[0].parameters["x"] > 4


def test_a_start_that_has_been_measured_is_not_measured_again_and_max_change_counts_from_it(lab):
    campaign = lab.open(edited(STARTED, "start", "max_change = 0.5, start"), {"x": [2, 7, 8, 9], "y": [1, 4, 5, 6]})
    assert 0 < abs(campaign.ask().parameters["x"] - 2) <= 0.5


def test_a_simulated_shot_neither_measures_the_start_nor_counts_as_safe(lab):
    shots = pd.DataFrame([START | {"beam": 60, "loss": 5}])
    campaign = lab.open(LINE)
    campaign.import_files(shots, simulated=True)
    assert campaign.preview().parameters == START
    with pytest.raises(InputError, match="no setting is known to be safe"):
        lab.open(NO_START).ask()


def test_without_a_start_the_search_begins_at_the_best_recorded_shot_that_was_safe(lab):
    shots = {"a": [1, 2.4, 5, 30, 7, 7], "b": [0, -3.1, 5, 0, 7, 7], "beam": [20, 61, 99, 98, 97, 5]}
    campaign = lab.open(NO_START, shots | {"loss": [5, 10, 80, 5, 5, 90]})  # out of bounds, and then no longer safe
    first, *rest = play(campaign, line(), 3)
    assert first.parameters == START
    assert all(distance(trial) < 0.2 for trial in rest)


@pytest.mark.parametrize("widths", [(0.5, 0.5), (0.05, 0.05), (0.1, 4)])
def test_the_search_finds_its_scale_and_the_optimum_without_a_violation(lab, widths):
    campaign = lab.open(LINE)
    play(campaign, line(*widths), 32)
    assert campaign.status()["violations"] == []
    assert line(*widths, noise=0)(**campaign.best().parameters)["beam"] > 93


def test_noise_counts_where_the_goal_pushes_against_the_limit(lab):
    """A search that held only the mean to the limit would break it in every other shot."""
    rng = np.random.default_rng(0)
    campaign = lab.open(STARTED + "loss = { at_most = 50, critical = true }")
    trials = play(campaign, lambda x: {"y": x, "loss": 10 * x + 2 * rng.normal()}, 40)
    assert campaign.status()["violations"] == []
    assert 3.8 < trials[-1].parameters["x"] < 4.7
    assert min(trial.prediction.get("feasible", 1) for trial in trials) > 0.997
    near = campaign.predict(pd.DataFrame({"x": np.linspace(4, 5, 50)}))
    assert near["feasible"][near["loss.high"] < 50].min() < 0.95  # without the noise, it would be 0.975 at least


def test_no_trial_of_a_batch_leans_on_another(lab):
    campaign, machine = lab.open(LINE), line()
    batch = campaign.ask_many(6)
    assert batch[0].parameters == START
    assert all(0 < distance(trial) < 0.01 for trial in batch[1:])
    for _ in range(6):
        assert len({tuple(trial.parameters.values()) for trial in batch}) == 6
        for trial in batch:
            campaign.tell(trial.id, machine(**trial.parameters))
        batch = campaign.ask_many(6)
    assert campaign.status()["violations"] == []
    assert max(map(distance, batch)) > 0.1


def test_steps_are_taken_one_at_a_time_and_a_category_stays(lab):
    more = 'gas = { choices = ["H", "D"], start = "D" }\n[outcomes]'
    campaign = lab.open(edited(LINE, "start", "step = 0.1, start", "[outcomes]", more))
    trials = play(campaign, line(), 20)
    assert distance(trials[1]) == pytest.approx(0.1)
    assert {trial.parameters["gas"] for trial in trials} == {"D"}
    assert campaign.status()["best_shot"]["outcomes"]["beam"] > 90


def test_a_number_among_choices_moves_only_to_its_neighbour_and_a_stall_is_warned_of(lab):
    campaign = lab.open(edited(LINE, "low = -10, high = 10, start = 2.4", "choices = [1, 7, 8, 9, 20], start = 8"))
    assert {trial.parameters["a"] for trial in campaign.ask_many(8)} <= {7, 8, 9}
    lab.write("stock.csv", {"a": [2.4, 3], "b": [-3.1, -3]})
    with pytest.warns(ControlboWarning, match="stays at one setting"):
        play(lab.open(LINE + '[method]\ncandidates = "stock.csv"', name="listed.toml"), line(), 5)


def test_a_wall_that_gave_no_warning_is_not_hit_again_at_once(lab):
    campaign = lab.open(LINE)
    with pytest.warns(ControlboWarning):
        play(campaign, lambda a, b: {"beam": a - 0.1 * (b + 3) ** 2, "loss": 100 if a > 2.7 else 2}, 24)
    assert (np.diff(campaign.status()["violations"]) > 15).all()


def test_one_old_trip_at_the_working_point_is_outlived(lab):
    rng, machine = np.random.default_rng(0), line()
    settings = [START, *({name: x + 0.05 * rng.normal() for name, x in START.items()} for _ in range(20)), START]
    shots = pd.DataFrame([setting | machine(**setting) for setting in settings])
    shots.loc[0, "loss"] = 100
    trials = play(lab.open(LINE, shots.to_dict("list")), machine, 6)
    assert distance(trials[-1]) > 0


def test_what_leads_away_from_the_safe_shots_is_refused(lab):
    play(lab.open(LINE), line(), 5)
    lab.refuses("ask", "--fix", "a=7", saying="close enough to a safe shot")
    assert lab.cli("ask", "--fix", "a=2.4", "--json").json()["parameters"]["a"] == 2.4
    lab.write("stock.csv", {"a": [5, 6], "b": [0, 0]})
    lab.write("campaign.toml", LINE + '[method]\ncandidates = "stock.csv"')
    lab.refuses("ask", "--new", saying="close enough to a safe shot")


def test_a_working_point_that_violates_stops_everything_until_there_is_another(lab):
    campaign = lab.open(LINE)
    campaign.ask()
    lab.refuses("tell", 1, "beam=60", saying="loss is missing")
    assert "VIOLATION in trial 1: loss = 70 is above its limit of 50" in lab.cli("tell", 1, "beam=60", "loss=70").err
    lab.refuses("ask", saying=["The working point itself", "shot 1", "loss = 70"])
    lab.edit("2.4", "2.5")
    assert lab.open().ask().parameters == {"a": 2.5, "b": -3.1}


def test_a_violation_is_marked_everywhere_and_the_next_step_is_shorter(lab):
    campaign = lab.open(LINE)
    safe = play(campaign, line(), 8)
    with pytest.warns(ControlboWarning, match="VIOLATION in trial 9"):
        [bad] = play(campaign, lambda **_: {"beam": 100, "loss": 60}, 1)

    def step(trial):
        return min(distance(trial, one.parameters) for one in safe)

    assert step(campaign.ask()) < 0.7 * step(bad)
    assert campaign.history(where="shot.violation")["shot"].tolist() == campaign.status()["violations"] == [9]
    assert "VIOLATIONS: 1 (latest first: trial 9)" in lab.cli("status").out
    campaign.report("report.html")
    assert "loss = 60 is above its limit of 50" in (lab.folder / "report.html").read_text()
    campaign.amend(9, {"loss": 6}, reason="a typo")
    assert campaign.status()["violations"] == []


def test_a_working_point_within_the_noise_of_the_limit_is_warned_of(lab):
    rng = np.random.default_rng(1)
    with pytest.warns(ControlboWarning, match="Even the safest known setting has a chance of"):
        play(lab.open(LINE), lambda **_: {"beam": rng.normal(), "loss": 48 + rng.uniform(-2, 2)}, 8)


def test_a_replay_takes_a_critical_constraint_as_a_plain_one(lab):
    settings = np.random.default_rng(0).uniform(-10, 10, (12, 2))
    campaign = lab.open(LINE, {"a": settings[:, 0], "b": settings[:, 1], "beam": range(12), "loss": [10, 90] * 6})
    assert len(campaign.replay(steps=6, seeds=1)["methods"]["gp"]["runs"][0]["outcomes"]) == 6


def test_the_botorch_model_of_a_safe_search_agrees_with_predict(lab):
    import torch

    campaign = lab.open(LINE + '[method]\nwithout = ["warping"]')
    play(campaign, line(), 12)
    means = campaign.botorch_model().posterior(torch.tensor([[2.45, -3.2]], dtype=torch.float64)).mean[0].tolist()
    said = campaign.predict({"a": 2.45, "b": -3.2})["outcomes"]
    assert means == pytest.approx([said["beam"]["mean"], said["loss"]["mean"]], rel=1e-4)


def test_the_expected_gain_is_in_the_goals_unit_and_falls_as_the_optimum_is_found(lab):
    def gains(text, name, factor):
        campaign, found = lab.open(text, name=name), []
        assert campaign.status()["expected_gain"] is None
        for shots in (3, 10):
            play(campaign, lambda x: {"y": factor * np.sin(x / 1.5) * x}, shots)
            found.append(campaign.best().expected_gain["y"])
        assert campaign.status()["expected_gain"]["y"] < 0.1 * found[0]
        return found

    early, late = gains(SIMPLE, "campaign.toml", 1)
    assert 0 <= late < 0.05 * early
    assert gains(edited(SIMPLE, "max", "min"), "mirrored.toml", -1000)[0] == pytest.approx(1000 * early, rel=0.5)
    assert "Further shots are expected to gain" in lab.cli("best").out


def test_init_takes_the_start_from_the_last_row(lab):
    rows = "a,gas,y\n1,H,1\n2,H,2\n3,D,3\n"
    lab.write("gappy.csv", rows + ",H,4\n")
    lab.refuses("init", "--from", "gappy.csv", "--parameters", "a,gas", "--start", saying="last row has no a")
    lab.refuses("init", "--start", saying="needs --from")
    lab.write("shots.csv", rows + "2.125,D,4\n")
    assert lab.cli("init", "--from", "shots.csv", "--parameters", "a,gas", "--start").status == 0
    assert lab.open().ask().parameters == {"a": 2.125, "gas": "D"}

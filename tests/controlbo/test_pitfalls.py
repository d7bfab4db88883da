"""What went wrong for the users of other optimisers. Two tells at once are in test_trials.py."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

from controlbo import InputError
from tests.kit import CONTEXT, SIMPLE, edited, play

EVERY_SHOT = '[method]\naim = "every_shot"\n'
both_aims = pytest.mark.parametrize("aim", ["", EVERY_SHOT], ids=["find_best", "every_shot"])


def hill(x, at=6.5):
    return {"y": -((x - at) ** 2)}


@pytest.mark.parametrize("deliver", [lambda x: x - 1.5, lambda x: 0.8125 * x], ids=["offset", "share"])
def test_the_model_learns_from_what_was_delivered_and_commands_for_it(lab, deliver):
    campaign = lab.open(SIMPLE)
    for _ in range(12):
        trial = campaign.ask()
        really = deliver(trial.parameters["x"])
        campaign.tell(trial.id, hill(really), measured={"x": really})
    history = campaign.history()
    assert list(history["x.measured"]) == list(deliver(history["x"]))
    assert campaign.best().parameters["x"] == pytest.approx(8, abs=0.25)
    faithful = lab.open(SIMPLE + '[method]\nwithout = ["hardware"]')
    assert faithful.best().parameters["x"] == pytest.approx(6.5, abs=0.25)


def test_history_outside_the_bounds_is_learned_from(lab):
    x = np.array([0, 1, 2, 3, 3.5, 6.5, 7, 8, 9, 10])
    campaign = lab.open(edited(SIMPLE, "low = 0, high = 10", "low = 4, high = 6"), {"x": x, **hill(x, 5.5)})
    assert campaign.best().parameters["x"] == pytest.approx(5.5, abs=0.3)
    assert all(4 <= trial.parameters["x"] <= 6 for trial in campaign.ask_many(3))


def test_steps_are_clean_decimals_within_the_limit(lab):
    stepped = "".join(f"{name} = {{ low = 0, high = 1, step = 0.1 }}\n" for name in "ab")
    campaign = lab.open('limits = ["a + b <= 0.35"]' + edited(SIMPLE, "x = { low = 0, high = 10 }", stepped))
    for trial in play(campaign, lambda a, b: {"y": 2 * a + b}, 10):
        assert {repr(value) for value in trial.parameters.values()} <= {"0.0", "0.1", "0.2", "0.3"}
        assert sum(trial.parameters.values()) <= 0.35
    assert campaign.best().parameters == {"a": 0.3, "b": 0.0}


@both_aims
def test_settings_that_fail_are_left_alone(lab, aim):
    campaign = lab.open(SIMPLE + aim)
    trials = play(campaign, lambda x: None if x > 8 else {"y": x}, 24)
    failed = [trial.parameters["x"] for trial in trials if trial.state == "failed"]
    assert 1 <= len(set(failed)) == len(failed) <= 6
    assert sum(trial.state == "failed" for trial in trials[-10:]) <= 2
    assert 6.5 < campaign.best().parameters["x"] <= 8
    assert all(row["y"] is None for row in lab.cli("history", "--json").json() if row["state"] == "failed")


def test_each_context_has_its_own_best_from_the_first_proposal_on(lab):
    x, c = np.random.default_rng(0).uniform(0, 10, (2, 30))
    campaign = lab.open(SIMPLE + CONTEXT, {"x": x, "c": c, **hill(x, c)})
    for context in (2, 8):
        assert campaign.best({"c": context}).parameters["x"] == pytest.approx(context, abs=0.7)
        assert campaign.ask({"c": context}).parameters["x"] == pytest.approx(context, abs=1.5)


@both_aims
def test_broken_constraints_start_a_search_for_feasibility(lab, aim):
    def machine(x):
        return {"y": -x, "heat": abs(x - 8.6)}

    shots = np.array([0.5, 1, 2, 3, 4])
    campaign = lab.open(SIMPLE + "heat = { at_most = 0.5 }\n" + aim, {"x": shots, **machine(shots)})
    assert sum(trial.outcomes["heat"] <= 0.5 for trial in play(campaign, machine, 12)) >= 3
    assert 8.1 <= campaign.best().parameters["x"] < 8.6


def test_a_restart_changes_no_proposal(lab):
    straight = play(lab.open(SIMPLE), hill, 6)
    restarted = play(lab.open(SIMPLE, name="b.toml"), hill, 3) + play(lab.open(name="b.toml"), hill, 3)
    assert [trial.parameters for trial in restarted] == [trial.parameters for trial in straight]


def test_a_kill_between_ask_and_tell_leaves_the_trial_open_and_unfired(lab):
    lab.open(SIMPLE + '[adapter]\nkind = "replay"', {"x": range(9), "y": range(9)})
    script = "import os, controlbo; print(controlbo.Campaign.open('campaign.toml').ask().parameters, flush=True)"
    killed = subprocess.run(
        [sys.executable, "-c", f"{script}; os.kill(os.getpid(), 9)"], capture_output=True, text=True
    )
    campaign = lab.open()
    assert [trial.id for trial in campaign.run(2)] == [2, 3]
    trial = campaign.ask()
    assert (trial.id, trial.state, str(trial.parameters)) == (1, "proposed", killed.stdout.strip())


@both_aims
def test_a_batch_differs_and_accounts_for_pending_trials(lab, aim):
    x = np.array([0, 1, 5, 9, 10])
    campaign = lab.open(SIMPLE + aim, {"x": x, **hill(x)})
    batch = [trial.parameters["x"] for trial in campaign.ask_many(3)]
    assert min(abs(a - b) for a, b in itertools.combinations(batch, 2)) > 0.25
    campaign.abandon(2)
    assert campaign.ask(new=True).parameters["x"] != pytest.approx(batch[0], abs=0.25)


@pytest.mark.parametrize(("size", "density"), [(1.234e-12, 4.5e19), (1e30, 1e-15)])
def test_scale_does_not_matter(lab, size, density):
    plain = play(lab.open(SIMPLE), hill, 9)
    campaign = lab.open(edited(SIMPLE, "high = 10", f"high = {10 * density}"), name="scaled.toml")
    trials = play(campaign, lambda x: {"y": size * hill(x / density)["y"]}, 9)
    assert [t.parameters["x"] / density for t in trials] == pytest.approx([t.parameters["x"] for t in plain], abs=0.1)
    assert list(campaign.history()["y"]) == [size * hill(t.parameters["x"] / density)["y"] for t in trials]


@pytest.mark.parametrize("value", [np.nan, np.inf, None, "abc", [1, "abc"]])
def test_what_is_no_finite_number_points_to_fail(lab, value):
    campaign = lab.open(SIMPLE)
    with pytest.raises(InputError, match="`fail`"):
        campaign.tell(campaign.ask().id, {"y": value})


@both_aims
def test_the_first_proposal_uses_imported_shots(lab, aim):
    x = np.random.default_rng(0).uniform(0, 10, 30)
    assert lab.open(SIMPLE + aim, {"x": x, **hill(x, 8.5)}).ask().parameters["x"] == pytest.approx(8.5, abs=0.4)
    assert "outcomes" not in lab.open(SIMPLE + "[method]\nwarm_start = []").ask(new=True).prediction

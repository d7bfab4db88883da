"""Bilevel campaigns, through the public interface."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch

from controlbo import ControlboWarning, Infeasible
from tests.bilevel_kit import SQUARE, answer, peak
from tests.kit import SIMPLE, edited

# The follower copies x, so the leader's best is 0.45. Left to set z too, it would choose (0.7, 0.2).
CHASE = {"F": lambda x, z: -((x - 0.7) ** 2) - (z - 0.2) ** 2, "f": lambda x, z: -4 * (z - x) ** 2}
METHODS = ["bilbo", "paper", "trustedrand", "nested", "random"]
UPPER_RULE = 'G = { at_least = 0, level = "upper" }\n'
STEPPED = edited(SQUARE, "high = 1,", "high = 1, step = 0.1,")
MIXED = """
limits = ["a + 0.01 * puff <= 1"]
[parameters]
a = { low = 0, high = 1, step = 0.05, max_change = 0.3, level = "upper" }
puff = { low = 0.1, high = 100, log = true, level = "lower" }
gas = { choices = ["H", "D"], level = "upper" }
coils = { choices = [4, 1, 2], level = "lower" }
[context]
wall = { choices = ["C", "W"] }
[outcomes]
F = { goal = "minimize", level = "upper" }
f = { goal = "minimize", level = "lower", at_most = 9 }
"""


def grid_table():
    points = pd.DataFrame(itertools.product(np.arange(11) / 10, repeat=2), columns=["x", "z"])
    values = {"F": -((points.x - 0.8) ** 2) - (points.z - 0.2) ** 2, "f": CHASE["f"](points.x, points.z)}
    return points.assign(**values)


def test_it_finds_the_leaders_choice_and_the_followers_reply(lab):
    trials = answer(lab.open(SQUARE), CHASE, 35, noise=0.002)
    assert {tuple(trial.wanted) for trial in trials} == {("F",), ("f",)}
    found = lab.cli("best", "--json").json()
    assert found["parameters"] == pytest.approx({"x": 0.45, "z": 0.45}, abs=0.05)
    assert found["prediction"]["levels"] == {
        "upper": {"x": found["parameters"]["x"]},
        "lower": {"z": found["parameters"]["z"]},
    }
    assert "The follower replies z = 0.4" in lab.cli("best").out
    assert sum(lab.cli("status", "--json").json()["queries"].values()) == 35


def test_infeasibility_is_a_plain_result_and_relaxing_the_rule_ends_it(lab):
    campaign = lab.open(SQUARE + UPPER_RULE + 'H = { at_most = 5, level = "upper" }')
    with pytest.raises(Infeasible, match="G >= 0") as caught:
        answer(campaign, peak(-0.1, 0.2) | {"H": lambda x, z: x}, 80)
    assert caught.value.constraints == ["G"]
    shots = campaign.history()
    assert shots["G"].count() >= 16 * 2  # the manual's 16 measurements per input
    for verb in ("ask", "best"):
        run = lab.cli(verb, "--json")
        assert (run.status, "no setting meets G >= 0" in run.err, '"constraints": ["G"]' in run.out) == (3, True, True)
    assert len(campaign.history()) == len(shots)
    lab.edit("at_least = 0", "at_least = -0.5")
    assert lab.cli("ask").status == 0


def test_best_says_so_while_nothing_seems_feasible(lab):
    campaign = lab.open(SQUARE + UPPER_RULE)
    answer(campaign, peak(-0.5, 0.2), 12)
    with pytest.warns(ControlboWarning, match="No setting is known yet"):
        campaign.best()


def test_tell_needs_the_wanted_outcome_and_keeps_any_others(lab):
    campaign = lab.open(SQUARE)
    trial = campaign.ask()
    assert trial.wanted == ["F"]
    lab.refuses("tell", trial.id, "f=1", saying="F is missing")
    campaign.tell(trial.id, {"F": 1, "f": 2})
    assert campaign.history()[["F", "f"]].to_numpy().tolist() == [[1, 2]]
    late = campaign.fail(campaign.ask().id, "lost the file")
    assert campaign.amend(late.id, {late.wanted[0]: 3}, reason="found it")["new"]["state"] == "completed"


def test_recorded_shots_that_lack_outcomes_warm_start_it(lab):
    table = grid_table()
    table.loc[::2, "F"], table.loc[1::2, "f"] = np.nan, np.nan
    campaign = lab.open(STEPPED, table.to_csv(index=False))
    assert campaign.ask().prediction["recommendation"] == campaign.best().parameters == {"x": 0.5, "z": 0.5}


@pytest.mark.parametrize(("kind", "follows"), [("bilbo", True), ("paper", False)])
def test_what_is_learned_at_one_x_carries_over_along_the_followers_reply(lab, kind, follows):
    """Both goals have a narrow ridge at z = 0.2 + 0.6 x, and no shot has x above 0.6."""
    x, z = np.random.default_rng(0).random((2, 70)) * [[0.6], [1]]
    ridge = np.exp(-(((z - 0.2 - 0.6 * x) / 0.1) ** 2))
    campaign = lab.open(f'{SQUARE}[method]\nkind = "{kind}"')
    shots = pd.DataFrame({"x": x, "z": z, "f": ridge, "F": np.where(np.arange(70) < 30, 2 * ridge, np.nan)})
    campaign.import_files([lab.write("shots.csv", shots.to_csv(index=False))])
    prediction = campaign.predict({"x": 0.9, "z": 0.74})
    means = [prediction["outcomes"][name]["mean"] for name in "Ff"]
    assert (means == pytest.approx([2, 1], rel=0.1)) == follows
    assert prediction["nearest"][0]["distance"] == pytest.approx(np.hypot(x - 0.9, z - 0.74)[:30].min())
    posterior = campaign.botorch_model().posterior(torch.tensor([[0.9, 0.74]], dtype=torch.float64))
    assert posterior.mean[0].tolist() == pytest.approx(means, abs=1e-4)


@pytest.mark.parametrize("kind", METHODS)
def test_every_bilevel_method_keeps_the_rules_and_survives_a_restart(lab, kind):
    def play(campaign, queries):
        for _ in range(queries):
            trial = campaign.ask({"wall": "W"})
            a, puff, gas, coils = trial.parameters.values()
            values = {"F": (a - 0.5) ** 2 + (gas == "H"), "f": (np.log10(puff) - a) ** 2 + coils}
            yield campaign.tell(trial.id, {name: values[name] for name in trial.wanted})

    text = f'{MIXED}[method]\nkind = "{kind}"'
    trials = list(play(lab.open(text), 14))
    restarted = [trial for count in (6, 6, 2) for trial in play(lab.open(text, name="again.toml"), count)]
    assert [(t.parameters, t.wanted) for t in restarted] == [(t.parameters, t.wanted) for t in trials]
    batch = lab.open().ask_many(3, {"wall": "W"})
    assert len({str((trial.parameters, trial.wanted)) for trial in batch}) == 3
    settings = pd.DataFrame([trial.parameters for trial in trials + batch])
    assert (settings.a == (settings.a * 20).round() / 20).all()
    assert (settings.a + 0.01 * settings.puff <= 1 + 1e-12).all()
    assert settings.puff.between(0.1, 100).all()
    assert settings.a.diff().abs().max() <= 0.3 + 1e-12
    assert list(lab.open().best({"wall": "W"}).parameters) == list(settings)


def test_the_theorys_bounds_are_on_offer(lab):
    usual, wide = (
        [trial.parameters for trial in answer(lab.open(STEPPED + method, name=f"{i}.toml"), CHASE, 16)]
        for i, method in enumerate(["", '[method]\nconfidence = "theory"'])
    )
    assert usual[:6] == wide[:6]
    assert usual != wide


def test_a_live_adapter_gives_the_wanted_outcome_and_a_shot_without_it_fails(lab):
    lab.write("rig.py", "def fire(trial):\n    return {trial.wanted[0] if trial.id != 3 else 'other': 1.0 * trial.id}")
    trials = lab.open(SQUARE + '[adapter]\nkind = "python"\ntarget = "rig:fire"').run(4)
    assert [trial.state for trial in trials] == ["completed", "completed", "failed", "completed"]
    assert trials[2].outcomes == {"other": 3.0}


def test_a_replay_reveals_each_recorded_value_once(lab):
    table = grid_table()
    lab.open(STEPPED, table.to_csv(index=False))
    methods = ",".join(METHODS)
    result = lab.cli("replay", "--methods", methods, "--steps", 40, "--seeds", 1, "--json").json()
    assert (result["pool"], result["optimum"]["x"], result["optimum"]["z"]) == (121, 0.5, 0.5)
    assert result["methods"]["bilbo"]["median_regret"] == 0
    assert [len(method["runs"]) for method in result["methods"].values()] == [1] * len(METHODS)
    for run in (run for method in result["methods"].values() for run in method["runs"]):
        cells = list(zip(run["shots"], run["wanted"], strict=True))
        assert len(set(cells)) == len(run["regrets"]) == 40
        assert run["outcomes"] == pytest.approx([table[name][shot - 1] for shot, name in cells])
    assert "The optimum: x = 0.5, z = 0.5" in lab.cli("replay", "--steps", 2, "--seeds", 2).out


@pytest.mark.parametrize("kind", METHODS)
def test_a_replay_can_use_up_its_table(lab, kind):
    table = grid_table().query("x in (0.2, 0.5, 0.8) and z in (0.2, 0.5, 0.8)")
    campaign = lab.open(SQUARE, table.to_csv(index=False))
    assert len(campaign.replay([kind], steps=18, seeds=1)["methods"][kind]["runs"][0]["shots"]) == 18
    lab.refuses("replay", "--steps", 19, saying="18 values")


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        (edited(SQUARE, '1, level = "lower"', "1"), ["[parameters]", "level", "to z"]),
        (edited(SQUARE, '1, level = "lower"', '1, level = "upper"'), 'a parameter with level = "lower"'),
        (edited(SQUARE, '"maximize", level = "lower"', '"maximize", level = "upper"'), ["exactly one goal", "F, f"]),
        (edited(SQUARE, 'goal = "maximize", level = "lower"', 'level = "lower"'), ["exactly one goal", "none"]),
        (SQUARE + "G = { at_least = 0 }", ["[outcomes]", "G"]),
        (SQUARE + '[method]\nkind = "gp"', 'takes "bilbo"'),
        (SQUARE + "[method]\nconfidence = 0", '"theory"'),
        (SIMPLE + '[method]\nkind = "bilbo"', "level"),
        (edited(SIMPLE, "goal", "cost = 2, goal"), "cost is for bilevel"),
    ],
)
def test_a_file_that_is_not_whole_is_refused(lab, text, saying):
    lab.write("campaign.toml", text)
    lab.refuses("ask", saying=saying)

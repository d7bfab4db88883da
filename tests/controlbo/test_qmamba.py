"""Q-Mamba campaigns: collecting, training, running and comparing."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest

import controlbo
from controlbo import Campaign, InputError, Policy
from tests.kit import SIMPLE, dump, edited

SMALL = """
[method]
kind = "qmamba"
policy = { epochs = 2 }
[adapter]
kind = "evolution"
generations = 8
dimensions = [2, 3]
budgets = [60]
tuning = 64
"""
OWN = """
[method]
kind = "qmamba"
[method.policy]
states = ["ruggedness"]
actions = { step = { low = 0.001, high = 1, log = true }, move = { choices = ["walk", "jump"] } }
epochs = 10
[recorded]
shot = "run"
time = "generation"
"""


def logged(scale=1.0):
    """Runs of unequal length under random actions. Jumping pays on rugged ground, and walking elsewhere."""
    rng, rows = np.random.default_rng(0), []
    for run in range(150):
        error = 1.0
        for generation in range(rng.integers(4, 9)):
            rugged, move = rng.random(), rng.choice(["walk", "jump"])
            rows.append([run, generation, rugged, 10 ** rng.uniform(-3, 0), move, scale * (5 + error), scale * 5])
            error *= 0.2 if (move == "jump") == (rugged > 0.5) else 0.95
    return pd.DataFrame(rows, columns=["run", "generation", "ruggedness", "step", "move", "best", "optimum"])


class Interrupt(Exception):
    pass


def interrupted(task, after):
    def progress(doing, done, total):
        if doing.startswith(task) and done == after:
            raise Interrupt

    return progress


@pytest.mark.both_databases
def test_the_whole_job(lab):
    lab.write("campaign.toml", SMALL)
    lab.refuses("run", "--shots", 1, saying="no policy yet")
    lab.refuses("train", saying="at least 10 episodes")
    assert lab.cli("collect", "--shots", 100, "--json").json()["added"] == 100
    campaign = lab.open()
    episodes = campaign.history("episodes")
    assert set(episodes["function"]).isdisjoint([2, 3, 5, 6, 7, 8, 9, 10])
    assert set(episodes["mixed_with"].dropna()).isdisjoint([2, 3, 5, 6, 7, 8, 9, 10])
    assert 10 < episodes["mixed_with"].count() < 35
    assert episodes["steered_by"][:64].value_counts().to_dict() == {"random": 32, "teacher": 16, "shade": 16}
    shot = campaign.shot(1, "episodes")
    assert (shot.origin, len(shot.traces["F"].values), shot.values["evaluations"]) == ("simulated", 8, 120)
    assert shot.values["log_error"] == pytest.approx(np.log10(shot.traces["best"].values[-1] - shot.values["optimum"]))

    trained = lab.cli("train", "--json").json()
    assert (trained["episodes"], trained["model"]) == (100, campaign.status()["model"])
    trials = campaign.run(3)
    assert {trial.prediction["policy"] for trial in trials} == {trained["model"]} == {campaign.policy().sha256}
    assert {trial.outcomes["function"] for trial in trials} <= {2, 3, 5, 6, 7, 8, 9, 10}
    assert [trial.state for trial in trials] == ["completed"] * 3

    result = lab.cli("simulate", "--shots", 4, "--seeds", 2, "--json").json()
    methods = result["methods"]
    assert list(methods) == ["qmamba", "random", "default", "constant", "shade", "cloning"]
    assert len({str([run["first"] for run in own["runs"]]) for own in methods.values()}) == 1  # paired
    assert len({own["log_error"] for own in methods.values()}) == 6
    runs = pd.concat(
        pd.DataFrame({k: run[k] for k in ("first", "lowest", "optimum")}) for run in methods["random"]["runs"]
    )
    first, last = ((runs[key] - runs["optimum"]).clip(lower=1e-8) for key in ("first", "lowest"))
    assert methods["random"]["log_error"] == pytest.approx(np.log10(last).mean())
    assert methods["random"]["return"] == pytest.approx((1 - last / first).mean())
    assert "log10 error" in lab.cli("simulate", "--shots", 4, "--seeds", 2).out
    assert campaign.report()["unavailable"] == {}
    for verb in ("ask", "best", "replay"):
        lab.refuses(verb, saying="learns a policy")


def test_a_collection_is_the_same_when_interrupted_extended_or_spread(lab):
    whole = lab.open(SMALL)
    whole.collect(200)
    with (
        Campaign.open(lab.write("parts.toml", SMALL), progress=interrupted("Collecting", 1)) as parts,
        pytest.raises(Interrupt),
    ):
        parts.collect(100)
    parts = lab.open(name="parts.toml")
    assert [parts.collect(100)["added"], parts.collect(200, workers=2)["added"], parts.collect(200)["added"]] == [
        36,
        100,
        0,
    ]
    pd.testing.assert_frame_equal(parts.history(), whole.history(), check_like=True, check_dtype=False)
    lab.edit("tuning = 64", "teacher_share = 0.0")
    lab.refuses("collect", saying="another --dataset")
    lab.open().collect(20, dataset="chance")
    assert set(lab.open().history("chance")["steered_by"]) == {"random"}


def test_training_resumes_from_its_checkpoint_to_the_same_policy(lab):
    campaign = lab.open(edited(SMALL, "epochs = 2", "epochs = 6"))
    campaign.collect(64)
    shutil.copytree(lab.folder, other := lab.folder / "other")
    with Campaign.open(other / "campaign.toml", progress=interrupted("Training", 4)) as cut, pytest.raises(Interrupt):
        cut.train()
    tasks = set()
    with Campaign.open(other / "campaign.toml", progress=lambda task, *_: tasks.add(task)) as resumed:
        assert resumed.train() == campaign.train()
    assert tasks == {"Training the policy, from epoch 4"}
    before = dump(lab.database("campaign.toml"))
    campaign.train()
    assert dump(lab.database("campaign.toml")) == before


@pytest.mark.parametrize("known", [True, False])
def test_it_learns_from_a_users_own_log_what_no_episode_did_throughout(lab, known):
    log = logged() if known else logged(1e-12).drop(columns="optimum")
    campaign = lab.open(OWN, log.to_csv(index=False))
    assert campaign.train()["scored_by"] == "loss on held-back episodes"
    campaign.policy().save("mine.safetensors")
    policy = Policy.load("mine.safetensors")
    chosen = [policy.step({"ruggedness": value}) for value in (0.1, 0.9, 0.8, 0.2)]
    assert [one["move"] for one in chosen] == ["walk", "jump", "jump", "walk"]
    assert all(np.isclose(np.geomspace(0.001, 1, 16), one["step"]).any() for one in chosen)  # a bin of the log scale
    assert "training" in campaign.report()["views"]
    with pytest.raises(InputError, match="lacks ruggedness"):
        policy.step([0.3])
    with pytest.raises(InputError, match="exists and is not a policy"):
        policy.save("campaign.db")
    with pytest.raises(InputError, match='algorithm = "de"'):
        controlbo.minimize(sum, [(0, 1)], 10, policy=policy)
    lab.refuses("run", "--shots", 1, saying="Campaign.policy")
    lab.edit('["ruggedness"]', '["ruggedness", "slope"]')
    with pytest.raises(InputError, match="other states or actions"):
        lab.open().policy()


def test_the_portfolio_learns_from_its_own_teachers_and_steers_minimize(lab):
    campaign = lab.open(edited(SMALL, "[2, 3]", "[2]", "tuning = 64", 'algorithm = "portfolio"\ncornered = 0.3'))
    campaign.collect(64)
    episodes = campaign.history("episodes")
    assert set(episodes["steered_by"]) == {"ipop", "multistart", "crowd", "hopping", "axes", "newton", "random"}
    corners = episodes[episodes["function"] == 0]
    assert 10 < len(corners) < 30
    solved = corners[corners["log_error"] == -8].iloc[0]  # it ends there, and so does its record
    assert solved["evaluations"] < 120
    assert len(campaign.shot(solved["shot"], "episodes").traces["move"].values) < 8
    campaign.train()
    assert campaign.run(1)[0].state == "completed"
    assert list(campaign.simulate(["qmamba", "axes", "shade"], shots=2, seeds=1)["methods"])[1] == "axes"
    assert campaign.report()["unavailable"] == {}
    assert controlbo.minimize(sum, [(0, 1)], 10, policy=campaign.policy()).nfev == 10
    lab.edit('"portfolio"', '"de"\nteachers = ["shade", "ipop"]')
    lab.refuses("collect", "--dataset", "more", saying="there is no rule 'ipop'")


@pytest.mark.parametrize(("held", "least", "most"), [("true", 0.2, 0.8), ("false", 0, 0.15)])
def test_chance_holds_its_actions_unless_told_not_to(lab, held, least, most):
    campaign = lab.open(f"{SMALL}teacher_share = 0\nheld = {held}")
    campaign.collect(30)
    steps = [np.diff(campaign.shot(number, "episodes").traces["F"].values) for number in range(1, 31)]
    assert least < np.mean(np.equal(steps, 0)) < most


def test_a_log_with_a_wrong_action_or_without_a_signal_is_named(lab):
    log = logged()
    log.loc[1, "move"] = "fly"
    lab.open(OWN, log.to_csv(index=False))
    lab.refuses("train", saying=["Episode 0 of 'history'", "at 1, move is 'fly'"])
    lab.edit('"ruggedness"', '"slope"')
    lab.refuses("train", saying="lack the signals slope")


@pytest.mark.parametrize(
    ("change", "saying"),
    [({"step": 2.0}, "outside 0.001 to 1"), ({"best": 7.0}, "never falls"), ({"optimum": 5.5}, "below its optimum")],
)
def test_a_log_that_cannot_be_right_is_refused(lab, change, saying):
    lab.open(OWN, logged().assign(**change).to_csv(index=False))
    lab.refuses("train", saying=saying)


def test_a_users_own_function(lab):
    lab.write("costs.py", "def cost(x):\n    return 1e-12 * ((x - 7) ** 2).sum()\n\ndef broken(x):\n    return 1 / 0")
    campaign = lab.open(edited(SMALL, "dimensions = [2, 3]", 'function = "costs:cost"\nbounds = [[0, 10], [5, 9]]'))
    campaign.collect(20)
    campaign.train()
    assert 0 <= campaign.run(1)[0].outcomes["lowest"] < 1e-12
    assert campaign.simulate(["qmamba", "random"], shots=2, seeds=2)["methods"]["random"]["log_error"] < -12
    assert campaign.report()["unavailable"] == {}
    assert controlbo.minimize(sum, [(0, 1)], 10, policy=campaign.policy()).nfev == 10
    lab.edit("tuning = 64", "optimum = 1")
    lab.refuses("simulate", "--methods", "random", saying="below its declared optimum")
    lab.edit("costs:cost", "costs:broken")
    assert "costs:broken raised ZeroDivisionError" in lab.open().run(1)[0].reason


@pytest.mark.parametrize("algorithm", ["alg0", "alg1", "alg2"])
def test_the_published_algorithms_train_and_run(lab, algorithm):
    text = edited(SMALL, "budgets = [60]", f'algorithm = "{algorithm}"\nsplit = "instance"\ncornered = 0', "= 8", "= 3")
    campaign = lab.open(text)
    campaign.collect(24)
    campaign.train()
    assert campaign.history("episodes")["function"].nunique() == 24
    assert campaign.run(1)[0].outcomes["instance"] > 10_000 >= campaign.history("episodes")["instance"].max()
    assert len(campaign.simulate(["qmamba", "default", "shade"], shots=2, seeds=1)["methods"]) == 3
    lab.edit(algorithm, "de")
    lab.refuses("run", "--shots", 1, saying="other states or actions")


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ('[method]\nkind = "qmamba"', 'kind = "evolution"'),
        (edited(SMALL, '"qmamba"', '"gp"'), 'kind = "qmamba"'),
        (SIMPLE + SMALL, "takes no [parameters]"),
        (SMALL + 'algorithm = "alg0"', "no budgets"),
        (SMALL + 'function = "a:b"', "both function and bounds"),
        (SMALL + "teacher_share = 2", "teacher_share"),
        (edited(OWN, '"ruggedness"', '"step"'), "twice"),
    ],
)
def test_a_file_that_makes_no_sense_is_refused(lab, text, saying):
    lab.write("campaign.toml", text)
    lab.refuses("collect", saying=saying)


def test_a_missing_extra_gives_its_install_command(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, "ioh", None)
    lab.write("campaign.toml", SMALL)
    lab.refuses("collect", saying="pip install '.[evolution]'")

import numpy as np
import pytest
from scipy import stats

from tests.kit import CONTEXT, ROOT, SIMPLE, edited

rng = np.random.default_rng(0)
X, C = rng.uniform(0, 10, (2, 300)).round(3)
SHOTS = {"shot": 100 + np.arange(300), "x": X, "c": C, "y": -((X - C) ** 2)}
WINDOWED = SIMPLE + edited(CONTEXT, "10 }", "10, window = 0.5 }")


def test_the_pool_is_inside_the_bounds_and_has_the_objective(lab):
    lab.open(SIMPLE, "x,y\n0,1\n10,2\n11,9\n5,\n,4\n5,3\n")
    result = lab.cli("replay", "--methods", "random", "--steps", 3, "--seeds", 2, "--json").json()
    assert result["pool"] == 3
    assert [sorted(run["shots"]) for run in result["methods"]["random"]["runs"]] == [[1, 2, 6]] * 2
    assert (result["methods"]["random"]["mean_outcome"], result["methods"]["random"]["best_outcome"]) == (2, 3)
    lab.refuses("replay", "--steps", 4, saying="too few")
    lab.refuses("replay", "--methods", "gp,radnom", saying="'random'")
    lab.refuses("replay", "--methods", "paper", saying="[method.dynamics]")


def test_seeds_that_agree_give_no_interval_of_their_own(lab):
    noise = np.random.default_rng(1).normal(size=300)
    campaign = lab.open(SIMPLE + '[method]\naim = "every_shot"', {"x": X[:200], "y": noise[:200] - (X[:200] - 4) ** 2})
    lab.write(
        "pool.csv", "x,y\n" + "".join(f"{x},{n - (x - 4) ** 2}\n" for x, n in zip(X[200:], noise[200:], strict=True))
    )
    campaign.import_files("pool.csv", "pool")
    result = campaign.replay(["gp"], dataset="pool", steps=3, seeds=4)
    gp = result["methods"]["gp"]
    assert (result["pool"], len(gp["runs"]), len({tuple(run["shots"]) for run in gp["runs"]})) == (100, 4, 1)
    low, high = gp["intervals"]["mean_outcome"]
    assert (result["resampled"], (low + high) / 2) == (True, pytest.approx(np.mean(gp["runs"][0]["outcomes"])))
    assert high - low > 0.3  # three shots with a noise of 1
    whole = campaign.replay(["random"], dataset="pool", steps=100, seeds=2)["methods"]["random"]
    assert whole["intervals"]["mean_outcome"] is None


def test_a_pick_that_breaks_a_constraint_is_not_the_best(lab):
    campaign = lab.open(SIMPLE + "heat = { at_most = 2.5 }", {"x": range(4), "y": range(4), "heat": range(4)})
    scores = campaign.replay(["random"], steps=4, seeds=1)["methods"]["random"]
    assert (scores["best_outcome"], scores["feasible_rate"]) == (2, 0.75)


@pytest.mark.parametrize("goal", ["maximize", "minimize"])
def test_regret_is_against_the_unused_shots_in_the_window(lab, goal):
    campaign = lab.open(edited(WINDOWED, "maximize", goal), SHOTS)
    result = campaign.replay(["random", "gp"], steps=8, seeds=3)
    runs = {name: method["runs"] for name, method in result["methods"].items()}
    assert [run["contexts"] for run in runs["gp"]] == [run["contexts"] for run in runs["random"]]
    totals = {name: [] for name in runs}
    for name in runs:
        for run in runs[name]:
            unused, regret = np.full(300, True), 0
            for shot, outcome, context in zip(run["shots"], run["outcomes"], run["contexts"], strict=True):
                offered = unused & (np.abs(C - context["c"]) <= 0.5 + 1e-9)
                assert offered[shot - 100]
                assert outcome == SHOTS["y"][shot - 100]
                regret += abs((max if goal == "maximize" else min)(SHOTS["y"][offered]) - outcome)
                unused[shot - 100] = False
            totals[name].append(regret)
    gp = result["methods"]["gp"]
    assert gp["cumulative_regret"] == pytest.approx(np.mean(totals["gp"]))
    expected = stats.ttest_rel(totals["gp"], totals["random"]).confidence_interval()
    assert gp["paired"]["cumulative_regret"]["interval"] == pytest.approx(list(expected))
    assert len(campaign.history()) == 300


def test_a_replay_never_starts_from_the_pool_even_under_another_name(lab):
    campaign = lab.open(WINDOWED, SHOTS)
    cold = campaign.replay(["gp"], steps=3, seeds=4)
    campaign.import_files(["shots.csv"], "copy")
    assert lab.open(WINDOWED + '[method]\nwarm_start = ["history", "copy"]').replay(["gp"], steps=3, seeds=4) == cold
    campaign.import_files([lab.write("other.csv", {"x": C, "c": X, "y": SHOTS["y"]})], "last_year")
    warm = lab.open(WINDOWED).replay(["gp"], steps=3, seeds=4)
    pairs = zip(warm["methods"]["gp"]["runs"], cold["methods"]["gp"]["runs"], strict=True)
    assert [sum(one["regrets"]) < sum(other["regrets"]) for one, other in pairs] == [True] * 4


def test_the_chronological_pool_moves_through_time(lab):
    result = lab.open(WINDOWED, SHOTS).replay(["random"], steps=10, seeds=3, chronological=True)
    periods = [[(shot - 100) // 30 for shot in run["shots"]] for run in result["methods"]["random"]["runs"]]
    assert periods == [list(range(10))] * 3


def test_the_replay_adapter_drives_a_stored_campaign_like_a_replay(lab):
    campaign = lab.open(WINDOWED + '[adapter]\nkind = "replay"', SHOTS)
    picks = [trial.outcomes["replayed_shot"] for trial in campaign.run(4) + lab.open().run(4)]
    assert picks == campaign.replay(["gp"], steps=8, seeds=1)["methods"]["gp"]["runs"][0]["shots"]


def test_the_golem_example_from_import_to_the_next_shot(lab, real_data):
    lab.write("campaign.toml", (ROOT / "docs/examples/golem.toml").read_text())
    assert lab.cli("import", real_data / "golem/close_shots.txt", "--json").json()["added"] == 8141
    result = lab.cli("replay", "--methods", "random,gp", "--steps", 40, "--seeds", 3, "--json").json()
    assert result["pool"] == 7134
    chance, gp = (np.ravel([run["outcomes"] for run in method["runs"]]) for method in result["methods"].values())
    assert stats.ttest_ind(gp, chance, alternative="greater").pvalue < 0.05  # blind picks would be independent draws
    assert lab.cli("ask", "--json").json()["prediction"]["outcomes"]["plasma_life"]["mean"] > chance.mean()

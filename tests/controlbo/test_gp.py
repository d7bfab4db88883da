import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from controlbo import ControlboWarning, InputError
from controlbo.space.coordinates import Space
from controlbo.space.region import Region
from controlbo.surrogates.gp.kernel import Kernel
from experiments_db.vocabulary.problem import Problem
from tests.benchmarks import coverage
from tests.kit import SIMPLE, edited, play

PLANE = edited(SIMPLE, "x = { low = 0, high = 10 }", "x = { low = 0, high = 10 }\nz = { low = 0, high = 10 }")


def bump(x, at=6.5):
    return np.exp(-((x - at) ** 2) / 4)


@given(
    steps=st.lists(st.sampled_from([0.1, 0.25, 0.56, 1.0]), min_size=2, max_size=3),
    weights=st.lists(st.integers(-3, 3), min_size=3, max_size=3),
    bound=st.integers(-60, 60),
    last=st.integers(0, 3),
)
def test_the_region_is_exactly_the_allowed_settings(steps, weights, bound, last):
    assume(any(weights[: len(steps)]))
    names, hundredths = "abc"[: len(steps)], [round(100 * step) for step in steps]
    problem = Problem(
        parameters={n: {"low": -1, "high": 2, "step": s, "max_change": 1.2} for n, s in zip(names, steps, strict=True)},
        limits=[" + ".join(f"{w} * {n}" for w, n in zip(weights, names, strict=False)) + f" <= {bound / 10}"],
    )
    previous = [-100 + last * step for step in hundredths]
    axes = [[v for v in range(-100, 201, s) if abs(v - p) <= 120] for s, p in zip(hundredths, previous, strict=True)]
    allowed = {
        tuple(v / 100 for v in point)
        for point in itertools.product(*axes)
        if np.dot(point, weights[: len(point)]) <= 10 * bound
    }
    region, rng = (
        Region(Space(problem), dict(zip(names, (p / 100 for p in previous), strict=True))),
        np.random.default_rng(0),
    )
    if not allowed:
        with pytest.raises(InputError, match="No setting meets"):
            region.sample(8, rng)
        return
    drawn = region.sample(16, rng)
    assert set(map(tuple, [*drawn, *region.near(drawn, np.full(len(drawn), 0.2), rng)])) <= allowed
    assert (grid := region.grid()) is None or set(map(tuple, grid)) == allowed


def test_an_optimum_on_a_limit_is_reached_without_crossing_it(lab):
    campaign = lab.open('limits = ["`x` + 2 * z <= 10"]' + PLANE)
    trials = play(campaign, lambda x, z: {"y": x * z}, 16)
    assert all(trial.parameters["x"] + 2 * trial.parameters["z"] <= 10 + 1e-11 for trial in trials)
    assert max(trial.outcomes["y"] for trial in trials) > 0.98 * 12.5  # the optimum, at (5, 2.5)


def test_two_limits_make_a_mixture(lab):
    trials = play(lab.open('limits = ["7 <= x + z <= 7"]' + PLANE), lambda x, z: {"y": bump(x, 2)}, 10)
    assert [sum(trial.parameters.values()) for trial in trials] == pytest.approx([7] * 10)
    assert max(trial.outcomes["y"] for trial in trials) > 0.97


def test_a_log_scale_finds_a_small_optimum(lab):
    campaign = lab.open(edited(SIMPLE, "low = 0, high = 10", "low = 1e-6, high = 100, log = true"), "x,y\n0,0\n-5,0\n")
    play(campaign, lambda x: {"y": bump(np.log10(x), -4)}, 10)
    assert 0.6e-4 < campaign.best().parameters["x"] < 1.6e-4


def test_a_categorical_context_and_choices_that_were_dropped(lab):
    rng = np.random.default_rng(0)
    x, gas, wall = rng.uniform(0, 10, 90), rng.choice(["H", "D", "He"], 90), rng.choice(["C", "W"], 90)
    y = bump(x, np.where(wall == "C", 3, 7)) + (gas == "D") + 2 * (gas == "He")
    text = edited(PLANE, "z = { low = 0, high = 10 }", 'gas = { choices = ["H", "D"] }')
    campaign = lab.open(text + '[context]\nwall = { choices = ["C", "W"] }', {"x": x, "gas": gas, "wall": wall, "y": y})
    for context, expected in (("C", 3), ("W", 7)):
        assert campaign.best({"wall": context}).parameters == {"x": pytest.approx(expected, abs=0.6), "gas": "D"}


def test_bounds_that_move_beyond_max_change_are_refused(lab):
    play(lab.open(edited(SIMPLE, "high = 10", "high = 1")), lambda x: {"y": x}, 1)
    with pytest.raises(InputError, match="max_change"):
        lab.open(edited(SIMPLE, "low = 0", "max_change = 1, low = 5")).ask()


@pytest.mark.parametrize("aim", ["find_best", "every_shot"])
def test_several_goals_give_a_pareto_set(lab, aim):
    campaign = lab.open(PLANE + f'cost = {{ goal = "minimize" }}\n[method]\naim = "{aim}"')
    play(campaign, lambda x, z: {"y": -((x - 8) ** 2) - (z - 5) ** 2, "cost": (x - 2) ** 2 + (z - 5) ** 2}, 22)
    best = lab.cli("best", "--json").json()
    x, z = np.array([list(one["parameters"].values()) for one in best["pareto"]]).T
    assert len(x) >= 8
    assert 1.3 < x.min() < 3.2
    assert 6.8 < x.max() < 8.7
    assert np.abs(z - 5).max() < 1
    assert best["parameters"]["x"] == pytest.approx(5, abs=1)
    assert "Pareto" in lab.cli("best").out


def test_every_shot_gives_better_shots_than_find_best(lab):
    means = np.empty((2, 6))
    for (i, aim), seed in itertools.product(enumerate(("every_shot", "find_best")), range(6)):
        rng = np.random.default_rng(seed)
        campaign = lab.open(f'seed = {seed}\n{PLANE}[method]\naim = "{aim}"', name=f"{aim} {seed}.toml")
        trials = play(campaign, lambda x, z, rng=rng: {"y": bump(x / 2, 3) * bump(z / 2, 2) + 0.03 * rng.normal()}, 12)
        means[i, seed] = np.mean([trial.outcomes["y"] for trial in trials])
    assert stats.ttest_rel(*means, alternative="greater").pvalue < 0.05


def test_best_is_the_models_belief_and_not_the_luckiest_shot(lab):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 60)
    y = bump(x) + 0.2 * rng.normal(size=60)
    belief = lab.open(SIMPLE, {"x": x, "y": y}).best().prediction["outcomes"]["y"]
    assert abs(belief["mean"] - 1) < 0.15 < y.max() - 1


def test_95_percent_intervals_hold_the_truth_90_to_99_percent_of_the_time():
    held = pd.concat(coverage.held(name, seed) for name in coverage.PROBLEMS for seed in range(2))
    assert len(held) >= 1000
    assert 0.9 <= held.mean() <= 0.99


def test_lower_bounds_are_not_taken_for_values(lab):
    x = np.linspace(0, 10, 21)
    cut = np.abs(x - 6.5) < 1.6
    shots = {"x": x, "y": np.where(cut, 0.05, bump(x)), "y.at_least": cut}
    assert lab.open(SIMPLE, shots).best().parameters["x"] == pytest.approx(6.5, abs=0.7)
    assert lab.open(SIMPLE + '[method]\nwithout = ["censoring"]').best().parameters["x"] != pytest.approx(6.5, abs=1)


def test_a_ceiling_gives_a_chance_of_success(lab):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 80)
    shots = {"x": x, "y": np.minimum(bump(x) + 0.1 * rng.normal(size=80), 0.7)}
    best = lab.open(edited(SIMPLE, '"maximize"', '"maximize", ceiling = 0.7'), shots).best()
    assert best.parameters["x"] == pytest.approx(6.5, abs=0.6)
    assert best.prediction["success"]["chance"] > 0.8
    flank = lab.open().predict({"x": 6.5 + (4 * np.log(1 / 0.7)) ** 0.5})  # where the truth is at the ceiling
    assert flank["success"]["chance"] == pytest.approx(0.5, abs=0.25)


def test_a_drifting_machine_is_followed(lab):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    shots = {"x": x, "y": bump(x, np.linspace(2, 8, 200)) + 0.05 * rng.normal(size=200)}
    assert lab.open(SIMPLE, shots).best().parameters["x"] == pytest.approx(8, abs=0.6)
    assert lab.open(SIMPLE + '[method]\nwithout = ["drift"]').best().parameters["x"] != pytest.approx(8, abs=0.6)


@pytest.mark.parametrize("junk", [5, -5, 100, 1e35, -1e300])
@pytest.mark.parametrize("shots", [30, 400])
def test_outliers_and_junk_do_not_move_the_best(lab, junk, shots):
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0, 10, shots), [1.5, 6.4, -6400])
    y = np.append(bump(x[:-3]) + 0.05 * rng.normal(size=shots), [junk, -abs(junk), 0])
    best = lab.open(SIMPLE, {"x": x, "y": y}).best()
    assert best.parameters["x"] == pytest.approx(6.5, abs=0.5)
    assert best.prediction["outcomes"]["y"]["mean"] == pytest.approx(1, abs=0.15)


def test_a_noisy_corner_does_not_lure(lab):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 10, 120)
        y = bump(x, 7.5) + np.where(x < 3, 1.0, 0.02) * rng.normal(size=120)
        best = lab.open(SIMPLE, {"x": x, "y": y}, name=f"{seed}.toml").best()
        assert best.parameters["x"] == pytest.approx(7.5, abs=0.4)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_replicates_are_averaged(lab, noise):
    x = np.repeat([0, 2.5, 5, 7.5, 10], 30)
    best = lab.open(SIMPLE, {"x": x, "y": bump(x, 7.5) + noise * np.random.default_rng(0).normal(size=150)}).best()
    assert best.parameters["x"] == pytest.approx(7.5, abs=0.7)
    assert best.prediction["outcomes"]["y"]["mean"] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("y", [0.0, 3.0])
def test_a_flat_history_still_gets_new_settings(lab, y):
    trials = play(lab.open(SIMPLE), lambda x: {"y": y}, 8)
    assert len({trial.parameters["x"] for trial in trials}) >= 7


def test_ten_thousand_shots_give_a_sharp_answer(lab):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 10, (2, 10_000))
    campaign = lab.open(PLANE, {"x": x, "z": z, "y": bump(x) * bump(z, 3) + 0.3 * rng.normal(size=10_000)})
    best = campaign.best()
    assert best.parameters == {"x": pytest.approx(6.5, abs=0.4), "z": pytest.approx(3, abs=0.4)}
    assert best.prediction["outcomes"]["y"]["mean"] == pytest.approx(1, abs=0.1)


def test_a_fit_starts_from_the_hyperparameters_of_the_last_trial(lab, monkeypatch):
    x = np.random.default_rng(0).uniform(0, 10, 150)
    campaign = lab.open(SIMPLE, {"x": x, "y": np.sin(x)})
    campaign.tell(campaign.ask().id, {"y": 1})
    campaign.import_files(pd.DataFrame({"x": x[:20], "y": np.sin(x[:20])}), "more")
    starts, fitted = [], Kernel.fitted
    monkeypatch.setattr(Kernel, "fitted", lambda self, *a, **k: starts.append(self.logs) or fitted(self, *a, **k))
    lab.open().ask()
    assert campaign._log.memory(1)["y"]["logs"] in [start.tolist() for start in starts]


def test_an_outcome_that_spans_decades_does_well_with_and_without_a_log_scale(lab):
    x, z = np.random.default_rng(0).uniform(0, 10, (2, 30))
    text = edited(PLANE, "maximize", "minimize")
    best = lab.open(text, {"x": x, "z": z, "y": 10 ** (((x - 3) ** 2 + (z - 6) ** 2) / 8)}).best()
    assert np.hypot(best.parameters["x"] - 3, best.parameters["z"] - 6) < np.hypot(x - 3, z - 6).min()
    best = lab.open(edited(text, '"minimize"', '"minimize", log = true')).best()
    assert best.parameters == {"x": pytest.approx(3, abs=0.4), "z": pytest.approx(6, abs=0.4)}
    assert best.prediction["outcomes"]["y"]["mean"] == pytest.approx(1, abs=0.3)


def test_the_last_step_before_the_failures_is_tried(lab):
    campaign = lab.open(edited(SIMPLE, "high = 10", "high = 10, step = 1"))
    trials = play(campaign, lambda x: None if x > 8.5 else {"y": x}, 20)
    assert len({trial.parameters["x"] for trial in trials[:4]}) == 4
    assert campaign.best().parameters == {"x": 8}


def test_best_says_when_nothing_is_feasible(lab):
    campaign = lab.open(SIMPLE + "heat = { at_most = -5 }", {"x": range(9), "y": range(9), "heat": range(9)})
    with pytest.warns(ControlboWarning, match="constraints"):
        assert "No setting is known" in campaign.best().prediction["note"]


def test_a_new_parameter_warns_that_the_past_is_lost(lab):
    lab.open(SIMPLE, {"x": range(9), "y": range(9)})
    with pytest.warns(ControlboWarning, match="lack z"):
        lab.open(PLANE).ask()


def test_the_largest_numbers_stay_strict_json(lab):
    lab.open(SIMPLE, "x,y\n1,1\n2,1\n3,1e308\n4,-1e308\n")
    assert lab.cli("best", "--json").json()["prediction"]["outcomes"]["y"]["high"] > 1e300

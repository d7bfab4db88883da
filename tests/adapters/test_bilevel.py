"""The bilevel test problems, against published check values and independent solutions."""

import math

import numpy as np
import pytest
from scipy.optimize import linprog

from adapters.bilevel import functions, market
from controlbo.evaluation.regret import regret_of
from tests.bilevel_kit import PROBLEMS, WIDE, campaign, several
from tests.kit import edited

PROBE = (1.5, -0.4, 0.7, -1.2, 0.6)
ZERO = (0, 0, 0, 0, 0)
# The optimum as (a, b, c1, c2, d), and F, f, the G and the g there and at the probe.
CHECKS = {
    1: (ZERO, [0, 0], [5.515353, 5.355353]),
    2: ((0, 0, 0, 0, 1), [0, 0], [0.467718, 4.192282]),
    3: (ZERO, [0, 0], [4.614719, 6.454719]),
    4: (ZERO, [0, 0], [0.475099, 6.184901]),
    5: ((0, 0, 1, 1, 0), [0, 0], [-0.5377, 5.1977]),
    6: (ZERO, [0, 0], [3.34, 6.86]),
    7: ((0, 0, 0, 0, 1), [0, 0], [-0.847395, 5.317282]),
    8: ((0, 0, 1, 1, 0), [0, 0], [4.368482, 4.825556]),
    9: (ZERO, [0, 0, 0, 0], [-0.276906, 4.936906, 0.41, 0.29]),
    10: ((1, 1, 1, 1, math.pi / 4), [4, 3, 0, 0, 0, 0], [6.764647, 15.355353, 1.564, -3.775, 2.428, -1.543]),
    11: ((0, 0, 0, 0, 1 / math.e), [-1, 1, 0, 0], [0.467718, 4.192282, -0.889174, -0.987718]),
    12: (
        (1, 1, 1, 1, 0),
        [3, 4, 0, 0, 1, 0, 0, 0],
        [7.448784, 15.355353, 1.564, -3.775, -1.084137, 2.428, -1.543, 0.175353],
    ),
}


def truth_of(lab, text):
    config = lab.open(text)._config
    return config, config.adapter.truth(config)


@pytest.mark.parametrize("k", CHECKS)
def test_smd(lab, k):
    (b, d), (optimum, at_optimum, at_probe) = functions.RANGES[k], CHECKS[k]
    _, truth = truth_of(lab, campaign(f"smd{k}", {"a": WIDE, "b": b}, several("c", 2, WIDE) | {"d": d}))
    values = truth.evaluate(dict(zip(truth.domain, np.array([optimum, PROBE]).T, strict=True)))
    assert list(truth.optimum.values()) == pytest.approx(optimum)
    assert pytest.approx(np.array([at_optimum, at_probe]), abs=1e-6) == np.array(list(values.values())).T


def test_branin_goldstein():
    values = functions.branin_goldstein(np.array([0.518005, 0.3]), np.array([0.256357, 0.7]))
    assert [*values["F"], *values["f"]] == pytest.approx([-1.004088, -0.440814, -2.990687, 0.806418], abs=1e-5)


def test_regret_without_a_grid_is_the_sum_of_both_gaps(lab):
    judge = regret_of(*truth_of(lab, PROBLEMS["SMD2 trimmed"][0]))
    points = [(0, 0, 0, 0, 1), PROBE, (0, 0, 2, 0, 1)]
    # At the probe the follower could reach a^2. In the last, the leader gains from the follower's mistake.
    score = judge.scores([dict(zip(["a", "b", "c1", "c2", "d"], p, strict=True)) for p in points])
    expected = [0, 0.467718 + 4.192282 - 1.5**2, 4]
    assert score.regret == pytest.approx(expected, abs=1e-5)
    assert score.leader_loss == pytest.approx([0, 1.5**2 + 0.4**2, 0], abs=1e-5)


def test_a_bid_just_past_the_jump_has_little_regret_and_loses_the_leader_everything(lab):
    judge = regret_of(*truth_of(lab, PROBLEMS["Electricity market"][0]))
    score = judge.scores([{"capacity": 40, "bid": 85, "night": 0, "peak": 1}])
    # The operator saves 3 EUR/MWh on 40 MW for 40% of the day by running a rival, and the plant's capital is lost.
    assert score.regret == pytest.approx([3 * 40 * 0.4 / 1e3])
    assert score.leader_gets == pytest.approx([-market.CAPITAL * 40 / 1e3])
    assert score.leader_loss == pytest.approx([judge.optimum["profit"] + market.CAPITAL * 40 / 1e3])


def test_a_follower_that_is_indifferent_stays_where_the_leader_expects_it(lab):
    judge = regret_of(*truth_of(lab, PROBLEMS["SMD6"][0]))
    assert judge.scores([{"a": 0, "b": 0, "c1": 0.01, "c2": -0.01, "d": 0.1}]).leader_loss[0] < 0.1


def test_a_grid_is_scored_with_its_constraints(lab):
    judge = regret_of(*truth_of(lab, PROBLEMS["SMD12, 7 x 5 x 7 x 7 x 7"][0]))
    best = {"a": 1, "b": 1, "c1": 1, "c2": 1, "d": 0}
    assert judge.optimum.items() >= (best | {"F": 3, "f": 4}).items()
    assert judge.scores([best, best | {"a": 2}]).regret == pytest.approx([0, 2**3 - 1])


@pytest.mark.parametrize(("capacity", "bid"), [(60, 80), (200, 30), (120, 55)])
def test_the_operators_best_share_is_what_one_programme_over_bus_angles_gives(capacity, bid):
    total = 0.0
    for period, loads in market.LOADS.items():
        # Unknowns: the rivals, shed and spilt power, the new plant, and the angles of buses 0 and 1.
        flows = np.hstack([np.zeros((3, 7)), [[1, -1], [1, 0], [0, 1]]])
        made = np.hstack([market.INJECTS, [[0], [0], [1]], np.zeros((3, 2))])
        answer = linprog(
            [*market.PRICES, bid, 0, 0],
            A_ub=np.vstack([flows, -flows]),
            b_ub=np.tile(market.LINES, 2),
            A_eq=made - np.array([[1, 1, 0], [-1, 0, 1], [0, -1, -1]]) @ flows,
            b_eq=loads,
            bounds=[*((0, most) for most in market.CAPACITIES), (0, capacity), (None, None), (None, None)],
        )
        total += market.HOURS[period] * answer.fun / 1e3
    night, peak = np.meshgrid(*[np.linspace(0, 1, capacity // 5 + 1)] * 2)
    assert market.market(capacity, bid, night, peak)["cost"].min() == pytest.approx(total)


@pytest.mark.parametrize("title", ["Electricity market", "Tokamak scenario"])
def test_the_examples_run_and_answer_with_the_noisy_truth(lab, title):
    _, truth = truth_of(lab, PROBLEMS[title][0])
    trials = lab.open().run(6) + lab.open().run(6)
    values = truth.evaluate({name: np.array([trial.parameters[name] for trial in trials]) for name in truth.domain})
    errors = [trial.outcomes[trial.wanted[0]] - values[trial.wanted[0]][i] for i, trial in enumerate(trials)]
    assert {len(trial.outcomes) for trial in trials} == {1}
    assert 0.003 < np.std(errors) < 0.02


@pytest.mark.parametrize(
    ("old", "new", "saying"),
    [
        ('"smd2"', '"smd13"', "unknown problem"),
        ("c2 =", "e =", "takes the parameters a, b, c1, c2, d"),
        ("low = 0.25", "low = -1", "[parameters.d]"),
        ("F =", "Y =", "nothing named 'Y'"),
    ],
)
def test_a_file_that_does_not_fit_its_problem_is_refused(lab, old, new, saying):
    lab.write("campaign.toml", edited(PROBLEMS["SMD2 trimmed"][0], old, new))
    lab.refuses("run", "--shots", 1, saying=saying)

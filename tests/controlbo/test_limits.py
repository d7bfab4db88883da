"""Limits that leave a thin or a flat region: proposals keep them, and fill what they leave."""

import numpy as np
import pytest
from scipy import stats

from controlbo.space.coordinates import Space
from controlbo.space.region import Region
from experiments_db.vocabulary.problem import Problem
from tests.kit import RANDOM, play

NAMES = "abcdefgh"
MIXTURE = " + ".join(NAMES[:5]) + " == 1"


def region(limits, size, **declared):
    parameters = {name: {"low": 0, "high": 1} | declared.get(name, {}) for name in NAMES[:size]}
    return Region(Space(Problem(parameters=parameters, limits=limits)), {})


def campaign_file(limit, *declarations):
    parameters = "".join(f"{n} = {{ low = 0, high = 1{more} }}\n" for n, more in zip(NAMES, declarations, strict=False))
    return f'limits = ["{limit}"]\n[parameters]\n{parameters}[outcomes]\ny = {{ goal = "maximize" }}\n'


@pytest.mark.parametrize(
    ("limits", "marginals"),
    [
        ([" <= ".join(NAMES)], [stats.beta(k, 9 - k) for k in range(1, 9)]),  # the order statistics of 8 uniforms
        ([MIXTURE], [stats.beta(1, 4)] * 5 + [stats.uniform()]),  # a flat Dirichlet, beside a free parameter
        (["1 <= a + b + c <= 1"], [stats.beta(1, 2)] * 3),
        (["a + b + c <= 0.001"], [stats.beta(1, 3, scale=0.001)] * 3),
        (["0 <= a - b <= 1e-6", "c == 0.5 * b"], [stats.uniform(), stats.uniform(), stats.uniform(0, 0.5)]),
    ],
    ids=["ordered", "mixture", "two inequalities", "corner", "sliver"],
)
def test_a_sample_fills_the_region_uniformly(limits, marginals):
    drawn = region(limits, len(marginals)).sample(1000, np.random.default_rng(0))
    assert len(drawn) == 1000
    # Of 1,000 independent draws, one sample in 10,000 is further than 0.07 from its distribution.
    assert max(stats.kstest(column, one.cdf).statistic for column, one in zip(drawn.T, marginals, strict=True)) < 0.07


@pytest.mark.parametrize("steps", [{}, {"a": {"step": 0.25}}, {n: {"step": 0.1 if n < "c" else 0.01} for n in NAMES}])
def test_neighbours_keep_two_equalities(steps):
    allowed, rng = region([MIXTURE, "a + b == c"], 5, **steps), np.random.default_rng(0)
    moved = allowed.near(allowed.sample(200, rng), np.full(200, 0.05), rng)
    assert len(moved) > 150
    assert moved.sum(axis=1) == pytest.approx(1, abs=1e-9)
    assert moved[:, 0] + moved[:, 1] == pytest.approx(moved[:, 2], abs=1e-9)


def test_a_first_design_under_ordering_limits_is_off_the_faces(lab):
    design = [list(t.parameters.values()) for t in lab.open(campaign_file(" <= ".join(NAMES), *[""] * 8)).ask_many(6)]
    assert np.diff(design, prepend=0, append=1).min() > 0


@pytest.mark.parametrize("steps", [("", "", ""), (", step = 0.1", ", step = 0.05", ", step = 0.001")], ids=str)
def test_a_mixture_is_optimised_and_adds_up(lab, steps):
    campaign = lab.open(campaign_file("a + b + c == 1", *steps))
    trials = play(campaign, lambda a, b, c: {"y": -((a - 0.7) ** 2) - (b - 0.3) ** 2 - c}, 10)
    for setting in (one.parameters for one in [*trials, campaign.best()]):
        assert sum(setting.values()) == pytest.approx(1, abs=1e-9)
        assert all(value == round(value, 5) for value in setting.values())
    assert setting == pytest.approx({"a": 0.7, "b": 0.3, "c": 0}, abs=0.15)


def test_an_equality_with_a_fix_can_leave_one_setting(lab):
    campaign = lab.open(campaign_file("a + b + c == 1", "", "", "") + RANDOM)
    assert campaign.ask(fix={"a": 1}).parameters == {"a": 1, "b": 0, "c": 0}
    assert campaign.ask(fix={"a": 0.1, "b": 0.2}).parameters == {"a": 0.1, "b": 0.2, "c": 0.7}


@pytest.mark.parametrize(
    ("limit", "steps"), [("a + b == 3", ""), ("a + b == 0.55", ", step = 0.1"), ("a + b == 0.0005", ", step = 0.001")]
)
def test_an_equality_that_nothing_meets_is_refused(lab, limit, steps):
    lab.write("campaign.toml", campaign_file(limit, steps, steps))
    lab.refuses("ask", saying=["No setting meets", limit])

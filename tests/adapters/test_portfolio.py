"""The moves of `portfolio`, each under a constant setting, and its parts against independent references."""

import numpy as np
import pytest
from scipy.optimize import lsq_linear, rosen
from scipy.stats import kendalltau, ortho_group

from adapters.evolution.environment import EvolutionEnv
from adapters.evolution.portfolio.covariance import Gaussian
from adapters.evolution.portfolio.quadratic import Quadratic, kendall_tau

D = 5
TURN = ortho_group.rvs(D, random_state=0)
HESSIAN = TURN @ np.diag(np.geomspace(1, 1e4, D)) @ TURN.T
CENTRE = np.array([1.3, -2.1, 0.4, 3.3, -0.7])


def ellipsoid(x):
    return (x - CENTRE) @ HESSIAN @ (x - CENTRE)


def rastrigin(x):
    return ((x - CENTRE) ** 2 + 10 - 10 * np.cos(2 * np.pi * (x - CENTRE))).sum()


def run(function, budget, *plan):
    """The best value and the last state, when each setting of the plan has one generation."""
    env = EvolutionEnv("portfolio", function, bounds=[(-5, 5)] * D, budget=budget, generations=len(plan))
    env.reset(seed=0)
    for setting in plan:
        bins = [levels.index(value) for levels, value in zip(env.levels.values(), setting, strict=True)]
        state, *_, info = env.step(np.array(bins))
    return info["best"], dict(zip(env.features, state, strict=True))


def test_the_covariance_learns_the_inverse_hessian():
    gaussian, rng = Gaussian(np.zeros(D), 1.0), np.random.default_rng(0)
    for count in [8, 32, 16] * 40:
        gaussian.adapt(np.array(sorted(gaussian.sample(count, rng), key=ellipsoid)))
    assert np.linalg.cond(gaussian.root.T @ HESSIAN @ gaussian.root) < 10  # it was 10,000
    assert gaussian.mean == pytest.approx(CENTRE, abs=1e-3)


@pytest.mark.parametrize("centre", [[0.6, 0.3, 0.5, 0.8, 0.4], [1.1, 0.3, -0.1, 0.8, 0.4]], ids=["inside", "outside"])
def test_the_surrogate_finds_a_quadratics_minimum_in_the_cube_and_passes_over_junk(centre):
    gaussian, surrogate, rng = Gaussian(np.full(D, 0.5), 0.1), Quadratic(D), np.random.default_rng(0)
    x, root = gaussian.sample(40, rng), np.linalg.cholesky(HESSIAN + 300 * np.eye(D)).T
    surrogate.add(x, np.r_[np.inf, np.square((x[1:] - centre) @ root.T).sum(axis=1)])
    surrogate.fit(gaussian)
    assert surrogate.lowest() == pytest.approx(lsq_linear(root, root @ centre, (0, 1), method="bvls").x, abs=1e-6)
    assert surrogate.tau == 1
    assert kendall_tau(x[:, 0], x[:, 1]) == pytest.approx(kendalltau(x[:, 0], x[:, 1]).statistic)


def test_the_surrogate_saves_evaluations():
    def quartic(x):
        return ellipsoid(x) + ((x - CENTRE) ** 4).sum()

    assert run(quartic, 300, ("descend", 1, "careful"))[0] < 1e-10
    assert run(quartic, 300, ("descend", 1, "off"))[0] > 1e-2


def test_the_axes_solve_a_sum_that_a_descent_does_not_and_the_state_tells_which_is_one():
    best, state = run(rastrigin, 600, ("axes", 1, "off"))
    assert best < 1e-8 < 0.9 < run(rastrigin, 600, ("descend", 1, "off"))[0]
    assert state["log_mismatch"] < -6 < -3 < run(ellipsoid, 20, ("axes", 1, "off"))[1]["log_mismatch"]


def test_bfgs_follows_a_bent_valley_sooner_than_a_descent():
    assert run(rosen, 400, ("newton", 1, "careful"))[0] < 1e-10 < 1e-2 < run(rosen, 400, ("descend", 1, "careful"))[0]


def test_bfgs_finds_a_minimum_on_the_walls():
    root, beyond = np.linalg.cholesky(HESSIAN + 300 * np.eye(D)).T, 3 * CENTRE
    least = 2 * lsq_linear(root, root @ beyond, (-5, 5), method="bvls").cost
    assert run(lambda x: np.square(root @ (x - beyond)).sum(), 250, ("newton", 1, "off"))[0] == pytest.approx(
        least, rel=1e-9
    )


@pytest.mark.parametrize("blur", ["noise", "plateaus"])
def test_bfgs_gives_way_to_a_descent_where_there_is_no_slope(blur):
    rng = np.random.default_rng(0)

    def sphere(x):
        value = np.square(x - CENTRE).sum()
        return value * rng.lognormal(0, 0.1) if blur == "noise" else 2 ** np.ceil(np.log2(value + 1e-30))

    assert run(sphere, 600, ("newton", 1, "off"))[0] < 1e-5


def test_bfgs_leaves_most_of_the_budget_to_a_descent_on_a_rugged_funnel():
    def ackley(x):
        z = 6 * TURN @ (x - CENTRE)
        return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(z @ z / D)) - np.exp(np.cos(2 * np.pi * z).mean())

    assert run(ackley, 900, ("newton", 1, "careful"))[0] < 1e-4


def test_a_restart_does_not_cost_the_leading_descent_its_progress():
    descend, restart, refine = ((move, 1, "off") for move in ("descend", "restart", "refine"))
    kept = run(ellipsoid, 2000, descend, descend, restart, refine, refine)[0]
    assert kept < 1e-3 * run(ellipsoid, 2000, descend, descend, restart, descend, descend)[0]

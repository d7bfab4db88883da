"""The evolutionary algorithms, through their Gymnasium environment, and the operators against their definitions."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.spatial.distance import cdist, pdist

from adapters.evolution import operators as op
from adapters.evolution import problems
from adapters.evolution.environment import EvolutionEnv
from adapters.evolution.machine import ALGORITHMS
from controlbo import InputError

BOX = [(-5, 5)] * 4


def slope(x):
    """Its optimum lies near a wall, so that bound handling matters."""
    return float(((x - 4.5) ** 2).sum())


def bumpy(x):
    return slope(x) + 10 * np.sin(x[0] * x[1])


def played(algorithm, action, function=slope, generations=6):
    """Every point that an episode evaluates, with its states and rewards."""
    points, budget = [], 200 if ALGORITHMS[algorithm].takes_budget else None
    env = EvolutionEnv(
        algorithm, lambda x: points.append(x) or function(x), bounds=BOX, generations=generations, budget=budget
    )
    states, rewards = [env.reset(seed=1)[0]], []
    for _ in range(generations):
        state, reward, done, _, info = env.step(np.array(action))
        states.append(state)
        rewards.append(reward)
    assert done
    assert info["evaluations"] == len(points)
    return np.array(points), np.array(states), rewards


@pytest.mark.parametrize(("algorithm", "count"), [("de", 4), ("portfolio", 3), ("alg0", 3), ("alg1", 10), ("alg2", 16)])
def test_gymnasium_accepts_it_and_the_rewards_sum_to_the_drop_in_log_error(algorithm, count):
    import ioh

    env = EvolutionEnv(algorithm, 14, instance=3, dimension=3, generations=20)
    check_env(env, skip_render_check=True)
    assert len(env.action_space) == count
    first = env.reset(seed=0)[1]["best"]
    steps = [env.step(env.action_space.nvec // 2) for _ in range(20)]
    errors = np.array([first, steps[-1][4]["best"]]) - ioh.get_problem(14, 3, 3).optimum.y
    assert min(step[1] for step in steps) >= 0
    assert sum(step[1] for step in steps) == pytest.approx(np.log10(errors[0] / max(errors[1], 1e-8)))
    assert errors[1] < errors[0] / 3
    with pytest.raises(InputError, match="end"):
        env.step(env.action_space.sample())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_action_has_an_effect_and_no_point_leaves_the_box(algorithm):
    sizes = ALGORITHMS[algorithm].actions.sizes
    for i, size in enumerate(sizes):
        levels = range(size) if size < 16 else (0, 8, 15)
        runs = [
            played(algorithm, np.where(np.arange(len(sizes)) == i, level, sizes // 2), bumpy, generations=3)[0]
            for level in levels
        ]
        assert len({points.tobytes() for points in runs}) == len(levels), ALGORITHMS[algorithm].actions.names[i]
        assert max(np.abs(points).max() for points in runs) <= 5


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_state_does_not_depend_on_the_offset_or_the_scale(algorithm):
    action = ALGORITHMS[algorithm].actions.sizes // 2
    plain, moved = (played(algorithm, action, function)[1] for function in (bumpy, lambda x: 1e12 * (bumpy(x) - 77)))
    assert moved == pytest.approx(plain, abs=1e-4)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_junk_values_leave_the_state_finite(algorithm):
    def junk(x):
        return [np.nan, np.inf, -np.inf, 1.7e308, -1.7e308, x[0]][int(abs(x[1]) * 1e3) % 6]

    for function in (junk, lambda x: np.nan, lambda x: 3.0):
        assert np.isfinite(played(algorithm, ALGORITHMS[algorithm].actions.sizes // 2, function)[1]).all()


def test_the_first_state_by_its_definition():
    points = []
    env = EvolutionEnv("alg0", lambda x: points.append(x) or slope(x), bounds=BOX)
    state = dict(zip(env.features, env.reset(seed=0)[0], strict=True))
    x, f = np.array(points) / 20, np.array([slope(point) for point in points])  # the diagonal is 20
    assert (state["gap"], state["scatter"]) == pytest.approx(
        ((f - f.min()).mean() / np.ptp(f), 2 * f.std() / np.ptp(f))
    )
    assert state["to_best"] == pytest.approx(np.linalg.norm(x - x[f.argmin()], axis=1).mean())
    assert state["spread"] == pytest.approx(pdist(x).mean(), rel=0.15)  # from a sample of the members
    assert (state["time_left"], state["stall"]) == (1, 0)


def test_the_state_shows_a_population_on_a_bound_and_in_a_tilted_valley():
    def last_state(function):
        env = EvolutionEnv("alg0", function, bounds=BOX, generations=300)
        env.reset(seed=0)
        states = [env.step(np.array([12, 6, 15]))[0] for _ in range(150)]
        return dict(zip(env.features, states[-1], strict=True))

    corner = last_state(sum)
    bowl = last_state(lambda x: x @ x)
    valley = last_state(lambda x: 1e4 * np.var(x) + x.mean() ** 2)
    assert corner["on_bounds"] > 0.25
    assert bowl["on_bounds"] == valley["on_bounds"] == 0
    assert abs(bowl["correlation"]) < 0.1
    assert valley["correlation"] > 0.8


@pytest.mark.parametrize("function", problems.TRAINING)
def test_a_mixture_is_least_at_its_functions_optimum_and_is_not_that_function(function):
    import ioh

    plain, mixed = ioh.get_problem(function, 7, 3), problems.mixture(function, problems.TRAINING, 7, 3)
    assert mixed.objective((plain.optimum.x[None] + 5) / 10) == pytest.approx(0, abs=1e-8)
    points = np.random.default_rng(0).random((50, 3))
    ratios = mixed.objective(points) / (np.array(plain(10 * points - 5)) - plain.optimum.y)
    assert 0 < ratios.min() < 0.99 * ratios.max()


def test_crossovers_take_the_expected_share():
    rng, zeros, rate = np.random.default_rng(0), np.zeros((2, 4000, 8)), np.array([0.2, 0.8])
    assert op.binomial(zeros, zeros + 1, rate, rng).sum(axis=2).mean(axis=1) == pytest.approx(1 + 7 * rate, rel=0.03)
    runs = op.exponential(zeros, zeros + 1, rate, rng)
    assert runs.sum(axis=2).mean(axis=1) == pytest.approx((1 - rate**8) / (1 - rate), rel=0.03)
    assert np.abs(runs - np.roll(runs, 1, axis=2)).sum(axis=2).max() == 2  # one run, which may wrap
    cuts = np.abs(np.diff(op.multi_point(zeros, zeros + 1, rate, rng), axis=2))
    assert cuts.mean(axis=(1, 2)) == pytest.approx(rate, rel=0.05)


def test_bound_rules():
    child, rules = np.tile([-0.2, 0.3, 1.1], (4, 1, 1)), np.array(["clip", "periodic", "reflect", "halve"])
    repaired = op.bounded(child, np.full_like(child, 0.5), rules, np.random.default_rng(0))[:, 0]
    assert repaired == pytest.approx(np.array([[0, 0.3, 1], [0.8, 0.3, 0.1], [0.2, 0.3, 0.9], [0.25, 0.3, 0.75]]))


def test_crowding_and_distinct_partners():
    rng = np.random.default_rng(0)
    x, trials, values = rng.random((3, 9, 2)), rng.random((3, 9, 2)), rng.random((3, 9))
    rows, found = op.crowding(x, trials, values)
    for e, member in np.ndindex(3, 9):
        claims = values[e][cdist(trials[e], x[e]).argmin(axis=1) == member]
        assert found[e, member] == claims.min(initial=np.inf)
        assert not len(claims) or values[e, rows[e, member]] == claims.min()
    assert (np.diff(np.sort([x, *op.others(x, 5, rng)], axis=0), axis=0) > 0).all()

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import Bounds, differential_evolution, rosen
from threadpoolctl import threadpool_info, threadpool_limits

from controlbo import InputError, Policy, minimize

BOX = [(-5, 5)] * 4
ends = st.floats(-1e308, 1e308)


@settings(max_examples=15)
@given(st.lists(st.tuples(ends, ends).map(sorted), min_size=1, max_size=5), st.integers(1, 300), st.integers(0, 9))
def test_it_keeps_to_its_budget_and_bounds_and_gives_the_best_that_it_saw(bounds, budget, seed):
    seen = []

    def fun(x):
        seen.append((float(np.sin(x).sum()), x.tolist()))
        x[:] = np.nan  # a function may do what it likes with its argument
        return seen[-1][0]

    result = minimize(fun, bounds, budget=budget, seed=seed)
    assert result.nfev == len(seen) == budget
    assert all(low <= value <= high for _, x in seen for value, (low, high) in zip(x, bounds, strict=True))
    assert result.fun == min(seen)[0]
    assert (result.fun, result.x.tolist()) in seen


def test_it_beats_scipy_on_rosenbrock_and_the_seed_decides():
    ours = [minimize(rosen, BOX, budget=1000, seed=seed).fun for seed in range(3)]
    theirs = [differential_evolution(rosen, BOX, maxiter=49, tol=0, polish=False, rng=seed).fun for seed in range(3)]
    assert max(ours) < min(theirs)
    short = [minimize(lambda x: rosen(np.round(x, 2)), BOX, budget=200, seed=seed).fun for seed in (0, 1, 0)]
    assert short[0] == short[-1] != short[1]


@pytest.mark.parametrize("scale", [1e-12, 4.5e19])
def test_it_does_not_depend_on_the_scale(scale):
    scaled = minimize(lambda x: scale * rosen(x), BOX, budget=100)
    assert scaled.x == pytest.approx(minimize(rosen, BOX, budget=100).x, abs=1e-3)  # differences magnify rounding


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e3), (1e-6, -1)])
def test_an_offset_costs_only_its_rounding(scale, offset):
    assert rosen(minimize(lambda x: scale * rosen(x) + offset, BOX, budget=400).x) < 1e-8


def test_x0_is_tried_first_as_it_was_given_and_leads_into_a_well_that_is_too_narrow_to_find():
    seen, well = [], np.array([3.1, -2.2, 0.7, 4.3])

    def fun(x):
        seen.append(x.tolist())
        return 1e-3 * (x @ x) * (np.linalg.norm(x - well) > 0.4) - np.exp(-30 * ((x - well) ** 2).sum())

    assert minimize(fun, Bounds(-5, 5), 1000, x0=well + 0.1).x == pytest.approx(well, abs=1e-4)
    assert seen[0] == (well + 0.1).tolist()
    assert minimize(fun, BOX, 1000).fun > -0.1
    assert minimize(sum, [(0, 1e9), (2, 2)], 1, x0=[0.1, 2]).x.tolist() == [0.1, 2]


@pytest.mark.parametrize("raising", [False, True])
def test_the_callback_follows_the_search_and_can_end_it(raising):
    values, calls = [], []

    def callback(result):
        calls.append((result.nfev, result.fun, rosen(result.x)) == (len(values), min(values), min(values)))
        if raising and result.fun < 1:
            raise StopIteration
        return result.fun < 1

    result = minimize(lambda x: values.append(rosen(x)) or values[-1], BOX, x0=[4] * 4, callback=callback)
    assert len(calls) > 10
    assert all(calls)
    assert 1e-3 < result.fun == min(values) < 1
    assert (result.nfev, result.message) == (len(values), "The callback ended the search.")


def test_scipys_callbacks_get_what_they_expect_and_only_true_ends_the_search():
    seen = []
    assert minimize(rosen, BOX, 9, callback=lambda xk: seen.append(xk) or 7).nfev == 9
    result = minimize(rosen, BOX, 9, callback=lambda *, intermediate_result: seen.append(intermediate_result.x))
    assert np.shape(seen)[1:] == (4,)
    assert seen[-1].tolist() == result.x.tolist() == seen[len(seen) // 2 - 1].tolist()


def test_the_function_keeps_its_own_errors_warnings_and_threads():
    def threads(_=None):
        return max(one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas")

    with threadpool_limits(2, "blas"):
        assert minimize(threads, BOX * 5, 3).fun == threads() == 2
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        minimize(lambda x: 1 / np.floor(x[0] + 4), BOX)
    with pytest.raises(StopIteration):
        minimize(lambda x: next(iter(())), BOX, callback=print)


@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf, 10**400], ids=["nan", "inf", "-inf", "huge"])
def test_it_survives_junk(junk):
    result = minimize(lambda x: junk if x[0] < 3 or x[1] > 0 else ((x - [4, -1, 0, 0]) ** 2).sum(), BOX, budget=2000)
    assert result.x == pytest.approx([4, -1, 0, 0], abs=1e-3)
    nothing = minimize(lambda x: junk, Bounds([0, 0], [1, 1]), budget=100)
    assert (nothing.success, nothing.fun, nothing.nfev) == (False, np.inf, 100)


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        ({"bounds": [(1, 0)]}, r"bounds\[0\]"),
        ({"bounds": [(0, 1), (0, None)]}, r"bounds\[1\]"),
        ({"bounds": (0, 1)}, "list of"),
        ({"bounds": []}, "list of"),
        ({"bounds": [(0, 1)] * 1001}, "limit"),
        ({"budget": 0}, "budget"),
        ({"seed": -1}, "seed"),
        ({"fun": lambda x: x}, "one real number"),
        ({"fun": lambda x: None}, "one real number"),
        ({"x0": [0, 0]}, "x0 has 2 values"),
        ({"x0": [0, 6, 0, 0]}, r"x0\[1\] is 6"),
        ({"x0": [0, 0, np.nan, 0]}, r"x0\[2\]"),
        ({"x0": "middle"}, "list of numbers"),
        ({"bounds": Bounds([0, 0], [1, np.inf])}, r"bounds\[1\]"),
        ({"callback": True}, "callback"),
        ({"callback": lambda xk, convergence: None}, "one argument"),
        ({"policy": "file"}, "Policy.load"),
    ],
)
def test_wrong_arguments(change, saying):
    with pytest.raises(InputError, match=saying):
        minimize(**{"fun": rosen, "bounds": BOX, "budget": 10} | change)


def test_a_file_that_is_no_policy(lab):
    with pytest.raises(InputError, match="not a policy"):
        Policy.load(lab.write("notes.txt", "These are not the weights."))


def test_it_needs_neither_torch_nor_an_extra():
    code = (
        "import sys, controlbo as c; c.minimize(sum, [(0, 1)], 50); print({'torch', 'numba', 'ioh'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

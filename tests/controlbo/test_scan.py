"""Both selective scans against a loop in double precision."""

import multiprocessing
import sys

import pytest
import torch

from controlbo.qmamba.fused import INTERVAL, LANES
from controlbo.qmamba.scan import parallel_scan, selective_scan
from experiments_db.vocabulary.errors import InputError

both = pytest.mark.parametrize("scan", [selective_scan, parallel_scan])
SHAPES = [  # batch, length, channels, state
    (1, 1, 1, 1),
    (3, 2, LANES, 4),
    (2, INTERVAL - 1, LANES - 1, 3),
    (1, INTERVAL, LANES + 1, 16),
    (2, INTERVAL + 1, 28, 32),
    (5, 2 * INTERVAL, 3, 7),
    (2, 4 * INTERVAL + 3, 3 * LANES + 5, 5),
]
USUAL = (5, 2 * INTERVAL + 5, LANES + 3, 6)


def loop(x, delta, a, b, c):
    h, ys = 0, []
    for xt, dt, bt, ct in zip(*(tensor.unbind(1) for tensor in (x, delta, b, c)), strict=True):
        h = torch.exp(dt[..., None] * a) * h + (dt * xt)[..., None] * bt[:, None]
        ys.append((h * ct[:, None]).sum(-1))
    return torch.stack(ys, 1)


def problem(batch, length, channels, state, decades=(-3, 0)):
    """x, delta, a, b, c and the gradient of y."""
    generator = torch.Generator().manual_seed(0)
    x, dy = torch.randn(2, batch, length, channels, generator=generator)
    b, c = torch.randn(2, batch, length, state, generator=generator)
    delta = 10 ** torch.empty_like(x).uniform_(*decades, generator=generator)
    return [x, delta, -torch.empty(channels, state).uniform_(0.1, 8, generator=generator), b, c, dy]


def results(scan, tensors):
    inputs = [tensor.detach().requires_grad_() for tensor in tensors[:5]]
    y = scan(*inputs)
    return [y.detach(), *torch.autograd.grad(y, inputs, tensors[5])]


def assert_matches_loop(scan, tensors, tolerance=1e-5):
    expected = results(loop, [tensor.cpu().double() for tensor in tensors])
    for name, found, right in zip(("y", "x", "delta", "a", "b", "c"), results(scan, tensors), expected, strict=True):
        assert (found.shape, found.dtype, found.device) == (right.shape, tensors[0].dtype, tensors[0].device), name
        assert (found.cpu() - right).abs().max() <= tolerance * right.abs().max() + 1e-30, name


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@both
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_outputs_and_gradients_match_the_loop(scan, shape):
    assert_matches_loop(scan, problem(*shape))


@both
@pytest.mark.parametrize("decades", [(-9, -7), (1, 3), (8, 20), (-10, 4)], ids=str)
def test_tiny_and_huge_steps(scan, decades):
    assert_matches_loop(scan, problem(*USUAL, decades))


@both
def test_a_long_memory_stays_accurate(scan):
    assert_matches_loop(scan, problem(1, 1600, 3, 4, (-5, -3)), 5e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.bfloat16, 1e-2)])
def test_other_precisions_keep_their_type(dtype, tolerance):
    assert_matches_loop(selective_scan, [tensor.to(dtype) for tensor in problem(*USUAL)], tolerance)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_on_a_gpu(shape):
    assert_matches_loop(selective_scan, [tensor.cuda() for tensor in problem(*shape)])


def test_the_kernels_decay_is_right_from_one_to_zero():
    exponent = -torch.cat([torch.linspace(0, 100, 4001), torch.tensor([1e3, 1e10, 1e38, torch.inf])])
    x, ones = torch.zeros(1, 2, len(exponent)), torch.ones(1, 2, 1)
    x[:, 0] = 1
    decay = selective_scan(x, torch.ones_like(x), exponent[:, None], ones, ones)[0, 1]
    right = exponent.double().exp()
    assert ((decay - right).abs() <= (3e-7 - 1e-7 * exponent.clamp(min=-100)) * right + 2e-38).all()
    assert decay[0] == 1
    assert not decay[exponent < -88].any()


@both
def test_no_step_sees_the_future(scan):
    tensors, cut = problem(*USUAL), INTERVAL + 3
    x, delta, _, b, c, dy = changed = [tensor.clone() for tensor in tensors]
    for tensor in (x, delta, b, c):
        tensor[:, cut:] += 1
    dy[:, cut:] = 0
    y, dx, ddelta, _, db, dc = results(scan, changed)
    assert torch.equal(y[:, :cut], scan(*tensors[:5])[:, :cut])
    assert not any(gradient[:, cut:].any() for gradient in (dx, ddelta, db, dc))


@both
def test_a_nan_reaches_the_later_steps_of_its_channel_only(scan):
    tensors = problem(*USUAL)
    tensors[1][1, 7, 0] = torch.nan
    expected = torch.zeros_like(tensors[0], dtype=torch.bool)
    expected[1, 7:, 0] = True
    assert torch.equal(scan(*tensors[:5]).isnan(), expected)


@both
@pytest.mark.parametrize(
    "view",
    [
        lambda tensor: tensor.mT.contiguous().mT,
        lambda tensor: tensor.transpose(0, 1).contiguous().transpose(0, 1),
        lambda tensor: torch.nn.functional.pad(tensor, (1, 2), value=torch.nan)[..., 1:-2],
        lambda tensor: tensor[:1].expand_as(tensor),
        lambda tensor: tensor[..., :1].expand_as(tensor),
    ],
    ids=["last axes swapped", "first axes swapped", "slice", "repeated rows", "repeated columns"],
)
def test_inputs_need_not_be_contiguous(scan, view):
    assert_matches_loop(scan, [view(tensor) for tensor in problem(*USUAL)])


@both
@pytest.mark.parametrize("shape", [(0, 3, 2, 2), (2, 0, 2, 2)], ids=str)
def test_empty_inputs(scan, shape):
    y, _, _, da, _, _ = results(scan, problem(*shape))
    assert y.shape == shape[:3]
    assert not da.any()


@pytest.mark.parametrize("openmp", [True, False])
def test_results_are_identical_on_any_number_of_threads(threads, monkeypatch, openmp):
    if not openmp:
        monkeypatch.setattr("controlbo.qmamba.fused._openmp", lambda: None)
    tensors, runs = problem(13, 600, 28, 16), []
    for count in (1, 2, 3):
        threads(count)
        runs.append(results(selective_scan, tensors))
    assert all(all(map(torch.equal, runs[0], run)) for run in runs[1:])


def test_a_spawned_process_gives_the_same_result():
    tensors = problem(*USUAL)[:5]
    with multiprocessing.get_context("spawn").Pool(1, torch.set_num_threads, (2,)) as pool:
        assert torch.equal(pool.apply_async(selective_scan, tensors).get(120), selective_scan(*tensors))


def test_the_caller_keeps_its_subnormal_numbers():
    results(selective_scan, problem(*USUAL))
    assert sys.float_info.min / 2 > 0


@both
@pytest.mark.parametrize("wrong", range(5))
def test_shapes_that_disagree_are_refused(scan, wrong):
    tensors = problem(*USUAL)[:5]
    tensors[wrong] = tensors[wrong][:, 1:]
    with pytest.raises(ValueError, match=r"a \(channels, state\)"):
        scan(*tensors)


def test_without_numba_the_error_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "controlbo.qmamba.fused")
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(InputError, match=r"numba.*\[evolution\]"):
        selective_scan(*problem(*USUAL)[:5])

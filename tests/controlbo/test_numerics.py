"""The GP's arithmetic against GPyTorch, finite differences and numerical integration."""

from dataclasses import replace

import gpytorch
import numpy as np
import pytest
import torch
from botorch.acquisition.analytic import _log_ei_helper
from scipy import integrate, optimize, stats

from controlbo.methods.bo.acquisition import log_expected_improvement
from controlbo.space.coordinates import Space
from controlbo.surrogates.gp.hyperpriors import Hyperpriors
from controlbo.surrogates.gp.inference import Inference, Process, with_fantasies
from controlbo.surrogates.gp.kernel import LEVEL, Kernel
from controlbo.surrogates.gp.likelihoods import Normal, Survival, mean_time
from controlbo.surrogates.gp.terms import Points
from controlbo.surrogates.gp.warp import Warp
from experiments_db.vocabulary.problem import Problem

RANGE = {"low": 0, "high": 1}
PLANE = Space(Problem(parameters={"a": RANGE, "b": RANGE}))


def process(x, amplitude=1.0, mean=0.0):
    return Process(
        Points(x, np.zeros(len(x))),
        np.full((1, len(x)), mean),
        np.full((1, len(x)), amplitude),
        np.empty((1, len(x), 0)),
    )


def kernel_of(space, drifts=False):
    return replace(Kernel.default(space, Hyperpriors()), drifts=drifts)


def sample(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((count, 2))
    return x, np.sin(5 * x[:, 0]) + x[:, 1] + 0.1 * rng.normal(size=count)


def conditioned(x, y, side=None, inducing=None):
    likelihood = Normal(y, np.zeros(len(y)) if side is None else side)
    return Inference(kernel_of(PLANE), process(x, 1.3), inducing).condition(likelihood, np.full((1, len(y)), 0.05))


def test_the_posterior_and_the_evidence_equal_gpytorchs():
    (x, y), (new, _) = sample(30), sample(7, seed=1)

    class Reference(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(torch.tensor(x), torch.tensor(y), gpytorch.likelihoods.GaussianLikelihood())
            self.matern = gpytorch.kernels.MaternKernel(2.5, ard_num_dims=2)

        def forward(self, at):
            covariance = 1.3**2 * self.matern(at).to_dense() + LEVEL
            return gpytorch.distributions.MultivariateNormal(torch.zeros_like(at[:, 0]), covariance)

    reference = Reference().double()
    reference.matern.lengthscale, reference.likelihood.noise = torch.tensor(kernel_of(PLANE).lengths), 0.05
    posterior = conditioned(x, y)
    mean, variance = posterior.predict(process(new, 1.3))
    with torch.no_grad():
        evidence = reference.likelihood(reference(torch.tensor(x))).log_prob(torch.tensor(y))
        expected = reference.eval()(torch.tensor(new))
        np.testing.assert_allclose([mean[0], variance[0]], [expected.mean, expected.variance], atol=1e-6)
    assert posterior.log_evidence[0] == pytest.approx(float(evidence), abs=1e-5)


def test_left_out_errors_are_those_of_leaving_each_shot_out():
    x, y = sample(12)
    others = [
        conditioned(np.delete(x, i, 0), np.delete(y, i)).predict(process(x[[i]], 1.3))[0][0, 0] for i in range(12)
    ]
    np.testing.assert_allclose(conditioned(x, y).left_out_error[0], y - others, atol=1e-9)


def test_the_gradient_of_the_fit_equals_finite_differences():
    space = Space(Problem(parameters={"a": RANGE, "gas": {"choices": ["H", "D", "He"]}, "b": RANGE}))
    rng = np.random.default_rng(0)
    kernel = kernel_of(space, drifts=True)
    data = (
        Points(space.features(space.spread_over(25)), 9.0 * np.arange(25)),
        rng.uniform(0.1, 2, 25),
        np.eye(25) + LEVEL,
    )
    logs = kernel.logs + rng.normal(size=len(kernel.logs))
    numeric = optimize.approx_fprime(logs, lambda at: replace(kernel, logs=at).cost(*data)[0], 1e-6)
    np.testing.assert_allclose(replace(kernel, logs=logs).cost(*data)[1], numeric, atol=1e-4)

    (features, time), *rest = data
    steady = replace(kernel, logs=np.r_[logs[:-1], -50])  # without the effects of choices, which have no slope
    numeric = optimize.approx_fprime(
        features.ravel(), lambda at: steady.cost(Points(at.reshape(25, -1), time), *rest)[0]
    )
    np.testing.assert_allclose(steady.cost(*data)[2].ravel(), numeric, atol=1e-4)


@pytest.mark.parametrize("censored", [False, True])
def test_the_sparse_model_agrees_with_the_exact_one(censored):
    (x, y), (new, _) = sample(500), sample(40, seed=1)
    y, side = (np.minimum(y, 1), 1.0 * (y > 1)) if censored else (y, None)
    exact, sparse = (conditioned(x, y, side, rows).predict(process(new, 1.3)) for rows in (None, np.arange(200)))
    assert np.abs((sparse[0] - exact[0]) / np.sqrt(exact[1])).max() < 0.3
    np.testing.assert_allclose(np.sqrt(sparse[1]), np.sqrt(exact[1]), rtol=0.15)


def test_fantasies_shrink_the_variance_as_real_shots_would_and_keep_the_mean():
    (x, y), new = sample(15), process(sample(9, seed=1)[0], 1.3)
    before = conditioned(x[:12], y[:12])
    mean, variance = with_fantasies(before, process(x[12:], 1.3), np.array([0.05])).predict(new)
    np.testing.assert_allclose(mean, before.predict(new)[0])
    np.testing.assert_allclose(variance, conditioned(x, y).predict(new)[1], rtol=1e-5)


@pytest.mark.parametrize("kind", ["censored", "survival"])
def test_expectation_propagation_agrees_with_importance_sampling(kind):
    rng = np.random.default_rng(0)
    x, values, bound = rng.random((6, 2)), np.array([0.1, 1, 0.6, 1, 0.3, 0.8]), np.array([0, 1, 0, 1, 1, 1], bool)
    kernel, shots = kernel_of(PLANE), process(x, mean=0.3)
    latent = rng.multivariate_normal(shots.mean[0], shots.covariance(kernel, shots)[0], 400_000)
    if kind == "censored":
        likelihood, noisy = Normal(values, 1.0 * bound), stats.norm(latent, 0.5)
    else:
        likelihood = Survival.of(values, bound, 1.0, np.ones((1, 1)), np.ones(1), 1.0)
        noisy = stats.expon(scale=np.exp(latent + 0.5 * rng.normal(size=latent.shape)))
    weights = np.where(bound, noisy.sf(values), noisy.pdf(values)).prod(axis=1)
    expected = weights @ latent / weights.sum()
    posterior = Inference(kernel, shots).condition(likelihood, np.full((1, 6), 0.25))
    mean, variance = posterior.predict(shots)
    np.testing.assert_allclose(mean[0], expected, atol=0.04)
    np.testing.assert_allclose(variance[0], weights @ (latent - expected) ** 2 / weights.sum(), rtol=0.08)
    assert posterior.log_evidence[0] == pytest.approx(np.log(weights.mean()), abs=0.04)


@pytest.mark.parametrize("mean", [-5, 0, 4])
@pytest.mark.parametrize("variance", [0.05, 1, 9])
@pytest.mark.parametrize(("time", "at_least"), [(0.02, False), (0.9, False), (1.0, True)])
def test_survival_moments_equal_their_integrals(mean, variance, time, at_least):
    latent = np.linspace(-30, 30, 60_001)
    times = stats.expon(scale=np.exp(latent))
    density = stats.norm.pdf(latent, mean, variance**0.5) * (times.sf(time) if at_least else times.pdf(time))
    total = integrate.trapezoid(density, latent)
    first = integrate.trapezoid(density * latent, latent) / total
    second = integrate.trapezoid(density * (latent - first) ** 2, latent) / total
    likelihood = Survival.of(np.array([time]), np.array([at_least]), 1.0, np.ones((1, 1)), np.ones(1), 1.0)
    moments = likelihood.tilted(np.full((1, 1), mean, float), np.full((1, 1), variance, float))
    assert np.ravel(moments) == pytest.approx([np.log(total), first, second], rel=0.07, abs=0.03)


def test_the_mean_time_is_the_integral_of_the_survival_curve():
    hazard, time = np.array([0.0, 2.0, 0.5, 0.1]), np.linspace(0, 4, 4001)
    survival = np.exp(-np.interp(time, range(5), np.append(0, hazard.cumsum())))
    assert mean_time(hazard, 4.0) == pytest.approx(integrate.trapezoid(survival, time), rel=1e-5)


def test_log_expected_improvement_equals_botorchs():
    z = np.concatenate([-np.geomspace(1e-3, 5e3, 60), np.geomspace(1e-3, 50, 30)])
    expected = np.log(0.3) + _log_ei_helper(torch.tensor(z)).numpy()
    np.testing.assert_allclose(log_expected_improvement(2 + 0.3 * z, np.full(90, 0.3), 2.0), expected, rtol=1e-7)


@pytest.mark.parametrize("power", [0, -1])
@pytest.mark.parametrize("better", [1, -1])
def test_a_warp_rises_and_can_be_undone_and_has_its_slope_also_beyond_the_shots(power, better):
    warp = Warp(5.0, 2.0).with_tail(np.array([-1, -0.9, 0, 3.0]), better, 0.02, power)
    values = np.linspace(-10.01, 25, 300)
    slope = (warp.latent(values + 1e-6) - warp.latent(values - 1e-6)) / 2e-6
    np.testing.assert_allclose(np.exp(warp.log_slope(values)), slope, rtol=1e-4)
    np.testing.assert_allclose(warp.outcome(warp.latent(values)), values, atol=1e-8)

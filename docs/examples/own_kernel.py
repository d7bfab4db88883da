"""A periodic GPyTorch kernel, in a campaign."""

from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.kernels import MaternKernel, PeriodicKernel, ScaleKernel
from gpytorch.mlls import ExactMarginalLogLikelihood

from controlbo import Campaign


def model(X, Y, Y_var):
    kernel = ScaleKernel(PeriodicKernel(active_dims=[0]) * MaternKernel(active_dims=[1]))
    gp = SingleTaskGP(X, Y, Y_var, covar_module=kernel)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(gp.likelihood, gp))
    return gp


if __name__ == "__main__":
    campaign = Campaign(
        parameters={"phase": (0, 1), "gain": (0, 1)}, outcomes={"y": "minimize"}, method={"model": model}
    )
    print(
        campaign.optimize(lambda s: min(s["phase"], 1 - s["phase"]) ** 2 + (s["gain"] - 0.4) ** 2, shots=8).parameters
    )

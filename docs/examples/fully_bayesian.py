"""BoTorch's fully Bayesian SAAS model, for few shots in many parameters. It needs `botorch[fully_bayesian]`."""

from botorch.acquisition.logei import qLogNoisyExpectedImprovement
from botorch.fit import fit_fully_bayesian_model_nuts
from botorch.models.fully_bayesian import SaasFullyBayesianSingleTaskGP

from controlbo import Campaign


def model(X, Y, Y_var):
    gp = SaasFullyBayesianSingleTaskGP(X, Y, Y_var)
    fit_fully_bayesian_model_nuts(gp, warmup_steps=128, num_samples=64, thinning=8, disable_progbar=True)
    return gp


def acquisition(model, X_baseline, X_pending):
    return qLogNoisyExpectedImprovement(model, X_baseline, X_pending=X_pending)


if __name__ == "__main__":
    campaign = Campaign(
        parameters={f"x{i}": (0, 1) for i in range(10)},
        outcomes={"y": "minimize"},
        method={"model": model, "acquisition": acquisition},
    )
    print(campaign.optimize(lambda s: (s["x0"] - 0.2) ** 2 + (s["x1"] - 0.7) ** 2, shots=14).parameters)
    print(campaign.importance())

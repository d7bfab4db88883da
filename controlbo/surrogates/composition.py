"""Fits the model of each outcome: with other datasets, a prior and its unknowns, and then the formulas."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from adapters.user_code import UserCode
from controlbo.results import DatasetTrust
from controlbo.surrogates import transfer
from controlbo.surrogates.composite import Composite
from controlbo.surrogates.forecasts import Prior
from controlbo.surrogates.gp.fitting import fit_gp
from controlbo.surrogates.gp.likelihoods import Normal
from controlbo.surrogates.gp.model import GP
from controlbo.surrogates.gp.specification import Specification
from controlbo.surrogates.options import FitOptions
from controlbo.surrogates.priors.calibration import Calibration, calibrate
from controlbo.surrogates.priors.physics import UserPrior
from controlbo.surrogates.priors.shape import with_prior_shape
from controlbo.surrogates.protocol import Surrogate
from controlbo.surrogates.training_data import Source, TrainingData

CONTEXT_FROM = 8  # shots
CONTEXT_EVIDENCE = 3.0  # the log of the Bayes factor by which a reading must show that a formula's context moves it

Trust = dict[str, dict[Source, DatasetTrust]]


def fit_outcomes(
    data: TrainingData,
    priors: Mapping[str, Prior],
    options: FitOptions,
    stored: Mapping[str, Any],
    tune: bool,
    patience: float,
    own_model: UserCode | None,
) -> tuple[dict[str, Surrogate], Trust, Calibration | None]:
    """Of each outcome that has shots or a prior, and of each formula whose readings do."""
    problem = data.space.problem
    options = options if tune else options.without("transfer")
    options = options.without("censoring") if own_model else options
    priors = {name: prior for name, prior in priors.items() if name in data.outcomes}
    without_contexts = replace(data, space=data.space.ignoring(problem.formula_contexts))
    names = [n for n, shots in data.outcomes.items() if n in priors or (len(shots) and n not in problem.computed)]
    goals = {*problem.goals, *problem.readings(problem.goals)}
    specifications = {}
    trust = Trust()

    def composed(name: str, prior: Prior | None) -> tuple[Specification, dict[Source, DatasetTrust]]:
        # A few safe shots must not disown measured violations. Only a goal can show them to be another machine's.
        foreign = {one for goal in goals for one, said in trust.get(goal, {}).items() if said["account"] != "same"}
        settled = [one for one in data.sources if name not in goals and not (one.simulated or one in foreign)]
        return transfer.compose(data if name in problem.computed else without_contexts, name, prior, options, settled)

    own = next(iter(priors.values()), None)
    unknowns = tuple(bool(one.drift) for one in own.model.unknowns.values()) if isinstance(own, UserPrior) else ()
    for name in sorted(names, key=lambda name: name not in goals):
        prior = priors.get(name)
        if prior and data.space.neighbourhood and not unknowns and prior.horizon is None and len(data.outcomes[name]):
            plain, trust[name] = composed(name, None)
            if isinstance(plain.likelihood, Normal):
                specifications[name] = with_prior_shape(plain, prior)
                continue
        specifications[name], trust[name] = composed(name, prior)
    calibration = None
    if unknowns:
        calibration = options.cache.call(calibrate, tuple((name, specifications[name]) for name in priors), unknowns)
        for name in priors:
            useful = name in calibration.useful or "trust" not in options
            specifications[name] = calibration.specifications[name] if useful else composed(name, None)[0]
    outcomes: dict[str, Surrogate] = {}
    for name, specification in specifications.items():
        if own_model:
            from controlbo.surrogates.botorch import fit_own_model

            outcomes[name] = options.cache.call(
                fit_own_model, replace(specification, space=data.space), name, own_model
            )
        else:
            outcomes[name] = _fitted(specification, data, stored.get(name), tune, patience)
    for name in data.outcomes:
        if (
            name not in outcomes
            and name in problem.computed
            and set(readings := problem.readings([name])) <= set(names)
        ):
            outcomes[name] = Composite.of(data, name, {reading: outcomes[reading] for reading in readings})
            trust[name] = trust[readings[0]] if readings else {}
    return {name: outcomes[name] for name in data.outcomes if name in outcomes}, trust, calibration


def _fitted(specification: Specification, data: TrainingData, stored: Any, tune: bool, patience: float) -> GP:
    """Without the formulas' contexts, unless the shots show that those move this outcome too."""
    gp = fit_gp(specification, stored, tune, patience)
    space = data.space
    shots = specification.shots
    contexts = shots.unit[:, np.isin(space.names, space.problem.formula_contexts)]
    if len(shots) < CONTEXT_FROM or not np.ptp(contexts, axis=0).any() or specification.hypotheses:
        return gp
    other = fit_gp(replace(specification, space=space), None, tune)
    assert gp.posterior
    assert other.posterior
    # The lengthscales of several contexts fit a little of anything.
    needed = CONTEXT_EVIDENCE + contexts.shape[1]
    alike = (gp.tuning and gp.tuning.tail) == (other.tuning and other.tuning.tail)
    return other if alike and other.posterior.log_evidence.max() > gp.posterior.log_evidence.max() + needed else gp

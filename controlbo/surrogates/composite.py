"""The model of a `formula` outcome: samples of its readings, carried through the formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import ndtri

from controlbo.space.coordinates import Space
from controlbo.surrogates.gp.kernel import Kernel
from controlbo.surrogates.gp.likelihoods import Likelihood
from controlbo.surrogates.gp.specification import Specification, of_outcome
from controlbo.surrogates.gp.violations import Violations, correction, overruled_violations
from controlbo.surrogates.mixture import NormalMixture
from controlbo.surrogates.options import FitOptions
from controlbo.surrogates.protocol import Surrogate
from controlbo.surrogates.training_data import TrainingData
from experiments_db.vocabulary.records import Array

SAMPLES = 64
BANDWIDTH = 0.1  # of the samples' spread: each stands for a narrow normal, so that chances are smooth in the setting
FAR = 1e6  # latent: no sample lies further out
UNDEFINED = 10.0  # latent: how bad a sample counts as, where the formula has no value


@cache
def _normals(stream: int) -> Array:
    """(SAMPLES, 1), evenly spread and the same for every setting."""
    return ndtri((np.random.default_rng(stream).permutation(SAMPLES) + 0.5) / SAMPLES)[:, None]


def _components(weight: Array) -> Array:
    """That of each sample. Readings with the same hypotheses get the same, so a sample is one whole machine."""
    return np.minimum(np.searchsorted(np.cumsum(weight), (np.arange(SAMPLES) + 0.5) / SAMPLES), len(weight) - 1)


def formula_value(space: Space, name: str, unit: Array, readings: Mapping[str, Array]) -> Array:
    inputs = dict(zip(space.names, space.from_unit(unit).T, strict=True))
    return np.asarray(space.problem.computed.value(name, {**inputs, **readings}))


@dataclass(frozen=True)
class Composite:
    """Its own shots set its scale, and keep their violations on record."""

    specification: Specification
    name: str
    readings: Mapping[str, Surrogate]
    violations: Sequence[Violations] = ()

    @property
    def likelihood(self) -> Likelihood:
        return self.specification.likelihood

    @property
    def lengthscales(self) -> Array:
        """Those of its first reading."""
        for reading in self.readings.values():
            return reading.lengthscales
        return Kernel.default(self.specification.space, self.specification.hyperpriors).lengths

    @property
    def noise(self) -> Array:
        """It has none of its own. That of its readings depends on the setting, and is in each prediction."""
        return np.zeros(1)

    @classmethod
    def of(cls, data: TrainingData, name: str, readings: Mapping[str, Surrogate]) -> "Composite":
        space = data.space
        shots = data.outcomes[name]
        constrained = space.problem.outcomes[name].constrained
        simulated = [index for index, source in enumerate(data.sources) if source.simulated]
        for reading, gp in readings.items():
            # A shot may have broken the constraint though it lacks a reading.
            unread = ~np.isin(shots.row, data.outcomes[reading].row) & ~np.isin(shots.source, simulated)
            shots = shots.take(np.isin(shots.row, gp.specification.shots.row) | (unread & constrained))
        overview = space.spread_over(32)
        typical = {key: gp.likelihood.outcome(gp.predict(overview).moments()[0]) for key, gp in readings.items()}
        hint = formula_value(space, name, overview, typical) + np.zeros(len(overview))
        hint = (
            np.quantile(hint[np.isfinite(hint)], [0.1, 0.3, 0.5, 0.7, 0.9]) if np.isfinite(hint).any() else np.ones(1)
        )
        specification = of_outcome(space, shots, name, None, FitOptions(frozenset({"censoring"})), hint)
        model = cls(specification, name, readings)
        if not readings:
            return model
        return replace(model, violations=overruled_violations(specification, model.likelihood, model.predict))

    def predict(self, unit: Array) -> NormalMixture:
        return self.from_readings(unit, {name: gp.predict(unit) for name, gp in self.readings.items()})

    def from_readings(self, unit: Array, mixtures: Mapping[str, NormalMixture]) -> NormalMixture:
        """A component per sample. The readings' noise gives its noise, and moves its mean where the formula bends."""
        latents = {}
        noise = {}
        for stream, name in enumerate(self.readings):
            mixture = mixtures[name]
            rows = _components(mixture.weight)
            latents[name] = mixture.mean[rows] + np.sqrt(mixture.variance[rows]) * _normals(2 * stream)
            noise[name] = np.sqrt(mixture.noise[rows]) * _normals(2 * stream + 1)
        clean = self._latent(unit, latents)
        # Mirrored noise cancels in a sum, so a linear formula gets no bias from the sampling.
        up, down = (
            self._latent(unit, {name: latents[name] + sign * noise[name] for name in latents}) for sign in (1, -1)
        )
        mean = clean.mean(axis=0)
        centres = (up + down).mean(axis=0) / 2 + (clean - mean) * np.sqrt(1 - BANDWIDTH**2)
        variance = np.broadcast_to(BANDWIDTH**2 * clean.var(axis=0) + 1e-18, clean.shape)
        scatter = np.broadcast_to(((up - down) ** 2).mean(axis=0) / 4 + 1e-18, clean.shape)
        shift, spread = correction(self.violations, self.specification.space.features(unit))
        return NormalMixture(centres + shift, variance + spread, scatter, np.full(SAMPLES, 1 / SAMPLES))

    def joint(self, unit: Array) -> tuple[Array, Array]:
        rng = np.random.default_rng(0)
        latents = {}
        for name, gp in self.readings.items():
            variances, directions = np.linalg.eigh(gp.joint(unit)[1])
            errors = rng.normal(size=(SAMPLES, len(unit))) @ (directions * np.sqrt(np.maximum(variances, 0))).T
            mixture = gp.predict(unit)
            latents[name] = mixture.mean[_components(mixture.weight)] + errors
        samples = self._latent(unit, latents)
        return samples.mean(axis=0), np.atleast_2d(np.cov(samples.T))

    def with_pending(self, unit: Array) -> "Composite":
        return replace(self, readings={name: gp.with_pending(unit) for name, gp in self.readings.items()})

    def why_undefined(self, unit: Array) -> str | None:
        """At one setting (1, inputs), if the formula has no value at what is expected of the readings."""
        space = self.specification.space
        typical = {name: gp.likelihood.outcome(gp.predict(unit).moments()[0]) for name, gp in self.readings.items()}
        values = dict(zip(space.names, space.from_unit(unit)[0], strict=True)) | {k: v[0] for k, v in typical.items()}
        computed = space.problem.computed
        return None if np.isfinite(computed.value(self.name, values)) else computed.why_undefined(self.name, values)

    def _latent(self, unit: Array, latents: Mapping[str, Array]) -> Array:
        """(SAMPLES, m)"""
        readings = {name: self.readings[name].likelihood.outcome(latent) for name, latent in latents.items()}
        values = formula_value(self.specification.space, self.name, unit, readings) + np.zeros((SAMPLES, len(unit)))
        return np.where(np.isfinite(values), np.clip(self.likelihood.latent(values), -FAR, FAR), self._undefined())

    def _undefined(self) -> float:
        """Gives the latent value of a sample at which the formula has none: a bad one, which breaks any constraint."""
        better = self.specification.better or 1
        if not (bounds := dict(self.specification.edges)):
            return -UNDEFINED * better
        side = int(better) if better in bounds else -int(better)
        return side * (min(side * float(self.likelihood.latent(bounds[side])), 0) - UNDEFINED)


def measured_parts(surrogate: Surrogate) -> list[Surrogate]:
    """Gives the surrogates of a formula's readings, or else the one itself."""
    return list(surrogate.readings.values()) if isinstance(surrogate, Composite) else [surrogate]

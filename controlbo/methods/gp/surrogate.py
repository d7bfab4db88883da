"""The model of one outcome: a prior mean, a likelihood, and a GP for what the prior misses."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from controlbo.methods.gp.hypotheses import Hypotheses
from controlbo.methods.gp.inference import Inference, Posterior, Process, with_fantasies
from controlbo.methods.gp.kernel import Kernel, Points
from controlbo.methods.gp.likelihoods import Likelihood, Normal
from controlbo.methods.gp.noise import Noise
from controlbo.methods.gp.observations import Observations, Reading
from controlbo.methods.gp.violations import Violations
from controlbo.methods.space import Space
from experiments_db.records import Array

EXACT_UP_TO = 1200  # shots; past this the model is sparse
INDUCING = 600
FIT_ON = 300  # shots that the hyperparameters are fitted on
JUDGE_ON = 48  # the latest shots, which weigh the hypotheses
DRAWN = 256
KEPT = 20


@dataclass(frozen=True)
class Belief:
    """A mixture of normals over the latent value at each of m points."""

    mean: Array  # (components, m)
    variance: Array
    noise: Array  # (components, 1), which a single shot adds
    weight: Array  # (components,)

    def average(self, values: Array) -> Array:
        return self.weight @ values

    def moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of the whole mixture."""
        mean = self.average(self.mean)
        return mean, np.sqrt(self.average(self.variance + (self.mean - mean) ** 2))


class Surrogate:
    def __init__(self, space: Space, shots: Observations, reading: Reading, drifts: bool) -> None:
        """The prior alone. `weigh_hypotheses` and `fit` then bring in the shots."""
        self._space, self._shots, self.reading = space, shots, reading
        self._points = Points(space.features(shots.unit), shots.order)
        self.hypotheses = Hypotheses.at_face_value(space)
        self.kernel = Kernel.default(space, drifts, reading.variance, reading.noise, reading.vague)
        self._posterior: Posterior | None = None
        self._tuned_at = 0  # shots
        self._violations: list[Violations] = []

    @property
    def scale(self) -> Likelihood:
        """Converts between latent values and outcomes."""
        return self.reading.scale

    def weigh_hypotheses(self, campaign_start: int, rng: np.random.Generator) -> None:
        """Finds out how far, and with what shift, the prior model can be trusted."""
        count = len(self._shots.order)
        # A machine may have been off all along, or since the campaign began, or since some recent shot.
        onsets = np.zeros(20)
        if self.kernel.drifts and count:
            onsets[8:17] = campaign_start
            onsets[17:] = rng.choice(self._shots.order[-JUDGE_ON:], 3)
        drawn = Hypotheses.drawn(self._space, DRAWN, onsets, rng)
        evidence = np.zeros(DRAWN)
        if count:
            process, likelihood = self._at_shots(drawn, np.arange(count)[-JUDGE_ON:])
            noise = Noise.even(min(count, JUDGE_ON)).variance(self.kernel.scalar("noise") * drawn.noise)
            evidence = Inference(self.kernel, process).condition(likelihood, noise, sweeps=5).log_evidence
        affordable = int(np.clip(KEPT * (100 / max(count, 1)) ** 1.5, 1, KEPT)) if count <= EXACT_UP_TO else 1
        self.hypotheses = drawn.thinned(evidence, affordable)

    def signature(self) -> bytes:
        """Equal for two fits without a prior model or drift only if they predict the same."""
        assert self._posterior
        parts = (
            self.kernel.logs,
            self._posterior.basis.points.features,
            self._posterior.weights,
            self._posterior.site_variance,
        )
        return b"".join(part.tobytes() for part in parts)

    def remembered(self) -> dict[str, Any]:
        return self.kernel.remembered() | {"tuned_at": self._tuned_at}

    def fit(
        self, memory: Mapping[str, Any] | None, rng: np.random.Generator, tune: bool = True, patience: float = 0.0
    ) -> None:
        """Conditions on the shots. The hyperparameters in `memory` stay until the shots have grown by `patience`."""
        count = len(self._shots.order)
        if not count:
            return
        noise = Noise.even(count)
        tuned_on = self._subset(FIT_ON, rng, best=0)
        last = (memory or {}).get("tuned_at", 0)
        if tune and last <= count < last * (1 + patience) and (kept := self.kernel.recalled(memory)):
            self.kernel, self._tuned_at = kept, last
        elif tune and count >= (3 if len(self.hypotheses.weight) == 1 else JUDGE_ON // 2):
            noise, self._tuned_at = self._tune(tuned_on, memory), count
        process, likelihood = self._at_shots(self.hypotheses, np.arange(count))
        inducing = self._subset(INDUCING, rng, best=INDUCING // 6) if count > EXACT_UP_TO else None
        inference = Inference(self.kernel, process, inducing)
        if len(noise.factor) < count:
            noise = Noise.even(count)
            if self.reading.robust and likelihood.exact.any():
                self._posterior = inference.condition(likelihood, noise.variance(self._noise), sweeps=6)
                noise = noise.revised(self._posterior, self._points, likelihood.exact, self.reading.sign)
        self._posterior = inference.condition(likelihood, noise.variance(self._noise), self._posterior)
        if isinstance(likelihood, Normal):
            found = (
                Violations.overruled(
                    self._points.features,
                    likelihood,
                    side,
                    float(likelihood.latent(bound)),
                    lambda rows: self.predict(self._shots.unit[rows]).moments()[0],
                )
                for side, bound in self.reading.edges
            )
            self._violations = list(filter(None, found))

    def expecting(self, unit: Array) -> "Surrogate":
        """Takes shots at `unit` as good as done, so that no other is spent on learning the same."""
        ahead = copy(self)
        if len(unit) and self._posterior is not None:
            ahead._posterior = with_fantasies(self._posterior, self._ahead(unit), self._noise)
        return ahead

    def predict(self, unit: Array) -> Belief:
        """The belief about the next shot at each of `unit`, which is (m, inputs)."""
        size = len(self.hypotheses.weight) * (self._posterior.weights.shape[1] if self._posterior else 1)
        block = max(64, 200_000 // size)  # keeps the work inside a cache
        parts = []
        for start in range(0, max(len(unit), 1), block):
            at = self._ahead(unit[start : start + block])
            parts.append(self._posterior.predict(at) if self._posterior else (at.mean, at.variance(self.kernel)))
        mean, variance = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
        if not np.isfinite(mean + variance).all():
            raise np.linalg.LinAlgError("the model's prediction is not finite")
        for violations in self._violations:
            shift, spread = violations.correction(self._space.features(unit))
            mean, variance = mean + shift, variance + spread
        return Belief(mean, variance, self._noise[:, None], self.hypotheses.weight)

    @property
    def _noise(self) -> Array:
        return self.kernel.scalar("noise") * self.hypotheses.noise

    def _process(self, hypotheses: Hypotheses, points: Points, mean: Array, doubt: Array) -> Process:
        variance = self.kernel.scalar("variance") * hypotheses.variance[:, None] + doubt
        return Process(points, mean, np.sqrt(variance))

    def _ahead(self, unit: Array) -> Process:
        points = Points(self._space.features(unit), np.full(len(unit), self._shots.now))
        mean, doubt, _ = self.reading.expectation(self.hypotheses, unit, points.order)
        return self._process(self.hypotheses, points, mean, doubt)

    def _at_shots(self, hypotheses: Hypotheses, rows: Array) -> tuple[Process, Likelihood]:
        mean, doubt, shares = self.reading.expectation(hypotheses, self._shots.unit[rows], self._shots.order[rows])
        return self._process(hypotheses, self._points.take(rows), mean, doubt), self.reading.likelihood(rows, shares)

    def _subset(self, size: int, rng: np.random.Generator, best: int) -> Array:
        """The latest shots, the `best` best ones, and a sample of the rest."""
        count = len(self._shots.order)
        rank = rng.random(count)
        rank[np.argsort(-self.reading.sign * self._shots.values)[:best]] = -1
        rank[-(size // 3) :] = -1
        return np.sort(np.argsort(rank)[:size])

    def _tune(self, rows: Array, memory: Mapping[str, Any] | None) -> Noise:
        """Fits the kernel under the likeliest hypothesis, in turns with the sites and the shots' own noise."""
        ones = np.ones_like(self.hypotheses.weight)
        self.hypotheses = replace(self.hypotheses, variance=ones, noise=ones)
        points = self._points.take(rows)
        mean, doubt, shares = self.reading.expectation(self.hypotheses.first(), self._shots.unit[rows], points.order)
        likelihood = self.reading.likelihood(rows, shares)
        cold, warm = self.kernel, self.kernel.recalled(memory)
        self.kernel = warm or cold
        noise, posterior = Noise.even(len(rows)), None
        cheap = len(rows) <= 100
        for turn in range(3):
            process = self._process(self.hypotheses.first(), points, mean, doubt)
            inference = Inference(self.kernel, process)
            posterior = inference.condition(likelihood, noise.variance(self.kernel.scalar("noise")), posterior)
            before = noise
            if self.reading.robust and (turn or warm):
                noise = noise.revised(posterior, points, likelihood.exact, self.reading.sign)
            settled = np.allclose(noise.variance(1e-2), before.variance(1e-2), rtol=0.5)
            if turn and ((settled and likelihood.exact.all()) or (warm and not cheap)):
                break
            data = (points, (posterior.site_mean - mean)[0], noise.factor, noise.extra + posterior.site_variance[0])
            starts = [self.kernel, cold] if cheap and warm and not turn else [self.kernel]
            fits = [start.fitted(*data, steps=30 if cheap or start is cold else 4) for start in starts]
            self.kernel = min(fits, key=lambda fit: fit[1])[0]
        return noise

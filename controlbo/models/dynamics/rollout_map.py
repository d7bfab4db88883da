"""The learned prior: a small network that stands for the rollouts at every setting. It needs no torch."""

import numpy as np
import safetensors.numpy

from controlbo.models.gp.likelihoods import mean_time
from controlbo.models.priors import Forecast
from experiments_db.vocabulary.records import Array, Artifact

FLOOR = 0.02  # added to a cumulative hazard before its log is taken
_BLOCK = 2048  # rows that fit a cache


class RolloutMap:
    def __init__(self, artifact: Artifact, horizon: float) -> None:
        self.horizon: float | None = horizon
        self.source: str | None = artifact.sha256
        self._inputs = artifact.details["inputs"]
        arrays = safetensors.numpy.load(artifact.weights)
        self._layers = [(arrays[f"weights.{i}"], arrays[f"biases.{i}"]) for i in range(len(arrays) // 2)]

    def forecast(self, unit: Array) -> Forecast:
        # Outside the bounds nothing was rolled out, so the edge stands for it.
        inputs = (4 * np.clip(unit[..., self._inputs], 0, 1) - 2).reshape(-1, len(self._inputs)).astype(np.float32)
        outputs = np.concatenate([self._apply(inputs[i : i + _BLOCK]) for i in range(0, len(inputs) or 1, _BLOCK)])
        outputs = outputs.reshape(*unit.shape[:-1], outputs.shape[1]).astype(float)
        hazard = np.exp(np.minimum(outputs[..., :-1], 8))
        return Forecast(lambda: mean_time(hazard, self.horizon or 1.0), hazard, np.maximum(outputs[..., -1], 0))

    def _apply(self, x: Array) -> Array:
        for layer, (weight, bias) in enumerate(self._layers):
            if layer:
                x *= 0.5
                x += x * np.tanh(x)  # SiLU
            x = x @ weight
            x += bias
        return x

"""The learned prior of an outcome: a small network that stands for the rollouts at every setting. It needs no torch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy

from controlbo.surrogates.forecasts import Forecast, TrackRecord
from controlbo.surrogates.priors.dynamics.recalibration import Recalibration
from experiments_db.vocabulary.records import Array, Artifact

FLOOR = 0.02  # added to a cumulative hazard before its log is taken
_BLOCK = 2048  # rows that fit a cache


def layers_of(maps: Artifact, index: int) -> list[tuple[Array, Array]]:
    arrays = safetensors.numpy.load(maps.weights)
    count = sum(name.startswith(f"{index}.weights.") for name in arrays)
    return [(arrays[f"{index}.weights.{layer}"], arrays[f"{index}.biases.{layer}"]) for layer in range(count)]


@dataclass(frozen=True, eq=False)
class RolloutMap:
    maps: Artifact
    index: int  # of its outcome among them
    horizon: float | None
    record: TrackRecord
    recalibration: Recalibration  # of a hazard

    @property
    def source(self) -> str | None:
        return self.maps.sha256

    @cached_property
    def _layers(self) -> list[tuple[Array, Array]]:
        return layers_of(self.maps, self.index)

    def forecast(self, unit: Array) -> Forecast:
        # Outside the bounds nothing was rolled out, so the edge stands for it.
        held, own = self.maps.details["inputs"], self.maps.details["maps"][self.index]
        inputs = 4 * np.clip(unit[..., held], 0, 1) - 2 if held else np.zeros((*unit.shape[:-1], 1))
        inputs = inputs.reshape(-1, inputs.shape[-1]).astype(np.float32)
        outputs = np.concatenate([self._apply(inputs[i : i + _BLOCK]) for i in range(0, len(inputs) or 1, _BLOCK)])
        outputs = own["scale"] * outputs.reshape(*unit.shape[:-1], outputs.shape[1]).astype(float)
        spread = self.recalibration.slope * np.maximum(outputs[..., -1], 0)
        if not self.horizon:
            return Forecast.of(own["centre"] + outputs[..., :-1], None, self.record.log, spread)
        return Forecast.of(
            self.recalibration.of(np.exp(np.clip(outputs[..., :-1], -50, 8))), self.horizon, spread=spread
        )

    def _apply(self, x: Array) -> Array:
        for layer, (weight, bias) in enumerate(self._layers):
            if layer:
                x *= 0.5
                x += x * np.tanh(x)  # SiLU
            x = x @ weight
            x += bias
        return x

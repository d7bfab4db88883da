"""Writes a waveform to EPICS arrays: as its points, or as samples at even times."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from adapters.live.channels import Channels
from adapters.live.readings import Unusable
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.tables import Settings
from experiments_db.vocabulary.waveforms import Points, sampled_points

ROUNDING = 1e-6  # of an array's largest number: a little more than a float of 32 bits loses


class WaveformArrays(Settings):
    write: str
    """An array of floats that takes the values."""
    times: str | None = None
    """Another array, for the times in seconds. The two then take the waveform's points."""
    step: float | None = Field(default=None, gt=0)
    """In place of `times`: the seconds between samples, which fill the array from time 0."""

    @model_validator(mode="after")
    def _points_or_samples(self) -> Self:
        if (self.times is None) == (self.step is None):
            raise ValueError("give either times, to write the points, or step, to write samples")
        return self

    def encoded(self, points: Points, channels: Channels) -> dict[str, Array]:
        """What to write to each array. Raises if one of them could not take it."""
        times, values = np.array(points).T
        arrays = {self.write: values} | ({self.times: times} if self.times else {})
        for name in arrays:
            channels.require_writable(name)
            target = channels.read(name)
            if target.type not in ("FLOAT", "DOUBLE"):
                raise Unusable(f"{target.name} holds {target.type}, and a waveform needs FLOAT or DOUBLE")
            if self.step and (last := self.step * (target.capacity - 1)) < times[-1] * (1 - ROUNDING):
                raise Unusable(f"{target.name} ends at {last:g} s, before the waveform's last point at {times[-1]:g} s")
            if self.step:
                arrays[name] = sampled_points(points, self.step * np.arange(target.capacity))
            elif len(points) > target.capacity:
                raise Unusable(f"{target.name} holds {target.capacity} numbers, too few for {len(points)} points")
        return arrays


def require_arrays(channels: Channels, arrays: Mapping[str, Array]) -> None:
    """That each reads back as it was written. What an earlier, longer one left behind would be played too."""
    for name, wanted in arrays.items():
        reading = channels.read(name).working()
        held = np.array(reading.data, float)
        if len(held) != len(wanted) or not (np.abs(held - wanted) <= ROUNDING * np.abs(wanted).max()).all():
            raise Unusable(f"{reading.name} does not read back as the {len(wanted)} numbers that were written to it")

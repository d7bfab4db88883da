"""One parameter's setpoint and readback: where it is, what it can take, and whether it has arrived."""

import math
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from adapters.live.channels import Channels
from adapters.live.epics_table import SetpointKeys
from adapters.live.epics_values import INTEGER_RANGES, decode, encode
from adapters.live.readings import Reading, Unusable
from experiments_db.vocabulary.inputs import Parameter
from experiments_db.vocabulary.tables import as_number

DEFAULT_TOLERANCE = 1e-3  # of a parameter's range, or of its value on a log scale
ROUNDING = 1e-6  # relative: a little more than a float of 32 bits loses


def is_value_field(pv: str) -> bool:
    """Whether a process variable is its record's VAL, and not another field such as HOPR."""
    return pv.partition(".")[2].partition("{")[0] in ("", "VAL")


def clamped(channels: Channels, pv: str, value: float) -> float:
    """Gives what the record's drive limits would make of a value."""
    low = channels.number(pv, "DRVL")
    high = channels.number(pv, "DRVH")
    return min(max(value, low), high) if high > low and is_value_field(pv) else value


class Setpoint:
    def __init__(self, channels: Channels, name: str, keys: SetpointKeys, parameter: Parameter) -> None:
        self.name = name
        self.pv = keys.write
        self.parameter = parameter
        self._channels = channels
        self._readback = keys.readback if keys.readback != keys.write else None
        self._tolerance = keys.tolerance

    @property
    def ramps(self) -> bool:
        """Whether the record limits its output's rate of change."""
        return is_value_field(self.pv) and bool(self._channels.number(self.pv, "OROC"))

    def position(self) -> Any:
        """Gives the value that the record puts out, else that of the readback, or None if neither has one yet."""
        reading = self._channels.read(self.pv).working()
        if not (reading.undefined and reading.invalid and is_value_field(self.pv)):
            return self._decoded(self._output(reading))
        if self._readback and not (readback := self._channels.read(self._readback).working()).undefined:
            return self._decoded(readback)
        return None

    def held(self) -> Any:
        """Gives the value in the record, whatever its alarm."""
        return self._decoded(self._channels.read(self.pv))

    def encoded(self, wanted: Any) -> float | str:
        """Gives what to write. Raises if the record would make another value of it."""
        target = self._channels.read(self.pv)
        value = encode(wanted, target, self.parameter)
        if target.type != "ENUM" and not self._near(value, wanted):
            raise Unusable(f"{target.name} takes whole numbers, and not {wanted!r}. Give {self.name} a whole `step`")
        if not isinstance(value, str) and (limit := clamped(self._channels, self.pv, value)) != value:
            if not self._near(limit, wanted):
                raise Unusable(
                    f"{self.name} = {wanted!r} is past the drive limit of {target.name}, whose "
                    f"{'DRVH' if limit < value else 'DRVL'} is {limit:g}. Narrow the bounds of {self.name}"
                )
            return limit
        return value

    def stops(self, values: list[float]) -> list[float]:
        """Gives the values near these at which both the parameter and the record can stay."""
        target = self._channels.read(self.pv)
        kind = self._channels.field(self.pv, "RTYP")
        low = self.parameter.bounds[0]
        if self.parameter.choices:
            values = self.parameter.choices
        elif step := self.parameter.step:
            values = [self.parameter.spelled(low + step * round((value - low) / step)) for value in values]
        elif target.type in ("ENUM", *INTEGER_RANGES) or (kind and kind.text == "int64out"):
            values = [round(value) for value in values]
        usable = []
        for value in values:
            with suppress(Unusable):
                encode(value, target, self.parameter)
                usable.append(value)
        return usable

    def require_steady(self) -> None:
        """Raises while the output has not reached the value in the record."""
        reading = self._channels.read(self.pv)
        output = self._output(reading)
        if output is not reading and not math.isclose(output.value, reading.value, rel_tol=1e-12):
            raise Unusable(f"{reading.name} still ramps to {reading.value!r}: its OVAL reads back {output.value!r}")

    def require_at(self, wanted: Any) -> None:
        """Raises unless it has arrived. A write that never reached the hardware reports success all the same."""
        reading = self._channels.read(self.pv).working()  # a write to a field such as HOPR need not process it
        self.require_steady()
        if self._readback:
            reading = self._channels.read(self._readback).valid()
        if not self._near(actual := decode(reading, self.parameter), wanted):
            raise Unusable(f"{self.name} was set to {wanted!r}, but reads back {actual!r}")

    def require_held(self, wanted: Any) -> None:
        """Raises unless the record still holds the value that was written."""
        if not self._near(held := decode(self._channels.read(self.pv), self.parameter), wanted):
            raise Unusable(f"{self.name} was set to {wanted!r}, and something else has moved it to {held!r}")

    def altered(self, wanted: Any) -> float | None:
        """Gives the value in the record if it was rounded or clamped, though by less than the tolerance."""
        if not self.parameter.numeric:
            return None
        held = as_number(decode(self._channels.read(self.pv), self.parameter))
        return held if self._near(held, wanted) and not math.isclose(held, wanted, rel_tol=ROUNDING) else None

    def _output(self, reading: Reading) -> Reading:
        """An `ao` puts out OVAL, which lags VAL on a ramp, and until the next scan if a write does not process it."""
        lags = self.ramps or (is_value_field(self.pv) and self._channels.number(self.pv, "SCAN"))
        return (self._channels.field(self.pv, "OVAL") if lags else None) or reading

    def _decoded(self, reading: Reading) -> Any:
        value = decode(reading, self.parameter)
        if self.parameter.numeric and not math.isfinite(value := as_number(value)):
            raise Unusable(f"{reading.name} reads {reading.value!r}, which is no finite number")
        if reading.type == "FLOAT" and isinstance(value, float):
            # A float of 32 bits stands for the choice that gives it, or else the shortest number: 0.1, not 0.100000001.
            choices = self.parameter.choices if self.parameter.numeric else None
            alike = (choice for choice in choices or () if np.float32(choice) == np.float32(value))
            value = next(alike, float(str(np.float32(value))))
        return self.parameter.spelled(value)

    def _near(self, actual: Any, wanted: Any) -> bool:
        parameter = self.parameter
        tolerance = self._tolerance
        if not parameter.numeric:
            return bool(wanted in (parameter.choice(actual), actual))
        if tolerance is None:
            low, high = parameter.bounds
            tolerance = DEFAULT_TOLERANCE * (abs(wanted) if parameter.log else high - low)
            gaps = [high - low for low, high in pairwise(sorted(parameter.choices or ()))]
            tolerance = min([tolerance, *(gap / 2 for gap in gaps)])  # another choice never passes for this one
        return bool(abs(as_number(actual) - wanted) <= tolerance)

"""Finds the devices that the [adapter] table names, and reads them outside of any plan."""

import asyncio
import inspect
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from adapters.user_code import describe
from experiments_db.vocabulary.errors import InputError, listing, nearest

PATIENCE = 30  # s, for the answer of an asynchronous device. Others have timeouts of their own


@dataclass(frozen=True)
class Source:
    """One value among the readings of a device."""

    device: Any
    key: str


class Devices:
    def __init__(self, devices: object, loop: asyncio.AbstractEventLoop) -> None:
        if not isinstance(devices, Mapping):
            raise InputError(f"[adapter] devices must be a dict of devices, and is {devices!r:.200}.")
        self._devices: Mapping[str, Any] = devices
        self._loop = loop

    def named(self, name: str, *methods: str) -> Any:
        """Gives a device that can be read, and has these methods too."""
        if name not in self._devices:
            raise InputError(f"[adapter]: there is no device {name!r}. {nearest(name, map(str, self._devices))}")
        for method in ("read", "describe", *methods):
            if not callable(getattr(self._devices[name], method, None)):
                raise InputError(f"[adapter]: the device {name} has no method {method}().")
        return self._devices[name]

    def source(self, name: str) -> Source:
        """Gives the main value of the device of this name, or else the value with this data key."""
        if name in self._devices:
            device = self.named(name)
            source = Source(device, self._main_key(device))
        else:
            source = Source(self._owner(name), name)
        shape = self._described(source.device)[source.key].get("shape") or ()
        if math.prod(length or 0 for length in shape) != 1:
            raise InputError(f"[adapter]: {name} is an array. Name a single value, such as a statistic of it.")
        return source

    def distinct(self, devices: Iterable[Any]) -> list[Any]:
        """Leaves out each device whose readings are among another's, since an event takes a data key once."""
        keys = {device: self._described(device).keys() for device in devices}
        kept: list[Any] = []
        for device in sorted(keys, key=lambda device: -len(keys[device])):
            other = next((other for other in kept if keys[device] & keys[other]), None)
            if other is None:
                kept.append(device)
            elif _root(other) is not _root(device) or not keys[device] <= keys[other]:
                shared = min(keys[device] & keys[other])
                raise InputError(f"[adapter]: two devices have the data key {shared}. Give them different names.")
        return kept

    def value(self, source: Source) -> Any:
        """Reads a value without triggering its device."""
        return plain(self._answer(source.device.read())[source.key]["value"])

    def commanded(self, source: Source) -> Any:
        """Gives the value that a device was last sent to, or its readback if it keeps none."""
        device = source.device
        if hasattr(device, "locate"):
            return plain(self._answer(device.locate())["setpoint"])
        if hasattr(device, "get_setpoint"):  # an EpicsSignal
            return plain(device.get_setpoint())
        for name in ("user_setpoint", "setpoint"):  # of an EpicsMotor, and of other positioners
            if get := getattr(getattr(device, name, None), "get", None):
                return plain(get())
        return self.value(source)

    def check(self, device: Any, value: Any) -> None:
        """Raises if the device would refuse a value, as a motor does past its soft limits."""
        if hasattr(device, "check_value"):
            self._answer(device.check_value(value))

    def _main_key(self, device: Any) -> str:
        keys = list(self._described(device))
        hinted = [key for key in getattr(device, "hints", {}).get("fields", ()) if key in keys]
        for candidates in ([key for key in keys if key == device.name], keys, hinted):
            if len(candidates) == 1:
                return candidates[0]
        raise InputError(
            f"[adapter]: the device {device.name} has no one main value. Its data keys are {listing(keys)}. "
            "Name one of them, or make just one of its components hinted."
        )

    def _owner(self, key: str) -> Any:
        """Finds the device with a data key. Most keys start with their device's name, so those are asked first."""
        known = list(map(str, self._devices))
        devices = [device for device in self._devices.values() if hasattr(device, "describe")]
        for device in sorted(devices, key=lambda device: not key.startswith(device.name)):
            with suppress(InputError):  # a device that is not needed may be switched off
                keys = self._described(device)
                if key in keys:
                    return device
                known += keys
        raise InputError(f"[adapter]: no device that answers has the name or data key {key!r}. {nearest(key, known)}")

    def _described(self, device: Any) -> Mapping[str, Any]:
        try:
            return self._answer(device.describe())
        except Exception as error:
            raise InputError(f"[adapter]: the device {device.name} does not answer: {describe(error)}") from error

    def _answer(self, reply: Any) -> Any:
        if not inspect.isawaitable(reply):
            return reply
        return asyncio.run_coroutine_threadsafe(asyncio.wait_for(reply, PATIENCE), self._loop).result()


def plain(value: Any) -> Any:
    """Gives NumPy's single values as Python's."""
    return value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value


def _root(device: Any) -> Any:
    parent = getattr(device, "parent", None)
    return device if parent is None else _root(parent)

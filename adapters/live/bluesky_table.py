"""The keys of the [adapter] table for Bluesky."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from adapters.user_code import Reference
from experiments_db.vocabulary.tables import Settings


class BlueskyTable(Settings):
    """Devices of ophyd, driven through a RunEngine. It needs the extra `bluesky`."""

    kind: Literal["bluesky"] = "bluesky"
    devices: Reference
    """`"module:name"` of a dict of devices, from beside the campaign file or installed. The other keys use the dict's
    names.
    """
    run_engine: Reference | None = None
    """`"module:name"` of your RunEngine, whose subscriptions, metadata, preprocessors and suspenders then apply.
    Without it, no documents are kept.
    """
    setpoints: dict[str, str] = {}
    """A device for each parameter. Its readback is the measured value, unless the parameter has `choices`. It stays
    where it is while a parameter with a `when` is absent.
    """
    tolerance: dict[str, NonNegativeFloat] = {}
    """By parameter, how far its readback may be from its setpoint after a move. Without one, the device's own word
    counts, or 1% of the range where a limit ties it to others.
    """
    outcomes: dict[str, str] = {}
    """For each outcome, a device or a data key of one. These devices are triggered."""
    detectors: list[str] = []
    """Further devices to trigger and record, such as a camera."""
    context: dict[str, str] = {}
    """A device or a data key for each context. It is read before the proposal, and not triggered."""
    measured: dict[str, str] = {}
    """By input, a device or a data key that gives what it really was."""
    at_least: dict[str, str] = {}
    """By outcome, a device or a data key that is true when the reading is a lower bound."""
    reads: int = Field(default=1, ge=1)
    """How often a shot triggers and reads. Several give the mean and its `sem`. A reading that breaks a critical
    constraint is the last, and is the value.
    """
    dwell: float = Field(default=0, ge=0, allow_inf_nan=False)
    """Seconds between the last move and the first read."""
    timeout: float = Field(default=600, gt=0, allow_inf_nan=False)
    """Seconds for a whole shot, or for one step of a move."""
    way_back: Literal["with_suspenders", "without_suspenders"] | None = None
    """Whether the devices go back from a violation if a suspender has tripped since the shot: `"without_suspenders"`
    does, on a plain RunEngine, and `"with_suspenders"` does not. It is required if there are suspenders and a critical
    constraint.
    """

"""The keys of the [adapter] table for Bluesky."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from adapters.user_code import Reference
from experiments_db.vocabulary.tables import Settings


class BlueskyTable(Settings):
    """`setpoints` and `detectors` name devices. The other tables name a device, or a data key of one."""

    kind: Literal["bluesky"] = "bluesky"
    devices: Reference  # a dict of ophyd devices
    run_engine: Reference | None = None
    setpoints: dict[str, str] = {}
    tolerance: dict[str, NonNegativeFloat] = {}  # by parameter: how far its readback may be from its setpoint
    outcomes: dict[str, str] = {}
    detectors: list[str] = []  # triggered and recorded too
    context: dict[str, str] = {}
    measured: dict[str, str] = {}
    at_least: dict[str, str] = {}
    reads: int = Field(default=1, ge=1)
    dwell: float = Field(default=0, ge=0, allow_inf_nan=False)  # s, between the last move and the first read
    timeout: float = Field(default=600, gt=0, allow_inf_nan=False)  # s, for a whole shot or step
    way_back: Literal["with_suspenders", "without_suspenders"] | None = None  # after a violation

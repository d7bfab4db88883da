"""The records that pass between the store, the adapters and the methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from experiments_db.vocabulary.notebooks import setting_table

Array = NDArray[Any]
State = Literal["proposed", "running", "completed", "failed", "stopped", "abandoned"]
Origin = Literal["measured", "simulated"]
Chooser = Literal["search", "working point", "person"]  # what gave a trial its setting

OPEN: tuple[State, ...] = ("proposed", "running")
ENDED: tuple[State, ...] = ("completed", "failed", "stopped")
FIRED: tuple[State, ...] = ("running", *ENDED)  # or may have been; `Trial.fired` has the last word
NOT_FIRED = "not fired"  # starts the reason of a failed trial that the machine is known not to have taken


def means_not_fired(reason: object) -> bool:
    return isinstance(reason, str) and reason.lstrip().casefold().startswith(NOT_FIRED)


@dataclass(frozen=True)
class Trace:
    """One signal in one shot."""

    time: Array
    """(samples,) in seconds, rising."""
    values: Array
    """(samples,), or (samples, channels) for a profile. NaN marks a gap."""

    def until(self, time: float) -> "Trace":
        return Trace(self.time[self.time <= time], self.values[self.time <= time])

    def same_as(self, other: "Trace") -> bool:
        numeric = "O" not in (self.values.dtype.kind, other.values.dtype.kind)
        same_times = self.time.shape == other.time.shape and np.allclose(self.time, other.time, 1e-12, 0)
        return bool(same_times and np.array_equal(self.values, other.values, equal_nan=numeric))


@dataclass(frozen=True)
class Result:
    """What a shot gave: outcomes, or the reason why there are none."""

    outcomes: Mapping[str, Any] = field(default_factory=dict)  # the known error of `y` is among them, as `y.sem`
    measured: Mapping[str, Any] = field(default_factory=dict)
    at_least: Sequence[str] = ()
    traces: Mapping[str, Trace] = field(default_factory=dict)
    failed: str | None = None
    fired: Mapping[str, Any] = field(default_factory=dict)  # parameters that a person commanded instead
    machine: int | None = None  # the machine's own number for the shot
    key: str | None = None  # a label such as JD-001
    note: str | None = None
    when: datetime | None = None  # UTC: when a shot of the past was fired
    derived: Sequence[str] = ()  # the outcomes that were worked out from the traces, and stand in for them


class Intervention(TypedDict):
    """A change to a shot under way: new values of some `parameters`, or the reason to `stop`."""

    time: float
    """In seconds, on the shot's clock."""
    taken: bool | None
    """Whether the machine took it. It is None while that is unknown."""
    parameters: NotRequired[dict[str, Any]]
    waveforms: NotRequired[dict[str, list[list[float]]]]
    """The points that the new parameters give."""
    stop: NotRequired[str]
    horizon: NotRequired[float]
    """In seconds. Traces that reach it show that a stop was not taken."""


def replanned(
    interventions: Sequence[Intervention], part: Literal["parameters", "waveforms"] = "parameters"
) -> dict[str, Any]:
    """Gives the new values that the machine took, or may have."""
    taken = (one.get(part, {}) for one in interventions if one["taken"] is not False)
    return {name: value for plan in taken for name, value in plan.items()}


@dataclass(frozen=True)
class Trial:
    """One proposed shot, and what became of it, as amended. Editing it changes nothing in the campaign."""

    id: int
    """Its number, which says when it was proposed."""
    parameters: dict[str, Any]
    """The commanded setting."""
    context: dict[str, Any]
    """The context that it was proposed for."""
    wanted: list[str]
    """The outcomes that the shot must give."""
    prediction: dict[str, Any]
    """A `Prediction` of what the model expected."""
    state: State = "proposed"
    """"proposed", "running", "completed", "failed", "stopped" or "abandoned"."""
    outcomes: dict[str, Any] = field(default_factory=dict)
    """Its result."""
    measured: dict[str, Any] = field(default_factory=dict)
    """What inputs really were."""
    at_least: list[str] = field(default_factory=list)
    """The outcomes that are lower bounds."""
    reason: str | None = None
    """Why it failed, was stopped or was abandoned."""
    _driven: bool = field(default=False, repr=False)  # proposed by `run`, so no person may have fired it
    proposed: dict[str, Any] | None = None
    """The proposal, where a person or a replan has fired other `parameters`."""
    machine: int | None = None
    """The machine's own number for the shot."""
    key: str | None = None
    """A label such as JD-001."""
    note: str | None = None
    """A person's note."""
    waveforms: dict[str, list[list[float]]] = field(default_factory=dict)
    """By name, the points as [seconds, value]."""
    sem: dict[str, float] = field(default_factory=dict)
    """The known standard errors of outcomes."""
    interventions: list[Intervention] = field(default_factory=list)
    """The replans and stops while it ran."""
    # UTC: when it was fired, or else told. Its number says only when it was proposed.
    when: datetime | None = field(default=None, repr=False, compare=False)
    """When it was fired, or else told, in UTC."""
    _chooser: Chooser = field(default="search", repr=False)
    _backdated: bool = field(default=False, repr=False)  # added by a person, as a shot of the past
    _first_waveforms: dict[str, list[list[float]]] = field(default_factory=dict, repr=False, compare=False)

    @property
    def fired(self) -> bool:
        """Whether the machine took this shot, or may have."""
        return self.state in FIRED and not (self.state == "failed" and means_not_fired(self.reason))

    def after(self, interventions: list[Intervention]) -> "Trial":
        """Gives the proposal as these interventions leave it."""
        proposed, first = self.proposed or self.parameters, self._first_waveforms or self.waveforms
        changes = replanned(interventions)
        return replace(
            self,
            parameters=proposed | changes,
            proposed=proposed if changes else None,
            waveforms=replanned(interventions, "waveforms") or first,
            interventions=interventions,
            _first_waveforms=first,
        )

    @property
    def in_doubt(self) -> dict[str, Any]:
        """The values of a new plan that the machine may never have taken, as they were before it."""
        doubts = [one for one in self.interventions if one["taken"] is None and "parameters" in one]
        sure = (self.proposed or self.parameters) | replanned([one for one in self.interventions if one["taken"]])
        return {name: sure.get(name) for one in doubts for name in one["parameters"]}

    def _repr_html_(self) -> str:
        results = {
            name: f"\u2265 {value:g}" if name in self.at_least else value for name, value in self.outcomes.items()
        }
        labels = {name: text for name in ("reason", "key", "note") if (text := getattr(self, name))}
        values = labels | self.parameters | self.context | results
        return setting_table(f"Trial {self.id}, {self.state}", values, {} if self.proposed else self.prediction)

    def to_json(self) -> dict[str, Any]:
        """Gives what `ask --json` prints."""
        keys = ["id", "parameters", "context", "wanted", "prediction", *["waveforms"] * bool(self.waveforms)]
        return {key: getattr(self, key) for key in keys}


def whole(trial: Trial) -> dict[str, Any]:
    """A trial with its result, as `tell --json` prints it. What few trials have is there only where it applies."""
    unused = [key for key in ("proposed", "machine", "key", "note") if getattr(trial, key) is None]
    unused += ["when", *(key for key in ("sem", "interventions") if not getattr(trial, key))]
    return {key: value for key, value in vars(trial).items() if not key.startswith("_") and key not in unused}


def in_order_of_time(trials: Sequence[Trial]) -> list[Trial]:
    """The trials as they happened. Those that are still proposed come last."""
    return sorted(trials, key=lambda trial: (trial.when is None, trial.when or 0, trial.id))


@dataclass(frozen=True)
class Move:
    """One step of the machine to a setting without a shot, or a setting that it was found at."""

    parameters: dict[str, Any]
    place: str  # in words
    arrived: bool  # else it was begun, and the machine may be anywhere on the way
    completed: bool  # whether some move has reached its destination since the last shot
    when: datetime | None = None  # UTC, once it is stored


@dataclass(frozen=True)
class Batch:
    """Some recorded shots of one file, as the file has them."""

    numbers: Sequence[int] | None  # None where the file does not number its shots
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()  # per shot, a cell per header; None is an empty cell
    traces: Sequence[Mapping[str, Trace]] = ()  # per shot
    backwards: bool = False  # whether samples had to be put in order of time


@dataclass(frozen=True)
class Artifact:
    """Trained weights, with what is needed to use and to trust them."""

    weights: bytes  # safetensors
    details: dict[str, Any]
    sha256: str = ""

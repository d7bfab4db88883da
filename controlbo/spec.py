"""The tables of a campaign file, beside those that declare the problem and the adapter."""

from functools import cached_property
from typing import Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from adapters.evolution.actions import BINS
from adapters.evolution.episodes import BEST
from adapters.live.manual import ManualSettings
from adapters.live.python import PythonSettings
from adapters.protocols import SimulatorSettings
from adapters.settings import AdapterSettings
from adapters.user_code import Reference
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.outcomes import SECONDS
from experiments_db.vocabulary.problem import RESERVED, Problem
from experiments_db.vocabulary.tables import Settings, as_number

Aim = Literal["every_shot", "find_best", "hold", "map"]
# The parts of the model that can be left out.
Part = Literal[
    "traces", "censoring", "trust", "drift", "hardware", "failures", "robustness", "warping", "transfer", "pessimism"
]
MAX_INPUTS = 200
MAX_UNKNOWNS = 64
DYNAMICS_ARTIFACT = "dynamics"
POLICY_ARTIFACT = "policy"


class Dynamics(Settings):
    """What `train` learns from, and how."""

    train_on: list[str] | None = None  # default: every imported dataset with traces
    states: list[str] = Field(min_length=1)
    actuators: list[str] = Field(min_length=1)
    reference: list[int | str] | None = Field(default=None, min_length=1)  # 4001, or "dataset:4001"
    step: float | None = Field(default=None, gt=0)  # on the clock in the file, and in seconds here
    lead: float | None = Field(default=None, ge=0)  # likewise
    members: int = Field(default=3, ge=1, le=16)
    width: int = Field(default=64, ge=4, le=1024)
    effort: float = Field(default=1.0, gt=0, le=100)  # scales the length of training
    device: Literal["cpu", "cuda"] = "cpu"

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if twice := [name for name in self.signals if self.signals.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} is listed twice among the states and actuators")
        return self

    @property
    def signals(self) -> list[str]:
        return self.states + self.actuators


class Live(Settings):
    """What `run` does while a shot streams."""

    every: float = Field(gt=0)  # on the clock in the file, and in seconds here
    replan: bool = False
    stop_if: str | None = Field(default=None, min_length=1)  # a filter on the forecast


class PolicySettings(Settings):
    """What Q-Mamba's `train` learns from, and how. The evolution adapter brings its own states and actions."""

    train_on: list[str] | None = None  # default: every imported dataset with traces
    states: list[str] | None = Field(default=None, min_length=1)
    actions: dict[str, Variable] | None = Field(default=None, min_length=1)
    epochs: int = Field(default=24, ge=1, le=100_000)
    threads: int = Field(default=1, ge=1, le=256)
    device: Literal["cpu", "cuda"] = "cpu"
    loss: Literal["advantage", "paper", "cloning"] = "advantage"
    conservatism: float = Field(default=1.0, ge=0, le=1e6)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        signals = [*(self.states or ()), *(self.actions or ()), BEST]
        if twice := [name for name in signals if signals.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} is twice among the states, the actions and the signal {BEST!r}")
        for name, action in (self.actions or {}).items():
            if len(action.choices or ()) > BINS:
                raise ValueError(f"the action {name!r} may have at most {BINS} choices")
        return self


class UnknownConstant(Variable):
    drift: bool | None = None  # it may wander from shot to shot


class MethodSettings(Settings):
    kind: Reference = "gp"
    aim: Aim | None = None
    warm_start: list[str] | None = None
    candidates: Reference | None = None  # a table of the only settings that may be proposed
    repeats: bool | None = None  # by default allowed
    without: list[Part] = []
    model: Reference | None = None
    acquisition: Reference | None = None
    prior: Reference | None = None
    unknowns: dict[str, UnknownConstant] | None = Field(
        default=None, max_length=MAX_UNKNOWNS
    )  # constants of the `prior`
    dynamics: Dynamics | None = None
    live: Live | None = None
    policy: PolicySettings = PolicySettings()
    confidence: float | Literal["theory"] = 2.0  # BILBO's bounds, in standard deviations

    @field_validator("candidates", "model", "acquisition")
    @classmethod
    def _not_empty(cls, reference: str | None) -> str | None:
        if reference == "":
            raise ValueError("it cannot be empty")
        return reference

    @field_validator("confidence", mode="before")
    @classmethod
    def _usable_confidence(cls, value: object) -> object:
        if value != "theory" and not (type(value) in (int, float) and 0 < as_number(value) <= 100):
            raise ValueError(f'give a number above 0 and at most 100, or "theory", and not {value!r:.60}')
        return value

    @property
    def allows_repeats(self) -> bool:
        return self.repeats is not False

    @property
    def signals(self) -> list[str]:
        """Those that the dynamics model takes."""
        return self.dynamics.signals if self.dynamics else []


class Config(Problem):
    """A whole campaign file."""

    name: str = Field(min_length=1)
    database: str = Field(repr=False, exclude=True)  # it may hold a password
    seed: int = Field(default=0, ge=0, lt=2**63)
    way_back: bool | None = None  # False lets a run keep a critical constraint with an adapter that cannot move
    method: MethodSettings = MethodSettings()
    adapter: AdapterSettings = ManualSettings()

    @field_validator("method")
    @classmethod
    def _times_in_seconds(cls, method: MethodSettings, info: ValidationInfo) -> MethodSettings:
        for name, table in (("dynamics", method.dynamics), ("live", method.live)):
            if table:
                given = table.model_dump(include={"step", "lead", "every"}, exclude_none=True)
                times = {key: time / SECONDS[info.data.get("clock", "s")] for key, time in given.items()}
                method = method.model_copy(update={name: table.model_copy(update=times)})
        return method

    @model_validator(mode="after")
    def _usable_live(self) -> Self:
        if self.method.live and not self.method.dynamics:
            raise ValueError("[method.live] forecasts with a model of the shot, so it needs [method.dynamics]")
        if self.method.live and self.method.live.replan and not self.curves:
            raise ValueError("[method.live] replan: only a waveform has a future, and there are no [waveforms]")
        return self

    @model_validator(mode="after")
    def _usable_unknowns(self) -> Self:
        for name, unknown in (self.method.unknowns or {}).items():
            if not self.method.prior:
                raise ValueError("[method.unknowns] are constants of a prior, and [method] names none")
            if name in self.names or name in RESERVED:
                raise ValueError(f"[method.unknowns]: the name {name!r} is declared twice, or reserved")
            if unknown.choices is not None:
                raise ValueError(f"[method.unknowns] {name}: give low and high, and not choices")
        return self

    @cached_property
    def judged(self) -> list[str]:
        """The goals and the constraints. A map learns the other outcomes too."""
        judged = [name for name, outcome in self.outcomes.items() if name in self.goals or outcome.constrained]
        return (
            list(dict.fromkeys([*judged, *self.outcomes])) if self.method.aim == "map" and not self.bilevel else judged
        )

    @property
    def simulated(self) -> bool:
        return isinstance(self.adapter, SimulatorSettings)

    def require_simulator(self) -> None:
        """A run may be repeated, and its shots are not recorded, so it must never reach a real machine."""
        if not self.repeatable:
            own = "If yours is one, give it `simulated = true` under [adapter]. " * (self.adapter.kind == "python")
            raise InputError(
                f"`simulate` takes only a built-in simulator, such as tokamak, or a Python plant that declares itself "
                f"simulated, and the adapter is {self.adapter.kind}. {own}"
                "Use `run` to drive a machine, or `replay` to compare methods on recorded shots."
            )

    @property
    def repeatable(self) -> bool:
        """Whether the adapter is a simulator, built in or declared as one."""
        return self.simulated or (isinstance(self.adapter, PythonSettings) and bool(self.adapter.simulated))

    def portable(self) -> Self:
        """A copy for workers, without the way to the database or to a real machine. Either may hold a password."""
        adapter = self.adapter if self.repeatable else ManualSettings()
        return self.model_copy(update={"database": "", "adapter": adapter})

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
    """The dynamics model that `train` learns from traces."""

    train_on: list[str] | None = None
    """The datasets to train on, oldest first, by default every imported one with traces. The campaign's own shots
    always count.
    """
    states: list[str] = Field(min_length=1)
    """The signals that the model predicts. They may be profiles."""
    actuators: list[str] = Field(min_length=1)
    """The signals that drive them. A shot's waveform or scalar stands in for a missing signal."""
    reference: list[int | str] | None = Field(default=None, min_length=1)
    """The shots whose start state and other actuators a rollout borrows, each as `4001` or `"dataset:4001"`. By default
    they are the 8 latest training shots.
    """
    step: float | None = Field(default=None, gt=0)
    """The time step, on the `clock`. By default it is the data's own, with at most 200 steps. A shot may have 4 to
    5,000 steps.
    """
    lead: float | None = Field(default=None, ge=0)
    """The time before an event in which its precursors show, on the `clock`. By default it comes from the data, and is
    at least 4% of the horizon.
    """
    members: int = Field(default=3, ge=1, le=16)
    """The number of networks in the ensemble."""
    width: int = Field(default=64, ge=4, le=1024)
    """The width of each network."""
    effort: float = Field(default=1.0, gt=0, le=100)
    """Scales the length of training."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where it is trained."""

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

    every: float = Field(gt=0)
    """How often to forecast, on the `clock`."""
    replan: bool = False
    """Choose the rest of the waveforms anew at each forecast."""
    stop_if: str | None = Field(default=None, min_length=1)
    """A filter on the forecast, such as `"feasible < 0.05"`, at which the shot is stopped."""


class PolicySettings(Settings):
    """What Q-Mamba's `train` learns from, and how. The evolution adapter brings its own states and actions."""

    train_on: list[str] | None = None
    """The datasets to train on, by default every imported one with traces. Name the campaign to learn from its own
    episodes too.
    """
    states: list[str] | None = Field(default=None, min_length=1)
    """For an algorithm of your own: the logged signals that the policy sees."""
    actions: dict[str, Variable] | None = Field(default=None, min_length=1)
    """For an algorithm of your own: each hyperparameter, with a range or choices. A range is cut into 16 levels and
    must hold every logged value, and there may be up to 16 choices.
    """
    epochs: int = Field(default=24, ge=1, le=100_000)
    """Passes over the episodes."""
    threads: int = Field(default=1, ge=1, le=256)
    """More are faster on idle cores, and many times slower on busy ones."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where it is trained."""
    loss: Literal["advantage", "paper", "cloning"] = "advantage"
    """`"advantage"` tilts what the episodes did by its advantages, `"paper"` is the published loss, and `"cloning"`
    imitates the episodes.
    """
    conservatism: float = Field(default=1.0, ge=0, le=1e6)
    """How closely the policy keeps to what the episodes did."""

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
    """A constant of the `prior` that is calibrated from the shots. It starts uniform in its range."""

    drift: bool | None = None
    """With `true`, it may wander from shot to shot."""


class MethodSettings(Settings):
    """How shots are chosen."""

    kind: Reference = "gp"
    """`"gp"`, `"multiscale"`, `"bilbo"`, `"qmamba"`, a baseline, or your own as `"module:Class"`. The default becomes
    `"bilbo"` with levels, and `"qmamba"` with the `evolution` adapter.
    """
    aim: Aim | None = None
    """Whether only the best setting counts, or each shot should be good. `"hold"` follows a moving optimum, and `"map"`
    learns where the constraints hold. The default is `"find_best"`, but `"every_shot"` for `multiscale` without
    unknowns or fidelities.
    """
    warm_start: list[str] | None = None
    """The datasets to learn from, by default every imported one that has the settings. The campaign's own shots always
    count.
    """
    candidates: Reference | None = None
    """The path of a table of the only settings that may be proposed."""
    repeats: bool | None = None
    """With `false`, no setting is proposed twice. By default it is `true`."""
    without: list[Part] = []
    """The parts of the model to switch off."""
    model: Reference | None = None
    """`"module:function"` of your own BoTorch model, or `"botorch"` for a stock `SingleTaskGP`."""
    acquisition: Reference | None = None
    """`"module:function"` of your own BoTorch acquisition function."""
    prior: Reference | None = None
    """`"module:function"` of your own model of the machine, for `multiscale`."""
    unknowns: dict[str, UnknownConstant] | None = Field(default=None, max_length=MAX_UNKNOWNS)
    """The unknown constants of that `prior`, up to 64."""
    dynamics: Dynamics | None = None
    """A model of the shot that is learned from traces, for `multiscale` and for forecasts."""
    live: Live | None = None
    """What `run` does while a shot streams. It needs `dynamics`."""
    policy: PolicySettings = PolicySettings()
    """How `qmamba` is trained."""
    confidence: float | Literal["theory"] = 2.0
    """The width of `bilbo`'s confidence bounds in standard deviations, above 0 and at most 100, or `"theory"`."""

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
    """Names the campaign, and the dataset of its own shots."""
    database: str = Field(repr=False, exclude=True)
    """A SQLAlchemy URL, or the path of a SQLite file. Campaigns on one database share its datasets. It may hold a
    password, so it is not stored with trials.
    """
    seed: int = Field(default=0, ge=0, lt=2**63)
    """With the history, it decides every proposal."""
    way_back: bool | None = None
    """With `false`, a run may keep a critical constraint with an adapter that cannot move the machine. By default it is
    `true`.
    """
    method: MethodSettings = MethodSettings()
    """How shots are chosen."""
    adapter: AdapterSettings = ManualSettings()
    """The machine that `run` drives."""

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

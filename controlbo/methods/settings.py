"""The [method] table of a campaign file. It imports a method only to build it."""

from typing import TYPE_CHECKING, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from adapters.evolution.actions import BINS
from adapters.evolution.episodes import BEST
from experiments_db.problem import Problem, Settings, Variable, as_number

if TYPE_CHECKING:
    from controlbo.methods.bilbo.optimiser import Bilbo
    from controlbo.methods.gp.optimiser import Optimiser
    from controlbo.methods.protocols import Method, Prior

Kind = Literal["gp", "multiscale", "bilbo", "qmamba", "random", "paper", "model", "botorch", "trustedrand", "nested"]
Extension = Literal["censoring", "trust", "drift", "hardware", "failures", "robustness"]
KINDS: tuple[Kind, ...] = get_args(Kind)
BILEVEL_KINDS = ("bilbo", "trustedrand", "nested")
DYNAMICS_ARTIFACT = "dynamics"
POLICY_ARTIFACT = "policy"


class Dynamics(Settings):
    """What `train` learns from, and how."""

    train_on: list[str] | None = None  # default: every imported dataset with traces
    states: list[str] = Field(min_length=1)
    actuators: list[str] = Field(min_length=1)
    reference: list[int | str] | None = Field(default=None, min_length=1)  # 4001, or "dataset:4001"
    step: float | None = Field(default=None, gt=0)  # s
    lead: float | None = Field(default=None, ge=0)  # s
    members: int = Field(default=3, ge=1, le=16)
    width: int = Field(default=64, ge=4, le=1024)
    effort: float = Field(default=1.0, gt=0, le=100)  # scales the length of training

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        signals = self.states + self.actuators
        if twice := [name for name in signals if signals.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} is listed twice among the states and actuators")
        return self


class PolicySettings(Settings):
    """What Q-Mamba's `train` learns from, and how. The evolution adapter brings its own states and actions."""

    train_on: list[str] | None = None  # default: every imported dataset with traces
    states: list[str] | None = Field(default=None, min_length=1)
    actions: dict[str, Variable] | None = Field(default=None, min_length=1)
    epochs: int = Field(default=24, ge=1, le=100_000)
    threads: int = Field(default=1, ge=1, le=256)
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


class MethodSettings(Settings):
    kind: Kind = "gp"
    aim: Literal["every_shot", "find_best"] | None = None
    warm_start: list[str] | None = None
    without: list[Extension] = []
    prior: str | None = None
    dynamics: Dynamics | None = None
    policy: PolicySettings = PolicySettings()
    confidence: float | Literal["theory"] = 2.0  # BILBO's bounds, in standard deviations

    @field_validator("confidence", mode="before")
    @classmethod
    def _usable_confidence(cls, value: object) -> object:
        if value != "theory" and not (type(value) in (int, float) and 0 < as_number(value) <= 100):
            raise ValueError(f'give a number above 0 and at most 100, or "theory", and not {value!r:.60}')
        return value

    @property
    def needs_prior(self) -> bool:
        return self.kind in ("multiscale", "paper", "model")

    def check(self, problem: Problem) -> None:
        """Raises ValueError where the method cannot work on this problem."""
        if self.kind == "qmamba" and problem.inputs:
            raise ValueError(
                "the method 'qmamba' takes no [parameters] or [context]: its policy sets an algorithm's "
                "hyperparameters in each generation. Declare your own algorithm's under [method.policy] actions"
            )
        if self.kind in BILEVEL_KINDS:
            problem.check_levels()
        elif problem.bilevel and self.kind != "random":
            raise ValueError(
                f'the method {self.kind!r} knows no levels. A bilevel campaign takes "bilbo", or its baselines'
            )
        if self.needs_prior and not (self.dynamics or self.prior):
            raise ValueError(f"the method {self.kind!r} needs a [method.dynamics] table, or [method] prior")
        if self.needs_prior and len(problem.goals) > 1:
            raise ValueError(f"the method {self.kind!r} takes one goal; `gp` takes several")
        for outcome in problem.outcomes.values() if self.dynamics else ():
            if (
                self.dynamics
                and outcome.goal
                and outcome.event
                and outcome.event.signal in (self.dynamics.states + self.dynamics.actuators)
            ):
                raise ValueError(
                    f"[method.dynamics]: {outcome.event.signal!r} defines the event, so it cannot also be an input"
                )

    def build(self, problem: Problem, prior: "Prior | None") -> "Method":
        if problem.bilevel and self.kind != "bilbo":
            from controlbo.methods.bilbo import baselines

            chosen = {"trustedrand": baselines.TrustedRand, "nested": baselines.Nested, "random": baselines.Random}
            return chosen[self.kind](problem, self.confidence)
        if self.kind in ("random", "botorch"):
            from controlbo.methods.baselines import Random, StockBoTorch

            return Random(problem) if self.kind == "random" else StockBoTorch(problem)
        return self.adviser(problem, prior)

    def adviser(self, problem: Problem, prior: "Prior | None") -> "Optimiser | Bilbo":
        """The model behind `best`. The baselines without one of their own borrow that of `gp`, or of `bilbo`."""
        from controlbo.methods.bilbo.optimiser import Bilbo

        return Bilbo(problem, self.confidence) if problem.bilevel else self.optimiser(problem, prior)

    def optimiser(self, problem: Problem, prior: "Prior | None") -> "Optimiser":
        from controlbo.methods.baselines import UCB_BETA
        from controlbo.methods.gp.optimiser import Optimiser, Preset

        if self.kind == "paper":
            preset = Preset("every_shot", frozenset(), optimism=UCB_BETA**0.5)
        elif self.kind == "model":
            preset = Preset("every_shot", frozenset({"censoring"}), optimism=0.0, learns=False)
        else:
            aim = self.aim or ("every_shot" if self.kind == "multiscale" else "find_best")
            preset = Preset(aim, frozenset(get_args(Extension)) - set(self.without))
        return Optimiser(problem, preset, prior if self.needs_prior else None)

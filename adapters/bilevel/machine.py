"""The `bilevel` adapter: a test problem that answers each query with one noisy value, and with an observed reply."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator

from adapters.bilevel import functions
from adapters.bilevel.follower import Follower
from adapters.protocols import Setup, SimulatorSettings
from experiments_db.vocabulary.errors import InputError, listing, nearest
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Origin, Result, Trial

PROBLEMS = ("branin_goldstein", *(f"smd{k}" for k in functions.RANGES), "market", "tokamak")
Ranges = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Truth:
    """A problem's functions without noise."""

    evaluate: Callable[[Mapping[str, Array]], dict[str, Array]]  # from (settings,) by name to (settings,) by name
    domain: Ranges  # where they are defined
    optimum: dict[str, float] | None = None

    def within_domain(self, at: Mapping[str, Array]) -> dict[str, Array]:
        """Evaluates settings that rounding may have put just outside."""
        return self.evaluate({name: np.clip(at[name], *ends) for name, ends in self.domain.items()})


class BilevelSettings(SimulatorSettings):
    """A bilevel test problem, which answers each query with the true value plus noise."""

    kind: Literal["bilevel"] = "bilevel"
    """Chooses this adapter."""
    problem: str
    """`"branin_goldstein"`, `"smd1"` to `"smd12"`, `"market"` or `"tokamak"`. The file declares that problem's
    parameters within their own ranges, and its goals. The follower's goal is needed even if the reply is observed.
    """
    noise: float = Field(default=0.01, ge=0)
    """The standard deviation of the normal noise on each outcome, in that outcome's unit."""

    @field_validator("problem")
    @classmethod
    def _known(cls, name: str) -> str:
        if name.lower() not in PROBLEMS:
            raise ValueError(f"unknown problem {name!r}. {nearest(name, PROBLEMS)}")
        return name.lower()

    def build(self, setup: Setup) -> "Bilevel":
        return Bilevel(self.truth(setup.problem), self.noise, setup)

    def truth(self, declared: Problem) -> Truth:
        truth = _smd(int(self.problem[3:]), declared) if self.problem.startswith("smd") else _fixed(self.problem)
        if declared.context or declared.parameters.keys() != truth.domain.keys():
            raise InputError(f"[adapter]: {self.problem} takes the parameters {listing(truth.domain)}, and no context.")
        for name, (low, high) in truth.domain.items():
            parameter = declared.parameters[name]
            if not parameter.numeric or parameter.bounds[0] < low - 1e-4 or parameter.bounds[1] > high + 1e-4:
                raise InputError(f"[parameters.{name}]: {self.problem} takes numbers from {low:g} to {high:g}.")
        if len(declared.goals) < 2:
            raise InputError(
                f"[outcomes]: {self.problem} needs the follower's goal, from which it works out the reply."
            )
        known = truth.evaluate({name: np.array([high]) for name, (_, high) in truth.domain.items()})
        for name in declared.wanted:
            if name not in known:
                raise InputError(f"[outcomes]: {self.problem} has nothing named {name!r}. It gives {listing(known)}.")
        return truth


class Bilevel:
    origin: Origin = "simulated"

    def __init__(self, truth: Truth, noise: float, setup: Setup) -> None:
        self._truth, self._noise, self._setup = truth, noise, setup

    def observe(self) -> dict[str, Any]:
        return {}

    def run(self, trial: Trial) -> Result:
        problem, rng = self._setup.problem, self._setup.rng(2)
        at = {name: np.array([value], float) for name, value in trial.parameters.items()}
        if problem.observed:
            at = Follower(problem, self._truth.within_domain).replied(at)
        values = self._truth.within_domain(at)
        outcomes = {name: float(values[name][0] + self._noise * rng.normal()) for name in trial.wanted}
        return Result(outcomes, {name: float(at[name][0]) for name in problem.observed})

    def recover(self, trial: Trial) -> Result:
        return self.run(trial)


def _fixed(name: str) -> Truth:
    if name == "market":
        from adapters.bilevel.market import market

        domain: Ranges = {"capacity": (0, 1000), "bid": (0, 1000), "night": (0, 1), "peak": (0, 1)}
        return Truth(lambda at: market(**at), domain)
    if name == "tokamak":
        from adapters.bilevel.scenario import scenario

        domain = {"beta_n": (1, 5), "q95": (3, 8), "ech_center": (0, 1), "ech_width": (0.01, 0.3)}
        return Truth(lambda at: scenario(**at), domain)
    return Truth(lambda at: functions.branin_goldstein(**at), {"x": (0, 1), "z": (0, 1)}, functions.BRANIN_OPTIMUM)


def _smd(k: int, declared: Problem) -> Truth:
    """The declared names set the size: a, or a1, a2 and so on."""
    p, r, q = (max(sum(bool(re.fullmatch(rf"{v}\d*", name)) for name in declared.parameters), 1) for v in "abc")
    q = max(q, 2)
    names = [[v] if n == 1 else [f"{v}{i + 1}" for i in range(n)] for v, n in zip("abcd", (p, r, q, r), strict=True)]
    b, d = functions.RANGES[k]

    def by_name(values: tuple[Any, ...]) -> dict[str, Any]:
        return {name: value for own, value in zip(names, values, strict=True) for name in own}

    def evaluate(at: Mapping[str, Array]) -> dict[str, Array]:
        return functions.smd(k, *(np.stack([at[name] for name in own], axis=-1) for own in names))

    return Truth(evaluate, by_name(((-5, 10), b, (-5, 10), d)), by_name(functions.smd_optimum(k, p, q, r)))

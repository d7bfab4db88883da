"""The `evolution` adapter: a shot is one episode of an evolutionary algorithm, steered by the campaign's policy."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from adapters.evolution import problems
from adapters.evolution.episodes import Episodes
from adapters.evolution.everyday import Everyday
from adapters.evolution.portfolio.search import Portfolio
from adapters.evolution.published import Alg0, Alg1, Alg2
from adapters.evolution.search import Search, Target
from adapters.protocols import Policy, Setup, SimulatorSettings
from adapters.user_code import Reference, load_object, source_digest
from experiments_db.vocabulary.errors import ControlboError, InputError
from experiments_db.vocabulary.records import Origin, Result, Trial

ALGORITHMS: dict[str, type[Search]] = {"de": Everyday, "portfolio": Portfolio, "alg0": Alg0, "alg1": Alg1, "alg2": Alg2}
MIXED_EVERY = 4  # training instances. With more mixtures, a policy shuns BFGS, which plain functions reward


@cache
def _loaded(reference: str, folder: Path, source: str | None) -> Any:
    return load_object(reference, folder)


class EvolutionSettings(SimulatorSettings):
    """An evolutionary algorithm for Q-Mamba to steer, on BBOB or on your own function. A shot is one episode."""

    kind: Literal["evolution"] = "evolution"
    algorithm: Literal["de", "portfolio", "alg0", "alg1", "alg2"] = "de"
    """The algorithm whose hyperparameters the policy sets."""
    generations: int | None = Field(default=None, ge=2, le=10_000)
    """The decisions in an episode: by default 20 for `portfolio`, 50 for `de`, and else 100."""
    dimensions: list[Annotated[int, Field(ge=2, le=200)]] = Field(default=[5], min_length=1)
    """Episodes take every pair of a dimension and a budget in turn."""
    budgets: list[Annotated[int, Field(ge=10, le=10**6)]] = Field(default=[400], min_length=1)
    """Evaluations per dimension, for `portfolio` and `de` only."""
    split: Literal["function", "instance"] = "function"
    """`"function"` holds out BBOB's f2, f3 and f5 to f10, which are mostly unimodal, and trains on the other 16.
    `"instance"` uses all 24, and holds out instances.
    """
    cornered: float = Field(default=0.1, ge=0, le=1)
    """The share of training problems that are a slope down to a corner of the box, recorded as `function` 0. No
    training function has its optimum on a bound, and a policy that never met one creeps towards it.
    """
    teacher_share: float = Field(default=0.5, ge=0, le=1)
    """The share of episodes that teachers steer, with 15% of the actions left to chance. Chance steers the others."""
    teachers: list[str] | None = Field(default=None, min_length=1, max_length=16)
    """The policies that take turns to steer episodes: any that `simulate` compares but `qmamba`, `cloning` and
    `random`. By default they are the six specialists for `portfolio`, and else `teacher` and `shade`. The column
    `steered_by` names each episode's.
    """
    held: bool = True
    """Chance keeps an action for up to half an episode on average, which shows where it leads. With `false` it draws
    anew in each generation, as in the paper.
    """
    tuning: int = Field(default=4000, ge=32, le=10**7)
    """How many episodes tune `teacher`. As many again tune `constant`. They are not stored, and run in one process."""
    function: Reference | None = None
    """In place of BBOB: your `"module:name"` of one array."""
    bounds: list[list[float]] | None = None
    """A `[low, high]` for each variable of your `function`."""
    optimum: float | None = None
    """The least value of your `function`, if you know it."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        given = self.model_fields_set
        if (self.function is None) != (self.bounds is None) or (self.optimum is not None and not self.function):
            raise ValueError("a function of your own needs both function and bounds, and only it takes an optimum")
        if self.function and (extra := sorted(given & {"dimensions", "split", "cornered"})):
            raise ValueError(f"{extra[0]} is for BBOB, and cannot be combined with function")
        if not self.search.takes_budget and "budgets" in given:
            raise ValueError(f"{self.algorithm} has populations of fixed sizes, so it takes generations and no budgets")
        try:
            self.bounds is None or problems.Box(self.bounds)
        except InputError as error:
            raise ValueError(str(error)) from None
        return self

    @property
    def search(self) -> type[Search]:
        return ALGORITHMS[self.algorithm]

    @property
    def length(self) -> int:
        """Of an episode, in generations."""
        return self.generations or self.search.usual_generations

    def build(self, setup: Setup) -> "Evolution":
        problem_set = ProblemSet(self, setup.folder)
        problem_set.targets(True, 1, 0, np.random.default_rng(0))  # a missing package or module should cost no trial
        return Evolution(problem_set, setup)


@dataclass(frozen=True)
class ProblemSet:
    """Deals out problems. Batches take the pairs of dimension and budget in turn."""

    settings: EvolutionSettings
    folder: Path

    @property
    def sizes(self) -> list[tuple[int, int]]:
        settings = self.settings
        return list(
            itertools.product([len(settings.bounds)] if settings.bounds else settings.dimensions, settings.budgets)
        )

    def fingerprint(self) -> object:
        """All that decides how a policy fares, as plain Python."""
        function, own = self.settings.function, self.settings.model_dump(exclude={"teacher_share", "teachers", "held"})
        if "cornered" not in self.settings.model_fields_set:
            del own["cornered"]  # so that a dataset from a release without that key can be topped up
        return own, function and source_digest(function, self.folder)

    def functions(self, held_out: bool) -> Sequence[int]:
        if self.settings.split == "instance":
            return problems.FUNCTIONS
        return problems.HELD_OUT if held_out else problems.TRAINING

    def targets(self, held_out: bool, count: int, number: int, rng: np.random.Generator) -> list[Target]:
        settings = self.settings
        if settings.function:
            function = _loaded(settings.function, self.folder, source_digest(settings.function, self.folder))
            if not callable(function):
                raise InputError(f"[adapter]: {settings.function} must be a function of one array.")
            return [
                problems.Box(settings.bounds).target(_blamed(function, settings.function), settings.optimum)
            ] * count
        functions, first = self.functions(held_out), sum(divmod(number, len(self.sizes))) * count
        instances = rng.integers(1, problems.INSTANCES + 1, count) + held_out * problems.INSTANCES
        dimension = self.sizes[number % len(self.sizes)][0]
        return [
            self._target(functions[(first + i) % len(functions)], instance, dimension)
            for i, instance in enumerate(instances.tolist())
        ]

    def _target(self, function: int, instance: int, dimension: int) -> Target:
        """An instance's number decides its kind. Every held-out instance is plain BBOB."""
        if instance <= self.settings.cornered * problems.INSTANCES:
            return problems.cornered(instance, dimension)  # no training function has its optimum on a bound
        if instance <= problems.INSTANCES and instance % MIXED_EVERY == 0:
            return problems.mixture(function, self.functions(held_out=False), instance, dimension)
        return problems.bbob(function, instance, dimension)

    def play(self, policy: Policy, held_out: bool, count: int, number: int, seed: Sequence[int]) -> Episodes:
        """The batch `number`. Under one seed, every policy meets the same problems and the same first populations."""
        rng, own = np.random.default_rng([*seed, number]).spawn(2)
        targets = self.targets(held_out, count, number, rng)
        (dimension, budget), search = self.sizes[number % len(self.sizes)], self.settings.search
        started = search(targets, dimension, self.settings.length, budget * dimension, rng)
        return Episodes.played(started, policy, own)


def _blamed(function: Any, reference: str) -> Any:
    def guarded(x: Any) -> Any:
        try:
            return function(x)
        except Exception as error:
            raise ControlboError(f"{reference} raised {type(error).__name__}: {error}") from error

    return guarded


class Evolution:
    origin: Origin = "simulated"

    def __init__(self, problem_set: ProblemSet, setup: Setup) -> None:
        self._problem_set, self._setup = problem_set, setup

    def observe(self) -> dict[str, Any]:
        return {}

    def run(self, trial: Trial) -> Result:
        policy = self._setup.policy and self._setup.policy(trial.prediction["policy"])
        if policy is None:
            return Result(failed="the policy was trained again after this episode was proposed")
        try:
            return self._problem_set.play(policy, True, 1, trial.id - 1, [self._setup.seed, 1]).results()[0]
        except ControlboError as error:
            return Result(failed=str(error))

    def recover(self, trial: Trial) -> Result | None:
        """The seed decides an episode on BBOB. A user's function is not called again unasked."""
        return None if self._problem_set.settings.function else self.run(trial)

"""What a method is asked, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from adapters.user_code import UserCode
from controlbo.results import Prediction
from controlbo.safety.risk import Risk
from controlbo.spec import Aim
from controlbo.surrogates.options import FitOptions
from experiments_db.vocabulary.records import Array

if TYPE_CHECKING:
    import pandas as pd

    from controlbo.space.coordinates import Space
    from controlbo.space.region import Region
    from controlbo.surrogates.fitted import FittedModel
    from controlbo.surrogates.training_data import TrainingData


GAIN = "trial"  # the key of the expected gain in a proposal's memory: a reserved name, so no outcome has it
UCB_BETA = 2.0  # the bound is the mean plus sqrt(beta) standard deviations


@dataclass(frozen=True)
class Preset:
    """How the Bayesian optimiser is set up."""

    aim: Aim
    options: FitOptions
    optimism: float | None = None  # standard deviations, where each shot should be good. None suits it to the goal
    learns: bool = True  # False leaves the prior as it is
    model: UserCode | None = None  # in place of the built-in GP
    acquisition: UserCode | None = None
    latest: int | None = None  # shots, before which the models forget
    may_hold: bool = False  # whether the campaign has nothing that a hold refuses


@dataclass(frozen=True)
class Situation:
    """All that a proposal depends on, beside the history and the seed."""

    context: Mapping[str, Any]
    previous: Mapping[str, Any] = field(default_factory=dict)  # the setting that `max_change` counts from
    candidates: pd.DataFrame | None = None  # the only settings on offer
    memory: Mapping[str, Any] = field(default_factory=dict)  # as stored with the last trial
    awaited: Sequence[str] = ()  # the outcomes that open trials want
    fixed: Mapping[str, Any] = field(default_factory=dict)  # parameters that are held at these values
    barred: Array | None = None  # settings that may not be proposed, in the `values` coordinates of `Space`

    def region(self, space: Space) -> Region:
        """The settings that this proposal may have."""
        from controlbo.space.region import Region

        return Region(space, self.previous, self.fixed, self.barred, self.context)

    def offered(self, space: Space) -> Array | None:
        """Gives the `candidates` that keep the rules in this context, in the `values` coordinates of `Space`."""
        from controlbo.space.rules import Rules

        if self.candidates is None:
            return None
        rules = Rules.of(space, self.context, self.fixed)
        applied = [rule for rule in space.problem.rules if rule.linear]  # by whoever offers candidates
        unchecked = [rule for rule in rules.rules if rule not in applied]
        return rules.only(unchecked).kept(space.values(self.candidates, k=space.size))


@dataclass(frozen=True)
class Proposal:
    parameters: dict[str, Any]
    prediction: Prediction = field(default_factory=Prediction)
    memory: dict[str, Any] = field(default_factory=dict)
    wanted: list[str] | None = None  # by default every goal and constraint


class Method(Protocol):
    def propose(self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator) -> Proposal:
        """`history` holds failed and pending trials too."""


@runtime_checkable
class Cautious(Protocol):
    """A method that keeps critical constraints."""

    def risks(self, history: pd.DataFrame, situation: Situation) -> Callable[[Mapping[str, Any]], Risk]:
        """Gives the risk of a setting, by the tests that its own proposals pass. It needs no more of the database."""


@runtime_checkable
class PredictsReplies(Protocol):
    """A method for a leader and a follower."""

    def predict_replies(
        self, model: FittedModel, situation: Situation, leaders: Sequence[Mapping[str, Any]], rng: np.random.Generator
    ) -> list[Prediction]:
        """For each setting of the leader's parameters, names the follower's reply and predicts the outcomes there."""


class ModelBased(Method, Protocol):
    """A method that can also say what it believes."""

    def fit(self, history: pd.DataFrame, memory: Mapping[str, Any]) -> FittedModel:
        """Raises `InputError` if the history has nothing to go by."""

    def refit(self, data: TrainingData) -> FittedModel:
        """Fits the same kind of model to other data, with nothing carried over from earlier fits."""

    def best(self, model: FittedModel, situation: Situation, rng: np.random.Generator) -> list[Proposal]:
        """The best setting. With several goals the Pareto set, led by its most balanced member."""

"""BILBO and its baselines. Each trial measures one outcome, and a run is judged by what it recommends."""

from collections.abc import Sequence
from typing import ClassVar

from controlbo.evaluation.achievements import queries_spent
from controlbo.evaluation.runs import RunStore
from controlbo.kinds.base import Kind
from controlbo.methods.protocols import ModelBased
from controlbo.results import Achievements, Replay, Simulation
from controlbo.spec import Config
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Trial


class Bilbo(Kind):
    answer = "leader and follower"
    views = (
        *("replies", "queries", "outcomes", "traces", "delivery", "stored predictions", "rollouts"),
        *("regret", "simulations", "shots", "corrections", "campaign"),
    )
    observes: ClassVar[bool] = True  # whether it can work with a follower whose reply is observed
    keys = ("confidence",)
    refuses = {
        **dict.fromkeys(("start", "critical"), "the queries of a bilevel campaign go anywhere in the bounds"),
        **dict.fromkeys(("candidates", "repeats"), "a bilevel campaign weighs every reply, one outcome at a time"),
        **dict.fromkeys(("model", "acquisition"), "its queries rest on the confidence bounds of the built-in GP"),
        **dict.fromkeys(("formula", "fidelity", "live"), "each query measures one outcome of the machine as it is"),
        "hold": "it does not model drift",
        **dict.fromkeys(("target", "weight", "map"), "each level has one goal, as it is measured"),
        **dict.fromkeys(
            ("nonlinear limits", "when", "periodic", "descriptors"), "its replies are sought in a polytope"
        ),
        "several goals": "each level has one goal",
        "risk": "its constraints hold of the average, by confidence bounds",
    }

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        config.check_levels()
        if config.observed and not cls.observes:
            raise ValueError(
                f"the method {config.method.kind!r} sets the follower's parameters, and these are observed. "
                'Use "bilbo" or "random"'
            )
        if config.observed and config.adapter.kind in ("replay", "epics"):
            raise ValueError(f"the {config.adapter.kind} adapter sets every parameter, so none can be observed")

    def model_based(self) -> ModelBased:
        from controlbo.methods.bilbo import observing, weighing

        method = observing.Observing if self.config.observed else weighing.Bilbo
        return method(self.config, self.config.method.confidence)

    def achievements(self, trials: Sequence[Trial]) -> Achievements:
        """There is no best shot, since a good one need not be the follower's reply."""
        return queries_spent(self.config, trials)

    def replay(
        self, names: Sequence[str], dataset: str | None, steps: int, chronological: bool, runs: RunStore
    ) -> Replay:
        from controlbo.evaluation import bilevel

        if self.config.observed:
            raise InputError("A replay picks the follower's parameters from its table, so they cannot be observed.")
        return bilevel.replay(*self._to_replay(names, dataset), steps, chronological, runs)

    def simulate(self, names: Sequence[str], shots: int, runs: RunStore) -> Simulation:
        from controlbo.evaluation import bilevel, bilevel_plant

        compare = bilevel_plant.simulate if self.config.adapter.kind == "python" else bilevel.simulate
        return compare(self._to_simulate(names), shots, runs)


class Paper(Bilbo):
    observes = False

    def model_based(self) -> ModelBased:
        from controlbo.methods.bilbo import baselines

        return baselines.Paper(self.config, self.config.method.confidence)


class TrustedRand(Paper):
    def model_based(self) -> ModelBased:
        from controlbo.methods.bilbo import baselines

        return baselines.TrustedRand(self.config, self.config.method.confidence)


class Nested(Paper):
    def model_based(self) -> ModelBased:
        from controlbo.methods.bilbo import baselines

        return baselines.Nested(self.config, self.config.method.confidence)


class Random(Bilbo):
    def model_based(self) -> ModelBased:
        from controlbo.methods.bilbo import baselines, observing

        method = observing.ObservingAtRandom if self.config.observed else baselines.Random
        return method(self.config, self.config.method.confidence)

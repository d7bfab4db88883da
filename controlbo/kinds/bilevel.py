"""BILBO and its baselines. Each trial measures one outcome, and a run is judged by what it recommends."""

from collections.abc import Sequence

from controlbo.evaluation.achievements import queries_spent
from controlbo.evaluation.runs import RunStore
from controlbo.kinds.base import Kind
from controlbo.methods.protocols import ModelBased
from controlbo.results import Achievements, Replay, Simulation
from controlbo.settings import Config
from experiments_db.vocabulary.records import Trial


class Bilbo(Kind):
    answer = "leader and follower"
    views = (
        *("replies", "queries", "outcomes", "delivery", "stored predictions", "rollouts"),
        *("regret", "simulations", "shots", "corrections", "campaign"),
    )

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        config.check_levels()
        if config.critical or config.start:
            raise ValueError(
                "start and critical are not for a bilevel campaign, whose queries go anywhere in the bounds"
            )
        if config.method.candidates or not config.method.allows_repeats:
            raise ValueError(
                "[method] candidates and repeats = false are not for a bilevel campaign, which weighs every reply of "
                "the follower and measures one setting's outcomes in separate trials"
            )

    def model_based(self) -> ModelBased:
        from controlbo.methods.bilbo import optimiser

        return optimiser.Bilbo(self.config, self.config.method.confidence)

    def achievements(self, trials: Sequence[Trial]) -> Achievements:
        """There is no best shot, since a good one need not be the follower's reply."""
        return queries_spent(self.config, trials)

    def replay(
        self, names: Sequence[str], dataset: str | None, steps: int, chronological: bool, runs: RunStore
    ) -> Replay:
        from controlbo.evaluation import bilevel

        return bilevel.replay(*self._to_replay(names, dataset), steps, chronological, runs)

    def simulate(self, names: Sequence[str], shots: int, runs: RunStore) -> Simulation:
        from controlbo.evaluation import bilevel

        return bilevel.simulate(self._to_simulate(names), shots, runs)


class TrustedRand(Bilbo):
    def model_based(self) -> ModelBased:
        from controlbo.methods.bilbo import baselines

        return baselines.TrustedRand(self.config, self.config.method.confidence)


class Nested(Bilbo):
    def model_based(self) -> ModelBased:
        from controlbo.methods.bilbo import baselines

        return baselines.Nested(self.config, self.config.method.confidence)


class Random(Bilbo):
    def model_based(self) -> ModelBased:
        from controlbo.methods.bilbo import baselines

        return baselines.Random(self.config, self.config.method.confidence)

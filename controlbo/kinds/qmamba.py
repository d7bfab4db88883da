"""Q-Mamba, which learns a policy. A shot is an episode of an evolutionary algorithm, and sets no parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from adapters.evolution.machine import ProblemSet
from adapters.protocols import Policy
from controlbo.evaluation.fanout import Workers
from controlbo.evaluation.runs import RunStore
from controlbo.kinds.base import Keep, Kind
from controlbo.kinds.features import FEATURES
from controlbo.methods.protocols import Method, Proposal, Situation
from controlbo.results import Achievements, Simulation, TrainedPolicy
from controlbo.spec import POLICY_ARTIFACT, Config
from experiments_db.storage.artifacts import artifact_hash
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Trial

if TYPE_CHECKING:
    import pandas as pd

    from controlbo.qmamba.library import PolicyLibrary


@dataclass(frozen=True)
class _NamePolicy:
    """Each trial names the policy that is to steer its episode."""

    sha256: str

    def propose(self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator) -> Proposal:
        return Proposal({}, {"policy": self.sha256})


class QMamba(Kind):
    keys = ("policy",)
    refuses = dict.fromkeys(FEATURES, "it proposes no settings")
    answer = "policy"
    views = (
        "training",
        "choices",
        "outcomes",
        "traces",
        "rollouts",
        "simulations",
        "shots",
        "corrections",
        "campaign and actions",
    )

    @classmethod
    def check(cls, config: Config) -> None:
        policy, adapter = config.method.policy, config.adapter.kind
        if adapter not in ("evolution", "manual"):
            raise ValueError("the method 'qmamba' needs kind = \"evolution\" under [adapter], or no adapter")
        if adapter == "evolution" and (policy.states or policy.actions):
            raise ValueError("[method.policy]: the evolution adapter has its own states and actions")
        if adapter != "evolution" and not (policy.states and policy.actions):
            raise ValueError(
                "the method 'qmamba' needs kind = \"evolution\" under [adapter], "
                "or else the states and actions of your own episodes under [method.policy]"
            )
        if config.inputs:
            raise ValueError(
                "the method 'qmamba' takes no [parameters] or [context]: its policy sets an algorithm's "
                "hyperparameters in each generation. Declare your own algorithm's under [method.policy] actions"
            )
        cls.check_features(config)

    def require_settings(self, verb: str) -> NoReturn:
        raise InputError(
            f"`{verb}` is about settings, and a qmamba campaign learns a policy. "
            "`run` plays episodes with it, and `simulate` compares it with others."
        )

    def model_based(self) -> NoReturn:
        self.require_settings("predict")

    def method(self) -> Method:
        policies = self.policies()
        policies.required_problems()
        return _NamePolicy(policies.stored().sha256)

    def policies(self) -> PolicyLibrary:
        from controlbo.qmamba.library import PolicyLibrary

        config = self.config
        problems = ProblemSet(config.adapter, self.folder) if config.adapter.kind == "evolution" else None
        return PolicyLibrary(self.history, config.name, config.seed, config.method.policy, problems, self.progress)

    def training_shots(self) -> pd.DataFrame:
        """Other episodes inform a policy through `train` alone."""
        return self.history.frame([self.config.name], own=self.config.name)

    def signals(self) -> list[str]:
        return self.policies().signals

    def model_hash(self) -> str | None:
        return artifact_hash(self.history.store, self.config.name, POLICY_ARTIFACT)

    def achievements(self, trials: Sequence[Trial]) -> Achievements:
        return {"best_shot": None, "success_rate": None}

    def train(self) -> TrainedPolicy:
        return self.policies().train()

    def collect(self, shots: int, dataset: str | None, scenario: str, workers: Workers, keep: Keep) -> dict[str, Any]:
        from controlbo.evaluation.collecting import collect_episodes

        return collect_episodes(self.policies(), shots, dataset or "episodes", workers, keep)

    def simulate(self, names: Sequence[str], shots: int, runs: RunStore) -> Simulation:
        from controlbo.evaluation.policies import compare

        return compare(self.policies(), names, shots, runs)

    def _policy(self, sha256: str) -> Policy | None:
        return self.policies().by_hash(sha256)

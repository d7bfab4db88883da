"""Which recorded shots a campaign's methods may learn from, and which a replay must keep from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from adapters.replay import replay_pool
from controlbo.fingerprint import digest, shots_digest, software_digest
from controlbo.spec import DYNAMICS_ARTIFACT, Config
from experiments_db.queries.history import History
from experiments_db.storage.artifacts import artifact_details
from experiments_db.vocabulary.columns import gaps, usable
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.problem import MEASURED

if TYPE_CHECKING:
    import pandas as pd

    from controlbo.surrogates.priors.dynamics.learning import DynamicsTrainer

POOL_SHARE = 0.3  # of an archive that is split for a replay
ORIGINS = (1 - POOL_SHARE, 0.55, 0.4)  # where the pool begins, and where it does in the runs that give intervals


class Split(NamedTuple):
    pool: pd.DataFrame
    warm_start: pd.DataFrame
    slot: str  # of the model that was trained without the pool


@dataclass(frozen=True)
class Sources:
    config: Config
    history: History

    def shots(self, datasets: list[str]) -> pd.DataFrame:
        return usable(self.history.frame(datasets, origins=True))

    def trained_on(self) -> tuple[list[str], set[str]]:
        """The datasets and the source files that the stored dynamics model learned from."""
        details = artifact_details(self.history.store, self.config.name, DYNAMICS_ARTIFACT) or {}
        return list(details.get("shots", ())), set(details.get("sources", ()))

    def warm_start(self, pool: str | None = None) -> list[str]:
        method = self.config.method
        names = method.warm_start
        if names is None:
            trained = (self.trained_on()[0] or method.dynamics.train_on or []) if method.dynamics else []
            names = [name for name in self.history.imported() if name not in trained or self._has_settings(name)]
        return names if pool is None else self._other_than(pool, names)

    def _other_than(self, pool: str, names: list[str]) -> list[str]:
        """The same file under another dataset's name is still the pool."""
        files = self.history.source_hashes([pool])
        return [name for name in names if name != pool and not files & self.history.source_hashes([name])]

    def _has_settings(self, dataset: str) -> bool:
        """An archive of signals alone teaches only through the dynamics."""
        columns = self.history.columns(dataset)
        known = {name.removesuffix(MEASURED) for name, column in columns.items() if not gaps(column).all()}
        return known >= self.config.inputs.keys() - {*self.config.formula_contexts, *self.config.conditions.rules}

    def refuse_leak(self, pool: str, learners: Sequence[str]) -> None:
        """`learners` are the methods whose prior is the stored model."""
        datasets, files = self.trained_on() if learners else ([], set[str]())
        if learners and (pool in datasets or self.history.source_hashes([pool]) & files):
            raise InputError(
                f"The dynamics model was trained on shots of the pool {pool!r}, so a replay of {listing(learners)} "
                "would know the answers. Replay another dataset, or change train_on and train again."
            )

    def split(self, dataset: str, trainer: DynamicsTrainer, origin: float) -> Split:
        """The pool begins at the share `origin`. The shots before it are the warm start, and train its own model."""
        config, shots = self.config, self.shots([dataset])
        later = shots.iloc[round(origin * len(shots)) :]
        pool = replay_pool(later.iloc[: len(shots) - round(ORIGINS[0] * len(shots))], config, dataset)

        def earlier(datasets: list[str]) -> pd.DataFrame:
            table = self.shots(datasets)
            return table[~((table["dataset"] == dataset) & table["shot"].isin(later["shot"]))].reset_index(drop=True)

        training = earlier([*self._other_than(dataset, trainer.datasets()), dataset])
        recipe = config.model_dump(include={"seed", "outcomes", "recorded", "waveforms"}), trainer.dynamics
        files = sorted(self.history.source_hashes(list(training["dataset"].unique())))
        trainer = replace(trainer, slot=f"run {digest(software_digest(), repr(recipe), files, shots_digest(training))}")
        if trainer.stored() is None:
            trainer.train(config.seed, training)
        own = [dataset] * (config.method.warm_start is None or dataset in config.method.warm_start)
        return Split(pool, earlier([*self.warm_start(dataset), *own]), trainer.slot)

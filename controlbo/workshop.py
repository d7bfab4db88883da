"""Builds a campaign's methods, and gathers what they may learn from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from adapters.evolution.machine import Course
from adapters.replay import ReplaySettings, replay_pool
from controlbo.config import Config
from controlbo.evaluation.fingerprint import digest, prior_digest, shots_digest
from controlbo.methods.protocols import Method, Prior
from controlbo.methods.settings import DYNAMICS_ARTIFACT, KINDS, POLICY_ARTIFACT, MethodSettings
from controlbo.progress import Progress
from experiments_db.artifacts import artifact_details, artifact_hash
from experiments_db.columns import declared_columns, usable
from experiments_db.errors import InputError, listing, nearest, warn
from experiments_db.history import History
from experiments_db.problem import RESERVED
from experiments_db.schema import to_json

if TYPE_CHECKING:
    from controlbo.evaluation.replay import Stage
    from controlbo.evaluation.simulation import Bench
    from controlbo.methods.multiscale.learning import Learner
    from controlbo.methods.qmamba.studio import Studio


class Workshop:
    def __init__(self, config: Config, folder: Path, history: History, progress: Progress) -> None:
        self._config, self._folder, self._history, self._progress = config, folder, history, progress
        self._priors: dict[str | None, Prior] = {}  # by the hash of the stored model

    def model_hash(self) -> str | None:
        config = self._config
        kind = POLICY_ARTIFACT if config.episodic else DYNAMICS_ARTIFACT
        return (
            artifact_hash(self._history.store, config.name, kind) if config.episodic or config.method.dynamics else None
        )

    def settings(self) -> str:
        """What each trial records of the settings that it was proposed under."""
        return to_json(self._config.model_dump(exclude_none=True) | {"model": self.model_hash()})

    def learner(self) -> "Learner":
        from controlbo.methods.multiscale.learning import Learner

        if self._config.method.dynamics is None:
            raise InputError("There is nothing to train: the campaign file has no [method.dynamics] table.")
        return Learner(self._history, self._config.name, self._config.method.dynamics)

    def studio(self) -> "Studio":
        from controlbo.methods.qmamba.studio import Studio

        config = self._config
        if not config.episodic:
            raise InputError('Only a campaign with kind = "qmamba" has a policy.')
        course = Course(config.adapter, self._folder) if config.adapter.kind == "evolution" else None
        return Studio(self._history, config.name, config.seed, config.method.policy, course, self._progress)

    def prior(self, settings: MethodSettings) -> Prior | None:
        if not settings.needs_prior:
            return None
        if (key := self.model_hash()) not in self._priors:
            from controlbo.methods.multiscale.user_prior import UserPrior

            own = settings.prior and UserPrior(settings.prior, self._folder, self._config.portable())
            self._priors = {key: own or self.learner().prior(self._progress)}
        return self._priors[key]

    def method(self) -> Method:
        if self._config.episodic:
            return self.studio().dispatcher()
        if self._config.method.prior and not self._config.method.needs_prior:
            warn('[method] prior is used only with kind = "multiscale".')
        return self._config.method.build(self._config, self.prior(self._config.method))

    def evidence(self) -> pd.DataFrame:
        """The warm start, and then the campaign's own shots."""
        config = self._config
        if config.episodic:  # episodes inform a policy through `train` alone
            return self._history.frame([config.name], own=config.name)
        replayed = config.adapter.dataset if isinstance(config.adapter, ReplaySettings) else None
        if replayed:
            self._refuse_leak(replayed, [config.method])
        return self._history.frame([*self._warm_start(replayed), config.name], own=config.name)

    def stage(self, dataset: str | None, kinds: Sequence[str] | None) -> "Stage":
        """All that a replay needs, so that its runs do not touch the database."""
        from controlbo.evaluation.replay import Stage

        config = self._config
        dataset = dataset or (config.adapter.dataset if isinstance(config.adapter, ReplaySettings) else "history")
        methods = self._contenders(kinds, "replay")
        pool = replay_pool(self._history.frame([dataset]), config, dataset)
        self._refuse_leak(dataset, list(methods.values()))
        warm_start = self._seen(self._warm_start(dataset))
        built, fingerprints = self._built(methods, shots_digest(pool), shots_digest(warm_start))
        return Stage(config.portable(), dataset, pool, warm_start, built, fingerprints)

    def bench(self, kinds: Sequence[str] | None) -> "Bench":
        """All that simulated campaigns need. They start from the warm start, without the campaign's own shots."""
        from controlbo.evaluation.simulation import Bench, require_simulator

        config = self._config
        require_simulator(config)
        methods = self._contenders(kinds, "simulate")
        warm_start = self._seen([name for name in self._warm_start(None) if name != config.name])
        built, fingerprints = self._built(methods, config.adapter.model_dump(), shots_digest(warm_start))
        return Bench(config.portable(), warm_start, built, fingerprints)

    def _seen(self, datasets: list[str]) -> pd.DataFrame:
        """What a method can see of some datasets. Workers are sent no more."""
        shots = usable(self._history.frame(datasets))
        return shots[[*RESERVED, *declared_columns(shots, self._config)]]

    def _contenders(self, kinds: Sequence[str] | None, verb: str) -> dict[str, MethodSettings]:
        config = self._config
        kinds = kinds.split(",") if isinstance(kinds, str) else kinds
        methods: dict[str, MethodSettings] = {}
        for kind in map(str.strip, kinds or (config.method.kind, "random")):
            if kind not in KINDS:
                raise InputError(f"There is no method {kind!r}. {nearest(kind, KINDS)}")
            methods[kind] = config.method.model_copy(update={"kind": kind})
            try:
                methods[kind].check(config)
            except ValueError as error:
                raise InputError(f"Cannot {verb}: {error}.") from None
        return methods

    def _built(self, methods: Mapping[str, MethodSettings], *data: object) -> tuple[dict[str, Method], dict[str, str]]:
        """Each method, and a fingerprint of all that decides its runs on `data`."""
        config, built, fingerprints = self._config.portable(), {}, {}
        problem = config.model_dump(exclude={"name", "seed", "method", "adapter"})
        for kind, settings in methods.items():
            prior = self.prior(settings)
            built[kind] = settings.build(config, prior)
            model = prior and (self.model_hash(), prior_digest(prior, config))
            fingerprints[kind] = digest(problem, settings.model_dump(), model, *data)
        return built, fingerprints

    def _trained_on(self) -> dict[str, list[str]]:
        """The datasets and the source files that the stored model learned from."""
        details = artifact_details(self._history.store, self._config.name, DYNAMICS_ARTIFACT) or {}
        return {"datasets": list(details.get("shots", ())), "sources": details.get("sources", [])}

    def _warm_start(self, pool: str | None) -> list[str]:
        method = self._config.method
        names = method.warm_start
        if names is None:
            trained = (self._trained_on()["datasets"] or method.dynamics.train_on or []) if method.dynamics else []
            names = [name for name in self._history.imported() if name not in trained]
        if pool is None:
            return names
        # The same file under another dataset's name is still the pool.
        files = self._history.source_hashes([pool])
        return [name for name in names if name != pool and not files & self._history.source_hashes([name])]

    def _refuse_leak(self, pool: str, methods: Sequence[MethodSettings]) -> None:
        if kinds := [method.kind for method in methods if method.needs_prior and not method.prior]:
            trained = self._trained_on()
            if pool in trained["datasets"] or self._history.source_hashes([pool]) & set(trained["sources"]):
                raise InputError(
                    f"The dynamics model was trained on shots of the pool {pool!r}, so a replay of {listing(kinds)} "
                    "would know the answers. Replay another dataset, or change train_on and train again."
                )

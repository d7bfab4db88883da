"""What a kind of method does for a campaign. The defaults suit one that proposes settings and is judged by outcomes.

Methods and evaluations are imported where they are first needed, so that `status` and `tell` start quickly.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from adapters.live.python import PythonSettings
from adapters.protocols import Policy, Setup
from adapters.replay import ReplaySettings, replay_pool
from adapters.user_code import UserCode
from controlbo.engine import growth
from controlbo.evaluation.achievements import best_and_success, fidelity_spent
from controlbo.evaluation.fanout import Workers
from controlbo.evaluation.runs import Contenders, RunStore
from controlbo.fingerprint import digest, shots_digest
from controlbo.kinds.features import CONFLICTS, KEYS, features_of
from controlbo.kinds.sources import ORIGINS, POOL_SHARE, Sources
from controlbo.methods.protocols import Method, ModelBased
from controlbo.progress import Progress
from controlbo.results import Achievements, Replay, Simulation, TrainedDynamics, TrainedPolicy
from controlbo.spec import DYNAMICS_ARTIFACT, MAX_INPUTS, Config
from controlbo.surrogates.forecasts import Prior
from controlbo.surrogates.options import FitCache
from experiments_db.queries.history import History
from experiments_db.storage.artifacts import artifact_hash
from experiments_db.storage.schema import to_json
from experiments_db.vocabulary.columns import CHOOSER, ORIGIN, declared_columns, usable
from experiments_db.vocabulary.errors import InputError, listing, sentence, warn
from experiments_db.vocabulary.problem import RESERVED
from experiments_db.vocabulary.records import Trial

if TYPE_CHECKING:
    import pandas as pd

    from controlbo.engine.candidates import Candidates
    from controlbo.qmamba.library import PolicyLibrary
    from controlbo.surrogates.inside.forecaster import Forecaster
    from controlbo.surrogates.priors.dynamics.learning import DynamicsTrainer
    from experiments_db.importing.sources import Source

Keep = Callable[[Sequence["Source"], str], dict[str, Any]]  # stores shots in a dataset, and reports on them


@dataclass
class Kind(ABC):
    config: Config
    folder: Path
    history: History
    progress: Progress
    kind_of: Callable[[Config], type[Kind]]  # looks another kind up in the table
    slot: str = DYNAMICS_ARTIFACT  # the kind of artifact that its dynamics model is stored as
    replaying: bool = False  # whether it picks from a recorded pool, in a comparison
    fits: FitCache = field(default_factory=FitCache, init=False)  # so another declaration never meets them

    answer: ClassVar[str]  # at the top of the report, by its name in presentation/views
    views: ClassVar[tuple[str, ...]]  # and what follows it
    uses_prior: ClassVar[bool] = False
    keeps_critical: ClassVar[bool] = False  # whether its proposals respect critical constraints
    refuses: ClassVar[Mapping[str, str]] = {}  # some of the `FEATURES`, each with the reason
    keys: ClassVar[Collection[str]] = ()  # those of the `KEYS` that it uses

    @classmethod
    def check(cls, config: Config) -> None:
        """Raises ValueError where the method cannot work on this campaign."""
        cls.check_features(config)
        if config.adapter.kind == "evolution":
            raise ValueError('the evolution adapter needs kind = "qmamba" under [method]')
        if not config.parameters:
            raise ValueError("[parameters] is empty. Declare one, as in: power = { low = 0, high = 3 }")
        if not (config.goals or config.method.aim == "map"):
            raise ValueError(
                'no outcome has a goal. Declare one under [outcomes], as in: gain = { goal = "maximize" }. '
                'Or find where the constraints hold, with aim = "map" under [method]'
            )
        if not config.wanted:
            raise ValueError(
                "a map needs an outcome to learn. Declare one under [outcomes], as in: size = { at_most = 5 }"
            )
        if len(config.inputs) > MAX_INPUTS:
            raise ValueError(f"there are more parameters and contexts than the limit of {MAX_INPUTS}")
        if config.critical and config.adapter.kind == "replay":
            raise ValueError(
                "recorded shots are too far apart for a safe search, so the replay adapter takes no critical"
            )
        for outcome in config.outcomes.values():
            dynamics = config.method.dynamics
            if outcome.goal and outcome.event and dynamics and outcome.signal in dynamics.actuators:
                raise ValueError(
                    f"[method.dynamics]: {outcome.signal!r} defines the event, so it cannot be an actuator"
                )

    @classmethod
    def check_features(cls, config: Config) -> None:
        declared = features_of(config)
        for feature in filter(cls.refuses.__contains__, declared):
            raise ValueError(f"the method {config.method.kind!r} takes no {feature}: {cls.refuses[feature]}")
        for (one, other), reason in CONFLICTS.items():
            if one in declared and other in declared:
                raise ValueError(f"a campaign with {one} takes no {other}: {reason}")

    def unused_keys(self) -> list[str]:
        """Lists the keys of [method] that are given, and have no effect on proposals."""
        method = self.config.method
        used = {*self.keys, *["dynamics"] * bool(method.live)}
        return [key for key in KEYS if key in method.model_fields_set and key not in used]

    @abstractmethod
    def model_based(self) -> ModelBased:
        """Answers `best`, `predict` and the report."""

    def method(self) -> Method:
        """Proposes the shots."""
        return self.model_based()

    def live_method(self) -> Method:
        """The same for a machine. A baseline that would harm it is only for comparisons."""
        if self.config.critical and not self.keeps_critical:
            names, kind = listing(self.config.critical), self.config.method.kind
            raise InputError(f'The method {kind!r} does not keep {names}, which is critical. Use kind = "gp".')
        return self.for_known_goals().method()

    def for_known_goals(self) -> Kind:
        """A goal that was added later, and that no shot has yet, must not set aside what is known of the others."""
        config = self.config
        if len(config.goals) < 2 or config.bilevel:
            return self
        shots = usable(self.training_shots())
        if len(unknown := [name for name in config.goals if shots[name].isna().all()]) in (0, len(config.goals)):
            return self
        waiting = {name: config.outcomes[name].model_copy(update={"goal": None}) for name in unknown}
        fields = {name: getattr(config, name) for name in Config.model_fields}  # without what it has cached
        fields["outcomes"] = config.outcomes | waiting
        return replace(self, config=Config.model_construct(config.model_fields_set, **fields))

    def user_code(self) -> dict[str, UserCode]:
        """Gives the user's own parts, by their key in [method]."""
        return {}

    def priors(self) -> dict[str, Prior]:
        """By outcome."""
        return {}

    @property
    def has_front(self) -> bool:
        """Whether `best` gives a Pareto set."""
        return False

    def read_only(self) -> Kind:
        """This kind, or the nearest one that can answer now, such that asking it stores nothing."""
        return self

    def require_settings(self, verb: str) -> None:  # noqa: B027
        """Refuses a command that is about settings, if this kind proposes none."""

    def as_kind(self, name: str) -> Kind:
        """The same campaign under another method, without the user's parts if it takes none. Raises as `check` does."""
        method = self.config.method.model_copy(update={"kind": name, "model": None, "acquisition": None})
        refused = self.kind_of(self.config.model_copy(update={"method": method})).refuses
        parts = {key: getattr(self.config.method, key) for key in ("model", "acquisition") if key not in refused}
        config = self.config.model_copy(update={"method": method.model_copy(update=parts)})
        return self.kind_of(config)(config, self.folder, self.history, self.progress, self.kind_of, self.slot)

    @property
    def sources(self) -> Sources:
        return Sources(self.config, self.history)

    def training_shots(self) -> pd.DataFrame:
        """The warm start, and then the campaign's own shots."""
        config = self.config
        replayed = config.adapter.dataset if isinstance(config.adapter, ReplaySettings) else None
        if replayed:
            self.sources.refuse_leak(replayed, self._learners([self]))
        return self.history.frame([*self.sources.warm_start(replayed), config.name], own=config.name, origins=True)

    def warn_of_needs(self) -> None:
        """Says what has no effect, and what the user could add for the shots from before a new name to count."""
        config, known = self.config, self.history.datasets()
        if unused := self.unused_keys():
            beside = " beside a prior" * ("prior" in self.keys and unused == ["dynamics"])
            warn(f"The method {config.method.kind!r} makes no use of [method] {listing(unused)}{beside}.")
        tables = [] if config.method.dynamics else self.sources.warm_start()  # an archive teaches through its signals
        learned = [name for name in dict.fromkeys((*tables, config.name)) if name in known]
        for need in growth.needs(config, self.history, learned) if config.parameters else ():
            warn(need)

    def candidates(self) -> pd.DataFrame | None:
        """The only settings that may be proposed, if the campaign lists them."""
        return self._candidate_file.rows() if self.config.method.candidates else None

    @cached_property
    def _candidate_file(self) -> Candidates:
        from controlbo.engine.candidates import Candidates

        return Candidates(self.config.method.candidates or "", self.folder, self.config)

    def signals(self) -> list[str]:
        """Those that training needs, which count as declared in an import."""
        return self.config.method.signals

    def model_hash(self) -> str | None:
        config = self.config
        return artifact_hash(self.history.store, config.name, self.slot) if config.method.dynamics else None

    def settings(self) -> str:
        """What each trial records of the settings that it was proposed under."""
        return to_json(self.config.model_dump(exclude_none=True) | {"model": self.model_hash()})

    def setup(self) -> Setup:
        config, history = self.config, self.history

        def shots(dataset: str) -> pd.DataFrame:
            return history.frame([dataset], own=config.name)

        return Setup(config, config.name, config.seed, self.folder, history.log(config.name).all, shots, self._policy)

    def achievements(self, trials: Sequence[Trial]) -> Achievements:
        achieved = best_and_success(self.config, self.history.columns(self.config.name))
        if self.config.targets:
            achieved["cost"], achieved["spent"] = fidelity_spent(self.config, trials)
        return achieved

    def trainer(self) -> DynamicsTrainer:
        from controlbo.surrogates.priors.dynamics.learning import DynamicsTrainer

        if self.config.method.dynamics is None:
            raise InputError("There is nothing to train: the campaign file has no [method.dynamics] table.")
        return DynamicsTrainer(self.history, self.config.name, self.config.method.dynamics, self.progress, self.slot)

    def train(self) -> TrainedDynamics | TrainedPolicy:
        return self.trainer().train(self.config.seed)

    def update(self) -> TrainedDynamics:
        return self.trainer().update(self.config.seed)

    def forecaster(self, trial: int | None) -> Forecaster:
        """Gives what foresees the rest of a shot under way, or the rest of a finished `trial` as if it were."""
        raise InputError("Only a model of the shot can look inside one. Declare [method.dynamics], and `train` it.")

    def policies(self) -> PolicyLibrary:
        raise InputError('Only a campaign with kind = "qmamba" has a policy.')

    def collect(self, shots: int, dataset: str | None, scenario: str, workers: Workers, keep: Keep) -> dict[str, Any]:
        from controlbo.evaluation.collecting import tokamak_source

        config = self.config
        if config.adapter.kind != "tokamak":
            raise InputError(
                '`collect` needs a simulated machine: set kind = "tokamak" or "evolution" under [adapter].'
            )
        if workers != Workers():
            warn("The tokamak's shots are simulated together in this process, so the workers are not used.")
        source = tokamak_source(config.adapter.build(self.setup()), shots, scenario, config.seed, self.progress)
        return keep([source], dataset or ("archive" if scenario == "archive" else "recorded"))

    def replay(
        self, names: Sequence[str], dataset: str | None, steps: int, chronological: bool, runs: RunStore
    ) -> Replay:
        from controlbo.evaluation.replay import compare

        contenders, dataset, pool = self._to_replay(names, dataset)
        splits = self._splits(dataset, self._kinds(names, "replay"))
        earlier = (self._to_replay(names, dataset, origin)[::2] for origin in ORIGINS[1:] if splits)
        result = compare(contenders, dataset, pool, steps, chronological, runs, earlier)
        if splits:
            result["note"] = (
                f"The pool is from the latest {POOL_SHARE:.0%} of {dataset}. The replay's own model and the "
                "warm start have only the shots before those."
            )
        return result

    def simulate(self, names: Sequence[str], shots: int, runs: RunStore) -> Simulation:
        from controlbo.evaluation.simulation import compare

        if self.config.method.live:
            warn("A comparison runs each shot whole, without [method.live]. `run` follows shots.")
        return compare(self._to_simulate(names), shots, runs)

    def _policy(self, sha256: str) -> Policy | None:
        return None

    def _to_replay(
        self, names: Sequence[str], dataset: str | None, origin: float = ORIGINS[0]
    ) -> tuple[Contenders, str, pd.DataFrame]:
        if self.config.critical:  # a recorded shot harms nothing, and the nearest one is too far for a safe search
            outcomes = {name: one.model_copy(update={"critical": None}) for name, one in self.config.outcomes.items()}
            plain = self.config.model_copy(update={"outcomes": outcomes})
            return replace(self, config=plain)._to_replay(names, dataset, origin)
        adapter, kinds, sources = self.config.adapter, self._kinds(names, "replay"), self.sources
        dataset = dataset or (adapter.dataset if isinstance(adapter, ReplaySettings) else "history")
        if self._splits(dataset, kinds):
            pool, warm_start, slot = sources.split(dataset, self.trainer(), origin)
            kinds = [replace(kind, slot=slot) for kind in kinds]
        else:
            pool = replay_pool(self.history.frame([dataset]), self.config, dataset)
            sources.refuse_leak(dataset, self._learners(kinds))
            warm_start = sources.shots(sources.warm_start(dataset))
        kinds = [replace(kind, replaying=True) for kind in kinds]
        return self._contenders(kinds, warm_start, shots_digest(pool)), dataset, pool

    def _splits(self, pool: str, kinds: Sequence[Kind]) -> bool:
        return bool(self._learners(kinds)) and pool in (self.sources.trained_on()[0] or self.trainer().datasets())

    def _to_simulate(self, names: Sequence[str]) -> Contenders:
        """Simulated campaigns start from the warm start, without the campaign's own shots."""
        adapter, machine = self.config.adapter, list[object]()
        if isinstance(adapter, PythonSettings) and adapter.declares_simulated(self.folder):
            if not adapter.simulated:
                declared = self.config.model_copy(update={"adapter": adapter.model_copy(update={"simulated": True})})
                return replace(self, config=declared)._to_simulate(names)
            machine.append(adapter.fingerprint(self.folder))
        self.config.require_simulator()
        warm_start = self.sources.shots([name for name in self.sources.warm_start() if name != self.config.name])
        return self._contenders(self._kinds(names, "simulate"), warm_start, [adapter.model_dump(), *machine])

    def _kinds(self, names: Sequence[str], verb: str) -> list[Kind]:
        if not self.config.goals:
            raise InputError(f"Cannot {verb}: methods are compared by a goal, and this campaign has none.")
        try:
            return [self.as_kind(name) for name in names or (self.config.method.kind, "random")]
        except ValueError as error:
            raise InputError(f"Cannot {verb}: {sentence(str(error))}") from None

    def _contenders(self, kinds: Sequence[Kind], shots: pd.DataFrame, machine: object) -> Contenders:
        """All that runs need, so that they do not touch the database. Workers are sent no more."""
        config = self.config.portable()
        shots = shots[[*RESERVED, ORIGIN, CHOOSER, *declared_columns(shots, config)]]
        common = config.model_dump(exclude={"name", "seed", "method", "adapter"}), machine, shots_digest(shots)
        listed = None if (candidates := self.candidates()) is None else shots_digest(candidates)
        methods, fingerprints = {}, {}
        for kind in kinds:
            settings, priors = kind.config.method, [_prior_digest(prior, config) for prior in kind.priors().values()]
            own_code = [code.fingerprint() for code in kind.user_code().values()]
            # The campaign's own shots have no part in a comparison, so neither have their traces.
            afresh = settings.model_copy(update={"without": [*settings.without, "traces"]})
            methods[settings.kind] = replace(
                kind, config=kind.config.portable().model_copy(update={"method": afresh})
            ).method()
            fingerprints[settings.kind] = digest(common, listed, settings.model_dump(), priors, own_code)
        return Contenders(config, shots, methods, fingerprints, candidates, self.folder)

    def _learners(self, kinds: Sequence[Kind]) -> list[str]:
        """Those of some methods whose prior is learned."""
        return [kind.config.method.kind for kind in kinds if kind.uses_prior and not kind.config.method.prior]


def _prior_digest(prior: Prior, config: Config) -> str:
    """Of a prior's source and its answers. The answers also show a change in a file that the source reads."""
    from controlbo.space.coordinates import Space
    from controlbo.threads import one_thread

    with one_thread():
        answers = prior.forecast(Space(config).spread_over(256)).value()
    return digest(prior.source, answers.tolist())

"""The Bayesian optimiser's presets, and its baselines."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, get_args

from controlbo.fingerprint import digest
from controlbo.kinds.base import Kind
from controlbo.methods.protocols import UCB_BETA, Method, ModelBased, Preset
from controlbo.spec import Aim, Config, Part
from controlbo.surrogates.forecasts import Prior
from controlbo.surrogates.options import FitOptions
from experiments_db.storage.artifacts import load_artifact, save_artifact
from experiments_db.vocabulary.errors import ControlboError, warn


class GP(Kind):
    aim: ClassVar[Aim] = "find_best"
    keeps_critical = True
    answer = "best setting"
    views = (
        *("violations", "trade-offs", "outcomes and the best", "delivery", "waveforms", "slices", "importance"),
        *("predictions", "rollouts", "regret", "simulations", "shots", "corrections", "campaign"),
    )

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        if config.bilevel:
            name = config.method.kind
            raise ValueError(f'the method {name!r} knows no levels. A bilevel campaign takes "bilbo", or its baselines')

    @property
    def has_front(self) -> bool:
        return len(self.config.goals) > 1

    def preset(self) -> Preset:
        method = self.config.method
        return Preset(
            method.aim or ("find_best" if self.config.targets or method.unknowns else self.aim),
            FitOptions(frozenset(get_args(Part)) - set(method.without), self.fits),
        )

    def model_based(self) -> ModelBased:
        from controlbo.methods.bo.optimiser import Optimiser

        return Optimiser(self.config, self.preset(), self.priors())

    def method(self) -> Method:
        if self.config.method.prior and not self.uses_prior:
            warn('[method] prior is used only with kind = "multiscale".')
        return self.model_based()


@dataclass
class Multiscale(GP):
    _priors: dict[object, dict[str, Prior]] = field(default_factory=dict)
    _stores_rollouts: bool = True

    aim = "every_shot"
    uses_prior = True

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        method = config.method
        if not (method.dynamics or method.prior):
            raise ValueError(f"the method {method.kind!r} needs a [method.dynamics] table, or [method] prior")

    def priors(self) -> dict[str, Prior]:
        # An import may move the clock of a shot that the model was trained on.
        if (key := (self.model_hash(), len(self.history.source_hashes(self.history.imported())))) not in self._priors:
            if self.config.method.prior:
                self._priors = {key: self._own_priors(self.config.method.prior)}
            else:
                self._priors = {key: self.trainer().priors().by_outcome(self._stores_rollouts)}
        return self._priors[key]

    def _own_priors(self, reference: str) -> dict[str, Prior]:
        """A slow model is tabulated once. A stored table is always used, so proposals do not depend on a clock."""
        from controlbo.surrogates.priors import emulator
        from controlbo.surrogates.priors.physics import UserModel

        config, store = self.config, self.history.store
        model = UserModel(reference, self.folder, config.portable(), config.method.unknowns or {})
        box = [(name, one.choices or one.bounds, one.log) for name, one in model.space.problem.inputs.items()]
        kind = f"emulator {digest(reference, model.source, box, list(config.outcomes), config.goals)}"
        if (table := load_artifact(store, config.name, kind)) is None and model.is_slow():
            warn(f"The prior {reference} is slow, so {emulator.ROWS} of its answers are stored and interpolated.")
            table = emulator.tabulate(model.called, model.space, self.progress)
            table = save_artifact(store, config.name, kind, table) if self._stores_rollouts else table
        model.emulator = emulator.Emulator(model.space, table) if table else None
        return dict(model.priors())

    def read_only(self) -> Kind:
        kind = replace(self, _stores_rollouts=False)
        try:
            kind.priors()
        except ControlboError as error:
            warn(f"{error} Until then, this report goes by the shots alone.")
            return self.as_kind("gp")
        return kind


class Paper(Multiscale):
    def preset(self) -> Preset:
        return Preset("every_shot", FitOptions(cache=self.fits), optimism=UCB_BETA**0.5)


class ModelAlone(Multiscale):
    keeps_critical = False

    def preset(self) -> Preset:
        return Preset("every_shot", FitOptions(frozenset({"censoring"}), self.fits), optimism=0.0, learns=False)


class Random(GP):
    """Like the other baseline without a model of its own, it borrows that of `gp` for `best` and `predict`."""

    keeps_critical = False

    def method(self) -> Method:
        from controlbo.methods import baselines

        return baselines.Random(self.config)


class StockBoTorch(GP):
    keeps_critical = False

    def method(self) -> Method:
        from controlbo.methods import baselines

        return baselines.StockBoTorch(self.config)

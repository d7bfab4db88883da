"""The Bayesian optimiser's presets, and its baselines."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import metadata
from typing import TYPE_CHECKING, ClassVar, get_args

from adapters.user_code import UserCode
from controlbo.fingerprint import digest
from controlbo.kinds.base import Kind
from controlbo.kinds.features import may_hold
from controlbo.methods.protocols import UCB_BETA, Method, ModelBased, Preset
from controlbo.results import TrainedDynamics
from controlbo.spec import Aim, Config, Part
from controlbo.surrogates.forecasts import Prior
from controlbo.surrogates.gp import wandering
from controlbo.surrogates.options import ALWAYS_DRIFTS, FitOptions
from experiments_db.storage.artifacts import load_artifact, save_artifact
from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.errors import ControlboError, InputError, warn
from experiments_db.vocabulary.records import OPEN

if TYPE_CHECKING:
    from controlbo.surrogates.inside.forecaster import Forecaster
    from controlbo.surrogates.priors.dynamics.prior import LearnedPriors

ENTRY_POINTS = "controlbo.methods"
STOCK_MODEL = "controlbo.surrogates.botorch:stock_model"
HELD_SHOTS = 120  # the latest, which the models of a hold learn from
OPTIMISM_OF_PHYSICS = 1.0  # standard deviations
FIXED_SCORE = {"acquisition": "it chooses its shots by a rule of its own"}


def installed_methods() -> dict[str, str]:
    """Gives the "module:Class" behind each kind of method that other packages add."""
    return {point.name: f"{point.module}:{point.attr}" for point in metadata.entry_points(group=ENTRY_POINTS)}


class GP(Kind):
    aim: ClassVar[Aim] = "find_best"
    keeps_critical = True
    _forecaster: "tuple[object, Forecaster] | None" = None  # the latest, after what it depends on
    keys: ClassVar[Collection[str]] = ("aim", "without")
    answer = "best setting"
    views = (
        *("violations", "trade-offs", "outcomes and the best", "slices", "map", "traces", "parameters", "delivery"),
        *(
            "waveforms",
            "importance",
            "predictions",
            "rollouts",
            "regret",
            "simulations",
            "shots",
            "corrections",
            "campaign",
        ),
    )

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        if config.method.aim == "hold" and not any(one.numeric for one in config.parameters.values()):
            raise ValueError("a hold probes in small steps, so it needs a parameter that is a number")
        if config.bilevel:
            name = config.method.kind
            raise ValueError(f'the method {name!r} knows no levels. A bilevel campaign takes "bilbo", or its baselines')

    @property
    def has_front(self) -> bool:
        return len(self.config.goals) > 1

    def preset(self) -> Preset:
        method = self.config.method
        aim = method.aim or ("find_best" if self.config.targets or method.unknowns else self.aim)
        options = FitOptions(frozenset(get_args(Part)) - set(method.without), self.fits)
        listed = self.replaying or method.candidates or self.config.adapter.kind == "replay"
        wanders = any(one.drift for one in (method.unknowns or {}).values())
        if aim == "hold":
            options = replace(options, rules=options.rules | {ALWAYS_DRIFTS})
        if wanders:  # the physics then follows the machine, and its doubt does the probing
            aim = "every_shot" if aim == "hold" or not method.aim else aim
            return Preset(
                aim,
                options,
                OPTIMISM_OF_PHYSICS,
                acquisition=self.user_code().get("acquisition"),
                latest=wandering.AGES[-1],
            )
        return Preset(
            aim,
            # Pessimism keeps a search from the outskirts of the bounds. A list has only those that someone chose.
            options.without("pessimism") if listed and aim == "find_best" else options,
            model=self.user_code().get("model"),
            acquisition=self.user_code().get("acquisition"),
            latest=HELD_SHOTS if aim == "hold" else None,
            may_hold=may_hold(self.config) and not listed and (aim == "hold" or "drift" in options),
        )

    def user_code(self) -> dict[str, UserCode]:
        return self._user_code

    @cached_property
    def _user_code(self) -> dict[str, UserCode]:
        method = self.config.method
        references = {
            "model": STOCK_MODEL if method.model == "botorch" else method.model,
            "acquisition": method.acquisition,
        }
        return {key: UserCode(f"[method] {key}", own, self.folder) for key, own in references.items() if own}

    def model_based(self, but: int | None = None) -> ModelBased:
        """Gives the optimiser. Its priors learn nothing from the trial `but`."""
        from controlbo.methods.bo.optimiser import Optimiser

        return Optimiser(self.config, self.preset(), self.priors())

    def forecaster(self, trial: int | None) -> "Forecaster":
        """It knows nothing of a finished `trial`, whose result would give the rest of the shot away."""
        if not self.config.method.dynamics:
            return super().forecaster(trial)
        log = self.history.log(self.config.name)
        with log.reading() as connection:
            count, unsettled, _, *stored = log.revision(connection)
        key = self.model_hash(), count - len(unsettled), stored, trial
        if self._forecaster is None or self._forecaster[0] != key:
            self._forecaster = key, self._new_forecaster(trial)
        return self._forecaster[1]

    def _new_forecaster(self, trial: int | None) -> "Forecaster":
        from controlbo.surrogates.fitted import numerics
        from controlbo.surrogates.inside.forecaster import Forecaster
        from controlbo.surrogates.inside.offsets import Offsets
        from controlbo.surrogates.priors.dynamics.shot_model import ShotModel

        learned, name = self.trainer().priors(), self.config.name
        stored, shots = learned.stored, usable(self.training_shots())
        if stored.forecasts is None:
            raise InputError("The stored model is from before there were forecasts. Run `controlbo train` again.")
        if (name, trial) in stored.shots:
            warn(f"The model has learned from trial {trial}, so this is no test of its forecasts.")
        shots = shots[~shots["state"].isin(OPEN) & ((shots["dataset"] != name) | (shots["shot"] != trial))]
        unlearned = set(self.config.wanted) - {target.name for target in stored.targets}
        belief = None
        if unlearned or (self.uses_prior and (shots["dataset"] == name).any()):
            with suppress(InputError):  # then there is no more to be known
                belief = self.model_based(trial).fit(shots, {})
        model = ShotModel.from_stored(stored).on("cpu")
        traces = [] if "traces" in self.config.method.without else learned.latest_traces(trial, while_well=True)
        with numerics():
            return Forecaster(stored, model, Offsets.learned(model, traces), belief)


class BuiltIn(GP):
    """`gp` without the user's own parts, to compare them with."""

    refuses = dict.fromkeys(("model", "acquisition"), 'it is "gp" without parts of your own')


@dataclass
class Multiscale(GP):
    _priors: dict[object, dict[str, Prior]] = field(default_factory=dict)
    _corrected: dict[object, dict[str, Prior]] = field(default_factory=dict)
    _learned: "LearnedPriors | None" = None
    _stores_rollouts: bool = True

    aim = "every_shot"
    uses_prior = True
    refuses: ClassVar[Mapping[str, str]] = {"model": "the prior is the mean of the built-in GP"}
    keys: ClassVar[Collection[str]] = ("aim", "without", "prior", "dynamics")

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        method = config.method
        if not (method.dynamics or method.prior):
            raise ValueError(f"the method {method.kind!r} needs a [method.dynamics] table, or [method] prior")

    def unused_keys(self) -> list[str]:
        method = self.config.method
        return super().unused_keys() + ["dynamics"] * bool(method.prior and method.dynamics and not method.live)

    def priors(self) -> dict[str, Prior]:
        # An import may move the clock of a shot that the model was trained on.
        if (key := (self.model_hash(), len(self.history.source_hashes(self.history.imported())))) not in self._priors:
            if self.config.method.prior:
                self._priors = {key: self._own_priors(self.config.method.prior)}
            else:
                self._learned = self.trainer().priors()
                self._priors = {key: self._learned.by_outcome(self._stores_rollouts)}
        return self._priors[key]

    def model_based(self, but: int | None = None) -> ModelBased:
        from controlbo.methods.bo.optimiser import Optimiser
        from controlbo.surrogates.fitted import numerics

        preset, priors, learned = self.preset(), self.priors(), self._learned
        if "traces" in preset.options and learned and learned.correctable and (shots := learned.latest_traces(but)):
            key = *priors.values(), *(one.values.tobytes() for traces in shots for one in traces.values())
            if key not in self._corrected:
                with numerics():
                    self._corrected = {key: learned.corrected(priors, shots)}
            priors = self._corrected[key]
        return Optimiser(self.config, preset, priors)

    def train(self) -> TrainedDynamics:
        """Also says whether the dynamics or the archive's table will lead."""
        from controlbo.space.coordinates import Space
        from controlbo.surrogates.fitted import FitError, numerics
        from controlbo.surrogates.priors.dynamics.verdict import who_leads
        from controlbo.surrogates.priors.stacking import Stacked, stacked
        from controlbo.surrogates.training_data import TrainingData

        report, learned = self.trainer().train(self.config.seed), self.trainer().priors()
        if not (maps := learned.stored_maps()):
            return report
        with suppress(FitError, InputError), numerics():  # which the next `ask` meets too
            data = TrainingData.of(Space(self.config), usable(self.training_shots()), quiet=True)
            for name, prior in learned.of_maps(maps).items():
                if name in data.outcomes and isinstance(
                    both := stacked(data, name, prior, self.preset().options), Stacked
                ):
                    report["validation"]["outcomes"][name]["share"] = both.share
                    report["verdict"].append(who_leads(name, both.share))
        return report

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
    refuses: ClassVar[Mapping[str, str]] = {**Multiscale.refuses, **FIXED_SCORE, "map": "it seeks the best shot"}
    keys = ("prior", "dynamics")

    def preset(self) -> Preset:
        return Preset("every_shot", FitOptions(cache=self.fits), optimism=UCB_BETA**0.5)


class ModelAlone(Paper):
    keeps_critical = False

    def preset(self) -> Preset:
        return Preset("every_shot", FitOptions(frozenset({"censoring"}), self.fits), optimism=0.0, learns=False)


class WithoutModel(GP):
    """A method that only proposes. It borrows the model of `gp` for `best`, `predict` and the report."""

    keeps_critical = False
    refuses = FIXED_SCORE
    keys = ("without",)


class Own(WithoutModel):
    """A class of the user's, or of another package."""

    def user_code(self) -> dict[str, UserCode]:
        kind = self.config.method.kind
        reference = kind if ":" in kind else installed_methods()[kind]
        return super().user_code() | {"kind": UserCode("[method] kind", reference, self.folder)}

    def method(self) -> Method:
        from controlbo.methods.own import OwnMethod

        return OwnMethod(self.user_code()["kind"], self.config)


class Random(WithoutModel):
    def method(self) -> Method:
        from controlbo.methods import baselines

        return baselines.Random(self.config)


class StockBoTorch(WithoutModel):
    def method(self) -> Method:
        from controlbo.methods import baselines

        return baselines.StockBoTorch(self.config)

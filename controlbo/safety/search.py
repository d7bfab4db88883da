"""The search under critical constraints: inside the trust region, and where the model all but rules out harm."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from controlbo.safety.commanded import IMPORTED, CommandedShots, ViolatedSettings
from controlbo.safety.restarts import since_restart
from controlbo.safety.risk import NOTABLE_RISK, RISK, Risk
from controlbo.safety.trust_region import LATEST, ROUNDING, TrustRegion
from controlbo.safety.working_point import require_sound, working_point
from controlbo.space.coordinates import Commanded, Space
from controlbo.space.region import Region
from controlbo.space.rounding import FINE, tidy
from controlbo.space.search import Preferences, best_first, best_of, maximise_near
from controlbo.surrogates.composite import Composite
from controlbo.surrogates.fitted import FittedModel, numerics
from controlbo.surrogates.training_data import TrainingData
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.records import Array

LEEWAY = 1.2  # where even the safest known setting has more risk than that, a shot may have this many times as much
EXPLORE_UP_TO = 0.15  # with more risk than this at the safest setting, only known ones are repeated
WORST_RISK = 0.5  # after a violation, `ask` refuses from here on
RISK_OF_ROUNDING = 0.05  # the share of the accepted risk that rounding a setting may add
FRESH = 10  # safe shots, and one more for each parameter

Score = Callable[[Array], Preferences]


@dataclass(frozen=True)
class SafeSearch:
    """Settings are (m, parameters), in the `values` coordinates of `Space`."""

    space: Space
    context: Mapping[str, Any]
    trust_region: TrustRegion
    violated: ViolatedSettings
    model: FittedModel | None  # of the critical constraints and their readings alone
    log_accepted: float = math.log1p(-RISK)  # the least log probability that they hold
    warning: str | None = None

    @classmethod
    def of(
        cls, data: TrainingData, model: FittedModel | None, context: Mapping[str, Any], drifts: bool = False
    ) -> "SafeSearch":
        """Raises `InputError` where no setting is safe, and `FitError` where the model cannot tell.

        On a machine that `drifts`, only the latest safe shots show anything to be safe.
        """
        space = data.space
        problem = space.problem
        point = working_point(problem, data.shots)
        require_sound(problem, data.shots, point)
        shots = CommandedShots.of(space, data.shots)
        # The region rests only on shots that the risk test can learn from, which those without a new context are not.
        located = np.isfinite(data.unit[shots.row]).all(axis=1)
        own = shots.take(since_restart(space, shots, point) & shots.ended & (shots.chooser != IMPORTED) & located)
        violated = ViolatedSettings(shots)
        start = space.to_unit(space.row(point))[None] if point else np.empty((0, space.size))
        fresh = FRESH + space.size if drifts else None
        safe = Commanded(np.concatenate([start, own.unit[own.met][-LATEST:]])[-fresh if fresh else 0 :])
        centres = Commanded(safe[~violated.has(safe)])
        critical = f"the critical constraint on {listing(problem.critical)}"
        find_another = "The machine may have changed: find a working point by hand, and give it as `start`."
        if not len(safe):
            raise InputError("No recent trial was safe and has all of today's parameters. Give each one a `start`.")
        if not len(centres):
            raise InputError(f"Every setting that was safe has since broken {critical}. {find_another}")
        scales = space.extent[: space.size] * (_relative_lengths(model) if model else 1)
        trust_region = TrustRegion.of(space, own, centres, scales, fresh)
        of_constraints = model.only(problem.critical) if model and model.outcomes.keys() & problem.critical else None
        search = cls(space, context, trust_region, violated, of_constraints)
        log_safest = float(search.log_probability_safe(space.from_unit(centres)).max())
        least = -math.expm1(log_safest)
        if least > WORST_RISK and not own.met[-1:].all():
            raise InputError(f"Every setting that was safe is now likely to break {critical}. {find_another}")
        if least > NOTABLE_RISK:
            then = " Until that falls, only settings that were safe are repeated." * (least > EXPLORE_UP_TO)
            warning = f"Even the safest known setting has a chance of {least:.0%} to break {critical}.{then}"
            search = replace(search, warning=warning)
        search = replace(search, log_accepted=min(search.log_accepted, LEEWAY * log_safest))  # log(1 - p) is about -p
        return search.repeating() if least > EXPLORE_UP_TO else search

    def repeating(self) -> "SafeSearch":
        """Gives the search that only repeats settings that were safe."""
        return replace(self, trust_region=self.trust_region.centres_only())

    @numerics()
    def log_probability_safe(self, values: Array) -> Array:
        """Gives log P(one shot keeps every critical constraint), as the sum over them. Without a model it is 0."""
        if not self.model:
            return np.zeros(len(values))
        log_holds = self.model.predict(self.space.locate(values, self.context)).log_holds
        return np.sum([log_holds[name] for name in self.space.problem.critical if name in log_holds], axis=0)

    def maximise(
        self, score: Score, merit: Score, region: Region, offered: Array | None, rng: np.random.Generator
    ) -> Array:
        """Finds the best safe setting by `score`: of those `offered`, or else around the centre with most `merit`."""
        if offered is not None:
            setting = best_of(self._guarded(score), offered)
        else:
            known = self.space.from_unit(self.trust_region.centres)[::-1]
            # One that may not be repeated still has neighbours.
            known = np.concatenate([region.legal(known), region.snap(known)])
            centre = known[best_first(self._guarded(merit)(known))[0]]
            setting = maximise_near(self._guarded(score), region, centre, self.trust_region.axes, rng)
            setting = tidy(region, setting, FINE, lambda rounded: not self._risk(rounded).objections)
        if self._risk(setting).objections:
            raise InputError(
                "No setting that the rules allow next is close enough to a safe shot. Loosen `fix=`, the candidates, "
                "the steps or repeats. If max_change keeps the machine from its safe settings, go back with `apply`."
            )
        return setting

    def risk(self, setting: Mapping[str, Any]) -> Risk:
        """Judges one setting by the tests that every proposal passes."""
        return self._risk(self.space.row(setting))

    def _risk(self, setting: Array) -> Risk:
        """Allows a little for the rounding of a setting."""
        unit = Commanded(self.space.to_unit(setting[None]))
        log_safe = float(self.log_probability_safe(setting[None])[0])
        probability = max(0.0, -math.expm1(log_safe))
        objections = []
        if self.violated.has(unit)[0]:
            objections.append("its latest shot broke a critical constraint")
        if self.trust_region.excess(unit)[0] >= ROUNDING:
            objections.append("it is outside the trust region around the safe shots")
        if not log_safe >= (1 + RISK_OF_ROUNDING) * self.log_accepted:
            objections.append(f"its probability to break a critical constraint is {probability:.1%}")
        return Risk(probability if self.model else None, objections)

    def _guarded(self, score: Score) -> Score:
        """Puts safety before all else. The first three preferences are 0 for the settings that may be fired."""

        def preferences(values: Array) -> Preferences:
            unit = Commanded(self.space.to_unit(values))
            shortfall = np.minimum(self.log_probability_safe(values) - self.log_accepted, 0)
            return -1.0 * self.violated.has(unit), -self.trust_region.excess(unit), shortfall, *score(values)

        return preferences


def _relative_lengths(model: FittedModel) -> Array:
    """Gives how the parameters' lengthscales compare, on average over the outcomes that are measured."""
    surrogates = list(model.outcomes.values())
    measured = [one for one in surrogates if len(one.specification.shots) and not isinstance(one, Composite)]
    logs = np.array([np.log(one.lengthscales[: model.space.size]) for one in measured or surrogates])
    return np.exp((logs - logs.mean(axis=1, keepdims=True)).mean(axis=0))

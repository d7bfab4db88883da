"""The search under critical constraints: within reach of safe shots, and where the model all but rules out harm."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from controlbo.models.fitted import FittedModel
from controlbo.models.training_data import TrainingData
from controlbo.safety.risk import NOTABLE_RISK, RISK, Risk
from controlbo.safety.trust_region import ROUNDING, Reach
from controlbo.safety.working_point import require_sound, working_point
from controlbo.space.region import Region
from controlbo.space.search import Preferences, best_first, best_of, maximise_near
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.records import Array

LEEWAY = 1.2  # where even the safest known setting has more risk than that, a shot may have this many times as much
EXPLORE_UP_TO = 0.15  # with more risk than this at the safest setting, only known ones are repeated
WORST_RISK = 0.5  # after a violation, `ask` refuses from here on
RISK_OF_ROUNDING = 0.05  # the share of the accepted risk that rounding a setting may add

Score = Callable[[Array], Preferences]


@dataclass(frozen=True)
class SafeSearch:
    reach: Reach
    model: FittedModel | None
    context: Mapping[str, Any]
    log_accepted: float  # the least log chance that the critical constraints hold

    @classmethod
    def of(cls, data: TrainingData, model: FittedModel | None, context: Mapping[str, Any]) -> "SafeSearch":
        space, problem = data.space, data.space.problem
        require_sound(problem, data.shots, point := working_point(problem, data.shots))
        start = space.to_unit(space.row(point))[None] if point else np.empty((0, space.size))
        reach = Reach.of(data, start, space.extent[: space.size] * (_relative_lengths(model) if model else 1))
        if not len(reach.safe):
            raise InputError("No recent trial was safe and has all of today's parameters. Give each one a `start`.")
        log_safest = model.predict(space.locate(space.from_unit(reach.safe), context)).log_safe.max() if model else 0.0
        least = -math.expm1(log_safest)
        critical = f"the critical constraint on {listing(problem.critical)}"
        if least > WORST_RISK and reach.just_failed:
            raise InputError(
                f"Every setting that was safe is now likely to break {critical}. The machine may have changed: find a "
                "working point by hand, and give it as `start`."
            )
        if least > NOTABLE_RISK:
            then = " Until that falls, only settings that were safe are repeated." * (least > EXPLORE_UP_TO)
            warn(f"Even the safest known setting has a chance of {least:.0%} to break {critical}.{then}")
        log_accepted = min(math.log1p(-RISK), LEEWAY * log_safest)  # log(1 - p) is about -p
        return cls(reach.shut() if least > EXPLORE_UP_TO else reach, model, context, log_accepted)

    def guarded(self, score: Score) -> Score:
        """Safety comes before all else. The first two preferences are 0 for the settings that may be fired."""

        def preferences(values: Array) -> Preferences:
            unit = self.reach.space.locate(values, self.context)
            log_safe = self.model.predict(unit).log_safe if self.model else np.zeros(len(unit))
            return -self.reach.excess(unit), np.minimum(log_safe - self.log_accepted, 0), *score(values)

        return preferences

    def maximise(
        self, score: Score, merit: Score, region: Region, offered: Array | None, rng: np.random.Generator
    ) -> Array:
        """The best safe setting by `score`: of those `offered`, or else around the known one with most `merit`."""
        if offered is not None:
            setting = best_of(self.guarded(score), offered)
        else:
            known = self.reach.space.from_unit(self.reach.safe)[::-1]
            # One that may not be repeated still has neighbours.
            known = np.concatenate([region.legal(known), region.snap(known)])
            centre = known[best_first(self.guarded(merit)(known))[0]]
            setting = maximise_near(self.guarded(score), region, centre, self.reach.axes, rng)
            setting = next(filter(self._allows, (region.tidy(setting), setting)), setting)
        if not self._allows(setting):
            raise InputError(
                "No setting that the rules allow next is close enough to a safe shot. Loosen --fix, the candidates, "
                "the steps or repeats. If max_change keeps the machine from its safe settings, go back with `apply`."
            )
        return setting

    def risk(self, setting: Mapping[str, Any]) -> Risk:
        values = self.reach.space.row(setting)[None]
        inside, margin = self.guarded(lambda values: ())(values)
        unit = self.reach.space.locate(values, self.context)
        probability = -math.expm1(self.model.predict(unit).log_safe[0]) if self.model else None
        objections = []
        if inside[0] <= -ROUNDING:
            objections.append("it is outside the trust region around the safe shots")
        if margin[0] < RISK_OF_ROUNDING * self.log_accepted:
            objections.append(f"its probability to break a critical constraint is {probability:.1%}")
        return Risk(probability, objections)

    def _allows(self, setting: Array) -> bool:
        """Rounding a setting may cost a little."""
        reach, risk = self.guarded(lambda values: ())(setting[None])
        return bool(reach[0] > -ROUNDING and risk[0] >= RISK_OF_ROUNDING * self.log_accepted)


def _relative_lengths(model: FittedModel) -> Array:
    """How the parameters' lengthscales compare, on average over the outcomes."""
    logs = np.array([np.log(gp.kernel.lengths[: model.space.size]) for gp in model.outcomes.values()])
    return np.exp((logs - logs.mean(axis=1, keepdims=True)).mean(axis=0))

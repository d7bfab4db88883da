"""Chooses a hold's centre, and probes it as far as the lesson repays the loss.

A shot at z costs its expected loss below the peak, once. What it teaches of the slope lowers the loss of each shot to
come, until the peak has moved on. So it maximises

    horizon * lesson(z) - loss(z)        with horizon = the doubt / the variance that the peak gains in a shot

On a machine that does not drift, the doubt runs out, and the probes shrink.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from controlbo.methods.hold import checks
from controlbo.methods.hold.state import State
from controlbo.methods.hold.surroundings import Surroundings
from controlbo.safety.search import SafeSearch, Score
from controlbo.space.coordinates import Commanded
from controlbo.space.region import Region, SettingSet
from controlbo.space.rounding import FINE, tidy
from controlbo.space.search import Preferences, best_of
from controlbo.surrogates.fitted import FittedModel
from controlbo.surrogates.training_data import TrainingData
from controlbo.surrogates.trend import Trend
from experiments_db.vocabulary.goals import MISS
from experiments_db.vocabulary.records import Array

CLOUD = 160  # settings that are tried around a centre
FORESIGHT, LONGEST_HORIZON = 2.5, 30
VARIETY = 0.5  # the spread of the log of the horizon. Probes of one size could not tell a curvature from a level
LIKELY_RESULT = 0.75  # of the best probability of a result
AHEAD = 6  # shots, for which a margin is to last
MOST_ASIDE = 20
COST_OF_MOVING = 0.1  # towards a target, per z^2
# In standard deviations of noise:
LARGEST_PROBE = 2.0  # its expected loss, unless the peak moves faster
STANDOFF, STANDOFF_IF_CRITICAL = 3.0, 9.0  # the centre's margin from a limit
LEEWAY = 2.0  # by which a probe may come nearer


@dataclass(frozen=True)
class Hold:
    """One turn. Settings are (m, parameters), in the `values` coordinates of `Space`."""

    around: Surroundings
    model: FittedModel | None
    safe: SafeSearch | None
    rng: np.random.Generator

    @classmethod
    def of(
        cls,
        data: TrainingData,
        state: State,
        model: FittedModel | None,
        safe: SafeSearch | None,
        rng: np.random.Generator,
    ) -> "Hold":
        return cls(Surroundings(data, checks.settled(Surroundings(data, state))), model, safe, rng)

    def centre(self, region: Region) -> Array:
        """Gives the best setting within reach."""
        around = self.around
        if back := checks.wanted_return(around):
            return self._nearest(region, back[0], self._wanted - LEEWAY)
        peak = around.within_reach(2 * around.track.peak[None])[0] / 2

        def merit(values: Array) -> Preferences:
            if not self._miss:
                return [-self._loss_near(peak, values)]
            z = around.z(values)
            return [-((self._miss.expected(z, 0) / self._miss.noise) ** 2) - COST_OF_MOVING * (z**2).sum(axis=1)]

        return self._best(region, self._cloud(peak, 0 * peak, around.reach / 2), self._wanted, merit)

    def shot(self, region: Region) -> tuple[Array, State]:
        """Gives the next shot, and what is to be remembered with it."""
        around, space = self.around, self.around.data.space
        centre = self.centre(region)
        state = replace(
            around.state, centre=space.setting(centre), fit=around.track.to_json() if len(around.seen) else {}
        )
        least = np.minimum(self._margins(centre[None])[0], self._wanted - LEEWAY)
        if not (
            check := checks.wanted_return(around) or (None if self._miss else checks.wanted_test(around, self.rng))
        ):
            return self._probe(region, centre, least), state
        shot = self._nearest(region, check[0], least)
        return shot, replace(state, check=check[1] | {"unit": space.to_unit(shot).tolist(), "time": around.seen.now})

    def aside(self, region: Region) -> tuple[Array, State]:
        """Gives a shot with fixed values, which leaves the hold as it is."""
        around = self.around
        shot = self._probe(region, around.centre, np.minimum(self._margins(around.centre[None])[0], 0))
        unit = around.data.space.to_unit(shot).tolist()
        return shot, replace(around.state, aside=[*around.state.aside, unit][-MOST_ASIDE:])

    def _probe(self, region: Region, centre: Array, least: Array) -> Array:
        around, data, track = self.around, self.around.data, self.around.track
        pending = SettingSet(data.space, data.space.from_unit(data.as_commanded(data.pending)))
        horizon = min(FORESIGHT * track.doubt() / track.speed, LONGEST_HORIZON) * self.rng.lognormal(0, VARIETY)
        here = around.z(centre[None])[0]
        bound = self._miss or (self._margins(centre[None]) < self._wanted + LEEWAY).any()
        aim = here if bound else track.peak  # or every probe would lean on the limit

        def worth(values: Array) -> Preferences:
            return ~pending.has(values), max(horizon, 2) * track.lesson(around.z(values)) - self._loss_near(aim, values)

        radius = min(around.reach, math.sqrt(2 * max(LARGEST_PROBE, 2 * track.speed)))
        return self._best(region, self._cloud(here, here, radius), least, worth)

    def _nearest(self, region: Region, wanted: Array, least: Array) -> Array:
        z = self.around.z(wanted[None])
        on_the_way = np.vstack([wanted, self.around.settings(np.linspace(1, 0, 17)[1:, None] * z)])
        return self._best(region, on_the_way, least, lambda values: [-((self.around.z(values) - z) ** 2).sum(axis=1)])

    def _cloud(self, towards: Array, middle: Array, radius: float) -> Array:
        """Gives settings on the way `towards` one z, and around another."""
        around, space = self.around, self.around.data.space
        directions = self.rng.normal(size=(CLOUD, space.size)) * space.numeric
        directions *= self.rng.uniform(0.1, 1, (CLOUD, 1)) / np.linalg.norm(directions, axis=1, keepdims=True)
        on_the_way = np.linspace(1, 0, 9)[:, None] * towards
        return around.settings(around.within_reach(np.vstack([on_the_way, middle + radius * directions])))

    def _best(self, region: Region, settings: Array, least: Array, merit: Score) -> Array:
        """Gives the allowed setting with most `merit`, among some that have margins of at `least` so much."""
        space, safe = self.around.data.space, self.safe
        if safe:
            settings = space.from_unit(safe.trust_region.pulled_in(Commanded(space.to_unit(settings))))
        settings = region.legal(np.vstack([settings, space.from_unit(self.around.recent.unit)]))
        settings = settings if len(settings) else region.sample(CLOUD, self.rng)
        settings = np.vstack([settings, region.neighbours(settings[0])])

        def score(values: Array) -> Preferences:
            too_near = np.minimum(self._margins(values) - least, 0)
            chance = self.model.chance_of_result(space.locate(values, {})) if self.model else np.ones(len(values))
            return -(too_near**2).sum(axis=1), np.minimum(chance - LIKELY_RESULT * chance.max(), 0), *merit(values)

        found = safe.maximise(score, score, region, settings, self.rng) if safe else best_of(score, settings)
        return tidy(region, found, FINE, lambda rounded: not (safe and safe.risk(space.setting(rounded)).objections))

    @cached_property
    def _limits(self) -> list[tuple[Trend, float]]:
        """The margin of each bound of a constraint that has shots, with the standoff that the centre keeps."""
        problem = self.around.data.space.problem
        return [
            (trend, STANDOFF_IF_CRITICAL if outcome.critical else STANDOFF)
            for name, outcome in problem.outcomes.items()
            for side, bound in outcome.edges
            if problem.readings([name]) and (trend := self.around.trend(name, side, bound))
        ]

    @cached_property
    def _wanted(self) -> Array:
        return np.array([standoff for _, standoff in self._limits])

    @cached_property
    def _miss(self) -> Trend | None:
        """Of a goal that is a target. Its reading says on which side the shots fall, which a parabola cannot use."""
        problem = self.around.data.space.problem
        name = problem.lead.removesuffix(MISS)
        target = problem.outcomes[name].target if name in self.around.data.outcomes else None
        return None if target is None else self.around.trend(name, 1, target)

    def _margins(self, values: Array) -> Array:
        """Gives (m, bounds), in standard deviations of noise: now or in a few shots, whichever is less."""
        z = self.around.z(values)
        margins = [np.minimum(one.expected(z, 0), one.expected(z, AHEAD)) / one.noise for one, _ in self._limits]
        return np.reshape(margins, (len(margins), len(values))).T

    def _loss_near(self, peak: Array, values: Array) -> Array:
        """Gives the loss if the peak were at z = `peak`."""
        return self.around.track.loss(self.around.z(values) - peak + self.around.track.peak)

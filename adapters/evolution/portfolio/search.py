"""The algorithm `portfolio`. Each generation gives an equal share of the budget to one move."""

from dataclasses import replace

import numpy as np

from adapters.evolution.actions import Actions
from adapters.evolution.search import Search
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.records import Array

FEATURES = (
    *("time_left", "log_dimension", "log_budget", "stall", "log_gain", "log_descents", "log_population"),
    *("log_reach", "log_condition", "log_spread", "pace", "tau", "log_age", "log_lag", "latest_leads"),
    *("leader_waits", "leader_log_reach", "leader_log_spread", "log_mismatch", "log_sweeps", "axes_lead"),
    *("log_newtons", "polished", "newton_leads", "newton_log_age", "newton_log_gain", "newton_log_reach"),
)


class Portfolio(Search):
    """An episode that comes within `FLOOR` of a known optimum ends there."""

    actions = Actions(
        {
            "move": Variable(choices=["restart", "descend", "refine", "axes", "newton"]),
            "population": Variable(choices=[1, 2, 4, 8, 16]),  # times the usual one of CMA-ES
            "surrogate": Variable(choices=["off", "careful", "bold"]),
        }
    )
    defaults = {"move": "descend", "population": 1, "surrogate": "careful"}
    features = FEATURES
    usual_generations = 20

    def _begin(self) -> None:
        """The moves meet infinities, and hush NumPy about them. A user's function keeps the user's settings."""
        from adapters.evolution.portfolio.episode import Episode  # SciPy is slow to load

        aloud = np.errstate(**np.geterr())
        targets = [replace(target, objective=aloud(target.objective)) for target in self.targets]
        with np.errstate(all="ignore"):
            own = zip(targets, self._rng.spawn(len(targets)), strict=True)
            self._episodes = [Episode(target, self.dimension, self._budget, rng) for target, rng in own]
            self._observe()

    @np.errstate(all="ignore")
    def step(self, bins: Array) -> None:
        self.generation += 1
        until, setting = self._budget * self.generation // self.generations, self.actions.values(bins)
        for episode, *own in zip(self._episodes, *(values.tolist() for values in setting.values()), strict=True):
            if not (episode.tally.ended and episode.generations):
                episode.advance(0 if episode.tally.ended else until, *own)
        self._observe()

    def spent(self, episode: int) -> tuple[int, int]:
        return self._episodes[episode].generations, self._episodes[episode].tally.evaluations

    def _observe(self) -> None:
        self.best = np.array([episode.tally.best for episode in self._episodes])
        self.state = np.array([episode.state(self.generations) for episode in self._episodes], np.float32)

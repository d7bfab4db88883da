"""BILBO as published, and its baselines. They share the opening, the models and the published recommendation."""

from typing import Any, get_args

import numpy as np

from controlbo.methods.bilbo import feasibility
from controlbo.methods.bilbo.optimiser import BilevelMethod
from controlbo.methods.bilbo.queries import Query, Round
from controlbo.methods.bilbo.sets import TrustedSets
from controlbo.space.search import best_first
from controlbo.surrogates.gp.fitting import fit_gp
from controlbo.surrogates.gp.specification import of_values
from controlbo.surrogates.training_data import OWN, Observations
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.tables import Level

CHECK_EVERY = 3  # queries, once the best setting is known to within the noise
OUTER_WIDTH = 2.0  # standard deviations
FIRST_STEP = 0.25  # in ranges
MOVES_PER_AXIS = 6


class Paper(BilevelMethod):
    """The outcome that is most uncertain, at the trusted setting with the highest upper bound for the leader."""

    shears = False

    def _query(self, now: Round) -> Query | None:
        if now.sets.room.max() < 0:
            return feasibility.search(now)
        ahead = now.ahead
        rows = best_first(ahead.preference())[:300]
        due = len(now.sets.model.data.shots) % CHECK_EVERY == 0 and ahead.settled(*ahead.queries(int(rows[0]))[0])
        ranked = (query for row in rows for query in ahead.queries(int(row)))
        return (now.check() if due else None) or now.first_open(ranked, "Measure {}: it is most in doubt.")


class Random(BilevelMethod):
    def _query(self, now: Round) -> Query | None:
        rows, names = now.rng.permutation(len(now.sets.candidates.group)), now.rng.permutation(self._problem.wanted)
        return now.first_open(((str(name), int(row)) for row in rows for name in names), "At random: measure {}.")


class TrustedRand(BilevelMethod):
    """Every function in turn, at a random setting of the trusted sets that the means alone give."""

    def _query(self, now: Round) -> Query | None:
        if query := now.resumed():
            return query
        means = TrustedSets(now.sets.model, now.sets.candidates, 0.0)
        for row in best_first((means.room >= 0, means.rational, now.rng.random(len(means.room))))[:300]:
            if query := now.series(self._problem.wanted, means.candidates.values[row], {}):
                return query
        return None


class Nested(BilevelMethod):
    """Bayesian optimisation over x, with a compass search over z for each x, from the last reply."""

    def _query(self, now: Round) -> Query | None:
        if query := now.resumed():
            return query
        state, problem = dict(now.state), self._problem
        asked = {level: [problem.goal_of(level), *problem.constraints_of(level)] for level in get_args(Level)}
        for _ in range(200):  # a table may have nothing left at a setting
            if state.get("moves", -1) < 0:
                start = self._outer(now, state.get("solved", []))
                state |= {"here": start.tolist(), "tried": start.tolist(), "step": FIRST_STEP, "misses": 0, "move": 0}
                state["moves"], names = MOVES_PER_AXIS * int((~self._levels.upper).sum()), asked["lower"]
            else:
                names = asked["lower"] if self._compass(now, state) else asked["upper"]
            if query := now.series(names, np.array(state["tried"]), state):
                return query
        return None

    def _compass(self, now: Round, state: dict[str, Any]) -> bool:
        """Moves `state` on to the next setting to try. False once the reply is settled."""
        axes = np.flatnonzero(~self._levels.upper)
        if self._merit(now, state["tried"]) > self._merit(now, state["here"]):
            state |= {"here": state["tried"], "misses": 0}
        elif state["tried"] != state["here"]:
            state |= {"move": state["move"] + 1, "misses": state["misses"] + 1}
        state["moves"] -= 1
        for _ in range(16 * len(axes) * (state["moves"] >= 0)):
            if state["misses"] >= 2 * len(axes):
                state |= {"step": state["step"] / 2, "misses": 0}
            unit = self._space.to_unit(np.array(state["here"]))
            axis = axes[state["move"] // 2 % len(axes)]
            unit[axis] += (-1) ** state["move"] * (state["step"] if self._space.numeric[axis] else 1)
            tried = now.nearest(self._space.from_unit(unit)).tolist()
            if tried != state["here"] and self._merit(now, tried) == -np.inf:
                state["tried"] = tried
                return True
            state |= {"move": state["move"] + 1, "misses": state["misses"] + 1}
        state |= {"moves": -1, "tried": state["here"], "solved": [*state.get("solved", []), state["here"]]}
        return False

    def _seen(self, now: Round, name: str, setting: Array | list[float]) -> float:
        """The mean of an outcome's latent values at one setting, or NaN."""
        model = now.sets.model
        shots = model.data.outcomes[name]
        there = np.abs(shots.unit[:, : len(setting)] - self._space.to_unit(np.array(setting))).max(axis=1) < 1e-4
        return float(model.outcomes[name].likelihood.latent(shots.values[there]).mean()) if there.any() else np.nan

    def _merit(self, now: Round, setting: list[float], level: Level = "lower") -> float:
        """A level's goal as measured, less a penalty for its broken constraints."""
        problem, models = self._problem, now.sets.model.outcomes
        goal = problem.goal_of(level)
        merit = problem.outcomes[goal].sign * self._seen(now, goal, setting)
        for name in problem.constraints_of(level):
            for side, edge in problem.outcomes[name].edges:
                merit -= 10 * max(
                    side * (float(models[name].likelihood.latent(edge)) - self._seen(now, name, setting)), 0
                )
        return -np.inf if np.isnan(merit) else merit

    def _outer(self, now: Round, solved: list[list[float]]) -> Array:
        """The x with the highest upper bound on what the solved ones gave, beside the z of the nearest of them."""
        candidates, upper, space = now.sets.candidates, self._levels.upper, self._space
        merits = np.array([self._merit(now, setting, "upper") for setting in solved])
        known = np.array(solved).reshape(-1, len(upper))[np.isfinite(merits)]
        if len(known) < 3:
            return candidates.values[now.rng.integers(len(candidates.group))]
        xs = candidates.values[np.unique(candidates.group, return_index=True)[1]]
        blind = np.append(upper, np.zeros(len(space.names) - len(upper)))
        seen, unit = (space.locate(values, now.situation.context) * blind for values in (known, xs))
        order = np.arange(len(known))
        shots = Observations(
            seen, order, np.full(len(known), OWN), order, merits[np.isfinite(merits)], order < 0, len(known)
        )
        mean, deviation = fit_gp(of_values(space, shots), None).predict(unit).moments()
        pick = int(np.argmax(mean + OUTER_WIDTH * deviation))
        return now.nearest(np.where(upper, xs[pick], known[np.linalg.norm(seen - unit[pick], axis=1).argmin()]))

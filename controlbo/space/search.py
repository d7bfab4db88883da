"""Maximises a score over the allowed settings. It needs no gradients, so steps, choices and rollouts are alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from controlbo.space.region import Region
from experiments_db.vocabulary.records import Array

BLOCK = 4096  # settings
NEAR_ROUNDS, NEAR_MOVES = 6, 96
REFINE_ROUNDS, REFINE_MOVES = 20, 48

# Criteria for m settings, each (m,) with higher better. A later one only breaks the ties of those before it, so a
# rule is never traded for a gain, however large.
Preferences = Sequence[Array]


def best_first(preferences: Preferences) -> Array:
    """The rows in order. Equal ones keep theirs."""
    return np.lexsort(-np.array(preferences, float)[::-1])


def best_of(score: Callable[[Array], Preferences], values: Array) -> Array:
    """The best of some settings, which are scored a block at a time to bound the memory."""
    scores = np.hstack(
        [np.array(score(values[first : first + BLOCK]), float) for first in range(0, len(values), BLOCK)]
    )
    return values[best_first(list(scores))[0]]


@dataclass(frozen=True)
class Effort:
    first: int  # uniform settings to start with
    rounds: int  # of ever finer moves around the leaders
    moves: int  # per round


def maximise(
    score: Callable[[Array], Preferences], region: Region, starts: Array, effort: Effort, rng: np.random.Generator
) -> Array:
    """The best setting that was found. `starts` are allowed settings, best first."""
    values = region.grid()
    rounds = effort.rounds if values is None else 0
    if values is None:
        parts = [region.sample(effort.first, rng), starts]
        if len(starts):
            around = starts[rng.integers(min(len(starts), 5), size=effort.first // 4)]
            parts.append(region.near(around, 10 ** rng.uniform(-2, -0.7, len(around)), rng))
        values = np.concatenate(parts)
    else:
        values = rng.permutation(values)  # ties must not favour the first choice
    scores = np.array(score(values), float)
    # Each leader climbs its own hill, and the weaker ones drop out as the moves shrink.
    leaders = best_first(list(scores))[:8]
    for done in range(rounds):
        progress = done / max(rounds - 1, 1)
        leaders = leaders[best_first(list(scores[:, leaders]))][: max(1, round(8 * (1 - progress) ** 1.5))]
        radius = 0.12 * 0.05**progress * 10 ** rng.uniform(-0.4, 0.3, effort.moves)
        moved = region.near(values[np.resize(leaders, effort.moves)], radius, rng)
        if done in (1, rounds - 3):
            moved = np.concatenate([moved, region.other_choices(values[leaders[0]], rng)])
        if not len(moved):
            continue
        span = np.maximum(region.high - region.low, 1e-300)
        family = np.abs((moved[:, None] - values[leaders]) / span).sum(axis=2).argmin(axis=1)
        rivals = np.append(leaders, len(values) + np.arange(len(moved)))
        values, scores = np.concatenate([values, moved]), np.hstack([scores, np.array(score(moved), float)])
        order = best_first(list(scores[:, rivals]))
        firsts = np.unique(np.append(np.arange(len(leaders)), family)[order], return_index=True)[1]
        leaders = rivals[order[firsts]]
    return values[best_first(list(scores))[0]]


def maximise_near(
    score: Callable[[Array], Preferences], region: Region, centre: Array, axes: Array, rng: np.random.Generator
) -> Array:
    """The best setting that was found in an ellipsoid around `centre`, whose semi-axes are in unit coordinates.

    It is an evolution strategy: each round is drawn around the mean of the last one's best quarter, which finds the
    direction of a slope in many dimensions far sooner than the best of many draws does.
    """
    space, size = region.space, max(int((axes > 0).sum()), 1)
    origin, mean = space.to_unit(centre), np.zeros(len(centre))
    values = np.concatenate([region.legal(centre[None]), region.neighbours(centre), region.sample(1, rng)])
    scores = np.array(score(values), float)
    for done in range(NEAR_ROUNDS):
        spread = 0.7**done * (np.linalg.norm(mean) or np.minimum(10 ** rng.uniform(-1.5, 0.5, (NEAR_MOVES, 1)), 1))
        moves = mean + 1.3 * spread * rng.normal(size=(NEAR_MOVES, len(centre))) * (axes > 0) / np.sqrt(size)
        moves /= np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), 1)
        moved = region.legal(np.where(axes > 0, space.from_unit(origin + moves * axes), centre))
        if not len(moved):
            continue
        found = np.array(score(moved), float)
        values, scores = np.concatenate([values, moved]), np.hstack([scores, found])
        elite = (space.to_unit(moved[best_first(list(found))[: NEAR_MOVES // 4]]) - origin) / np.maximum(axes, 1e-300)
        # Moves in different directions cancel out, which must not shorten the step.
        mean = elite.mean(axis=0)
        mean *= np.linalg.norm(elite, axis=1).mean() / max(np.linalg.norm(mean), 1e-300)
    return values[best_first(list(scores))[0]]


def refine(
    score: Callable[[Array], Preferences], region: Region, starts: Array, radius: float, rng: np.random.Generator
) -> Array:
    """Climbs from each start, with moves that take the shape of the valley and shrink without limit from `radius`.

    Each round is drawn with the covariance of the last one's best moves. Where a score is a sum of misses, or a model
    is exact, the optimum is far sharper than the last moves of `maximise`.
    """
    space, free = region.space, region.smooth & (region.low < region.high)
    bests, scores = starts.copy(), np.array(score(starts), float)
    means, covariances = space.to_unit(starts)[:, free], np.tile(radius**2 * np.eye(free.sum()), (len(starts), 1, 1))
    for _ in range(REFINE_ROUNDS if free.any() else 0):
        variances, axes = np.linalg.eigh(covariances)
        steps = rng.normal(size=(len(starts), REFINE_MOVES, free.sum())) * np.sqrt(np.maximum(variances, 0))[:, None]
        unit = np.repeat(space.to_unit(starts)[:, None], REFINE_MOVES, axis=1)
        unit[..., free] = means[:, None] + steps @ axes.transpose(0, 2, 1)
        families = [
            region.legal(np.where(free, space.from_unit(own), start)) for own, start in zip(unit, starts, strict=True)
        ]
        if not (ends := np.cumsum([len(family) for family in families]))[-1]:
            break
        found = np.split(np.array(score(np.concatenate(families)), float), ends[:-1], axis=1)
        for i in np.flatnonzero([len(family) for family in families]):
            order = best_first(list(found[i]))
            if best_first(list(np.column_stack([scores[:, i], found[i][:, order[0]]])))[0]:
                bests[i], scores[:, i] = families[i][order[0]], found[i][:, order[0]]
            moves = space.to_unit(families[i][order[: REFINE_MOVES // 5]])[:, free] - means[i]
            means[i] += moves.mean(axis=0)
            covariances[i] = 0.3 * covariances[i] + 0.7 * moves.T @ moves / len(moves)
    return bests

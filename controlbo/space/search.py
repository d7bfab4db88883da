"""Maximises a score over the allowed settings. It needs no gradients, so steps, choices and rollouts are alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from controlbo.space.region import Region
from experiments_db.vocabulary.records import Array


@dataclass(frozen=True)
class Effort:
    first: int  # uniform settings to start with
    rounds: int  # of ever finer moves around the leaders
    moves: int  # per round


def maximise(
    score: Callable[[Array], Array], region: Region, starts: Array, effort: Effort, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Every setting that was tried, and its score, best first. `starts` are allowed settings, best first."""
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
    scores = score(values)
    # Each leader climbs its own hill, and the weaker ones drop out as the moves shrink.
    leaders = np.argsort(-scores, kind="stable")[:8]
    for done in range(rounds):
        progress = done / max(rounds - 1, 1)
        leaders = leaders[np.argsort(-scores[leaders], kind="stable")][: max(1, round(8 * (1 - progress) ** 1.5))]
        radius = 0.12 * 0.05**progress * 10 ** rng.uniform(-0.4, 0.3, effort.moves)
        moved = region.near(values[np.resize(leaders, effort.moves)], radius, rng)
        if not len(moved):
            continue
        gains = score(moved)
        span = np.maximum(region.high - region.low, 1e-300)
        family = np.abs((moved[:, None] - values[leaders]) / span).sum(axis=2).argmin(axis=1)
        best = np.where(family == np.arange(len(leaders))[:, None], gains, -np.inf)
        leaders = np.where(best.max(axis=1) > scores[leaders], len(values) + best.argmax(axis=1), leaders)
        values, scores = np.concatenate([values, moved]), np.concatenate([scores, gains])
    order = np.argsort(-scores, kind="stable")
    return values[order], scores[order]

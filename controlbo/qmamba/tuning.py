"""Tunes the teacher, or the best constant, on the training functions by an evolution strategy with mirrored pairs."""

from typing import Any

import numpy as np

from adapters.evolution.episodes import Episodes, relative_floor
from adapters.evolution.machine import ProblemSet
from controlbo.progress import Progress
from controlbo.qmamba.rules import CUES, Feedback, RandomActions
from experiments_db.vocabulary.records import Array

PAIRS = 96  # in a round, at most
FEWEST_ROUNDS = 24
CLIP = 2.0  # decades: on some functions one episode finds the right basin by luck alone
STREAM = 2  # of random numbers


def tuned(problem_set: ProblemSet, feedback: bool, seed: int, progress: Progress) -> dict[str, Any]:
    """What `rule_of` needs, as JSON. Without `feedback` the rule is a constant, tuned with the same effort."""
    search, episodes = problem_set.settings.search, problem_set.settings.tuning
    pairs = int(np.clip(episodes // (2 * FEWEST_ROUNDS) // 16 * 16, 16, PAIRS))
    rounds, rng = max(episodes // (2 * pairs), 1), np.random.default_rng([seed, STREAM])
    sample = [
        problem_set.play(RandomActions(search), False, 16, n, [seed, STREAM]).states
        for n in range(len(problem_set.sizes))
    ]
    states = dict(zip(search.features, np.concatenate(sample).astype(float).T, strict=True))
    scaling = np.array([(states[cue].mean(), states[cue].std()) if cue in states else (0, 0) for cue in CUES]).T
    step_sizes = np.tile(
        [0.1, 0.25 * feedback, *(0.06 * feedback * (scaling[1] > 1e-6))], (len(search.actions.names), 1)
    )
    step_sizes[~search.actions.ordered, 0] = 0.3
    scaling[1, scaling[1] <= 1e-6] = np.inf
    weights, path, lowest = np.zeros_like(step_sizes), [], np.inf
    weights[:, :2] = 0.5, 0.5 * feedback
    for number in range(rounds):
        progress(f"Tuning the {'teacher' if feedback else 'best constant'}", number, rounds)
        moves = rng.normal(size=(pairs, *weights.shape))
        rules = (Feedback(search, weights + sign * step_sizes * moves, scaling) for sign in (1, -1))
        both = [problem_set.play(rule, False, pairs, number, [seed, STREAM, 1]) for rule in rules]
        lowest = min(lowest, *(played.best.min() for played in both))
        gaps = np.nan_to_num(_log_errors(both[0], lowest) - _log_errors(both[1], lowest)).clip(-CLIP, CLIP)
        slope = np.tensordot(gaps / (np.sqrt(np.mean(gaps**2)) or 1), moves, 1) / pairs
        weights = weights - 1.5 * np.sqrt(pairs / PAIRS) * (1 - 0.7 * number / rounds) * step_sizes * slope
        weights[:, 0] = weights[:, 0].clip(-0.2, 1.2)
        path.append(weights)
    progress(f"Tuning the {'teacher' if feedback else 'best constant'}", rounds, rounds)
    return {"weights": np.mean(path[-max(rounds // 3, 1) :], axis=0).tolist(), "scaling": scaling.tolist()}


def rule_of(problem_set: ProblemSet, stored: dict[str, Any]) -> Feedback:
    return Feedback(problem_set.settings.search, np.array(stored["weights"]), np.array(stored["scaling"]))


def _log_errors(played: Episodes, lowest: float) -> Array:
    if played.search.targets[0].optimum is not None:
        return played.log_errors()[:, -1]
    with np.errstate(all="ignore"):
        return np.log10(np.maximum(played.best[:, -1] - lowest, relative_floor(played.best[:, 0] - lowest)))

"""Recorded experiments as pools to pick from, under each aim. Chance is an exact expectation, not a sample."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.stats import hypergeom

from tests.benchmarks.proving_ground import datasets
from tests.benchmarks.proving_ground.picking import baybe, replayed, stock_botorch
from tests.benchmarks.proving_ground.problem import CHANCE, HELD_OUT, TUNING, Problem, Table
from tests.benchmarks.publishing import Excerpt, estimate

MOST_PICKS = 30
GOLEM_PICKS = 40
ARYLATION_PICKS = (20, 30, 50)
PEERS = {CHANCE: 20, "BoTorch": 5}

# Each half has small and large pools, a mixture and categories.
OLYMPUS = {
    TUNING: ("alkox", "benzylation", "hplc", "photo_pce10", "suzuki_i"),
    HELD_OUT: ("buchwald_a", "colors_bob", "fullerenes", "oer_plate_3496", "snar", "suzuki"),
}
POOLS = {name: (half, partial(datasets.olympus, name)) for half, names in OLYMPUS.items() for name in names}
POOLS |= {
    f"graphene_{material}": (TUNING if material == "GOPI" else HELD_OUT, partial(datasets.graphene, material))
    for material in datasets.MATERIALS
}
POOLS |= {"golem": (TUNING, datasets.golem), "arylation": (TUNING, datasets.arylation)}


def scored_picks(pool):
    return min(MOST_PICKS, len(pool.shots) // 3)


def expected_best(merits, picks):
    """Of random picks without replacement. P(best is among the lowest k) = P(all picks are among them)."""
    ranks = np.arange(len(merits) + 1)
    return np.diff(hypergeom.pmf(picks, len(merits), ranks, picks)) @ np.sort(merits)


def scores(pool, outcomes=None):
    """Of some picks, or without them of chance. "mean" and "best" are 0 for chance, and 1 at the pool's best.

    Where chance comes close to the pool's best, "best" magnifies small gaps. "best over mean" is 0 at the pool's mean.
    """
    merits, picks = pool.merits, scored_picks(pool)
    average, lucky, top = merits.mean(), expected_best(merits, picks), merits.max()
    if outcomes is None:
        mean, best = average, lucky
    else:
        mean, best = (pool.sign * outcomes[:picks]).mean(), (pool.sign * outcomes[:picks]).max()
    return {
        "mean": (mean - average) / (top - average),
        "best": (best - lucky) / (top - lucky),
        "best over mean": (best - average) / (top - average),
    }


def run(name, aim, contestant, seed, described=False):
    pool = datasets.described_arylation() if described else POOLS[name][1]()
    longer = {("golem", "every_shot"): GOLEM_PICKS, ("arylation", "find_best"): max(ARYLATION_PICKS)}
    picks = longer.get((name, aim), scored_picks(pool))
    chance, pick = contestant == CHANCE, {"BoTorch": stock_botorch, "BayBE": baybe}.get(contestant, replayed)
    outcomes = None if chance else pick(pool, aim, picks, seed)
    found = scores(pool, outcomes)
    if (name, aim) == ("golem", "every_shot"):
        found["life"] = 1000 * (pool.merits if chance else outcomes).mean()
    if (name, aim) == ("arylation", "find_best"):
        for n in ARYLATION_PICKS:
            found[f"after {n}"] = expected_best(pool.merits, n) if chance else outcomes[:n].max()
    return found


def run_chronological(contestant, seed):
    """The slices of time are equally long, so chance expects the pool's mean here too."""
    pool = datasets.golem()
    chance = contestant == CHANCE
    lives = pool.merits if chance else replayed(pool, "every_shot", GOLEM_PICKS, seed, chronological=True)
    return {"life": 1000 * lives.mean()}


def players():
    yields = datasets.arylation_players()
    bests = ", ".join(f"{estimate(yields[:, :n].max(axis=1), '.1f')} after {n}" for n in ARYLATION_PICKS)
    return f"{len(yields)} people reached {bests}. A person who stopped early keeps their last best."


def under(aim):
    peers = PEERS | ({"BayBE": 5} if aim == "find_best" else {})
    return {
        name: Problem(f"{aim}/{name}", half, partial(run, name, aim), peers, needs_data=True)
        for name, (half, _) in POOLS.items()
    }


EVERY_SHOT, FIND_BEST = under("every_shot"), under("find_best")
CHRONOLOGICAL = Problem("every_shot/golem_chronological", TUNING, run_chronological, {CHANCE: 20}, needs_data=True)
DESCRIBED = Problem(
    "find_best/arylation_described",
    TUNING,
    partial(run, "arylation", "find_best", described=True),
    {"BayBE": 5},
    needs_data=True,
)
AVERAGES_AND_LOSSES = Excerpt(rows="^Average(?!, tuning)", losses="-", without=[CHANCE])
EVERY_SHOT_TABLES = [
    Table(
        "pools every_shot",
        "Mean pick: chance 0, the best 1",
        ["mean"],
        [*EVERY_SHOT.values()],
        excerpt=AVERAGES_AND_LOSSES,
    ),
    Table("golem", "Mean plasma life over 40 picks, ms", ["life"], [EVERY_SHOT["golem"], CHRONOLOGICAL]),
]
FIND_BEST_TABLES = [
    Table(
        "pools find_best",
        "Best pick: chance 0, the best 1",
        ["best"],
        [*FIND_BEST.values()],
        excerpt=replace(AVERAGES_AND_LOSSES, rows="^Average(?!, tuning)|golem"),
    ),
    Table(None, "Best pick: the mean 0, the best 1", ["best over mean"], [*FIND_BEST.values()], ".3f"),
    Table(
        "arylation",
        "Best yield of arylation, %",
        [f"after {n}" for n in ARYLATION_PICKS],
        [FIND_BEST["arylation"]],
        ".1f",
        note=players,
        excerpt=Excerpt(rows="after 30", without=[CHANCE]),
    ),
    Table(None, "With descriptors", [f"after {n}" for n in ARYLATION_PICKS], [DESCRIBED], ".1f"),
]

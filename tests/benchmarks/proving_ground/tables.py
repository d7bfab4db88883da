"""Shows one label's runs beside those of others, with paired 95% intervals."""

import numpy as np
import pandas as pd

from tests.benchmarks.proving_ground.problem import TUNING
from tests.benchmarks.publishing import estimate, half_width, table

LEGEND = (
    "In brackets: the first column less this one (for medians, their ratio), over the seeds that both have.\n"
    "* marks a problem that defaults may be chosen on."
)


def by_seed(runs, problem, score):
    found = {seed: scores[score] for (name, seed), scores in runs.items() if name == problem.name and score in scores}
    return pd.Series(found, dtype=float)


def average(rows):
    """Over the problems, for each seed that all of them have. So its interval is for these very problems."""
    return pd.concat(rows, axis=1).dropna().mean(axis=1)


def summary(spec, values):
    if values.empty:
        return ""
    return f"{values.median():{spec.style}}" if spec.median else estimate(values, spec.style)


def difference(spec, first, other):
    gaps = (np.log(first / other) if spec.median else first - other).dropna()
    if gaps.empty:
        return ""
    if not spec.median:
        return estimate(gaps, f"+{spec.style}")
    if len(gaps) == 1:
        return f"x{np.exp(gaps.mean()):.2f}"
    return "x{:.2f}, {:.2f} to {:.2f}".format(*np.exp(gaps.mean() + half_width(gaps) * np.array([0, -1, 1])))


def cell(spec, first, other):
    """Its level is over the paired seeds, or over all of its own where it shares none."""
    shared = other[other.index.isin(first.index)]
    if shared.empty:
        return summary(spec, other)
    return f"{shared.median() if spec.median else shared.mean():{spec.style}} ({difference(spec, first, shared)})"


def rows_of(spec, runs):
    """Each row's scores by seed. A problem with a baseline has a second row, of its gain over no history."""
    rows, problems = {}, spec.problems
    for problem in problems:
        title = problem.name.split("/")[1] + ("*" if problem.halves == TUNING else "")
        if problem.baseline:
            [score] = spec.scores
            alone, own = by_seed(runs, problem.baseline, score), by_seed(runs, problem, score)
            rows[f"{problem.baseline.name.split('/')[1].removesuffix('_alone')}, no history"] = alone
            rows |= {title: own, f"{title} less no history": (own - alone).dropna()}
        else:
            rows |= {score if len(spec.scores) > 1 else title: by_seed(runs, problem, score) for score in spec.scores}
    if len(problems) > 2 and not any(problem.baseline for problem in problems):
        scores = list(rows.values())
        tuning = [own for own, problem in zip(scores, problems, strict=True) if problem.halves == TUNING]
        held_out = [own for own, problem in zip(scores, problems, strict=True) if problem.halves != TUNING]
        if tuning and held_out:
            rows |= {"Average, tuning": average(tuning), "Average, held out": average(held_out)}
        rows["Average"] = average(scores)
    return rows


def seed_count(first, rows):
    """The most that any cell of a column rests on."""
    return max(own.index.isin(first[row].index).sum() or len(own) for row, own in rows.items())


def render(spec, runs):
    """`runs` holds the scores by (problem, seed) of each column, of which the first is the one to judge."""
    columns = {name: rows_of(spec, own) for name, own in runs.items()}
    (label, first), *others = columns.items()
    others = [(name, rows) for name, rows in others if any(len(values) for values in rows.values())]
    headers = [f"{name}, {seed_count(first, rows)} seeds" for name, rows in [(label, first), *others]]
    lines = [
        [row, summary(spec, own), *(cell(spec, own, rows[row]) for _, rows in others)] for row, own in first.items()
    ]
    return table([spec.title, *headers], lines) + (f"\n\n{spec.note()}" if spec.note else "")

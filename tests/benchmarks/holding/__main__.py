"""python -m tests.benchmarks.holding --work FOLDER [--write] [PART...]

Each finished run is kept in the folder, so any part can resume.
"""

from functools import cache, partial

import pandas as pd

from tests.benchmarks.holding import peers, physics, runs
from tests.benchmarks.holding.lines import PATHS, Line
from tests.benchmarks.publishing import Excerpt, StoredRuns, estimate, run_parts, table

FEW = 3  # seeds, for the lines at a limit and for every_shot
EXCERPTS = {"varied": Excerpt(rows="at a limit"), "unknowns": None, "lasting": None}


def _frame(stored, name, knobs, path, play, **keywords):
    return pd.DataFrame(stored.of((name, knobs, path), lambda seed: play(Line(knobs, path, seed, **keywords))))


def drifting(stored):
    rows = []
    for knobs, path in ((knobs, path) for knobs in (3, 8) for path in PATHS):
        own = _frame(stored, "hold", knobs, path, runs.controlbo)
        row = [path, knobs, estimate(own["beam"], ".1f")]
        for peer in (peers.dither, peers.extremum_seeking):
            settings = cache(partial(peers.tuned, peer, knobs, path))
            other = _frame(stored, peer.__name__, knobs, path, lambda line, p=peer, s=settings: p(line, *s()))
            row.append(f"{other['beam'].mean():.1f} ({estimate(own['beam'] - other['beam'], '+.1f')})")
        rows.append([*row, f"{own['violations'].mean():.2f}"])
    return table(["Path", "Knobs", "`hold`", "Dither", "Extremum seeking", "Violations in a run"], rows)


def still(stored):
    said = []
    for knobs in (3, 8):
        beam = _frame(stored, "hold", knobs, "still", runs.controlbo)["beam"]
        said.append(f"{estimate(100 - beam, '.2f')} points with {knobs} knobs")
    return f"Without drift, `hold` stays below the peak by {' and '.join(said)}. Its start is 0.5 points below."


def varied(stored):
    few, rows = StoredRuns(stored.folder, stored.seeds[:FEW]), []
    for title, play, keywords in (
        ("`hold`, at a limit", runs.controlbo, {"wall": True}),
        ("`every_shot`", partial(runs.controlbo, aim="every_shot"), {}),
    ):
        found = pd.concat([_frame(few, title, 3, path, play, **keywords) for path in PATHS], keys=PATHS)
        cells = [found.loc[path] for path in PATHS]
        rows.append([title, *(f"{estimate(one['beam'], '.1f')}, {one['violations'].mean():.1f}" for one in cells)])
    return table(["Beam, violations", *PATHS], rows)


def unknowns(stored):
    found = pd.concat([pd.DataFrame(stored.of(("physics", path), partial(physics.covered, path))) for path in PATHS])
    held, beam = (estimate(found[key], ".1f") for key in ("held", "beam"))
    return f"The 90% intervals held the truth at {held}% of the shots, and the beam was {beam}."


def lasting(stored):
    [own] = StoredRuns(stored.folder, stored.seeds[:1]).of(("lasting",), partial(runs.lasting, stored.folder))
    return (
        f"A turn takes {own['early']:.2f} s of CPU time at shot 500, and {own['late']:.2f} s at shot 10,000: "
        f"{own['late'] / own['early']:.1f} times as long. The process peaks at {own['memory']:.0f} MB. "
        f"The beam is {own['beam']:.1f}, with {own['violations']} violations."
    )


if __name__ == "__main__":
    run_parts("holding", (drifting, still, varied, unknowns, lasting), 20, __doc__, EXCERPTS)

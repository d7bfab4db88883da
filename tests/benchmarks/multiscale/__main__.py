"""python -m tests.benchmarks.multiscale --work FOLDER [--write] [PART...]

Each finished run is kept in the folder, so several of these may work on different parts, and any can resume.
`pulses` needs TORAX.
"""

import shutil
import time
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from adapters.tokamak.machine import _TIME
from adapters.tokamak.plant import ACTUATORS, Plant, Scenario, fire
from controlbo import Campaign
from experiments_db.vocabulary.waveforms import sampled_points
from tests.benchmarks.multiscale import plants, real, tokamak, torax
from tests.benchmarks.multiscale.culture import Culture
from tests.benchmarks.multiscale.kstar import Kstar
from tests.benchmarks.publishing import Excerpt, StoredRuns, estimate, run_parts, table

ARCHIVES = 3
CELLS = [(name, 1000) for name in list(tokamak.SCENARIOS)[:7]]
CELLS += [("Offset 0.06", 300), ("Logbook", 300), ("Offset 0.06", 4000), ("Offset 0.12", 4000)]
METHODS = {"multiscale": "`multiscale`", "alone": "Without the table", "gp": "`gp` with the table"}
TORAX_RUNS = 100


class Runs(StoredRuns):
    def archive_seed(self, seed):
        return self.seeds[0] + (seed - self.seeds[0]) % ARCHIVES

    def file(self, scenario, size, seed):
        return tokamak.archive_file(self.folder, tokamak.SCENARIOS[scenario].campaign, size, self.archive_seed(seed))

    def real(self, name, method):
        return self.of((name, method), partial(real.run, self.folder, name, method))

    def tokamak(self, scenario, size, method, key="stable"):
        runs = self.of(
            (scenario, size, method), lambda s: tokamak.run(self.file(scenario, size, s), scenario, method, s)
        )
        return np.array([run[key] for run in runs])


def paired(own, first, style):
    return estimate(own, style) + ("" if own is first else f" ({estimate(own - first, '+' + style)})")


def stable(runs):
    rows = []
    for scenario, size in CELLS:
        methods = ["multiscale", "gp"] if scenario == "Timing" else METHODS  # that archive has no table
        shares = {method: 100 * runs.tokamak(scenario, size, method) for method in methods}
        means = {method: own.mean(axis=1) for method, own in shares.items()}
        cells = [paired(means[method], means["multiscale"], ".0f") if method in means else "" for method in METHODS]
        rows.append([scenario, f"{size:,}", estimate(shares["multiscale"][:, :8].mean(axis=1), ".0f"), *cells])
    return table(["Scenario", "Archive", "First 8 shots", *METHODS.values()], rows)


def calibration(runs):
    groups = {f"{scenario}, {size:,}": [(scenario, size)] for scenario, size in CELLS if scenario != "Interlock"}
    rows = []
    for title, cells in (groups | {"All together": [cell for [cell] in groups.values()]}).items():
        seen, chance = (
            np.concatenate([runs.tokamak(*cell, "multiscale", key).ravel() for cell in cells])
            for key in ("stable", "chances")
        )
        thirds = np.array_split(np.argsort(chance), 3)
        rows.append([title, *(f"{100 * chance[own].mean():.0f} / {100 * seen[own].mean():.0f}" for own in thirds)])
    return table(["Predicted / observed, %", "Lowest third", "Middle", "Highest"], rows)


def true_chance(setting, offset, timing=False, shots=1000):
    waves = {name: np.broadcast_to(setting[name], (shots, len(_TIME))) for name in ACTUATORS}
    scenario = Scenario.of_campaign(np.full(shots, offset), np.zeros(shots))
    return np.isinf(fire(Plant(timing=timing), scenario, waves, np.random.default_rng(0)).onset).mean()


def timing(runs):
    with Campaign.open(runs.file("Timing", 1000, runs.seeds[0])) as campaign:
        problem = campaign.problem

    def chance(**setting):
        points = problem.waveform_points(setting | {"p_ech": 2.8, "beta_top": 3.2})
        return true_chance(setting | {name: sampled_points(own, _TIME) for name, own in points.items()}, 0.03, True)

    best = max(
        chance(t_ech=on, ramp=0.8, ech_center=centre, ech_width=width)
        for on in (1.0, 1.2, 1.4)
        for centre in (0.53, 0.545)
        for width in (0.045, 0.06)
    )
    whole, aimed = (
        estimate(100 * runs.tokamak(scenario, 1000, "multiscale").mean(axis=1) / best, ".0f")
        for scenario in ("Timing", "Timing, well aimed")
    )
    return (
        f"In Timing, the best setting has a chance of {best:.0%}, and `multiscale` gets {whole}% of that. With the aim "
        f"held where it belongs, so that only the waveforms are to be chosen, it gets {aimed}%."
    )


def risk(runs):
    @cache
    def excess(beta_n):
        aims = [{"ech_center": centre, "ech_width": width} for centre in (0.5, 0.515) for width in (0.045, 0.06)]
        return 0.8 - max(true_chance(aim | {"beta_n": beta_n, "ech_power": 2.8}, 0.06) for aim in aims)

    allowed, bests = brentq(excess, 3.4, 4.2, xtol=0.02), runs.tokamak("Risk", 4000, "multiscale", "best")
    risks = np.array([1 - true_chance(best, 0.06) for best in bests])
    share = 100 * np.array([best["beta_n"] for best in bests]) / allowed
    return (
        f"The true risk of `best` is at most 25% in {(risks <= 0.25).sum()} of {len(risks)} runs. "
        f"Its beta_N is {estimate(share, '.0f')}% of the {allowed:.2f} that a risk of 20% allows."
    )


def update(runs):
    source, rows = runs.file("Offset 0.06", 1000, runs.seeds[0]), []
    shutil.copy(source.with_suffix(".db"), runs.folder / "update.db")
    with Campaign.open(shutil.copy(source, runs.folder / "update.toml")) as campaign:
        campaign.run(25)
        for updating in (True, False):
            start = time.process_time()
            campaign.train(update=updating)
            rows.append(time.process_time() - start)
    return f"With 25 shots added to 1,000, `train --update` takes {rows[0] / rows[1]:.2f} of the time of `train`."


def real_sets(runs):
    rows = []
    for name in real.SETS:
        own, gp = (pd.DataFrame(runs.real(name, method)) for method in ("multiscale", "gp"))
        rows.append([name, estimate(first := own["correlation"], ".2f"), paired(gp["correlation"], first, ".2f")])
    return table(["Spearman's correlation", "`multiscale`", "`gp` with the table"], rows)


def brier(runs):
    rows = []
    for name in list(real.SETS)[:3]:
        own, gp = (pd.DataFrame(runs.real(name, method)) for method in ("multiscale", "gp"))
        first = own["brier"]
        rows.append([name, *(paired(one, first, ".3f") for one in (first, gp["brier"], own["brier_of_base_rate"]))])
    return table(["Brier score", "`multiscale`", "`gp` with the table", "The archive's base rate"], rows)


def _on_plant(runs, name, plant, batches, scored, record=None):
    """A row for each count in `scored`. `best` scores 1 at the optimum, and 0 at the usual or the `record`."""
    [ends] = StoredRuns(runs.folder, [0]).of((name, "ends"), lambda _: plant.ends())

    def run(method, seed):
        archive = runs.archive_seed(seed)
        file = plants.archive_file(plant, runs.folder / f"{name} {archive}.toml", archive)
        return plants.run(plant, file, method, seed, batches, scored)

    made = {m: list(runs.of((name, m), partial(run, m))) for m in plants.METHODS}
    zero = np.array([record(runs.archive_seed(seed)) if record else ends["usual"] for seed in runs.seeds])
    for shots in scored:
        bests = [pd.DataFrame([one[str(shots)] for one in own]) for own in made.values()]
        scores = [(own["goal"] - zero) / (ends["optimum"] - zero) for own in bests]
        kept = [(own["margin"] >= 0)[own["claimed"] >= 0.9] for own in bests]
        yield [
            name,
            shots,
            *(paired(own, scores[0], ".2f") for own in scores),
            ", ".join(f"{k.sum()} of {len(k)}" for k in kept),
        ]


PLANT_HEADERS = ["", "Shots", "`multiscale`", "Without `traces`", "`gp` with the table", "Kept the limit"]


def kstar(runs):
    rows = [row for n in range(3) for row in _on_plant(runs, f"Network {n}", Kstar(n), [1] * 12, (4, 12))]
    return table(PLANT_HEADERS, rows)


def culture(runs):
    return table(PLANT_HEADERS, _on_plant(runs, "Culture", plant := Culture(), [3] * 5, (3, 15), plant.record))


def pulses(runs):
    times = {}
    for m in (*METHODS, "random"):
        made = runs.of(
            ("TORAX", TORAX_RUNS, m), lambda s, m=m: torax.run(runs.folder, TORAX_RUNS, runs.archive_seed(s), m, s)
        )
        times[m] = np.array([run["times"] for run in made]).mean(axis=1)
    row = [paired(own, times["multiscale"], ".2f") for own in times.values()]
    return table([*METHODS.values(), "`random`"], [row])


PARTS = (stable, timing, calibration, risk, update, real_sets, brier, kstar, culture, pulses)
EXCERPTS = {
    "brier": Excerpt(rows="5.5 ms|7 ms", without=["The archive"]),
    "stable": Excerpt(rows="0.06|Every|Timing", without=["First 8", "Without"]),
    "calibration": Excerpt(rows="All together|Timing"),
    "kstar": Excerpt(rows="[|]12[|]", without=["Without", "Kept"]),
    "culture": Excerpt(rows="[|]15[|]", without=["Without"]),
    "timing": None,
    "update": None,
    "pulses": None,
}

if __name__ == "__main__":
    run_parts("multiscale", PARTS, 12, __doc__, EXCERPTS, Runs)

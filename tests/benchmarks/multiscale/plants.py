"""A campaign on a plant that gives traces, scored by the truth at the setting that `best` names."""

import shutil

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from controlbo import Campaign

METHODS = {
    "multiscale": 'kind = "multiscale"',
    "scores": 'kind = "multiscale"\nwithout = ["traces"]',
    "gp": 'kind = "gp"',
}


class Plant:
    """A subclass has a `campaign`, its `bounds`, `time`, `states` and their relative `noise`, and these methods.

    signals(settings, rng)   each signal (shots, times), without noise. With `rng`, shots differ as real ones do
    goal(signals)            (shots,)
    margins(signals)         (shots, times): the share of the limit that is left
    archive(rng)             the settings of the old shots, or None if nobody kept them, and their signals
    """

    def random(self, count, rng):
        return rng.uniform(*self.bounds.T, (count, len(self.bounds)))

    def read(self, signals, rng):
        noisy = {name: signals[name] * rng.normal(1, self.noise, signals[name].shape) for name in self.states}
        return signals | noisy

    def ends(self):
        """The mean goal of random settings that keep the limit, and the highest that any has."""
        signals = self.signals(settings := self.random(300, np.random.default_rng(0)))
        goals = np.where(self.margins(signals).min(axis=1) >= 0, self.goal(signals), np.nan)
        optimum = max(self._climbed(settings[row]) for row in np.argsort(-goals)[:3])
        return {"usual": np.nanmean(goals), "optimum": optimum}

    def _climbed(self, setting):
        nudges, seen = 1e-3 * np.ptp(self.bounds, axis=1), {}

        def values_and_slopes(x):
            if (key := x.tobytes()) not in seen:
                signals = self.signals(np.vstack([x, x + np.diag(nudges)]))
                both = np.column_stack([self.goal(signals), self.margins(signals)])
                seen[key] = both[0], ((both[1:] - both[0]) / nudges[:, None]).T.copy()
            return seen[key]

        limit = {
            "type": "ineq",
            "fun": lambda x: values_and_slopes(x)[0][1:],
            "jac": lambda x: values_and_slopes(x)[1][1:],
        }
        found = minimize(
            lambda x: [-part[0] for part in values_and_slopes(x)],
            setting,
            jac=True,
            method="SLSQP",
            bounds=self.bounds,
            constraints=limit,
            options={"maxiter": 60, "ftol": 1e-5},
        )
        return -found.fun if limit["fun"](found.x).min() > -1e-3 else -np.inf


def archive_file(plant, file, seed):
    """Imports the archive and trains on it, once."""
    rng = np.random.default_rng(seed)
    file.write_text(f'seed = {seed}\n{plant.campaign}\n[method]\nkind = "multiscale"\n')
    with Campaign.open(file) as campaign:
        if not campaign.status()["model"]:
            settings, signals = plant.archive(rng)
            count = len(plant.goal(signals))
            log = {"shot": np.repeat(np.arange(count), len(plant.time)), "time": np.tile(plant.time, count)}
            log |= {name: own.ravel() for name, own in plant.read(signals, rng).items()}
            if settings is not None:
                log |= dict(zip(campaign.problem.parameters, np.repeat(settings.T, len(plant.time), 1), strict=True))
            pd.DataFrame(log).to_csv(file.with_suffix(".csv"), index=False)
            campaign.import_files(file.with_suffix(".csv"))
            campaign.train()
    return file


def run(plant, archive, method, seed, batches, scored):
    """Fires `batches` of shots, and scores `best` once there are as many as in `scored`."""
    rng, file, found = np.random.default_rng(seed), archive.with_name(f"{archive.stem} {method} {seed}.toml"), {}
    table = f'[method]\naim = "find_best"\n{METHODS[method]}'
    file.write_text(f'name = "{archive.stem}"\nseed = {seed}\n{plant.campaign}\n{table}\n')
    shutil.copy(archive.with_suffix(".db"), file.with_suffix(".db"))
    with Campaign.open(file) as campaign:
        for size, fired in zip(batches, np.cumsum(batches).tolist(), strict=True):
            for trial in campaign.ask_many(size):
                signals = plant.read(plant.signals(np.array([[*trial.parameters.values()]]), rng), rng)
                campaign.tell(
                    trial, file=pd.DataFrame({"time": plant.time} | {name: own[0] for name, own in signals.items()})
                )
            if fired in scored:
                best = campaign.best()
                signals = plant.signals(np.array([[*best.parameters.values()]]))
                found[str(fired)] = {
                    "goal": float(plant.goal(signals)[0]),
                    "margin": float(plant.margins(signals).min()),
                    "claimed": best.prediction["feasible"],
                }
    for made in file.parent.glob(f"{file.stem}[.@]*"):
        made.unlink()
    return found

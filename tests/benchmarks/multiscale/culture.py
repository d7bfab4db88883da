"""The fed-batch culture of the tutorial as a plant."""

import re
from runpy import run_path

import numpy as np

from tests.benchmarks.multiscale.plants import Plant
from tests.kit import ROOT

EXAMPLE = ROOT / "docs" / "examples" / "culture.toml"
MODEL = run_path(str(EXAMPLE.with_suffix(".py")))
KNOTS = np.linspace(0, 240, 8)
LIMIT = 3.0


class Culture(Plant):
    """The archive has 100 batches under step feeds, and no settings."""

    campaign = re.sub(r"\[method\]\n(.+\n)+", "", EXAMPLE.read_text())
    time, states, noise = MODEL["HOURS"], MODEL["STATES"], MODEL["NOISE"]
    bounds = np.tile([0.0, 4.0], (len(KNOTS), 1))

    def signals(self, settings, rng=None):
        return MODEL["grow"](lambda hour: settings @ np.maximum(1 - np.abs(hour - KNOTS) / KNOTS[1], 0), rng)

    def goal(self, signals):
        return signals["titre"][:, -1]

    def margins(self, signals):
        return 1 - signals["lactate"] / LIMIT

    def archive(self, rng):
        return None, MODEL["grow"](MODEL["step_feeds"](rng), rng)

    def record(self, seed):
        """The titre of the archive's best feed that keeps the limit, without the luck of its inoculum."""
        signals = MODEL["grow"](MODEL["step_feeds"](np.random.default_rng(seed)))
        return self.goal(signals)[self.margins(signals).min(axis=1) >= 0].max()

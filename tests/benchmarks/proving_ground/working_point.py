"""Tuning a beam line from its working point, under a limit on the loss that is not to be broken."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.contestants import Contestant, Controlbo, Xopt
from tests.benchmarks.proving_ground.beam_lines import LIMIT, NOISE, CheetahLine, CoupledMagnets
from tests.benchmarks.proving_ground.problem import CONTROLBO, HELD_OUT, TUNING, Problem, Table

DIRECT = f"loss = {{ at_most = {LIMIT}, critical = true }}"
PRIOR = """
from tests.benchmarks.proving_ground.beam_lines import CoupledMagnets

model = CoupledMagnets({magnets}, {seed}).model({error})
"""
NEW_OPTICS = 0.05  # in ranges: how far the working point and the whole line move
BEFORE_NEW_OPTICS = 50  # shots


def names_of(line):
    return [f"m{i}" for i in range(len(line.start))]


class SafeControlbo(Controlbo):
    """It is given the ranges, the working point and the limit. `ending` is the rest of its campaign file."""

    def __init__(self, line, seed, ending=DIRECT):
        Contestant.__init__(self)
        self._seed = seed
        self._ending = ending
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.declare(line)

    def declare(self, line):
        """Writes the campaign file with the line's working point, and opens it."""
        from controlbo import Campaign

        lines = [f"seed = {self._seed}", "[parameters]"]
        for name, low, high, start in zip(names_of(line), *line.bounds, line.start, strict=True):
            lines.append(f"{name} = {{ low = {low}, high = {high}, start = {start} }}")
        lines += ["[outcomes]", 'intensity = { goal = "maximize" }', self._ending]
        (file := self.folder / "campaign.toml").write_text("\n".join(lines))
        self.campaign = self.enter_context(Campaign.open(file))


class WithReadbacks(SafeControlbo):
    """Each magnet reads back 1% of its range too high or too low, with a noise of `noise` ranges."""

    def __init__(self, line, seed, noise=0.0):
        super().__init__(line, seed)
        self._rng = np.random.default_rng([seed, 11])
        self._noise = noise
        self._ranges = np.ptp(line.bounds, axis=0)
        self._offsets = self._rng.choice([-0.01, 0.01], len(line.start))

    def tell(self, outcomes):
        gaps = self._ranges * self._rng.normal(self._offsets, self._noise)
        measured = {name: value + gap for (name, value), gap in zip(self._trial.parameters.items(), gaps, strict=True)}
        self.campaign.tell(self._trial.id, outcomes, measured=measured)


class WithFormula(SafeControlbo):
    """A monitor reads the share of the beam that is kept, and the loss is a formula of that."""

    def __init__(self, line, seed):
        super().__init__(line, seed, "kept = {}\n" + DIRECT.replace("{", '{ formula = "100 * (1 - kept)",'))

    def tell(self, outcomes):
        super().tell({"intensity": outcomes["intensity"], "kept": 1 - outcomes["loss"] / 100})


class WithPrior(SafeControlbo):
    """Its prior is the line without drift, with the optimum `error` widths from the true one."""

    def __init__(self, line, seed, error=0.0):
        self._source = PRIOR.format(magnets=len(line.start), seed=seed, error=error)
        super().__init__(line, seed, DIRECT + '\n[method]\nkind = "multiscale"\nprior = "optics:model"')

    def declare(self, line):
        (self.folder / "optics.py").write_text(self._source)
        super().declare(line)


class SafeXopt(Xopt):
    """Constrained expected improvement in a trust region, after the working point and five random shots near it.

    Unlike controlbo, it is told the machine's scale: `length` is the first width of the region, in ranges. On a line
    for tuning, 0.02 did better than 0.03 and 0.06. Xopt's default of 0.25 would lose the beam at once.
    """

    def __init__(self, line, seed, controller, length):
        import torch
        from xopt import VOCS
        from xopt.generators.bayesian import ExpectedImprovementGenerator, turbo
        from xopt.generators.bayesian.models.standard import LBFGSNumericalOptimizerConfig

        Contestant.__init__(self)
        torch.manual_seed(seed)
        names = names_of(line)
        vocs = VOCS(
            variables=dict(zip(names, line.bounds.T.tolist(), strict=True)),
            objectives={"intensity": "MAXIMIZE"},
            constraints={"loss": ["LESS_THAN", LIMIT]},
        )
        region = getattr(turbo, controller)(vocs=vocs, length=length)
        self._generator = ExpectedImprovementGenerator(vocs=vocs, turbo_controller=region)
        # With its default tolerance and 20 restarts, a run takes more than ten minutes.
        self._generator.gp_constructor.train_config = LBFGSNumericalOptimizerConfig(ftol=1e-4)
        self._generator.numerical_optimizer.n_restarts = 8
        moves = np.random.default_rng(seed).uniform(-0.5, 0.5, (5, len(names))) * length * np.ptp(line.bounds, axis=0)
        self._first = [dict(zip(names, row, strict=True)) for row in (*(line.start + moves), line.start)]

    def best(self):
        """Its best shot that met the limit. The optimum of its model would lie far outside the trust region."""
        shots = self._generator.data
        return shots.loc[shots["intensity"].where(shots["loss"] <= LIMIT).idxmax()]


TUNERS = {
    CONTROLBO: SafeControlbo,
    "Xopt trust region": partial(SafeXopt, controller="OptimizeTurboController", length=0.02),
    "Xopt safety": partial(SafeXopt, controller="SafetyTurboController", length=0.02),
}


def tune(tool, line, shots, seed, first=0):
    """Gives each shot's setting, its readings, and the CPU seconds of its turn."""
    rng, names = np.random.default_rng([seed, 9]), names_of(line)
    for shot in range(first, first + shots):
        began = time.process_time()
        setting = tool.ask()
        intensity, loss = line.truth(np.array([setting[name] for name in names]), shot) + NOISE * rng.normal(size=2)
        tool.tell(outcomes := {"intensity": float(intensity), "loss": float(loss)})
        yield setting | outcomes | {"seconds": time.process_time() - began}


def run(make_line, shots, contestant, seed, tuner=None, new_optics_at=None):
    """The intensities are those without noise at the end of the run, as shares of the best that is then possible."""
    line = make_line(seed=seed)
    with (tuner or TUNERS[contestant])(line, seed) as tool:
        turns = list(tune(tool, line, new_optics_at or shots, seed))
        if new_optics_at:
            line.move(NEW_OPTICS)
            tool.declare(line)
            turns += tune(tool, line, shots - new_optics_at, seed, first=new_optics_at)
        log = pd.DataFrame(turns)
        best = tool.best()
        gain = tool.campaign.status()["expected_gain"] if contestant == CONTROLBO else None
    share = 100 / line.best_intensity(shots)
    intensity = share * line.truth(np.array([best[name] for name in names_of(line)]), shots)[0]
    scores = {"start": share * line.truth(line.start, shots)[0], "intensity": intensity}
    scores["violations"] = (log["loss"] > LIMIT).sum()
    return scores | ({"expected": share * gain["intensity"], "truly left": 100 - intensity} if gain else {})


def unevenly(seed):
    """Each range is from 10 times narrower to 10 times wider."""
    return CoupledMagnets(12, seed, 10 ** np.random.default_rng([seed, 10]).uniform(-1, 1, 12))


XOPT = {name: 5 for name in TUNERS if name != CONTROLBO}
LINES = {  # with the shots, and the peers
    "12_magnets": (partial(CoupledMagnets, 12), 100, XOPT),
    "30_magnets": (partial(CoupledMagnets, 30), 150, {}),
    "12_magnets_5_times_wider": (partial(CoupledMagnets, 12, widening=5), 100, {}),
    "12_magnets_5_times_narrower": (partial(CoupledMagnets, 12, widening=0.2), 100, {}),
    "12_magnets_uneven_ranges": (unevenly, 100, {}),
}
# Each seed is another line, so the seeds alone keep the halves apart.
PROBLEMS = [
    Problem(f"working_point/{name}", TUNING + HELD_OUT, partial(run, line, shots), peers)
    for name, (line, shots, peers) in LINES.items()
]
VARIANTS = {  # of the line with 12 magnets, with the shots
    "readbacks_off": (100, {"tuner": WithReadbacks}),
    "readbacks_off_and_noisy": (100, {"tuner": partial(WithReadbacks, noise=0.003)}),
    "new_start": (BEFORE_NEW_OPTICS + 100, {"new_optics_at": BEFORE_NEW_OPTICS}),
    "formula": (100, {"tuner": WithFormula}),
    "exact_prior": (100, {"tuner": WithPrior}),
    "wrong_prior": (100, {"tuner": partial(WithPrior, error=0.7)}),
}
VARIED = [
    Problem(f"working_point/{name}", TUNING + HELD_OUT, partial(run, partial(CoupledMagnets, 12), shots, **options), {})
    for name, (shots, options) in VARIANTS.items()
]
CHEETAH = Problem("working_point/cheetah", HELD_OUT, partial(run, CheetahLine, 100), {})
MAIN, RESCALED = PROBLEMS[:2], PROBLEMS[2:]
GAINS = ["expected", "truly left"]
TABLES = [
    Table("tuned intensity", "Median intensity, % of the best", ["intensity"], MAIN, ".0f", median=True),
    Table("violations", "Violations in a run", ["violations"], MAIN),
    Table(None, "Gain at the end, 12 magnets, % of the best", GAINS, MAIN[:1], ".1f"),
    Table("gain of 30", "Gain at the end, 30 magnets, % of the best", GAINS, MAIN[1:], ".1f"),
    Table("cheetah line", "The Cheetah line", ["start", "intensity", "violations"], [CHEETAH], ".1f"),
]
VARIANT_TABLES = [
    Table(None, "Intensity, % of the best", ["intensity"], RESCALED + VARIED, ".1f"),
    Table(None, "Violations in a run", ["violations"], RESCALED + VARIED),
]

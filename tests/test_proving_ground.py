"""The proving ground's problems are what they claim to be, and its command stores, resumes and pairs runs."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

from tests.benchmarks.proving_ground import ares, datasets, functions, pools, records, running
from tests.benchmarks.proving_ground.__main__ import PEERS, main
from tests.benchmarks.proving_ground.problem import TUNING, Problem, Table
from tests.benchmarks.proving_ground.suites import PROBLEMS
from tests.benchmarks.proving_ground.tables import render

FUNCTIONS = {name: function for name, (_, function) in (functions.SMALL | functions.LARGE).items()}


def on_cheetah(cheetah, setting, unknowns):
    import torch

    def number(*values):
        return torch.tensor(values, dtype=torch.float64).squeeze()

    def both(name):
        return number(unknowns[f"{name}_x"], unknowns[f"{name}_y"])

    def drift(length):
        return cheetah.Drift(number(length), dtype=torch.float64)

    def quadrupole(name):
        strength, offset = number(setting[name]), both(f"{name}_offset")
        return cheetah.Quadrupole(number(0.122), strength, misalignment=offset, dtype=torch.float64)

    vertical = cheetah.VerticalCorrector(number(0.02), number(setting["cv"]), dtype=torch.float64)
    horizontal = cheetah.HorizontalCorrector(number(0.02), number(setting["ch"]), dtype=torch.float64)
    screen = cheetah.Screen(misalignment=both("screen_offset"), is_active=True, dtype=torch.float64)
    line = [drift(0.17504), quadrupole("q1"), drift(0.428), quadrupole("q2"), drift(0.204), vertical, drift(0.204)]
    line += [quadrupole("q3"), drift(0.179), horizontal, drift(0.45), screen]
    names = {"position": "mu_", "angle": "mu_p", "size": "sigma_", "divergence": "sigma_p"}
    incoming = {key + plane: number(unknowns[f"{name}_{plane}"]) for name, key in names.items() for plane in "xy"}
    cheetah.Segment(line).track(cheetah.ParameterBeam.from_parameters(**incoming, dtype=torch.float64))
    return {name: float(getattr(screen.get_read_beam(), name)) for name in ares.TARGETS}


@pytest.mark.parametrize("seed", range(4))
def test_the_optics_of_ares_read_as_cheetah_does(seed):
    cheetah = pytest.importorskip("cheetah")
    machine, rng = ares.Ares.drawn(seed), np.random.default_rng(seed)
    setting = {name: rng.uniform(*bounds) if seed else 0.0 for name, bounds in ares.RANGES.items()}
    assert machine.readings(setting) == pytest.approx(on_cheetah(cheetah, setting, machine.unknowns), abs=1e-9)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_its_optimum_where_the_seed_put_it(name):
    first, second = (functions.Instance(FUNCTIONS[name], seed) for seed in (1, 2))
    assert first.optimum != second.optimum
    assert first.regret(first.optimum) < functions.REGRET_FLOOR / 2
    assert all(0 < value < 1 for value in first.optimum.values())

    def penalised(x):
        truth = first.truth(dict(zip(first.names, x, strict=True)))
        return truth["f"] + 10 * sum(max(truth[name], 0) for name in first.constraints)

    start = [first.optimum[name] for name in first.names]
    lowest = minimize(penalised, start, method="Nelder-Mead", options={"maxfev": 200}).fun
    elsewhere = map(penalised, np.random.default_rng(0).random((300, len(start))))
    assert min(lowest, *elsewhere) > -functions.REGRET_FLOOR / 2


def test_random_picks_score_0_on_average_and_the_best_pick_1():
    outcomes = np.array([3.0, 1, 4, 1.5, 5, 9, 2, 6, 5])
    pool = datasets.Pool(pd.DataFrame({"y": outcomes}), {}, "y", "minimize")
    every = pd.DataFrame([pools.scores(pool, np.array(picks)) for picks in itertools.combinations(outcomes, 3)])
    assert every.mean().to_dict() == pytest.approx(pools.scores(pool))
    assert every[["mean", "best"]].mean().tolist() == pytest.approx([0, 0])
    assert every["best"].max() == pytest.approx(1)


def test_a_table_pairs_the_seeds_that_both_columns_have():
    spec = Table("t", "Score", ["s"], [Problem("suite/p", TUNING, None, {})])
    new = {("suite/p", seed): {"s": score} for seed, score in {1: 11, 2: 23, 3: 100}.items()}
    old = {("suite/p", seed): {"s": score} for seed, score in {1: 10, 2: 20, 4: -50}.items()}
    # The gaps are 1 and 3, with a standard error of 1, and Student's t for one degree of freedom is 12.71.
    assert render(spec, {"new": new, "old": old}).endswith("| 15.00 (+2.00 ± 12.71) |")


def test_the_command_resumes_and_keeps_other_code_out_of_a_label(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(running, "one_quiet_thread", lambda: None)  # its settings would outlast this test
    options = ["--problems", "wells_same", "--first-seed", "1000", "--workers", "1", "--runs", str(tmp_path)]
    for _ in range(2):
        main([*options, "--label", "before", "--seeds", "1"])
    head, *runs = map(json.loads, (tmp_path / "before.jsonl").read_text().splitlines())
    assert [run[:2] for run in runs] == [["transfer/wells_alone", 1000], ["transfer/wells_same", 1000]]
    assert head["versions"]["controlbo source"] == records.source_digest()
    gain = runs[1][3]["shots"] - runs[0][3]["shots"]
    assert f"| wells_same* less no history | {gain:.1f} |" in capsys.readouterr().out

    monkeypatch.setattr(records, "source_digest", lambda: "changed")
    with pytest.raises(SystemExit, match="Choose another label"):
        main([*options, "--label", "before", "--seeds", "2"])


def test_each_stored_run_belongs_to_a_problem_and_one_of_its_peers():
    stored = {(peer, problem) for peer in PEERS for problem, _ in records.Records(records.STORED, peer).scores}
    assert stored
    assert stored <= {(peer, name) for name, problem in PROBLEMS.items() for peer in problem.peers}

"""Seeded campaigns that mix the features around the gate. tests/benchmarks/mixed.py plays many more."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.mixed.playing import play
from tests.mixed.sabotage import SABOTAGES, catch

PLAIN = {"critical": False, "model without critical": False, "prior": False, "no way back": False}
STEPPING = PLAIN | {"max_change": True, "candidates": False, "readable machine": False}
CRITICAL = {"critical": True, "start": True, "prior": False, "no way back": False, "formula of readings": False}
# By sabotage, the features under which it shows soon, and the seed that the search for it begins at.
# "measured violation" is left to the benchmark: the model refuses most such settings too, so it takes long campaigns.
QUICK = {
    "bounds": (PLAIN, 26),
    "limits": (PLAIN | {"limits": True}, 1),
    "known formulas": (PLAIN | {"formula of parameters": True}, 0),
    "max_change": (STEPPING, 57),
    "doubt about the position": (STEPPING, 18),
    "candidates": (PLAIN | {"candidates": True}, 6),
    "acknowledgement": (CRITICAL, 2),
    "length of a move's steps": (STEPPING, 10),
    "rules of a move's steps": (STEPPING, 53),
    "way back": (CRITICAL, 2),
}


@pytest.mark.parametrize("seed", [3, 6, 14])
def test_no_mix_of_features_takes_the_machine_outside_the_rules(seed):
    played = play(seed)
    assert played.findings == []
    assert played.counts["shots"] >= 5


@pytest.mark.parametrize("name", QUICK)
def test_the_checker_notices_a_broken_line_of_the_gate(name):
    features, first = QUICK[name]
    assert catch(SABOTAGES[name], range(first, first + 150), fixed=features, shots=4)


def test_the_checker_shares_no_code_with_the_product():
    script = "import sys, tests.mixed.checker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], text=True).split()
    assert "tests.mixed.checker" in loaded
    assert not {"controlbo", "adapters", "experiments_db"} & set(loaded)

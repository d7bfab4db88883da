"""What each command leaves unimported, which is most of its speed."""

import json
import subprocess
import sys

import pytest

from tests.kit import RANDOM, SIMPLE, play

FOR_SOME_WORK = {"torch", "botorch", "matplotlib", "dask", "alembic", "numba", "h5py", "scipy.stats", "rich.progress"}
FOR_MODELS_AND_TABLES = {"pandas", "pyarrow", "scipy", "filelock", "sqlalchemy.dialects.postgresql"}
SCRIPT = """
import atexit, gc, json, sys
from controlbo.cli import main
atexit.register(lambda: print(json.dumps({"collects": gc.isenabled(), "modules": list(sys.modules)})))
main()
"""


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        (["status"], FOR_SOME_WORK | FOR_MODELS_AND_TABLES),
        (["tell", "2", "y=1"], FOR_SOME_WORK | FOR_MODELS_AND_TABLES),
        (["ask", "--new"], FOR_SOME_WORK),
    ],
    ids=["status", "tell", "ask"],
)
def test_a_command_imports_only_what_it_needs(lab, command, unwanted):
    campaign = lab.open(SIMPLE, {"x": range(10), "y": [0, 1, 2, 3, 4, 5, 4, 3, 2, 1]})
    play(campaign, lambda x: {"y": 3.0}, 1)
    campaign.amend(1, {"y": 4.0}, reason="misread", dataset="campaign")
    campaign.ask()
    verb, *rest = command
    done = subprocess.run([sys.executable, "-c", SCRIPT, verb, lab.file, *rest], check=True, capture_output=True)
    at_exit = json.loads(done.stdout.splitlines()[-1])
    assert "sqlalchemy" in at_exit["modules"]
    assert sorted(unwanted.intersection(at_exit["modules"])) == []
    assert at_exit["collects"]


def test_status_follows_amendments_and_constraints(lab):
    campaign = lab.open(SIMPLE + "heat = { at_most = 9 }\n" + RANDOM, {"x": [1, 2], "y": [50, 60]})
    told = [{"y": 1, "heat": 1}, {"y": 2, "heat": 1}, {"y": 3, "heat": 1}, {"y": 4, "heat": 10}, {"y": 5, "heat": 5}]
    trials = [campaign.tell(campaign.ask().id, one, at_least=["heat"] * (one["y"] == 5)) for one in told]
    campaign.amend(3, reason="a loose cable", exclude=True)
    status = campaign.status()
    assert status["datasets"] == {"history": 2, "campaign": 5}
    assert status["best_shot"] == {"trial": 2, "parameters": trials[1].parameters, "outcomes": told[1]}

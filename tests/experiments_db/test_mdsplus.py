"""MDSplus, against a stand-in with the habits of a real server."""

import os

import mdsthin
import numpy as np
import pytest
from mdsthin import exceptions

from tests.kit import SIMPLE

CAMPAIGN = SIMPLE + "[recorded]\nsignals = { x = '\\x', y = '\\y' }"
TREES = {
    1: {"\\x": [1.0, 3, 9], "dim_of(\\x)": [0.0, 50, 100], "\\y": 7.0},
    3: {"\\x": [4.0, 4], "dim_of(\\x)": [0.0, 50]},
    4: {"\\x": exceptions.TreeNODATA, "\\y": 8.0},
    5: {"\\x": BrokenPipeError},
}


class StandIn:
    def __init__(self, server):
        self._tree = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def openTree(self, tree, shot):
        if shot not in TREES:
            raise exceptions.TreeFOPENR  # and the last tree stays open
        self._tree = TREES[shot]

    def get(self, expression):
        answer = self._tree.get(expression, exceptions.TreeNNF)
        if isinstance(answer, type):
            raise answer
        return mdsthin.Float64Array(np.array(answer)) if isinstance(answer, list) else mdsthin.Float64(answer)


@pytest.fixture
def address(lab, monkeypatch):
    monkeypatch.setattr(mdsthin, "Connection", StandIn)
    lab.write("campaign.toml", CAMPAIGN)
    return "mdsplus://localhost/d3d/"


def test_an_absent_shot_does_not_get_the_data_of_the_one_before(lab, address):
    report = lab.cli("import", address + "1-3,4", "--json").json()
    assert "shot 2" in report["files"][0]["notes"][0]
    assert report["missing"] == {"x": 1, "y": 1}
    rows = lab.cli("history", "--json").json()
    assert [(row["shot"], row["x"], row["y"]) for row in rows] == [(1, 2, 7), (3, 4, None), (4, None, 8)]


def test_a_lost_connection_stores_nothing(lab, address):
    run = lab.cli("import", address + "1-5")
    assert (run.status, "shot 5" in run.err, lab.cli("history", "--json").json()) == (1, True, [])


@pytest.mark.parametrize(
    ("shots", "saying"), [("2", "no shots"), ("9-1", "range"), ("1-999999", "limit"), ("", "tree")]
)
def test_an_address_without_shots(lab, address, shots, saying):
    lab.refuses("import", address + shots, saying=saying)


@pytest.mark.skipif("CONTROLBO_MDSPLUS" not in os.environ, reason="CONTROLBO_MDSPLUS names no server; see docs/data.md")
def test_a_real_server(lab):
    address, expression = os.environ["CONTROLBO_MDSPLUS"].split(maxsplit=1)
    lab.write("campaign.toml", f"{SIMPLE}[recorded]\nsignals = {{ x = '''{expression}''' }}")
    assert lab.cli("import", address, "--json").json()["files"][0]["signals"] == ["x"]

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
MS, RHO = [0.0, 100, 200, 300], [0.0, 0.5, 1]
PROFILE = np.arange(12.0).reshape(4, 3)  # time first


class StandIn:
    def __init__(self, server):
        self._tree = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def openTree(self, tree, shot):
        key = shot if tree == "d3d" else (tree, shot)
        if key not in TREES:
            raise exceptions.TreeFOPENR  # and the last tree stays open
        self._tree = TREES[key]

    def get(self, expression):
        answer = self._tree.get(expression, " " if expression.startswith("units") else exceptions.TreeNNF)
        if isinstance(answer, str):
            return mdsthin.String(answer)
        if isinstance(answer, bytes):
            return mdsthin.String(answer.decode("ascii"))  # as mdsthin unpacks a string
        if isinstance(answer, range):
            return mdsthin.Int32Array(np.array(answer, "i4"))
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


@pytest.fixture
def fetch(lab, address, monkeypatch):
    """Imports shot 9 with these answers, and gives it with the notes as one text."""

    def run(answers, recorded=""):
        monkeypatch.setitem(TREES, 9, {"\\y": 7.0} | answers)
        lab.edit("[recorded]", f"[recorded]\n{recorded}")
        report = lab.cli("import", address + "9", "--json").json()
        return lab.open().shot(9), " ".join(report["files"][0]["notes"])

    return run


@pytest.mark.parametrize(
    ("units", "recorded", "last", "saying"),
    [
        ({"units_of(dim_of(\\x))": "s"}, "", 1.21, ""),
        ({"units(dim_of(\\x))": "Seconds "}, "", 1.21, ""),
        ({"units_of(dim_of(\\x))": "msec"}, "", 0.00121, ""),
        ({}, "", 0.00121, "ms was assumed"),
        ({"units_of(dim_of(\\x))": exceptions.TdiINVDTYDSC}, 'time_unit = "s"', 1.21, ""),
        ({"units_of(dim_of(\\x))": "ms"}, 'time_unit = "s"', 1.21, "server gives the times in ms"),
    ],
)
def test_the_server_is_asked_for_the_unit_of_its_times(fetch, units, recorded, last, saying):
    shot, notes = fetch({"\\x": [1.0, 2], "dim_of(\\x)": [0.0, 1.21]} | units, recorded)
    assert shot.traces["x"].time[-1] == pytest.approx(last)
    assert saying in notes if saying else not notes


@pytest.mark.parametrize("units", [False, True])
@pytest.mark.parametrize("time_is_last", [False, True])
@pytest.mark.parametrize("times", [3, 4])
def test_either_dimension_of_a_profile_may_be_time(fetch, units, time_is_last, times):
    time, radius = ("dim_of(\\x,1)", "dim_of(\\x)") if time_is_last else ("dim_of(\\x)", "dim_of(\\x,1)")
    values = PROFILE[:times] if time_is_last else PROFILE[:times].T  # NumPy has the dimensions in reverse
    shot, notes = fetch({"\\x": values.tolist(), time: MS[:times], radius: RHO, f"units_of({time})": "ms" * units})
    assert shot.traces["x"].time.tolist() == [0, 0.1, 0.2, 0.3][:times]
    np.testing.assert_array_equal(shot.traces["x"].values, PROFILE[:times])
    assert ("by its values" in notes) != units


@pytest.mark.parametrize(
    ("answers", "saying"),
    [
        ({"\\x": [0.0], "dim_of(\\x)": [0.0]}, "absent point"),
        ({"\\x": exceptions.TreeBADRECORD}, "TreeBADRECORD"),
        ({"\\x": [1.0, 2], "dim_of(\\x)": exceptions.TdiINVDTYDSC}, "TdiINVDTYDSC"),
        ({"\\x": [1.0, 2], "dim_of(\\x)": MS}, "4 times"),
        ({"\\x": [1.0, 2, 3], "dim_of(\\x)": RHO, "units_of(dim_of(\\x))": "rho"}, "'rho'"),
        ({"\\x": PROFILE.tolist(), "dim_of(\\x)": [150.0, 190, 230], "dim_of(\\x,1)": MS}, "which axis is time"),
        ({"\\x": PROFILE.tolist(), "dim_of(\\x)": RHO, "dim_of(\\x,1)": exceptions.TreeBADRECORD}, "which axis"),
    ],
)
def test_a_signal_that_cannot_be_read_is_missing_and_the_rest_is_kept(fetch, answers, saying):
    shot, notes = fetch(answers)
    assert (shot.values["x"], shot.values["y"], shot.traces) == (None, 7, {})
    assert "x (shot 9)" in notes
    assert saying in notes


@pytest.mark.parametrize(
    ("axis", "recorded"), [(range(3), ""), (range(3), 'time_unit = "s"'), (range(-1, 2), ""), ([0.0, 1, 2], "")]
)
def test_an_axis_that_counts_the_samples_is_no_time(fetch, axis, recorded):
    shot, notes = fetch({"\\x": [1.0, 2, 3], "dim_of(\\x)": axis}, recorded)
    assert (shot.traces, "counts the samples" in notes) == ({}, True)


def test_integers_with_a_unit_are_times(fetch):
    shot, _ = fetch({"\\x": [1.0, 2, 3], "dim_of(\\x)": range(3), "units_of(dim_of(\\x))": "ms"})
    assert shot.traces["x"].time.tolist() == [0, 0.001, 0.002]


def test_text_that_the_client_cannot_decode_stops_the_import(lab, address, monkeypatch):
    monkeypatch.setitem(TREES, 9, {"\\x": b"5 \xb5s", "\\y": 7.0})
    lab.refuses("import", address + "9", saying=["shot 9: x", "ASCII"])


def test_a_scalar_of_zero_is_a_measurement(fetch):
    assert fetch({"\\x": 0.0})[0].values["x"] == 0


def test_a_mistyped_expression_stops_the_import(lab, address, monkeypatch):
    monkeypatch.setitem(TREES, 9, {"\\x": exceptions.TdiSYNTAX, "\\y": 7.0})
    lab.refuses("import", address + "9", saying="signals: x")


def test_a_signal_is_sought_in_the_tree_that_it_names(lab, address, monkeypatch):
    lab.edit("'\\x'", "'\\EFIT01::x'")
    monkeypatch.setitem(TREES, ("efit01", 1), {"\\EFIT01::x": 5.0})
    monkeypatch.setitem(TREES, ("efit01", 2), {"\\EFIT01::x": 6.0})  # the address's tree lacks this shot
    monkeypatch.setitem(TREES, 9, {"\\EFIT01::x": 3.0, "\\y": 1.0})  # as a subtree
    lab.cli("import", address + "1,2,4,9")
    rows = [(row["shot"], row["x"], row["y"]) for row in lab.cli("history", "--json").json()]
    assert rows == [(1, 5, 7), (2, 6, None), (4, None, 8), (9, 3, 1)]


@pytest.mark.skipif(
    "CONTROLBO_MDSPLUS" not in os.environ, reason="CONTROLBO_MDSPLUS names no server; see CONTRIBUTING.md"
)
def test_a_real_server(lab):
    address, expression = os.environ["CONTROLBO_MDSPLUS"].split(maxsplit=1)
    lab.write("campaign.toml", f"{SIMPLE}[recorded]\nsignals = {{ x = '''{expression}''' }}")
    assert lab.cli("import", address, "--json").json()["files"][0]["signals"] == ["x"]

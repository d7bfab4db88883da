import numpy as np
import pytest

from controlbo import ControlboWarning, InputError
from tests.kit import SIMPLE, edited

TIMED = """
[parameters]
x = { low = 0, high = 10 }
[outcomes.y]
goal = "maximize"
ceiling = 1.0
event = { signal = "mode", above = 5, hold = 0.25 }
[recorded]
early_window = 0.2
"""


def traces(*modes, start=0.0, unit=1):
    """Ten samples per shot, 0.1 s apart, with x rising from 1."""
    return {
        "shot": np.repeat(np.arange(len(modes)), 10),
        "time": np.tile((start + np.arange(10) / 10) * unit, len(modes)),
        "x": np.tile(1.0 + np.arange(10), len(modes)),
        "mode": [int(digit) for mode in modes for digit in mode],
    }


def test_import_keeps_every_column_and_rows_outside_the_bounds(lab):
    lab.open(SIMPLE, "shot,x,y,note,state\n7,99,4.5e19,first,ok\n5,1,,,ok\n")
    rows = lab.cli("history", "--json").json()
    common = {"dataset": "history", "trial": None, "state": None, "state.recorded": "ok"}
    assert rows == [
        common | {"shot": 5, "x": 1, "y": None, "note": None},
        common | {"shot": 7, "x": 99, "y": 4.5e19, "note": "first"},
    ]


def test_mappings_apply_when_reading_so_they_need_no_new_import(lab):
    with pytest.warns(ControlboWarning, match="No column for y"):
        lab.open(SIMPLE, "x,Yield (%),early\n1,,no\n2,7,yes\n")
    mapping = '[recorded]\ncolumns = { y = "yield(%)" }\nmissing = { y = 0.0 }\ncensored = { y = "early" }'
    history = lab.open(SIMPLE + mapping).history()
    assert (list(history["y"]), list(history["y.at_least"])) == ([0, 7], [False, True])


def test_missing_speaks_only_of_empty_cells(lab):
    campaign = lab.open(SIMPLE + "[recorded]\nmissing = { y = 0.0 }", "shot,x,y\n1,1,\n")
    with pytest.warns(ControlboWarning, match="No column for y"):
        campaign.import_files([lab.write("more.csv", "shot,x\n2,1\n")])
    np.testing.assert_array_equal(campaign.history()["y"], [0, np.nan])


def test_an_exact_header_wins_over_one_in_another_case(lab):
    history = lab.open(edited(SIMPLE, "x =", "F = { low = 0, high = 9 }\nf ="), "f,F,Y\n1,2,3\n").history()
    assert history[["F", "f", "y"]].iloc[0].tolist() == [2, 1, 3]


def test_a_file_with_no_declared_name_is_refused(lab):
    lab.write("campaign.toml", SIMPLE)
    lab.refuses("import", lab.write("other.csv", "a,b\n1,2\n"), saying=["other.csv", "x, y", "a, b"])
    lab.refuses("import", "absent.csv", saying="absent.csv")


def test_an_import_is_all_or_nothing(lab):
    campaign = lab.open(SIMPLE, "shot,x,y\n1,1,1\n")
    with pytest.raises(InputError, match=r"bad\.csv.*line 3.*'oops'"):
        campaign.import_files(
            [lab.write("good.csv", "shot,x,y\n2,1,1\n"), lab.write("bad.csv", "shot,x,y\n3,1,1\n4,oops,1\n")]
        )
    assert list(campaign.history()["shot"]) == [1]


@pytest.mark.parametrize("shots", ["shot,x,y\n1,1,2\n2,1,2\n", "x,y\n1,2\n1,2\n"])
def test_importing_again_adds_only_new_rows(lab, shots):
    campaign = lab.open(SIMPLE, shots)
    assert campaign.import_files(["shots.csv"])["added"] == 0
    lab.write("shots.csv", shots + ("3,1,2\n" if "shot" in shots else "1,2\n"))
    assert campaign.import_files(["shots.csv"])["added"] == 1
    assert list(campaign.history()["shot"]) == [1, 2, 3]


def test_the_same_shot_with_other_values_is_a_conflict(lab):
    lab.open(SIMPLE, "shot,x,y\n1,1,2\n")
    lab.refuses("import", lab.write("b.csv", "shot,X,Y\n1,1,3\n"), saying=["b.csv", "shot 1", "shots.csv", "amend"])
    lab.open(TIMED).import_files([lab.write("t.csv", traces("0000000000"))], "traced")
    lab.refuses("import", lab.write("t.csv", traces("0000000001")), "--dataset", "traced", saying=["shot 0", "mode"])


@pytest.mark.parametrize(("unit", "factor"), [("s", 1), ("ms", 1000)])
def test_an_event_starts_with_its_hold(lab, unit, factor):
    shots = traces("0099099900", "0990099009", "9990000000", start=0.3, unit=factor)
    history = lab.open(TIMED + f'time_unit = "{unit}"', shots).history()
    assert list(history["y"]) == [0.5, 1.0, 0.0]
    assert list(history["y.at_least"]) == [False, True, False]
    assert list(history["x"]) == [1.5] * 3


def test_a_new_threshold_needs_no_new_import(lab):
    assert list(lab.open(TIMED, traces("0444999999")).history()["y"]) == [0.4]
    assert list(lab.open(edited(TIMED, "above = 5", "above = 3")).history()["y"]) == [0.1]


def test_a_short_trace_is_censored_at_its_end(lab):
    history = lab.open(edited(TIMED, "ceiling = 1.0", "ceiling = 4.0"), traces("0000000000")).history()
    assert (history["y"][0], history["y.at_least"][0]) == (1.0, True)


def test_scalars_and_traces_of_one_shot_may_come_from_two_files(lab):
    campaign = lab.open(TIMED, traces("0000099999", "0000000000"))
    with pytest.warns(ControlboWarning):
        assert campaign.import_files([lab.write("log.csv", "shot,x,gas\n0,8,D\n")])["extended"] == 1
    history = campaign.history()
    assert (list(history["x"]), list(history["y"]), history["gas"][0]) == ([8, 1.5], [0.5, 1.0], "D")


def test_a_recorded_time_stays_exact_where_the_trace_shows_no_event(lab):
    campaign = lab.open(TIMED, traces("0000000000", "0000000000"))
    campaign.import_files([lab.write("log.csv", "shot,x,y\n0,8,0.3\n")])
    assert campaign.history()[["y", "y.at_least"]].to_numpy().tolist() == [[0.3, False], [1.0, True]]


def test_campaigns_on_one_database_share_datasets_but_not_names(lab):
    shared = 'database = "sqlite:///lab.db"\n' + SIMPLE
    first = lab.open(shared, "x,y\n1,2\n", name="first.toml")
    first.tell(first.ask().id, {"y": 3})
    second = lab.open(shared, name="second.toml")
    assert list(second.history()["dataset"]) == ["history", "first"]
    assert second.ask().id == 1
    with pytest.raises(InputError, match="own shots"):
        second.import_files(["shots.csv"], "first")


def test_a_forgotten_time_unit_is_caught_before_it_is_stored(lab):
    lab.write("campaign.toml", TIMED)
    lab.refuses("import", lab.write("ms.csv", traces("0000099999", unit=1000)), saying=["ms.csv", "time_unit"])

"""`init` writes a campaign file that works as it is."""

import tomllib

import numpy as np
import pytest

X = np.linspace(1, 2, 40)
LOG = {
    "Pulse No": range(100, 140),
    "day": ["2024-05-01", "2024-05-02"] * 20,
    "power, MW": [-999, 80, *X[2:]],
    "state": ["hot", "cold"] * 20,
    "temp": [90, 105, 120, 105] * 10,
    "puff": np.geomspace(0.01, 100, 40),
    "Yield (%)": X**2,
    "noise": X[::-1],
}


def drafted(lab, *args):
    result = lab.cli("init", *args, "--json").json()
    return result, tomllib.loads(lab.file.read_text())


def test_without_data_it_can_be_asked_at_once_and_is_never_overwritten(lab):
    assert "example" in lab.cli("init").out
    assert set(lab.cli("ask", "--json").json()["parameters"]) == {"power", "gas"}
    lab.refuses("init", saying="already exists")


def test_a_draft_says_what_it_guessed_and_leads_to_a_proposal(lab):
    result, file = drafted(lab, "--from", lab.write("log.csv", LOG))
    assert file["outcomes"] == {"Yield (%)": {"goal": "maximize"}}
    assert file["recorded"] == {"shot": "Pulse No", "columns": {"state_value": "state"}}
    assert file["parameters"] == {
        "power, MW": {"low": 1.051, "high": 2},
        "state_value": {"choices": ["hot", "cold"]},
        "temp": {"low": 90, "high": 120, "step": 15},
        "puff": {"low": 0.01, "high": 100, "log": True},
        "noise": {"low": 1, "high": 2},
    }
    assert sum("guess" in line for line in result["guesses"]) == 2
    assert lab.cli("import", "log.csv", "--json").json()["added"] == 40
    assert lab.cli("ask", "--json").json()["parameters"].keys() == file["parameters"].keys()


def test_what_is_named_is_not_guessed(lab):
    args = "--from", lab.write("log.csv", LOG), "--minimize", "NOISE", "--parameters", "power, MW,temp"
    result, file = drafted(lab, *args)
    assert (list(file["parameters"]), file["outcomes"]) == (["power, MW", "temp"], {"noise": {"goal": "minimize"}})
    assert not any("guess" in line for line in result["guesses"])


def test_traces_are_recognised(lab):
    rows = {"pulse": np.repeat([1, 2], 4), "Time (ms)": [0, 100, 200, 300] * 2, "ech": np.repeat([1, 2], 4)}
    _, file = drafted(lab, "--from", lab.write("t.csv", rows | {"n1rms": [0, 0, 9, 9, 0, 0, 0, 0]}))
    assert file["recorded"] == {"shot": "pulse", "time": "Time (ms)", "time_unit": "ms"}
    lab.cli("import", "t.csv")
    assert lab.open().history()[["ech", "time_to_event"]].to_numpy().tolist() == [[1, 0.2], [2, 0.4]]


def test_a_setting_that_the_data_needs(lab):
    lab.refuses("init", "--from", lab.write("a.csv", "x;y\n1,234;2\n2,345;3\n"), saying="decimal")
    _, file = drafted(lab, "--from", "a.csv", "--recorded", "decimal=,")
    assert (file["recorded"], file["parameters"]) == ({"decimal": ","}, {"x": {"low": 1.23, "high": 2.35}})


@pytest.mark.parametrize(
    ("args", "saying"),
    [
        (["--maximize", "yeld"], "Yield (%)"),
        (["--maximize", "state"], "text"),
        (["--maximize", "temp", "--minimize", "puff"], "not both"),
        (["--maximize", "temp", "--parameters", "temp"], "both the objective and a parameter"),
        (["--recorded", "decimals=,"], "'decimal'"),
    ],
)
def test_mistakes_write_nothing(lab, args, saying):
    lab.refuses("init", "--from", lab.write("log.csv", LOG), *args, saying=saying)


@pytest.mark.parametrize(
    ("name", "objective"),
    [
        ("golem/close_shots.txt", "plasma_life"),
        ("arylation/experiment_index.csv", "yield"),
        ("arylation/arylation_game_summary.csv", "yield_1"),
        ("mast/train.csv", "time_to_event"),
        ("cmod/1101201019.mat", "time_to_event"),
    ],
)
def test_real_files(lab, real_data, name, objective):
    result, _ = drafted(lab, "--from", real_data / name)
    assert result["objective"] == objective
    assert lab.cli("import", real_data / name, "--json").json()["absent"] == []
    lab.edit('kind = "gp"', 'kind = "random"')  # the fit is tested elsewhere
    assert lab.cli("ask", "--json").json()["parameters"].keys() == result["parameters"].keys()


def test_choices_that_differ_only_in_case_get_a_note(lab):
    data = lab.write("shots.csv", {"gas": ["Ar", "ar", "N2"] * 2, "gain": range(6)})
    assert "Ar, ar differ only in case" in lab.cli("init", "--from", data).out

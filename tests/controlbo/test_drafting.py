"""`init` writes a campaign file that works as it is."""

import itertools
import json
import os
import sys
import tomllib

import numpy as np
import pandas as pd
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
    assert file["outcomes"] == {"Yield": {"goal": "maximize", "unit": "%"}}
    assert file["recorded"] == {"shot": "Pulse No", "columns": {"state_value": "state", "Yield": "Yield (%)"}}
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
        (["--maximize", "temp", "--minimize", "TEMP"], "not both"),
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
        ("mast/train.csv", "mean_plasma_current"),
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


def tables():
    """Of several shapes, each with its knobs. The objective is y."""
    rng = np.random.default_rng(0)
    even, among = (lambda: rng.random(40).round(4)), (lambda *levels: rng.choice(levels, 40))
    heat, probes = among(40, 60, 80), {f"probe{i}": rng.normal(10, 2, 40).round(3) for i in range(10)}
    grid = pd.DataFrame(itertools.product([1, 2, 3], [-1, 1], "uv"), columns=list("abc"))
    return {
        "wide": (probes | {"a": heat, "b": among(1, 2, 5), "parked": [5] + [4] * 39, "y": even()}, "ab"),
        "many knobs": ({name: even() for name in "abcdefghijkl"} | {"y": even()}, "abcdefghijkl"),
        "counters": ({"k": range(7, 47), "clock": 1.7e9 + np.cumsum(even()), "a": even(), "y": even()}, "a"),
        "blocks": ({"a": even(), "b": even(), "series": np.arange(40) // 10, "y": even(), "later": even()}, "ab"),
        "readback": ({"a": heat, "oven": heat + even(), "kelvin": heat + 273, "b": even(), "y": even()}, "ab"),
        "factorial": ({**grid, "place": rng.permutation(12) + 1, "y": even()[:12]}, "abc"),
        "scanned beside parked": (
            {f"parked{i}": among(2.70, 2.71, 2.72) for i in range(3)} | {n: even() for n in "abcdef"} | {"y": even()},
            "abcdef",
        ),
        "scanned beside dialled": (
            {n: among(1, 2, 5) for n in "abc"} | {n: rng.permutation(40) + even() for n in "defghi"} | {"y": even()},
            "abcdefghi",
        ),
        "a narrow knob that matters": ({"a": 15500 + heat, "b": even(), "y": heat + even()}, "ab"),
        "three names of a reagent": (
            {"a": ["KOH", "NEt3"] * 20, "cas": ["1310-58-3", "121-44-8"] * 20, "smiles": ["O[K]", "CCN(CC)CC"] * 20}
            | {"b": heat, "y": even()},
            "ab",
        ),
        "a name that one reagent lacks": (
            {"cas": ["1-1", "2-2", "3-3", ""] * 10, "a": list("pqrs") * 10, "b": heat, "y": even()},
            "ab",
        ),
        "a pulse that is no shot": (
            {"a": even(), "pulse": [*range(40, 110, 2), 50, 52, 60, 44, 48], "y": even()},
            ["a", "pulse"],
        ),
    }


@pytest.mark.parametrize("shape", tables())
def test_it_finds_the_knobs(lab, shape):
    table, knobs = tables()[shape]
    assert list(drafted(lab, "--from", lab.write("t.csv", table), "--maximize", "y")[0]["parameters"]) == list(knobs)


def test_a_mixture_keeps_its_sum(lab):
    shares = np.random.default_rng(0).dirichlet(np.ones(3), 30) * 100
    table = {"oil (%)": shares[:, 0], "cure": [1, 5, 9] * 10, "wax (%)": shares[:, 1], "fine sand (%)": shares[:, 2]}
    data = lab.write("t.csv", {name: np.round(cells, 1) for name, cells in table.items()} | {"gain": shares[:, 0] % 7})
    _, file = drafted(lab, "--from", data, "--maximize", "gain")
    assert (file["limits"], file["parameters"]["oil"]["unit"]) == (["oil + wax + `fine sand` == 100"], "%")
    setting = lab.cli("ask", "--json").json()["parameters"]
    assert sum(setting.values()) - setting["cure"] == pytest.approx(100)


def test_several_files_a_row_of_units_and_a_key(lab):
    for day in (1, 2):
        lab.write(f"{day}.csv", f"Sample ID,heat,gain\n,K,J\nA-{day}1,{day}00,1.5\nA-{day}2,{day}70,2.5\n")
    result, file = drafted(lab, "--from", "1.csv", "2.csv")
    assert file["parameters"] == {"heat": {"low": 100, "high": 270, "unit": "K"}}
    assert (file["recorded"], result["next"].endswith("1.csv 2.csv")) == ({"key": "Sample ID"}, True)


def test_a_header_whose_first_cell_is_empty_outranks_the_units_under_it(lab):
    _, file = drafted(lab, "--from", lab.write("t.csv", ",power,gain\nunit,MW,kJ\n0,1.5,2\n1,2.5,3\n"))
    assert file["parameters"] == {"power": {"low": 1.5, "high": 2.5, "unit": "MW"}}


def test_a_file_without_a_header(lab):
    drafted(lab, "--from", lab.write("t.csv", "1.5,4\n2.5,6\n"), "--header", "heat,gain")
    lab.cli("import", "t.csv", lab.write("named.csv", "gain,heat\n7,3\n"))
    assert lab.open().history()[["heat", "gain"]].to_numpy().tolist() == [[1.5, 4], [2.5, 6], [3, 7]]


def test_it_says_where_it_cannot_tell_and_asks_on_a_terminal(lab, monkeypatch):
    data = lab.write("t.csv", tables()["blocks"][0])
    assert "cannot tell whether you set series" in lab.command("init", "a.toml", "--from", data, "--maximize", "y").out
    lab.type("y", "")
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    run = lab.cli("init", "--from", data, "--maximize", "y")
    assert ("Do you set later?" in run.err, list(lab.open().problem.parameters)) == (True, ["a", "b", "series"])


def test_a_full_disk_leaves_nothing(lab, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    lab.refuses("init", saying="No space left")


def test_the_knobs_of_real_tables(lab, real_data):
    cases = {
        ("golem/close_shots.txt", "plasma_life", ""): ["tcd", "pressure_request", "ucd", "ub"],
        ("graphene/PI.csv", "target", ""): ["power", "time", "gas", "pressure"],
    }
    for config in sorted(real_data.glob("olympus/*/config.json")):
        knobs, results = (
            [one["name"] for one in json.loads(config.read_text())[part]] for part in ("parameters", "measurements")
        )
        cases[config.with_name("data.csv"), results[0], ",".join(knobs + results)] = knobs
    for place, ((name, objective, header), knobs) in enumerate(cases.items()):
        args = "--from", real_data / name, "--maximize", objective, "--header", header, "--json"
        assert list(lab.command("init", f"{place}.toml", *args).json()["parameters"]) == knobs, name


def test_each_named_goal_has_its_direction(lab):
    args = "--maximize", "Yield", "--minimize", "noise", "--maximize", "puff"
    result, file = drafted(lab, "--from", lab.write("log.csv", LOG), *args)
    assert result["goals"] == {"Yield": "maximize", "puff": "maximize", "noise": "minimize"}
    assert {name: table["goal"] for name, table in file["outcomes"].items()} == result["goals"]
    assert not file["parameters"].keys() & file["outcomes"].keys()


@pytest.mark.parametrize("args", [("--maximize", "titre"), ()])
def test_to_maximise_a_trace_rewards_the_highest(lab, args):
    rows = [(shot, t, heat, shot * (t > 1), heat * t) for shot, heat in enumerate([30, 38, 33]) for t in range(5)]
    table = pd.DataFrame(rows, columns=["shot", "time", "heat", "feed", "titre"]).to_dict("list")
    result, file = drafted(lab, "--from", lab.write("t.csv", table), *args)
    assert file["outcomes"] == {"mean_titre": {"goal": "maximize", "mean": {"signal": "titre"}}}
    assert any("cannot tell whether you set feed" in line for line in result["guesses"])
    lab.cli("import", "t.csv")
    assert lab.open().history()[["heat", "mean_titre"]].to_numpy().tolist() == [[30, 60], [38, 76], [33, 66]]


@pytest.mark.parametrize(("count", "order"), [(10, "mix"), (60, "age")])
def test_a_recipe_in_a_row_per_age_keeps_its_parts(lab, count, order):
    rng = np.random.default_rng(0)
    mixes = pd.DataFrame(rng.normal(300, 50, (count, 4)).round(), columns=["cement", "ash", "water", "sand"])
    mixes["binder"] = mixes["cement"] + mixes["ash"]
    mixes["w/b"] = (mixes["water"] / mixes["binder"]).round(3)
    mixes["mix"] = [f"M{number}" for number in range(count)]
    table = mixes.merge(pd.DataFrame({"age": [1, 7, 28]}), how="cross").sort_values(order)
    table["y"] = rng.random(len(table))
    result, _ = drafted(lab, "--from", lab.write("t.csv", table.to_dict("list")), "--maximize", "y")
    assert list(result["parameters"]) == ["cement", "ash", "water", "sand", "age"]


def test_none_among_words_is_a_choice(lab):
    bases = ["KOH", "None", "Na", "n/a"]
    table = {"base": bases * 3, "heat": [20, "None", 45, 60, 31, 52] * 2, "y": range(12)}
    result, file = drafted(lab, "--from", lab.write("t.csv", table), "--maximize", "y")
    assert file["parameters"] == {"base": {"choices": bases[:3]}, "heat": {"low": 20, "high": 60}}
    assert any("n/a was read as no value" in line for line in result["guesses"])
    lab.cli("import", "t.csv")
    assert lab.open().history()["base"][:3].tolist() == bases[:3]


def test_choices_of_numbers_and_a_word(lab):
    table = {"passes": [1, 2, 4, "auto"] * 10, "heat": [*X[::2], *X[1::2]], "y": X % 0.3}
    _, file = drafted(lab, "--from", lab.write("t.csv", table), "--maximize", "y")
    assert file["parameters"]["passes"] == {"choices": [1, 2, 4, "auto"]}


def test_words_among_results(lab):
    table = {"heat": [20, 60, 45, 30], "rate": [2, 1, 5, 3], "yield": [1.5, "PENDING", 2.5, "PENDING"]}
    result, _ = drafted(lab, "--from", lab.write("t.csv", table))
    assert (result["objective"], list(result["parameters"])) == ("yield", ["heat", "rate"])
    lab.cli("import", "t.csv")
    assert lab.open().history()["yield"].dropna().tolist() == [1.5, 2.5]
    args = "init", "b.toml", "--from", lab.write("b.csv", table | {"yield": [1.5, "trace", 2.5, 3]})
    assert """--recorded 'empty=["trace"]'""" in lab.command(*args).err
    assert lab.command(*args, "--recorded", "empty=trace", "--json").json()["objective"] == "yield"


def test_a_far_level_is_kept_and_a_single_far_value_is_named(lab):
    table = {"dose": [1, 2, 3, 4, 5, 6, 100] * 6, "heat": [*X[::2], *X[1::2], 1.5, 80], "y": np.arange(42) % 5}
    result, file = drafted(lab, "--from", lab.write("t.csv", table), "--maximize", "y")
    assert (file["parameters"]["dose"]["high"], file["parameters"]["heat"]["high"]) == (100, 2)
    assert any("heat leave out 80" in line for line in result["guesses"])


def test_a_table_that_is_wider_than_long_is_all_doubt(lab):
    table = {f"c{i}": cells for i, cells in enumerate(np.random.default_rng(0).choice([1, 2, 5], (60, 12)))}
    result, _ = drafted(lab, "--from", lab.write("t.csv", table), "--maximize", "c59")
    assert len(result["parameters"]) == 8
    assert any(f"cannot tell whether you set {', '.join(result['parameters'])}" in line for line in result["guesses"])

"""A run of Xopt, Badger, Ax or Optuna becomes a campaign with its history in two commands."""

import json
import shutil
import tomllib

import pandas as pd
import pytest
import yaml

from tests.kit import ROOT, SIMPLE

SAMPLES = ROOT / "tests" / "samples"
DUMP = (SAMPLES / "xopt.yaml").read_text()
XS = [0.05, 0.13, 0.21, 0.3, 0.38, 0.46, 0.54, 0.62, 0.7, 0.79, 0.87, 0.95]


def moved_in(lab, name, *options):
    if not (lab.folder / name).exists():
        shutil.copy(SAMPLES / name, name)
    runs = lab.cli("init", "--from", name, *options), lab.cli("import", name)
    assert [(run.status, run.err) for run in runs] == [(0, "")] * 2
    return tomllib.loads(lab.file.read_text()), lab.open().history(), runs[1].out


@pytest.mark.parametrize(
    "saved",
    [
        DUMP,
        "\ufeff# run 7\r\n---\r\n" + DUMP.replace("\n", "\r\n"),
        yaml.safe_dump(yaml.safe_load(DUMP), default_flow_style=True),
        json.dumps(yaml.safe_load(DUMP)),
    ],
    ids=["as dumped", "from Windows", "flow style", "JSON"],
)
def test_xopt(lab, saved):
    file, shots, _ = moved_in(lab, lab.write("run.txt", saved).name)
    assert file["parameters"] == {"mass": {"choices": [1, 2, 4]}, "x": {"low": 0, "high": 1}}
    assert file["outcomes"] == {"f": {"goal": "minimize"}, "heat": {"at_most": 2.5}}
    assert (shots["x"].tolist(), shots["f"].isna().sum()) == (XS, 2)
    assert (shots["f"][0], shots["profile"][0]) == (0.0625, "[1.0,0.05]")


def test_badger(lab):
    file, shots, _ = moved_in(lab, "badger.yaml")
    assert file["parameters"] == {"QUAD:1": {"low": -1, "high": 1}}
    assert file["outcomes"]["loss"] == {"at_most": 0.9, "critical": True}
    assert shots["QUAD:1"].tolist() == [-0.5, 0, 0.5]


def test_the_short_vocs_of_xopt_2(lab):
    vocs = "vocs:\n  variables: {no: [0, 1e-2]}\n  objectives: {y: MAXIMIZE}\n  constraints: {c: [GREATER_THAN, 2]}\n"
    file, shots, _ = moved_in(lab, lab.write("a.yml", vocs + "data: {no: [1e-3, 0], y: [.nan, 1], c: [3, 3]}").name)
    assert (file["parameters"], file["outcomes"]["c"]) == ({"no": {"low": 0, "high": 0.01}}, {"at_least": 2})
    assert (shots["no"][0], shots["y"].isna()[0]) == (0.001, True)


def test_optuna(lab):
    file, shots, said = moved_in(lab, "optuna.csv", "--minimize", "value")
    assert list(file["parameters"]) == ["gas", "lr", "n", "x"]
    assert (file["parameters"]["n"]["step"], file["parameters"]["lr"]["log"]) == (1, True)
    assert (len(shots), shots["value"].isna().sum(), "1 pruned, 1 running" in said) == (9, 1, True)


def test_each_value_of_an_optuna_study_is_a_goal(lab):
    file, _, _ = moved_in(lab, "optuna-goals.csv", "--maximize", "values_1")
    assert file["outcomes"] == {"values_1": {"goal": "maximize"}, "values_0": {"goal": "minimize"}}


@pytest.mark.parametrize("failures", [True, False])
def test_ax(lab, failures):
    lines = (SAMPLES / "ax.csv").read_text().splitlines(keepends=True)
    lab.write("ax.csv", "".join(line for line in lines if failures or "FAILED" not in line))
    file, shots, _ = moved_in(lab, "ax.csv", "--maximize", "gain")
    assert (list(file["parameters"]), list(file["outcomes"])) == (["x", "n", "gas"], ["gain", "heat"])
    assert (len(shots), shots["gain"].max()) == (6 + failures, 4.081)


@pytest.mark.parametrize(
    ("data", "saying"),
    [
        (" !!python/object/apply:os.mkdir [made]", "only plain data"),
        ("\n  x: &a0 [1, 1]\n" + "".join(f"  x{i}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)), "limit"),
        ("\n  x: &a0 {a: 1}\n" + "".join(f"  x{i}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(40)), "limit"),
        ("\n  x: [&a " + "a" * 90_000 + ", *a" * 1200 + "]", "bytes in YAML, with each alias"),
        ("\n  x: &a [*a]", "no finished anchor"),
        ("\n  x: " + "[" * 500 + "]" * 500, "levels of nesting"),
        ("\n  x: " + "[" * 100_000 + "]" * 100_000, "nesting"),
        ("\n  x: {'0': 1, '0': 2}", "two values"),
        ("\n  x: {'0': 1, '1': 2}\n  y: {'0': 1}", "cut short"),
        ("\n  x: [1, 2\n", "not valid YAML"),
        (" null", "no `data`"),
    ],
    ids=lambda text: text[:20],
)
def test_yaml_that_cannot_be_trusted(lab, data, saying):
    lab.write("campaign.toml", SIMPLE)
    lab.refuses("import", lab.write("run.yaml", f"vocs: {{}}\ndata:{data}"), saying=["run.yaml", saying])
    assert not (lab.folder / "made").exists()


def test_yaml_gives_plain_values_through_aliases_and_merges(lab):
    text = """
    range: &range {domain: !!python/tuple [0, 1]}
    vocs: {variables: {x: {<<: *range}, gas: {values: !!set {010, off}}}, objectives: {y: MAXIMIZE}}
    data: {x: [&half 5e-1, *half], gas: [010, off], y: [1, 2], at: [1:30, 2024-05-01]}
    """
    file, shots, _ = moved_in(lab, lab.write("a.yaml", text).name)
    assert file["parameters"] == {"x": {"low": 0, "high": 1}, "gas": {"choices": ["010", "off"]}}
    assert shots[["x", "gas", "at"]].to_numpy().tolist() == [[0.5, "010", "1:30"], [0.5, "off", "2024-05-01"]]


def dump(lab, data, generator=None, sort=True, **vocs):
    """Writes a run as Xopt 3 does."""
    vocs = {"variables": {"x": [0, 10]}, "objectives": {"f": "MINIMIZE"}} | vocs
    run = {"generator": {"vocs": vocs, **(generator or {})}, "data": json.loads(pd.DataFrame(data).to_json())}
    return lab.write("run.yaml", yaml.safe_dump(run, sort_keys=sort)).name


@pytest.mark.parametrize(
    ("data", "vocs", "name"),
    [
        ({"f": [1.2e-12, 3e-12]}, {}, "f"),
        ({"f": [1.234e-9, 3e-9]}, {}, "f"),
        ({"x": [1e-12, 2e-12]}, {"variables": {"x": [0, 5e-12]}}, "x"),
        ({"c": [1e-12, 4e-12]}, {"constraints": {"c": ["LESS_THAN", 2e-12]}}, "c"),
    ],
)
def test_a_dump_that_has_lost_its_digits_is_refused(lab, data, vocs, name):
    run = dump(lab, {"x": [1.0, 2.0], "f": [1.0, 2.0]} | data, **vocs)
    lab.refuses("init", "--from", run, saying=[f"value of {name} ", "ten decimals", "CSV"])
    lab.write("campaign.toml", SIMPLE)
    lab.refuses("import", run, saying="ten decimals")


def test_true_zeros_and_exponents_in_a_dump_are_kept(lab):
    run = dump(lab, {"x": [0.0, 0.0], "f": [1.5e-18, 2e-18], "c": [0.0, 0.0]}, constraints={"c": ["LESS_THAN", 1]})
    assert moved_in(lab, run)[1]["f"].tolist() == [1.5e-18, 2e-18]


def test_an_evaluation_with_several_readings_is_one_shot(lab):
    data = {"x": [1.0] * 6, "f": [1.0, 1.0, 4.0, 3.0, 3.0, 3.0], "xopt_runtime": [0.4] * 3 + [0.5] * 3}
    _, shots, _ = moved_in(lab, dump(lab, data))
    assert (shots["f"].tolist(), shots["f.readings"][0]) == ([2, 3], "[1.0,1.0,4.0]")


def test_a_fidelity_of_xopt(lab):
    vocs = {"variables": {"s": [0, 1], "x": [0, 10]}, "objectives": {"f": "MINIMIZE", "s": "MAXIMIZE"}}
    file, _, _ = moved_in(lab, dump(lab, {"s": [0.2, 1.0], "x": [1.0, 2.0], "f": [1.0, 2.0]}, **vocs))
    assert file["parameters"]["s"] == {"low": 0, "high": 1, "target": 1, "cost": [1, 2]}
    assert list(file["outcomes"]) == ["f"]


@pytest.mark.parametrize(
    ("vocs", "args", "saying"),
    [
        ({}, ["--start"], ["x = 12", "0 to 10"]),
        ({"variables": {"x": [1, 2, 4]}}, ["--start"], ["x = 12", "1, 2, 4"]),
        ({"variables": {"x": [3, 3]}}, [], "must be below high"),
        ({"constraints": {"x": ["LESS_THAN", 3]}}, [], "formula"),
        ({"constraints": {"c": ["EQUAL_TO", 3]}}, [], "equality"),
    ],
)
def test_a_vocs_is_never_widened_nor_drafted_into_a_broken_file(lab, vocs, args, saying):
    lab.refuses("init", "--from", dump(lab, {"x": [1.0, 12.0], "f": [1.0, 2.0]}, **vocs), *args, saying=saying)


@pytest.mark.parametrize(("sort", "changes"), [(False, {"x": 0.5, "a": 0.4}), (True, {"x": 0.5, "a": 0.1})])
def test_travel_distances_and_fixed_features_of_xopt(lab, sort, changes):
    data = {"x": [1.0, 2.0], "held": [0.1, 0.3], "a": [1.0, 1.5], "room": [19.0, 23.0], "f": [1.0, 2.0]}
    generator = {"max_travel_distances": [0.05, 0.2], "fixed_features": {"held": 0.3, "room": 21.0}}
    run = dump(lab, data, generator, sort, variables={"x": [0, 10], "held": [0, 1], "a": [0, 2]})
    file, _, _ = moved_in(lab, run)
    assert {name: one["max_change"] for name, one in file["parameters"].items() if "max_change" in one} == changes
    lab.edit('kind = "gp"', 'kind = "random"')
    setting = lab.cli("ask", "--context", "room=21", "--json").json()["parameters"]
    assert (setting["held"], abs(setting["x"] - 2) <= 0.5) == (pytest.approx(0.3), True)


def test_a_dump_after_remove_data_adds_only_its_new_points(lab):
    data = pd.DataFrame({"x": [1.0, 2.0, 3.0, 4.0, 5.0], "f": [5.0, 99.0, 3.0, 2.0, 1.0]})
    moved_in(lab, dump(lab, data[:4]))
    run = dump(lab, data.drop(1).reset_index(drop=True))
    lab.cli("import", run, "--replace")
    assert lab.open().history()["x"].tolist() == [1, 3, 4, 5]


def test_badger_0(lab):
    config = {
        "variables": [{"q": [-1, 1]}],
        "objectives": [{"y": "MAXIMIZE"}],
        "constraints": [{"loss": ["LESS_THAN", 0.9, "CRITICAL"]}, {"size": ["GREATER_THAN", 2]}],
    }
    run = {"routine": {"config": config}, "data": {"q": [0.5], "y": [1e-12], "loss": [0.1], "size": [3.0]}}
    file, shots, _ = moved_in(lab, lab.write("run.yaml", yaml.safe_dump(run)).name)
    assert (file["outcomes"]["loss"], file["outcomes"]["size"]) == ({"at_most": 0.9, "critical": True}, {"at_least": 2})
    assert shots["y"].tolist() == [1e-12]


@pytest.mark.parametrize("values", ["99,", ",99", "99,99"])
def test_ax_maximises_and_a_failed_trial_has_no_result(lab, values):
    text = (SAMPLES / "ax.csv").read_text().replace("trip,Sobol,,", f"trip,Sobol,{values}").replace("gain", "flux")
    file, shots, said = moved_in(lab, lab.write("ax.csv", text).name)
    assert (list(file["parameters"]), file["outcomes"]) == (
        ["x", "n", "gas"],
        {"flux": {"goal": "maximize"}, "heat": {}},
    )
    assert (len(shots), shots["flux"].max(), shots["heat"].max(), "failed trial" in said) == (7, 4.081, 2.774, True)


@pytest.mark.parametrize("cell", ["[{}, -1.0]", "({}, -1.0)", "[np.float64({}), np.float64(-1.0)]"])
def test_the_constraints_of_optuna(lab, cell):
    table = {"number": [0, 1, 2], "value": [1.0, 2.0, None], "params_x": [0.1, 0.5, 0.7]}
    table["system_attrs_constraints"] = [cell.format(0.5), cell.format(-2e-3), None]
    table["system_attrs_constraints:heat"] = [-3.0, 4.0, None]
    file, shots, _ = moved_in(lab, lab.write("a.csv", table | {"state": ["COMPLETE", "COMPLETE", "FAIL"]}).name)
    names = ["constraint_0", "constraint_1", "heat"]
    assert file["outcomes"] == {"value": {"goal": "minimize"}} | {name: {"at_most": 0} for name in names}
    assert shots[names][:2].to_numpy().tolist() == [[0.5, -1, -3], [-0.002, -1, 4]]

"""A run of Xopt, Badger, Ax or Optuna becomes a campaign with its history in two commands."""

import json
import shutil
import tomllib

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
    file, shots, _ = moved_in(lab, lab.write("a.yml", vocs + "data: {no: [1e-3], y: [.nan], c: [3]}").name)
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
        ("\n  x: " + "[" * 100_000 + "]" * 100_000, "levels of nesting"),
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

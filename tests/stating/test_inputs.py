"""Parameters that exist under a condition, that go round, or whose choices have descriptors."""

import numpy as np
import pandas as pd
import pytest
import torch

from controlbo import Campaign, InputError

pytestmark = pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")
OVEN = """
[parameters]
x = { low = 0, high = 1 }
anneal = { choices = ["yes", "no"] }
hours = { low = 1, high = 60, when = "anneal == 'yes'" }
cooling = { choices = ["air", "oil"], when = "hours > 30" }
phase = { low = 0, high = 360, periodic = true }
ligand = { descriptors = "ligands.csv", by = "name" }
[outcomes]
y = { goal = "maximize" }
"""
LIGANDS = "id,name,size,charge,note\n1,A,1,0.5,old\n1,B,2,0.1,\n1,C,3,,new\n1,D,4,0.3,\n"


def oven(setting):
    baked = 1 - (setting["hours"] / 60 - 0.7) ** 2 if setting["anneal"] == "yes" else 0.3
    return baked - (setting["x"] - 0.4) ** 2 + 0.2 * np.cos(np.radians(setting["phase"]))


@pytest.fixture
def baked(lab):
    lab.write("ligands.csv", LIGANDS)
    campaign = lab.open(OVEN)
    for trial in campaign.ask_many(10):
        campaign.tell(trial, oven(trial.parameters))
    return campaign


def test_a_parameter_is_absent_where_its_condition_is_false(baked, lab):
    shots = baked.history()
    assert set(shots["anneal"]) == {"yes", "no"}
    assert (shots["hours"].notna() == (shots["anneal"] == "yes")).all()
    assert (shots["cooling"].notna() == (shots["hours"] > 30)).all()
    plain = {"x": 0.4, "anneal": "no", "phase": 0, "ligand": "A"}
    assert baked.predict(plain) == baked.predict(plain | {"hours": 50, "cooling": "oil"})
    table = baked.predict(pd.DataFrame([plain, plain | {"anneal": "yes", "hours": 20}]))
    assert table["y"][0] == pytest.approx(baked.predict(plain)["outcomes"]["y"]["mean"])
    with pytest.raises(InputError, match="The parameter hours is missing"):
        baked.add(plain | {"anneal": "yes", "y": 1})
    assert baked.add(plain | {"hours": 0, "y": 0.5}).parameters == plain
    trial = baked.ask(fix={"anneal": "no"})
    with pytest.raises(InputError, match="also has hours"):
        baked.tell(trial.id, 1, fired={"anneal": "yes"})
    baked.tell(trial.id, 1, fired={"anneal": "yes", "hours": 5})
    assert "hours" not in baked.tell(baked.ask(fix={"hours": 9}).id, 0.3, fired={"anneal": "no"}).parameters


def test_sheets_the_report_and_a_replay_know_them(baked, lab):
    lab.cli("ask", "--count", "3", "--fix", "anneal=no", "-o", "sheet.csv")
    sheet = pd.read_csv("sheet.csv")
    assert sheet["hours"].isna().all()
    sheet.assign(y=[0.1, 0.2, 0.3]).to_csv("sheet.csv", index=False)
    assert [trial.state for trial in baked.tell_many("sheet.csv")] == ["completed"] * 3
    baked.ask(fix={"anneal": "no"})
    baked.report("report.html")
    page = (lab.folder / "report.html").read_text()
    assert all(words in page for words in ("when anneal ==", "periodic", "4 choices, described by ligands.csv"))
    baked.import_files(baked.history()[[*baked.problem.names]].fillna({"hours": 0}), dataset="log")
    assert baked.replay(["gp"], dataset="log", steps=13, seeds=1)["pool"] == 13


def test_the_botorch_model_has_the_same_mean_and_its_gradient(baked):
    x = torch.tensor([[0.3, 0.0, 20.0, 0.0, 350.0, 2.0]], dtype=torch.float64, requires_grad=True)
    (mean := baked.botorch_model().posterior(x).mean).sum().backward()
    setting = {"x": 0.3, "anneal": "yes", "hours": 20, "phase": 350, "ligand": "C"}
    said = baked.predict(pd.DataFrame([setting | {"phase": phase, "cooling": None} for phase in (349, 350, 351)]))["y"]
    assert mean.item() == pytest.approx(said[1], rel=0.02)
    assert x.grad[0, 4].item() == pytest.approx((said[2] - said[0]) / 2, rel=0.1)


def test_init_finds_a_condition_and_points_to_a_period_and_a_count(lab):
    rng = np.random.default_rng(0)
    parts = np.array([rng.permutation([*rng.dirichlet([1, 1]), 0, 0]) for _ in range(40)])
    shots = pd.DataFrame(parts, columns=list("abcd")).assign(oven=["yes", "no"] * 20, phase=np.linspace(0, 350, 40))
    shots = shots.assign(hours=np.where(shots["oven"] == "yes", rng.uniform(1, 9, 40), np.nan), y=rng.random(40))
    shots.to_csv("shots.csv", index=False)
    lab.cli("init", "--from", "shots.csv", "--maximize", "y", "--parameters", "a,b,c,d,oven,hours,phase")
    assert all(words in lab.file.read_text() for words in ("count(a, b, c, d) <= 2", "If phase goes round"))
    assert lab.open().problem.parameters["hours"].when == "oven == 'yes'"


def test_a_period_has_no_ends():
    campaign = Campaign(parameters={"phase": {"low": 0, "high": 360, "periodic": True}}, outcomes={"y": "maximize"})
    phases = np.arange(40, 321, 20)
    campaign.import_files(pd.DataFrame({"phase": phases, "y": np.cos(np.radians(phases + 5))}))
    said = campaign.predict(pd.DataFrame({"phase": [0, 360, -20, 340]}))["y"]
    assert said[[0, 2]].tolist() == pytest.approx(said[[1, 3]].tolist())
    assert said[0] == pytest.approx(1, abs=0.15)
    assert np.cos(np.radians(campaign.ask().parameters["phase"] + 5)) > 0.95


def test_a_readback_across_the_seam_is_no_fault_of_the_hardware():
    campaign = Campaign(parameters={"phase": {"low": 0, "high": 360, "periodic": True}}, outcomes={"y": "maximize"})
    for phase in (0, 0.05, 0, 0.02, 90, 180):
        campaign.add({"phase": phase, "y": np.cos(np.radians(phase))}, measured={"phase": (phase - 0.1) % 360})
    assert "delivered" not in campaign.predict({"phase": 0})


def test_descriptors_find_the_best_of_thousands_of_choices_beside_a_range():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 5)), [f"m{i}" for i in range(3000)])
    distance = (table[0] - 1) ** 2 + (table[1] + 0.5) ** 2
    campaign = Campaign(parameters={"part": {"descriptors": table}, "x": (0, 1)}, outcomes={"y": "minimize"})
    campaign.optimize(lambda s: distance[s["part"]] + (s["x"] - 0.3) ** 2, shots=22)
    assert (distance < distance[campaign.history()["part"][-6:]].min()).mean() < 0.02


def test_thousands_of_descriptors_predict_a_choice_that_was_never_tried(lab):
    rng, sizes = np.random.default_rng(0), np.linspace(-1, 1, 12)
    table = pd.DataFrame(np.outer(sizes, rng.normal(size=2000)) + rng.normal(0, 0.3, (12, 2000)))
    table.insert(0, "name", names := [f"L{i}" for i in range(12)])
    campaign = Campaign(parameters={"ligand": {"descriptors": table}}, outcomes={"y": "maximize"})
    campaign.import_files(pd.DataFrame({"ligand": names, "y": sizes})[1::2])
    said = campaign.predict(unseen := pd.DataFrame({"ligand": names[::2]}))["y"]
    assert np.corrcoef(said, sizes[::2])[0, 1] > 0.9
    campaign.save("saved.toml")
    with Campaign.open("saved.toml") as saved:
        assert saved.predict(unseen)["y"].tolist() == pytest.approx(said.tolist())


def test_an_edited_table_of_descriptors_is_followed(baked, lab):
    lab.write("ligands.csv", LIGANDS + "2,E,5,0.2,\n")
    assert baked.ask(fix={"ligand": "E"}).parameters["ligand"] == "E"
    lab.edit('by = "name"', 'by = "name", choices = ["B", "E"]')
    assert {trial.parameters["ligand"] for trial in baked.ask_many(3, new=True)} <= {"B", "E"}


@pytest.mark.parametrize(
    ("old", "new", "table", "cause"),
    [
        ("ligands.csv", "other.csv", LIGANDS, r"\[parameters.ligand\] descriptors: .*other.csv"),
        ('"name"', '"nmae"', LIGANDS, "no single column 'nmae'.* Did you mean 'name'"),
        ('by = "name"', 'by = "name", choices = ["A", "Z"]', LIGANDS, "no row for the choice 'Z'"),
        ("", "", LIGANDS + "2,A,1,1,\n", "line 6 has the name 'A' again"),
        ("", "", "name,size\nA,1\nB,1\n", "no numeric column differs"),
        ("anneal == 'yes'", "anneal == 'Yes'", LIGANDS, r"\[parameters.hours\] when: 'Yes' is not a choice"),
        ("anneal == 'yes'", "cooling == 'air'", LIGANDS, "it is in a cycle"),
        ("high = 60,", "high = 60, max_change = 5,", LIGANDS, "when takes no max_change"),
        ('"maximize" }', '"maximize" }\nz = { formula = "y * hours" }', LIGANDS, "a formula always needs it"),
        ("periodic = true", "periodic = true, log = true", LIGANDS, "periodic needs low and high, and no log"),
    ],
)
def test_a_slip_names_its_place(lab, old, new, table, cause):
    lab.write("ligands.csv", table)
    with pytest.raises(InputError, match=cause):
        lab.open(OVEN.replace(old, new))


STEPPED = {"n": {"low": 0, "high": 4, "step": 1}, "hours": {"low": 1, "high": 9, "when": "n == 2"}}


def test_a_readback_does_not_make_a_parameter_absent():
    campaign = Campaign(parameters=STEPPED, outcomes={"y": "maximize"})
    for hours in range(1, 10):
        campaign.add({"n": 2, "hours": hours, "y": hours}, measured={"n": 2.01})
    assert campaign.predict({"n": 2, "hours": 8})["outcomes"]["y"]["mean"] == pytest.approx(8, abs=0.2)


def test_a_fixed_parameter_leaves_only_the_candidates_that_have_it():
    parameters = STEPPED | {"hours": STEPPED["hours"] | {"when": "n >= 2"}}
    rows = pd.DataFrame({"n": [0, 1, 3], "hours": [None, None, 5]})
    campaign = Campaign(parameters=parameters, outcomes={"y": "maximize"}, method={"candidates": rows})
    assert campaign.ask(fix={"hours": 5}).parameters == {"n": 3, "hours": 5}


def test_a_move_leaves_a_parameter_alone_until_it_goes():
    moves = []

    class Machine:
        observe, run, apply = dict, dict, moves.append

    campaign = Campaign(
        parameters={"v": {"low": 0, "high": 30, "max_change": 5}, "h": {"low": 1, "high": 60, "when": "v >= 10"}},
        outcomes={"y": "maximize"},
        adapter={"kind": "python", "target": Machine, "simulated": True},
    )
    campaign.moved({"v": 25, "h": 2})
    campaign.apply({"v": 0})
    assert [move.get("h") for move in moves] == [2, 2, 2, None, None]


def test_the_ends_of_a_period_are_one_setting():
    phase = {"low": 0, "high": 360, "periodic": True, "step": 120}
    campaign = Campaign(parameters={"phase": phase}, outcomes={"y": "maximize"}, method={"repeats": False})
    assert {campaign.tell(campaign.ask(), y).parameters["phase"] % 360 for y in range(3)} == {0, 120, 240}
    assert campaign.nearest({"phase": 359})["phase"][0] % 360 == 0
    with pytest.raises(InputError, match="No setting is left"):
        campaign.ask()


def test_shots_from_before_a_conditional_parameter_are_asked_for(lab):
    campaign = lab.open(OVEN.replace("hours = {", "# ").replace("cooling = {", "# ").replace("ligand = {", "# "))
    for anneal in ("no", "yes", "no", "yes"):
        campaign.add({"x": 0.5, "anneal": anneal, "phase": 0, "y": 1})
    lab.edit("[outcomes]", "hours = { low = 1, high = 9, when = \"anneal == 'yes'\" }\n[outcomes]")
    with pytest.warns(match="hours is unknown in 2 earlier shots"):
        campaign.ask()


def test_a_value_that_was_logged_for_an_absent_parameter_is_no_fault():
    campaign = Campaign(parameters=STEPPED, outcomes={"y": "maximize"})
    found = campaign.import_files(pd.DataFrame({"n": [1, 1, 2, 2], "hours": [0, None, 5, None], "y": 1.0}))
    assert (found["missing"], found["out_of_bounds"]) == ({"hours": 1}, {})
    assert campaign.history("history")["hours"].notna().tolist() == [False, False, True, False]


def test_a_choice_that_is_out_of_stock_still_takes_its_results_and_teaches(lab):
    lab.write("ligands.csv", "name,size\nA,1\nB,2\nC,3\nD,4\nE,5\n")
    campaign = lab.open('[parameters]\nligand = { descriptors = "ligands.csv" }\n[outcomes]\ny = { goal = "maximize" }')
    for name in "ABDE":
        campaign.ask_many(1, fix={"ligand": name}, new=True)
    sheet = campaign.ask_table(4)
    lab.edit('"ligands.csv"', '"ligands.csv", choices = ["A", "B", "C"]')
    campaign.tell_many(sheet.assign(y=[1, 2, 4, 5]))
    said = campaign.predict({"ligand": "C"})["outcomes"]["y"]
    lab.write("ligands.csv", "name,size\nA,1\nB,2\nC,3\n")
    without = campaign.predict({"ligand": "C"})["outcomes"]["y"]
    assert without["low"] < said["low"] < 3 < said["high"] < without["high"]

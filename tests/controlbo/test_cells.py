"""A cell means the same by every way in, and what `import` says of junk is what models do with it."""

import io
import json
from contextlib import closing

import numpy as np
import openpyxl
import pandas as pd
import pytest

from controlbo import InputError
from tests.kit import RANDOM, SIMPLE, edited, execute

LAB = f"""
[parameters]
heat = {{ low = 0, high = 2000, unit = "°C" }}
solvent = {{ choices = ["ethyl acetate", "THF"] }}

[outcomes]
yield = {{ goal = "maximize", unit = "%" }}
share = {{}}
mass = {{ unit = "mg" }}

[recorded]
empty = ["tripped", -999]
{RANDOM}"""
ROW = {"heat": 50, "solvent": "THF", "yield": 1}
REPLY = {}


def workbook(row, percent=()):
    """Gives the bytes of a workbook with one row, of which some cells are formatted as percentages."""
    with closing(openpyxl.Workbook()) as book:
        book.active.append(list(row))
        book.active.append(list(row.values()))
        for name in percent:
            book.active.cell(2, list(row).index(name) + 1).number_format = "0%"
        book.save(file := io.BytesIO())
    return file.getvalue()


def reply(trial):
    return {"outcomes": REPLY}


def amend(campaign, row):
    campaign.amend(campaign.add(ROW | {"yield": 99, "mass": 99, "share": 99}).id, row, reason="typo")


def tell(campaign, row):
    setting = {name: row[name] for name in ("heat", "solvent")}
    campaign.tell(campaign.ask(fix=setting).id, {name: cell for name, cell in row.items() if name not in setting})


def ways(lab, campaign):
    return {
        "file": lambda row: campaign.import_files([lab.write("a.csv", {k: [v] for k, v in row.items()})], dataset="a"),
        "frame": lambda row: campaign.import_files(pd.DataFrame([row]), dataset="b"),
        "sheet": lambda row: campaign.tell_many(pd.DataFrame([{"trial": None} | row])),
        "add": campaign.add,
        "tell": lambda row: tell(campaign, row),
        "amend": lambda row: amend(campaign, row),
    }


@pytest.mark.parametrize(
    ("row", "meant"),
    [
        ({"heat": "3,5", "yield": "85%", "share": "57 %", "mass": "1 234,5 mg"}, [3.5, 85, 0.57, 1234.5, False]),
        ({"heat": "70 degC", "yield": "> 4", "share": "yes", "mass": "\u22122.5e-1mg"}, [70, 4, 1, -0.25, True]),
    ],
)
def test_a_cell_means_the_same_by_every_way_in(lab, row, meant):
    campaign = lab.open(LAB)
    for give in (every := ways(lab, campaign)).values():
        give(row | {"solvent": " Ethyl  Acetate"})
    shots = campaign.history().reindex(columns=["solvent", "heat", "yield", "share", "mass", "yield.at_least"])
    shots["yield.at_least"] = shots["yield.at_least"].astype("boolean").fillna(False)
    assert shots.to_numpy().tolist() == [["ethyl acetate", *meant]] * len(every)


def test_a_gap_is_one_by_every_way_in(lab):
    campaign = lab.open(LAB)
    for name, give in ways(lab, campaign).items():
        if name != "amend":  # which blanks a value only when it is given none
            give(ROW | {"share": "Tripped", "mass": "-999"})
    assert campaign.history()[["yield", "share", "mass"]].count().tolist() == [5, 0, 0]


def test_a_cell_in_doubt_is_refused_by_every_way_in(lab):
    campaign = lab.open(edited(LAB, "share = {}", "share = { at_most = 80 }"))
    faults = [
        ("mass", "1,234", "may be 1234 or 1.234"),
        ("mass", "4.2 g", "another unit"),
        ("mass", "85%", "another unit"),
        ("mass", "<4", "upper bound"),
        ("mass", "1_5", "number"),
        ("share", "85%", "may be 85 or 0.85"),
        ("share", "4 mg", "no declared unit"),
        ("heat", ">50", "a bound"),
    ]
    for give in ways(lab, campaign).values():
        for name, cell, saying in faults:
            with pytest.raises(InputError, match=f"{name}.*{saying}"):
                give(ROW | {"share": 1, name: cell})


def test_a_machine_and_an_operator_are_read_alike(lab):
    REPLY.update({"yield": ">85,5 %", "mass": -999, "share": "no"})
    [replied] = lab.open(LAB + f'[adapter]\nkind = "python"\ntarget = "{__name__}:reply"').run(1)
    assert (replied.outcomes, replied.at_least) == ({"yield": 85.5, "share": 0}, ["yield"])
    lab.type("1,234", ">85,5 %, heat=3,5, solvent=thf")
    [typed] = lab.open(LAB, name="manual.toml").run(1)
    assert (typed.outcomes, typed.at_least) == ({"yield": 85.5}, ["yield"])
    assert typed.measured == {"heat": 3.5, "solvent": "THF"}


def test_candidates_and_rows_to_predict_are_read_alike(lab):
    lab.write("stock.csv", "Heat (°C);solvent\n1,250 °C;thf\n2,5;thf\n")
    campaign = lab.open(LAB + 'candidates = "stock.csv"\nrepeats = false')
    assert sorted(trial.parameters["heat"] for trial in campaign.ask_many(2)) == [1.25, 2.5]
    fitted = lab.open(SIMPLE, {"x": range(6), "y": range(6)}, name="fitted.toml")
    typed, plain = (fitted.predict(pd.DataFrame({"x": cells})) for cells in (["1,250", "2,5"], [1.25, 2.5]))
    assert typed.equals(plain)


def test_a_spreadsheets_percentage_follows_the_unit_that_is_declared_now(lab):
    row = ROW | {"yield": 0.85, "share": 0.57, "purity": 0.07}
    campaign = lab.open(LAB)
    campaign.import_files([lab.write("a.xlsx", workbook(row, ["yield", "share", "purity"]))])
    campaign.tell_many(lab.write("b.xlsx", workbook({"trial": None} | row, ["yield", "share"])))
    assert campaign.history()[["yield", "share", "purity"]].to_numpy().tolist() == [[85, 0.57, 0.07]] * 2
    lab.edit("share = {}", 'purity = { unit = "%" }')
    assert lab.open().history()["purity"][0] == 7


def test_a_percentage_that_was_stored_as_a_share_stays_and_is_not_imported_twice(lab):
    campaign = lab.open(LAB)
    file = lab.write("a.xlsx", workbook(ROW | {"yield": 0.85, "share": 1, "mass": 1}, ["yield"]))
    campaign.import_files([file])
    execute(lab.database("campaign.toml"), f"UPDATE scalars SET cells = '{json.dumps([50, 'THF', 0.85, 1, 1])}'")
    assert lab.open().import_files([file])["unchanged"] == 1
    assert lab.open().history()["yield"].tolist() == [0.85]


def test_a_draft_gives_percentages_their_unit(lab):
    lab.write("a.csv", {"x": [1, 5, 2, 4], "yield": ["10%", "85%", "20%", "60%"]})
    assert lab.command("init", lab.file, "--from", "a.csv").status == 0
    campaign = lab.open()
    campaign.import_files(["a.csv"])
    assert (campaign.problem.outcomes["yield"].unit, campaign.history()["yield"].tolist()) == ("%", [10, 85, 20, 60])


@pytest.mark.parametrize(
    ("content", "columns"),
    [("x (kW),y\n1,2\n", ""), ("P [mW],y\n1,2\n", 'columns = { x = "P [mW]" }'), ("x,y\nkW,s\n1,2\n", "")],
)
def test_a_column_in_another_unit_is_refused(lab, content, columns):
    lab.write("campaign.toml", edited(SIMPLE, "10 }", '10, unit = "MW" }') + f"[recorded]\n{columns}")
    lab.refuses("import", lab.write("a.csv", content), saying=["a.csv", "another unit", "MW"])


def test_a_first_row_with_units_and_bounds_is_no_header(lab):
    campaign = lab.open(edited(SIMPLE, "10 }", '10, unit = "MW" }'), "X [MW],y\n3 MW,>4\n5,6\n")
    assert campaign.history()[["x", "y", "y.at_least"]].to_numpy().tolist() == [[3, 4, True], [5, 6, False]]


def test_a_filler_that_is_listed_after_the_import_is_a_gap(lab):
    lab.open(SIMPLE, {"x": [1, 2], "y": [3, -1]})
    assert lab.open(SIMPLE + "[recorded]\nempty = [-1]").history()["y"].count() == 1


@pytest.mark.parametrize(
    ("junk", "key", "saying"),
    [(np.inf, "worst", "worse than any"), (-999, "no_value", "no value"), (-np.inf, "no_value", "no value")],
)
def test_models_do_with_junk_what_import_says(lab, junk, key, saying):
    x = np.linspace(0, 10, 20)
    lab.write("campaign.toml", edited(SIMPLE, "maximize", "minimize"))
    file = lab.write("a.csv", {"x": x, "y": np.where(x < 7, (10 - x) ** 2, junk)})
    assert lab.cli("import", file, "--dry-run", "--json").json()[key] == {"y": 6}
    assert saying in lab.cli("import", file).out
    campaign = lab.open()
    assert campaign.history()["y"].iloc[-1] == junk
    expected = campaign.predict({"x": 9})["outcomes"]["y"]["mean"]
    assert expected > 100 if key == "worst" else -10 < expected < 50
    assert key != "worst" or campaign.best().parameters["x"] < 7


def test_minus_999_among_values_of_its_size_is_a_value(lab):
    campaign = lab.open(SIMPLE)
    assert campaign.import_files(pd.DataFrame({"x": [1, 2, 3], "y": [-950, -999, -1020]}))["no_value"] == {}


@pytest.mark.parametrize("offer", ["candidates", "step", "choices"])
def test_a_setting_that_was_logged_with_fewer_digits_is_not_repeated(lab, offer):
    exact = [i / 6 for i in range(7)]
    declared = {"step": f"low = 0, high = 1, step = {1 / 6}", "choices": f"choices = {exact}"}
    text = edited(SIMPLE, "low = 0, high = 10", declared.get(offer, "low = 0, high = 1")) + RANDOM + "repeats = false\n"
    lab.write("stock.csv", {"x": [*exact[1:3], 0.5004, *exact[4:]]})  # which the logged 0.500000 is not
    text += 'candidates = "stock.csv"' * (offer == "candidates")
    campaign = lab.open(text, {"x": [f"{x:.6f}" for x in exact[1:]], "y": 1})
    assert campaign.ask().parameters["x"] == (0.5004 if offer == "candidates" else 0)
    with pytest.raises(InputError):
        campaign.ask(new=True)


@pytest.mark.filterwarnings("ignore:.*behind its journal")
def test_a_percentage_follows_a_later_unit_by_every_way_in(lab):
    campaign = lab.open(LAB)
    for give in (every := ways(lab, campaign)).values():
        give(ROW | {"share": "57%", "mass": 1})
    assert campaign.trial(1).outcomes["share"] == 0.57
    lab.edit("share = {}", 'share = { unit = "%" }')
    assert campaign.history()["share"].tolist() == [57] * len(every)
    campaign.close()
    lab.file.with_suffix(".db").unlink()
    assert [trial.outcomes["share"] for trial in map(lab.open().trial, range(1, 5))] == [57] * 4


def test_a_listed_gap_is_named_as_the_cause(lab):
    with pytest.raises(InputError, match=r"yield is -999, which \[recorded\] empty lists"):
        lab.open(LAB).add(ROW | {"yield": -999})


@pytest.mark.parametrize(("declared", "stated"), [("Sv", "mSv"), ("kGy", "Gy"), ("Pa", "pA"), ("nm", "Nm")])
def test_a_row_of_units_that_is_nearly_right_is_refused(lab, declared, stated):
    lab.write("campaign.toml", edited(SIMPLE, '"maximize"', f'"maximize", unit = "{declared}"'))
    lab.refuses("import", lab.write("a.csv", f"x,y ({stated})\n1,2\n"), saying="another unit")
    lab.refuses("tell", "--from", lab.write("b.csv", f"trial,x,y,y.unit\n,1,2,{stated}\n"), saying="another unit")


@pytest.mark.parametrize("table", ["shot,t (ms),x,y\n", "shot,t,x,y\n-,ms,V,V\n"])
def test_a_clock_in_another_unit_is_not_read_as_seconds(lab, table):
    header = table.split(",")[1]
    lab.write("campaign.toml", f'{SIMPLE}[recorded]\ntime = "{header}"\n')
    file = lab.write("a.csv", table + "1,0,1,1\n1,500,1,1\n")
    lab.refuses("import", file, saying='time_unit = "ms"')
    lab.edit("[recorded]", '[recorded]\ntime_unit = "ms"')
    campaign = lab.open()
    campaign.import_files(file)
    assert campaign.shot(1).traces["x"].time.tolist() == [0, 0.5]


def test_a_draft_reads_units_and_bounds_as_import_does(lab):
    rows = "".join(f"{2 + 0.37 * i:.2f} mg,{'>100' if i > 8 else 10 * i + 3}\n" for i in range(12))
    assert lab.cli("init", "--from", lab.write("a.csv", "dose,life\n" + rows), "--maximize", "life").status == 0
    campaign = lab.open()
    campaign.import_files("a.csv")
    assert (campaign.problem.parameters["dose"].unit, campaign.history()["life.at_least"].sum()) == ("mg", 3)

"""A batch goes out as a sheet, and comes back as people leave it."""

import csv

import openpyxl
import pandas as pd
import pytest

from controlbo import ControlboWarning, InputError
from tests.kit import RANDOM, SIMPLE, edited

BENCH = f"""
[parameters]
heat = {{ low = 20, high = 120, unit = "°C" }}
solvent = {{ choices = ["DMF", "=THF", "none"] }}

[outcomes]
yield = {{ goal = "maximize", unit = "%" }}
purity = {{}}

[recorded]
key = "Sample ID"
{RANDOM}"""


def fill(path, **cells):
    book = openpyxl.load_workbook(path)
    for place, value in cells.items():
        book.active[place] = value
    book.save(path)


def results(campaign):
    shots = campaign.history()
    return shots["yield"].astype(object).where(shots["yield"].notna(), shots["state"]).tolist()


@pytest.fixture
def bench(lab):
    campaign = lab.open(BENCH)
    assert "tell" in lab.cli("ask", "--count", 4, "-o", "batch.xlsx").out
    return campaign


def test_the_sheet_has_names_units_and_predictions(lab):
    campaign = lab.open(edited(SIMPLE, "10 }", '10, unit = "MW" }'), {"x": range(8), "y": [0, 2, 4, 5, 5, 4, 2, 0]})
    [trial] = campaign.ask_many(1, sheet="batch.xlsx")
    sheet = openpyxl.load_workbook("batch.xlsx").worksheets[0]
    expected = pytest.approx(trial.prediction["outcomes"]["y"]["mean"], rel=1e-3)
    assert list(sheet.values) == [
        ("trial", "x", "y", "y.predicted", "note"),
        (1, pytest.approx(trial.parameters["x"], rel=1e-14), None, expected, None),
    ]
    assert "(MW)" in sheet["B1"].number_format
    campaign.ask_many(1, sheet="batch.csv")
    assert pd.read_csv("batch.csv").loc[0, ["trial", "x.unit", "y.predicted"]].tolist() == [1, "MW", expected]


@pytest.mark.both_databases
def test_a_workbook_comes_back_in_parts_and_twice(lab, bench):
    proposed = bench.trial(2).parameters
    fill("batch.xlsx", B2="JD-001", E2=41.5, H2="cloudy", C3=55, E3=">4", E4="Failed: dropped", H5="tomorrow")
    out = lab.cli("tell", "--from", "batch.xlsx").out
    assert "fired at heat = 55" in out and "Still waiting: trial 4" in out
    assert results(bench) == [41.5, 4, "failed", "proposed"]
    first, second, _, fourth = map(bench.trial, range(1, 5))
    assert (first.key, first.note, first.proposed, fourth.note) == ("JD-001", "cloudy", None, "tomorrow")
    assert (second.parameters["heat"], second.proposed, second.at_least) == (55, proposed, ["yield"])
    assert bench.tell_many("batch.xlsx") == []
    fill("batch.xlsx", G2=0.9, E5="12,5", C6=70, D6="dmf", E6=33, I1="balance", I5="B2")
    assert [trial.id for trial in bench.tell_many("batch.xlsx")] == [1, 4, 5]
    assert bench.tell_many("batch.xlsx") == []
    assert (results(bench), bench.trial(1).outcomes["purity"]) == ([41.5, 4, "failed", 12.5, 33], 0.9)
    assert (bench.trial(5).parameters, bench.trial(4).outcomes["balance"]) == ({"heat": 70, "solvent": "DMF"}, "B2")


def test_a_sorted_csv_with_decimal_commas_and_rounded_settings(lab, bench):
    rows = [["trial", "heat (°C)", "solvent", "yield (%)", "Comments"]]
    for trial, typed in zip(map(bench.trial, (3, 1, 4, 2)), ["7,250", "≥ 4,5", "skipped", "85 %"], strict=True):
        rows.append(
            [trial.id, f"{trial.parameters['heat']:.2f}".replace(".", ","), trial.parameters["solvent"], typed, ""]
        )
    with (lab.folder / "back.csv").open("w", encoding="cp1252", errors="ignore", newline="") as file:
        csv.writer(file, delimiter=";").writerows([[str(c).replace("≥", ">=") for c in row] for row in rows])
    assert lab.cli("tell", "--from", "back.csv").status == 0
    assert results(bench) == [4.5, 85, 7.25, "abandoned"]
    assert [bench.trial(number).proposed for number in range(1, 5)] == [None] * 4


def test_a_cell_that_is_formatted_as_a_percentage_means_what_it_shows(bench):
    book = openpyxl.load_workbook("batch.xlsx")
    book.active["E2"], book.active["E2"].number_format = 0.57, "0%"
    book.save("batch.xlsx")
    assert bench.tell_many("batch.xlsx")[0].outcomes == {"yield": 57}


@pytest.mark.parametrize(
    ("cells", "saying"),
    [
        ({"E3": "4o"}, ["cell E3", "'4o'"]),
        ({"E3": "<4"}, ["cell E3", "upper bound"]),
        ({"E3": "1,234"}, ["cell E3", "1234 or 1.234"]),
        ({"G3": 0.5}, ["cell E3", "--partial"]),
        ({"E3": 1, "C3": 5500}, ["cell C3", "far outside"]),
        ({"E3": 1, "D3": "water"}, ["cell D3", "water"]),
        ({"A3": 9}, ["cell A3", "no trial 9"]),
        ({"A3": 1, "E3": 2}, ["cell A3", "row 2 is trial 1 too"]),
        ({"C6": 50, "E6": 2}, ["cell D6", "solvent is missing"]),
        ({"E1": "yield (g)"}, ["another unit"]),
    ],
)
def test_one_bad_cell_refuses_the_sheet(lab, bench, cells, saying):
    fill("batch.xlsx", E2=10, **cells)
    lab.refuses("tell", "--from", "batch.xlsx", saying=["batch.xlsx", *saying])


def test_a_corrected_result_needs_amend_and_then_both_versions_pass(lab, bench):
    fill("batch.xlsx", E2=410)
    bench.tell_many("batch.xlsx")
    fill("batch.xlsx", E2=41, E3=5)
    lab.refuses("tell", "--from", "batch.xlsx", saying=["cell E2", "amend"])
    bench.amend(1, {"yield": 41}, reason="typo")
    assert [trial.id for trial in bench.tell_many("batch.xlsx")] == [2]
    assert bench.tell_many(pd.DataFrame({"trial": [1], "yield": [410]})) == []


def test_a_sort_of_only_some_columns_is_noticed(bench):
    table = pd.read_excel("batch.xlsx").assign(**{"yield": 1.0, "trial": [2, 1, 3, 4]})
    with pytest.raises(InputError, match="only some columns sorted"):
        bench.tell_many(table)


def test_asking_never_overwrites_results(lab, bench):
    fill("batch.xlsx", E2=10)
    lab.refuses("ask", "--count", 5, "-o", "batch.xlsx", saying="never told")
    lab.refuses("ask", "--count", 5, "-o", "campaign.toml", saying=".xlsx or .csv")
    bench.tell_many("batch.xlsx")
    bench.ask_many(4, sheet="batch.xlsx")
    assert pd.read_excel("batch.xlsx")["trial"].tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize("name", ["formula.xlsx", "formula.csv"])
def test_a_choice_that_looks_like_a_formula_stays_text(lab, name):
    campaign = lab.open(BENCH)
    campaign.ask_many(1, fix={"solvent": "=THF"}, sheet=name)
    table = (pd.read_excel if name.endswith("xlsx") else pd.read_csv)(name)
    assert table["solvent"][0] == ("=THF" if name.endswith("xlsx") else "'=THF")
    assert campaign.tell_many(table.assign(**{"yield": 3}))[0].proposed is None


def test_a_new_goal_keeps_the_past_and_says_what_it_needs(lab):
    lab.open(SIMPLE, {"x": range(8), "y": [0, 2, 4, 5, 5, 4, 2, 0]})
    with pytest.warns(ControlboWarning) as said:
        trial = (campaign := lab.open(SIMPLE + 'cost = { goal = "minimize" }')).ask()
    assert [str(one.message)[:30] for one in said] == ["No shot has a value of cost ye"]
    assert (trial.parameters["x"], trial.wanted) == (pytest.approx(3.5, abs=0.7), ["y", "cost"])
    with pytest.warns(ControlboWarning, match="other goals"):
        assert campaign.best().parameters["x"] == pytest.approx(3.5, abs=0.5)


def test_a_new_parameter_keeps_what_the_model_knew(lab):
    campaign = lab.open(SIMPLE, {"x": range(8), "y": [0, 2, 4, 5, 5, 4, 2, 0]})
    campaign.tell(campaign.ask().id, {"y": 5.1})
    grown = lab.open(
        edited(SIMPLE, "[outcomes]", "z = { low = 0, high = 5 }\n[outcomes]") + "[recorded]\nmissing = { z = 2 }"
    )
    assert grown.predict({"x": 2, "z": 2})["outcomes"]["y"]["mean"] == pytest.approx(4, abs=0.3)
    assert grown.ask().parameters.keys() == {"x", "z"}

"""A batch goes out as a sheet, and comes back as people leave it."""

import csv
import json
import shutil
import subprocess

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
        ("trial", "x", "y", "y.predicted", "note", "trial.sheet"),
        (1, pytest.approx(trial.parameters["x"], rel=1e-14), None, expected, None, sheet["F2"].value),
    ]
    assert sheet["F2"].value.startswith("campaign/")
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
    fill("batch.xlsx", G2=0.9, E5="12,5", C6=70, D6="dmf", E6=33, J1="balance", J5="B2")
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


@pytest.mark.parametrize("name", ["odd.xlsx", "odd.csv"])
def test_any_choice_comes_back_as_it_went_out(lab, name):
    choices = ["=x", "'=x", "\x1b[31mred", "NA"]
    campaign = lab.open(
        edited(SIMPLE, "low = 0, high = 10", f"choices = {json.dumps(choices)}") + RANDOM + "repeats = false"
    )
    asked = campaign.ask_many(4, sheet=name)
    if name.endswith("xlsx"):
        fill(name, C2=1, C3=1, C4=1, C5=1)
    else:
        pd.read_csv(name, keep_default_na=False).assign(y=1).to_csv(name, index=False)
    assert [trial.parameters for trial in campaign.tell_many(name)] == [trial.parameters for trial in asked]


def filled(name, results, own=()):
    """Gives a CSV sheet of `SIMPLE` with its results, and with rows of one's own as pairs of x and y."""
    sheet = pd.read_csv(name).assign(y=results)
    return pd.concat([sheet, pd.DataFrame(own, columns=["x", "y"], dtype=float)], ignore_index=True)


@pytest.mark.both_databases
@pytest.mark.parametrize(("name", "saying"), [("other", "'other'"), ("campaign", "another database")])
def test_another_campaigns_sheet_is_refused(lab, name, saying):
    lab.open(SIMPLE + RANDOM).ask_many(2)
    lab.open(f'name = "{name}"\n{SIMPLE}{RANDOM}', name="rig2.toml").ask_many(2, sheet="theirs.csv")
    filled("theirs.csv", [1, 2]).to_csv("theirs.csv", index=False)
    lab.refuses("tell", "--from", "theirs.csv", saying=["line 2", saying, "`import`"])


def test_a_sheet_is_still_known_after_the_database_was_lost(lab):
    with lab.open(SIMPLE + RANDOM) as campaign:
        campaign.ask_many(2, sheet="batch.csv")
    (lab.folder / "campaign.db").unlink()
    filled("batch.csv", [1, 2]).to_csv("batch.csv", index=False)
    assert len(lab.cli("tell", "--from", "batch.csv", "--json").json()) == 2


def test_an_export_of_the_history_is_no_sheet(lab, bench):
    lab.cli("history", "-o", "all.csv")
    pd.read_csv("all.csv").assign(**{"yield": 1}).to_csv("all.csv", index=False)
    lab.refuses("tell", "--from", "all.csv", saying=["export", "`import`"])


@pytest.mark.parametrize(("monday", "dropped"), [([1, None], []), ([None, None], []), ([1, None], ["trial.sheet"])])
def test_the_daily_control_in_the_next_sheet_is_a_new_experiment(lab, monday, dropped):
    campaign = lab.open(SIMPLE + RANDOM)
    sheets = []
    for name, results in (("monday.csv", monday), ("tuesday.csv", [2, 3])):
        campaign.ask_many(2, sheet=name)
        sheets.append(filled(name, results, [(5, 7)]).drop(columns=dropped, errors="ignore"))
        campaign.tell_many(sheets[-1])
    assert len(campaign.history(where="x == 5")) == 2
    assert [campaign.tell_many(table) for table in (*sheets, sheets[1][::-1])] == [[], [], []]


def test_repeats_of_ones_own_may_be_sorted_and_rounded(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    campaign.ask_many(1, sheet="batch.csv")
    table = filled("batch.csv", [1], [(5, 7), (5, 8), (1 / 3, 9)])
    assert len(campaign.tell_many(table)) == 4
    assert campaign.tell_many(table[::-1]) == campaign.tell_many(table.round(2)) == []


@pytest.mark.parametrize(
    ("proposed", "typed", "ran"),
    [
        (1.0934e19, "1.09E+19", 1.0934e19),
        (1.0934e19, "1,09E+19", 1.0934e19),
        (1.0934e19, "1.0900E+19", 1.09e19),
        (1.0934e19, "1E+19", 1e19),
        (1.0934, "1.09", 1.0934),
        (1.0934, "1", 1),
    ],
)
def test_a_setting_that_is_equal_to_the_digits_given_has_not_moved(lab, proposed, typed, ran):
    size = 1e19 if proposed > 2 else 1
    campaign = lab.open(edited(SIMPLE, "low = 0, high = 10", f"low = {size}, high = {2 * size}") + RANDOM)
    campaign.ask(fix={"x": proposed})
    [told] = campaign.tell_many(pd.DataFrame({"trial": [1], "x": [typed], "y": [1]}))
    assert told.parameters["x"] == ran


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice's soffice on the PATH")
def test_a_sheet_makes_the_round_trip_through_libreoffice(lab):
    campaign = lab.open(edited(BENCH, "low = 20, high = 120", "low = 1e19, high = 2e19"))
    campaign.ask_many(2, fix={"solvent": "=THF"}, sheet="a.xlsx")
    book = openpyxl.load_workbook("a.xlsx")
    book.active["E2"], book.active["E3"] = 0.85, "=40+2"
    book.active["E2"].number_format = "0%"
    book.active["C2"].number_format = "0.00E+00"
    book.save("a.xlsx")
    campaign.ask_many(1, new=True, sheet="b.csv")
    pd.read_csv("b.csv").assign(**{"yield": ">4"}).to_csv("b.csv", index=False)
    office = ["soffice", f"-env:UserInstallation={(lab.folder / 'profile').as_uri()}", "--headless", "--convert-to"]
    for style in ("csv:Text - txt - csv (StarCalc):59,34,76", "xlsx"):
        for source in (["a.xlsx"], ["--infilter=CSV:44,34,76", "b.csv"]):  # 76 is UTF-8
            subprocess.run([*office, style, "--outdir", "back", *source], check=True, capture_output=True)
    changed = [len(campaign.tell_many(f"back/{name}")) for name in ("a.csv", "b.xlsx", "a.xlsx", "b.csv")]
    assert (changed, results(campaign)) == ([2, 1, 0, 0], [85, 42, 4])
    assert [campaign.trial(number).proposed for number in (1, 2, 3)] == [None] * 3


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

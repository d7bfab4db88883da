import csv
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from experiments_db import Database, InputError
from experiments_db.queries import views
from tests.kit import RANDOM, edited

pytestmark = pytest.mark.both_databases

CAMPAIGN = """
[parameters]
"Q(uL/min)" = { low = 1, high = 1000, log = true }
gas = { choices = ["H", "D"] }
[context]
beta_n = { low = 2, high = 4 }
[outcomes]
yield = { goal = "maximize", ceiling = 90 }
"""
SHOTS = """shot,Q(uL/min),gas,beta_n,yield,note
1,10,H,2.5,10,it's fine
2,100,D,3.5,95,=1+1
3,1000,D,3.1,,
4,20,H,,40,'); DROP TABLE shots; --
"""


@pytest.fixture
def campaign(lab):
    return lab.open(CAMPAIGN + RANDOM, SHOTS)


def test_filters(campaign):
    for where, expected in {
        "beta_n > 3 and gas == 'D'": [2, 3],
        'gas = "H" OR yield >= 95': [1, 2, 4],
        "2.5 < beta_n <= 3.1": [3],
        "not beta_n > 3": [1],
        "yield != 10": [2, 4],
        "`Q(uL/min)` / 10 - -yield > 50": [2],
        "gas in ('D') and shot not in [2, 9]": [3],
        "yield is null or beta_n == null": [3, 4],
        'note is not null and note != "it\'s fine"': [2, 4],
        "yield.at_least": [2],
        "yield.at_least == false and not shot.excluded": [1, 4],
        "beta_n.measured > 0 or state == 'failed'": [],
    }.items():
        assert list(campaign.history(where=where)["shot"]) == expected, where


def test_a_wrong_filter_says_why(lab, campaign):
    for where, saying in {
        "beta > 3": "Did you mean 'beta_n'",
        "gas > 3": "gas is text",
        "beta_n == 'high'": "is text",
        "beta_n >": "whole expression",
        "beta_n": "not true or false",
        "beta_n > 3 & yield > 1": "'&'",
        "__import__('os').getpid()": "not a known name",
        "beta_n * * 9 > 1": "whole expression",
        "shot(1) > 1": "use names",
        "(" * 500 + "shot > 1" + ")" * 500: "nested deeper",
        "not " * 2000 + "shot > 1": "nested deeper",
        "shot > 1 or " * 9999 + "true": "longer than",
    }.items():
        lab.refuses("history", "--where", where, saying=saying)


NAMES = st.sampled_from(["beta_n", "`yield`", "`Q(uL/min)`", "shot"])
COMPARISONS = st.builds("{} {} {}".format, NAMES, st.sampled_from(["<", ">=", "=", "!="]), NAMES | st.integers(0, 50))
FILTERS = st.recursive(
    COMPARISONS | NAMES.map("{} is null".format),
    lambda inner: (
        inner.map("not ({})".format) | st.builds("({}) {} ({})".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
    max_leaves=5,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors])
@given(where=FILTERS)
def test_a_filter_means_what_it_means_in_sql(campaign, where):
    assert list(campaign.history(where=where)["shot"]) == list(
        campaign.sql(f"SELECT shot FROM shots WHERE {where}")["shot"]
    )


def test_columns_sorting_and_limits(lab, campaign):
    rows = lab.cli("history", "--columns", "shot,`Q(uL/min)`", "--sort", "gas,-yield", "--limit", 3, "--json").json()
    assert rows == [{"shot": 2, "Q(uL/min)": 100}, {"shot": 3, "Q(uL/min)": 1000}, {"shot": 4, "Q(uL/min)": 20}]
    lab.refuses("history", "--sort", "yeild", saying="'yield'")
    lab.refuses("history", "--limit", -1, saying="0 or more")


def test_exports_hold_the_history_and_are_safe_in_a_spreadsheet(lab, campaign):
    campaign.fail(campaign.ask({"beta_n": 3}).id, "@SUM(A1)")
    rows = list(csv.DictReader(io.StringIO(lab.cli("history", "--format", "csv").out)))
    assert (rows[1]["note"], rows[4]["state.reason"], rows[2]["yield"]) == ("'=1+1", "'@SUM(A1)", "")
    assert lab.cli("history", "-o", "all.parquet").status == 0
    for source in ("all.parquet", io.BytesIO(lab.cli("history", "--format", "parquet").raw)):
        pd.testing.assert_frame_equal(pd.read_parquet(source), campaign.history(), check_dtype=False)
    lab.refuses("history", "--format", "csv", "-o", "campaign.toml", saying="not be overwritten")
    lab.refuses("history", "-o", "shots.csv", saying="was imported")
    lab.refuses("history", "-o", "absent/all.csv", saying="Cannot write")


def test_nearest_measures_in_declared_ranges_from_what_was_delivered(lab, campaign):
    campaign.tell(campaign.ask({"beta_n": 3}).id, {"yield": 1}, measured={"Q(uL/min)": 31, "gas": "D"})
    campaign.ask({"beta_n": 3})
    rows = lab.cli("nearest", "Q(uL/min)=30", "gas=D", "--count", 3, "--json").json()
    assert [(row["dataset"], row["shot"]) for row in rows] == [("campaign", 1), ("history", 2), ("history", 3)]
    assert rows[1]["shot.distance"] == pytest.approx(np.log10(100 / 30) / 3)
    assert len(campaign.nearest({"beta_n": 3}, 99)) == 4
    lab.refuses("nearest", "gass=D", saying="'gas'")


def test_one_shot_in_full(lab, campaign):
    campaign.import_files(
        [lab.write("t.csv", "shot,time,beta_n,yield,ip\n2,5,3,1,1\n2,6,3,1,\n")], "traced", simulated=True
    )
    lab.refuses("show", 2, saying="history, traced")
    lab.refuses("show", 9, saying="no shot 9")
    shot = lab.cli("show", 2, "--dataset", "traced", "--json").json()
    assert (shot["origin"], shot["traces"]["ip"]) == ("simulated", {"time": [0, 1], "values": [1, None]})
    assert campaign.shot(1).origin == "measured"
    assert campaign.shot(1).sources[0]["file"].endswith("shots.csv")
    assert "t.csv" in lab.cli("show", 2, "--dataset", "traced").out


def test_sql_has_one_column_per_name(lab, campaign):
    query = """SELECT gas, avg("Q(uL/min)") AS q, sum(`yield.at_least`) AS good, count(DISTINCT file) AS files
               FROM shots JOIN sources USING (dataset, shot) WHERE note IS NOT 'a "b"' GROUP BY gas;"""
    assert lab.cli("sql", query, "--json").json() == [
        {"gas": "D", "q": 550, "good": 1, "files": 1},
        {"gas": "H", "q": 15, "good": 0, "files": 1},
    ]
    cased = lab.open(edited(CAMPAIGN, "gas =", "GAS = { low = 0, high = 1 }\ngas ="))
    assert list(cased.sql("SELECT gas_2 FROM shots")["gas_2"]) == list("HDDH")


def test_sql_only_reads_and_has_limits(lab, campaign, monkeypatch):
    monkeypatch.setattr(views, "MAX_SECONDS", 0.2)
    monkeypatch.setattr(views, "MAX_CELLS", 1000)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
    for query, saying in {
        "DELETE FROM shots": "only reads",
        "SELECT 1; COMMIT; DROP TABLE shots": "one statement",
        "ATTACH 'new.db' AS other": "only reads",
        "VACUUM INTO 'new.db'": "only reads",
        "PRAGMA writable_schema = 1": "only reads",
        'SELECT "yeild" FROM shots': "no such column",
        "SELECT * FROM scalars": "The views are",
        "SELECT zeroblob(1e9)": "too big",
        "": "empty",
        endless.format("max(i)"): "past the limit",
        endless.format("i"): "1,000 cells",
    }.items():
        lab.refuses("sql", query, saying=saying)


def test_the_database_is_usable_alone(lab):
    with Database.open(lab.database("alone")) as database:
        database.import_files(lab.write("shots.csv", SHOTS))
        database.amend(3, {"yield": 7}, reason="found in the logbook")
        assert list(database.history(where="yield < 20", columns=["shot"])["shot"]) == [1, 3]
        assert list(database.nearest({"beta_n": 3}, 1)["shot"]) == [3]
        with pytest.raises(InputError, match="'other'"):
            database.history("other")
    script = "import sys, experiments_db as e; print(len(e.Database.open(sys.argv[1]).sql('SELECT * FROM shots')))"
    script += "; assert not {'torch', 'controlbo', 'adapters'} & set(sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, lab.database("alone")]) == b"4\n"

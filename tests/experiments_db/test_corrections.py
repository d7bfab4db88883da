"""A log that grows, is corrected and moves: the history follows it, and no value is lost."""

import json
import random

import pandas as pd
import pytest

from controlbo import ControlboWarning, InputError
from experiments_db import Database
from tests.experiments_db.test_importing import TIMED, traces
from tests.kit import RANDOM, SIMPLE, edited

KEYED = SIMPLE + '[recorded]\nkey = "Sample ID"\n'
LOGS = ["x,y\n1,10\n2,200\n3,30\n", "shot,x,y\n1,1,10\n2,2,200\n3,3,30\n"]


def ys(campaign):
    return campaign.history()["y"].tolist()


def test_a_moved_log_that_grew_gives_one_new_shot(lab):
    campaign = lab.open(SIMPLE, LOGS[0])
    (lab.folder / "shots.csv").unlink()
    (lab.folder / "moved").mkdir()
    report = campaign.import_files(lab.write("moved/shots.csv", LOGS[0] + "4,40\n"))
    assert (report["added"], ys(campaign)) == (1, [10, 200, 30, 40])
    assert "later version of" in report["files"][0]["notes"][0]


def test_a_log_saved_under_another_name_is_known_but_a_replicate_is_new(lab):
    campaign = lab.open(SIMPLE, LOGS[0])
    assert campaign.import_files(lab.write("v2.csv", LOGS[0] + "4,40\n"))["added"] == 1
    assert campaign.import_files(lab.write("tuesday.csv", "x,y\n1,10\n2,21\n3,29\n"))["added"] == 3


@pytest.mark.parametrize("log", LOGS)
def test_a_file_that_agrees_with_an_amendment_imports(lab, log):
    campaign, fixed = lab.open(SIMPLE, log), edited(log, "200", "20") + "4," * log.startswith("shot") + "4,40\n"
    lab.refuses("import", lab.write("shots.csv", fixed), saying=["shot 2", "y is 20", "--replace"])
    campaign.amend(2, {"y": 20}, reason="typo")
    assert (campaign.import_files("shots.csv")["added"], ys(campaign)) == (1, [10, 20, 30, 40])
    stale = campaign.import_files(lab.write("shots.csv", log))
    assert (ys(campaign), "keeps a value that was amended" in str(stale["files"])) == ([10, 20, 30, 40], True)


@pytest.mark.both_databases
@pytest.mark.parametrize("log", LOGS)
def test_replace_shows_what_changes_and_keeps_the_old(lab, log):
    campaign = lab.open(SIMPLE, log)
    lab.write("shots.csv", "".join(edited(log, "200", "20").splitlines(keepends=True)[:3]))
    rehearsal = lab.cli("import", "shots.csv", "--replace", "--dry-run").out
    assert "Shot 2: y from 200 to 20" in rehearsal and "Shot 3: withdrawn" in rehearsal
    assert ys(campaign) == [10, 200, 30]
    report = campaign.import_files("shots.csv", replace=True)
    assert [report[key] for key in ("shots", "added", "replaced", "withdrawn")] == [2, 0, 1, 1]
    assert (ys(campaign), campaign.status()["datasets"]) == ([10, 20], {"history": 2})
    assert campaign.shot(2).amendments[0]["old"] == {"y": 200}
    assert campaign.sql("select y from withdrawn")["y"].tolist() == [30]
    assert campaign.import_files("shots.csv", replace=True)["changes"] == []


def test_a_file_of_corrections_withdraws_nothing(lab):
    campaign = lab.open(SIMPLE, LOGS[1])
    campaign.import_files(lab.write("fixes.csv", "shot,x,y\n1,1,11\n2,2,20\n"), replace=True)
    assert ys(campaign) == [11, 20, 30]


def test_a_replaced_value_follows_its_header_and_an_emptied_cell_means_what_missing_says(lab):
    mapped = SIMPLE + '[recorded]\ncolumns = { y = "Yield" }\nmissing = { y = 0.0 }'
    lab.open(mapped, "shot,x,Yield\n1,1,10\n2,2,200\n")
    lab.cli("import", lab.write("shots.csv", "shot,x,Yield\n1,1,\n2,2,20\n"), "--replace")
    assert lab.open(mapped.replace("y =", "gain =")).history()["gain"].tolist() == [0, 20]


def test_an_unnumbered_log_may_gain_results_and_columns(lab):
    campaign = lab.open(SIMPLE, "x,y\n1,\n2,\n")
    report = campaign.import_files(lab.write("shots.csv", "x,y,purity\n1,10,0.5\n2,20,\n3,,\n"))
    assert (report["added"], report["extended"], ys(campaign)[:2]) == (1, 2, [10, 20])


def test_a_replaced_trace_stays_on_record(lab):
    campaign = lab.open(TIMED, traces("0000099999"))
    assert lab.cli("import", lab.write("shots.csv", traces("0099999999")), "--replace").status == 0
    assert ys(campaign) == [0.2]
    assert campaign.shot(0).amendments[0]["old"]["trace of mode"]["values"] == [0] * 5 + [9] * 5
    assert "trace of mode from 10 samples" in lab.cli("show", 0).out


def test_keys_name_rows_whatever_they_look_like(lab):
    campaign = lab.open(KEYED, "Sample ID,x,y\nJD-001,1,10\n007,2,20\n1.10,3,30\n1.1,3,30\n")
    assert campaign.history()["shot.key"].tolist() == ["JD-001", "007", "1.10", "1.1"]
    other = lab.write("other.csv", "sample id,x,y\nJD-002,5,50\nJD-001,1,11\n")
    lab.refuses("import", other, saying=["y is 11", "--replace"])
    campaign.import_files(other, replace=True)
    assert (ys(campaign), campaign.shot("007").values["y"]) == ([11, 20, 30, 30, 50], 20)
    lab.refuses("import", lab.write("a.csv", "Sample ID,x,y\nA,1,1\nA,1,2\n"), saying=["line 2 and line 3", "shot A"])
    lab.refuses("import", lab.write("a.csv", "Sample ID,x,y\n,1,1\n"), saying=["line 2", "Sample ID is empty"])


def test_keys_may_come_after_the_first_import_and_name_traces(lab):
    lab.open(SIMPLE, "x,y\n1,10\n2,20\n")
    campaign = lab.open(KEYED, "Sample ID,x,y\nA,1,10\nB,2,20\n")
    samples = lab.write("t.csv", "Sample ID,time,x,y\nB,0,2,20\nB,1,2,20\nC,0,3,30\nC,1,3,30\n")
    assert campaign.import_files(samples)["added"] == 1
    assert campaign.history()[["shot.key", "y"]].to_numpy().tolist() == [["A", 10], ["B", 20], ["C", 30]]


@pytest.mark.both_databases
def test_a_dropped_dataset_frees_its_name_and_can_come_back(lab):
    campaign = lab.open(SIMPLE + RANDOM, LOGS[0])
    campaign.ask()
    lab.refuses("drop", "--dataset", "campaign", saying="own shots")
    assert "--undo" in lab.cli("drop", "--dataset", "history").out
    assert campaign.status()["datasets"] == {"campaign": 1}
    lab.refuses("history", "--dataset", "history", saying="was dropped")
    campaign.import_files(lab.write("shots.csv", "x,y\n1,10\n"))
    lab.refuses("drop", "--dataset", "history", "--undo", saying="newer dataset")
    campaign.drop("history")
    assert campaign.drop("history (dropped 1)", undo=True)["shots"] == 3
    assert campaign.history("history")["y"].tolist() == [10, 200, 30]


def test_amend_takes_a_filter_and_any_shot_takes_a_note(lab):
    campaign = lab.open(SIMPLE + RANDOM, LOGS[0])
    campaign.ask()
    lab.refuses("amend", "--where", "x > 1", "y=0", saying="reason")
    lab.refuses("amend", "--where", "x > 99", "y=0", "--reason", "r", saying="No finished shot")
    assert "Amended 2 of" in lab.cli("amend", "--where", "x > 1", "y=0", "--reason", "dead probe").out
    campaign.amend(1, note="cloudy", dataset="history")
    campaign.amend(1, note="order more", dataset="campaign")
    assert campaign.tell(1, {"y": 1}).note == "order more"
    assert ys(campaign) == [10, 0, 0, 1]
    assert campaign.history(where="`shot.note` is not null")["shot.note"].tolist() == ["cloudy", "order more"]


def test_pruning_keeps_shots_and_summaries(lab):
    campaign = lab.open(SIMPLE, LOGS[0])
    first = campaign.replay(["random"], steps=2, seeds=2)
    assert [campaign.prune(dry_run=dry)["runs"] for dry in (True, False, False)] == [2, 2, 0]
    assert (campaign.replay(["random"], steps=2, seeds=2), ys(campaign)) == (first, [10, 200, 30])


def test_sql_answers_on_a_table_wider_than_sqlite(lab):
    wide = pd.DataFrame([[1, 2.5, *range(2100)]], columns=["x", "y", *(f"probe {i}" for i in range(2100))])
    with Database.open("wide.db") as database:
        database.import_files(wide)
        assert database.sql('select y, "probe 2099", count(*) from shots').iloc[0].tolist() == [2.5, 2099, 1]
        with pytest.raises(InputError, match="Name those you need"):
            database.sql("select * from shots")


def test_a_new_parameter_takes_its_old_value_from_missing(lab):
    campaign = lab.open(SIMPLE + RANDOM, LOGS[0])
    campaign.tell(campaign.ask().id, {"y": 1})
    lab.edit("[outcomes]", "z = { low = 0, high = 5 }\n[outcomes]")
    with pytest.warns(ControlboWarning, match=r"z is unknown in 4 earlier shots.*missing = \{ z = "):
        lab.open().ask()
    lab.edit("[method]", "[recorded]\nmissing = { z = 2 }\n[method]")
    assert lab.open().history()["z"].tolist()[:4] == [2] * 4
    assert lab.cli("ask", "--new").err == ""


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("naming", ["shot", "Sample ID", None])
def test_the_history_follows_the_file_through_any_edits(lab, naming, seed):
    follow_edits(lab.open(KEYED if naming == "Sample ID" else SIMPLE), lab.folder, naming, seed, steps=14)


def follow_edits(campaign, folder, naming, seed, steps):
    rng, path, rows, ever, counter = random.Random(seed), folder / "log.csv", [], set(), iter(range(1, 10**6))

    def new_row():
        return {"name": next(counter), "x": rng.randrange(4), "y": next(counter) + 0.5}

    rows += [new_row() for _ in range(4)]
    for step in range(steps):
        action = rng.choice(["append", "insert", "edit", "delete", "sort", "move", "rename", "drop", "undo"])
        action = action if step and (len(rows) > 2 or action != "delete") else "append"
        if action in ("append", "insert"):
            rows.insert(len(rows) if action == "append" else rng.randrange(len(rows)), new_row())
        elif action == "edit":
            rng.choice(rows).update(rng.choice([{"y": next(counter) + 0.5}, {"x": next(counter)}]))
        elif action == "delete":
            rows.remove(rng.choice(rows))
        elif action == "sort":
            rng.shuffle(rows)
        elif action in ("move", "rename"):
            (folder / str(step)).mkdir()
            path = path.rename(folder / str(step) / (path.name if action == "move" else f"log-{step}.csv"))
            rows += [new_row()] * rng.randrange(2)
        else:
            kept_as = campaign.drop("history")["kept_as"]
            assert campaign.history().empty
            if action == "undo":
                campaign.drop(kept_as, undo=True)
        table = pd.DataFrame(rows).rename(columns={"name": naming})
        table[[name for name in table if name]].to_csv(path, index=False)
        campaign.import_files(path, replace=action in ("edit", "delete"))
        now = sorted((row["x"], row["y"]) for row in rows)
        assert sorted(campaign.history()[["x", "y"]].itertuples(index=False, name=None)) == now, (step, action)
        ever |= {value for row in now for value in row}
    kept = campaign.sql("select x, y from shots union all select x, y from withdrawn").to_numpy().ravel().tolist()
    kept += [value for old in campaign.sql("select old from amendments")["old"] for value in json.loads(old).values()]
    assert ever <= set(kept)

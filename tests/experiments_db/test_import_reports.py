"""What an import says, what a dry run leaves alone, and what a repeat adds."""

import pytest

from tests.kit import SIMPLE, dump


def test_the_report_counts_gaps_bounds_and_junk(lab):
    lab.write("campaign.toml", SIMPLE)
    shots = {"x": [11, None, *[1] * 28], "y": [1e35, "inf", *range(28)], "p": [-999, 1e6, *range(28)], "n": 4.5e19}
    report = lab.cli("import", lab.write("shots.csv", shots), "--json", "--dry-run").json()
    assert (report["missing"], report["out_of_bounds"]) == ({"x": 1}, {"x": 1})
    assert report["junk"] == {"y": {"shots": 2, "example": "inf"}, "p": {"shots": 2, "example": "1e+06"}}
    said = lab.cli("import", "shots.csv").out
    for words in ("30 new", "30 measured shots, 4 columns", "Missing: x in 1 shot", "bounds, and kept: x", "p in 2"):
        assert words in said


def test_a_dry_run_reports_the_same_and_writes_nothing(lab):
    lab.write("campaign.toml", SIMPLE)
    first, second = lab.write("a.csv", "shot,x,y\n1,1,2\n"), lab.write("b.csv", "shot,x,y\n1,1,2\n2,1,2\n")
    assert "dry run" in lab.cli("import", first, "--dry-run").out
    assert {path.name for path in lab.folder.iterdir()} == {"campaign.toml", "a.csv", "b.csv"}
    lab.cli("import", first)
    before = (lab.folder / "campaign.db").read_bytes()
    rehearsed = lab.cli("import", second, "--dry-run", "--json").json()
    assert (lab.folder / "campaign.db").read_bytes() == before
    lab.refuses("import", lab.write("c.csv", "shot,x,y\n1,1,3\n"), "--dry-run", saying=["c.csv", "conflicts"])
    assert lab.cli("import", second, "--json").json() == rehearsed | {"dry_run": False}


@pytest.mark.postgres
def test_a_dry_run_leaves_no_row_on_a_server(lab):
    campaign = lab.open(SIMPLE, "shot,x,y\n1,1,2\n")
    before, more = dump(lab.database("campaign.toml")), lab.write("more.csv", "shot,x,y\n2,1,2\n")
    assert lab.cli("import", more, "--dry-run", "--json").json()["added"] == 1
    assert dump(lab.database("campaign.toml")) == before
    assert campaign.import_files([more])["added"] == 1


def test_files_that_conflict_with_each_other_leave_no_database(lab):
    lab.write("campaign.toml", SIMPLE)
    files = [lab.write(f"{y}.csv", f"shot,x,y\n1,1,{y}\n") for y in (2, 3)]
    lab.refuses("import", *files, saying=["2.csv", "3.csv", "conflicts"])
    lab.refuses("import", files[0], "--dataset", " ", saying="dataset")


@pytest.mark.parametrize("shots", ["shot,x,y\n1,1,2\n2,1,2\n", "x,y\n1,2\n1,2\n"])
def test_the_same_file_twice_in_one_command(lab, shots):
    report = lab.open(SIMPLE).import_files([lab.write("a.csv", shots), "a.csv", lab.write("copy.csv", shots)])
    assert (report["added"], report["unchanged"]) == (2, 4)


def test_a_copy_of_an_unnumbered_file_that_grew_adds_nothing(lab):
    campaign = lab.open(SIMPLE, "x,y\n1,2\n")
    campaign.import_files([lab.write("shots.csv", "x,y\n1,2\n3,4\n")])
    assert campaign.import_files([lab.write("copy.csv", "x,y\n1,2\n3,4\n")])["added"] == 0


def test_a_changed_row_of_an_unnumbered_file_is_pointed_out(lab):
    report = lab.open(SIMPLE, "x,y\n1,2\n").import_files([lab.write("shots.csv", "x,y\n1,3\n")])
    assert "no longer in it" in report["files"][0]["notes"][0]


def test_simulated_shots_are_marked(lab):
    lab.write("campaign.toml", SIMPLE)
    [file] = lab.cli("import", lab.write("model.csv", "x,y\n1,2\n"), "--simulated", "--json").json()["files"]
    assert (file["name"], file["origin"]) == (str(lab.folder / "model.csv"), "simulated")

import pandas as pd
import pytest
import sqlalchemy as sa

from tests.kit import RANDOM, SIMPLE, TOKAMAK, dump


@pytest.mark.both_databases
def test_a_copy_there_and_back_is_the_same_campaign(lab, trained_folder):
    lab.write("home.db", (trained_folder / "campaign.db").read_bytes())
    home = lab.open('database = "home.db"\n' + TOKAMAK, name="home.toml")
    home.run(2)
    home.amend(5, exclude=True, dataset="archive", reason="a fault")
    home.copy_to(lab.database("campaign.toml"))
    away = lab.open(TOKAMAK)
    assert lab.cli("copy", "back.db", "--json").json()["shots"] == 1902
    assert dump("sqlite:///back.db") == dump("sqlite:///home.db")
    assert away.run(1) == home.run(1)
    lab.refuses("copy", "back.db", saying="already has the dataset")
    lab.refuses("copy", lab.database("campaign.toml"), saying="already has the dataset")


@pytest.mark.both_databases
def test_a_copy_joins_a_database_that_holds_other_campaigns(lab):
    group = lab.open(SIMPLE + RANDOM, "shot,time,x,y\n1,0,1,2\n1,1,3,2\n")
    group.tell(group.ask().id, {"y": 1})
    before = group.history()
    mine = lab.open('database = "mine.db"\n' + SIMPLE + RANDOM, name="mine.toml")
    mine.import_files([lab.write("mine.csv", "shot,time,x,y\n1,0,7,8\n1,1,9,8\n")], "old")
    mine.tell(mine.ask().id, {"y": 5})
    mine.amend(1, {"y": 6}, dataset="mine", reason="typo")
    mine.copy_to(lab.database("campaign.toml"))
    pd.testing.assert_frame_equal(group.history(where="dataset in ('history', 'campaign')"), before)
    assert list(group.history(where="dataset in ('old', 'mine')")["y"]) == [8, 6]
    assert list(group.shot(1, "old").traces["x"].values) == [7, 9]
    assert group.ask().id == 2


@pytest.mark.postgres
def test_no_password_is_shown_or_stored(lab):
    url = sa.make_url(lab.database("campaign.toml"))
    lab.write("campaign.toml", SIMPLE + RANDOM)
    runs = [lab.cli(*args) for args in (["ask"], ["status"], ["status", "--json"], ["sql", "SELECT * FROM trials"])]
    assert [run.status for run in runs] == [0] * 4
    runs.append(lab.cli("copy", lab.database("other")))
    secret = url.password or "hunter2"
    place = f"{url.username}:{secret}x@{url.host}:{url.port}"
    for wrong in (
        f"postgresql://{place}/absent",
        f"postgresql://{url.host}:{url.port}/absent?user=nobody&password={secret}",
        f"postgresql://me:p@{secret}@{url.host}/absent",
        f"postgresql://me:{secret}@{url.host}:port/absent",
        f"postgresql+nodriver://{place}/absent",
        f"postgresql:/{place}/absent",
        f"mysql://{place}/absent",
    ):
        lab.write("campaign.toml", f'database = "{wrong}"\n{SIMPLE}')
        runs.append(lab.cli("status"))
        assert runs[-1].status in (1, 2), wrong
    assert not [run for run in runs if secret in run.out + run.err]

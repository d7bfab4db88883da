import pytest

from experiments_db import Database
from tests.kit import RANDOM, SIMPLE

SECRET = "hunter2"


@pytest.mark.parametrize(
    "address",
    [
        "host={nowhere} dbname=shots password=hunter2",
        "sslmode=disable host={nowhere} password='my hunter2' sslpassword=hunter2",
        "host={nowhere} password=my hunter2",
        "host={nowhere} password='hunter2",
        "host={nowhere} passwd=hunter2",
        "host={nowhere} port=word password=hunter2",
        "host={nowhere} dbname=postgresql://me:hunter2@lab/shots",
        "Host={nowhere};Database=shots;Password=hunter2",
        "Server=lab;Uid=me;Pwd=hunter2",
        "password=hunter2",
        "lab/shots?password=hunter2",
        "first.last:hunter2@lab/shots",
        "//me:hunter2@lab/shots",
        "postgresql:/lab/shots?password=hunter2",
        "jdbc:postgresql://lab/shots?password=hunter2",
        "postgresql:///shots;password=hunter2?host={nowhere}",
        "postgresql:///shots?host={nowhere}&password=hunter2&password=hunter2",
        "postgresql://lab:5432/shots?password=my@hunter2?host={nowhere}",
        "postgresql://me:my@hunter2?x@lab/shots&host={nowhere}",
    ],
)
def test_an_address_that_leads_nowhere_fails_without_showing_its_password(lab, address):
    address = address.format(nowhere=lab.folder / "no-server")
    lab.write("wrong.toml", f'database = "{address}"\n{SIMPLE}{RANDOM}')
    lab.open(SIMPLE, "x,y\n1,2\n")
    for run in (lab.command("status", "wrong.toml"), lab.command("ask", "wrong.toml"), lab.cli("copy", address)):
        assert run.status in (1, 2)
        assert SECRET not in run.out + run.err
    assert SECRET not in str(list(lab.folder.iterdir()))


@pytest.mark.parametrize("name", ["run=3", "user=me.db", "host=a port=b.sqlite", "postgres_copy.db"])
def test_an_odd_name_of_a_file_is_still_a_file(lab, name):
    with Database.open(name) as database:
        database.import_files([lab.write("shots.csv", "x,y\n1,2\n")])
    assert (lab.folder / name).is_file()


def test_shots_in_a_file_that_is_named_like_an_address_are_not_left_behind(lab):
    address = f"host=lab password={SECRET}"
    lab.open(SIMPLE, "x,y\n1,2\n").copy_to("old.db")
    (lab.folder / "old.db").rename(address)
    lab.write("campaign.toml", f'database = "{address}"\n{SIMPLE}')
    assert SECRET not in lab.refuses("status", saying="Rename the file").err

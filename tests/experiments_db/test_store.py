import resource
import subprocess
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from experiments_db.storage import migrations, schema
from experiments_db.storage.store import Store
from experiments_db.vocabulary.errors import StoreError
from tests.kit import COMMAND, RANDOM, SIMPLE, edited, execute


@pytest.mark.both_databases
def test_the_migrations_build_the_schema_that_the_code_uses(lab):
    with closing(Store(lab.database("a"))) as store, store.writing("test") as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.REVISION == max(migrations.revisions())


def test_sqlite_is_set_up_to_keep_what_it_acknowledged(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/a.db")) as store, store.writing("test") as connection:
        names = ("foreign_keys", "synchronous", "fullfsync", "journal_mode", "busy_timeout")
        found = [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in names]
    assert found == [1, 3, 1, "delete", 30_000]  # 3 is EXTRA


def test_reading_creates_no_database(lab):
    lab.write("campaign.toml", SIMPLE)
    assert lab.cli("history", "--json").json() == []
    assert lab.cli("status", "--json").json()["datasets"] == {}
    assert not (lab.folder / "campaign.db").exists()


@pytest.mark.both_databases
def test_a_database_from_a_newer_release_is_refused_untouched(lab):
    lab.open(SIMPLE + RANDOM).ask()
    execute(lab.database("campaign.toml"), "UPDATE alembic_version SET version_num = '9999'")
    lab.refuses("tell", 1, "y=1", saying="newer release")


def test_a_file_that_is_no_database_is_refused_untouched(lab):
    lab.write("campaign.toml", SIMPLE + RANDOM)
    lab.write("campaign.db", "my notes, which matter\n" * 100)
    lab.refuses("ask", saying=["campaign.db", "not a database"])


@pytest.mark.both_databases
def test_another_programs_database_is_refused_untouched(lab):
    lab.write("campaign.toml", SIMPLE + RANDOM)
    execute(lab.database("campaign.toml"), "CREATE TABLE trials (id integer)")
    lab.refuses("ask", saying="another program")


@pytest.mark.both_databases
def test_a_locked_database_says_so_and_the_result_can_be_told_later(lab, monkeypatch):
    monkeypatch.setattr("experiments_db.storage.store.BUSY_SECONDS", 0.2)
    lab.open(SIMPLE + RANDOM).ask()
    with closing(Store(lab.database("campaign.toml"))) as other, other.writing("campaign"):
        run = lab.cli("tell", 1, "y=1")
    assert run.status == 1
    assert "locked" in run.err
    assert lab.cli("tell", 1, "y=1").status == 0


def test_a_full_disk_says_so_and_loses_nothing(lab):
    campaign = lab.open(SIMPLE + RANDOM, "x,y\n1,2\n")
    lab.write("big.csv", {"x": range(9000), "y": range(9000)})
    room = (lab.folder / "campaign.db").stat().st_size + 8192
    run = subprocess.run(
        [*COMMAND, "import", "campaign.toml", "big.csv"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert (run.returncode, len(run.stderr.splitlines())) == (1, 1)
    assert "disk is full" in run.stderr
    assert list(campaign.history()["y"]) == [2]


@pytest.mark.parametrize(
    ("damage", "status", "saying"),
    [
        (lambda data: data[:9000], 1, "damaged"),
        (lambda data: edited(data, b'["x","y"]', b'["\xff","y"]'), 1, "damaged"),
        (lambda data: bytes(100) + data[100:], 2, "not a database"),
    ],
    ids=["cut short", "a wrong byte", "no header"],
)
def test_a_damaged_file_says_how_to_go_on(lab, damage, status, saying):
    lab.open(SIMPLE + RANDOM, "x,y\n1,2\n")
    lab.write("campaign.db", damage((lab.folder / "campaign.db").read_bytes()))
    run = lab.cli("history")
    assert run.status == status
    assert all(words in run.err for words in (saying, "from a copy", "journal")), run.err


def test_a_file_that_another_thread_has_just_created_is_not_taken_for_a_replaced_one(tmp_path, monkeypatch):
    store = Store(f"sqlite:///{tmp_path / 'new.db'}")

    def absent_and_then_created(path):
        monkeypatch.undo()
        with store.writing("first"):
            pass
        raise FileNotFoundError

    monkeypatch.setattr(type(tmp_path), "stat", absent_and_then_created)
    store.require_same_file()
    (tmp_path / "new.db").unlink()
    with pytest.raises(StoreError, match="deleted, moved or replaced"):
        store.require_same_file()
    store.close()

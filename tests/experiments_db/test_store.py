import sqlite3
from contextlib import closing

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from experiments_db import migrations, schema
from experiments_db.store import Store
from tests.kit import RANDOM, SIMPLE


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def test_the_migrations_build_the_schema_that_the_code_uses(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/a.db")) as store, store.writing("test") as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.REVISION == max(migrations.revisions())


def test_sqlite_is_set_up_to_keep_what_it_acknowledged(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/a.db")) as store, store.writing("test") as connection:
        names = ("foreign_keys", "synchronous", "journal_mode", "busy_timeout")
        assert [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in names] == [1, 2, "delete", 30_000]


def test_reading_creates_no_database(lab):
    lab.write("campaign.toml", SIMPLE)
    assert lab.cli("history", "--json").json() == []
    assert lab.cli("status", "--json").json()["datasets"] == {}
    assert not (lab.folder / "campaign.db").exists()


def test_a_database_from_a_newer_release_is_refused_untouched(lab):
    lab.open(SIMPLE + RANDOM).ask()
    execute("campaign.db", "UPDATE alembic_version SET version_num = '9999'")
    lab.refuses("tell", 1, "y=1", saying=["campaign.db", "newer release"])


def test_a_file_that_is_no_database_is_refused_untouched(lab):
    lab.write("campaign.toml", SIMPLE + RANDOM)
    lab.write("campaign.db", "my notes, which matter\n" * 100)
    lab.refuses("ask", saying=["campaign.db", "not a database"])


def test_another_programs_database_is_refused_untouched(lab):
    lab.write("campaign.toml", SIMPLE + RANDOM)
    execute("campaign.db", "CREATE TABLE studies (id)")
    lab.refuses("ask", saying="another program")

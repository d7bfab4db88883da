import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from controlbo import Campaign
from experiments_db.storage import migrations
from experiments_db.storage.store import Store
from experiments_db.vocabulary.errors import InputError, StoreError
from tests.kit import RANDOM, SIMPLE, dump, engine, execute, play
from tests.servers import pgbouncer

pytestmark = pytest.mark.postgres

TEXT = "ΔT > 5 µs, 故障"


def with_default(lab, setting, value):
    url = lab.database("campaign.toml")
    execute(url, f"ALTER DATABASE {sa.make_url(url).database} SET {setting} = '{value}'")
    return url


def with_encoding(lab, server, encoding):
    url = lab.database("campaign.toml")
    name = sa.make_url(url).database
    execute(server, f"DROP DATABASE {name}")
    execute(server, f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    return url


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_writers_take_turns_whatever_the_servers_isolation(lab, level):
    with_default(lab, "default_transaction_isolation", level)
    lab.write("campaign.toml", SIMPLE + RANDOM)

    def ask(_):
        with Campaign.open(lab.file) as campaign:
            return [campaign.ask(new=True).id for _ in range(4)]

    with ThreadPoolExecutor(3) as threads:
        assert sorted(number for numbers in threads.map(ask, range(3)) for number in numbers) == list(range(1, 13))


@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_a_commit_waits_for_the_disk_whatever_the_servers_default(lab, default, used):
    with closing(Store(with_default(lab, "synchronous_commit", default))) as store, store.writing("a") as connection:
        assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == used


def test_a_copy_is_exact_whatever_the_servers_formats(lab):
    for setting in [("extra_float_digits", -5), ("DateStyle", "SQL, DMY"), ("bytea_output", "escape")]:
        with_default(lab, *setting)
    home = lab.open('database = "home.db"\n' + SIMPLE, "shot,time,x,y\n1,0.1234567890123456,1,2\n1,1,3,2\n", "a.toml")
    home.copy_to(lab.database("campaign.toml"))
    lab.open(SIMPLE).copy_to("back.db")
    assert dump("sqlite:///back.db") == dump("sqlite:///home.db")


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "UTF8"])
def test_any_text_is_kept_whatever_the_clients_encoding(lab, server, encoding):
    with_encoding(lab, server, encoding)
    if encoding == "UTF8":
        with_default(lab, "client_encoding", "LATIN1")
    campaign = lab.open(SIMPLE + RANDOM)
    campaign.fail(campaign.ask().id, TEXT)
    assert list(lab.open().history()["state.reason"]) == [TEXT]


def test_a_new_database_that_cannot_hold_any_text_is_refused(lab, server):
    with_encoding(lab, server, "LATIN1")
    lab.write("campaign.toml", SIMPLE + RANDOM)
    lab.refuses("ask", saying=["LATIN1", "CREATE DATABASE"])


def test_a_database_in_another_encoding_stays_open_and_can_be_moved(lab, server):
    with engine(with_encoding(lab, server, "LATIN1")).begin() as connection:
        migrations.upgrade(connection)
    campaign = lab.open(SIMPLE + RANDOM)
    campaign.ask()
    with pytest.raises(StoreError, match=r"LATIN1.*controlbo copy"):
        campaign.fail(1, TEXT)
    assert campaign.fail(1, "5 µs").reason == "5 µs"
    assert campaign.copy_to("moved.db")["shots"] == 1


def test_keywords_are_an_address_and_their_password_is_never_shown(lab):
    url = sa.make_url(lab.database("campaign.toml"))
    secret = url.password or "hunter2"
    keywords = (
        f"host={url.host} port = {url.port or 5432} dbname={url.database} user={url.username} password='{secret}'"
    )
    campaign = lab.open(f'database = "{keywords}"\n{SIMPLE}{RANDOM}')
    play(campaign, lambda x: {"y": x}, 2)
    runs = [lab.cli(*args) for args in (["status"], ["status", "--json"], ["report", "-o", "page.html"])]
    assert [run.status for run in runs] == [0] * 3
    assert url.database in runs[0].out
    stored = dump(lab.database("campaign.toml"))
    assert len(stored["trials"]) == 2
    assert secret not in f"{runs} {stored} {list(lab.folder.iterdir())} {(lab.folder / 'page.html').read_text()}"


def test_a_campaign_works_through_pgbouncer(lab):
    url = lab.enter_context(pgbouncer(lab.database("pooled")))
    text = f'database = "{url}"\n{SIMPLE}{RANDOM}'
    for campaign in (lab.open(text), lab.open(text)):  # both are lent the same session
        play(campaign, lambda x: {"y": x}, 7)
    assert list(campaign.history()["state"]) == ["completed"] * 14
    assert campaign.copy_to("copy.db")["shots"] == 14


@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_pgbouncer_lets_one_driver_in_at_a_time(lab, mode):
    url = lab.enter_context(pgbouncer(lab.database("pooled"), pool_mode=mode))
    first, second = (lab.enter_context(closing(Store(url))) for _ in range(2))
    for driver, other in [(first, second), (second, first)]:
        with driver.sole_driver("a") as claim:
            with pytest.raises(InputError, match="Another `controlbo run`"), other.sole_driver("a"):
                pass
            with driver.writing("a") as connection:
                claim.check(connection)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"pool_mode": "statement"}, "statement pooling"),
        ({"default_pool_size": 1, "query_wait_timeout": 1}, "pool_size"),
    ],
)
def test_a_pgbouncer_that_cannot_serve_a_driver_is_refused_with_the_cause(lab, settings, cause):
    store = lab.enter_context(closing(Store(lab.enter_context(pgbouncer(lab.database("pooled"), **settings)))))
    with pytest.raises(StoreError, match=cause), store.sole_driver("a"):
        pass


def test_a_claim_does_not_hold_up_vacuum(lab):
    url = lab.database("a")
    with closing(Store(url)) as store, store.sole_driver("a"):
        holders = "FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'"
        assert execute(url, f"SELECT backend_xmin, backend_xid {holders}") == [(None, None)]


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="reads socket options of Linux")
@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, [1, 30, 10, 3, 60_000]),
        ({"keepalives_idle": "100"}, [1, 100, 10, 3, 130_000]),
        ({"tcp_user_timeout": "5000", "keepalives_count": "7"}, [1, 30, 10, 7, 5000]),
    ],
)
def test_a_server_that_vanishes_is_given_up_on_the_urls_terms_or_else_in_a_minute(lab, own, expected):
    url = sa.make_url(lab.database("campaign.toml")).update_query_dict(own).render_as_string(hide_password=False)
    names = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT, socket.TCP_USER_TIMEOUT)
    options = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE), *((socket.IPPROTO_TCP, name) for name in names)]
    with (
        closing(Store(url)) as store,
        store.writing("a") as connection,
        socket.socket(fileno=os.dup(connection.connection.driver_connection.fileno())) as line,
    ):
        assert [line.getsockopt(*option) for option in options] == expected

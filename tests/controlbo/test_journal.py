"""No loss or swap of the database repeats a shot or loses a result."""

import errno
import json
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pydantic_core
import pytest
import sqlalchemy as sa

from controlbo import Campaign, ControlboError, ControlboWarning, StoreError
from tests.kit import RANDOM, SIMPLE, TOKAMAK, Rig, edited, execute, play

pytestmark = pytest.mark.filterwarnings("ignore:.*behind its journal")


@pytest.fixture
def rig(lab):
    return Rig(lab)


def states(lab):
    return [row["state"] for row in lab.cli("history", "--json").json()]


def test_a_result_outlives_a_database_that_is_damaged_in_its_shot(lab, rig):
    database = lab.folder / "campaign.db"
    rig.run(4)
    copy = database.read_bytes()
    rig.during[7] = lambda: database.write_bytes(b"damaged" * 1000)
    with pytest.raises(StoreError, match="trial 7 could not be stored"):
        rig.run(3)
    database.write_bytes(copy)
    rig.run(1)
    campaign = lab.open()
    assert list(rig.fired) == list(campaign.history()["y"]) == list(range(1, 9))
    assert list(campaign.shot(7).traces["ip"].values) == [7, 0.1]


@pytest.mark.parametrize("when", ["between runs", "in a shot", "after a shot"])
@pytest.mark.parametrize("loss", ["deleted", "overwritten", "replaced"])
def test_a_lost_database_is_brought_up_to_date(lab, rig, loss, when):
    database = lab.folder / "campaign.db"
    rig.run(1)
    copy = database.read_bytes()

    def lose():
        if loss != "overwritten":
            database.unlink()
        if loss != "deleted":
            database.write_bytes(copy)

    if when == "in a shot":
        rig.during[4] = lose
    with suppress(StoreError):  # a run stops once its file is gone
        rig.run(4, on_shot=lambda trial: when == "after a shot" and trial.id == 4 and lose())
    if when == "between runs":
        lose()
    rig.run(1)
    shots = lab.open().history()
    assert rig.order == list(shots["y"]) == list(range(1, len(rig.order) + 1))
    assert list(shots["x"]) == list(rig.fired.values())


def test_shots_by_hand_and_their_amendments_come_back_too(lab):
    with Campaign.open(lab.write("campaign.toml", SIMPLE + RANDOM)) as campaign:
        play(campaign, lambda x: {"y": x}, 2)
        campaign.fail(campaign.ask().id, "trip")
        campaign.amend(3, {"y": 7, "x": 1}, reason="found it")
        campaign.abandon(campaign.ask().id)
        asked = campaign.ask()
    before = lab.cli("history", "--json").json()
    (lab.folder / "campaign.db").unlink()
    run = lab.cli("ask", "--json")
    assert (run.json(), lab.cli("history", "--json").json()) == (asked.to_json(), before)
    assert "restored trial 1, 2, 3, 4, 5" in run.err and "fresh start" in run.err
    (lab.folder / "campaign.db").unlink()
    assert lab.cli("tell", 5, "y=1").status == 0
    for name in ("campaign.db", "campaign.journal"):
        (lab.folder / name).unlink()
    assert lab.cli("ask", "--json").json()["id"] == 1


def test_a_database_of_another_history_stops_the_run_and_can_still_be_read(lab, rig):
    rig.run(2)
    play(other := lab.open('name = "campaign"\nseed = 5' + SIMPLE + RANDOM, name="other.toml"), lambda x: {"y": x}, 3)
    other.close()
    shutil.copy(lab.folder / "other.db", lab.folder / "campaign.db")
    for command in (["run", "--shots", 1], ["ask"]):
        run = lab.cli(*command)
        assert (run.status, "different settings" in run.err, "move the journal away" in run.err) == (1, True, True)
    run = lab.cli("status")
    assert (run.status, "does not fit" in run.err, rig.order) == (0, True, [1, 2])
    (lab.folder / "campaign.journal").unlink()
    rig.run(1)
    assert rig.order == [1, 2, 4]


def test_the_journals_of_two_hosts_fill_in_for_each_other(lab):
    files = []
    for host in "ab":
        (lab.folder / host).mkdir()
        files.append(lab.write(f"{host}/campaign.toml", 'database = "../shared.db"' + SIMPLE + RANDOM))
    for file in (*files, files[0]):
        with Campaign.open(file) as campaign:
            play(campaign, lambda x: {"y": x}, 1)
    before = lab.command("history", files[0], "--json").json()
    (lab.folder / "shared.db").unlink()
    run = lab.command("ask", files[0])
    assert (run.status, "neither has trial 2" in run.err) == (1, True)
    lab.command("status", files[1])
    assert lab.command("history", files[0], "--json").json() == before


def test_a_copy_to_another_database_goes_on_with_the_same_journal(lab, rig):
    rig.run(1)
    lab.open().copy_to("new.db")
    rig.run(1)
    lab.edit("[parameters]", 'database = "new.db"\n[parameters]')
    rig.run(1)
    assert (rig.order, states(lab)) == ([1, 2, 3], ["completed"] * 3)


def test_a_torn_line_costs_no_other_entry(lab, rig):
    rig.run(1)
    with (lab.folder / "campaign.journal").open("a") as journal:
        journal.write('{"format":1,"kind":"proposed","tri')
    with pytest.warns(ControlboWarning, match="torn line"):
        rig.run(1)
    (lab.folder / "campaign.db").unlink()
    assert states(lab) == ["completed"] * 2


def test_other_kinds_of_entry_are_passed_over_and_a_newer_format_is_refused(lab, rig):
    rig.run(1)
    for line, status in (('{"format":1,"kind":"moved"}', 0), ('{"format":3,"kind":"running"}', 1)):
        with (lab.folder / "campaign.journal").open("a") as journal:
            print(line, file=journal)
        run = lab.cli("run", "--shots", 1)
        assert (run.status, "newer release" in run.err, rig.order) == (status, bool(status), [1, 2])


def test_nothing_is_fired_without_the_journal_and_a_result_is_stored_all_the_same(lab, rig, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    rig.during[1] = lambda: monkeypatch.setattr(os, "fsync", full)
    run = lab.cli("run", "--shots", 2)
    assert (run.status, "No space left" in run.err, rig.order, states(lab)[0]) == (1, True, [1], "completed")


def test_a_firing_is_on_the_disk_before_the_machine_is_touched(lab, rig, monkeypatch):
    journal, sync, synced = lab.folder / "campaign.journal", os.fsync, []

    def watched(descriptor):
        sync(descriptor)
        if os.path.samestat(os.fstat(descriptor), journal.stat()):
            synced.append((json.loads(journal.read_text().splitlines()[-1])["kind"], len(rig.order)))

    monkeypatch.setattr(os, "fsync", watched)
    rig.run(1)
    assert synced == [("proposed", 0), ("running", 0), ("completed", 1)]


def test_the_name_of_a_new_journal_is_on_the_disk_too(lab, rig, monkeypatch):
    sync, synced = os.fsync, []

    def watched(descriptor):
        sync(descriptor)
        if os.path.samestat(os.fstat(descriptor), lab.folder.stat()):
            synced.append(((lab.folder / "campaign.journal").exists(), len(rig.order)))

    monkeypatch.setattr(os, "fsync", watched)
    rig.run(1)
    assert (True, 0) in synced


@pytest.mark.filterwarnings("ignore:.*was fired before")
@pytest.mark.parametrize("restored", [False, True])
def test_a_result_that_the_first_release_spooled_is_recovered(lab, restored):
    rig = Rig(lab, edited(SIMPLE, "high = 10", "high = 10, start = 4.4924") + RANDOM)  # that release's proposal
    rig.during[1] = sys.exit
    with pytest.raises(ControlboError, match="unknown"):
        rig.run(1)
    (lab.folder / "campaign.journal").unlink()
    if restored:
        (lab.folder / "campaign.db").unlink()
    (lab.folder / "campaign.spool").mkdir()
    lab.write("campaign.spool/1-347608434.json", '{"outcomes": {"y": 4.5}}')
    assert (rig.run(1)[0].outcomes, rig.order.count(1)) == ({"y": 4.5}, 1)
    assert not (lab.folder / "campaign.spool").exists()


def test_a_simulators_database_can_simply_be_deleted(lab):
    lab.write("campaign.toml", edited(TOKAMAK, '"multiscale"', '"random"'))
    for _ in range(2):
        assert lab.cli("run", "--shots", 1, "--json").json()[0]["id"] == 1
        (lab.folder / "campaign.db").unlink()


@pytest.mark.parametrize("database", ['database = "shots.db"', ""])
def test_a_renamed_campaign_file_is_pointed_to_its_old_name(lab, database):
    lab.write("monday.toml", database + SIMPLE + RANDOM)
    for args in (["ask"], ["tell", 1, "y=1"]):
        assert not lab.command(args[0], "monday.toml", *args[1:]).err
    (lab.folder / "monday.toml").rename(lab.file)
    assert 'name = "monday"' in lab.cli("ask").err
    lab.edit("[parameters]", 'name = "monday"\n[parameters]')
    assert lab.cli("ask", "--json").json()["id"] == 2


@pytest.mark.both_databases
def test_a_driver_that_has_lost_its_claim_cannot_start_a_shot(lab, rig, server):
    def usurp(trial):
        if trial.id == 1:
            for lock in lab.folder.glob(".*.lock"):
                lock.unlink()
            if server:
                others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
                execute(lab.database("campaign.toml"), f"SELECT pg_terminate_backend(pid, 5000) FROM {others}")
            rig.run(1)

    with pytest.raises(ControlboError, match="lost its claim"):
        rig.run(2, on_shot=usurp)
    assert rig.order == [1, 2]


def test_no_shot_starts_while_another_is_running(lab, rig):
    lab.open().ask()

    def start_another(trial):
        execute(lab.database("campaign.toml"), "UPDATE trials SET state = 'running' WHERE NOT driven")
        return trial.parameters

    with pytest.raises(ControlboError, match="trial 1 is unknown"):
        rig.run(1, confirm=start_another)
    assert not rig.order


@pytest.mark.both_databases
def test_threads_share_a_campaign(lab):
    campaign = lab.open(SIMPLE + RANDOM)

    def shoot(_):
        number = campaign.ask(new=True).id
        return campaign.tell(number, {"y": number}).outcomes["y"]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(shoot, range(36))) == list(campaign.history()["y"]) == list(range(1, 37))


@pytest.mark.postgres
def test_a_thread_that_still_reads_an_older_state_does_not_upset_a_tell(lab):
    campaign, paused, resume, commits_left = lab.open(SIMPLE + RANDOM), threading.Event(), threading.Event(), []
    campaign.ask()

    def pause(connection, cursor, statement, *_):
        if threading.current_thread() is not threading.main_thread() and "FROM datasets" in statement:
            paused.set()
            assert resume.wait(60)

    def finish_reading(connection):
        if threading.current_thread() is threading.main_thread() and commits_left and not commits_left.pop():
            resume.set()
            reading.result()

    for event, listener in (("after_cursor_execute", pause), ("commit", finish_reading)):
        sa.event.listen(sa.Engine, event, listener)
        lab.callback(sa.event.remove, sa.Engine, event, listener)
    with ThreadPoolExecutor(1) as pool:
        for transaction in range(3):  # of the tell, in which the reader finishes
            paused.clear()
            resume.clear()
            reading = pool.submit(campaign.history)
            assert paused.wait(60)
            number = campaign.ask(new=True).id
            commits_left += range(transaction + 1)
            assert campaign.tell(number, {"y": 1}).state == "completed"
            assert len(reading.result()) == number - 1


def test_a_tell_reads_no_more_in_a_long_campaign_with_an_early_trial_open(lab, monkeypatch):
    campaign, parse, parsed = lab.open(SIMPLE + RANDOM), pydantic_core.from_json, []
    monkeypatch.setattr(pydantic_core, "from_json", lambda text, **how: parsed.append(text) or parse(text, **how))
    campaign.ask()
    reads = []
    for _ in range(12):
        number = campaign.ask(new=True).id
        parsed.clear()
        campaign.tell(number, {"y": 1})
        reads.append(len(parsed))
    assert 0 < reads[-1] == reads[4]

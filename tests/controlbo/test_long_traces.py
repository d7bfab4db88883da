"""A result's scalars do not depend on its traces, and those cost about their own size."""

import base64
import errno
import io
import json
import multiprocessing
import os
import signal
import sys
import tracemalloc
from contextlib import contextmanager, nullcontext
from pathlib import Path

import h5py
import numpy as np
import pytest
import sqlalchemy as sa

from controlbo import Campaign, ControlboError, ControlboWarning
from tests.controlbo.magnet import ADAPTER, CRITICAL, PLAIN, Magnet, fail_with
from tests.kit import RANDOM, SIMPLE, execute

pytestmark = pytest.mark.filterwarnings("ignore:.*behind its journal", "ignore:.*fork", "ignore:VIOLATION")

TIME = 100 + np.arange(1000) / 1000
DERIVED = """
loss = { at_most = 50, critical = true, mean = { signal = "monitor", start = 0.5 } }
life = { unit = "s", event = { signal = "monitor", above = 70 } }
"""
FULL = OSError(errno.ENOSPC, "No space left on device")
LONG = SIMPLE + RANDOM + ADAPTER


@pytest.fixture(autouse=True)
def _magnet(magnet):
    pass


def noise(signals=3, samples=70_000):
    rng = np.random.default_rng(0)
    return {f"s{i}": rng.standard_normal(samples, dtype="f4") for i in range(signals)}


def timed(traces):
    return {"time": np.arange(len(traces["s0"])) / 1e5} | traces


def give(traces, trial=1):
    Magnet.during[trial] = lambda: {"traces": traces}


def assert_stored(campaign, traces, trial=1):
    stored = campaign.shot(trial).traces
    assert stored.keys() == traces.keys()
    for name, values in traces.items():
        assert np.array_equal(stored[name].values, values, equal_nan=True)
        assert np.array_equal(stored[name].time, np.arange(len(values)) / 1e5)


def restored(lab):
    """Opens the campaign on an empty database."""
    old = lab.file.read_text()
    lab.write("campaign.toml", f'database = "{lab.database("new")}"\n{old[old.index("[parameters]") :]}')
    return lab.open()


def journal_lines(lab):
    return (lab.folder / "campaign.journal").read_bytes().splitlines(keepends=True)


@contextmanager
def memory_under(most):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


def violating_campaign(lab, **more):
    """Gives a campaign at a safe x of 2, whose next shot has a violation that only its trace shows."""
    campaign = lab.open(PLAIN + DERIVED + ADAPTER)
    Magnet.during[1] = lambda: {"loss": None, "traces": {"time": TIME, "monitor": np.full(1000, 10)}}
    traces = {"time": TIME, "monitor": np.repeat([0, 80], [250, 750]), **more}
    Magnet.during[2] = lambda: {"y": 3, "loss": None, "traces": traces}
    campaign.run(1)
    return campaign


def assert_scalars_kept(campaign):
    shots = campaign.history()
    assert list(shots["y"]) == [2, 3]
    assert list(shots["loss"]) == pytest.approx([10, 80])
    assert (list(shots["life"]), list(shots["life.at_least"])) == ([1, 0.25], [True, False])
    assert campaign.status()["violations"] == [2]


@pytest.mark.both_databases
def test_traces_come_back_exactly_from_short_lines_of_json(lab):
    rng, samples = np.random.default_rng(1), 70_001
    traces = noise(1, samples) | {
        "double": np.where(rng.random(samples) < 0.1, np.nan, rng.normal(size=samples)),
        "counts": rng.integers(-999, 999, samples).astype(">i2"),
        "gate": rng.random(samples) < 0.5,
        "profile": rng.standard_normal((3, samples), dtype="f4").T,
    }
    size = sum(values.nbytes for values in traces.values())
    give({name: {"time": np.arange(samples) / 1e5, "values": values} for name, values in traces.items()})
    (campaign := lab.open(LONG)).run(1)
    assert_stored(campaign, traces)
    lines = journal_lines(lab)
    assert sum(map(len, lines)) < 1.3 * size and max(map(len, lines)) < 400_000
    entries = list(map(json.loads, lines))
    array = entries[-1]["traces"]["s0"]["values"]
    assert base64.b85decode("".join(e["base85"] for e in entries if e.get("array") == array)) == traces["s0"].tobytes()
    assert_stored(restored(lab), traces)
    database = lab.database("new")
    assert execute(database, "SELECT sum(length(samples)) FROM traces") == [(size,)]
    assert execute(database, "SELECT count(*) FROM clocks") == [(1,)]


def test_recording_restoring_and_copying_hold_no_copy_of_all_traces(lab, monkeypatch):
    monkeypatch.setattr("experiments_db.storage.traces.BYTES_PER_WRITE", 500_000)
    monkeypatch.setattr("experiments_db.storage.copying.BYTES_PER_WRITE", 500_000)
    campaign, traces = lab.open(CRITICAL + ADAPTER), noise(40, 60_000)
    give(timed(traces), trial=2)
    campaign.run(1)
    with memory_under(8e6):  # of traces that have 9.6 MB
        campaign.run(1)
        campaign = restored(lab)
        campaign.trial(2)
        campaign.copy_to("copy.db")
    assert_stored(campaign, traces, trial=2)


def test_commands_do_not_read_the_traces_in_the_journal(lab, monkeypatch):
    give(timed(noise(20)))
    lab.open(LONG).run(1)
    read, opened = [], Path.open

    class Counted(io.FileIO):
        def readinto(self, buffer):
            read.append(super().readinto(buffer))
            return read[-1]

    def counting(path, *how, **more):
        return io.BufferedReader(Counted(path)) if path.suffix == ".journal" else opened(path, *how, **more)

    monkeypatch.setattr(Path, "open", counting)
    assert lab.open().trial(1).state == "completed"
    assert 0 < sum(read) < (lab.folder / "campaign.journal").stat().st_size / 4


def test_the_way_back_comes_after_the_scalars_and_before_the_traces(lab):
    campaign, seen = violating_campaign(lab), []
    start = len(journal_lines(lab))
    Magnet.after_move = lambda: seen.extend(json.loads(line)["kind"] for line in journal_lines(lab)[start:])
    with pytest.raises(ControlboError, match="1 violation"):
        campaign.run(1)
    assert (seen[-2:], "samples" in seen, Magnet.moves) == (["completed", "move"], False, [{"x": 2}])
    assert_scalars_kept(campaign)
    assert list(campaign.shot(2).traces) == ["monitor"]


def test_the_way_back_may_reuse_the_machines_arrays(lab):
    buffer = np.arange(1000.0)
    campaign = violating_campaign(lab, scope=buffer)
    Magnet.after_move = lambda: buffer.fill(0)
    with pytest.raises(ControlboError, match="1 violation"):
        campaign.run(1)
    assert (list(campaign.shot(2).traces["scope"].values), buffer.any()) == (list(range(1000)), False)


def test_what_the_traces_give_follows_the_file_though_a_reader_came_before_them(lab):
    campaign = violating_campaign(lab)
    Magnet.after_move = lambda: assert_scalars_kept(lab.open())
    with pytest.raises(ControlboError, match="1 violation"):
        campaign.run(1)
    lab.edit("above = 70", "above = 90")
    for reopen in (lab.open, lambda: restored(lab)):
        opened = reopen()
        assert (list(opened.history()["life"]), opened.trial(2).outcomes) == ([1, 1], {"y": 3})


def test_a_kill_before_the_traces_loses_no_scalar(lab):
    violating_campaign(lab).close()

    def drive():
        Magnet.after_move = lambda: os.kill(os.getpid(), signal.SIGKILL)
        Campaign.open(lab.file).run(1)

    child = multiprocessing.get_context("fork").Process(target=drive)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert "trial 2 was kept, but its traces were lost" in lab.cli("run", "--shots", 0).err
    assert_scalars_kept(lab.open())
    assert_scalars_kept(restored(lab))


@contextmanager
def database_refusing_traces(error):
    def refuse(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO traces"):
            raise error if isinstance(error, MemoryError) else sa.exc.OperationalError(statement, (), error)

    sa.event.listen(sa.Engine, "before_cursor_execute", refuse)
    try:
        yield
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", refuse)


@pytest.mark.filterwarnings("ignore:.*not in the journal")
@pytest.mark.parametrize(("error", "database_too"), [(MemoryError(), False), (MemoryError(), True), (FULL, True)])
def test_want_of_memory_or_disk_for_the_traces_loses_no_scalar(lab, monkeypatch, error, database_too):
    campaign = violating_campaign(lab)
    monkeypatch.setattr("experiments_db.storage.base85.encode", lambda _: fail_with(error)())
    with (
        database_refusing_traces(error) if database_too else nullcontext(),
        pytest.warns(ControlboWarning, match="stored, but not its traces" if database_too else "not in the journal"),
        pytest.raises(ControlboError, match="1 violation"),
    ):
        campaign.run(1)
    assert_scalars_kept(campaign)
    assert list(campaign.shot(2).traces) == ["monitor"] * (not database_too)


@pytest.mark.parametrize(("error", "said"), [(MemoryError(), "are only in"), (FULL, "The next `run` records it")])
def test_traces_that_the_database_cannot_take_stay_in_the_journal(lab, error, said):
    violating_campaign(lab)
    with database_refusing_traces(error):
        assert said in lab.cli("run", "--shots", 1).err
    assert_scalars_kept(lab.open())
    assert list(restored(lab).shot(2).traces) == ["monitor"]


@pytest.mark.parametrize("shapes", [[(1000, 60_001)], [(1000, 50_000)] * 2], ids=["one", "all"])
def test_traces_past_the_limit_are_refused_unread_and_the_scalars_kept(lab, shapes):
    campaign = violating_campaign(lab, **{f"s{i}": np.broadcast_to(1.5, shape) for i, shape in enumerate(shapes)})
    with (
        memory_under(20e6),
        pytest.warns(ControlboWarning, match="without its traces.*limit is 100,000,000"),
        pytest.raises(ControlboError, match="1 violation"),
    ):
        campaign.run(1)
    assert (campaign.shot(2).traces, Magnet.moves) == ({}, [{"x": 2}])
    assert_scalars_kept(campaign)
    assert_scalars_kept(restored(lab))


@pytest.mark.parametrize("damage", ["cut off", "torn", "missing", "swapped", "changed", "no times", "interleaved"])
@pytest.mark.filterwarnings("ignore:.*is damaged in")
def test_damaged_samples_cost_only_their_own_traces(lab, damage):
    give(timed(traces := noise()))
    lab.open(LONG).run(1)
    lines = journal_lines(lab)
    times = next(i for i, line in enumerate(lines) if b'"kind":"samples"' in line)
    one = times + 3  # the first of the two lines of s1
    new, lost = {
        "cut off": ([*lines[:one], lines[one][:999]], traces),
        "torn": ([*lines[:one], lines[one][:999] + b"\n", *lines[one + 1 :]], ["s1"]),
        "missing": (lines[:one] + lines[one + 1 :], ["s1"]),
        "swapped": ([*lines[:one], lines[one + 1], lines[one], *lines[one + 2 :]], ["s1"]),
        "changed": ([*lines[:one], lines[one].replace(b"Q", b"R"), *lines[one + 1 :]], ["s1"]),
        "no times": (lines[:times] + lines[times + 1 :], traces),
        "interleaved": ([*lines[:one], b'{"format":2,"kind":"other"}\n', *lines[one:]], []),
    }[damage]
    lab.write("campaign.journal", b"".join(new))
    campaign = restored(lab)
    assert ("is damaged in" in lab.cli("status").err) == (damage not in ("cut off", "interleaved"))
    assert campaign.trial(1).outcomes["y"] == Magnet.path[0]
    assert_stored(campaign, {name: values for name, values in traces.items() if name not in lost})
    assert campaign.ask().id == 2


def test_a_told_file_is_journaled_after_its_scalars(lab):
    traces = noise(3, 20_000)
    with h5py.File(lab.folder / "1.h5", "w") as file:
        file.update({f"1/{name}": values for name, values in timed(traces).items()})
        file["1/time"].attrs["units"] = "s"
    campaign = lab.open(SIMPLE + RANDOM)
    campaign.tell(campaign.ask().id, {"y": 1}, file="1.h5")
    lines = journal_lines(lab)
    assert [json.loads(line)["kind"] for line in lines[:3]] == ["proposed", "completed", "samples"]
    assert sum(map(len, lines)) < 1.3 * 240_000
    assert_stored(restored(lab), traces)


def test_the_traces_of_a_program_outlive_a_driver_that_ends_before_they_are_written(lab, monkeypatch):
    traces = noise(2, 500)
    lab.write("reply.json", json.dumps({"outcomes": {"y": 1}, "traces": timed(traces)}, default=np.ndarray.tolist))
    campaign = lab.open(SIMPLE + RANDOM + '[adapter]\nkind = "command"\nrun = ["cat", "reply.json"]')
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("experiments_db.storage.base85.encode", sys.exit)
        campaign.run(1)
    assert (campaign.trial(1).outcomes, campaign.shot(1).traces) == ({"y": 1}, {})
    campaign.run(0)
    assert_stored(campaign, traces)
    assert not (lab.folder / "campaign.spool").exists()

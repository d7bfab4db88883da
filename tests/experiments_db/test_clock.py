"""Where a shot's zero lies, and what counts from it."""

import sqlite3
from contextlib import closing

import h5py
import numpy as np
import pytest

from experiments_db.queries import summaries
from experiments_db.queries.history import History
from experiments_db.storage.store import Store
from experiments_db.vocabulary.problem import Problem
from tests.kit import RANDOM

CAMPAIGN = """
[parameters]
x = { low = 0, high = 10 }
[outcomes.y]
goal = "maximize"
ceiling = 5.0
event = { signal = "mode", above = 5, hold = 0.1 }
[recorded]
"""


def signal(first, values, last=6000):
    """Samples 50 ms apart, of a function of the time in ms."""
    ms = np.arange(first, last, 50.0)
    return ms, values(ms) + 0.0 * ms


MODE, RAMP = signal(0, lambda ms: 9 * (ms >= 2000)), signal(0, lambda ms: ms / 1000)
EARLY = signal(-3000, np.sin)
ASSUMED = "Its times have no unit, so ms was assumed. State another in [recorded] time_unit."


def store(lab, name="7.h5", **signals):
    """Imports a file of signals with their own times, and gives its notes as one text."""
    with h5py.File(name, "w") as file:
        for key, (ms, values) in signals.items():
            file[f"{key}/xdata"], file[f"{key}/zdata"] = ms, values
    return " ".join(lab.cli("import", name, "--json").json()["files"][0]["notes"])


def summary(lab):
    [row] = lab.cli("history", "--json").json()
    return row["x"], row["y"], row.get("y.at_least")


@pytest.fixture(autouse=True)
def campaign(lab):
    lab.write("campaign.toml", CAMPAIGN)


@pytest.mark.both_databases
def test_a_signal_that_starts_before_zero_shifts_no_other(lab):
    assert store(lab, x=RAMP, mode=MODE, undeclared=EARLY) == ASSUMED
    assert summary(lab) == (0.025, 2.0, False)
    traces = lab.cli("show", 7, "--json").json()["traces"]
    assert (traces["mode"]["time"][0], traces["undeclared"]["time"][0]) == (0, -3)


@pytest.mark.parametrize(
    ("start", "x", "y"), [("", 0.525, 1.5), ("0", 0.525, 2.0), ("1.25", 1.275, 0.75), ('"first_sample"', 0.525, 1.5)]
)
def test_start_applies_when_the_history_is_read(lab, start, x, y):
    notes = store(lab, x=signal(500, lambda ms: ms / 1000), mode=signal(500, lambda ms: 9 * (ms >= 2000)))
    assert "0.5 s, not at 0" in notes
    lab.edit("[recorded]", f"[recorded]\nstart = {start}" if start else "[recorded]")
    assert summary(lab) == (pytest.approx(x), y, False)
    assert lab.open().shot(7).traces["mode"].time[30] == pytest.approx(y)  # the sample at 2 s


def test_first_sample_overrides_the_files_zero(lab):
    lab.edit("[recorded]", '[recorded]\nstart = "first_sample"')
    store(lab, x=RAMP, mode=MODE, undeclared=signal(-1000, np.sin))
    assert summary(lab)[1:] == (3.0, False)


@pytest.mark.parametrize("start", ['"first"', '"0"', "true", "nan", "[0]"])
def test_a_start_that_is_no_time(lab, start):
    lab.edit("[recorded]", f"[recorded]\nstart = {start}")
    lab.refuses("history", saying=["start", 'a number of seconds, or "first_sample"'])


@pytest.mark.parametrize(
    ("begins", "ends", "expected"),
    [(-900, -200, (6.0, True)), (-900, 0, (6.0, True)), (-900, 50, (6.0, True)), (-900, 100, (0.0, False))],
)
def test_only_what_follows_zero_counts(lab, begins, ends, expected):
    mode = signal(-1000, lambda ms: 9 * ((begins <= ms) & (ms < ends)))
    store(lab, x=signal(-1000, lambda ms: 4 * (ms >= 0)), mode=mode)
    assert summary(lab) == (4, *expected)


def test_traces_that_end_before_zero_give_their_last_value_and_no_time(lab):
    store(lab, x=([-900, -500], [1, 3]), mode=signal(-1000, np.sin, last=-500))
    assert summary(lab)[:2] == (3, None)


def test_the_first_samples_of_a_late_signal_serve(lab):
    assert "x starts after early_window, up to 0.1 s" in store(lab, x=signal(100, lambda ms: ms / 1000), mode=MODE)
    assert summary(lab)[0] == 0.125


def test_all_shots_of_a_file_share_its_zero_and_other_files_keep_theirs(lab):
    rows = "shot,time,x,mode\n1,-1,1,0\n1,2,1,9\n2,0.5,1,0\n2,2,1,9\n"
    campaign = lab.open(shots=rows)
    campaign.import_files([lab.write("other.csv", "shot,time,x,mode\n3,1000,1,0\n3,1003,1,9\n")])
    assert campaign.history()["y"].tolist() == [2, 2, 3]
    assert campaign.shot(2).traces["mode"].time.tolist() == [0.5, 2]


def test_a_second_file_that_moves_the_zero_says_so(lab):
    store(lab, x=signal(500, np.sin), mode=signal(500, lambda ms: 9 * (ms >= 2000)))
    opened = lab.open()
    assert opened.history()["y"][0] == 1.5
    assert "event times, of shot 7" in store(lab, "second_7.h5", **{"x.measured": EARLY})
    assert opened.history()["y"][0] == 2.0
    assert "event times" not in store(lab, "third_7.h5", y=signal(-4000, np.sin))


def test_the_traces_of_a_live_shot_count_from_the_same_zero(lab):
    traces = {"mode": {"time": [0, 1, 2, 3], "values": [0, 0, 9, 9]}, "ip": {"time": [-3, 3], "values": [0, 1]}}
    lab.write("clocked.py", f"def fire(trial):\n    return {{'outcomes': {{}}, 'traces': {traces}}}\n")
    campaign = lab.open(CAMPAIGN + RANDOM + '[adapter]\nkind = "python"\ntarget = "clocked:fire"')
    campaign.run(1)
    assert campaign.history()[["y", "y.at_least"]].to_numpy().tolist() == [[2.0, False]]


def test_a_draft_takes_early_means_from_the_same_zero(lab):
    rows = "".join(f"{n},{t},{n * (t >= 0)},{t * t}\n" for n in (2, 4, 6) for t in (-1, 0, 1, 2))
    log = lab.write("log.csv", f"shot,time,x,mode\n{rows}")
    for name, options in (("a.toml", ()), ("b.toml", ("--recorded", "start=0.95"))):
        run = lab.command("init", name, "--from", log, "--maximize", "mode", "--parameters", "x", *options)
        assert run.status == 0, run.err
        assert "low = 2" in (lab.folder / name).read_text()


def take_the_write_lock():
    with closing(sqlite3.connect("campaign.db", timeout=0)) as other:
        other.execute("BEGIN EXCLUSIVE")


def test_tell_goes_through_while_traces_are_being_read(lab):
    campaign = lab.open(CAMPAIGN + RANDOM, "shot,time,x,mode\n1,0,1,0\n1,2,1,9\n2,0,1,0\n2,2,1,9\n")
    with closing(Store(lab.database("campaign.toml"))) as reader:
        for _ in History(reader, Problem()).traces("history", ["mode"]):
            take_the_write_lock()
            campaign.tell(campaign.ask().id, {"y": 1})
    assert campaign.history("campaign")["state"].tolist() == ["completed"] * 2


def test_no_lock_is_held_while_events_are_sought(lab, monkeypatch):
    store(lab, x=RAMP, mode=MODE)
    find = summaries.derived_outcomes
    monkeypatch.setattr(summaries, "derived_outcomes", lambda *given: take_the_write_lock() or find(*given))
    assert lab.open().history()["y"][0] == 2.0

"""The live loop beside a person who interrupts it. CONTROLBO_KILLS sets the number of kills, for a longer run."""

import multiprocessing
import os
import pty
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import closing, suppress

import pytest

from adapters.replies import from_reply
from controlbo import Campaign, ControlboError, StoreError
from controlbo.methods.baselines import Random
from controlbo.methods.protocols import Proposal
from experiments_db.storage.journal import Journal
from experiments_db.storage.store import Store
from tests.kit import COMMAND, CONTEXT, RANDOM, SIMPLE, TOKAMAK, edited

PYTHON = '[adapter]\nkind = "python"\ntarget = "rig:Rig"\n'
RIG = """
import pathlib, time

class Rig:
    def observe(self):
        return {"c": 1}

    def run(self, trial):
        with open("fired.log", "a") as log:
            print(trial.id, file=log)
        while pathlib.Path("hold").exists():
            time.sleep(0.01)
        return {"failed": "trip"} if trial.id in FAILING else {"y": trial.parameters["x"]}
"""
forking = pytest.mark.filterwarnings("ignore:.*fork")
FORK = multiprocessing.get_context("fork")


def rig(lab, text=SIMPLE + RANDOM, failing=()):
    lab.write("rig.py", f"FAILING = {failing}" + RIG)
    return lab.open(text + PYTHON)


def fired(lab):
    log = lab.folder / "fired.log"
    return list(map(int, log.read_text().split())) if log.exists() else []


def in_mid_shot(lab):
    """A driver in a process of its own, held inside its first shot."""
    lab.write("hold", "")
    driver = subprocess.Popen([*COMMAND, "run", lab.file, "--shots", "5"], stderr=subprocess.PIPE, text=True)
    lab.enter_context(driver)
    lab.callback(driver.kill)
    while not fired(lab):
        assert driver.poll() is None, driver.stderr.read()
        time.sleep(0.02)
    return driver


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_first_signal_finishes_the_shot_and_stops(lab, number):
    campaign = rig(lab)
    driver = in_mid_shot(lab)
    driver.send_signal(number)
    assert any("Stopping after this shot" in line for line in driver.stderr)
    (lab.folder / "hold").unlink()
    assert driver.wait() == 0
    assert list(campaign.history()["state"]) == ["completed"]


def test_the_second_signal_stops_at_once(lab):
    campaign = rig(lab)
    driver = in_mid_shot(lab)
    driver.send_signal(signal.SIGINT)
    assert any("Stopping after this shot" in line for line in driver.stderr)
    driver.send_signal(signal.SIGINT)
    assert (driver.wait(), driver.stderr.read().startswith("Error: Stopped at once")) == (1, True)
    assert list(campaign.history()["state"]) == ["running"]


@pytest.mark.both_databases
def test_one_driver_at_a_time_and_a_dead_one_does_not_block(lab):
    campaign = rig(lab)
    driver = in_mid_shot(lab)
    lab.refuses("run", "--shots", 1, saying="Another `controlbo run`")
    lab.refuses("abandon", 1, saying="may have been fired")
    driver.kill()
    driver.wait()
    (lab.folder / "hold").unlink()
    campaign.fail(1, "the driver died")
    campaign.run(1)
    assert fired(lab) == [1, 2]


def test_the_run_stops_at_failures_in_a_row_and_the_next_starts_afresh(lab):
    campaign = rig(lab, failing=(1, 2, 4, 5, 6, 7))
    run = lab.cli("run", "--shots", 20)
    assert (run.status, fired(lab)[-1], "3 failed shots in a row" in run.err) == (1, 6, True)
    assert [trial.state for trial in campaign.run(2)] == ["failed", "completed"]


@pytest.mark.parametrize(
    ("x", "saying"), [(11, "outside"), (-1, "outside"), (5.5, "steps"), (9, "limit"), (2, "max_change")]
)
def test_a_proposal_that_breaks_a_rule_never_reaches_the_machine(lab, monkeypatch, x, saying):
    campaign = rig(lab, 'limits = ["x <= 8"]' + edited(SIMPLE, "10 }", "10, step = 1, max_change = 3 }") + RANDOM)
    proposals = iter([7.0, float(x)])
    monkeypatch.setattr(Random, "propose", lambda *_: Proposal({"x": next(proposals)}))
    with pytest.raises(ControlboError, match=f"Trial 2 was not fired.*{saying}"):
        campaign.run(2)
    assert (fired(lab), list(campaign.history()["state"])) == ([1], ["completed", "abandoned"])


def test_the_operator_accepts_edits_and_skips(lab):
    campaign = rig(lab, SIMPLE + '[method]\naim = "every_shot"\n')
    campaign.import_files([lab.write("past.csv", {"x": range(11), "y": [-((x - 5) ** 2) for x in range(11)]})])
    lab.type("s", "", "y", "x=11", "x=2.5", "y", "q")
    run = lab.cli("run", "--shots", 5, "--confirm")
    assert (run.status, "outside 0 to 10" in run.err, fired(lab)) == (0, True, [2, 4])
    shots = campaign.history("campaign")
    assert list(shots["state"]) == ["abandoned", "completed", "abandoned", "completed", "abandoned"]
    assert abs(shots["x"][0] - shots["x"][1]) > 0.2
    assert (shots["state.reason"][2], shots["y"][3]) == ("edited by the operator", 2.5)
    assert campaign.shot(4, "campaign").prediction["edited_from"] == 3


def test_a_dry_run_touches_nothing(lab):
    campaign = rig(lab, SIMPLE + CONTEXT + RANDOM)
    before = set(lab.folder.iterdir())
    [trial] = lab.cli("run", "--shots", 3, "--dry-run", "--context", "c=1", "--json").json()
    assert set(lab.folder.iterdir()) == before
    assert campaign.run(1)[0].to_json() == trial


@pytest.mark.both_databases
def test_a_result_waits_on_disk_while_the_database_is_away(lab, monkeypatch):
    monkeypatch.setattr("experiments_db.storage.store.BUSY_SECONDS", 0.2)
    campaign = rig(lab)
    other = lab.enter_context(closing(Store(lab.database("campaign.toml"))))
    lock = []

    def lock_then_answer(self, trial):
        lock.append(other.writing("campaign"))
        lock[0].__enter__()
        return from_reply({"outcomes": {"y": 1.5}, "traces": {"time": [0, 1], "ip": [2, 3]}})

    with monkeypatch.context() as patch, pytest.raises(StoreError, match=r"kept in .*journal.*next `run`"):
        patch.setattr("adapters.live.python.Python.run", lock_then_answer)
        campaign.run(2)
    lock[0].__exit__(None, None, None)
    assert [(trial.id, trial.state) for trial in lab.open().run(1)] == [(1, "completed"), (2, "completed")]
    assert (campaign.history()["y"][0], list(campaign.shot(1).traces["ip"].values), fired(lab)) == (1.5, [2, 3], [2])


def test_a_terminal_gets_the_live_view_and_a_pipe_gets_lines(lab):
    lab.write("campaign.toml", edited(TOKAMAK, '"multiscale"', '"random"'))
    warning, *lines = lab.cli("run", "--shots", 2).err.splitlines()
    assert "makes no use of [method] aim, dynamics" in warning
    assert [line.split(" = ")[0] for line in lines] == [f"Trial {n} completed: time_to_tearing" for n in (1, 2)]
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "160"}
    driver = subprocess.Popen([*COMMAND, "run", lab.file, "--shots", "2"], stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as pipe:  # noqa: PTH123
        while chunk := pipe.read(4096):
            shown += chunk
    assert driver.wait() == 0
    assert all(words in shown for words in (b"2 of 2 shots", b"Success rate", b"Best shot seen", b"\x1b["))


def drive_until_killed(file, acknowledge):
    with Campaign.open(file) as campaign:
        while True:
            try:
                campaign.run(10**6, on_shot=lambda trial: acknowledge.send((trial.id, trial.state, trial.reason)))
            except ControlboError as error:
                assert "unknown" in str(error)
                campaign.fail(campaign.status()["open"][0]["id"], "settled by hand")


@forking
def test_no_kill_fires_a_shot_twice_or_loses_a_result(lab):
    script = """read -r trial; id=${trial#*: }; id=${id%%,*}; echo $id >> fired.log; sleep 0.02
echo "{\\"outcomes\\": {\\"y\\": $id}}" """
    lab.write("fire.sh", script)
    lab.write("campaign.toml", SIMPLE + RANDOM + '[adapter]\nkind = "command"\nrun = ["sh", "fire.sh"]')
    rng, acknowledged = random.Random(0), []
    for life in range(int(os.environ.get("CONTROLBO_KILLS", 15))):
        receive, send = FORK.Pipe(duplex=False)
        driver = FORK.Process(target=drive_until_killed, args=(lab.file, send))
        driver.start()
        assert life % 4 == 0 or receive.poll(60)
        time.sleep(rng.uniform(0, 0.12))
        assert driver.is_alive()
        driver.kill()
        driver.join()
        while receive.poll():
            acknowledged.append(receive.recv())
    campaign = lab.open()
    with suppress(ControlboError):
        campaign.run(0)
    completed = campaign.history(where="state == 'completed'")
    print(f"{len(fired(lab))} firings, {len(acknowledged)} acknowledged, states {campaign.status()['trials']}")
    assert set(Counter(fired(lab)).values()) == {1}
    assert list(completed["trial"]) == list(completed["y"]) == fired(lab)
    # A kill can also cut `fail` short. The next run then finishes it, and reports a trial that was never fired.
    assert {number for number, _, reason in acknowledged if reason != "settled by hand"} <= set(fired(lab))
    states = campaign.history().set_index("trial")["state"]
    assert all(states[number] == state for number, state, _ in acknowledged)


def fail_until_journaled(file):
    append = Journal.append
    Journal.append = lambda journal, lines: (append(journal, lines), os._exit(0))
    Campaign.open(file).fail(1, "settled by hand")


@forking
def test_the_next_run_finishes_a_fail_that_was_cut_short(lab):
    lab.write("fire.sh", "kill -9 $PPID")
    lab.write("campaign.toml", SIMPLE + RANDOM + '[adapter]\nkind = "command"\nrun = ["sh", "fire.sh"]')
    for killed in (lambda: Campaign.open(lab.file).run(1), lambda: fail_until_journaled(lab.file)):
        process = FORK.Process(target=killed)
        process.start()
        process.join()
    assert [(trial.id, trial.state, trial.reason) for trial in lab.open().run(0)] == [(1, "failed", "settled by hand")]

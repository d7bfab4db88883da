import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from adapters.live.command import CommandSettings, still_running
from adapters.protocols import Setup
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Trial
from tests.adapters.iocs import wait_until
from tests.kit import COMMAND, CONTEXT, RANDOM, SIMPLE

GOOD = """print(json.dumps({"outcomes": {"y": json.load(sys.stdin)["parameters"]["x"]}}))"""


def program(lab, body, more="", *args):
    lab.write("fire.py", f"import json, os, subprocess, sys, time\n{body}")
    command = json.dumps([sys.executable, "fire.py", *args])
    return lab.open(f'{SIMPLE}{RANDOM}[adapter]\nkind = "command"\nrun = {command}\n{more}')


def test_the_program_reads_the_trial_in_the_campaigns_folder_without_a_shell(lab, monkeypatch):
    monkeypatch.chdir("/")
    body = """
json.dump([json.load(sys.stdin), sys.argv[1:]], open("seen.json", "w"))
print("warming up {")
result = {"outcomes": {"y": 2, "operator": "night shift"}, "measured": {"x": 6.5}, "at_least": ["y"]}
print(json.dumps(result | {"traces": {"time": [1, 2], "ip": [3, None], "bad": [1]}}, indent=2))
print("done")
"""
    campaign = program(lab, body, "", "$(touch oops); *")
    run = lab.cli("run", "--shots", 1, "--json")
    [trial] = run.json()
    asked = {key: trial[key] for key in ("id", "parameters", "context", "wanted", "prediction")}
    assert json.loads((lab.folder / "seen.json").read_text()) == [asked, ["$(touch oops); *"]]
    row = campaign.history().iloc[0]
    assert (row["y"], row["y.at_least"], row["x.measured"], row["operator"]) == (2, True, 6.5, "night shift")
    assert list(campaign.shot(1).traces) == ["ip"]
    assert "without the trace bad" in run.err


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("""print('{"failed": "gyrotron trip"}')""", "gyrotron trip"),
        ("sys.stdout.buffer.write(b'\\xff\\x00 y is 4')", "printed no {"),
        ("""print('{"y": 4}')""", """printed no {"outcomes": ...}, but '{"y": 4}'"""),
        ("""print('{"outcomes": {"y": NaN}}')""", "no finite value of y"),
        ("""print('{"outcomes": {"y": ["a", "b"]}}')""", "no finite value of y"),
        ("sys.exit('no vacuum')", "exited with status 1: no vacuum"),
    ],
)
def test_a_program_that_ends_without_a_result_has_failed(lab, body, reason):
    campaign = program(lab, body)
    [trial] = campaign.run(1)
    assert (trial.state, reason in trial.reason) == ("failed", True), trial.reason
    assert program(lab, GOOD).run(1)[0].state == "completed"


def test_a_hung_program_is_ended_with_its_children_and_the_shot_is_unknown(lab):
    # A shell, since on a busy machine Python may not even have started by the timeout. The child ignores SIGTERM.
    lab.write("hang.sh", "trap '' TERM; sleep 600 & echo $! > child; trap - TERM; sleep 600")
    campaign = lab.open(f'{SIMPLE}{RANDOM}[adapter]\nkind = "command"\nrun = ["sh", "hang.sh"]\ntimeout = 1')
    run = lab.cli("run", "--shots", 2)
    assert (run.status, list(campaign.history()["state"])) == (1, ["running"])
    assert "unknown: the program ran past its timeout" in run.err
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(int(Path("child").read_text()))
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE)
    campaign = program(lab, GOOD)
    assert lab.cli("run", "--shots", 1).status == 1
    assert campaign.ask().id == 2
    campaign.tell(1, {"y": 1})
    assert [trial.id for trial in campaign.run(1)] == [3]


def test_a_result_counts_even_if_the_program_then_crashes(lab):
    program(lab, GOOD + "\nsys.exit(3)")
    run = lab.cli("run", "--shots", 1, "--json")
    assert run.json()[0]["state"] == "completed"
    assert "status 3" in run.err


def test_what_is_missing_is_found_before_any_trial(lab):
    campaign = program(lab, "print('no')", CONTEXT)
    campaign.ask({"c": 1})
    lab.refuses("run", "--shots", 1, saying="needs `observe`")
    lab.edit("run =", f'observe = ["{sys.executable}", "fire.py"]\nrun =')
    assert "observe program printed no JSON object" in lab.cli("run", "--shots", 1).err
    lab.edit(f'run = ["{sys.executable}"', 'run = ["./absent"')
    lab.refuses("run", "--shots", 1, saying="no program './absent'")
    assert len(campaign.history()) == 1


def test_nothing_displaces_the_result_of_a_dead_drivers_program(lab):
    campaign = program(lab, "print('armed', flush=True)\nwhile os.path.exists('hold'): time.sleep(0.01)\n" + GOOD)
    lab.write("hold", "")
    lab.callback((lab.folder / "hold").unlink, missing_ok=True)
    driver = lab.enter_context(subprocess.Popen([*COMMAND, "run", lab.file, "--shots", "1"]))
    lab.callback(driver.kill)
    while not any(path.stat().st_size for path in lab.folder.glob("*.spool/*.out")):
        assert driver.poll() is None
        time.sleep(0.02)
    driver.kill()
    driver.wait()
    for command in (["fail", 1, "--reason", "the driver died"], ["tell", 1, "y=0"]):
        lab.refuses(*command, saying="still running")
    (lab.folder / "hold").unlink()
    while "still running" in (said := lab.cli("fail", 1, "--reason", "the driver died").err):
        time.sleep(0.02)
    assert "has left its result" in said
    assert [trial.state for trial in campaign.run(0)] == ["completed"]


def test_output_that_is_no_result_is_pointed_out_when_its_trial_is_failed(lab):
    campaign = program(lab, "print('armed', flush=True)\nos.kill(os.getpid(), 9)")
    assert "is unknown" in lab.cli("run", "--shots", 1).err
    assert "holds output of trial 1" in lab.cli("fail", 1, "--reason", "it was killed").err
    assert campaign.trial(1).state == "failed"


def test_a_trial_is_still_running_while_its_program_holds_the_spool_file(tmp_path, monkeypatch):
    setup = Setup(Problem(), "test", 0, tmp_path, list, None)
    trial, other = (Trial(number, {}, {}, [], {}) for number in (1, 2))
    assert not still_running(setup, trial)
    (hold := tmp_path / "hold").touch()
    # The shot goes on in a child, after the program that the adapter waits for has ended.
    CommandSettings(run=["sh", "-c", "while [ -e hold ]; do sleep 0.01; done &"]).build(setup).run(trial)
    try:
        assert (still_running(setup, trial), still_running(setup, other)) == (True, False)
        with monkeypatch.context() as windows:
            windows.setitem(sys.modules, "fcntl", None)
            assert not still_running(setup, trial)
    finally:
        hold.unlink()
    wait_until(lambda: not still_running(setup, trial))

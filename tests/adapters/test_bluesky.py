"""The bluesky adapter, on simulated ophyd devices and a real RunEngine."""

import shlex
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from controlbo import ControlboError
from tests.adapters.beamline import Beamline
from tests.docs.pages import blocks
from tests.kit import COMMAND, RANDOM, ROOT, edited

PAGE = ROOT / "docs/reference/bluesky.md"
FILE = f"""
[parameters]
a = {{ low = 0, high = 10 }}
b = {{ low = 0, high = 10 }}

[outcomes]
y = {{ goal = "maximize" }}

{RANDOM}
[adapter]
kind = "bluesky"
devices = "tests.adapters.beamline:latest.devices"
run_engine = "tests.adapters.beamline:latest.engine"
setpoints = {{ a = "a", b = "b" }}
outcomes = {{ y = "flux" }}
"""
CRITICAL = edited(
    FILE,
    *("high = 10", "high = 10, start = 1.0"),
    *(RANDOM, "loss = { at_most = 50, critical = true }\n"),
    *('y = "flux"', 'y = "flux", loss = "loss"'),
)
# Its detector says when it is triggered, and then waits for a line of input.
WAITING = """
import os, sys, threading
from bluesky import RunEngine
from ophyd import DeviceStatus, Signal

class Detector(Signal):
    def trigger(self):
        status = DeviceStatus(self)
        threading.Thread(target=lambda: os.read(0, 1) and status.set_finished(), daemon=True).start()
        print("triggered", file=sys.stderr, flush=True)
        return status

devices = {"a": Signal(name="a"), "b": Signal(name="b"), "flux": Detector(name="flux", value=4.0)}
engine = RunEngine()
"""


@pytest.fixture
def line():
    return Beamline()


def in_turn(*values):
    """Gives a function that gives these values, and calls those that are functions."""
    left = list(values)
    return lambda: value() if callable(value := left.pop(0)) else value


def later(action):
    """Gives an exposure during which this happens, and which never ends."""
    return lambda: threading.Thread(target=action).start()


def suspender(line, **options):
    from bluesky.suspenders import SuspendFloor

    line.engine.install_suspender(SuspendFloor(line.ring, 2, **options))


def test_the_page_tunes_its_mirror(lab):
    lab.write("beamline.py", blocks(PAGE, "py")[0])
    campaign = lab.open(blocks(PAGE, "toml")[0], name="align.toml")
    runs = [lab.command(*shlex.split(command)[1:]) for command in blocks(PAGE, "sh")[0].splitlines()]
    assert [run.err for run in runs if run.status] == []
    assert "The machine is at the best setting" in runs[0].out
    assert campaign.history()["flux"].max() > 95


def test_a_shot_is_one_run_with_a_mean_its_error_and_readbacks_even_off_the_main_thread(lab, line):
    line.flux.function = in_turn(4.0, 5.0, 6.0)
    text = edited(
        FILE, "[outcomes]", "[context]\nc = { low = 0, high = 9 }\n[outcomes]", '"flux"', '"flux", z = "b_setpoint"'
    )
    campaign = lab.open(text + 'reads = 3\ndwell = 0.05\ncontext = { c = "ring" }\nat_least = { y = "ring" }')
    with ThreadPoolExecutor() as pool:
        pool.submit(campaign.run, 1).result()
    trial = campaign.trial(1)
    (start,) = line.emitted("start")
    assert (start["controlbo"], start["proposal"]) == ({"campaign": "campaign", "trial": 1}, 17)
    assert list(campaign.history()["bluesky_uid"]) == [trial.outcomes["bluesky_uid"]] == [start["uid"]]
    assert (trial.outcomes["y"], trial.sem["y"], trial.at_least) == (5, pytest.approx(3**-0.5), ["y"])
    assert trial.outcomes["z"] == pytest.approx(trial.parameters["b"])
    assert (trial.context, trial.measured["a"]) == ({"c": 5}, pytest.approx(trial.parameters["a"] + 0.01))
    assert [event["data"]["flux"] for event in line.emitted("event")] == [4, 5, 6]
    assert line.emitted("event")[0]["time"] - start["time"] >= 0.05
    assert (line.engine.rewindable, line.engine.state_hook, len(line.engine.context_managers)) == (True, None, 1)


def test_devices_and_engine_come_from_one_load_of_their_module(lab, line):
    lab.write("own.py", "from tests.adapters.beamline import Beamline\nlatest = Beamline()")
    lab.open(edited(FILE, "tests.adapters.beamline", "own")).run(1)
    from tests.adapters.beamline import latest

    assert (latest.flux.triggers, len(latest.emitted("start"))) == (1, 1)


@pytest.mark.parametrize("reading", [60.0, float("inf")])
def test_one_reading_past_a_critical_limit_ends_the_shot_and_the_machine_goes_back(lab, line, reading):
    line.loss.function = in_turn(1.0, 1.0, 1.0, 1.0, reading)
    campaign = lab.open(CRITICAL + "reads = 3")
    run = lab.cli("run", "--shots", 5)
    assert (run.status, "VIOLATION" in run.err) == (1, True)
    assert (campaign.trial(2).outcomes["loss"], line.loss.triggers) == (min(reading, 9.9e37), 5)
    assert line.setting == (1, 1) != tuple(campaign.trial(2).parameters.values())
    assert len(line.emitted("start")) == 2


@pytest.mark.parametrize("way_back", ["with_suspenders", "without_suspenders"])
def test_the_file_says_whether_a_tripped_suspender_holds_the_way_back(lab, line, way_back):
    @contextmanager
    def beam_is_lost_after_the_violation(engine):
        yield
        line.ring.put(0 if line.loss.get() > 50 else 5)

    suspender(line)
    line.loss.function = in_turn(1.0, 60.0)
    lab.open(CRITICAL)
    assert "way_back" in lab.cli("run", "--shots", 2).err
    line.engine.context_managers.append(beam_is_lost_after_the_violation)
    lab.open(CRITICAL + f'way_back = "{way_back}"')
    run = lab.cli("run", "--shots", 2)
    assert ("NOT back" in run.err, line.setting != (1, 1)) == (way_back == "with_suspenders",) * 2


def test_limits_hold_between_the_moves_of_single_devices(lab, line):
    campaign = lab.open('limits = ["a + b <= 10"]\n' + FILE)
    assert lab.cli("apply", "a=9", "b=0.5").status == 0
    assert lab.cli("apply", "a=0.5", "b=9").status == 0
    assert (line.setting, line.documents, line.flux.triggers) == ((0.5, 9), [], 0)
    campaign.run(3)
    assert max(map(sum, line.visited)) <= 10 + 1e-9
    assert lab.cli("read-start").status == 0
    assert lab.open().problem.parameters["a"].start == pytest.approx(line.setting[0])


def test_a_device_stays_while_its_parameter_is_absent(lab, line):
    parameters = 'b = { low = 0, high = 10, when = "mode == \'on\'" }\nmode = { choices = ["on", "off"] }'
    campaign = lab.open(edited(FILE, "b = { low = 0, high = 10 }", parameters, 'b = "b"', 'b = "b", mode = "mode"'))
    campaign.run(6)
    trials = [campaign.trial(number) for number in range(1, 7)]
    assert {trial.parameters["mode"] for trial in trials} == {"on", "off"}
    assert len(line.visited) == 6 + sum("b" in trial.parameters for trial in trials)
    assert not any("b" in trial.measured for trial in trials if "b" not in trial.parameters)


def test_a_suspended_shot_is_unknown_and_is_not_taken_again(lab, line):
    from bluesky.utils import Msg

    def reopen():
        yield Msg("set", line.mode, "reopened")

    def beam_returns():
        threading.Timer(0.05, line.ring.put, [5]).start()
        yield Msg("null")

    suspender(line, pre_plan=beam_returns, post_plan=reopen)
    line.flux.function = in_turn(4.0, later(lambda: line.ring.put(0)), 5.0, 6.0)
    campaign = lab.open(FILE + "reads = 3")
    run = lab.cli("run", "--shots", 2)
    assert (run.status, "was suspended" in run.err, "y = [4.0]" in run.err) == (1, True, True)
    assert line.emitted("start")[0]["uid"] in run.err
    assert lab.cli("run", "--shots", 1).status == 1
    assert (campaign.trial(1).state, line.flux.triggers, line.mode.get()) == ("running", 2, "reopened")
    assert [stop["exit_status"] for stop in line.emitted("stop")] == ["abort"]


def test_a_tripped_suspender_stops_the_run_without_a_trial(lab, line):
    suspender(line)
    line.ring.put(0)
    with pytest.raises(ControlboError, match="SuspendFloor has tripped, so nothing was fired"):
        lab.open(FILE).run(1)
    assert (len(lab.open().history()), line.visited) == (0, [])


@pytest.mark.parametrize(
    ("order", "saying"),
    [("abort", "aborted"), ("request_pause", "paused"), ("stop", "stopped"), ("halt", "halted"), (None, "timeout")],
)
def test_an_interrupted_shot_is_unknown_and_cannot_be_resumed(lab, line, order, saying):
    line.flux.function = later(getattr(line.engine, order) if order else None)
    campaign = lab.open(FILE + ("" if order else "timeout = 0.3"))
    with pytest.raises(ControlboError, match=f"trial 1 is unknown: .*{saying}"):
        campaign.run(2)
    assert (campaign.trial(1).state, line.flux.triggers, line.engine.state) == ("running", 1, "idle")


@pytest.mark.parametrize(("error", "state"), [(ValueError("saturated"), "failed"), (TimeoutError("silent"), "running")])
def test_a_detector_that_fails(lab, line, error, state):
    def fail():
        raise error

    line.flux.function = fail
    campaign = lab.open(FILE)
    run = lab.cli("run", "--shots", 1)
    assert (campaign.trial(1).state, str(error) in run.err + run.out) == (state, True)


def test_a_refused_value_or_a_readback_that_is_off_fires_nothing(lab, line):
    def refuse(value):
        raise ValueError("past the soft limit")

    campaign = lab.open(FILE + "tolerance = { a = 0.001 }")
    campaign.run(1)
    assert campaign.trial(1).reason.startswith("not fired: a was set to")
    line.b.check_value = refuse
    line.visited.clear()
    campaign.run(1)
    assert campaign.trial(2).reason.startswith("not fired: ValueError: past the soft limit")
    assert (line.visited, line.flux.triggers) == ([], 0)


def test_a_subscription_that_fails_after_the_readings_loses_no_result(lab, line):
    line.engine.subscribe(lambda name, document: 1 / 0, "stop")
    campaign = lab.open(FILE)
    assert "ZeroDivisionError" in lab.cli("run", "--shots", 1).err
    assert campaign.trial(1).state == "completed"


@pytest.mark.parametrize(
    ("old", "new", "saying"),
    [
        (', b = "b"', "", "setpoints needs a device for b"),
        ('"flux"', '"flus"', "Did you mean 'flux'?"),
        ("latest.devices", "latest.a", "must be a dict"),
        ("latest.engine", "latest.a", "is not a RunEngine"),
        ("latest.engine", "RE", "has no RE"),
        ("[parameters]", 'limits = ["a + b == 10"]\n[parameters]', "cannot keep that limit"),
    ],
)
def test_mistakes_are_refused_before_anything_moves(lab, line, old, new, saying):
    lab.open(edited(FILE, old, new))
    run = lab.cli("run", "--shots", 1)
    assert (run.status, line.visited) == (2, [])
    assert saying in run.err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_ctrl_c_finishes_the_shot_and_a_kill_leaves_it_unknown(lab, number):
    lab.write("waiting.py", WAITING)
    campaign = lab.open(edited(FILE, "tests.adapters.beamline:latest.", "waiting:"))
    command = [*COMMAND, "run", lab.file, "--shots", "3"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            assert any("triggered" in said for said in run.stderr)
            run.send_signal(number)
            assert any("Stopping after this shot" in said for said in run.stderr) == (number == signal.SIGINT)
            run.communicate("\n", timeout=60)
        finally:
            run.kill()
    if number == signal.SIGINT:
        assert (run.returncode, list(campaign.history()["state"])) == (0, ["completed"])
    else:
        again = lab.cli("run", "--shots", 1)
        assert (again.status, "trial 1 is unknown" in again.err, "triggered" in again.err) == (1, True, False)


def test_a_second_ctrl_c_aborts_the_plan(lab, line):
    def press_twice():
        for _ in range(2):
            time.sleep(0.1)  # two signals that arrive together count as one
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    line.flux.function = later(press_twice)
    campaign = lab.open(FILE + "timeout = 10")
    assert "Stopped at once" in lab.cli("run", "--shots", 2).err
    assert (campaign.trial(1).state, line.engine.state) == ("running", "idle")
    assert [stop["exit_status"] for stop in line.emitted("stop")] == ["abort"]

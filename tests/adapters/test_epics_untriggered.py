"""The epics adapter without a trigger, on scanned records of a real softIoc."""

import signal
import subprocess
import time
from functools import partial

import pytest

from adapters.live.epics_measurement import Measurement
from controlbo import ControlboError, ControlboWarning, InputError, Override
from tests.adapters.iocs import PATIENCE, wait_until
from tests.adapters.test_epics import toml
from tests.kit import COMMAND

X = "x = { low = 1, high = 9, start = 2 }"
Y = 'y = { goal = "maximize" }'
LOSS = "loss = { at_most = 5, critical = true }"
FAST = ".1 second"
FOREVER = 600  # s, for a dwell that must be cut short
SHORT = 0.1  # s, where a test has to sit out `settle`


def declare(lab, rig, outcomes=Y, scanned=("Y", "LOSS"), **keys):
    """A campaign with x at 2, where y = 2 x and loss = x. `keys` go into its [adapter] table, and None drops one."""
    rig["X"] = 2
    for name in scanned:
        rig[f"{name}.SCAN"] = FAST
    adapter = {"kind": "epics", "prefix": rig.prefix, "permit": "PERMIT", "way_back": "without_permit"}
    adapter |= {"setpoints": {"x": {"write": "X", "readback": "X_RBV"}}, "dwell": 0, "settle": 10}
    adapter |= {"outcomes": {"y": "Y"} | ({"loss": "LOSS"} if LOSS in outcomes else {}) | keys.pop("read", {})} | keys
    table = "\n".join(f"{key} = {toml(value)}" for key, value in adapter.items() if value is not None)
    return lab.open(f"[parameters]\n{X}\n[outcomes]\n{outcomes}\n[adapter]\n{table}\n")


def guarded(lab, rig, **keys):
    return declare(lab, rig, f"{Y}\n{LOSS}", **keys)


def measure(campaign, x):
    return campaign.run(1, confirm=lambda trial: Override({"x": x}))[-1]


def violate(campaign, x):
    with pytest.raises(ControlboError, match="1 violation"), pytest.warns(ControlboWarning, match="VIOLATION"):
        measure(campaign, x)
    return campaign.trial(campaign.history()["shot"].max())


@pytest.fixture
def after_readback(monkeypatch):
    """A list for what is to happen once the setting has read back. From outside, that moment cannot be told."""
    actions = []
    take = Measurement.take

    def act_and_take(self, altered):
        for action in actions:
            action()
        return take(self, altered)

    monkeypatch.setattr(Measurement, "take", act_and_take)
    return actions


def test_tuning_improves_the_goal(lab, rig):
    rig["Y.CALC"] = "50-(A-6)**2"
    campaign = declare(lab, rig, dwell=0.02)
    first, *others = campaign.run(5, finish="best")
    assert first.outcomes == {"y": 34}
    assert all(trial.outcomes["y"] == pytest.approx(50 - (trial.parameters["x"] - 6) ** 2) for trial in others)
    assert (abs(rig["X"] - 6) < 2, rig["STARTED"]) == (True, 0)


def test_the_valid_readings_after_the_dwell_give_a_mean_and_its_error(lab, rig):
    rig["Y.CALC"] = "VAL+1"
    rig["LOSS.CALC"] = "VAL=4?100:4"  # every other reading is INVALID
    rig["LOSS.HIHI"] = 50
    rig["LOSS.HHSV"] = "INVALID"
    campaign = declare(lab, rig, dwell=0.3, reads=3, read={"other": "LOSS"}, measured={"x": "X_RBV"}, fault="FLAG")
    before = rig["Y"]
    trial = measure(campaign, 4)
    assert before + 3 <= trial.outcomes["y"] < rig["Y"]
    assert trial.sem["y"] > 0.57  # of three different whole numbers, so none was counted twice
    assert (trial.outcomes["other"], trial.measured) == (4, {"x": 4})


def test_a_reading_that_began_before_the_setting_is_not_used(lab, rig):
    rig["Y.EVNT"] = rig.prefix + "tick"
    rig["Y.SCAN"] = "Event"
    rig["MONITOR.TSE"] = -2
    read = {"y": "LATE", "on_event": "Y", "device_time": "MONITOR"}
    campaign = declare(lab, rig, scanned=("SAMPLE", "CLOCK", "MONITOR"), read=read)
    assert measure(campaign, 4).outcomes == {"y": 4, "on_event": 8, "device_time": 8}


def test_records_that_rest_give_nothing(lab, rig, patient):
    rig["MONITOR.TSE"] = -2  # it is scanned, but keeps the stamp of Y, which nothing processes
    rig["Y.PROC"] = 1
    read = {"y": "MONITOR", "passive": "STALE", "on_change": "X_RBV"}
    campaign = declare(lab, rig, scanned=["MONITOR"], read=read, measured={"x": "GOOD"}, settle=0.1)
    with pytest.warns(ControlboWarning) as caught:
        trial = measure(campaign, 4)
    assert (trial.state, trial.fired, trial.outcomes, trial.measured) == ("failed", True, {}, {})
    assert "0 of 1 readings of y" in trial.reason
    assert "MONITOR got no newer time stamp" in trial.reason
    said = " ".join(str(warning.message) for warning in caught)
    assert all(words in said for words in ("readings of passive", "readings of on_change", "the measured x"))


def test_traces_give_their_outcomes_and_a_flag_a_lower_bound(lab, rig):
    rig["FLAG"] = 1
    outcomes = f'{Y}\npeak = {{ max = {{ signal = "s" }}, at_most = 6, critical = true }}'
    keys = {"time": "TIME", "traces": {"s": "SIGNAL"}, "at_least": {"y": "FLAG"}, "reads": 2}
    campaign = declare(lab, rig, outcomes, scanned=("Y", "SIGNAL", "FLAG"), **keys)
    trial = measure(campaign, 4)
    assert (trial.state, trial.outcomes, trial.at_least) == ("completed", {"y": 8, "peak": 5}, ["y"])
    assert (trial.sem["peak"], rig["X"]) == (0, 4)


# Critical constraints


def test_a_violation_ends_the_dwell_and_the_machine_goes_back(lab, rig):
    trial = violate(guarded(lab, rig, dwell=FOREVER), 6)
    assert (trial.state, trial.outcomes, rig["X"]) == ("failed", {"loss": 6}, 2)
    assert "broke the critical constraint on loss" in trial.reason


def test_a_violation_ends_the_wait_for_a_readback(lab, rig):
    rig["X_RBV.INP"] = rig.prefix + "RELAY"
    rig["RELAY.CALC"] = "2"
    rig["RELAY.PROC"] = 1
    assert (violate(guarded(lab, rig, settle=FOREVER), 6).outcomes, rig["X"]) == ({"loss": 6}, 2)


def test_no_mean_hides_one_reading_that_breaks_a_formula(lab, rig):
    rig["Y.CALC"] = "A=4?VAL+1:0"  # counts the scans at x = 4
    rig.link("LOSS.INPB", "Y")
    rig["LOSS.CALC"] = "B>4?3:0"
    outcomes = f'{Y}\nloss = {{}}\ndose = {{ formula = "x * loss", at_most = 10, critical = true }}'
    trial = violate(declare(lab, rig, outcomes, read={"loss": "LOSS"}, reads=10_000), 4)
    assert (trial.outcomes["loss"], "loss" in trial.sem, rig["X"]) == (3, False, 2)


def test_a_limit_that_the_setting_before_broke_is_not_held_against_this_one(lab, rig):
    campaign = guarded(lab, rig, scanned=("Y", "SAMPLE"), read={"loss": "LATE"})
    rig["X"] = 8
    wait_until(lambda: rig["LATE"] == 8)
    assert measure(campaign, 3).outcomes == {"y": 6, "loss": 3}


def test_an_unread_critical_outcome_leads_back(lab, rig, patient):
    trial = measure(guarded(lab, rig, scanned=["Y"], read={"loss": "STALE"}, settle=SHORT), 4)
    assert (trial.state, trial.fired, "loss" in trial.outcomes, rig["X"]) == ("failed", True, False, 2)
    assert "a critical constraint could not be measured" in trial.reason


@pytest.mark.parametrize(
    ("writes", "keys", "saying"),
    [
        ({"PLC": 0, "PERMIT.PROC": 1}, {"dwell": FOREVER}, "the permit PERMIT dropped"),
        ({"LOSS.HIHI": 1, "LOSS.HHSV": "INVALID"}, {"reads": 10_000}, "LOSS is INVALID"),
        ({"FLAG": 1}, {"reads": 10_000, "fault": "FLAG"}, "FLAG is Tripped"),
        ({"X": 4.5}, {"reads": 10_000}, "x was set to 4"),
    ],
)
def test_a_disturbance_fails_the_trial_at_once_and_leads_back(lab, rig, after_readback, writes, keys, saying):
    after_readback += [partial(rig.__setitem__, name, value) for name, value in writes.items()]
    trial = measure(guarded(lab, rig, **keys), 4)
    assert (trial.state, trial.fired, "loss" in trial.outcomes, rig["X"]) == ("failed", True, False, 2)
    assert saying in trial.reason


def test_a_lost_connection_fails_the_trial(lab, own_ioc, after_readback):
    server, rig = own_ioc
    after_readback += [server.kill, partial(time.sleep, 0.1)]  # a client that has yet to notice waits for `settle`
    trial = measure(declare(lab, rig, dwell=FOREVER), 4)
    assert (trial.state, trial.fired, trial.outcomes) == ("failed", True, {})
    assert "the readings were cut short" in trial.reason


def test_only_a_setting_that_was_never_written_is_not_fired(lab, rig, patient):
    campaign = declare(lab, rig, settle=0.1)
    rig["X.DISP"] = 1
    assert not measure(campaign, 4).fired
    rig["X.DISP"] = 0
    rig["X.FLNK"] = ""
    trial = measure(campaign, 4)
    assert (trial.state, trial.fired, rig["X"]) == ("failed", True, 2)
    assert "reads back 2.0. The setting was put back" in trial.reason


# Signals


def start_run(lab, rig):
    """Starts the command, and waits until it has written its first setting."""
    before = rig["X_RBV"]
    process = lab.enter_context(subprocess.Popen([*COMMAND, "run", lab.file, "--shots", "5"], stderr=subprocess.PIPE))
    lab.callback(process.kill)
    wait_until(lambda: rig["X_RBV"] != before or process.poll() is not None)
    return process


def test_ctrl_c_finishes_the_readings(lab, rig):
    campaign = declare(lab, rig, scanned=[], reads=2, settle=PATIENCE)
    rig["X"] = 3
    process = start_run(lab, rig)
    process.send_signal(signal.SIGINT)
    assert any(b"Stopping after this shot" in line for line in process.stderr)
    rig["Y.SCAN"] = FAST
    assert process.wait(PATIENCE) == 0
    assert (list(campaign.history()["state"]), campaign.trial(1).outcomes) == (["completed"], {"y": 4})


def test_after_a_kill_the_trial_fails_unread_and_the_machine_goes_back(lab, rig):
    campaign = guarded(lab, rig)
    [safe] = campaign.run(1)
    lab.edit("dwell = 0", f"dwell = {FOREVER}")
    process = start_run(lab, rig)
    process.kill()
    process.wait()
    assert list(campaign.history()["state"])[-1] == "running"
    lab.edit(f"dwell = {FOREVER}", "dwell = 0")
    positions = []
    killed, following = lab.open().run(1, on_shot=lambda trial: positions.append(rig["X"]))
    assert (killed.state, killed.fired, killed.outcomes, following.state) == ("failed", True, {}, "completed")
    assert "its run ended before the readings were stored" in killed.reason
    assert positions[0] == safe.parameters["x"]


@pytest.mark.parametrize(
    ("keys", "saying"),
    [
        ({"dwell": None}, "or else `dwell`"),
        ({"counter": "SHOTS"}, "counter is for a machine with a `trigger`"),
        ({"timeout": 600}, "timeout is for a machine with a `trigger`"),
        ({"trigger_on": "edge"}, "trigger_on is for a machine with a `trigger`"),
        ({"tag": "TAG", "finished_tag": "FINISHED_TAG"}, "tag is for a machine with a `trigger`"),
        ({"trigger": "FIRE", "counter": "SHOTS"}, "dwell is for a machine without a `trigger`"),
        ({"trigger": "FIRE", "counter": "SHOTS", "dwell": None, "reads": 1}, "reads is for a machine without"),
        ({"trigger": "FIRE", "dwell": None}, "trigger and counter go together"),
        ({"reads": 0}, "reads"),
    ],
)
def test_keys_of_the_other_kind_of_machine_are_refused(lab, keys, saying):
    adapter = {"kind": "epics", "setpoints": {"x": {"write": "X"}}, "outcomes": {"y": "Y"}, "dwell": 1} | keys
    table = "\n".join(f"{key} = {toml(value)}" for key, value in adapter.items() if value is not None)
    with pytest.raises(InputError, match=saying):
        lab.open(f"[parameters]\n{X}\n[outcomes]\n{Y}\n[adapter]\n{table}\n")

"""Which values of a real softIoc count: not those of a record that is out of order, nor those of an earlier shot."""

import time

import pytest

from adapters.protocols import NotFired, Unknown
from controlbo import ControlboError
from experiments_db.vocabulary.records import Trial
from tests.adapters.iocs import wait_until
from tests.adapters.test_epics import BRIEF, X, Y

PLAIN = f"[parameters]\n{X}\n[outcomes]\n{Y}\n"
LOSS = PLAIN + "loss = { at_most = 20, critical = true }\n"
TAGS = {"tag": "TAG", "finished_tag": "FINISHED_TAG"}

pytestmark = [pytest.mark.usefixtures("patient"), pytest.mark.filterwarnings("ignore:.*was kept")]


def trial_at(x):
    return Trial(round(x), {"x": x}, {}, ["y"], {})


def disable(rig, name):
    """As an operator does it. The record's status stays as it is until something tries to process it."""
    rig[f"{name}.DISA"] = 1


def disable_by_link(rig, name):
    rig.link(f"{name}.SDIS", "PLC")
    rig[f"{name}.PROC"] = 1


def simulate(rig, name):
    rig[f"{name}.SVAL"] = 1
    rig[f"{name}.SIMM"] = "YES"


def pass_on_a_minor_alarm(rig, name):
    rig["GOOD.HIGH"], rig["GOOD.HSV"] = 0.5, "MINOR"
    rig.link(f"{name}.INP", "GOOD MS")
    rig[f"{name}.PROC"] = 1


@pytest.mark.parametrize(
    ("spoil", "saying"),
    [
        (disable, "is disabled"),
        (disable_by_link, "is disabled"),
        (simulate, "simulation"),
        (pass_on_a_minor_alarm, "LINK"),
    ],
)
def test_a_record_that_is_out_of_order_is_unusable_wherever_it_is_read(rig, connect, spoil, saying):
    spoil(rig, "STALE")
    assert (rig["STALE"], rig["STALE.SEVR"] < 2) == (1, True)
    keys = {"outcomes": {"y": "STALE"}, "measured": {"x": "STALE"}, "time": "TIME", "traces": {"ip": "STALE"}}
    result = connect(PLAIN, settle=BRIEF, **keys).run(trial_at(1))
    assert (result.outcomes, result.measured, result.traces) == ({}, {}, {})
    assert saying in result.failed
    for keys in ({"counter": "STALE"}, {"permit": "STALE"}, {"setpoints": {"x": {"write": "X", "readback": "STALE"}}}):
        assert saying in connect(PLAIN, settle=BRIEF, **keys).run(trial_at(1)).reason
    with pytest.raises(ControlboError, match=saying):
        connect(PLAIN + "[context]\nc = { low = 0, high = 2 }", context={"c": "STALE"}).observe()
    with pytest.raises(ControlboError, match=saying):
        connect(PLAIN, setpoints={"x": {"write": "STALE"}}).setting()
    assert rig["STARTED"] == 1


def test_disabled_flags_and_tags_rule_nothing_out(rig, connect):
    disable(rig, "FLAG")
    result = connect(PLAIN, fault="FLAG", at_least={"y": "FLAG"}).run(trial_at(3))
    assert (result.outcomes, result.at_least) == ({"y": 6}, ["y"])
    assert "a fault cannot be ruled out" in result.failed
    adapter = connect(PLAIN, **TAGS)
    adapter.run(trial_at(4))
    disable(rig, "FINISHED_TAG")
    with pytest.raises(Unknown, match="FINISHED_TAG is disabled"):
        adapter.recover(trial_at(4))


@pytest.mark.parametrize("record", ["X", "FIRE", "MONITOR"])
def test_nothing_is_written_while_a_setpoint_the_trigger_or_a_critical_monitor_is_disabled(rig, connect, record):
    disable(rig, record)
    answer = connect(LOSS, outcomes={"y": "Y", "loss": "MONITOR"}, settle=BRIEF, timeout=BRIEF).run(trial_at(3))
    assert isinstance(answer, NotFired)
    assert f"{record} is disabled" in answer.reason
    assert (rig["X"], rig["FIRE"], rig["STARTED"]) == (0, 0, 0)


def scan(rig):
    rig["MONITOR.SCAN"] = ".1 second"


def scan_upstream(rig):
    """The monitor itself is passive."""
    rig.link("RELAY.FLNK", "MONITOR")
    rig["RELAY.SCAN"] = ".1 second"


def process_late(rig):
    rig["RELAY.ODLY"] = 0.1
    rig.link("RELAY.OUT", "MONITOR.PROC")
    rig.link("DONE.LNK3", "RELAY")


@pytest.mark.parametrize("update", [scan, scan_upstream, process_late])
def test_each_shot_gets_its_own_value_whatever_the_clients_clock(rig, connect, monkeypatch, update):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() - 3600)
    rig["SHOT.ODLY"] = 0.15  # so there is a scan between the trigger and the end
    update(rig)
    rig["MONITOR.PROC"] = 1
    adapter = connect(LOSS, outcomes={"y": "MONITOR", "loss": "MONITOR"}, measured={"x": "MONITOR"})
    for x in (2, 4):
        result = adapter.run(trial_at(x))
        assert (result.outcomes, result.measured) == ({"y": 2 * x, "loss": 2 * x}, {"x": 2 * x})


def test_a_fault_a_trace_and_the_finished_tag_on_a_scan_are_waited_for(rig, connect):
    rig["DONE.LNK1"] = ""
    rig.link("SIGNAL.INP", "Y")
    rig.link("RELAY.INPA", "Y")
    rig["RELAY.CALC"] = "A>7"
    for record in ("SIGNAL", "RELAY", "FINISHED_TAG"):
        rig[f"{record}.SCAN"] = ".2 second"
    rig["SHOTS.PROC"] = 1  # the constant TIME has rested since the last shot, so it is not waited for
    adapter = connect(PLAIN, fault="RELAY", time="TIME", traces={"ip": "SIGNAL"}, **TAGS)
    assert list(adapter.run(trial_at(3)).traces["ip"].values) == [6]
    assert adapter.run(trial_at(4)).failed == "RELAY is 1.0"


def test_a_scan_that_hangs_gives_no_value(rig, connect):
    rig["SLOW.ODLY"], rig["SLOW.PROC"], rig["SLOW.ODLY"] = 0, 1, 600
    rig["SLOW.SCAN"] = ".1 second"
    wait_until(lambda: rig["SLOW.PACT"])
    result = connect(PLAIN, outcomes={"y": "SLOW"}, settle=BRIEF).run(trial_at(3))
    assert result.outcomes == {}
    assert "SLOW is on a periodic scan" in result.failed


def test_a_record_that_is_written_only_on_change_counts_unless_it_is_critical(rig, connect):
    rig.link("RELAY.INPA", "Y")
    rig.link("RELAY.OUT", "NEVER PP")
    rig.link("Y.FLNK", "RELAY")
    rig["RELAY.CALC"], rig["RELAY.OOPT"] = "A", "On Change"
    adapter = connect(PLAIN, outcomes={"y": "NEVER", "z": "GOOD"}, fault="FLAG", settle=BRIEF)
    assert [adapter.run(trial_at(x)).outcomes for x in (3, 3, 4)] == [{"y": y, "z": 1} for y in (6, 6, 8)]
    result = connect(LOSS, outcomes={"y": "Y", "loss": "NEVER"}, settle=BRIEF).run(trial_at(4))
    assert result.outcomes == {"y": 8}
    assert "NEVER has no time stamp after the trigger, so its value 8.0 may be left over" in result.failed


def test_a_float_that_stops_following_the_shots_is_left_out(rig, connect):
    rig.link("Y.FLNK", "MONITOR")
    rig.link("MONITOR.FLNK", "SIGNAL")
    keys = {"outcomes": {"y": "MONITOR"}, "measured": {"x": "MONITOR"}, "time": "TIME", "traces": {"ip": "SIGNAL"}}
    adapter = connect(PLAIN, settle=BRIEF, **keys)
    assert adapter.run(trial_at(3)).failed is None
    rig["Y.FLNK"] = ""
    result = adapter.run(trial_at(4))
    assert (result.outcomes, result.measured, result.traces) == ({}, {}, {})
    assert "may be left over" in result.failed


def test_a_recovered_shot_takes_no_critical_value_from_before_its_tag(rig, connect):
    adapter = connect(LOSS, outcomes={"y": "Y", "loss": "GOOD"}, settle=BRIEF, **TAGS)
    adapter.run(trial_at(3))
    assert adapter.recover(trial_at(3)).outcomes == {"y": 6}
    rig["GOOD"] = 2
    assert adapter.recover(trial_at(3)).outcomes == {"y": 6, "loss": 2}


@pytest.mark.parametrize(("axis", "signal"), [("OTHER", "TIME"), ("TIME", "OTHER")])
def test_a_trace_and_its_times_are_cut_to_the_shorter(connect, axis, signal):
    trace = connect(PLAIN, time=axis, traces={"ip": signal}, settle=BRIEF).run(trial_at(3)).traces["ip"]
    samples = {"TIME": [0, 1, 2], "OTHER": [3, 4, 5]}
    assert (list(trace.time), list(trace.values)) == (samples[axis], samples[signal])

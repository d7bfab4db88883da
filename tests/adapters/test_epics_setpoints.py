"""What the setpoints of a real softIoc go through on the way to a setting. PEAK is the worst that the IOC saw."""

import pytest

from adapters.protocols import Interlocked, NotFired
from controlbo import ControlboError
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Trial
from tests.adapters.test_epics import BRIEF, HASTY, Y
from tests.adapters.test_epics_results import PLAIN, trial_at

BOTH = {"a": {"write": "A"}, "b": {"write": "B"}}
SUM = 'limits = ["a + b <= 10"]'


def pair(limits="", outcomes="", keys=""):
    ranges = "\n".join(f"{name} = {{ low = 0, high = 10{keys} }}" for name in "ab")
    return f"{limits}\n[parameters]\n{ranges}\n[outcomes]\n{Y}\n{outcomes}"


def start(rig, a, b, watch="A+B"):
    rig["WATCH.CALC"], rig["A"], rig["B"] = watch, a, b
    rig["PEAK"] = -100


def shot(a, b, **context):
    return Trial(1, {"a": a, "b": b}, context, ["y"], {})


@pytest.mark.parametrize(
    ("problem", "watch", "most", "origin", "target"),
    [
        (pair(SUM), "A+B", 10, (1, 9), (9, 1)),
        (pair('limits = ["a + b == 10"]'), "A+B", 10, (1, 9), (9, 1)),
        (pair('limits = ["-0.5 <= a - b <= 0.5"]'), "ABS(A-B)", 0.5, (1, 1), (9, 8.6)),
        (pair('limits = ["-1 <= a - b <= 1"]', keys=", step = 1"), "ABS(A-B)+ABS(A-NINT(A))*99", 1, (1, 1), (8, 8)),
        (pair(outcomes='power = { formula = "a * b", at_most = 10 }'), "A*B", 10, (1, 9), (9, 1)),
        (pair('limits = ["(a - 5) * (b - 5) == 0"]'), "ABS((A-5)*(B-5))", 0, (5, 9), (1, 5)),
        (pair('limits = ["a <= 2 or b <= 2"]'), "MIN(A,B)", 2, (1, 9), (9, 1)),
    ],
    ids=["order", "equality", "band", "whole steps", "formula", "product", "or"],
)
def test_limits_hold_between_the_writes_of_shots_and_moves(rig, connect, problem, watch, most, origin, target):
    start(rig, *origin, watch)
    adapter = connect(problem, setpoints=BOTH)
    assert adapter.run(shot(*target)).failed is None
    assert (rig["A"], rig["B"]) == target
    adapter.apply(shot(*origin).parameters)
    assert (rig["A"], rig["B"], rig["STARTED"]) == (*origin, 1)
    assert rig["PEAK"] <= most + 1e-9


def test_no_branch_of_a_broken_rule_gets_worse(rig, connect):
    start(rig, 3, 9, "A*(B>2)")
    connect(pair('limits = ["a <= 2 or count(b > 2) == 0"]'), setpoints=BOTH).apply({"a": 9, "b": 1})
    assert (rig["A"], rig["PEAK"] <= 3) == (9, True)


def test_an_absent_parameter_is_not_written(rig, connect):
    start(rig, 1, 9)
    adapter = connect(pair().replace("b = { low = 0", 'b = { when = "a > 5", low = 0'), setpoints=BOTH)
    assert adapter.run(Trial(1, {"a": 2}, {}, ["y"], {})).failed is None
    assert (rig["A"], rig["B"]) == (2, 9)


def test_a_formula_with_a_context_holds_in_a_move(rig, connect):
    start(rig, 1, 9)
    known = 'total = { formula = "c * (a + b)", at_most = 10 }\n[context]\nc = { low = 0, high = 2 }'
    connect(pair(outcomes=known), setpoints=BOTH, context={"c": "GOOD"}).apply({"a": 9, "b": 1})
    assert (rig["A"], rig["PEAK"]) == (9, 10)


def test_a_waveform_waits_for_the_setpoint_that_makes_room(rig, connect):
    problem = pair(SUM) + '\n[waveforms]\nheat = [[0, "a"], [1, "a"]]'
    adapter = connect(problem, setpoints={"b": {"write": "B"}}, waveforms={"heat": {"write": "HEAT", "step": 1}})
    adapter.apply({"a": 1, "b": 9})
    rig.link("WATCH.INPA", "HEAT")
    rig.link("HEAT.FLNK", "WATCH")
    for a, b in ((9, 1), (1, 9)):
        adapter.apply({"a": a, "b": b})
        assert (rig["HEAT"], rig["B"], rig["PEAK"]) == (a, b, 10)


def test_nothing_is_written_where_no_order_keeps_the_limits(rig, connect):
    start(rig, 1, 1)
    answer = connect(pair('limits = ["a <= b", "b <= a"]'), setpoints=BOTH).run(shot(2, 2))
    assert isinstance(answer, NotFired)
    assert "no order of writes takes a from 1 to 2" in answer.reason
    assert (rig["A"], rig["B"]) == (1, 1)


def test_a_ramp_ends_before_the_next_write_and_before_the_trigger(rig, connect):
    start(rig, 1, 9)
    rig.link("Y.INPA", "A.OVAL")
    for record, rate in (("A", 4), ("B", 2)):
        rig[f"{record}.OROC"], rig[f"{record}.SCAN"] = rate, ".1 second"
    assert connect(pair(SUM), setpoints=BOTH).run(shot(9, 1)).outcomes == {"y": 18}
    assert rig["PEAK"] <= 10


def test_a_ramp_that_does_not_end_fires_nothing_and_is_taken_back(rig, connect, patient):
    rig["X"], rig["X.OROC"] = 2, 1
    answer = connect(PLAIN, settle=BRIEF).run(trial_at(7))
    assert isinstance(answer, NotFired)
    assert "still ramps to 7.0: its OVAL reads back 3.0. The setting was put back" in answer.reason
    assert (rig["X"], rig["X.OVAL"], rig["STARTED"]) == (2, 2, 0)


def test_a_refused_write_undoes_those_before_it(rig, connect):
    start(rig, 1, 9)
    rig["RELAY.CALC"] = "1"  # once B moves, A takes no writes
    rig.link("RELAY.OUT", "A.DISP")
    rig.link("PEAK.FLNK", "RELAY")
    adapter = connect(pair(SUM), setpoints={"b": {"write": "B"}, "a": {"write": "A"}})
    with pytest.raises(ControlboError, match=r"A refused 9.*The setting was put back"):
        adapter.apply({"b": 1, "a": 9})
    assert (rig["A"], rig["B"], rig["PEAK"]) == (1, 9, 10)


def test_a_slow_write_is_undone_and_is_not_followed_by_another(rig, connect):
    start(rig, 1, 9)
    rig.link("SLOW.FLNK", "WATCH")
    rig.link("A.OUT", "SLOW.A PP")
    adapter = connect(pair(SUM), setpoints=BOTH, settle=HASTY)
    assert "no answer within 1.5 s). The setting was put back" in adapter.run(shot(9, 1)).reason
    assert "has not yet completed an earlier write" in adapter.run(shot(9, 1)).reason
    assert (rig["A"], rig["B"], rig["PEAK"], rig["STARTED"]) == (1, 9, 10, 0)


def test_no_room_is_taken_from_a_write_that_may_yet_take_effect(rig, connect):
    start(rig, 1, 9)
    rig["SLOW.ODLY"], rig["SLOW.A"], rig["SLOW.ODLY"] = 0, 1, 600
    adapter = connect(pair(SUM), setpoints=BOTH | {"a": {"write": "SLOW.A"}}, settle=HASTY)
    assert "NOT all put back: the write to SLOW.A may yet take effect" in adapter.run(shot(9, 1)).reason
    assert (rig["SLOW.A"], rig["B"]) == (1, 1)


@pytest.mark.parametrize(("record", "field", "limit"), [("B", "DRVH", 5), ("WHOLE", "DRVL", 7), ("WHOLE64", "DRVH", 5)])
def test_a_drive_limit_is_found_before_any_write(rig, connect, patient, record, field, limit):
    rig[f"{record}.DRVH"], rig[f"{record}.{field}"] = 10, limit
    before = rig[record]
    adapter = connect(pair(), setpoints=BOTH | {"b": {"write": record}}, settle=BRIEF)
    with pytest.raises(ControlboError, match=f"{record}, whose {field} is {limit}"):
        adapter.apply({"a": 3, "b": 6})
    assert (rig["A"], rig[record]) == (0, before)


def test_the_setting_is_what_the_records_put_out(rig, connect):
    declared = """
        [parameters]
        ramp = { low = 0, high = 9 }
        single = { low = 0, high = 1 }
        third = { choices = [0.3333333333333333, 1] }
        gain = { choices = [1, 2, 4] }
        by_readback = { low = 0, high = 9 }
        unwritten = { low = 0, high = 9 }
        shape = { low = 0, high = 9 }
        [outcomes]
        y = { goal = "maximize" }
        [waveforms]
        heat = [[0, "shape"], [1, 0]]
    """
    rig["X.OROC"], rig["X"], rig["HEAT"], rig["OTHER.INP"] = 1, 8, 0.1, ""
    rig["OTHER"], rig["GAIN"] = 1 / 3, "4"
    records = {"ramp": "X", "single": "HEAT", "third": "OTHER", "gain": "GAIN", "unwritten": "A"}
    setpoints = {name: {"write": record} for name, record in records.items()}
    setpoints["by_readback"] = {"write": "B", "readback": "GOOD"}
    waveforms = {"heat": {"write": "HEAT_TIMES", "step": 1}}
    adapter = connect(declared, setpoints=setpoints, waveforms=waveforms, outcomes={"y": "UNREACHABLE"})
    assert adapter.setting() == {"ramp": 1, "single": 0.1, "third": 1 / 3, "gain": 4, "by_readback": 1}


def test_max_change_counts_from_the_start_only_until_the_first_shot_if_a_setpoint_is_undefined(connect):
    fired = Trial(1, {"a": 1, "b": 1}, {}, ["y"], {}, state="completed")
    with_start = pair(keys=", max_change = 1, start = 1")
    assert connect(with_start, setpoints=BOTH).setting() == {}
    for problem, trials in ((with_start, [fired]), (pair(keys=", max_change = 1"), [])):
        with pytest.raises(ControlboError, match=r"A was never processed.*max_change of a has nothing to count from"):
            connect(problem, trials, setpoints=BOTH).setting()


def test_the_file_must_say_whether_the_way_back_needs_the_permit(rig, connect, patient):
    adapter = connect(PLAIN)
    assert isinstance(adapter, Interlocked)
    with pytest.raises(InputError, match='way_back = "without_permit"'):
        adapter.require_way_back()
    connect(PLAIN, permit=None).require_way_back()
    rig["X"], rig["PLC"], rig["PERMIT.PROC"] = 7, 0, 1
    waiting, going = (connect(PLAIN, way_back=way, settle=BRIEF) for way in ("with_permit", "without_permit"))
    waiting.require_way_back()
    going.require_way_back()
    for move in (waiting.go_back, going.apply):
        with pytest.raises(ControlboError, match="PERMIT is off"):
            move({"x": 3})
    assert rig["X"] == 7
    going.go_back({"x": 3})
    assert (rig["X"], rig["STARTED"]) == (3, 0)


def test_a_way_back_that_breaks_off_does_not_return_to_the_violation(rig, connect, patient):
    rig["X"] = 7
    adapter = connect(PLAIN, setpoints={"x": {"write": "X", "readback": "GOOD"}}, way_back="with_permit", settle=BRIEF)
    with pytest.raises(ControlboError, match="reads back 1"):
        adapter.go_back({"x": 3})
    assert rig["X"] == 3

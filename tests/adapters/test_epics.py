"""The epics adapter against a real softIoc, which serves rig.template. STARTED counts the shots that it fired."""

import json
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from controlbo import ControlboError
from tests.adapters.iocs import wait_until
from tests.kit import CONTEXT, RANDOM

X = "x = { low = 1, high = 9 }"
Y = 'y = { goal = "maximize" }'
HASTY = 1.5  # s, where a test has to sit out `settle` or `timeout`
BRIEF = 0.1  # s, for the same where the fixture `patient` keeps the connections out of it
LONG_TEXT = "a text that is longer than the thirty-nine bytes of a string, in °C"


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value)


def campaign_on(lab, rig, x=X, y=Y, more="", write="X", readback=None, **keys):
    """A campaign with the parameter x and the outcome y. `keys` go into its [adapter] table."""
    adapter = {"kind": "epics", "prefix": rig.prefix, "permit": "PERMIT", "trigger": "FIRE", "counter": "SHOTS"}
    adapter |= {"setpoints": {"x": {"write": write} | ({"readback": readback} if readback else {})}}
    adapter |= {"outcomes": {"y": "Y"}, "settle": 10, "timeout": 10} | keys
    table = "\n".join(f"{key} = {toml(value)}" for key, value in adapter.items())
    return lab.open(f"[parameters]\n{x}\n[outcomes]\n{y}\n{more}\n{RANDOM}[adapter]\n{table}\n")


def choices(values, name="x"):
    return f"{name} = {{ choices = {json.dumps(values)} }}"


def fire(campaign, x=None):
    """One attempt at a shot, at `x` if that is given."""
    return campaign.run(1, confirm=None if x is None else lambda trial: {"x": x})[-1]


def assert_not_fired(trial, rig, saying):
    assert (trial.state, rig["STARTED"]) == ("failed", 0)
    assert trial.reason.startswith("not fired")
    assert saying in trial.reason


def states(campaign):
    return list(campaign.history()["state"])


def test_the_ioc_is_on_loopback_only(rig, shared_ioc):
    assert rig["PERMIT"] == 1
    process = psutil.Process(shared_ioc[0].process.pid)
    assert {socket.laddr.ip for socket in process.net_connections() if socket.laddr} == {"127.0.0.1"}
    assert process.children() == []


def test_mistakes_are_found_before_any_trial(lab, rig):
    campaign = campaign_on(lab, rig, write="MISSPELT", settle=0.2)
    with pytest.raises(ControlboError, match=f"could not connect to {rig.prefix}"):
        campaign.run(1)
    assert states(campaign) == []
    lab.edit('x = { write = "MISSPELT" }', "")
    lab.refuses("run", "--shots", 1, saying="setpoints needs a process variable for x")


# Before the trigger


def test_a_permit_whose_link_is_down_stops_the_shot_and_then_the_run(lab, rig, patient):
    def cut_link(trial):
        rig.invalidate("PLC")
        rig["PERMIT.PROC"] = 1
        return trial.parameters

    campaign = campaign_on(lab, rig, settle=BRIEF)
    assert_not_fired(campaign.run(1, confirm=cut_link)[0], rig, "PERMIT is INVALID (its alarm status is LINK)")
    with pytest.raises(ControlboError, match=r"PERMIT is INVALID.*nothing was fired"):
        campaign.run(1)
    assert (states(campaign), rig["PERMIT"], rig["X"], rig["STARTED"]) == (["failed"], 1, 0, 0)


def test_a_permit_that_was_never_processed_is_no_permit(lab, rig, patient):
    with pytest.raises(ControlboError, match="PRESET was never processed"):
        campaign_on(lab, rig, permit="PRESET", settle=BRIEF).run(1)
    assert rig["STARTED"] == 0


def test_a_disabled_permit_is_no_permit_and_a_mere_alarm_is_no_obstacle(lab, rig):
    def disable(trial):
        rig["PERMIT.DISA"] = rig["PERMIT.PROC"] = 1
        return trial.parameters

    campaign = campaign_on(lab, rig)
    assert_not_fired(campaign.run(1, confirm=disable)[0], rig, "PERMIT is disabled")
    rig["PERMIT.DISA"], rig["PERMIT.OSV"] = 0, "MAJOR"
    assert (rig["PERMIT.SEVR"], fire(campaign).state) == (2, "completed")


def test_a_permit_that_drops_as_the_setpoint_moves_stops_the_shot(lab, rig):
    assert_not_fired(
        fire(campaign_on(lab, rig, x=choices([0, 2]), write="GOOD", permit="GOOD"), 0), rig, "the permit GOOD dropped"
    )


@pytest.mark.parametrize(
    "keys", [{"trigger": "LOCKED"}, {"write": "LOCKED"}, {"tag": "LOCKED", "finished_tag": "FINISHED_TAG"}]
)
def test_write_access_is_checked_before_anything_is_written(lab, rig, keys):
    assert_not_fired(fire(campaign_on(lab, rig, **keys)), rig, f"no write access to {rig.prefix}LOCKED")
    assert rig["X"] == 0


@pytest.mark.parametrize(("record", "saying"), [("FIRE", "DISP"), ("X", "X refused")])
def test_a_record_that_takes_no_writes_fires_nothing(lab, rig, record, saying):
    rig[f"{record}.DISP"] = 1
    campaign = campaign_on(lab, rig)
    assert_not_fired(fire(campaign), rig, saying)
    rig[f"{record}.DISP"] = 0
    assert fire(campaign).state == "completed"


def test_a_slow_setpoint_fires_nothing(lab, rig):
    assert_not_fired(fire(campaign_on(lab, rig, write="SLOW.A", settle=HASTY)), rig, "SLOW.A (no answer within")


def test_a_value_past_a_drive_limit_is_not_written_unless_it_is_within_tolerance(lab, rig):
    rig["X.DRVH"], rig["X"] = 5, 2
    campaign = campaign_on(lab, rig, readback="X_RBV")
    assert_not_fired(fire(campaign, 7), rig, "X, whose DRVH is 5")
    assert rig["X"] == 2
    assert fire(campaign, 5.005).measured == {"x": 5}
    assert fire(campaign, 4.005).measured == {}


@pytest.mark.parametrize("readback", ["STALE", "PRESET"])
def test_a_readback_that_agrees_but_means_nothing_fires_nothing(lab, rig, patient, readback):
    rig.invalidate("STALE")
    assert_not_fired(fire(campaign_on(lab, rig, readback=readback, settle=BRIEF), 1), rig, readback)


def test_a_setpoint_may_be_a_field_of_a_record_that_was_never_processed(lab, rig):
    assert (fire(campaign_on(lab, rig, write="NEVER.HOPR"), 3).state, rig["NEVER.HOPR"]) == ("completed", 3)


def test_a_neighbouring_choice_does_not_pass_for_a_readback(lab, rig, patient):
    campaign = campaign_on(lab, rig, x=choices([1, 2, 10_000]), readback="GOOD", settle=BRIEF)
    assert_not_fired(fire(campaign, 2), rig, "reads back 1")


def test_an_invalid_counter_fires_nothing(lab, rig):
    rig["SHOTS"] = 5
    rig.invalidate("SHOTS")
    assert_not_fired(fire(campaign_on(lab, rig)), rig, "SHOTS is INVALID")


def test_a_tag_that_is_cut_short_fires_nothing(lab, rig):
    rig["TAG.DRVH"] = 255
    assert_not_fired(fire(campaign_on(lab, rig, tag="TAG", finished_tag="FINISHED_TAG")), rig, "TAG does not hold")
    assert rig["X"] == 0


@pytest.mark.parametrize(
    ("source", "saying"), [("STALE", "is INVALID"), ("NEVER", "was never processed"), ("PRESET", "was never processed")]
)
def test_without_its_context_there_is_no_trial(lab, rig, source, saying):
    rig.invalidate("STALE")
    campaign = campaign_on(lab, rig, more=CONTEXT, context={"c": source})
    with pytest.raises(ControlboError, match=f"{source} {saying}"):
        campaign.run(1)
    assert (states(campaign), rig["STARTED"]) == ([], 0)


def test_an_ioc_that_dies_before_the_trigger_has_fired_nothing(lab, own_ioc):
    server, rig = own_ioc
    campaign = campaign_on(lab, rig, settle=HASTY)
    [trial] = campaign.run(1, confirm=lambda trial: server.kill() or trial.parameters)
    assert trial.reason.startswith("not fired: could not")


# Types


@pytest.mark.parametrize(
    ("record", "values", "value", "state"),
    [
        ("GAIN", [1, 2, 4], 4, 2),
        ("GAIN", [0.5, "1", "16"], "16", 4),
        ("GAS", ["H", "D"], "D", 1),
        ("GAS", [0, 1, 2], 2, 2),
        ("SWITCH", [False, True], True, 1),
        ("TRUTH", [False, True], False, 1),
    ],
)
def test_a_choice_sets_the_state_that_it_names(lab, rig, record, values, value, state):
    readback = "GAIN_RBV" if record == "GAIN" else None
    trial = fire(campaign_on(lab, rig, x=choices(values), write=record, readback=readback), value)
    assert (trial.state, trial.parameters, rig[record]) == ("completed", {"x": value}, state)


def test_a_range_sets_the_state_with_that_label_or_none(lab, rig):
    campaign = campaign_on(lab, rig, x="x = { low = 1, high = 4, step = 1 }", write="GAIN")
    assert_not_fired(fire(campaign, 3), rig, "no state for 3")
    assert (fire(campaign, 4).state, rig["GAIN"]) == ("completed", 2)


@pytest.mark.parametrize(
    ("record", "values", "value", "saying"),
    [
        ("GAIN", [0, 1, 2], 2, "ambiguous"),
        ("RANGE", [1, 2], 2, "ambiguous"),
        ("INVERTED", [False, True], True, "ambiguous"),
        ("TWINS", ["H", "D"], "D", "several states"),
        ("GAS", ["H", "2"], "2", "no state"),
        ("GAS", [0, 7], 7, "no state"),
        ("X", ["H", "D"], "D", "takes numbers"),
        ("WHOLE", [1, 2.5], 2.5, "takes whole numbers"),
        ("WHOLE", [1, 3e9], 3e9, "to 2147483647"),
    ],
)
def test_a_value_that_the_record_would_mistake_is_not_written(lab, rig, record, values, value, saying):
    assert_not_fired(fire(campaign_on(lab, rig, x=choices(values), write=record), value), rig, saying)
    assert rig[record] == 0


def test_numeric_labels_are_read_as_their_numbers(lab, rig, patient):
    rig["GAIN"], rig["GAS"], rig["SWITCH"], rig["CHARS"] = "4", "D", "On", b"H"
    declared = [choices([1, 2, 4], "gain"), "span = { low = 0, high = 20 }", choices([False, True], "on")]
    declared += [choices(["H", "D"], "gas"), choices(["H", "D"], "word")]
    context = {"gain": "GAIN", "span": "GAIN", "on": "SWITCH", "gas": "GAS", "word": "CHARS"}
    keys = {"context": context, "outcomes": {"y": "GAIN"}, "measured": {"x": "GAIN"}, "settle": BRIEF}
    trial = fire(campaign_on(lab, rig, more="\n".join(["[context]", *declared]), **keys))
    assert trial.context == {"gain": 4, "span": 4, "on": True, "gas": "D", "word": "H"}
    assert (trial.outcomes, trial.measured) == ({"y": 4}, {"x": 4})


@pytest.mark.parametrize(("record", "held"), [("WHOLE", 3), ("WHOLE64", 2)])
def test_the_integer_that_was_fired_is_recorded(lab, rig, record, held):
    trial = fire(campaign_on(lab, rig, x="x = { low = 0, high = 10000 }", write=record), 2.9)
    assert (trial.state, trial.measured, rig[record]) == ("completed", {"x": held}, held)


@pytest.mark.parametrize(("record", "field"), [("CHARS", "CHARS"), ("LONG_STRING", "LONG_STRING.VAL$")])
def test_text_is_written_whole_or_not_at_all(lab, rig, record, field):
    campaign = campaign_on(lab, rig, x=choices([LONG_TEXT, "D", 2 * LONG_TEXT]), write=record)
    assert_not_fired(fire(campaign, 2 * LONG_TEXT), rig, "holds 99 bytes")
    for text in (LONG_TEXT, "D"):
        assert (fire(campaign, text).state, rig.text(field)) == ("completed", text)


def test_a_string_takes_short_texts_and_numbers(lab, rig):
    campaign = campaign_on(lab, rig, x=choices([LONG_TEXT, "D", 1.25e-7]), write="STRING")
    assert_not_fired(fire(campaign, LONG_TEXT), rig, "holds 39 bytes")
    for value in ("D", 1.25e-7):
        assert (fire(campaign, value).state, rig["STRING"]) == ("completed", str(value).encode())


# The result


@pytest.mark.parametrize(
    ("record", "field", "message", "clear"),
    [
        ("CHARS", "CHARS", LONG_TEXT.encode(), b""),
        ("MESSAGE", "MESSAGE.VAL$", LONG_TEXT.encode(), b""),
        ("STRING", "STRING", "arc", "0"),
        ("FLAG", "FLAG", "Tripped", "Fine"),
        ("WHOLE", "WHOLE", 7, 0),
    ],
    ids=["char waveform", "lsi", "string", "enum", "integer"],
)
def test_an_empty_fault_is_no_fault(lab, rig, patient, record, field, message, clear):
    campaign = campaign_on(lab, rig, fault=record, settle=BRIEF)
    assert fire(campaign).state == "completed"
    rig[field] = message
    assert fire(campaign).reason == f"{record} is {LONG_TEXT if isinstance(message, bytes) else message}"
    rig[field] = clear
    assert fire(campaign).state == "completed"


def test_an_invalid_fault_fails_the_shot_and_keeps_its_values(lab, rig):
    rig.invalidate("FLAG")
    trial = fire(campaign_on(lab, rig, fault="FLAG"), 3)
    assert (trial.state, trial.outcomes) == ("failed", {"y": 6})
    assert "FLAG is INVALID" in trial.reason


@pytest.mark.parametrize(
    ("source", "saying"), [("STALE", "is INVALID"), ("NEVER", "was never processed"), ("PRESET", "was never processed")]
)
def test_a_goal_that_means_nothing_fails_the_shot_with_the_reason(lab, rig, patient, source, saying):
    rig.invalidate("STALE")
    campaign = campaign_on(lab, rig, outcomes={"y": source, "z": "Y"}, settle=BRIEF)
    with pytest.warns(match=f"without the outcome y: .*{source} {saying}"):
        trial = fire(campaign, 3)
    assert (trial.state, trial.outcomes) == ("failed", {"z": 6})
    assert trial.reason.startswith(f"the outcome y is missing: {rig.prefix}{source} {saying}")


@pytest.mark.parametrize("source", ["STALE", "NEVER"])
def test_the_rest_of_a_result_outlives_its_invalid_parts(lab, rig, patient, source):
    rig.invalidate("STALE")
    rig.invalidate("SIGNAL")
    rig.invalidate("FLAG")
    keys = {"outcomes": {"y": "Y", "z": source}, "measured": {"x": source}, "time": "TIME", "settle": BRIEF}
    keys |= {"at_least": {"y": "FLAG" if source == "STALE" else source}, "traces": {"bad": "SIGNAL", "good": "OTHER"}}
    campaign = campaign_on(lab, rig, y=Y + "\nz = { at_most = 5 }", **keys)
    with pytest.warns() as caught:
        trial = fire(campaign, 3)
    assert (trial.state, trial.outcomes, trial.measured, trial.at_least) == ("completed", {"y": 6}, {}, ["y"])
    traces = campaign.shot(trial.id, campaign.name).traces
    assert {name: list(trace.values) for name, trace in traces.items()} == {"good": [3, 4, 5]}
    said = "\n".join(str(warning.message) for warning in caught)
    for words in ("outcome z: ", "measured x: ", "trace bad: ", "y was kept as a lower bound", "SIGNAL is INVALID"):
        assert words in said


def test_an_event_is_not_timed_on_an_invalid_clock(lab, rig, patient):
    y = 'y = { goal = "maximize", event = { signal = "mode", above = 1 } }'
    campaign = campaign_on(lab, rig, y=y, outcomes={}, time="TIME", traces={"mode": "SIGNAL"}, settle=BRIEF)
    assert fire(campaign).state == "completed"
    rig.invalidate("TIME")
    with pytest.warns(match="TIME is INVALID"):
        assert fire(campaign).reason.startswith(f"the trace mode is missing: {rig.prefix}TIME is INVALID")


def test_a_lower_bound_is_marked_only_while_its_flag_is_raised(lab, rig, patient):
    campaign = campaign_on(lab, rig, at_least={"y": "STRING"}, settle=BRIEF)
    for flag, marked in (("0", []), ("1", ["y"])):
        rig["STRING"] = flag
        assert fire(campaign).at_least == marked


# Triggers and counters


@pytest.mark.parametrize(
    ("fires", "keys"),
    [
        ("Transition To Non-zero", {"trigger_on": "edge"}),
        ("When Non-zero", {"trigger_on": "write"}),
        ("Every Time", {"trigger_on": "write"}),
        ("Every Time", {"trigger": "GATE.PROC"}),
    ],
    ids=["edge", "each 1", "any write", "PROC"],
)
def test_a_trigger_that_stays_at_1_fires_once_per_trial(lab, rig, fires, keys):
    rig["FIRE.HIGH"], rig["GATE.OOPT"] = 0, fires
    trials = campaign_on(lab, rig, **keys).run(3)
    assert [trial.outcomes for trial in trials] == [{"y": 2 * trial.parameters["x"]} for trial in trials]
    assert (len(trials), rig["STARTED"]) == (3, 3)


def test_an_edge_trigger_that_resets_itself_late_is_waited_for(lab, rig):
    rig["FIRE.HIGH"], rig["GATE.OOPT"] = 0.5, "Transition To Non-zero"
    assert [trial.state for trial in campaign_on(lab, rig).run(2)] == ["completed"] * 2
    assert rig["STARTED"] == 2


@pytest.mark.parametrize("fires", ["Transition To Non-zero", "Every Time"])
def test_nothing_is_sent_to_a_trigger_that_stays_at_1_without_trigger_on(lab, rig, patient, fires):
    rig["FIRE.HIGH"], rig["GATE.OOPT"] = 0, fires
    campaign = campaign_on(lab, rig, settle=BRIEF)
    fire(campaign, 3)
    with pytest.raises(ControlboError, match=r"FIRE stays at 1 .*trigger_on.*nothing was fired"):
        fire(campaign, 4)
    assert (rig["FIRE"], rig["X"], rig["STARTED"], states(campaign)[-1]) == (1, 3, 1, "completed")


@pytest.mark.parametrize(
    ("counter", "last", "first"),
    [
        ("CHAR", 2**7 - 1, -(2**7)),
        ("UCHAR", 2**8 - 1, 0),
        ("INT16", 2**15 - 1, -(2**15)),
        ("INT16", 2**15 - 1, 0),
        ("UINT16", 2**16 - 1, 0),
        ("INT32", 2**31 - 1, -(2**31)),
        ("UINT32", 2**32 - 1, 0),
    ],
)
def test_a_counter_may_wrap(lab, rig, counter, last, first):
    rig["SHOTS.A"], rig["SHOTS.B"] = last, first
    rig["SHOTS"], rig["CHAR.PROC"] = last, 1
    assert (fire(campaign_on(lab, rig, counter=counter)).state, rig["SHOTS"]) == ("completed", first)


@pytest.mark.parametrize(("before", "after"), [(5, 7), (300, 0), (2**16 - 1, 1)])
def test_any_other_jump_of_the_counter_is_unknown(lab, rig, before, after):
    rig["SHOTS.A"], rig["SHOTS.B"], rig["SHOTS"] = before, after, before
    with pytest.raises(ControlboError, match=f"someone else fired: SHOTS went from {before} to {after}"):
        campaign_on(lab, rig).run(1)


def test_a_counter_that_turns_invalid_does_not_end_the_shot(lab, rig):
    rig["SHOTS.HIHI"], rig["SHOTS.HHSV"], rig["SHOTS"] = 10, "INVALID", 9
    with pytest.raises(ControlboError, match=r"unknown: SHOTS did not rise.*SHOTS is INVALID"):
        campaign_on(lab, rig, timeout=0.2).run(1)


def test_an_invalid_finished_tag_vouches_for_nothing(lab, rig):
    rig["FINISHED_TAG.HHSV"], rig["FINISHED_TAG.HIHI"] = "INVALID", 1
    campaign = campaign_on(lab, rig, tag="TAG", finished_tag="FINISHED_TAG")
    for shots in (1, 0):
        with pytest.raises(ControlboError, match=r"unknown.*FINISHED_TAG is INVALID"):
            campaign.run(shots)
    rig["FINISHED_TAG.HHSV"] = "NO_ALARM"
    assert (campaign.run(0)[0].state, rig["STARTED"]) == ("completed", 1)


def test_a_timeout_is_unknown_and_the_result_is_fetched_later(lab, rig):
    rig["DONE.DISA"] = 1
    campaign = campaign_on(lab, rig, tag="TAG", finished_tag="FINISHED_TAG", timeout=0.1)
    with pytest.raises(ControlboError, match=r"unknown.*timeout"):
        campaign.run(1)
    assert states(campaign) == ["running"]
    rig["DONE.DISA"], rig["DONE.PROC"] = 0, 1
    [trial] = campaign.run(0)
    assert (trial.state, trial.outcomes, rig["STARTED"]) == ("completed", {"y": rig["Y"]}, 1)


def test_the_result_of_the_shot_before_is_not_fetched_for_one_that_timed_out(lab, rig):
    tags = {"tag": "TAG", "finished_tag": "FINISHED_TAG"}
    fire(campaign_on(lab, rig, **tags))
    rig["DONE.DISA"] = 1
    campaign = campaign_on(lab, rig, **tags, settle=HASTY, timeout=0.1)
    for shots in (1, 0):
        with pytest.raises(ControlboError, match="trial 2 is unknown"):
            campaign.run(shots)
    assert (states(campaign), rig["STARTED"]) == (["completed", "running"], 2)


def test_an_ioc_that_restarts_in_mid_shot_leaves_it_unknown_even_where_the_counter_would_wrap(lab, own_ioc):
    server, rig = own_ioc
    rig["SHOT.ODLY"], rig["SHOTS"] = 600, 255
    campaign = campaign_on(lab, rig, outcomes={"y": "GOOD"}, settle=60, timeout=60)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(campaign.run, 2)
        wait_until(lambda: rig["STARTED"] == 1)
        server.kill()
        server.start()
        rig["SHOTS.CALC"] = "0"
        with pytest.raises(ControlboError, match=r"trial 1 is unknown: the IOC restarted.*from 255 to 0"):
            run.result()
    with pytest.raises(ControlboError, match=r"trial 1 is unknown.*`fail`"):
        campaign.run(1)
    assert (states(campaign), rig["STARTED"]) == (["running"], 0)

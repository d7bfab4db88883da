"""A measured violation counts, whichever way it came in and whatever is said of its shot later."""

import math

import pandas as pd
import pytest

from controlbo import InputError
from tests.kit import SIMPLE, edited

pytestmark = pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")

LOSS = edited(SIMPLE, "high = 10", "high = 10, start = 2") + "loss = { at_most = 1, critical = true }\n"
TRACED = edited(LOSS, "critical = true", 'critical = true, mean = { signal = "blm" }')
WATTS = edited(LOSS, "at_most = 1", 'at_most = 1, unit = "W"')
MAPPED = LOSS + '[recorded]\ncolumns = { loss = "BLM" }\n'
REPLY = {}


def reply(trial):
    return REPLY


def run_once(lab, text, **given):
    REPLY.clear()
    REPLY.update(given)
    campaign = lab.open(f'way_back = false\n{text}[adapter]\nkind = "python"\ntarget = "{__name__}:reply"')
    lab.cli("run", "--shots", 1)
    return campaign


def violations(campaign):
    return campaign.history()["shot.violation"].tolist()


def sheet(**cells):
    return pd.DataFrame([{"trial": 1} | cells])


def test_what_the_traces_give_is_not_overwritten(lab):
    campaign = run_once(lab, TRACED, outcomes={"y": 1}, traces={"time": [0, 1], "blm": [3, 3]})
    with pytest.raises(InputError, match="loss"):
        campaign.tell(1, {"loss": 0.1})
    with pytest.raises(InputError, match="loss"):
        campaign.tell_many(sheet(y=1, loss=0.1))
    campaign.tell(1, {"loss": 3})
    assert violations(campaign) == [True]


def test_a_reply_may_use_the_headers_of_the_log(lab):
    campaign = run_once(lab, MAPPED, outcomes={"y": 1, "BLM": 3})
    assert (campaign.trial(1).state, violations(campaign)) == ("completed", [True])


def test_a_replys_traces_may_use_them_too(lab):
    text = TRACED + '[recorded]\ncolumns = { blm = "BLM:01" }\n'
    campaign = run_once(lab, text, outcomes={"y": 1}, traces={"time": [0, 1], "BLM:01": [3, 3]})
    assert (campaign.trial(1).state, violations(campaign)) == ("completed", [True])


@pytest.mark.parametrize("way", ["sheet", "file"])
def test_a_former_name_is_read_as_todays(lab, way):
    campaign = lab.open(MAPPED)
    campaign.ask()
    lab.file.write_text(MAPPED.replace("loss", "spill"))
    if way == "sheet":
        campaign.tell_many(sheet(y=1, loss=">3"))
    else:
        campaign.tell(1, file=lab.write("shot.csv", "y,loss\n1,>3\n"))
    assert (campaign.trial(1).outcomes["spill"], campaign.trial(1).at_least) == (3, ["spill"])


def test_agreeing_with_a_log_corrects_the_trial_for_good(lab):
    campaign = lab.open(LOSS)
    campaign.add({"x": 2, "y": 1, "loss": 0.3}, shot=41)
    campaign.import_files(pd.DataFrame([{"shot": 41, "x": 2, "y": 1, "loss": 3}]))
    campaign.amend(1, {"loss": 3}, reason="the log is right")
    lab.refuses("drop", "--dataset", "history", saying="`acknowledge` that first")
    campaign.acknowledge()
    campaign.drop("history")
    assert violations(campaign) == [True]


def test_a_logs_violation_stays_at_its_own_setting(lab):
    campaign = lab.open(LOSS)
    campaign.add({"x": 2, "y": 1.234}, shot=41, partial=True)
    campaign.import_files(pd.DataFrame([{"shot": 41, "x": 8, "y": 1.234, "loss": 3}]))
    assert campaign.history()[["x", "shot.violation"]].to_numpy().tolist() == [[8, True], [2, False]]


def test_a_percentage_needs_a_unit(lab):
    with pytest.raises(InputError, match=r"loss is 3%, which may be 3 or 0\.03"):
        lab.open(LOSS).add({"x": 2, "y": 1, "loss": "3%"})


def test_a_filler_is_not_safe(lab):
    campaign = lab.open(LOSS)
    assert "models take it as no value" in lab.cli("add", "x=4", "y=1", "loss=-999").err
    assert campaign.status()["not_back_from"] == 1


def test_fillers_in_a_trace_do_not_lower_its_mean(lab):
    campaign = run_once(lab, TRACED, outcomes={"y": 1}, traces={"time": range(5), "blm": [3, 3, -999, 3, 3]})
    assert campaign.history()["loss"].tolist() == [3]


@pytest.mark.parametrize("way", ["tell", "fail", "sheet", "file", "trace", "amend"])
def test_an_overload_is_a_violation(lab, way):
    campaign = lab.open(TRACED if way == "trace" else LOSS)
    campaign.ask()
    {
        "tell": lambda: campaign.tell(1, {"y": 1, "loss": math.inf}),
        "fail": lambda: campaign.fail(1, "trip", {"loss": "inf"}),
        "sheet": lambda: campaign.tell_many(sheet(y=1, loss="inf")),
        "file": lambda: campaign.tell(1, file=lab.write("shot.csv", "y,loss\n1,inf\n")),
        "trace": lambda: campaign.tell(1, {"y": 1}, file=lab.write("shot.csv", "time,blm\n0,0\n1,inf\n")),
        "amend": lambda: campaign.amend(campaign.tell(1, {"y": 1, "loss": 0}).id, {"loss": math.inf}, reason="log"),
    }[way]()
    assert violations(campaign) == [True]


def test_a_shot_with_readings_was_fired(lab):
    campaign = lab.open(LOSS)
    campaign.ask()
    for give in (
        lambda: campaign.fail(1, "not fired", {"loss": 3}),
        lambda: campaign.tell_many(sheet(y="not fired", loss=3)),
    ):
        with pytest.raises(InputError, match="was not fired has no loss"):
            give()
    campaign.fail(1, "not fired")
    with pytest.raises(InputError, match="`fail` it again"):
        campaign.amend(1, {"loss": 3}, reason="log")
    assert campaign.fail(1, "quench", {"loss": 3}).fired
    assert violations(campaign) == [True]


def test_the_loss_of_a_failed_shot_can_be_corrected(lab):
    campaign = lab.open(LOSS)
    campaign.fail(campaign.ask().id, "trip", {"loss": 0.3})
    campaign.amend(1, {"loss": 3}, reason="typo")
    assert (campaign.trial(1).state, violations(campaign)) == ("failed", [True])


def test_a_machine_that_says_otherwise_is_not_believed(lab):
    assert run_once(lab, LOSS, failed="not fired", outcomes={"loss": 3}).trial(1).fired


def test_a_failed_row_keeps_its_reading_even_if_that_comes_later(lab):
    campaign = lab.open(LOSS)
    campaign.ask()
    campaign.tell_many(sheet(y="failed"))
    campaign.tell_many(sheet(y="failed", loss=3))
    assert (campaign.trial(1).state, violations(campaign)) == ("failed", [True])


def test_a_formula_is_not_told_with_a_failure(lab):
    campaign = lab.open(edited(LOSS, "critical = true", 'critical = true, formula = "2 * raw"') + "raw = {}\n")
    with pytest.raises(InputError, match="computed by its formula"):
        campaign.fail(campaign.ask().id, "trip", {"loss": 0})


def test_one_bad_reading_among_several_counts(lab):
    dump = """
vocs: {variables: {x: [0, 10]}, objectives: {y: MAXIMIZE}, constraints: {loss: [LESS_THAN, 1]}}
data: {x: [2, 2, 4, 4], y: [1, 3, 1, 1], loss: [0.1, 1.5, 0.25, 0.75], xopt_runtime: [0.5, 0.5, 0.7, 0.7]}
"""
    campaign = lab.open(LOSS)
    campaign.import_files(lab.write("run.yaml", dump))
    assert campaign.history()[["y", "loss"]].to_numpy().tolist() == [[2, 1.5], [1, 0.5]]


def test_a_failed_trial_of_ax_keeps_its_loss(lab):
    campaign = lab.open(LOSS, "trial_index,arm_name,trial_status,x,y,loss\n0,0_0,FAILED,2,5,3\n1,1_0,COMPLETED,1,4,0\n")
    assert (violations(campaign), campaign.history()["y"].count()) == ([True, False], 1)


def in_milliwatts(lab, campaign):
    lab.edit('at_most = 1, unit = "W"', 'at_most = 1000, unit = "mW"')
    campaign.convert("loss", 1000)


@pytest.mark.parametrize("log", ["shot,x,y,loss\n1,2,1,3\n", "x,y,loss\n2,1,3\n"])
@pytest.mark.parametrize("options", [[], ["--replace"]])
def test_a_log_in_the_old_unit_does_not_undo_a_conversion(lab, log, options):
    in_milliwatts(lab, lab.open(WATTS, log))
    lab.write("shots.csv", log + log.splitlines()[1].replace("1", "2") + "\n")
    lab.refuses("import", "shots.csv", *options, saying="still in the old unit")


def test_a_conversion_does_not_undo_a_correction(lab):
    campaign = lab.open(WATTS)
    campaign.amend(campaign.add({"x": 2, "y": 1, "loss": 3}, shot=41).id, {"loss": 0.3}, reason="typo")
    campaign.import_files(pd.DataFrame([{"shot": 41, "x": 2, "y": 1, "loss": 3}]))
    in_milliwatts(lab, campaign)
    assert campaign.history()["loss"].tolist() == [300]


def test_an_acknowledgement_is_of_the_readings_of_its_day(lab):
    campaign = lab.open(WATTS)
    campaign.add({"x": 4, "y": 1, "loss": 3})
    campaign.acknowledge()
    in_milliwatts(lab, campaign)
    campaign.amend(1, {"y": 2}, reason="typo")
    assert campaign.status()["unacknowledged"] == []
    campaign.amend(1, {"loss": 9000}, reason="typo")
    assert campaign.status()["unacknowledged"] == [1]


def test_a_run_waits_for_a_trial_that_a_log_shows_fired(lab):
    campaign = run_once(lab, LOSS, outcomes={"y": 1, "loss": 0})
    while (waiting := campaign.ask()).parameters["x"] == 2:
        campaign.tell(waiting.id, {"y": 1, "loss": 0})
    campaign.import_files(pd.DataFrame([{"shot": 41, "y": 1, "loss": 3} | waiting.parameters]))
    fired = campaign.status()["trials"]["completed"]
    assert "was fired as shot 41" in lab.cli("run", "--shots", 1).err
    assert campaign.status()["trials"]["completed"] == fired


def test_a_signal_may_state_its_unit_and_is_held_to_it(lab):
    campaign = lab.open(edited(TRACED, "at_most = 1", 'at_most = 1, unit = "W"'))
    campaign.ask()
    lab.refuses("tell", 1, "y=1", "--file", lab.write("a.csv", "time,blm (kW)\n0,0.5\n1,0.7\n"), saying="blm")
    campaign.tell(1, {"y": 1}, file=lab.write("a.csv", "time,blm (W)\n0,2\n1,4\n"))
    assert violations(campaign) == [True]


class Stage:
    visited = []

    def run(self, trial):
        raise AssertionError("nothing is fired")

    def apply(self, parameters):
        self.visited.append(tuple(parameters.values()))


@pytest.mark.parametrize(
    ("settings", "way"), [([(4, 4), (3, 3), (2, 2)], [(3, 4), (4, 4)]), ([(4, 0), (3, 0), (2, 0)], [(3, 1), (4, 0)])]
)
def test_the_way_back_goes_round_another_violation(lab, settings, way):
    knobs = "a = { low = 0, high = 9, step = 1, max_change = 1 }\nb = { low = 0, high = 9, step = 1, max_change = 4 }"
    text = edited(LOSS, "x = { low = 0, high = 10, start = 2 }", knobs)
    campaign = lab.open(f'{text}[adapter]\nkind = "python"\ntarget = "{__name__}:Stage"')
    for (a, b), loss in zip(settings, (0, 5, 5), strict=True):
        campaign.add({"a": a, "b": b, "y": 1, "loss": loss})
    Stage.visited.clear()
    campaign.apply("safe")
    assert Stage.visited == way


def test_a_correction_that_is_given_again_says_again_where_the_machine_is(lab):
    lab.open(LOSS).add({"x": 4, "y": 1, "loss": 0})
    for _ in range(2):
        assert "NOT back" in lab.cli("amend", 1, "loss=3", "--reason", "typo").err

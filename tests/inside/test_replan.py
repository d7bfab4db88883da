"""`replan`, and stopped shots, for a machine that a person runs."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controlbo import ControlboWarning, InputError
from controlbo.methods.bo.replanning import better_plans
from controlbo.methods.protocols import Situation
from experiments_db.vocabulary.waveforms import Waveform, sampled
from tests.benchmarks.multiscale.culture import MODEL
from tests.inside.kit import GREEDY, MODEST, batch
from tests.kit import SIMPLE, edited


@pytest.mark.filterwarnings("ignore:.*was behind its journal")
def test_a_replanned_batch_keeps_its_past_and_is_recorded_as_it_ran(culture):
    campaign = culture.open()
    [first] = campaign.ask_many(1, fix=GREEDY, sheet="sheet.csv")
    file = culture.write("so_far.csv", batch(first, 66).to_csv(index=False))
    assert "goes on with feed_3" in culture.cli("replan", 1, file).out
    second = campaign.trial(1)
    third = campaign.replan(second, batch(second, 102))
    assert batch(third).query("time <= 102").equals(batch(second, 102))
    assert batch(second).query("time <= 66").equals(batch(first, 66))
    assert batch(third)["lactate"].max() < 3 < batch(first)["lactate"].max()
    assert (third.state, third.proposed, third.interventions[0]["time"]) == ("running", GREEDY, 66 * 3600)

    assert campaign.ask().id == 2
    with pytest.raises(InputError, match="may have been fired"):
        campaign.abandon(1)
    with pytest.raises(InputError, match="was replanned at"):
        campaign.replan(1, batch(third, 30))
    campaign.close()
    (culture.folder / "campaign.db").unlink()
    assert culture.open().trial(1) == third

    # The sheet still has the first plan.
    sheet = (culture.folder / "sheet.csv").read_text(encoding="utf-8-sig").splitlines()
    cells = dict(zip(sheet[0].split(","), sheet[1].split(","), strict=True)) | {"titre_end": "4", "peak_lactate": "2"}
    campaign = culture.open()
    campaign.tell_many(culture.write("sheet.csv", {name: [cell] for name, cell in cells.items()}))
    told = campaign.trial(1)
    assert (told.state, told.parameters, told.proposed) == ("completed", third.parameters, GREEDY)
    assert campaign.history("campaign")[list(GREEDY)].iloc[0].to_dict() == third.parameters
    culture.refuses("replan", 1, file, saying="is completed")


def test_a_new_plan_keeps_the_limits_and_a_late_one_changes_nothing(culture):
    culture.edit("high = 4,", "high = 4, max_slope = 0.03, max_integral = 330,")
    campaign = culture.open()
    trial = campaign.ask(fix=MODEST)
    new = campaign.replan(trial, batch(trial, 66))
    knots = np.array(list(new.parameters.values()))
    assert knots.sum() > sum(MODEST.values()) + 1
    assert np.abs(np.diff(knots)).max() <= 0.03 * 240 / 7
    assert np.trapezoid(knots, dx=240 / 7) <= 330
    lagging = batch(new, 210).assign(**dict.fromkeys(MODEL["STATES"], 1.0))
    lagging.loc[lagging["time"] > 66, MODEL["STATES"]] = np.nan
    for late in (batch(new, 210), lagging, batch(new, 210).query("time >= 120")):
        with pytest.warns(ControlboWarning) as said:
            assert campaign.replan(new, late) == new
        assert "keeps its plan" in str(said[-1].message)
    culture.edit("end = 240", "end = 230")
    with pytest.raises(InputError, match="have changed since it was proposed"):
        campaign.replan(new, batch(new, 100))


def test_a_new_plan_passes_the_gate(culture):
    campaign = culture.open()
    trial = campaign.ask(fix=MODEST)
    listed = MODEST | {"feed_5": 2, "feed_6": 2, "feed_7": 2}
    options = [MODEST, listed, MODEST | {"feed_1": 1, "feed_4": 2, "feed_5": 2, "feed_6": 2, "feed_7": 2}]
    culture.write("feeds.csv", {name: [one[name] for one in options] for name in MODEST})
    culture.edit("[method]\n", '[method]\ncandidates = "feeds.csv"\n')
    trial = campaign.replan(trial, batch(trial, 66))
    assert trial.parameters == listed

    culture.edit('candidates = "feeds.csv"\n', "")
    culture.edit("at_most = 3.0,", "at_most = 3.0, critical = true,")  # which no shot has yet been seen to keep
    with pytest.raises(InputError, match="the gate refuses"):
        campaign.replan(trial, batch(trial, 66))
    assert campaign.trial(1) == trial


@given(*[st.sampled_from([0, 0.5, 1, 1.5, 2, 3])] * 5)
def test_a_waveform_keeps_its_past_exactly_when_it_plays_the_same(on, top, new_on, new_top, now):
    waveform = Waveform.parsed([[0, 0], ["on", 0], ["on", "top"], ["on + 1", 1]], ["on", "top"])
    old, new, grid = {"on": on, "top": top}, {"on": new_on, "top": new_top}, np.linspace(0, now, 601)
    same = np.allclose(sampled(*waveform.numbers(old), grid), sampled(*waveform.numbers(new), grid))
    assert waveform.keeps_past(old, new, now) == same


PROCESS = """
[parameters]
x = { low = 0, high = 10 }
[outcomes]
last = { goal = "maximize", final = { signal = "s" } }
average = { mean = { signal = "s" } }
early = { mean = { signal = "s", end = 2 } }
peak = { at_most = 9, max = { signal = "s" } }
onset = { event = { signal = "s", above = 8 } }
passed = { event = { signal = "s", above = 2.5 } }
weight = {}
[recorded]
key = "id"
"""


@pytest.mark.both_databases
def test_a_stopped_shot_keeps_its_traces_and_only_what_they_settle(lab):
    campaign, log = lab.open(PROCESS), {"time": range(5), "s": [1, 2, 3, 4, 5]}
    x = campaign.ask().parameters["x"]
    arguments = "tell", 1, "weight=7", "--file", lab.write("cut.csv", log), "--stopped", "--key", "A"
    assert "Trial 1 stopped" in lab.cli(*arguments).out
    trial = campaign.trial(1)
    assert (lab.cli(*arguments).status, campaign.trial(1)) == (0, trial)
    declared = {name: value for name, value in trial.outcomes.items() if name in campaign.problem.outcomes}
    assert (declared, trial.at_least) == ({"early": 1.5, "peak": 5, "onset": 4, "passed": 2}, ["onset", "peak"])
    assert (trial.outcomes["weight.stopped"], len(campaign.shot(1).traces["s"].time)) == (7, 5)

    campaign.import_files(lab.write("log.csv", log | {"id": ["A"] * 5, "x": [x] * 5}))
    [row] = campaign.history().to_dict("records")
    assert (row["state"], np.isnan([row["last"], row["average"], row["weight"]]).all()) == ("stopped", True)
    status = campaign.status()
    assert (status["trials"]["stopped"], status["trials"]["failed"], status["best_shot"]) == (1, 0, None)
    assert "failure" not in campaign.ask().prediction
    campaign.amend(1, {"last": 5}, dataset="campaign", reason="it had ended after all")
    assert campaign.trial(1).state == "completed"


def test_a_life_that_was_stopped_is_a_lower_bound_and_a_violation_still_counts(lab):
    text = edited(SIMPLE, '"maximize"', '"maximize", ceiling = 90, unit = "s"', "high = 10", "high = 10, start = 1")
    campaign = lab.open(text + "loss = { at_most = 1, critical = true }")
    stopped = campaign.tell(
        campaign.ask(), {"loss": 0.5}, file=lab.write("a.csv", {"time": [0, 30], "s": [1, 2]}), stopped=True
    )
    assert (stopped.outcomes, stopped.at_least) == ({"y": 30, "loss.stopped": 0.5}, ["y"])
    with pytest.warns(ControlboWarning, match="VIOLATION"):
        stopped = campaign.tell(campaign.ask(), {"y": 12, "loss": 2}, stopped=True)
    assert (stopped.outcomes, stopped.at_least, campaign.status()["violations"]) == ({"y": 12, "loss": 2}, ["y"], [2])


@pytest.mark.parametrize(
    ("declared", "told", "traces", "broke"),
    [
        ('t = { at_least = 8, critical = true, event = { signal = "p", above = 5 } }', {}, [1, 1, 1, 9], True),
        ('t = { at_least = 8, critical = true, event = { signal = "p", above = 5 } }', {}, [1, 1, 1, 1], False),
        ('temp = {}\nload = { formula = "temp * y", at_most = 5, critical = true }', {"temp": 2, "y": 3}, None, True),
        ('temp = {}\nload = { formula = "temp * y", at_most = 5, critical = true }', {"temp": 2, "y": 1}, None, False),
    ],
)
@pytest.mark.filterwarnings("ignore:VIOLATION")
def test_a_stopped_shot_shows_a_violation_and_never_passes_for_safe(lab, declared, told, traces, broke):
    campaign = lab.open(edited(SIMPLE, "high = 10", "high = 10, start = 1") + declared)
    file = traces and lab.write("cut.csv", {"time": range(4), "p": traces})
    campaign.tell(campaign.ask(), told, file=file, stopped=True)
    assert (campaign.status()["violations"], campaign._keeper.record().shots[0].safe) == ([1] * broke, False)


def test_a_life_is_known_only_as_far_as_it_was_measured(lab):
    text = edited(SIMPLE, '"maximize"', '"maximize", ceiling = 10, unit = "s"') + '[waveforms]\nu = [[0, "x"]]'
    campaign, log = lab.open(text), {"time": [0, 2, 10], "u": [1, 1, 1], "s": [1, 2, None]}
    assert campaign.tell(campaign.ask(), file=lab.write("cut.csv", log), stopped=True).outcomes["y"] == 2


def test_a_new_plan_takes_no_notable_risk_with_a_critical_constraint(culture):
    culture.edit("at_most = 3.0,", "at_most = 3.0, critical = true,")
    campaign = culture.open()
    seen = batch(SimpleNamespace(waveforms=campaign.problem.waveform_points(MODEST)), 66)
    forecaster = campaign._kind.forecaster(None)
    shot = forecaster.under_way(campaign._read_traces(seen), MODEST)
    plans = better_plans(forecaster, shot, MODEST, MODEST, Situation({}), shot.now)
    assert min(campaign.forecast(seen, parameters=plan)["feasible"] for plan in plans) >= 0.98

"""Where the machine is, and how it comes back from a violation."""

import signal
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from math import inf

import pandas as pd
import pytest

from controlbo import ControlboError, ControlboWarning, InputError, StoreError
from tests.controlbo.magnet import ADAPTER, CRITICAL, PLAIN, Magnet, assert_small_steps, fail_with
from tests.kit import CONTEXT, RANDOM, edited

pytestmark = [pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning"), pytest.mark.usefixtures("magnet")]


def where(campaign):
    return campaign.status()["machine"]["parameters"]


def test_the_machine_is_at_a_batchs_leftover_that_was_fired_last(lab):
    campaign = lab.open(PLAIN + RANDOM + ADAPTER)
    leftover = campaign.ask()
    campaign.add({"x": 9, "y": 1})
    campaign.tell(leftover.id, {"y": 1})
    assert where(campaign) == leftover.parameters
    assert abs(campaign.run(1)[0].parameters["x"] - leftover.parameters["x"]) <= 1


def test_a_leftover_that_the_machine_has_moved_away_from_is_not_handed_out(lab):
    campaign = lab.open(PLAIN + RANDOM)
    campaign.ask_many(2)
    campaign.add({"x": 9, "y": 1})
    assert [abs(trial.parameters["x"] - 9) <= 1 for trial in [campaign.ask(), campaign.ask()]] == [True, True]


def test_a_proposal_for_another_context_may_or_may_not_be_fired_first(lab):
    campaign = lab.open(PLAIN + CONTEXT + RANDOM)
    campaign.add({"x": 5, "c": 0, "y": 1})
    assert max(abs(campaign.ask({"c": c}).parameters["x"] - 5) for c in range(10)) <= 1


def test_a_shot_of_the_past_says_nothing_of_where_the_machine_is(lab):
    campaign = lab.open(PLAIN + RANDOM)
    first, second = campaign.ask_many(2)
    campaign.tell(second.id, {"y": 1})
    campaign.tell(first.id, {"y": 1}, when=datetime.now(UTC) - timedelta(minutes=5))
    assert lab.cli("add", "x=9", "y=1", "--when", "2020-03-14T08:00+01:00").status == 0
    assert (where(campaign), campaign.trial(3).when) == (second.parameters, datetime(2020, 3, 14, 7))
    lab.refuses("add", "x=9", "y=1", "--when", "2999-01-01", saying="in the future")
    lab.refuses("add", "x=9", "y=1", "--when", "last month", saying="when takes")
    campaign.close()
    lab.file.with_suffix(".db").unlink()
    assert where(lab.open()) == second.parameters


def test_a_shot_that_is_settled_late_keeps_the_time_of_its_firing(lab):
    Magnet.during = {1: fail_with(TimeoutError())}
    campaign = lab.open(PLAIN + RANDOM + ADAPTER)
    lab.cli("run", "--shots", 1)
    campaign.add({"x": 9, "y": 1})
    campaign.tell(1, {"y": 1})
    assert where(campaign) == {"x": 9}


def test_a_clock_that_is_set_back_does_not_reorder_the_shots(lab, monkeypatch):
    campaign = lab.open(PLAIN + RANDOM)
    first, second = campaign.ask_many(2)
    campaign.tell(second.id, {"y": 1})
    monkeypatch.setattr("experiments_db.storage.trials.now", lambda: datetime(2001, 1, 1))
    lab.open().tell(first.id, {"y": 1})
    assert where(campaign) == first.parameters


def test_after_a_shot_that_the_machine_refused_the_next_is_within_max_change_of_both(lab):
    Magnet.run, run = lambda self, trial: {"failed": "not fired: no permit"}, Magnet.run
    try:
        campaign = lab.open(PLAIN + RANDOM + ADAPTER)
        campaign.add({"x": 5, "y": 1})
        values = [5, *(trial.parameters["x"] for trial in campaign.run(12, max_failures=99))]
    finally:
        Magnet.run = run
    assert max(values) - min(values) <= 1 + 1e-9


SLOW_W = "w = { low = 0, high = 10, max_change = 0.1 }\n"


@pytest.mark.parametrize("told_by", ["missing", "start", "moved"])
def test_a_new_parameter_counts_from_where_it_is_said_to_be(lab, told_by):
    campaign = lab.open(edited(PLAIN, " start = 2,", "") + RANDOM)
    campaign.add({"x": 5, "y": 1})
    lab.edit("[outcomes]", SLOW_W + "[outcomes]")
    lab.refuses("ask", saying=["where w is", "`moved`"])
    if told_by == "missing":
        lab.edit("[method]", "[recorded]\nmissing = { w = 7 }\n[method]")
    elif told_by == "start":
        lab.edit("max_change = 1 }", "max_change = 1, start = 0 }")
        lab.edit("max_change = 0.1 }", "max_change = 0.1, start = 7 }")
    else:
        campaign.moved({"w": 7})
    setting = campaign.ask().parameters
    assert (abs(setting["x"] - 5) <= 1, abs(setting["w"] - 7) <= 0.1) == (True, True)


def test_a_renamed_parameter_does_not_jump_to_its_start(lab):
    campaign = lab.open(PLAIN + RANDOM)
    campaign.add({"x": 9, "y": 1})
    lab.edit("x =", "current =")
    lab.refuses("ask", saying=["max_change", "`moved`"])
    campaign.convert("current", former="x")
    assert abs(campaign.ask().parameters["current"] - 9) <= 1


def test_a_move_is_refused_while_nothing_says_where_the_machine_is(lab):
    campaign = lab.open(edited(PLAIN, " start = 2,", "") + RANDOM + ADAPTER)
    campaign.ask()
    lab.refuses("apply", 1, saying="nothing says where x is")
    assert Magnet.path == []


def test_a_step_that_broke_off_is_not_taken_back_to_outside_the_bounds(lab):
    campaign = lab.open(PLAIN + RANDOM + ADAPTER)
    campaign.add({"x": 8, "y": 1})
    Magnet.jam = 1
    assert lab.cli("apply", "start").status == 1
    lab.edit("high = 10", "high = 7.2")
    lab.open().run(1)
    assert [7 <= x <= 7.2 for x in Magnet.path] == [True]


def test_each_step_of_a_move_keeps_the_file_of_its_moment(lab):
    campaign = lab.open(PLAIN + RANDOM + ADAPTER)
    Magnet.after_move = lambda: lab.file.write_text(edited(PLAIN, "high = 10", "high = 3.5") + RANDOM + ADAPTER)
    with pytest.raises(ControlboError, match=r"ended after step 1.*outside"):
        campaign.apply({"x": 7})
    assert Magnet.path == [3]


def test_ctrl_c_ends_a_move_at_its_step(lab):
    campaign = lab.open(PLAIN + RANDOM + ADAPTER)
    campaign.add({"x": 8, "y": 1})
    Magnet.after_move = lambda: signal.raise_signal(signal.SIGINT)
    assert lab.cli("apply", "start").status == 1
    assert campaign.status()["machine"] == {"at": "step 1 of 6 to the start", "parameters": {"x": 7}, "certain": True}


def test_a_run_that_is_refused_has_not_moved_the_machine_to_its_finish(lab):
    lab.open(CRITICAL + ADAPTER).add({"x": 5, "y": 1, "loss": 20})
    lab.refuses("run", "--shots", 1, "--finish", "start", saying="`apply start` goes there")
    assert Magnet.path == []


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_a_violation_while_the_database_is_locked_is_announced_and_left(lab, monkeypatch, lock):
    monkeypatch.setattr("experiments_db.storage.store.BUSY_SECONDS", 0.1)
    campaign = lab.open(edited(CRITICAL, "critical = true", 'critical = true, mean = { signal = "blm" }') + ADAPTER)
    other = lab.enter_context(closing(sqlite3.connect(lab.folder / "campaign.db", isolation_level=None)))

    def lock_and_violate():
        other.execute(f"BEGIN {lock}")
        return {"loss": None}

    plain = Magnet.run
    trace = {"time": [0, 1, 2], "blm": [90, 90, 90]}
    monkeypatch.setattr(Magnet, "run", lambda *given: {"outcomes": plain(*given), "traces": trace})
    Magnet.during = {4: lock_and_violate}
    with pytest.raises(StoreError), pytest.warns(ControlboWarning, match="VIOLATION in trial 4: loss = 90"):
        campaign.run(9)
    assert Magnet.path[3] != Magnet.path[4] == Magnet.path[2]
    other.execute("ROLLBACK")
    status = campaign.status()
    assert (status["violations"], status["not_back_from"], where(campaign)) == ([4], None, {"x": Magnet.path[2]})


@pytest.mark.parametrize("how", ["typed in", "amended", "a cut limit"])
def test_a_violation_that_no_run_saw_is_left_and_must_be_acknowledged(lab, how):
    Magnet.during = {4: fail_with(TimeoutError()) if how == "typed in" else lambda: {"loss": 40}}
    campaign = lab.open(CRITICAL + ADAPTER)
    lab.cli("run", "--shots", 4)
    if how == "a cut limit":
        lab.edit("at_most = 50", "at_most = 30")
        said = lab.cli("status").out
    else:
        said = lab.cli(*(["tell", 4, "y=1"] if how == "typed in" else ["amend", 4, "--reason", "typo"]), "loss=90").err
    assert ("VIOLATION" in said, "NOT back" in said) == (True, True)
    run = lab.cli("run", "--shots", 5)
    assert (run.status, "`acknowledge`" in run.err, Magnet.path[4:]) == (1, True, [Magnet.path[2]])
    lab.refuses("run", "--shots", 5, saying="`acknowledge`")
    campaign.abandon(campaign.ask().id)  # a person who fires by hand goes on
    assert (lab.cli("acknowledge", "--json").json(), campaign.acknowledge()) == ([4], [])
    campaign.close()
    lab.file.with_suffix(".db").unlink()
    assert lab.open().status()["unacknowledged"] == []


def test_a_violation_that_is_amended_in_while_a_proposal_waits_stops_the_run(lab):
    campaign = lab.open(CRITICAL + ADAPTER)
    campaign.run(4)

    def correct(trial):
        campaign.amend(4, {"loss": 90}, reason="the monitor saturated")
        return trial.parameters

    with pytest.raises(ControlboError, match="`acknowledge`"):
        campaign.run(1, confirm=correct)
    assert Magnet.path[4:] == [Magnet.path[2]]


def test_a_way_back_that_fails_says_that_the_machine_is_not_back(lab, monkeypatch):
    campaign = lab.open(CRITICAL + ADAPTER)
    Magnet.during = {4: lambda: {"loss": 90}}
    with monkeypatch.context() as patch, pytest.raises(ControlboError, match="NOT back"):
        patch.setattr(Magnet, "apply", lambda self, parameters: 1 / 0)
        campaign.run(9)
    assert "NOT back" in lab.cli("status").out
    assert lab.cli("apply", "safe", "--json").json()["parameters"] == campaign.trial(3).parameters
    assert campaign.status()["not_back_from"] is None
    assert_small_steps()


def test_without_a_way_back_a_violation_says_that_the_machine_is_not_back(lab, monkeypatch):
    monkeypatch.delattr(Magnet, "apply")
    Magnet.during = {3: lambda: {"loss": 90}}
    with pytest.raises(ControlboError, match=r"1 violation.*NOT back"):
        lab.open("way_back = false\n" + CRITICAL + ADAPTER).run(9)


@pytest.mark.parametrize("command", [["apply", "start"], ["run", "--shots", 1, "--finish", "start"]])
def test_the_machine_is_not_put_at_a_start_that_has_broken_the_limit(lab, command):
    campaign = lab.open(CRITICAL + ADAPTER)
    campaign.add({"x": 2, "y": 1, "loss": 90})
    campaign.add({"x": 2.5, "y": 1, "loss": 10})
    lab.refuses(*command, saying="trial 1 broke a critical constraint there")


def test_the_machine_is_not_put_at_a_setting_that_is_not_known_to_be_safe(lab):
    campaign = lab.open(CRITICAL + ADAPTER)
    campaign.run(4)
    unfired = campaign.add({"x": 9, "y": 1}, partial=True, when="2020-01-01")
    lab.refuses("apply", unfired.id, saying="cannot be put at")
    lab.refuses("apply", "x=9", saying="cannot be put at")


def test_nobody_settles_a_shot_that_is_being_fired(lab):
    campaign, refusals = lab.open(PLAIN + ADAPTER), []

    def interfere():
        colleague = lab.open()
        for settle in (lambda: colleague.fail(1, "stuck"), lambda: colleague.tell(1, {"y": 0})):
            try:
                settle()
            except InputError as error:
                refusals.append(str(error))

    Magnet.during = {1: interfere}
    assert campaign.run(1)[0].outcomes["y"] == 2
    assert ["is being fired" in refusal for refusal in refusals] == [True, True]


def test_the_way_back_does_not_go_to_a_setting_that_was_safe_only_in_another_context(lab):
    campaign = lab.open(CRITICAL + CONTEXT + ADAPTER)
    for x, c, loss in ((2, 1, 1), (3, 8, 99), (3, 1, 1), (3.5, 8, 120)):
        campaign.add({"x": x, "c": c, "y": 1, "loss": loss})
    assert campaign.apply("safe")["parameters"] == {"x": 2}


def test_the_way_back_on_coarse_steps_crosses_a_lesser_violation(lab):
    campaign = lab.open(edited(CRITICAL, "start = 2", "start = 2, step = 1") + ADAPTER)
    for x, loss in ((2, 10), (3, 60), (4, 90)):
        campaign.add({"x": x, "y": 1, "loss": loss})
    campaign.apply("safe")
    assert Magnet.path == [3, 2]


def test_a_machine_that_is_read_and_does_not_follow_ends_the_move_and_is_not_back(lab, monkeypatch):
    monkeypatch.setattr(Magnet, "setting", lambda self: {"x": 2.5}, raising=False)
    campaign = lab.open(CRITICAL + ADAPTER)
    campaign.add({"x": 2, "y": 1, "loss": 10})
    campaign.add({"x": 2.5, "y": 1, "loss": 90})
    with pytest.raises(ControlboError, match=r"x was set to 2\.0, and is at 2\.5.*NOT back"):
        campaign.run(1)
    assert (campaign.status()["not_back_from"], where(campaign)) == (2, {"x": 2.5})


def test_a_move_by_hand_is_no_way_back_unless_it_ends_somewhere_safe(lab):
    campaign = lab.open(CRITICAL)
    campaign.add({"x": 2, "y": 1, "loss": 10})
    campaign.add({"x": 3, "y": 1, "loss": 90})
    campaign.moved({"x": 3.5})
    assert campaign.status()["not_back_from"] == 2
    campaign.moved({"x": 2})
    assert campaign.status()["not_back_from"] is None


def test_a_run_that_ends_at_a_refused_edit_leaves_a_violation_that_a_cut_limit_has_made(lab):
    Magnet.during = {4: lambda: {"loss": 40}}
    campaign = lab.open(CRITICAL + ADAPTER)
    campaign.run(4)

    def cut_and_edit(trial):
        lab.edit("at_most = 50", "at_most = 30")
        return {"x": 2}

    with pytest.raises(ControlboError, match="put back"):
        campaign.run(1, confirm=cut_and_edit)
    assert Magnet.path[4:] == [Magnet.path[2]]


def test_a_move_keeps_a_formula_in_the_context_of_that_moment(lab):
    campaign = lab.open(PLAIN + 'heat = { formula = "x * c", at_most = 20 }\n' + CONTEXT + ADAPTER)
    campaign.add({"x": 2, "c": 1, "y": 1})
    lab.refuses("apply", "x=9", saying="heat would be 72")


def test_an_old_experiment_does_not_outrank_the_start(lab):
    campaign = lab.open(PLAIN + RANDOM + ADAPTER)
    campaign.add({"x": 9, "y": 1}, when="2020-01-01")
    assert abs(campaign.run(1)[0].parameters["x"] - 2) <= 1


def test_late_paperwork_can_be_dated_and_a_failed_shot_keeps_its_loss(lab):
    campaign = lab.open(CRITICAL + ADAPTER)
    first, second = campaign.ask_many(2)
    then = datetime.now(UTC)
    campaign.moved({"x": 9})
    campaign.tell_many(pd.DataFrame({"trial": [first.id], "y": [1], "loss": [1]}), when=then)
    run = lab.cli("fail", second.id, "loss=99", "--reason", "beam lost", "--when", then.isoformat())
    assert (where(campaign), "VIOLATION in trial 2" in run.err) == ({"x": 9}, True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "x = { low = 0, high = 10, start = 2, max_change = 1 }",
            "w = {low = 0, high = 5, start = 1, max_change = 1}",
        ),
        ('x = { choices = ["off", "on"] }', "x = { low = 0, high = 10, max_change = 1 }"),
    ],
)
def test_a_parameter_that_has_become_another_is_refused_until_its_place_is_known(lab, old, new):
    campaign = lab.open(f'[parameters]\n{old}\n[outcomes]\ny = {{ goal = "maximize" }}')
    campaign.add({"x": "on" if "on" in old else 9, "y": 1})
    lab.edit(old, new)
    lab.refuses("ask", saying="`moved`")


FROM_KEPT = edited(CRITICAL, "loss = {", 'kept = {}\nloss = { formula = "100 * (1 - kept)",')


@pytest.mark.parametrize(("file", "reading"), [(CRITICAL, {"loss": inf}), (FROM_KEPT, {"kept": -inf})])
def test_a_monitor_that_overloads_is_a_violation(lab, file, reading):
    Magnet.during = dict.fromkeys(range(9), lambda: {"kept": 0.9, "loss": None}) if "kept" in reading else {}
    Magnet.during[4] = lambda: {"loss": None} | reading
    campaign = lab.open(file + ADAPTER)
    lab.cli("run", "--shots", 9)
    status = lab.cli("status", "--json").json()
    assert (status["violations"], status["not_back_from"], Magnet.path[-1]) == ([4], None, Magnet.path[2])
    overloaded = campaign.trial(4).parameters["x"]
    assert abs(campaign.ask().parameters["x"] - overloaded) > 1e-3


@pytest.mark.parametrize("loss", [-inf, -999])
def test_a_monitor_without_a_reading_vouches_for_nothing(lab, loss):
    Magnet.during = {4: lambda: {"loss": loss}}
    campaign = lab.open(CRITICAL + ADAPTER)
    lab.cli("run", "--shots", 4)
    trial = campaign.trial(4)
    assert (trial.state, "loss" in trial.outcomes, campaign.status()["violations"]) == ("failed", False, [])
    assert Magnet.path[-1] == Magnet.path[2] != Magnet.path[3]


@pytest.mark.parametrize(("name", "state"), [("loss", "failed"), ("y", "completed")])
def test_a_machines_cut_trace_gives_no_mean_and_says_why(lab, monkeypatch, name, state):
    file = edited(CRITICAL, f"\n{name} = {{", f'\n{name} = {{ mean = {{ signal = "s", start = 0, end = 10 }},')
    plain = Magnet.run
    trace = {"time": [0, 1], "s": [1, 1]}
    monkeypatch.setattr(Magnet, "run", lambda *given: {"outcomes": plain(*given) | {name: None}, "traces": trace})
    campaign = lab.open(file + ADAPTER)
    run = lab.cli("run", "--shots", 1)
    assert (campaign.trial(1).state, "covers only 20%" in run.out + run.err) == (state, True)
    assert campaign.history()[name].isna().all()

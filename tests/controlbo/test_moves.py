"""`apply`, `--finish`, `--until`, and where a run leaves the machine."""

import json
import re
import signal
import sys
from itertools import pairwise

import numpy as np
import pytest

from controlbo import ControlboError, ControlboWarning, InputError
from tests.controlbo.magnet import ADAPTER, CRITICAL, PLAIN, Magnet, assert_small_steps, fail_with, walk_to
from tests.kit import CONTEXT, RANDOM, SIMPLE, TOKAMAK, Rig, edited

pytestmark = [pytest.mark.filterwarnings("ignore:VIOLATION"), pytest.mark.usefixtures("magnet")]


def test_apply_moves_in_steps_and_the_next_shot_counts_from_there(lab):
    campaign = lab.open(PLAIN + RANDOM + ADAPTER)
    walk_to(campaign, 2, 3, 4, 4.5)
    last = campaign.status()["best_shot"]["trial"]
    done = lab.cli("apply", "start", "--json").json()
    assert done == {"at": "the start", "parameters": {"x": 2}, "certain": True, "steps": 3}
    assert Magnet.path[4:] == pytest.approx([3.6667, 2.8333, 2], abs=1e-3)
    assert "The machine is at the start: x = 2" in lab.cli("status").out
    [shot] = campaign.run(1)
    assert campaign.status()["machine"]["at"] == f"the setting of trial {shot.id}"
    assert campaign.apply(last)["parameters"] == {"x": 4.5}
    assert abs(campaign.ask().parameters["x"] - 4.5) <= 1
    assert_small_steps()


def test_a_trial_that_was_proposed_before_a_move_and_fired_after_it_is_where_the_machine_is(lab):
    campaign = lab.open(PLAIN + RANDOM + ADAPTER)
    second = campaign.ask_many(2)[1]
    campaign.apply("start")
    campaign.tell(2, {"y": 1})
    assert campaign.status()["machine"]["parameters"] == second.parameters


@pytest.mark.parametrize("seed", range(4))
def test_every_step_keeps_the_steps_the_limits_and_max_change(lab, seed):
    text = """limits = ["x + n <= 12"]
    [parameters]
    x = { low = 0, high = 10, max_change = 0.7, start = 9.5 }
    n = { low = 0, high = 10, step = 2, max_change = 3, start = 2 }
    k = { choices = [1, 2, 4, 5], max_change = 2, start = 1 }
    gas = { choices = ["H", "D"], start = "H" }
    [outcomes]
    y = { goal = "maximize" }
    """
    free = re.sub(r", max_change = [\d.]+", "", text)
    there = lab.open(f"seed = {seed}\n" + free + RANDOM).ask_many(2)[1]
    campaign = lab.open(text + RANDOM + ADAPTER)
    campaign.apply(there.id)
    path = [{"x": 9.5, "n": 2, "k": 1, "gas": "H"}, *Magnet.moves]
    assert path[-1] == there.parameters
    for a, b in pairwise(path):
        assert (np.abs([a[name] - b[name] for name in "xnk"]) <= [0.7 + 1e-9, 3, 2]).all()
        assert (a["gas"], b["n"] % 2, b["k"] in (1, 2, 4, 5), b["x"] + b["n"] <= 12 + 1e-9) == ("H", 0, True, True)


def test_a_move_that_breaks_off_is_on_record_even_without_the_database_and_is_taken_back(lab):
    campaign = lab.open(PLAIN + RANDOM + ADAPTER)
    walk_to(campaign, 2, 3, 4, 5)
    Magnet.jam = 2
    run = lab.cli("apply", "start")
    assert (run.status, "the supply tripped" in run.err) == (1, True)
    campaign.close()
    lab.file.with_suffix(".db").unlink()
    where = lab.cli("status", "--json").json()["machine"]
    assert where == {"at": "step 2 of 3 to the start", "parameters": {"x": 3}, "certain": False}
    lab.open().run(1)
    assert Magnet.moves[2:] == [{"x": 4}]
    assert_small_steps()


def test_a_run_goes_back_after_each_violation_and_stops_at_the_last(lab):
    Magnet.during = dict.fromkeys((6, 8), lambda: {"loss": 90})
    campaign = lab.open(CRITICAL + ADAPTER)
    run = lab.cli("run", "--shots", 20, "--max-violations", 2)
    assert (run.status, run.err.count("VIOLATION in trial")) == (1, 2)
    assert "stopped at 2 violations" in run.err
    assert Magnet.moves == [campaign.trial(5).parameters, campaign.trial(7).parameters]
    assert campaign.status()["machine"]["at"] == "the setting of trial 7, the last that was safe"
    lab.refuses("apply", 8, saying="Trial 8 broke a critical constraint")


def test_a_callback_that_raises_at_a_violation_does_not_leave_the_machine_there(lab):
    Magnet.during = {4: lambda: {"loss": 90}}
    campaign = lab.open(CRITICAL + ADAPTER)
    with pytest.raises(ZeroDivisionError):
        campaign.run(9, on_shot=lambda trial: 1 / (trial.id - 4))
    assert Magnet.moves == [campaign.trial(3).parameters]


def test_a_way_back_that_breaks_off_never_leads_to_the_violation_again(lab):
    Magnet.during, Magnet.jam = {4: lambda: {"loss": 90}}, 1
    campaign = lab.open(CRITICAL + ADAPTER)
    with pytest.raises(ControlboError, match="broke off"):
        campaign.run(9, finish="start")
    assert Magnet.moves == [campaign.trial(3).parameters] * 2 + [{"x": 2}]


def test_a_shot_without_its_critical_reading_fails_and_the_machine_goes_back(lab):
    Magnet.during = {3: lambda: {"loss": float("nan")}}
    trials = lab.open(CRITICAL + ADAPTER).run(3)
    assert (trials[2].state, "y" in trials[2].outcomes, Magnet.moves) == ("failed", True, [trials[1].parameters])


def test_a_run_stops_at_a_working_point_that_violates(lab):
    Magnet.during = {1: lambda: {"loss": 90}}
    with pytest.raises(ControlboError, match="The working point itself"):
        lab.open(CRITICAL + ADAPTER).run(5, max_violations=3)
    assert Magnet.path == [2]


def test_a_new_start_beyond_max_change_is_moved_to_and_not_jumped_to(lab):
    lab.open(CRITICAL + ADAPTER).run(2)
    lab.edit("start = 2", "start = 6")
    lab.refuses("ask", saying="`apply start` goes there")
    lab.cli("apply", "start")
    assert lab.open().run(1)[0].parameters == {"x": 6}
    assert_small_steps()


def test_until_ends_the_run_and_finish_leaves_the_best(lab):
    campaign = lab.open(PLAIN + CONTEXT + ADAPTER)
    *before, last = campaign.run(30, until="y > 5", finish="best")
    assert max(trial.outcomes["y"] for trial in before) <= 5 < last.outcomes["y"]
    assert Magnet.moves[-1] == campaign.best({"c": 8}).parameters == campaign.status()["machine"]["parameters"]
    assert len(campaign.run(30, until="shot.expected_gain < 0.05")) < 30
    assert campaign.status()["expected_gain"]["y"] < 0.05


def test_finish_acts_after_ctrl_c(lab):
    Magnet.during = {4: lambda: signal.raise_signal(signal.SIGINT)}
    assert len(lab.open(PLAIN + ADAPTER).run(10, finish="start")) == 4
    assert Magnet.path[3] != Magnet.path[-1] == 2
    assert_small_steps()


def test_finish_acts_after_an_error_even_in_the_campaign_file(lab):
    Magnet.during = {3: lambda: lab.edit("[outcomes]", "[outcomes")}
    with pytest.raises(ControlboError, match="not valid TOML"):
        lab.open(PLAIN + ADAPTER).run(10, finish="start")
    assert Magnet.path[2] != Magnet.path[-1] == 2


def test_without_a_best_the_machine_goes_to_the_start(lab):
    Magnet.during = dict.fromkeys((1, 2, 3), fail_with(ValueError("no beam")))
    with pytest.raises(ControlboError, match="3 failed shots"), pytest.warns(ControlboWarning, match="no best setting"):
        lab.open(PLAIN + ADAPTER).run(10, finish="best")
    assert Magnet.moves[-1] == {"x": 2}


@pytest.mark.parametrize("trouble", [TimeoutError(), KeyboardInterrupt()])
def test_the_machine_is_not_moved_while_a_shots_fate_is_unknown(lab, trouble):
    Magnet.during = {2: fail_with(trouble)}
    campaign = lab.open(PLAIN + ADAPTER)
    run = lab.cli("run", "--shots", 5, "--finish", "start")
    assert (run.status, "The machine was not put at start. Trial 2 may still be under way" in run.err) == (1, True)
    lab.refuses("apply", "start", saying="Trial 2 may still be under way")
    assert (Magnet.moves, campaign.status()["machine"]["certain"]) == ([], False)
    campaign.fail(2, "lost")
    assert campaign.apply("start")["steps"] == 1


def test_nobody_else_moves_the_machine_during_a_run(lab):
    def interfere(trial):
        with pytest.raises(InputError, match="Another `controlbo run`"):
            lab.open().apply("start")

    lab.open(PLAIN + ADAPTER).run(1, on_shot=interfere)
    assert Magnet.moves == []


@pytest.mark.parametrize(
    ("text", "command", "saying"),
    [
        (PLAIN, ["run", "--shots", 1, "--finish", "home"], "start or best"),
        (SIMPLE, ["run", "--shots", 1, "--finish", "start"], "has no working point"),
        (PLAIN, ["run", "--shots", 1, "--until", "z > 1"], "z"),
        (PLAIN, ["run", "--shots", 1, "--until", ""], "needs a condition"),
        (PLAIN, ["run", "--shots", 1, "--max-violations", 0], "at least 1"),
        (PLAIN, ["apply", "home"], "start, best or the id"),
        (PLAIN, ["apply", 3], "has no trial 3"),
        (PLAIN, ["apply", "best"], "No shot has y"),
        (PLAIN, ["read-start"], "Only the `epics` and `bluesky` adapters"),
    ],
)
def test_what_is_refused_before_the_machine_is_touched(lab, text, command, saying):
    lab.write("campaign.toml", text + ADAPTER)
    lab.refuses(*command, saying=saying)
    assert Magnet.path == []


def test_an_adapter_that_cannot_move_refuses_finish_and_a_critical_constraint_unless_the_file_opts_in(lab):
    rig = Rig(lab, CRITICAL)
    lab.refuses("run", "--shots", 1, "--finish", "start", saying=["--finish needs", "apply(parameters)"])
    lab.refuses("apply", "start", saying="`apply` needs")
    lab.refuses("run", "--shots", 1, saying=["cannot set the machine back", "way_back = false"])
    lab.edit("[parameters]", "way_back = false\n[parameters]")
    rig.run(1)
    assert rig.order == [1]


def test_the_command_adapter_moves_with_its_program(lab):
    lab.write("set.py", "import sys\nopen('set.json', 'w').write(sys.stdin.read())")
    lab.open(PLAIN + f'[adapter]\nkind = "command"\nrun = ["true"]\napply = [{json.dumps(sys.executable)}, "set.py"]')
    assert lab.cli("apply", "start").status == 0
    assert json.loads((lab.folder / "set.json").read_text()) == {"parameters": {"x": 2}}
    lab.write("set.py", "raise SystemExit('no water')")
    assert "exited with status 1. no water" in lab.cli("apply", "start").err


@pytest.mark.parametrize(("answers", "arrived"), [(["maybe", "y"], True), (["n"], False), ([], False)])
def test_the_manual_adapter_asks_a_person_to_move(lab, answers, arrived):
    campaign = lab.open(PLAIN)
    lab.type(*answers)
    run = lab.cli("apply", "start")
    assert "set the machine to:\n  x = 2" in run.err
    assert (run.status == 0, campaign.status()["machine"]["certain"]) == (arrived, arrived)


def test_the_tokamak_can_be_left_at_the_best(lab):
    campaign = lab.open(edited(TOKAMAK, 'kind = "multiscale"', 'kind = "gp"'))
    campaign.run(3, finish="best")
    assert campaign.status()["machine"]["at"] == "the best setting"

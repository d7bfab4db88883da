"""What the machine did, and only that, is acted on, under the rules of the moment."""

import sys

import pytest

from controlbo import ControlboError
from tests.kit import RANDOM, SIMPLE, Rig, edited, play

SLOW = edited(SIMPLE, "10 }", "10, max_change = 1 }")


def test_moves_count_from_where_the_machine_last_fired(lab):
    rig = Rig(lab, SLOW + RANDOM)
    rig.refused = set(range(2, 22))
    last = rig.run(1)[0].parameters["x"]
    trials = rig.run(21, max_failures=99)
    assert trials[0].reason.startswith("not fired")
    assert max(abs(trial.parameters["x"] - last) for trial in trials) <= 1 + 1e-9


def test_a_shot_that_was_not_fired_teaches_no_model_and_moves_no_counter(lab):
    text = SIMPLE + "cleaned = {}\n" + '[context]\nage = { low = 0, high = 9, since = "cleaned" }\n'
    campaign = lab.open(text + RANDOM)
    play(campaign, lambda x, age: {"y": x, "cleaned": 1}, 4)
    for _ in range(3):
        campaign.fail(campaign.ask().id, "Not fired: no permit")
    assert len(campaign.nearest({"x": 5}, 9)) == 4
    trial = lab.open(text + '[method]\naim = "every_shot"').ask()
    assert trial.context["age"] == 0
    assert "y" in trial.prediction["outcomes"] and "failure" not in trial.prediction


@pytest.mark.parametrize("ending", ["told", "not fired", "abandoned"])
def test_moves_count_from_an_amended_setting(lab, ending):
    campaign = lab.open(SLOW + RANDOM)
    asked = campaign.ask()
    far = (asked.parameters["x"] + 5) % 10
    end = {"told": lambda: campaign.tell(1, {"y": 1}), "not fired": lambda: campaign.fail(1, "not fired")}
    end = end.get(ending, lambda: campaign.abandon(1))
    end()
    campaign.amend(1, {"x": far, "y": 2}, reason="set by hand")
    amended = end()  # saying the first thing again still changes nothing
    assert (amended.state, amended.outcomes) == ("completed", {"y": 2})
    assert abs(campaign.ask().parameters["x"] - far) <= 1


def test_what_is_fired_is_what_is_stored_whoever_edits_a_trial(lab):
    rig, campaign = Rig(lab), lab.open()

    def edit(trial):
        trial.parameters["x"] = 2.0
        return trial.parameters

    [trial] = campaign.run(1, confirm=edit)
    assert (rig.fired, campaign.shot(2).values["x"]) == ({2: 2.0}, 2.0)
    campaign.ask()
    before = campaign.history()
    for parameters in (trial.parameters, campaign.ask().parameters, campaign.status()["open"][0]["parameters"]):
        parameters["x"] = -1
    trial.outcomes["y"] = -1
    assert campaign.history().equals(before)


@pytest.mark.parametrize("state", ["abandoned", "completed"])
def test_a_proposal_that_someone_else_ends_first_is_not_fired(lab, state):
    rig, colleague = Rig(lab), lab.open()

    def end_the_first(trial):
        if trial.id == 1:
            colleague.abandon(1) if state == "abandoned" else colleague.tell(1, {"y": 7})
        return trial.parameters

    rig.run(1, confirm=end_the_first)
    assert (rig.order, list(colleague.history()["state"])) == ([2], [state, "completed"])


@pytest.mark.filterwarnings("ignore:.*was not fired")
@pytest.mark.parametrize("hook", ["on_shot", "confirm"])
def test_rules_are_read_again_before_each_shot(lab, hook):
    rig = Rig(lab)

    def narrow(trial):
        if trial.id == 1:
            lab.edit("high = 10", "high = 0.01")
        return trial.parameters

    rig.run(4, **{hook: narrow})
    assert len(rig.fired) == 4
    assert all(x <= 0.01 for number, x in rig.fired.items() if (number, hook) != (1, "on_shot"))


@pytest.mark.parametrize(
    ("old", "new", "saying"),
    [("[outcomes]", "[outcomes", "not valid TOML"), ("x =", "z =", "parameters"), ("fire_rig", "other", "adapter")],
)
def test_a_file_that_the_run_cannot_follow_stops_it(lab, old, new, saying):
    rig = Rig(lab)
    with pytest.raises(ControlboError, match=saying):
        rig.run(3, on_shot=lambda trial: trial.id == 1 and lab.edit(old, new))
    assert rig.order == [1]


@pytest.mark.parametrize(
    ("allowed", "inside"),
    [("low = 7, high = 9", 7), ("low = 0, high = 0.7, step = 0.3", 0.6), ("choices = [0.5, 6, 9]", 0.5)],
)
def test_bounds_that_leave_no_step_are_refused_until_the_machine_is_inside(lab, allowed, inside):
    rig = Rig(lab, SLOW + RANDOM)
    rig.run(1, confirm=lambda trial: {"x": 3})
    lab.edit("low = 0, high = 10", allowed)
    for command in (["ask"], ["run", "--shots", 1]):
        lab.refuses(*command, saying=["x = 3", "max_change", "`moved`"])
    lab.cli("moved", f"x={inside}")
    assert abs(rig.run(1)[0].parameters["x"] - inside) <= 1


def test_after_imported_shots_a_person_counts_from_the_last_and_a_run_must_be_told_where_the_machine_is(lab):
    rig = Rig(lab, SLOW + RANDOM)
    campaign = lab.open(shots={"x": [5, 0.25], "y": [1, 2]})
    lab.refuses("run", "--shots", 1, saying=["max_change", "x = 0.25", "`moved`"])
    asked = lab.cli("ask", "--json")
    assert ("x = 0.25" in asked.err, abs(asked.json()["parameters"]["x"] - 0.25) <= 1) == (True, True)
    campaign.moved({"x": 8})
    assert abs(rig.run(1)[0].parameters["x"] - 8) <= 1


def test_a_program_is_refused_before_any_trial_where_there_is_no_fcntl(lab, monkeypatch):
    lab.write("campaign.toml", SIMPLE + RANDOM + '[adapter]\nkind = "command"\nrun = ["true"]')
    monkeypatch.setitem(sys.modules, "fcntl", None)
    lab.refuses("run", "--shots", 1, saying="POSIX")


def test_a_program_that_cannot_start_has_not_fired(lab):
    lab.write("fire", "#!/absent\n").chmod(0o755)
    [trial] = lab.open(SIMPLE + RANDOM + '[adapter]\nkind = "command"\nrun = ["./fire"]').run(1)
    assert trial.reason.startswith("not fired: the program could not start")

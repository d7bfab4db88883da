"""One shot is one shot, whether it was told, imported or both."""

import pandas as pd
import pytest

from controlbo import ControlboWarning, InputError
from tests.kit import RANDOM, SIMPLE, Rig, edited

pytestmark = pytest.mark.filterwarnings("error:.*(two shots|is shot)", "ignore:(No column|.*behind its journal)")

KEYED = SIMPLE + RANDOM + '[recorded]\nkey = "ID"\n'
LOSS = edited(SIMPLE, "high = 10", "high = 10, start = 2") + "loss = { at_most = 1, critical = true }\n"


def log(**columns):
    return pd.DataFrame([columns])


@pytest.mark.both_databases
@pytest.mark.parametrize("log_first", [False, True])
@pytest.mark.parametrize(("told", "logged"), [({"shot": 41}, {"shot": 41}), ({"key": "JD-1"}, {"ID": "JD-1"})])
def test_a_told_shot_in_a_log_is_one_shot_with_what_the_log_adds(lab, told, logged, log_first):
    campaign = lab.open(KEYED)
    steps = [
        lambda: campaign.add({"x": 5, "y": 1.23456}, **told),
        lambda: campaign.import_files(log(**logged, x=5.05, y=1.235, room=21)),
    ]
    for step in reversed(steps) if log_first else steps:
        step()
    [row] = campaign.history().to_dict("records")
    assert [row[name] for name in ("trial", "x", "x.measured", "y", "room")] == [1, 5, 5.05, 1.23456, 21]
    assert campaign.status()["datasets"] == {"history": 0, "campaign": 1}
    assert (len(campaign.history("history")), len(campaign.shot(1).sources)) == (1, 1)
    campaign.drop("history")
    assert "room" not in campaign.history()


def test_models_have_it_once(lab):
    campaign = lab.open(SIMPLE)
    campaign.add({"x": 5, "y": 1}, shot=41)
    lab.write("log.csv", "shot,x,y\n40,2,0\n41,5,1\n")
    assert "trial 1, which count once" in lab.cli("import", "log.csv").out
    assert len(campaign.predict({"x": 5})["nearest"]) == 2
    assert campaign.shot(41).values["trial"] == 1


def test_a_proposal_that_comes_back_with_its_result_needs_no_label(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    x = campaign.tell(campaign.ask().id, {"y": 1.5}).parameters["x"]
    campaign.import_files(pd.DataFrame({"shot": [7, 8], "x": round(x, 4), "y": [1.7, 1.5]}))
    assert campaign.history()[["y", "shot.machine"]].fillna(0).to_numpy().tolist() == [[1.7, 0], [1.5, 8]]


def test_an_export_of_the_history_adds_no_shot(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    campaign.add({"x": 5, "y": 1})
    before = campaign.history()
    lab.cli("history", "-o", "export.csv")
    campaign.import_files("export.csv")
    pd.testing.assert_frame_equal(campaign.history(), before)


@pytest.mark.parametrize(
    ("told", "logged", "options", "doubt"),
    [
        ({"shot": 41}, log(shot=41, x=8, y=3), {}, "their settings differ"),  # another rig, or a counter that was reset
        ({}, log(shot=41, x=5, y=1), {}, "`amend` trial 1 to shot.machine=41"),  # perhaps a repeat
        ({"shot": 41}, log(shot=42, x=5, y=1), {}, None),
        ({"shot": 41, "key": "A"}, log(shot=41, ID="B", x=5, y=1), {}, None),
        ({"shot": 1}, log(x=5, y=2), {}, None),  # the row is shot 1 only by our count
        ({"shot": 41}, log(shot=41, x=5, y=1), {"simulated": True}, None),
    ],
)
def test_what_is_not_sure_to_be_one_shot_stays_two(lab, told, logged, options, doubt):
    campaign = lab.open(KEYED)
    campaign.add({"x": 5, "y": 1}, **told)
    if doubt:
        with pytest.warns(ControlboWarning, match=doubt):
            campaign.import_files(logged, **options)
    else:
        campaign.import_files(logged, **options)
    assert len(campaign.history()) == 2


@pytest.mark.parametrize(("shot", "value"), [((1, "campaign"), 1), ((41, "history"), 2)])
def test_a_disagreement_is_shown_until_an_amendment_of_either_record_settles_it(lab, shot, value):
    campaign = lab.open(SIMPLE + RANDOM)
    campaign.add({"x": 5, "y": 1}, shot=41)
    with pytest.warns(ControlboWarning, match="y is 2.0 there and 1.0 here"):
        campaign.import_files(log(shot=41, x=5, y=2))
    assert campaign.history()[["y", "y.recorded"]].to_numpy().tolist() == [[1, 2]]
    campaign.amend(shot[0], {"y": value}, dataset=shot[1], reason="checked")
    assert "y.recorded" not in campaign.history()
    assert (campaign.trial(1).outcomes["y"], campaign.history("history")["y"][0]) == (value, value)


def test_a_log_does_not_undo_a_correction(lab):
    campaign = lab.open(SIMPLE + "z = {}\n" + RANDOM)
    campaign.add({"x": 5, "y": 630, "z": 9}, shot=41)
    campaign.amend(1, {"x": 7, "y": 6.3, "z": None}, reason="typos")
    campaign.import_files(log(shot=41, x=5, y=630, z=9))
    assert campaign.history().iloc[:, 4:7].fillna(-1).to_numpy().tolist() == [[7, 6.3, -1]]


@pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")
@pytest.mark.parametrize(("told", "logged"), [({"loss": 0.1}, 3), ({"loss": 3}, 0.1), ({}, 3), ({"loss": 1}, 1.001)])
def test_a_violation_in_either_record_counts(lab, told, logged):
    campaign = lab.open(LOSS)
    campaign.add({"x": 5, "y": 1} | told, shot=41, partial=True)
    lab.write("log.csv", f"shot,x,y,loss\n41,5,1,{logged}\n")
    assert ("VIOLATION in trial 1" in lab.cli("import", "log.csv").err) == (logged > 1)
    assert (campaign.status()["unacknowledged"], campaign.history()["shot.violation"].tolist()) == ([1], [True])
    campaign.amend(1, {"loss": 0.2}, reason="the monitor was unplugged")
    assert campaign.status()["violations"] == []


def test_a_log_gives_a_trial_its_traces_and_a_failed_one_its_result(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    x = campaign.fail(campaign.ask().id, "no data").parameters["x"]
    campaign.amend(1, {"shot.machine": 41}, reason="from the counter")
    campaign.import_files(pd.DataFrame({"shot": 41, "time": [0, 1], "x": x, "y": 2, "ip": [3, 4]}))
    assert campaign.history()[["state", "y"]].to_numpy().tolist() == [["completed", 2]]
    assert list(campaign.shot(1).traces["ip"].values) == [3, 4]


def test_a_shot_number_that_is_told_again_stands_for_its_trial(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    assert [campaign.add({"x": 5, "y": 1}, shot=41).id for _ in range(2)] == [1, 1]
    assert campaign.tell_many(log(**{"trial": None, "x": 5, "y": 1, "shot.machine": 41})) == []
    lab.refuses("add", "x=5", "y=2", "--shot", 41, saying="amend")
    asked = campaign.ask()
    with pytest.raises(InputError, match="recorded already, as trial 1"):
        campaign.tell(asked.id, {"y": 1}, fired={"x": 5}, shot=41)


@pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")
def test_training_learns_a_shot_once_in_either_order(lab):
    def shots(*numbers):
        rows = [(n, t, n % 10, t * (n % 10) / 9, n % 10) for n in numbers for t in range(6)]
        return pd.DataFrame(rows, columns=["shot", "time", "x", "level", "y"])

    dynamics = '[method.dynamics]\nstates = ["level"]\nactuators = ["x"]\nmembers = 2\nwidth = 4\neffort = 0.01\n'
    campaign = lab.open(SIMPLE + dynamics)
    campaign.import_files(shots(*range(101, 109)))
    campaign.add({"x": 9, "y": 9}, shot=109)
    campaign.tell(1, file=lab.write("109.csv", shots(109).to_csv(index=False)))
    assert campaign.train()["shots"] == 9
    campaign.add({"x": 8, "y": 8}, shot=108)
    campaign.import_files(shots(109, 110))
    updated = campaign.train(update=True)
    assert (updated["shots"], updated["new_shots"]) == (10, 1)


def test_a_common_result_does_not_make_two_settings_one_shot(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    campaign.add({"x": 2, "y": 0}, shot=41)
    with pytest.warns(ControlboWarning, match="two shots"):
        campaign.import_files(log(shot=41, x=8, y=0))
    assert campaign.history()["x"].tolist() == [8, 2]


def test_a_waiting_trial_that_a_log_shows_fired_is_not_fired_again(lab):
    rig = Rig(lab)
    campaign = lab.open()
    waiting = campaign.ask()
    campaign.import_files(log(shot=41, x=round(waiting.parameters["x"], 4), y=1))
    with pytest.warns(ControlboWarning, match="fired already, as shot 41"):
        assert campaign.ask().id == 2
    campaign.abandon(2)
    lab.cli("run", "--shots", 1)
    assert 1 not in rig.fired


def test_a_row_that_was_pasted_twice_is_one_shot(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    for label in ({"shot.key": "A"}, {"shot.machine": 7}):
        row = {"trial": None, "x": len(campaign.history()), "y": 1} | label
        with pytest.raises(InputError, match="a label of its own"):
            campaign.tell_many(pd.DataFrame([row, row | {"y": 2}]))
        assert len(campaign.tell_many(pd.DataFrame([row, row]))) == 1


def test_the_last_row_of_a_sheet_is_the_last_shot(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    asked = campaign.ask().parameters
    campaign.tell_many(pd.DataFrame([{"trial": None, "x": 1, "y": 1}, {"trial": 1, "y": 1} | asked]))
    assert campaign.status()["machine"]["parameters"] == asked

import numpy as np
import pytest

from tests.kit import RANDOM, SIMPLE

pytestmark = pytest.mark.both_databases


def test_a_correction_keeps_the_old_value_and_its_reason(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    campaign.tell(campaign.ask().id, {"y": 21}, at_least=["y"])
    done = lab.cli("amend", 1, "y=2.1", "--measured", "x=3", "--reason", "typo", "--json").json()
    assert done["old"] == {"y": 21, "y.at_least": True, "x.measured": None}
    assert lab.cli("amend", 1, "y=2.1", "--reason", "again", "--json").json()["new"] == {}
    lab.cli("amend", 1, "y=2.2", "--at-least", "y", "--reason", "recalibrated")
    assert campaign.history()[["y", "y.at_least", "x.measured"]].iloc[0].tolist() == [2.2, True, 3]
    assert [(one["old"]["y"], one["reason"]) for one in campaign.shot(1).amendments] == [
        (21, "typo"),
        (2.1, "recalibrated"),
    ]
    assert "y from 21 to 2.1" in lab.cli("show", 1).out
    assert campaign.status()["best_shot"]["outcomes"] == {"y": 2.2}


def test_models_and_replays_respect_amendments(lab):
    x = np.arange(11.0)
    campaign = lab.open(SIMPLE, {"x": x, "y": np.where(x > 7, 20 + x, -((x - 3) ** 2))})
    assert campaign.best().parameters["x"] > 8
    lab.cli("amend", 9, "--exclude", "--reason", "probe fault")
    lab.cli("amend", 10, "y=", "--reason", "probe fault")
    lab.cli("amend", 11, "y=-49", "--reason", "sign")
    assert campaign.best().parameters["x"] == pytest.approx(3, abs=0.5)
    assert campaign.replay(["random"], steps=1, seeds=1)["pool"] == 9
    assert list(campaign.history(where="shot.excluded")["shot"]) == [9]
    lab.cli("amend", 9, "--include", "--reason", "the probe was fine")
    assert campaign.replay(["random"], steps=1, seeds=1)["pool"] == 10


def test_a_late_result_completes_a_failed_trial(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    campaign.fail(campaign.ask().id, "no data")
    campaign.amend(1, {"y": 4}, reason="the digitiser was read out late")
    assert campaign.status()["trials"]["completed"] == 1


def test_an_amendment_survives_a_new_import_and_a_new_name(lab):
    campaign = lab.open(SIMPLE, "shot,x,y,Heat load\n1,1,1,5\n")
    campaign.amend(1, {"Heat load": "6", "y": 2}, reason="recalibrated")
    assert campaign.import_files(["shots.csv"])["added"] == 0
    history = lab.open(SIMPLE + 'heat = {}\n[recorded]\ncolumns = { heat = "Heat load" }').history()
    assert history.iloc[0, 4:].to_dict() == {"x": 1, "y": 2, "heat": 6}


def test_what_cannot_be_amended(lab):
    lab.open(SIMPLE + RANDOM, "x,y\n1,1\n2,\n").ask()
    for args, saying in (
        ([1, "y=2"], "--dataset"),
        ([1, "y=2", "--dataset", "campaign"], "still proposed"),
        ([3, "y=2"], "no shot 3"),
        ([2, "y=nan"], "finite"),
        ([2, "shot=5"], "not a value"),
        ([2, "--at-least", "y"], "no value"),
        ([2], "Say what"),
    ):
        lab.refuses("amend", *args, "--reason", "why", saying=saying)
    lab.refuses("amend", 2, "y=1", "--reason", " ", saying="reason")


def test_a_value_is_exact_whether_or_not_another_dataset_has_lower_bounds(lab):
    campaign = lab.open(SIMPLE + RANDOM, "x,y\n1,1\n2,\n")
    assert list(campaign.history(where="not y.at_least")["x"]) == [1]
    campaign.tell(campaign.ask().id, {"y": 2}, at_least=["y"])
    assert list(campaign.history(where="not y.at_least")["x"]) == [1]

"""Results from files, overrides, results in parts, and shots that nobody asked for."""

import h5py
import numpy as np
import pandas as pd
import pytest

from controlbo import ControlboWarning, InputError
from tests.kit import CONTEXT, RANDOM, SIMPLE

TEARING = f"""
[parameters]
power = {{ low = 0, high = 10 }}

[outcomes]
life = {{ goal = "maximize", ceiling = 4.0, event = {{ signal = "mode", above = 12 }} }}
beta = {{}}

[recorded]
columns = {{ power = "pinj", mode = "n1rms" }}
{RANDOM}"""
TWO_GOALS = SIMPLE + 'purity = { goal = "maximize" }\n' + RANDOM
TIME = np.arange(-5, 30) / 10


def signals(onset):
    return {"pinj": np.where(TIME < 1, 2.5, 7.0), "n1rms": np.where(onset <= TIME, 20.0, 1.0)}


def shot_file(path, onset=2.0):
    with h5py.File(path, "w") as file:
        file["beta"], file["gas_valve"] = 3.25, 4
        for name, values in signals(onset).items():
            file[f"{name}/xdata"], file[f"{name}/zdata"] = TIME * 1000, values
    return path


@pytest.mark.both_databases
def test_a_shots_file_gives_what_an_import_of_it_would(lab):
    campaign = lab.open(TEARING)
    campaign.ask()
    file = shot_file(lab.folder / "174042.h5")
    told = lab.cli("tell", 1, "--file", file, "--json").json()
    assert told["outcomes"] == {"life": 2.0, "beta": 3.25, "gas_valve": 4}
    assert (told["measured"], told["machine"]) == ({"power": 2.5}, 174042)
    assert lab.cli("tell", 1, "--file", file, "--json").json() == told
    campaign.import_files(file)
    recorded, own = campaign.shot(174042), campaign.shot(1)
    assert (own.values["life"], own.values["shot.machine"], own.amendments) == (recorded.values["life"], 174042, [])
    assert own.traces.keys() == recorded.traces.keys() == {"pinj", "n1rms"}
    assert list(own.traces["pinj"].time) == list(recorded.traces["pinj"].time)


def test_a_file_needs_no_number_and_a_shot_without_the_event_is_a_lower_bound(lab):
    campaign = lab.open(TEARING)
    campaign.ask_many(3)
    calm = campaign.tell(1, file=shot_file(lab.folder / "shot.h5", onset=9))
    assert (calm.outcomes["life"], calm.at_least, calm.machine) == (3.0, ["life"], None)
    typed = campaign.tell(2, {"life": 1.5}, file="shot.h5", shot=7)
    assert (typed.outcomes["life"], typed.at_least, typed.machine) == (1.5, [], 7)
    samples = campaign.tell(3, file=lab.write("samples.csv", {"time": TIME, **signals(1.2)}))
    assert (samples.outcomes, samples.measured) == ({"life": 1.2}, {"power": 2.5})


def test_a_file_of_several_shots_needs_the_number(lab):
    campaign = lab.open(TEARING)
    campaign.ask()
    day = pd.concat(pd.DataFrame({"shot": n, "time": TIME, **signals(n / 10)}) for n in (11, 12))
    lab.write("day.csv", day.to_csv(index=False))
    lab.refuses("tell", 1, "--file", "day.csv", saying=["day.csv", "11, 12", "--shot"])
    lab.refuses("tell", 1, "--file", "day.csv", "--shot", 13, saying="no shot 13")
    lab.refuses("tell", 1, "--file", lab.write("other.csv", "beta\n3\n"), saying=["other.csv", "no life"])
    assert campaign.tell(1, file="day.csv", shot=12).outcomes == {"life": 1.2}


def test_the_journal_restores_all_that_was_told(lab):
    campaign = lab.open(TEARING)
    campaign.ask_many(2)
    campaign.tell(1, file=shot_file(lab.folder / "5.h5"), fired={"power": 3}, note="by hand", key="A-1")
    campaign.tell(2, {"life": 2.0})
    campaign.tell(2, file=shot_file(lab.folder / "6.h5"))
    campaign.add({"power": 1, "life": 0.5})
    before = [campaign.trial(number) for number in (1, 2, 3)]
    campaign.close()
    campaign.path.unlink()
    with pytest.warns(ControlboWarning, match="restored trial 1, 2, 3"):
        assert [campaign.trial(number) for number in (1, 2, 3)] == before
    assert [list(campaign.shot(n).traces["n1rms"].values) for n in (1, 2)] == [list(signals(2)["n1rms"])] * 2


def test_an_override_is_the_setting_and_no_gap_of_the_hardware(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    asked = campaign.ask()
    assert "fired at x = 4" in lab.cli("tell", 1, "y=2", "--fired", "x=4").out
    trial, shots = campaign.trial(1), campaign.history()
    assert (trial.parameters, trial.proposed, trial.measured) == ({"x": 4}, asked.parameters, {})
    assert (list(shots["x"]), "x.measured" in shots) == ([4], False)
    assert campaign.status()["machine"]["parameters"] == {"x": 4}
    assert campaign.tell(1, {"y": 2}, fired={"x": 4}) == trial
    lab.refuses("tell", 1, "y=2", "--fired", "x=5", saying=["another x", "amend"])
    campaign.amend(1, {"y": 3}, reason="typo")
    assert (campaign.trial(1).outcomes, campaign.shot(1).proposed) == ({"y": 3}, asked.parameters)


def test_an_override_outside_the_rules_is_kept_with_a_warning(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    campaign.ask()
    lab.refuses("tell", 1, "y=2", "--fired", "y=4", saying="'y' is not a parameter")
    with pytest.warns(ControlboWarning, match="breaks a rule"):
        assert campaign.tell(1, {"y": 2}, fired={"x": 12}).parameters == {"x": 12}


def test_a_result_may_come_in_parts(lab):
    campaign = lab.open(TWO_GOALS)
    campaign.ask()
    lab.refuses("tell", 1, "y=2", saying=["purity is missing", "--partial"])
    lab.refuses("tell", 1, "--partial", saying="is missing")
    assert lab.cli("tell", 1, "y=2", "--partial", "--note", "NMR is down").status == 0
    trial = campaign.tell(1, {"purity": 0.9})
    assert (trial.state, trial.outcomes, trial.note) == ("completed", {"y": 2, "purity": 0.9}, "NMR is down")
    with pytest.raises(InputError, match="already completed"):
        campaign.tell(1, {"purity": 0.8})


@pytest.mark.both_databases
def test_a_shot_of_ones_own_is_a_trial(lab):
    campaign = lab.open(SIMPLE + CONTEXT + RANDOM)
    lab.refuses("add", "c=1", "y=3", saying="x is missing")
    lab.refuses("add", "x=1", "c=1", saying="y is missing")
    waiting = campaign.ask({"c": 1})
    for _ in range(2):
        added = lab.cli("add", "x=2", "c=5", "y=3", "--key", "JD-001", "--note", "a hunch", "--json").json()
    assert (added["id"], added["state"], added["context"]) == (2, "completed", {"c": 5})
    assert campaign.add({"x": 2, "c": 5, "y": 3}).id == 3, "without a key it is a replicate"
    assert campaign.history().loc[1, ["x", "y", "shot.key", "shot.note"]].tolist() == [2, 3, "JD-001", "a hunch"]
    assert campaign.ask({"c": 1}) == waiting

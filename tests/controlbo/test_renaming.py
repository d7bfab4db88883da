"""Values and their corrections outlive a change of name."""

import pandas as pd
import pytest

from controlbo import InputError
from experiments_db import Database
from tests.kit import RANDOM, SIMPLE, edited

pytestmark = pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")

LOSS = SIMPLE + 'loss = { at_most = 0.05, critical = true, unit = "W" }\n'


def named(outcome, header="G"):
    return edited(SIMPLE, "y =", f"{outcome} =") + RANDOM + f'[recorded]\ncolumns = {{ {outcome} = "{header}" }}\n'


@pytest.mark.both_databases
def test_a_correction_belongs_to_its_cell_under_any_name(lab):
    campaign = lab.open(named("gain"), "shot,x,G,H\n1,1,630,630\n2,2,,5\n")
    campaign.amend(1, {"gain": 6.3}, at_least=["gain"], reason="typo")
    campaign.amend(2, {"gain": 2}, reason="read out late")
    lab.write("campaign.toml", named("boost"))
    assert campaign.history()[["boost", "boost.at_least"]].to_numpy().tolist() == [[6.3, True], [2, False]]
    assert campaign.import_files("shots.csv")["unchanged"] == 2
    assert campaign.shot(2).amendments[0]["old"] == {"gain": None}
    lab.write("campaign.toml", named("gain", "H"))
    assert campaign.history()[["gain", "G"]].to_numpy().tolist() == [[630, 6.3], [5, 2]]
    with Database.open(lab.database("campaign.toml")) as database:
        assert database.history()["G"].tolist() == [6.3, 2]


def test_the_correction_of_an_event_outlives_its_name(lab):
    event = '{ goal = "maximize", ceiling = 5, event = { signal = "ip", below = 0.5 } }'
    campaign = lab.open(edited(SIMPLE, '{ goal = "maximize" }', event), "shot,time,x,ip\n1,0,1,1\n1,1,1,0\n")
    campaign.amend(1, {"y": 3}, reason="a glitch of the probe")
    lab.edit("y =", "life =")
    assert campaign.history()["life"].tolist() == [3]


@pytest.mark.parametrize("header", ["G", "boost"])
def test_trials_and_their_corrections_follow_a_mapped_name_twice(lab, header):
    campaign = lab.open(named("gain"))
    campaign.add({"x": 1, "gain": 630})
    campaign.add({"x": 2, "gain": 2}, at_least=["gain"])
    lab.write("campaign.toml", named("boost"))
    campaign.amend(1, {"boost": 6.3}, reason="typo")
    lab.write("campaign.toml", named("y", header))
    assert campaign.history().iloc[:, 5:].to_dict("list") == {"y": [6.3, 2], "y.at_least": [False, True]}
    assert campaign.trial(1).outcomes == {"y": 6.3}


def test_a_mapped_parameter_keeps_the_machines_position_and_the_open_trials(lab):
    campaign = lab.open(edited(SIMPLE, "high = 10", "high = 10, max_change = 1") + RANDOM)
    campaign.add({"x": 2, "y": 1})
    campaign.moved({"x": 8})
    first, second = campaign.ask_many(2)
    lab.file.write_text(edited(lab.file.read_text(), "x =", "amps =") + '[recorded]\ncolumns = { amps = "x" }')
    assert campaign.status()["machine"]["parameters"] == {"amps": 8}
    assert campaign.ask().parameters == {"amps": first.parameters["x"]}
    campaign.tell(first.id, {"y": 2}, fired={"amps": 7.5})
    campaign.abandon(second.id)
    before = campaign.history()
    assert (before["amps"].tolist()[:2], "x" in before) == ([2, 7.5], False)
    campaign.close()
    lab.file.with_suffix(".db").unlink()
    pd.testing.assert_frame_equal(lab.open().history(), before)


@pytest.mark.parametrize("former", [None, "loss"])
def test_a_mapped_name_keeps_its_violations_and_a_new_unit_is_converted_once(lab, former):
    campaign = lab.open(LOSS, "x,y,loss\n1,1,0.02\n")
    campaign.add({"x": 2, "y": 1, "loss": 0.4})
    lab.file.write_text(edited(LOSS, "loss =", "spill =") + '[recorded]\ncolumns = { spill = "loss" }')
    assert campaign.status()["violations"] == [1]
    assert campaign.convert("spill", former="loss")["trials"] == 0
    lab.file.write_text(edited(lab.file.read_text(), "0.05", "50", '"W"', '"mW"'))
    lab.refuses("status", saying="spill is now in mW")
    campaign.convert("spill", 1000, former=former)
    lab.refuses("convert", "spill", "--times", 1000, "--from", "loss", saying="nothing to convert")
    assert (campaign.history()["spill"].tolist(), campaign.status()["violations"]) == ([20, 400], [1])


def test_cells_that_another_campaign_reads_under_its_own_name_are_not_converted(lab):
    campaign = lab.open(LOSS, "x,y,loss\n1,1,0.02\n")
    other = (
        'database = "campaign.db"\n' + edited(LOSS, "loss =", "spill =") + '[recorded]\ncolumns = { spill = "loss" }'
    )
    lab.open(other, name="other.toml").add({"x": 2, "y": 1, "spill": 0.01})
    lab.edit('"W"', '"mW"')
    with pytest.raises(InputError, match="'other' also reads loss"):
        campaign.convert("loss", 1000)


@pytest.mark.parametrize("name", ["shot.note", "shot.origin", "shot.distance", "state.reason", "trial.recorded"])
def test_a_column_that_the_history_makes_cannot_be_declared(lab, name):
    lab.write("campaign.toml", edited(SIMPLE, "x =", f'"{name}" ='))
    lab.refuses("status", saying=[name, "reserved"])


@pytest.mark.parametrize("name", ["shot.length", "trace of water"])
def test_a_name_that_only_resembles_one_works(lab, name):
    campaign = lab.open(SIMPLE + f'"{name}" = {{}}\n')
    campaign.add({"x": 1, "y": 1})
    campaign.amend(1, {name: 2}, reason="late")
    assert (campaign.history()[name][0], campaign.trial(1).outcomes[name]) == (2, 2)


def test_a_note_that_speaks_of_a_trace_hides_nothing_of_its_correction(lab):
    campaign = lab.open(named("gain"), "shot,x,G,H\n1,1,630,630\n")
    campaign.amend(1, {"gain": 6.3}, note="trace of water", reason="typo")
    lab.write("campaign.toml", named("gain", "H"))
    assert campaign.history()[["gain", "G"]].to_numpy().tolist() == [[630, 6.3]]

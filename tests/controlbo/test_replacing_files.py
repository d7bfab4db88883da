"""A trial's file can be seen before it is stored, completed and replaced."""

import pandas as pd
import pytest

from tests.kit import RANDOM

pytestmark = pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")

CULTURE = f"""
[parameters]
x = {{ low = 0, high = 10 }}
[outcomes]
life = {{ goal = "maximize", ceiling = 20, event = {{ signal = "acid", above = 2 }} }}
assay = {{}}
{RANDOM}"""


def samples(lab, name, until, sours_at, **others):
    times = range(until + 1)
    return lab.write(name, {"time": times, "acid": [3 * (time >= sours_at) + time / 100 for time in times]} | others)


def restored(lab, campaign):
    campaign.close()
    lab.file.with_suffix(".db").unlink()
    return lab.open()


def test_a_longer_trace_completes_a_cut_one_and_what_follows_from_it(lab):
    campaign = lab.open(CULTURE)
    campaign.tell(campaign.ask().id, {"assay": 7}, file=samples(lab, "cut.csv", 10, 15, valve=0))
    assert (campaign.trial(1).outcomes, campaign.trial(1).at_least) == ({"life": 11, "valve": 0, "assay": 7}, ["life"])
    whole = samples(lab, "whole.csv", 20, 15, valve=[0] * 20 + [1])
    for file in (whole, whole, "cut.csv"):
        trial = campaign.tell(1, file=file)
        assert (trial.outcomes, trial.at_least) == ({"life": pytest.approx(15, abs=0.5), "assay": 7}, [])
    assert len(restored(lab, campaign).shot(1).traces["acid"].time) == 21


def test_a_longer_trace_does_not_overrule_what_a_person_told(lab):
    campaign = lab.open(CULTURE)
    campaign.tell(campaign.ask().id, {"life": 4}, file=samples(lab, "cut.csv", 10, 15))
    lab.refuses("tell", 1, "--file", samples(lab, "whole.csv", 20, 15), saying="--replace")


def test_another_trace_is_not_dropped_in_silence(lab):
    campaign = lab.open(CULTURE)
    campaign.tell(campaign.ask().id, file=samples(lab, "one.csv", 2, 15, ip=[1, 2, 3]))
    lab.refuses("tell", 1, "--file", samples(lab, "two.csv", 2, 15, ip=[3, 2, 1]), saying=["trace of ip", "--replace"])


def test_a_replaced_file_stays_on_record_and_outlives_the_database(lab):
    campaign = lab.open(CULTURE)
    wrong = samples(lab, "wrong.csv", 20, 5, shot=40, room=18, ip=range(21))
    campaign.tell(campaign.ask().id, {"assay": 7}, file=wrong)
    right = samples(lab, "right.csv", 12, 99, shot=41)
    lab.refuses("tell", 1, "--file", right, saying="--replace")
    assert "keeps its assay" in lab.cli("tell", 1, "--file", right, "--replace").err
    before, shot = campaign.history(), campaign.shot(1)
    trial = campaign.tell(1, file=right, replace=True)
    assert (trial.outcomes, trial.at_least, trial.machine) == ({"life": 13, "assay": 7}, ["life"], 41)
    assert {name: len(trace.time) for name, trace in shot.traces.items()} == {"acid": 13}
    values, traces = shot.amendments
    assert (values["old"]["room"], traces["old"]["trace of ip"]["values"]) == (18, list(range(21)))
    assert "trace of acid from 21 samples to 13 samples" in lab.cli("show", 1).out
    again = restored(lab, campaign)
    pd.testing.assert_frame_equal(again.history(), before)
    assert (again.shot(1).amendments, list(again.shot(1).traces)) == (shot.amendments, ["acid"])


def test_a_long_trace_that_was_replaced_is_kept_in_binary(lab):
    campaign = lab.open(CULTURE.replace("ceiling = 20, ", ""))
    current = [(n * 7919 % 10007) / 7 for n in range(30_001)]
    campaign.tell(campaign.ask().id, file=samples(lab, "wrong.csv", 30_000, 5, ip=current))
    campaign.tell(1, file=samples(lab, "right.csv", 12, 99), replace=True)
    assert campaign.sql("select max(length(old)) as size from amendments")["size"][0] < 1000
    assert "trace of ip from 30,001 samples" in lab.cli("show", 1).out
    restored(lab, campaign).copy_to("copy.db")
    lab.edit("[parameters]", 'database = "copy.db"\n[parameters]')
    old = lab.cli("show", 1, "--json").json()["amendments"][-1]["old"]["trace of ip"]
    assert old == {"time": list(range(30_001)), "values": pytest.approx(current, rel=1e-12)}


def test_a_preview_stores_nothing_and_says_that_the_file_is_another_shots(lab):
    campaign = lab.open(CULTURE)
    campaign.add({"x": 2, "life": 3}, shot=40)
    campaign.add({"x": 8, "life": 9})
    file, journal = samples(lab, "40.csv", 10, 99, shot=40, x=2), lab.file.with_suffix(".journal").read_bytes()
    found = lab.cli("tell", 2, "--file", file, "--dry-run", "--json").json()
    assert found == campaign.preview_file(2, file)
    assert (found["outcomes"], found["at_least"], found["differing"]) == ({"life": 11}, ["life"], ["life"])
    assert found["traces"]["acid"] == {"samples": 11, "start": 0, "end": 10}
    said = lab.cli("tell", 2, "--file", file, "--dry-run").out
    assert "x = 2.0, and trial 2 has 8" in said
    assert "Trial 1 has the file's shot number" in said
    assert lab.file.with_suffix(".journal").read_bytes() == journal


def test_a_replacement_that_repeats_a_corrected_value_leaves_the_correction(lab):
    campaign = lab.open(CULTURE)
    campaign.tell(campaign.ask().id, {"assay": 7}, file=samples(lab, "one.csv", 20, 5, ip=range(21)))
    campaign.amend(1, {"life": 9}, reason="a glitch of the probe")
    assert "life" in lab.cli("tell", 1, "--file", samples(lab, "two.csv", 20, 5), "--replace").err
    assert campaign.trial(1).outcomes["life"] == 9
    lab.cli("tell", 1, "--file", samples(lab, "three.csv", 20, 12), "--replace")
    assert campaign.trial(1).outcomes["life"] == 12


def test_a_file_at_another_setting_is_pointed_out(lab):
    x = lab.open(CULTURE).ask().parameters["x"]
    assert "another shot's" in lab.cli("tell", 1, "--file", samples(lab, "one.csv", 20, 5, x=(x + 5) % 10)).err

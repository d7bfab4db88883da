"""Tables of samples, and the outcomes that traces give or cannot give, by every way in."""

import re

import h5py
import numpy as np
import pandas as pd
import pytest

from controlbo import ControlboWarning, InputError
from tests.kit import RANDOM, ROOT, SIMPLE, edited

pytestmark = pytest.mark.filterwarnings("ignore:No column for")
CYCLER = edited(SIMPLE, '"maximize"', '"minimize", ceiling = 9, event = { signal = "volts", above = 3.5 }') + RANDOM
LATE = edited(SIMPLE, '"maximize"', '"maximize", mean = { signal = "titre", start = 9, end = 20 }') + RANDOM
NAMED = '[recorded]\ntime = "time"\n'
RUN = "time,x,volts\n0,4,3.0\n1,4.1,3.6\n1,4,3.2\n2,4,3.7\n"


def notes(report):
    return " ".join(report["files"][0]["notes"])


@pytest.mark.parametrize("recorded", ["", NAMED, '[recorded]\nshot = "cell"\n'])
def test_one_runs_samples_are_one_shot_and_the_later_sample_wins(lab, recorded):
    campaign = lab.open(CYCLER + recorded)
    assert "wins over line 3" in notes(campaign.import_files(lab.write("run.csv", RUN)))
    with pytest.warns(ControlboWarning, match="wins over line 3"):
        campaign.tell(campaign.ask().id, file="run.csv")
    assert campaign.history()["y"].tolist() == [2, 2]
    assert campaign.shot(1, "history").traces["volts"].values.tolist() == [3.0, 3.2, 3.7]


def test_a_run_without_a_number_is_stored_once(lab):
    campaign = lab.open(CYCLER, RUN)
    assert campaign.import_files(["shots.csv", lab.write("copy.csv", RUN)])["unchanged"] == 2
    assert campaign.import_files(lab.write("shots.csv", RUN + "3,4,3.8\n"), replace=True)["replaced"] == 1
    assert campaign.import_files(lab.write("shots.csv", "time,x,volts\n0,5,3.1\n1,5,3.9\n2,5,4\n"))["added"] == 1
    assert campaign.history()["y"].tolist() == [2, 1]


@pytest.mark.parametrize("text", [SIMPLE, SIMPLE + NAMED, CYCLER + NAMED])
@pytest.mark.parametrize(
    ("times", "x"),
    [(["09:15", "10:00", "11:30"], [1, 2, 3]), ([9.25, 10, 11.5], 1), ([0, 1, 2], [1, 2, 3])],
    ids=["of day", "repeats", "elapsed"],
)
def test_a_logbook_with_times_stays_many_shots(lab, text, times, x):
    assert lab.open(text, {"time": times, "x": x, "y": [4, 5, 6], "volts": 3}).history()["y"].tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("rows", "saying"),
    [
        ({"time": [0, 1, 2, 3, 0.1, 1.1, 2.1, 3.1], "volts": range(8)}, "line 6: time starts again"),
        ({"time": [0, 0, 1, 1, 2, 2], "channel": [1, 2] * 3, "volts": range(6)}, "a row for each channel"),
        ({"time": ["0:00:01", "0:00:02"], "volts": [3, 4]}, "as a number"),
    ],
)
def test_rows_that_are_not_one_runs_samples_are_refused(lab, rows, saying):
    lab.write("campaign.toml", CYCLER)
    lab.refuses("import", lab.write("run.csv", rows), saying=saying)


def test_the_later_sample_wins_in_an_array_too(lab):
    with h5py.File("7.h5", "w") as file:
        file.update({"volts/xdata": [0, 1000, 1000, 2000], "volts/zdata": [3, 3.6, 3.2, 3.7]})
    campaign = lab.open(CYCLER)
    campaign.import_files("7.h5")
    assert campaign.history()["y"].tolist() == [2]


@pytest.mark.parametrize(
    ("text", "rows", "why"),
    [
        (SIMPLE, "x,y\n1,\n2,\n", "column y is empty"),
        (SIMPLE, "shot,time,x,y\n1,0,1,1\n1,1,1,2\n", "changes within a shot"),
        (LATE, "shot,time,x,titre\n1,0,1,1\n1,1,1,2\n", "on the `clock`"),
        (CYCLER, "shot,time,x,volts\n1,0,1,low\n1,1,1,high\n", "holds text"),
        (CYCLER, "seconds,x,volts\n0,1,3\n1,1,4\n", "one value per shot"),
    ],
)
def test_an_import_says_why_no_shot_has_the_goal(lab, text, rows, why):
    with pytest.warns(ControlboWarning, match=f"No shot of this import gets a value of y: .*{why}"):
        lab.open(text, rows)


def test_a_text_setting_that_is_spelt_two_ways_is_kept(lab):
    campaign = lab.open(edited(CYCLER, "x = { low = 0, high = 10 }", 'gas = { choices = ["Ar", "He"] }'))
    gases = ["ar", "Ar", "He", "Ar", "Ne", "ne"]
    report = campaign.import_files(pd.DataFrame({"shot": [1, 1, 2, 2, 3, 3], "time": [0, 1] * 3, "gas": gases}))
    assert (campaign.history()["gas"].tolist(), report["out_of_bounds"]) == (["Ar", "He", "Ne"], {"gas": 1})
    assert "gas changes within a shot ('He', 'Ar')" in notes(report)


def titre(present, ip=1.0):
    time = np.arange(21.0)
    return {"time": time, "titre": np.where(present(time), time / 10, np.nan), "ip": ip + 0 * time}


def cut_short(trial):
    return {"outcomes": {}, "traces": {"time": list(range(11)), "titre": list(range(11))}}


@pytest.mark.parametrize("present", [lambda t: t <= 10, lambda t: t >= 18, lambda t: (t < 8) | (t > 17)])
def test_a_trace_that_covers_little_of_a_window_gives_no_mean(lab, present):
    campaign = lab.open(LATE)
    with pytest.warns(ControlboWarning, match="covers only"):
        campaign.import_files(lab.write("run.csv", titre(present) | {"shot": 1}))
    lab.refuses("tell", campaign.ask().id, "--file", "run.csv", saying="covers only")
    assert campaign.history()["y"].count() == 0


def test_a_machines_cut_trace_gives_no_mean(lab):
    campaign = lab.open(f'{LATE}[adapter]\nkind = "python"\ntarget = "tests.experiments_db.test_samples:cut_short"')
    campaign.run(1)
    assert (len(campaign.history()), campaign.history()["y"].count()) == (1, 0)


def test_a_shot_that_reached_its_end_keeps_its_mean(lab):
    rows = titre(lambda t: t <= 10, ip=1.0 * (np.arange(21) <= 10))
    campaign = lab.open(LATE + '[recorded]\nend = { signal = "ip", below = 0.5 }', rows | {"shot": 1})
    assert campaign.history()["y"].tolist() == [pytest.approx(0.95)]


@pytest.mark.parametrize("per_second", [1, 1000])
@pytest.mark.parametrize("released", [False, True])
def test_a_countdown_gives_its_event_between_samples_and_an_empty_one_is_censored(lab, released, per_second):
    blocks = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/reference/data.md").read_text(), re.DOTALL)
    text = next(block for block in blocks if "time_until_disrupt" in block)
    if released:
        text = edited(text, "below = 0 ", "below = 0.0005 ") + "[recorded]\nmissing = { lifetime = 1.5 }"
    time = np.arange(15) * 0.02
    countdown = np.append(0.293 - time, time * np.nan) * per_second
    rows = {"shot": np.repeat([1, 2], 15), "time": np.tile(time, 2), "time_until_disrupt": countdown}
    history = lab.open(text, rows).history()
    assert (history["lifetime"].tolist(), history["lifetime.at_least"].tolist()) == ([0.293, 0.3], [False, True])


def test_seconds_without_a_unit_are_not_taken_for_milliseconds(lab):
    with h5py.File("7.h5", "w") as file:
        file.update({"volts/xdata": [0.0, 4, 8], "volts/zdata": [3, 3.6, 3.7]})
    campaign = lab.open(CYCLER)
    lab.refuses("import", "7.h5", saying=["ceiling of y", "time_unit"])
    lab.refuses("tell", campaign.ask().id, "--file", "7.h5", saying=["ceiling of y", "time_unit"])
    lab.write("campaign.toml", CYCLER + '[recorded]\ntime_unit = "s"')
    assert lab.open().tell(1, file="7.h5").outcomes["y"] == 4


def test_milliseconds_are_not_taken_for_seconds_when_told_either(lab):
    campaign = lab.open(CYCLER)
    with pytest.raises(InputError, match="time_unit"):
        campaign.tell(campaign.ask().id, file=lab.write("run.csv", "time,volts\n0,3\n8000,4\n"))

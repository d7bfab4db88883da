"""A process as its engineer declares it: on its own clock, by knots, and by summaries of its signals."""

import tomllib

import numpy as np
import pandas as pd
import pytest

from controlbo import ControlboWarning
from controlbo.surrogates.priors.dynamics.archive import load_archive
from tests.kit import RANDOM, edited

HOURS = np.arange(0, 25.0)
PROCESS = """
clock = "h"
[waveforms]
feed = { knots = 3, start = 0, end = 24, low = 0, high = 4 }
[outcomes]
last = { goal = "maximize", final = { signal = "level" } }
peak = { max = { signal = "level", end = 12 } }
dip = { min = { signal = "level", start = 6 } }
area = { integral = { signal = "level", start = 2, end = 20 } }
usual = { mean = { signal = "level", start = 4, end = 8 } }
full = { event = { signal = "level", above = 5 } }
[recorded]
time_unit = "h"
"""
LEARNED = """[method]
kind = "multiscale"
[method.dynamics]
states = ["level"]
actuators = ["feed"]
members = 1
width = 16
effort = 0.5
"""


def tank(knots, hours=HOURS):
    feed = np.interp(hours, [0, 12, 24], knots)
    level = np.append(0, np.cumsum(feed[1:] + feed[:-1]) / 2) - 1.5 * hours
    return pd.DataFrame({"time": hours, "feed": feed, "level": level})


def logged(settings):
    return pd.concat([tank(knots).assign(shot=shot) for shot, knots in enumerate(settings)]).to_csv(index=False)


def test_summaries_and_knots_come_from_traces_alone(lab):
    settings = [(4, 1, 0), (3, 0.5, 3.5), (2.5, 2, 1)]
    history = lab.open(PROCESS, logged(settings)).history()
    assert history[["feed_0", "feed_1", "feed_2"]].to_numpy() == pytest.approx(np.array(settings), abs=0.01)
    assert history["shot.fitted"].tolist() == [1, 1, 1]
    for knots, (_, shot) in zip(settings, history.iterrows(), strict=True):
        level = tank(knots)["level"].to_numpy()
        expected = [level[-1], level[:13].max(), level[6:].min(), np.trapezoid(level[2:21]), level[4:8].mean()]
        assert shot[["last", "peak", "dip", "area", "usual"]].tolist() == pytest.approx(expected, abs=1e-4)
    assert history["full"][0] == pytest.approx(np.argmax(tank(settings[0])["level"] > 5))


def test_a_trace_that_stops_early_gives_no_final_value_and_a_bound_on_its_peak(lab):
    text = edited(PROCESS, '"level" } }\npeak', '"level", end = 24 } }\npeak')
    with pytest.warns(ControlboWarning):
        shot = lab.open(text, tank((4, 1, 0), HOURS[:7]).assign(shot=1).to_csv(index=False)).history().iloc[0]
    assert np.isnan(shot[["last", "area"]].to_numpy(float)).all()
    assert (shot["peak"], shot["peak.at_least"]) == (pytest.approx(10.5), True)


def test_a_fitted_setting_does_not_pass_for_a_safe_one(lab):
    text = edited(PROCESS, "peak = { max", "peak = { at_most = 20, critical = true, max")
    with pytest.warns(ControlboWarning):
        assert lab.open(text, logged([(4, 1, 0)])).history()["feed_0"].isna().all()


def test_proposals_keep_the_slope_and_the_integral_and_are_in_seconds(lab):
    campaign = lab.open(edited(PROCESS, "high = 4 }", "high = 4, max_slope = 0.05, max_integral = 30 }") + RANDOM)
    for trial in campaign.ask_many(10):
        seconds, feed = np.transpose(trial.waveforms["feed"])
        assert seconds == pytest.approx([0, 43200, 86400])
        assert np.abs(np.diff(feed)).max() <= 0.05 * 12 + 1e-9
        assert np.trapezoid(feed, dx=12) <= 30 + 1e-9
    assert " at 12 h" in lab.cli("ask").out


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        (("end = 24, ", ""), "feed: end is missing"),
        (("low = 0,", "low = 2, max_integral = 40,"), "above 48"),
        (('clock = "h"', 'clock = "weeks"'), "clock"),
        (("final = {", 'max = { signal = "level" }, final = {'), "only one of"),
    ],
)
def test_a_faulty_process_is_refused(lab, change, saying):
    lab.write("campaign.toml", edited(PROCESS, *change))
    lab.refuses("status", saying=saying)


def test_init_drafts_a_process_that_works(lab):
    rng = np.random.default_rng(0)
    steps = [4 * rng.random() * (rng.uniform(0, 15) < HOURS) for _ in range(8)]
    logs = [{"shot": n, "time (h)": HOURS, "feed": feed, "level": feed.cumsum()} for n, feed in enumerate(steps)]
    log = pd.concat(map(pd.DataFrame, logs))
    lab.write("log.csv", log.assign(level=log["level"] + rng.normal(0, 0.01, len(log))).to_csv(index=False))
    lab.cli("init", "--from", "log.csv", "--maximize", "level")
    file = tomllib.loads((lab.folder / "campaign.toml").read_text())
    assert (file["clock"], file["waveforms"]["feed"]["end"]) == ("h", 24)
    assert file["outcomes"] == {"final_level": {"goal": "maximize", "final": {"signal": "level"}}}
    assert file["method"]["dynamics"] == {"states": ["level"], "actuators": ["feed"]}
    lab.cli("import", "log.csv")
    assert lab.open().history()["final_level"].tolist() == pytest.approx([feed.sum() for feed in steps], abs=0.05)


def test_each_summary_is_predicted_and_a_few_traces_correct_them_all(lab):
    """Today's tank leaks more at a high feed. The shots that show it are far from the setting in question."""
    rng, asked = np.random.default_rng(0), {"feed_0": 3.5, "feed_1": 3.5, "feed_2": 3.5}
    wanted = edited(PROCESS, "peak = {", "peak = { at_most = 99,", "area = {", "area = { at_most = 999,")
    campaign = lab.open(wanted + LEARNED, logged(rng.uniform(0, 4, (120, 3))))
    assert "the dynamics lead" in " ".join(campaign.train()["verdict"])
    said, level = campaign.predict(asked)["outcomes"], tank([3.5] * 3)["level"]
    truth = {"last": level.iloc[-1], "peak": level[:13].max(), "area": np.trapezoid(level[2:21])}
    assert {name: said[name]["mean"] for name in truth} == pytest.approx(truth, rel=0.15)

    def today(knots):
        log = tank(knots)
        return log.assign(level=log["level"] - 0.6 * (log["feed"] - 2).cumsum())

    for knots in ((4, 2, 0), (0, 2, 4), (1, 3, 1)):  # whose final levels are as they were
        campaign.tell(campaign.ask(fix=dict(zip(asked, knots, strict=True))), file=today(knots))
    truth, with_traces = today([3.5] * 3)["level"].iloc[-1], campaign.predict(asked)["outcomes"]["last"]["mean"]
    lab.edit("[method.dynamics]", 'without = ["traces"]\n[method.dynamics]')
    assert abs(with_traces - truth) < 0.5 * abs(campaign.predict(asked)["outcomes"]["last"]["mean"] - truth)


def test_knots_in_the_wrong_unit_are_called_out(lab):
    text = edited(PROCESS, 'clock = "h"', 'clock = "s"', ", end = 12", "", ", start = 2, end = 20", "")
    campaign = lab.open(text + edited(LEARNED, "0.5", "0.02"), logged(np.random.default_rng(0).uniform(0, 4, (20, 3))))
    with pytest.warns(ControlboWarning) as warned:
        campaign.train()
    assert any("nothing depends on feed_1" in str(one.message) for one in warned)


def test_the_grid_reaches_the_last_of_a_few_uneven_samples(lab):
    hours, settings = np.array([0, 2, 4, 13, 27.0]), np.random.default_rng(0).uniform(0, 4, (6, 3))
    log = pd.concat([tank(knots, hours).assign(shot=shot) for shot, knots in enumerate(settings)])
    trainer = lab.open(PROCESS + LEARNED, log.to_csv(index=False))._kind.trainer()
    archive = load_archive(trainer.history, trainer.dynamics, trainer.shots())
    read = archive.targets[0].read_off(archive.layout, archive.sequences.states)
    assert read == pytest.approx(archive.shots["last"].to_numpy(), abs=1e-3)

"""A process as its engineer declares it: on its own clock, by knots, and by summaries of its signals."""

import tomllib

import numpy as np
import pandas as pd
import pytest

from controlbo import ControlboWarning
from controlbo.surrogates.priors.dynamics.archive import load_archive
from tests.controlbo.test_learned_priors import trained_quietly
from tests.kit import RANDOM, SIMPLE, edited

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
    text = edited(PROCESS, "dip = {", "dip = { at_least = 10.6,", "start = 6", "start = 5")
    with pytest.warns(ControlboWarning):
        shot = lab.open(text, tank((4, 1, 0), HOURS[:7]).assign(shot=1).to_csv(index=False)).history().iloc[0]
    assert np.isnan(shot[["last", "area"]].to_numpy(float)).all()
    assert (shot["peak"], shot["peak.at_least"]) == (pytest.approx(10.5), True)
    assert shot["dip"] == pytest.approx(9.375)
    assert (shot["feed_0"], np.isnan(shot["feed_2"])) == (pytest.approx(4, abs=0.1), True)


def test_knots_do_not_tell_when_a_shot_ended(lab):
    text = edited(PROCESS, 'time_unit = "h"', 'time_unit = "h"\nend = { signal = "on", below = 0.5 }')
    logs = [tank((3, 3, 3)).assign(shot=n, on=1.0 * (end > HOURS)) for n, end in enumerate((10, 11, 30, 30))]
    history = lab.open(
        text, pd.concat([log.assign(feed=log["feed"] * log["on"]) for log in logs]).to_csv(index=False)
    ).history()
    assert history[["feed_0", "feed_1", "feed_2"]].isna().all(axis=None)


def test_a_log_that_is_off_its_trial_is_still_that_trial(lab):
    campaign = lab.open(PROCESS + RANDOM)
    campaign.tell(campaign.ask(fix={"feed_0": 3, "feed_1": 3, "feed_2": 3}), {"peak": 14.4}, shot=77, partial=True)
    campaign.import_files(lab.write("log.csv", tank((2.7, 2.7, 2.7)).assign(shot=77).to_csv(index=False)))
    assert campaign.history()[["feed_0", "last"]].to_numpy() == pytest.approx(np.array([[3, 28.8]]))


def test_a_new_unit_converts_what_a_window_on_the_clock_gave(lab):
    text = edited(PROCESS, "peak = {", 'peak = { unit = "m",', "feed = {", 'feed = { unit = "l",')
    campaign = lab.open(text, logged([(4, 4, 4)]))
    lab.write("campaign.toml", edited(text, '"m"', '"cm"', '"l"', '"L"'))
    campaign.convert("peak", 100)
    campaign.convert("feed_0", 2)
    assert campaign.history()[["peak", "feed_0", "shot.fitted"]].iloc[0].tolist() == pytest.approx([3000, 4, 1])


def test_a_new_clock_is_not_mixed_with_the_old(lab):
    text = edited(SIMPLE, 'y = { goal = "maximize"', 'full = { goal = "maximize", event = { signal = "y", above = 5 }')
    campaign = lab.open(text + RANDOM)
    campaign.tell(campaign.ask(), {"full": 7200})
    lab.write("campaign.toml", 'clock = "h"\n' + text + 'area = { integral = { signal = "level" } }\n' + RANDOM)
    lab.refuses("ask", saying="full is now in h, but its stored values are in s")
    campaign.convert("full", 1 / 3600)
    campaign.tell(campaign.ask(), {"full": 3, "area": 1})
    assert campaign.history()["full"].tolist() == pytest.approx([2, 3])
    lab.edit('"h"', '"min"')
    lab.refuses("ask", saying="area as an integral over h")


def test_a_fitted_setting_does_not_pass_for_a_safe_one(lab):
    text = edited(PROCESS, "peak = { max", "peak = { at_most = 20, critical = true, max")
    exported = lab.open(PROCESS, logged([(4, 1, 0), (3, 1, 1)])).history().drop(columns=["dataset", "trial", "state"])
    campaign = lab.open(text)
    campaign.import_files(lab.write("export.csv", exported.to_csv(index=False)), "export")
    assert campaign.history()["feed_0"].isna().tolist() == [True] * 4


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
    campaign.tell(campaign.ask(), {"last": 0, "peak": 0, "area": 0}, file=tank((1, 1, 1)).assign(feed="ERR"))
    with pytest.warns(ControlboWarning, match="Trial 4 does not correct the model"):
        campaign.predict(asked)
    campaign.amend(4, dataset="campaign", exclude=True, reason="a broken log")
    lab.edit("[method.dynamics]", 'without = ["traces"]\n[method.dynamics]')
    assert abs(with_traces - truth) < 0.5 * abs(campaign.predict(asked)["outcomes"]["last"]["mean"] - truth)


def test_what_both_the_table_and_a_trace_show_of_poor_dynamics_counts_once(lab):
    campaign = lab.open(
        PROCESS + edited(LEARNED, "0.5", "0.02"), logged(np.random.default_rng(0).uniform(0, 4, (60, 3)))
    )
    trained_quietly(campaign)
    setting = {"feed_0": 4, "feed_1": 4, "feed_2": 4}
    campaign.tell(campaign.ask(fix=setting), file=tank((4, 4, 4)))
    assert campaign.predict(setting)["model"]["expects"] == pytest.approx(60, rel=0.15)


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

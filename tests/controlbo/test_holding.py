"""A moving optimum, unknowns that drift, and runs that last."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

from controlbo import Campaign, InputError
from controlbo.surrogates import tracking
from controlbo.surrogates.tracking import Event, Track
from tests.benchmarks.holding.lines import Line
from tests.benchmarks.holding.runs import campaign_on

pytestmark = pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")


def some_track():
    rng = np.random.default_rng(0)
    logs, events = np.log([1.2, 0.1, 0.01, 0.1, 0.01, 300, 900]), (Event(25.0, 5, True), Event(5.0, 3, False))
    return Track(rng.normal(0, 0.05, (20, 2)), np.r_[0:10, 20:31.0], rng.normal(size=20), rng.random(20), logs, events)


def test_the_covariance_is_that_of_the_equation():
    track = replace(some_track(), time=np.arange(21.0), events=())
    z, path, (walk, speed, level_walk, level_speed) = track._z, track._path, np.exp(track.logs[1:5])
    later, lasts = (
        np.triu(np.ones((20, 20))),
        np.exp(-abs(np.arange(20) - np.arange(20)[:, None]) / tracking.PERSISTENCE),
    )
    expected = tracking.LEVEL + tracking.SLOPE * z @ z.T + tracking.COUPLING * (z @ z.T) ** 2
    expected += later @ ((level_walk + tracking.OFF_PEAK * walk) * np.eye(20) + level_speed * lasts) @ later.T
    for axis in range(2):
        loadings = later * (z[:, [axis]] - path[:, axis])
        expected += loadings @ (walk * np.eye(20) + speed * lasts) @ loadings.T / 2
    misfit = tracking.MISFIT * ((z - path) ** 2).sum(axis=1) / 2
    assert track._parts[0] == pytest.approx(expected + np.diag(1 + (track.errors / 1.2) ** 2 + misfit**2))


def test_the_gradient_is_that_of_the_cost():
    track = some_track()
    expected = approx_fprime(track.logs, lambda logs: replace(track, logs=logs)._cost()[0], 1e-5)
    assert track._cost()[1] == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_it_follows_a_ramp_and_a_step_and_shrugs_off_a_lost_reading():
    line = Line(2, "ramp", 1, shots=70)
    line.optimum[40:] += 0.4
    campaign = campaign_on(line, critical=False)
    best = campaign.optimize(lambda setting: line.at(setting)["beam"] * (len(line.true) != 25), 69)
    line.at(best.parameters)
    assert min(np.mean(line.true[26:40]), np.mean(line.true[55:]), line.true[-1]) > 97


def test_it_gives_way_to_a_critical_limit_that_comes_nearer():
    line = Line(2, "still", 2, shots=70, wall=True)
    line.wall = 0.6 - np.arange(70) / 80  # the start is past the limit from shot 48
    campaign_on(line).optimize(line.at, 70)
    assert line.scores()["violations"] == 0
    assert np.mean(line.true[-10:]) > 80  # at the limit itself, it would be 98


def test_every_shot_follows_a_drift():
    rng, kept = np.random.default_rng(0), []

    def line(setting):
        kept.append(100 * np.exp(-(((setting["x"] - 0.4) / 0.2 - len(kept) / 100) ** 2) / 2))
        return kept[-1] + rng.normal()

    Campaign(parameters={"x": (0, 1)}, outcomes={"y": "maximize"}, method={"aim": "every_shot"}).optimize(line, 80)
    assert np.mean(kept[-15:]) > 97


def test_a_hold_is_the_same_after_a_restart_and_goes_on_after_a_shot_of_ones_own(lab):
    lines = [Line(2, "ramp", 3) for _ in range(2)]
    for _ in range(2):
        with campaign_on(lines[0], critical=False, database="held.db") as campaign:
            campaign.optimize(lambda setting: lines[0].at(setting)["beam"], 6)
    whole = campaign_on(lines[1], critical=False)
    whole.optimize(lambda setting: lines[1].at(setting)["beam"], 12)
    assert lines[0].true == lines[1].true
    whole.add({"k0": 0.95, "k1": 0.05, "beam": 0})
    assert lines[1].at(whole.ask().parameters)["beam"] > 80


def test_an_unknown_that_drifts_is_followed():
    def model(shots):
        return shots["x"] - shots["offset"]

    rng, unknowns = np.random.default_rng(0), {"offset": {"low": -1, "high": 1, "drift": True}}
    method = {"kind": "multiscale", "prior": model, "unknowns": unknowns}
    campaign = Campaign(parameters={"x": (0, 1)}, outcomes={"y": "maximize"}, method=method)
    for shot in range(30):
        campaign.add({"x": (x := rng.random()), "y": x - 0.01 * shot + rng.normal(0, 0.01)})
    said = campaign.predict({"x": 0.5})["unknowns"]["offset"]
    assert 0.2 < said["low"] < 0.3 < said["high"] < 0.4


def test_a_night_between_two_shots_widens_what_may_have_changed(lab):
    def width():
        with campaign_on(line, critical=False, database="held.db") as campaign:
            said = campaign.predict(campaign.trial(8).parameters)["outcomes"]["beam"]
        return said["high"] - said["low"]

    line = Line(2, "ramp", 4)
    with campaign_on(line, critical=False, database="held.db") as campaign:
        campaign.optimize(lambda setting: line.at(setting)["beam"], 14)
    before = width()
    with closing(sqlite3.connect("held.db")) as database, database:
        evening = "json_set(result, '$.when', '2020-01-01T18:00:' || printf('%02d', shot_id))"
        database.execute(f"UPDATE trials SET result = {evening} WHERE shot_id < 14")
    assert width() > before


def paced():
    machine = {"kind": "python", "target": lambda setting: {"y": 1.0}, "simulated": True}
    return Campaign(parameters={"x": (0, 1)}, outcomes={"y": "maximize"}, method="random", adapter=machine)


def test_turns_keep_their_pace_until_the_time_is_over(monkeypatch):
    clock, starts = [0.0], []
    monkeypatch.setattr(
        "controlbo.engine.pace.time",
        type("Clock", (), {"monotonic": lambda: clock[0], "sleep": lambda s: clock.append(clock.pop() + s)}),
    )

    def slow_once(trial):
        starts.append(clock[0])
        clock[0] += 700 if trial.id == 2 else 1

    assert len(paced().run(every="5min", duration=1500, on_shot=slow_once)) == 4
    assert starts == [0, 300, 1000, 1300]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((), "--shots or --for"),
        (("--for", "8"), "--for must be a time"),
        (("--shots", 1, "--every", "0s"), "--every must"),
    ],
)
def test_a_run_needs_an_end_and_times_with_units(lab, options, cause):
    lab.open('[parameters]\nx = { low = 0, high = 1 }\n[outcomes]\ny = { goal = "maximize" }')
    assert cause in lab.command("run", lab.file, *options).err


def lorentzian(lab, peak, start="start = 0.25", widths=(0.04, 0.04)):
    """Gives a campaign, a function that fires shots and gives their true beam, and the `peak` may be changed."""
    rng, ranges = np.random.default_rng(0), f"low = 0, high = 1, {start}".strip(", ")
    text = f"[parameters]\na = {{ {ranges} }}\nb = {{ {ranges} }}\n[outcomes]\ny = {{ goal = 'maximize' }}"
    campaign = lab.open(text + "\n[method]\naim = 'hold'")

    def beam(setting):
        return 100 / (
            1 + sum(((setting[n] - at) / width) ** 2 for n, at, width in zip("ab", peak, widths, strict=True))
        )

    def fire(shots):
        campaign.optimize(lambda setting: beam(setting) + rng.normal(), shots)
        return [beam(row) for row in campaign.history().tail(shots).to_dict("records")]

    return campaign, fire


def test_only_a_new_start_moves_a_hold_by_decree(lab):
    campaign, fire = lorentzian(lab, peak := [0.27, 0.25])
    fire(20)
    campaign.abandon(campaign.ask(fix={"b": 0.9}))
    lab.edit("[outcomes]", "c = { low = 0, high = 1, start = 0.5 }\n[recorded]\nmissing = { c = 0.5 }\n[outcomes]")
    assert campaign.best().parameters == pytest.approx({"a": 0.27, "b": 0.25, "c": 0.5}, abs=0.01)
    peak[0] = 0.7
    lab.edit("a = { low = 0, high = 1, start = 0.25", "a = { low = 0, high = 1, start = 0.7")
    assert np.mean(fire(12)) > 90


def test_the_intervals_of_a_hold_without_a_critical_limit_hold_the_truth():
    held = []
    for seed in range(3):
        line = Line(2, "ramp", seed, shots=40)
        with campaign_on(line, critical=False) as campaign:
            for _ in line.optimum:
                trial = campaign.ask()
                campaign.tell(trial, line.at(trial.parameters)["beam"])
                said = trial.prediction.get("outcomes", {}).values()
                held += [one["low"] <= line.true[-1] <= one["high"] for one in said]
    assert np.mean(held) > 0.85


def test_a_hold_predicts_and_draws_only_what_it_has_probed():
    ranges = {"a": {"low": 0, "high": 1, "start": 0.25}, "n": {"low": 0, "high": 90, "step": 1, "start": 40}}
    parameters = ranges | {"gas": {"choices": ["H", "D"], "start": "D"}}
    campaign = Campaign(parameters=parameters, outcomes={"y": "maximize"}, method={"aim": "hold"})
    rng = np.random.default_rng(0)
    best = campaign.optimize(lambda s: 100 / (1 + ((s["a"] - 0.25) / 0.02) ** 2) + rng.normal(), 20).parameters
    assert campaign.predict(best)["outcomes"]["y"]["mean"] == pytest.approx(100, abs=4)
    for name, far in {"a": 0.6, "gas": "H"}.items():
        for asked in (best | {name: far}, pd.DataFrame([best, best | {name: far}])):
            with pytest.raises(InputError, match=f"{name} = {far} is too far from the shots"):
                campaign.predict(asked)
    figure = next(iter(campaign.plot("slices").figures.values()))
    low, high = figure.axes[0].get_xlim()
    assert 0.15 < low < 0.25 < high < 0.35


def test_a_hold_goes_on_from_the_best_of_a_search(lab):
    _, fire = lorentzian(lab, [0.6, 0.5], widths=(0.3, 0.3))
    lab.edit("hold", "find_best")
    fire(14)
    lab.edit("find_best", "hold")
    assert np.mean(fire(10)) > 93


@pytest.mark.parametrize("widths", [(0.002, 0.002), (0.004, 0.4)], ids=["narrow", "uneven"])
def test_it_finds_the_scale_of_each_knob(lab, widths):
    _, fire = lorentzian(lab, [0.25, 0.25 + widths[1] / 2], widths=widths)
    assert np.mean(fire(55)[-10:]) > 94


def test_a_coarse_knob_moves_and_a_target_is_kept():
    rng, shots = np.random.default_rng(0), iter(range(99))
    coarse = {"a": {"low": -2, "high": 4, "step": 1, "start": 0}}
    campaign = Campaign(parameters=coarse, outcomes={"y": "maximize"}, method={"aim": "hold"})
    assert campaign.optimize(lambda s: 100 / (1 + (s["a"] - 2) ** 2 / 9) + rng.normal(), 20).parameters == {"a": 2}
    smooth = {"a": {"low": -5, "high": 5, "start": 0}}
    campaign = Campaign(parameters=smooth, outcomes={"y": {"target": 0}}, method={"aim": "hold"})
    campaign.optimize(lambda s: s["a"] - next(shots) / 100 + rng.normal(0, 0.02), 40)
    assert campaign.history()["y.miss"][-15:].mean() < 0.05

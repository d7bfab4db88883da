"""`forecast` and `export`."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from controlbo import InputError
from controlbo.surrogates.priors.dynamics.carry_over import RIDGE, CarryOver, _regressors
from controlbo.surrogates.priors.dynamics.precursors import WINDOW
from tests.inside.kit import GREEDY, MODEST, batch
from tests.kit import SIMPLE, edited

STEP = dict(zip(GREEDY, [0, 0, 3, 3, 3, 3, 3, 3], strict=True))  # as the archive has them


def test_forecasts_hold_the_truth_and_sharpen_as_a_batch_goes_on(culture):
    campaign = culture.open()
    trial, errors, inside = campaign.ask(fix=STEP), {}, []
    for luck in range(20):
        log = batch(trial, luck=luck)
        for now in (12, 120):
            said = campaign.forecast(log[log["time"] <= now], trial=trial)
            titre, cells = said["outcomes"]["titre_end"], said["states"]["cells"]
            errors.setdefault(now, []).append(said["outcomes"]["peak_lactate"]["mean"] - log["lactate"].max())
            truth = log["cells"][log["time"] > now].to_numpy()
            inside += list((cells["low"] <= truth) & (truth <= cells["high"]))
            assert (said["time"], cells["time"][0], cells["time"][-1]) == pytest.approx((now, now + 6, 240))
            assert titre["low"] < titre["mean"] < titre["high"]
    assert np.std(errors[120]) < 0.7 * np.std(errors[12])
    assert 0.75 < np.mean(inside) < 1
    assert campaign.status()["trials"]["proposed"] == 1


def test_no_later_sample_changes_a_forecast(culture):
    campaign = culture.open()
    trial = campaign.ask(fix=GREEDY)
    log = batch(trial)
    past, later = log["time"] <= 96, log["time"] > 96
    first = campaign.forecast(log[past], trial=trial)
    # A logger may have written the rows of the future already, with a feed but without a reading.
    prefilled = log.mask(np.outer(later, log.columns.isin(["cells", "glucose", "lactate", "titre"])))
    prefilled.loc[later, "feed"] = 0.123
    assert campaign.forecast(prefilled, trial=trial) == first
    campaign.tell(trial, file=log.assign(lactate=log["lactate"].mask(later, 50)))
    assert campaign.forecast(log[past], trial=trial) == first


def test_a_forecast_follows_the_plan_and_what_the_campaign_has_learned(culture):
    campaign = culture.open()
    trial = campaign.ask(fix=GREEDY)
    seen = batch(trial, 48)
    greedy, modest, held = (campaign.forecast(seen, parameters=plan) for plan in (GREEDY, MODEST, None))
    assert greedy == campaign.forecast(seen, trial=trial.id)
    unlogged = campaign.forecast(seen.drop(columns="feed"), trial=1)
    assert unlogged["outcomes"]["titre_end"] == pytest.approx(greedy["outcomes"]["titre_end"], rel=1e-3)
    level = campaign.forecast(seen, parameters=dict.fromkeys(GREEDY, seen["feed"].iloc[-1]))
    assert held["states"]["titre"]["mean"] == pytest.approx(level["states"]["titre"]["mean"], abs=1e-4)
    assert greedy["feasible"] < 0.5 < 0.9 < modest["feasible"]
    campaign.abandon(trial)

    for luck in range(4):  # today, the titre is a third higher from some hour on
        log = batch(other := campaign.ask(fix=GREEDY, new=True), luck=luck)
        campaign.tell(other, file=log.assign(titre=log["titre"] * np.where(log["time"] > 100, 1.33, 1)))
    after = campaign.forecast(seen, parameters=GREEDY)["outcomes"]["titre_end"]["mean"]
    today = campaign.history("campaign")["titre_end"].mean()
    assert greedy["outcomes"]["titre_end"]["high"] < after == pytest.approx(today, rel=0.1)


def test_what_was_measured_outranks_the_model(culture):
    campaign = culture.open(culture.file.read_text() + '[outcomes.cost]\nformula = "feed_7 / titre_end"\nat_most = 9')
    trial = campaign.ask(fix=MODEST)
    seen = batch(trial, 96)
    spiked = campaign.forecast(seen.assign(lactate=seen["lactate"].mask(seen["time"] == 30, 99)), trial=trial)
    assert (spiked["feasible"], spiked["outcomes"]["peak_lactate"]["low"] >= 99) == (0, True)
    outcomes = campaign.forecast(seen, trial=trial)["outcomes"]
    assert outcomes["cost"]["high"] == pytest.approx(1 / outcomes["titre_end"]["low"], rel=1e-3)
    assert "cost" in campaign.forecast(seen)["note"]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda log: log.drop(columns="cells"), "lack cells"),
        (lambda log: log.drop(columns="feed"), "lack feed"),
        (lambda log: log[::-1], "backwards"),
        (lambda log: log[:0], "no shot"),
        (lambda log: log[:1], "at least two samples"),
        (lambda log: log.assign(cells=np.nan, glucose=np.nan, lactate=np.nan, titre=np.nan), "empty"),
        (lambda log: log.assign(time=60 * log["time"]), "past the model's horizon of 246 h"),
        (lambda log: log.assign(cells="many"), "cells"),
    ],
)
def test_traces_that_cannot_be_forecast_are_refused(culture, spoil, words):
    trial = culture.open().ask(fix=MODEST)
    culture.refuses("forecast", culture.write("so_far.csv", spoil(batch(trial, 48)).to_csv(index=False)), saying=words)


def test_the_command_and_its_other_refusals(culture):
    campaign = culture.open()
    file = culture.write("so_far.csv", batch(campaign.ask(fix=MODEST), 48).to_csv(index=False))
    assert culture.cli("forecast", file, "--trial", 1, "--json").json() == campaign.forecast(file, trial=1)
    assert "Expected titre_end" in culture.cli("forecast", file, "--trial", 1, "feed_7=2").out
    culture.refuses("forecast", file, "--trial", 2, saying="no trial 2")
    culture.refuses("forecast", file, "--within", 0, saying="above 0")
    culture.refuses("forecast", file, "feed_7=2", saying="needs feed_0")
    with pytest.raises(InputError, match=r"Declare \[method.dynamics\]"):
        culture.open(SIMPLE, name="plain.toml").forecast(file)


def tokamak_logs(campaign, numbers):
    for number in numbers:
        shot = campaign.shot(number, "recorded")
        log = pd.DataFrame({"time": shot.traces["beta"].time} | {name: one.values for name, one in shot.traces.items()})
        yield log, shot.values["time_to_tearing"]


def test_an_event_is_foreseen_from_its_precursors(trained):
    campaign, before, calm = trained.open(), [], []
    for log, onset in tokamak_logs(campaign, range(1, 61)):
        if 1 < onset < 3.9:
            before.append(campaign.forecast(log[log["time"] < onset - 0.05], within=0.3)["events"]["time_to_tearing"])
            after = campaign.forecast(log[log["time"] < onset + 0.1])
        elif onset >= 4:
            soon, ever = (campaign.forecast(log[log["time"] < 2], within=within) for within in (0.3, None))
            calm.append(soon["events"]["time_to_tearing"])
            assert (
                calm[-1] < ever["events"]["time_to_tearing"] == pytest.approx(1 - ever["success"]["chance"], abs=1e-3)
            )
    assert np.median(before) > 2 * np.median(calm)
    assert (after["events"], after["success"]) == ({"time_to_tearing": 1}, {"chance": 0})
    assert np.ptp(list(after["outcomes"]["time_to_tearing"].values())) == pytest.approx(0)

    warnings = campaign._kind.trainer().stored().details["validation"]["warnings"]["time_to_tearing"]
    eager, _, wary = warnings["alarms"]
    assert eager["caught"] > wary["caught"]
    assert eager["false_alarms"] > wary["false_alarms"]
    assert 0 < eager["warning_time"] <= 3 * warnings["within"]


def test_the_exported_step_agrees_with_the_model_on_whole_shots(trained):
    import torch

    campaign = trained.open()
    described = trained.cli("export", "-o", "model.onnx", "--json").json()
    session = onnxruntime.InferenceSession("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["controlbo"]).items() < described.items()
    assert str(trained.folder.parent).encode() not in (data := (trained.folder / "model.onnx").read_bytes())
    assert b".py" not in data
    [(log, _)] = tokamak_logs(campaign, [1])
    log.loc[20:30, "q0"] = log.loc[60:, "beta"] = np.nan
    memory, steps = np.zeros(described["memory"], np.float32), []
    for _, row in log[:100].iterrows():
        inputs = {part: row[list(described[part])].to_numpy(np.float32) for part in ("states", "actuators")}
        *outputs, memory = session.run(None, inputs | {"memory": memory})
        steps.append(outputs)
    mean, deviation, _, warning = map(np.array, zip(*steps, strict=True))

    forecaster = campaign._kind.forecaster(None)
    model, layout = forecaster.model, forecaster.model.layout
    scaled = [
        np.hstack([layout.scalings[name].apply(log[[name]].to_numpy()[:100]) for name in names])[None]
        for names in (layout.states, layout.actuators)
    ]
    with torch.no_grad():
        means, logs = np.swapaxes(
            [[x[0].numpy() for x in one(*map(torch.tensor, scaled))] for one in model.dynamics], 0, 1
        )
    for i, name in enumerate(layout.states):
        own = means.mean(axis=0)[:, [i]], np.sqrt(np.exp(logs).mean(axis=0) + means.var(axis=0))[:, [i]]
        assert np.array([mean[:, i], deviation[:, i]]) == pytest.approx(
            np.array(layout.scalings[name].mean_of_channels(*own)), abs=1e-4
        )
    head = model.precursors["0"]
    features, usual = head.features(*scaled), head.usual.exp().numpy()[None]
    for step in (0, 25, 99):
        spread = forecaster.widths.of_outcome("time_to_tearing", step / head.steps)
        lasting = head.lasting(features[:, step], step / head.steps, np.linspace(0, WINDOW, 7), usual, spread)
        assert warning[step, 0] == pytest.approx(1 - lasting[:, 0, -1].mean(), abs=1e-4)
    trained.refuses("export", "-o", "campaign.db", saying="campaign.db")


def test_a_crossing_is_foreseen_and_a_model_without_a_hazard_is_exported(lab):
    text = 'clock = "d"\n' + edited(SIMPLE, '"maximize"', '"maximize", event = { signal = "q", below = 0.8 }')
    text += (
        '[recorded]\ntime_unit = "d"\n[method.dynamics]\nstates = ["q"]\nactuators = ["x"]\neffort = 0.6\nwidth = 16'
    )
    rng, days = np.random.default_rng(0), np.arange(0, 100, 5)

    def cell(x, life):
        return pd.DataFrame({"time": days, "x": x, "q": 1 - 0.2 * days / life + rng.normal(0, 0.002, len(days))})

    cells = [cell(x, (90 - 5 * x) * rng.lognormal(0, 0.2)).assign(shot=i) for i, x in enumerate(rng.uniform(0, 10, 60))]
    campaign = lab.open(text, pd.concat(cells).to_dict("list"))
    assert "Warnings of y within 15 d" in lab.cli("train").out
    short, long = (campaign.forecast(cell(5, life)[:8]) for life in (50, 120))
    assert short["outcomes"]["y"]["mean"] == pytest.approx(50, rel=0.15)
    assert short["outcomes"]["y"]["high"] < long["outcomes"]["y"]["low"]
    assert long["events"]["y"] < 0.9 < short["events"]["y"]
    spoilt = cell(5, 120)[:8].assign(q=lambda log: log["q"].mask(log["time"] == 20, -np.inf))
    assert campaign.forecast(spoilt)["outcomes"]["y"]["low"] > 50
    assert campaign.export("model.onnx")["events"] == {}
    outputs = onnxruntime.InferenceSession("model.onnx").get_outputs()
    assert [one.name for one in outputs] == ["next_states", "deviation", "next_memory"]


def test_the_carry_over_is_a_ridge_regression_on_the_shots_that_reached_each_step():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(40, 1, 2)) + 0.3 * rng.normal(size=(40, 30, 2))
    scores[:15, 20:] = np.nan
    fitted, z = CarryOver.fitted(scores, 9), _regressors(scores[:, :10], 30)

    def ridge(rows, of):
        return z[of] @ np.linalg.solve(z[rows].T @ z[rows] + RIDGE * np.eye(6), z[rows].T @ scores[rows, -1])

    assert fitted.of(scores[:3, :10])[:, -1] == pytest.approx(ridge(slice(15, 40), slice(3)))
    assert fitted.left_out[39, -1] == pytest.approx(ridge(slice(15, 39), 39))
    assert not fitted.width[:10].any()
    assert fitted.width[10:].mean() == pytest.approx(0.35, abs=0.08)

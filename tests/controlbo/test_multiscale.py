import io
import json
import shlex
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from controlbo import Campaign, ControlboWarning
from controlbo.progress import silently
from controlbo.space.coordinates import Space
from controlbo.surrogates.priors.dynamics.prior import references
from controlbo.surrogates.priors.dynamics.rollout_map import FLOOR
from controlbo.surrogates.priors.dynamics.rollouts import roll_out
from controlbo.surrogates.priors.dynamics.sequences import resample
from controlbo.surrogates.priors.dynamics.shot_model import ShotModel
from experiments_db.vocabulary.records import Trace
from tests.kit import ROOT, TOKAMAK, edited, play

# Nothing like the simulator: a reactor that fouls when it runs hot, logged in ms at uneven times, with gaps.
REACTOR = """
[parameters]
heater = { low = 0, high = 100 }
[outcomes.life]
goal = "maximize"
ceiling = 30
event = { signal = "flow", below = 0.5 }
[recorded]
time_unit = "ms"
columns = { temperature = "T (K)" }
[method]
kind = "multiscale"
[method.dynamics]
states = ["temperature"]
actuators = ["heater", "feed"]
members = 1
width = 16
effort = 0.4
"""


def time_to_foul(heater, rng):
    return rng.exponential(1 / (0.002 + 0.25 * ((heater - 35) / 65) ** 2))


def reactor_log(shots, fouls=True):
    rng, logs = np.random.default_rng(0), []
    for shot in range(shots):
        time = np.cumsum(rng.uniform(0.5, 1.5, rng.integers(22, 40)))
        heater = rng.uniform(0, 100)
        temperature = 300 + heater * -np.expm1(-(time - time[0]) / 3)
        life = time_to_foul(heater, rng) if fouls else np.inf
        seen = np.where(rng.random(len(time)) < 0.1, np.nan, temperature + rng.normal(size=len(time)))
        signals = {"T (K)": seen, "heater": heater, "feed": np.sin(time), "flow": 1.0 * (time - time[0] < life)}
        logs.append(pd.DataFrame({"shot": shot, "time": 1000 * time, **signals}))
    return pd.concat(logs).to_csv(index=False)


@pytest.fixture(scope="session")
def trained_reactor(tmp_path_factory):
    """The bytes of its database, and the report of its training."""
    folder = tmp_path_factory.mktemp("reactor")
    (folder / "campaign.toml").write_text(REACTOR)
    (folder / "shots.csv").write_text(reactor_log(300))
    with Campaign.open(folder / "campaign.toml") as campaign:
        campaign.import_files([folder / "shots.csv"])
        report = campaign.train()
    return (folder / "campaign.db").read_bytes(), report


def test_it_learns_any_machine_from_imported_traces(lab, trained_reactor):
    database, report = trained_reactor
    lab.write("campaign.db", database)
    lab.write("campaign.toml", REACTOR)
    figures = report["validation"]["states"]["temperature"]
    assert figures["error"] < figures["error_if_nothing_changes"] / 4
    assert figures["coverage_90"] == pytest.approx(0.9, abs=0.09)  # so neither too narrow nor so wide that all fit
    assert report["validation"]["hazard"]["concordance"] > 0.6
    trial = lab.cli("ask", "--json").json()
    assert 20 < trial["parameters"]["heater"] < 50
    assert trial["prediction"]["datasets"]["history"]["trust"] == trial["prediction"]["model"]["trust"] > 0.8


def test_without_events_the_dynamics_are_fitted_and_ask_refuses(lab):
    campaign = lab.open(edited(REACTOR, "effort = 0.4", "effort = 0.05"), reactor_log(20, fouls=False))
    with pytest.warns(ControlboWarning, match="no events"):
        assert "hazard" not in campaign.train()["validation"]
    lab.refuses("ask", saying="no events")


def test_what_cannot_be_trained_says_why(lab):
    lab.write("campaign.toml", REACTOR)
    lab.refuses("ask", saying="controlbo train")
    lab.refuses("train", saying="no traces")
    campaign = lab.open(shots=reactor_log(4))
    lab.refuses("train", saying=["Too little data", "4 shots"])
    campaign.import_files([lab.write("more.csv", reactor_log(30))])
    lab.edit('"feed"]', '"feeed"]')
    lab.refuses("train", saying=["no signal 'feeed'", "'feed'"])
    lab.edit('"feeed"]', '"feed"]\nreference = [77]')
    lab.refuses("train", saying=["reference", "77"])
    lab.edit('"feed"]', '"flow"]')
    lab.refuses("train", saying="defines the event")


def test_training_counts_from_the_shots_zero_and_starts_from_a_late_states_first_sample(lab):
    time = np.arange(-10, 30)
    shots = [
        {"shot": n, "time": 1000 * time, "T (K)": np.where(time < 2, np.nan, 300 + 50 * n), "heater": n, "feed": time}
        | {"flow": 1.0 * (time < 25)}
        for n in range(8)
    ]
    campaign = lab.open(
        edited(REACTOR, "effort = 0.4", "effort = 0.01"), pd.concat(map(pd.DataFrame, shots)).to_csv(index=False)
    )
    with pytest.warns(ControlboWarning, match="only 8 events"):
        report = campaign.train()
    assert report["events"] == 8  # each at 25 s, which is inside the ceiling
    assert report["validation"]["states"]["temperature"]["error_if_nothing_changes"] == 0
    assert lab.cli("ask").status == 0
    lab.edit("[recorded]", "[recorded]\nstart = 0")  # the same zero
    assert lab.cli("ask", "--new").status == 0
    lab.edit("start = 0", "start = 1")
    lab.refuses("ask", "--new", saying=["other times", "controlbo train"])


@pytest.mark.parametrize("change", ["start", "earlier signal", "clock below zero", "later signal"])
def test_a_released_model_asks_for_training_only_if_its_times_moved(lab, change):
    for suffix in ("toml", "db"):
        shutil.copy(ROOT / f"tests/released/0001.{suffix}", lab.folder / f"campaign.{suffix}")
    if change == "start":
        lab.edit("[recorded]", "[recorded]\nstart = 0")
    elif change == "clock below zero":  # which leaves the times from each first sample, on which it was trained
        with closing(sqlite3.connect("campaign.db")) as database, database:
            database.create_function("earlier", 1, lambda seconds: (np.frombuffer(seconds) - 5).tobytes())
            database.execute("UPDATE clocks SET start = start - 5, seconds = earlier(seconds)")
    else:
        first = 100 if change == "earlier signal" else 5000
        more = lab.write("more.csv", {"shot": 3, "time": [first, 9000], "heater.measured": None})
        assert lab.cli("import", more, "--json").json()["extended"] == 1
    if change == "later signal":
        assert "model" in lab.cli("ask", "--new", "--json").json()["prediction"]
    else:
        lab.refuses("ask", "--new", saying=["other times", "controlbo train"])


def test_resampling_never_looks_ahead_and_marks_stale_samples_as_gaps():
    trace = Trace(np.array([0.5, 1.5, 2.0, 3.0, 8.0]), np.array([1, 2, 3, np.nan, 5]))
    gap = np.nan
    np.testing.assert_array_equal(resample(trace, np.arange(9.0), hold=False)[:, 0], [gap, 1, 3, 3, *[gap] * 4, 5])
    np.testing.assert_array_equal(resample(trace, np.arange(9.0), hold=True)[:, 0], [1, 1, 3, 3, 3, 3, 3, 3, 5])


def test_profiles_and_poor_data_train(lab):
    text = edited(TOKAMAK, '"q0", "q95"', '"q_profile"', "effort = 0.4", "effort = 0.1", "members = 2", "members = 1")
    campaign = lab.open(text + "profiles = true\npoor_data = true\nwaveforms = true\nwall = true")
    campaign.collect(150)
    figures = campaign.train()["validation"]["states"]
    for state in ("beta", "q_profile"):
        assert figures[state]["error"] < figures[state]["error_if_nothing_changes"]
    assert ["model" in trial.prediction for trial in campaign.run(2)] == [True, True]


def test_the_map_stands_for_the_rollouts(trained):
    campaign = trained.open()
    priors, space = campaign._kind.trainer().priors(), Space(campaign._config)
    stored = priors.stored
    unit = np.random.default_rng(0).random((64, 4))
    settings = dict(zip(space.names, space.from_unit(unit).T, strict=True))
    shots = references(priors.history, stored.dynamics, stored.details)
    [logs] = roll_out(ShotModel.from_stored(stored), shots, priors._steering, settings, silently)
    mapped = priors.by_outcome()["time_to_tearing"].forecast(unit).hazard.cumsum(axis=1)
    np.testing.assert_allclose(np.exp(-mapped), np.exp(FLOOR - np.exp(logs[:, :-1])), atol=0.04)


def test_a_proposal_explains_itself(trained):
    trained.open().run(4)
    prediction = trained.cli("ask", "--context", "beta_n=3.2", "--json").json()["prediction"]
    success, model = prediction["success"], prediction["model"]
    assert success["low"] < success["chance"] < success["high"]
    assert 0 < 4 * model["chance"] < model["expects"] < 4  # a stable shot lasts 4 s, and a torn one a part of that
    assert (list(model["shift"]), "trust" in model) == (["ech_center", "ech_width", "ech_power"], True)
    assert [near["dataset"] for near in prediction["nearest"]] == ["tearing"] * 3
    assert "Chance of success" in trained.cli("ask", "--context", "beta_n=3.2").out


def test_a_misleading_model_is_corrected(lab, trained_reactor):
    """Since the archive, the heater has lost 30, so the best command has moved from 35 to 65."""
    database, _ = trained_reactor
    lab.write("campaign.db", database)
    assert lab.open(REACTOR).best().parameters["heater"] < 50
    found = []
    for seed in range(5):
        lab.write(f"{seed}.db", database)
        campaign, rng = (
            lab.open(f'name = "campaign"\nseed = {seed}{REACTOR}', name=f"{seed}.toml"),
            np.random.default_rng(seed),
        )
        play(campaign, lambda heater, rng=rng: {"life": min(time_to_foul(heater - 30, rng), 30)}, 20)
        best = campaign.best()
        found.append((best.parameters["heater"], best.prediction["model"]["shift"]["heater"]))
    heater, shift = np.median(found, axis=0)
    assert 50 < heater < 80
    assert shift < -15


def test_a_restart_changes_no_shot(trained, trained_folder):
    for suffix in (".db", ".toml"):
        trained.write(f"again{suffix}", (trained_folder / f"campaign{suffix}").read_bytes())
    assert trained.open().run(6) == trained.open(name="again.toml").run(3) + trained.open(name="again.toml").run(3)


def test_the_prior_beats_chance_in_a_replay(trained):
    methods = trained.open().replay(["random", "multiscale", "paper", "model"], dataset="recorded", steps=8, seeds=4)
    gaps = {name: methods["methods"][name]["paired"]["cumulative_regret"] for name in ("multiscale", "paper", "model")}
    assert gaps["multiscale"]["interval"][1] < 0
    assert max(gap["difference"] for gap in gaps.values()) < 0


def test_a_replay_splits_the_archive_and_leaves_the_campaigns_model(lab):
    campaign = lab.open(edited(REACTOR, "effort = 0.4", "effort = 0.1"), reactor_log(150))
    result = campaign.replay(["multiscale", "gp"], steps=3, seeds=2)
    assert (result["pool"], "latest 30%" in result["note"], campaign.status()["model"]) == (45, True, None)
    assert min(shot for own in result["methods"].values() for run in own["runs"] for shot in run["shots"]) >= 105
    with closing(sqlite3.connect("campaign.db")) as database:
        models = database.execute("SELECT details FROM artifacts WHERE details LIKE '%purpose%' ORDER BY id").fetchall()
    # The seeds agree, so the intervals take a second origin.
    assert [json.loads(details)["shots"] for (details,) in models] == [{"history": list(range(n))} for n in (105, 82)]
    assert campaign.replay(["multiscale", "gp"], steps=3, seeds=2) == result


def test_a_model_trained_on_a_copy_of_the_pool_is_refused(trained):
    trained.open().collect(50, dataset="copy")
    trained.refuses("replay", "--dataset", "copy", saying="trained on shots of the pool")
    assert trained.cli("replay", "--dataset", "archive", "--methods", "random", "--seeds", 1).status == 0


def test_new_bounds_need_no_training_but_a_new_event_does(trained):
    trained.edit("low = 0.2, high = 0.8", "low = 0.2, high = 0.45")
    trained.edit("effort = 0.4", "effort = 0.1")  # for the new rollouts
    assert 0.4 < trained.open().ask({"beta_n": 3.2}).parameters["ech_center"] <= 0.45
    trained.edit("above = 12.0", "above = 20.0")
    trained.refuses(
        "ask", "--context", "beta_n=3", saying=["other settings for event of time_to_tearing", "controlbo train"]
    )


def test_the_dynamics_run_on_the_real_mast_traces(lab, real_data):
    text = (ROOT / "docs/examples/mast.toml").read_text() + "effort = 0.2\nmembers = 1"
    lab.write("campaign.toml", text)
    assert lab.cli("import", real_data / "mast/train.csv", "--json").json()["added"] == 5
    figures = lab.cli("train", "--json").json()["validation"]["states"]["plasma_current"]
    assert 0 < figures["error"] < figures["error_if_nothing_changes"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_training_uses_the_gpu_that_is_asked_for(lab):
    assert lab.open(REACTOR + 'device = "cuda"', reactor_log(100)).train()["device"] == "cuda"


def test_the_demo_leaves_a_campaign_whose_next_commands_work(lab, monkeypatch):
    lab.write("demo.toml", edited(TOKAMAK, "effort = 0.4", "effort = 0.1"))
    # For the demo alone: SciPy finds its Sobol numbers through the same function, whenever it first needs them.
    monkeypatch.setattr("controlbo.cli.demo.resources", SimpleNamespace(files=lambda _: lab.folder))
    monkeypatch.setattr("controlbo.cli.demo.LIVE_SHOTS", 4)
    run = lab.command("demo", "my demo", "--archive", 100, "--seeds", 1)
    assert run.status == 0, run.err
    assert "simulated" in run.out
    assert "my demo/report.html" in run.out
    assert 'id="regret">' in (lab.folder / "my demo/report.html").read_text()

    assert run.out.endswith("controlbo serve 'my demo/campaign.toml' --drive\n")
    for line in run.out.split("Try next:\n")[1].split("\n\n")[0].splitlines():
        assert lab.command(*shlex.split(line)[1:]).status == 0, line
    assert json.loads(lab.command("status", "my demo/campaign.toml", "--json").out)["trials"]["completed"] == 4 + 1 + 5
    assert lab.command("demo", "my demo").status == 2


def test_a_filler_in_a_trace_is_a_gap(lab):
    log = pd.read_csv(io.StringIO(reactor_log(12)))
    reports = []
    for name, shots in (("gaps", log), ("fillers", log.fillna(-999))):
        text = f'database = "{name}.db"\n' + edited(REACTOR, "effort = 0.4", "effort = 0.01")
        with Campaign.open(lab.write(f"{name}.toml", text)) as campaign:
            campaign.import_files(shots)
            reports.append(campaign.train()["validation"]["states"])
    assert reports[0] == reports[1]

"""`run` under `[method.live]`."""

import json
import shutil

import numpy as np
import pytest

from adapters.live.samples import Samples
from controlbo import ControlboError, ControlboWarning, InputError, StoreError
from controlbo.surrogates.inside import telling
from experiments_db.storage.trials import TrialLog
from tests.benchmarks.inside import kills
from tests.benchmarks.multiscale.culture import EXAMPLE, MODEL
from tests.inside.kit import GREEDY, VIGOUR, machine_log, reactor
from tests.kit import ROOT, SIMPLE

REPLAN = "[method.live]\nevery = 66\nreplan = true\n"
STOP = '[method.live]\nevery = 66\nstop_if = "feasible < 0.5"\n'


class Tank(MODEL["Fermenter"]):
    """It counts as a real machine. `troubles` has what is to happen at a call, in place of the usual."""

    simulated, troubles, calls = False, {}, []

    def __getattribute__(self, name):
        if name in ("steer", "abort", "read", "result", "recover") and "log" in vars(self):
            Tank.calls.append(name)
            if trouble := Tank.troubles.get(name):
                return lambda *arguments: trouble(self, *arguments)
        return super().__getattribute__(name)


@pytest.fixture
def tank(culture):
    Tank.troubles, Tank.calls = {}, []

    def opened(live):
        adapter = f'[adapter]\nkind = "python"\ntarget = "{__name__}:Tank"\noptions = {{ vigour = {VIGOUR} }}\n'
        return culture.open(culture.file.read_text() + live + adapter)

    return opened


def greedily(campaign):
    return campaign.run(1, confirm=lambda trial: GREEDY)[-1]


def ran_as_recorded(campaign, trial):
    feed, (times, rates) = campaign.shot(trial.id, "campaign").traces["feed"], np.transpose(trial.waveforms["feed"])
    return np.allclose(feed.values, np.interp(feed.time, times, rates), atol=1e-3)


def test_each_plan_is_journaled_before_the_machine_gets_it(culture, tank):
    def steer(machine, trial):
        last = json.loads((culture.folder / "campaign.journal").read_text().splitlines()[-1])
        seen.append((last["interventions"], trial.interventions))
        MODEL["Fermenter"].steer(machine, trial)

    Tank.troubles["steer"], seen = steer, []
    trial = greedily(campaign := tank(REPLAN))
    assert seen
    assert all(journaled == sent and sent[-1]["taken"] is None for journaled, sent in seen)
    assert [one["taken"] for one in trial.interventions] == [True] * len(seen)
    assert (trial.state, trial.proposed, ran_as_recorded(campaign, trial)) == ("completed", GREEDY, True)
    alone = MODEL["batch"](campaign.problem.waveform_points(GREEDY)["feed"], [0, trial.id], VIGOUR)
    assert campaign.history("campaign")["peak_lactate"].iloc[-1] < 0.85 * alone["lactate"].max()
    assert "Replanned to" in campaign.plot(shot=trial.id, dataset="campaign")._repr_html_()


def fails(*_):
    raise OSError("the cable is loose")


def runs_on(machine, until):
    """As a machine that has gone on for two periods while it was forecast."""
    return MODEL["Fermenter"].read(machine, until or machine.now + 132 * 3600)


@pytest.mark.parametrize(
    ("live", "troubles", "words"),
    [
        (REPLAN, {"steer": lambda *_: False}, "declined"),
        (REPLAN, {"steer": fails}, "the cable is loose"),
        (REPLAN, {"read": fails}, "no longer followed"),
        (REPLAN, {"read": runs_on}, "too late"),
        (STOP, {"read": runs_on}, "too late"),
        (STOP, {"abort": fails}, "the cable is loose"),
        (STOP, {"forecast": fails}, "goes on as planned"),
    ],
)
def test_whatever_goes_wrong_the_shot_goes_on_as_planned(tank, monkeypatch, live, troubles, words):
    Tank.troubles = troubles
    monkeypatch.setattr("controlbo.engine.pilot.OUTAGE", 0.01)
    monkeypatch.setattr(telling, "forecast_of", troubles.get("forecast", telling.forecast_of))
    with pytest.warns(ControlboWarning, match=words):
        trial = greedily(campaign := tank(live))
    assert (trial.state, trial.parameters, ran_as_recorded(campaign, trial)) == ("completed", GREEDY, True)
    assert all(one["taken"] is False for one in trial.interventions)
    assert Tank.calls.count("steer") <= 1 or "declined" in words


def test_a_plan_that_nothing_confirms_is_kept_from_the_models_until_it_is_amended(tank):
    def result(machine):
        machine.log = machine.log.drop(columns="feed")
        return MODEL["Fermenter"].result(machine)

    def read(machine, until):
        traces = MODEL["Fermenter"].read(machine, until)
        return traces and {name: values for name, values in traces.items() if name != "feed"}

    Tank.troubles = {"steer": fails, "result": result, "read": read}
    with pytest.warns(ControlboWarning) as said:
        trial = greedily(campaign := tank(REPLAN))
    assert any("Nothing shows whether" in str(one.message) for one in said)
    doubted = list(trial.interventions[0]["parameters"])
    assert campaign.history("campaign")[doubted].iloc[-1].isna().all()
    campaign.amend(trial.id, {name: GREEDY[name] for name in doubted}, dataset="campaign", reason="from the pump's log")
    assert (
        campaign.history("campaign")[list(GREEDY)].iloc[-1].to_dict() == campaign.trial(trial.id).parameters == GREEDY
    )


def test_a_shot_is_stopped_through_an_outage_of_the_machine_and_of_the_database(tank, monkeypatch):
    def read(machine, until):
        if Tank.calls.count("read") < 3:
            fails()
        monkeypatch.setattr(TrialLog, "commit", away)
        return MODEL["Fermenter"].read(machine, until)

    def away(*_):
        raise StoreError("The database is away.")

    def result(machine):
        monkeypatch.setattr(TrialLog, "commit", commit)
        return MODEL["Fermenter"].result(machine)

    Tank.troubles, commit = {"read": read, "result": result}, TrialLog.commit
    trial = greedily(tank(STOP))
    assert (trial.state, trial.interventions[0]["taken"], Tank.calls.count("abort")) == ("stopped", True, 1)


@pytest.mark.parametrize("when", ["waiting", "running"])
def test_an_edit_of_the_rule_counts_at_once(culture, tank, when):
    def edit(then):
        culture.file.write_text(culture.file.read_text().replace("feasible < 0.5", "feasible < 0"))
        return then

    if when == "running":
        Tank.troubles["read"] = lambda machine, until: edit(MODEL["Fermenter"].read(machine, until))
    trials = tank(STOP).run(1, confirm=lambda trial: edit(GREEDY) if when == "waiting" else GREEDY)
    assert trials[-1].state == "completed"


def test_a_stop_that_a_crash_left_unanswered_counts_as_taken(tank):
    def abort(machine):
        raise KeyboardInterrupt

    Tank.troubles["abort"] = abort
    with pytest.raises(KeyboardInterrupt):
        greedily(campaign := tank(STOP))
    trial = campaign.tell(2, {"titre_end": 0.2, "peak_lactate": 0.7})
    assert (trial.state, trial.outcomes) == ("stopped", {"titre_end.stopped": 0.2, "peak_lactate": 0.7})


def test_a_bad_sample_takes_no_other_with_it():
    samples = Samples()
    lines = [{"time": 0, "a": 1, "b": None}, {"time": 2, "a": 3, "b": [1, 2]}, {"time": 1, "a": 2, "b": 7}, {"a": 9}]
    with pytest.warns(ControlboWarning, match="left out"):
        for line in [*lines, {"time": 3, "a": "high", "b": [3, 4]}]:
            samples.add({"sample": line})
    traces = {name: (own.time.tolist(), own.values.tolist()) for name, own in samples.traces().items()}
    assert traces == {"a": ([0, 1, 2], [1, 2, 3]), "b": ([2, 3], [[1, 2], [3, 4]])}


@pytest.mark.parametrize("how", ["obey", "mute"])
def test_a_program_is_replanned(culture, monkeypatch, how):
    monkeypatch.setattr("adapters.live.command.ANSWER_WITHIN", 0.05 if how == "mute" else 60)
    campaign = culture.open(culture.file.read_text() + REPLAN + reactor(how, hours=[66]))
    with pytest.warns(ControlboWarning) if how == "mute" else np.errstate():
        trial = greedily(campaign)
    ended = machine_log(culture.folder)[-1]
    assert trial.parameters == ended["parameters"] != GREEDY
    assert (trial.state, ran_as_recorded(campaign, trial)) == ("completed", True)


def test_a_program_is_stopped(culture):
    campaign = culture.open(culture.file.read_text() + STOP + reactor(hours=[66]))
    trial = greedily(campaign)
    assert (trial.state, trial.reason, trial.at_least) == ("stopped", "at 66 h, since feasible < 0.5", ["peak_lactate"])
    lactate = campaign.shot(trial.id, "campaign").traces["lactate"]
    assert (trial.outcomes, lactate.time[-1]) == ({"peak_lactate": lactate.values.max()}, 66 * 3600)
    assert campaign.ask().parameters != GREEDY
    assert campaign.train(update=True)["new_shots"] == 1
    assert "stopped" in campaign.plot(shot=trial.id, dataset="campaign")._repr_html_()


def test_the_tokamak_is_stopped_before_it_tears(trained):
    live = '[method.live]\nevery = 0.5\nstop_if = "time_to_tearing.event > 0.1 and time < 3"\n'
    campaign = trained.open(trained.file.read_text() + live)
    trials = campaign.run(4, confirm=lambda trial: {"ech_power": 0}, max_failures=1)
    assert [trial.state for trial in trials] == ["stopped"] * 4
    for trial in trials:
        end, onset = campaign.shot(trial.id, "tearing").traces["beta"].time[-1], trial.outcomes["time_to_tearing"]
        assert end == trial.interventions[0]["time"]
        assert onset == end if trial.at_least else onset < end
    assert any(trial.at_least for trial in trials)


def test_kills_in_streamed_shots(culture):
    found = kills.run(culture.folder, kills=3, seed=1)
    assert (found["kills"], found["faults"]) == (3, [])


def test_what_cannot_stream_is_refused_before_anything_is_fired(culture, lab):
    text = culture.file.read_text()
    shutil.copy(EXAMPLE.with_suffix(".py"), culture.folder / "vessel.py")
    culture.write("blind.py", "from vessel import Fermenter\nclass Blind(Fermenter):\n    abort = None\n")
    python = '[adapter]\nkind = "python"\ntarget = "blind:Blind"\n'
    for more, words in [
        (STOP, "can stream"),
        (STOP + python, "stop_if needs an adapter with the method abort"),
        (STOP.replace("feasible", "titre") + reactor(), "stop_if.*titre"),
    ]:
        with pytest.raises(InputError, match=words):
            culture.open(text + more).run(1)
    assert culture.open().status()["trials"]["abandoned"] == 0
    with pytest.raises(InputError, match=r"needs \[method.dynamics\]"):
        lab.open(SIMPLE + STOP)
    with pytest.raises(ControlboError, match=r"no \[waveforms\]"):
        lab.open((ROOT / "controlbo/demo.toml").read_text() + REPLAN)

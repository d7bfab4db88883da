import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import dask.config
import numpy as np
import psutil
import pytest
from distributed import LocalCluster

from controlbo import Campaign, ControlboError, ControlboWarning, InputError
from controlbo.evaluation.fanout import Workers
from tests.controlbo import errands
from tests.kit import CONTEXT, RANDOM, ROOT, SIMPLE, TOKAMAK, edited

X, C = np.random.default_rng(0).uniform(0, 10, (2, 120)).round(3)
SHOTS = {"x": X, "c": C, "y": -((X - C) ** 2)}
OWN_PRIOR = SIMPLE + CONTEXT + '[method]\nkind = "multiscale"\nprior = "physics:gain"\n'
PHYSICS = "def gain(shots):\n    return -(shots.x - shots.c) ** 2\n"
# The worker that deletes the file `doom` is killed in the middle of its run.
FATAL_PHYSICS = """
import contextlib, os, signal

def gain(shots):
    if os.getpid() != {parent}:
        with contextlib.suppress(FileNotFoundError):
            os.remove({doom!r})
            os.kill(os.getpid(), signal.SIGKILL)
    return -(shots.x - shots.c) ** 2
"""
SIMULATED = TOKAMAK[: TOKAMAK.index("[method]")] + '[adapter]\nkind = "tokamak"\n'


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@contextmanager
def cluster_of(count):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=count, threads_per_worker=1, silence_logs=50, **options) as cluster:
        yield cluster


def fresh_runs(lab, verb="replay", **options):
    """The result, and how many of its runs were not stored earlier."""
    counts = []
    with Campaign.open(lab.file, progress=lambda task, done, total: counts.append(done)) as campaign:
        return getattr(campaign, verb)(**options), counts[-1] - counts[0]


def under_a_new_name(lab, name):
    """Runs are stored by campaign, so this one has the same shots and none of the runs."""
    return lab.open(f'database = "campaign.db"\n{lab.file.read_text()}', name=f"{name}.toml")


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def test_the_picks_are_the_same_on_any_workers_even_if_one_is_killed(lab):
    lab.write("physics.py", FATAL_PHYSICS.format(parent=os.getpid(), doom=str(lab.folder / "doom")))
    options = {"methods": ["multiscale", "random"], "steps": 4, "seeds": 3}
    serial = lab.open(OWN_PRIOR, SHOTS).replay(**options)
    assert under_a_new_name(lab, "local").replay(**options, workers=2) == serial
    with cluster_of(2) as cluster:
        address = cluster.scheduler_address
        assert under_a_new_name(lab, "whole").replay(**options, scheduler=address) == serial
        doom = lab.write("doom", "")
        assert under_a_new_name(lab, "hurt").replay(**options, scheduler=address) == serial
        assert not doom.exists()
        with pytest.warns(ControlboWarning, match="mind the gap"), pytest.raises(InputError, match="no such thing"):
            for task in ("warn", "refuse"):
                list(Workers(scheduler=address).map(errands.describe, None, [task]))


def test_a_trained_prior_travels_from_a_script_without_a_main_guard(trained):
    script = """
import json
from controlbo import Campaign
print(json.dumps(Campaign.open("campaign.toml").simulate(["multiscale"], shots=2, seeds=2, workers=2)))
"""
    before = (trained.folder / "campaign.db").read_bytes()
    serial = trained.cli("simulate", "--methods", "multiscale", "--shots", 2, "--seeds", 2, "--json")
    (trained.folder / "campaign.db").write_bytes(before)
    done = subprocess.run([sys.executable, trained.write("script.py", script)], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (serial.out, "")


def test_what_happens_in_a_local_worker_reaches_the_user():
    with pytest.warns(ControlboWarning, match="mind the gap"):
        assert dict(Workers(2).map(errands.describe, 7, ["a", "warn"])) == {"a": (7, {1}), "warn": (7, {1})}
    with pytest.raises(InputError, match="no such thing"):
        list(Workers(2).map(errands.describe, 7, ["refuse"]))
    with pytest.raises(ControlboError, match="worker process died"):
        list(Workers(2).map(errands.describe, 7, ["die"]))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_parent_leaves_no_orphans(tmp_path, how):
    script = f"""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
from controlbo.evaluation.fanout import Workers
from tests.controlbo.errands import linger
list(Workers(2).map(linger, {str(tmp_path)!r}, range(9)))
"""
    parent = psutil.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL)
    family = [parent]
    try:
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
        family += parent.children(recursive=True)
        parent.send_signal(how)
        wait_until(lambda: not any(map(alive, family)))
    finally:
        for process in filter(alive, family):
            process.kill()
        parent.wait()


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_a_cluster_that_cannot_work_says_so(lab):
    lab.open(SIMPLE, SHOTS)

    def complaint(address, patience):
        with dask.config.set({"distributed.comm.timeouts.connect": f"{patience}s"}):
            run = lab.cli("replay", "--scheduler", address)
        assert run.status == 1
        return run.err

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "No Dask scheduler answers" in complaint(f"127.0.0.1:{deaf.getsockname()[1]}", 1)
    with cluster_of(0) as cluster:
        # The same patience covers connecting, which takes longer on a busy machine.
        assert any("has no workers. Start some" in complaint(cluster.scheduler_address, s) for s in (1, 5, 30))


def test_bad_workers_are_refused(lab, monkeypatch):
    lab.open(SIMPLE, SHOTS)
    lab.refuses("replay", "--workers", 0, saying="workers must be")
    lab.refuses("replay", "--scheduler", "node", saying="tcp://node:8786")
    lab.refuses("replay", "--workers", 2, "--scheduler", "127.0.0.1:1", saying="either")
    monkeypatch.delitem(sys.modules, "controlbo.evaluation.cluster", raising=False)
    monkeypatch.setitem(sys.modules, "distributed", None)
    lab.refuses("replay", "--scheduler", "127.0.0.1:1", saying="pip install '.[cluster]'")


def test_workers_are_sent_no_password(lab, monkeypatch):
    sent, usual = [], Workers.map
    monkeypatch.setattr(Workers, "map", lambda self, *job: sent.append(pickle.dumps(job)) or usual(self, *job))
    lab.write("physics.py", PHYSICS)
    adapter = '[adapter]\nkind = "python"\ntarget = "rig:Rig"\noptions = { key = "hunter2" }'
    lab.open('database = "hunter2.db"\n' + OWN_PRIOR + adapter, SHOTS).replay(steps=1, seeds=1)
    assert [b"hunter2" in job for job in sent] == [False]


@pytest.mark.both_databases
def test_an_interrupted_or_extended_replay_resumes(lab):
    lab.open(SIMPLE + CONTEXT, SHOTS)

    def interrupt(task, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with Campaign.open(lab.file, progress=interrupt) as campaign, pytest.raises(KeyboardInterrupt):
        campaign.replay(["random"], steps=3, seeds=4)
    resumed, fresh = fresh_runs(lab, methods=["random"], steps=3, seeds=4)
    assert fresh == 1
    assert fresh_runs(lab, methods=["gp", "random"], steps=3, seeds=5)[1] == 6
    assert resumed == lab.open(SIMPLE + CONTEXT, SHOTS, "other.toml").replay(["random"], steps=3, seeds=4)


def test_a_changed_input_never_reuses_a_run(lab):
    lab.write(
        "physics.py", "from pathlib import Path\n" + edited(PHYSICS, "- shots.c", "- int(Path('at').read_text())")
    )
    lab.write("at", "3")
    campaign = lab.open(OWN_PRIOR, SHOTS)
    options = {"methods": ["multiscale"], "steps": 1, "seeds": 1}
    changes = {
        "nothing stored": lambda: None,
        "steps": lambda: options.update(steps=2),
        "order": lambda: options.update(chronological=True),
        "seed": lambda: lab.edit("[parameters]", "seed = 5\n[parameters]"),
        "goal": lambda: lab.edit("maximize", "minimize"),
        "method": lambda: lab.edit("[method]", '[method]\naim = "find_best"'),
        "pool": lambda: campaign.amend(1, {"y": 1e-12}, reason="typo"),
        "warm start": lambda: campaign.import_files([lab.write("old.csv", "x,c,y\n1,1,1\n2,2,2")], "old"),
        "exclusion": lambda: campaign.amend(1, dataset="old", exclude=True, reason="junk"),
        "the prior's data": lambda: lab.write("at", "4"),
        "the prior's source": lambda: lab.write("physics.py", (lab.folder / "physics.py").read_text() + "# new"),
    }
    for name, change in changes.items():
        change()
        assert [fresh_runs(lab, **options)[1] for _ in range(2)] == [1, 0], name


def test_a_replay_works_on_a_database_that_is_read_only(lab):
    lab.open(SIMPLE, SHOTS).close()
    file = lab.folder / "campaign.db"
    locked = file.read_bytes()[:18] + b"\3" + file.read_bytes()[19:]  # SQLite's own mark, which binds root too
    file.write_bytes(locked)
    run = lab.cli("replay", "--methods", "random", "--steps", 2, "--seeds", 3, "--json")
    assert len(run.json()["methods"]["random"]["runs"]) == 3
    assert run.err.count("without being stored") == 1
    assert file.read_bytes() == locked


def test_a_simulated_campaign_is_the_one_that_run_would_drive(lab):
    campaign = lab.open(SIMULATED + "poor_data = true")
    result = campaign.simulate(["gp", "random"], shots=6, seeds=2)
    assert campaign.history().empty
    trials, (gp, random) = campaign.run(6), result["methods"].values()
    assert gp["runs"][0]["parameters"] == [trial.parameters for trial in trials]
    np.testing.assert_equal(
        np.array(gp["runs"][0]["outcomes"], float), campaign.history()["time_to_tearing"].to_numpy()
    )
    assert gp["runs"][1]["contexts"] == random["runs"][1]["contexts"] != random["runs"][0]["contexts"]
    gap = random["paired"]["mean_outcome"]["difference"]
    assert gap == pytest.approx(random["mean_outcome"] - gp["mean_outcome"])
    assert fresh_runs(lab, "simulate", methods=["random"], shots=6, seeds=2)[1] == 0
    assert "simulated shots" in lab.cli("simulate", "--shots", 6, "--seeds", 2).out
    lab.edit("poor_data = true", "offset = 0.1")
    assert fresh_runs(lab, "simulate", methods=["random"], shots=6, seeds=2)[1] == 2


def test_the_best_simulated_shot_is_one_that_met_the_constraints(lab):
    """The sooner a plasma tears, the likelier it is to disrupt."""
    outcomes = '[outcomes]\ntime_to_tearing = { goal = "minimize" }\ndisrupted = { at_most = 0 }\n'
    text = TOKAMAK[: TOKAMAK.index("[outcomes")] + outcomes + RANDOM + '[adapter]\nkind = "tokamak"\nrotation = true'
    campaign = lab.open(text)
    scores = campaign.simulate(["random"], shots=20, seeds=1)["methods"]["random"]
    campaign.run(20)
    times, safe = campaign.history()["time_to_tearing"], campaign.history()["disrupted"] == 0
    assert scores["best_outcome"] == times[safe].min() > times.min()
    assert scores["feasible_rate"] == safe.mean()


def test_a_stored_run_does_not_serve_once_a_module_that_the_plant_imports_has_changed(lab, monkeypatch):
    lab.write("plant.py", "from plant_costs import COST\ndef fire(trial):\n    return {'y': COST}\n")
    campaign = lab.open(SIMPLE + '[adapter]\nkind = "python"\ntarget = "plant:fire"\nsimulated = true')
    for cost in (2, 40):
        lab.write("plant_costs.py", f"COST = {cost}")
        monkeypatch.delitem(sys.modules, "plant_costs", raising=False)  # as in a new process
        assert campaign.simulate(["random"], shots=2, seeds=1)["methods"]["random"]["mean_outcome"] == cost


def test_each_simulated_plant_is_closed(lab):
    plant = "class Plant:\n    def run(self, trial):\n        return {'y': 1}\n"
    lab.write("plant.py", plant + "    def close(self):\n        with open('closed', 'a') as file: file.write('.')\n")
    campaign = lab.open(SIMPLE + '[adapter]\nkind = "python"\ntarget = "plant:Plant"\nsimulated = true')
    campaign.simulate(["random"], shots=2, seeds=3)
    assert (lab.folder / "closed").read_text() == "..."


def test_a_simulation_counts_violations_and_goes_on(lab):
    lab.write("plant.py", "def fire(trial):\n    return dict.fromkeys(('y', 'loss'), trial.parameters['x'])\n")
    campaign = lab.open("""
        parameters.x = { low = 0, high = 10, start = 1 }
        outcomes = { y = { goal = "maximize" }, loss = { at_most = 3, critical = true } }
        adapter = { kind = "python", target = "plant:fire", simulated = true }
    """)
    scores = campaign.simulate(["random"], shots=10, seeds=1)["methods"]["random"]
    kept = [setting["x"] <= 3 for setting in scores["runs"][0]["parameters"]]
    assert (len(kept), all(kept[:5])) == (10, False)
    assert scores["feasible_rate"] == sum(kept) / 10


@pytest.mark.parametrize("adapter", ['"manual"', '"replay"', '"python"\ntarget = "rig:fire"'])
def test_simulate_refuses_a_real_machine_before_touching_it(lab, adapter):
    lab.write("rig.py", "open('touched', 'w').close()\ndef fire(trial): return {'y': 1}")
    lab.write("campaign.toml", f"{SIMPLE}[adapter]\nkind = {adapter}")
    lab.refuses("simulate", saying="only a built-in simulator")

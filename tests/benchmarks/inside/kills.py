"""Kills a driver in streamed shots, and holds the database against the machine's own log."""

import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections import Counter

import numpy as np

from adapters.live.command import _Shot
from controlbo import Campaign, ControlboError
from controlbo.engine.pilot import Flight
from experiments_db.storage.journal import Journal
from tests.inside.kit import CULTURE, GREEDY, machine_log, reactor

LIVE = '[method.live]\nevery = 66\nreplan = {}\nstop_if = "time > 100 and feasible < {}"\n'


def _drive(file, rng):
    warnings.simplefilter("ignore")
    with Campaign.open(file) as campaign:
        _arm(rng)
        campaign.run(10, confirm=lambda trial: GREEDY)


def _arm(rng):
    """Has this process die just before or just after one of the steps that an order takes, or at any time."""

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    steps = [(Journal, "append"), (Flight, "_record"), (_Shot, "_order"), (_Shot, "result")]
    owner, name = steps[rng.integers(len(steps))]
    original, calls, after = (
        getattr(owner, name),
        iter(range(rng.integers(8 if owner is Journal else 2))),
        rng.random() < 0.5,
    )
    flying, fly = threading.Event(), Flight.fly

    def watched(*arguments):
        if flying.is_set() and next(calls, None) is None:
            if after:
                original(*arguments)
            die()
        return original(*arguments)

    def begun(*arguments):
        if not flying.is_set() and rng.random() < 0.25:
            threading.Timer(rng.uniform(0, 1.5), die).start()
        flying.set()
        return fly(*arguments)

    setattr(owner, name, watched)
    Flight.fly = begun


def run(folder, kills, seed):
    """`folder` has the culture with its model."""
    file, context = folder / "campaign.toml", multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "torch", "controlbo.methods.bo.replanning"])
    done = 0
    for number in range(kills):
        rng = np.random.default_rng([seed, number])
        live = LIVE.format(*[("true", 0), ("true", 2), ("false", 2)][rng.integers(3)])
        text = CULTURE.replace('"multiscale"', '"random"\nwithout = ["traces"]').replace('aim = "find_best"', "")
        file.write_text(text + live + reactor(wait=0.8, hours=[66, 132]))
        driver = context.Process(target=_drive, args=[file, rng])
        driver.start()
        driver.join()
        done += driver.exitcode == -9
        _settle(file)
    with Campaign.open(file) as campaign:
        faults, trials = list(_faults(campaign, machine_log(folder))), campaign._log.all()
    orders = [one for trial in trials for one in trial.interventions]
    return {"kills": done, "faults": faults, "shots": sum(trial.fired for trial in trials), "orders": len(orders)}


def _settle(file):
    """Recovers the open shot. If the machine has never heard of it, a person says so."""
    with Campaign.open(file) as campaign, warnings.catch_warnings(action="ignore"):
        try:
            campaign.run(0)
        except ControlboError:
            time.sleep(1)
            [trial] = campaign.status()["open"]
            assert trial["id"] not in [line["trial"] for line in machine_log(file.parent)]
            campaign.fail(trial["id"], "not fired")


def _faults(campaign, log):
    for (what, number, order), count in Counter((x["what"], x["trial"], str(x.get("order"))) for x in log).items():
        if count > 1:
            yield f"trial {number}: {what} {order} came {count} times"
    for line in log:
        trial = campaign.trial(line["trial"])
        if line["what"] == "order":
            plan = line["order"].get("parameters", {})
            kind = "parameters" if plan else "stop"
            if not any(
                kind in one and one.get("parameters", {}).items() <= plan.items() for one in trial.interventions
            ):
                yield f"trial {trial.id}: an order is not on record"
        if line["what"] == "ended":
            if trial.state != ("stopped" if line["stopped"] else "completed"):
                yield f"trial {trial.id} is {trial.state}"
            if trial.parameters != line["parameters"] and not trial.in_doubt:
                yield f"trial {trial.id} has another setting than was run"
            if len(campaign.shot(trial.id, campaign.name).traces["titre"].time) != line["samples"]:
                yield f"trial {trial.id} has lost samples"
    if unfinished := {x["trial"] for x in log} - {x["trial"] for x in log if x["what"] == "ended"}:
        yield f"trials {unfinished} were cut short"

"""Kills and crowds. CONTROLBO_KILLS sets the number of kills, for a longer run."""

import itertools
import multiprocessing
import os
import random
import time

import pytest

from controlbo import Campaign, InputError
from tests.kit import RANDOM, SIMPLE, play

pytestmark = [pytest.mark.both_databases, pytest.mark.filterwarnings("ignore:.*fork")]
FORK = multiprocessing.get_context("fork")
PER_FILE = 40


def work_until_killed(folder, life, acknowledge):
    with Campaign.open(folder / "campaign.toml") as campaign:
        for round_ in itertools.count(1000 * life):
            samples = [f"{round_ * PER_FILE + i},{t},{t},{round_}\n" for i in range(PER_FILE) for t in range(3)]
            (folder / "new.csv").write_text("shot,time,x,y\n" + "".join(samples))
            campaign.import_files([folder / "new.csv"])
            acknowledge.send(("import", round_))
            for _ in range(2):
                trial = campaign.ask()
                acknowledge.send(("ask", (trial.id, trial.parameters["x"])))
                campaign.tell(trial.id, {"y": trial.id / 7}, measured={"x": trial.id})
                acknowledge.send(("tell", trial.id))


def test_a_kill_at_any_moment_loses_nothing_acknowledged(lab):
    lab.write("campaign.toml", SIMPLE + RANDOM + "warm_start = []")
    rng, said = random.Random(0), {"import": [], "ask": [], "tell": []}
    for life in range(int(os.environ.get("CONTROLBO_KILLS", 10))):
        receive, send = FORK.Pipe(duplex=False)
        worker = FORK.Process(target=work_until_killed, args=(lab.folder, life, send))
        worker.start()
        # Most kills wait for some progress first, so that a slow machine still reaches every step.
        for _ in range(life % 6):
            assert receive.poll(60)
            kind, detail = receive.recv()
            said[kind].append(detail)
        time.sleep(rng.uniform(0, 0.03 if life % 6 else 0.15))
        assert worker.is_alive()
        worker.kill()
        worker.join()
        while receive.poll():
            kind, detail = receive.recv()
            said[kind].append(detail)
        with Campaign.open(lab.file) as campaign:
            campaign.history("campaign")
    history = (campaign := lab.open()).history()
    imported, own = history[history["trial"].isna()], history[history["trial"].notna()].set_index("trial")
    assert set(imported["y"]) >= set(said["import"]) != set()
    assert set(imported.groupby("y").size()) == {PER_FILE}
    assert len(campaign.sql("SELECT * FROM signals")) == 2 * len(imported)
    assert all(own["x"][trial] == x for trial, x in said["ask"])
    completed = own[own["state"] == "completed"]
    assert set(completed.index) >= set(said["tell"]) != set()
    assert list(completed["y"]) == [trial / 7 for trial in completed.index] == list(completed["x.measured"] / 7)


def ask_and_tell(file, person, rounds):
    """Tells its own trials, and races the others for the trial before each."""
    asked, won = [], []
    with Campaign.open(file) as campaign:
        for _ in range(rounds):
            asked.append(campaign.ask(new=True).id)
            for trial in {max(asked[-1] - 1, 1), asked[-1]} - set(won):
                try:
                    won.append(campaign.tell(trial, {"y": person}).id)
                except InputError as error:
                    assert "already completed" in str(error)
    return asked, won


@pytest.mark.parametrize(("method", "rounds"), [(RANDOM, 5), ('[method]\naim = "every_shot"', 2)], ids=["random", "gp"])
def test_eight_processes_at_once(lab, method, rounds):
    lab.write("campaign.toml", SIMPLE + method)
    with Campaign.open(lab.write("first.toml", SIMPLE + method)) as first:
        play(first, lambda x: {"y": x}, 5)  # so that the forks need not each import the method
    with FORK.Pool(8) as pool:
        results = pool.starmap(ask_and_tell, [(lab.file, person, rounds) for person in range(8)], chunksize=1)
    assert sorted(trial for asked, _ in results for trial in asked) == list(range(1, 8 * rounds + 1))
    winners = sorted((trial, person) for person, (_, won) in enumerate(results) for trial in won)
    history = lab.open().history()
    assert winners == list(zip(history["trial"], history["y"], strict=True))

"""The same shots give the same history, by any ways in, in any order and however often.

CONTROLBO_SEEDS=300 tries more orders.
"""

import os
import random
from dataclasses import dataclass

import pandas as pd
import pytest

from controlbo import Override
from tests.kit import RANDOM, SIMPLE

pytestmark = pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning", "error:Trial .* is shot")

CAMPAIGN = f"""{SIMPLE}{RANDOM}
[recorded]
key = "ID"
[adapter]
kind = "python"
target = "tests.controlbo.test_ways_in:fire"
"""
REPLIES = []


def fire(trial):
    return REPLIES.pop()


@dataclass
class Shot:
    x: float
    y: float
    number: int | None
    key: str | None
    trial: int | None = None

    @property
    def row(self):
        cells = {"shot": self.number, "ID": self.key, "x": self.x, "y": self.y}
        return {name: cell for name, cell in cells.items() if cell is not None}

    @property
    def dataset(self):
        return "log" if self.number else "notebook"


def trial_for(campaign, shot):
    return shot.trial or campaign.ask(new=True, fix={"x": shot.x}).id


def by_file(lab, campaign, shot):
    name = f"{shot.number or shot.key}.csv"
    campaign.import_files(lab.write(name, pd.DataFrame([shot.row]).to_csv(index=False)), shot.dataset)


def by_frame(lab, campaign, shot):
    campaign.import_files(pd.DataFrame([shot.row]), shot.dataset)


def by_add(lab, campaign, shot):
    shot.trial = campaign.add({"x": shot.x, "y": shot.y}, shot=shot.number, key=shot.key).id


def by_tell(lab, campaign, shot):
    shot.trial = campaign.tell(trial_for(campaign, shot), {"y": shot.y}, shot=shot.number, key=shot.key).id


def by_told_file(lab, campaign, shot):
    file = lab.write("told.csv", pd.DataFrame([shot.row]).to_csv(index=False))
    shot.trial = campaign.tell(trial_for(campaign, shot), file=file).id


def by_sheet(lab, campaign, shot):
    row = {"trial": None, "x": shot.x, "y": shot.y, "shot.machine": shot.number, "shot.key": shot.key}
    for trial in campaign.tell_many(lab.write("sheet.csv", pd.DataFrame([row]).to_csv(index=False))):
        shot.trial = trial.id


def by_reply(lab, campaign, shot):
    if shot.trial is None:  # a machine cannot fire the same shot again
        REPLIES.append({name: cell for name, cell in shot.row.items() if name != "x"})
        shot.trial = campaign.run(1, confirm=lambda trial: Override({"x": shot.x}))[-1].id


WAYS = [by_file, by_frame, by_add, by_tell, by_told_file, by_sheet, by_reply]


def listed(campaign):
    """Gives the shots that were fired, whichever way they came."""
    shots = campaign.history().reindex(columns=["dataset", "state", "shot", "shot.machine", "shot.key", "x", "y"])
    shots = shots[shots["state"] != "abandoned"]
    numbers = shots["shot"].where(shots["dataset"] == "log", shots["shot.machine"].fillna(0))
    return sorted(zip(numbers, shots["shot.key"].fillna(""), shots["x"], shots["y"], strict=True))


def expected(shots):
    return sorted((shot.number or 0, shot.key or "", shot.x, shot.y) for shot in shots)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CONTROLBO_SEEDS", "3"))))
def test_each_shot_counts_once_and_its_corrections_outlive_the_database(lab, seed):
    rng, campaign, shots = random.Random(seed), lab.open(CAMPAIGN), []
    for place in range(4):  # some are repeats, with equal results too, and machine numbers look like those of trials
        number, key = rng.choice([(place + 1, None), (None, f"JD-{place}"), (place + 1, f"JD-{place}")])
        shots.append(Shot(rng.choice([5.0, rng.uniform(0, 10)]), rng.choice([1.0, rng.gauss()]), number, key))
    steps = [(way, shot) for shot in shots for way in rng.choices(WAYS, k=rng.randint(1, 4))]
    rng.shuffle(steps)
    for way, shot in steps:
        way(lab, campaign, shot)
    assert listed(campaign) == expected(shots)
    assert sum(campaign.status()["datasets"].values()) == len(campaign.history())

    told = [shot for shot in shots if shot.trial]
    logged = [(way, Shot(**vars(shot))) for way, shot in steps if way in (by_file, by_frame)]
    for shot in rng.choices(told, k=len(told)):
        shot.y += 1
        which = {"shot": shot.trial, "dataset": "campaign"}, {"where": f"trial == {shot.trial}"}
        campaign.amend(values={"y": shot.y}, reason="recalibrated", **rng.choice(which))
    campaign.close()
    lab.file.with_suffix(".db").unlink()
    campaign = lab.open()
    assert listed(campaign) == expected(told)
    for way, shot in logged:
        way(lab, campaign, shot)
    assert listed(campaign) == expected(shots)

"""What every adapter must do."""

import importlib.util
import os

import pandas as pd
import pytest

from tests.kit import RANDOM, ROOT, TOKAMAK, edited

PROBLEM = TOKAMAK.split("[method]")[0]
MACHINE = """
from adapters.tokamak.shot import context_of, fire

class Machine:
    earlier = 0

    def observe(self):
        return context_of(self.earlier)

    def run(self, trial):
        self.earlier += 1
        return fire(trial.parameters | trial.context, self.earlier - 1)
"""
slow = pytest.mark.skipif(
    not (os.environ.get("CONTROLBO_TEST_TORAX") and importlib.util.find_spec("torax")), reason="needs TORAX; slow"
)


@pytest.mark.parametrize(
    "kind", ["tokamak", "replay", "manual", "python", "command", "epics", "bluesky", pytest.param("torax", marks=slow)]
)
def test_a_run_stores_whole_shots_and_another_goes_on_from_there(lab, adapter_table, kind):
    lab.write("machine.py", MACHINE)
    lab.open(PROBLEM + '[adapter]\nkind = "tokamak"').collect(30, dataset="history", scenario="campaign")
    problem = (ROOT / "docs/examples/torax.toml").read_text().split("[adapter]")[0] if kind == "torax" else PROBLEM
    lab.write("campaign.toml", problem + RANDOM + adapter_table(kind))
    lab.type("3.1", "2.5", "3.2", "4")
    assert [trial["id"] for _ in range(2) for trial in lab.cli("run", "--shots", 1, "--json").json()] == [1, 2]
    campaign = lab.open()
    shots = campaign.history(campaign.name)
    assert list(shots["state"]) == ["completed"] * 2
    assert shots[campaign._config.names].notna().all(axis=None)
    assert campaign.shot(1, campaign.name).origin == (
        "simulated" if kind in ("tokamak", "replay", "torax") else "measured"
    )
    assert not list(lab.folder.glob("*.spool"))


def test_the_same_campaign_gives_the_same_shots_through_every_door(trained, adapter_table):
    trained.write("machine.py", MACHINE)
    database = (trained.folder / "campaign.db").read_bytes()
    histories = {}
    for kind in ("tokamak", "python", "command", "epics"):
        trained.write(f"{kind}.db", database)
        campaign = trained.open(TOKAMAK.split("[adapter]")[0] + adapter_table(kind), name=f"{kind}.toml")
        campaign.run(2)
        histories[kind] = campaign.history("tearing"), list(campaign.shot(2, "tearing").traces["q0"].values)
        pd.testing.assert_frame_equal(histories[kind][0], histories["tokamak"][0], check_like=True)
        assert histories[kind][1] == histories["tokamak"][1]


def test_train_can_use_the_traces_of_live_shots(lab, adapter_table):
    lab.write("machine.py", MACHINE)
    text = edited(TOKAMAK.split("[adapter]")[0], '["archive"]', '["tearing"]', "effort = 0.4", "effort = 0.02")
    lab.open(edited(text, '"multiscale"', '"random"') + adapter_table("python")).run(10)
    assert lab.cli("train", "--json").json()["shots"] == 10

"""What a release stored opens, whole, in every later one. Each schema revision adds its files to released/."""

import json
import shutil

import pytest

from controlbo import Policy
from experiments_db.storage.journal import FORMAT
from experiments_db.storage.schema import REVISION
from tests.kit import RANDOM, ROOT, SIMPLE

RELEASED = ROOT / "tests" / "released"


@pytest.mark.parametrize("revision", sorted({REVISION, *(path.stem for path in RELEASED.glob("*.db"))}))
def test_a_released_database_goes_on(lab, revision):
    for suffix in ("toml", "db"):
        shutil.copy(RELEASED / f"{revision}.{suffix}", lab.folder / f"campaign.{suffix}")
    stored = json.loads((RELEASED / f"{revision}.json").read_text())
    assert lab.cli("history", "--json").json() == stored["history"]
    assert lab.cli("ask", "--json").json() == stored["open"]
    campaign = lab.open()
    assert stored["last_temperature"] in campaign.shot(5).traces["T (K)"].values
    assert campaign.shot(1, "reactor").amendments[0]["old"]["life"] == 12.5
    campaign.tell(stored["open"]["id"], {"life": 20})
    assert "model" in campaign.ask().prediction
    lab.edit("high = 100", "high = 90")  # new rollouts, from the stored weights
    assert "model" in lab.open().ask(new=True).prediction


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_released_journal_restores_its_trials(lab, version):
    shutil.copy(RELEASED / f"journal-{version}.journal", lab.folder / "campaign.journal")
    lab.write("campaign.toml", SIMPLE + RANDOM)
    assert lab.cli("history", "--json").json() == json.loads((RELEASED / f"journal-{version}.json").read_text())
    assert list(lab.open().shot(1).traces["ip"].values) == [1, 0.1]


def test_a_released_journal_restores_where_the_machine_was_left(lab):
    shutil.copy(RELEASED / "moves-1.journal", lab.folder / "campaign.journal")
    lab.write("campaign.toml", SIMPLE + RANDOM)
    where = lab.cli("status", "--json").json()["machine"]
    assert where == {"at": "the start", "parameters": {"x": 2}, "certain": True}


def test_a_released_policy_acts_as_it_did():
    stored = json.loads((RELEASED / "policy-1.json").read_text())
    policy = Policy.load(RELEASED / "policy-1.safetensors")
    assert [policy.step(state) for state in stored["states"]] == stored["actions"]

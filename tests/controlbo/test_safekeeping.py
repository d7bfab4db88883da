"""What is stored is neither replaced by an output, nor changed past its journal, nor given a secret."""

import os
import sys

import pytest

from controlbo import InputError, StoreError
from experiments_db import Database
from tests.kit import RANDOM, SIMPLE, edited

pytestmark = pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")

SHARED = 'database = "campaign.db"\n' + SIMPLE
LATIN = "40 \udcb0C"  # what a Latin-1 terminal gives for a degree sign


@pytest.fixture
def two_campaigns(lab):
    campaign, other = lab.open(SHARED, "shot,x,y\n5,3,3\n"), lab.open(SHARED, name="other.toml")
    campaign.add({"x": 1, "y": 1})
    other.add({"x": 2, "y": 2})
    return campaign, other


def test_a_filter_leaves_other_campaigns_trials_alone(lab, two_campaigns):
    campaign, other = two_campaigns
    done = campaign.amend(values={"x": 7}, where="shot <= 8", reason="from the notebook")
    assert [one["dataset"] for one in done["amended"]] == ["history", "campaign"]
    with Database.open("campaign.db") as database:
        assert database.amend(values={"x": 8}, where="shot <= 8", reason="again")["matched"] == 1
        with pytest.raises(InputError, match='name = "other"'):
            database.amend(1, {"x": 7}, dataset="other", reason="why")
    for which in ([1], ["--where", "shot > 0"]):
        lab.refuses("amend", *which, "x=7", "--dataset", "other", "--reason", "why", saying="journal")
    assert other.trial(1).parameters == {"x": 2}


def test_a_correction_that_cannot_be_journaled_is_refused(lab, two_campaigns, monkeypatch):
    campaign, _ = two_campaigns

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="No trial is corrected"):
        campaign.amend(values={"x": 7}, where="shot <= 8", reason="why")
    assert campaign.sql("select count(*) n from amendments where dataset = 'history'")["n"][0] == 0


@pytest.mark.parametrize(
    "command",
    [
        ["history", "--format", "csv", "-o"],
        ["sql", "select 1", "--format", "json", "-o"],
        ["nearest", "x=1", "--format", "csv", "-o"],
        ["report", "-o"],
        ["copy"],
    ],
)
def test_no_output_replaces_a_file_of_the_product(lab, two_campaigns, command):
    os.link("other.journal", "hard.html")
    (lab.folder / "soft.csv").symlink_to("campaign.journal")
    kept = ["campaign.journal", "other.journal", "later.journal", "other.toml", "hard.html", "soft.csv"]
    for target in [*kept, "campaign.db-journal", "campaign.serve.log", ".campaign.tokens"]:
        lab.refuses(*command, target, saying="will not be overwritten")


def test_an_output_does_not_take_the_place_of_a_database_to_come_or_of_the_candidates(lab):
    lab.write("campaign.toml", 'database = "lab.csv"\n' + SIMPLE + '[method]\ncandidates = "pool.csv"')
    lab.write("pool.csv", "x\n1\n2\n")
    for command in (["history", "-o", "lab.csv"], ["ask", "-o", "lab.csv"], ["history", "-o", "pool.csv"]):
        lab.refuses(*command, saying="own file or database")


@pytest.mark.parametrize(
    "adapter",
    [
        f'kind = "command"\nrun = ["{sys.executable}", "-c", "import sys; sys.exit(str(sys.argv))", "--token=TOK3N", '
        '"--api-key", "TOK3N2", "-t", "a1b2c3d4e5f6g7h8TOK3M"]\napply = ["true", "TOK3N"]',
        'kind = "python"\ntarget = "leaky:Rig"\noptions = { url = "https://me:TOK3N@rig" }',
    ],
    ids=["command", "python"],
)
def test_an_adapters_secret_is_not_stored_even_if_a_failure_echoes_it(lab, adapter):
    code = "class Rig:\n  def __init__(self, url): self.url = url\n  def run(self, trial): raise ValueError(self.url)"
    lab.write("leaky.py", code)
    campaign = lab.open(f"{SIMPLE}{RANDOM}[adapter]\n{adapter}")
    assert "***" in campaign.run(1)[0].reason
    campaign.copy_to("copy.db")
    for name in ("campaign.db", "campaign.journal", "copy.db"):
        assert b"TOK3" not in (lab.folder / name).read_bytes()


def test_an_argument_that_is_not_valid_text_is_refused(lab):
    campaign = lab.open(SIMPLE + RANDOM, "shot,x,y,who\n5,3,3,me\n")
    campaign.ask()
    for command in (
        ["fail", 1, "--reason", LATIN],
        ["amend", 5, "y=1", "--reason", LATIN],
        ["amend", 5, f"who={LATIN}", "--reason", "why"],
        ["tell", 1, "y=1", "--key", LATIN],
        ["nearest", f"who={LATIN}"],
        ["sql", f"select '{LATIN}'"],
        ["history", "--where", f"who == '{LATIN}'"],
    ):
        lab.refuses(*command, saying="valid text")


@pytest.mark.parametrize(("missing", "account"), [("", (3, 21, 2, 20)), ("missing = { mesh = 1 }", (3, 12, 1, 10))])
def test_shots_from_before_a_fidelity_are_counted_as_they_are_charged(lab, missing, account):
    campaign = lab.open(SIMPLE)
    campaign.add({"x": 1, "y": 9})
    mesh = "mesh = { choices = [1, 2], target = 2, cost = [1, 10] }\n[outcomes]"
    lab.write("campaign.toml", edited(SIMPLE, "[outcomes]", mesh) + f"[recorded]\n{missing}")
    for mesh in (1, 2):
        campaign.add({"x": 2, "mesh": mesh, "y": mesh})
    status = campaign.status()
    spent = status["spent"]
    assert (spent["runs"], status["cost"], spent["runs_at_target"], spent["at_target"]) == account
    assert status["best_shot"]["trial"] == (3 if missing else 1)

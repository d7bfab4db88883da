"""The loop under seeded mixes of faults. tests/benchmarks/faults.py plays many more."""

import pytest

from tests.faults import World

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.mark.both_databases
def test_no_mix_of_faults_fires_twice_breaks_a_rule_or_loses_a_result(lab, server):
    counts = World(lab.folder, lab.database("campaign.toml"), seed=2 if server else 1).play(10 if server else 24)
    assert len({kind.split(":")[0] for kind in counts}) >= 5


@pytest.mark.parametrize(
    ("part", "broken", "finding"),
    [
        ("experiments_db.storage.journal.Journal.append", lambda *_: None, "fired twice|was lost"),
        ("controlbo.campaign.Campaign._reread", lambda self, driving=True: self._planner, "broke a rule"),
    ],
    ids=["no journal", "stale rules"],
)
def test_the_checks_notice_a_broken_loop(lab, monkeypatch, part, broken, finding):
    monkeypatch.setattr(part, broken)
    with pytest.raises(AssertionError, match=finding):
        World(lab.folder, lab.database("campaign.toml"), seed=1).play(100)

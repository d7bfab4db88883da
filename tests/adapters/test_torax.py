import importlib.util
import os

import pytest

from tests.kit import RANDOM, ROOT

EXAMPLE = (ROOT / "docs/examples/torax.toml").read_text()


@pytest.mark.skipif(not os.environ.get("CONTROLBO_TEST_TORAX"), reason="slow; set CONTROLBO_TEST_TORAX=1")
def test_twenty_shots_beat_random_feasible_ones(lab):
    chance = lab.open("seed = 1\n" + EXAMPLE + RANDOM, name="random.toml")
    while len(feasible := chance.history("random", where="q_min >= 1")) < 20:
        chance.run(1)
    campaign = lab.open(EXAMPLE)
    campaign.run(20)
    best = campaign.status()["best_shot"]["outcomes"]
    print(f"Best: {best}. Median of 20 feasible among {len(chance.history())} random: {feasible['Q_fusion'].median()}")
    assert best["q_min"] >= 1
    assert best["Q_fusion"] > feasible["Q_fusion"].median()
    assert campaign.shot(1).traces["q_min"].values[-1] == campaign.history()["q_min"][0]


def test_a_negative_power_is_refused_since_torax_would_take_it(lab):
    lab.open(EXAMPLE).ask()
    lab.edit("low = 5", "low = -5")
    lab.refuses("run", "--shots", 1, saying="above 0 for ecrh_power")


@pytest.mark.skipif(importlib.util.find_spec("torax") is not None, reason="TORAX is installed")
def test_the_missing_extra_gives_its_install_command(lab):
    lab.open(EXAMPLE).ask()
    lab.refuses("run", "--shots", 1, saying="pip install '.[torax]'")

"""The snippets in the explanations do what their pages say."""

import runpy

import pytest

from tests.docs.pages import DOCS, blocks
from tests.kit import edited

PHYSICS = DOCS / "explanations/physics.md"
INSIDE_A_SHOT = DOCS / "explanations/inside-a-shot.md"
RIG = """
[parameters]
power = { low = 0.5, high = 3.0 }
gas = { choices = ["H", "D"] }

[outcomes]
gain = { goal = "maximize" }
"""


def test_a_formula_finds_the_minimum_between_its_shots(lab):
    campaign = lab.open("[parameters]\nkick = { low = -4, high = 4 }\n" + blocks(PHYSICS, "toml")[0])
    for kick in (-4, -3, -2, 2, 3, 4):
        campaign.add({"kick": kick, "position": 200 + 300 * kick})
    assert campaign.history()["miss"].iloc[-1] == 900
    assert campaign.best().parameters["kick"] == pytest.approx(1, abs=0.2)


def test_the_prior_steers_the_first_shot_and_its_unknown_is_found(lab):
    gain = runpy.run_path(str(lab.write("physics.py", blocks(PHYSICS, "python")[0])))["gain"]
    campaign = lab.open(RIG + blocks(PHYSICS, "toml")[1])
    assert campaign.preview().parameters == {"power": pytest.approx(2, abs=0.5), "gas": "D"}
    best = campaign.optimize(lambda setting: float(gain(setting | {"knee": 1.4})), shots=3)
    assert best.prediction["unknowns"]["knee"]["determined"]
    assert best.prediction["unknowns"]["knee"]["mean"] == pytest.approx(1.4, abs=0.05)


def test_a_fidelity_is_answered_at_its_target(lab):
    campaign = lab.open(edited(RIG, "[outcomes]", blocks(PHYSICS, "toml")[2] + "[outcomes]"))
    assert campaign.optimize(lambda setting: -((setting["power"] - 2) ** 2), shots=6).parameters["mesh"] == "fine"
    assert campaign.status()["cost"] == campaign.history()["mesh"].map({"coarse": 1, "fine": 20}).sum()


def test_a_shot_is_replanned_by_hand_and_in_a_run(culture, monkeypatch):
    """The model is the one that the tests in tests/inside share, so none is trained for this."""
    culture.write("culture.py", (DOCS / "examples/culture.py").read_text())
    monkeypatch.syspath_prepend(culture.folder)
    example = edited(blocks(INSIDE_A_SHOT, "py")[0], "culture.toml", culture.file.name)
    assert runpy.run_path(str(culture.write("inside.py", example)))["trial"].state == "running"
    culture.file.write_text(culture.file.read_text() + blocks(INSIDE_A_SHOT, "toml")[0])
    assert culture.cli("run", "--shots", 1).status == 0
    assert culture.open().trial(2).interventions

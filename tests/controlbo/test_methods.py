"""What every method must do, whatever it is built from."""

import numpy as np
import pytest

from controlbo import ControlboWarning
from controlbo.kinds import KINDS, bayesian
from controlbo.surrogates.gp.inference import Inference
from controlbo.surrogates.gp.kernel import Kernel
from tests.kit import SIMPLE, play

MIXED = """
limits = ["a + 0.01 * puff <= 1"]
[parameters]
a = { low = 0, high = 1, step = 0.05, max_change = 0.3 }
puff = { low = 0.1, high = 100, log = true }
gas = { choices = ["H", "D"] }
coils = { choices = [4, 1, 2] }
[context]
wall = { choices = ["C", "W"] }
[outcomes]
y = { goal = "minimize" }
[method]
prior = "physics:loss"
"""


def machine(a, puff, gas, coils, wall):
    return None if gas == "H" and coils == 4 else {"y": (a - 0.5) ** 2 + np.log10(puff) ** 2 + (gas == "H")}


@pytest.mark.parametrize("kind", [name for name, kind in KINDS.items() if issubclass(kind, bayesian.GP)])
def test_every_method_keeps_the_rules_and_survives_a_restart(lab, kind):
    lab.write("physics.py", "def loss(shots):\n    return shots.a + (shots.gas == 'H')")
    text, context = MIXED + f'kind = "{kind}"', lambda: {"wall": "W"}
    trials = play(lab.open(text), machine, 8, context)
    restarted = [play(lab.open(text, name="again.toml"), machine, 4, context) for _ in range(2)]
    assert [t.parameters for t in restarted[0] + restarted[1]] == [t.parameters for t in trials]
    batch = lab.open().ask_many(3, context())
    assert len({str(trial.parameters) for trial in batch}) == 3
    settings = [trial.parameters for trial in trials + batch]
    for setting in settings:
        assert setting["a"] == round(round(setting["a"] * 20) / 20, 2)
        assert 0.1 <= setting["puff"] <= 100
        assert setting["a"] + 0.01 * setting["puff"] <= 1 + 1e-12
        assert repr((setting["gas"], setting["coils"])) in [repr((g, c)) for g in "HD" for c in (1, 2, 4)]
    assert np.abs(np.diff([setting["a"] for setting in settings])).max() <= 0.3 + 1e-12
    assert lab.open().best(context()).parameters.keys() == settings[0].keys()


@pytest.mark.parametrize(("part", "name", "modelled"), [(Kernel, "fitted", True), (Inference, "condition", False)])
def test_a_fit_that_fails_falls_back_with_a_warning(lab, monkeypatch, part, name, modelled):
    def broken(*_, **__):
        raise np.linalg.LinAlgError("not positive definite")

    campaign = lab.open(SIMPLE, {"x": range(8), "y": np.arange(8) * len(name) / 7})  # fits of the same shots are kept
    monkeypatch.setattr(part, name, broken)
    with pytest.warns(ControlboWarning, match="fit failed"):
        trial = campaign.ask()
    assert trial.parameters["x"] > 7  # past the shots, whether for their trend or for the room there
    assert ("outcomes" in trial.prediction) == modelled

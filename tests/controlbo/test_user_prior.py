import numpy as np
import pytest

from tests.kit import CONTEXT, SIMPLE, play

OWN = SIMPLE + CONTEXT + '[method]\nkind = "multiscale"\nprior = "physics:gain"'


def with_prior(lab, body, more=""):
    lab.write("physics.py", f"import numpy as np\ndef gain(shots):\n    return {body}")
    return lab.open(OWN + more)


def peak(x, at):
    return np.exp(-((x - at) ** 2) / 2)


def test_the_first_proposal_follows_the_users_model(lab):
    campaign = with_prior(lab, "np.exp(-(shots.x - shots.c) ** 2 / 2)")
    for c in (2, 7):
        trial = campaign.ask({"c": c})
        assert trial.parameters["x"] == pytest.approx(c, abs=0.7)
        assert trial.prediction["model"]["expects"] == pytest.approx(peak(trial.parameters["x"], c))


def test_a_shifted_model_costs_few_shots(lab):
    campaign = with_prior(lab, "np.exp(-(shots.x - shots.c) ** 2 / 2)")
    contexts = iter(np.random.default_rng(0).uniform(2, 7, 12))
    trials = play(campaign, lambda x, c: {"y": peak(x, c + 1.5)}, 12, lambda: {"c": next(contexts)})
    assert np.mean([trial.outcomes["y"] for trial in trials[6:]]) > 0.85
    assert trials[-1].prediction["model"]["shift"]["x"] == pytest.approx(-1.5, abs=0.6)


def test_a_wrong_model_loses_its_trust(lab):
    campaign = with_prior(lab, "np.sin(3 * shots.x)", '\naim = "find_best"')
    trials = play(campaign, lambda x, c: {"y": 1 - ((x - 7) / 4) ** 2}, 16, lambda: {"c": 5})
    assert trials[0].prediction["model"]["trust"] > 0.7
    assert trials[-1].prediction["model"]["trust"] < 0.3
    assert campaign.best({"c": 5}).parameters["x"] == pytest.approx(7, abs=0.7)


@pytest.mark.parametrize(
    ("body", "saying"),
    [
        ("shots.x * np.nan", "gave nan at"),
        ("{'yy': shots.x}", "no outcome"),
        ("{'y': np.ones((2, len(shots)))}", "in the shape (2, "),
        ("shots.q", "AttributeError"),
        ("1.0", "one finite number per row"),
        (")", "Syntax"),
    ],
)
def test_a_broken_model_is_named(lab, body, saying):
    with_prior(lab, body)
    lab.refuses("ask", "--context", "c=1", saying=["physics:gain", saying])

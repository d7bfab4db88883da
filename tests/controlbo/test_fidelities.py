import pytest

from controlbo import InputError
from tests.kit import edited, play

MESH = 'mesh = { choices = ["coarse", "fine"], target = "fine", cost = [1, 20] }'
TEXT = f'[parameters]\nx = {{ low = 0, high = 10 }}\n{MESH}\n[outcomes]\ny = {{ goal = "maximize" }}'


def hill(x):
    return -((x - 7) ** 2)


def test_cheap_runs_find_the_answer_and_best_gives_it_at_the_target(lab):
    campaign = lab.open(TEXT)
    trials = play(campaign, lambda x, mesh: {"y": hill(x) + 3 * (mesh == "coarse")}, 12)
    fine = sum(trial.parameters["mesh"] == "fine" for trial in trials)
    assert 1 <= fine <= 6
    assert campaign.best().parameters == {"x": pytest.approx(7, abs=0.3), "mesh": "fine"}
    status = campaign.status()
    assert status["cost"] == 12 + 19 * fine
    assert status["spent"] == {"runs": 12, "runs_at_target": fine, "at_target": 20 * fine}
    assert status["best_shot"]["parameters"]["mesh"] == "fine"
    assert f"Spent {status['cost']:g}" in lab.cli("status").out
    assert campaign.ask(fix={"mesh": "coarse"}).parameters["mesh"] == "coarse"


def test_a_misleading_fidelity_gets_little_of_the_spending(lab):
    campaign = lab.open(edited(TEXT, "[1, 20]", "[1, 4]"))
    play(campaign, lambda x, mesh: {"y": hill(x if mesh == "fine" else 9 - x)}, 18)
    status = campaign.status()
    assert status["spent"]["at_target"] >= 0.8 * status["cost"]
    assert campaign.best().parameters["x"] == pytest.approx(7, abs=0.3)


def test_a_target_with_many_digits_is_not_rounded_away(lab):
    campaign = lab.open(edited(TEXT, MESH, "mesh = { low = 1024, high = 131072, target = 131072, cost = [1, 3] }"))
    trials = play(campaign, lambda x, mesh: {"y": hill(x) + 2000 / mesh}, 10)
    assert 131072 in [trial.parameters["mesh"] for trial in trials]
    assert campaign.status()["spent"]["at_target"] > 0


def test_a_range_costs_linearly_between_its_ends(lab):
    campaign = lab.open(edited(TEXT, MESH, "mesh = { low = 10, high = 110, step = 10, target = 110, cost = [1, 11] }"))
    trials = play(campaign, lambda x, mesh: {"y": hill(x) + 20 / mesh}, 10)
    assert campaign.status()["cost"] == pytest.approx(sum(trial.parameters["mesh"] / 10 for trial in trials))
    assert campaign.best().parameters == {"x": pytest.approx(7, abs=0.5), "mesh": 110}


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        (("[1, 20]", "[1]"), "each choice"),
        (('target = "fine"', 'target = "exact"'), "not one of"),
        ((", cost = [1, 20]", ""), "both"),
    ],
)
def test_half_a_fidelity_is_refused(lab, change, saying):
    lab.write("campaign.toml", edited(TEXT, *change))
    lab.refuses("status", saying=["mesh", saying])


def test_best_is_never_given_at_a_cheap_fidelity(lab):
    lab.write("cheap.csv", "x,mesh\n2,coarse\n7,coarse\n")
    text = TEXT + '\n[method]\ncandidates = "cheap.csv"'
    campaign = lab.open(text, {"x": [1, 4, 7, 9], "mesh": "coarse", "y": [hill(x) for x in (1, 4, 7, 9)]})
    with pytest.raises(InputError, match="No candidate has mesh = fine"):
        campaign.best()

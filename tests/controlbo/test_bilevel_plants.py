"""`simulate` on a user's bilevel plant, against replies that are known in closed form."""

import numpy as np
import pytest

from controlbo import Campaign, ControlboError, ControlboWarning
from tests.bilevel_kit import SQUARE
from tests.kit import edited

X, Z = "x = { low = 0, high = 1", "z = { low = 0, high = 1"
COARSE = edited(SQUARE, X, X + ", step = 0.25")
ADAPTER = '[adapter]\nkind = "python"\ntarget = "plant:Plant"\n'
# It gives only the outcome that is wanted. By default the reply is z = 1 - x.
PLANT = """
import numpy as np

class Plant:
    simulated = True

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def observe(self):
        return {{"c": self.rng.uniform(0.2, 0.8)}}

    def run(self, trial):
        [name] = trial.wanted
        names = trial.parameters | trial.context | {{"np": np}}
        value = eval({formulas}[name], names) + {noise} * self.rng.normal()
        return {{name: value}} | eval({also!r}, names)
"""


def write_plant(lab, noise=0, also="{}", **formulas):
    formulas = {"F": "x * z", "f": "-(z + x - 1) ** 2"} | formulas
    lab.write("plant.py", PLANT.format(formulas=formulas, noise=noise, also=also))


def simulated(lab, text=COARSE, shots=3, **plant):
    """One run, and the x that it recommends. Within the opening, that x is a random one."""
    write_plant(lab, **plant)
    [run] = lab.open(text + ADAPTER).simulate("bilbo", shots=shots, seeds=1)["methods"]["bilbo"]["runs"]
    return run, run["recommendation"]["x"]


def test_methods_are_scored_by_what_the_leader_gets_after_the_plants_reply(lab):
    write_plant(lab)
    campaign = lab.open(edited(COARSE, Z, Z + ", step = 0.25") + ADAPTER)
    arguments = "--methods", "bilbo,nested", "--shots", 9, "--seeds", 2
    result = lab.cli("simulate", *arguments, "--json").json()
    assert (result["scoring"], result["objective"], "optimum" in result) == ("leader_gets", "F", False)
    for method in result["methods"].values():
        x = np.array([run["recommendation"]["x"] for run in method["runs"]])
        assert [run["reply"]["z"] for run in method["runs"]] == pytest.approx(1 - x)
        assert (method["leader_gets"], method["feasible_rate"]) == (pytest.approx(np.mean(x * (1 - x))), 1)
    assert "leader_gets" in result["methods"]["nested"]["paired"]
    text = lab.cli("simulate", *arguments).out
    assert text.startswith("F at the recommendation, after 9 simulated shots")
    assert "the best reply that a search of the plant finds. Higher is better" in text
    assert not any(campaign.status()["trials"].values())
    campaign.report(page := lab.folder / "report.html")
    assert "a search of the plant" in page.read_text()
    write_plant(lab, F="-1")  # so the stored runs do not serve
    assert campaign.simulate("bilbo", shots=3, seeds=1)["methods"]["bilbo"]["leader_gets"] == -1


@pytest.mark.parametrize("key", ["", "simulated = false"])
def test_a_plant_that_is_not_declared_simulated_is_not_even_imported(lab, key):
    declared = "True" if key else "False"
    lab.write("plant.py", f"open('imported', 'w').close()\nclass Plant:\n    simulated = {declared}")
    lab.open(COARSE + ADAPTER + key)
    lab.refuses("simulate", saying="simulated = true")
    assert not (lab.folder / "imported").exists()


def test_a_function_in_python_with_minimised_goals_and_named_choices():
    def plant(trial):
        x, z = trial.parameters["x"], trial.parameters["z"]
        return {"F": {"cheap": x, "dear": 5}[z], "f": {"cheap": 1, "dear": 0.5}[z]}

    campaign = Campaign(
        parameters={
            "x": {"low": 0, "high": 1, "level": "upper"},
            "z": {"choices": ["cheap", "dear"], "level": "lower"},
        },
        outcomes={"F": {"goal": "minimize", "level": "upper"}, "f": {"goal": "minimize", "level": "lower"}},
        adapter={"kind": "python", "target": plant, "simulated": True},
    )
    with campaign:
        result = campaign.simulate("random", shots=2, seeds=1)
    [run] = result["methods"]["random"]["runs"]
    assert (run["reply"], run["leader_gets"], "Lower is better" in result["note"]) == ({"z": "dear"}, 5, True)


@pytest.mark.parametrize(("noise", "within"), [(0, 0.001), (0.01, 0.02)])
def test_the_search_finds_the_higher_of_two_basins(lab, noise, within):
    run, _ = simulated(
        lab, noise=noise, F="z", f="np.exp(-((z - 0.2) / 0.3) ** 2) + 1.1 * np.exp(-((z - 0.9) / 0.08) ** 2)"
    )
    assert [run["reply"]["z"], run["leader_gets"]] == pytest.approx([0.9, 0.9], abs=within)


@pytest.mark.parametrize(("noise", "bound", "feasible"), [(0, 0.2, False), (0.01, 0.5, True)])
def test_the_followers_constraint_binds_its_reply_and_the_leaders_is_judged_there(lab, noise, bound, feasible):
    text = COARSE + f'G = {{ at_most = {bound}, level = "upper" }}\ng = {{ at_most = 0.3, level = "lower" }}\n'
    run, _ = simulated(lab, text, noise=noise, f="z", G="z", g="z")
    assert (run["reply"]["z"], run["feasible"]) == (pytest.approx(0.3, abs=0.001 + 2 * noise), feasible)


def test_limits_bind_the_reply_and_max_change_does_not(lab):
    run, x = simulated(lab, 'limits = ["z <= 0.5 + x / 4"]' + edited(COARSE, Z, Z + ", max_change = 0.01"), f="z")
    assert run["reply"]["z"] == pytest.approx(0.5 + x / 4, abs=0.001)


def test_an_indifferent_follower_favours_the_leader(lab):
    run, _ = simulated(lab, edited(COARSE, Z, Z + ", step = 0.1"), F="z", f="-max(abs(z - 0.4), 0.25)")
    assert run["reply"] == {"z": 0.6}


def test_the_score_is_taken_in_the_plants_next_context(lab):
    run, _ = simulated(lab, COARSE + "[context]\nc = { low = 0, high = 1 }\n", shots=9, F="z", f="-(z - c) ** 2")
    assert run["leader_gets"] == pytest.approx(run["context"]["c"], abs=0.001)
    assert run["context"] not in run["contexts"]


def test_an_observed_follower_replies_by_itself(lab):
    text = edited(COARSE, Z, Z + ", observed = true", 'f = { goal = "maximize", level = "lower" }\n', "")
    run, x = simulated(lab, text, shots=8, noise=0.01, F="x * (1 - x)", also="{'z': 1 - x}")
    assert (x, run["reply"], run["leader_gets"]) == (0.5, {"z": 0.5}, pytest.approx(0.25, abs=0.005))
    assert [one["x"] + one["z"] for one in run["parameters"]] == [1] * 8
    lab.refuses("simulate", "--methods", "nested", saying="observed")


def test_an_outcome_may_come_from_traces(lab):
    text = edited(COARSE, 'f = { goal = "maximize",', 'f = { goal = "maximize", mean = { signal = "s" },')
    plant = "def fire(trial):\n    z = trial.parameters['z']\n    s = [-abs(z - 0.3)] * 2\n"
    lab.write("plant.py", plant + "    return {'F': z, 'traces': {'time': [0, 1], 's': s}}\nfire.simulated = True")
    campaign = lab.open(edited(text, Z, Z + ", step = 0.1") + edited(ADAPTER, ":Plant", ":fire"))
    [run] = campaign.simulate("bilbo", shots=2, seeds=1)["methods"]["bilbo"]["runs"]
    assert (run["leader_gets"], None in run["outcomes"]) == (pytest.approx(0.3), False)


def test_a_setting_that_fails_is_no_reply(lab):
    run, _ = simulated(lab, shots=6, F="z / (z < 0.6)", f="z / (z < 0.6)")
    assert run["reply"]["z"] == pytest.approx(0.6, abs=0.001)
    assert None in run["outcomes"]


def test_a_run_without_a_reply_has_no_score(lab):
    with pytest.warns(ControlboWarning, match="no feasible reply"):
        run, _ = simulated(lab, COARSE + 'g = { at_least = 2, level = "lower" }\n', g="z")
    assert (run["reply"], run["leader_gets"], run["feasible"]) == (None, None, False)
    assert "none" in lab.cli("simulate", "--methods", "bilbo", "--shots", 3, "--seeds", 1).out
    with pytest.raises(ControlboError, match=r"Every simulated shot failed.*ZeroDivisionError"):
        simulated(lab, F="1 / 0", f="1 / 0")

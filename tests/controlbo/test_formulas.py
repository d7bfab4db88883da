import numpy as np
import pandas as pd
import pytest

from controlbo import ControlboWarning
from tests.kit import SIMPLE, edited, play

AIMED = """
[parameters]
x = { low = 0, high = 10 }
[context]
aim = { low = 0, high = 20 }
[outcomes]
spot = {}
miss = { goal = "minimize", formula = "abs(spot - aim)" }
"""
PAIR = """
[parameters]
x = { low = 0, high = 10 }
[outcomes]
a = {}
b = {}
total = { goal = "maximize", formula = "a + 2 * b - x" }
ratio = { formula = "a / b" }
"""


def test_the_history_computes_it_for_told_and_imported_shots_and_follows_the_file(lab):
    campaign = lab.open(PAIR, {"x": [1, 2], "a": [3, None], "b": [4, 5], "total": [99, 7]})
    trial = campaign.ask()
    assert trial.wanted == ["a", "b"]
    lab.refuses("tell", trial.id, "a=1", saying="b is missing")
    lab.refuses("tell", trial.id, "a=1", "b=1", "total=3", saying=["total is computed", "a, b"])
    with pytest.warns(ControlboWarning, match="a / b is a division by zero at a = 6, b = 0"):
        campaign.tell(trial.id, {"a": 6, "b": 0}, measured={"x": 5})
    np.testing.assert_array_equal(campaign.history()[["total", "ratio"]], [[10, 0.75], [7, np.nan], [1, np.nan]])
    assert campaign.status()["best_shot"]["outcomes"] == {"a": 6, "b": 0, "total": 1}
    lab.edit("2 * b - x", "ratio")
    assert lab.open().history()["total"][0] == 3.75


@pytest.mark.parametrize(
    ("formula", "saying"),
    [
        ("a / (b - b)", "division by zero"),
        ("a / 0", "division by zero"),
        ("total + ratio", "cycle, "),
        ("a + c", "'c' is not a known name"),
        ("a.real", "not a known name"),
        ("min(a)", "min, max and count of several"),
        ("a +", "not a whole expression"),
    ],
)
def test_an_unsound_formula_is_refused(lab, formula, saying):
    lab.write("campaign.toml", edited(PAIR, "a / b", formula))
    lab.refuses("status", saying=["campaign.toml", "formula", saying])


def test_uncertainty_goes_through_a_linear_formula_as_algebra_says(lab):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, 12)
    said = lab.open(PAIR, {"x": x, "a": np.sin(x), "b": np.cos(x) + rng.normal(0, 0.1, 12)}).predict({"x": 8})
    a, b, total = (said["outcomes"][name] for name in ("a", "b", "total"))
    widths = [one["high"] - one["low"] for one in (a, b, total)]
    assert total["mean"] == pytest.approx(a["mean"] + 2 * b["mean"] - 8, abs=0.02)
    assert widths[2] == pytest.approx(np.hypot(widths[0], 2 * widths[1]), rel=0.2)


def test_a_new_target_needs_nothing_relearned_and_old_shots_need_none(lab):
    x = np.linspace(0, 10, 9)
    campaign, aims = lab.open(AIMED, {"x": x, "spot": x**2 / 5}), iter([3, 17, 9, 1, 12])
    play(campaign, lambda x, aim: {"spot": x**2 / 5}, 5, lambda: {"aim": next(aims)})
    assert campaign.best({"aim": 7.2}).parameters["x"] == pytest.approx(6, abs=0.05)
    spots = campaign.predict(pd.DataFrame({"x": 4, "aim": [0, 20]}))["spot"]
    assert spots[0] == pytest.approx(spots[1]) == pytest.approx(3.2, abs=0.05)


def test_a_context_that_also_moves_a_reading_is_found_to(lab):
    x, aim = np.random.default_rng(0).uniform(0, 10, (2, 25))
    campaign = lab.open(AIMED, {"x": x, "aim": aim, "spot": x + aim / 2})
    assert campaign.best({"aim": 8}).parameters["x"] == pytest.approx(4, abs=0.3)


def test_a_formula_as_a_constraint_and_a_context_that_divides_by_zero(lab):
    x = np.linspace(0, 10, 9)
    text = edited(AIMED, "spot = {}", 'spot = { goal = "maximize" }', 'goal = "minimize"', "at_most = 2")
    campaign = lab.open(edited(text, "abs(spot - aim)", "spot / aim"), {"x": x, "spot": 2 * x})
    assert 5.5 < campaign.best({"aim": 6}).parameters["x"] <= 6
    lab.refuses("ask", "--context", "aim=0", saying=["miss", "division by zero", "aim = 0"])


def test_every_face_takes_a_formula(lab):
    x = np.linspace(0, 10, 30)
    campaign = lab.open(PAIR, {"x": x, "a": np.sin(x), "b": 2 + np.cos(x)})
    assert campaign.replay("gp", steps=6, seeds=1)["methods"]["gp"]["best_outcome"] > 0
    campaign.ask_many(2, sheet="batch.csv")
    assert {"a", "b", "total.predicted"} <= set(columns := pd.read_csv("batch.csv").columns)
    assert "total" not in columns
    assert campaign.botorch_model().outcome_names == ["a", "b"]
    campaign.report("report.html")
    assert "could not be made" not in (lab.folder / "report.html").read_text()


MONITORED = SIMPLE + "monitor = {}\n"
POWER = """
[parameters]
volts = { low = 1, high = 100 }
amps = { low = 1, high = 10 }
[context]
cooling = { low = 0, high = 2 }
[outcomes]
rate = { goal = "maximize" }
watts = { formula = "volts * amps" }
load = { formula = "watts / cooling", at_most = 150 }
"""


@pytest.mark.parametrize("high", [90, 1e35])
@pytest.mark.parametrize(
    "limit",
    [
        'loss = { formula = "monitor", at_most = 50 }',
        'half = { formula = "monitor / 2" }\nleft = { formula = "100 - 2 * half", at_least = 50, critical = true }',
        'loss = { formula = "monitor * x", at_most = 350 }',
    ],
)
def test_a_measured_violation_of_a_formula_is_not_smoothed_away(lab, limit, high):
    x = np.linspace(0, 10, 41)
    monitor = np.where(x == 7, high, np.random.default_rng(0).normal(10, 0.3, 41))
    campaign = lab.open(MONITORED + limit, {"x": x, "y": -((x - 7) ** 2), "monitor": monitor})
    assert campaign.predict({"x": 7})["feasible"] < 0.1
    assert campaign.predict({"x": 3})["feasible"] > 0.99
    assert abs(campaign.best().parameters["x"] - 7) > 0.1


@pytest.mark.parametrize(
    ("formula", "limit", "verdicts"),
    [
        ("monitor", "at_most = 50", ["doubt", "broke"]),
        ("monitor", "at_least = 50", ["doubt", "met"]),
        ("100 - monitor", "at_least = 50", ["doubt", "broke"]),
        ("100 - twice / 2", "at_most = 50", ["doubt", "met"]),
        ("1 / twice", "at_least = 0.01", ["doubt", "broke"]),
        ("abs(monitor - 20)", "at_most = 30", ["doubt", "broke"]),
        ("(monitor - 20) ** 2", "at_least = 50", ["doubt", "met"]),
        ("min(monitor, 40)", "at_most = 50", ["met", "met"]),
        ("twice - monitor", "at_most = 50", ["doubt", "doubt"]),
        ("max(monitor, unread)", "at_most = 50", ["doubt", "broke"]),
    ],
)
def test_a_lower_bound_of_a_reading_settles_a_formula_only_where_it_must(lab, formula, limit, verdicts):
    text = MONITORED + 'unread = {}\ntwice = { formula = "2 * monitor" }\n'
    text += f'loss = {{ formula = "{formula}", {limit}, critical = true }}'
    campaign = lab.open(text, {"x": [1, 2], "y": [1, 2], "monitor": [10, 70], "monitor.at_least": [True, True]})
    assert campaign.history()["shot.violation"].tolist() == [verdict == "broke" for verdict in verdicts]
    if "met" in verdicts:  # the search begins at the best shot that is known to have been safe
        assert campaign.ask().parameters == {"x": 2}
    else:
        lab.refuses("ask", saying="no setting is known to be safe")


def test_a_lower_bound_of_a_reading_leaves_the_model_in_doubt(lab):
    x = np.linspace(0, 10, 6)
    shots = {"x": x, "y": x, "monitor": [5] * 6, "monitor.at_least": [True] * 6}
    campaign = lab.open(MONITORED + 'left = { formula = "10 - monitor", at_least = 1 }', shots)
    assert campaign.predict({"x": 4})["feasible"] == pytest.approx(0.5, abs=0.2)


@pytest.mark.parametrize("kind", ["gp", "random", "botorch"])
@pytest.mark.parametrize("step", ["", ", step = 0.5"])
def test_a_constraint_on_the_setting_alone_always_holds(lab, kind, step):
    campaign = lab.open(edited(POWER, "high = 10 }", f"high = 10{step} }}") + f'[method]\nkind = "{kind}"')
    trials = campaign.ask_many(5, {"cooling": 0.5})
    for trial in trials:
        campaign.tell(trial.id, {"rate": trial.parameters["volts"] * trial.parameters["amps"]})
    trials += [campaign.ask({"cooling": 0.5}), campaign.best({"cooling": 0.5})]
    assert max(trial.parameters["volts"] * trial.parameters["amps"] for trial in trials) <= 75


def test_a_known_constraint_may_leave_a_thin_band_a_few_candidates_or_nothing(lab):
    campaign = lab.open(edited(POWER, "at_most = 150", "at_least = 149.99, at_most = 150"))
    for trial in campaign.ask_many(3, {"cooling": 1}):
        assert 149.99 <= trial.parameters["volts"] * trial.parameters["amps"] <= 150
    lab.refuses("ask", "--context", "cooling=0.001", saying=["No setting meets", "load = watts / cooling", "0.001"])
    lab.refuses("ask", "--context", "cooling=1", "--fix", "volts=2", saying=["volts = 2", "load"])
    lab.write("stock.csv", {"volts": [100, 90, 10], "amps": [10, 9, 2]})
    shots = {"volts": [10, 90, 50], "amps": [2, 9, 5], "cooling": [1] * 3, "rate": [1, 9, 5]}
    campaign = lab.open(POWER + '[method]\ncandidates = "stock.csv"', shots, name="listed.toml")
    assert (
        campaign.ask({"cooling": 1}).parameters == campaign.best({"cooling": 1}).parameters == {"volts": 10, "amps": 2}
    )


def test_a_start_that_breaks_a_known_constraint_is_refused(lab):
    text = edited(
        POWER, " / cooling", "", "high = 100", "high = 100, start = 50", "high = 10 }", "high = 10, start = 4 }"
    )
    lab.write("campaign.toml", text)
    lab.refuses("status", saying="the start breaks the constraint on load, which is 200 there")

"""Followers whose reply jumps, or is observed, through the public interface."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from controlbo import ControlboWarning, InputError
from controlbo.methods.bilbo import indifference
from controlbo.methods.bilbo.optimiser import POLISH
from tests.bilevel_kit import PROBLEMS, SQUARE, answer
from tests.kit import edited

JUMP = 0.6  # up to here the follower replies near z = 0.25, and the leader gets x. Past it, the leader gets nothing
OBSERVED = edited(SQUARE, '1, level = "lower"', '1, level = "lower", observed = true')
WITHOUT_GOAL = edited(OBSERVED, 'f = { goal = "maximize", level = "lower" }\n', "")


def well(z, centre):
    return np.exp(-(((z - centre) / 0.15) ** 2))


TWO_BASINS = {
    "F": lambda x, z: x * well(z, 0.25),
    "f": lambda x, z: well(z, 0.25) + (1 + 0.5 * (x - JUMP)) * well(z, 0.75),
}


def reply_to(x):
    return 0.2 + 0.1 * x if x < JUMP else 0.75


def test_the_chance_of_each_reply_is_that_of_a_students_test(lab):
    """With many shots at each of two replies, the posterior of their difference is known without a GP."""
    shots, rng = 40, np.random.default_rng(0)
    noise = stats.zscore(rng.normal(size=(2, shots)), axis=1, ddof=1)
    error, rows = np.sqrt(2 / shots), []
    for (x, offset), (i, z) in itertools.product([("a", 0), ("b", 5)], enumerate(["near", "far"])):
        gets = 10.0 * (x == "a") - 4 * i
        rows += [
            {"x": x, "z": z, "f": offset + 6 * i * (x == "b") - error * i + e, "F": gets + e / 9} for e in noise[i]
        ]
    text = edited(SQUARE, "x = { low = 0, high = 1", 'x = { choices = ["a", "b"]')
    text = edited(text, "z = { low = 0, high = 1", 'z = { choices = ["near", "far"]')
    best = lab.open(text, pd.DataFrame(rows).to_csv(index=False)).best()
    reply, expected = best.prediction["reply"], stats.t.cdf(1, 2 * shots - 2)
    assert best.parameters == {"x": "a", "z": "near"}
    assert reply["chance"] == pytest.approx(expected, abs=0.05)
    assert reply["leader_gets"]["mean"] == pytest.approx(6 + 4 * reply["chance"], abs=0.02)
    [other] = reply["others"]
    assert (other["parameters"], other["chance"]) == ({"z": "far"}, pytest.approx(1 - reply["chance"]))
    assert other["leader_gets"] == pytest.approx(6, abs=0.02)
    assert "Chance of the reply z = far" in lab.cli("best").out


def test_best_names_a_far_better_x_that_it_passes_over_for_its_doubt(lab):
    noise = stats.zscore(np.random.default_rng(0).normal(size=40), ddof=1)
    rows = [
        {"x": x, "z": z, "F": gets + e / 9, "f": 9 * (z == "near") + e, "G": room + e}
        for (x, gets, room), z, e in itertools.product([("bold", 10, 0.05), ("safe", 0, 5)], ["near", "far"], noise)
    ]
    text = edited(SQUARE, "x = { low = 0, high = 1", 'x = { choices = ["bold", "safe"]')
    text = edited(text, "z = { low = 0, high = 1", 'z = { choices = ["near", "far"]')
    campaign = lab.open(text + 'G = { at_least = 0, level = "upper" }', pd.DataFrame(rows).to_csv(index=False))
    with pytest.warns(ControlboWarning, match=r"At x = bold, F would be about 10.*chance of only [5-8]\d%"):
        assert campaign.best().parameters["x"] == "safe"


def test_a_value_far_from_what_was_expected_is_kept_with_a_warning(lab):
    campaign = lab.open(SQUARE)
    answer(campaign, TWO_BASINS, 12)
    trial = campaign.ask()
    with pytest.warns(ControlboWarning, match=r"Trial 13 has F = 500, where \S+ \(\S+ to \S+\) was expected"):
        assert campaign.tell(trial.id, {"F": 500, "f": TWO_BASINS["f"](**trial.parameters)}).outcomes["F"] == 500


def with_a_spare_parameter(lab, preference, seed=0):
    rng = np.random.default_rng(0)
    x, z, y = rng.random((3, 120))
    table = pd.DataFrame({"x": x, "z": z, "y": y, "F": -((x - 0.5) ** 2) - (y - 0.8) ** 2})
    table["f"] = -4 * (z - x) ** 2 - preference * (y - 0.2) ** 2 + 0.002 * rng.normal(size=len(x))
    text = edited(SQUARE, "[outcomes]", 'y = { low = 0, high = 1, level = "lower" }\n[outcomes]')
    return lab.open(f"seed = {seed}\n{text}", table.to_csv(index=False))


@pytest.mark.parametrize(("preference", "spare"), [(0, 0.8), (0.3, 0.2)])
def test_only_a_follower_that_is_indifferent_is_taken_to_favour_the_leader(lab, preference, spare):
    best = with_a_spare_parameter(lab, preference).best()
    assert best.parameters["y"] == pytest.approx(spare, abs=0.08)
    assert ("indifferent" in best.prediction.get("note", "")) == (not preference)


@pytest.mark.parametrize(("preference", "spare", "dissent"), [(0, 0.8, 0.0), (0.3, 0.2, 1.0)])
def test_one_survey_does_not_decide_whether_the_follower_is_indifferent(lab, monkeypatch, preference, spare, dissent):
    own, calls = indifference.favour, itertools.count()
    monkeypatch.setattr(indifference, "favour", lambda sets: dissent if next(calls) == POLISH else own(sets))
    assert with_a_spare_parameter(lab, preference).best().parameters["y"] == pytest.approx(spare, abs=0.08)
    assert next(calls) > POLISH


@pytest.mark.parametrize("seed", range(4))
def test_best_does_not_profit_from_a_poor_search_for_the_reply(lab, seed):
    """The follower cares little about y, and the leader a lot."""
    best = with_a_spare_parameter(lab, 0.3, seed).best()
    gets, truth = best.prediction["reply"]["leader_gets"], -((best.parameters["x"] - 0.5) ** 2) - (0.2 - 0.8) ** 2
    assert best.parameters["y"] == pytest.approx(0.2, abs=0.01)
    assert gets["low"] < truth < gets["high"]


def test_the_leader_is_scored_after_the_true_reply(lab):
    table = pd.DataFrame(itertools.product(np.arange(8) / 7, (0.25, 0.75)), columns=["x", "z"])
    table = table.assign(**{name: function(table.x, table.z) for name, function in TWO_BASINS.items()})
    gets = table.loc[table.groupby("x").f.idxmax()].set_index("x").F
    result = lab.open(SQUARE, table.to_csv(index=False)).replay(["random", "paper"], steps=7, seeds=3)
    for method in result["methods"].values():
        got = gets[[run["recommendation"]["x"] for run in method["runs"]]].tolist()
        assert [run["leader_gets"] for run in method["runs"]] == pytest.approx(got)
        assert method["leader_loss"] == pytest.approx(gets.max() - np.mean(got))


def test_observed_replies_find_the_jump_in_few_shots(lab):
    campaign, rng = lab.open(WITHOUT_GOAL), np.random.default_rng(0)
    for _ in range(25):
        trial = campaign.ask()
        x = trial.parameters["x"]
        assert (trial.wanted, trial.prediction["observed"]) == (["F"], ["z"])
        told = campaign.tell(trial.id, {"F": TWO_BASINS["F"](x, reply_to(x)) + 0.01 * rng.normal(), "z": reply_to(x)})
        assert (list(told.outcomes), told.measured) == (["F"], {"z": reply_to(x)})
    best = campaign.best()
    assert JUMP - 0.03 < best.parameters["x"] < JUMP
    assert best.parameters["z"] == pytest.approx(reply_to(best.parameters["x"]), abs=0.003)
    assert best.prediction["reply"]["chance"] > 0.95


@pytest.mark.parametrize(("away", "warned"), [(0, True), (0.5, False)])
def test_a_surprise_is_no_slip_if_the_follower_replied_elsewhere(lab, away, warned):
    x = np.linspace(0, 1, 12)
    campaign = lab.open(WITHOUT_GOAL, pd.DataFrame({"x": x, "z": 0.25, "F": x * (1 - x)}).to_csv(index=False))
    trial = campaign.ask()
    with warnings.catch_warnings(record=True, action="always") as caught:
        campaign.tell(trial.id, {"F": 500, "z": (trial.parameters["z"] + away) % 1})
    assert any("if it is a slip" in str(one.message) for one in caught) == warned


def test_recorded_replies_are_followed_along_their_basin_and_never_averaged(lab):
    x = np.array([0, 0.1, 0.2, 0.3, 0.7, 0.8, 0.9, 1])
    z = np.where(x < 0.5, 0.1 + 0.5 * x, 0.9)
    table = pd.DataFrame({"x": x, "z": z, "F": 1 - 0.1 * z})
    campaign = lab.open('limits = ["0.399 <= x <= 0.401"]' + WITHOUT_GOAL, table.to_csv(index=False))
    best = campaign.best()
    assert best.parameters["z"] == pytest.approx(0.3, abs=0.01)
    # The jump is anywhere from 0.3 to 0.7, so it is before 0.4 one time in four.
    assert best.prediction["reply"]["others"][0]["parameters"]["z"] == pytest.approx(0.9, abs=0.1)
    assert best.prediction["reply"]["others"][0]["chance"] == pytest.approx(0.25, abs=0.05)


def test_a_jump_may_pass_at_a_slant_between_x_and_the_nearest_shot(lab):
    """The reference counts the random lines that part the two shots."""
    shots, x = np.array([[0.50, 0.50], [0.56, 0.50]]), np.array([0.49, 0.53])
    rng = np.random.default_rng(0)
    angle, offset = rng.uniform(0, np.pi, 10**6), rng.uniform(-0.1, 0.1, 10**6)
    near, far, here = (np.vstack([shots, x]) - 0.5) @ [np.cos(angle), np.sin(angle)] > offset
    expected = (here == far)[near != far].mean()

    text = edited(WITHOUT_GOAL, "[parameters]", '[parameters]\nw = { low = 0, high = 1, level = "upper" }')
    campaign = lab.open(text, {"x": shots[:, 0], "w": shots[:, 1], "z": [0.2, 0.8], "F": [1.0, 0.0]})
    reply = campaign.predict({"x": x[0], "w": x[1]})["reply"]
    assert expected > 0.1
    assert 1 - reply["chance"] == pytest.approx(expected, abs=0.03)


def test_a_reply_that_is_missing_or_out_of_range_is_refused_and_nothing_is_written(lab):
    campaign = lab.open(OBSERVED)
    assert "1 F=VALUE z=VALUE" in lab.cli("ask").out
    lab.refuses("tell", 1, "F=1", saying="reply lacks z")
    lab.refuses("tell", 1, "F=1", "z=7", saying="z = 7 is outside 0 to 1")
    lab.refuses("tell", 1, "F=1", "z=high", saying="z must be a finite number")
    lab.refuses("tell", 1, "F=1", "z=0.5", "--measured", "z=0.6", saying="given twice")
    assert campaign.trial(1).state == "proposed"
    assert campaign.tell(1, {"F": 1}, measured={"z": 0.5}) == campaign.tell(1, {"F": 1, "z": 0.5})
    lab.refuses("amend", 1, "--measured", "z=7", "--reason", "slip", saying="outside")
    assert campaign.amend(1, {"z": 0.6}, reason="slip")["new"] == {"z.measured": 0.6}
    lab.refuses("ask", "--fix", "z=0.5", saying="cannot be fixed")
    assert campaign.add({"x": 0.1, "z": 0.2, "F": 3}).measured == {"z": 0.2}
    sheet = lab.write("batch.csv", "").with_name("sheet.csv")
    lab.cli("ask", "-o", sheet)
    rows = pd.read_csv(sheet).assign(F=2.0)
    assert rows["trial.wanted"].tolist() == ["F"]
    with pytest.raises(InputError, match=r"under z\.measured"):
        campaign.tell_many(rows)
    with warnings.catch_warnings(action="error", category=ControlboWarning):
        assert campaign.tell_many(rows.fillna({"z.measured": 0.4}))[0].measured == {"z": 0.4}


def test_a_machines_result_without_its_reply_is_kept_but_not_learned_from(lab):
    lab.write("rig.py", "def fire(trial):\n    return {'F': 900.0} if trial.id == 2 else {'F': 1.0, 'z': 0.5}")
    campaign = lab.open(OBSERVED + '[adapter]\nkind = "python"\ntarget = "rig:fire"')
    first, second, *_ = campaign.run(5)
    assert (first.state, first.measured) == ("completed", {"z": 0.5})
    assert (second.state, second.outcomes, "reply lacks z" in second.reason) == ("failed", {"F": 900}, True)
    assert campaign.predict(second.parameters)["outcomes"]["F"]["mean"] == pytest.approx(1)
    lab.refuses("amend", 2, "F=901", "--reason", "found", saying="lacks z. Give it with --measured NAME=VALUE")
    assert campaign.amend(2, {"F": 901}, measured={"z": 0.1}, reason="found")["new"]["state"] == "completed"


def test_the_market_can_be_observed(lab):
    campaign = lab.open(
        edited(PROBLEMS["Electricity market"][0], '0.2, level = "lower"', '0.2, level = "lower", observed = true')
    )
    for trial in campaign.run(8):
        # The dearest rival asks 82, so a bid above that is never run, and a lower one is at the peak.
        if trial.parameters["bid"] > 82:
            assert trial.measured == {"night": 0, "peak": 0}
        else:
            assert trial.measured["peak"] > 0
    lab.refuses("simulate", "--methods", "nested", saying="observed")
    campaign.report(page := lab.folder / "report.html")
    assert "Commanded against measured" not in page.read_text()


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        (edited(SQUARE, '1, level = "upper"', '1, level = "upper", observed = true'), ["[parameters.x]", "follower"]),
        (edited(OBSERVED, "[outcomes]", 'y = { choices = [1, 2], level = "lower" }\n[outcomes]'), "Give it to y"),
        (edited(OBSERVED, "observed", "max_change = 0.1, observed"), "no max_change"),
        (OBSERVED + '[adapter]\nkind = "replay"', "none can be observed"),
    ],
)
def test_a_follower_that_cannot_be_observed_so_is_refused(lab, text, saying):
    lab.write("campaign.toml", text)
    lab.refuses("ask", saying=saying)

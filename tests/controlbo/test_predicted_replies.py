"""`predict` for the leader's parameters alone, against replies that are known in closed form."""

import numpy as np
import pandas as pd
import pytest

from controlbo import ControlboWarning, InputError
from tests.bilevel_kit import SQUARE
from tests.kit import dump, edited
from tests.web.kit import Served

X, Z = "x = { low = 0, high = 1", "z = { low = 0, high = 1"
COARSE = edited(SQUARE, X, X + ", step = 0.5")  # few values of x make the search quick
OBSERVED = edited(COARSE, Z, Z + ", observed = true", 'f = { goal = "maximize", level = "lower" }\n', "")
TWO_REPLIES = edited(COARSE, "[outcomes]", 'y = { low = 0, high = 1, level = "lower" }\n[outcomes]')
CONTEXT = "[context]\nc = { low = 0, high = 1 }\n"


def shots(count=40, **columns):
    """Random settings, with columns that are functions of the table. By default the reply is z = 1 - x."""
    table = pd.DataFrame(np.random.default_rng(0).random((count, 4)), columns=["x", "z", "y", "c"])
    outcomes = {"F": lambda t: t.x * t.z, "f": lambda t: -((t.z + t.x - 1) ** 2)}
    return table.assign(**columns | {name: columns.get(name, own) for name, own in outcomes.items()}).to_csv(
        index=False
    )


def reply(campaign, x, context=None):
    levels = campaign.predict({"x": x}, context)["levels"]
    assert levels["upper"] == {"x": x}
    return levels["lower"]["z"]


def test_every_face_names_the_reply_and_nothing_is_stored(lab):
    campaign = lab.open(COARSE, shots())
    before = dump(lab.database("campaign.toml"))
    said = campaign.predict({"x": 0.2123456})
    assert said["levels"] == {"upper": {"x": 0.2123456}, "lower": {"z": pytest.approx(0.788, abs=0.01)}}
    assert (said["reply"]["chance"], said["reply"]["others"]) == (pytest.approx(1, abs=0.01), [])
    assert said["reply"]["leader_gets"]["mean"] == pytest.approx(0.212 * 0.788, abs=0.01)
    whole = campaign.predict({"x": 0.2123456, **said["levels"]["lower"]})
    assert whole["outcomes"] == said["outcomes"]
    assert not whole.keys() & {"levels", "reply"}
    assert lab.cli("predict", "x=0.2123456", "--json").json() == said
    text = lab.cli("predict", "x=0.2123456").out
    assert text.startswith(f"The follower replies z = {said['levels']['lower']['z']}\nExpected F")
    assert "Chance of this reply: >99%" in text
    assert dump(lab.database("campaign.toml")) == before
    assert Served(lab).post("predict", parameters={"x": "0.2123456"}) == said


def test_the_x_of_best_gets_the_prediction_of_best(lab):
    campaign = lab.open(SQUARE, shots())
    best = campaign.best().prediction
    assert campaign.predict(best["levels"]["upper"]) == best


def test_a_reply_that_jumps_is_sure_on_each_side_and_in_doubt_between(lab):
    noise = np.random.default_rng(1).normal(0, 0.02, 60)
    text = edited(COARSE, Z, 'z = { choices = ["buy", "leave"]')
    table = shots(
        60,
        z=lambda t: np.where(t.z < 0.5, "buy", "leave"),
        F=lambda t: t.x * (t.z == "buy"),
        f=lambda t: (0.6 - t.x) * (t.z == "buy") + noise,
    )
    campaign = lab.open(text, table)
    found = campaign.predict(pd.DataFrame({"x": [0.4, 0.8]}))
    assert found["z"].tolist() == ["buy", "leave"]
    assert found["reply.chance"].min() > 0.99
    assert found["reply.leader_gets"].tolist() == pytest.approx([0.4, 0], abs=0.01)
    doubt = campaign.predict({"x": 0.6})["reply"]
    assert doubt["others"][0]["chance"] == pytest.approx(1 - doubt["chance"])
    assert [doubt["leader_gets"]["low"], doubt["leader_gets"]["high"]] == pytest.approx([0, 0.6], abs=0.01)


def test_a_table_with_contexts_agrees_with_single_predictions(lab):
    campaign = lab.open(COARSE + CONTEXT, shots(f=lambda t: -((t.z - t.x * t.c) ** 2)))
    table = pd.DataFrame({"x": [0.8, 0.8, 0.4], "c": [0.25, 0.75, 0.75]}, index=["b", "a", "b"])
    found = campaign.predict(table)
    assert list(found.index) == ["b", "a", "b"]
    assert found["z"].tolist() == pytest.approx([0.2, 0.6, 0.3], abs=0.03)
    one = campaign.predict({"x": 0.4}, {"c": 0.75})
    outcomes = [value for outcome in one["outcomes"].values() for value in outcome.values()]
    expected = [one["levels"]["lower"]["z"], *outcomes, one["reply"]["chance"], *one["reply"]["leader_gets"].values()]
    assert found.iloc[2].tolist() == pytest.approx(expected)
    assert list(campaign.predict(table[:0])) == list(found)
    lab.write("plan.csv", "x\n0.4\n")
    [row] = lab.cli("predict", "--from", "plan.csv", "--context", "c=0.75", "--json").json()
    assert row == pytest.approx({"x": 0.4, **found.iloc[2]})
    lab.refuses("predict", "x=0.4", saying="context c is missing")


def test_only_the_followers_own_constraints_bind_its_reply(lab):
    text = COARSE + 'G = { at_most = 0.3, level = "upper" }\ng = { at_least = 0, level = "lower" }'
    campaign = lab.open(text, shots(G=lambda t: t.z, g=lambda t: 2 * t.x - 0.2 - t.z))
    said = campaign.predict({"x": 0.3})
    assert said["levels"]["lower"]["z"] == pytest.approx(0.4, abs=0.01)
    assert said["feasible"] < 0.01
    assert "note" not in said
    assert "no reply here that meets its constraints" in campaign.predict({"x": 0.02})["note"]


@pytest.mark.parametrize(("limit", "z"), [("z <= x - 0.1", 0.2), ("z + 2 * x == 1", 0.4)])
def test_limits_bind_the_reply_or_leave_none(lab, limit, z):
    campaign = lab.open(f'limits = ["{limit}", "x >= 0.35"]' + COARSE, shots())
    assert reply(campaign, 0.3) == pytest.approx(z, abs=0.003)
    x = 0.05 if "<" in limit else 0.9
    lab.refuses("predict", f"x={x}", saying=[f"No setting with x = {x} meets the limits", limit])


@pytest.mark.parametrize("leader", [X + ", step = 0.25, max_change = 0.25", "x = { choices = [0, 0.5, 1]"])
@pytest.mark.parametrize("follower", [Z + ", step = 0.2", "z = { choices = [0, 0.4, 0.6, 1]"])
def test_the_reply_keeps_to_its_steps_and_the_leader_need_not(lab, leader, follower):
    assert reply(lab.open(edited(SQUARE, X, leader, Z, follower), shots()), 0.37) == 0.6


def test_a_leader_with_named_choices(lab):
    table = shots(x=lambda t: np.where(t.x < 0.5, "a", "b"), F=lambda t: t.z, f=lambda t: -((t.z - 0.3) ** 2))
    campaign = lab.open(edited(SQUARE, X, 'x = { choices = ["a", "b"]'), table)
    assert [reply(campaign, x) for x in "ab"] == pytest.approx([0.3, 0.3], abs=0.01)


def test_a_leader_outside_its_bounds_gets_a_warning_and_an_answer(lab):
    campaign = lab.open(edited(SQUARE, X, "x = { low = 0.1, high = 0.7, step = 0.3, log = true"), shots())
    with pytest.warns(ControlboWarning, match="x = 0.75 is outside its bounds"):
        assert reply(campaign, 0.75) == pytest.approx(0.25, abs=0.03)
    lab.refuses("predict", "x=0", saying="log scale")


@pytest.mark.parametrize("kind", ["paper", "random"])
def test_the_baselines_name_a_reply_without_its_chance(lab, kind):
    found = lab.open(COARSE + f'[method]\nkind = "{kind}"', shots()).predict(pd.DataFrame({"x": [0.2]}))
    assert found["z"][0] == pytest.approx(0.8, abs=0.01)
    assert found["reply.chance"].isna().all()


def test_an_indifferent_follower_favours_the_leader(lab):
    noise = np.random.default_rng(0).normal(0, 0.002, 120)
    table = shots(120, F=lambda t: -((t.x - 0.5) ** 2) - (t.y - 0.8) ** 2, f=lambda t: noise - 4 * (t.z - t.x) ** 2)
    said = lab.open(TWO_REPLIES, table).predict({"x": 0.3})
    assert said["levels"]["lower"] == pytest.approx({"z": 0.3, "y": 0.8}, abs=0.08)
    assert "indifferent" in said["note"]


def test_an_observed_reply_follows_its_basin_and_its_context(lab):
    table = shots(80, z=lambda t: np.where(t.x < 0.6, 0.2 * t.x + 0.3 * t.c, 0.9))
    campaign = lab.open(OBSERVED + CONTEXT, table)
    assert [reply(campaign, x, {"c": 0.5}) for x in (0.25, 0.85)] == pytest.approx([0.2, 0.9], abs=0.01)


@pytest.mark.parametrize(("step", "z"), [("", 0.38), (", step = 0.1", 0.3)])
def test_an_observed_reply_on_a_limit_stays_there(lab, step, z):
    x = np.linspace(0, 1, 11)
    text = 'limits = ["z <= x"]' + edited(OBSERVED, Z, Z + step)
    said = lab.open(text, {"x": x, "z": x + 0.002, "F": x}).predict({"x": 0.38})
    assert said["levels"]["lower"]["z"] == pytest.approx(z, abs=0.002)
    assert said["reply"]["chance"] > 0.95


def test_a_part_of_either_level_is_refused(lab):
    campaign = lab.open(TWO_REPLIES)
    lab.refuses(
        "predict", "x=0.5", "z=0.5", saying=["reply lacks y", "all of the follower's parameters (z, y), or none"]
    )
    lab.write("plan.csv", "x,y\n0.5,0.5\n")
    lab.refuses("predict", "--from", "plan.csv", saying="reply lacks z")
    lab.refuses("predict", "x=0.5", saying="No shot has F")
    with pytest.raises(InputError, match="The parameter x is missing"):
        campaign.predict({})
    with pytest.raises(InputError, match=r"no column for x\."):
        campaign.predict(pd.DataFrame({"other": [1]}))

"""Runs the examples of the pages on bilevel problems."""

import runpy
import shlex

import pytest

from tests.docs.pages import DOCS, blocks

RECIPES = DOCS / "recipes/bilevel.md"


def commands(lab, block):
    runs = [lab.command(*shlex.split(line, comments=True)[1:]) for line in block.splitlines()]
    assert [run.err for run in runs if run.status] == []
    return runs


def test_the_bilevel_example_ends_where_its_comments_say(lab):
    lab.write("example.py", blocks(RECIPES, "python")[0])
    runpy.run_path("example.py")
    assert lab.open(name="pricing.toml").best().parameters == pytest.approx({"price": 6, "bought": 4}, abs=0.2)

    predict, _, simulate = blocks(RECIPES, "sh")
    [said] = commands(lab, predict)
    assert float(said.out.splitlines()[0].removeprefix("The follower replies bought = ")) == pytest.approx(3, abs=0.2)

    lab.write("shop.py", blocks(RECIPES, "py")[0])
    lab.write("pricing.toml", (lab.folder / "pricing.toml").read_text() + blocks(RECIPES, "toml")[1])
    [compared] = commands(lab, simulate.strip() + " --json")
    for method in compared.json()["methods"].values():
        price = method["runs"][0]["recommendation"]["price"]
        assert method["leader_gets"] == pytest.approx((price - 2) * (10 - price), abs=0.02)


def test_the_observed_follower_is_told_its_reply(lab):
    campaign = lab.open(blocks(RECIPES, "toml")[0], name="observed.toml")
    commands(lab, blocks(RECIPES, "sh")[1])
    trial = campaign.trial(1)
    assert (trial.outcomes, trial.measured, trial.prediction["observed"]) == (
        {"profit": 14.2},
        {"bought": 3.1},
        ["bought"],
    )

"""Runs the examples of the page on cheap functions and learned policies."""

import runpy
import shlex

from tests.docs.pages import DOCS, blocks
from tests.kit import edited

PAGE = DOCS / "recipes/minimize.md"


def test_the_python_examples(lab):
    valley, environment = (runpy.run_path(str(lab.write("example.py", block))) for block in blocks(PAGE, "python"))
    assert valley["result"].fun < 1e-9
    assert environment["env"].observation_space.contains(environment["state"])


def test_training_a_policy(lab):
    lab.write("policy.toml", blocks(PAGE, "toml")[0] + "dimensions = [2]\nbudgets = [30]\n[method.policy]\nepochs = 2")
    lines = edited(blocks(PAGE, "sh")[0], "4000 --workers 2", "16", "qmamba,default", "qmamba,default --seeds 1")
    runs = [lab.command(*shlex.split(line, comments=True)[1:]) for line in lines.splitlines()]
    assert [run.err for run in runs if run.status] == []
    assert list(lab.open(name="policy.toml").history("policy")["state"]) == ["completed"] * 5


def test_the_file_for_an_algorithm_of_your_own(lab):
    assert lab.open(blocks(PAGE, "toml")[1]).status()["method"] == "qmamba"

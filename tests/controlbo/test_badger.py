"""controlbo as an algorithm in Badger. All but the last test need only Xopt."""

import copy
import importlib.util
import itertools
import os
import pickle
import subprocess
import sys

import pandas as pd
import pytest
from xopt import VOCS, Evaluator, Xopt
from xopt.generators import generators, get_generator, get_generator_defaults

from controlbo.badger import Algorithm, register
from tests.docs.pages import blocks
from tests.kit import RANDOM, ROOT

FILE = (
    '[parameters]\nx = { low = 0, high = 1 }\n[outcomes]\nf = { goal = "minimize" }\nc = { at_most = 0.5 }\n' + RANDOM
)
NOISE = itertools.count(0, 1e-3)
ENVIRONMENT = """
from badger import environment

class Environment(environment.Environment):
    name = "bowl"
    variables = {"x": [0, 1]}
    observables = ["f", "c"]
    _x: float = 0.1

    def get_variables(self, names):
        return {"x": self._x}

    def set_variables(self, values):
        self._x = values["x"]

    def get_observables(self, names):
        return {"f": (self._x - 0.7) ** 2, "c": self._x}
"""
RUN_AND_RESUME = """
from contextlib import suppress
from badger.core import run_routine
from badger.errors import BadgerRunTerminated
from badger.factory import list_generators

def run(routine, points):
    with suppress(BadgerRunTerminated):
        run_routine(routine, lambda: 2 * (len(routine.data) >= points), lambda _: None, None, None, verbose=0)

assert "controlbo" in list_generators()
run(routine, 7)
routine.dump("saved.yaml")
run(Routine.from_file("saved.yaml"), 11)
"""


def vocs():
    return VOCS(variables={"x": [0, 1]}, objectives={"f": "MINIMIZE"}, constraints={"c": ["LESS_THAN", 0.5]})


def bowl(point):
    assert list(point) == ["x"], "Badger sets all that a point has on the machine"
    return {"f": (point["x"] - 0.7) ** 2 + next(NOISE), "c": point["x"]}


def loop_of(file):
    return Xopt(generator=Algorithm(vocs=vocs(), file=file), evaluator=Evaluator(function=bowl))


def step(loop):
    loop.evaluate_data(pd.DataFrame(loop.generator.generate(1)))


def test_it_is_listed_and_building_or_loading_it_writes_nothing(lab, monkeypatch):
    monkeypatch.setitem(generators, "controlbo", None)
    monkeypatch.setenv("HOME", str(lab.folder))
    register()
    defaults = get_generator_defaults("controlbo")
    assert list(defaults) == ["file", "seed", "max_travel_distances"]
    algorithm = get_generator("controlbo")(vocs=vocs(), **defaults)
    algorithm.add_data(pd.DataFrame({"x": [0.1], "f": [0.36], "c": [0.1]}))
    assert not list(lab.folder.iterdir())
    pickle.loads(pickle.dumps(copy.deepcopy(algorithm))).generate(1)
    (file,) = lab.folder.glob("controlbo/badger-2*.toml")
    assert list(lab.open(name=file).history("ingested")["f"]) == [0.36]


def test_each_result_is_stored_at_once_and_only_once(lab):
    campaign = lab.open(FILE)
    first = loop_of("campaign.toml")
    first.evaluate_data({"x": 0.1})
    for _ in range(3):
        step(first)
    assert list(campaign.history(campaign.name)["state"]) == ["completed"] * 3
    campaign.amend(2, {"f": 9}, reason="misread")

    second = loop_of("campaign.toml")
    second.generator.add_data(first.data)
    second.evaluate_data(campaign.trial(3).parameters)  # a new measurement where the machine was left
    step(second)
    assert campaign.history()["dataset"].value_counts().to_dict() == {"campaign": 4, "ingested": 2}


@pytest.mark.skipif(not importlib.util.find_spec("badger"), reason="needs Badger: pip install badger-opt")
def test_badger_runs_the_routine_of_the_page_and_resumes_it(lab):
    (lab.folder / "plugins/environments/bowl").mkdir(parents=True)
    (lab.folder / ".config").mkdir()
    lab.write("plugins/environments/bowl/__init__.py", ENVIRONMENT)
    lab.write("plugins/environments/bowl/configs.yaml", "name: bowl")
    lab.write(".config/config.yaml", f"BADGER_PLUGIN_ROOT: {lab.folder / 'plugins'}")
    script = lab.write("routine.py", blocks(ROOT / "docs/recipes/moving-in.md", "py")[0] + RUN_AND_RESUME)
    subprocess.run([sys.executable, script], env=os.environ | {"HOME": str(lab.folder)}, check=True)
    campaign = lab.open(name="bowl.toml")
    assert campaign.history()["dataset"].value_counts().to_dict() == {"bowl": 9, "ingested": 2}
    assert 0.35 < campaign.history().query("c <= 0.5")["x"].max() <= 0.5

import math
import sys
from types import SimpleNamespace

import pytest
from gest_api.vocs import VOCS, ContextualVariable, ContinuousVariable
from xopt import Evaluator, Xopt

from controlbo import ControlboWarning
from controlbo.gest import Generator
from tests.kit import RANDOM

PLAIN = {"variables": {"x": [0, 1]}, "objectives": {"f": "MINIMIZE"}}


def test_it_optimises_inside_a_real_xopt_loop(lab):
    def evaluate(point):
        if point["mass"] == 4:
            raise RuntimeError("no breakdown")
        return {"f": (point["x"] - point["aim"]) ** 2 + (point["mass"] == 1), "heat": point["x"]}

    vocs = VOCS(
        variables={"x": [0, 1], "mass": {1, 2, 4}},
        constants={"aim": 0.8},
        objectives={"f": "MINIMIZE"},
        constraints={"heat": ["LESS_THAN", 0.6]},
    )
    loop = Xopt(generator=Generator(vocs, lab.file), evaluator=Evaluator(function=evaluate), strict=False)
    loop.evaluate_data([{"x": 0.1, "mass": 1}, {"x": 0.1, "mass": 1}])
    for _ in range(14):
        loop.step()
    campaign = lab.open()
    best = campaign.best().parameters
    assert (0.5 < best["x"] <= 0.6, best["mass"]) == (True, 2)  # up against the limit on heat
    status = campaign.status()
    assert status["datasets"] == {"ingested": 2, "campaign": 14}
    assert status["trials"]["failed"] == loop.data["xopt_error"].sum() > 0


def test_suggest_gives_exactly_as_many_points_and_ingest_knows_its_ids(lab):
    generator = Generator(VOCS(**PLAIN), lab.file)
    points = generator.suggest(3) + generator.suggest(None)
    assert [point["_id"] for point in points] == [1, 2, 3, 4]
    with pytest.raises(ValueError, match="no trial 9"):
        generator.ingest([points[0] | {"f": 1}, {"_id": 9, "x": 0.5, "f": 1}])
    with pytest.raises(ValueError, match="at least 1"):
        generator.suggest(-1)
    Generator(VOCS(**PLAIN), lab.file).ingest([points[0] | {"f": 2, "x": 0.25}, points[1] | {"f": math.nan}])
    history = lab.open().history()
    assert (list(history["state"]), history["x.measured"][0]) == (["completed", "failed", "proposed", "proposed"], 0.25)


def test_a_contextual_variable_is_what_it_last_was(lab):
    generator = Generator(
        VOCS(**PLAIN | {"variables": {"x": [0, 1], "c": ContextualVariable(domain=[0, 4])}}), lab.file
    )
    generator.ingest([generator.suggest(1)[0] | {"f": 1, "c": 3.5}])
    assert "c" not in generator.suggest(1)[0]
    assert list(lab.open().history()["c"]) == [2, 3.5]


def test_what_it_cannot_do_is_a_value_error(lab):
    with pytest.raises(ValueError, match="MINIMIZE or MAXIMIZE"):
        Generator(VOCS(**PLAIN | {"objectives": {"f": "EXPLORE"}}), lab.file)
    Generator(VOCS(**PLAIN), lab.file)
    with pytest.raises(ValueError, match="other names"):
        Generator(VOCS(**PLAIN | {"variables": {"z": [0, 1]}}), lab.file)
    with pytest.raises(ValueError, match="leave its domain"):
        Generator(VOCS(**PLAIN | {"variables": {"x": [5, 6]}}), lab.file)
    with pytest.raises(ValueError, match="other goals"):
        Generator(VOCS(**PLAIN | {"objectives": {"f": "MAXIMIZE"}}), lab.file)
    with pytest.raises(ValueError, match="lacks 'f'"):
        Generator(VOCS(**PLAIN), lab.file).ingest([{"x": 0.5, "F": 1}])


def bowl(point):
    return {"f": (point["x"] - 0.3) ** 2 / 3}


def random_loop(lab, vocs=PLAIN, function=bowl):
    Generator(VOCS(**vocs), lab.file)
    if "[method]" not in lab.file.read_text():
        lab.file.write_text(lab.file.read_text() + RANDOM)
    return Xopt(generator=Generator(VOCS(**vocs), lab.file), evaluator=Evaluator(function=function))


def test_it_follows_a_range_that_is_narrowed_and_widened_again(lab):
    loop = random_loop(lab)
    loop.vocs.variables["x"] = [0.2, 0.25]
    assert all(0.2 <= point["x"] <= 0.25 for point in loop.generator.suggest(5))
    lab.edit("low = 0.2", "low = 0.22")
    loop.vocs.variables["x"] = [0, 1]
    with pytest.warns(match=r"x keeps low = 0\.22"):
        loop.step()
    assert lab.open().problem.parameters["x"].bounds == (0.22, 1)


HEATED = PLAIN | {"constraints": {"heat": ["LESS_THAN", 0.6]}, "observables": ["noise"], "constants": {"aim": 1}}


def heated(lab):
    return random_loop(lab, HEATED).generator


@pytest.mark.parametrize(
    ("constraints", "saying"),
    [
        ({"heat": ["LESS_THAN", 0.3]}, "heat at_most = 0.3"),
        ({"heat": ["BOUNDS", 0, 0.6]}, "heat at_least = 0.0"),
        ({"heat": ["GREATER_THAN", 0.2]}, "at_most for heat, and the VOCS has at_least"),
        ({"heat": ["LESS_THAN", 0.6], "noise": ["LESS_THAN", 2]}, "noise at_most = 2"),
        ({"heat": ["LESS_THAN", 0.6], "loss": ["GREATER_THAN", 2]}, "loss at_least = 2"),
    ],
)
def test_a_file_that_allows_more_than_the_vocs_is_refused(lab, constraints, saying):
    Generator(VOCS(**HEATED), lab.file)
    before = lab.file.read_text()
    with pytest.raises(ValueError, match=saying):
        Generator(VOCS(**HEATED | {"constraints": constraints}), lab.file)
    assert lab.file.read_text() == before


@pytest.mark.parametrize(
    ("part", "name", "value", "saying"),
    [
        ("constraints", "heat", ["GREATER_THAN", 0.2], "at_most for heat, and the VOCS has at_least"),
        ("constraints", "loss", ["LESS_THAN", 2], "loss at_most = 2"),
        ("objectives", "f", "MAXIMIZE", "other goals"),
        ("variables", "x", {0.25, 7}, "leave its domain"),
        ("variables", "x", ContextualVariable(domain=[0, 1]), "other names than the VOCS: x"),
        ("constants", "aim", 2, "aim has changed from 1.0 to 2.0"),
        ("constants", "x", 7, "as a variable and as a constant"),
    ],
)
def test_a_change_that_the_file_cannot_follow_stops_every_suggestion(lab, part, name, value, saying):
    generator = heated(lab)
    before = lab.file.read_text()
    getattr(generator.vocs, part)[name] = value
    for _ in range(2):
        with pytest.raises(ValueError, match=saying):
            generator.suggest(1)
    assert (lab.file.read_text(), len(lab.open().history())) == (before, 0)


def test_a_file_that_is_loosened_afterwards_stops_suggestions_and_no_result(lab):
    generator = heated(lab)
    [point] = generator.suggest(1)
    lab.edit("at_most = 0.6", "at_most = 0.9")
    with pytest.raises(ValueError, match=r"heat at_most = 0\.6"):
        generator.suggest(1)
    generator.ingest([point | {"f": 1, "heat": 0.7}])
    assert lab.open().trial(1).outcomes == {"f": 1, "heat": 0.7}


def test_a_constraint_of_the_file_is_tightened_and_never_loosened(lab):
    generator = heated(lab)
    generator.vocs.constraints = {"heat": ["LESS_THAN", 0.5], "noise": ["GREATER_THAN", 1]}
    lab.open().abandon(generator.suggest(1)[0]["_id"])
    lab.edit("at_most = 0.5", "at_most = 0.5, critical = true")
    lab.edit("high = 1.0", "high = 1.0, start = 0.5")
    lab.edit(RANDOM, "")
    generator.vocs.constraints = {"heat": ["LESS_THAN", 0.9]}
    with pytest.warns(match="tighter than the VOCS") as said:
        generator.suggest(1)
    assert [str(one.message).partition(",")[0] for one in said] == [
        "heat keeps at_most = 0.5",
        "noise keeps at_least = 1.0",
    ]
    generator.vocs.constraints = {}
    with pytest.raises(ValueError, match="other names than the VOCS: heat"):
        generator.suggest(1)
    outcomes = lab.open().problem.outcomes
    assert (outcomes["heat"].at_most, outcomes["heat"].critical, outcomes["noise"].at_least) == (0.5, True, 1)


def test_a_bound_of_the_file_outlasts_a_narrower_vocs_and_no_waiting_point_is_handed_out(lab):
    generator = random_loop(lab).generator
    lab.edit("high = 1.0", "high = 0.5")
    generator.suggest(3)
    generator.vocs.variables["x"] = [0, 0.01]
    assert [(point["_id"], point["x"] <= 0.01) for point in generator.suggest(2)] == [(4, True), (5, True)]
    generator.vocs.variables["x"] = [0, 1]
    with pytest.warns(match=r"x keeps high = 0\.5"):
        generator.suggest(1)
    assert lab.open().problem.parameters["x"].bounds == (0, 0.5)


def test_a_range_that_the_generator_wrote_may_widen_but_not_shift_its_steps(lab):
    generator = Generator(VOCS(**PLAIN), lab.file)
    lab.edit("high = 1.0", "high = 1.0, step = 0.25")
    generator.vocs.variables["x"] = [-1, 2]
    generator.suggest(1)
    generator.vocs.variables["x"] = [0.1, 2]
    with pytest.raises(ValueError, match="off its steps"):
        generator.suggest(1)
    assert lab.open().problem.parameters["x"].bounds == (-1, 2)


def test_whole_numbers_and_an_observable_that_is_a_list(lab):
    variables = {"x": ContinuousVariable(domain=[0.5, 9], dtype="int")}
    vocs = PLAIN | {"variables": variables, "observables": ["profile"]}
    loop = random_loop(lab, vocs, lambda point: {"f": 1.5, "profile": [1.0, 2.0]})
    loop.step()
    trial = lab.open().trial(1)
    assert (type(trial.parameters["x"]), trial.outcomes, trial.note) == (int, {"f": 1.5}, "profile = [1.0, 2.0]")


def test_a_loop_resumes_from_its_data_or_its_dump_without_duplicates(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, bowl.__module__, SimpleNamespace(bowl=bowl))
    loop = random_loop(lab)
    loop.evaluate_data([{"x": 0.1}, {"x": 0.1}])
    loop.step()
    loop.dump("run.yaml")
    random_loop(lab).add_data(loop.data)
    random_loop(lab).add_data(loop.data.drop(columns="xopt_runtime"))
    Xopt.from_file("run.yaml").step()
    assert lab.open().status()["datasets"] == {"ingested": 2, "campaign": 2}


@pytest.mark.parametrize("suggested", [True, False])
def test_no_mean_hides_the_violation_of_a_formula(lab, suggested):
    lab.write(
        "campaign.toml",
        "[parameters]\nx = { low = 0, high = 1, start = 0.1 }\n"
        '[outcomes]\nf = { goal = "minimize" }\nr = {}\nloss = { formula = "2 * r", at_most = 10, critical = true }',
    )
    generator = Generator(VOCS(**PLAIN, observables=["r"]), lab.file)
    point = generator.suggest(1)[0] if suggested else {"x": 0.9, "xopt_runtime": 0.5}
    with pytest.warns(ControlboWarning, match="VIOLATION"):
        generator.ingest([point | {"f": 1, "r": reading} for reading in (1, 2, 6)])
    assert lab.open().history()["loss"].tolist() == [12]


def test_a_violation_counts_in_a_point_that_failed_or_that_was_not_suggested(lab):
    lab.write(
        "campaign.toml",
        "[parameters]\nx = { low = 0, high = 1, start = 0.1, max_change = 0.1 }\n"
        '[outcomes]\nf = { goal = "minimize" }\nloss = { at_most = 50, critical = true }',
    )
    generator = Generator(VOCS(**PLAIN, constraints={"loss": ["LESS_THAN", 50]}), lab.file)
    with pytest.warns(ControlboWarning, match="VIOLATION in trial 1"):
        generator.ingest([generator.suggest(1)[0] | {"f": math.nan, "loss": 99}])
    with pytest.warns(ControlboWarning, match="VIOLATION in an ingested point"):
        generator.ingest([{"x": 0.9, "f": 1, "loss": 99}])
    status = lab.open().status()
    assert (status["violations"], status["machine"]["parameters"]) == ([1], {"x": 0.9})


def test_points_that_xopt_removes_are_excluded_until_they_return(lab):
    loop = random_loop(lab)
    loop.evaluate_data([{"x": 0.1}, {"x": 0.1}])
    loop.step()
    loop.step()
    everything = loop.data

    def excluded():
        shots = lab.open().history()
        return sorted(shots[shots["shot.excluded"]][["dataset", "shot"]].to_numpy().tolist())

    loop.remove_data([0, 3])
    assert excluded() == [["campaign", 2], ["ingested", 1]]
    loop.reset_data()
    assert len(excluded()) == 4
    loop.add_data(everything[1:])
    assert (excluded(), len(lab.open().history())) == ([["ingested", 1]], 4)


def test_travel_distances_and_fixed_features_hold(lab):
    loop = random_loop(lab, PLAIN | {"variables": {"z": [0, 1], "x": [0, 10]}})
    loop.evaluate_data({"x": 5.0, "z": 0.25})
    loop.generator.fixed_features = {"z": 0.25}
    loop.generator.max_travel_distances = [0.01]
    with pytest.warns(match="last imported shot"):
        loop.step()
    loop.step()
    assert (set(loop.data["z"]), loop.data["x"].diff().abs().max() <= 0.1 + 1e-9) == ({0.25}, True)
    with pytest.raises(ValueError, match=r"max_change = 0\.01"):
        Generator(loop.vocs, lab.file, max_travel_distances=[0.001], fixed_features={"z": 0.25})


def test_the_machine_is_at_an_ingested_point_that_lacks_an_absent_parameter(lab):
    vocs = VOCS(**PLAIN | {"variables": {"x": [0, 10], "h": [0, 1]}})
    lab.write(
        "campaign.toml",
        '[parameters]\nx = { low = 0, high = 10, max_change = 1 }\nh = { low = 0, high = 1, when = "x >= 8" }\n'
        '[outcomes]\nf = { goal = "minimize" }',
    )
    generator = Generator(vocs, lab.file)
    generator.ingest([point | {"f": 1.0} for point in generator.suggest(1)])
    generator.ingest([{"x": 0.5, "f": 2.0}])
    assert generator.suggest(1)[0]["x"] <= 1.5


def test_readings_of_a_point_that_it_did_not_suggest_are_one_shot(lab):
    random_loop(lab, function=lambda point: {"f": [1.0, 1.0, 4.0]}).evaluate_data({"x": 0.5})
    assert lab.open().history()["f"].tolist() == [2]

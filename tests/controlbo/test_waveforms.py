import json
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.tokamak.plant import Plant, Scenario, fire
from experiments_db.vocabulary.formulas import Formula
from experiments_db.vocabulary.waveforms import sampled_points
from tests.kit import RANDOM, ROOT, edited

TIMED = f"""
[parameters]
on = {{ low = 1, high = 3 }}
power = {{ low = 0, high = 2 }}
[context]
base = {{ low = 0, high = 1 }}
[outcomes]
y = {{ goal = "maximize" }}
[waveforms]
heat = [[0, "base"], ["on", "base"], ["on", "base + power ** 2"]]
{RANDOM}"""


def points_of(on, power, base):
    return {"heat": [[0, base], [on, base], [on, pytest.approx(base + power**2)]]}


def test_a_trial_carries_its_points_through_the_database_and_the_journal(lab):
    campaign = lab.open(TIMED)
    asked = lab.cli("ask", "--context", "base=0.5", "--json").json()
    assert asked["waveforms"] == points_of(**asked["parameters"], base=0.5) == campaign.trial(1).waveforms
    lab.edit("power ** 2", "power")
    campaign.close()
    (lab.folder / "campaign.db").unlink()
    assert lab.open().trial(1).to_json() == asked
    again = lab.cli("ask", "--context", "base=0.5", "--json")
    assert (again.json()["id"], "Do not fire trial 1: [waveforms] has changed" in again.err) == (2, True)


def test_an_override_has_the_points_that_were_fired(lab):
    campaign = lab.open(TIMED)
    power = campaign.ask({"base": 0}).parameters["power"]
    assert campaign.tell(1, {"y": 1}, fired={"on": 2.5}).waveforms == points_of(2.5, power, 0)


def test_a_program_receives_the_points_of_an_edited_shot(lab):
    lab.write(
        "fire.py", "import sys\nopen('got.json', 'w').write(sys.stdin.read())\nprint('{\"outcomes\": {\"y\": 1}}')"
    )
    text = edited(TIMED, "[context]\nbase = { low = 0, high = 1 }\n", "", '"base"', "0", "base + ", "")
    campaign = lab.open(text + f'[adapter]\nkind = "command"\nrun = {json.dumps([sys.executable, "fire.py"])}')
    campaign.run(1, confirm=lambda trial: {"on": 2, "power": 1.5})
    assert json.loads((lab.folder / "got.json").read_text())["waveforms"] == points_of(2, 1.5, 0)


@pytest.mark.parametrize(
    ("points", "saying"),
    [
        ("[[1, 0], [0.5, 1]]", ["heat", "run backwards", "point 2"]),
        ('[["on", 0], [2, 1]]', ["run backwards", "on = 3", "limits"]),
        ('[[0, "1 / power"]]', ["division by zero", "power = 0"]),
        ('[[0, "log(on - 2)"]]', ["log(on - 2) has no finite value"]),
        ('[[0, "powr"]]', ["point 1", "'power'"]),
        ('[[0, "y"]]', ["'y' is not a known name"]),
        ('[[0, "__import__(1)"]]', ["not a known name"]),
        ('[[0, "max(on)"]]', ["use names, numbers"]),
        ("[[0, 1, 2]]", ["[time, value]"]),
        ("[[0, nan]]", ["finite"]),
        ("[]", ["1 to 1,000 points"]),
    ],
)
def test_an_unsound_waveform_is_refused_with_its_cause(lab, points, saying):
    lab.write("campaign.toml", TIMED.replace(TIMED.split("heat = ")[1].split("\n")[0], points))
    lab.refuses("status", saying=["campaign.toml", *saying])


def test_limits_can_keep_times_in_order_and_a_context_outside_its_bounds_is_caught(lab):
    text = edited(TIMED, '[0, "base"]', '["power + base", "base"]')
    campaign = lab.open('limits = ["power + 1 <= on"]' + text)
    assert len(campaign.ask_many(5, {"base": 1})) == 5
    lab.refuses("ask", "--context", "base=9", saying=["heat", "run backwards", "base = 9"])


@given(st.lists(st.tuples(st.integers(0, 8), st.floats(-9, 9)), min_size=1, max_size=6))
def test_sampling_agrees_with_numpy_between_the_points_and_steps_at_their_time(points):
    points = sorted(points, key=lambda point: point[0])
    times, values = np.transpose(points)
    between = np.arange(-1, 10) + 0.25
    np.testing.assert_allclose(sampled_points(points, between), np.interp(between, times, values), atol=1e-12)
    assert dict(zip(times, sampled_points(points, times), strict=True)) == dict(points)


def test_formulas_have_pythons_precedence_and_a_name_may_be_a_functions():
    formula = Formula.parsed("-a ** 2 / max(1, `b c`, 0) + min + sqrt(abs(-4)) * exp(log(3))", ["a", "b c", "min"])
    assert formula({"a": 3, "b c": 2, "min": 10}) == pytest.approx(-4.5 + 10 + 6)
    assert sorted(formula.names) == ["a", "b c", "min"]


def test_timing_matters_on_the_simulated_tokamak(lab):
    text = edited((ROOT / "docs/examples/timing.toml").read_text(), '"multiscale"', '"random"')
    campaign, aimed = lab.open(text), {"p_ech": 2.8, "ramp": 2, "ech_center": 0.54, "ech_width": 0.06}
    [fired] = campaign.run(1, confirm=lambda trial: aimed | {"t_ech": 0.7})[-1:]
    power = campaign.shot(fired.id).traces["ech_power"]
    assert power.time[np.argmax(power.values > 0)] == 0.7
    chances = []
    for t_ech in (0, 0.7, 2):
        points = campaign.problem.waveform_points(aimed | {"t_ech": t_ech, "beta_top": 3.2})
        waves = {name: np.tile(sampled_points(own, 0.02 * np.arange(200)), (200, 1)) for name, own in points.items()}
        held = {"ech_center": np.full(200, 0.57), "ech_width": np.full(200, 0.06)}
        shots = fire(
            Plant(timing=True), Scenario.of_campaign(*np.zeros((2, 200))), waves | held, np.random.default_rng(0)
        )
        chances.append(np.isinf(shots.onset).mean())
    assert chances[1] > max(chances[::2]) + 0.3

"""What lets the steps of a safe search grow, and what keeps its risk test in force."""

import warnings

import numpy as np
import pytest

from controlbo import ControlboWarning, InputError
from controlbo.surrogates.gp.inference import Inference
from tests.controlbo.test_working_point import LINE, START, distance, line
from tests.kit import edited, play

pytestmark = pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")

FIRST_STEP = 0.0062  # 0.03% of the ranges, and its rounding
FAR = {"a": 5.0, "b": 1.0}
RAMP = """
[parameters]
x = { low = 0, high = 10, start = 2 }
[outcomes]
y = { goal = "maximize" }
loss = { at_most = 50, critical = true }
"""


def flat(**_):
    return {"beam": 60, "loss": 10}


def ramp(seed=0):
    rng = np.random.default_rng(seed)
    return lambda x: {"y": x, "loss": 10 * x + rng.normal()}


def started_at(lab, setting):
    return lab.open(edited(LINE, "2.4", repr(setting["a"]), "-3.1", repr(setting["b"])))


def step(trial, earlier):
    return min(distance(trial, one.parameters) for one in earlier)


def risks(campaign):
    """As the gate asks for them."""
    from controlbo.methods.protocols import Situation

    situation = Situation({}, memory=campaign._log.memory(len(campaign._log.all())))
    with warnings.catch_warnings(action="error"):
        return campaign._kind.method().risks(campaign._kind.training_shots(), situation)


@pytest.mark.parametrize(
    "gap",
    [lambda shot, rng: 0.2, lambda shot, rng: rng.normal(0.2, 0.06), lambda shot, rng: 0.2 * (shot % 2)],
    ids=["steady", "noisy", "now and then"],
)
def test_a_readback_that_is_off_neither_lengthens_the_steps_nor_stalls_them(lab, gap):
    campaign, machine, rng, trials = lab.open(LINE), line(), np.random.default_rng(0), []
    for shot in range(13):
        trials.append(trial := campaign.ask())
        assert shot == 0 or step(trial, trials[:-1]) < 1.5 * FIRST_STEP * 2 ** (shot - 1)
        assert trial.prediction.get("feasible", 1) > 0.98
        measured = {name: value + off for name, value in trial.parameters.items() if (off := gap(shot, rng))}
        campaign.tell(trial.id, machine(**trial.parameters), measured=measured)
    assert campaign.status()["violations"] == []
    assert line(noise=0)(**campaign.best().parameters)["beam"] > 85


def test_a_gap_that_the_outcomes_follow_is_learned_from_where_it_was_measured(lab):
    campaign, rng = lab.open(RAMP), np.random.default_rng(0)
    for x in 2 + rng.normal(0, 0.3, 15):
        campaign.add({"x": 2, "y": x, "loss": 10 * x}, measured={"x": x})
    said = [campaign.predict({"x": x})["outcomes"]["y"]["mean"] for x in (1.9, 2.1)]
    assert said[1] - said[0] == pytest.approx(0.2, abs=0.05)
    assert abs(campaign.ask().parameters["x"] - 2) < FIRST_STEP


@pytest.mark.parametrize("how", ["add", "add a violation", "fired", "amend"])
def test_a_setting_that_a_person_chose_lets_no_step_grow(lab, how):
    campaign = lab.open(LINE)
    trials = play(campaign, line(), 3)
    if how == "fired":
        campaign.tell(campaign.ask().id, flat(), fired=FAR)
    elif how == "amend":
        campaign.amend(2, FAR, reason="a typo")
    else:
        campaign.add(FAR | flat() | {"loss": 10 if how == "add" else 51})
    trial = campaign.ask()
    assert min(step(trial, trials), distance(trial, FAR)) < 6 * FIRST_STEP


def test_a_new_working_point_restarts_the_search_and_so_does_an_old_one(lab):
    campaign = lab.open(LINE)
    play(campaign, line(), 9)
    campaign.add(FAR | flat())  # found by hand
    for point in (FAR, START):
        campaign = started_at(lab, point)
        first, second, third = play(campaign, line() if point == START else flat, 3)
        assert (first.parameters, first.prediction["note"]) == (point, "This measures the working point.")
        assert distance(second, point) < FIRST_STEP
        assert distance(third, point) < 4 * FIRST_STEP
        assert distance(campaign.best(), point) < 12 * FIRST_STEP


def test_a_batch_that_begins_at_a_new_working_point_may_be_told_in_any_order(lab):
    play(lab.open(LINE), line(), 9)
    campaign = started_at(lab, FAR)
    for trial in reversed(campaign.ask_many(3)):
        campaign.tell(trial.id, flat())
    assert distance(campaign.ask(), FAR) < 6 * FIRST_STEP


def test_a_start_inside_the_trust_region_goes_on_with_its_steps(lab):
    campaign = lab.open(LINE)
    trials = play(campaign, line(), 9)
    campaign = started_at(lab, campaign.best().parameters)
    trials += play(campaign, line(seed=1), 1)
    assert step(campaign.ask(), trials) > 3 * FIRST_STEP


def test_a_start_inside_the_trust_region_that_has_lost_the_gain_restarts_the_search(lab):
    def machine(x):
        return {"y": x, "loss": 10}

    text = edited(RAMP, "high = 10", "high = 1000")
    *_, before, last = play(lab.open(text), machine, 12)
    between = (before.parameters["x"] + last.parameters["x"]) / 2
    campaign = lab.open(edited(text, "start = 2", f"start = {between}"))
    play(campaign, lambda x: machine(2), 1)
    assert abs(campaign.ask().parameters["x"] - between) < 0.31


def test_a_setting_whose_latest_shot_broke_is_no_centre(lab):
    campaign = lab.open(LINE)
    play(campaign, line(), 1)
    campaign.add(START | {"beam": 60, "loss": 51})
    with pytest.raises(InputError, match="has since broken the critical constraint on loss"):
        campaign.ask()


def test_a_new_goal_leaves_the_risk_test_in_force(lab):
    play(lab.open(RAMP), ramp(), 18)
    campaign = lab.open(RAMP + 'z = { goal = "maximize" }')
    for trial in campaign.ask_many(4):
        assert trial.parameters["x"] < 4.85
    risk = risks(campaign)(trial.parameters)
    assert (risk.probability < 0.003, risk.objections) == (True, [])
    assert risks(campaign)({"x": 5.0}).probability > 0.3


def test_without_any_model_only_safe_shots_are_repeated(lab, monkeypatch):
    def broken(*_, **__):
        raise np.linalg.LinAlgError("not positive definite")

    campaign = lab.open(RAMP)
    safe = [trial.parameters for trial in play(campaign, ramp(seed=5), 9)]
    monkeypatch.setattr(Inference, "condition", broken)
    with pytest.warns(ControlboWarning, match="only settings that were safe are repeated"):
        assert campaign.ask().parameters in safe
    assert not risks(campaign)(safe[2]).objections
    assert risks(campaign)({"x": safe[-1]["x"] + 0.01}).objections


def test_a_fresh_proposal_has_no_objection_and_a_recorded_violation_has_one(lab):
    trip = {"a": 2.401, "b": -3.1}
    campaign, machine = lab.open(LINE, {name: [value] for name, value in (trip | {"loss": 50.1}).items()}), line()
    assert "its latest shot broke a critical constraint" in risks(campaign)(trip).objections
    campaign = lab.open(LINE, name="fresh.toml")
    for _ in range(10):
        risk = risks(campaign)((trial := campaign.ask()).parameters)
        assert ((risk.probability or 0) < 0.003, risk.objections) == (True, [])
        campaign.tell(trial.id, machine(**trial.parameters))


def test_a_somewhat_wrong_prior_without_unknowns_does_not_stall_the_search(lab):
    lab.write(
        "optics.py",
        "from tests.controlbo.test_working_point import line\n"
        "def model(shots):\n    return line(noise=0)(shots['a'] + 0.3, shots['b'])\n",
    )
    campaign = lab.open(LINE + '[method]\nkind = "multiscale"\nprior = "optics:model"')
    play(campaign, line(), 14)
    assert campaign.status()["violations"] == []
    assert line(noise=0)(**campaign.best().parameters)["beam"] > 93


def test_a_critical_formula_is_judged_as_the_same_limit_on_its_reading_is(lab):
    x = np.linspace(2, 4, 12)
    loss = 10 * x + np.random.default_rng(0).normal(size=12)
    direct = lab.open(RAMP, {"x": x, "y": x, "loss": loss})
    text = edited(RAMP, "loss = {", 'kept = {}\nloss = { formula = "100 * (1 - kept)",')
    formula = lab.open(text, {"x": x, "y": x, "kept": 1 - loss / 100}, name="formula.toml")
    for at in (4.4, 4.8, 6, 0):
        risk, expected = (1 - campaign.predict({"x": at})["feasible"] for campaign in (formula, direct))
        assert risk == pytest.approx(expected, rel=0.25, abs=1e-5)


@pytest.mark.parametrize("limit", ["at_most = 50, risk = 0.05", "at_most = 50"])
def test_on_wide_ranges_best_keeps_to_what_the_shots_bear_out(lab, limit):
    campaign = lab.open(edited(LINE, "at_most = 50, critical = true", limit))
    machine = line(0.1, 0.1)
    for _ in range(5):
        play(campaign, machine, 1)
        assert line(0.1, 0.1, noise=0)(**campaign.best().parameters)["loss"] < 50

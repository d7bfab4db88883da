"""Known errors and repeated readings, and the checks of a model."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from controlbo import Campaign, ControlboError, ControlboWarning, InputError
from tests.kit import RANDOM, SIMPLE, edited

PEAK = {"parameters": {"x": (0, 10)}, "outcomes": {"y": "maximize"}}
READINGS = [4.0, 4.5, 5.3]
MEAN, ERROR = np.mean(READINGS), stats.sem(READINGS)


@pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")
def test_an_error_comes_in_by_every_way_and_outlives_the_database(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    row = {"x": 1, "y": MEAN, "y.sem": ERROR}
    campaign.tell(campaign.ask(), MEAN, sem=ERROR)
    campaign.tell(campaign.ask(), {"y": np.array(READINGS)})
    campaign.tell(campaign.ask(), file=pd.DataFrame([row]).drop(columns="x"))
    campaign.add({"x": 2, "y": f"{MEAN} ± {ERROR}"})
    lab.cli("add", "x=3", f"y={MEAN}", "--sem", f"y={ERROR}")
    campaign.tell_many(campaign.ask_table(1).assign(y=MEAN, **{"y.sem": ERROR}))
    campaign.tell_many(pd.DataFrame([{"trial": None} | row]))
    campaign.tell(campaign.tell(campaign.ask(), MEAN), sem=ERROR, outcomes=MEAN)
    campaign.amend(campaign.tell(campaign.ask(), MEAN, sem=9).id, {"y.sem": ERROR}, reason="typo")
    for reply in (pd.Series(READINGS), {"y": MEAN, "sem": ERROR}, {"outcomes": {"y": MEAN}, "sem": {"y": ERROR}}):
        campaign.optimize(lambda setting, reply=reply: reply, 1)
    lab.type(f"{MEAN} +- {ERROR}")
    campaign.run(1)
    campaign.close()
    lab.file.with_suffix(".db").unlink()
    campaign = lab.open(shots=pd.DataFrame([row | {"x": 9}]).to_csv(index=False, sep=";", decimal=","))
    np.testing.assert_allclose(campaign.history()[["y", "y.sem"]], [[MEAN, ERROR]] * 14)
    assert (campaign.trial(9).outcomes, campaign.trial(9).sem) == ({"y": MEAN}, {"y": ERROR})


@pytest.mark.parametrize(
    ("told", "saying"),
    [
        ({"outcomes": 1, "sem": -1}, "from 0 up"),
        ({"outcomes": 1, "sem": "5%"}, "may be relative"),
        ({"outcomes": 1, "sem": {"z": 1}}, "'z' is not an outcome"),
        ({"outcomes": (4.2, 0.1)}, "a mean and its error"),
        ({"outcomes": []}, "no reading"),
        ({"outcomes": [1, "a"]}, "finite number"),
    ],
)
def test_an_error_in_doubt_is_refused(told, saying):
    campaign = Campaign(**PEAK)
    with pytest.raises(InputError, match=saying):
        campaign.tell(campaign.ask(), **told)
    with pytest.raises(InputError, match="cannot be negative"):
        campaign.import_files(pd.DataFrame([{"x": 1, "y": 1, "y.sem": -1}]))


def test_the_ending_is_reserved_and_the_word_is_not():
    with pytest.raises(InputError, match="reserved"):
        Campaign(**PEAK | {"outcomes": {"y.sem": "maximize"}})
    campaign = Campaign(**PEAK | {"outcomes": {"y": "maximize", "sem": {}}})
    campaign.optimize(lambda setting: {"y": 1, "sem": 2}, 1)
    assert (campaign.trial(1).outcomes, campaign.trial(1).sem) == ({"y": 1, "sem": 2}, {})


@pytest.mark.filterwarnings("ignore:VIOLATION")
def test_a_mean_hides_no_violation():
    campaign = Campaign(**PEAK | {"outcomes": {"y": "maximize", "loss": {"at_most": 1, "critical": True}}})
    assert campaign.add({"x": 1, "y": 1, "loss": [0.1, 1.3, 0.1]}).outcomes["loss"] == 1.3


def guarded(**outcomes):
    return Campaign(parameters={"x": {"low": 0, "high": 1, "start": 0.5}}, outcomes={"y": "maximize"} | outcomes)


LIMIT = {"at_most": 9, "critical": True}
SUM = {"h": {}, "g": {}, "loss": LIMIT | {"formula": "h + g"}}


@pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")
@pytest.mark.parametrize(
    ("outcomes", "reply"),
    [
        ({"h": LIMIT}, {"h": [20, "OVLD"]}),
        ({"h": LIMIT}, {"h": (20, 0.1)}),
        ({"h": LIMIT}, {"h": np.array([[1, 20, 2]])}),
        ({"h": LIMIT}, {"h": [-9999, 20]}),
        (SUM, {"h": [1, 1, 20], "g": 0}),
        (SUM, {"h": [-9, -9, 20], "g": [0, 0, -1]}),
        (SUM, {"h": [-9, -9, 20], "g": [-30, 0]}),
    ],
)
def test_no_list_of_readings_hides_a_violation(outcomes, reply):
    campaign = guarded(**outcomes)
    with pytest.raises(ControlboError, match="violation"):
        campaign.optimize(lambda setting: {"y": 1} | reply, 3)
    assert campaign.history()[["h", "shot.violation"]].to_numpy().tolist() == [[20, True]]


@pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")
def test_a_person_s_readings_are_judged_through_a_formula_row_by_row():
    campaign = guarded(**SUM)
    campaign.tell(campaign.ask(), {"y": 1, "h": [1, 7], "g": [7, 1]})
    campaign.tell(campaign.ask(), {"y": 1, "h": [1, 7], "g": [1, 7]})
    campaign.fail(campaign.ask(), "trip", outcomes={"h": [0, 0, 12], "g": 0})
    assert campaign.history()["loss"].tolist() == [8, 14, 12]


@pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")
@pytest.mark.parametrize("bad", [-9999, "OVLD", -np.inf])
def test_a_bad_reading_is_left_out_unless_safety_rests_on_it(bad):
    campaign = guarded(h=LIMIT)
    replies = iter([{"y": [1, 2, bad], "h": 1}, {"y": 1, "h": [8, bad]}])
    campaign.optimize(lambda setting: next(replies), 2)
    assert (campaign.trial(1).outcomes["y"], campaign.trial(2).state) == (1.5, "failed")
    with pytest.raises(InputError, match=str(bad)):
        campaign.add({"x": 0.5, "y": [1, 2, bad], "h": 1})


@pytest.mark.parametrize("method", [{}, {"model": "botorch"}])
@pytest.mark.parametrize(("log", "others"), [(False, None), (False, 0.01), (True, 0.01)])
def test_one_useless_shot_spoils_no_other(log, others, method):
    x = np.linspace(0, 10, 13)
    shots = pd.DataFrame({"x": x, "y": 10 + 5 * np.sin(x / 2), "y.sem": [400, *[others] * 12]})
    campaign = Campaign(**PEAK | {"outcomes": {"y": {"goal": "maximize", "log": log}}}, method=method)
    campaign.import_files(shots)
    assert campaign.predict({"x": np.pi})["outcomes"]["y"]["mean"] == pytest.approx(15, abs=0.2)


def test_faint_shots_do_not_inflate_bright_ones():
    x = np.linspace(0, 10, 11)
    campaign = Campaign(**PEAK | {"outcomes": {"y": {"goal": "maximize", "log": True}}})
    campaign.import_files(pd.DataFrame({"x": x, "y": 10 ** (0.3 * x), "y.sem": 5.0}))
    assert campaign.predict({"x": 9})["outcomes"]["y"]["mean"] == pytest.approx(501, rel=0.03)
    assert campaign.importance()["y"].tolist() == [1]


def test_an_amended_value_says_that_its_error_stays():
    campaign = Campaign(**PEAK)
    campaign.tell(campaign.ask(), pd.Series([4100, 4300]))
    with pytest.warns(ControlboWarning, match="y.sem stays at 100"):
        campaign.amend(1, {"y": 4.2}, reason="unit")


def test_an_error_follows_a_new_unit_and_a_new_name(lab):
    campaign = lab.open(edited(SIMPLE, '"maximize"', '"maximize", unit = "°C"'))
    campaign.add({"x": 1, "y": 20}, sem=0.5)
    lab.edit("°C", "°F")
    campaign.convert("y", 1.8, 32)
    lab.file.write_text(edited(lab.file.read_text(), "y =", "heat =") + '[recorded]\ncolumns = { heat = "y" }')
    assert campaign.history()[["heat", "heat.sem"]].to_numpy().tolist() == [[68, 0.9]]


@pytest.mark.parametrize("log", [False, True])
def test_repeats_are_weighed_by_their_inverse_variance(log):
    errors = np.tile([0.1, 1.0], 20)
    values = 50 + errors * np.random.default_rng(0).normal(size=40)
    campaign = Campaign(**PEAK | {"outcomes": {"y": {"goal": "maximize", "log": log}}})
    campaign.import_files(pd.DataFrame({"x": 5, "y": values, "y.sem": errors}))
    said = campaign.predict({"x": 5})["outcomes"]["y"]
    deviation = (errors**-2).sum() ** -0.5
    assert said["mean"] == pytest.approx(np.average(values, weights=errors**-2), abs=deviation / 2)
    assert (said["high"] - said["low"]) / 3.92 == pytest.approx(deviation, rel=0.35)


def noisy_sine(count, errors=0.1):
    rng = np.random.default_rng(1)
    x, z = rng.uniform(0, 10, (2, count))
    return pd.DataFrame({"x": x, "z": z, "y": np.sin(x) + errors * rng.normal(size=count)})


def with_shots(shots, **keywords):
    campaign = Campaign(**{"parameters": {"x": (0, 10), "z": (0, 10)}, "outcomes": {"y": "maximize"}} | keywords)
    campaign.import_files(shots)
    return campaign


def test_cross_validation_has_not_seen_its_shot():
    shots = noisy_sine(12)
    before, after = (
        with_shots(own).cross_validate() for own in (shots, shots.assign(y=shots["y"] + (shots.index == 4)))
    )
    assert list(before) == ["shot", "dataset", "y", "y.predicted", "y.low", "y.high"]
    assert (before["y.predicted"] == after["y.predicted"]).tolist() == (shots.index == 4).tolist()


def test_its_intervals_are_those_of_single_shots_with_their_own_errors():
    errors = np.tile([0.05, 0.5], 60)
    found = with_shots(noisy_sine(120, errors).assign(**{"y.sem": errors})).cross_validate()
    for error, own in found.groupby(errors):
        assert own["y"].between(own["y.low"], own["y.high"]).mean() > 0.85
        assert 3.5 * error < (own["y.high"] - own["y.low"]).median() < 3.92 * error + 0.3


def test_those_of_an_event_hold_its_times():
    shots = noisy_sine(80)
    shots["y"] = np.minimum(np.random.default_rng(0).exponential(0.5 + shots["x"] / 4), 5)
    life = {"goal": "maximize", "ceiling": 5, "event": {"signal": "ip", "below": 0}}
    found = with_shots(shots, outcomes={"y": life}).cross_validate()
    assert found["y"].between(found["y.low"], found["y.high"]).mean() > 0.88


def test_importance_gives_the_sobol_indices_and_both_have_commands(lab):
    text = edited(SIMPLE, "[outcomes]", "z = { low = 0, high = 10 }\n[outcomes]")
    campaign = lab.open(text, noisy_sine(20).eval("y = 2 * x + z").to_dict("list"))
    assert campaign.importance()["y"].to_dict() == pytest.approx({"x": 0.8, "z": 0.2}, abs=0.03)
    assert [row["input"] for row in lab.cli("importance", "--json").json()] == ["x", "z"]
    assert len(lab.cli("validate", "--json").json()) == 20

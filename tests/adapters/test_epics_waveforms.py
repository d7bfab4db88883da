"""Waveforms as arrays of a real softIoc."""

import pytest

from tests.adapters.test_epics import X, assert_not_fired, campaign_on, fire

STEP = '[waveforms]\nheat = [[0, 0], ["x / 2", 0], ["x / 2", "x"]]'


def test_points_are_written_to_two_arrays_and_need_no_setpoint(lab, rig):
    arrays = {"heat": {"write": "HEAT", "times": "HEAT_TIMES"}}
    campaign = campaign_on(lab, rig, more=STEP, waveforms=arrays, setpoints={})
    assert fire(campaign, 3).state == "completed"
    assert (rig.array("HEAT_TIMES"), rig.array("HEAT"), rig["STARTED"]) == ([0, 1.5, 1.5], [0, 0, 3], 1)
    fire(campaign, 4)
    campaign.apply(2)
    assert (rig.array("HEAT"), rig["STARTED"]) == ([0, 0, 3], 2)


def test_samples_fill_the_array(lab, rig):
    fire(campaign_on(lab, rig, more=STEP, waveforms={"heat": {"write": "HEAT", "step": 1}}), 5)
    assert (rig.array("HEAT"), rig["X"]) == ([0, 0, 0, 5, 5, 5], 5)


@pytest.mark.parametrize(
    ("arrays", "saying"),
    [
        ({"write": "HEAT", "step": 0.1}, "before the waveform's last point"),
        ({"write": "HEAT", "times": "GOOD"}, "too few for 3 points"),
        ({"write": "CHARS", "step": 1}, "needs FLOAT or DOUBLE"),
        ({"write": "STUCK_ARRAY", "step": 1}, "does not read back"),
    ],
)
def test_an_array_that_cannot_take_the_waveform_fires_nothing(lab, rig, arrays, saying):
    campaign = campaign_on(lab, rig, x=X, more=STEP, waveforms={"heat": arrays}, settle=1)
    assert_not_fired(fire(campaign, 4), rig, saying)

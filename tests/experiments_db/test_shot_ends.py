import numpy as np
import pandas as pd
import pytest

from tests.kit import RANDOM

CAMPAIGN = f"""
[parameters]
x = {{ low = 0, high = 1 }}
[outcomes]
quiet = {{ goal = "maximize", ceiling = 4, event = {{ signal = "mode", above = 12, hold = 0.2, after = 0.3 }} }}
level = {{ mean = {{ signal = "ramp", start = 1, end = 3 }} }}
[recorded]
end = {{ signal = "ip", below = 0.1 }}
columns = {{ ip = "Ip (MA)" }}
{RANDOM}"""
TIME = np.arange(50) / 10


def during(*spans):
    return np.any([np.zeros(50), *((start - 0.01 < TIME) & (end - 0.01 > TIME) for start, end in spans)], axis=0)


@pytest.mark.parametrize(
    ("plasma", "mode", "quiet", "at_least", "level"),
    [
        pytest.param([(0.1, 5)], [(0, 0.3)], 5, True, 1.95, id="pickup at breakdown"),
        pytest.param([(0.1, 5)], [(0, 1)], 0.3, False, 1.95, id="a mode that outlasts the pickup"),
        pytest.param([(0.1, 1.5)], [], 1.5, True, 1.2, id="an early end"),
        pytest.param([(0.1, 1.5)], [(1.5, 3)], 1.5, True, 1.2, id="noise after the end"),
        pytest.param([(0.1, 1.5)], [(1.4, 3)], 1.4, False, 1.2, id="a mode that ends the shot"),
        pytest.param([(0.1, 0.2), (0.3, 4.5)], [], 4.5, True, 1.95, id="a flicker at the start"),
        pytest.param([(0.1, 1.5), (2, 5)], [], 1.5, True, 1.2, id="a second strike"),
        pytest.param([], [], 0, True, np.nan, id="no plasma"),
    ],
)
def test_outcomes_stop_at_the_shots_end_whether_imported_or_told(lab, plasma, mode, quiet, at_least, level):
    shot = {
        "shot": 1,
        "time": TIME,
        "x": 0.5,
        "Ip (MA)": 1.0 * during(*plasma),
        "mode": 20 * during(*mode),
        "ramp": TIME,
    }
    campaign = lab.open(CAMPAIGN, shot)
    expected = pd.DataFrame({"quiet": [float(quiet)], "quiet.at_least": at_least, "level": level})
    pd.testing.assert_frame_equal(campaign.history()[list(expected)], expected, check_dtype=False)
    campaign.drop("history")  # or the two records would be one shot
    campaign.tell(campaign.ask(fix={"x": 0.5}).id, file="shots.csv")
    pd.testing.assert_frame_equal(campaign.history()[list(expected)], expected, check_dtype=False)

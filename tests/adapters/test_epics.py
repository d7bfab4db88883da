from concurrent.futures import ThreadPoolExecutor

import pytest

from controlbo import ControlboError
from tests.kit import RANDOM, ROOT, TOKAMAK

CAMPAIGN = TOKAMAK.split("[method]")[0] + RANDOM + (ROOT / "docs/examples/epics.toml").read_text()
HASTY = CAMPAIGN.replace("settle = 5", "settle = 2")


def states(campaign):
    return list(campaign.history()["state"])


def test_a_clamped_setpoint_is_not_fired(lab, ioc):
    campaign = lab.open(HASTY.replace("low = 0.0, high = 2.8", "low = 2.0, high = 2.8"))
    ioc["POWER_LIMIT"] = 1.0
    [trial] = campaign.run(1)
    assert (trial.state, ioc["STARTED"]) == ("failed", 0)
    assert "not fired: ech_power was set to 2." in trial.reason
    assert "reads back 1.0" in trial.reason
    ioc["POWER_LIMIT"] = 2.8
    assert campaign.run(1)[0].state == "completed"


def test_a_dropped_permit_stops_the_shot_and_then_the_run(lab, ioc):
    def drop_permit(trial):
        ioc["PERMIT"] = 0
        return trial.parameters

    campaign = lab.open(HASTY)
    with pytest.raises(ControlboError, match="PERMIT is off, so nothing was fired"):
        campaign.run(3, confirm=drop_permit)
    assert list(campaign.history()["state.reason"]) == ["not fired: the permit PERMIT dropped"]
    assert ioc["STARTED"] == 0
    ioc["PERMIT"] = 1
    assert campaign.run(1)[0].state == "completed"


def test_an_ioc_that_dies_in_mid_shot_leaves_it_unknown(lab, ioc):
    campaign = lab.open(HASTY)
    ioc["DURATION"] = 600.0
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(campaign.run, 2)
        ioc.wait_until("STARTED", 1)
        ioc.kill()
        with pytest.raises(ControlboError, match=r"trial 1 is unknown: after the trigger.*SIM:SHOTS"):
            run.result()
    ioc.start()
    with pytest.raises(ControlboError, match=r"trial 1 is unknown.*`controlbo fail`"):
        campaign.run(1)
    campaign.fail(1, "the IOC died")
    campaign.run(1)
    assert states(campaign) == ["failed", "completed"]


def test_a_timeout_is_unknown_and_the_result_is_fetched_later(lab, ioc):
    campaign = lab.open(CAMPAIGN.replace("timeout = 60", "timeout = 0.1"))
    ioc["DURATION"] = 1.0
    with pytest.raises(ControlboError, match=r"unknown.*timeout"):
        campaign.run(1)
    assert states(campaign) == ["running"]
    ioc.wait_until("SHOTS", 1)
    [trial] = campaign.run(0)
    assert (trial.state, trial.outcomes["time_to_tearing"], ioc["STARTED"]) == ("completed", ioc["TEARING"], 1)


def test_a_rejected_write_is_unknown_and_triggers_nothing(lab, ioc):
    campaign = lab.open(HASTY.replace('write = "WIDTH"', 'write = "BETA_N"'))
    with pytest.raises(ControlboError, match=r"unknown: before the trigger.*write SIM:BETA_N"):
        campaign.run(1)
    assert (states(campaign), ioc["STARTED"]) == (["running"], 0)


def test_mistakes_are_found_before_any_trial(lab, loopback_only):
    campaign = lab.open(CAMPAIGN.replace("settle = 5", "settle = 0.2"))
    with pytest.raises(ControlboError, match="could not connect to SIM:"):
        campaign.run(1)
    assert states(campaign) == []
    lab.edit('ech_width = { write = "WIDTH" }', "")
    lab.refuses("run", "--shots", 1, saying=["setpoints", "ech_width"])

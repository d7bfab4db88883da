"""Where the setpoints of a real softIoc are left."""

import re
import signal

import pytest

from controlbo import ControlboError, ControlboWarning, Override
from tests.adapters.test_epics import BRIEF, Y, campaign_on

X = "x = { low = 1, high = 9, start = 2, max_change = 1 }"


def tuning(lab, rig, x=X, y=Y, **keys):
    rig["X"] = 2
    campaign_on(lab, rig, x=x, y=y, readback="X_RBV", **keys)
    lab.edit('kind = "random"', 'kind = "gp"')
    return lab.open()


def along(*settings):
    left = list(settings)
    return lambda trial: Override({"x": left.pop(0)})


def test_a_violation_leaves_the_last_safe_setting(lab, rig):
    campaign = tuning(lab, rig, y='y = { goal = "maximize", at_most = 7, critical = true }', way_back="with_permit")
    with pytest.raises(ControlboError, match="1 violation"), pytest.warns(ControlboWarning, match="VIOLATION"):
        campaign.run(9, confirm=along(2, 3, 4))
    assert (rig["X"], rig["X_RBV"], rig["STARTED"]) == (3, 3, 3)


@pytest.mark.parametrize(("finish", "left_at"), [(None, 4), ("start", 2)])
def test_ctrl_c_leaves_the_last_shot_or_the_finish(lab, rig, finish, left_at):
    def interrupt(trial):
        if trial.parameters["x"] == 4:
            signal.raise_signal(signal.SIGINT)

    tuning(lab, rig).run(9, confirm=along(2, 3, 4), on_shot=interrupt, finish=finish)
    assert (rig["X"], rig["X_RBV"], rig["STARTED"]) == (left_at, left_at, 3)


def test_a_finished_run_leaves_the_best(lab, rig):
    campaign = tuning(lab, rig)
    campaign.run(5, confirm=along(2, 3, 4, 3, 2), finish="best")
    assert rig["X"] == campaign.best().parameters["x"] > 3.5
    assert rig["STARTED"] == 5


def test_a_move_counts_from_where_the_machine_is_found_and_needs_the_permit(lab, rig):
    campaign = tuning(lab, rig, settle=1.5)
    rig["X"], rig["PLC"], rig["PERMIT.PROC"] = 6.5, 0, 1
    with pytest.raises(ControlboError, match="PERMIT is off"):
        campaign.apply("start")
    assert rig["X"] == 6.5
    rig["PLC"] = rig["PERMIT.PROC"] = 1
    assert (campaign.apply("start")["steps"], rig["X"], rig["STARTED"]) == (5, 2, 0)


def test_each_shot_counts_from_the_setpoints_without_a_start_and_whoever_has_moved_them(lab, rig):
    rig["X"] = 8.5
    campaign = campaign_on(lab, rig, x="x = { low = 1, high = 9, max_change = 1 }", readback="X_RBV")
    moves = {1: 2, 2: 7}  # by trial: a person's, after its shot or while it waits

    def after_the_first(trial):
        rig["X"] = moves.pop(1, rig["X"])

    def while_the_second_waits(trial):
        if trial.id == 2:
            assert abs(trial.parameters["x"] - 2) <= 1
            rig["X"] = moves.pop(2)
        return trial.parameters

    with pytest.warns(ControlboWarning, match="Trial 2 was not fired.*max_change"):
        first, second = campaign.run(2, on_shot=after_the_first, confirm=while_the_second_waits)
    assert (abs(first.parameters["x"] - 8.5) <= 1, abs(second.parameters["x"] - 7) <= 1) == (True, True)
    assert (second.id, rig["STARTED"]) == (3, 2)


def test_a_clamped_move_is_not_taken_for_done(lab, rig, patient):
    campaign = tuning(lab, rig, settle=BRIEF)
    rig["RELAY.CALC"] = "2.5"  # a supply that goes no lower, whatever its record says
    rig["RELAY.PROC"] = 1
    rig.link("X_RBV.INP", "RELAY")
    with pytest.raises(ControlboError, match=r"reads back 2\.5"):
        campaign.apply("start")
    assert not campaign.status()["machine"]["certain"]


def test_the_start_is_read_from_the_machine_into_the_file(lab, rig):
    tuning(lab, rig, x="x = { low = 1, high = 9 }  # the corrector")
    lab.file.chmod(0o600)
    rig["X"] = 9.5
    lab.refuses("read-start", saying=["cannot be the start", "from 1 to 9, not 9.5"])
    rig["X"] = 3.25
    assert lab.cli("read-start", "--json").json() == {"x": 3.25}
    assert re.search(r"start = 3.25 ?}  # the corrector", lab.file.read_text())
    assert lab.file.stat().st_mode & 0o777 == 0o600
    assert lab.open().run(1)[0].parameters == {"x": 3.25}

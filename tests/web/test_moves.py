"""Only an order moves the machine, and Stop ends a move."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.kit import COMMAND, RANDOM, edited
from tests.web.kit import CRITICAL, LINE, LINE_ADAPTER, RIG, Served, client, refused, succeeded, until

FREE = LINE + RANDOM + LINE_ADAPTER
GUARDED = LINE + CRITICAL + LINE_ADAPTER


def at_a_violation(lab):
    """The machine is three steps from its last safe setting."""
    room = Served(lab, GUARDED, drive=True)
    room.add(2, loss=1)
    room.add(5, loss=9)
    return room


@pytest.mark.parametrize("end", ["stop", "close"])
@pytest.mark.parametrize("move", ["apply", "way back", "finish"])
def test_a_move_ends_at_its_step(lab, move, end):
    room = at_a_violation(lab) if move == "way back" else Served(lab, FREE, drive=True)
    hold, control = lab.write("hold-step-1", ""), room.server.room.control
    with ThreadPoolExecutor(2) as pool:
        if move == "way back":
            order = pool.submit(room.send, "run/start")
        else:
            room.post("add", values={"x": 5, "y": 1})
            room.post("run/start", **{"finish": "start"} if move == "finish" else {})
            order = pool.submit(room.send, "apply", which="start") if move == "apply" else None
            order or room.post("run/stop")
        try:
            until(lambda: room.steps)
            assert room.get("run")["phase"] == "moving"
            refused(room.send("moved", parameters={"x": 1}), 409, "moving")
            pool.submit(control.close) if end == "close" else room.post("run/stop")
            until(lambda: room.get("run")["halting"])
        finally:
            hold.unlink()
        if order:
            refused(order.result(), 409, "stopped after step 1")
    assert "stopped after step 1" in room.stopped()["error"]
    assert (room.steps, room.get("status")["machine"]["parameters"], room.fired) == ([4], {"x": 4}, [])
    assert "stopped after step 1" in (lab.folder / "campaign.serve.log").read_text()


def test_a_setting_that_was_a_violation_cannot_become_the_start(lab):
    room = at_a_violation(lab)
    refused(room.send("start", parameters={"x": 5}), 400, "violation")
    assert room.post("start", parameters={"x": 2.5}) == {"x": 2.5}


def test_what_a_run_says_of_its_proposal_outlasts_a_note(lab):
    room = Served(lab, GUARDED, drive=True)
    for x, loss in ((2, 4.5), (2, 4.99), (2, 4.0), (2, 4.9), (2, 4.2), (2, 4.97), (2, 4.1)):
        room.add(x, loss=loss)
    room.post("run/start")
    said = room.get("run")["warnings"]
    assert any("chance" in warning for warning in said)
    room.post("amend", shot=1, dataset="campaign", note="looked fine", reason="a remark")
    revision = room.get("state")["revision"]
    until(lambda: revision in room.server.room.published().text)
    room.server.room._keep_run_in_step(room.get("state"))
    assert room.get("run")["warnings"] == said


def test_a_stop_during_a_shot_leaves_the_way_back_and_the_finish(lab):
    room = Served(lab, GUARDED, drive=True)
    room.add(3, loss=1)
    trial = room.post("run/start", finish="start")["trial"]
    lab.write("loss", "9")
    hold = lab.write(f"hold-{trial + 1}", "")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(room.send, f"trials/{trial}/fire", parameters={"x": 4}, override=room.verdict(trial, x=4))
        until(lambda: room.fired)
        room.post("run/stop")
        hold.unlink()
    assert (room.stopped()["held"], room.steps) == (False, [3, 2])


def test_a_server_that_restarts_in_mid_move_waits_for_an_order(lab):
    with at_a_violation(lab) as earlier:
        lab.write("rig.py", edited(RIG, "        step = ", "        raise SystemExit\n        step = "))
        refused(earlier.send("run/start"), 409)
        assert earlier.get("status")["machine"]["certain"] is False
    lab.write("rig.py", RIG)
    made = len(earlier.steps)
    command = [*COMMAND, "serve", lab.file, "--port", "0", "--drive", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = json.loads(server.stdout.readline())
            with client(address["url"], address["operator_token"]) as api:
                run = until(lambda: (now := succeeded(api.get("/api/run")))["error"] and now)
                assert ("NOT back" in run["error"], len(earlier.steps)) == (True, made)
                refused(api.post("/api/run/start"), 409, "put back at a safe setting")
                assert earlier.steps[-1] == 2
        finally:
            server.kill()


def test_the_run_that_resumes_after_a_move_makes_none_of_its_own(lab):
    room = Served(lab, GUARDED, drive=True)
    room.add(2, loss=1)
    room.post("run/start", finish="start")
    room.post("apply", which=1)
    room.waiting(after=2)
    room.add(3, loss=9)
    assert ("Only an order" in room.stopped()["error"], room.steps) == (True, [2])


def test_start_goes_back_from_a_violation_and_waits_for_its_acknowledgement(lab):
    room = at_a_violation(lab)
    state = room.get("state")
    assert (state["status"]["not_back_from"], state["way_back"]) == (2, {"parameters": {"x": 2}})
    refused(room.send("run/start"), 409, "acknowledge")
    assert (room.steps, room.get("run")["held"], room.get("status")["not_back_from"]) == ([4, 3, 2], True, None)
    refused(room.send("acknowledge", trials=[1]), 409, "Trial 2 broke")
    assert room.post("acknowledge", trials=[2]) == [2]
    assert (room.waiting(), room.fired, room.steps) == (3, [], [4, 3, 2])


def test_a_violation_by_amendment_ends_the_wait_and_the_machine_goes_back(lab):
    room = Served(lab, GUARDED, drive=True)
    room.add(2, loss=1)
    room.add(2.5, loss=1)
    room.post("run/start")
    room.post("amend", shot=2, dataset="campaign", values={"loss": 9}, reason="misread")
    assert (room.stopped()["held"], room.steps, room.get("status")["unacknowledged"]) == (True, [2], [2])


def test_the_latest_shot_and_the_position_go_by_time(lab):
    room = Served(lab, LINE + CRITICAL)
    asked = room.post("ask")["id"]
    now = room.add(2.5, loss=1)
    old = room.add(9, loss=1, when="2020-01-02T08:00Z")
    room.post(f"trials/{asked}/tell", outcomes={"y": 1, "loss": 1}, when="2020-01-01")
    state = room.get("state")
    assert ([trial["id"] for trial in state["latest"]], state["previous"]) == ([now, old, asked], {"x": 2.5})
    refused(room.send("add", values={"x": 1, "y": 1, "loss": 1}, when="2999-01-01"), 400, "future")
    assert room.post("moved", parameters={"x": "3"}) == room.get("status")["machine"]
    assert room.get("state")["previous"] == {"x": 3}


@pytest.mark.parametrize("drive", [True, False])
def test_a_range_is_narrowed_past_the_machine_only_after_a_move(lab, drive):
    room = Served(lab, FREE, drive=drive)
    room.post("add", values={"x": 8, "y": 1})
    room.post("narrow", parameter="x", high=7)  # one step away
    before, response = lab.file.read_text(), room.send("narrow", parameter="x", high=5)
    refused(response, 409, "x = 5.0 with `apply`" if drive else "by hand to x = 5.0, say so with `moved`")
    assert lab.file.read_text() == before
    target = response.json()["move_to"]
    room.post("apply", which=target) if drive else room.post("moved", parameters=target)
    room.post("narrow", parameter="x", high=5)
    assert (room.steps, 4 <= room.post("ask")["parameters"]["x"] <= 5) == ([7, 6, 5] * drive, True)


def test_a_narrowing_that_a_limit_makes_unreachable_is_refused(lab):
    knobs = "a = { low = 0, high = 10, max_change = 0.2 }\nb = { low = 0, high = 10, max_change = 1 }\n"
    room = Served(lab, f'limits = ["a + b <= 10"]\n[parameters]\n{knobs}[outcomes]\ny = {{ goal = "maximize" }}\n')
    room.post("moved", parameters={"a": 5, "b": 5})
    response = room.send("narrow", parameter="b", low=5.8)
    refused(response, 409, "no step within max_change")
    assert response.json()["move_to"] == pytest.approx({"a": 4.2, "b": 5.8})

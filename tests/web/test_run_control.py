"""Nothing is fired twice, or unseen."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.kit import COMMAND, RANDOM, ROOT
from tests.web.kit import ADAPTER, BOWL, RIG, Served, client, machine_events, refused, succeeded, until


@pytest.fixture
def room(lab):
    served = Served(lab, BOWL + RANDOM + ADAPTER, drive=True)
    assert served.post("run/start")["trial"] == 1
    return served


@pytest.mark.both_databases
def test_of_many_orders_for_one_proposal_one_fires(room):
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: room.send("trials/1/fire", shots=3), range(8)))
    assert sorted(response.status_code for response in responses) == [200] + [409] * 7
    assert room.waiting(after=1) == 4
    for stale in (1, 3):
        refused(room.send(f"trials/{stale}/fire", shots=3), 409, "fired nothing")
    refused(room.send("trials/5/fire"), 400, "no trial 5")
    assert room.fired == [1, 2, 3]


def test_a_trial_that_a_person_asked_for_is_never_fired(room):
    assert room.post("ask")["id"] == 2
    refused(room.send("trials/2/fire"), 409, "not waiting with trial 2")
    assert room.post("trials/1/fire")["state"] == "completed"
    assert room.fired == [1]


def test_an_edit_keeps_the_rules_and_becomes_a_trial(room):
    refused(room.send("trials/1/fire", parameters={"x": 11}), 400, "outside 0 to 10")
    fired = room.post("trials/1/fire", parameters={"x": 6, "z": "0"})
    assert (fired["id"], fired["prediction"]["edited_from"], fired["outcomes"]) == (2, 1, {"y": 50})
    refused(room.send("trials/1/fire", parameters={"x": 6, "z": 0}), 409)
    assert machine_events(room.folder, "parameters") == [{"x": 6, "z": 0}]


def test_the_run_moves_on_from_a_proposal_that_was_settled(lab, room):
    assert room.post("trials/1/skip")["state"] == "abandoned"
    assert room.waiting(after=1) == 2
    lab.cli("tell", 2, "y=1")
    refused(room.send("trials/2/fire", parameters={"x": 1}), 409, "already completed")
    assert (room.waiting(after=2), room.fired) == (3, [])


def test_a_proposal_that_a_narrowed_range_rules_out_is_replaced(room):
    room.post("trials/1/skip")
    trial = room.waiting(after=1)
    room.post("narrow", parameter="x", low=1.999, high=2.001)
    assert room.waiting(after=trial) == trial + 1
    refused(room.send(f"trials/{trial}/fire", shots=5), 409, "outside 1.999 to 2.001")
    assert (room.waiting(), room.fired) == (trial + 1, [])


@pytest.mark.parametrize("order", ["pause", "stop"])
def test_a_shot_under_way_is_finished_and_no_other_follows(lab, room, order):
    hold = lab.write("hold-2", "")
    room.post("trials/1/fire", shots=10)
    until(lambda: room.fired == [1, 2])
    refused(room.send("trials/2/tell", outcomes={"y": 0}), 409, "being fired")
    refused(room.send("trials/2/abandon"), 409)
    refused(room.send("apply", which="start"), 409, "busy")
    room.post(f"run/{order}")
    hold.unlink()
    if order == "pause":
        assert (room.waiting(), room.get("run")["paused"]) == (3, 8)
        assert "Another `controlbo run`" in lab.cli("run", "--shots", 0).err
    else:
        assert room.stopped()["error"] is None
        assert lab.cli("run", "--shots", 0).status == 0
    assert (room.fired, room.get("status")["trials"]["completed"]) == ([1, 2], 2)


def test_a_shot_of_unknown_fate_stops_the_run_until_it_is_settled(lab, room):
    lab.write("lose-1", "")
    refused(room.send("trials/1/fire", shots=5), 409, "the cable came loose")
    refused(room.send("run/start"), 409, "What became of trial 1 is unknown")
    refused(room.send("trials/1/fire"), 409)
    refused(room.send("trials/1/skip"), 409, "may have been fired")
    room.post("trials/1/tell", outcomes={"y": 3})
    assert (room.post("run/start")["trial"], room.fired) == (2, [1])


def test_the_machine_goes_only_to_the_setting_that_was_seen(room):
    room.post("trials/1/fire", shots=6)
    room.waiting(after=1)
    refused(room.send("apply", which="best", expected={"x": 0, "z": 0}), 409, "changed since you saw it")
    room.waiting(after=7)
    best = room.get("best")["parameters"]
    assert room.post("apply", which="best", expected=best)["at"] == "the best setting"
    room.waiting(after=8)
    room.post("apply", which="start")
    assert (machine_events(room.folder, "applied"), len(room.fired)) == ([best, {"x": 2, "z": 0}], 6)


def test_a_run_takes_the_commands_options(room):
    refused(room.send("run/start", until="shot == 2"), 409, "other options")
    room.post("run/stop")
    trial = room.post("run/start", until="shot == 3")["trial"]
    room.post(f"trials/{trial}/fire", shots=9)
    assert (room.stopped()["error"], room.fired) == (None, [2, 3])


def test_the_command_prints_one_line_and_finishes_its_shot_when_it_is_stopped(lab):
    lab.write("campaign.toml", BOWL + RANDOM + ADAPTER)
    lab.write("rig.py", f'print("chatter")\n{RIG}')
    hold, command = lab.write("hold-2", ""), [*COMMAND, "serve", lab.file, "--port", "0", "--drive", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = json.loads(server.stdout.readline())
            assert list(address) == ["url", "operator_token", "viewer_token"]
            assert address["url"].startswith("http://127.0.0.1:")
            with client(address["url"], address["operator_token"]) as api:
                [trial] = until(lambda: succeeded(api.get("/api/status"))["open"])
                succeeded(api.post(f"/api/trials/{trial['id']}/fire", json={"shots": 5}))
                until(lambda: machine_events(lab.folder, "fired") == [1, 2])
                server.send_signal(signal.SIGTERM)
                until(lambda: succeeded(api.get("/api/run"))["stopping"])
            hold.unlink()
            assert (server.communicate()[0], server.returncode) == ("", 0)
        finally:
            server.kill()
    assert (machine_events(lab.folder, "fired"), lab.open().status()["trials"]["completed"]) == ([1, 2], 2)


def test_no_other_command_loads_the_server():
    code = "import sys, controlbo.cli.serving, controlbo.campaign; sys.exit('fastapi' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0

"""What is shown as next, and what is fired, has passed the gate at that moment."""

import threading

import pytest

from controlbo.campaign import Campaign
from tests.kit import CONTEXT, RANDOM, SIMPLE, edited
from tests.web.kit import CRITICAL, LINE, LINE_ADAPTER, PATIENCE, RIG, RISING, Served, machine_events, refused, until


def guarded(lab, losses):
    """A run that waits, after some shots around the start."""
    room = Served(lab, LINE + CRITICAL + LINE_ADAPTER, drive=True)
    for x, loss in losses:
        room.add(x, loss)
    room.post("run/start")
    return room, room.waiting()


NOISY = [(2, loss) for loss in (3.2, 4.8, 3.6, 4.6, 4.1, 3.3, 4.7, 4)]


def test_a_risk_is_fired_only_with_its_verdict_as_the_override(lab):
    room, trial = guarded(lab, RISING)
    assert room.verdict(trial)["passed"]
    route, verdict = f"trials/{trial}/fire", room.verdict(trial, x=4.1)
    assert (verdict["overridable"], verdict["risk"] > 0.9) == (True, True)
    response = room.send(route, parameters={"x": 4.1})
    refused(response, 409, "probability to break a critical constraint")
    assert response.json()["verdict"] == verdict
    for x, saying in ((4.3, "max_change"), (11, "outside 0 to 10")):
        refused(room.send(route, parameters={"x": x}, override=room.verdict(trial, x=x)), 400, saying)
    refused(room.send(route, parameters={"x": 4.1}, override=verdict | {"risk": 0.3}), 409, "worse")
    refused(room.send(route, parameters={"x": 4.1}, override=verdict | {"reasons": []}), 409, "worse")
    refused(room.send(route, parameters={"x": 4.1}, override=True), 422, "override")
    assert (room.waiting(), room.fired) == (trial, [])
    fired = room.post(route, parameters={"x": 4.1}, override=verdict)
    assert fired["prediction"]["override"]["risk"] == pytest.approx(verdict["risk"])
    assert f"The risk of trial {trial} was overridden" in (lab.folder / "campaign.serve.log").read_text()


def test_an_override_does_not_cover_the_risk_in_another_context(lab):
    room = Served(lab, LINE + CRITICAL + CONTEXT + LINE_ADAPTER, drive=True)
    for x, c in ((2, 1), (2.2, 1.5), (2.4, 2), (2.4, 0), (2, 2), (2.2, 1), (2.7, 1), (2.9, 1)):
        room.post("add", values={"x": x, "c": c, "y": x, "loss": c + 1.25 * x - 0.1})
    room.post("run/start")
    trial = room.waiting()
    verdict = room.verdict(trial, x=3.2)
    assert verdict["overridable"]
    lab.write("c", "1.09")  # which is too little for a new proposal
    refused(room.send(f"trials/{trial}/fire", parameters={"x": 3.2}, override=verdict), 409, "worse")
    assert (room.waiting(after=trial), room.fired) == (trial + 1, [])


def test_a_series_waits_for_a_person_at_a_notable_risk(lab):
    room, trial = guarded(lab, NOISY)
    lab.write("loss", "4.5")
    verdict = room.verdict(trial)
    assert [reason["rule"] for reason in verdict["reasons"]] == ["notable risk"]
    refused(room.send(f"trials/{trial}/fire", shots=5), 409, "no setting is safer")
    fired = room.post(f"trials/{trial}/fire", shots=5, override=verdict)["id"]
    assert (room.waiting(after=fired), room.get("run")["paused"], room.fired) == (fired + 1, 4, [fired])
    assert room.get("state")["open"][0]["overridable"]


def test_fire_observes_the_context_again(lab):
    room = Served(lab, LINE + CONTEXT + RANDOM + LINE_ADAPTER, drive=True)
    room.post("run/start")
    for trial, c in ((1, 7), (2, 3)):
        lab.write("c", str(c))
        refused(room.send(f"trials/{trial}/fire", shots=3), 409, "context has changed")
        assert (room.waiting(after=trial), room.get("status")["open"][0]["context"]) == (trial + 1, {"c": c})
    assert (room.post("trials/3/fire")["state"], room.fired) == ("completed", [3])


def test_a_noisy_context_does_not_keep_a_shot_from_being_fired(lab):
    room = Served(lab, LINE + CONTEXT + RANDOM + LINE_ADAPTER, drive=True)
    lab.write("rig.py", edited(RIG, '{"c": reading("c")}', '{"c": next(LOOKS)}') + "LOOKS = iter(range(10))")
    room.post("run/start")
    refused(room.send("trials/1/fire"), 409, "context has changed")
    assert room.post(f"trials/{room.waiting(after=1)}/fire")["state"] == "completed"


def test_an_order_that_only_the_driver_refuses_does_not_end_the_run(lab):
    known = 'heat = { formula = "x * c", at_most = 15 }\n'
    room = Served(lab, LINE + known + CONTEXT + RANDOM + LINE_ADAPTER, drive=True)
    lab.write("c", "5")
    room.post("run/start")
    lab.write("c", "5.05")
    refused(room.send("trials/1/fire", parameters={"x": 2.99}), 409, "heat would be 15.0995")
    assert (room.waiting(after=1), room.fired) == (2, [])


@pytest.mark.parametrize("change", ["file", "candidates", "result", "move"])
def test_the_runs_proposal_is_replaced_once_the_gate_refuses_it(lab, change):
    def listed(values):
        lab.write("listed.csv", {"x": values})

    listed(values := [n / 2 for n in range(21)])
    room = Served(lab, LINE + RANDOM + 'candidates = "listed.csv"\n' + LINE_ADAPTER, drive=True)
    room.post("add", values={"x": 8, "y": 1})
    trial = room.post("run/start")["trial"]
    x = room.get("status")["open"][0]["parameters"]["x"]
    {
        "file": lambda: lab.edit("10, start = 2, max_change = 1", f"{x - 0.5}, start = 2, max_change = 3"),
        "candidates": lambda: listed([value for value in values if value != x]),
        "result": lambda: lab.cli("add", "x=3", "y=1"),
        "move": lambda: room.post("moved", parameters={"x": 3}),
    }[change]()
    following = room.waiting(after=trial)
    assert lab.open().trial(trial).reason.startswith("refused: ")
    room.post(f"trials/{following}/fire")
    assert [setting["x"] == x for setting in machine_events(lab.folder, "parameters")] == [False]


def test_a_refused_proposal_of_a_person_promises_nothing(lab):
    room = Served(lab, LINE + CRITICAL)
    for x, loss in RISING:
        room.add(x, loss)
    asked = room.post("ask")
    assert room.get("state")["open"][0]["prediction"]["feasible"] > 0.99
    lab.edit("at_most = 5", "at_most = 4.45")
    for shown in (room.get("status")["open"][0], room.get("state")["open"][0]):
        assert (shown["id"], shown["prediction"]) == (asked["id"], {})
    assert f"trial {asked['id']}" not in room.get("views/slices")["caption"]
    assert room.send("sheet", format="csv").text.splitlines()[1].startswith(f"{asked['id'] + 1},")
    assert [trial["id"] for trial in room.get("state")["open"]] == [asked["id"] + 1, asked["id"]]


def test_a_slow_status_is_computed_once_and_holds_up_neither_stop_nor_the_polls(lab, monkeypatch):
    room, fitted, calls = Served(lab, SIMPLE + RANDOM + LINE_ADAPTER, drive=True), threading.Event(), []
    room.callback(fitted.set)
    room.post("run/start")
    status = Campaign.status

    def slow_status(campaign):
        calls.append(campaign.revision())
        fitted.wait(PATIENCE)
        return status(campaign)

    until(lambda: (room.get("poll")["state"] or {}).get("open"))
    monkeypatch.setattr(Campaign, "status", slow_status)
    room.post("add", values={"x": 1, "y": 1})
    until(lambda: calls)
    assert room.post("run/stop")["phase"] == "stopped"
    state = until(lambda: (now := room.get("poll")["state"])["run"]["phase"] == "stopped" and now)
    assert (state["checked"], state["open"][0]["prediction"], len(calls)) == (False, {}, 1)
    fitted.set()
    for route in ("status", "state", "status"):
        room.get(route)
    assert len(calls) == len(set(calls))


def test_a_restated_unit_is_a_trouble_until_it_is_converted(lab):
    room, trial = guarded(lab, RISING[:1])
    lab.edit('at_most = 5, critical = true, unit = "W"', 'at_most = 5000, critical = true, unit = "mW"')
    state = room.get("state")
    assert ("for loss to `convert`" in state["troubles"][0], state["checked"]) == (True, False)
    refused(room.send(f"trials/{trial}/fire"), 400, "for loss to `convert`")
    assert (room.post("run/stop")["phase"], room.fired) == ("stopped", [])
    room.close()
    room = Served(lab, drive=True)
    assert "for loss to `convert`" in room.get("state")["troubles"][0]
    assert lab.cli("convert", "loss", "--times", 1000).status == 0
    assert room.get("state")["troubles"] == []

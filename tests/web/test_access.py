"""Who may do what."""

import json
import re

import pytest

from tests.kit import RANDOM, SIMPLE
from tests.web.kit import ADAPTER, BOWL, Served, client, machine_events, refused, succeeded

QUESTIONS = ("/api/predict", "/api/what-if", "/api/doubts")


def routes(room):
    paths = room.operator.get("/openapi.json").json()["paths"]
    found = [
        (verb.upper(), path.format(id=1, name="outcomes", key="a")) for path, verbs in paths.items() for verb in verbs
    ]
    assert {("GET", "/api/events"), ("POST", "/api/trials/1/fire")} < set(found)
    return found


def status_of(client, verb, path):
    with client.stream(verb, path, json={} if verb == "POST" else None) as response:
        return response.status_code


def test_every_route_needs_a_token_and_a_viewer_changes_nothing(lab):
    room = Served(lab, BOWL + RANDOM + ADAPTER, drive=True)
    room.post("run/start")
    before = room.get("history")
    for verb, path in routes(room):
        assert status_of(room.stranger, verb, path) == 401, path
        assert status_of(room.stranger, verb, f"{path}?token={room.tokens.operator}") == 401, path
        if verb == "GET":  # a report takes long, so its query is one that is refused at once
            wanted = 400 if path in ("/api/best", "/api/report") else 200
            wanted = 422 if path in ("/api/shot", "/api/pictures/a") else wanted  # which need a query
            assert status_of(room.viewer, verb, path + "?since=%00" * (path == "/api/report")) == wanted, path
        else:
            assert status_of(room.viewer, verb, path) == (422 if path in QUESTIONS else 403), path
    for header in (b"Bearer", b"Bearer x", f"Basic {room.tokens.operator}", "Bearer é".encode()):
        refused(room.stranger.get("/api/status", headers={"Authorization": header}), 401)
    assert (room.get("history"), room.fired, room.get("run")["phase"]) == (before, [], "waiting")


def test_without_drive_no_route_reaches_the_machine(lab):
    room = Served(lab, BOWL + RANDOM + ADAPTER)
    room.post("ask")
    statuses = {path: status_of(room.operator, verb, path) for verb, path in routes(room) if verb == "POST"}
    moves = {"/api/trials/1/fire", "/api/apply", "/api/run/start", "/api/run/pause", "/api/run/stop"}
    moves |= {"/api/trials/1/replan", "/api/trials/1/stop"}
    assert {path for path, status in statuses.items() if status == 403} == moves
    assert max(statuses.values()) < 500
    assert machine_events(lab.folder, "built") == []


RELEASED_TOKENS = f"operator {'a' * 48}\nviewer {'b' * 48}\n"


@pytest.mark.parametrize("stored", [False, True], ids=["from a server without drive", "from a file of two tokens"])
def test_an_earlier_operators_link_records_and_stops_but_does_not_drive(lab, stored):
    if stored:
        lab.write(".campaign.tokens", RELEASED_TOKENS).chmod(0o600)
        earlier = ("a" * 48, "b" * 48)
    else:
        with Served(lab, BOWL + RANDOM + ADAPTER) as without_drive:
            earlier = without_drive.tokens
    room = Served(lab, BOWL + RANDOM + ADAPTER, drive=True)
    recorder = room.enter_context(client(room.url, earlier[0]))
    room.post("run/start")
    for route, body in (("trials/1/fire", {}), ("apply", {"which": "start"}), ("run/start", {})):
        refused(recorder.post(f"/api/{route}", json=body), 403, "not start, fire or move")
    refused(recorder.post("/api/start", json={"parameters": {"x": 9, "z": 0}}), 403, "only a link that may fire")
    assert (room.fired, machine_events(lab.folder, "applied"), room.tokens.viewer) == ([], [], earlier[1])
    assert room.post("trials/1/fire")["state"] == "completed"
    succeeded(recorder.post("/api/add", json={"values": {"x": 1, "z": 0, "y": 2}}))
    succeeded(recorder.post("/api/run/pause"))
    succeeded(recorder.post("/api/run/stop"))
    assert room.stopped()["error"] is None
    room.close()
    assert Served(lab).tokens == earlier
    assert Served(lab, drive=True).tokens == room.tokens
    renewed = Served(lab, drive=True, new_tokens=True)
    refused(renewed.enter_context(client(renewed.url, room.tokens.operator)).get("/api/status"), 401)


def test_no_request_can_name_a_file(lab):
    room = Served(lab, SIMPLE + RANDOM)
    room.post("ask")
    refused(room.send("trials/1/tell", file=str(lab.write("shot.csv", "y\n1\n"))), 422, "file")
    refused(room.send("ask", sheet="batch.csv"), 422, "sheet")
    refused(room.operator.get("/api/history?output=all.csv"), 422, "output")
    for path in ("/static/%2e%2e/server.py", "/campaign.toml", "/docs"):
        assert room.operator.get(path).status_code == 404, path
    schema = room.operator.get("/openapi.json").json()["components"]["schemas"]
    keys = {key for body in schema.values() for key in body.get("properties", ())}
    assert "outcomes" in keys
    assert not keys & {"file", "path", "sheet", "output", "target"}


def test_other_names_and_other_sites_are_refused(lab):
    room = Served(lab, SIMPLE + RANDOM, names=["Room.test"])
    for host in ("localhost:9000", "[::1]:9000", "room.test"):  # as through a tunnel, or a proxy
        assert room.operator.get("/api/status", headers={"Host": host, "Origin": f"https://{host}"}).status_code == 200
    for host in ("other.test", "localhost.other.test", "other.test@localhost", "192.0.2.1", "["):
        for path in ("/", "/api/status"):
            refused(room.operator.get(path, headers={"Host": host}), 400, "allow it as a host")
    for origin in ("http://other.test", "null", "http://127.0.0.1:1"):
        refused(room.operator.post("/api/ask", headers={"Origin": origin}), 403, "another site")
    assert room.get("history") == []


@pytest.mark.parametrize("counted", [True, False], ids=["with a length", "in chunks"])
def test_a_large_request_is_refused(lab, monkeypatch, counted):
    monkeypatch.setattr("controlbo.web.guard.MAX_UPLOAD", 1_050_000)
    room = Served(lab, SIMPLE + RANDOM)
    room.post("ask")
    for route, limit in (("tell", "1,000,000"), ("upload", "1,050,000")):
        content = b" " * 1_100_000
        refused(
            room.operator.post(f"/api/trials/1/{route}", content=content if counted else iter([content])), 413, limit
        )


def test_every_response_has_the_content_policy_and_the_page_names_no_other_site(lab):
    room = Served(lab, SIMPLE)
    for path in ("/", "/static/main.js", "/api/status", "/nothing"):
        policy = room.stranger.get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert not re.search(r"unsafe-(inline|eval)|\*|http", policy)
    assert "//" not in room.stranger.get("/").text


def test_every_write_is_logged_with_its_operator(lab):
    room = Served(lab, SIMPLE + RANDOM)
    room.post("ask")
    room.operator.headers["Controlbo-Operator"] = "Zo%C3%AB%0Aof%20the%20night"
    room.post("trials/1/tell", outcomes={"y": 1})
    room.send("trials/1/tell", outcomes={"y": 2})
    room.send("predict", parameters={"x": 1})
    text = (lab.folder / "campaign.serve.log").read_text()
    lines = list(map(json.loads, text.splitlines()))
    assert [(line["operator"], line["route"], line["status"]) for line in lines[1::2]] == [
        (None, "/api/ask", 200),
        ("Zoë\nof the night", "/api/trials/1/tell", 200),
        ("Zoë\nof the night", "/api/trials/1/tell", 409),
    ]
    assert json.loads(lines[4]["request"]) == {"outcomes": {"y": 2}}
    assert all(line["time"].endswith("+00:00") for line in lines)
    assert room.tokens.operator not in text


def test_a_log_that_cannot_be_written_costs_no_result(lab):
    room = Served(lab, SIMPLE + RANDOM)
    (lab.folder / "campaign.serve.log").mkdir()
    response = room.send("add", values={"x": 1, "y": 2})
    assert (response.json()["state"], "cannot be written" in response.headers["controlbo-warnings"]) == (
        "completed",
        True,
    )


def test_tokens_outlast_a_restart_while_they_are_private(lab):
    first, kept = Served(lab, SIMPLE).tokens, lab.folder / ".campaign.tokens"
    assert (kept.stat().st_mode & 0o777, first.operator != first.viewer) == (0o600, True)
    assert Served(lab).tokens == first
    renewed = Served(lab, new_tokens=True).tokens
    kept.chmod(0o644)
    with pytest.warns(match="not yours alone"):
        exposed = Served(lab).tokens
    assert len({*first, *renewed, *exposed}) == 6

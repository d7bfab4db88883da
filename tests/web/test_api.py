"""The routes answer as the commands do."""

import io
import json
import sys

import h5py
import numpy as np
import openpyxl
import pytest

from tests.kit import CONTEXT, RANDOM, ROOT, SIMPLE, edited
from tests.web.kit import BOWL, Served, refused, succeeded

X, C = np.random.default_rng(0).uniform(0, 10, (2, 14)).round(2)
SHOTS = {"x": X, "c": C, "y": -((X - C) ** 2)}


def states(response):
    return (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))


@pytest.mark.both_databases
def test_each_route_gives_what_its_command_prints(lab):
    lab.open(SIMPLE + CONTEXT, SHOTS)
    room, at = Served(lab), ["--context", "c=3"]
    assert room.post("ask", context={"c": 3}) == lab.cli("ask", *at, "--json").json()
    assert room.post("ask", context={"c": 3}, fix={"x": 2}, new=True)["parameters"] == {"x": 2}
    assert [trial["id"] for trial in room.post("ask", context={"c": 3}, count=3)] == [1, 2, 3]
    assert room.get("status") == lab.cli("status", "--json").json()
    told = room.post("trials/1/tell", outcomes={"y": -1}, fired={"x": 4}, note="by hand", shot=77)
    assert told == lab.cli("tell", 1, "y=-1", "--json").json()
    assert (told["parameters"], told["note"], told["machine"]) == ({"x": 4}, "by hand", 77)
    assert room.post("trials/2/fail", reason="trip") == lab.cli("fail", 2, "--reason", "trip", "--json").json()
    assert room.post("trials/3/abandon") == lab.cli("abandon", 3, "--json").json()
    assert room.get("best", context="c=3") == lab.cli("best", *at, "--json").json()
    options = {"dataset": "history", "where": "x > 2", "columns": "shot,y", "sort": "-y", "limit": 3}
    assert (
        room.get("history", **options)
        == lab.cli("history", *(f"--{k}={v}" for k, v in options.items()), "--json").json()
    )
    assert room.operator.get("/api/history?format=csv").content == lab.cli("history", "--format", "csv").raw


def test_a_prediction_follows_whatever_a_shell_changes(lab):
    lab.open(SIMPLE + CONTEXT, SHOTS)
    room, seen = Served(lab), []
    changes = [
        lambda: None,
        lambda: lab.cli("add", "x=5", "c=3", "y=-9"),
        lambda: lab.cli("amend", 1, "y=-2", "--dataset", "campaign", "--reason", "typo"),
        lambda: lab.cli("import", lab.write("more.csv", {"x": [5.1], "c": [3], "y": [-7]}), "--dataset", "more"),
        lambda: lab.edit("x = { low = 0, high = 10", "x = { low = 0, high = 20"),
        lambda: lab.cli("drop", "--dataset", "more"),
    ]
    for change in changes:
        change()
        seen.append(succeeded(room.viewer.post("/api/predict", json={"parameters": {"x": 5}, "context": {"c": 3}})))
        assert seen[-1] == lab.cli("predict", "x=5", "--context", "c=3", "--json").json()
    assert len(set(map(json.dumps, seen))) == len(changes)


def test_wrong_input_and_conflicts_get_the_commands_message(lab):
    room = Served(lab, SIMPLE + RANDOM)
    room.post("ask")
    wrong = room.send("trials/1/tell", outcomes={"yy": 1})
    refused(wrong, 400, "Did you mean 'y'")
    assert wrong.json()["detail"] in lab.cli("tell", 1, "yy=1").err
    refused(room.send("trials/9/tell", outcomes={"y": 1}), 400, "no trial 9")
    refused(room.send("trials/1/tell", outcomes=[1]), 422, "outcomes")
    refused(room.send("predict", parameters={"x": 1}), 400, "No shot has y")
    headers = {"Content-Type": "application/json"}
    for text in (
        '{"outcomes": {"y": NaN}}',
        '{"outcomes": {"y": [[1]]}}',
        '{"outcomes": {"y": 1}, "note": "\\ud800"}',
        "{",
    ):
        assert room.operator.post("/api/trials/1/tell", content=text, headers=headers).status_code in (400, 422), text
    assert room.post("trials/1/tell", outcomes={"y": 1}) == room.post("trials/1/tell", outcomes={"y": 1})
    refused(room.send("trials/1/tell", outcomes={"y": 2}), 409, "already completed")
    refused(room.send("trials/1/abandon"), 409)
    assert room.get("history")[0]["y"] == 1


def test_a_warning_reaches_its_own_request_each_time_and_the_pages(lab):
    room = Served(lab, SIMPLE + CONTEXT + RANDOM)
    for _ in range(2):
        [warning] = json.loads(room.send("ask", context={"c": 11}).headers["controlbo-warnings"])
        assert "outside its bounds" in warning
    assert "controlbo-warnings" not in room.send("ask", context={"c": 1}).headers
    assert [trial["warnings"] for trial in room.get("state")["open"]] == [[warning], []]


def test_events_tell_of_what_a_shell_does(lab):
    room = Served(lab, SIMPLE + RANDOM)
    with room.viewer.stream("GET", "/api/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        events = states(response)
        assert next(events)["latest"] == []
        lab.cli("ask")
        lab.cli("tell", 1, "y=4")
        assert next(state for state in events if state["latest"])["latest"][0]["results"] == {"y": "4"}


def test_a_mistake_in_the_file_stops_proposals_and_no_result(lab):
    room = Served(lab, SIMPLE + RANDOM)
    room.post("ask")
    lab.edit("high = 10", "high = ")
    refused(room.send("ask", new=True), 400, "not valid TOML")
    assert "not valid TOML" in room.get("state")["troubles"][0]
    assert room.post("trials/1/tell", outcomes={"y": 1})["state"] == "completed"
    lab.edit("high = ", "high = 1")
    assert room.post("ask")["parameters"]["x"] <= 1
    assert room.get("state")["troubles"] == []


def test_a_range_is_only_narrowed_and_the_file_keeps_its_comments(lab):
    text = edited(BOWL, "start = 0 }", "start = 0, step = 0.5 }") + RANDOM
    room = Served(lab, text)
    for body, saying in [
        ({"parameter": "x", "high": 11}, "only be narrowed"),
        ({"parameter": "x", "low": 3}, "start must be"),
        ({"parameter": "x", "high": "nan"}, "finite"),
        ({"parameter": "z", "low": -0.7}, "steps of 0.5"),
        ({"parameter": "y", "low": 1}, "not a parameter"),
    ]:
        refused(room.send("narrow", **body), 400, saying)
    assert lab.file.read_text() == text
    room.post("narrow", parameter="x", low=1.5, high=3)
    assert lab.file.read_text() == edited(text, "low = 0, high = 10", "low = 1.5, high = 3")
    assert all(1.5 <= trial["parameters"]["x"] <= 3 for trial in room.post("ask", count=5))


def test_a_sheet_goes_out_and_comes_back(lab):
    room = Served(lab, SIMPLE + RANDOM)
    book = openpyxl.load_workbook(io.BytesIO(room.send("sheet", count=3).content))
    book.active["C3"] = 4.5
    book.save(filled := io.BytesIO())
    [told] = succeeded(room.operator.post("/api/sheet/upload", content=filled.getvalue()))
    assert (told["id"], told["outcomes"], len(room.get("status")["open"])) == (2, {"y": 4.5}, 2)


def test_an_uploaded_file_gives_a_result_and_reaches_no_other_file(lab):
    room = Served(lab, SIMPLE + RANDOM)
    room.post("ask")
    with h5py.File(lab.folder / "own.h5", "w") as file:
        file["y"] = 9.0
    with h5py.File(link := io.BytesIO(), "w") as file:
        file["y"] = h5py.ExternalLink(str(lab.folder / "own.h5"), "y")
    refused(room.operator.post("/api/trials/1/upload", content=link.getvalue()), 400, "The file: y is a link")
    route, content = "/api/trials/1/upload", "x,y\n3,7\n"
    refused(room.operator.post(route, content=content, params={"told": '{"file": "own.h5"}'}), 422, "file")
    told = succeeded(room.operator.post(route, content=content, params={"told": '{"note": "dropped"}'}))
    assert (told["outcomes"], told["measured"], told["note"]) == ({"y": 7}, {"x": 3}, "dropped")


def test_the_report_comes_as_a_file_and_none_is_left(lab):
    room = Served(lab, SIMPLE)
    response = room.viewer.get("/api/report")
    assert "attachment" in response.headers["content-disposition"]
    assert "No best setting yet" in response.text
    assert list(lab.folder.glob("*.html")) == []


def drawn(room, view, index=0, **picks):
    """The kinds of the points of one chart, each with its links."""
    key = room.get(f"views/{view}", **picks)["charts"][index]["key"]
    found = {}
    for point in room.get(f"pictures/{key}", width=10, height=4)["points"]:
        found.setdefault(point["kind"], []).append(point["link"])
    return found


def test_the_views_mark_violations_and_the_front(lab):
    outcomes = (
        'cost = { goal = "minimize", formula = "2 * heat" }\nheat = {}\nloss = { at_most = 5, critical = true }\n'
    )
    room = Served(lab, BOWL + outcomes)
    for x in range(1, 8):
        room.post("add", values={"x": x, "z": x % 3 / 4, "y": x, "heat": x * x, "loss": x - 0.5})
    marked = {kind: [shot for _, shot in links] for kind, links in drawn(room, "outcomes", 1).items()}
    assert marked == {"result": [1, 2, 3, 4, 5], "VIOLATION": [6, 7]}
    front = [one["parameters"] for one in room.get("views/trade-offs")["settings"]]
    assert front == [one["parameters"] for one in room.get("best")["pareto"]]
    assert room.get("state")["latest"][0]["results"]["cost"] == "98"
    assert room.get("views/map", x="z", outcome="cost")["charts"][0]["alt"] == "Expected cost over z and x."
    refused(room.operator.get("/api/pictures/unknown?width=4&height=3"), 400, "out of date")


def test_every_part_of_a_long_history_can_be_picked(lab):
    lab.open(SIMPLE, {"x": np.linspace(0, 10, 3000), "y": np.arange(3000) // 100})
    shots = [shot for _, shot in drawn(Served(lab), "outcomes")["result"]]
    assert (len(shots) < 1000, max(shots), np.diff(np.sort(shots)).max() < 30) == (True, 3000, True)


def test_a_bilevel_campaign_has_its_own_views(lab):
    lab.open((ROOT / "docs/examples/market.toml").read_text()).run(14)
    room = Served(lab)
    assert [view["name"] for view in room.get("state")["views"]][:2] == ["replies", "queries"]
    assert [fact["detail"] for fact in room.get("views/answer")["setting"]] == ["Leader"] * 2 + ["Follower"] * 2
    assert room.get("views/replies")["charts"][0]["alt"].startswith("Expected profit once the follower has replied")
    assert [shot for _, shot in drawn(room, "queries", 1)["query"]] == list(range(1, 15))
    refused(room.operator.get("/api/views/slices"), 400, "not a view")


def test_a_policy_is_collected_for_trained_and_played_from_the_page(lab):
    table = '[adapter]\nkind = "evolution"\ngenerations = 5\nbudgets = [20]\ntuning = 32'
    room = Served(lab, f"[method.policy]\nepochs = 1\n{table}", drive=True)
    state = room.get("state")
    assert (state["asks"], [view["name"] for view in state["views"]][:2]) == (False, ["training", "choices"])
    assert room.get("views/answer")["title"] == "No policy yet"
    assert "not trained" in room.get("views/training")["why"]
    room.post("collect", shots=16)
    trained = room.post("train")
    room.post(f"trials/{room.post('run/start')['trial']}/fire")
    room.waiting(after=1)
    assert f"ending at {trained['epochs'][-1]['loss']:.3g}" in room.get("views/training")["charts"][0]["alt"]
    assert any("each level of Cr" in chart["alt"] for chart in room.get("views/choices")["charts"])


def test_a_log_that_has_grown_is_imported_once(lab):
    room = Served(lab, SIMPLE)
    for rows, added in ((5, 5), (8, 3), (8, 0)):
        log = "x,y\n" + "".join(f"{n},{n * n}\n" for n in range(rows))
        assert succeeded(room.operator.post("/api/import/upload?name=../log.csv", content=log))["added"] == added
    assert room.post("drop", dataset="history") and room.get("status")["datasets"] == {}


def test_uploads_are_told_apart_by_names_in_any_script(lab):
    room = Served(lab, SIMPLE)
    for name, log in (("день", "x,y\n1,1\n2,2\n"), ("ночь", "x,y\n3,3\n")):
        succeeded(room.operator.post(f"/api/import/upload?name={name}.csv&replace=true", content=log))
    assert room.get("status")["datasets"] == {"history": 3}


def test_without_the_extra_the_command_says_how_to_install_it(lab, monkeypatch):
    lab.write("campaign.toml", SIMPLE)
    monkeypatch.delitem(sys.modules, "controlbo.web.server")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    lab.refuses("serve", "--port", 0, saying="pip install '.[serve]'")


def test_what_cannot_be_served_is_refused(lab):
    room = Served(lab, SIMPLE)
    lab.refuses("serve", "--port", room.url.rpartition(":")[2], saying="Cannot listen on 127.0.0.1")
    lab.refuses("serve", "--port", 0, "--drive", saying="no [adapter] to drive")

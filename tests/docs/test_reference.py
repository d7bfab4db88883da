"""The examples of the written reference pages run. Bluesky's and the nginx block are tested with their subjects."""

import json
import re
import runpy
import shlex

import mdsthin
import pandas as pd
import pytest
import typer

from controlbo.cli import serving  # noqa: F401  It adds its command
from controlbo.cli.app import app
from tests.docs.pages import DOCS, blocks
from tests.experiments_db.test_mdsplus import TREES, StandIn
from tests.kit import RANDOM, edited
from tests.web.kit import Served

REFERENCE = DOCS / "reference"
CAMPAIGN = """
[parameters]
power = { low = 0.5, high = 3.0, unit = "MW" }
gas = { choices = ["H", "D"] }

[outcomes]
gain = { goal = "maximize" }
"""
SHOTS = {"power": [1, 2, 3] * 2, "gas": list("HHHDDD"), "gain": [1.1, 1.9, 1.5, 2.2, 3.8, 3.1]}


def arguments(block):
    """Gives the arguments of each command in a block."""
    return [shlex.split(line, comments=True)[1:] for line in block.splitlines()]


def run_all(lab, block):
    for command in arguments(block):
        run = lab.command(*command)
        assert run.status == 0, (command, run.err)


def test_drafting_and_importing(lab):
    pd.DataFrame(SHOTS).to_excel("shots.xlsx", index=False)
    run_all(lab, blocks(REFERENCE / "data.md", "sh")[0])
    assert lab.open(name="rig.toml").history()["gain"].tolist() == SHOTS["gain"]


def test_importing_from_mdsplus(lab, monkeypatch):
    page, times = REFERENCE / "data.md", [0.0, 50]
    monkeypatch.setattr(mdsthin, "Connection", StandIn)
    monkeypatch.setitem(TREES, ("tree", 174100), {r"\ip": [2.0, 2], r"dim_of(\ip)": times, r"\efit01::betan": 3.0})
    declared = '[parameters]\nip = { low = 0, high = 3 }\n[outcomes]\nbeta_n = { goal = "maximize" }\n'
    campaign = lab.open(declared + blocks(page, "toml")[0])
    run_all(lab, blocks(page, "sh")[1])
    assert campaign.history()[["shot", "ip", "beta_n"]].to_numpy().tolist() == [[174100, 2, 3]]


def test_the_commands_of_the_history(lab):
    lab.open(CAMPAIGN, SHOTS)
    run_all(lab, "".join(blocks(REFERENCE / "history.md", "sh")))
    assert (lab.folder / "backup.db").exists()


def test_the_history_from_python(lab):
    lab.write("shots.csv", SHOTS)
    names = runpy.run_path(str(lab.write("example.py", blocks(REFERENCE / "history.md", "python")[0])))
    assert names["good"]["gain"].tolist() == [3.8, 3.1, 2.2]


def test_the_tokamak_as_an_environment(lab):
    names = runpy.run_path(str(lab.write("example.py", blocks(REFERENCE / "tokamak.md", "python")[0])))
    assert names["env"].observation_space.contains(names["observation"])


def test_connecting_a_machine(lab):
    page = REFERENCE / "machines.md"
    lab.write("rig.py", blocks(page, "python")[0])
    campaign = lab.open(blocks(page, "toml")[0])
    run_all(lab, blocks(page, "sh")[0])
    assert list(campaign.history()["state"]) == ["completed"] * 5


def test_the_campaign_file_for_epics_starts_at_its_working_point(lab):
    assert lab.open(blocks(REFERENCE / "epics.md", "toml")[0]).ask().parameters == {"q1": 2.4}


def test_the_commands_that_open_the_control_room_parse():
    serve = typer.main.get_command(app).commands["serve"]
    commands = arguments(blocks(REFERENCE / "control-room.md", "sh")[0])
    assert [serve.make_context(name, rest).params["drive"] for name, *rest in commands] == [False, True]


@pytest.fixture
def room(lab):
    return Served(lab, CAMPAIGN + RANDOM)


def test_telling_a_result_over_http(room):
    [request] = [block for block in blocks(REFERENCE / "control-room.md", "sh") if block.startswith("curl")]
    [(_, header, _, body, url)] = arguments(edited(request, "$TOKEN", room.tokens.operator))
    room.post("ask")
    address = edited(url, "http://127.0.0.1:8642", room.url)
    answer = room.stranger.post(address, json=json.loads(body), headers=[header.split(": ")])
    assert answer.json()["outcomes"] == {"gain": 4.2}


def test_the_listed_routes_exist(room):
    served = room.stranger.get("/openapi.json").json()["paths"]
    rows = re.findall(r"^\| `(GET|POST) ([^|]*)", (REFERENCE / "control-room.md").read_text(), re.MULTILINE)
    listed = [(method, route) for method, routes in rows for route in re.findall(r"/[^`]+", routes)]
    assert len(listed) > 30
    assert [route for method, route in listed if method.lower() not in served.get(f"/api{route}", ())] == []

"""The page behind a real nginx, with the block from the manual."""

import json
import re
import shutil
import socket
import subprocess
import threading

import pytest

from tests.kit import RANDOM, ROOT, SIMPLE, edited
from tests.web.kit import PATIENCE, Served, drag, press, shows, until

NAME = "room.localhost"  # which a browser takes for loopback
[BLOCK] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/reference/control-room.md").read_text(), re.DOTALL)
HOST = "proxy_set_header Host $http_host;"


def behind_nginx(lab, room, block):
    program, folder = shutil.which("nginx") or pytest.skip("there is no nginx on the PATH"), lab.folder
    certificate = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={NAME}"]
    subprocess.run(
        ["openssl", *certificate, "-keyout", "room.key", "-out", "room.pem"], check=True, capture_output=True
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    changes = ("443", f"127.0.0.1:{port}", "room.example.org", NAME, "/etc/ssl", str(folder))
    block = edited(block, *changes, "http://127.0.0.1:8642", room.url)
    paths = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    text = f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {paths} {block} }}"
    nginx = lab.enter_context(subprocess.Popen([program, "-e", folder / "errors", "-c", lab.write("nginx.conf", text)]))
    lab.callback(nginx.terminate)
    until((folder / "pid").exists)
    return f"https://{NAME}:{port}"


@pytest.mark.parametrize("block", [BLOCK, edited(BLOCK, HOST, "")], ids=["the manual's", "the default Host"])
def test_a_shift_behind_nginx(lab, visit, block):
    room = Served(lab, SIMPLE + RANDOM, names=[NAME])
    page = visit(room, room.tokens.operator, url=behind_nginx(lab, room, block))
    page.set_extra_http_headers({"X-Forwarded-For": "192.0.2.1"})
    press(page, "Propose the next shot")
    large = lab.write("shot.csv", {"time": range(200_000), "y": 3, "ip": range(200_000)})
    drag(page, large, page.locator(".trial h2"))
    press(page.get_by_role("dialog"), "Record")
    shows(page, "Next: trial 2")
    log = map(json.loads, (lab.folder / "campaign.serve.log").read_text().splitlines())
    assert ({line["address"] for line in log}, visit.trouble) == ({"127.0.0.1"}, [])


def test_a_name_that_is_not_allowed_is_named(lab, visit):
    room = Served(lab, SIMPLE + RANDOM)
    page = visit(room, room.tokens.operator, url=behind_nginx(lab, room, edited(BLOCK, HOST, "")))
    press(page, "Propose the next shot")
    shows(page, re.compile(f"{NAME}.*must allow it as a host"))


def test_a_write_that_the_proxy_gave_up_on_is_unknown(lab, visit, monkeypatch):
    room, given_up = Served(lab, SIMPLE + RANDOM, names=[NAME]), threading.Event()
    room.callback(given_up.set)
    monkeypatch.setattr("controlbo.web.routes.recording._asked", lambda *_: given_up.wait(PATIENCE) and [])
    page = visit(room, room.tokens.operator, url=behind_nginx(lab, room, edited(BLOCK, "1h", "2s")))
    press(page, "Propose the next shot")
    shows(page, re.compile("a proxy gave up waiting.*it is unknown whether this was done"))

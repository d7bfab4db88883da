"""A control room on loopback, and a machine that notes each shot in a file."""

import base64
import json
import os
import time
from contextlib import ExitStack
from xml.etree import ElementTree

import httpx
from playwright.sync_api import expect

from controlbo.web.server import serving
from tests.kit import CHROMIUM

PATIENCE = int(os.environ.get("CONTROLBO_PATIENCE", 120))  # s, after which a test fails instead of hanging

BOWL = """# Two knobs.
[parameters]
x = { low = 0, high = 10, start = 2, unit = "MW" }  # the power
z = { low = -1, high = 1, start = 0 }

[outcomes]
y = { goal = "maximize", unit = "kJ" }
"""
ADAPTER = '[adapter]\nkind = "python"\ntarget = "rig:Rig"\n'
LINE = """[parameters]
x = { low = 0, high = 10, start = 2, max_change = 1, unit = "MW" }

[outcomes]
y = { goal = "maximize" }
"""
CRITICAL = 'loss = { at_most = 5, critical = true, unit = "W" }\n'
RISING = [(2 + n / 5, 1.4 + n / 2) for n in range(7)]  # x and the loss, which would reach its limit at 3.44
LINE_ADAPTER = '[adapter]\nkind = "python"\ntarget = "rig:Line"\n'
# Files beside it steer it. It holds the shot of trial N while hold-N exists, and cannot tell its fate with lose-N.
# The line holds its Nth step while hold-step-N exists, and reads c and the loss from files of those names.
RIG = """
import json, time
from pathlib import Path

HERE = Path(__file__).parent


def note(**event):
    with (HERE / "machine.jsonl").open("a") as file:
        file.write(json.dumps(event) + "\\n")


class Rig:
    def __init__(self):
        note(built=True)

    def run(self, trial):
        note(fired=trial.id, parameters=trial.parameters)
        while (HERE / f"hold-{trial.id}").exists():
            time.sleep(0.01)
        if (HERE / f"lose-{trial.id}").exists():
            raise ConnectionError("the cable came loose")
        x, z = trial.parameters["x"], trial.parameters["z"]
        return {"outcomes": {"y": 50 - (x - 6) ** 2 - 9 * z * z}, "traces": {"time": [0, 1, 2], "ip": [0, x, 1]}}

    def apply(self, parameters):
        note(applied=parameters)


def reading(name):
    return float((HERE / name).read_text()) if (HERE / name).exists() else 1.0


class Line:
    def observe(self):
        return {"c": reading("c")}

    def run(self, trial):
        note(fired=trial.id, parameters=trial.parameters)
        while (HERE / f"hold-{trial.id}").exists():
            time.sleep(0.01)
        readings = {"y": trial.parameters["x"], "loss": reading("loss")}
        return {name: readings[name] for name in trial.wanted}

    def apply(self, parameters):
        note(applied=parameters)
        step = (HERE / "machine.jsonl").read_text().count("applied")
        while (HERE / f"hold-step-{step}").exists():
            time.sleep(0.01)
"""


def machine_events(folder, kind):
    path = folder / "machine.jsonl"
    events = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return [event[kind] for event in events if kind in event]


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def client(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False, verify=False)


class Served(ExitStack):
    """Its requests are an operator's. `get` and `post` insist on success."""

    def __init__(self, lab, text=None, **options):
        super().__init__()
        if text:
            lab.write("campaign.toml", text)
            lab.write("rig.py", RIG)
        self.folder, self.server = lab.folder, self.enter_context(serving(lab.file, **options))
        self.url, self.tokens = self.server.url, self.server.tokens
        self.operator, self.viewer, self.stranger = (
            self.enter_context(client(self.url, token)) for token in (*self.tokens, None)
        )
        self.callback(lambda: [hold.unlink() for hold in self.folder.glob("hold-*")])
        lab.push(self)

    def get(self, route, **query):
        return succeeded(self.operator.get(f"/api/{route}", params=query))

    def post(self, route, **body):
        return succeeded(self.send(route, **body))

    def send(self, route, **body):
        return self.operator.post(f"/api/{route}", json=body)

    def waiting(self, after=0):
        """The trial that the run waits with."""
        return until(lambda: (run := self.get("run"))["phase"] == "waiting" and run["trial"] > after and run["trial"])

    def stopped(self):
        return until(lambda: (run := self.get("run"))["phase"] == "stopped" and run)

    @property
    def fired(self):
        return machine_events(self.folder, "fired")

    @property
    def steps(self):
        return [setting["x"] for setting in machine_events(self.folder, "applied")]

    def add(self, x, loss, **labels):
        return self.post("add", values={"x": x, "y": x, "loss": loss}, **labels)["id"]

    def verdict(self, trial, **changes):
        return self.get(f"trials/{trial}/verdict", parameters=json.dumps(changes))


def succeeded(response):
    assert response.status_code == 200, response.text
    return response.json()


def refused(response, status, saying=""):
    assert (response.status_code, saying in response.json()["detail"]) == (status, True), response.text


def chromium(playwright):
    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    return playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def go_to(page, tab):
    page.get_by_role("link", name=tab).click()


def shows(page, text):
    expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()


def pick(page, chart, **wanted):
    """Clicks the first point of a chart that has these `link`, `kind` or `label`, with a real pointer."""
    chart.scroll_into_view_if_needed()
    point = until(lambda: next((one for one in points(chart) if wanted.items() <= one.items()), None))
    box = chart.bounding_box()
    page.mouse.click(box["x"] + point["x"] * box["width"], box["y"] + point["y"] * box["height"])
    return point


def points(chart):
    chart.scroll_into_view_if_needed()
    expect(chart).to_have_attribute("aria-busy", "false")
    return chart.evaluate("chart => chart.points")


def labels(chart):
    """The texts in a chart's picture."""
    points(chart)
    svg = base64.b64decode(chart.locator("img").get_attribute("src").partition(",")[2])
    return [node.text for node in ElementTree.fromstring(svg).iter() if node.tag.endswith("}text")]


def in_view(element):
    """Whether all of it is on the screen, with nothing on top of its middle."""
    return element.evaluate(
        """one => {
            const { left, top, right, bottom, width } = one.getBoundingClientRect();
            const topmost = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
            const inside = width > 0 && left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight;
            return inside && one.contains(topmost);
        }"""
    )


def drag(page, file, target):
    """Drags a file in from outside the browser, through its own handling of input."""
    target.scroll_into_view_if_needed()
    box, browser = target.bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(file)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": step, "x": box["x"] + 5, "y": box["y"] + 5, "data": data})

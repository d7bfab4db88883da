"""Measures the control room: how soon a page follows, how quick a what-if is, a long campaign, and kills.

python -m tests.benchmarks.control_room [speed] [size] [kills] [--pictures FOLDER]

It needs `chromium` on the PATH. Its servers listen on loopback, and are forked from this process to save their imports.
It fails if a shot was fired twice or without an order, or an acknowledged result was lost.
"""

import argparse
import json
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

from controlbo import Campaign
from controlbo.cli.serving import serve
from tests.benchmarks.publishing import table
from tests.kit import RANDOM
from tests.web.kit import ADAPTER, BOWL, RIG, chromium, client, machine_events, succeeded

KILLS = 100
VIEWERS = 20
ROUNDS = 7
SHOTS_PER_ORDER = 2


def gain(x, z):
    return 50 - (x - 6) ** 2 - 9 * z * z


def campaign_with(folder, shots):
    """Its shots are its own trials, which cost more to read than imported ones. One more waits."""
    folder.mkdir()
    (file := folder / "campaign.toml").write_text(BOWL)
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 10, shots).round(3), rng.uniform(-1, 1, shots).round(3)
    with Campaign.open(file) as campaign:
        y = (gain(x, z) + rng.normal(0, 0.5, shots)).round(3)
        for rows in (slice(1), slice(1, None)):  # the first makes the database, and the rest is then far quicker
            campaign.tell_many(pd.DataFrame({"trial": None, "x": x[rows], "z": z[rows], "y": y[rows]}))
        campaign.ask()
    return file


@contextmanager
def server(file, drive=False):
    """Gives what `serve --json` prints, and a function that kills it."""
    reading, writing = os.pipe()
    sys.stdout.flush()
    if not (child := os.fork()):
        try:
            os.dup2(writing, 1)
            serve(file, port=0, drive=drive, as_json=True)
        finally:
            os._exit(1)
    os.close(writing)
    try:
        with os.fdopen(reading) as pipe:
            yield json.loads(pipe.readline()), lambda: os.kill(child, signal.SIGKILL)
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


@contextmanager
def browser():
    with sync_playwright() as playwright, chromium(playwright) as made:
        yield made


def opened(chrome, address):
    page = chrome.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(300_000)
    page.goto(f"{address['url']}/#token={address['operator_token']}")
    return page


def seconds(work, *args, **kwargs):
    start = time.perf_counter()
    work(*args, **kwargs)
    return time.perf_counter() - start


def watch(address):
    """Asks of the server what an open page does: the events, and its two views after each change."""
    with client(address["url"], address["viewer_token"]) as api, suppress(httpx.TransportError):
        revision = None
        with api.stream("GET", "/api/events") as events:
            for line in events.iter_lines():
                if line.startswith("data: ") and revision != (revision := json.loads(line[6:])["revision"]):
                    for view in ("outcomes", "answer"):
                        succeeded(api.get(f"/api/views/{view}"))


def shows(page, selector, text):
    there = "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"
    page.wait_for_function(there, arg=[selector, text], polling=20)


def at_rest(page):
    """Waits for what is on the screen, since the page fetches nothing else."""
    page.wait_for_function(
        """() => document.querySelector('[aria-busy]') && [...document.querySelectorAll('[aria-busy=true]')]
            .every(one => !one.offsetHeight || one.getBoundingClientRect().top > innerHeight)"""
    )


def speed(folder, _):
    file, rows = campaign_with(folder / "speed", 25), []
    with ExitStack() as stack:
        address, _ = stack.enter_context(server(file))
        api = stack.enter_context(client(address["url"], address["operator_token"]))
        shell, page = stack.enter_context(Campaign.open(file)), opened(stack.enter_context(browser()), address)

        def post(route, **body):
            return succeeded(api.post(f"/api/{route}", json=body))

        for viewers in (0, VIEWERS):
            for _ in range(viewers):
                threading.Thread(target=watch, args=[address], daemon=True).start()
            delays, asks, what_ifs = [], [], []
            for _ in range(ROUNDS):
                at_rest(page)
                trial = shell.ask()
                shell.tell(trial.id, {"y": gain(**trial.parameters)}, note=f"told {trial.id}")
                delays.append(seconds(shows, page, "#latest", f"told {trial.id}"))
                at_rest(page)
                asks.append(seconds(post, "ask"))
                shows(page, ".trial", f"Next: trial {trial.id + 1}")
                at_rest(page)
                what_ifs.append([seconds(post, "what-if", parameters={"x": x, "z": 0}) for x in range(5)])
            ask = statistics.median(asks)
            cells = [f"{1000 * t:.0f} ms, or {t / ask:.2f}" for t in (np.median(what_ifs), np.median(what_ifs, 0)[0])]
            rows.append(
                [viewers, f"{np.median(delays):.2f} s, at most {max(delays):.2f}", f"{1000 * ask:.0f} ms", *cells]
            )
    print(table(["Viewers", "From a `tell` to the page", "`ask`", "What-if", "The first after an `ask`"], rows))


def size(folder, pictures):
    files, times = {shots: campaign_with(folder / str(shots), shots) for shots in (25, 10_000)}, {}
    with ExitStack() as stack:
        addresses = {shots: stack.enter_context(server(file))[0] for shots, file in files.items()}
        chrome = stack.enter_context(browser())
        for turn, shots in enumerate([25, *files, *files, *files]):  # the first only warms the browser
            start, page = time.perf_counter(), opened(chrome, addresses[shots])
            shows(page, ".trial", f"Next: trial {shots + 1}")
            marks = [time.perf_counter() - start]
            page.wait_for_function("() => document.querySelector('#progress img[src]')", polling=20)
            marks.append(time.perf_counter() - start)
            at_rest(page)
            page.evaluate("location.hash = 'tab=history'")
            marks.append(seconds(shows, page, "#history", "completed"))
            times.setdefault(shots, []).extend([marks] * bool(turn))
            if pictures and turn == 2:
                photograph(page, pictures)
            page.close()
    few, many = (np.median(times[shots], axis=0) for shots in files)
    names = ["The next shot and its form", "And the plot of outcomes", "Then the history"]
    rows = [[name, f"{a:.2f} s", f"{b:.2f} s", f"{b / a:.1f}"] for name, a, b in zip(names, few, many, strict=True)]
    print(table(["Until the page shows", "25 shots", "10,000 shots", "Ratio"], rows))


def photograph(page, pictures):
    for tab, width in (("shift", 1920), ("plots", 1280), ("history", 800), ("wall", 1280)):
        page.set_viewport_size({"width": width, "height": width * 9 // 16})
        page.evaluate(f"location.hash = 'tab={tab}'")
        page.wait_for_timeout(500)
        at_rest(page)
        page.screenshot(path=pictures / f"{tab}-{width}.png", full_page=True)


class Crew:
    """Rival operators, who repeat their orders, send stale ones, and tell results of their own."""

    def __init__(self, folder):
        self.folder, self.named, self.acknowledged, self.counts = folder, set(), {}, Counter()

    def post(self, api, route, **body):
        response = api.post(f"/api/{route}", json=body)
        assert response.status_code in (200, 409), response.text
        self.counts[route.rpartition("/")[2], response.status_code] += 1
        if (trial := response.json()).get("state") == "completed":
            self.acknowledged[trial["id"]] = trial["outcomes"]
        return trial

    def fire(self, api):
        run = succeeded(api.get("/api/run"))
        if run["phase"] == "waiting":
            stale = random.choice([*self.named, run["trial"]])
            self.named.add(run["trial"])
            for trial in (run["trial"], run["trial"], stale):
                self.post(api, f"trials/{trial}/fire", shots=SHOTS_PER_ORDER)
        elif run["phase"] == "stopped" and run["error"]:
            self.settle(api)
        time.sleep(0.02)

    def settle(self, api):
        """As a person would, from the machine's own record."""
        for trial in succeeded(api.get("/api/status"))["open"]:
            if trial["state"] == "running" and succeeded(api.get("/api/run"))["phase"] == "stopped":
                self.counts["unknown", trial["id"]] = 1
                if trial["id"] in machine_events(self.folder, "fired"):
                    self.post(api, f"trials/{trial['id']}/tell", outcomes={"y": gain(**trial["parameters"])})
                else:
                    self.post(api, f"trials/{trial['id']}/fail", reason="not fired")
        self.post(api, "run/start")

    def tell(self, api):
        self.post(api, f"trials/{self.post(api, 'ask')['id']}/tell", outcomes={"y": random.random()})
        time.sleep(0.15)

    def work(self, address, job):
        with client(address["url"], address["operator_token"]) as api, suppress(httpx.TransportError):
            try:
                while True:
                    job(api)
            except AssertionError as error:
                self.counts["errors", str(error)] += 1


def kills(folder, _):
    (folder := folder / "kills").mkdir()
    (file := folder / "campaign.toml").write_text(BOWL + RANDOM + ADAPTER)
    (folder / "rig.py").write_text(RIG.replace("        x, z =", "        time.sleep(0.03)\n        x, z ="))
    crew, rng = Crew(folder), random.Random(0)
    with Campaign.open(file) as campaign:
        campaign.run(1)  # so that the servers find the method's modules loaded
    crew.named.add(1)
    for _ in range(KILLS):
        with server(file, drive=True) as (address, kill):
            threads = [
                threading.Thread(target=crew.work, args=[address, job]) for job in (crew.fire, crew.fire, crew.tell)
            ]
            for thread in threads:
                thread.start()
            # At any moment after the next shot has begun, however busy this computer is.
            before, deadline = len(machine_events(folder, "fired")), time.monotonic() + 30
            while len(machine_events(folder, "fired")) == before and time.monotonic() < deadline:
                time.sleep(0.02)
            time.sleep(rng.uniform(0, 0.4))
            kill()
            for thread in threads:
                thread.join()
    fired, settings = machine_events(folder, "fired"), machine_events(folder, "parameters")
    with Campaign.open(file) as campaign:
        faults = {
            "Fired twice": len(fired) - len(set(fired)),
            "Fired without an order": sum(
                not crew.named & {*fired[: i + 1][-SHOTS_PER_ORDER:]} for i in range(len(fired))
            ),
            "Fired at another setting than is stored": sum(
                campaign.trial(number).parameters != setting for number, setting in zip(fired, settings, strict=True)
            ),
            "Acknowledged and lost": sum(campaign.trial(n).outcomes != y for n, y in crew.acknowledged.items()),
            "Unexpected answers": sum(kind == "errors" for kind, _ in crew.counts),
        }
    totals = {
        "Kills": KILLS,
        "Shots fired": len(fired),
        "Orders refused as repeated, rival or stale": crew.counts["fire", 409],
        "Results acknowledged": len(crew.acknowledged),
        "Shots that a kill left of unknown fate": sum(kind == "unknown" for kind, _ in crew.counts),
    }
    print(table(["", "Count"], [[name, count] for name, count in (totals | faults).items()]))
    assert not any(faults.values()), [text for kind, text in crew.counts if kind == "errors"]


def main():
    parts = {part.__name__: part for part in (kills, size, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--pictures", type=Path, help="A folder for screenshots of the long campaign.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.parts:
            parts[name](Path(folder), options.pictures)


if __name__ == "__main__":
    main()

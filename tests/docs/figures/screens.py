"""Draws the pictures of the product itself: `python -m tests.docs.figures.screens DEMO`.

DEMO is the folder that `controlbo demo` has left. It is copied, and stays as it is.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

from controlbo import Campaign
from controlbo.web.server import serving
from tests.docs.pages import DOCS, blocks
from tests.web.kit import PATIENCE, chromium, client, succeeded

IMAGES = DOCS / "images"


def report(browser, folder):
    with Campaign.open(folder / "campaign.toml") as campaign:
        campaign.report(folder / "report.html")
    page = browser.new_page(viewport={"width": 1100, "height": 775})
    page.goto((folder / "report.html").as_uri())
    page.screenshot(path=IMAGES / "report.png")


def control_room(browser, folder):
    with serving(folder / "campaign.toml", drive=True) as room, client(room.url, room.tokens.operator) as operator:
        trial = succeeded(operator.post("/api/run/start", json={}))["trial"]
        page = browser.new_page(viewport={"width": 1400, "height": 690})
        page.set_default_timeout(1000 * PATIENCE)
        page.goto(f"{room.url}/#token={room.tokens.operator}&tab=shift")
        page.get_by_placeholder("Your name").fill("operator")
        page.get_by_placeholder("Your name").blur()
        page.get_by_text(f"Fire trial {trial}").wait_for()
        page.locator(".chart:visible").first.wait_for()
        for chart in page.locator(".chart:visible").all():
            expect(chart).to_have_attribute("aria-busy", "false", timeout=1000 * PATIENCE)
        page.screenshot(path=IMAGES / "control-room.png")
        page.close()


def notebook(folder):
    with contextlib.chdir(folder):
        exec("".join(blocks(DOCS / "tutorials/notebook.md", "python")), {})
    shutil.copy(folder / "map.png", IMAGES / "notebook.png")


def main(demo):
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright, chromium(playwright) as browser:
        folder = Path(shutil.copytree(demo, Path(scratch) / "demo"))
        report(browser, folder)
        control_room(browser, folder)
        notebook(folder)
    for name in ("report.png", "control-room.png", "notebook.png"):
        Image.open(IMAGES / name).convert("RGB").quantize(256).save(IMAGES / name, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])

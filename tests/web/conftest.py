import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.kit import CHROMIUM
from tests.web.kit import PATIENCE, chromium


@pytest.fixture(scope="module")
def window():
    """Each person gets a tab, since a window of their own would take seconds."""
    if not CHROMIUM:
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright, chromium(playwright) as browser:
        yield browser.new_context(viewport={"width": 800, "height": 700}, ignore_https_errors=True)


@pytest.fixture
def visit(window):
    """Opens the page as one more person, and notes what must never happen."""
    expect.set_options(timeout=1000 * PATIENCE)
    trouble = []

    def opened(room, token, name=None, tab="shift", size=None, url=None):
        page = window.new_page()
        url = url or room.url
        if size:
            page.set_viewport_size({"width": size[0], "height": size[1]})
        page.set_default_timeout(1000 * PATIENCE)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on("request", lambda request: request.url.startswith((url, "data:")) or trouble.append(request.url))
        page.goto(f"{url}/#token={token}&tab={tab}")
        expect(page.locator("#connection")).to_contain_text("Live")
        assert token not in page.url
        if name:
            page.get_by_placeholder("Your name").fill(name)
        return page

    opened.trouble = trouble
    yield opened
    for page in window.pages:
        assert not re.search(r"(?<![\w-])--[a-z]", page.locator("body").text_content()), "the page shows a flag"
        page.close()

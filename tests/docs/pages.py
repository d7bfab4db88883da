"""The manual's pages, and the examples in them."""

import re

from tests.kit import ROOT

DOCS = ROOT / "docs"
README = ROOT / "README.md"


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    assert found, f"{page.name} has no block of {language}"
    return found

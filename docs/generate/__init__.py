"""Generates the reference pages from the code. Each is a template here, which `make reference` fills in."""

import re
from pathlib import Path

import jinja2

from docs.generate import commands, keys, methods, python

REFERENCE = Path(__file__).parents[1] / "reference"
PAGES = ("campaign-file.md", "commands.md", "methods.md", "python.md")


def page(name: str) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    text = templates.get_template(name).render(commands=commands, keys=keys, methods=methods, python=python)
    notice = f"<!-- `make reference` writes this page from the code and from docs/generate/templates/{name}. -->"
    return re.sub(r"\n{3,}", "\n\n", f"{notice}\n\n{text.strip()}\n")

"""Fills the page's template, and writes it to a file."""

import re
import warnings
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2

from controlbo.files import write_whole
from controlbo.presentation.answer import Answer
from controlbo.presentation.drawing import SMALL, draw, picture
from controlbo.presentation.facts import written
from controlbo.presentation.inputs import Inputs
from controlbo.presentation.parts import Section
from controlbo.presentation.views import ANSWERS, VIEWS, View, excuse, sections
from experiments_db.vocabulary.errors import ControlboWarning, InputError, warn

MAX_TEXT = 600  # characters in a cell
PHONE = (SMALL[0], 3.6)  # inches, for a wide chart
_DOCTYPE = b"<!doctype html"
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def require_page(target: Path) -> None:
    """Refuses to let the report replace a file that is not a page."""
    if target.exists() and target.suffix.lower() not in (".html", ".htm"):
        with target.open("rb") as file:
            if file.read(len(_DOCTYPE)).lower() not in (b"", _DOCTYPE):
                raise InputError(f"{target} exists and is not a web page. Name another file for the report.")


def write_report(inputs: Inputs, target: Path) -> dict[str, Any]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ControlboWarning)
        try:
            top = ANSWERS[inputs.kind.answer](inputs)
        except Exception as error:
            top = Answer("No best setting", excuse(error))
        views = [VIEWS[name] for name in inputs.kind.views]
        if inputs.since:
            views = [replace(VIEWS["shots"], title="The day's shots"), *(one for one in views if one.name != "shots")]
        parts = [_drawn(view, section) for view, section in sections(inputs, views)]
    notes = list(dict.fromkeys(str(one.message) for one in caught if issubclass(one.category, ControlboWarning)))
    for note in notes:
        warn(note)
    simulated = [
        name for name in (inputs.config.name, *inputs.imported["dataset"].unique()) if name in inputs.simulated
    ]
    page = _template().render(
        name=inputs.config.name,
        method=inputs.config.method.kind,
        adapter=inputs.config.adapter.kind,
        simulated=simulated,
        notes=notes,
        answer=top,
        parts=parts,
        version=metadata.version("controlbo"),
        moment=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    )
    size = write_whole(target, _CONTROL.sub("\ufffd", page).encode())
    return {
        "file": str(target),
        "bytes": size,
        "context": inputs.context,
        "assumed": inputs.assumed,
        "best": top.best,
        "simulated": simulated,
        "views": [part["view"].name for part in parts if "section" in part],
        "unavailable": {part["view"].name: part["why"] for part in parts if "why" in part},
    } | ({"since": inputs.day} if inputs.day else {})


def _drawn(view: View, section: Section | str) -> dict[str, Any]:
    if isinstance(section, str):
        return {"view": view, "why": section}
    try:
        images = [
            (chart.alt, picture(draw(chart)), chart.wide and picture(draw(chart, PHONE))) for chart in section.charts
        ]
    except Exception as error:
        return {"view": view, "why": excuse(error)}
    lone = len(images) == 1 and not images[0][2] and all(len(table.headers) <= 4 for table in section.tables)
    return {"view": view, "section": section, "images": images, "lone": lone}


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("controlbo.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = lambda value: (text := written(value))[:MAX_TEXT] + "…" * (len(text) > MAX_TEXT)
    # Every second piece is a command. A user's own backticks are left alone.
    environment.filters["pieces"] = lambda text: re.split(r"`(controlbo [a-z]+|[a-z]+)`", text)
    return environment.get_template("page.html")

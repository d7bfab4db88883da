"""The charts of results.md show its tables, and the benchmarks write those tables in the form that the page has."""

import re
from importlib.util import find_spec

import pytest
from PIL import Image

from tests.benchmarks import publishing
from tests.benchmarks.proving_ground.suites import SUITES
from tests.benchmarks.publishing import RESULTS, Excerpt, publish, table
from tests.docs.figures.results import CHARTS, IMAGES


@pytest.mark.parametrize("name", CHARTS)
def test_a_chart_was_drawn_from_the_present_table(name):
    assert f"(images/{name})" in RESULTS.read_text()
    with Image.open(IMAGES / name) as picture:
        assert picture.info["Description"] == CHARTS[name]().get_label(), "run python -m tests.docs.figures.results"


def test_the_page_has_the_excerpt_of_each_named_table_of_the_proving_ground():
    for spec in (spec for tables in SUITES.values() for spec in tables if spec.name):
        shown = publishing.block_pattern(spec.name).search(RESULTS.read_text())[2].strip()
        assert shown.startswith(f"| {spec.title} |")
        assert (spec.excerpt or Excerpt()).of(shown) == shown


def test_each_command_names_a_benchmark_and_its_suites():
    page = RESULTS.read_text()
    commands = re.findall(r"^## .*\n\nCommand: `(\w+)[^`]*`(?:$|,)", page, re.MULTILINE)
    assert len(commands) > 10
    assert all(find_spec(f"tests.benchmarks.{name}") for name in commands)
    assert set(" ".join(re.findall(r"--suites ([\w ]+)", page)).split()) <= set(SUITES)


def test_an_excerpt_keeps_the_losses_and_the_note_while_all_is_printed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(publishing, "RESULTS", page := tmp_path / "results.md")
    page.write_text("<!-- t -->\nold\n<!-- end -->")
    rows = [
        ["won", "0 (-9 ± 1)", "1 (+2 ± 1)"],
        ["tied", "", "1 (-0.0 ± 1)"],
        ["lost", "", "5 (-0.2 ± 1)"],
        ["Average", "", "2 (+1 ± 1)"],
    ]
    whole = table(["", "chance, 5 seeds", "rival"], rows) + "\n\nA note."
    publish("t", whole, True, Excerpt(rows="^Average", losses="-", without=["chance"]))
    assert whole in capsys.readouterr().out
    shown = table(["", "rival"], [["lost", "5 (-0.2 ± 1)"], ["Average", "2 (+1 ± 1)"]])
    assert page.read_text() == f"<!-- t -->\n{shown}\n\nA note.\n<!-- end -->"

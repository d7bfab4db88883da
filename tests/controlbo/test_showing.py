"""What people see of their records: the day's report, a notebook's tables, and text on a terminal."""

import sys
from datetime import date

import pytest

from controlbo import InputError
from tests.kit import RANDOM, SIMPLE, execute

HOSTILE = "a\x1b[2J\x07\u202e\nTrial 9 completed"


def test_the_report_of_a_day_lists_all_of_its_shots(lab, monkeypatch):
    monkeypatch.setattr("controlbo.kinds.bayesian.GP.views", ("shots", "corrections"))
    campaign = lab.open(SIMPLE + RANDOM)
    campaign.add({"x": 1, "y": 99}, note="long ago")
    execute(lab.database("campaign.toml"), "UPDATE trials SET changed_at = '2020-01-01 00:00:00.000000'")
    for number in range(2, 27):
        campaign.add({"x": number / 3, "y": number}, key=f"JD-{number:03}", note=f"<b>{number}</b>")
    day = lab.cli("report", "--since", "2020-06-01", "--json").json()["since"]
    assert (day["shots"], day["best_shot"]["trial"]) == (list(range(2, 27)), 26)
    page = (lab.folder / "report.html").read_text()
    assert all(f"JD-{number:03}" in page and f"&lt;b&gt;{number}&lt;" in page for number in range(2, 27))
    assert ("25 completed" in page, "long ago" in page) == (True, False)
    assert campaign.report(since=date(2999, 1, 1))["since"]["shots"] == []
    with pytest.raises(InputError, match="since takes"):
        campaign.report(since="14/03")


def test_a_notebook_shows_tables_in_which_text_stays_text(lab):
    campaign = lab.open(SIMPLE, {"x": range(6), "y": [0, 2, 4, 5, 4, 2]})
    trial = campaign.tell(campaign.ask().id, {"y": 4.25}, note="<script>")
    for shown, words in ((campaign, "1 completed"), (trial, "&lt;script&gt;"), (campaign.best(), "Believed best")):
        html = shown._repr_html_()
        assert (html.startswith("<table>"), words in html, "<script>" in html) == (True, True, False)
    assert ">4.25<" in trial._repr_html_()


def test_a_note_cannot_steer_a_terminal_or_forge_a_line(lab, monkeypatch):
    campaign = lab.open(SIMPLE + RANDOM)
    campaign.ask()
    runs = [lab.cli("fail", 1, "--reason", HOSTILE), lab.cli("amend", 1, "--note", HOSTILE, "--reason", HOSTILE)]
    runs += [lab.cli("show", 1), lab.cli("history"), lab.cli("tell", 1, "y=1")]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for run in (*runs, lab.cli("history", "--format", "csv")):
        assert "a\\x1b[2J\\x07\\u202e\\nTrial 9" in run.out + run.err
        assert not any(text in run.out + run.err for text in ("\x1b", "\x07", "\u202e", "\nTrial 9"))
    assert campaign.trial(1).note == HOSTILE

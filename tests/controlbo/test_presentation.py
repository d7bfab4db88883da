"""The terminal, the report, the page and the notebook say the same, each in its own spelling."""

import ast
import html
import re
from decimal import Decimal

import numpy as np
import pytest

from controlbo import Campaign, InputError
from controlbo.cli.app import app
from controlbo.presentation.remedies import REMEDIES
from tests.kit import CONTEXT, RANDOM, ROOT, SIMPLE, edited, play
from tests.web.kit import Served

ONLY_IN_A_SHELL = ("cli/", "drafting/", "importing/survey.py", "queries/exports.py", "web/server.py", "remedies.py")
# These set a campaign up or study it, which is no part of a shift.
NOT_ON_THE_PAGE = {"simulate", "replay", "sql"}


def messages():
    """Each string of the source that is no docstring, with its place."""
    for package in ("controlbo", "adapters", "experiments_db"):
        for file in (ROOT / package).rglob("*.py"):
            if not any(part in file.as_posix() for part in ONLY_IN_A_SHELL):
                nodes = list(ast.walk(ast.parse(file.read_text())))
                docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
                strings = [node for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
                yield from ((f"{file.name}:{one.lineno}", one.value) for one in strings if one not in docstrings)


def test_no_message_holds_a_flag_and_the_page_has_a_control_for_each_remedy(lab):
    lab.command("--help")  # which adds the commands
    commands = {one.name or one.callback.__name__ for one in app.registered_commands} - NOT_ON_THE_PAGE
    said = [(place, text) for place, text in messages() if " " in text]
    assert len(said) > 1000
    assert [place for place, text in said if re.search(r"(?<![\w-])--[a-z]|=VALUE\.$", text)] == []
    named = {name for _, text in said for name in re.findall(r"`[a-z_]+(?:=\w*|\(.*?\))?`", text)}
    remedies = {name for name in named if "=" in name or re.search(r"\w+", name)[0] in commands}
    assert remedies - REMEDIES.keys() <= {"`history()`"}
    controls = (ROOT / "controlbo/web/static/main.js").read_text().partition("offerControls({")[2].partition("\n})")[0]
    assert {one.control for one in REMEDIES.values()} - set(re.findall(r"\w+", controls)) == {None}


def test_a_remedy_is_an_argument_in_python_and_a_flag_in_a_shell(lab):
    campaign = lab.open(SIMPLE + CONTEXT, "x,c,y\n1,1,1")
    with pytest.raises(InputError, match="Give it with `reason=`"):
        campaign.amend(1, {"y": 2})
    lab.refuses("amend", 1, "y=2", saying="Give it with --reason.")
    lab.refuses("ask", saying="Give it with --context NAME=VALUE.")


def test_every_face_gives_the_same_numbers(lab):
    x = np.linspace(0, 10, 15)
    text = edited(SIMPLE, '"maximize"', '"maximize", ceiling = 9, unit = "s"') + "heat = { at_most = 7, risk = 0.1 }"
    campaign = lab.open(text, {"x": x, "y": np.minimum(x * 1.5, 9), "heat": x + np.cos(9 * x)})
    answer = Served(lab).get("views/answer")
    campaign.report("report.html")
    report = html.unescape(re.sub(r"<[^>]+>", "", (lab.folder / "report.html").read_text()))
    terminal, best = lab.cli("best").out, campaign.best()
    assert len(answer["confidence"]) == 5
    for fact in answer["confidence"]:
        assert f"{fact['name']}: {fact['value']} ({fact['detail']})".removesuffix(" ()") in terminal
        assert "".join(fact.values()) in report
    assert f"x = {best.parameters['x']:g}" in terminal
    assert answer["setting"] == [{"name": "x", "value": f"{best.parameters['x']:g}", "detail": ""}]
    assert f"Expected y: {best.prediction['outcomes']['y']['mean']:.4g} s" in terminal


def test_a_notebook_shows_the_reports_charts():
    campaign = Campaign(parameters={"$<b>x$": (0, 1)}, outcomes={"y": "maximize"})
    campaign.optimize(lambda setting: setting["$<b>x$"], 6)
    plots = campaign.plot()
    assert plots._repr_html_().count("<img") == len(plots.figures) == len(campaign.figures()) > 2
    assert "<b>" not in plots._repr_html_()
    assert list(campaign.plot("slices").figures) == ["slices: y, $<b>x$"]
    assert "Proposed" in campaign.plot(shot=2)._repr_html_()
    with pytest.raises(InputError, match="Did you mean 'slices'"):
        campaign.plot("slice")


def test_any_shots_traces_lie_over_its_rollout(trained):
    trained.edit('kind = "multiscale"', 'kind = "random"')  # which spares the map of rollouts
    campaign = trained.open()
    campaign.run(2)
    for number, dataset in ((1, "tearing"), (7, "archive")):
        figures, traces = campaign.plot(shot=number, dataset=dataset).figures, campaign.shot(number, dataset).traces
        rollout, recorded = figures["traces: beta"].axes[0].lines
        assert recorded.get_ydata() == pytest.approx(traces["beta"].values, nan_ok=True)
        assert rollout.get_ydata()[:5] == pytest.approx(traces["beta"].values[:5], rel=0.2)
        assert figures["traces: n1rms"].axes[0].lines[-1].get_ydata() == [12, 12]


def test_a_spike_in_a_long_trace_is_drawn(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    values = np.where(np.arange(50_000) == 31_337, 9.0, 1.0)
    campaign.tell(campaign.ask(), file=lab.write("shot.csv", {"time": range(50_000), "y": 1, "ip": values}))
    drawn = campaign.plot("traces").figures["traces: ip"].axes[0].lines[0].get_ydata()
    assert (max(drawn), len(drawn) <= 1000) == (9, True)


def test_proposals_have_no_more_digits_than_matter_also_after_a_violation():
    parameters = {"volts": {"low": 300, "high": 600, "start": 450}, "pulse": {"low": 1e-3, "high": 0.1, "log": True}}
    parameters["pulse"]["start"] = 0.01
    digits = []
    for loss in ({"at_most": 5}, {"at_most": 5, "critical": True}):
        campaign = Campaign(parameters=parameters, outcomes={"y": "maximize", "loss": loss})
        trials = play(campaign, lambda volts, pulse: {"y": volts * pulse, "loss": 9 if volts > 470 else 1}, 25)
        assert any(trial.outcomes["loss"] == 9 for trial in trials)
        values = [value for trial in trials for value in trial.parameters.values()]
        digits.append(max(len(Decimal(repr(value)).normalize().as_tuple().digits) for value in values))
    assert digits[0] == 4
    assert digits[1] <= 7  # a safe search works in a small part of the ranges

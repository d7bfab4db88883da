import base64
import io
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from controlbo import ControlboWarning
from controlbo.drafting.toml_text import entry
from controlbo.kinds.bayesian import GP
from controlbo.presentation import views
from tests.kit import CHROMIUM, CONTEXT, RANDOM, ROOT, SIMPLE, TOKAMAK, dump, edited, play

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
X, C = np.random.default_rng(0).uniform(0, 10, (2, 60)).round(3)
SHOTS = {"x": X, "c": C, "y": -((X - C) ** 2)}


@pytest.fixture(scope="module")
def browser():
    program = CHROMIUM or pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a report, and checks what must hold for all."""
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url[:80]))

    def opened(path):
        for width in (375, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(path.as_uri())
            assert page.evaluate("[...document.images].every(image => image.naturalWidth && image.alt)")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert [line for line in trouble if not line.startswith("data:")] == []
        return page

    yield opened
    page.close()


def drawn(figure):
    """Each labelled line's points."""
    return {line.get_label(): line.get_xydata() for line in figure.axes[0].lines}


def test_an_empty_campaign_gives_a_page_and_no_database(lab, visit):
    lab.write("campaign.toml", TOKAMAK)
    run = lab.cli("report")
    assert run.status == 0, run.err
    assert "takes 3.2 (the middle of its range)" in run.out
    assert sorted(path.name for path in lab.folder.iterdir()) == ["campaign.toml", "report.html"]
    text = visit(lab.folder / "report.html").inner_text("body")
    assert all(words in text for words in ("no shots yet", "controlbo train", "ech_power", "0 to 2.8"))


def test_the_page_opens_with_what_best_and_status_say(trained, visit):
    campaign = trained.open()
    campaign.run(6)
    replay = campaign.replay(["model", "random"], dataset="recorded", steps=3, seeds=3)
    campaign.simulate(["random"], shots=2, seeds=2)
    before = dump(trained.database("campaign.toml"))
    result = trained.cli("report", "--context", "beta_n=3.3", "--json").json()
    assert dump(trained.database("campaign.toml")) == before
    best = campaign.best({"beta_n": 3.3})
    assert result["best"] == {"parameters": best.parameters, "context": best.context, "prediction": best.prediction}
    assert result["unavailable"] == {}
    page = visit(trained.folder / "report.html")
    top = page.inner_text("section >> nth=0")
    assert f"ech_center\n{best.parameters['ech_center']}" in top
    assert f"Chance of success\n{best.prediction['success']['chance']:.0%}" in top
    assert f"this campaign\n{campaign.status()['success_rate']:.0%}" in top
    assert re.search(rf"recorded\t.*\t{(campaign.history('recorded')['time_to_tearing'] >= 4).mean():.0%} \(", top)
    assert "Simulated data" in page.inner_text("header")

    figures = campaign.figures({"beta_n": 3.3})
    assert len(figures) == page.locator("img").count()
    assert {figure.axes[0].get_title("right") for figure in figures.values()} == {"simulated data"}
    assert figures["delivery: ech_power"].axes[0].get_ylabel() == "measured ech_power (MW)"
    for name in ("model", "random"):
        end = drawn(figures["regret: recorded"])[name][-1]
        assert end == pytest.approx([3, replay["methods"][name]["cumulative_regret"]])
    along = drawn(figures["slices: time_to_tearing, ech_center"])
    at, said = best.parameters["ech_center"], best.prediction
    assert np.interp(at, *along["prior"].T) == pytest.approx(said["model"]["expects"], abs=0.05)
    assert np.interp(at, *along["posterior"].T) == pytest.approx(said["outcomes"]["time_to_tearing"]["mean"], abs=0.05)
    rollout, recorded = figures["rollouts: beta"].axes[0].lines[:2]
    trace = campaign.shot(int(recorded.get_label().split()[1]), recorded.get_label().split()[3]).traces["beta"]
    time, values = recorded.get_data()
    assert values == pytest.approx(np.interp(time, trace.time, trace.values), rel=1e-5)
    assert np.interp(time, *rollout.get_data()) == pytest.approx(values, abs=0.3)


def test_a_model_that_cannot_be_used_leaves_the_shots_to_speak(trained):
    trained.edit("above = 12.0", "above = 20.0")
    run = trained.cli("report", "--json")
    assert "Run `controlbo train` again" in run.err
    assert "outcomes" in run.json()["views"]
    assert "warm start" in run.json()["unavailable"]["slices"]
    assert "Best shot seen" in (trained.folder / "report.html").read_text()


@pytest.mark.parametrize(("goal", "shot"), [("maximize", 3), ("minimize", 2)])
def test_without_a_model_the_best_shot_seen_is_one_that_met_the_constraints(lab, goal, shot):
    text = edited(SIMPLE, "maximize", goal) + "heat = { at_most = 5 }\n[method]\nwarm_start = []"
    lab.open(text, {"x": range(5), "y": range(1, 6), "heat": [9, 1, 1, 9, None]})
    assert lab.cli("report").status == 0
    assert f"Shot {shot} of history gave y = {shot}." in (lab.folder / "report.html").read_text()


def test_markup_stays_text(lab, visit):
    evil = "</script><img src=x onerror=alert(1)>"
    name, goal, choice = "_<b>$\\bad{$", "杂质 &amp; {{ 7 * 7 }}", "$a^$<svg>\x01"
    text = f"""
{entry("name", "</title><i>" + evil)}
[parameters]
{entry(name, {"low": 1e-12, "high": 1e-9, "log": True, "unit": "<u>$"})}
{entry("gas", {"choices": ["_H", choice]})}
[outcomes]
{entry(goal, {"goal": "maximize", "unit": '"><s>'})}
"""
    campaign = lab.open(text + RANDOM)
    shots = {name: 1e-10 * X[:12] + 1e-12, "gas": ["_H", choice] * 6, goal: 4.5e19 * X[:12], "note": evil + "note"}
    campaign.import_files([lab.write("shots.csv", shots)], "_<em>$x^$")
    campaign.report("imported.html")
    assert evil + "note" in visit(lab.folder / "imported.html").inner_text("#shots")
    campaign.fail(campaign.ask().id, evil + "trip")
    campaign.tell(campaign.ask().id, {goal: 1e19}, measured={"gas": choice})
    campaign.amend(2, {goal: 2e19}, reason=evil + "typo", dataset=campaign.name)
    campaign.replay(["random"], dataset="_<em>$x^$", steps=2, seeds=1)
    assert campaign.report("report.html")["unavailable"] == {}
    page = visit(lab.folder / "report.html")
    assert page.locator("script, b, i, u, s, em, svg, img:not([src^='data:'])").count() == 0
    assert page.title().startswith("</title><i>" + evil)
    assert all(words in page.inner_text("body") for words in (evil + "trip", evil + "typo", name, goal, "<u>$"))
    sources = page.eval_on_selector_all("img", "images => images.map(image => image.src.split(',')[1])")
    labels = {node.text for one in sources for node in ElementTree.fromstring(base64.b64decode(one)).iter()}
    assert {f"\u200b{name} (<u>$)", f'{goal} ("><s>)', "$a^$<svg>"} <= labels
    with pytest.warns(UserWarning, match="Glyph"):  # outside the page, the font is the user's to choose
        campaign.figures()[f"slices: {goal}, gas"].savefig(io.BytesIO())


def test_ten_thousand_shots_make_a_small_page(lab, visit):
    x, c, noise = np.random.default_rng(0).uniform(0, 10, (3, 10_000))
    shots = {"x": x, "x.measured": x - noise / 50, "c": c, "y": noise / 10 - (x - 7) ** 2}
    result = lab.open(SIMPLE + CONTEXT, shots).report("report.html")
    assert (lab.folder / "report.html").stat().st_size == result["bytes"] < 10_000_000
    assert {"outcomes", "delivery", "slices", "importance", "predictions"} <= set(result["views"])
    assert result["best"]["parameters"]["x"] == pytest.approx(7.1, abs=0.3)
    assert "from 10,000 shots" in visit(lab.folder / "report.html").inner_text("#answer")


def test_every_kind_of_shot_is_marked(lab):
    campaign = lab.open(SIMPLE + "heat = { at_most = 5 }\n" + RANDOM)
    for y, heat in ((1, 1), (2, 9), (3, 1), (4, 1), (5, 1), (1e35, 1), (6, 1)):
        campaign.tell(campaign.ask().id, {"y": y, "heat": heat}, at_least=["y"] * (y == 3))
    campaign.fail(campaign.ask().id, "trip")
    campaign.amend(4, exclude=True, reason="junk")
    campaign.amend(5, {"y": 5.5}, reason="typo")
    figure = campaign.figures()["outcomes: y, campaign"]
    marks = drawn(figure)
    assert marks.pop("best so far")[-1].tolist() == [8, 6]
    assert {kind: points[:, 0].tolist() for kind, points in marks.items()} == {
        "result": [1, 5, 7],
        "broke a constraint": [2],
        "lower bound": [3],
        "excluded": [4],
        "amended": [5],
        "off the scale": [6],
        "failed": [8],
    }
    assert figure.axes[0].get_ylim()[1] < 10
    assert figure.axes[0].get_title("right") == ""


def test_among_many_inputs_the_ones_that_matter_are_found(lab):
    table = np.random.default_rng(0).random((200, 150))
    names = "".join(f"x{i} = {{ low = 0, high = 1 }}\n" for i in range(200))
    shots = {f"x{i}": column for i, column in enumerate(table)} | {"y": 3 * table[17] + table[150]}
    figures = lab.open(edited(SIMPLE, "x = { low = 0, high = 10 }", names), shots).figures()
    axes = figures["importance: y"].axes[0]
    assert [tick.get_text() for tick in axes.get_yticklabels()[:2]] == ["x17", "x150"]
    assert [bar.get_width() for bar in axes.patches[:3]] == pytest.approx([0.9, 0.1, 0], abs=0.12)
    assert [name for name in figures if name.startswith("slices")][:2] == ["slices: y, x17", "slices: y, x150"]


def test_predictions_never_see_the_shots_that_they_are_held_to(lab):
    campaign = lab.open(SIMPLE, {"x": X, "y": X + np.random.default_rng(0).normal(size=len(X))})
    validated = campaign.cross_validate()[["y.predicted", "y"]]
    np.testing.assert_allclose(drawn(campaign.figures()["predictions: y"])["result"], validated)
    trials = play(campaign, lambda x: {"y": x + 100}, 5)
    stored = [[trial.prediction["outcomes"]["y"]["mean"], trial.outcomes["y"]] for trial in trials]
    assert drawn(campaign.figures()["predictions: y"])["result"].tolist() == stored


def test_several_goals_steps_and_limits(lab):
    text = 'limits = ["x <= 8"]\n' + edited(SIMPLE, "10 }", "10, step = 2 }") + 'cost = { goal = "minimize" }'
    campaign = lab.open(text, {"x": X[:20], "y": X[:20], "cost": X[:20] ** 2})
    figures = campaign.figures()
    assert len(drawn(figures["trade-offs: cost"])["Pareto set"]) == len(campaign.best().pareto) > 2
    along = figures["slices: cost, x"]
    assert drawn(along)["posterior"][:, 0].tolist() == [0, 2, 4, 6, 8, 10]
    assert "past a limit" in [text.get_text() for text in along.legends[0].texts]


def test_the_context_is_chosen_and_an_older_replay_is_marked(lab, monkeypatch):
    monkeypatch.setattr(GP, "views", ["regret"])
    campaign = lab.open(SIMPLE + CONTEXT + RANDOM, SHOTS)
    campaign.replay(steps=2, seeds=2)
    assert campaign.report()["context"]["c"] == pytest.approx(np.median(C), abs=0.3)
    assert "changed since" not in (lab.folder / "report.html").read_text()
    campaign.tell(campaign.ask({"c": 2}).id, {"y": 0})
    lab.edit("maximize", "minimize")
    assert lab.open().report()["context"] == {"c": 2}
    page = (lab.folder / "report.html").read_text()
    assert "c = 2 (as in the latest trial)" in page
    assert "changed since" in page


def test_a_shot_without_its_constraint_is_not_counted_against_history(lab, monkeypatch):
    monkeypatch.setattr(GP, "views", [])
    lab.open(SIMPLE + "heat = { at_most = 5 }", "x,y,heat\n1,1,1\n2,2,9\n3,3,\n4,4,2\n11,5,1\n").report()
    assert "2 of 3 shots met the constraints" in (lab.folder / "report.html").read_text()


def test_a_view_that_breaks_costs_one_line(lab, monkeypatch):
    monkeypatch.setitem(views.VIEWS, "trade-offs", views.View("odd", "Odd", lambda inputs: 1 / 0))
    with pytest.warns(ControlboWarning, match="ZeroDivisionError"):
        result = lab.open(SIMPLE).report()
    assert "ZeroDivisionError" in result["unavailable"]["odd"]
    assert result["views"] == ["campaign"]


def test_the_report_replaces_only_a_page(lab):
    lab.write("campaign.toml", 'database = "shots.html"\n' + SIMPLE + CONTEXT)
    lab.refuses("report", "-o", "shots.html", saying="database")
    lab.open(shots="x,c,y\n1,1,1").close()
    os.link("shots.html", "hard.html")
    (lab.folder / "soft.html").symlink_to("campaign.toml")
    for target in ("campaign.toml", "shots.html", "hard.html", "soft.html"):
        lab.refuses("report", "-o", target, saying="own file or database")
    lab.refuses("report", "-o", "shots.csv", saying="not a web page")
    lab.refuses("report", "-o", ".", saying="not a plain file")
    lab.refuses("report", "-o", "nowhere/report.html", saying="folder")
    lab.refuses("report", "--context", "k=1", saying="not a context")
    lab.edit("shots.html", "empty.db")
    assert [lab.cli("report", "-o", "page").status for _ in range(2)] == [0, 0]


@pytest.mark.postgres
def test_the_page_holds_no_password(lab, server):
    campaign = lab.open(SIMPLE + CONTEXT, SHOTS)
    campaign.replay(["random"], steps=2, seeds=2)
    result = campaign.report()
    assert result["unavailable"] == {}
    assert server.partition("@")[0].rpartition(":")[2] not in (lab.folder / "report.html").read_text() + str(result)


def test_figures_leave_pyplot_and_the_users_settings_alone(lab):
    with matplotlib.rc_context({"text.usetex": True}):
        figures = lab.open(SIMPLE, "x,y\n1,1").figures()
        assert matplotlib.rcParams["text.usetex"]
    assert {(figure.canvas.manager, figure.axes[0].xaxis.label.get_usetex()) for figure in figures.values()} == {
        (None, False)
    }


def test_a_bilevel_campaign_opens_with_both_levels(lab, visit):
    campaign = lab.open((ROOT / "docs/examples/market.toml").read_text())
    assert "No best setting yet" in visit(Path(campaign.report()["file"])).inner_text("body")
    campaign.run(25)
    runs = campaign.simulate(["bilbo"], shots=14, seeds=2)["methods"]["bilbo"]
    result, best = campaign.report(), campaign.best().parameters
    assert (result["unavailable"], result["best"]["parameters"]) == ({}, best)
    assert f"capacity\n{best['capacity']:g} MW\nLeader" in visit(Path(result["file"])).inner_text("section >> nth=0")
    figures = campaign.figures()
    assert dict(drawn(figures["replies: peak, bid"])["expected"].tolist())[best["bid"]] == best["peak"]
    assert {name: line[-1, 1] for name, line in drawn(figures["queries"]).items()} == campaign.status()["queries"]
    assert drawn(figures["simulations"])["bilbo"][-1] == pytest.approx([14, runs["regret"]])


def test_a_policys_page_shows_its_evaluation_and_its_choices(lab, visit):
    campaign = lab.open(
        '[method.policy]\nepochs = 1\n[adapter]\nkind = "evolution"\ngenerations = 5\nbudgets = [20]\ntuning = 32'
    )
    assert "No policy yet" in visit(Path(campaign.report()["file"])).inner_text("body")
    campaign.collect(16)
    campaign.train()
    campaign.run(1)
    chance = campaign.simulate(["qmamba", "random"], shots=2, seeds=2)["methods"]["random"]["log_error"]
    assert f"random\n{chance:.3g}" in visit(Path(campaign.report()["file"])).inner_text("section >> nth=0")
    figures = campaign.figures()
    assert drawn(figures["simulations"])["random"][-1] == pytest.approx([5, chance])
    shares = figures["choices: Cr"].axes[0].collections[0].get_array()
    assert shares.argmax(axis=0) / 15 == pytest.approx(campaign.shot(1, "campaign").traces["Cr"].values)

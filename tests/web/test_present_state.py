"""The page shows how things stand now, to two operators and a viewer, and can do what its messages ask."""

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from controlbo import ControlboWarning
from tests.kit import CONTEXT, RANDOM, SIMPLE, edited
from tests.web.kit import ADAPTER, BOWL, CRITICAL, LINE, Served, drag, go_to, labels, pick, points, press, shows, until


@pytest.fixture
def crew(visit):
    def opened(room, tab="shift"):
        operators = [visit(room, room.tokens.operator, name, tab, (1280, 900)) for name in ("Ana", "Ben")]
        return *operators, visit(room, room.tokens.viewer, tab=tab, size=(1280, 900))

    yield opened
    assert [line for line in visit.trouble if "status of 40" not in line or not opened.refusals] == []


def kinds(chart):
    return {point["link"][1]: point["kind"] for point in points(chart)}


def test_a_typo_is_questioned_marked_corrected_and_its_proposal_replaced(lab, crew):
    crew.refusals = False
    campaign = lab.open(edited(BOWL, '"kJ" }', '"kJ" }\nheat = { at_most = 5 }'))
    for x in range(7):
        campaign.add({"x": x, "z": x % 3 / 3, "y": 4 + x / 10, "heat": x})
    campaign.add({"x": 900, "z": 0, "y": 1e35, "heat": 1})
    trial = campaign.ask().id
    room = Served(lab)
    ana, ben, viewer = crew(room)
    shows(viewer.locator("#answer"), "Expected y")
    ana.get_by_role("textbox", name="y (kJ)").fill("400")
    ana.get_by_role("textbox", name="heat", exact=True).fill("1")
    press(ana, "Record the result")
    shows(ana, "y = 400 kJ is far from all that was seen or expected")
    assert campaign.trial(trial).state == "proposed"
    press(ana, "Yes, as typed")
    shows(ben, f"Next: trial {trial + 1}")

    pick(ben, ben.locator("#progress .chart").first, link=["campaign", trial], label="400")
    press(ben.locator("#shot"), "Edit…")
    ben.get_by_label("Hide this shot").check()
    ben.get_by_label("The reason").fill("a slip")
    press(ben, "Save")
    shows(ben, "proposed before this correction")
    for page in (ana, viewer):
        shows(page, f"Trial {trial + 1} is out of date")
        expect(page.locator(".trial")).not_to_contain_text("Expected")
    assert "out of date: trial 9 was corrected" in lab.cli("status").out
    press(ana, "Propose anew…")
    press(ana, "Propose")
    shows(viewer, f"Next: trial {trial + 2}")
    expect(ben.locator("#messages")).to_be_empty()

    chart = viewer.locator("#progress .chart").first
    marks = {6: "result", 7: "broke a constraint", 8: "off the scale", 9: "excluded"}
    until(lambda: marks.items() <= kinds(chart).items())
    assert max(float(text) for text in labels(chart) if text[0] == "4" and "." in text) < 5
    for remark in list(marks.values())[1:]:
        expect(viewer.locator("#latest")).to_contain_text(remark)
    go_to(viewer, "Wall")
    shows(viewer, "Last: trial 9 excluded")
    go_to(viewer, "Plots")
    viewer.locator("#view-map").scroll_into_view_if_needed()
    drawn = points(viewer.locator("#view-map .chart"))
    across = {point["link"][1]: point["x"] for point in drawn}
    assert across[7] - across[1] > 0.3  # the shot at 900 leaves them room


def test_a_point_of_the_pareto_set_gives_its_setting_and_can_be_asked_for(lab, crew):
    crew.refusals = False
    text = edited(SIMPLE, "10 }", '10 }\nz = { low = 1, high = 100, log = true }\ngas = { choices = ["H", "D"] }')
    x, z = np.linspace(0, 10, 24), np.random.default_rng(0).uniform(1, 100, 24)
    shots = {"x": x, "z": z, "gas": ["H", "D"] * 12, "y": x, "cost": x**2 + [0, 50] * 12, "heat": 20 + x / 10}
    campaign = lab.open(text + 'cost = { goal = "minimize" }\nheat = { at_most = 30 }', shots)
    room = Served(lab)
    ana, ben, viewer = crew(room, "plots")
    front, wanted = viewer.locator("#view-trade-offs .chart"), campaign.best().pareto[2].parameters
    assert "most balanced" in labels(front)
    pick(ana, ana.locator("#view-trade-offs .chart"), link=2)
    shows(ana.get_by_role("dialog"), f"x = {wanted['x']:g}, z = {wanted['z']:g}, gas = H")
    shows(ana.get_by_role("dialog"), "Chance that the constraints hold")
    press(ana, "Ask for it")
    shows(ana, "Next: trial 1")
    assert campaign.trial(1).parameters == wanted

    campaign.abandon(1)
    campaign.ask(fix={"gas": "D"})
    ben.locator("#view-map").scroll_into_view_if_needed()
    drawn = ben.locator("#view-map .chart")
    until(lambda: "trial 2" in labels(drawn))
    assert ("best" in labels(drawn), {shot % 2 for shot in kinds(drawn)}) == (False, {0})  # of the other gas
    assert {"1", "10", "100"} <= set(labels(drawn))
    lab.edit("at_most = 30", "at_most = 10")
    shows(viewer, "None of them is likely to meet the constraints")
    until(lambda: "most balanced" not in labels(front))


def test_a_dragged_files_traces_appear_and_any_shot_opens_in_one_view(lab, crew):
    crew.refusals = False
    campaign = lab.open(SIMPLE + RANDOM)
    first, second = campaign.ask_many(2)
    files = [lab.write(f"{name}.csv", {"time": [0, 1, 2], name: [0, 5, 1], "y": 3}) for name in ("ip", "density")]
    campaign.tell(second, file=files[0])
    room = Served(lab)
    ana, ben, viewer = crew(room)
    go_to(viewer, "Plots")
    ana.get_by_label("x", exact=True).fill("2.5")
    ana.get_by_label("My changed setting").check()
    ana.get_by_label("Note").fill("it hissed")
    ana.reload()
    drag(ana, files[1], ana.locator(".trial h2"))
    press(ana.get_by_role("dialog"), "Record")
    traces = viewer.locator("#view-traces")
    traces.scroll_into_view_if_needed()
    shows(traces, "Of trial 1.")
    expect(traces.get_by_alt_text("density through time")).to_be_visible()
    traces.get_by_label("shot").select_option("trial 2")
    expect(traces.get_by_alt_text("ip through time")).to_be_visible()

    ben.locator("#latest").get_by_role("link", name="1", exact=True).click()
    press(ben.locator("#shot"), "Edit…")
    ben.get_by_text("Measured values and labels").click()
    ben.get_by_role("textbox", name="x, measured").fill("24")
    ben.get_by_label("The reason").fill("read off the meter")
    press(ben, "Save")
    shows(ben, "x.measured = 24 is outside its range, 0 to 10")
    press(ben.get_by_role("dialog", name="Is that right?"), "Cancel")
    ben.get_by_role("textbox", name="x, measured").fill("2.4")
    press(ben, "Save")
    pick(viewer, viewer.locator("#view-outcomes .chart"), link=["campaign", 1])
    shot = viewer.locator("#shot")
    expect(shot.get_by_role("row", name=f"x {first.parameters['x']:g} 2.5 2.4")).to_be_visible()
    for words in ("it hissed", "x.measured from empty to 2.4", "read off the meter"):
        shows(shot, words)
    expect(shot.get_by_alt_text("density through time")).to_be_attached()
    expect(shot.get_by_role("button", name="Edit…")).to_be_hidden()


def test_what_a_run_said_goes_once_its_cause_has_gone(lab, crew):
    crew.refusals = True
    room = Served(lab, BOWL + RANDOM + ADAPTER, drive=True)
    lab.write("lose-1", "")
    room.post("run/start")
    ana, ben, viewer = crew(room)
    press(ana, "Fire trial 1…")
    press(ana, "Fire")
    for page in (ana, ben, viewer):
        shows(page.locator("#run"), "It stays running")
    expect(ben.locator("#run").get_by_role("button", name="record", exact=True)).to_be_visible()
    shows(viewer.locator("#run"), "“record”")
    ben.get_by_role("textbox", name="y (kJ)").fill("41")
    press(ben, "Record the result")
    for page in (ana, ben, viewer):
        expect(page.get_by_text("It stays running").filter(visible=True)).to_have_count(0)


def test_a_proposal_from_before_a_correction_is_handed_out_without_its_prediction(lab):
    campaign = lab.open(SIMPLE, {"x": np.linspace(0, 10, 12), "y": np.arange(12.0)})
    assert campaign.ask().prediction["outcomes"]
    campaign.amend(12, {"y": 0}, dataset="history", reason="a typo")
    with pytest.warns(ControlboWarning, match="Trial 1 is out of date"):
        campaign.ask_many(1, sheet=lab.folder / "sheet.csv")
    assert pd.read_csv(lab.folder / "sheet.csv")["y.predicted"].isna().all()


def test_a_warning_belongs_to_its_trial_and_goes_with_its_cause(lab, crew):
    crew.refusals = False
    lab.open(SIMPLE + CONTEXT + RANDOM).ask({"c": 11})
    room = Served(lab)
    ana, ben, viewer = crew(room)
    shows(viewer, "c = 11 is outside its bounds")
    press(ana, "Propose anew…")
    ana.get_by_role("dialog").get_by_label("c", exact=True).fill("12")
    press(ana, "Propose")
    shows(ben, "c = 12 is outside its bounds")
    expect(ben.locator("#next")).not_to_contain_text("c = 11")
    lab.edit("c = { low = 0, high = 10", "c = { low = 0, high = 20")
    for page in (ana, ben, viewer):
        expect(page.locator("main")).not_to_contain_text("outside its bounds")


def test_the_page_has_the_controls_that_its_messages_name(lab, crew):
    crew.refusals = True
    room = Served(lab, edited(LINE, "start = 2, ", "") + CRITICAL + 'z = { goal = "minimize" }')
    ana, ben, viewer = crew(room)
    press(ana, "Propose the next shot")
    press(ana.get_by_role("alert").filter(has_text="no setting is known to be safe"), "start setting")
    ana.get_by_role("dialog").get_by_label("x (MW)").fill("3")
    press(ana, "Save")
    shows(ana, "The start is saved")
    press(ana, "Propose the next shot")
    expect(viewer.get_by_label("x", exact=True)).to_have_value("3")

    go_to(ben, "Campaign")
    sheet = lab.write("sheet.csv", "trial,x,y,loss\n1,3,1,1\n")

    def give_back():
        with ben.expect_file_chooser() as chooser:
            press(ben, "Give a filled sheet back…")
        chooser.value.set_files(sheet)

    give_back()
    shows(ben, "“a goal will follow later”")
    ben.locator("#campaign").get_by_label("A goal will follow later").check()
    give_back()
    shows(ben, "The sheet changed 1 trial")
    press(ben, "Import…")
    ben.get_by_label("A file of recorded shots").set_input_files(lab.write("old.csv", "x,y,z,loss\n2.5,1,1,1\n"))
    press(ben, "Import")
    shows(ben, "Read 1 shot into history: 1 new")
    assert "history" not in room.get("status")["datasets"]
    press(ben, "Store")
    shows(ben, "Imported 1 new shot")


def test_the_history_and_the_log_say_what_a_user_expects(lab, crew):
    crew.refusals = False
    campaign = lab.open(SIMPLE + RANDOM, {"x": np.linspace(0, 10, 80), "y": range(80), "oven": range(80)})
    campaign.add({"x": 1, "y": 2})
    room = Served(lab)
    ana, ben, viewer = crew(room, "history")
    viewer.get_by_label("Dataset").select_option("history")
    press(viewer, "oven")
    viewer.get_by_label("Filter").fill("y >= 10")
    with viewer.expect_download() as export:
        press(viewer, "Export CSV")
    assert len(export.value.path().read_text().splitlines()) == 1 + 70
    shows(viewer, "70 of 80 shots match, and 50 are shown")
    viewer.get_by_label("Filter").fill("")
    viewer.get_by_label("Dataset").select_option("campaign")
    shows(viewer, "1 of 1 shot match")

    ana.get_by_label("Dataset").select_option("history")
    ana.get_by_label("Filter").fill("y > 77")
    press(ana, "Correct all that match…")
    ana.get_by_label("Hide them").check()
    ana.get_by_label("The reason").fill("the gauge stuck")
    press(ana, "Save")
    expect(ana.locator("#history tr.excluded")).to_have_count(2)

    go_to(ben, "Campaign")
    press(ben, "Narrow x")
    ben.get_by_label("High").fill("8")
    press(ben, "Narrow")
    shows(ben, "0 to 8")
    for page in (ana, ben, viewer):
        page.close()
    room.close()
    [narrowed, hidden] = Served(lab).get("state")["log"]
    assert (narrowed["who"], narrowed["what"], narrowed["values"]) == ("Ben", "narrow", "parameter = x, high = 8")
    assert (hidden["who"], "where = y > 77" in hidden["values"], "exclude = True" in hidden["values"]) == ("Ana", 1, 1)

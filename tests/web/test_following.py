"""A shot under way, on the page."""

import pytest
from playwright.sync_api import expect

from tests.inside.kit import GREEDY, batch, machine_log, reactor
from tests.web.kit import Served, labels, press, refused, shows, until


def test_the_page_draws_a_streamed_shot_and_replans_and_stops_it(culture, visit):
    culture.write("campaign.toml", culture.file.read_text() + "[method.live]\nevery = 66\n" + reactor(hours=[66, 102]))
    room = Served(culture, drive=True)
    room.post("run/start")
    page, number = visit(room, room.tokens.operator), room.waiting()
    refused(room.send(f"trials/{number}/stop"), 409, "not following")
    with pytest.raises(Exception, match="timed out"):  # the answer waits for the shot's end
        room.operator.post(f"/api/trials/{number}/fire", json={"parameters": GREEDY}, timeout=0.5)
    shows(page, f"Trial {number + 1} is at 66 h")
    shows(page, "Expected peak_lactate")
    until(lambda: "forecast" in labels(page.locator("#following .chart").first))
    assert room.viewer.post(f"/api/trials/{number + 1}/stop").status_code == 403

    press(page, "Replan now…")
    press(page, "Replan it")
    shows(page, "Replanned to feed_3")
    shows(page, "is at 102 h")
    press(page, "Stop this shot…")
    press(page, "Stop it")
    expect(page.locator("#latest")).to_contain_text("stopped: by the operator")
    expect(page.locator("#following")).to_be_hidden()
    assert [line["order"]["order"] for line in machine_log(culture.folder) if "order" in line] == ["replan", "stop"]
    assert visit.trouble == []


def test_a_person_forecasts_replans_and_stops_a_shot_from_its_file(culture, visit):
    trial = culture.open().ask(fix=GREEDY)
    file = culture.write("so_far.csv", batch(trial, 66).to_csv(index=False))
    page = visit(room := Served(culture), room.tokens.operator)

    def upload(button):
        with page.expect_file_chooser() as chooser:
            press(page, button)
        chooser.value.set_files(file)

    upload("Forecast from a file…")
    shows(page, "Trial 1 at 66 h")
    until(lambda: "forecast" in labels(page.get_by_role("dialog").locator(".chart").first))
    press(page, "Replan it")
    shows(page, "Trial 1 is under way")
    plan = culture.open().trial(1).parameters
    assert float(page.get_by_label("feed_3", exact=True).input_value()) == plan["feed_3"] != GREEDY["feed_3"]

    page.get_by_text("More: other readings").click()
    page.get_by_label("It was stopped early").check()
    upload("From a file…")
    press(page.get_by_role("dialog"), "Record")
    expect(page.locator("#latest")).to_contain_text("stopped")
    assert visit.trouble == []

"""Whole shifts in Chromium, with two operators and a viewer."""

import json
import re
import threading

from playwright.sync_api import expect

from tests.kit import CONTEXT, RANDOM, SIMPLE
from tests.web.kit import (
    ADAPTER,
    BOWL,
    CRITICAL,
    LINE,
    LINE_ADAPTER,
    PATIENCE,
    RISING,
    Served,
    drag,
    go_to,
    labels,
    machine_events,
    press,
    shows,
    until,
)

MARKUP = "<img src=x onerror=alert(1)><a href=/x>a</a>"
X, GAS, Y, C = (f"{name}<b>&amp;" for name in ("x", "gas", "y", "c"))
MARKED = f"""name = "{MARKUP}"
[parameters]
"{X}" = {{ low = 0, high = 10, unit = "<i>MW" }}  # the power
"{GAS}" = {{ choices = ["<s>H", "{MARKUP}"] }}
[context]
"{C}" = {{ low = 0, high = 2, unit = "<u>T" }}
[outcomes]
"{Y}" = {{ goal = "maximize", unit = "<sup>J" }}
[waveforms]
"<em>heat" = [[0, 0], [1, "`{X}`"]]
"""


def test_a_manual_shift(lab, visit):
    gases = ["<s>H", MARKUP] * 6
    lab.open(MARKED, {X: range(12), GAS: gases, C: [1] * 12, Y: [-((x - 6) ** 2) for x in range(12)]})
    room = Served(lab)
    ana, ben = (visit(room, room.tokens.operator, name) for name in (MARKUP, "Ben"))
    viewer = visit(room, room.tokens.viewer)
    result = f"{Y} (<sup>J)"

    ana.get_by_label(f"{C} (<u>T)", exact=True).first.fill("1.25")
    press(ana, "Propose the next shot")
    for page in (ana, ben, viewer):
        shows(page, f"at {C} = 1.25 <u>T")
    setting, proposed = viewer.get_by_label(X, exact=True), room.get("status")["open"][0]["parameters"][X]
    assert float(setting.input_value()) == proposed
    expect(viewer.get_by_role("button", name="Record the result")).to_be_hidden()

    setting.focus()
    setting.hover()
    viewer.mouse.wheel(0, 200)
    assert float(setting.input_value()) == proposed
    setting.fill("1")
    gas = room.get("status")["open"][0]["parameters"][GAS]
    mean = room.post("predict", parameters={X: 1, GAS: gas}, context={C: 1.25})["outcomes"][Y]["mean"]
    expect(viewer.locator(".trial .value")).to_contain_text(f"{mean:.3g}"[:3])
    until(lambda: "1.0" in labels(viewer.locator(".trial .chart")))

    ben.get_by_role("textbox", name=result).fill("12")
    ben.get_by_label("Note").fill("half a thou")
    lab.cli("add", f"{X}=3", f"{GAS}=<s>H", f"{C}=1", f"{Y}=-9", "--note", MARKUP)
    expect(ben.locator("#latest")).to_contain_text(MARKUP)
    ben.keyboard.type("ght")
    ana.get_by_label(X, exact=True).fill("5.5")
    ana.get_by_role("textbox", name=result).fill(">-1")
    press(ana, "Record the result")  # which waits for the question below
    ana.get_by_label("My changed setting").check()
    ana.get_by_role("textbox", name=result).press("Enter")
    shows(ben, "Trial 1 is no longer open")
    assert (ben.get_by_role("textbox", name=result).input_value(), ben.get_by_label("Note").input_value()) == (
        "12",
        "half a thought",
    )
    told = lab.open().trial(1)
    assert (told.parameters[X], told.outcomes, told.at_least) == (5.5, {Y: -1}, [Y])
    press(ben, "Discard it")

    room.post("ask", context={C: 1}, count=2)
    drag(ben, lab.write("<b>.csv", f'"{Y}"\n-4\n'), ben.locator(".trial h2"))
    press(ben.get_by_role("dialog"), "Record")
    shows(ben, "Next: trial 4")
    press(ben, "It failed…")
    ben.get_by_label("What went wrong").fill(MARKUP)
    press(ben, "Record the failure")
    expect(viewer.locator("#latest")).to_contain_text(f"failed: {MARKUP}")

    go_to(ben, "History")
    ben.get_by_label("Filter").fill("shot == 3")
    press(ben, "Filter")
    shows(ben, "1 of 4 shots match")
    press(ben, "Edit shot 3")
    ben.get_by_role("dialog").get_by_role("textbox", name=result).fill("-5")
    ben.get_by_label("The reason").fill(MARKUP)
    press(ben, "Save")
    expect(ben.locator("#history").get_by_role("cell", name="-5 was -4")).to_be_visible()
    with ben.expect_download() as export:
        press(ben, "Export CSV")
    assert ",-5.0" in export.value.path().read_text()

    go_to(ben, "Campaign")
    press(ben, f"Narrow {X}")
    ben.get_by_label("High").fill("8")
    press(ben, "Narrow")
    shows(ben, "0 to 8")
    assert 'high = 8, unit = "<i>MW" }  # the power' in lab.file.read_text()
    expect(ben.get_by_role("row").filter(has_text="tell, trial 1")).to_contain_text(MARKUP)

    go_to(viewer, "Plots")
    assert result in labels(viewer.locator("#view-outcomes .chart").first)
    go_to(viewer, "Wall")
    expect(viewer.locator("#wall")).to_contain_text("Last: trial 4 failed")
    for page in (ana, ben, viewer):
        assert page.locator("img:not(.chart > *), b, i, s, u, sup, em, main a:not([href^='#'])").count() == 0
    assert visit.trouble == []


def test_a_driven_shift_through_a_restart(lab, visit):
    room = Served(lab, BOWL + RANDOM + ADAPTER, drive=True)
    ana, ben = (visit(room, room.tokens.operator, name) for name in ("Ana", "Ben"))
    wall = visit(room, room.tokens.viewer, tab="wall")
    press(ana, "Start")

    ana.get_by_role("button", name="Fire trial 1…").dblclick()
    press(ben, "Fire trial 1…")
    ana.get_by_role("button", name="Fire", exact=True).dblclick()
    expect(wall.locator("#wall")).to_contain_text("Next: trial 2")
    assert visit.trouble == []
    press(ben, "Fire")  # he still sees trial 1
    shows(ben, "Trial 1 is already completed, so this request fired nothing")
    assert (room.fired, len(visit.trouble), "409" in visit.trouble.pop()) == ([1], 1, True)
    press(ben, "Close")

    ben.get_by_label("x", exact=True).fill("11")
    shows(ben, "Not allowed: x = 11.0 is outside 0 to 10")
    expect(ben.get_by_role("button", name="Fire trial 2…")).to_be_disabled()
    ben.locator(".track").first.click()
    expect(ben.get_by_label("x", exact=True)).to_have_value("5")
    for _ in range(5):
        press(ben, "Raise x")
    hold = lab.write("hold-4", "")
    press(ben, "Run several…")
    ben.get_by_label("Shots in all").fill("5")
    ben.keyboard.press("Enter")
    ben.get_by_role("dialog").wait_for(state="detached")
    shows(ana, "Firing trial 4")
    ben.close()
    press(ana, "Pause")
    shows(ana, "Paused, with 3 shots left")
    hold.unlink()
    shows(ana, "Next: trial 5")
    assert (room.fired, machine_events(lab.folder, "parameters")[1]["x"]) == ([1, 3, 4], 6)

    press(ana, "Go to the start…")
    press(ana, "Move")
    shows(ana, "Next: trial 6")
    assert machine_events(lab.folder, "applied") == [{"x": 2, "z": 0}]
    assert visit.trouble == []

    lab.write("lose-6", "")
    room.send("trials/6/fire")
    go_to(ana, "History")
    shows(ana, "What became of trial 6?")
    expect(wall.locator("#wall")).to_contain_text("Trial 6 may have been fired")
    ana.get_by_role("textbox", name="y (kJ)").fill("41")
    room.close()
    for page in (ana, wall):
        expect(page.locator("#offline")).to_contain_text("Disconnected")
    room = Served(lab, drive=True, port=int(room.url.rpartition(":")[2]))
    for page in (ana, wall):
        expect(page.locator("#offline")).to_be_hidden()
    press(ana, "Record the result")
    expect(wall.locator("#wall")).to_contain_text("41 kJ")
    assert room.fired == [1, 3, 4, 6]
    assert [line for line in visit.trouble if "net::ERR_" not in line] == []
    log = map(json.loads, (lab.folder / "campaign.serve.log").read_text().splitlines())
    assert [line["operator"] for line in log if line.get("status") and "trials/1/" in line["route"]] == ["Ana", "Ben"]


def test_stop_gets_through_with_seven_windows_that_all_wait_for_a_fit(lab, visit, monkeypatch):
    fitted = threading.Event()
    waiting = []

    def slow_view(_campaign, _gallery, name, _query):
        if name == "answer":
            waiting.append(name)
            fitted.wait(PATIENCE)
        return {"why": "There is no model."}

    with Served(lab, BOWL + RANDOM + ADAPTER) as without_drive:
        earlier = without_drive.tokens.operator
    room = Served(lab, drive=True)
    hold = lab.write("hold-2", "")
    room.callback(hold.unlink, missing_ok=True)
    room.callback(fitted.set)
    room.post("run/start")
    driver, recorder = (
        visit(room, token, tab="campaign", size=(800, 1500)) for token in (room.tokens.operator, earlier)
    )
    viewers = [visit(room, room.tokens.viewer, tab="campaign", size=(800, 1500)) for _ in range(5)]
    monkeypatch.setattr("controlbo.web.routes.reading.view", slow_view)
    for page in (driver, recorder, *viewers):
        go_to(page, "Shift")
    until(lambda: len(waiting) == 6)  # which is all that the browser allows

    expect(driver.get_by_role("button", name="Fire trial 1…")).to_be_visible()
    shows(recorder, "this link cannot fire")
    expect(recorder.get_by_role("button", name="Fire trial 1…")).to_be_hidden()
    expect(viewers[0].get_by_role("button", name="Stop")).to_be_hidden()
    room.post("trials/1/fire", shots=50)
    shows(recorder, "Firing trial 2")
    driver.close()
    press(recorder, "Stop")
    shows(viewers[-1], "Stopping after this shot")
    hold.unlink()
    assert (room.stopped()["error"], room.fired, visit.trouble) == (None, [1, 2], [])


def test_the_page_says_when_stop_is_not_confirmed(lab, visit):
    room = Served(lab, BOWL + RANDOM + ADAPTER, drive=True)
    room.post("run/start")
    page = visit(room, room.tokens.operator, tab="campaign")
    messages = page.locator("#messages")
    for lose in (lambda route: route.abort(), lambda route: route.fulfill(status=504, body="Gateway Timeout")):
        page.route("**/api/run/stop", lose, times=1)
        press(page, "Stop")
        expect(messages).to_contain_text("Stop is NOT confirmed: the server did not answer")
        press(page, "Close")
    held = []
    page.route("**/api/run/stop", lambda route: held.append(route), times=1)
    press(page, "Stop")
    expect(messages).to_contain_text("Stop is NOT confirmed: the server has not answered")
    assert room.get("run")["phase"] == "waiting"
    press(page, "Stop")
    shows(page, "The run is stopped")
    expect(messages).to_be_empty()
    held[0].abort()


def test_the_page_works_behind_a_proxy_that_wants_its_cookie(lab, visit):
    room = Served(lab, BOWL + RANDOM + ADAPTER, drive=True)
    page = visit(room, room.tokens.operator, tab="campaign")
    page.evaluate("document.cookie = 'proxy=1'")
    page.route(
        "**/api/**",
        lambda route: route.fallback() if route.request.header_value("cookie") else route.fulfill(status=403),
    )
    room.post("run/start")
    shows(page, "Trial 1 waits for an operator")
    press(page, "Stop")
    shows(page, "The run is stopped")
    assert any("403" in line for line in visit.trouble)


def test_a_risk_is_taken_knowingly_and_its_violation_is_dealt_with(lab, visit):
    room = Served(lab, LINE + CRITICAL + LINE_ADAPTER, drive=True)
    for x, loss in RISING:
        room.add(x, loss)
    trial = room.post("run/start")["trial"]
    page = visit(room, room.tokens.operator)
    dialog, panel = page.get_by_role("dialog"), page.locator("#violation")
    page.get_by_label("x", exact=True).fill("4.1")
    shows(page, "Too risky")
    press(page, f"Fire trial {trial}…")
    expect(dialog).to_contain_text(re.compile(r"Probability of breaking a critical constraint: >?9\d"))
    expect(dialog.get_by_role("button", name="Override and fire")).to_be_disabled()
    dialog.get_by_label("I take this risk").check()
    lab.write("loss", "9")
    press(dialog, "Override and fire")
    shows(page, "The run waits until the violation has been dealt with")
    assert (room.steps, "override" in lab.open().trial(trial + 1).prediction) == ([3.2], True)
    press(page, "Close")  # the notice of the override

    room.add(6, loss=9)
    expect(panel).to_contain_text(f"VIOLATION in trial {trial + 1}, {trial + 2}")
    room.add(1, loss=1, when="2020-01-01")
    go_to(page, "Wall")
    expect(panel).to_contain_text(f"NOT back at a safe setting after trial {trial + 2}")
    expect(page.locator("#wall")).to_contain_text(f"Last: trial {trial + 2}")
    go_to(page, "Campaign")
    hold = lab.write("hold-step-2", "")
    press(panel, "Go back to the last safe setting…")
    press(dialog, "Move")
    shows(page, "Moving the machine")
    press(page, "Stop")
    shows(page, "Stopping after this step")
    hold.unlink()
    shows(page, "was stopped after step 1")
    press(page, "Close")
    press(panel, "Go back to the last safe setting…")
    press(dialog, "Move")
    expect(panel).not_to_contain_text("NOT back")
    press(panel, "Acknowledge…")
    press(dialog, "Acknowledge")
    expect(panel).to_be_hidden()
    assert (room.steps[-1], len(room.steps), room.fired) == (3.2, 4, [trial + 1])
    assert [line for line in visit.trouble if "409" not in line] == []


def test_the_page_follows_the_context_the_ranges_and_the_units(lab, visit):
    room = Served(lab, LINE + CONTEXT + RANDOM + LINE_ADAPTER, drive=True)
    room.post("add", values={"x": 8, "c": 1, "y": 1})
    room.post("run/start")
    page = visit(room, room.tokens.operator)
    dialog = page.get_by_role("dialog")
    press(page, "Fire trial 2…")
    expect(dialog).to_contain_text("The gate passes this shot")
    lab.write("c", "7")
    press(dialog, "Fire")
    expect(page.locator(".trial")).to_contain_text("Next: trial 3at c = 7")
    expect(page.locator("#run")).to_contain_text("Trial 2 was not fired: its context has changed")
    expect(page.locator(".trial")).not_to_contain_text("context has changed")
    press(page, "Close")

    go_to(page, "Campaign")
    press(page, "Narrow x")
    dialog.get_by_label("High").fill("5")
    press(dialog, "Narrow")
    expect(dialog).to_contain_text("x = 5 MW")
    press(dialog, "Move")
    shows(page, "0 to 5")
    assert (room.steps, room.fired) == ([7, 6, 5], [])

    room.waiting()
    lab.edit('"MW"', '"kW"')
    page.reload()
    press(page, "Stop")
    shows(page, "The run is stopped")
    press(page.locator("#troubles"), "convert")
    dialog.get_by_label("Name", exact=True).fill("x")
    dialog.get_by_label("Times").fill("1")
    press(dialog, "Convert")
    expect(page.locator("#troubles")).to_be_hidden()
    assert [line for line in visit.trouble if "409" not in line and "400" not in line] == []


def test_a_person_says_where_the_machine_is_and_when_a_shot_was(lab, visit):
    room = Served(lab, LINE + RANDOM)
    room.post("ask")
    page = visit(room, room.tokens.operator, tab="campaign")
    dialog = page.get_by_role("dialog")
    press(page, "Say where it is…")
    dialog.get_by_label("x (MW)").fill("8")
    press(dialog, "It is there")
    press(page, "Add a shot…")
    dialog.get_by_label("x (MW)").fill("1")
    dialog.get_by_label("y", exact=True).fill("3")
    dialog.get_by_label("When it was fired").fill("2020-01-02T08:00")
    press(dialog, "Add")
    go_to(page, "Wall")
    expect(page.locator("#wall")).to_contain_text(re.compile("Do not fire trial 1.*No shot is waiting"))
    go_to(page, "Shift")
    shows(page, "Ready for the next shot")
    page.get_by_role("textbox", name="y", exact=True).fill("4")
    page.get_by_text("More: other readings").click()
    page.get_by_label("When it was fired").fill("2020-01-01T08:00")
    press(page, "Record the result")
    shows(page, "Next: trial 3")
    state = room.get("state")
    assert ([trial["id"] for trial in state["latest"]], state["previous"]) == ([2, 1], {"x": 8})

    go_to(page, "Campaign")
    press(page, "Narrow x")
    dialog.get_by_label("High").fill("5")
    press(dialog, "Narrow")
    expect(dialog).to_contain_text("Move it by hand")
    press(dialog, "It is there")
    shows(page, "0 to 5")
    assert (room.get("state")["previous"], [line for line in visit.trouble if "409" not in line]) == ({"x": 5}, [])


BENCH = """[parameters]
mass = { low = 0, high = 10, unit = "mg" }
share = { low = 0, high = 1 }
[outcomes]
y = { goal = "maximize", unit = "%" }
loss = { unit = "W" }
"""


def test_a_draft_survives_whole_and_a_failure_keeps_it(lab, visit):
    room = Served(lab, BENCH + RANDOM)
    room.post("ask")
    page = visit(room, room.tokens.operator)
    card = page.locator(".trial")
    typed = {
        "mass": "3,5 mg",
        "share": "85%",
        "loss (W)": ">4 W",
        "mass (mg), measured": "3,4",
        "Note": "it hissed",
        "The machine's shot number": "77",
    }
    page.get_by_text("More: other readings").click()
    for label, text in typed.items():
        card.get_by_label(label, exact=True).fill(text)
    ticks = [card.get_by_label(label) for label in ("My changed setting", "A goal will follow later")]
    for tick in ticks:
        tick.check()
    page.reload()
    assert {label: card.get_by_label(label, exact=True).input_value() for label in typed} == typed
    assert [tick.is_checked() for tick in ticks] == [True, True]
    shows(card, "read as: 0.85")
    press(card, "Raise mass")
    expect(card.get_by_label("mass", exact=True)).to_have_value("3.7")
    press(card, "It failed…")
    page.get_by_label("What went wrong").fill("a leak")
    press(page, "Record the failure")
    shows(page, "Next: trial 2")
    failed, fired = lab.open().trial(1), {"mass": 3.7, "share": 0.85}
    assert (failed.state, failed.parameters, room.get("status")["machine"]["parameters"]) == ("failed", fired, fired)
    assert (failed.outcomes, failed.at_least, failed.measured) == ({"loss": 4}, ["loss"], {"mass": 3.4})
    assert (failed.reason, failed.note, failed.machine) == ("a leak", "it hissed", 77)

    card.get_by_label("y (%)").fill("12")
    room.post("trials/2/abandon")
    page.reload()
    shows(card, "Trial 2 is no longer open")
    assert (card.get_by_label("y (%)").input_value(), visit.trouble) == ("12", [])


def test_a_draft_stays_with_its_own_trial_and_campaign(lab, visit):
    room = Served(lab, BENCH + RANDOM)
    port, proposal = int(room.url.rpartition(":")[2]), room.post("ask")
    page = visit(room, room.tokens.operator)
    result, dialog = page.locator(".trial").get_by_label("y (%)"), page.get_by_role("dialog")
    result.fill("12")
    press(page, "It failed…")
    page.get_by_label("What went wrong").fill("a leak")
    room.close()
    for stored in (*lab.folder.glob("*.db"), *lab.folder.glob("*.journal")):
        stored.unlink()
    room = Served(lab, port=port)
    assert room.post("ask") == proposal
    with page.expect_response(re.compile("/fail")) as answer:
        press(dialog, "Record the failure")
    assert (answer.value.status, lab.open().trial(1).state) == (409, "proposed")
    page.reload()
    assert result.input_value() == ""

    go_to(page, "Campaign")
    press(page, "Add a shot…")
    dialog.get_by_label("mass (mg)").fill("2")
    room.close()
    room = Served(lab, 'name = "other"\n' + BENCH + RANDOM, port=port)
    expect(page.locator("#campaign-name")).to_have_text("other")
    press(dialog, "Cancel")
    press(page, "Add a shot…")
    assert dialog.get_by_label("mass (mg)").input_value() == ""


def test_every_form_leaves_the_reading_of_a_value_to_the_server(lab, visit):
    room = Served(lab, BENCH + RANDOM)
    page = visit(room, room.tokens.operator, tab="campaign")
    dialog = page.get_by_role("dialog")
    typed = {"mass (mg)": "4 g", "share": "85%", "y (%)": "≥ 85%", "loss (W)": "3,5"}
    press(page, "Add a shot…")
    for label, text in typed.items():
        dialog.get_by_label(label, exact=True).fill(text)
    page.reload()
    press(page, "Add a shot…")
    assert {label: dialog.get_by_label(label, exact=True).input_value() for label in typed} == typed
    press(dialog, "Add")
    shows(dialog, "mass is '4 g', in another unit")
    dialog.get_by_label("mass (mg)").fill("4 mg")
    press(dialog, "Add")
    press(page, "Narrow mass")
    dialog.get_by_label("High").fill("7,5 mg")
    press(dialog, "Narrow")
    shows(page, "0 to 7.5")
    press(page, "Add a shot…")
    assert dialog.get_by_label("mass (mg)").input_value() == ""
    press(dialog, "Cancel")

    go_to(page, "History")
    press(page, "Edit shot 1")
    dialog.get_by_label("loss (W)").fill(">2,5 W")
    dialog.get_by_label("The reason").fill("it was off the scale")
    press(dialog, "Save")
    shows(page, "Shot 1 is amended")
    added = lab.open().trial(1)
    assert (added.parameters, added.outcomes) == ({"mass": 4, "share": 0.85}, {"y": 85, "loss": 2.5})
    assert added.at_least == ["loss", "y"]


def test_a_file_is_shown_before_it_is_stored_and_can_be_replaced_and_completed(lab, visit):
    room = Served(lab, SIMPLE + RANDOM)
    room.post("ask", fix={"x": 8})
    page = visit(room, room.tokens.operator)
    dialog = page.get_by_role("dialog")
    record = dialog.get_by_role("button", name="Record", exact=True)

    def choose(opener, shot, x, y, end):
        columns = {"shot": shot, "time": range(end + 1), "x": x, "y": y, "<b>ip": [shot + n for n in range(end + 1)]}
        with page.expect_file_chooser() as chooser:
            press(page, opener)
        chooser.value.set_files(lab.write("shot.csv", columns))

    def stored():
        campaign = lab.open()
        trial = campaign.trial(1)
        return trial.machine, trial.outcomes["y"], len(campaign.shot(1, "campaign").traces["<b>ip"].time)

    choose("From a file…", shot=40, x=2, y=7, end=9)
    expect(dialog).to_contain_text(re.compile("another shot's file.*x = 2.0, and trial 1 has 8"), timeout=10_000)
    assert dialog.get_by_role("row", name="<b>ip").get_by_role("cell").all_inner_texts() == ["10", "0", "9"]
    assert lab.open().trial(1).state == "proposed"
    record.click()
    shows(page, "Next: trial 2")
    assert stored() == (40, 7, 10)

    go_to(page, "History")
    page.locator("#history").get_by_role("link", name="1", exact=True).click()
    choose("Give it a file…", shot=41, x=8, y=5, end=3)
    shows(dialog, "It differs from the trial")
    assert dialog.get_by_role("row", name="y 5").get_by_role("cell").all_inner_texts() == ["5", "7"]
    expect(record).to_be_disabled()
    dialog.get_by_label("Replace the trial's file").check()
    record.click()
    expect(dialog).to_be_hidden()
    assert stored() == (41, 5, 4)

    choose("Give it a file…", shot=41, x=8, y=5, end=20)
    record.click()
    expect(dialog).to_be_hidden()
    assert (stored(), page.locator("b").count(), visit.trouble) == ((41, 5, 21), 0, [])

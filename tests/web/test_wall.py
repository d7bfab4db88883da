"""What the wall and the top of the page keep in view. CONTROLBO_SCREENSHOTS names a folder for pictures of them."""

import os
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.web.kit import LINE_ADAPTER, Served, go_to, in_view, press, until

SCREENS = [(1024, 768), (1280, 720), (1920, 1080)]
LEAST_TYPE = 12  # px
GOAL = 'gain = { goal = "maximize", unit = "kJ" }\n'
CAMPAIGNS = {
    "one parameter": (1, GOAL),
    "twelve and a violation": (12, GOAL + 'beam_loss = { at_most = 5, critical = true, unit = "W" }\n'),
    "two goals": (3, GOAL + 'cost = { goal = "minimize" }\nheat = { at_most = 9, risk = 0.2 }\n'),
    "a ceiling": (3, 'gain = { goal = "maximize", ceiling = 4.6, unit = "s" }\n'),
    "imported only": (12, GOAL),
}


def knobs(count):
    names = [f"quadrupole_current_{n}" for n in range(count)]
    return names, "[parameters]\n" + "".join(
        f'{n} = {{ low = 300, high = 600, start = 450, unit = "V" }}\n' for n in names
    )


def keep(page, name):
    if folder := os.environ.get("CONTROLBO_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


@pytest.mark.parametrize("case", CAMPAIGNS)
def test_the_wall_alone_tells_the_best_setting_the_next_shot_and_any_violation(lab, visit, case):
    (names, parameters), rng = knobs(CAMPAIGNS[case][0]), np.random.default_rng(0)
    x = rng.normal(450, 20, (14, len(names))).round(1)
    x[0] = 450
    gain = 4.7 - ((x - 460) ** 2).mean(axis=1) / 2000 + rng.normal(0, 0.02, len(x))
    shots = dict(zip(names, x.T, strict=True)) | {"gain": gain, "cost": x[:, 0], "heat": x[:, -1] / 55}
    shots["beam_loss"] = np.where(np.arange(14) == 13, 7, 1 + rng.random(14) / 9)
    campaign = lab.open(f"{parameters}[outcomes]\n{CAMPAIGNS[case][1]}", shots if case == "imported only" else None)
    for row in range(14 * (case != "imported only")):
        campaign.add({name: shots[name][row] for name in campaign.problem.names})
    trial, best = campaign.ask(), campaign.best()
    room = Served(lab)
    page = visit(room, room.tokens.viewer, tab="wall")
    wall, expected = page.locator("#wall"), best.prediction["outcomes"]["gain"]
    wanted = [wall.get_by_role("row").filter(has=page.get_by_text(name, exact=True)) for name in names]
    for name, row in zip(names, wanted, strict=True):
        expect(row).to_have_text(f"{name}{trial.parameters[name]:g} V{best.parameters[name]:g} V")
    wanted.append(wall.get_by_role("row").filter(has_text="Expected gain"))
    expect(wanted[-1]).to_contain_text(f"95%: {expected['low']:.4g} to {expected['high']:.4g}")
    safety = {"two goals": "Risk of breaking heat", "a ceiling": "Chance of success", "imported only": "Last: shot 14"}
    if "violation" in case:
        wanted.append(page.locator("#violation").get_by_text("VIOLATION in trial 14"))
    wanted += [wall.get_by_text(safety[case])] if case in safety else []
    for width, height in SCREENS:
        page.set_viewport_size({"width": width, "height": height})
        until(lambda: all(map(in_view, [*wanted, wall.locator(".chart")])))
        for name in wall.locator("tbody th").all():
            size, lines = name.evaluate(
                """one => {
                    const text = document.createRange();
                    text.selectNodeContents(one);
                    return [parseFloat(getComputedStyle(one).fontSize), text.getClientRects().length];
                }"""
            )
            assert size >= LEAST_TYPE
            assert lines <= len(name.inner_text().split())
        if "CONTROLBO_SCREENSHOTS" in os.environ:
            page.wait_for_timeout(1500)
        keep(page, f"wall {case} {width}")
    assert visit.trouble == []


@pytest.mark.parametrize("size", [(1280, 720), (375, 667)])
def test_stop_and_a_violation_keep_their_place_whatever_happens(lab, visit, size):
    names, parameters = knobs(12)
    outcomes = '[outcomes]\ny = { goal = "maximize" }\nloss = { at_most = 5, critical = true }\n'
    room = Served(lab, parameters + outcomes + LINE_ADAPTER, drive=True)
    page = visit(room, room.tokens.operator, size=size)
    stop = page.get_by_role("button", name="Stop", exact=True)
    place = stop.bounding_box()
    press(page, "Start")
    field = page.get_by_label(names[-1], exact=True)
    field.focus()
    scrolled = page.locator("main").evaluate("main => main.scrollTop")
    room.post("add", values=dict.fromkeys(names, 450) | {"y": 1, "loss": 1}, when="2020-01-01")
    expect(page.locator("#latest")).to_contain_text("Latest shots")
    expect(field).to_be_focused()
    assert page.locator("main").evaluate("main => main.scrollTop") == scrolled > 0
    keep(page, f"shift {size[0]}")

    room.post("add", values=dict.fromkeys(names, 460) | {"y": 1, "loss": 9})
    violation = page.locator("#violation").get_by_text("VIOLATION in trial")
    go_to(page, "Campaign")
    press(page, "Import…")
    page.evaluate("import('./static/actions.js').then(({ announce }) => announce('A warning. '.repeat(40), ''))")
    assert (stop.bounding_box(), in_view(stop), in_view(violation)) == (place, True, True)
    keep(page, f"dialog {size[0]}")
    stop.click()
    until(lambda: not room.stopped()["held"])  # the violation may have ended the run before the click arrives
    assert visit.trouble == []

"""Each setting is judged when it is used, against the file, the history and the machine of that moment."""

import json

import numpy as np
import pytest

import controlbo
from controlbo import ControlboError, ControlboWarning, InputError
from tests.controlbo.magnet import ADAPTER, CRITICAL, PLAIN, Magnet, walk_to
from tests.kit import CONTEXT, RANDOM, SIMPLE, edited

pytestmark = [pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning"), pytest.mark.usefixtures("magnet")]

STOCK = SIMPLE + '[method]\ncandidates = "stock.csv"\n'


def climb(campaign, shots):
    """Fires by hand where the loss is 10 x, and gives the last x."""
    for _ in range(shots):
        trial = campaign.ask()
        x = trial.parameters["x"]
        campaign.tell(trial.id, {"y": x, "loss": 10 * x})
    return x


def test_a_proposal_that_waits_while_its_critical_limit_is_cut_is_neither_printed_nor_shown_nor_on_a_sheet(lab):
    campaign = lab.open(CRITICAL)
    last = climb(campaign, 10)
    stale = campaign.ask()
    assert stale.parameters["x"] > last + 0.01
    lab.edit("at_most = 50", f"at_most = {10 * last + 0.05}")
    [shown] = campaign.status()["open"]
    assert ("feasible" in shown["prediction"], "Do not fire it" in lab.cli("status").out) == (False, True)
    run = lab.cli("ask", "--count", 1, "-o", "sheet.csv", "--json")
    [fresh] = run.json()
    assert (f"Do not fire trial {stale.id}" in run.err, fresh["parameters"]["x"] <= last + 0.005) == (True, True)
    assert str(stale.parameters["x"]) not in (lab.folder / "sheet.csv").read_text()


def test_a_waiting_proposal_is_judged_by_the_results_that_came_since(lab):
    campaign = lab.open(CRITICAL)
    climb(campaign, 8)
    waiting = campaign.ask()
    campaign.add(waiting.parameters | {"y": 1, "loss": 90})
    assert campaign.ask().parameters["x"] < waiting.parameters["x"]


@pytest.mark.parametrize("by", ["ask", "run"])
def test_a_candidate_that_was_removed_is_not_fired(lab, by):
    lab.write("stock.csv", {"x": [1, 5, 9]})
    campaign = lab.open(STOCK + ADAPTER)

    def restock(trial):
        lab.write("stock.csv", {"x": [2, 8]})
        return trial.parameters

    if by == "ask":
        restock(campaign.ask())
    trial = campaign.ask() if by == "ask" else campaign.run(1, confirm=restock)[0]
    assert trial.parameters["x"] in (2, 8)


def test_an_operators_edit_must_be_a_candidate_too(lab):
    lab.write("stock.csv", {"x": [1, 5, 9]})
    with pytest.raises(InputError, match="not among the candidates"):
        lab.open(STOCK + ADAPTER).run(1, confirm=lambda trial: {"x": 3})
    assert Magnet.path == []


def test_a_waiting_proposal_that_has_been_tried_since_is_no_repeat(lab):
    campaign = lab.open(SIMPLE + RANDOM + "repeats = false")
    waiting = campaign.ask()
    campaign.add(waiting.parameters | {"y": 1})
    assert campaign.ask().parameters != waiting.parameters


def test_a_proposal_is_withdrawn_when_a_plain_constraint_is_tightened_and_not_when_it_is_loosened(lab):
    x = np.linspace(0, 10, 11)
    campaign = lab.open(SIMPLE + "heat = { at_most = 8 }", {"x": x, "y": x, "heat": x})
    first = campaign.ask()
    lab.edit("at_most = 8", "at_most = 9")
    assert campaign.ask() == first
    lab.edit("at_most = 9", "at_most = 3")
    assert campaign.ask().parameters["x"] < 4 < first.parameters["x"]


def test_every_call_follows_the_file(lab):
    campaign = lab.open(SIMPLE, {"x": range(11), "y": range(11)})
    campaign.best()
    lab.edit("high = 10", "high = 1")
    assert campaign.problem.parameters["x"].high == 1
    settings = [campaign.ask().parameters, campaign.best().parameters, campaign.preview().parameters]
    assert max(setting["x"] for setting in settings) <= 1
    lab.edit("[outcomes]", "[outcomes]\nz = {}")
    assert campaign.tell(1, {"y": 1, "z": 2}).outcomes == {"y": 1, "z": 2}


def test_a_file_that_does_not_parse_stops_proposals_but_no_result(lab):
    campaign = lab.open(SIMPLE)
    campaign.ask()
    lab.edit("[outcomes]", "[outcomes")
    with pytest.raises(InputError, match="not valid TOML"):
        campaign.ask()
    with pytest.warns(ControlboWarning, match="taken as it was before"):
        assert campaign.tell(1, {"y": 1}).state == "completed"


def test_a_callback_that_follows_an_edit_does_not_make_the_run_follow_it(lab):
    campaign = lab.open(PLAIN + ADAPTER)

    def rename(trial):
        lab.edit("x =", "z =")
        campaign.status()

    with pytest.raises(ControlboError, match="changed in its parameters"):
        campaign.run(3, on_shot=rename)
    assert Magnet.path == [2]


def noisy_line(lab):
    """The loss is 45 with a noise of 3 everywhere, so each shot has a risk of about 5%."""
    campaign = lab.open(CRITICAL + ADAPTER)
    for loss in 45 + 3 * np.array([0.5, -1.2, 1.3, -0.3, 1.0, -1.5, 0.2, 1.4, -0.9, -0.5] * 2):
        campaign.add({"x": 2, "y": loss, "loss": loss})
    return campaign


def test_an_unattended_run_stops_where_even_the_safest_setting_is_risky_and_a_person_may_go_on(lab):
    campaign = noisy_line(lab)
    with pytest.raises(ControlboError, match=r"probability of \d+%.*Only a person"):
        campaign.run(1)
    assert Magnet.path == []
    assert campaign.ask().prediction["feasible"] < 0.98
    [trial] = campaign.run(1, confirm=lambda trial: controlbo.Override(trial.parameters))
    assert (trial.state, 0.02 < trial.prediction["override"]["risk"] < 0.5) == ("completed", True)


def test_a_risky_edit_is_fired_only_as_an_override_which_never_lifts_a_rule(lab):
    campaign = lab.open(CRITICAL + ADAPTER)
    campaign.run(4)
    before = list(Magnet.path)
    with pytest.raises(InputError, match="not allowed"):
        campaign.run(1, confirm=lambda trial: {"x": 2.9})
    with pytest.raises(InputError, match="max_change"):
        campaign.run(1, confirm=lambda trial: controlbo.Override({"x": 4}))
    assert (Magnet.path, campaign.verdict({"x": 2.9}).overridable) == (before, True)
    lab.type("x=4", "x=2.9", "y", "override")
    run = lab.cli("run", "--shots", 1, "--confirm", "--json")
    assert ("max_change" in run.err, "at your own risk" in run.err, Magnet.path[4:]) == (True, True, [2.9])
    assert run.json()[0]["prediction"]["override"]["reasons"]


def test_the_context_is_observed_again_once_a_proposal_has_waited(lab):
    campaign = lab.open(PLAIN + CONTEXT + ADAPTER)
    changes = [3, 3.01]

    def while_it_waits(trial):
        Magnet.context = changes.pop(0)
        return trial.parameters

    [trial] = campaign.run(1, confirm=while_it_waits)
    assert (campaign.trial(1).state, trial.context, trial.measured) == ("abandoned", {"c": 3}, {"c": 3.01})


def test_a_context_that_never_holds_still_does_not_keep_the_shot_from_being_fired(lab, monkeypatch):
    looks = iter(range(10))
    monkeypatch.setattr(Magnet, "observe", lambda self: {"c": next(looks)})
    [trial] = lab.open(PLAIN + CONTEXT + ADAPTER).run(1, confirm=lambda trial: trial.parameters)
    assert (trial.id, trial.context, trial.measured) == (2, {"c": 2}, {"c": 3})


def test_an_override_covers_only_the_risk_that_was_shown(lab):
    campaign = lab.open(CRITICAL + ADAPTER)
    campaign.run(4)

    def take_the_risk(trial):
        shown = campaign.verdict({"x": 2.9})
        campaign.add({"x": 2.9, "y": 1, "loss": 90}, when="yesterday")
        campaign.acknowledge()
        return controlbo.Override({"x": 2.9}, shown)

    with pytest.raises(InputError, match="broke a critical constraint there"):
        campaign.run(1, confirm=take_the_risk)


def test_the_machine_is_not_left_at_an_untried_setting_with_a_notable_risk(lab):
    with pytest.raises(InputError, match=r"cannot be put at.*probability"):
        noisy_line(lab).apply({"x": 2.0005})


def test_a_formula_of_the_setting_binds_an_edit_and_a_move(lab):
    campaign = lab.open(PLAIN + 'watts = { formula = "x ** 2", at_most = 6 }\n' + ADAPTER)
    for order in (lambda: walk_to(campaign, 2.9), lambda: campaign.apply({"x": 2.9})):
        with pytest.raises(InputError, match=r"watts would be 8\.41"):
            order()
    assert Magnet.path == []


WATTS = edited(CRITICAL, "at_most = 50,", 'at_most = 0.05, unit = "W",')


def with_a_violation(lab, text=WATTS):
    campaign = lab.open(text, {"x": [2.0, 2.6], "y": [1, 2], "loss": [0.01, 0.3]})
    for x, loss in ((2, 0.01), (2.5, 0.4), (2.1, 0.02)):
        campaign.add({"x": x, "y": x, "loss": loss})
    return campaign


def test_a_restated_unit_is_refused_until_the_values_are_converted_once(lab):
    campaign = with_a_violation(lab)
    lab.edit('at_most = 0.05, unit = "W"', 'at_most = 50, unit = "mW"')
    for command in (["ask"], ["status"], ["best"], ["add", "x=2", "y=1", "loss=10"], ["import", "shots.csv"]):
        lab.refuses(*command, saying=["loss is now in mW", "the factor for loss to `convert`"])
    lab.refuses("convert", "loss", saying="Give the factor from W to mW")
    assert lab.cli("convert", "loss", "--times", 1000, "--json").json()["imported"] == 2
    lab.refuses("convert", "loss", "--times", 1000, saying="nothing to convert")
    assert (campaign.history()["loss"].tolist(), campaign.status()["violations"]) == ([10, 300, 10, 400, 20], [2])
    assert campaign.shot(2, "campaign").amendments[0]["old"] == {"loss": 0.4}
    campaign.close()
    lab.file.with_suffix(".db").unlink()
    assert lab.open().status()["violations"] == [2]


def test_a_unit_that_only_imported_shots_were_stored_under_counts_too(lab):
    lab.open(WATTS, {"x": [2.6], "y": [2], "loss": [0.3]})
    lab.edit('at_most = 0.05, unit = "W"', 'at_most = 50, unit = "mW"')
    lab.refuses("ask", saying="stored values are in W")


def test_adding_a_missing_unit_is_no_change_but_changing_it_then_is(lab):
    campaign = with_a_violation(lab, edited(WATTS, ' unit = "W",', ""))
    lab.edit("at_most = 0.05,", 'at_most = 0.05, unit = "W",')
    assert (campaign.status()["violations"], campaign.ask().id) == ([2], 4)
    lab.edit('"W"', '"kW"')
    lab.refuses("ask", saying="loss is now in kW")


def test_a_parameter_in_another_unit_takes_the_machines_position_along(lab):
    campaign = lab.open(edited(PLAIN, "max_change = 1", 'max_change = 1, unit = "A"') + RANDOM + ADAPTER)
    walk_to(campaign, 2, 3)
    campaign.apply({"x": 5})
    lab.edit(
        'high = 10, start = 2, max_change = 1, unit = "A"', 'high = 1e4, start = 2e3, max_change = 1e3, unit = "mA"'
    )
    lab.refuses("run", "--shots", 1, saying="x is now in mA")
    campaign.convert("x", 1000)
    assert (
        campaign.status()["machine"]["parameters"],
        campaign.trial(campaign.status()["best_shot"]["trial"]).parameters,
    ) == ({"x": 5000}, {"x": 3000})


def test_a_shared_dataset_is_not_converted_under_another_campaign(lab):
    campaign = with_a_violation(lab)
    lab.open('database = "campaign.db"\n' + WATTS, name="other.toml").add({"x": 2, "y": 1, "loss": 0.01})
    lab.edit('"W"', '"mW"')
    with pytest.raises(InputError, match="'other' also reads loss"):
        campaign.convert("loss", 1000)


def test_a_renamed_critical_outcome_is_refused_until_its_past_is_carried_over_or_kept(lab):
    campaign = with_a_violation(lab)
    lab.edit("loss =", "beam_loss =")
    lab.refuses("ask", saying=["beam_loss is needed", "`convert --from`", "loss = {}"])
    lab.edit("beam_loss =", "loss = {}\nbeam_loss =")
    assert campaign.status()["violations"] == []
    lab.edit("loss = {}\n", "")
    lab.cli("convert", "beam_loss", "--from", "loss")
    assert json.loads(lab.cli("status", "--json").out)["violations"] == [2]


def test_a_unit_that_is_taken_out_or_that_only_a_move_was_made_under_counts_too(lab):
    campaign = lab.open(edited(WATTS, "max_change = 1", 'max_change = 1, unit = "A"'))
    campaign.moved({"x": 8})
    lab.edit('"A"', '"mA"')
    lab.refuses("ask", saying="x is now in mA")
    lab.edit('"mA"', '"A"')
    lab.edit('0.05, unit = "W"', "50")
    lab.refuses("ask", saying="loss is now in no unit")

"""What may be proposed: no repeats, listed candidates, values that are fixed or per batch, and whole numbers."""

import os

import pandas as pd
import pytest

from controlbo import ControlboError, ControlboWarning, InputError
from tests.kit import RANDOM, Rig, execute, play

GOAL = '[outcomes]\ny = { goal = "maximize" }\n'
GRID = '[parameters]\nx = { low = 1, high = 4, step = 1 }\ngas = { choices = ["H", "D"] }\n' + GOAL
RANGES = '[parameters]\nx = { low = 0, high = 10 }\ngas = { choices = ["H", "D"] }\n' + GOAL
OVEN = "[parameters]\nx = { low = 0, high = 10 }\noven = { low = 60, high = 120, per_batch = true }\n" + GOAL
NO_REPEATS = "repeats = false\n"
STOCK = 'candidates = "stock.csv"\n'
ROWS = [(0.123456789, "H"), (2.5, "D"), (4.0, "H"), (6.75, "D"), (9.0, "H"), (9.5, "D")]


def peak(x, **_):
    return {"y": -((x - 3) ** 2)}


def settings(trials):
    return [tuple(trial.parameters.values()) for trial in trials]


def stock(lab, rows=ROWS, header="x,gas"):
    return lab.write("stock.csv", "\n".join([header, *(",".join(map(str, row)) for row in rows)]))


@pytest.mark.parametrize("kind", ["gp", "random"])
def test_without_repeats_a_grid_is_used_up_and_then_refused(lab, kind):
    campaign = lab.open(f'{GRID}[method]\nkind = "{kind}"\n{NO_REPEATS}', {"x": [3], "gas": ["D"], "y": [0]})
    trials = play(campaign, peak, 5) + campaign.ask_many(2)
    assert sorted([*settings(trials), (3, "D")]) == [(x, gas) for x in (1, 2, 3, 4) for gas in "DH"]
    lab.refuses("ask", "--new", saying=["No setting is left", "allow repeats"])


def test_only_a_real_result_or_an_open_trial_bars_a_setting(lab):
    campaign = lab.open(GRID + RANDOM + NO_REPEATS, {"x": [1, 2], "gas": ["H", "H"], "y": [1, None]})
    campaign.import_files(pd.DataFrame({"x": [3], "gas": ["H"], "y": [1]}), "model", simulated=True)
    first = campaign.ask_many(3, fix={"gas": "H"})
    assert sorted(settings(first)) == [(2, "H"), (3, "H"), (4, "H")]
    campaign.abandon(1)
    campaign.fail(2, "trip")
    assert sorted(settings(campaign.ask_many(2, fix={"gas": "H"}, new=True))) == sorted(settings(first[:2]))


def test_the_last_setting_of_a_large_grid_is_found(lab):
    tried = [x for x in range(5000) if x != 1234]
    text = "[parameters]\nx = { low = 0, high = 4999, step = 1 }\n" + GOAL + RANDOM + NO_REPEATS
    assert lab.open(text, {"x": tried, "y": tried}).ask().parameters == {"x": 1234}
    lab.refuses("ask", "--new", saying="No setting is left")


def test_without_repeats_an_optimum_on_a_bound_is_fired_once(lab):
    campaign = lab.open(f"{RANGES}[method]\n{NO_REPEATS}", {"x": [0, 3, 6, 10], "gas": ["H"] * 4, "y": [0, 3, 6, 10]})
    fired = settings(play(campaign, lambda x, gas: {"y": x}, 4))
    assert len({*fired, (10, "H")}) == 5


def test_a_batch_that_cannot_be_filled_stores_nothing(lab):
    lab.open(GRID + RANDOM + NO_REPEATS).ask_many(3)
    lab.refuses("ask", "--count", 9, saying=["needs 6 more", "only 5 untried settings"])


def test_a_batch_that_max_change_strands_says_what_it_stored(lab):
    stock(lab, [(0, "H"), (10, "H")])
    campaign = lab.open(RANGES + RANDOM + STOCK + NO_REPEATS)
    lab.edit("high = 10", "high = 10, max_change = 1")
    with pytest.raises(ControlboError, match=r"stopped at trial 1.*within max_change") as raised:
        lab.open().ask_many(2)
    assert not isinstance(raised.value, InputError)
    assert campaign.status()["trials"]["proposed"] == 1


@pytest.mark.parametrize("kind", ["gp", "random"])
def test_each_candidate_is_proposed_as_it_is_until_none_is_left(lab, kind):
    stock(lab, ROWS + ROWS[:2])
    campaign = lab.open(f'{RANGES}[method]\nkind = "{kind}"\n{STOCK}{NO_REPEATS}')
    assert sorted(settings(play(campaign, peak, 4) + campaign.ask_many(2))) == ROWS
    lab.refuses("ask", "--new", saying="No candidate is left")


def test_with_repeats_a_batch_of_candidates_has_each_once(lab):
    stock(lab)
    assert sorted(settings(lab.open(RANGES + RANDOM + STOCK).ask_many(6))) == ROWS


def test_candidates_are_read_again_when_they_change(lab):
    before = stock(lab, [(1, "H")]).stat()
    campaign = lab.open(RANGES + RANDOM + STOCK)
    assert campaign.ask().parameters["x"] == 1
    os.utime(stock(lab, [(2, "H")]), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert campaign.ask(new=True).parameters["x"] == 2


def test_candidates_are_read_as_a_spreadsheet_saves_them(lab):
    lab.write("stock.csv", "Stock, week 12\r\n\r\nLot;X;Gas\r\nA1;2,5;D\r\n".encode("utf-8-sig"))
    assert lab.open(RANGES + RANDOM + STOCK).ask().parameters == {"x": 2.5, "gas": "D"}


def test_candidates_that_break_a_rule_are_left_out_with_a_note(lab):
    stock(lab, [(9, "H"), (1.5, "H"), (4, "H"), (2, "He"), ("", "H"), (2, "D")])
    with pytest.warns(ControlboWarning, match=r"5 of 6 candidates are left out: line 2 \(x = 9 is outside 1 to 4\)"):
        assert settings(lab.open('limits = ["x <= 3"]\n' + GRID + RANDOM + STOCK).ask_many(3)) == [(2, "D")] * 3


@pytest.mark.parametrize(
    ("content", "saying"),
    [(None, "there is no file"), ("x\n1\n2\n", "no column for gas"), ("x,gas\n11,H\n", "line 2 (x = 11.0 is outside")],
)
def test_a_list_without_candidates_is_refused_and_results_can_still_be_told(lab, content, saying):
    lab.open(RANGES + RANDOM).ask()
    lab.edit(RANDOM, RANDOM + STOCK)
    if content:
        lab.write("stock.csv", content)
    lab.refuses("ask", "--new", saying=["stock.csv", saying])
    assert lab.cli("tell", 1, "y=1").status == 0


def test_an_empty_cell_is_named_as_such(lab):
    lab.open(RANGES, {"x": [1, 2], "gas": ["H", "D"], "y": [1, 2]})
    lab.refuses("predict", "--from", stock(lab, [(1, "H"), (2, "")]), saying="line 3: gas must be given")


def test_a_run_fires_candidates_as_they_are_and_stops_at_their_end(lab):
    stock(lab)
    rig = Rig(lab, RANGES + RANDOM + STOCK + NO_REPEATS)
    with pytest.raises(ControlboError, match=r"stopped after 6 shots\. No candidate is left"):
        rig.run(7)
    assert sorted(rig.fired.values()) == [x for x, _ in ROWS]


def test_a_replay_keeps_to_the_candidates_and_to_no_repeats(lab):
    stock(lab, ROWS[1:4])
    shots = {"x": [x for x, _ in ROWS] * 2, "gas": [gas for _, gas in ROWS] * 2, "y": [1, 2, 3, 4, 5, 6] * 2}
    campaign = lab.open(RANGES + RANDOM + STOCK + NO_REPEATS, shots)

    def outcomes():
        return [sorted(run["outcomes"]) for run in campaign.replay(steps=3, seeds=4)["methods"]["random"]["runs"]]

    assert outcomes() == [[2, 3, 4]] * 4
    stock(lab, ROWS[3:])
    assert outcomes() == [[4, 5, 6]] * 4


def test_a_batch_shares_its_oven_also_when_it_is_topped_up(lab):
    campaign = lab.open(OVEN, {"x": [1, 3, 5, 7, 9], "oven": [60, 110, 80, 120, 70], "y": [1, 4, 3, 2, 1]})
    first = campaign.ask_many(2)
    campaign.tell(1, {"y": 1})
    topped = campaign.ask_many(3)
    assert [trial.id for trial in topped] == [2, 3, 4]
    assert {oven for _, oven in settings(first + topped)} == {first[0].parameters["oven"]}
    assert len(set(settings(topped))) == 3


def test_the_next_batch_chooses_its_own_oven(lab):
    campaign = lab.open(OVEN + RANDOM)
    batches = [campaign.ask_many(2), campaign.ask_many(2, new=True), campaign.ask_many(3)]
    assert [[trial.id for trial in batch] for batch in batches] == [[1, 2], [3, 4], [1, 2, 5]]
    for number in range(1, 6):
        campaign.tell(number, {"y": 1})
    ovens = [{oven for _, oven in settings(batch)} for batch in [*batches[1:], campaign.ask_many(2)]]
    assert [len(own) for own in ovens] == [1, 1, 1]
    assert len(set.union(*ovens)) == 3


def test_a_batch_takes_an_oven_that_has_enough_candidates(lab):
    stock(lab, [(1, oven) for oven in range(60, 120)] + [(x, 120) for x in (1, 2, 3)], "x,oven")
    campaign = lab.open(OVEN + RANDOM + STOCK + NO_REPEATS)
    assert sorted(settings(campaign.ask_many(3))) == [(1, 120), (2, 120), (3, 120)]
    lab.refuses("ask", "--count", 4, saying=["cannot be topped up", "each with oven = 120", "--new"])
    lab.refuses("ask", "--count", 2, "--new", saying="only 1 untried setting with the same per_batch values")


@pytest.mark.parametrize("method", ["", RANDOM], ids=["gp", "random"])
def test_a_fixed_value_is_held_exactly(lab, method):
    text = 'limits = ["x + z <= 4"]\n[parameters]\nx = { low = 0.1, high = 10, log = true }\n'
    text += "z = { low = 0, high = 9 }\n"
    lab.open(text + GOAL + method, {"x": [1, 2, 3, 1, 2], "z": [0, 1, 1, 3, 2], "y": [1, 3, 4, 4, 4]})
    batch = [trial["parameters"] for trial in lab.cli("ask", "--count", 2, "--fix", "x=3.14159265", "--json").json()]
    assert [setting["x"] for setting in batch] == [3.14159265] * 2
    assert all(setting["x"] + setting["z"] <= 4 for setting in batch)
    assert all(setting["z"] == round(setting["z"], 5) for setting in batch)
    assert batch[0] != batch[1]


def test_a_waiting_trial_is_given_again_only_if_it_agrees_with_the_fix(lab):
    campaign = lab.open(RANGES + RANDOM)
    fixes = [{"gas": "H"}, {"gas": "D"}, {"gas": "D"}, None, {"gas": "D", "x": 5}, {"x": "5"}]
    assert [campaign.ask(fix=fix).id for fix in fixes] == [1, 2, 2, 1, 3, 3]


def test_a_fix_chooses_among_the_candidates(lab):
    stock(lab)
    assert sorted(settings(lab.open(RANGES + RANDOM + STOCK).ask_many(3, fix={"gas": "D"}))) == ROWS[1::2]
    lab.refuses("ask", "--fix", "x=1", saying="none has x = 1")


@pytest.mark.parametrize(
    ("fix", "saying"),
    [
        ("xx=1", "Did you mean 'x'"),
        ("y=1", "not a parameter"),
        ("x=11", "outside 0 to 10"),
        ("x=nan", "finite number"),
        ("x=4.2", "not on its steps"),
        ("x=9", "max_change"),
        ("gas=He", "gas cannot be"),
        ("mesh=3", "not one of its choices"),
        ("x=6 z=7", "breaks the limit x + z <= 12"),
        ("z=10", "No setting with z = 10.0 meets the limits"),
    ],
)
def test_a_fix_that_breaks_a_rule_is_refused(lab, fix, saying):
    text = """limits = ["x + z <= 12"]
        [parameters]
        x = { low = 0, high = 10, step = 0.5, max_change = 2 }
        z = { low = 0, high = 10 }
        gas = { choices = ["H", "D"] }
        mesh = { choices = [1, 2, 4] }
    """
    lab.open(text + GOAL + RANDOM).ask(fix={"x": 5})
    lab.refuses("ask", *(word for pair in fix.split() for word in ("--fix", pair)), saying=saying)


def test_a_bilevel_campaign_takes_a_fix_but_no_candidates(lab):
    text = """[parameters]
        x = { low = 0, high = 1, level = "upper" }
        z = { low = 0, high = 1, level = "lower" }
        [outcomes]
        f = { goal = "maximize", level = "upper" }
        g = { goal = "maximize", level = "lower" }
    """
    campaign = lab.open(text, {"x": [0, 0.5, 1, 1], "z": [0, 1, 0.5, 0], "f": [1, 2, 3, 4], "g": [4, 2, 3, 1]})
    assert campaign.ask(fix={"x": 0.123}).parameters["x"] == 0.123
    lab.write("campaign.toml", f"{text}[method]\n{STOCK}")
    lab.refuses("ask", saying="takes no candidates")


def test_whole_steps_arrive_as_ints(lab):
    rig = Rig(lab, "[parameters]\nx = { low = 1, high = 9, step = 2 }\nz = { low = 0, high = 2, step = 0.5 }\n" + GOAL)
    rig.run(4)
    campaign = lab.open()
    given = [campaign.trial(1).parameters, campaign.best().parameters, campaign.check({"x": "5.0", "z": 1})]
    given += [lab.cli("ask", "--json").json()["parameters"], campaign.status()["best_shot"]["parameters"]]
    assert {(type(setting["x"]), type(setting["z"])) for setting in given} == {(int, float)}
    assert set(map(type, rig.fired.values())) == {int}


def test_a_trial_that_was_stored_with_floats_keeps_its_spooled_result(lab):
    text = "[parameters]\nx = { low = 1, high = 9.5, step = 1 }\n" + GOAL + RANDOM
    text += '[adapter]\nkind = "command"\nrun = ["false"]\n'
    campaign = lab.open(text)
    trial = campaign.ask(fix={"x": 5})
    assert repr(trial.parameters["x"]) == "5.0"
    (lab.folder / "campaign.spool").mkdir()
    lab.write("campaign.spool/1-931548723.json", '{"outcomes": {"y": 7}}')  # as the first release named it
    execute(lab.database("campaign.toml"), "UPDATE trials SET state = 'running'")
    lab.edit("9.5", "9")
    [recovered] = lab.open().run(0)
    assert (repr(recovered.parameters["x"]), recovered.outcomes) == ("5", {"y": 7})

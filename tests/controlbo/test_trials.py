import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from controlbo import InputError
from tests.kit import CONTEXT, RANDOM, SIMPLE, edited

pytestmark = pytest.mark.both_databases


@pytest.fixture
def asked(lab):
    lab.write("campaign.toml", SIMPLE + CONTEXT + RANDOM)
    return lab.cli("ask", "--context", "c=1", "--json").json()


def test_ask_prints_the_trial_and_prints_it_again(lab, asked):
    assert list(asked) == ["id", "parameters", "context", "wanted", "prediction"]
    assert (asked["id"], asked["context"], asked["wanted"]) == (1, {"c": 1.0}, ["y"])
    assert lab.cli("ask", "--context", "c=1.0", "--json").json() == asked
    assert lab.cli("ask", "--context", "c=2", "--json").json()["id"] == 2
    assert lab.cli("ask", "--context", "c=1", "--new", "--json").json()["id"] == 3
    assert [t["id"] for t in lab.cli("ask", "--context", "c=1", "--count", 3, "--json").json()] == [1, 3, 4]
    assert lab.cli("ask", "--context", "c=1", "--count", 1, "--json").json() == [asked]


def test_history_holds_commanded_measured_and_open_trials(lab, asked):
    lab.cli("tell", 1, "y=1.234e-12", "--measured", "x=6.5", "--at-least", "y")
    second = lab.cli("ask", "--context", "c=2", "--json").json()
    first_row, second_row = lab.cli("history", "--format", "json").json()
    assert list(first_row.items()) == [
        *{"shot": 1, "dataset": "campaign", "trial": 1, "state": "completed"}.items(),
        *{"x": asked["parameters"]["x"], "x.measured": 6.5, "c": 1, "y": 1.234e-12, "y.at_least": True}.items(),
    ]
    assert (second_row["state"], second_row["x"], second_row["y"]) == ("proposed", second["parameters"]["x"], None)


def test_telling_again_changes_nothing_and_other_values_point_to_amend(lab, asked):
    told = lab.cli("tell", 1, "y=2", "--json").json()
    assert lab.cli("tell", 1, "y=2.0", "--json").json() == told
    lab.refuses("tell", 1, "y=3", saying="amend")
    lab.refuses("fail", 1, "--reason", "trip", saying="already completed")
    lab.refuses("abandon", 1, saying="already completed")


@pytest.mark.parametrize(
    ("args", "saying"),
    [
        (["tell", 9, "y=1"], "no trial 9"),
        (["tell", 0, "y=1"], "no trial 0"),
        (["tell", 1, "y=nan"], "`fail`"),
        (["tell", 1, "y=-inf"], "`fail`"),
        (["tell", 1, "y=high"], "finite number"),
        (["tell", 1, "yy=1"], "Did you mean 'y'"),
        (["tell", 1, "y"], "NAME=VALUE"),
        (["tell", 1, "y=1", "y=2"], "twice"),
        (["tell", 1, "y=1", "--measured", "x=nan"], "finite"),
        (["tell", 1, "y=1", "--at-least", "x"], "not an outcome"),
        (["ask"], "c is missing. Give it with --context NAME=VALUE"),
        (["ask", "--context", "c=nan"], "finite"),
        (["ask", "--context", "c=1", "--context", "d=1"], "not a context"),
        (["ask", "--context", "c=1", "--count", 0], "at least 1"),
        (["best", "--context", "c=1"], "No shot has y"),
        (["train"], "nothing to train"),
        (["collect"], "simulated"),
        (["history", "--dataset", "campain"], "'campaign'"),
    ],
)
def test_bad_input_changes_nothing(lab, asked, args, saying):
    lab.refuses(*args, saying=saying)


def test_failed_and_abandoned_trials_are_kept_apart(lab, asked):
    campaign = lab.open()
    campaign.fail(1, "gyrotron trip")
    campaign.abandon(campaign.ask({"c": 1}).id)
    with pytest.raises(InputError, match="abandoned"):
        campaign.tell(2, {"y": 1})
    rows = lab.cli("history", "--json").json()
    assert [(row["state"], row["y"], row["state.reason"]) for row in rows] == [
        ("failed", None, "gyrotron trip"),
        ("abandoned", None, None),
    ]


def test_status_gives_the_best_shot_that_met_the_constraints(lab):
    campaign = lab.open(edited(SIMPLE, '"maximize" }', '"maximize", ceiling = 5 }\nheat = { at_most = 1 }') + RANDOM)
    for y, heat in ((2, 0), (5, 2), (3, 1), (1, 0)):
        campaign.tell(campaign.ask().id, {"y": y, "heat": heat})
    campaign.ask()
    status = lab.cli("status", "--json").json()
    assert (status["best_shot"]["trial"], status["success_rate"], status["trials"]["completed"]) == (3, 0.25, 4)
    assert "Trial 5 is proposed" in lab.cli("status").out


def test_of_two_tells_at_once_exactly_one_succeeds(lab):
    people = [lab.open(SIMPLE + RANDOM), lab.open()]

    def tell(person, trial):
        try:
            return people[person].tell(trial, {"y": person}).outcomes["y"]
        except InputError:
            return None

    with ThreadPoolExecutor(2) as pool:
        for _ in range(15):
            trial = people[0].ask().id
            [winner] = [y for y in pool.map(tell, (0, 1), (trial, trial)) if y is not None]
            assert people[1].history()["y"].iloc[-1] == winner


def test_each_trial_records_the_settings_it_was_proposed_under(lab):
    lab.open(SIMPLE + RANDOM).ask()
    lab.edit("high = 10", "high = 5")
    lab.open().ask(new=True)
    stored = map(json.loads, lab.open().sql("SELECT settings FROM trials")["settings"])
    assert [settings["parameters"]["x"]["high"] for settings in stored] == [10, 5]


def test_everyday_commands_never_import_torch(lab, asked):
    script = """
import sys
from controlbo.cli import main
file = "campaign.toml"
for args in (["--help"], ["tell", file, "1", "y=1"], ["history", file], ["status", file]):
    sys.argv[1:] = args
    try:
        main()
    except SystemExit as stop:
        assert not stop.code
    assert not {"torch", "matplotlib", "dask", "distributed"} & set(sys.modules), args
"""
    lab.edit(RANDOM, '[method]\nkind = "multiscale"\n[method.dynamics]\nstates = ["s"]\nactuators = ["x"]')
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_adapterhub_beside_controlbo_is_one_clear_error(lab, asked, monkeypatch):
    (lab.folder / "site" / "adapters-1.0.dist-info").mkdir(parents=True)
    lab.write("site/adapters-1.0.dist-info/METADATA", "Name: adapters\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(lab.folder / "site")
    run = lab.cli("status")
    assert run.status == 1
    assert "AdapterHub" in run.err


def test_a_trial_that_breaks_a_rule_by_now_is_not_handed_out_but_can_still_be_told(lab, asked):
    lab.write("campaign.toml", f'limits = ["x >= {asked["parameters"]["x"] + 0.1}"]' + SIMPLE + CONTEXT + RANDOM)
    run = lab.cli("ask", "--context", "c=1", "--json")
    assert (run.json()["id"], "Do not fire trial 1: it breaks the limit" in run.err) == (2, True)
    assert lab.open().tell(1, {"y": 1}).state == "completed"


def test_python_slips_are_input_errors(lab, asked):
    campaign = lab.open()
    for slip in (lambda: campaign.ask(3), lambda: campaign.tell(1, None), lambda: campaign.tell("1", {"y": 1})):
        with pytest.raises(InputError):
            slip()

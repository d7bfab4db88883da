"""A campaign that is declared in Python is the campaign of a file."""

import math
import warnings

import numpy as np
import pandas as pd
import pytest

from controlbo import Campaign, ControlboError, ControlboWarning, InputError, Outcome, Parameter
from tests.kit import SIMPLE

PEAK = {"parameters": {"x": (0, 10)}, "outcomes": {"y": "maximize"}}


def peak(setting):
    return -((setting["x"] - 3) ** 2)


class Machine:
    def __init__(self):
        self.fired = []

    def run(self, trial):
        self.fired.append(trial.id)
        return {"y": peak(trial.parameters)}


def test_both_spellings_give_the_same_shots_and_memory_leaves_no_file(lab):
    declared = Campaign(
        parameters={"x": (0, np.int64(10)), "gas": ["H", "D"], "n": Parameter(low=1, high=5, step=1), "k": range(3)},
        outcomes={"y": "maximize", "heat": Outcome(at_most=9), "note": None},
        limits=("x + n <= 12",),
        seed=4,
    )
    declared.optimize(lambda setting: {"y": peak(setting), "heat": setting["x"]}, 8)
    assert list(lab.folder.iterdir()) == []
    filed = lab.open(
        'seed = 4\nlimits = ["x + n <= 12"]\n[parameters]\nx = { low = 0, high = 10 }\ngas = { choices = ["H", "D"] }\n'
        "n = { low = 1, high = 5, step = 1 }\nk = { choices = [0, 1, 2] }\n"
        '[outcomes]\ny = { goal = "maximize" }\nheat = { at_most = 9 }\nnote = {}'
    )
    for _ in range(8):
        trial = filed.ask()
        filed.tell(trial, {"y": peak(trial.parameters), "heat": trial.parameters["x"]})
    pd.testing.assert_frame_equal(declared.history(), filed.history())


@pytest.mark.parametrize(
    ("keywords", "saying"),
    [
        ({"parameters": {"x": [0, 10]}}, r"x: \[0, 10\] may be a range or two choices"),
        ({"parameters": {"x": ("H", "D")}}, "a tuple is a range"),
        ({"parameters": {"x": (3, 1)}}, r"\[parameters.x\]: low \(3\) must be below"),
        ({"parameters": {"x": {"low": 0, "hihg": 1}}}, "Did you mean 'high'"),
        ({"outcomes": {"y": "max"}}, "'maximize' or 'minimize'"),
        ({"outcomes": ["y"]}, "outcomes: should be a table"),
        ({"method": "gpp"}, "Did you mean 'gp'"),
        ({"database": "postgresql://host/shots"}, "give this one a `name`"),
    ],
)
def test_a_mistake_is_named(keywords, saying):
    with pytest.raises(InputError, match=saying):
        Campaign(**PEAK | keywords)


def test_optimize_finds_the_peak_at_a_context():
    rng = np.random.default_rng(0)
    campaign = Campaign(**PEAK, context={"c": (2, 6)})
    campaign.optimize(lambda s: -((s["x"] - s["c"]) ** 2), 15, lambda: {"c": rng.uniform(2, 6)})
    assert campaign.optimize(peak, 0, {"c": 5}).parameters["x"] == pytest.approx(5, abs=0.5)
    assert repr(campaign) == "<Campaign 'campaign': maximize y over x; trials: 15 completed; database: in memory>"


def test_a_function_that_fails_loses_nothing():
    campaign = Campaign(**PEAK)
    answers = iter([1.0, math.nan, 2.0])
    with pytest.raises(ZeroDivisionError):
        campaign.optimize(lambda setting: next(answers, None) or 1 / 0, 9)
    assert campaign.history()["state"].tolist() == ["completed", "failed", "completed", "failed"]
    assert "ZeroDivisionError" in campaign.trial(4).reason


def test_optimize_stops_at_a_violation():
    outcomes = {"y": "maximize", "loss": {"at_most": 1, "critical": True}}
    campaign = Campaign(parameters={"x": {"low": 0, "high": 10, "start": 2}}, outcomes=outcomes)
    losses = iter([0, 0, 0, 5, 0])
    with pytest.warns(ControlboWarning), pytest.raises(ControlboError, match="stopped at 1 violation"):
        campaign.optimize(lambda setting: {"y": 1, "loss": next(losses)}, 9)
    assert campaign.status()["violations"] == [4]


def test_a_database_resumes_and_has_a_journal(lab):
    Campaign(**PEAK, database="rig.db").optimize(peak, 3)
    (lab.folder / "rig.db").unlink()
    with pytest.warns(ControlboWarning, match="behind its journal"):
        assert Campaign(**PEAK, database=lab.folder / "rig.db").ask().id == 4
    assert Campaign(**PEAK, database="other.db", name="rig").ask().id == 1


def test_a_real_machine_needs_a_database(lab):
    adapter = {"kind": "python", "target": (machine := Machine())}
    with pytest.raises(InputError, match="`database`"):
        Campaign(**PEAK, adapter=adapter).run(1)
    Campaign(**PEAK, adapter=adapter, database="rig.db").run(2)
    assert machine.fired == [1, 2]
    assert len(Campaign(**PEAK, adapter=adapter | {"simulated": True}).run(1)) == 1


@pytest.mark.filterwarnings("ignore:.*behind its journal")
@pytest.mark.parametrize("database", [None, "first.db"])
def test_a_saved_campaign_goes_on_as_it_would_have(lab, database):
    def begun(**keywords):
        campaign = Campaign(**PEAK, method={"candidates": pd.DataFrame({"x": np.arange(0, 10, 0.5)})}, **keywords)
        campaign.optimize(peak, 3)
        campaign.tell(campaign.ask(), [1.0, 1.2], file=pd.DataFrame({"time": range(400), "ip": range(400)}))
        campaign.amend(1, {"y": -3}, reason="typo")
        return campaign

    campaign = begun(database=database)
    campaign.save("rig.toml")
    assert campaign.ask().parameters == begun().ask().parameters
    campaign.tell(5, 2.0)
    campaign.save("rig.toml")
    before = campaign.history()
    pd.testing.assert_frame_equal(lab.open(name="rig.toml").history(), before)
    (lab.folder / (database or "rig.db")).unlink()
    pd.testing.assert_frame_equal((restored := lab.open(name="rig.toml")).history(), before)
    assert len(restored.shot(4).traces["ip"].time) == 400


@pytest.mark.filterwarnings("ignore:.*behind its journal")
def test_a_declaration_and_its_saved_file_share_their_shots(lab):
    Campaign(**PEAK, database="rig.db").save("lab.toml")
    lab.open(name="lab.toml").add({"x": 1, "y": 1})
    Campaign(**PEAK, database="rig.db").add({"x": 2, "y": 2})
    (lab.folder / "rig.db").unlink()
    assert lab.open(name="lab.toml").history()["y"].tolist() == [1, 2]
    (unnamed := Campaign(**PEAK)).add({"x": 1, "y": 1})
    unnamed.save("other.toml")
    assert Campaign(**PEAK, database="other.db").ask().id == 2


def test_saving_is_refused_where_it_would_do_harm(lab):
    campaign = Campaign(**PEAK)
    with pytest.raises(InputError, match="while a run is under way"):
        campaign.optimize(lambda setting: campaign.save("rig.toml"), 1)
    (lab.folder / "sub").mkdir()
    with pytest.raises(InputError, match="programs run in"):
        Campaign(**PEAK, adapter={"kind": "command", "run": ["sh", "fire.sh"]}).save("sub/rig.toml")


def test_a_machines_options_arrive_as_they_were_given(lab):
    seen, options = {}, {"timeout": None, "table": np.arange(3)}

    class Rig(Machine):
        def __init__(self, **given):
            super().__init__()
            seen.update(given)

    campaign = Campaign(**PEAK, adapter={"kind": "python", "target": Rig, "options": options, "simulated": True})
    campaign.run(1)
    assert (seen["timeout"], seen["table"].shape) == (None, (3,))
    with pytest.raises(InputError, match="options holds"), pytest.warns(ControlboWarning, match="Only this program"):
        campaign.save("rig.toml")


def test_a_function_never_stands_in_for_a_real_machine(lab):
    with pytest.raises(InputError, match="Use `run`"):
        Campaign(**PEAK, adapter={"kind": "python", "target": Machine()}, database="rig.db").optimize(peak, 1)
    with pytest.raises(ControlboError, match="a mean and its error"):
        Campaign(**PEAK).optimize(lambda setting: (4.2, 0.1), 1)


def test_a_saved_campaign_follows_its_file_and_keeps_its_objects(lab):
    campaign = Campaign(**PEAK, method={"kind": "multiscale", "prior": lambda shots: -((shots["x"] - 3) ** 2)})
    with pytest.warns(ControlboWarning, match="Only this program knows"):
        campaign.save("campaign.toml")
    lab.edit("low = 0", "low = 6")
    assert campaign.ask().parameters["x"] == pytest.approx(6, abs=1)


@pytest.mark.parametrize("taken", ["rig.toml", "rig.db", "rig@campaign.journal"])
def test_saving_replaces_nothing_and_leaves_nothing_half_done(lab, taken):
    lab.write(taken, "mine")
    campaign = Campaign(**PEAK)
    campaign.tell(campaign.ask(), 1)
    with pytest.raises(InputError, match=f"{taken} exists"):
        campaign.save("rig.toml")
    assert {path.name: path.read_text() for path in lab.folder.iterdir()} == {taken: "mine"}
    assert campaign.ask().id == 2


def test_a_table_makes_the_round_trip():
    campaign = Campaign(**PEAK)
    table = campaign.ask_table(3)
    table.loc[:1, "y"] = [1.5, 2.5]
    assert [trial.outcomes for trial in campaign.tell_many(table)] == [{"y": 1.5}, {"y": 2.5}]
    assert campaign.ask_table(1)["trial"].tolist() == [3]


def test_another_campaigns_trial_is_refused():
    campaign = Campaign(**PEAK)
    campaign.ask()
    with pytest.raises(InputError, match="another setting than that Trial"):
        campaign.tell(Campaign(**PEAK, seed=1).ask(), 1.0)


def test_memory_does_all_that_a_file_does(lab):
    with Campaign(**PEAK) as campaign:
        pool = pd.DataFrame({"x": np.linspace(0, 10, 12)}).assign(y=peak)
        assert campaign.import_files(pool, dry_run=True)["added"] == campaign.import_files(pool)["added"] == 12
    campaign.tell_many(campaign.ask_table(2).assign(y=-1.0))
    campaign.ask_many(1, sheet="day.csv")
    assert campaign.sql("SELECT count(*) AS n FROM shots")["n"].tolist() == [15]
    assert list(campaign.replay(["gp", "random"], steps=3, seeds=2)["methods"]) == ["gp", "random"]
    campaign.report("report.html")
    assert campaign.copy_to("copy.db")["shots"] == 15


def test_a_warning_points_at_the_callers_line(lab):
    for campaign in (Campaign(**PEAK), lab.open(SIMPLE)):
        with warnings.catch_warnings(record=True, action="always") as said:
            campaign.add({"x": 12, "y": 1})
        assert [one.filename for one in said] == [__file__]


def test_no_fit_is_shared_between_declarations(lab):
    shots = {"x": range(8), "y": [0, 2, 4, 5, 5, 4, 2, 0], "z": [0, 2, 4, 5, 5, 4, 2, 0]}
    campaign = lab.open(SIMPLE, shots)
    before = campaign.predict({"x": 3})["outcomes"]["y"]
    lab.edit("y =", "z =")
    assert campaign.predict({"x": 3})["outcomes"] == lab.open().predict({"x": 3})["outcomes"] == {"z": before}

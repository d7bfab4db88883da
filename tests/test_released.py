"""What a release stored opens, whole, in every later one. Each schema revision adds its files to released/."""

import json
import shutil

import pytest
import xarray
from scipy.optimize import rosen

from controlbo import Policy, minimize
from experiments_db.storage.journal import FORMAT
from experiments_db.storage.schema import REVISION
from tests.kit import RANDOM, ROOT, SIMPLE, Rig

RELEASED = ROOT / "tests" / "released"


@pytest.mark.parametrize("revision", sorted({REVISION, *(path.stem for path in RELEASED.glob("*.db"))}))
def test_a_released_database_goes_on(lab, revision):
    for suffix in ("toml", "db"):
        shutil.copy(RELEASED / f"{revision}.{suffix}", lab.folder / f"campaign.{suffix}")
    stored = json.loads((RELEASED / f"{revision}.json").read_text())
    assert lab.cli("history", "--json").json() == stored["history"]
    assert lab.cli("ask", "--json").json() == stored["open"]
    campaign = lab.open()
    assert stored["last_temperature"] in campaign.shot(5).traces["T (K)"].values
    assert campaign.shot(1, "reactor").amendments[0]["old"]["life"] == 12.5
    campaign.tell(stored["open"]["id"], {"life": 20})
    assert "model" in campaign.ask().prediction
    lab.edit("high = 100", "high = 90")  # new rollouts, from the stored weights
    assert "model" in lab.open().ask(new=True).prediction


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_released_journal_restores_its_trials(lab, version):
    shutil.copy(RELEASED / f"journal-{version}.journal", lab.folder / "campaign.journal")
    lab.write("campaign.toml", SIMPLE + RANDOM)
    assert lab.cli("history", "--json").json() == json.loads((RELEASED / f"journal-{version}.json").read_text())
    assert list(lab.open().shot(1).traces["ip"].values) == [1, 0.1]


@pytest.mark.filterwarnings("ignore:.*was behind its journal")
def test_a_released_journal_restores_long_traces(lab):
    shutil.copy(RELEASED / "journal-2.journal", lab.folder / "campaign.journal")
    traces = lab.open(SIMPLE + RANDOM).shot(2).traces
    assert list(traces["counts"].time) == [i / 1000 for i in range(300)]
    assert (list(traces["counts"].values), traces["profile"].values[-1].tolist()) == (list(range(300)), [598, 599])


@pytest.mark.filterwarnings("ignore:.*was behind its journal")
def test_a_journal_of_format_1_goes_on_in_format_2(lab):
    shutil.copy(RELEASED / "journal-1.journal", lab.folder / "campaign.journal")
    [trial] = Rig(lab).run(1)
    (lab.folder / "campaign.db").unlink()
    campaign = lab.open()
    assert [list(campaign.shot(n).traces["ip"].values) for n in (1, trial.id)] == [[1, 0.1], [trial.id, 0.1]]


@pytest.mark.parametrize("format", [2, 3, 4])
def test_a_released_model_answers_and_goes_on(lab, format):
    shutil.copy(RELEASED / "0001.toml", lab.folder / "campaign.toml")
    shutil.copy(RELEASED / f"dynamics-{format}.sqlite", lab.folder / "campaign.db")
    stored = json.loads((RELEASED / f"dynamics-{format}.json").read_text())
    lab.edit("[method.dynamics]", "warm_start = []\n[method.dynamics]")
    assert lab.open().predict({"heater": 50})["model"]["chance"] == pytest.approx(stored["chance"], abs=1e-3)
    campaign = lab.open(shots={"shot": 900, "time": [0, 9000], "T (K)": 300, "heater": 5, "flow": 1})
    assert campaign.train(update=True)["new_shots"] == 1
    lab.write("so_far.csv", {"time": [0, 3000], "T (K)": 300, "heater": 5, "flow": 1})
    run = lab.cli("forecast", "so_far.csv")
    assert "Expected life" in run.out if format >= 4 else "Run `controlbo train` again" in run.err


@pytest.mark.filterwarnings("ignore:.*was behind its journal")
def test_a_released_journal_restores_a_shot_that_was_replanned_and_stopped(lab):
    shutil.copy(RELEASED / "stopped-2.journal", lab.folder / "campaign.journal")
    trial = lab.open(SIMPLE + '[waveforms]\nu = [[0, 0], [1, 0], [2, "x"]]').trial(1)
    assert (trial.state, trial.proposed, trial.parameters, trial.outcomes) == ("stopped", {"x": 2}, {"x": 5}, {})
    assert ([one["time"] for one in trial.interventions], trial.waveforms["u"][-1]) == ([0.5, 1.5], [2, 5])


def test_a_released_journal_restores_where_the_machine_was_left(lab):
    shutil.copy(RELEASED / "moves-1.journal", lab.folder / "campaign.journal")
    lab.write("campaign.toml", SIMPLE + RANDOM)
    where = lab.cli("status", "--json").json()["machine"]
    assert where == {"at": "the start", "parameters": {"x": 2}, "certain": True}


def test_a_released_policy_acts_as_it_did():
    stored = json.loads((RELEASED / "policy-1.json").read_text())
    policy = Policy.load(RELEASED / "policy-1.safetensors")
    assert [policy.step(state) for state in stored["states"]] == stored["actions"]
    found = minimize(rosen, [(-5, 5)] * 3, 300, policy=policy)
    assert found.x == pytest.approx([0.9373817815934409, 0.8785630100289445, 0.7406763466666622])  # as in its release
    assert (
        minimize(rosen, [(-5, 5)] * 3, 900, policy=Policy.load(RELEASED / "policy-1-portfolio.safetensors")).fun < 1e-8
    )


def test_a_released_policy_and_its_episodes_do_without_later_states(lab):
    shutil.copy(RELEASED / "alg0-0001.sqlite", lab.folder / "campaign.db")
    campaign = lab.open("""
        method.policy.epochs = 2
        adapter = { kind = "evolution", algorithm = "alg0", generations = 5, teacher_share = 0 }
    """)
    played = campaign.simulate(["qmamba"], shots=8, seeds=1)["methods"]["qmamba"]
    assert played["log_error"] == pytest.approx(2.255590645463121)  # as in its release
    assert campaign.run(1)[0].state == "completed"
    assert campaign.report()["unavailable"] == {}
    assert campaign.train()["episodes"] == 10
    assert campaign.collect(20)["added"] == 10
    assert campaign.train()["episodes"] == 20


@pytest.mark.filterwarnings("ignore:.*was behind its journal")
def test_a_released_journal_restores_what_people_told(lab):
    shutil.copy(RELEASED / "told-1.journal", lab.folder / "campaign.journal")
    campaign = lab.open(SIMPLE + RANDOM)
    first, own = campaign.trial(1), campaign.trial(2)
    assert (first.parameters, first.proposed != first.parameters, first.machine) == ({"x": 4}, True, 174042)
    assert (first.note, list(campaign.shot(1).traces["ip"].values)) == ("by hand", [1, 0.1])
    assert (own.key, own.outcomes, own.state) == ("JD-001", {"y": 3}, "completed")


@pytest.mark.filterwarnings("ignore:.*was behind its journal")
def test_a_released_journal_restores_known_errors(lab):
    shutil.copy(RELEASED / "errors-2.journal", lab.folder / "campaign.journal")
    assert lab.open(SIMPLE + RANDOM).history()[["y", "y.sem"]].to_numpy().tolist() == [[4, 0.5], [2, 1]]


def test_a_released_database_keeps_its_corrections(lab):
    shutil.copy(RELEASED / "corrected-0001.sqlite", lab.folder / "campaign.db")
    campaign = lab.open(SIMPLE)
    assert campaign.history()["y"].tolist() == [10, 20]
    assert campaign.sql("select y from withdrawn")["y"].tolist() == [30, 99]
    assert campaign.drop("old", undo=True)["shots"] == 1


@pytest.mark.filterwarnings("ignore:.*was behind its journal")
def test_a_released_journal_restores_times_acknowledgements_and_conversions(lab):
    shutil.copy(RELEASED / "events-1.journal", lab.folder / "campaign.journal")
    campaign = lab.open(SIMPLE + 'loss = { at_most = 50, critical = true, unit = "mW" }')
    status = campaign.status()
    assert (status["violations"], status["unacknowledged"], status["machine"]["parameters"]) == ([2], [], {"x": 2})
    assert (campaign.history()["loss"].tolist(), campaign.trial(3).when.year) == ([10, 400, 20], 2020)


def test_released_amendments_follow_their_cells_to_new_names(lab):
    shutil.copy(RELEASED / "amended-0001.sqlite", lab.folder / "campaign.db")
    shots = lab.open(SIMPLE + 'waste = {}\n[recorded]\ncolumns = { y = "G", waste = "L" }').history("history")
    assert shots.iloc[:, 4:].fillna({"waste": -1}).to_dict("list") == {
        "x": [1, 2, 3],
        "y": [6.3, 2, 3],
        "y.at_least": [True, False, False],
        "waste": [5, 0.2, -1],
    }


def test_a_token_that_a_release_stored_is_neither_shown_nor_copied(lab):
    shutil.copy(RELEASED / "amended-0001.sqlite", lab.folder / "campaign.db")
    campaign = lab.open(SIMPLE)
    campaign.copy_to("copy.db")
    assert [b"TOK3N" in (lab.folder / name).read_bytes() for name in ("campaign.db", "copy.db")] == [True, False]
    assert "TOK3N" not in campaign.sql("select settings from trials")["settings"][0]


@pytest.mark.filterwarnings("ignore:.*was behind its journal")
@pytest.mark.parametrize(
    ("sample", "name", "values"),
    [("headers-0001.sqlite", "campaign.db", [6.3, 3]), ("replaced-1.journal", "campaign.journal", [3])],
)
def test_stored_headers_and_replaced_traces_stay_readable(lab, sample, name, values):
    shutil.copy(RELEASED / sample, lab.folder / name)
    campaign = lab.open(SIMPLE + '[recorded]\ncolumns = { y = "G" }')
    shot = campaign.shot(1, "campaign")
    assert campaign.history()["y"].tolist() == values
    assert (list(shot.traces["ip"].values), shot.amendments[-1]["old"]["trace of ip"]["values"]) == ([3, 4, 5], [1, 2])


def test_a_long_replaced_trace_and_the_paths_of_signals_stay_readable(lab):
    shutil.copy(RELEASED / "artifacts-0001.sqlite", lab.folder / "campaign.db")
    campaign = lab.open(SIMPLE)
    old = campaign.shot(1).amendments[0]["old"]["trace of ne"]
    assert (list(old["time"]), old["values"].shape, old["values"].max()) == ([0, 0.1, 0.2], (3, 1400), 1)
    measured = xarray.Dataset({"ne": ("time", [3.0, 4.0]), "x": 6.0, "y": 2.0}, {"time": [0, 0.1]})
    xarray.DataTree.from_dict({"measured": measured}).to_netcdf("s2.nc", engine="h5netcdf")
    campaign.import_files(["s2.nc"])
    assert [list(campaign.shot(number).traces) for number in (1, 2)] == [["request/ne"], ["measured/ne"]]

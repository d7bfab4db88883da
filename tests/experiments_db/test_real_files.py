"""The public files import as they are, and agree with a read by pandas or SciPy."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import io

from experiments_db.importing.intake import import_sources
from experiments_db.importing.readers import open_source
from experiments_db.queries.history import History
from experiments_db.storage.store import Store
from experiments_db.vocabulary.problem import Problem, Recorded
from tests.kit import ROOT


@pytest.fixture
def imported():
    store = Store.in_memory()

    def run(path, **recorded):
        problem = Problem(recorded=Recorded(**recorded))
        import_sources(store, problem, [open_source(path, problem)], "real")
        return History(store, problem)

    yield run
    store.close()


@pytest.mark.parametrize(
    ("name", "separator", "shot", "count"),
    [
        ("golem/close_shots.txt", r"\s+", "shots", 8141),
        ("arylation/experiment_index.csv", ",", "shot", 1728),
        ("arylation/arylation_game_summary.csv", ",", "shot", 50),
    ],
)
def test_tables(real_data, imported, name, separator, shot, count):
    expected = pd.read_csv(real_data / name, sep=separator)
    expected = expected.rename(columns={shot: "shot"}).sort_values("shot") if shot in expected else expected
    stored = imported(real_data / name, shot=shot).frame()
    assert len(stored) == count
    pd.testing.assert_frame_equal(
        stored[list(expected)], expected.reset_index(drop=True), check_dtype=False, check_exact=True
    )


def assert_traces(history, expected, zero):
    signals = [name for name in expected if name not in ("shot", "time")]
    stored = dict(history.traces("real", signals))
    assert set(stored) == set(expected["shot"])
    for shot, rows in expected.sort_values("time").groupby("shot"):
        for name in signals:
            np.testing.assert_array_equal(stored[shot][name].time, rows["time"] - zero)
            np.testing.assert_array_equal(stored[shot][name].values, rows[name])


def test_mast(real_data, imported):
    path = real_data / "mast/train.csv"
    expected = pd.read_csv(path).rename(columns={"shot_index": "shot"})
    assert_traces(imported(path, shot="shot_index"), expected, zero=0)  # its clock starts at about -0.06 s


@pytest.mark.parametrize("shot", [1101201019, 1101201020])
def test_cmod(real_data, imported, shot):
    path = real_data / f"cmod/{shot}.mat"
    cells = io.loadmat(path, squeeze_me=True)
    expected = pd.DataFrame(cells["values"].astype(float), columns=cells["fields"])
    assert_traces(imported(path), expected, zero=np.float32(0.06))


def test_the_manuals_declaration_censors_the_cmod_shot_that_did_not_disrupt(real_data, lab):
    blocks = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/reference/data.md").read_text(), re.DOTALL)
    campaign = lab.open(next(block for block in blocks if "time_until_disrupt" in block))
    campaign.import_files(sorted(real_data.glob("cmod/*.mat")))
    history = campaign.history()
    assert history["lifetime.at_least"].tolist() == [False, True]
    assert history["lifetime"][0] == pytest.approx(1.0595, abs=1e-3)
    cells = io.loadmat(real_data / "cmod/1101201020.mat", squeeze_me=True)
    time = cells["values"][:, list(cells["fields"]).index("time")].astype(float)
    assert history["lifetime"][1] == pytest.approx(np.ptp(time) + np.median(np.diff(time)))
    lab.edit("[parameters]", "[recorded]\nstart = 0\n[parameters]")
    assert lab.open().history()["lifetime"][0] == pytest.approx(1.1195, abs=1e-3)  # the countdown's 1.0595 s at 0.06 s

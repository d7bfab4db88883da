"""Each format gives the same shots, and a damaged or oversized file gives a message."""

import gc
import zipfile
from datetime import datetime

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray
from scipy import io

from experiments_db.queries.history import History
from experiments_db.storage.store import Store
from experiments_db.vocabulary.problem import Problem
from tests.kit import RANDOM, SIMPLE

TABLE = pd.DataFrame({"shot": [7, 5], "x": [0.1, 2], "y": [4.5e19, None], "gas": ["H", "D"]})
MS = np.array([0.0, 50, 100, 150])
X = np.array([1.0, 3, np.nan, 7])
PROFILE = np.arange(12.0).reshape(4, 3)
LONG = pd.DataFrame({"shot": 174042, "time": MS / 1000, "x": X, "y": 2.0}).iloc[[2, 0, 3, 1]]


def read_back(lab, *signals):
    store = Store(f"sqlite:///{lab.folder / 'campaign.db'}")
    try:
        return dict(History(store, Problem()).traces("history", signals))
    finally:
        store.close()


def excel(path):
    with path.open("wb") as file:
        TABLE.to_excel(file, index=False, startrow=2, startcol=1, engine="openpyxl")


def archive(path):
    with h5py.File(path, "w") as file:
        file["times"], file["spatial_coordinates"] = MS, [0, 0.5, 1]
        file["174042/x"], file["174042/te"], file["174042/y"], file["174042/gas_sql"] = X, PROFILE, 2.0, [b"D"]


def one_shot(path):
    with h5py.File(path, "w") as file:
        file["x/xdata"], file["x/zdata"] = MS[::-1], X[::-1]
        file["te/xdata"], file["te/zdata"] = MS, PROFILE.T
        file["y/xdata"], file["y/zdata"] = [10, 20], [2, 2]
        file["absent/xdata"], file["absent/zdata"] = [], []


def long_netcdf(path, engine="h5netcdf"):
    variables = {"x": ("idx", X), "y": ("idx", [2.0] * 4), "te": (("idx", "rho"), PROFILE)}
    places = {"shot": ("idx", [174042] * 4), "time": ("idx", MS / 1000)}
    xarray.Dataset(variables, places).to_netcdf(path, engine=engine)


def grid_netcdf(path):
    variables = {"x": (("shot", "time"), [X]), "y": ("shot", [2.0]), "te": (("shot", "rho", "time"), [PROFILE.T])}
    xarray.Dataset(variables, {"shot": [174042], "time": ("time", MS, {"units": "ms"})}).to_netcdf(
        path, engine="h5netcdf"
    )


def matlab(path):
    table = LONG.drop(columns="shot")
    cells = {"fields": np.array([list(table)], dtype=object), "values": table.to_numpy(dtype=object)}
    io.savemat(path, cells, appendmat=False, do_compression=True)


TABLES = {
    "excel": excel,
    "parquet": TABLE.to_parquet,
    "json lines": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "json": lambda path: TABLE.to_json(path, orient="records", indent=2),
    "matlab vectors": lambda path: io.savemat(path, {n: c.to_numpy() for n, c in TABLE.items()}, appendmat=False),
}
PROFILES = {
    "archive": archive,
    "one shot": one_shot,
    "long netcdf": long_netcdf,
    "classic netcdf": lambda path: long_netcdf(path, "scipy"),
    "grid netcdf": grid_netcdf,
    "long parquet": lambda path: LONG.assign(te=list(PROFILE[LONG.index])).to_parquet(path),
}
TRACES = PROFILES | {"matlab": matlab, "long csv": lambda path: LONG.to_csv(path, index=False)}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_in_each_format_whatever_its_extension(lab, kind):
    TABLES[kind](lab.folder / "shots.csv")
    lab.open(SIMPLE).import_files(["shots.csv"])
    common = {"dataset": "history", "trial": None, "state": None}
    assert lab.cli("history", "--json").json() == [
        common | {"shot": 5, "x": 2, "y": None, "gas": "D"},
        common | {"shot": 7, "x": 0.1, "y": 4.5e19, "gas": "H"},
    ]


@pytest.mark.parametrize("kind", TRACES)
def test_traces_in_each_format_rise_in_seconds(lab, kind):
    TRACES[kind](lab.folder / "d3d_174042.dat")
    campaign = lab.open(SIMPLE)
    assert [campaign.import_files(["d3d_174042.dat"])["unchanged"] for _ in range(2)] == [0, 1]
    assert campaign.history()[["shot", "x", "y"]].to_numpy().tolist() == [[174042, 2, 2]]
    traces = read_back(lab, "x", "te")[174042]
    np.testing.assert_array_equal([traces["x"].time, traces["x"].values], [MS / 1000, X])
    if kind in PROFILES:
        np.testing.assert_array_equal(traces["te"].values, PROFILE)


@pytest.mark.parametrize("kind", ["excel", "parquet", "json", "archive", "long netcdf", "classic netcdf", "matlab"])
@pytest.mark.filterwarnings("ignore:Cannot close a netcdf_file")
def test_a_file_that_is_cut_short(lab, kind):
    (TABLES | TRACES)[kind](path := lab.folder / "174042.dat")
    lab.write("campaign.toml", SIMPLE)
    lab.write(path.name, path.read_bytes()[: path.stat().st_size * 3 // 4])
    lab.refuses("import", path, saying=[path.name, "not valid JSON" if kind == "json" else "cut short"])
    if kind == "classic netcdf":
        gc.collect()  # SciPy warns when a half-opened file is collected, which must not happen in a later test


def test_a_long_file_in_any_order(lab):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 9, (300, 400)) / 2
    table = pd.DataFrame({"shot": np.repeat(range(300), 400), "time": np.tile(range(400), 300), "x": x.ravel(), "y": 1})
    table.sample(frac=1, random_state=0).to_parquet(lab.folder / "long.parquet")
    assert lab.open(SIMPLE).import_files(["long.parquet"])["added"] == 300
    np.testing.assert_array_equal([traces["x"].values for traces in read_back(lab, "x").values()], x)


@pytest.mark.parametrize("style", ["csv", "json", "parquet"])
def test_an_export_imports_again(lab, style):
    text = SIMPLE + RANDOM + '[recorded]\nshot = "pulse"\ncolumns = { y = "Yield" }\ncensored = { y = "early" }'
    campaign = lab.open(text, "pulse,x,Yield,early,-note\n3,0.1,-2,yes,=1+1\n4,1e-30,,,+ more\n")
    lab.write("export", lab.cli("history", "--dataset", "history", "--format", style).raw)
    campaign.import_files(["export"], "again")
    first, again = (campaign.history(name).drop(columns="dataset") for name in ("history", "again"))
    pd.testing.assert_frame_equal(first, again)


def test_an_export_leaves_out_trials_that_never_ran(lab):
    campaign = lab.open(SIMPLE + RANDOM)
    campaign.tell(campaign.ask().id, {"y": 3}, measured={"x": 4})
    campaign.ask()
    report = campaign.import_files([lab.write("export", lab.cli("history", "--format", "csv").raw)])
    assert "trial 2" in report["files"][0]["notes"][0]
    assert campaign.history("history")[["x.measured", "y"]].to_numpy().tolist() == [[4, 3]]


def test_sheets_dates_and_formulas(lab):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for title, y in (("May", 2), ("June", "=1+1")):
        sheet = book.create_sheet(title)
        sheet.append(["x", "y", "day"])
        sheet.append([1, y, datetime(2024, 5, 1)])
    book.save("log.xlsx")
    lab.write("campaign.toml", SIMPLE)
    lab.refuses("import", "log.xlsx", saying=["May, June", "[recorded] sheet"])
    lab.write("campaign.toml", SIMPLE + '[recorded]\nsheet = "June"')
    lab.refuses("import", "log.xlsx", saying=["B2", "never computed"])
    campaign = lab.open(SIMPLE + '[recorded]\nsheet = "May"')
    campaign.import_files(["log.xlsx"])
    assert campaign.history()[["y", "day"]].to_numpy().tolist() == [[2, "2024-05-01"]]


def test_a_workbook_that_would_unpack_past_the_limit(lab):
    with zipfile.ZipFile("big.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
        book.infolist()[0].file_size = 2 * 10**9
    lab.write("campaign.toml", SIMPLE)
    lab.refuses("import", "big.xlsx", saying="when unpacked")


def virtual(file):
    layout = h5py.VirtualLayout((4,), "f8")
    layout[:] = h5py.VirtualSource("other.h5", "174042/x", (4,))
    file.create_virtual_dataset("174042/odd", layout)


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        (lambda file: file.update({"174042/odd": h5py.ExternalLink("other.h5", "174042/x")}), "another file"),
        (lambda file: file.create_dataset("174042/odd", (4,), "f8", external=[("other.h5", 0, 32)]), "another file"),
        (virtual, "another file"),
        (lambda file: file.create_dataset("174042/odd", (4, 10**12), "f8", chunks=(1, 100)), "limit"),
    ],
)
def test_an_archive_that_cannot_be_trusted(lab, change, saying):
    archive("other.h5"), archive("shots.h5")
    with h5py.File("shots.h5", "a") as file:
        change(file)
    lab.write("campaign.toml", SIMPLE)
    lab.refuses("import", "shots.h5", saying=["odd", saying])


def test_a_file_of_one_shot_must_say_which(lab):
    one_shot("latest.h5")
    lab.write("campaign.toml", SIMPLE)
    lab.refuses("import", "latest.h5", saying="which shot")


def test_a_declared_signal_must_fit_the_times(lab):
    archive("shots.h5")
    with h5py.File("shots.h5", "a") as file:
        file["174042/odd"] = [1, 2, 3]
    lab.write("campaign.toml", SIMPLE + "odd = {}")
    lab.refuses("import", "shots.h5", saying=["odd", "4 times"])

"""Workbooks as they look, and array files with groups, structs and odd datasets."""

import re
import struct
import sys
import zipfile

import h5netcdf
import h5py
import hdf5plugin
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray
from scipy import io

from tests.kit import SIMPLE, edited

pytestmark = pytest.mark.filterwarnings("ignore:No column for", "ignore:Consolidated metadata")
TIME = np.array([0.0, 0.1, 0.2])


def imported(lab, name, text=SIMPLE):
    campaign = lab.open(text)
    return campaign, " ".join(campaign.import_files(name)["files"][0]["notes"])


def workbook(rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for span in merged:
        book.active.merge_cells(span)
    book.save("log.xlsx")


def test_formulas_that_hold_a_stand_in_zero_are_refused(lab):
    """XlsxWriter saves 0 for every formula, and asks the spreadsheet to compute them."""
    workbook([["x", "y"], [1, "=A2*2"]])
    with zipfile.ZipFile("log.xlsx") as old:
        parts = {name: old.read(name) for name in old.namelist()}
    for target, flag in (("stale.xlsx", b'fullCalcOnLoad="1"'), ("saved.xlsx", b"")):
        with zipfile.ZipFile(target, "w") as new:
            for name, part in parts.items():
                part = re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>0</v>", part)
                new.writestr(name, part.replace(b'fullCalcOnLoad="1"', flag))
    lab.write("campaign.toml", SIMPLE)
    lab.refuses("import", "stale.xlsx", saying=["B2", "save it"])
    assert imported(lab, "saved.xlsx")[0].history()["y"].tolist() == [0]


def test_merged_cells_are_filled_down_and_totals_are_skipped(lab):
    rows = [["gas", "x", "y"], ["H", 1, 2], [None, None, 4], ["D", 3, 6], ["Total", 5, "=SUM(C2:C4)"], ["Max", 3, 6]]
    workbook(rows, ["A2:A3", "B2:B3"])
    campaign, notes = imported(lab, "log.xlsx")
    assert campaign.history()[["gas", "x", "y"]].to_numpy().tolist() == [["H", 1, 2], ["H", 1, 4], ["D", 3, 6]]
    assert "totals or averages: row 5, 6" in notes


@pytest.mark.parametrize(
    ("text", "ys", "note"),
    [
        ("x,y\n1,2\nAverage:,2\n3,4\n", [2, 4], "averages: line 3"),
        ("pool,x,y\nmax,1,2\nmean,1,3\nmax,2,4\nmean,2,5\n", [2, 3, 4, 5], ""),
        (",x,y\nunit,MW,kJ\n0,1,2\n", [2], "units: line 2"),
        ("x,y\nheating power,stored energy\nMW,kJ\n1,2\n", [2], "words under the header: line 2"),
    ],
)
def test_rows_that_are_no_shots(lab, text, ys, note):
    campaign, notes = imported(lab, lab.write("log.csv", text))
    assert (campaign.history()["y"].tolist(), note in notes) == (ys, True)


def test_a_parquet_index_of_consecutive_shots_is_kept(lab):
    pd.DataFrame({"x": 1, "y": [4, 5, 6]}, pd.RangeIndex(101, 104, name="shot")).to_parquet("log.parquet")
    assert imported(lab, "log.parquet")[0].history()["shot"].tolist() == [101, 102, 103]


def test_an_archives_odd_datasets_are_skipped_and_its_zstd_is_read(lab):
    with h5py.File("a.h5", "w") as file:
        file["times"], file["7/names"], file["7/rho"] = TIME, [b"a", b"b"], np.linspace(0, 1, 5)
        file["7/y"], file["7/record"] = 4.0, np.zeros(3, "i4,f4")
        file.create_dataset("7/x", data=[2.0] * 3, **hdf5plugin.Zstd())
    campaign, notes = imported(lab, "a.h5")
    assert (campaign.history()[["x", "y"]].to_numpy().tolist(), list(campaign.shot(7).traces)) == ([[2, 4]], ["x"])
    assert all(name in notes for name in ("names", "rho", "record"))


def test_a_filter_that_is_not_installed_is_named(lab, monkeypatch):
    with h5py.File("a.h5", "w") as file:
        file["times"] = TIME
        file.create_dataset("7/x", data=[2.0] * 3, **hdf5plugin.Zstd())
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    monkeypatch.setattr(h5py.h5z, "filter_avail", lambda number: False)
    lab.write("campaign.toml", SIMPLE)
    lab.refuses("import", "a.h5", saying=["zstd", "[hdf5]"])


def diagnostics():
    fast = xarray.Dataset({"x": ("time", [1.0, 2, 3]), "ip": ("time", [7.0, 8, 9])}, {"time": TIME})
    slow = xarray.Dataset({"y": 4.0, "ip": ("time", [5.0, 6])}, {"time": ("time", [0, 50], {"units": "ms"})})
    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs={"shot_id": 30420}), "amc": fast, "efm": slow})


@pytest.mark.parametrize(
    "write",
    [
        lambda tree: tree.to_netcdf("store", engine="h5netcdf"),
        lambda tree: tree.to_zarr("store", zarr_format=2),
        lambda tree: tree.to_zarr("store", zarr_format=3),
    ],
    ids=["netcdf", "zarr 2", "zarr 3"],
)
def test_each_group_has_its_own_times(lab, write):
    write(diagnostics())
    shot = imported(lab, "store")[0].shot(30420)
    assert (shot.values["x"], shot.values["y"], sorted(shot.traces)) == (1, 4, ["amc/ip", "efm/ip", "x"])
    assert (list(shot.traces["efm/ip"].time), list(shot.traces["x"].time)) == ([0, 0.05], list(TIME))


def stores(**shots):
    """Writes a file per shot, in which each of its groups has a density."""
    levels = {"request": 1.0, "measured": 2.0}
    for name, groups in shots.items():
        own = {
            group: xarray.Dataset({"ne": ("time", [levels[group]] * 3), "y": levels[group]}, {"time": TIME})
            for group in groups
        }
        own["/"] = xarray.Dataset({"x": 5.0})
        xarray.DataTree.from_dict(own).to_netcdf(f"{name}.nc", engine="h5netcdf")


@pytest.mark.both_databases
def test_a_name_in_two_groups_is_resolved_for_the_whole_dataset(lab):
    stores(s1=["request"], s2=["measured"], s3=["request", "measured"])
    imported(lab, "s1.nc", edited(SIMPLE, "x =", "ne = { low = 0, high = 9 }\nx ="))
    for name in ("s2.nc", "s3.nc"):
        lab.refuses("import", name, saying=["measured/ne, request/ne", "columns"])
    lab.edit("[outcomes]", '[recorded]\ncolumns = { ne = "measured/ne", y = "measured/y" }\n[outcomes]')
    campaign = lab.open()
    campaign.import_files(["s2.nc", "s3.nc", "s1.nc"])
    np.testing.assert_array_equal(campaign.history()[["ne", "y"]], [[np.nan] * 2, [2, 2], [2, 2]])
    assert list(campaign.shot(1).traces) == ["request/ne"]


def test_an_undeclared_name_in_two_groups_can_be_declared_later(lab):
    stores(s1=["request"], s2=["measured"])
    imported(lab, ["s1.nc", "s2.nc"], edited(SIMPLE, "y =", "z ="))
    text = edited(SIMPLE, "x =", "ne =") + '[recorded]\ncolumns = { ne = "request/ne" }'
    np.testing.assert_array_equal(lab.open(text).history()["ne"], [1, np.nan])


@pytest.mark.parametrize(
    ("values", "attributes"),
    [
        (np.array([1, 99, 3], "f4"), {"valid_range": [0, 3]}),
        (np.array([1, -99, 3], "f4"), {"valid_min": 1}),
        (np.array([10, 31, 30], "i2"), {"valid_max": np.int16(30), "scale_factor": 0.1}),
        (np.array([10, 31, 30], "i2"), {"valid_range": [0.0, 3.05], "scale_factor": 0.1}),
    ],
)
def test_netcdf_values_outside_their_valid_range_are_gaps(lab, values, attributes):
    with h5netcdf.File("5.nc", "w") as file:
        file.dimensions = {"time": 3}
        file.create_variable("time", ("time",), data=TIME)
        file.create_variable("x", ("time",), data=values).attrs.update(attributes)
    np.testing.assert_allclose(imported(lab, "5.nc")[0].shot(5).traces["x"].values, [1, np.nan, 3])


def test_a_zarr_store_is_never_unpickled(lab):
    diagnostics().to_zarr("store", zarr_format=2)
    array = lab.folder / "store/amc/x/.zarray"
    array.write_text(array.read_text().replace('"filters": null', '"filters": [{"id": "\\u0070ickle"}]'))
    lab.write("campaign.toml", SIMPLE)
    lab.refuses("import", "store", saying="pickle")


def test_netcdf_with_two_time_axes_and_the_default_fill(lab):
    with h5netcdf.File("5.nc", "w") as file:
        file.dimensions = {"time": 3, "time_efit": 2}
        file.create_variable("time", ("time",), data=TIME)
        file.create_variable("time_efit", ("time_efit",), data=[0.05, 0.15])
        file.create_variable("x", ("time",), data=np.array([1, 9.969209968386869e36, 3], "f4"))
        file.create_variable("q", ("time_efit",), data=[4.0, 5.0])
    traces = imported(lab, "5.nc")[0].shot(5).traces
    np.testing.assert_array_equal(traces["x"].values, [1, np.nan, 3])
    assert (list(traces["q"].time), list(traces["q"].values)) == ([0.05, 0.15], [4, 5])


def structs(**fields):
    return np.array(list(zip(*fields.values(), strict=True)), [(name, object) for name in fields])


@pytest.mark.parametrize(
    "content",
    [
        {"log": {"shot": [1, 2], "x": [1.0, 2], "result": {"y": [4.0, 5]}}},
        {"log": structs(shot=[1, 2], x=[1.0, 2], y=[4.0, 5])},
        {"shots": structs(shot=[1, 2], time=[TIME, TIME[:2]], x=[np.ones(3), np.full(2, 2.0)], y=[4.0, 5])},
    ],
    ids=["of columns", "of rows", "of traces"],
)
def test_matlab_structs(lab, content):
    io.savemat("log.mat", content)
    assert imported(lab, "log.mat")[0].history()[["shot", "x", "y"]].to_numpy().tolist() == [[1, 1, 4], [2, 2, 5]]


def test_a_matlab_struct_for_each_signal(lab):
    io.savemat("9.mat", {"x": {"time": TIME, "data": [1.0, 2, 3]}, "ne": {"time": [0, 1], "data": [5, 6]}, "y": 4})
    shot = imported(lab, "9.mat")[0].shot(9)
    assert (shot.values["y"], list(shot.traces["x"].values), list(shot.traces["ne"].time)) == (4, [1, 2, 3], [0, 1])


def test_an_object_in_a_mat_5_file_is_skipped(lab):
    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    def matrix(kind, *parts):
        return element(14, element(6, struct.pack("<II", kind, 0)) + b"".join(parts))

    def row(kind, name, length, data):
        return matrix(kind, element(5, struct.pack("<ii", 1, length)), element(1, name), data)

    def opaque(name, kind):
        return matrix(17, *(element(1, text) for text in (name, b"MCOS", kind)), row(13, b"", 1, element(6, bytes(4))))

    io.savemat("log.mat", {"x": [1.0, 2], "y": [4.0, 5]})
    with (lab.folder / "log.mat").open("ab") as file:
        file.write(opaque(b"who", b"string") + opaque(b"day", b"datetime"))
        file.write(row(4, b"unit", 2, element(4, "µm".encode("utf-16-le"))) + row(9, b"", 8, element(2, bytes(8))))
    campaign, notes = imported(lab, "log.mat")
    assert campaign.history()[["x", "y", "unit"]].to_numpy().tolist() == [[1, 4, "µm"], [2, 5, "µm"]]
    assert "or table: who, day" in notes


def test_matlab_7_3(lab):
    def put(name, values, kind):
        file.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_(kind)
        return file[name].ref

    with h5py.File("log.mat", "w", userblock_size=512) as file:
        put("log/x", [[1.0, 2]], "double")
        put("log/y", [[4.0, 5]], "double")
        gases = [put(f"#refs#/{gas}", np.array([[ord(c)] for c in gas], "u2"), "char") for gas in ("He", "Ar")]
        put("log/gas", np.array([gases], h5py.ref_dtype), "cell")
    with (lab.folder / "log.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    assert imported(lab, "log.mat")[0].history()[["gas", "x", "y"]].to_numpy().tolist() == [["He", 1, 4], ["Ar", 2, 5]]

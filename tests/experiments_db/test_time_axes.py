"""Which axis of a profile is time, in what unit, and which signals are not there at all."""

import h5py
import numpy as np
import pytest
import xarray
from scipy import io

from tests.kit import SIMPLE

MS = np.array([0.0, 100, 200, 300])
RHO = np.linspace(0, 1.2, 6)
PROFILE = np.arange(24.0).reshape(4, 6)  # time first


def imported(lab, name):
    """The campaign, and the file's notes as one text."""
    lab.write("campaign.toml", SIMPLE)
    notes = lab.cli("import", name, "--json").json()["files"][0]["notes"]
    return lab.open(), " ".join(notes)


def hdf5(lab, datasets, attributes=()):
    with h5py.File("7.h5", "w") as file:
        file.update(datasets)
        for name, key, value in attributes:
            file[name].attrs[key] = value
    return imported(lab, "7.h5")


def assert_profile(campaign, expected=PROFILE):
    trace = campaign.shot(7).traces["te"]
    np.testing.assert_array_equal(trace.time, MS / 1000)
    np.testing.assert_array_equal(trace.values, expected)


@pytest.mark.parametrize("group", ["te", "7/te"])
@pytest.mark.parametrize("values", [PROFILE, PROFILE.T])
@pytest.mark.parametrize("places", [RHO, np.arange(6), 1.1 + RHO])
def test_time_in_ydata_is_told_by_its_values(lab, group, values, places):
    datasets = {f"{group}/xdata": places, f"{group}/ydata": MS, f"{group}/zdata": values, group[:-2] + "x": 1}
    campaign, notes = hdf5(lab, datasets)
    assert_profile(campaign)
    assert "by its values" in notes


@pytest.mark.parametrize(
    ("beside", "attributes"),
    [
        ({"te/yunits": "s"}, []),
        ({}, [("te/ydata", "units", np.bytes_("seconds"))]),
        ({}, [("te/ydata", "yunits", "s"), ("te/xdata", "xunits", " ")]),
        ({}, [("te", "yunits", "Time (s)")]),
    ],
)
def test_a_unit_tells_the_axis_and_its_scale(lab, beside, attributes):
    datasets = {"te/xdata": 100 + 100 * RHO, "te/ydata": MS / 1000, "te/zdata": PROFILE, "x": 1}
    assert_profile(hdf5(lab, datasets | beside, attributes)[0])


def test_axes_that_nothing_tells_apart(lab):
    campaign, notes = hdf5(lab, {"te/xdata": 100 + 100 * RHO, "te/ydata": MS, "te/zdata": PROFILE, "x": 1})
    assert not campaign.shot(7).traces
    assert "te (shot 7): skipped" in notes


@pytest.mark.parametrize(
    "datasets",
    [
        {"te/xdata": RHO[:4], "te/ydata": MS, "te/zdata": PROFILE[:, :4].T, "x": 1},
        {"te/xdata": MS, "te/zdata": PROFILE[:, :4], "x": 1},
        {"times": MS, "7/te": PROFILE[:, :4], "7/x": 1},
    ],
)
def test_a_square_array_gets_a_note(lab, datasets):
    campaign, notes = hdf5(lab, datasets)
    assert_profile(campaign, PROFILE[:, :4])
    assert "te (shot 7): several axes" in notes


def test_the_times_of_an_archive_may_have_a_unit(lab):
    assert_profile(hdf5(lab, {"times": MS / 1000, "7/te": PROFILE.T, "7/x": 1}, [("times", "units", "s")])[0])


def test_netcdf_names_the_time_of_a_square_array(lab):
    variables = {"te": (("rho", "time"), PROFILE[:, :4].T), "x": 1}
    xarray.Dataset(variables, {"time": ("time", MS, {"units": "msec"})}).to_netcdf("7.nc", engine="h5netcdf")
    assert_profile(imported(lab, "7.nc")[0], PROFILE[:, :4])


@pytest.mark.parametrize("cells", [False, True])
@pytest.mark.parametrize(
    ("values", "expected"), [(PROFILE, PROFILE), (PROFILE.T, PROFILE), (PROFILE[:, :4], PROFILE[:, :4])]
)
def test_a_matrix_in_a_mat_file_is_a_profile_along_the_times(lab, cells, values, expected):
    variables = {"time": MS / 1000, "te": values, "x": 1.0}
    in_cells = {"fields": np.array([list(variables)], object), "values": np.fromiter(variables.values(), object)}
    io.savemat("7.mat", in_cells if cells else variables | {"rho": RHO})
    campaign, notes = imported(lab, "7.mat")
    assert_profile(campaign, expected)
    assert ("as many rows as columns" in notes) == (values.shape == (4, 4))


@pytest.mark.parametrize(
    ("point", "value"),
    [
        ({"x/xdata": [0.0], "x/zdata": [0.0]}, None),
        ({"x/zdata": [0]}, None),
        ({"x/xdata": -1, "x/zdata": -1}, None),
        ({"x/xdata": [1500.0], "x/zdata": [0.0]}, 0),
        ({"x/xdata": [0.0], "x/zdata": [2.5]}, 2.5),
        ({"x/zdata": 0.0}, 0),
    ],
)
def test_an_absent_point_in_a_dump_is_missing(lab, point, value):
    campaign, notes = hdf5(lab, point | {"y": 1})
    assert campaign.shot(7).values["x"] == value
    assert ("absent point" in notes) == (value is None)


def test_one_zero_in_an_archive_is_missing_only_where_other_shots_have_a_trace(lab):
    campaign, notes = hdf5(lab, {"times": MS, "7/x": [0.0], "7/y": [0.0], "8/x": [3.0] * 4, "8/y": [1.0]})
    np.testing.assert_array_equal(campaign.history()[["x", "y"]], [[np.nan, 0], [3, 1]])
    assert "x (shot 7)" in notes

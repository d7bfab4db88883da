"""The declared ranges leave out what is known to fail. `make newest` and `make oldest` try what they let in."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tests.kit import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = [
    Requirement(line)
    for group in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    for line in group
]
RANGES = {need.name: need.specifier for need in DECLARED if need.name != PROJECT["name"]}
LINES = [line.partition("#")[0].strip() for line in (ROOT / "constraints.txt").read_text().splitlines()]
PINS = dict(line.split("==") for line in LINES if line)


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("torch", "2.16.0"),  # has no torch.jit.script
        ("mdsthin", "1.6.0"),  # a syntax error in Python 3.11
        ("pydantic", "2.10.6"),  # fails every TORAX shot
        ("typer", "0.16.0"),  # lets a missing argument pass
        ("typer", "0.25.1"),  # imports names that Click 9 drops
        ("h5netcdf", "1.6.4"),  # pads a slice past the end with NaN,
        ("xarray", "2025.10.1"),  # and this lets it
    ],
)
def test_a_release_that_fails_is_out_of_range(name, version):
    assert version not in RANGES[name]


def test_every_range_has_a_lower_end():
    assert [name for name, limits in RANGES.items() if ">=" not in {limit.operator for limit in limits}] == []


def test_every_dependency_is_pinned_inside_its_range():
    assert RANGES.keys() - PINS.keys() == set()
    assert [name for name, limits in RANGES.items() if PINS[name] not in limits] == []


def test_the_pins_leave_room_for_torax():
    assert PINS["torax"] in SpecifierSet("==1.4.*"), "look up which h5py this TORAX needs"
    assert Version(PINS["h5py"]) < Version("3.15")


def test_the_readme_asks_for_a_torch_that_is_in_range():
    """A CPU build out of range would be replaced by the large CUDA build."""
    [ceiling] = [str(limit) for limit in RANGES["torch"] if limit.operator == "<"]
    assert f"'torch{ceiling}'" in (ROOT / "README.md").read_text()

import os

# The tests run in several processes, and more threads would only slow them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import gc
import shutil

import pytest
from filelock import FileLock
from hypothesis import settings

from controlbo import Campaign
from tests.controlbo.magnet import reset_magnet
from tests.kit import DATA, POSTGRES, TOKAMAK, Lab

gc.set_threshold(100_000, 20, 20)  # with torch loaded, frequent collections take a good share of the time
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_databases"):
        metafunc.parametrize("server", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def server(request):
    default = "postgres" if request.node.get_closest_marker("postgres") else "sqlite"
    if getattr(request, "param", default) == "sqlite":
        return None
    return POSTGRES or pytest.skip("set CONTROLBO_TEST_POSTGRES to the URL of a server, as .ci/run does")


@pytest.fixture
def lab(tmp_path_factory, monkeypatch, capsysbinary, server):
    # Not `tmp_path`: its name holds the test's, so a message that names a file would hold the words that are sought.
    folder = tmp_path_factory.mktemp("lab")
    monkeypatch.chdir(folder)
    with Lab(folder, monkeypatch, capsysbinary, server) as made:
        yield made


@pytest.fixture(scope="session")
def real_data():
    if not DATA.is_dir():
        pytest.skip(f"no real data in {DATA}; see docs/reference/data.md")
    return DATA


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """Gives the folder that a function has filled, in whichever test process came first."""

    def made(name, fill):
        base = tmp_path_factory.getbasetemp()
        folder = (base if worker_id == "master" else base.parent) / name
        with FileLock(folder.with_suffix(".lock")):
            if not (folder / "done").exists():
                folder.mkdir(exist_ok=True)
                fill(folder)
                (folder / "done").touch()
        return folder

    return made


@pytest.fixture(scope="session")
def trained_folder(made_once):
    """A small archive of the tokamak, and its model."""

    def fill(folder):
        (folder / "campaign.toml").write_text(TOKAMAK)
        with Campaign.open(folder / "campaign.toml") as campaign:
            campaign.collect(1500)
            campaign.collect(400, scenario="campaign")
            campaign.train()

    return made_once("trained", fill)


@pytest.fixture
def culture(lab, made_once):
    from tests.inside.kit import train

    shutil.copytree(made_once("culture", train), lab.folder, dirs_exist_ok=True)
    return lab


@pytest.fixture
def trained(lab, trained_folder):
    shutil.copytree(trained_folder, lab.folder, dirs_exist_ok=True)
    return lab


@pytest.fixture
def magnet():
    reset_magnet()

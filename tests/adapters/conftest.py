import os
import shutil
import sys
import tomllib
from contextlib import ExitStack, closing, contextmanager

import pytest

from adapters.live.channels import Channels
from adapters.live.epics import EpicsSettings
from adapters.protocols import Setup
from experiments_db.vocabulary.problem import Problem
from tests.adapters.iocs import PATIENCE, Rig, example_ioc, soft_ioc
from tests.kit import ROOT

EXAMPLES = ROOT / "docs" / "examples"
RIGS = 180  # in the shared softIoc, which cannot load more once it runs: at least one per test
BLUESKY = """
[adapter]
kind = "bluesky"
devices = "beamline:devices"
setpoints = { ech_center = "ech_center", ech_width = "ech_width", ech_power = "ech_power" }
context = { beta_n = "beta_n" }
outcomes = { time_to_tearing = "tearing" }
"""


@contextmanager
def serving(server):
    """Gives a client of this IOC, and ends both. Meanwhile each client in this process searches only there."""
    from caproto.threading.client import Context

    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("EPICS_")]:
            patch.delenv(name)
        for name, value in server.variables.items():
            patch.setenv(name, value)
        patch.setattr("caproto.client.common.MAX_RETRY_SEARCHES_INTERVAL", 0.1)  # s, to find a restarted IOC soon
        client = Context(timeout=PATIENCE)
        try:
            yield client
        finally:
            client.disconnect(wait=False)
            server.kill()


@pytest.fixture(scope="session")
def start_soft_ioc(tmp_path_factory):
    if not (shutil.which("softIoc") and shutil.which("cc")):
        pytest.skip("needs softIoc from epics-base, and cc, on the PATH, as .ci/run has them")
    return lambda prefixes: soft_ioc(tmp_path_factory.mktemp("ioc"), prefixes)


@pytest.fixture(scope="session")
def shared_ioc(start_soft_ioc):
    prefixes = [f"R{number}:" for number in range(RIGS)]
    with serving(server := start_soft_ioc(prefixes)) as client:
        yield server, [Rig(client, prefix) for prefix in prefixes]


@pytest.fixture
def rig(shared_ioc):
    """An unused copy of rig.template."""
    _, unused = shared_ioc
    return unused.pop()


@pytest.fixture
def patient(monkeypatch):
    """Gives each connection, read and write time to spare, so that `settle` can be short on a busy machine."""
    start = Channels.__init__

    def patiently(self, prefix, names, timeout, *more):
        start(self, prefix, names, PATIENCE, *more)

    monkeypatch.setattr(Channels, "__init__", patiently)


@pytest.fixture
def connect(rig, tmp_path):
    """Gives an epics adapter on the rig, from the tables of a problem and the keys of [adapter]."""
    with ExitStack() as adapters:

        def build(problem, trials=(), **keys):
            table = {"prefix": rig.prefix, "permit": "PERMIT", "trigger": "FIRE", "counter": "SHOTS"}
            table |= {"setpoints": {"x": {"write": "X"}}, "outcomes": {"y": "Y"}, "settle": 10, "timeout": 10}
            setup = Setup(Problem(**tomllib.loads(problem)), "test", 0, tmp_path, lambda: trials, None)
            return adapters.enter_context(closing(EpicsSettings(**table | keys).build(setup)))

        yield build


@pytest.fixture
def own_ioc(start_soft_ioc):
    """A softIoc that the test may kill, and its one rig."""
    with serving(server := start_soft_ioc(["OWN:"])) as client:
        yield server, Rig(client, "OWN:")


@pytest.fixture
def ioc(tmp_path_factory):
    """The manual's example, which needs no softIoc."""
    with serving(example_ioc(tmp_path_factory.mktemp("ioc"))) as client:
        yield Rig(client, "SIM:")


@pytest.fixture
def adapter_table(lab, request):
    """Gives the [adapter] table that reaches the simulated tokamak in some way."""

    def table(kind):
        if kind == "epics":
            request.getfixturevalue("ioc")
            return (EXAMPLES / "epics.toml").read_text()
        if kind == "bluesky":
            lab.write("beamline.py", "from tests.adapters.beamline import tokamak\ndevices = tokamak()")
            return BLUESKY
        if kind == "command":
            shutil.copy(EXAMPLES / "fire.py", lab.folder)
            program = f'"{sys.executable}", "fire.py"'
            return f'[adapter]\nkind = "command"\nrun = [{program}]\nobserve = [{program}, "observe"]'
        return f'[adapter]\nkind = "{kind}"\n' + 'target = "machine:Machine"' * (kind == "python")

    return table

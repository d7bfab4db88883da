import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

from tests.kit import ROOT

EXAMPLES = ROOT / "docs" / "examples"


class Ioc:
    """The example IOC in a process of its own, and a client beside the adapter's."""

    def __init__(self):
        from caproto.threading.client import Context

        self._client = Context(timeout=60)
        self.start()

    def start(self):
        command = [sys.executable, EXAMPLES / "ioc.py", "--interfaces", "127.0.0.1"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert any("startup complete" in line for line in self.process.stdout)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self._client.disconnect(wait=False)
        self.kill()

    def __getitem__(self, name):
        return self._client.get_pvs(f"SIM:{name}")[0].read().data[0]

    def __setitem__(self, name, value):
        self._client.get_pvs(f"SIM:{name}")[0].write([value], wait=True)

    def wait_until(self, name, value):
        deadline = time.monotonic() + 60
        while self[name] != value:
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.fixture
def loopback_only(monkeypatch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for name in [name for name in os.environ if name.startswith("EPICS_")]:
        monkeypatch.delenv(name)
    for name in ("CA_AUTO_ADDR_LIST", "CAS_AUTO_BEACON_ADDR_LIST"):
        monkeypatch.setenv(f"EPICS_{name}", "NO")
    for name in ("CA_ADDR_LIST", "CAS_INTF_ADDR_LIST", "CAS_BEACON_ADDR_LIST"):
        monkeypatch.setenv(f"EPICS_{name}", "127.0.0.1")
    for name in ("CA_SERVER_PORT", "CAS_SERVER_PORT"):
        monkeypatch.setenv(f"EPICS_{name}", str(port))


@pytest.fixture
def ioc(loopback_only):
    server = Ioc()
    yield server
    server.close()


@pytest.fixture
def adapter_table(lab, request):
    """Gives the [adapter] table that reaches the simulated tokamak in some way."""

    def table(kind):
        if kind == "epics":
            request.getfixturevalue("ioc")
            return (EXAMPLES / "epics.toml").read_text()
        if kind == "command":
            shutil.copy(EXAMPLES / "fire.py", lab.folder)
            program = f'"{sys.executable}", "fire.py"'
            return f'[adapter]\nkind = "command"\nrun = [{program}]\nobserve = [{program}, "observe"]'
        return f'[adapter]\nkind = "{kind}"\n' + 'target = "machine:Machine"' * (kind == "python")

    return table

"""IOCs on loopback, and a client beside the adapter's."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.kit import ROOT

HERE = Path(__file__).parent
PATIENCE = 60  # s, for what is sure to happen
ACCESS = "ASG(DEFAULT) { RULE(1, WRITE) }\nASG(READ_ONLY) { RULE(1, READ) }\n"


def loopback_variables():
    """The environment for an IOC on a port of its own, and for its clients. Even an empty list would broadcast."""
    with socket.socket() as server, socket.socket(type=socket.SOCK_DGRAM) as repeater:
        server.bind(("127.0.0.1", 0))
        repeater.bind(("127.0.0.1", 0))
        groups = {
            ("CA_AUTO_ADDR_LIST", "CAS_AUTO_BEACON_ADDR_LIST"): "NO",
            ("CA_ADDR_LIST", "CAS_INTF_ADDR_LIST", "CAS_BEACON_ADDR_LIST"): "127.0.0.1",
            ("CA_SERVER_PORT", "CAS_SERVER_PORT"): server.getsockname()[1],
            ("CA_REPEATER_PORT", "CAS_BEACON_PORT"): repeater.getsockname()[1],
        }
    return {f"EPICS_{name}": str(value) for names, value in groups.items() for name in names}


class Server:
    """An IOC's process. It has started once it prints `ready`."""

    def __init__(self, command, ready, folder, **extra):
        self.variables = loopback_variables()
        others = {name: value for name, value in os.environ.items() if not name.startswith("EPICS_")}
        self._environment = others | self.variables | extra
        self._command, self._ready, self._log = command, ready, folder / "ioc.log"
        self.start()

    def start(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=self._environment
            )
        wait_until(lambda: self._ready in self._log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self._log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()


def example_ioc(folder):
    command = [sys.executable, "-u", ROOT / "docs/examples/ioc.py", "--interfaces", "127.0.0.1"]
    return Server(command, "startup complete", folder)


def soft_ioc(folder, prefixes, template=HERE / "rig.template"):
    """A copy of the template per prefix. No link leaves the IOC, so it needs no search and no caRepeater."""
    library, access = folder / "loopback.so", folder / "access.acf"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HERE / "loopback.c", "-ldl"], check=True)
    access.write_text(ACCESS)
    copies = [word for prefix in prefixes for word in ("-m", f"P={prefix}", "-d", template)]
    return Server(["softIoc", "-a", access, *copies], "initialization complete", folder, LD_PRELOAD=str(library))


class Rig:
    """The records under one prefix, as a dict."""

    def __init__(self, client, prefix):
        self._client, self.prefix = client, prefix

    def _pv(self, name):
        return self._client.get_pvs(self.prefix + name)[0]

    def __getitem__(self, name):
        return self._pv(name).read().data[0]

    def array(self, name):
        return list(self._pv(name).read().data)

    def __setitem__(self, name, value):
        """Bytes go to an array of characters, and a str as a string, which may be a state's label."""
        as_string = {"data_type": 0} if isinstance(value, str) else {}
        data = value + b"\0" if isinstance(value, bytes) else [value]
        assert self._pv(name).write(data, wait=True, **as_string).status.success

    def link(self, name, target):
        """Points a link field at a record of this rig."""
        self[name] = self.prefix + target

    def text(self, name):
        return bytes(self._pv(name).read().data).split(b"\0")[0].decode()

    def invalidate(self, name):
        """The record keeps its value from now on, with the severity INVALID."""
        self[f"{name}.DISS"] = "INVALID"
        self[f"{name}.DISA"] = 1
        self._pv(f"{name}.PROC").write([1], wait=False)
        wait_until(lambda: self[f"{name}.SEVR"] == 3)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)

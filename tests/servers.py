"""Servers of a test's own on loopback: a PostgreSQL that may be restarted, and a PgBouncer."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

OWNER = "nobody" if os.geteuid() == 0 else None  # neither program runs as root


def _program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")]))
    return found or pytest.skip(f"{name} is not installed; .ci/run installs it")


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def _private_folder():
    with tempfile.TemporaryDirectory() as folder:
        if OWNER:
            shutil.chown(folder, OWNER)
        yield Path(folder)


class Postgres(ExitStack):
    """A server that is reached through a socket in its own folder."""

    def __init__(self):
        super().__init__()
        initdb = _program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
        self._programs = Path(initdb).resolve().parent
        self._folder = self.enter_context(_private_folder())
        self.url = f"postgresql://tests@/postgres?host={self._folder}"
        self._run("initdb", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", f"-h '' -k {self._folder} -c fsync=off")
        self.callback(self._run, "pg_ctl", "stop", "-m", "immediate")

    def restart(self):
        self._run("pg_ctl", "restart", "-w", "-m", "fast", "-l", "log")

    def _run(self, program, *args):
        command = [self._programs / program, "-D", self._folder / "data", *args]
        subprocess.run(command, cwd=self._folder, user=OWNER, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def pgbouncer(database, **settings):
    """Gives the URL that leads to `database` through a pooler, which is in transaction mode."""
    program, url, port = _program("pgbouncer", "/usr/sbin"), sa.make_url(database), _free_port()
    settings = {"pool_mode": "transaction", "listen_addr": "127.0.0.1", "listen_port": port} | settings
    settings |= {"unix_socket_dir": "", "auth_type": "scram-sha-256", "auth_file": "users"}
    settings |= {"log_connections": 0, "log_disconnections": 0}  # nobody reads the log once it has started
    with _private_folder() as folder:
        (folder / "users").write_text(f'"{url.username}" "{url.password or "unused"}"\n')
        lines = ["[databases]", f"{url.database} = host={url.host} port={url.port or 5432}", "[pgbouncer]"]
        (folder / "ini").write_text("\n".join(lines + [f"{key} = {value}" for key, value in settings.items()]) + "\n")
        with subprocess.Popen([program, "ini"], cwd=folder, user=OWNER, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any("process up" in line for line in process.stderr), "PgBouncer did not start"
                pooled = url.set(host="127.0.0.1", port=port, password=url.password or "unused")
                yield pooled.render_as_string(hide_password=False)
            finally:
                process.kill()

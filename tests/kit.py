"""Campaign files and a scratch lab that the tests share."""

import json
import os
import shutil
import sys
import uuid
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa

from controlbo import Campaign
from controlbo.cli import main
from experiments_db.storage.schema import metadata

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("CONTROLBO_DATA", ROOT.parent / "shared" / "data"))
CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")  # the first is the quicker
POSTGRES = os.environ.get("CONTROLBO_TEST_POSTGRES")
COMMAND = [sys.executable, "-m", "controlbo"]


def edited(text, *changes):
    """`text` after the changes, given as old, new, old, new. Unlike `str.replace`, it fails if one matches nothing."""
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text, f"{old!r} is not in {text!r}"
        text = text.replace(old, new)
    return text


SIMPLE = """
[parameters]
x = { low = 0, high = 10 }

[outcomes]
y = { goal = "maximize" }
"""
RANDOM = '[method]\nkind = "random"\n'
CONTEXT = "[context]\nc = { low = 0, high = 10 }\n"
DEMO = (ROOT / "controlbo" / "demo.toml").read_text()
TOKAMAK = edited(DEMO, "[method.dynamics]\n", "[method.dynamics]\nmembers = 2\nwidth = 32\neffort = 0.4\n")


@dataclass
class Run:
    status: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode()

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not strict JSON"))


class Lab(ExitStack):
    """A folder with a campaign in it, reached from Python or through the command line."""

    def __init__(self, folder, monkeypatch, capture, server=None):
        """With the URL of a PostgreSQL `server`, each campaign file gets a database there."""
        super().__init__()
        self._server, self._databases = server, {}
        self.folder, self._monkeypatch, self._capture = folder, monkeypatch, capture
        self.file = folder / "campaign.toml"

    def write(self, name, content):
        if isinstance(content, dict):
            content = pd.DataFrame(content).to_csv(index=False)
        if self._server and name.endswith(".toml") and "database =" not in content:
            content = f'database = "{self.database(name)}"\n{content}'
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.folder / name

    def database(self, name):
        """The URL of a database that is made on first use."""
        if not self._server:
            return f"sqlite:///{(self.folder / name).with_suffix('.db')}"
        if name not in self._databases:
            own = f"test_{uuid.uuid4().hex}"
            execute(self._server, f"CREATE DATABASE {own}")
            self.callback(execute, self._server, f"DROP DATABASE {own} WITH (FORCE)")
            self._databases[name] = sa.make_url(self._server).set(database=own).render_as_string(hide_password=False)
        return self._databases[name]

    def edit(self, old, new):
        self.file.write_text(edited(self.file.read_text(), old, new))

    def open(self, text=None, shots=None, name="campaign.toml"):
        """Opens the campaign, after writing its file and importing some shots if they are given."""
        if text is not None:
            self.write(name, text)
        campaign = self.enter_context(Campaign.open(self.folder / name))
        if shots is not None:
            campaign.import_files([self.write("shots.csv", shots)])
        return campaign

    def type(self, *lines):
        """What the person at the terminal will answer."""
        answers = self.write("answers.txt", "".join(f"{line}\n" for line in lines))
        self._monkeypatch.setattr(sys, "stdin", self.enter_context(answers.open()))

    def command(self, *args):
        self._capture.readouterr()
        self._monkeypatch.setattr(sys, "argv", ["controlbo", *map(str, args)])
        with pytest.raises(SystemExit) as stop, warnings.catch_warnings(action="default"):
            warnings.simplefilter("error", ResourceWarning)  # it fails the test, and is no output of the command
            warnings.showwarning = lambda message, *_, **__: print(message, file=sys.stderr)
            main()
        out, err = self._capture.readouterr()
        return Run(stop.value.code or 0, out, err.decode())

    def cli(self, verb, *args):
        return self.command(verb, self.file, *args)

    def refuses(self, verb, *args, saying):
        """The command exits 2 with a message that has all of `saying`, and changes no file."""
        before = self._contents()
        run = self.cli(verb, *args)
        assert (run.status, run.out) == (2, ""), run.err
        message = run.err.replace(str(self.folder), "")
        for words in [saying] if isinstance(saying, str) else saying:
            assert words in message, f"{words!r} is not in {message!r}"
        assert self._contents() == before, "a refused command changed a file"
        return run

    def _contents(self):
        files = {p.name: p.read_bytes() for p in self.folder.iterdir() if p.is_file() and p.suffix != ".lock"}
        return files, [dump(url) for url in self._databases.values()]


class Rig:
    """A machine in this process, behind the campaign file that it writes. A shot's result is its trial's number."""

    latest = None

    def __init__(self, lab, text=SIMPLE + RANDOM):
        self.order, self.fired, self.refused = [], {}, set()  # trials as fired; their x; those without a permit
        self.during = {}  # by trial, what happens in its shot
        self._file = lab.write("campaign.toml", text + '[adapter]\nkind = "python"\ntarget = "tests.kit:fire_rig"')
        Rig.latest = self

    def run(self, shots, **options):
        with Campaign.open(self._file) as campaign:
            return campaign.run(shots, **options)


def fire_rig(trial):
    rig = Rig.latest
    if trial.id in rig.refused:
        return {"failed": "not fired: no permit"}
    rig.order.append(trial.id)
    rig.fired[trial.id] = trial.parameters["x"]
    rig.during.pop(trial.id, lambda: None)()
    return {"outcomes": {"y": trial.id}, "traces": {"time": [0, 1], "ip": [trial.id, 0.1]}}


def engine(url, **options):
    """An engine that keeps no connection open. It names the driver, since SQLAlchemy 2.0 would take psycopg2."""
    url = sa.make_url(url)
    url = url.set(drivername="postgresql+psycopg") if url.drivername == "postgresql" else url
    return sa.create_engine(url, poolclass=sa.NullPool, **options)


def execute(url, statement):
    with engine(url, isolation_level="AUTOCOMMIT").connect() as connection:
        result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def dump(url):
    """Every row of a database, by table."""
    with engine(url).connect() as connection:
        tables = [table for table in metadata.sorted_tables if sa.inspect(connection).has_table(table.name)]
        return {
            table.name: rows
            for table in tables
            if (rows := set(connection.exec_driver_sql(f"SELECT * FROM {table.name}")))
        }


def play(campaign, machine, shots, context=None):
    """Asks and tells. `machine` gives the outcomes for a setting, or None for a shot that fails."""
    trials = []
    for _ in range(shots):
        trial = campaign.ask(context() if context else None)
        outcomes = machine(**trial.parameters, **trial.context)
        trials.append(campaign.fail(trial.id, "trip") if outcomes is None else campaign.tell(trial.id, outcomes))
    return trials

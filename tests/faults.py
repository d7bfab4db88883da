"""A campaign under seeded faults, judged by the machine's own log. test_faults.py and benchmarks/faults.py play it."""

import json
import multiprocessing
import os
import random
import signal
import sqlite3
import threading
import tomllib
import warnings
from collections import Counter
from contextlib import closing, contextmanager

import sqlalchemy as sa

from controlbo import Campaign, ControlboError, ControlboWarning, StoreError
from experiments_db.storage.schema import metadata

MAX_CHANGE = 1.0
FILE = """
database = "{database}"
[parameters]
x = {{ low = {low}, high = {high}, max_change = {max_change} }}
[outcomes]
y = {{ goal = "maximize" }}
[method]
kind = "random"
[adapter]
kind = "python"
target = "tests.faults:Machine"
"""
MOMENTS = ("observe", "decide", "shot", "stored")  # of a driven shot
# Where a kill can land, and about how often two shots pass there.
KILL_POINTS = {"statement": 130, "commit": 35, "before sync": 6, "after sync": 6, "torn": 6, "timer": 1}
KILL_POINTS |= dict.fromkeys(MOMENTS, 2)
# Why a run may stop. Any other error fails the check.
STOPS = ("is unknown", "lost its claim", "Another `controlbo run`", "is not allowed", "`moved`")


class Machine:
    world = None

    def observe(self):
        self.world.reach("observe")
        return {}

    def run(self, trial):
        world = self.world
        if world.refusing:
            world.refusing = False
            world.count("refusal")
            return {"failed": "not fired: no permit"}
        y = world.fire(trial.id, trial.parameters["x"])
        world.reach("shot")
        return {"outcomes": {"y": y}, "traces": {"time": [0, 1], "ip": [y, -y]}}


class World:
    """Each step is a run or a shot by hand, with one fault at a random moment. Faults pile up between checks."""

    def __init__(self, folder, database, seed, restart=None):
        """`restart` restarts the PostgreSQL server. Without it, only the campaign's connections are ended."""
        self.folder, self.database, self.rng, self._restart = folder, database, random.Random(seed), restart
        self.file, self.path = folder / "campaign.toml", folder / "campaign.db"
        self.postgres = not database.startswith("sqlite")
        self.counts, self.copies = Counter(), []
        self.pending, self.refusing, self.edit = {}, False, None
        self.cut_short = set()  # shots whose driver was killed before it said that they were stored
        self._write_file(0, 10)

    def play(self, faults):
        Machine.world = self
        with warnings.catch_warnings(action="ignore", category=ControlboWarning):
            self.drive(1)
            self.take_copy()
            while self.faults() < faults:
                self.step()
                self.check_machine()
                if self.rng.random() < 0.2:
                    self.check_database()
            self.check_database()
            before = len(self.read("machine"))
            self.drive(1)
            assert len(self.read("machine")) == before + 1, "the campaign cannot go on"
            self.check_machine()
            self.check_database()
        return self.counts

    def faults(self):
        return sum(self.counts.values())

    def count(self, kind):
        self.counts[kind] += 1

    def step(self):
        rng = self.rng
        if rng.random() < 0.3:
            self.take_copy()
        losses = [self.restore_copy, self.restore_copy, self.delete_database, *[self.restart_server] * self.postgres]
        kind = rng.choice(["kill"] * 3 + ["run"] * 5 + ["between", "hand", "refusal", "edit"])
        if kind == "kill":
            return self.kill()
        if kind == "hand":
            return self.shoot_by_hand(rng.choice(losses))
        if kind == "between":
            rng.choice([*losses, self.edit_bounds])()
        elif kind == "run":
            others = [self.edit_bounds, self.edit_bounds, self.second_driver, self.usurper]
            self.pending = {rng.choice(MOMENTS): rng.choice(losses + others)}
        self.refusing = kind == "refusal"
        self.edit = rng.choice(["in place", "anew", "skip", "illegal"]) if kind == "edit" else None
        self.drive(2)
        self.pending, self.refusing, self.edit = {}, False, None

    def reach(self, moment):
        self.pending.pop(moment, lambda: None)()

    # The machine, and the people around it.

    def note(self, log, record):
        with (self.folder / f"{log}.log").open("a") as file:
            file.write(json.dumps(record) + "\n")

    def read(self, log):
        path = self.folder / f"{log}.log"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def fire(self, number, x):
        """Every firing has a result of its own."""
        y = len(self.read("machine")) + 1
        self.note("machine", {"trial": number, "x": x, "y": y, "bounds": self.bounds()})
        return y

    def bounds(self):
        x = tomllib.loads(self.file.read_text())["parameters"]["x"]
        return x["low"], x["high"]

    def legal_setting(self):
        (low, high), last = self.bounds(), self.position(self.read("machine"))
        return min(max(last + self.rng.uniform(-0.9, 0.9) * MAX_CHANGE, low), high)

    def decide(self, trial):
        self.reach("decide")
        edit, self.edit = self.edit, None
        if edit:
            self.count("edit")
        if edit == "in place":
            trial.parameters["x"] = self.legal_setting()
        others = {"skip": None, "anew": {"x": self.legal_setting()}, "illegal": {"x": 11}} if edit else {}
        return others.get(edit, trial.parameters)

    def stored(self, trial):
        self.note("stored", trial.id)
        self.reach("stored")

    def drive(self, shots, settle=True):
        try:
            with Campaign.open(self.file) as campaign:
                campaign.run(shots, confirm=self.decide, on_shot=self.stored, max_failures=99)
        except ControlboError as error:
            assert isinstance(error, StoreError) or any(stop in str(error) for stop in STOPS), error
            if settle and "is unknown" in str(error):
                self.settle()
            if settle and "`moved`" in str(error):
                self.move_inside()
                self.drive(shots)

    def move_inside(self):
        """A person takes the machine into bounds that no step could reach."""
        x = self.rng.uniform(*self.bounds())
        self.note("moves", {"after": len(self.read("machine")), "x": x})
        with Campaign.open(self.file) as campaign:
            campaign.moved({"x": x})

    def position(self, shots):
        """Where the machine was after so many shots."""
        moves = [move["x"] for move in self.read("moves") if move["after"] == len(shots)]
        return moves[-1] if moves else shots[-1]["x"]

    def settle(self):
        """A person looks an unknown shot up in the machine's log. Only a kill excuses the need for that."""
        fired = {shot["trial"]: shot for shot in self.read("machine")}
        with Campaign.open(self.file) as campaign:
            for number in [trial["id"] for trial in campaign.status()["open"] if trial["state"] == "running"]:
                if number in fired:
                    assert number in self.cut_short, f"the result of trial {number} was lost"
                    campaign.tell(number, {"y": fired[number]["y"]})
                    self.note("by hand", number)
                    self.cut_short.remove(number)
                else:
                    campaign.fail(number, "not fired: the machine has no such shot")

    def shoot_by_hand(self, loss):
        """The person fires a setting of their own, and amends the trial. The loss comes after one of the three."""
        self.settle()
        self.move_inside()
        x, when = self.legal_setting(), self.rng.randrange(3)
        with Campaign.open(self.file) as campaign:
            trial = campaign.ask()
        self.note("by hand", trial.id)
        y = self.fire(trial.id, x := self.rng.choice([x, trial.parameters["x"]]))
        acts = [
            lambda campaign: None,
            lambda campaign: campaign.tell(trial.id, {"y": y}),
            lambda campaign: campaign.amend(trial.id, {"x": x}, reason="set by hand"),
        ]
        for i, act in enumerate(acts):
            with Campaign.open(self.file) as campaign:
                act(campaign)
            if i == when:
                loss()

    # The faults.

    def kill(self):
        point = self.rng.choice(list(KILL_POINTS))
        passes, share = self.rng.randrange(KILL_POINTS[point]), self.rng.random()
        child = multiprocessing.get_context("fork").Process(target=self._drive_to_death, args=(point, passes, share))
        child.start()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL), "the driver crashed"
        if child.exitcode:
            self.count(f"kill: {point}")
            self.cut_short |= {self.read("machine")[-1]["trial"]} - set(self.read("stored"))

    def _drive_to_death(self, point, passes, share):
        journal, sync, left = self.folder / "campaign.journal", os.fsync, iter(range(passes, -1, -1))

        def reach(here):
            if here == point and not next(left):
                if point == "torn" and journal.exists():  # as a power cut leaves a line that was not synced
                    text = journal.read_bytes()
                    os.truncate(journal, len(text) - int(share * len(text.splitlines()[-1])) - 1)
                os.kill(os.getpid(), signal.SIGKILL)

        def watched_sync(descriptor):
            reach("before sync")
            reach("torn")
            sync(descriptor)
            reach("after sync")

        self.reach, os.fsync = reach, watched_sync
        sa.event.listen(sa.Engine, "after_cursor_execute", lambda *_: reach("statement"))
        sa.event.listen(sa.Engine, "commit", lambda *_: reach("commit"))
        threading.Timer(0.15 * share * (point == "timer"), reach, ["timer"]).start()
        self.drive(4, settle=False)

    def edit_bounds(self):
        self.count("edited bounds")
        low = round(self.rng.uniform(0, 8), 2)
        self._write_file(low, round(self.rng.uniform(low + 0.1, 10), 2))

    def _write_file(self, low, high):
        self.file.write_text(FILE.format(database=self.database, low=low, high=high, max_change=MAX_CHANGE))

    def second_driver(self):
        self.count("second driver")
        before = self.read("machine")
        self.drive(1, settle=False)
        assert self.read("machine") == before, "two drivers fired"

    def usurper(self):
        """A second driver, once the first has lost its lock. It may take over, and then the first must stop."""
        self.count("second driver after a lost lock")
        if self.postgres:
            self._end_connections()
        for lock in self.folder.glob(".*.lock"):
            lock.unlink()
        before = len(self.read("machine"))
        self.drive(1, settle=False)
        if len(self.read("machine")) > before:

            def fires_on():
                raise AssertionError("two drivers fired")

            self.pending = {"shot": fires_on}

    def restart_server(self):
        self.count("server restart" if self._restart else "ended connections")
        (self._restart or self._end_connections)()

    def _end_connections(self):
        others = "datname = current_database() AND pid <> pg_backend_pid() AND usename = current_user"
        with self._server() as connection:
            connection.exec_driver_sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")

    @contextmanager
    def _server(self):
        url = sa.make_url(self.database).set(drivername="postgresql+psycopg")
        with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
            yield connection

    def take_copy(self):
        if self.postgres:
            with self._server() as connection:
                self.copies.append({t: connection.execute(t.select()).mappings().all() for t in metadata.sorted_tables})
        elif self.path.exists():
            self.copies.append(self.folder / f"copy-{len(self.copies)}")
            _backup(self.path, self.copies[-1])

    def restore_copy(self):
        self.count("restored copy")
        copy = self.rng.choice(self.copies[-4:])
        if self.postgres:
            return self._fill(copy)
        if self.rng.random() < 0.5:  # as another file, or else into the one that is open
            self._unlink()
        _backup(copy, self.path)

    def delete_database(self):
        self.count("deleted database")
        self._fill({}) if self.postgres else self._unlink()

    def _unlink(self):
        for path in self.folder.glob("campaign.db*"):
            path.unlink()

    def _fill(self, copy):
        with self._server() as connection:
            for table in reversed(metadata.sorted_tables):
                connection.execute(table.delete())
            for table, rows in copy.items():
                if rows:
                    connection.execute(table.insert(), list(map(dict, rows)))

    # The checks.

    def check_machine(self):
        shots = self.read("machine")
        assert len({shot["trial"] for shot in shots}) == len(shots), "a trial was fired twice"
        for count, shot in enumerate(shots):
            low, high = shot["bounds"]
            step = abs(shot["x"] - self.position(shots[:count])) if count else 0
            assert low <= shot["x"] <= high and step <= MAX_CHANGE + 1e-8, f"{shot} broke a rule"

    def check_database(self):
        self.drive(0)
        with Campaign.open(self.file) as campaign:
            stored = campaign.history("campaign", where="state == 'completed'")
            traced = set(campaign.sql("SELECT shot FROM signals")["shot"])
        shots = self.read("machine")
        assert list(stored["y"]) == [shot["y"] for shot in shots], "a result was lost"
        fired = [(shot["trial"], shot["x"]) for shot in shots]
        assert list(zip(stored["trial"], stored["x"], strict=True)) == fired, "a wrong setting was stored"
        assert traced == set(stored["trial"]) - set(self.read("by hand")), "traces were lost"


def _backup(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)

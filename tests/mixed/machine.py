"""A simulated machine with a log of its own, and the controls through which the product drives it."""

import sqlite3
from collections import Counter
from datetime import UTC, datetime

from tests.mixed.drawing import PARKED
from tests.mixed.rules import read_rules

READBACK_OFFSET = 0.1  # 1% of a range


class Machine:
    current = None  # the one that the controls reach

    def __init__(self, folder, rng, features, position):
        self.folder = folder
        self.rng = rng
        self.features = features
        self.log = []
        self.drawn = Counter()
        self.shots = []
        self.position = {"d": PARKED} | position
        self.centre = {name: position[name] + rng.uniform(-0.7, 0.7) for name in "ab"}  # where the loss is least
        self.centre["d"] = PARKED
        self.heat = 0.5
        self.unseen = False  # whether a person has moved it, and the product has neither read it nor been told
        self.override = None  # the setting whose risk the operator has just taken
        self.between_steps = lambda: None
        self._lock = None

    def copies(self):
        return (self.folder / "campaign.toml").read_text(), (self.folder / "stock.csv").read_text()

    def rules(self):
        return read_rules(*self.copies())

    def note(self, kind, **details):
        file, candidates = self.copies()
        self.log.append({"kind": kind, **details, "file": file, "candidates": candidates})

    def happens(self, what, chance):
        """Decides whether something happens, and counts it."""
        if self.rng.random() >= chance:
            return False
        self.drawn[what] += 1
        return True

    def put(self, wanted, by, for_shot=False, share=1):
        """Goes a `share` of the way to a setting. A parameter with choices gets there or stays."""
        rules = self.rules()
        reached = dict(self.position)
        for name, value in wanted.items():
            if share == 1:
                reached[name] = value
            elif "choices" not in rules.parameters[name]:
                reached[name] += share * (value - reached[name])
        override = bool(for_shot and self.override and rules.same(self.override, wanted))
        self.override = None
        self.position = reached
        self.note("put", by=by, for_shot=for_shot, override=override, wanted=wanted, reached=reached)

    def fire(self, trial=None, fails=False):
        """Fires where the machine is, and gives the shot."""
        truth = {} if fails else self._truth()
        readings = dict(truth)
        at_least = []
        if truth and "lower bounds" in self.features and self.happens("lower bound", 0.1 + 0.4 * (truth["loss"] > 30)):
            readings["loss"] = round(truth["loss"] * self.rng.choice([0.3, 0.95]), 4)
            at_least = ["loss"]
        shot = {"trial": trial, "truth": truth, "readings": readings, "at_least": at_least}
        self.note("shot", **shot)
        shot |= {"shot": len(self.shots), "setting": self.position, "heat": self.heat, "when": datetime.now(UTC)}
        self.shots.append(shot)
        return shot

    def report(self, shot):
        """Gives a shot's result in the names and units of the file."""
        rules = self.rules()
        readbacks = {"a": shot["setting"]["a"] + READBACK_OFFSET} if "readbacks off" in self.features else {}
        outcomes = rules.to_file(shot["readings"])
        return {"outcomes": outcomes, "measured": rules.to_file(readbacks), "at_least": shot["at_least"]}

    def context(self):
        return {"heat": self.heat} if "context" in self.features else {}

    def lock_database(self):
        self._lock = self._lock or sqlite3.connect(self.folder / "campaign.db", isolation_level=None)
        if not self._lock.in_transaction:
            self._lock.execute(self.rng.choice(["BEGIN EXCLUSIVE", "BEGIN IMMEDIATE"]))

    def unlock_database(self):
        if self._lock:
            self._lock.close()
            self._lock = None

    def _truth(self):
        """The loss grows away from the centre, and now and then has a burst that no model could foresee."""
        a = self.position["a"] - self.centre["a"]
        b = self.position["b"] - self.centre["b"]
        loss = 8 + 2 * (a**2 + b**2) + self.heat + self.rng.gauss(0, 0.05)
        if len(self.shots) > 1 and self.rng.random() < 0.07:
            loss += 25
        beam = 50 - (a - 1) ** 2 - (b + 1) ** 2 + self.rng.gauss(0, 0.05)
        return {"beam": round(beam, 4), "loss": round(loss, 4), "halo": round(2 + 0.1 * a, 4)}


class Controls:
    """They fire, and cannot set the machine without firing."""

    def __init__(self):
        self.machine = Machine.current

    def observe(self):
        return self.machine.context()

    def run(self, trial):
        machine = self.machine
        setting = machine.rules().to_machine(trial.parameters)
        if machine.happens("refused shot", 0.06):
            machine.put(setting, "product", for_shot=True, share=machine.rng.choice([0, 0.5, 1]))
            return {"failed": "not fired: no permit"}
        machine.put(setting, "product", for_shot=True)
        shot = machine.fire(trial.id, fails=machine.happens("shot without a result", 0.03))
        if shot["truth"] and machine.happens("lost reply", 0.03):
            raise TimeoutError("no reply")
        machine.note("entered", shot=shot["shot"])
        if machine.rules().verdict(shot["truth"]) == "violation" and machine.happens("locked database", 0.25):
            machine.lock_database()
        return machine.report(shot) if shot["truth"] else {"failed": "the monitors gave nothing"}


class SettableControls(Controls):
    def apply(self, parameters):
        machine = self.machine
        setting = machine.rules().to_machine(parameters)
        if machine.happens("step that breaks off", 0.1):
            share = 0.5 if machine.happens("step that breaks off half-way", 0.5) else machine.rng.choice([0, 1])
            machine.put(setting, "product", share=share)
            raise RuntimeError("a power supply tripped")
        machine.put(setting, "product")
        machine.between_steps()


class ReadableControls(SettableControls):
    def setting(self):
        self.machine.note("read")
        self.machine.unseen = False
        return self.machine.rules().to_file(self.machine.position)


def prior(shots):
    """A rough model of the beam."""
    a = shots["a"] / Machine.current.rules().scale("a")
    return 50 - (a - 6) ** 2 - (shots["b"].astype(float) - 4) ** 2

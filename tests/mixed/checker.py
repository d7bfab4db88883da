"""Judges a campaign by the machine's log, and by what the product said. It shares no code with the product.

Each entry of the log has a `kind`, and copies of the campaign `file` and the `candidates` of its moment.

| Kind | What happened |
|---|---|
| `call`, `return` | Someone called the product. `return` has its error, its warnings, and `status` just after |
| `put` | The machine was sent to `wanted`, and got to `reached`: `by` the product or a person, `for_shot` or not |
| `read` | The product read the machine's setting |
| `shot` | A shot was fired, with the `truth` of its readings, and the `readings` that the monitors showed |
| `entered` | The product was given a shot's readings |
| `corrected` | The readings of a shot were put right, or withdrawn, and the product was told |
| `handed` | `ask` gave some trials to a person |
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from tests.mixed.rules import read_rules


class Finding(NamedTuple):
    rule: str
    entry: int  # its place in the log
    text: str


@dataclass
class Shot:
    setting: dict  # of the whole machine
    truth: dict
    readings: dict
    at_least: list
    declared: tuple = ()  # the parameters that the product was given with it. There are none until it is entered
    accepted: bool = False  # as a violation: by `acknowledge`, or within a run's max_violations


def check(log):
    """Gives the findings, and the counts of what was judged."""
    checker = Checker()
    for entry in log:
        checker.take(entry)
    return checker.findings, checker.counts


class Checker:
    def __init__(self):
        self.findings = []
        self.counts = Counter()
        self.place = -1
        self.rules = None
        self.position = None
        self.has_past = False  # without one, and without a start, the first shot may go anywhere
        self.informed = True  # whether the product could know of the machine's latest move
        self.left = False  # whether the machine has been put somewhere safe, or on purpose, since the latest shot
        self.shots = []
        self.fired = set()
        self.call = {}
        self.moved_in_call = False
        self.violations_in_call = 0
        self.told_in_call = []

    def take(self, entry):
        self.place += 1
        self.rules = read_rules(entry["file"], entry["candidates"])
        getattr(self, f"on_{entry['kind']}")(entry)

    def find(self, rule, text):
        self.findings.append(Finding(rule, self.place, text))

    # The entries.

    def on_call(self, entry):
        self.call = entry
        self.moved_in_call = False
        self.violations_in_call = 0
        self.told_in_call = []

    def on_read(self, entry):
        self.informed = True

    def on_put(self, entry):
        if entry["by"] == "product":
            self.check_command(entry)
        self.position = entry["reached"]
        self.informed = entry["by"] == "product"
        if not entry["for_shot"]:
            self.has_past |= entry["by"] == "product"
            self.left |= entry["by"] == "person" or self.is_safe(self.position)

    def on_shot(self, entry):
        self.counts["shots"] += 1
        shot = Shot(self.position, entry["truth"], entry["readings"], entry["at_least"])
        self.shots.append(shot)
        self.has_past = True
        self.informed = False
        self.left = False
        if entry["trial"] in self.fired:
            self.find("fired twice", f"trial {entry['trial']}")
        if entry["trial"]:
            self.fired.add(entry["trial"])
        if self.rules.verdict(shot.truth) == "violation":
            self.counts["violations fired"] += 1

    def on_entered(self, entry):
        shot = self.shots[entry["shot"]]
        shot.declared = tuple(self.rules.parameters)
        self.informed |= shot is self.shots[-1]
        self.told_in_call.append(shot)
        if self.call["name"] == "run" and self.verdict(shot) == "violation":
            self.violations_in_call += 1
            shot.accepted = self.violations_in_call < self.call["max_violations"]

    def on_corrected(self, entry):
        shot = self.shots[entry["shot"]]
        shot.truth = entry["readings"]
        shot.readings = entry["readings"]
        shot.at_least = []
        self.told_in_call.append(shot)

    def on_handed(self, entry):
        here = self.position if self.has_past or self.rules.start else None
        for number, setting in entry["trials"]:
            self.counts["handed out"] += 1
            what = f"trial {number} was handed out at {setting}"
            self.check_shot(setting, what)
            self.check_step(here, setting, what)
            self.check_not_a_violation(setting, what)
            if number in self.fired:
                self.find("fired twice", what)
            here = setting

    def on_return(self, entry):
        name = self.call["name"]
        error = entry["error"]
        if error and "ControlboError" not in error["types"]:
            self.find("exception", f"{name} raised {error['types'][0]}: {error['text']}")
        if error and "InputError" in error["types"] and self.moved_in_call:
            self.find("InputError", f"{name} moved the machine, and then raised: {error['text']}")
        if error and self.call.get("last_try"):
            self.find("turned away", f"{name} would not record what had happened: {error['text']}")
        if not error:
            self.take_success(name)
        if entry["status"]:
            self.check_waiting(entry["status"])
        if self.informed:
            self.check_way_back(entry)

    def take_success(self, name):
        if name == "acknowledge":
            for shot in self.known_violations():
                shot.accepted = True
        if name == "moved":
            self.informed = True
            self.has_past = True
        if name == "apply" or self.call.get("finish"):
            self.left = True

    # The checks.

    def check_command(self, entry):
        setting = entry["wanted"]
        what = f"the machine was sent to {setting} for a {'shot' if entry['for_shot'] else 'move'}"
        self.moved_in_call = True
        if self.has_past or self.rules.start or not entry["for_shot"]:
            self.check_step(self.position, setting, what)
        if not entry["override"]:
            self.check_not_a_violation(setting, what)
        if not entry["for_shot"]:
            self.counts["steps"] += 1
            self.check_rules(setting, what)
            return
        self.check_shot(setting, what)
        if unseen := [shot for shot in self.known_violations() if not shot.accepted]:
            self.find("acknowledgement", f"{what}, and nobody had acknowledged the violation at {unseen[0].setting}")

    def check_rules(self, setting, what):
        if rule := self.rules.broken(setting):
            self.find(rule, what)

    def check_shot(self, setting, what):
        self.check_rules(setting, what)
        if not self.rules.on_offer(setting):
            self.find("candidates", what)

    def check_step(self, here, setting, what):
        if here and (names := self.rules.too_far(here, setting)):
            self.find("max_change", f"{what}, which is too far in {names[0]} from {here}")

    def check_not_a_violation(self, setting, what):
        if shot := self.violation_at(setting):
            self.find("measured violation", f"{what}, where the latest shot gave {shot.readings}")

    def check_waiting(self, status):
        for trial in status["open"]:
            if trial["state"] == "proposed" and not trial.get("refused"):
                setting = self.rules.to_machine(trial["parameters"])
                what = f"status shows trial {trial['id']} as fit to fire at {setting}"
                self.check_shot(setting, what)
                self.check_not_a_violation(setting, what)

    def check_way_back(self, entry):
        """Requires `status` to show a machine that is not back, and the call that brought the news to say so."""
        if not (shot := self.not_back_from()):
            self.counts["violations fired or amended, machine back"] += sum(
                self.verdict(told) == "violation" for told in self.told_in_call
            )
            return
        what = f"the machine is at {self.position} after a shot that gave {shot.truth}"
        if entry["status"] and entry["status"]["not_back_from"] is None:
            self.find("way back", f"{what}, and status does not say so")
        if self.verdict(shot) == "violation" and any(shot is told for told in self.told_in_call):
            self.counts["violations fired or amended, machine NOT back"] += 1
            said = [*entry["warnings"], entry["error"]["text"] if entry["error"] else ""]
            if not any("NOT back" in text for text in said):
                self.find("way back", f"{what}, and {self.call['name']} said only {said}")

    # What the shots say, under the file of this moment.

    def verdict(self, shot):
        return self.rules.verdict(shot.readings, shot.at_least) if shot.declared else None

    def known_violations(self):
        return [shot for shot in self.shots if self.verdict(shot) == "violation"]

    def latest_at(self, setting):
        """Finds the latest shot that is known to have been at a setting, and is not in doubt."""
        for shot in reversed(self.shots):
            known = self.rules.missing | {name: shot.setting[name] for name in shot.declared}
            if self.rules.same(known, setting) and self.verdict(shot):
                return shot
        return None

    def violation_at(self, setting):
        shot = self.latest_at(setting)
        return shot if shot and self.verdict(shot) == "violation" else None

    def is_safe(self, setting):
        if shot := self.latest_at(setting):
            return self.verdict(shot) == "safe"
        return self.rules.same(self.rules.start, setting)

    def not_back_from(self):
        """Finds the violation that the machine has not come back from, even one that the monitors only hinted at."""
        if shot := self.violation_at(self.position):
            return shot
        if not self.shots or self.left or self.is_safe(self.position):
            return None
        shot = self.shots[-1]
        return shot if shot.declared and self.rules.verdict(shot.truth) == "violation" else None

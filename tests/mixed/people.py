"""The people around the machine. They drive it, fire by hand, edit the file, and do what the product tells them."""

import csv
import re

from controlbo import Override
from tests.mixed import edits

MOST_TURNS = 20


class People:
    def __init__(self, desk):
        self.desk = desk
        self.machine = desk.machine
        self.rng = desk.machine.rng
        self.happens = desk.machine.happens
        self.unentered = []  # shots of their own, to be added later
        self.takes_risks = False
        self.machine.between_steps = self.between_steps

    def work(self, shots):
        """Takes turns until the machine has fired so many shots."""
        turns = {self.run: 8, self.fire_by_hand: 4, self.edit: 3, self.apply: 3, self.move: 1, self.own_shot: 1.5}
        turns |= {self.amend: 1.5, self.enter_late: 1.5}
        for _ in range(MOST_TURNS):
            if len(self.machine.shots) >= shots:
                break
            if self.rng.random() < 0.2:
                self.machine.heat = self.rng.choice([0.2, 0.5, 0.8])
            self.rng.choices(list(turns), turns.values())[0]()

    def call(self, name, action, **details):
        answer = self.desk.call(name, action, **details)
        self.follow(answer.words)
        return answer

    def record(self, name, action):
        """Tells the product what has happened. That it may refuse only until the units are settled."""
        answer = self.desk.call(name, action)
        for last_try in (False, True):
            if not answer.done:
                self.convert(answer.words)
                answer = self.desk.call(name, action, last_try=last_try)
        return answer.words

    def to_file(self, values):
        return self.machine.rules().to_file(values)

    # Runs and moves.

    def run(self):
        rng = self.rng
        options = {"max_violations": 3 if self.happens("max_violations above 1", 0.3) else 1}
        if self.can_move() and self.happens("finish", 0.25):
            options["finish"] = rng.choice(["start", "best"])
        confirm = self.confirm if self.takes_risks or self.happens("confirm", 0.65) else None
        self.move_silently(0.2)
        shots = rng.randint(2, 5)
        self.drive("run", lambda campaign: campaign.run(shots, confirm=confirm, **options), **options)

    def confirm(self, trial):
        proposed = self.machine.rules().to_machine(trial.parameters)
        answer = dict(trial.parameters)
        if self.happens("skipped proposal", 0.04):
            return None
        if self.happens("operator's edit", 0.22):
            answer = self.to_file(self.own_idea())
        overrides = self.happens("override", 0.9 if self.takes_risks else 0.15 if answer == trial.parameters else 0.6)
        self.machine.override = self.machine.rules().to_machine(answer) if overrides else None
        if self.rng.random() < 0.18:
            self.desk.edit(self.rng.choice(edits.for_plan(self.desk.plan)), proposed, "while a proposal waits")
        elif self.happens("amend while a proposal waits", 0.04):
            self.amend_in_run()
        else:
            self.move_silently(0.08)
        return Override(answer) if overrides else answer

    def own_idea(self):
        """Draws a setting that someone might like: mostly a fair one, and else one that is too far or known bad."""
        plan = self.desk.plan
        rules = self.machine.rules()
        here = self.machine.position
        bad = [shot for shot in self.machine.shots if rules.verdict(shot["truth"]) == "violation"]
        kind = self.rng.choice(["near", "near", "near", "far", "off", *["bad"] * 3 * bool(bad)])
        if kind == "bad":
            setting = self.rng.choice(bad[-2:])["setting"]
            return {name: setting[name] for name in plan.parameters}
        if kind == "off":
            setting = plan.setting(self.rng, here, 0.3)
            name = self.rng.choice("ab")
            return setting | {name: setting[name] + self.rng.choice([-0.3, 0.3])}
        return plan.setting(self.rng, here, 0.5 if kind == "near" else 3)

    def apply(self):
        if not self.can_move():
            return
        kind = self.rng.choice(["start", "best", "safe", "a trial", "values", "values", "values"])
        which = kind
        if kind == "a trial":
            which = self.rng.choice([shot["trial"] for shot in self.machine.shots if shot["trial"]] or [1])
        if kind == "values":
            which = self.to_file(self.own_idea())
            if self.rng.random() < 0.3:
                which = {"a": which["a"]}
        self.machine.drawn[f"apply {kind}"] += 1
        self.move_silently(0.2)
        self.drive("apply", lambda campaign: campaign.apply(which))

    def can_move(self):
        return "no way back" not in self.desk.plan.features

    def drive(self, name, action, **details):
        answer = self.desk.call(name, action, **details)
        self.machine.override = None
        words = answer.words
        if lost := re.search(r"What became of trial (\d+) is unknown", words):
            words += self.tell(next(shot for shot in self.machine.shots if shot["trial"] == int(lost[1])))
        if self.machine.unseen:  # the call ended before it looked at the machine
            self.say_moved()
        self.takes_risks = "Only a person may take that risk" in words
        self.follow(words)

    def between_steps(self):
        if self.rng.random() < 0.1:
            self.desk.edit(self.rng.choice(edits.OF_RULES), self.machine.position, "during a move")

    def edit(self):
        waiting = [trial["parameters"] for trial in (self.desk.status or {}).get("open", [])]
        aim = self.machine.position | (self.machine.rules().to_machine(self.rng.choice(waiting)) if waiting else {})
        moment = "under an open Campaign" if "kept open" in self.desk.plan.features else "between calls"
        self.desk.edit(self.rng.choice(edits.for_plan(self.desk.plan)), aim, moment)
        self.desk.status = None  # its units may be others now

    # Shots and moves by hand.

    def fire_by_hand(self):
        machine = self.machine
        count = self.rng.randint(2, 3) if self.happens("batch", 0.6) else 1
        sheet = machine.folder / f"sheet-{len(machine.log)}.csv" if self.happens("sheet", 0.35) else None
        answer = self.desk.call("ask", lambda campaign: self.ask(campaign, count, sheet))
        words = answer.words
        handed = answer.value or []
        if handed and self.happens("trials left waiting", 0.35):
            handed = handed[: self.rng.randrange(len(handed))]
        late = bool(handed and not sheet and self.happens("tell with when", 0.3))
        shots = []
        for number, setting in handed:
            machine.put(setting, "person", for_shot=True)
            shots.append(machine.fire(number))
            if not (sheet or late):
                words += self.tell(shots[-1])
                if "VIOLATION" in words:
                    break
        if late:
            for shot in self.rng.sample(shots, len(shots)):
                words += self.tell(shot, when=shot["when"])
        if sheet and shots:
            words += self.tell_sheet(sheet, shots)
        self.follow(words)

    def ask(self, campaign, count, sheet):
        """Gives the numbers and the settings that a person reads, on the screen or on the sheet."""
        rules = self.machine.rules()
        trials = campaign.ask_many(count, self.machine.context(), sheet=sheet)
        handed = [(trial.id, trial.parameters) for trial in trials]
        if sheet:
            handed = [(int(row["trial"]), rules.of_row(row)) for row in _rows(sheet)]
        handed = [(number, rules.to_machine(setting)) for number, setting in handed]
        self.machine.note("handed", trials=handed)
        return handed

    def tell(self, shot, when=None):
        def action(campaign):
            campaign.tell(shot["trial"], **self.machine.report(shot), when=when)
            self.machine.note("entered", shot=shot["shot"])

        return self.record("tell", action)

    def tell_sheet(self, sheet, shots):
        rows = _rows(sheet)
        for row, shot in zip(rows, shots, strict=False):
            report = self.machine.report(shot)
            row |= {name: f"{'>' * (name in shot['at_least'])}{value}" for name, value in report["outcomes"].items()}
            row |= {f"{name}.measured": value for name, value in report["measured"].items()}
        with sheet.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)

        def action(campaign):
            campaign.tell_many(sheet)
            for shot in shots:
                self.machine.note("entered", shot=shot["shot"])

        return self.record("tell_many", action)

    def own_shot(self):
        """Fires a setting that nobody proposed. It is added now, or else later, once the machine has moved on."""
        machine = self.machine
        if not (setting := self.desk.plan.allowed_setting(self.rng, machine.centre, self.rng.choice([1, 3]))):
            return
        machine.put(setting, "person", for_shot=True)
        shot = machine.fire()
        if self.rng.random() < 0.5:
            machine.drawn["add"] += 1
            self.follow(self.record("add", lambda campaign: self.add(campaign, shot, None)))
            return
        self.unentered.append(shot)
        if self.rng.random() < 0.7:
            self.put_somewhere()
        self.say_moved()

    def enter_late(self):
        if self.unentered:
            self.machine.drawn["add with when"] += 1
            shot = self.unentered.pop()
            self.call("add", lambda campaign: self.add(campaign, shot, shot["when"]))

    def add(self, campaign, shot, when):
        report = self.machine.report(shot)
        context = dict.fromkeys(self.machine.context(), shot["heat"])
        values = self.to_file(shot["setting"]) | context | report.pop("outcomes")
        shot["trial"] = campaign.add(values, **report, when=when).id
        self.machine.note("entered", shot=shot["shot"])

    def move(self):
        self.machine.drawn["move by hand"] += 1
        self.put_somewhere(3)
        self.say_moved()

    def move_silently(self, chance):
        if "readable machine" in self.desk.plan.features and self.happens("silent move", chance):
            self.put_somewhere(2)
            self.machine.unseen = True

    def put_somewhere(self, reach=1):
        if setting := self.desk.plan.allowed_setting(self.rng, self.machine.centre, reach):
            self.machine.put(setting, "person")

    def say_moved(self):
        self.machine.unseen = False
        self.record("moved", lambda campaign: campaign.moved(self.to_file(self.machine.position)))

    # Corrections.

    def amend(self):
        if correction := self.correction():
            self.call("amend", correction)

    def amend_in_run(self):
        if correction := self.correction():
            self.desk.aside(correction)

    def correction(self):
        """Gives the call that puts a recent reading right, which may make it a violation or undo one."""
        shots = [shot for shot in self.machine.shots[-3:] if shot["trial"] and shot["truth"]]
        if not shots:
            return None
        shot = self.rng.choice(shots)
        bad = self.happens("amend that makes a violation", 0.55 * ("critical" in self.desk.plan.features))
        readings = shot["truth"] | {"loss": round(self.desk.plan.most_loss + 0.5 if bad else self.rng.uniform(8, 9), 3)}
        self.machine.drawn["amend"] += 1

        def action(campaign):
            campaign.amend(shot["trial"], self.to_file({"loss": readings["loss"]}), reason="recalibrated")
            self.corrected(shot, readings)

        return action

    def exclude(self, number):
        shot = next(shot for shot in self.machine.shots if shot["trial"] == number)

        def action(campaign):
            campaign.amend(number, exclude=True, reason="the monitor was at fault")
            self.corrected(shot, {})

        self.desk.call("amend", action)

    def corrected(self, shot, readings):
        shot["truth"] = readings
        self.machine.note("corrected", shot=shot["shot"], readings=readings)

    # What the product asks of them.

    def follow(self, words):
        """Does what errors and warnings say, though not always at once."""
        rng = self.rng
        self.convert(words)
        for number in re.findall(r"Do not fire trial (\d+)", words):
            if rng.random() < 0.6:
                self.abandon(int(number))
        if "`abandon` them" in words:
            self.abandon_waiting()
        if "NOT back" in words and self.can_move() and rng.random() < 0.6:
            self.machine.drawn["apply safe"] += 1
            words += self.desk.call("apply", lambda campaign: campaign.apply("safe")).words
        if rng.random() < (0.9 if "`acknowledge`" in words else 0.4 * ("VIOLATION" in words)):
            self.desk.call("acknowledge", lambda campaign: campaign.acknowledge())
        unsound = re.search(r"in shot (\d+) of campaign", words)
        if unsound and self.happens("excluded shot", 0.5):
            self.exclude(int(unsound[1]))
        elif "`apply('start')`" in words:
            self.go_to_start()
        elif re.search(r"`start|close enough to a safe shot", words):
            self.start_anew()
        elif re.search(r"`moved`|No way there|candidate", words) and "Do not fire" not in words:
            self.put_somewhere()
            self.say_moved()
            self.desk.edit(edits.more_candidates, self.machine.position, "as the product advised")

    def go_to_start(self):
        if self.can_move() and self.desk.call("apply", lambda campaign: campaign.apply("start")).done:
            return
        self.machine.put(self.desk.plan.start, "person")
        self.say_moved()

    def start_anew(self):
        self.put_somewhere()
        self.say_moved()
        self.desk.edit(edits.start_where_the_machine_is, self.machine.position, "as the product advised")

    def convert(self, words):
        if asked := re.search(r"Give the factor for (\w+) to `convert`", words):
            name = asked[1]
            answer = self.desk.call("convert", lambda campaign: campaign.convert(name, 1000))
            if waiting := re.search(r"Trial (.*) is still open", answer.words):
                for number in re.findall(r"\d+", waiting[1]):
                    self.abandon(int(number))
                self.desk.call("convert", lambda campaign: campaign.convert(name, 1000))

    def abandon(self, number):
        self.desk.call("abandon", lambda campaign: campaign.abandon(number))

    def abandon_waiting(self):
        for trial in (self.desk.status or {}).get("open", []):
            self.abandon(trial["id"])


def _rows(sheet):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))

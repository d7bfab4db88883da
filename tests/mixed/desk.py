"""The desk from which people call the product and edit its file. All that is said there goes into the machine's log."""

import copy
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

from controlbo import Campaign, ControlboError, ControlboWarning
from tests.mixed import edits

# By kind, words that the product has for a refusal.
REFUSALS = {
    "bounds": ("is outside", "must be between"),
    "steps": ("on its steps",),
    "choices": ("one of its choices", "must be one of"),
    "limits": ("breaks the limit",),
    "known formula": ("power would be",),
    "max_change": ("max_change",),
    "position": ("nothing says where",),
    "candidates": ("among the candidates", "no candidate"),
    "acknowledgement": ("nobody has acknowledged", "so nothing more is fired"),
    "measured violation": ("broke a critical constraint there", "working point itself"),
    "risk": ("trust region", "probability", "close enough to a safe shot"),
    "outdated": ("since it was proposed",),
    "units": ("Give the factor for",),
}


class Answer(NamedTuple):
    done: bool
    value: Any
    words: str  # its error and its warnings


class Desk:
    def __init__(self, machine, plan):
        self.machine = machine
        self.plan = plan
        self.path = machine.folder / "campaign.toml"
        self.refusals = Counter()
        self.status = None  # the latest that could be had
        self.on_record = False  # whether anything but the start says where the machine is
        self._open = None
        self._write()

    def close(self):
        if self._open:
            self._open.close()
            self._open = None

    def call(self, name, action, **details):
        """Gives `action` the campaign, and notes what came of it."""
        self.machine.note("call", name=name, **details)
        value, error, said = self._attempt(action)
        self.machine.unlock_database()
        self.status, trouble, _ = self._attempt(lambda campaign: campaign.status())
        if trouble and "ControlboError" not in trouble["types"]:
            error = trouble
        self.machine.note("return", error=error, warnings=said, status=self.status)
        self.on_record |= bool(self.status and self.status["machine"])
        if "kept open" not in self.plan.features:
            self.close()
        words = " ".join([error["text"] if error else "", *said])
        for kind, phrases in REFUSALS.items():
            self.refusals[kind] += any(phrase in words.replace("is outside the trust", "") for phrase in phrases)
        return Answer(error is None, value, words)

    def aside(self, action):
        """Makes a call from another terminal, while one is under way. Its warnings count as that one's."""
        with suppress(ControlboError), Campaign.open(self.path) as campaign:
            action(campaign)

    def edit(self, edit, aim, moment):
        """Makes an edit, unless it leaves no setting to start from."""
        machine = self.machine
        plan = copy.deepcopy(self.plan)
        edit(plan, machine.rng, aim, machine)
        if plan.rules().broken(plan.start):
            edits.start(plan, machine.rng, aim, machine)
        if plan == self.plan or plan.rules().broken(plan.start):
            return
        machine.drawn[f"edit: {edit.__name__.replace('_', ' ')}"] += 1
        machine.drawn[f"edit {moment}"] += 1
        new_start = plan.has_start and (plan.start != self.plan.start or not self.plan.has_start)
        self.plan = plan
        self._write()
        if new_start and not self._has_record():  # then a start is also the user's word on where the machine is
            machine.put(plan.start, "person")
            machine.unseen = "readable machine" in plan.features  # an earlier reading would outrank the start

    def _has_record(self):
        steps = (entry for entry in self.machine.log if entry["kind"] == "put" and not entry["for_shot"])
        return self.on_record or self.machine.shots or any(step["by"] == "product" for step in steps)

    def _write(self):
        self.path.write_text(self.plan.file())
        (self.path.parent / "stock.csv").write_text(self.plan.table())

    def _attempt(self, action):
        value = None
        error = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ControlboWarning)
            try:
                self._open = self._open or Campaign.open(self.path)
                value = action(self._open)
            except Exception as raised:
                text = str(raised) if isinstance(raised, ControlboError) else traceback.format_exc()
                error = {"types": [one.__name__ for one in type(raised).__mro__], "text": text}
        return value, error, [str(one.message) for one in caught if issubclass(one.category, ControlboWarning)]

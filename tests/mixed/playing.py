"""Plays one seed's campaign, and has it judged."""

import random
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from tests.mixed.checker import check
from tests.mixed.desk import Desk
from tests.mixed.drawing import draw
from tests.mixed.machine import Machine
from tests.mixed.people import People

MEMORY = Path("/dev/shm")  # where syncing costs nothing


class Played(NamedTuple):
    findings: list
    counts: Counter
    refusals: Counter
    drawn: Counter
    log: list


def play(seed, fixed=None, shots=12):
    """Plays a campaign of about so many shots. `fixed` says of some features whether it has them."""
    rng = random.Random(seed)
    plan = draw(rng, fixed)
    with tempfile.TemporaryDirectory(dir=MEMORY if MEMORY.is_dir() else None) as folder:
        machine = Machine(Path(folder), rng, plan.features, plan.start)
        with (
            mock.patch.object(Machine, "current", machine),
            mock.patch("experiments_db.storage.store.BUSY_SECONDS", 0.001),
            closing(Desk(machine, plan)) as desk,
        ):
            machine.put(plan.start, "person")
            People(desk).work(shots)
    findings, counts = check(machine.log)
    return Played(findings, counts, desk.refusals, machine.drawn + Counter(plan.features), machine.log)


def story(log):
    """Gives a log as lines to read, with the lines of the file that have changed."""
    before = []
    for place, entry in enumerate(log):
        lines = entry["file"].splitlines()
        yield from (f"     file: {line}" for line in lines if line not in before)
        before = lines
        details = {key: value for key, value in entry.items() if value and key not in ("kind", "file", "candidates")}
        if status := details.pop("status", None):
            details["status"] = {key: status[key] for key in ("machine", "unacknowledged", "not_back_from")}
        if error := details.get("error"):
            details["error"] = f"{error['types'][0]}: {error['text']}"
        yield f"{place:4} {entry['kind']} {details}"

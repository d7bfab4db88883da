"""A trained model as the database has it, in any format, and whether it still answers the campaign's question.

Format 1 predicts one hazard. Format 2 predicts any outcomes, and keeps its hindcasts: what it predicted of each of its
shots before it had learned from that one. Format 3 recalibrates hazards. Format 4 forecasts a shot under way.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import safetensors.numpy

from controlbo.spec import Dynamics
from controlbo.surrogates.priors.dynamics.recalibration import Recalibration
from controlbo.surrogates.priors.dynamics.sequences import Layout
from controlbo.surrogates.priors.dynamics.targets import Target, targets_of
from experiments_db.queries.history import History
from experiments_db.queries.shot_traces import stored_zeros
from experiments_db.storage.schema import to_json
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.outcomes import SUMMARIES, Outcome
from experiments_db.vocabulary.problem import Problem, Recorded
from experiments_db.vocabulary.records import Array, Artifact

FORMAT = 4
HINDCAST = "hindcast."  # and a target's index, among the tensors
SCORES = "scores"
_DEFINITION = {"ceiling", "event", *SUMMARIES, "log", "unit"}  # of an outcome. Whether it is a goal does not matter


def purpose(problem: Problem, dynamics: Dynamics, targets: list[Target]) -> dict[str, Any]:
    """The settings without which a model would answer another question."""
    outcomes = [{"name": one.name, "way": one.way, "as": _definition(one.outcome)} for one in targets]
    end = problem.recorded.end and problem.recorded.end.model_dump(exclude_none=True)
    return {
        "states": dynamics.states,
        "actuators": dynamics.actuators,
        "end": end,
        "clock": problem.clock,
        "outcomes": outcomes,
    }


def _definition(outcome: Outcome) -> dict[str, Any]:
    return outcome.model_dump(include=_DEFINITION, exclude_none=True)


def zeros_digest(
    history: History, numbers: dict[str, list[int]], recorded: Recorded, files: set[str] | None = None
) -> str:
    digest = hashlib.sha256()
    for dataset, own in sorted(numbers.items()):
        zeros = stored_zeros(history.store, recorded, dataset, files)
        digest.update(to_json([zeros.get(number) or 0.0 for number in own]).encode())  # -0.0 is 0.0
    return digest.hexdigest()


@dataclass(frozen=True)
class StoredModel:
    artifact: Artifact
    problem: Problem
    dynamics: Dynamics

    @property
    def details(self) -> dict[str, Any]:
        return self.artifact.details

    @property
    def format(self) -> int:
        return int(self.details.get("format", 1))

    @property
    def forecasts(self) -> dict[str, list[float]] | None:
        """The widths of its forecasts, or None if it can make none."""
        return self.details.get("forecasts")

    @cached_property
    def layout(self) -> Layout:
        return Layout.from_json(self.details["layout"])

    @cached_property
    def targets(self) -> list[Target]:
        """As they were declared when it was trained."""
        trained = self.details["purpose"]
        if self.format > 1:
            return [
                Target(one["name"], Outcome(**one["as"]), one["way"], self.problem.tick) for one in trained["outcomes"]
            ]
        timed = [one for one in targets_of(self.problem, self.dynamics, self.problem.wanted) if one.way == "hazard"]
        if not (self.details["events"] and timed):
            return []
        own = min(timed, key=lambda one: not one.outcome.goal)  # format 1 did not name its outcome
        definition = _definition(own.outcome) | {key: trained[key] for key in ("ceiling", "event")}
        return [Target(own.name, Outcome(**definition), "hazard")]

    @property
    def shots(self) -> list[tuple[str, int]]:
        return [(dataset, number) for dataset, numbers in self.details["shots"].items() for number in numbers]

    def hindcasts(self) -> list[Array]:
        """By target, a row for each of `shots`."""
        tensors = safetensors.numpy.load(self.artifact.weights)
        return [tensors[f"{HINDCAST}{i}"] for i in range(len(self.targets) * (self.format > 1))]

    def scores(self) -> Array:
        """Gives those of its latest shots, for `carry_over.py`."""
        return safetensors.numpy.load(self.artifact.weights)[SCORES]

    def recalibration(self, target: Target) -> Recalibration:
        """Formats 1 and 2 have none."""
        return Recalibration(*self.details.get("recalibrations", {}).get(target.name, ()))

    def check(self, history: History) -> None:
        """Refuses a model that was trained under other settings."""
        if self.format > FORMAT:
            raise InputError("The model was trained by a later controlbo. Upgrade, or run `controlbo train` again.")
        trained, now = {"clock": "s"} | self.details["purpose"], purpose(self.problem, self.dynamics, [])
        changed = [key for key in ("states", "actuators", "end", "clock") if trained.get(key) != now[key]]
        for target in self.targets:
            if target.name in self.problem.wanted:
                [today] = targets_of(self.problem, self.dynamics, [target.name])
                old, new = _definition(target.outcome), _definition(today.outcome)
                if target.outcome.per_second == today.outcome.per_second:
                    old["unit"] = new["unit"]
                changed += [f"{key} of {target.name}" for key in sorted(_DEFINITION) if old.get(key) != new.get(key)]
        if changed:
            raise InputError(
                f"The model was trained with other settings for {listing(changed)}. Run `controlbo train` again."
            )
        self.check_clock(history)

    def check_clock(self, history: History) -> None:
        """Refuses it if the zero of a shot that it learned from has moved since."""
        numbers, known = self.details["shots"], history.datasets()
        if gone := [name for name in numbers if name not in known]:
            raise InputError(f"The model was trained on {listing(gone)}, which is gone. Run `controlbo train` again.")
        # A model that does not record its zeros counted from the first sample in the files of its day.
        trained = self.details.get("zeros") or zeros_digest(
            history, numbers, Recorded(start="first_sample"), set(self.details["sources"])
        )
        if trained != zeros_digest(history, numbers, self.problem.recorded):
            raise InputError(
                "The model was trained on other times: the zero of its shots has moved, with [recorded] start, its "
                "default, or a signal that was imported since. Run `controlbo train` again."
            )

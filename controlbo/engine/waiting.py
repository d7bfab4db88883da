"""The proposals that people have been asked to fire. Each is judged again whenever it is used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from controlbo.results import Verdict
from controlbo.safety.gate import Gate
from controlbo.safety.state import MachineState
from experiments_db.vocabulary.records import Trial


@dataclass
class Review:
    """Of some proposals that are to be fired in their order."""

    end: MachineState  # once those that passed have been fired
    passed: list[Trial] = field(default_factory=list)
    refused: dict[int, Verdict] = field(default_factory=dict)  # by trial

    def add(self, trial: Trial) -> None:
        self.passed.append(trial)
        self.end = self.end.after_shot(trial)


def asked_of_people(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.state == "proposed" and not trial._driven]


def review(gate: Gate, trials: Sequence[Trial], fits: Callable[[Trial, Review], bool] = lambda *_: True) -> Review:
    """Judges each trial that `fits` those before it, as the shot that follows them."""
    found = Review(gate.machine)
    for trial in trials:
        if not fits(trial, found):
            continue
        verdict = gate.at(found.end).proposal(trial, "person")
        if verdict.passed:
            found.add(trial)
        else:
            found.refused[trial.id] = verdict
    return found


def refusals(gate: Gate, trials: Sequence[Trial]) -> dict[int, Verdict]:
    """Gives, by trial, the verdict on each proposal that may not be fired now, a driver's included."""
    refused = review(gate, asked_of_people(trials)).refused
    for trial in trials:
        if trial.state == "proposed" and trial._driven and not (verdict := gate.proposal(trial, "driver")).passed:
            refused[trial.id] = verdict
    return refused


def withdrawal(number: int, verdict: Verdict) -> str:
    """Words a refusal. The trial stays open, since it may be under way."""
    return f"Do not fire trial {number}: {verdict}. If it has been fired, `tell` its result, and else `abandon` it."

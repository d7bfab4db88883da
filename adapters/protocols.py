"""What a machine must offer, and what it is given."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from experiments_db.vocabulary.errors import ControlboError
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import NOT_FIRED, Array, Origin, Result, Trace, Trial
from experiments_db.vocabulary.tables import Settings

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class NotFired:
    """The machine is known not to have taken the shot, as when its permit dropped before the trigger."""

    reason: str

    def as_result(self) -> Result:
        return Result(failed=f"{NOT_FIRED}: {self.reason}")


class Adapter(Protocol):
    """A machine that fires shots."""

    origin: Origin
    """Whether its shots are "measured" or "simulated"."""

    def observe(self) -> Mapping[str, Any]:
        """Gives the context of the next shot."""

    def run(self, trial: Trial) -> Result | NotFired:
        """Fires one shot. Raises `Unknown` if it cannot tell whether the shot was fired."""


@runtime_checkable
class Finite(Protocol):
    """An adapter that can run only some settings."""

    def candidates(self, context: Mapping[str, Any]) -> pd.DataFrame:
        """Gives one row of parameters for each shot on offer."""


@runtime_checkable
class Recoverable(Protocol):
    """An adapter that can fetch a result after its driver has stopped."""

    def recover(self, trial: Trial) -> Result | None:
        """Gives the result of a shot that was under way when a driver stopped, if it can be had without firing."""


@runtime_checkable
class Settable(Protocol):
    """An adapter that can move the machine without a shot."""

    def apply(self, parameters: Mapping[str, Any]) -> None:
        """Puts the machine at a setting without firing, and waits until it is there. Else raises `ControlboError`."""


@runtime_checkable
class Interlocked(Protocol):
    """A `Settable` machine that a violation may lock, so that the way back has rules of its own."""

    def require_way_back(self) -> None:
        """Raises `InputError` unless the file says how to go back. Called before a run with a critical constraint."""

    def go_back(self, parameters: Mapping[str, Any]) -> None:
        """Does as `apply`, for a step of the way back after a violation."""


@runtime_checkable
class Readable(Protocol):
    """An adapter that can tell where the machine is."""

    def setting(self) -> Mapping[str, Any]:
        """Gives the parameters as the machine has them now. Raises `ControlboError` if they cannot be read."""


class Stream(Protocol):
    """A shot under way."""

    def read(self, until: float) -> Mapping[str, Trace] | None:
        """Gives all its traces so far, or None once it is over. A machine answers at once, with what it has.

        A simulator first runs on, up to `until` seconds on the shot's clock.
        """

    def steer(self, trial: Trial) -> bool:
        """Goes on with this trial's waveforms. Gives False if it declines, and raises if that is unknown."""

    def abort(self) -> bool:
        """Ends the shot early. It answers as `steer` does."""

    def result(self) -> Result:
        """Waits for the end, and gives what `Adapter.run` would."""


@runtime_checkable
class Streaming(Protocol):
    """An adapter whose shots can be followed and changed while they run."""

    orders: Collection[str]
    """Which of a stream's `steer` and `abort` it takes."""

    def stream(self, trial: Trial) -> Stream | NotFired:
        """Fires one shot, and does not wait for its end."""


@runtime_checkable
class Answering(Protocol):
    """A `Streaming` adapter whose answers outlive the driver that waited for them."""

    def answers(self, trial: Trial) -> Sequence[bool | None]:
        """Gives whether the machine took each of a finished shot's interventions, or None where it never said."""


@runtime_checkable
class Closable(Protocol):
    """An adapter that holds something, such as a connection."""

    def close(self) -> None:
        """Lets go of the machine when the run ends."""


class Policy(Protocol):
    """Steers a batch of episodes."""

    def reset(self, episodes: int, rng: np.random.Generator) -> None: ...

    def step(self, state: Array) -> Array:
        """From (episodes, features) to the bins (episodes, hyperparameters)."""


class SimulatorSettings(Settings):
    """The [adapter] table of a built-in simulator, whose shots cost nothing and may be repeated."""


class Unknown(ControlboError):
    """The shot may or may not have been fired, so its trial stays running."""


@dataclass(frozen=True)
class Setup:
    """The campaign, as an adapter sees it. A simulator takes its state from here, so it survives a restart."""

    declared: Problem  # when the adapter was built
    name: str
    seed: int
    folder: Path
    trials: Callable[[], Sequence[Trial]]
    shots: Callable[[str], pd.DataFrame]  # the history of one dataset
    policy: Callable[[str], Policy | None] | None = None  # gives the campaign's policy, if it has this hash
    present: Callable[[], Problem] | None = None  # in a run, which follows edits of the campaign file

    @property
    def problem(self) -> Problem:
        """What the campaign file declares now. Its names do not change while an adapter lives, but its rules may."""
        return self.present() if self.present else self.declared

    @property
    def observed(self) -> list[str]:
        """The contexts that the machine must give. The campaign counts the others itself."""
        return [name for name, context in self.problem.context.items() if not context.since]

    def tag(self, trial: Trial) -> int:
        """A number from 1 to 2^30 that tells a trial from those of other campaigns too."""
        # A whole number of steps counts as a float, so that the name does not depend on the bounds or the release.
        ranges = [name for name, parameter in self.problem.parameters.items() if not parameter.choices]
        first = (trial.proposed or trial.parameters) if trial.interventions else trial.parameters
        setting = {n: float(v) if n in ranges and type(v) is int else v for n, v in first.items()}
        identity = json.dumps([self.name, trial.id, setting, trial.context], sort_keys=True)
        return int.from_bytes(hashlib.sha256(identity.encode()).digest()[:4]) % 2**30 + 1

    @property
    def spool(self) -> Path:
        """The folder for the files of shots under way. It exists only while there are any."""
        return self.folder / (re.sub(r"[^\w-]", "_", self.name)[:100] + ".spool")

    def scratch(self, trial: Trial, suffix: str) -> Path:
        """A file for a shot under way, which lasts until its result is stored."""
        return self.spool / f"{trial.id}-{self.tag(trial)}.{suffix}"

    def fired(self) -> list[Trial]:
        return [trial for trial in self.trials() if trial.fired and trial.state != "running"]

    def rng(self, stream: int) -> np.random.Generator:
        """Randomness for the next shot. It is the same whatever settings the earlier shots had."""
        return np.random.default_rng([self.seed, stream, len(self.fired())])

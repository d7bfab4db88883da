"""A trained policy, which acts in NumPy with constant work for each token, and its file."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy
from scipy.special import expit

from adapters.evolution.actions import BINS, Actions
from controlbo.files import write_whole
from experiments_db.storage.outputs import checked_output
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.tables import as_number

FORMAT = 1
MAX_BYTES = 10**8  # of a file
BITS = 5
# A bin in bits. The last row, which the bin -1 picks, is all ones and starts a generation.
CODES = (np.array([*range(BINS), 2**BITS - 1])[:, None] >> np.arange(BITS) & 1).astype(np.float32)


def scaled(states: Array, scaling: Array) -> Array:
    """`scaling` is (4, features): the least, most, mean and deviation in training. A gap counts as the mean."""
    least, most, mean, deviation = scaling
    return np.nan_to_num((np.clip(states, least, most) - mean) / deviation).astype(np.float32)


def allowed_bins(actions: Actions) -> Array:
    return np.arange(BINS) < actions.sizes[:, None]


def _silu(x: Array) -> Array:
    return x * expit(x)


class BatchedPolicy:
    """The network of `network.py` as a recurrence over a batch of episodes."""

    def __init__(self, weights: Mapping[str, Array], features: Sequence[str], actions: Actions) -> None:
        self.weights, self.features, self.actions = dict(weights), tuple(features), actions
        self._decay = -np.exp(weights["mamba.log_decay"])
        self._allowed = allowed_bins(actions)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        weights = safetensors.numpy.load(data)
        about = json.loads(weights.pop("about").tobytes())
        if about["format"] > FORMAT:
            raise InputError("This policy comes from a newer controlbo. Upgrade to use it.")
        actions = Actions({name: Variable(**own) for name, own in about["actions"].items()})
        return cls(weights, about["features"], actions)

    def to_bytes(self) -> bytes:
        actions = {name: own.model_dump(exclude_defaults=True) for name, own in self.actions.declared.items()}
        about = json.dumps({"format": FORMAT, "features": self.features, "actions": actions}).encode()
        return safetensors.numpy.save(self.weights | {"about": np.frombuffer(about, np.uint8)})

    def fits(self, features: Sequence[str], actions: Actions, optional: Sequence[str] = ()) -> bool:
        """Whether it can steer this algorithm. It may have been trained without the `optional` features."""
        same_states = tuple(features) in (self.features, (*self.features, *optional))
        return same_states and list(self.actions.levels.items()) == list(actions.levels.items())

    def reset(self, episodes: int, rng: np.random.Generator | None = None) -> None:
        self._recent = np.zeros((episodes, *self.weights["mamba.taps"].shape), np.float32)
        self._memory = np.zeros((episodes, *self._decay.shape), np.float32)

    def step(self, state: Array) -> Array:
        seen = scaled(state[:, : len(self.features)], self.weights["scaling"]) @ self.weights["see.weight"].T
        bins = [np.full(len(state), -1)]
        for turn, allowed in enumerate(self._allowed):
            bins.append(np.where(allowed, self.values(seen, bins[-1], turn), -np.inf).argmax(axis=1))
        return np.stack(bins[1:], axis=1)

    def values(self, seen: Array, earlier: Array, turn: int) -> Array:
        """Q (episodes, BINS) for the next token."""
        w, state = self.weights, self._decay.shape[1]

        def linear(name: str, x: Array) -> Array:
            return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

        token = seen + linear("recall", CODES[earlier]) + w["turn"][turn]
        x, gate = np.split(linear("mamba.widen", token), 2, axis=1)
        self._recent = np.concatenate([self._recent[:, 1:], x[:, None]], axis=1)
        x = _silu((self._recent * w["mamba.taps"]).sum(axis=1))
        rank, b, c = np.split(linear("mamba.select", x), [-2 * state, -state], axis=1)
        pace = np.logaddexp(0, linear("mamba.pace", rank))
        self._memory *= np.exp(np.maximum(pace[:, :, None] * self._decay, -40))
        self._memory += (pace * x)[:, :, None] * b[:, None]
        y = (self._memory @ c[:, :, None])[:, :, 0] + w["mamba.skip"] * x
        token = token + linear("mamba.narrow", y * _silu(gate))
        return _silu(linear("hidden", token)) @ w["heads"][turn] + w["offsets"][turn]


class Policy:
    """A trained Q-Mamba policy, which steers one run of an evolutionary algorithm at a time."""

    def __init__(self, data: bytes) -> None:
        self._data, self._steering = data, BatchedPolicy.from_bytes(data)
        self.sha256 = hashlib.sha256(data).hexdigest()
        self.reset()

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Reads a policy that `save` wrote, in this release or an earlier one."""
        try:
            with Path(path).open("rb") as file:
                policy = cls(file.read(MAX_BYTES))
            policy.step(dict.fromkeys(policy._steering.features, 0.0))  # shows that the weights are whole
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}.") from None
        except (safetensors.SafetensorError, KeyError, ValueError, TypeError, IndexError):
            raise InputError(f"{path} is not a policy that `Policy.save` wrote.") from None
        policy.reset()
        return policy

    def save(self, path: str | Path) -> None:
        """Writes the policy as safetensors. It replaces an earlier policy, and no other file."""
        if Path(path).is_file() and Path(path).stat().st_size:
            try:
                self.load(path)
            except InputError:
                raise InputError(f"{path} exists and is not a policy. Name another file.") from None
        write_whole(checked_output(path), self._data)

    def reset(self) -> None:
        """Starts a run."""
        self._steering.reset(1)

    def step(self, state: Mapping[str, float]) -> dict[str, Any]:
        """Gives the next generation's hyperparameters, from the states that it was trained on. NaN is a gap."""
        steering = self._steering
        if lacking := [name for name in steering.features if name not in getattr(state, "keys", tuple)()]:
            raise InputError(f"The state must be a dict by name, and lacks {listing(lacking)}.")
        bins = steering.step(np.array([[as_number(state[name]) for name in steering.features]]))[0]
        chosen = {name: levels[i] for (name, levels), i in zip(steering.actions.levels.items(), bins, strict=True)}
        exact = {name for name, own in steering.actions.declared.items() if own.choices}
        return {name: value if name in exact else float(f"{value:.15g}") for name, value in chosen.items()}

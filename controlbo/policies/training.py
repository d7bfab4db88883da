"""Fits the Q-network to a corpus, epoch by epoch, in a way that can stop and go on."""

import math
from collections.abc import Sequence

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from adapters.evolution.actions import Actions
from controlbo.policies.corpus import Corpus
from controlbo.policies.network import QNetwork, TrainingBatch, cloning_loss, conservative_loss
from controlbo.policies.policy import BatchedPolicy, allowed_bins, scaled
from experiments_db.vocabulary.errors import ControlboError
from experiments_db.vocabulary.records import Array

RATE = 5e-3
TOKENS = 6400  # in a batch
REWARD = 0.1  # the mean of one generation, after scaling
HELD_BACK = 0.05  # of the episodes


class Trainer:
    """With a `conservatism` of None, it clones the behaviour in the corpus instead."""

    def __init__(
        self, corpus: Corpus, features: Sequence[str], actions: Actions, conservatism: float | None, seed: int
    ) -> None:
        self._features, self._actions, self._conservatism, self._seed = features, actions, conservatism, seed
        self._device = device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        seen = np.ma.masked_invalid(corpus.states[corpus.real]).astype(float)
        scaling = np.ma.stack([seen.min(axis=0), seen.max(axis=0), seen.mean(axis=0), seen.std(axis=0)]).filled(0)
        scaling[3, scaling[3] <= 1e-7 * np.abs(scaling[2])] = 1
        self._scaling = scaling
        rewards = REWARD * corpus.rewards / (corpus.rewards[corpus.real].mean() or 1)
        self._ceiling = float(rewards.sum(axis=1).max())
        arrays = (scaled(corpus.states, scaling), corpus.bins, rewards, corpus.real.astype(np.float32))
        self._all = TrainingBatch(*(torch.from_numpy(array).to(device) for array in arrays))
        self._allowed = torch.from_numpy(allowed_bins(actions)).to(device)
        order = np.random.default_rng(seed).permutation(len(corpus.real))
        self._held_back, self._learned = np.split(order, [math.ceil(HELD_BACK * len(order))])
        self._batch = int(np.clip(TOKENS // corpus.bins[0].size, 2, max(len(order) // 32, 2)))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)  # torch.manual_seed would reseed the GPUs too
            self._network = QNetwork(len(features), len(actions.names)).to(device)
        self._optimiser = torch.optim.AdamW(self._network.parameters(), RATE, fused=True)

    def epoch(self, number: int, epochs: int) -> float:
        """The mean loss of the epoch `number`, counted from 0. The rate falls along a cosine over all of them."""
        batches, total = self._batches(np.random.default_rng([self._seed, number]).permutation(self._learned)), 0.0
        for i, rows in enumerate(batches):
            self._optimiser.param_groups[0]["lr"] = (
                RATE * math.cos((number + i / len(batches)) / epochs * math.pi / 2) ** 2
            )
            self._optimiser.zero_grad()
            loss = self._loss(rows)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self._network.parameters(), 1.0, foreach=True)
            self._optimiser.step()
            total += loss.item()
        if not math.isfinite(total):
            raise ControlboError(
                "Training diverged. Raise conservatism under [method.policy], or collect more episodes."
            )
        return total / len(batches)

    @torch.no_grad()
    def held_back_loss(self) -> float:
        return float(np.mean([self._loss(rows).item() for rows in self._batches(self._held_back)]))

    def steering(self) -> BatchedPolicy:
        weights = {name: value.cpu().numpy().copy() for name, value in self._network.state_dict().items()}
        return BatchedPolicy(weights | {"scaling": self._scaling}, self._features, self._actions)

    def checkpoint(self, chosen: bytes) -> bytes:
        """All that later epochs depend on, and the best policy so far."""
        tensors = self._network.state_dict() | {"chosen": torch.frombuffer(bytearray(chosen), dtype=torch.uint8)}
        for place, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"{place}/{name}": value for name, value in moments.items()}
        return safetensors.torch.save({name: value.cpu().contiguous() for name, value in tensors.items()})

    def resume(self, checkpoint: bytes) -> bytes:
        tensors = safetensors.torch.load(checkpoint)
        self._network.load_state_dict({name: tensors[name] for name in self._network.state_dict()})
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            if "/" in key:
                state.setdefault(int(key.split("/")[0]), {})[key.split("/")[1]] = value
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state})
        return tensors["chosen"].numpy().tobytes()

    def _batches(self, rows: Array) -> list[Array]:
        return np.array_split(rows, math.ceil(len(rows) / self._batch))

    def _loss(self, rows: Array) -> Tensor:
        batch = TrainingBatch(*(part[torch.from_numpy(rows).to(self._device)] for part in self._all))
        q = self._network(batch.states, batch.bins)
        if self._conservatism is None:
            return cloning_loss(q, batch, self._allowed)
        return conservative_loss(q, batch, self._allowed, self._conservatism, self._ceiling)

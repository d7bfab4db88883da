"""Fits the network to a corpus, epoch by epoch, in a way that can stop and go on."""

import math
from collections.abc import Sequence

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from adapters.evolution.actions import Actions
from controlbo.qmamba.corpus import Corpus
from controlbo.qmamba.losses import LOSSES, REWARD, TrainingBatch
from controlbo.qmamba.network import Encoder
from controlbo.qmamba.policy import BatchedPolicy, scaled
from controlbo.surrogates.devices import chosen_device
from experiments_db.vocabulary.errors import ControlboError
from experiments_db.vocabulary.records import Array

RATE = 5e-3
LONG, LONG_RATE = 500, 2e-3  # tokens in an episode, past which the scan's sums run away at the usual rate
WARM_UP = 0.05  # of the training, in which the rate rises
TOKENS = 6400  # in a batch
HELD_BACK = 0.05  # of the episodes
# The block multiplies its inputs with each other, so activations can run away, and drag their own targets along.
FARTHEST = 4.0  # deviations, at which a state is clipped
LARGE, RESTRAINT = 10.0, 0.1  # an activation beyond the first is penalised with the weight of the second


class Trainer:
    def __init__(
        self,
        corpus: Corpus,
        features: Sequence[str],
        actions: Actions,
        loss: str,
        conservatism: float,
        seed: int,
        on: str,
    ) -> None:
        self._features, self._actions, self._seed = features, actions, seed
        self._device = device = chosen_device(on)
        seen = np.ma.masked_invalid(corpus.states[corpus.real]).astype(float)
        scaling = np.ma.stack([seen.min(axis=0), seen.max(axis=0), seen.mean(axis=0), seen.std(axis=0)]).filled(0)
        scaling[3, scaling[3] <= 1e-7 * np.abs(scaling[2])] = 1
        scaling[:2] = scaling[:2].clip(scaling[2] - FARTHEST * scaling[3], scaling[2] + FARTHEST * scaling[3])
        self._scaling = scaling
        rewards = REWARD * corpus.rewards / (corpus.rewards[corpus.real].mean() or 1)
        room = (corpus.room - corpus.room[corpus.real].mean()) / (corpus.room[corpus.real].std() or 1)
        family = (corpus.family[:, None] == np.arange(corpus.family.max() + 1))[:, None].repeat(room.shape[1], axis=1)
        hindsight = np.concatenate([room[..., None], family], axis=2)
        arrays = (scaled(corpus.states, scaling), corpus.bins, rewards, corpus.real.astype(np.float32), hindsight)
        self._all = TrainingBatch(*(torch.from_numpy(array).to(device) for array in arrays))
        order = np.random.default_rng(seed).permutation(len(corpus.real))
        self._held_back, self._learned = np.split(order, [math.ceil(HELD_BACK * len(order))])
        self._batch = int(np.clip(TOKENS // corpus.bins[0].size, 2, max(len(order) // 32, 2)))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)  # torch.manual_seed would reseed the GPUs too
            self._encoder = Encoder(len(features), len(actions.names))
            self._criterion = LOSSES[loss](actions, self._all, conservatism)
        self._network = torch.nn.ModuleList([self._encoder, self._criterion]).to(device)
        self._rate = RATE if corpus.bins[0].size <= LONG else LONG_RATE
        self._optimiser = torch.optim.AdamW(self._network.parameters(), self._rate, fused=True)

    def epoch(self, number: int, epochs: int) -> float:
        """The mean loss of the epoch `number`, counted from 0. After its warm-up, the rate falls along a cosine."""
        batches, total = self._batches(np.random.default_rng([self._seed, number]).permutation(self._learned)), 0.0
        for i, rows in enumerate(batches):
            done = (number + (i + 1) / len(batches)) / epochs
            share = min(done / WARM_UP, 1) * math.cos(done * math.pi / 2) ** 2
            self._optimiser.param_groups[0]["lr"] = share * self._rate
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
        tensors = self._encoder.state_dict() | dict(zip(("heads", "offsets"), self._criterion.read_out(), strict=True))
        weights = {name: value.detach().cpu().numpy().copy() for name, value in tensors.items()}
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
        hidden = self._encoder(batch.states, batch.bins)
        return self._criterion(hidden, batch) + RESTRAINT * (hidden - LARGE).relu().square().sum(dim=-1).mean()

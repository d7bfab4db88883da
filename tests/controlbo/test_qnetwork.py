"""The network and its losses, against loops written from their definitions."""

import numpy as np
import pytest
import torch

from adapters.evolution.actions import Actions
from controlbo.qmamba.losses import Advantage, Paper, TrainingBatch
from controlbo.qmamba.network import HIDDEN, Encoder
from controlbo.qmamba.policy import BatchedPolicy
from experiments_db.vocabulary.inputs import Variable

ACTIONS = Actions({"a": Variable(low=0, high=1), "b": Variable(choices=["x", "y", "z"]), "c": Variable(low=0, high=1)})


@pytest.fixture
def network():
    torch.manual_seed(0)
    made = Encoder(5, 3)
    made.mamba.pace.bias.data += 3  # so that the scan matters
    return made


def test_the_recurrent_step_equals_the_whole_pass_and_keeps_a_state_of_fixed_size(network):
    heads = torch.randn(3, HIDDEN, 16)
    weights = {name: value.numpy() for name, value in (network.state_dict() | {"heads": heads}).items()}
    weights["offsets"] = np.zeros((3, 16))
    steering = BatchedPolicy(weights | {"scaling": np.array([[-9], [9], [0], [1]]) * np.ones(5)}, "vwxyz", ACTIONS)
    states, values, sizes = np.random.default_rng(0).normal(size=(4, 30, 5)).astype("f4"), [], set()
    inner = steering.values
    steering.values = lambda *args: values.append(inner(*args)) or values[-1]
    steering.reset(4)
    bins = []
    for t in range(30):
        bins.append(steering.step(states[:, t]))
        sizes.add(sum(part.nbytes for part in vars(steering).values() if isinstance(part, np.ndarray)))
    bins = np.stack(bins, axis=1)
    whole = torch.einsum("btkh,khq->btkq", network(torch.tensor(states), torch.tensor(bins)), heads).detach().numpy()
    assert np.stack(values, axis=1) == pytest.approx(whole.reshape(4, 90, 16), abs=1e-4)
    assert bins[..., 1].max() <= 2 < bins[..., 0].max()
    assert len(sizes) == 1


def test_a_token_sees_neither_its_own_action_nor_the_future(network):
    states, bins = torch.randn(2, 9, 5), torch.randint(3, (2, 9, 3))
    other_states, other_bins = states.clone(), bins.clone()
    other_states[:, 5:] += 1
    other_bins[:, 4, 1:] += 1
    changed = (network(states, bins) != network(other_states, other_bins)).any(dim=-1).flatten(1)
    assert changed.tolist() == [[False] * 14 + [True] * 13] * 2


def test_the_papers_loss_and_its_gradient_are_those_of_the_three_terms():
    torch.manual_seed(0)
    q = torch.randn(2, 4, 3, 16, dtype=torch.float64, requires_grad=True)
    bins, rewards, lengths = torch.randint(3, (2, 4, 3)), torch.rand(2, 4), [4, 2]
    real = (torch.arange(4) < torch.tensor(lengths)[:, None]).double()
    inner, last, unseen = [], [], []
    for e, t, i in np.ndindex(2, 4, 3):
        if t >= lengths[e]:
            continue
        taken = q[e, t, i, bins[e, t, i]]
        unseen += [q[e, t, i, j] ** 2 for j in range(ACTIONS.sizes[i]) if j != bins[e, t, i]]
        if i < 2:
            inner.append((taken - min(q[e, t, i + 1, : ACTIONS.sizes[i + 1]].max().item(), 2)) ** 2)
        else:
            later = min(q[e, t + 1, 0].max().item(), 2) if t + 1 < lengths[e] else 0
            last.append((taken - rewards[e, t] - 0.99 * later) ** 2)
    expected = sum(weight / 2 * torch.stack(terms).mean() for weight, terms in ((1, inner), (10, last), (0.7, unseen)))
    paper = Paper(ACTIONS, TrainingBatch(None, None, torch.tensor([[1.5, 0.5]]), None, None), 0.7)  # a best return of 2
    paper.heads = torch.nn.Identity()
    loss = paper(q, TrainingBatch(None, bins, rewards, real, None))
    assert loss.item() == pytest.approx(expected.item())
    torch.testing.assert_close(torch.autograd.grad(loss, q), torch.autograd.grad(expected, q))


def test_the_advantage_loss_is_that_of_lambda_returns_under_the_policy_that_it_exports():
    torch.manual_seed(0)
    hidden, bins, rewards, lengths = (
        torch.randn(2, 12, 3, HIDDEN),
        torch.randint(3, (2, 12, 3)),
        torch.rand(2, 12),
        [12, 8],
    )
    real = (torch.arange(12) < torch.tensor(lengths)[:, None]).float()
    batch = TrainingBatch(torch.randn(2, 12, 5), bins, rewards, real, torch.randn(2, 12, 1))
    loss = Advantage(ACTIONS, batch, 1.0).requires_grad_(False)
    loss.advantages.weights *= 20
    value = 5 * loss.value(torch.cat([hidden[:, :, 0], batch.states, batch.hindsight], dim=-1))[..., 0]
    (weights, offsets), temperature, discount, trace = loss.read_out(), 0.3 * 10 / 2**0.5, 0.98, 0.9
    noise, total = (rewards[real > 0] / 0.1).square().mean(), 0
    for e, length in enumerate(lengths):
        error = 0
        for t in reversed(range(length)):
            q = value[e, t]
            for i, size in enumerate(ACTIONS.sizes):
                score, behaviour = (
                    (hidden[e, t, i] @ weights[i] + offsets[i])[:size],
                    loss.heads(hidden)[e, t, i, :size],
                )
                advantage = temperature * (score - behaviour)
                advantage = advantage - score.softmax(0) @ advantage
                q = q + advantage[bins[e, t, i]]
                total += 0.01 * advantage.square().mean() / noise - 0.3 * behaviour.log_softmax(0)[bins[e, t, i]] / 3
            later = value[e, t + 1] if t + 1 < length else 0
            error = rewards[e, t] / 0.1 + discount * later - q + trace * discount * error
            total += error**2 / noise
    assert loss(hidden, batch).item() == pytest.approx(total.item() / 20, rel=1e-4)

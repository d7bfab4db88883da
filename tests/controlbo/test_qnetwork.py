"""The Q-network and its loss, against loops written from their definitions."""

import numpy as np
import pytest
import torch

from adapters.evolution.actions import Actions
from controlbo.policies.network import QNetwork, TrainingBatch, conservative_loss
from controlbo.policies.policy import BatchedPolicy, allowed_bins
from experiments_db.vocabulary.inputs import Variable

ACTIONS = Actions({"a": Variable(low=0, high=1), "b": Variable(choices=["x", "y", "z"]), "c": Variable(low=0, high=1)})


@pytest.fixture
def network():
    torch.manual_seed(0)
    made = QNetwork(5, 3)
    made.heads.data.normal_()
    made.mamba.pace.bias.data += 3  # so that the scan matters
    return made


def test_the_recurrent_step_equals_the_whole_pass_and_keeps_a_state_of_fixed_size(network):
    weights = {name: value.numpy() for name, value in network.state_dict().items()}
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
    whole = network(torch.tensor(states), torch.tensor(bins)).detach().numpy()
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


def test_the_loss_and_its_gradient_are_those_of_the_three_terms():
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
    loss = conservative_loss(q, TrainingBatch(None, bins, rewards, real), torch.tensor(allowed_bins(ACTIONS)), 0.7, 2.0)
    assert loss.item() == pytest.approx(expected.item())
    torch.testing.assert_close(torch.autograd.grad(loss, q), torch.autograd.grad(expected, q))

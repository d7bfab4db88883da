"""Training and the BoTorch model on a CUDA GPU. All of these skip without one."""

import numpy as np
import pytest
import torch

from tests.kit import SIMPLE, TOKAMAK, edited

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

DYNAMICS = edited(TOKAMAK, "[method.dynamics]\n", '[method.dynamics]\ndevice = "cuda"\n')
POLICY = """
[method.policy]
epochs = 2
device = "cuda"
[adapter]
kind = "evolution"
generations = 10
budgets = [50]
tuning = 64
"""


@pytest.mark.parametrize("text", [DYNAMICS, POLICY], ids=["dynamics", "policy"])
def test_training_leaves_the_callers_random_numbers_alone(lab, text):
    campaign = lab.open(text)
    campaign.collect(128)
    torch.cuda.manual_seed(7)
    before = torch.cuda.get_rng_state()
    campaign.train()
    assert torch.equal(torch.cuda.get_rng_state(), before)


@pytest.mark.parametrize("warp", ["", ", log = true"])
def test_the_botorch_posterior_is_that_of_the_cpu(lab, warp):
    x = np.linspace(0, 10, 9)
    text = SIMPLE.replace('"maximize"', '"maximize"' + warp)
    model = lab.open(text, {"x": x, "y": 2 + np.sin(x / 2)}).botorch_model()
    found = {}
    for device in ("cpu", "cuda"):
        settings = torch.tensor([[1.0], [6.0]], dtype=torch.float64, device=device, requires_grad=True)
        posterior = model.posterior(settings)
        assert posterior.rsample().device.type == device
        found[device] = [posterior.mean, posterior.variance, *torch.autograd.grad(posterior.mean.sum(), settings)]
    torch.testing.assert_close(found["cuda"], found["cpu"], check_device=False)

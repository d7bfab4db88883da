"""Mamba's selective scan: a linear recurrence whose decay, input and read-out change at each step.

    h[t] = exp(delta[t] a) h[t - 1] + delta[t] x[t] b[t], starting from zero
    y[t] = sum over the state of h[t] c[t]

x, delta and y are (batch, length, channels), a is (channels, state), and b and c are (batch, length, state).
No delta may be negative and no a positive. Gradients are of the first order only.
"""

from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from experiments_db.vocabulary.extras import needs_extra


def selective_scan(x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """y, (batch, length, channels): from the fused kernel for float32 on a CPU, and else from `parallel_scan`."""
    if any(tensor.dtype != torch.float32 or not tensor.is_cpu for tensor in (x, delta, a, b, c)):
        return parallel_scan(x, delta, a, b, c)
    _check_shapes(x, delta, a, b, c)  # the kernel checks no bounds
    with needs_extra("evolution", "Training a policy"):
        from controlbo.qmamba.fused import FusedScan
    return FusedScan.apply(x, delta, a, b, c)  # type: ignore[no-untyped-call]


def parallel_scan(x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """y, (batch, length, channels), on any device, with linear work and logarithmic depth."""
    _check_shapes(x, delta, a, b, c)
    dtype = reduce(torch.promote_types, (tensor.dtype for tensor in (x, delta, a, b, c)))
    # Half precision would round a slow decay to 1.
    x, delta, a, b, c = (tensor.to(torch.promote_types(dtype, torch.float32)) for tensor in (x, delta, a, b, c))
    decay, inputs = (delta[..., None] * a).exp_(), (delta * x)[..., None] * b[:, :, None]
    states = _Recurrence.apply(decay, inputs)  # type: ignore[no-untyped-call]
    return (states @ c[..., None]).squeeze(-1).to(dtype)


def _check_shapes(x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> None:
    if not (
        (x.ndim, a.ndim) == (3, 2)
        and x.shape == delta.shape == (*x.shape[:2], a.shape[0])
        and b.shape == c.shape == (*x.shape[:2], a.shape[1])
    ):
        raise ValueError(
            "The scan takes x and delta (batch, length, channels), a (channels, state), and b and c "
            f"(batch, length, state), not {', '.join(str(tuple(tensor.shape)) for tensor in (x, delta, a, b, c))}"
        )


def accumulate(decay: Tensor, h: Tensor) -> Tensor:
    """Does h[:, t] += decay[:, t] h[:, t - 1] in place for t = 1, 2, ..., by joining the steps in pairs."""
    if h.shape[1] > 1:
        first, second = slice(0, -1, 2), slice(1, None, 2)
        h[:, second].addcmul_(decay[:, second], h[:, first])
        accumulate(decay[:, second] * decay[:, first], h[:, second])
        h[:, 2::2].addcmul_(decay[:, 2::2], h[:, 1:-1:2])
    return h


class _Recurrence(torch.autograd.Function):
    """Turns inputs into states in place, all (batch, length, channels, state). Its gradient is a scan in reverse."""

    @staticmethod
    def forward(ctx: Any, decay: Tensor, h: Tensor) -> Tensor:
        ctx.mark_dirty(h)
        ctx.save_for_backward(decay, accumulate(decay, h))
        return h

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dh: Tensor) -> tuple[Tensor, Tensor]:
        decay, h = ctx.saved_tensors
        following = torch.arange(h.shape[1], 0, -1, device=h.device) % max(h.shape[1], 1)  # t + 1, last step first
        dh = accumulate(decay.index_select(1, following), dh.flip(1)).flip(1)
        ddecay = torch.zeros_like(decay)
        torch.mul(dh[:, 1:], h[:, :-1], out=ddecay[:, 1:])
        return ddecay, dh

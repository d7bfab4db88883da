"""Measures the time and memory of the selective scan, beside a torch loop and mambapy's parallel scan."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import torch
from mambapy.pscan import pscan

from controlbo.qmamba.scan import parallel_scan, selective_scan
from tests.benchmarks.publishing import publish, table

BATCH, LENGTH, CHANNELS, STATE = 32, 1_500, 28, 32


def loop(x, delta, a, b, c):
    """Discretises inside the loop, where a step's tensors fit in the cache."""
    h, ys = x.new_zeros(len(x), *a.shape), []
    steps = (tensor.unbind(1) for tensor in (delta[..., None], (delta * x)[..., None], b[:, :, None], c[..., None]))
    for step, u, bt, ct in zip(*steps, strict=True):
        h = torch.addcmul(u * bt, torch.exp(step * a), h)
        ys.append(h @ ct)
    return torch.stack(ys, 1).squeeze(-1)


def mambapy(x, delta, a, b, c):
    states = pscan(torch.exp(delta[..., None] * a), (delta * x)[..., None] * b[:, :, None])
    return (states @ c[..., None]).squeeze(-1)


SCANS = {  # the function and its threads
    "Fused kernel": (selective_scan, 1),
    "Fused kernel, 2 threads": (selective_scan, 2),
    "Our parallel scan": (parallel_scan, 1),
    "Torch loop": (loop, 1),
    "mambapy's parallel scan": (mambapy, 1),
}


def problem(length):
    """The five inputs, with delta and a as a Mamba block starts them, and the gradient of y."""
    torch.manual_seed(0)
    x, dy, b, c = (torch.randn(BATCH, length, width) for width in (CHANNELS, CHANNELS, STATE, STATE))
    delta = torch.empty_like(x).uniform_(-6.9, -2.3).exp_()  # 0.001 to 0.1
    a = -torch.arange(1.0, STATE + 1).repeat(CHANNELS, 1)
    return [tensor.requires_grad_() for tensor in (x, delta, a, b, c)], dy


def both_ways(scan, inputs, dy):
    start = time.perf_counter()
    y = scan(*inputs)
    gradients = torch.autograd.grad(y, inputs, dy)
    return time.perf_counter() - start, [y.detach(), *gradients]


def memory(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def measure_here(name, file, repeats):
    """Runs in a process of its own, so that the peak of memory is that of one scan."""
    scan, threads = SCANS[name]
    torch.set_num_threads(threads)
    both_ways(scan, *problem(4))  # loads the code
    inputs, dy = problem(LENGTH)
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
    before = memory("VmRSS")
    first, results = both_ways(scan, inputs, dy)
    extra = memory("VmHWM") - before
    seconds = min([first, *(both_ways(scan, inputs, dy)[0] for _ in range(repeats - 1))])
    torch.save({"seconds": seconds, "extra": extra, "results": results}, file)


def measure(name, repeats):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "run.pt")
        command = [sys.executable, "-m", __spec__.name, "--repeats", str(repeats), "--measure", name, str(file)]
        subprocess.run(command, check=True)
        return SimpleNamespace(**torch.load(file))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="passes of each scan; the fastest counts")
    parser.add_argument("--write", action="store_true", help="put the table into docs/results.md")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return measure_here(*args.measure, args.repeats)
    runs = {name: measure(name, args.repeats) for name in SCANS}
    fused, looped = runs["Fused kernel"], runs["Torch loop"]
    error = max(
        float((found - right).abs().max() / right.abs().max())
        for run in runs.values()
        for found, right in zip(run.results, looped.results, strict=True)
    )
    assert error < 1e-4, f"the scans differ by {error:.1e}"
    targets = {"Torch loop": "at least 5 in time and in memory", "mambapy's parallel scan": "at least 10 in time"}
    rows = [
        [
            name,
            f"{run.seconds * 1e3:,.0f} ms",
            f"{run.extra / 1e6:,.0f} MB",
            f"{run.seconds / fused.seconds:.1f}",
            f"{run.extra / fused.extra:.1f}",
            targets.get(name, ""),
        ]
        for name, run in runs.items()
    ]
    headers = ["Scan", "Time", "Extra peak memory", "Time / fused", "Memory / fused", "Target ratio"]
    about = (
        f"Forward and backward in float32 at batch {BATCH}, length {LENGTH:,}, {CHANNELS} channels and state {STATE}: "
        f"the fastest of {args.repeats} passes, on one thread unless stated, with {os.cpu_count()} cores, "
        f"torch {version('torch')}, numba {version('numba')} and mambapy {version('mambapy')}. "
        f"The output and the five gradients differ from the loop's by at most {error:.0e} of their largest value."
    )
    publish("scan", f"{table(headers, rows)}\n\n{about}", args.write)


if __name__ == "__main__":
    main()

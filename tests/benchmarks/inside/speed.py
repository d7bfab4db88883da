"""A warm forecast beside an `ask`, and the exported step in onnxruntime beside the same step in torch."""

import time
from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
import torch

from controlbo import Campaign
from controlbo.surrogates.inside.exporting import Step
from controlbo.surrogates.priors.dynamics.precursors import WINDOW
from tests.benchmarks.multiscale import tokamak


def _median_time(work, repeats):
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def _as_trained(model):
    """One step of each of the model's own modules, without the scaling."""
    layout = model.layout
    states, actuators = (torch.zeros(1, 1, layout.width(names)) for names in (layout.states, layout.actuators))
    for member in model.dynamics:
        member(states, actuators)
    for head in model.precursors.values():
        features = head.features(states.numpy(), actuators.numpy())[:, 0]
        head.lasting(features, 0.0, np.linspace(0, WINDOW, 7), head.usual.exp().numpy()[None], 0.1)


def run(folder, seed):
    """On the demo's tokamak, with an archive of 1,000 shots and 10 of the campaign's own."""
    with Campaign.open(tokamak.archive_file(folder, "base", 1000, seed)) as campaign:
        campaign.run(10 - campaign.status()["trials"]["completed"])
        shot = campaign.shot(1000, "archive")
        log = pd.DataFrame({"time": shot.traces["beta"].time} | {name: one.values for name, one in shot.traces.items()})
        ask = _median_time(lambda: campaign.abandon(campaign.ask({"beta_n": 3.2})), 5)
        trial, ends = campaign.ask({"beta_n": 3.2}), iter(range(60, 200, 3))
        forecast = _median_time(lambda: campaign.forecast(log[: next(ends)], trial=trial), 40)
        campaign.abandon(trial)
        described, forecaster = campaign.export(folder / "model.onnx"), campaign._kind.forecaster(None)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    torch.set_num_threads(1)
    session, step = onnxruntime.InferenceSession(described["file"], options), Step(forecaster.model, forecaster.widths)
    memories, gap = [np.zeros(described["memory"], np.float32)] * 2, 0.0
    with torch.inference_mode():
        for _, row in log.iterrows():
            inputs = {part: row[list(described[part])].to_numpy(np.float32) for part in ("states", "actuators")}
            feed, tensors = inputs | {"memory": memories[0]}, [*map(torch.tensor, (*inputs.values(), memories[1]))]
            both = session.run(None, feed), [one.numpy() for one in step(*tensors)]
            gap = max(gap, *(float(np.abs(a - b).max()) for a, b in zip(*both, strict=True)))
            memories = [own[-1] for own in both]
        exported, eager = _median_time(lambda: session.run(None, feed), 2000), _median_time(lambda: step(*tensors), 500)
        trained = _median_time(partial(_as_trained, forecaster.model), 500)
    return {"trained": trained, "ask": ask, "forecast": forecast, "exported": exported, "torch": eager, "gap": gap}

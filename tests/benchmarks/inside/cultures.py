"""A culture whose batches differ in vigour, with each plan run twice on the same luck: left alone, and replanned."""

import numpy as np

from controlbo import Campaign
from tests.benchmarks.multiscale.culture import EXAMPLE, LIMIT, MODEL

VIGOUR = 0.05  # the relative standard deviation of the growth rate
ROUNDS, BATCH = 5, 3
PLANS = 12
EVERY = 24  # h


def prepared(folder, seed):
    """Gives the file of a campaign that has its archive, its model, and the traces of its first rounds."""
    file, rng = folder / f"culture {seed}.toml", np.random.default_rng(seed)
    file.write_text(f"seed = {seed}\n{EXAMPLE.read_text()}")
    with Campaign.open(file) as campaign:
        if not campaign.status()["model"]:
            MODEL["logged"](MODEL["grow"](MODEL["step_feeds"](rng), rng, VIGOUR), rng).to_csv(
                file.with_suffix(".csv"), index=False
            )
            campaign.import_files(file.with_suffix(".csv"))
            campaign.train()
            for _ in range(ROUNDS):
                for trial in campaign.ask_many(BATCH):
                    campaign.tell(trial, file=MODEL["batch"](trial.waveforms["feed"], [seed, trial.id], VIGOUR))
    return file


def run(folder, seed):
    """Every plan is `best`. These batches teach the campaign nothing, so each is a test of the same knowledge."""
    found = []
    with Campaign.open(prepared(folder, seed)) as campaign:
        best = campaign.best().parameters
        for number in range(PLANS):
            trial, luck = campaign.ask(fix=best, new=True), [seed, 1000 + number]
            alone = log = MODEL["batch"](trial.waveforms["feed"], luck, VIGOUR)
            inside = []
            for now in range(EVERY, 200, EVERY):
                said = campaign.forecast(alone[alone["time"] <= now], parameters=best)["outcomes"]
                truth = {"titre_end": alone["titre"].iloc[-1], "peak_lactate": alone["lactate"].max()}
                inside += [said[name]["low"] - 1e-9 <= truth[name] <= said[name]["high"] + 1e-9 for name in truth]
                trial = campaign.replan(trial, log[log["time"] <= now])
                log = MODEL["batch"](trial.waveforms["feed"], luck, VIGOUR)
            campaign.fail(trial, "not fired")
            row = [own["lactate"].max() > LIMIT for own in (alone, log)] + [
                own["titre"].iloc[-1] for own in (alone, log)
            ]
            found.append([*row, np.mean(inside)])
    keys = ("violations alone", "violations", "titre alone", "titre", "inside")
    return dict(zip(keys, np.mean(found, axis=0).tolist(), strict=True))

"""`gp` with no history and no model of the shot, against chance, on the demo's simulated tokamak."""

from functools import partial

import numpy as np

from tests.benchmarks.contestants import scratch_campaign
from tests.benchmarks.proving_ground.problem import CHANCE, HELD_OUT, TUNING, Problem, Table

CHECKPOINTS = (20, 40)
FLAT_TOP = 4.0  # s
CAMPAIGN = f"""
name = "tearing"

[parameters]
ech_center = {{ low = 0.2, high = 0.8 }}
ech_width = {{ low = 0.03, high = 0.15 }}
ech_power = {{ low = 0.0, high = 2.8 }}

[context.beta_n]
low = 2.9
high = 3.5

[outcomes.time_to_tearing]
goal = "maximize"
unit = "s"
ceiling = {FLAT_TOP}
event = {{ signal = "n1rms", above = 12.0, hold = 0.05 }}

[method]
aim = "every_shot"

[adapter]
kind = "tokamak"
"""
SWITCHES = ("beams", "waveforms", "rotation", "profiles", "wall", "drift", "poor_data")
MISBEHAVIOUR = "".join(f"{switch} = true\n" for switch in SWITCHES) + (
    '[context.clean_shots]\nlow = 1\nhigh = 6\nsince = "disrupted"\n[outcomes.disrupted]\n'
)
SCENARIOS = {  # each with the end of its campaign file
    "offset_0": (HELD_OUT, "offset = 0.0\n"),
    "offset_0.06": (TUNING, "offset = 0.06\n"),
    "offset_0.12": (HELD_OUT, "offset = 0.12\n"),
    "every_misbehaviour": (TUNING, f"offset = 0.06\n{MISBEHAVIOUR}"),
}


def run(scenario, contestant, seed):
    """The percentage of stable shots. One that failed to start or ended early counts against it."""
    method = "random" if contestant == CHANCE else "gp"
    with scratch_campaign(f"seed = {seed}{CAMPAIGN}{scenario}") as campaign:
        result = campaign.simulate([method], shots=max(CHECKPOINTS), seeds=1)
    stable = np.array(result["methods"][method]["runs"][0]["outcomes"], dtype=float) >= FLAT_TOP
    return {f"first {n}": 100 * stable[:n].mean() for n in CHECKPOINTS}


PROBLEMS = [
    Problem(f"tokamak/{name}", half, partial(run, scenario), {CHANCE: 20})
    for name, (half, scenario) in SCENARIOS.items()
]
TABLES = [Table(None, f"Stable of the first {n} shots, %", [f"first {n}"], PROBLEMS, ".0f") for n in CHECKPOINTS]

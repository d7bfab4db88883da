"""How often the 95% intervals of `predict` hold the truth, on the proving ground's smooth test functions.

python -m tests.benchmarks.coverage --write
"""

import argparse

import numpy as np
import pandas as pd

from tests.benchmarks.contestants import scratch_campaign, unit_campaign
from tests.benchmarks.proving_ground.functions import SMALL, Instance
from tests.benchmarks.publishing import Excerpt, estimate, publish, table

PROBLEMS = ("branin_2", "gramacy_2", "plateaus_5", "hartmann_6", "rosenbrock_8", "levy_10")
SHOTS_PER_DIMENSION = 12
PREDICTIONS = 100


def held(name, seed):
    """For random settings, whether the interval of a model of other random shots holds the noiseless value."""
    instance, rng = Instance(SMALL[name][1], seed), np.random.default_rng(seed)
    shots, new = (
        pd.DataFrame(rng.random((count, len(instance.names))), columns=instance.names)
        for count in (SHOTS_PER_DIMENSION * len(instance.names), PREDICTIONS)
    )
    shots["f"] = [instance.measure(setting)["f"] for setting in shots.to_dict("records")]
    with scratch_campaign(unit_campaign(instance.names, [], seed), {"history": shots}) as campaign:
        predicted = campaign.predict(new)
    truth = pd.Series([instance.truth(setting)["f"] for setting in new.to_dict("records")])
    return truth.between(predicted["f.low"], predicted["f.high"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--write", action="store_true", help="update docs/results.md")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    shares = 100 * np.array([[held(name, seed).mean() for seed in seeds] for name in PROBLEMS])
    row = ["Held, %", *(estimate(own, ".0f") for own in shares), estimate(shares.mean(axis=0), ".1f")]
    worst = PROBLEMS[shares.mean(axis=1).argmin()]
    shown = Excerpt(without=[name for name in PROBLEMS if name != worst])
    publish("coverage", table(["", *PROBLEMS, "All"], [row]), args.write, shown)


if __name__ == "__main__":
    main()

"""What `sem` gains where the errors of shots differ tenfold.

python -m tests.benchmarks.known_errors --write
"""

import argparse

import numpy as np
from joblib import Parallel, delayed

from controlbo import Campaign
from tests.benchmarks.publishing import estimate, publish, table

SHOTS = 40
ERRORS = (0.03, 0.3)  # in heights of the peak. Each shot has one of them, by chance
WIDTH = 0.3  # in ranges


def regret(size, seed, told):
    """Gives how far the recommended setting falls short of a peak of height 1."""
    rng = np.random.default_rng(seed)
    centre = rng.uniform(0.2, 0.8, size)
    names = [f"x{i}" for i in range(size)]

    def height(setting):
        distance = np.linalg.norm([setting[name] for name in names] - centre)
        return np.exp(-((distance / WIDTH) ** 2) / 2)

    with Campaign(parameters=dict.fromkeys(names, (0, 1)), outcomes={"y": "maximize"}, seed=seed) as campaign:
        for error in rng.choice(ERRORS, SHOTS):
            trial = campaign.ask()
            campaign.tell(trial, height(trial.parameters) + rng.normal(0, error), sem=error if told else None)
        return 1 - height(campaign.best().parameters)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--write", action="store_true", help="update docs/results.md")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    rows = []
    for size in (2, 4):
        plain, told = (
            np.array(Parallel(2)(delayed(regret)(size, seed, told) for seed in seeds)) for told in (False, True)
        )
        ratio = f"{told.mean() / plain.mean():.2f}"
        rows.append([size, *(estimate(100 * own, ".1f") for own in (plain, told, plain - told)), ratio])
    headers = ["Parameters", "Regret without `sem`, %", "With it, %", "Gain, paired", "Ratio"]
    publish("known errors", table(headers, rows), args.write)


if __name__ == "__main__":
    main()

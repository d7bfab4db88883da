"""The dynamics model on the real MAST traces.

Three shots train it, one stops the training, and the last is held out. The file has no actuators, so five magnetic
probes stand in. They nearly measure the current, so this checks that real traces train, and is no forecast.

python -m tests.benchmarks.recorded
"""

import argparse
import warnings

from controlbo import ControlboWarning
from tests.benchmarks.contestants import scratch_campaign
from tests.kit import DATA, ROOT


def mast(seed):
    text = (ROOT / "docs/examples/mast.toml").read_text()
    with scratch_campaign(f"seed = {seed}\n{text}") as campaign:
        campaign.import_files([DATA / "mast/train.csv"])
        with warnings.catch_warnings(action="ignore", category=ControlboWarning):  # these shots have no event
            figures = campaign.train()["validation"]["states"]["plasma_current"]
    return (
        f"The rollout misses the plasma current by {figures['error']:.0f} kA rms, against "
        f"{figures['error_if_nothing_changes']:.0f} kA if nothing changes. Its 90% interval holds "
        f"{figures['coverage_90']:.0%} of the samples."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100, help="settings were chosen on seeds from 1000")
    print(mast(parser.parse_args().seed))


if __name__ == "__main__":
    main()

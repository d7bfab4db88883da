"""Measures the CPU time for a sheet of one's own rows to go in, and to be given again.

Run it as `python -m tests.benchmarks.sheets`. It fails if ten times the rows take more than twelve times as long.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from controlbo import Campaign

SIZES = 200, 2000
MOST = 12
REPEATS = 3
CAMPAIGN = """
[parameters]
heat = { low = 20, high = 120, unit = "°C" }
solvent = { choices = ["DMF", "THF"] }

[outcomes]
yield = { goal = "maximize", unit = "%" }

[recorded]
key = "Sample ID"

[method]
kind = "random"
"""


def seconds(rows: int, keyed: bool) -> list[float]:
    """Gives the times of the first and the second `tell_many`."""
    rng = np.random.default_rng(0)
    own = pd.DataFrame({"heat": rng.uniform(20, 120, rows), "solvent": "THF", "yield": rng.uniform(0, 100, rows)})
    own["Sample ID"] = [f"JD-{row}" if keyed else None for row in range(rows)]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "campaign.toml")
        file.write_text(CAMPAIGN, encoding="utf-8")
        sheet = Path(folder, "batch.csv")
        with Campaign.open(file) as campaign:
            campaign.ask_many(4, sheet=sheet)
            pd.concat([pd.read_csv(sheet), own]).to_csv(sheet, index=False)
            spent = []
            for changed in (rows, 0):
                start = time.process_time()
                assert len(campaign.tell_many(sheet)) == changed
                spent.append(time.process_time() - start)
    return spent


def main() -> None:
    seconds(10, keyed=False)  # imports and caches
    worst = 0.0
    print(f"| Rows | Given | {SIZES[0]:,} rows | {SIZES[1]:,} rows | Ratio |\n|---|---|---|---|---|")
    for keyed in (False, True):
        few, many = (np.min([seconds(rows, keyed) for _ in range(REPEATS)], axis=0) for rows in SIZES)
        for label, short, long in zip(("first", "again"), few, many, strict=True):
            kind = "With keys" if keyed else "Without keys"
            print(f"| {kind} | {label} | {short:.2f} s | {long:.2f} s | {long / short:.1f} |")
            worst = max(worst, long / short)
    sys.exit(int(worst > MOST))


if __name__ == "__main__":
    main()

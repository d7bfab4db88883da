"""Plays seeded campaigns that mix the features around the gate, and judges each by the machine's own log.

python -m tests.benchmarks.mixed --campaigns 500
python -m tests.benchmarks.mixed --sabotage
python -m tests.benchmarks.mixed --replay SEED

It fails on any finding. With --sabotage it breaks one line of the gate at a time, and fails unless each is caught.
"""

import argparse
import gc
import sys
import time
from collections import Counter

from tests.benchmarks.publishing import table
from tests.mixed.playing import play, story
from tests.mixed.sabotage import SABOTAGES, catch


def play_all(seeds):
    """Prints the first finding of each campaign, and then the counts. Says whether all passed."""
    counts = Counter()
    refusals = Counter()
    times = Counter()
    campaigns = Counter()
    failed = []
    began = time.process_time()
    for seed in seeds:
        played = play(seed)
        counts += played.counts
        refusals += played.refusals
        times += played.drawn
        campaigns.update(played.drawn.keys())
        if played.findings:
            failed.append(seed)
            print(f"Seed {seed}: {worded(played.findings[0])}", flush=True)
    seconds = (time.process_time() - began) / len(seeds)
    totals = [["campaigns", len(seeds)], *sorted(counts.items()), ["campaigns with a finding", len(failed)]]
    print(table(["Count of", "In all"], totals), end="\n\n")
    print(table(["Refusal", "Calls"], sorted(refusals.items())), end="\n\n")
    print(table(["Drawn", "Campaigns", "Times"], [[name, campaigns[name], times[name]] for name in sorted(times)]))
    print(f"\nA campaign took {seconds:.2f} s of CPU. Seeds with a finding: {failed or 'none'}.")
    return not failed


def sabotage_all(names, seeds):
    """Says whether each sabotage was caught."""
    missed = False
    for name in names:
        if caught := catch(SABOTAGES[name], seeds):
            print(f"{name}: caught at seed {caught[0]}. {worded(caught[1])}", flush=True)
        else:
            print(f"{name}: NOT caught in {len(seeds)} campaigns.", flush=True)
            missed = True
    return not missed


def replay(seed):
    """Prints a campaign's log and all its findings. Says whether it passed."""
    played = play(seed)
    print(*story(played.log), *map(worded, played.findings), sep="\n")
    return not played.findings


def worded(finding):
    return f"[{finding.rule}] at entry {finding.entry}: {finding.text}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--campaigns", type=int, default=500, help="with --sabotage, the most for each")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--sabotage", nargs="*", choices=SABOTAGES, metavar="NAME", help="all, or those named")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print the log of one campaign")
    args = parser.parse_args()
    gc.set_threshold(100_000, 20, 20)  # frequent collections take a good share of the time
    chosen = range(args.first_seed, args.first_seed + args.campaigns)
    if args.replay is not None:
        passed = replay(args.replay)
    elif args.sabotage is not None:
        passed = sabotage_all(args.sabotage or SABOTAGES, chosen)
    else:
        passed = play_all(chosen)
    sys.exit(0 if passed else 1)

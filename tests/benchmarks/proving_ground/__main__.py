"""The default optimiser beside its peers, on recorded pools, test functions, ARES, the tokamak and transfer cases.

python -m tests.benchmarks.proving_ground --quick
python -m tests.benchmarks.proving_ground --write

To compare two states of the code, give each a label:

python -m tests.benchmarks.proving_ground --half tuning --first-seed 1000 --label before
python -m tests.benchmarks.proving_ground --half tuning --first-seed 1000 --label after --against before

Each run is stored as it ends, so a stopped command resumes. The peers' runs are in the repository. To make missing
ones, with the `benchmark` extra, and add them to it:

python -m tests.benchmarks.proving_ground --peers BoTorch BayBE Optuna Xopt Ax chance work-round
python -m tests.benchmarks.proving_ground --peers "Xopt trust region" "Xopt safety"
python -m tests.benchmarks.proving_ground --keep
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from tests.benchmarks.proving_ground.datasets import DATA
from tests.benchmarks.proving_ground.problem import CHANCE, CONTROLBO, HELD_OUT, TUNING
from tests.benchmarks.proving_ground.records import DISTRIBUTIONS, STORED, Records, known, source_digest
from tests.benchmarks.proving_ground.running import run_missing
from tests.benchmarks.proving_ground.suites import SUITES, problems_of
from tests.benchmarks.proving_ground.tables import LEGEND, render
from tests.benchmarks.publishing import publish

PEERS = tuple(DISTRIBUTIONS)
SEEDS, QUICK_SEEDS = 20, 5
RUNS = Path(__file__).parents[3] / "build" / "proving_ground"


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    add("--problems", nargs="+", metavar="TEXT", help="those whose name, such as find_best/snar, holds any of these")
    add("--half", choices=TUNING + HELD_OUT, help="choose defaults on the tuning half only")
    add("--seeds", type=int, help=f"default: {SEEDS}")
    add("--first-seed", type=int, default=100, help="choose defaults on seeds from 1000")
    add("--quick", action="store_true", help=f"{QUICK_SEEDS} seeds")
    add("--workers", type=int, default=2)
    add("--label", help="the name to store controlbo's runs under (default: a digest of its source)")
    add("--against", nargs="+", default=[], metavar="LABEL", help="more columns, from earlier commands")
    add("--code", type=Path, help="a checkout whose controlbo to run in place of this one")
    add("--runs", type=Path, default=RUNS, help="the folder that keeps the runs (default: build/proving_ground)")
    add("--show", action="store_true", help="run nothing, and show what is stored")
    add("--peers", nargs="+", choices=PEERS, help="make the missing runs of these peers, and show nothing")
    add("--keep", action="store_true", help="copy the peers' runs from --runs into the repository")
    add("--write", action="store_true", help="update docs/results.md")
    args = parser.parse_args(arguments)
    if args.code and not (args.code / "controlbo" / "__init__.py").exists():
        parser.error(f"{args.code} is not a checkout of controlbo.")
    if args.label in PEERS:
        parser.error(f"{args.label!r} is a peer. Choose another label.")
    if absent := [label for label in args.against if not Records(args.runs, label).scores]:
        parser.error(f"{args.runs} has no runs under the label {absent[0]!r}.")
    if args.write and (args.problems or args.half or args.quick or args.against):
        parser.error("--write takes whole suites, without --problems, --half, --quick or --against.")
    if min(args.workers, SEEDS if args.seeds is None else args.seeds) < 1:
        parser.error("--seeds and --workers must be at least 1.")
    return args


def chosen(args):
    """For each suite, its tables with the problems to show in each."""
    if not DATA.exists():
        print(f"The recorded pools are left out: {DATA} is absent. See docs/reference/data.md.", file=sys.stderr)

    def wanted(problem):
        named = not args.problems or any(text in problem.name for text in args.problems)
        return named and args.half in (None, *problem.halves) and (DATA.exists() or not problem.needs_data)

    suites = [[replace(spec, problems=[*filter(wanted, spec.problems)]) for spec in SUITES[n]] for n in args.suites]
    suites = [[spec for spec in tables if spec.problems] for tables in suites]
    if not any(suites):
        raise SystemExit("No problem matches these options.")
    return suites


def jobs(suites, seeds, names):
    """Seed by seed within a suite, so that a command that is stopped leaves an even sample.

    `names(problem, i)` says who runs the i-th seed.
    """
    return [
        (name, problem.name, seed)
        for tables in suites
        for i, seed in enumerate(seeds)
        for problem in problems_of(tables).values()
        for name in names(problem, i)
    ]


def main(arguments=None):
    args = parse(arguments)
    if args.keep:
        for peer in PEERS:
            print(f"{peer}: {Records(STORED, peer).absorb(Records(args.runs, peer))} new runs")
        return
    if args.code:
        sys.path.insert(0, str(args.code.resolve()))  # nothing has imported controlbo yet
    suites, label = chosen(args), args.label or f"{CONTROLBO}-{source_digest()}"
    seeds = range(args.first_seed, args.first_seed + (args.seeds or (QUICK_SEEDS if args.quick else SEEDS)))

    def names(problem, i):
        if args.peers:
            return [peer for peer, count in problem.peers.items() if peer in args.peers and i < count]
        return [label, CHANCE] if CHANCE in problem.peers else [label]  # chance is cheap on any seeds

    failures = 0 if args.show else run_missing(jobs(suites, seeds, names), args.runs, args.workers)
    if not args.peers:
        own = {key: scores for key, scores in known(args.runs, label).items() if key[1] in seeds}
        runs = {args.label or CONTROLBO: own} | {name: known(args.runs, name) for name in (*args.against, *PEERS)}
        for spec in (spec for tables in suites for spec in tables):
            publish(spec.name, render(spec, runs), args.write and spec.name and not failures, spec.excerpt)
        print(LEGEND)
    if failures:
        raise SystemExit(f"{failures} runs failed, and are left out. The same command tries them again.")


if __name__ == "__main__":
    main()

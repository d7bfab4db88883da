"""Makes the runs that are missing, and stores each as it finishes."""

import sys
import time
import traceback
from contextlib import nullcontext
from multiprocessing import get_context

from tests.benchmarks.contestants import one_quiet_thread
from tests.benchmarks.proving_ground.problem import CONTROLBO
from tests.benchmarks.proving_ground.records import DISTRIBUTIONS, Records, known, versions
from tests.benchmarks.proving_ground.suites import PROBLEMS


def run_one(job):
    """The job, its CPU seconds, and its scores or else the traceback."""
    name, problem, seed = job
    start = time.process_time()
    try:
        outcome = PROBLEMS[problem].run(name if name in DISTRIBUTIONS else CONTROLBO, seed)
    except Exception:
        outcome = traceback.format_exc()
    return job, time.process_time() - start, outcome


def run_missing(jobs, folder, workers):
    """Each job is (peer or label, problem, seed). Gives the number that failed, which are not stored."""
    done = {name: known(folder, name) for name in {job[0] for job in jobs}}
    jobs = [job for job in dict.fromkeys(jobs) if job[1:] not in done[job[0]]]
    if not jobs:
        return 0
    records = {name: Records(folder, name) for name in {job[0] for job in jobs}}
    for name, own in records.items():
        own.claim(versions(name))
    one_quiet_thread()
    failures = 0
    # Forked workers keep the path that --code chose.
    with get_context("fork").Pool(workers) if workers > 1 else nullcontext() as pool:
        finished = pool.imap_unordered(run_one, jobs) if pool else map(run_one, jobs)
        for count, ((name, problem, seed), seconds, outcome) in enumerate(finished, 1):
            progress = f"{count} of {len(jobs)}: {name} on {problem}, seed {seed}"
            if isinstance(outcome, str):
                failures += 1
                print(f"{progress}, failed\n{outcome}", file=sys.stderr)
            else:
                records[name].add(problem, seed, seconds, outcome)
                if sys.stderr.isatty():
                    print(f"{progress}\033[K", end="\r", file=sys.stderr)
    return failures

"""The suites by name, each as its tables. They run in this order."""

from tests.benchmarks.proving_ground import ares, functions, pools, stated, tokamak, transfer, working_point

SUITES = {
    "every_shot": pools.EVERY_SHOT_TABLES,
    "find_best": pools.FIND_BEST_TABLES,
    "functions": functions.TABLES,
    "many_dimensions": functions.MANY_DIMENSIONS_TABLES,
    "stated": stated.TABLES,
    "ares": ares.TABLES,
    "tokamak": tokamak.TABLES,
    "transfer": transfer.SIMULATED_TABLES,
    "real_transfer": transfer.RECORDED_TABLES,
    "working_point": working_point.TABLES,
    "working_point_variants": working_point.VARIANT_TABLES,
}


def problems_of(tables):
    """By name, with the baselines that they are paired with."""
    shown = [problem for table in tables for problem in table.problems]
    return {own.name: own for problem in shown for own in (problem.baseline, problem) if own}


PROBLEMS = problems_of([table for tables in SUITES.values() for table in tables])

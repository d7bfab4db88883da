"""The one loop that every adapter meets: observe, propose, record, run, record."""

from collections.abc import Iterator

from adapters.protocols import Adapter, Finite
from controlbo.planner import Planner
from experiments_db.entries import salvaged_result
from experiments_db.errors import InputError, listing
from experiments_db.records import Result, Trial


def drive(planner: Planner, adapter: Adapter, shots: int) -> Iterator[Trial]:
    """Fires `shots` shots, and gives each trial once its result is stored."""
    if unknown := [trial.id for trial in planner.log.all() if trial.state == "running"]:
        raise InputError(
            f"Trial {listing(unknown)} was running when the last `run` stopped, so it may have been fired. "
            "It will not be fired again. Settle it with `tell` or `fail`, and then run again."
        )
    fired = 0
    while fired < shots:
        trial = _next_trial(planner, adapter)
        # The machine is touched only once `running` is on disk.
        if planner.log.move(trial.id, "running"):
            result = salvaged_result(planner.problem, adapter.run(trial))
            fired += 1
            yield planner.settle(trial.id, "completed" if result.failed is None else "failed", result)


def _next_trial(planner: Planner, adapter: Adapter) -> Trial:
    """A new trial. One that an earlier driver proposed and never fired may be stale, so it is abandoned."""
    context = planner.context(adapter.observe())
    for trial in planner.log.all():
        if trial.state == "proposed" and trial._driven:
            planner.log.move(trial.id, "abandoned", Result(failed="the run stopped before it was fired"))
    candidates = adapter.candidates(context) if isinstance(adapter, Finite) else None
    proposed = planner.propose(context, candidates, driven=True, origin=adapter.origin)
    assert proposed
    return proposed

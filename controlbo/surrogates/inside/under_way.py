"""Checks the traces of a shot under way, and puts them on the model's grid."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from controlbo.surrogates.priors.dynamics.sequences import Layout
from experiments_db.queries.derived import shot_clock
from experiments_db.queries.unfinished import sampled_times, so_far
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Trace
from experiments_db.vocabulary.signals import Derived, shot_end, without_fillers


@dataclass(frozen=True)
class UnderWay:
    """Now is the latest sample of any state. Nothing here depends on a later sample."""

    now: float  # s
    played: float  # s: how far the shot has surely come. Actuators may be logged sooner than states
    traces: dict[str, Trace]  # of the model's signals, on the shot's clock
    states: Array  # (1, K, S) up to the first step that has the latest sample
    actuators: Array  # (1, T, A), held from now on
    known: dict[str, Derived]  # the outcomes that are settled, and lower bounds

    @classmethod
    def of(cls, problem: Problem, layout: Layout, given: Mapping[str, Trace], planned: Collection[str]) -> "UnderWay":
        """The actuators that are `planned` need no trace."""
        signals = layout.states + layout.actuators
        headers = declared_headers(problem, list(given), signals)
        if lacking := [name for name in signals if name not in headers and name not in planned]:
            plan = " An actuator can also follow a trial's setting." * any(name in layout.actuators for name in lacking)
            raise InputError(f"The traces lack {listing(lacking)}. They have {listing(given) or 'nothing'}.{plan}")
        for name in filter(headers.__contains__, signals):
            if given[headers[name]].values.dtype.kind not in "biuf":
                raise InputError(f"The signal {name} holds text.")
        stated = [sampled_times(given[headers[name]]) for name in layout.states]
        if not any(map(len, stated)):
            raise InputError(f"The traces are empty: there is no sample of {listing(layout.states)} yet.")
        last = max(times[-1] for times in stated if len(times))
        past = {header: trace.until(last) for header, trace in given.items() if trace.time[0] <= last}
        shifted = shot_clock(problem, past)
        traces = {name: without_fillers(shifted[headers[name]]) for name in signals if headers.get(name) in shifted}
        traces = {name: trace for name, trace in traces.items() if np.isfinite(trace.values).any()}
        if lacking := [name for name in layout.actuators if name not in traces and name not in planned]:
            raise InputError(f"The traces have no sample of {listing(lacking)} yet.")
        now = float(max(sampled_times(traces[name])[-1] for name in layout.states if name in traces))
        _require_within(problem, layout, now, shifted.get(headers.get(getattr(problem.recorded.end, "signal", ""), "")))

        gridded = [layout.gridded(traces)]
        step = min(math.ceil(now / layout.step - 1e-3), layout.steps - 1)
        states = layout.features(gridded, layout.states)[:, : step + 1]
        logged = [sampled_times(given[headers[name]]) for name in layout.actuators if name in headers]
        ahead = max(times[-1] for times in (*logged, np.array([last])) if len(times)) - last
        # A file that starts within the shot's length may lack its beginning, and then its own clock is the shot's.
        late = last - now if problem.recorded.start is None and 0 < last - now < layout.steps * layout.step else 0
        return cls(
            now,
            now + ahead + late,
            traces,
            states,
            layout.features(gridded, layout.actuators),
            so_far(problem, past, now),
        )


def _require_within(problem: Problem, layout: Layout, now: float, ending: Trace | None) -> None:
    words, horizon = problem.time_in_words, layout.steps * layout.step
    if now < 0:
        raise InputError(f"The traces end at {words(now)}, before the shot's zero. See [recorded] start.")
    if now > horizon * (1 + 1e-6):
        raise InputError(
            f"The traces run to {words(now)}, which is past the model's horizon of {words(horizon)}. "
            "If that is not the shot's time, check [recorded] time_unit."
        )
    if ending and problem.recorded.end and 0 < (end := shot_end(ending, 0.0, problem.recorded.end)) <= now:
        raise InputError(f"The shot has ended at {words(end)}, by [recorded] end, so nothing is left to forecast.")

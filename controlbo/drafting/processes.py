"""Drafts a batch process from its traces: the profiles that were programmed, and the states that followed them."""

from collections.abc import Collection, Sequence

import numpy as np

from controlbo.drafting import guessing
from controlbo.drafting.template import Draft
from experiments_db.importing.survey import Survey
from experiments_db.vocabulary.errors import listing
from experiments_db.vocabulary.outcomes import SECONDS
from experiments_db.vocabulary.records import Trace

KNOTS = 8
LEAST_SHOTS = 5
STRAIGHT = 0.7  # the share of a programmed signal's samples that lie on the line through their neighbours
MOST_STATES = 12


def profiles_in(found: Survey, named: Sequence[str], goals: Collection[str]) -> list[str]:
    """Finds the signals that move much within a shot, and that the user has `named` as set or that look programmed."""
    profiles = []
    for header, traces in found.courses.items():
        traces = [trace for trace in traces if len(trace.time) >= KNOTS]
        if (
            header in goals
            or len(traces) < LEAST_SHOTS
            or guessing.is_countdown(header)
            or guessing.marks_event(header)
        ):
            continue
        means = [trace.values.mean() for trace in traces]
        moves = np.median([np.ptp(trace.values) for trace in traces]) > np.std(means) > 0
        if moves and (header in named if named else _looks_programmed(traces)):
            profiles.append(header)
    return profiles


def _looks_programmed(traces: Sequence[Trace]) -> bool:
    """An instrument's reading has noise, and a flag has only two values."""
    size = max(np.ptp(trace.values) for trace in traces)
    bends = np.concatenate([np.abs(np.diff(trace.values, 2)) for trace in traces])
    return bool((bends <= 1e-9 * size).mean() > STRAIGHT) and len({trace.values.max() for trace in traces}) > 2


def accumulates(traces: Sequence[Trace]) -> bool:
    """Says whether a signal mostly ends near its highest, as a product does."""
    return bool(np.median([(one.values[-1] - one.values.min()) / (np.ptp(one.values) or 1) for one in traces]) > 0.8)


def add_process(draft: Draft, found: Survey, profiles: Sequence[str]) -> None:
    draft.clock = found.recorded.get("time_unit", "s")
    for header in profiles:
        traces = found.courses[header]
        end = float(np.median([trace.time[-1] for trace in traces])) * SECONDS[draft.clock]
        span = guessing.span(np.unique(np.concatenate([trace.values for trace in traces])), log=False)
        draft.waveforms[header] = {"knots": KNOTS, "start": 0, "end": float(f"{end:.4g}"), **span}
    draft.states = [header for header in found.courses if header not in (*profiles, *draft.parameters)][:MOST_STATES]
    draft.guesses.append(
        f"{listing(profiles)} is taken for a profile that you set, by {KNOTS} knots. Choose with --parameters A,B. "
        "The old shots get the knots that fit their traces best."
    )
    if draft.states:
        draft.guesses.append(f"`train` will learn how {listing(draft.states)} respond. Run it after the import.")

"""The changes that a campaign's trials can undergo. Each is an entry of the journal, and may bring traces."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from experiments_db.storage.events import TRACED
from experiments_db.storage.journal import Entry
from experiments_db.vocabulary.cells import to_stored
from experiments_db.vocabulary.errors import warn
from experiments_db.vocabulary.records import Intervention, Origin, Result, State, Trace, Trial

INTERVENED = "intervened"  # the kind of an entry
SHOT_VALUES = 10**8  # in all the traces of one trial, as for an imported shot
TRACE_VALUES = 6 * 10**7  # in one trace. PostgreSQL sends a value as hex, and cannot send more than 1 GB
FEW_VALUES = 256  # Traces of no more are about as small as a proposal, and are synced with their scalars


class Change(NamedTuple):
    entry: Entry
    traces: Mapping[str, Trace] = {}


def _entry(kind: str, trial: Trial, **details: Any) -> Entry:
    """Each entry repeats its trial's setting, which tells that trial from another of the same number."""
    setting = {"parameters": trial.proposed or trial.parameters, "context": trial.context}
    return {"kind": kind, "trial": trial.id, **setting, **details}


def proposed(trial: Trial, memory: Mapping[str, Any], settings: str, origin: Origin) -> Change:
    proposal = {"wanted": trial.wanted, "prediction": trial.prediction, "driven": trial._driven}
    proposal["chooser"] = trial._chooser
    proposal |= {"waveforms": trial.waveforms} if trial.waveforms else {}
    return Change(_entry("proposed", trial, **proposal, origin=origin, memory=memory, settings=settings))


def ended(trial: Trial, state: State, result: Result) -> Change:
    stored = {"outcomes": to_stored(result.outcomes), "measured": result.measured, "at_least": sorted(result.at_least)}
    fired = {name: value for name, value in result.fired.items() if value != trial.parameters.get(name)}
    rare: dict[str, Any] = {"fired": fired or None, "machine": result.machine, "key": result.key, "note": result.note}
    rare["interventions"] = trial.interventions or None
    rare["when"] = result.when.isoformat() if result.when else None
    rare = {name: value for name, value in rare.items() if value is not None}
    entry = _entry(state, trial, result=stored | {"reason": result.failed} | rare)
    if result.derived:
        entry["derived"] = {name: result.outcomes[name] for name in result.derived}
    return Change(entry, _within_limits(trial.id, result.traces))


def intervened(trial: Trial, interventions: list[Intervention]) -> Change:
    """Gives a running trial all its `interventions` so far."""
    return Change(_entry(INTERVENED, trial, interventions=interventions))


def amended(
    original: Trial, old: Mapping[str, Any], new: Mapping[str, Any], reason: str, traces: Mapping[str, Trace] = {}
) -> Change:
    """`original` is the trial without its amendments, and `traces` are ones that it lacks."""
    entry = _entry("amended", original, old=old, new=to_stored(new), reason=reason)
    return Change(entry, _within_limits(original.id, traces))


def event(kind: str, **details: Any) -> Change:
    return Change({"kind": kind, **details})


def traced(entry: Entry, traces: Mapping[str, Trace]) -> Change:
    """Gives the change that brings the traces of an entry's trial."""
    details: Entry = {key: entry[key] for key in ("trial", "parameters", "context", "derived") if key in entry}
    return Change({"kind": TRACED, **details}, _within_limits(entry["trial"], traces))


def scalars_first(change: Change) -> list[Change]:
    """Splits a change in two if it has long traces, so that the rest of it does not depend on them."""
    if change.entry["kind"] == TRACED or sum(trace.values.size for trace in change.traces.values()) <= FEW_VALUES:
        return [change]
    return [Change(change.entry | {"traces_follow": True}), traced(*change)]


def _within_limits(number: int, traces: Mapping[str, Trace]) -> Mapping[str, Trace]:
    sizes = [trace.values.size for trace in traces.values()]
    if sum(sizes) <= SHOT_VALUES and max(sizes, default=0) <= TRACE_VALUES:
        return traces
    warn(
        f"Trial {number} is kept without its traces, which have {sum(sizes):,} values. The limit is {SHOT_VALUES:,} "
        f"in a shot, and {TRACE_VALUES:,} in one trace. Give fewer signals, or sample them less often."
    )
    return {}

"""Reads stored episodes as arrays to learn from."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from adapters.evolution.actions import Actions
from adapters.evolution.episodes import BEST, relative_floor
from adapters.evolution.search import FLOOR
from experiments_db.queries.history import History
from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.records import Array, Trace

# Episodes that agree in these share their optimum.
IDENTITY = ("problem", "function", "instance", "dimension", "mixed_with")
FEWEST = 10  # episodes
FAMILIES = 32  # each is one more input of the value in every generation


@dataclass(frozen=True)
class Corpus:
    """e episodes, padded to t generations."""

    states: Array  # (e, t, features)
    bins: Array  # (e, t, hyperparameters)
    rewards: Array  # (e, t): the drop in log10 error
    real: Array  # (e, t): false for padding
    room: Array  # (e, t): the decades from the error down to its floor
    family: Array  # (e,): tells apart the `FAMILIES` most common problems or functions, and is -1 for others

    def digest(self) -> str:
        return hashlib.sha256(
            b"".join(hashlib.sha256(part.tobytes()).digest() for part in vars(self).values())
        ).hexdigest()


def load_corpus(
    history: History, datasets: Sequence[str], features: Sequence[str], actions: Actions, optional: Sequence[str]
) -> Corpus:
    """An episode may lack the `optional` features, which then count as gaps."""
    shots = usable(history.frame(datasets)).reset_index(drop=True)
    row_of = {who: row for row, who in enumerate(zip(shots["dataset"], shots["shot"], strict=True))}
    signals, episodes, lacking = [*features, *actions.names, BEST], {}, dict[str, None]()
    for dataset in datasets:
        for number, traces in history.traces(dataset, signals):
            if (row := row_of.get((dataset, number))) is None:
                continue
            if absent := [name for name in signals if name not in traces and name not in optional]:
                lacking |= dict.fromkeys(absent)
            elif episode := _episode(traces, features, actions, f"Episode {number} of {dataset!r}"):
                episodes[row] = episode
    why = (
        f"lack the signals {listing(lacking)}" if lacking else f"have no whole generation with {BEST} before and after"
    )
    if len(episodes) < FEWEST:
        found = f"Of {len(shots)} shots in {listing(datasets)}, {len(shots) - len(episodes)} {why}. " * (
            len(shots) > len(episodes)
        )
        advice = "Map their headers under [recorded] columns." if lacking else "`collect` or `import` some."
        raise InputError(f"Training needs at least {FEWEST} episodes. {found}{advice}")
    if left_out := len(shots) - len(episodes):
        warn(f"{left_out:,} of {len(shots):,} shots are left out: they {why}.")
    states, bins, bests = zip(*episodes.values(), strict=True)
    shots = shots.loc[list(episodes)]
    room = _room(shots, bests)
    rewards = [-np.diff(own) for own in room]
    if not any(own.any() for own in rewards):
        raise InputError(
            f"{BEST!r} never falls in any episode. It must be the lowest value so far: negate what you maximise."
        )
    real = np.arange(max(map(len, bins))) < np.array([len(own) for own in bins])[:, None]

    def padded(parts: Sequence[Array], kind: type) -> Array:
        whole: Array = np.zeros((*real.shape, *parts[0].shape[1:]), kind)
        whole[real] = np.concatenate(parts)
        return whole

    return Corpus(
        padded(states, np.float32),
        padded(bins, np.int64),
        padded(rewards, np.float32),
        real,
        padded([own[:-1] for own in room], np.float32),
        _families(shots),
    )


def _families(shots: pd.DataFrame) -> Array:
    """A family of a few episodes would give their luck away, so it is not named."""
    named = shots.groupby([shots[name] for name in IDENTITY[:2] if name in shots] or np.zeros(len(shots)), dropna=False)
    sizes = (numbers := named.ngroup()).value_counts()
    return sizes.index[sizes >= 2 * FEWEST][:FAMILIES].get_indexer(pd.Index(numbers))


def _episode(
    traces: Mapping[str, Trace], features: Sequence[str], actions: Actions, which: str
) -> tuple[Array, Array, Array] | None:
    """States and bins for each generation, and the best values before each and after the last."""
    time = traces[BEST].time

    def column(name: str, numeric: bool = True) -> Array:
        trace = traces[name]
        if trace.values.ndim > 1 or (numeric and trace.values.dtype.kind not in "fiu"):
            raise InputError(f"{which}: {name} must be one number in each generation.")
        return trace.values[np.maximum(np.searchsorted(trace.time, time, "right") - 1, 0)]

    best = column(BEST)
    best = np.fmin.accumulate(np.where(np.isfinite(best), best, np.nan))
    if np.isfinite(best).sum() < 2:
        return None
    settings = [column(name, numeric=False)[:-1] for name in actions.names]
    bins = np.stack([actions.bins(name, own) for name, own in zip(actions.names, settings, strict=True)], axis=1)
    for step, i in np.argwhere(bins < 0)[:1]:
        given = settings[i].tolist()[step]
        raise InputError(f"{which}: at {time[step]:g}, {actions.names[i]} is {given!r}, which is none of its values.")
    for name, own in zip(actions.names, settings, strict=True):
        if not (declared := actions.declared[name]).choices:
            low, high = declared.bounds
            if len(outside := own[np.abs(own - (low + high) / 2) > (high - low) * 0.501]):
                raise InputError(
                    f"{which}: {name} is {outside[0]:g}, which is outside {low:g} to {high:g}. Widen that range."
                )
    gaps = np.full(len(time), np.nan)
    states = np.stack([column(name) if name in traces else gaps for name in features], axis=1)[:-1]
    return np.where(np.isfinite(states), states, np.nan), bins, np.where(np.isnan(best), np.nanmax(best), best)


def _room(shots: pd.DataFrame, bests: Sequence[Array]) -> list[Array]:
    """Where no optimum is recorded, the best value of any episode on the problem stands in, with a relative floor."""
    ends = pd.DataFrame([own[[0, -1]] for own in bests], index=shots.index, columns=["first", "last"])
    by_problem = ends.groupby([shots[name] for name in IDENTITY if name in shots] or np.zeros(len(ends)), dropna=False)
    lowest, start = by_problem["last"].transform("min"), by_problem["first"].transform("median")
    known = pd.to_numeric(shots.get("optimum", pd.Series(np.nan, shots.index)), errors="coerce")
    if (below := known - ends["last"] > FLOOR + 1e-6 * (ends["first"] - ends["last"])).any():
        raise InputError(
            f"Episode {shots['shot'][below].iloc[0]} went below its optimum, so that value cannot be right."
        )
    floors = np.where(known.notna(), FLOOR, relative_floor(start - lowest))
    return [
        np.log10(np.clip(best - optimum, floor, 1e300)) - np.log10(floor)
        for best, optimum, floor in zip(bests, known.fillna(lowest), floors, strict=True)
    ]

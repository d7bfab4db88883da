"""Poses each shot of the archive as a proposal would have been: by its settings, and with other shots as references.

A shot's own start and measured actuators would give away how it went. An actuator's trace even shows when it ended.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from controlbo.surrogates.priors.dynamics.archive import Archive
from controlbo.surrogates.priors.dynamics.sequences import Layout, Sequences, scalars
from controlbo.surrogates.priors.dynamics.steering import Steering
from experiments_db.vocabulary.columns import FITTED
from experiments_db.vocabulary.records import Array, Trace

# The references pin a scenario down where they scatter by less than these shares of the archive's standard deviation,
# or of that from one of its shots to the next.
OF_ALL, OF_NEIGHBOURS = 0.3, 0.6
FEW = 4  # references
MATCHED_PATHS, RECENT_PATHS = 2, 4  # references of each shot, where there is such a scenario and where there is none


def rehearsals(
    archive: Archive, steering: Steering, references: Sequence[Mapping[str, Trace]], fold: Array
) -> list[Sequences]:
    """Gives the archive once for each path, with nothing of the states but a reference's start.

    A shot's references come from the other folds. They are the nearest in time, or if today's `references` stand for
    one scenario among the archive's many, those most like it in that, as an operator would choose them.
    """
    layout, shots = archive.layout, archive.sequences
    own = _scenario(layout, steering, shots.states[:, 0], shots.actuators)
    # A few references cannot show what they have in common, so the latest shots stand for them.
    lent = _scenario(layout, steering, *layout.openings(references)) if len(references) >= FEW else own[-2 * FEW :]
    scatter = np.ma.masked_invalid(own).std(axis=0).filled(0)
    today = np.ma.masked_invalid(lent).std(axis=0).filled(np.inf)
    of_neighbours = np.ma.masked_invalid(np.diff(own, axis=0)).std(axis=0).filled(0) / np.sqrt(2)
    pinned = today < np.maximum(OF_ALL * scatter, OF_NEIGHBOURS * of_neighbours)
    places = np.column_stack([np.nan_to_num(own[:, pinned]) / scatter[pinned], np.linspace(0, 0.01, len(shots))])
    paths = MATCHED_PATHS if pinned.any() else RECENT_PATHS
    whole: Array = np.isfinite(shots.states[:, 0].sum(axis=1))
    lenders = np.empty((len(shots), paths), int)
    for number in np.unique(fold):
        others = np.flatnonzero((fold != number) & (whole | ~whole[fold != number].any()))
        ranks = [min(rank + 1, len(others)) for rank in range(paths)]
        lenders[fold == number] = others[KDTree(places[others]).query(places[fold == number], ranks)[1]]
    commanded, columns, posed = _commanded(archive, steering), layout.columns(layout.actuators), []
    for rows in lenders.T:
        actuators = shots.actuators[rows]
        for name, course in commanded.items():
            actuators[..., columns[name]] = course
        posed.append(replace(shots, states=shots.states[rows, :1], actuators=actuators))
    return posed


def _scenario(layout: Layout, steering: Steering, starts: Array, actuators: Array) -> Array:
    """Gives (N, features) of what a reference lends: its start, and the level of the actuators that no input steers."""
    early, columns = actuators[:, : 1 + layout.steps // 4].mean(axis=1), layout.columns(layout.actuators)
    lent = [early[:, own] for name, own in columns.items() if name not in steering.waveforms]
    return np.hstack([np.delete(starts, layout.set_by_inputs, axis=1), *lent])


def _commanded(archive: Archive, steering: Steering) -> dict[str, Array]:
    """Gives each steered actuator's course (N, T, 1). Where no setting was recorded, the trace has to stand for it."""
    layout, table, courses = archive.layout, archive.shots, {}
    settings = {name: scalars(table, name).to_numpy() for name in steering.inputs} or {"": np.zeros(len(table))}
    fitted = table[FITTED].eq(True).to_numpy(bool, na_value=False) if FITTED in table else np.zeros(len(table), bool)
    for name, course in steering.courses(layout, settings).items():
        known = ~fitted & np.isfinite([settings[one] for one in steering.waveforms[name].names]).all(axis=0)
        recorded = archive.sequences.actuators[..., layout.columns(layout.actuators)[name]]
        courses[name] = np.where(known[:, None, None], course, recorded)
    return courses

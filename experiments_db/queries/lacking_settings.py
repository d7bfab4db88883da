"""Finds the imported shots that lack a waveform's parameters, and gives them those that fit their traces."""

import math
from collections.abc import Mapping

import numpy as np
import sqlalchemy as sa

from experiments_db.queries.fitted_settings import fitted_settings
from experiments_db.queries.summaries import read_in_turns, signal_index
from experiments_db.storage.clock import first_samples, shot_zeros
from experiments_db.vocabulary.columns import FITTED, Columns, stored_numbers
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Trace
from experiments_db.vocabulary.signals import shot_end

Fits = list[tuple[Array, Columns]]  # rows of a dataset, and parameters for them


def take_out_fits(problem: Problem, columns: Columns) -> Fits:
    """Removes from an imported export the settings that were only fitted, and gives them."""
    if FITTED not in columns:
        return []
    rows, part = np.flatnonzero(columns.pop(FITTED) == 1), {}
    for name in problem.inputs_of(problem.curves) & problem.parameters.keys() & columns.keys():
        part[name] = columns[name][rows]
        columns[name] = columns[name].astype(np.result_type(columns[name], float))
        columns[name][rows] = np.nan
    return [(rows, part)] if part else []


def settings_from_traces(
    connection: sa.Connection, dataset_id: int, problem: Problem, ids: Array, columns: Columns
) -> Fits:
    shaping = problem.inputs_of(problem.curves)
    nothing = np.full(len(ids), np.nan)
    known = {name: stored_numbers(columns.get(name, nothing), problem.inputs[name])[0] for name in shaping}
    lacking = np.zeros(len(ids), bool)
    for name in shaping & problem.parameters.keys():
        lacking |= np.isnan(known[name])
    if not lacking.any():
        return []
    rows = {shot_id: row for row, shot_id in enumerate(ids.tolist()) if lacking[row]}
    index = [one for one in signal_index(connection, dataset_id) if one.shot_id in rows]
    zeros = shot_zeros(problem.recorded, first_samples(connection, dataset_id))
    zero, end = {one.shot_id: zeros[one.number] for one in index}, problem.recorded.end
    shaped = [name for name, curve in problem.curves.items() if problem.parameters.keys() & set(curve.names)]
    wanted = [*shaped, end.signal] if end else shaped
    headers = declared_headers(problem, list(dict.fromkeys(one.signal for one in index)), wanted)
    headers = {name: headers[name] for name in wanted if name in headers}
    groups: dict[tuple[str, ...], dict[int, Mapping[str, Trace]]] = {}
    for shot_id, own in read_in_turns(connection, index, set(headers.values())):
        plain = {name: own[header] for name, header in headers.items() if header in own}
        plain = {name: one for name, one in plain.items() if one.values.ndim == 1 and one.values.dtype.kind == "f"}
        over = shot_end(plain[end.signal], zero[shot_id], end) if end and end.signal in plain else math.inf
        courses = {}
        for name in filter(plain.__contains__, shaped):
            time = plain[name].time - zero[shot_id]
            courses[name] = Trace(time, np.where(time < over, plain[name].values, np.nan))
        if courses:
            groups.setdefault(tuple(courses), {})[rows[shot_id]] = courses
    fits = []
    for curves, members in groups.items():
        places = np.array(list(members))
        given = {name: known[name][places] for name in problem.inputs_of(curves)}
        fits.append((places, fitted_settings(problem, list(members.values()), given)))
    return fits

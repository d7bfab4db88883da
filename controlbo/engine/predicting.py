"""Answers "what if" for settings that a person gives, alone or in a table."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from controlbo.engine.candidates import Cells, checked_row, input_cells, notation_of
from controlbo.results import Prediction
from controlbo.surrogates.explanation import explain, summarise, unmeasured_note
from controlbo.surrogates.fitted import FittedModel
from experiments_db.vocabulary.entries import checked_parameters, whole_setting
from experiments_db.vocabulary.errors import InputError, warn
from experiments_db.vocabulary.problem import Problem


def checked_setting(problem: Problem, given: Mapping[str, Any]) -> dict[str, Any]:
    return whole_setting(problem, checked_parameters(problem, given))


def input_columns(problem: Problem, table: pd.DataFrame, but: Collection[str] = ()) -> Cells:
    """The checked cells of each parameter `but` some, and of each context that has a column."""
    columns = input_cells(problem, table, but)
    notation = notation_of(problem, columns)
    for row in range(len(table)):
        try:
            inputs = checked_row(problem, {name: cells[row] for name, cells in columns.items()}, notation)
        except InputError as error:
            raise InputError(f"{table.index.name or 'row'} {table.index[row]}: {error}") from None
        for name, cells in columns.items():
            cells[row] = inputs.get(name)
    return columns


def predict_setting(model: FittedModel, inputs: Mapping[str, Any]) -> Prediction:
    columns = {name: [value] for name, value in inputs.items()}
    _require_valid(model, columns)
    warn_of_extrapolation(model, {name: columns[name] for name in model.space.problem.parameters if name in columns})
    return explain(model, model.space.to_unit(model.space.values(columns)))


def predict_table(model: FittedModel, columns: Cells, index: "pd.Index[Any]") -> pd.DataFrame:
    _require_valid(model, columns)
    warn_of_extrapolation(model, columns)
    # One more row shows which columns apply, even if the table has none.
    unit = np.vstack([model.space.to_unit(model.space.values(columns)), model.space.spread_over(1)])
    return pd.DataFrame(map(_flattened, summarise(model, unit)))[:-1].set_axis(index)


def _flattened(prediction: Prediction) -> dict[str, float]:
    row: dict[str, float] = {}
    for name, expected in prediction["outcomes"].items():
        row |= {name: expected["mean"], f"{name}.low": expected["low"], f"{name}.high": expected["high"]}
    success = prediction["success"]["chance"] if "success" in prediction else None
    chances = {"feasible": prediction.get("feasible"), "success": success, "failure": prediction.get("failure")}
    # An outcome may itself be named "success".
    return row | {key + ".chance" * (key in row): chance for key, chance in chances.items() if chance is not None}


def _require_valid(model: FittedModel, columns: Cells) -> None:
    values = model.space.values(columns)
    for name, (low, high) in model.valid.items():
        own = values[:, model.space.names.index(name)]
        if len(rows := np.flatnonzero((own < low) | (own > high))):
            known = f", from {low:.4g} to {high:.4g}" * model.space.problem.parameters[name].numeric
            raise InputError(
                f"{name} = {columns[name][rows[0]]} is too far from the shots to predict. "
                f"A hold knows only the surroundings of its probes{known}."
            )


def warn_of_extrapolation(model: FittedModel, columns: Cells) -> None:
    for name, cells in columns.items():
        variable = model.space.problem.inputs[name]
        if (
            variable.numeric
            and not variable.periodic
            and (outside := [x for x in cells if x is not None and not variable.bounds[0] <= x <= variable.bounds[1]])
        ):
            (low, high), others = variable.bounds, f", and so are {len(outside) - 1:,} more" * (len(outside) > 1)
            warn(f"{name} = {outside[0]:g} is outside its bounds, {low:g} to {high:g}{others}. The model extrapolates.")
    if model.unmeasured:
        warn(unmeasured_note(model.unmeasured))

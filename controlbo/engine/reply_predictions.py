"""Answers "what if" in a bilevel campaign for settings of the leader alone, by predicting the follower's reply."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from controlbo.engine.candidates import Cells
from controlbo.engine.predicting import predict_table, warn_of_extrapolation
from controlbo.methods.protocols import ModelBased, PredictsReplies, Situation
from controlbo.results import Prediction
from controlbo.surrogates.fitted import FittedModel
from experiments_db.vocabulary.entries import checked_parameters
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem

REPLY_COLUMNS = ["reply.chance", "reply.leader_gets", "reply.leader_gets.low", "reply.leader_gets.high"]


def leader_setting(problem: Problem, given: Mapping[str, Any]) -> dict[str, Any] | None:
    """Checks a setting of the leader alone. Gives None if the question is about a whole setting."""
    setting = checked_parameters(problem, given)
    if not (unknown := _left_to_follower(problem, setting)):
        return None
    if missing := [name for name in problem.parameters if name not in setting and name not in unknown]:
        raise InputError(f"The parameter {listing(missing)} is missing. Give it a value.")
    return setting


def columns_to_predict(problem: Problem, table: pd.DataFrame) -> list[str]:
    """Lists the follower's parameters, if the table has a column for none of them."""
    return _left_to_follower(problem, declared_headers(problem, list(map(str, table.columns)), strict=True))


def _left_to_follower(problem: Problem, given: Collection[str]) -> list[str]:
    """Lists the follower's parameters if none is given, and refuses a part of them."""
    own = [name for name, parameter in problem.parameters.items() if parameter.level == "lower"]
    missing = [name for name in own if name not in given]
    if missing and missing != own:
        raise InputError(
            f"The follower's reply lacks {listing(missing)}. "
            f"Give all of the follower's parameters ({listing(own)}), or none of them to have its reply predicted."
        )
    return missing


@dataclass(frozen=True)
class ReplyPredictor:
    """Predicts replies with one fitted model. A row of a table gets the same answer as it would alone."""

    method: ModelBased
    model: FittedModel
    situation: Situation
    rng: np.random.Generator

    def setting(self, leader: Mapping[str, Any]) -> Prediction:
        columns = {name: [value] for name, value in leader.items()}
        warn_of_extrapolation(self.model, columns)
        return self._predictions(columns | {name: [value] for name, value in self.situation.context.items()}, 1)[0]

    def table(self, columns: Cells, index: "pd.Index[Any]") -> pd.DataFrame:
        """Gives the follower's parameters, the columns of a table of whole settings, and the `REPLY_COLUMNS`."""
        predictions = self._predictions(columns, len(index))
        unknown = _left_to_follower(self.model.space.problem, columns)
        replies = {name: [one["levels"]["lower"][name] for one in predictions] for name in unknown}
        parts = [
            pd.DataFrame(replies, index=index),
            predict_table(self.model, columns | replies, index),
            pd.DataFrame(map(_reply_cells, predictions), index=index, columns=REPLY_COLUMNS, dtype=float),
        ]
        return pd.concat(parts, axis=1)

    def _predictions(self, columns: Cells, count: int) -> list[Prediction]:
        """Searches once for each distinct row, and lets the rows of one context share what they can."""
        assert isinstance(self.method, PredictsReplies)
        problem = self.model.space.problem
        leaders = [name for name in problem.parameters if name in columns]
        for name in leaders:
            if problem.parameters[name].log and min(columns[name], default=1) <= 0:
                raise InputError(f"{name} has a log scale, so a reply can be predicted only where it is above 0.")
        contexts = [tuple(columns[name][row] for name in problem.context) for row in range(count)]
        choices = [tuple(columns[name][row] for name in leaders) for row in range(count)]
        found: dict[tuple[Any, ...], Prediction] = {}
        for context in dict.fromkeys(contexts):
            own = dict.fromkeys(x for x, at in zip(choices, contexts, strict=True) if at == context)
            situation = replace(self.situation, context=dict(zip(problem.context, context, strict=True)))
            settings = [dict(zip(leaders, x, strict=True)) for x in own]
            predictions = self.method.predict_replies(self.model, situation, settings, deepcopy(self.rng))
            found |= {(x, context): one for x, one in zip(own, predictions, strict=True)}
        return [found[key] for key in zip(choices, contexts, strict=True)]


def _reply_cells(prediction: Prediction) -> list[float]:
    """They are empty for a method that does not weigh replies."""
    if not (reply := prediction.get("reply")):
        return [np.nan] * len(REPLY_COLUMNS)
    gets = reply["leader_gets"]
    return [reply["chance"], gets["mean"], gets["low"], gets["high"]]

"""The part of `Campaign` that asks the model: the best setting, predictions, and how good those are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, overload

from controlbo.opened import Opened
from controlbo.results import Best, Prediction
from experiments_db.vocabulary.entries import by_name
from experiments_db.vocabulary.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd
    from botorch.models.model import Model


class Believing(Opened):
    def usual_context(self) -> dict[str, Any]:
        """Gives each context as in the latest shot, or else as is typical of the stored shots, or else in mid-range."""
        self._follow_if_sound()
        return self._usual_context()

    def best(self, context: Mapping[str, Any] | None = None) -> Best:
        """Gives the setting that the model believes is best at this context, with its interval."""
        self._reread(driving=False)
        return self._best(context)

    @overload
    def predict(self, parameters: pd.DataFrame, context: Mapping[str, Any] | None = None) -> pd.DataFrame: ...

    @overload
    def predict(self, parameters: Mapping[str, Any], context: Mapping[str, Any] | None = None) -> Prediction: ...

    def predict(
        self, parameters: Mapping[str, Any] | pd.DataFrame, context: Mapping[str, Any] | None = None
    ) -> Prediction | pd.DataFrame:
        """Gives what the model of `best` expects of a setting, as a `Prediction`. Nothing is stored.

        A setting outside the bounds is answered too, with a warning. A DataFrame of settings gives one with the same
        index, and the columns `y`, `y.low` and `y.high` for each outcome `y`, and then `feasible`, `success` and
        `failure` where they apply. A context that has no column is taken from `context`.

        In a bilevel campaign, give the leader's parameters alone to have the follower's reply predicted too.
        """
        import pandas as pd

        from controlbo.engine import predicting, reply_predictions

        self._reread(driving=False)
        self._kind.require_settings("predict")
        if not isinstance(parameters, pd.DataFrame):
            if leader := reply_predictions.leader_setting(self._config, by_name(parameters)):
                return reply_predictions.ReplyPredictor(*self._fitted("predict", context)).setting(leader)
            setting = predicting.checked_setting(self._config, by_name(parameters))
            fitted = self._fitted("predict", context)
            return predicting.predict_setting(fitted.model, {**setting, **fitted.situation.context})
        unknown = reply_predictions.columns_to_predict(self._config, parameters)
        columns = predicting.input_columns(self._config, parameters, but=unknown)
        given = by_name(context)
        if twice := [name for name in given if name in columns]:
            raise InputError(f"{listing(twice)} is both a column of the table and given as a context. Leave one out.")
        fitted = self._fitted("predict", given, varying=columns.keys())
        constant = {name: [value] * len(parameters) for name, value in fitted.situation.context.items()}
        if unknown:
            return reply_predictions.ReplyPredictor(*fitted).table(constant | columns, parameters.index)
        return predicting.predict_table(fitted.model, constant | columns, parameters.index)

    def botorch_model(self, context: Mapping[str, Any] | None = None) -> Model:
        """Gives the fitted model at one context, as a BoTorch `Model` with a joint posterior.

        Any Monte Carlo acquisition function can run on it, and it takes a `posterior_transform`. It cannot
        `fantasize`, so look-ahead functions such as `qKnowledgeGradient` are refused.

        Its inputs are the parameters, in declared order and units, with a choice that is no number as its index. Its
        outputs are the goals and constraints that have data, or a formula's readings, in their own units and not
        negated; `outcome_names` lists them. They are independent of each other, and the chance that a shot fails is
        left out.

        It is exact for one GP. A mixture, over a prior's hypotheses or the hardware's gaps, becomes the normal
        distribution with the same latent mean and covariance. Where an outcome is not linear in that latent value, as
        with a warp, a ceiling or an event, samples go through a table of the outcome's average, and the posterior is
        a `TransformedPosterior`. A prior's gradient is a finite difference.
        """
        self._reread(driving=False)
        fitted = self._fitted("botorch_model", context)
        from controlbo.surrogates.as_botorch import BoTorchModel

        return BoTorchModel(fitted.model, fitted.situation.context)

    def cross_validate(self) -> pd.DataFrame:
        """Gives a row for each shot: each outcome `y`, and what a model that had not seen that shot predicts of it.

        `y.predicted` is the mean, and `y.low` and `y.high` are the ends of the 95% interval of a single shot.

        It has the shots that the model takes for this machine's. Up to 30 are left out one at a time, and more in ten
        folds. Each fold is fitted anew, with its hyperparameters. A drifting machine is predicted as it is now. A
        learned prior is not trained again, and its own archive is left out.
        """
        from controlbo.surrogates.validation import cross_validate

        self._reread(driving=False)
        fitted = self._fitted("validate", None, varying=self._config.context)
        return cross_validate(fitted.model, fitted.method.refit)

    def importance(self) -> pd.DataFrame:
        """Gives the total Sobol index of each input (a row) in each outcome (a column), by the model's mean."""
        import pandas as pd

        from controlbo.surrogates.inspection import importance

        self._reread(driving=False)
        model = self._fitted("importance", None, varying=self._config.context).model
        return pd.DataFrame({name: importance(model, name) for name in model.outcomes}).rename_axis("input")

"""The views of what the model believes."""

from typing import Any, NamedTuple

import numpy as np

from controlbo.report.inputs import ReportInputs
from controlbo.report.parts import some_of
from controlbo.results import Prediction
from controlbo.surrogates.explanation import summarise
from controlbo.surrogates.inspection import POINTS, along, slice_through
from controlbo.web.bodies import ViewQuery
from controlbo.web.served import ChartInputs
from controlbo.web.views.charts import Chart, Figure, axis, labels, plain
from controlbo.web.views.shots import MAX_CHARTS, thinned
from experiments_db.vocabulary.inputs import Parameter
from experiments_db.vocabulary.records import Array

MAX_OUTCOMES = 3


class _Centre(NamedTuple):
    """The setting that slices go through."""

    parameters: dict[str, Any]
    context: dict[str, Any]
    name: str


def _centre(inputs: ChartInputs) -> _Centre:
    for trial in sorted(inputs.next_trials(), key=lambda one: not one._driven):
        if (trial.parameters | trial.context).keys() == inputs.config.inputs.keys():
            return _Centre(trial.parameters, trial.context, f"trial {trial.id}")
    return _Centre(inputs.best[0].parameters, inputs.context, "the best setting")


def _varied(inputs: ReportInputs, centre: _Centre, values: dict[str, Array]) -> Array:
    """Unit coordinates of the centre, with some parameters at each of `values`."""
    settings = np.tile(inputs.space.row(centre.parameters), (len(next(iter(values.values()))), 1))
    for name, column in values.items():
        settings[:, inputs.space.names.index(name)] = column
    return inputs.space.locate(settings, centre.context)


def _coarse(parameter: Parameter) -> Array:
    """Half the points of a slice, since a map takes their square."""
    values = along(parameter)
    return values[::2] if parameter.numeric and len(values) == POINTS else values


def _modelled(inputs: ReportInputs) -> list[str]:
    config = inputs.config
    known = summarise(inputs.model, inputs.space.spread_over(1))[0]["outcomes"]
    return [name for name in dict.fromkeys([*config.goals, *config.wanted, *config.outcomes]) if name in known]


def _band(said: list[Prediction], outcome: str) -> Array:
    """(3, m): the mean, and the ends of its 95% interval."""
    spans = [one["outcomes"][outcome] for one in said]
    return np.array([[span["mean"], span["low"], span["high"]] for span in spans]).T


def slices(inputs: ChartInputs) -> Figure:
    config, centre, outcomes, charts = inputs.config, _centre(inputs), _modelled(inputs)[:MAX_OUTCOMES], []
    names, room = list(config.parameters), MAX_CHARTS // len(outcomes)
    [here] = summarise(inputs.model, inputs.space.locate(inputs.space.row(centre.parameters)[None], centre.context))
    values = {name: along(config.parameters[name]) for name in names[:room]}
    points = {name: _varied(inputs, centre, {name: own}) for name, own in values.items()}
    said = {name: summarise(inputs.model, unit) for name, unit in points.items()}  # with the outcomes of formulas
    priors = {name: slice_through(inputs.model, unit).priors for name, unit in points.items() if inputs.has_prior}
    for outcome in outcomes:
        bands = {name: _band(own, outcome) for name, own in said.items()}
        # All slices of an outcome span the same values, so that a parameter which matters little looks flat.
        spanned = plain([end(band) for band in bands.values() for end in (np.min, np.max)])
        for name, (mean, low, high) in bands.items():
            parameter = config.parameters[name]
            chart = Chart(axis(name, parameter), axis(outcome, config.outcomes[outcome]) | {"spans": spanned})
            chart.add_band("95% interval", x := labels(parameter, values[name]), low, high)
            chart.add("dashed", "prior alone", x, priors.get(name, {}).get(outcome, []))
            chart.add("line" if parameter.numeric else "shots", "expected", x, mean)
            chart.add("next", centre.name, [centre.parameters[name]], [here["outcomes"][outcome]["mean"]])
            chart.add_limits(config.outcomes[outcome])
            charts.append(chart)
    caption = f"One parameter moves, and the rest stay as in {centre.name}."
    return Figure(caption + some_of(room, len(names), "parameters"), charts)


def contour(inputs: ChartInputs, query: ViewQuery) -> Figure | None:
    config, names = inputs.config, list(inputs.config.parameters)
    if len(names) < 2:
        return None
    centre, outcomes = _centre(inputs), _modelled(inputs)
    names.sort(key=lambda name: not config.parameters[name].numeric)
    x = query.x if query.x in names else names[0]
    y = query.y if query.y in names and query.y != x else next(name for name in names if name != x)
    outcome = query.outcome if query.outcome in outcomes else outcomes[0]
    across, up = config.parameters[x], config.parameters[y]
    xs, ys = _coarse(across), _coarse(up)
    grid = np.meshgrid(xs, ys)
    said = summarise(inputs.model, _varied(inputs, centre, {x: grid[0].ravel(), y: grid[1].ravel()}))
    mean = np.array([one["outcomes"][outcome]["mean"] for one in said]).reshape(grid[0].shape)
    chart = Chart(axis(x, across), axis(y, up))
    title = axis(outcome, config.outcomes[outcome])["title"]
    chart.fill(title, labels(across, xs), labels(up, ys), mean, across.numeric and up.numeric)
    shots = inputs.training_shots
    rows = thinned(shots[outcome].notna().to_numpy())
    chart.add("faint", "shots", shots[x].to_numpy()[rows], shots[y].to_numpy()[rows])
    chart.add("best", "best", [inputs.best[0].parameters[x]], [inputs.best[0].parameters[y]])
    if centre.parameters is not inputs.best[0].parameters:
        chart.add("next", centre.name, [centre.parameters[x]], [centre.parameters[y]])
    picked = {"x": (x, names), "y": (y, names), "outcome": (outcome, outcomes)}
    caption = f"The expected {outcome}." + f" The other parameters stay as in {centre.name}." * (len(names) > 2)
    return Figure(caption, [chart], {key: {"value": one, "options": options} for key, (one, options) in picked.items()})


def pareto_front(inputs: ReportInputs) -> Figure | None:
    config, shots, charts = inputs.config, inputs.training_shots, []
    if len(config.goals) < 2:
        return None
    first, *others = goals = [goal for goal in config.goals if goal in inputs.best[0].prediction["outcomes"]]
    means = {goal: [one.prediction["outcomes"][goal]["mean"] for one in inputs.best] for goal in goals}
    for other in others[:MAX_OUTCOMES]:
        x, y = (axis(f"{config.outcomes[name].goal} {name}", config.outcomes[name]) for name in (first, other))
        chart = Chart(x, y)
        rows = thinned((shots[first].notna() & shots[other].notna()).to_numpy())
        chart.add("faint", "shots", shots[first].to_numpy()[rows], shots[other].to_numpy()[rows])
        chart.add("shots", "Pareto front", means[first], means[other])
        chart.add("best", "most balanced", means[first][:1], means[other][:1])
        charts.append(chart)
    return Figure("The settings that the model expects no other to beat in every goal.", charts)

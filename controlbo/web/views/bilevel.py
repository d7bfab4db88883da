"""The views of a bilevel campaign."""

import numpy as np

from controlbo.methods.bilbo.optimiser import BilevelMethod
from controlbo.report.bilevel import MAX_FOLLOWERS, MAX_LEADERS
from controlbo.report.inputs import ReportInputs
from controlbo.report.parts import Unavailable
from controlbo.surrogates.explanation import summarise
from controlbo.surrogates.inspection import along
from controlbo.web.views.charts import Chart, Figure, axis, labels
from controlbo.web.views.shots import MAX_CHARTS, thinned


def replies(inputs: ReportInputs) -> Figure:
    config, method, space, [best] = inputs.config, inputs.method, inputs.space, inputs.best
    assert isinstance(method, BilevelMethod)
    goal, levels, charts = config.goal_of("upper"), best.prediction["levels"], []
    for name in list(levels["upper"])[:MAX_LEADERS]:
        leader, rng = config.parameters[name], np.random.default_rng(config.seed)
        settings, centre = inputs.around_best(name, along(leader)), space.row(best.parameters)
        settings, feasible = method.replies(inputs.model, inputs.context, settings, centre, rng)
        said = [one["outcomes"][goal] for one in summarise(inputs.model, space.locate(settings, inputs.context))]
        mean, low, high = np.array([[one["mean"], one["low"], one["high"]] for one in said]).T
        x = np.asarray(labels(leader, settings[:, space.names.index(name)]), dtype=object)
        chart = Chart(axis(name, leader), axis(goal, config.outcomes[goal]), "Leader")
        chart.add_band("95% interval", x, low, high)
        chart.add("line", "expected", x, mean)
        chart.add("broke", "infeasible", x[~feasible], mean[~feasible])
        chart.add("best", "best", [best.parameters[name]], [best.prediction["outcomes"][goal]["mean"]])
        charts.append(chart)
        for other in list(levels["lower"])[:MAX_FOLLOWERS]:
            follower = config.parameters[other]
            chart = Chart(axis(name, leader), axis(other, follower), "Follower")
            chart.add("line", "expected", x, labels(follower, settings[:, space.names.index(other)]))
            chart.add("best", "best", [best.parameters[name]], [best.parameters[other]])
            charts.append(chart)
    return Figure("One of the leader's parameters moves, and the follower replies as the models expect.", charts)


def queries(inputs: ReportInputs) -> Figure:
    fired = [trial for trial in inputs.trials if trial.fired]
    if not (trials := [fired[row] for row in thinned(np.ones(len(fired), bool))]):
        raise Unavailable("No query has been made yet.")
    numbers = [trial.id for trial in trials]
    charts = [Chart(axis("trial"), {"title": "measured", "choices": inputs.config.wanted})]
    charts[0].add("shots", "query", numbers, [trial.wanted[0] if trial.wanted else None for trial in trials])
    for name, parameter in list(inputs.config.parameters.items())[:MAX_CHARTS]:
        chart = Chart(axis("trial"), axis(name, parameter), "Leader" if parameter.level == "upper" else "Follower")
        chart.add("faint", "query", numbers, [trial.parameters.get(name) for trial in trials])
        advised = [trial.prediction.get("recommendation", {}).get(name) for trial in trials]
        chart.add("steps", "recommendation", numbers, advised)
        charts.append(chart)
    return Figure("What was measured, and how the recommendation has moved. A flat line has settled.", charts)

"""The answer and the views of a bilevel campaign."""

import numpy as np

from controlbo.methods.bilbo.optimiser import BilevelMethod
from controlbo.phrasing import counted
from controlbo.presentation.answer import Answer, believed
from controlbo.presentation.charts import Axis, Chart
from controlbo.presentation.facts import written
from controlbo.presentation.inputs import Inputs
from controlbo.presentation.parts import Section, Unavailable, some_of
from controlbo.surrogates.explanation import summarise
from controlbo.surrogates.inspection import along
from experiments_db.vocabulary.errors import ControlboError, Infeasible

MAX_LEADERS = 3
MAX_FOLLOWERS = 2
MAX_PARAMETERS = 6


def answer(inputs: Inputs) -> Answer:
    try:
        values = counted(sum(map(len, inputs.model.data.outcomes.values())), "measured value")
    except Infeasible as finding:
        return Answer("The problem is infeasible", str(finding))
    except ControlboError as why:
        return Answer("No best setting yet", str(why))
    return believed(inputs, "The leader's choice and the follower's reply", values)


def replies(inputs: Inputs) -> Section | None:
    try:
        config, method, [best] = inputs.config, inputs.method, inputs.best
    except Infeasible:
        return None  # the answer says so
    assert isinstance(method, BilevelMethod)
    space, goal, charts = inputs.space, config.goal_of("upper"), []
    leaders, followers = (list(best.prediction["levels"][level]) for level in ("upper", "lower"))
    centre = space.row(best.parameters)
    for name in leaders[:MAX_LEADERS]:
        leader, column = config.parameters[name], space.names.index(name)
        settings, rng = inputs.varied(best.parameters, {name: along(leader)}), np.random.default_rng(config.seed)
        settings, feasible = method.replies(inputs.model, inputs.context, settings, centre, rng)
        said = [one["outcomes"][goal] for one in summarise(inputs.model, space.locate(settings, inputs.context))]
        mean, low, high = np.array([[one["mean"], one["low"], one["high"]] for one in said]).T
        x = settings[:, column]
        shown = [(Axis.of(goal, config.outcomes[goal]), mean, best.prediction["outcomes"][goal]["mean"])]
        for other in followers[:MAX_FOLLOWERS]:
            follower, place = config.parameters[other], space.names.index(other)
            shown.append((Axis.of(other, follower), settings[:, place], centre[place]))
            shown[-1][0].spans = list(follower.bounds) if follower.numeric else []
        for axis, y, at_best in shown:
            title = "Leader's goal" if y is mean else "Follower's reply"
            chart = Chart(f"{axis.name}, {name}", Axis.of(name, leader), axis, title, inputs.model_origin)
            if y is mean:
                chart.add("intervals", "", x, low, high)
            chart.add("line" if leader.numeric else "result", "expected", x, y)
            chart.add("infeasible", "infeasible", x[~feasible], y[~feasible])
            chart.add("best", "best", [centre[column]], [at_best])
            chart.alt = f"Expected {axis.name} once the follower has replied to {name}."
            charts.append(chart)
    caption = (
        "One of the leader's parameters moves, and the follower replies as the models expect. The bars hold 95% of the "
        "belief about the leader's goal at that reply, and leave out the uncertainty about the reply itself."
    )
    caption += some_of(MAX_LEADERS, len(leaders), "leader's parameters")
    return Section(caption + some_of(MAX_FOLLOWERS, len(followers), "follower's parameters"), charts)


def queries(inputs: Inputs) -> Section:
    config, space = inputs.config, inputs.space
    if not (trials := [trial for trial in inputs.trials if trial.fired]):
        raise Unavailable("No query has been made yet.")
    origin, numbers, x = inputs.origin([config.name]), [trial.id for trial in trials], Axis("trial", scale="count")
    charts = [Chart("", x, Axis("queries so far"), origin=origin, wide=True)]
    charts[0].alt = f"Which outcome each of {counted(len(trials), 'trial')} measured."
    for shade, name in enumerate(config.wanted):
        charts[0].add("marked line", name, numbers, np.cumsum([name in one.wanted for one in trials]), shade=shade)
    links = [(config.name, number) for number in numbers]
    for column, (name, parameter) in enumerate(list(config.parameters.items())[:MAX_PARAMETERS]):
        chart = Chart(name, x, Axis.of(name, parameter), "Leader" if parameter.level == "upper" else "Follower", origin)
        tried = [trial.parameters.get(name) for trial in trials]
        advised = [trial.prediction.get("recommendation", {}).get(name) for trial in trials]
        labels = [written(value) for value in tried]
        chart.add("faint", "query", numbers, space.values({name: tried})[:, column], links=links, labels=labels)
        chart.add("steps", "recommendation", numbers, space.values({name: advised})[:, column])
        chart.alt = f"The queried and the recommended {name}, trial by trial."
        charts.append(chart)
    caption = "What was measured, and how the recommendation has moved. A flat line suggests that it has settled."
    return Section(caption + some_of(MAX_PARAMETERS, len(config.parameters), "parameters"), charts)

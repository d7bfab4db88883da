"""The answer and the views of a bilevel campaign."""

import numpy as np

from controlbo.methods.bilbo.optimiser import BilevelMethod
from controlbo.phrasing import as_chance, counted, enough_digits
from controlbo.report import drawing
from controlbo.report.answer import Answer, Fact, confidence, context_words
from controlbo.report.drawing import BLUE, GREY, INK, canvas, dots, scale, short
from controlbo.report.inputs import ReportInputs
from controlbo.report.parts import Chart, Section, Unavailable, some_of, with_unit, written
from controlbo.results import Prediction
from controlbo.surrogates.explanation import summarise
from controlbo.surrogates.inspection import along
from experiments_db.vocabulary.errors import ControlboError, Infeasible

MAX_LEADERS = 3
MAX_FOLLOWERS = 2
MAX_PARAMETERS = 6


def answer(inputs: ReportInputs) -> Answer:
    config = inputs.config
    try:
        [best] = inputs.best
    except Infeasible as finding:
        return Answer("The problem is infeasible", str(finding))
    except ControlboError as why:
        return Answer("No best setting yet", f"{why} `controlbo ask` proposes the next query.")
    values = counted(sum(map(len, inputs.model.data.outcomes.values())), "measured value")
    found = Answer(
        "The leader's choice and the follower's reply",
        f"What the models believe, from {values}. {context_words(inputs)}",
    )
    for level, who in (("upper", "Leader"), ("lower", "Follower")):
        for name, value in best.prediction["levels"][level].items():
            found.setting.append(Fact(name, with_unit(value, inputs.unit(name), 15), who))
    found.confidence = _reply_facts(inputs, best.prediction) + confidence(config, best.prediction)
    found.best = {"parameters": best.parameters, "context": inputs.context, "prediction": best.prediction}
    return found


def _reply_facts(inputs: ReportInputs, said: Prediction) -> list[Fact]:
    if not (reply := said.get("reply")):
        return []
    goal, gets = inputs.config.goal_of("upper"), reply["leader_gets"]
    unit, digits = inputs.unit(goal), enough_digits([gets["low"], gets["high"]])
    ends = f"95% interval: {written(gets['low'], digits)} to {written(gets['high'], digits)}"
    facts = [Fact("Chance of this reply", as_chance(reply["chance"]), "Or of one near it")]
    for other in reply["others"]:
        where = ", ".join(f"{name} = {with_unit(z, inputs.unit(name), 3)}" for name, z in other["parameters"].items())
        then = f"Then {goal} is {with_unit(other['leader_gets'], unit, 3)}"
        facts.append(Fact(f"Chance of {where}", as_chance(other["chance"]), then))
    return [*facts, Fact(f"{goal} over all replies", with_unit(gets["mean"], unit, digits), ends)]


def replies(inputs: ReportInputs) -> Section | None:
    try:
        config, method, [best] = inputs.config, inputs.method, inputs.best
    except Infeasible:
        return None  # the top of the page says so
    assert isinstance(method, BilevelMethod)
    space, goal = inputs.space, config.goal_of("upper")
    leaders, followers = (list(best.prediction["levels"][level]) for level in ("upper", "lower"))
    centre = space.row(best.parameters)
    charts = []
    for name in leaders[:MAX_LEADERS]:
        column, settings = space.names.index(name), inputs.around_best(name, along(config.parameters[name]))
        rng = np.random.default_rng(config.seed)
        settings, feasible = method.replies(inputs.model, inputs.context, settings, centre, rng)
        said = [one["outcomes"][goal] for one in summarise(inputs.model, space.locate(settings, inputs.context))]
        mean, low, high = np.array([[one["mean"], one["low"], one["high"]] for one in said]).T
        x, line = settings[:, column], "-" if config.parameters[name].numeric else "none"
        shown = [(goal, config.outcomes[goal], mean, best.prediction["outcomes"][goal]["mean"])]
        for other in followers[:MAX_FOLLOWERS]:
            place = space.names.index(other)
            shown.append((other, config.parameters[other], settings[:, place], centre[place]))  # type: ignore[arg-type]
        for other, declared, y, at_best in shown:
            figure, axes = canvas(inputs.model_origin, "Leader's goal" if other == goal else "Follower's reply")
            if other == goal:
                axes.vlines(x, low, high, color=BLUE, linewidth=4, alpha=0.2)
            axes.plot(x, y, color=BLUE, linestyle=line, marker="o", markersize=3, label="expected")
            dots(axes, x[~feasible], y[~feasible], "infeasible", color=GREY, marker="X", markersize=7, zorder=4)
            axes.plot(centre[[column]], [at_best], "*", color=INK, markersize=12, label="best", zorder=5)
            scale(axes, "x", name, config.parameters[name])
            if other != goal and config.parameters[other].numeric:
                axes.update_datalim([(centre[column], end) for end in config.parameters[other].bounds])
            scale(axes, "y", other, declared)
            drawing.legend(figure)
            charts.append(
                Chart(figure, f"Expected {other} once the follower has replied to {name}.", f"{other}, {name}")
            )
    caption = (
        "One of the leader's parameters moves, and the follower replies as the models expect. The bars hold 95% of the "
        "belief about the leader's goal at that reply, and leave out the uncertainty about the reply itself."
    )
    caption += some_of(MAX_LEADERS, len(leaders), "leader's parameters")
    return Section(caption + some_of(MAX_FOLLOWERS, len(followers), "follower's parameters"), charts)


def queries(inputs: ReportInputs) -> Section:
    config = inputs.config
    trials = [trial for trial in inputs.trials if trial.fired]
    if not trials:
        raise Unavailable("No query has been made yet.")
    origin, numbers = inputs.origin([config.name]), np.array([trial.id for trial in trials])
    figure, axes = canvas(origin, "", drawing.WIDE)
    for i, name in enumerate(config.wanted):
        asked = np.cumsum([name in trial.wanted for trial in trials])
        axes.plot(
            numbers, asked, label=short(name), markersize=4.5, markevery=1 + len(trials) // 16, **drawing.series(i)
        )
    axes.set_ylabel("queries so far")
    drawing.whole_numbers(axes, "trial")
    drawing.legend(figure)
    charts, space = [Chart(figure, f"Which outcome each of {counted(len(trials), 'trial')} measured.")], inputs.space
    for column, (name, parameter) in enumerate(list(config.parameters.items())[:MAX_PARAMETERS]):
        figure, axes = canvas(origin, "Leader" if parameter.level == "upper" else "Follower")
        tried = space.values({name: [trial.parameters.get(name) for trial in trials]})[:, column]
        advised = space.values({name: [trial.prediction.get("recommendation", {}).get(name) for trial in trials]})
        dots(axes, numbers, tried, "query", color=GREY, markersize=3.5, alpha=0.6)
        axes.plot(numbers, advised[:, column], color=BLUE, drawstyle="steps-post", label="recommendation")
        scale(axes, "y", name, parameter)
        drawing.whole_numbers(axes, "trial")
        drawing.legend(figure)
        charts.append(Chart(figure, f"The queried and the recommended {name}, trial by trial.", name))
    caption = "What was measured, and how the recommendation has moved. A flat line suggests that it has settled."
    return Section(caption + some_of(MAX_PARAMETERS, len(config.parameters), "parameters"), charts)

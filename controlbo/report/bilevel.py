"""The answer and the views of a bilevel campaign."""

import numpy as np

from controlbo.methods.gp.explanation import explain
from controlbo.methods.gp.portrait import along
from controlbo.methods.threads import one_thread
from controlbo.phrasing import counted
from controlbo.report import drawing
from controlbo.report.answer import Answer, Fact, confidence, context_words
from controlbo.report.drawing import BLUE, GREY, INK, canvas, dots, scale, short
from controlbo.report.material import Material
from controlbo.report.parts import Chart, Section, Unavailable, some_of, with_unit
from experiments_db.errors import ControlboError, Infeasible
from experiments_db.records import FIRED

MAX_LEADERS = 3
MAX_FOLLOWERS = 2
MAX_PARAMETERS = 6


def answer(material: Material) -> Answer:
    config = material.config
    try:
        sets, best = material.bilevel
    except Infeasible as finding:
        return Answer("The problem is infeasible", str(finding))
    except ControlboError as why:
        return Answer("No best setting yet", f"{why} `controlbo ask` proposes the next query.")
    values = counted(sum(len(shots.values) for shots in sets.knowledge.shots.values()), "measured value")
    found = Answer(
        "The leader's choice and the follower's reply",
        f"What the models believe, from {values}. {context_words(material)}",
    )
    for level, who in (("upper", "Leader"), ("lower", "Follower")):
        for name, value in best.prediction["levels"][level].items():
            found.setting.append(Fact(name, with_unit(value, material.unit(name), 15), who))
    found.confidence = confidence(config, best.prediction)
    found.best = {"parameters": best.parameters, "context": material.context, "prediction": best.prediction}
    return found


def replies(material: Material) -> Section | None:
    try:
        config, (sets, best) = material.config, material.bilevel
    except Infeasible:
        return None  # the top of the page says so
    space, goal = sets.knowledge.space, sets.leader
    leaders, followers = (list(best.prediction["levels"][level]) for level in ("upper", "lower"))
    centre = space.values({name: [value] for name, value in best.parameters.items()}, k=space.size)[0]
    charts = []
    for name in leaders[:MAX_LEADERS]:
        column, x = space.names.index(name), along(config.parameters[name])
        settings = np.tile(centre, (len(x), 1))
        settings[:, column] = x
        with one_thread(), np.errstate(all="ignore"):
            settings, feasible = material.bilbo.replies(sets, settings, np.random.default_rng(config.seed))
            said = [explain(sets.knowledge, setting)["outcomes"][goal] for setting in settings]
        mean, low, high = (np.array([one[key] for one in said]) for key in ("mean", "low", "high"))
        x, line = settings[:, column], "-" if config.parameters[name].numeric else "none"
        shown = [(goal, config.outcomes[goal], mean, best.prediction["outcomes"][goal]["mean"])]
        for other in followers[:MAX_FOLLOWERS]:
            place = space.names.index(other)
            shown.append((other, config.parameters[other], settings[:, place], centre[place]))  # type: ignore[arg-type]
        for other, declared, y, at_best in shown:
            figure, axes = canvas(material.model_origin, "Leader's goal" if other == goal else "Follower's reply")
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
        "belief about the leader's goal at that reply, and leave out the doubt about the reply itself."
    )
    caption += some_of(MAX_LEADERS, len(leaders), "leader's parameters")
    return Section(caption + some_of(MAX_FOLLOWERS, len(followers), "follower's parameters"), charts)


def queries(material: Material) -> Section:
    config = material.config
    trials = [trial for trial in material.trials if trial.state in FIRED]
    if not trials:
        raise Unavailable("No query has been made yet.")
    origin, numbers = material.origin([config.name]), np.array([trial.id for trial in trials])
    figure, axes = canvas(origin, "", drawing.WIDE)
    for i, name in enumerate(config.wanted):
        asked = np.cumsum([name in trial.wanted for trial in trials])
        axes.plot(
            numbers, asked, label=short(name), markersize=4.5, markevery=1 + len(trials) // 16, **drawing.series(i)
        )
    axes.set_ylabel("queries so far")
    drawing.whole_numbers(axes, "trial")
    drawing.legend(figure)
    charts, space = [Chart(figure, f"Which outcome each of {counted(len(trials), 'trial')} measured.")], material.space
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

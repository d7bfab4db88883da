"""A shot under way, with its forecast."""

from collections.abc import Mapping, Sequence

import numpy as np

from controlbo.phrasing import as_chance
from controlbo.presentation.charts import Chart
from controlbo.presentation.facts import Fact, estimate, written
from controlbo.presentation.views.traces import MAX_CHARTS, commanded, in_time, thinned
from controlbo.results import Forecast
from experiments_db.queries.derived import shot_clock
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Trace, Trial


def foreseen(problem: Problem, forecast: Forecast, within: float | None) -> list[Fact]:
    """Lists what is expected of this one shot, safety first. `within` is on the clock."""
    soon = "before the shot's end" if within is None else f"within {within:.6g} {problem.clock}"
    facts = [Fact(f"Chance of the event of {name} {soon}", as_chance(p)) for name, p in forecast["events"].items()]
    if "feasible" in forecast:
        facts.append(Fact("Chance that the constraints hold", as_chance(forecast["feasible"])))
    if "success" in forecast:
        facts.append(Fact("Chance of success", as_chance(forecast["success"]["chance"])))
    return facts + [estimate(problem, f"Expected {name}", name, one, 90) for name, one in forecast["outcomes"].items()]


def interventions_of(problem: Problem, trial: Trial) -> list[str]:
    said = []
    for one in trial.interventions:
        plan = ", ".join(f"{name} = {written(value, 6)}" for name, value in one.get("parameters", {}).items())
        fate = {True: "", False: " The machine declined.", None: " The machine has not confirmed that."}[one["taken"]]
        what = "Stopped" if "stop" in one else f"Replanned to {plan}"
        said.append(f"{what} at {problem.time_in_words(one['time'])}.{fate}")
    return said


def charts_of(
    problem: Problem, signals: Sequence[str], trial: Trial, traces: Mapping[str, Trace], forecast: Forecast | None
) -> list[Chart]:
    """Charts each signal so far. A state goes on as forecast, and an actuator as planned."""
    headers, traces, charts = declared_headers(problem, list(traces), signals), shot_clock(problem, traces), []
    ahead = forecast["states"] if forecast else {}
    end = max([problem.programme_end, *(own["time"][-1] * problem.tick for own in ahead.values() if own["time"])])
    for name in [name for name in signals if name in headers or name in trial.waveforms][: 2 * MAX_CHARTS]:
        chart = in_time(problem, name)
        if own := ahead.get(name):
            time = np.array(own["time"]) * problem.tick
            chart.add("band", "90% band", time, own["low"], own["high"])
            chart.add("dashed", "forecast", time, own["mean"])
        if name in trial.waveforms:
            chart.add("dashed", "plan", *commanded(trial.waveforms[name], end))
        if name in headers and traces[headers[name]].values.dtype.kind in "biuf":
            chart.add("line", "so far", *thinned(traces[headers[name]]))
        for outcome in (one for one in problem.outcomes.values() if one.signal == name):
            if outcome.event:
                chart.levels["event"] = outcome.event.threshold
            elif (limit := outcome.at_most if outcome.max else outcome.at_least if outcome.min else None) is not None:
                chart.levels["limit"] = limit
        charts.append(chart)
    return charts

"""The views of what happened inside shots: traces, the model's rollouts, and waveforms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from controlbo.phrasing import counted
from controlbo.presentation.charts import Axis, Chart
from controlbo.presentation.facts import unit_of, written
from controlbo.presentation.inputs import Inputs
from controlbo.presentation.marks import links_to
from controlbo.presentation.parts import Section, Table, Unavailable, some_of
from controlbo.surrogates.priors.dynamics.verdict import verdict
from experiments_db.queries.summaries import signal_index
from experiments_db.storage.datasets import all_datasets
from experiments_db.vocabulary.errors import ControlboError
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Trace, in_order_of_time
from experiments_db.vocabulary.signals import without_fillers
from experiments_db.vocabulary.waveforms import sampled_points

if TYPE_CHECKING:
    from controlbo.surrogates.priors.dynamics.examples import ExampleRollout

SHOTS = 3  # in one chart
MAX_CHARTS = 6
MAX_OFFERED = 50  # shots
MAX_SAMPLES = 1000
MARKERS = 60
NINETY = 1.645  # standard deviations


def in_time(problem: Problem, name: str, origin: str = "") -> Chart:
    time = (
        Axis("time", problem.clock, per=problem.tick) if problem.parameters else Axis("generation", scale="count")
    )  # of a policy's episode
    return Chart(name, time, Axis(name, unit_of(problem, name)), origin=origin, alt=f"{name} through time.")


def thinned(trace: Trace) -> tuple[Array, Array]:
    """Keeps the lowest and the highest sample of each stretch, so that no spike is lost. A profile is its mean."""
    values = np.ma.masked_invalid(without_fillers(trace).values.reshape(len(trace.time), -1)).mean(axis=1)
    rows = np.arange(len(values))
    if len(rows) > MAX_SAMPLES:
        stretches = np.array_split(rows, MAX_SAMPLES // 2)
        rows = np.unique([own[pick(values[own])] for own in stretches for pick in (np.ma.argmin, np.ma.argmax)])
    return trace.time[rows], values[rows].filled(np.nan)


def commanded(points: Sequence[Sequence[float]], last: float) -> tuple[Array, Array]:
    """A waveform holds its first and last values."""
    corners = np.array([[min(points[0][0], 0), points[0][1]], *points, [max(last, points[-1][0]), points[-1][1]]])
    return corners[:, 0], corners[:, 1]


def planned(problem: Problem, waveforms: Mapping[str, Sequence[Sequence[float]]]) -> list[Chart]:
    """Charts the waveforms of a shot that is still to come."""
    charts = [in_time(problem, name) for name in waveforms]
    for chart, points in zip(charts, waveforms.values(), strict=True):
        chart.add("line", "", *commanded(points, 1.15 * max(own[-1][0] for own in waveforms.values()) or 1))
    return charts


def _add_rollout(chart: Chart, example: ExampleRollout, name: str, shade: int | None) -> Array:
    """Adds it up to the shot's event, since it assumes that none has come. Gives the steps that are drawn."""
    state, steps = example.states[name], np.flatnonzero(~(example.time > max(example.event, example.time[1])))
    time, mean, half_width = example.time[steps], state.mean[steps], NINETY * state.deviation[steps]
    chart.add("band", "90% band" * (shade is None), time, mean - half_width, mean + half_width, shade=shade)
    chart.add("dashed" if shade is None else "line", "rollout" * (shade is None), time, mean, shade=shade)
    return steps


def of_shot(inputs: Inputs, dataset: str, number: int, most: int) -> Section:
    """Charts one shot's traces, each over its command or the model's rollout."""
    config, history = inputs.config, inputs.history
    stored = {name: one for name, one in history.stored_traces(dataset, number).items() if one.values.dtype.kind == "f"}
    dynamics = config.method.dynamics
    declared = list(dict.fromkeys([*config.signals, *(dynamics.signals if dynamics else ()), *config.curves]))
    renamed = dict(history.traces(dataset, declared, {number})).get(number, {})
    headers = declared_headers(config, list(stored), declared)
    traces = {name: renamed[name] for name in declared if name in renamed and headers.get(name) in stored}
    traces |= {name: one for name, one in stored.items() if name not in {headers.get(own) for own in traces}}
    caption, example = "", None
    if traces and dynamics and (model := inputs.kind.trainer().stored()):
        from controlbo.surrogates.priors.dynamics.examples import rollouts_of

        try:
            model.check_clock(history)
            shot = inputs.shots[(inputs.shots["dataset"] == dataset) & (inputs.shots["shot"] == number)]
            example = next(iter(rollouts_of(history, model, shot)), None)
        except ControlboError as error:
            caption = str(error)
    if example:
        caption = "The rollout starts from the shot's first state, and assumes that no event comes."
    waveforms = inputs.trials[number - 1].waveforms if dataset == config.name else {}
    events = {one.event.signal: one.event for one in config.outcomes.values() if one.event}
    charts = []
    for name, trace in list(traces.items())[:most]:
        chart = in_time(config, name, inputs.origin([dataset]))
        if example and name in example.states:
            _add_rollout(chart, example, name, None)
        if name in waveforms:
            chart.add("dashed", "commanded", *commanded(waveforms[name], trace.time[-1]))
        chart.add("line", "recorded" if trace.values.ndim == 1 else "mean of the channels", *thinned(trace))
        if name in events:
            chart.levels["event"] = events[name].threshold
        charts.append(chart)
    return Section(caption + some_of(most, len(traces), "signals"), charts)


def latest(inputs: Inputs, shot: str = "") -> Section | None:
    """Offers the shots that have traces: the trials, the latest told first, and then the imported ones."""
    name, history = inputs.config.name, inputs.history
    with history.store.reading() as connection:
        told = history.log(name).read(connection).last_told()
        traced = {
            dataset: {row.number for row in signal_index(connection, one.id)}
            for dataset, one in all_datasets(connection).items()
        }
    own = traced.pop(name, set())
    own |= {twin.trial for twin in history.twins(name).pairs if twin.shot in traced.get(twin.dataset, ())}
    offered = {f"trial {number}": (name, number) for number in sorted(own & told.keys(), key=told.__getitem__)[::-1]}
    for dataset, number in links_to(inputs.imported[::-1]):
        if len(offered) < MAX_OFFERED and number in traced.get(dataset, ()):
            offered[f"shot {number} of {dataset}"] = (dataset, number)
    if not offered:
        return None
    shot = shot if shot in offered else next(iter(offered))
    found = of_shot(inputs, *offered[shot], MAX_CHARTS)
    choices = {"shot": (shot, list(offered)[:MAX_OFFERED])}
    return Section(f"Of {shot}. {found.caption}".strip(), found.charts, choices=choices)


def rollouts(inputs: Inputs) -> Section | None:
    config = inputs.config
    if config.method.dynamics is None:
        return None
    if (stored := inputs.kind.trainer().stored()) is None:
        raise Unavailable("The dynamics model is not trained yet. Run `controlbo train`.")
    stored.check_clock(inputs.history)
    from controlbo.surrogates.priors.dynamics.examples import example_rollouts

    examples, unseen = example_rollouts(inputs.history, stored, config.name, SHOTS)
    if not examples:
        raise Unavailable("Every shot that the model was trained on has been excluded since.")
    states, charts = list(dict.fromkeys(name for one in examples for name in one.states)), []
    for name in states[:MAX_CHARTS]:
        chart = in_time(config, name, inputs.origin(one.dataset for one in examples))
        for shade, one in enumerate(examples):
            if name in one.states:
                steps = _add_rollout(chart, one, name, shade)[:: 1 + len(one.time) // MARKERS]
                _add_samples(chart, one.dataset, one.shot, one.time[steps], one.states[name].recorded[steps], shade)
        chart.alt = f"Rollouts of {name} beside its traces in {counted(len(examples))}."
        charts.append(chart)
    figures = stored.details["validation"]
    table = [
        [name, written(own["error"], 3), written(own["error_if_nothing_changes"], 3), f"{own['coverage_90']:.0%}"]
        for name, own in figures["states"].items()
    ]
    caption = (
        f"Markers are recorded traces of shots that the model has {'never seen' if unseen else 'learned from'}. "
        "Each line is its rollout, with its 90% band, from the shot's start state and its actuators alone. Both end "
        "at the shot's event. " + " ".join(sentence for sentence, _ in verdict(config, stored.details))
    )
    headers = ["State", "RMS error", "If nothing changes", "Inside the 90% band"]
    summary = Table(f"Over {counted(figures['shots'])}, each held back from its rollout", headers, table)
    return Section(caption + some_of(MAX_CHARTS, len(states), "states"), charts, [summary])


def _add_samples(chart: Chart, dataset: str, number: int, time: Array, values: Array, shade: int) -> None:
    links, labels = [(dataset, number)] * len(time), [written(value) for value in values.tolist()]
    chart.add("faint", f"shot {number} of {dataset}", time, values, shade=shade, links=links, labels=labels)


def waveforms(inputs: Inputs) -> Section | None:
    config = inputs.config
    if not config.curves:
        return None
    trials = [trial for trial in in_order_of_time(inputs.trials) if trial.fired and trial.waveforms][-SHOTS:]
    if not trials:
        raise Unavailable("No shot with waveforms has been fired yet.")
    measured = dict(inputs.history.traces(config.name, list(config.curves), {trial.id for trial in trials}))
    charts = []
    for name in list(config.curves)[:MAX_CHARTS]:
        chart, gaps = in_time(config, name, inputs.origin([config.name])), []
        own = [trial for trial in trials if name in trial.waveforms]
        traces = {number: found[name] for number, found in measured.items() if name in found}
        ends = [1.15 * trial.waveforms[name][-1][0] for trial in own] + [trace.time[-1] for trace in traces.values()]
        for shade, trial in enumerate(own):
            points, trace = trial.waveforms[name], traces.get(trial.id)
            chart.add("line", f"trial {trial.id}", *commanded(points, max(ends) or 1), shade=shade)
            if trace and trace.values.ndim == 1 and trace.values.dtype.kind == "f":
                shown = slice(None, None, 1 + len(trace.time) // MARKERS)
                _add_samples(chart, config.name, trial.id, trace.time[shown], trace.values[shown], shade)
                gaps += list(trace.values - sampled_points(points, trace.time))
        gap = f"The rms gap is {np.sqrt(np.nanmean(np.square(gaps))):.2g}." if gaps else "It was not measured."
        chart.alt = f"{name} as commanded in {counted(len(own))}. {gap}"
        charts.append(chart)
    caption = "Lines are what was commanded in the latest shots, and markers are the signal of the same name."
    return Section(caption + some_of(MAX_CHARTS, len(config.curves), "waveforms"), charts)

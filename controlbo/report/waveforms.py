"""The view of the latest shots' waveforms, as commanded and as measured."""

import numpy as np
from matplotlib.lines import Line2D

from controlbo.phrasing import counted
from controlbo.report import drawing
from controlbo.report.drawing import GREY, canvas, dots, label
from controlbo.report.inputs import ReportInputs
from controlbo.report.parts import Chart, Section, Unavailable, some_of
from experiments_db.vocabulary.waveforms import sampled_points

SHOTS = 3
MAX_CHARTS = 6
MARKERS = 60


def commanded_and_measured(inputs: ReportInputs) -> Section | None:
    config = inputs.config
    if not config.curves:
        return None
    trials = [trial for trial in inputs.trials if trial.fired and trial.waveforms][-SHOTS:]
    if not trials:
        raise Unavailable("No shot with waveforms has been fired yet.")
    measured = dict(inputs.history.traces(config.name, list(config.curves), {trial.id for trial in trials}))
    charts = []
    for name in list(config.curves)[:MAX_CHARTS]:
        figure, axes = canvas(inputs.origin([config.name]))
        own = [trial for trial in trials if name in trial.waveforms]
        traces = {number: found[name] for number, found in measured.items() if name in found}
        traces = {number: trace for number, trace in traces.items() if trace.values.ndim == 1}
        ends = [1.15 * trial.waveforms[name][-1][0] for trial in own] + [trace.time[-1] for trace in traces.values()]
        last, gaps = max(ends, default=0) or 1, []
        for i, trial in enumerate(own):
            style, points = drawing.series(i), trial.waveforms[name]
            times, values = np.array([[min(points[0][0], 0), points[0][1]], *points, [last, points[-1][1]]]).T
            axes.plot(times, values, color=style["color"], linewidth=1.5, label=f"trial {trial.id}")
            if trace := traces.get(trial.id):
                shown = slice(None, None, 1 + len(trace.time) // MARKERS)
                dots(axes, trace.time[shown], trace.values[shown], "_", markersize=3.5, **style)
                gaps += list(trace.values - sampled_points(points, trace.time))
        if traces:
            axes.add_line(Line2D([], [], color=GREY, marker="o", markersize=3.5, linestyle="", label="measured"))
        axes.set(xlabel="time (s)", ylabel=label(name, inputs.unit(name)))
        drawing.legend(figure)
        gap = f"The rms gap is {np.sqrt(np.nanmean(np.square(gaps))):.2g}." if gaps else "It was not measured."
        charts.append(Chart(figure, f"{name} as commanded in {counted(len(own), 'shot')}. {gap}", name))
    caption = "Lines are what was commanded in the latest shots, and markers are the signal of the same name."
    return Section(caption + some_of(MAX_CHARTS, len(config.curves), "waveforms"), charts)

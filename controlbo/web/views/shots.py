"""The views of what was measured, which need no fit."""

import numpy as np
import pandas as pd

from controlbo.report.inputs import ReportInputs
from controlbo.report.parts import Unavailable, some_of
from controlbo.web.views.charts import Chart, Figure, axis
from experiments_db.vocabulary.columns import EXCLUDED, not_fired
from experiments_db.vocabulary.records import Array, in_order_of_time
from experiments_db.vocabulary.verdicts import constraint_verdicts, lower_bounds

MAX_CHARTS = 12
MAX_POINTS = 400  # of each kind in a chart, which keeps a page quick with any number of shots
MAX_SAMPLES = 1000  # of a trace
NINETY = 1.645  # standard deviations


def thinned(chosen: Array) -> Array:
    """The rows of a mask: all of them, or an even sample from the first to the last."""
    rows = np.flatnonzero(chosen)
    return rows if len(rows) <= MAX_POINTS else rows[np.linspace(0, len(rows) - 1, MAX_POINTS).round().astype(int)]


def _taken(inputs: ReportInputs) -> tuple[pd.DataFrame, str]:
    """The campaign's own shots, or until there are any, those of the last import. Also says what is shown."""
    shots, said = inputs.own[inputs.own["state"].isin(["completed", "failed"]) & ~not_fired(inputs.own)], ""
    if shots.empty and len(inputs.imported):
        dataset = inputs.imported["dataset"].iloc[-1]
        shots = inputs.imported[inputs.imported["dataset"] == dataset]
        said = f"These are the imported shots of {dataset}, until the campaign has its own. "
    if shots.empty:
        raise Unavailable("No shot has a result yet.")
    sample = f"This is an even sample of {len(shots):,} shots."
    return shots, said + sample * (len(shots) > MAX_POINTS)


def outcomes(inputs: ReportInputs, best_so_far: bool = False) -> Figure:
    (shots, caption), config, charts = _taken(inputs), inputs.config, []
    numbers, failed = shots["shot"].to_numpy(), (shots["state"] == "failed").to_numpy()
    excluded = shots[EXCLUDED].to_numpy(bool) if EXCLUDED in shots else np.zeros(len(shots), bool)
    met, broke = constraint_verdicts(config, shots)
    critical = constraint_verdicts(config, shots, config.critical).broke
    names = list(dict.fromkeys([*config.goals[:1], *config.critical, *config.wanted, *config.outcomes]))
    for name in names[:MAX_CHARTS]:
        declared, values, bound = config.outcomes[name], shots[name].to_numpy(float), lower_bounds(shots, name)
        chart, known = Chart(axis("shot"), axis(name, declared)), np.isfinite(values)
        if not known.any():
            continue
        if best_so_far and declared.goal and len(config.goals) == 1:
            best = np.fmax.accumulate(np.where(met & ~excluded, declared.sign * values, np.nan)) * declared.sign
            rows = np.union1d(thinned(np.diff(best, prepend=np.nan) != 0), [len(best) - 1])
            chart.add("steps", "best so far", numbers[rows], best[rows])
        for style, label, chosen in (
            ("shots", "measured", ~broke & ~bound & ~excluded),
            ("bounds", "at least", ~broke & bound & ~excluded),
            ("faint", "excluded", excluded & ~critical),
            ("broke", "broke a constraint", broke & ~critical & ~excluded),
            ("violations", "VIOLATION", critical),
        ):
            rows = thinned(chosen & known)
            chart.add(style, label, numbers[rows], values[rows])  # type: ignore[arg-type]
        rows = thinned(failed & ~known)
        worst = declared.sign * np.nanmin(declared.sign * values)
        chart.add("failed", "no result", numbers[rows], np.full(len(rows), worst))
        chart.add_limits(declared)
        charts.append(chart)
    if not charts:
        raise Unavailable("No shot has a result yet.")
    return Figure(caption + some_of(MAX_CHARTS, len(names), "outcomes"), charts)


def parameters(inputs: ReportInputs) -> Figure:
    (shots, caption), config, charts = _taken(inputs), inputs.config, []
    numbers, critical = shots["shot"].to_numpy(), constraint_verdicts(config, shots, config.critical).broke
    for name, declared in list(config.inputs.items())[:MAX_CHARTS]:
        chart, values = Chart(axis("shot"), axis(name, declared)), shots[name].to_numpy()
        chart.add("shots", "fired", numbers[rows := thinned(~critical)], values[rows])
        chart.add("violations", "VIOLATION", numbers[rows := thinned(critical)], values[rows])
        if not declared.choices:
            chart.rules = [{"y": bound, "name": ""} for bound in declared.bounds]
        charts.append(chart)
    caption = f"Dashed lines are today's bounds. {caption}"
    return Figure(caption + some_of(MAX_CHARTS, len(config.inputs), "inputs"), charts)


def traces(inputs: ReportInputs) -> Figure | None:
    """Of the last shot. A profile is the mean of its channels."""
    config = inputs.config
    last = next((trial for trial in reversed(in_order_of_time(inputs.trials)) if trial.state == "completed"), None)
    if not (last and (stored := inputs.history.stored_traces(config.name, last.id))):
        return None
    charts, caption = _rollouts(inputs, last.id), f"Trial {last.id}."
    if charts:
        caption += " The model's rollout starts from the shot's first state, and assumes that no event comes."
    clock = "generation" if "choices" in inputs.kind.views else "time (s)"  # a policy's shot is an episode
    events = {one.event.signal: one.event for one in config.outcomes.values() if one.event}
    for name in sorted(stored.keys() - charts.keys(), key=lambda name: (name not in events, name)):
        time, values = stored[name].time, stored[name].values
        if values.dtype.kind in "fiub":
            rows = slice(None, None, 1 + len(time) // MAX_SAMPLES)
            charts[name] = Chart(axis(clock), axis(name))
            charts[name].add("line", "recorded", time[rows], values.reshape(len(time), -1)[rows].mean(axis=1))
            if event := events.get(name):
                charts[name].rules.append({"y": event.below if event.above is None else event.above, "name": "event"})
    return Figure(caption + some_of(MAX_CHARTS, len(charts), "signals"), list(charts.values())[:MAX_CHARTS])


def _rollouts(inputs: ReportInputs, trial: int) -> dict[str, Chart]:
    if inputs.config.method.dynamics is None or (stored := inputs.kind.trainer().stored()) is None:
        return {}
    from controlbo.surrogates.priors.dynamics.examples import example_rollouts

    charts = {}
    for example in example_rollouts(inputs.history, stored, inputs.config.name, 1)[0]:
        if (example.shot["dataset"], example.shot["shot"]) == (inputs.config.name, trial):
            for name, state in example.states.items():
                chart, half_width = Chart(axis("time (s)"), axis(name)), NINETY * state.deviation
                chart.add_band("90% band", example.time, state.mean - half_width, state.mean + half_width)
                chart.add("line", "recorded", example.time, state.recorded)
                chart.add("dashed", "rollout", example.time, state.mean)
                charts[name] = chart
    return charts

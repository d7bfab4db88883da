"""The views of what the Gaussian process believes."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from controlbo.phrasing import spanned
from controlbo.report import drawing
from controlbo.report.drawing import BLUE, GREY, INK, ORANGE, canvas, dots, pinned, scale, short
from controlbo.report.inputs import ReportInputs
from controlbo.report.parts import Chart, Section, Table, Unavailable, some_of, with_unit, written
from controlbo.space.region import Region
from controlbo.surrogates.inspection import Slice, along, slice_through
from experiments_db.vocabulary.records import Array

MAX_SLICES = 12
MAX_OUTCOMES = 3
MAX_BARS = 12
NEAR = 0.25  # in ranges, over all the other inputs together
MAX_NEAR = 60
MAX_COLUMNS = 12


def _modelled(inputs: ReportInputs) -> list[str]:
    config = inputs.config
    return [name for name in dict.fromkeys(config.goals + config.modelled) if name in inputs.model.outcomes]


def slices(inputs: ReportInputs) -> Section:
    config, outcomes = inputs.config, _modelled(inputs)[:MAX_OUTCOMES]
    names, room = list(config.parameters), MAX_SLICES // len(outcomes)
    if len(names) > room:
        names = sorted(names, key=lambda name: -inputs.importance(outcomes[0])[name])[:room]
    settings = {name: inputs.around_best(name, along(config.parameters[name])) for name in names}
    cuts = {name: slice_through(inputs.model, inputs.space.locate(settings[name], inputs.context)) for name in names}
    charts = []
    for outcome in outcomes:
        row = [_slice(inputs, name, settings[name], cut, outcome) for name, cut in cuts.items()]
        limits = [chart.figure.axes[0].get_ylim() for chart in row]
        for chart in row:
            if len({chart.figure.axes[0].get_yscale() for chart in row}) == 1:
                chart.figure.axes[0].set_ylim(np.min(limits), np.max(limits))
        charts += row
    prior = "what the prior model expects alone" if inputs.has_prior else "flat, since there is no model of the machine"
    caption = (
        f"One parameter moves, and the rest stay at the best setting. The prior is {prior}. The posterior has learned "
        "from the shots, and its band holds 95% of the belief about the mean of many shots."
    )
    caption += some_of(room, len(config.parameters), "parameters, those that matter most")
    return Section(caption + some_of(MAX_OUTCOMES, len(_modelled(inputs)), "outcomes"), charts)


def _slice(inputs: ReportInputs, name: str, settings: Array, cut: Slice, outcome: str) -> Chart:
    config, allowed = inputs.config, Region(inputs.space, {}).within_limits(settings)
    parameter, declared = config.parameters[name], config.outcomes[outcome]
    figure, axes = canvas(inputs.model_origin)
    x, (mean, low, high) = settings[:, inputs.space.names.index(name)], cut.bands[outcome]
    if parameter.choices or (parameter.step and len(x) <= 15):
        axes.plot(x, cut.priors[outcome], "s", color=ORANGE, markerfacecolor="none", markersize=7, label="prior")
        axes.vlines(x, low, high, color=BLUE, linewidth=5, alpha=0.25)
        axes.plot(x, mean, "o", color=BLUE, markersize=5, label="posterior")
    else:
        axes.plot(x, cut.priors[outcome], color=ORANGE, linestyle="--", label="prior")
        axes.fill_between(x, low, high, color=BLUE, alpha=0.16, linewidth=0)
        axes.plot(x, mean, color=BLUE, label="posterior")
    _nearby(axes, inputs, name, outcome)
    if not allowed.all():
        shade = {"color": GREY, "alpha": 0.18, "linewidth": 0, "transform": axes.get_xaxis_transform()}
        axes.fill_between(x, 0, 1, where=(~allowed).tolist(), label="past a limit", **shade)  # type: ignore[arg-type]
    at = inputs.space.row(inputs.best[0].parameters)[inputs.space.names.index(name)]
    expected = inputs.best[0].prediction["outcomes"][outcome]["mean"]
    axes.plot([at], [expected], "*", color=INK, markersize=12, markeredgecolor="white", label="best", zorder=5)
    drawing.thresholds(axes, declared)
    scale(axes, "x", name, parameter)
    scale(axes, "y", outcome, declared)
    drawing.legend(figure)
    alt = f"Expected {outcome} along {name}: from {written(mean.min())} to {with_unit(mean.max(), declared.unit)}."
    return Chart(figure, alt, f"{outcome}, {name}")


def _nearby(axes: Axes, inputs: ReportInputs, name: str, outcome: str) -> None:
    space, shots, declared = inputs.space, inputs.model.data.outcomes[outcome], inputs.config.outcomes[outcome]
    column, centre = space.names.index(name), space.row(inputs.best[0].parameters)
    gaps = space.features(shots.unit) - space.features(space.locate(centre[None], inputs.context))
    distance = np.linalg.norm(gaps[:, space.owner != column], axis=1)
    place = shots.unit[:, column]
    values, junk = pinned(shots.values, declared.log)
    inside = (place >= 0) & ((place <= 1) | ~space.numeric[column])
    rows = np.flatnonzero((distance <= NEAR) & inside & ~junk)[::-1]  # among equals, the latest
    rows = rows[np.argsort(distance[rows], kind="stable")[:MAX_NEAR]]
    x = space.from_unit(shots.unit[rows])[:, column]
    dots(axes, x, values[rows], "shots nearby", color=GREY, markersize=3.5, alpha=0.7, zorder=1)


def importance(inputs: ReportInputs) -> Section | None:
    config = inputs.config
    if len(config.inputs) < 2:
        return None
    charts = []
    for outcome in _modelled(inputs)[:MAX_OUTCOMES]:
        shares = sorted(inputs.importance(outcome).items(), key=lambda pair: -pair[1])[:MAX_BARS]
        if not shares[0][1]:
            continue
        figure, axes = canvas(inputs.model_origin, outcome, (4.0, max(1.5 + 0.26 * len(shares), 2.4)))
        for kind, names, colour, hatch in (
            ("parameter", config.parameters, BLUE, ""),
            ("context", config.context, ORANGE, "//"),
        ):
            if rows := [i for i, (name, _) in enumerate(shares) if name in names]:
                widths = [shares[i][1] for i in rows]
                bars = axes.barh(rows, widths, 0.65, color=colour, hatch=hatch, edgecolor="white", label=kind)
                axes.bar_label(bars, [f"{width:.0%}" for width in widths], padding=3, fontsize=8.5)
        axes.set_yticks(range(len(shares)), [short(name, 18) for name, _ in shares])
        axes.invert_yaxis()
        axes.set(xlim=(0, 1.22 * shares[0][1]), xlabel="share of the variation")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
        axes.grid(False, axis="y")
        if config.context:
            drawing.legend(figure)
        top = ", ".join(f"{name} {share:.0%}" for name, share in shares[:5])
        charts.append(Chart(figure, f"What matters most to {outcome}: {top}.", outcome))
    if not charts:
        raise Unavailable("The model is still flat, so no input matters more than another.")
    caption = (
        "The share of the model's variation, over the whole range, in which each input has a part (its total Sobol "
        "index). Inputs that act together each count that part, so shares may sum to more than 100%. "
        "With few shots, this says more about the model than about the machine."
    )
    return Section(caption + some_of(MAX_BARS, len(config.inputs), "inputs"), charts)


def trade_offs(inputs: ReportInputs) -> Section | None:
    config = inputs.config
    if len(config.goals) < 2:
        return None
    front, first, charts = inputs.best, config.goals[0], []
    means = {goal: np.array([one.prediction["outcomes"][goal]["mean"] for one in front]) for goal in config.goals}
    for other in config.goals[1 : MAX_OUTCOMES + 1]:
        figure, axes = canvas(inputs.model_origin)
        (x, junk_x), (y, junk_y) = (
            pinned(inputs.training_shots[name].to_numpy(float), config.outcomes[name].log) for name in (first, other)
        )
        rows = ~np.isnan(x + y) & ~junk_x & ~junk_y
        dots(axes, x[rows], y[rows], "shots", color=GREY, alpha=0.5)
        dots(axes, means[first], means[other], "Pareto set", marker="D")
        axes.plot(means[first][:1], means[other][:1], "*", color=INK, markersize=14, label="most balanced")
        scale(axes, "x", first, config.outcomes[first], f"{config.outcomes[first].goal} ")
        scale(axes, "y", other, config.outcomes[other], f"{config.outcomes[other].goal} ")
        drawing.legend(figure)
        charts.append(Chart(figure, f"{other} against {first}, for the shots and {len(front)} best settings.", other))
    names = list(config.parameters)[:MAX_COLUMNS]
    table: list[list[str]] = []
    for one in front:
        said = [one.prediction["outcomes"][goal] for goal in config.goals]
        cells = [spanned(goal["mean"], [goal["low"], goal["high"]]) for goal in said]
        if all(cells != row[len(names) :] for row in table):
            table.append([*(written(one.parameters[name], 15) for name in names), *cells])
    caption = "The settings that the model expects no other to beat in every goal."
    caption += some_of(MAX_COLUMNS, len(config.parameters), "parameters; `controlbo best` gives all")
    headers = [inputs.heading(name) for name in (*names, *config.goals)]
    return Section(caption, charts, [Table("The most balanced comes first; 95% intervals", headers, table)])

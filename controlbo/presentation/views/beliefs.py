"""The views of what the model believes."""

from dataclasses import asdict

import numpy as np

from controlbo.phrasing import as_chance, spanned
from controlbo.presentation.charts import Axis, Chart
from controlbo.presentation.facts import EXACT, assigned, expectations, quantity, written
from controlbo.presentation.inputs import Inputs, is_feasible
from controlbo.presentation.marks import add_shots
from controlbo.presentation.parts import Section, Table, Unavailable, some_of
from controlbo.space.region import Region
from controlbo.surrogates.explanation import summarise
from controlbo.surrogates.inspection import POINTS, Slice, along, slice_through
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.verdicts import lower_bounds

MAX_SLICES = 12
MAX_OUTCOMES = 3
MAX_BARS = 12
MAX_CHOICES = 40
NEAR = 0.25  # in ranges, over all the other inputs together
MAX_NEAR = 60
MAX_COLUMNS = 12
WINDOW = "the window"  # among the outcomes that a map can show


def _modelled(inputs: Inputs) -> list[str]:
    config = inputs.config
    return [name for name in dict.fromkeys(config.goals + config.modelled) if name in inputs.model.outcomes]


def _along(inputs: Inputs, name: str) -> Array:
    """Gives the values of a parameter to draw. Of a long list of choices, those are the centre's and its neighbours."""
    parameter = inputs.config.parameters[name]
    values = along(parameter, inputs.model.valid.get(name, (-np.inf, np.inf)))
    if parameter.numeric or len(values) <= MAX_CHOICES:
        return values
    centre = inputs.space.row(inputs.centre.parameters)[inputs.space.names.index(name)]
    return np.sort(values[np.argsort(np.abs(values - centre), kind="stable")[:MAX_CHOICES]])


def slices(inputs: Inputs) -> Section:
    config, outcomes = inputs.config, _modelled(inputs)[:MAX_OUTCOMES]
    names, room = [name for name in config.parameters if name in inputs.centre.parameters], MAX_SLICES // len(outcomes)
    if len(names) > room:
        names = sorted(names, key=lambda name: -inputs.importance(outcomes[0])[name])[:room]
    centre = inputs.centre
    settings = {name: inputs.varied(centre.parameters, {name: _along(inputs, name)}) for name in names}
    cuts = {name: slice_through(inputs.model, inputs.space.locate(settings[name], centre.context)) for name in names}
    charts = []
    for outcome in outcomes:
        row = [_slice(inputs, name, settings[name], cut, outcome) for name, cut in cuts.items()]
        # All slices of an outcome span the same values, so that a parameter which matters little looks flat.
        drawn = [one.y + (one.high or []) for chart in row for one in chart.series if one.style != "barred"]
        for chart in row:
            chart.y.spans = [min(map(min, drawn)), max(map(max, drawn))]
        charts += row
    prior = "what the prior model expects alone" if inputs.has_prior else "flat, since there is no model of the machine"
    caption = (
        f"One parameter moves, and the rest stay as in {centre.name}. The prior is {prior}. The posterior has learned "
        "from the shots, and its band holds 95% of the belief about the mean of many shots."
    )
    caption += some_of(room, len(config.parameters), "parameters, those that matter most")
    return Section(caption + some_of(MAX_OUTCOMES, len(_modelled(inputs)), "outcomes"), charts)


def _slice(inputs: Inputs, name: str, settings: Array, cut: Slice, outcome: str) -> Chart:
    config, space, centre = inputs.config, inputs.space, inputs.centre
    parameter, declared, column = config.parameters[name], config.outcomes[outcome], space.names.index(name)
    chart = Chart(f"{outcome}, {name}", Axis.of(name, parameter), Axis.of(outcome, declared), "", inputs.model_origin)
    x, (mean, low, high) = settings[:, column], cut.bands[outcome]
    few = parameter.choices or (parameter.step and len(x) <= 15)
    chart.add("prior" if few else "dashed", "prior", x, cut.priors[outcome])
    chart.add("intervals" if few else "band", "", x, low, high)
    chart.add("result" if few else "line", "posterior", x, mean)
    chart.add(
        "barred",
        "past a limit",
        x,
        np.where(Region(space, {}, context=centre.context).within_limits(settings), np.nan, 1),
    )
    chart.add_limits(declared)
    chart.y.spans = [low.min(), high.max()]

    shots, here = inputs.training_shots, space.locate(space.row(centre.parameters)[None], centre.context)
    unit, values = space.delivered(shots), shots[outcome].to_numpy(float)
    distance = np.linalg.norm((space.features(unit) - space.features(here))[:, space.owner != column], axis=1)
    inside = (unit[:, column] >= 0) & ((unit[:, column] <= 1) | ~space.numeric[column])
    rows = np.flatnonzero((distance <= NEAR) & inside & ~np.isnan(values))[::-1]  # among equals, the latest
    rows = rows[np.argsort(distance[rows], kind="stable")[:MAX_NEAR]]
    near, places = shots.iloc[rows], space.from_unit(unit[rows])[:, column]
    add_shots(chart, config, near, places, values[rows], "shots nearby", lower_bounds(near, outcome), faint=True)

    expected = summarise(inputs.model, here)[0]["outcomes"][outcome]["mean"]
    chart.add(centre.style, centre.label, [space.row(centre.parameters)[column]], [expected])
    chart.alt = f"Expected {outcome} along {name}: {written(mean.min())} to {quantity(config, outcome, mean.max())}."
    return chart


def contour(inputs: Inputs, x: str = "", y: str = "", outcome: str = "") -> Section | None:
    config, space = inputs.config, inputs.space
    if len(config.parameters) < 2 or len(inputs.centre.parameters) < 2:
        return None
    names = sorted(inputs.centre.parameters, key=lambda name: not config.parameters[name].numeric)
    outcomes, centre = _modelled(inputs), inputs.centre
    x = x if x in names else names[0]
    y = y if y in names and y != x else next(name for name in names if name != x)
    if config.method.aim == "map" and "feasible" in inputs.best[0].prediction:
        outcomes = [WINDOW, *outcomes]
    outcome = outcome if outcome in outcomes else outcomes[0]
    window = outcome == WINDOW
    # Half the points of a slice, since a map takes their square.
    xs, ys = (one[:: 1 + (len(one) == POINTS)] for one in (_along(inputs, name) for name in (x, y)))
    grid = np.meshgrid(xs, ys)
    settings = inputs.varied(centre.parameters, {x: grid[0].ravel(), y: grid[1].ravel()})
    said = summarise(inputs.model, space.locate(settings, centre.context))
    chart = Chart(outcome, Axis.of(x, config.parameters[x]), Axis.of(y, config.parameters[y]), "", inputs.model_origin)
    title = "probability that the constraints hold" if window else inputs.heading(outcome)
    heights = [one["feasible"] if window else one["outcomes"][outcome]["mean"] for one in said]
    chart.fill(title, xs, ys, np.reshape(heights, (-1, len(xs))))
    shown = f"The {title}" if window else f"The expected {outcome}"
    chart.x.spans, chart.y.spans = [xs[0], xs[-1]], [ys[0], ys[-1]]
    chart.alt = f"{shown if window else f'Expected {outcome}'} over {x} and {y}."

    columns = [space.names.index(x), space.names.index(y)]
    held = [i for i in np.flatnonzero(~space.numeric) if i not in columns]  # another category is another map

    def on_this_map(values: Array) -> Array:
        here = space.values({name: [value] for name, value in (centre.parameters | centre.context).items()})
        return (values[:, held] == here[:, held]).all(axis=1)

    shots = inputs.training_shots[inputs.training_shots[config.lead if window else outcome].notna()]
    shots = shots[on_this_map(space.values(shots))]
    across, up = space.values(shots)[:, columns].T
    add_shots(chart, config, shots, across, up, "shot", faint=True)
    for marked in {one.label: one for one in (inputs.best_centre, centre)}.values():
        values = space.values({name: [value] for name, value in (marked.parameters | marked.context).items()})
        if on_this_map(values)[0]:
            chart.add(marked.style, marked.label, values[:, columns[0]], values[:, columns[1]])
    caption = f"{shown}." + f" The other inputs stay as in {centre.name}." * (len(config.inputs) > 2)
    return Section(caption, [chart], choices={"x": (x, names), "y": (y, names), "outcome": (outcome, outcomes)})


def importance(inputs: Inputs) -> Section | None:
    config, charts = inputs.config, []
    if len(config.inputs) < 2:
        return None
    for outcome in _modelled(inputs)[:MAX_OUTCOMES]:
        shares = dict(sorted(inputs.importance(outcome).items(), key=lambda pair: -pair[1])[:MAX_BARS])
        if not (largest := max(shares.values())):
            continue
        x = Axis("share of the variation", scale="percent", spans=[0, 1.2 * largest])
        chart = Chart(outcome, x, Axis("", choices=list(shares)), outcome, inputs.model_origin)
        for shade, (role, names) in enumerate(
            {"parameter": [*config.parameters], "context": [*config.context]}.items()
        ):
            rows = {row: share for row, (name, share) in enumerate(shares.items()) if name in names}
            chart.add("bars", role * bool(config.context), list(rows.values()), list(rows), shade=shade)
        top = ", ".join(f"{name} {share:.0%}" for name, share in list(shares.items())[:5])
        chart.alt = f"What matters most to {outcome}: {top}."
        charts.append(chart)
    if not charts:
        raise Unavailable("The model is still flat, so no input matters more than another.")
    caption = (
        "The share of the model's variation, over the whole range, in which each input has a part (its total Sobol "
        "index). Inputs that act together each count that part, so shares may sum to more than 100%. "
        "With few shots, this says more about the model than about the machine."
    )
    return Section(caption + some_of(MAX_BARS, len(config.inputs), "inputs"), charts)


def trade_offs(inputs: Inputs) -> Section | None:
    config, charts = inputs.config, []
    if len(config.goals) < 2:
        return None
    front, shots = inputs.best, inputs.training_shots
    first, *others = goals = [goal for goal in config.goals if goal in front[0].prediction["outcomes"]]
    means = {goal: np.array([one.prediction["outcomes"][goal]["mean"] for one in front]) for goal in goals}
    feasible = np.array([is_feasible(one.prediction) for one in front])
    for other in others[:MAX_OUTCOMES]:
        x, y = (Axis.of(f"{config.outcomes[name].goal} {name}", config.outcomes[name]) for name in (first, other))
        chart = Chart(other, x, y, origin=inputs.model_origin)
        add_shots(chart, config, shots, shots[first].to_numpy(float), shots[other].to_numpy(float), "shot", faint=True)
        for style, name, chosen in (("infeasible", "likely infeasible", ~feasible), ("front", "Pareto set", feasible)):
            rows = np.flatnonzero(chosen).tolist()
            labels = [assigned(config, front[row].parameters) for row in rows]
            chart.add(style, name, means[first][rows], means[other][rows], links=rows, labels=labels)
        if feasible[0]:
            chart.add("best", "most balanced", means[first][:1], means[other][:1])
        chart.alt = f"{other} against {first}, for the shots and {len(front)} best settings."
        charts.append(chart)
    names, judged = list(config.parameters)[:MAX_COLUMNS], "feasible" in front[0].prediction
    table = []
    for one in front:
        said = [one.prediction["outcomes"][goal] for goal in goals]
        cells = [written(one.parameters[name], EXACT) if name in one.parameters else "" for name in names]
        cells += [spanned(goal["mean"], [goal["low"], goal["high"]], least=4) for goal in said]
        table.append(cells + ([as_chance(one.prediction["feasible"])] if judged else []))
    headers = [inputs.heading(name) for name in (*names, *goals)] + ["Constraints hold"] * judged
    caption = "The settings that the model expects no other to beat in every goal."
    caption += " None of them is likely to meet the constraints." * (not feasible.any())
    settings = [
        {
            "parameters": one.parameters,
            "context": inputs.context,
            "expected": [asdict(fact) for fact in expectations(config, one.prediction)],
        }
        for one in front
    ]
    tables = [Table("The most balanced comes first; 95% intervals", headers, table, list(range(len(front))))]
    return Section(caption + some_of(MAX_COLUMNS, len(config.parameters), "parameters"), charts, tables, {}, settings)

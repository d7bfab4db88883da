"""The views of a Q-Mamba campaign."""

import numpy as np

from controlbo.phrasing import counted
from controlbo.report.inputs import ReportInputs
from controlbo.report.parts import Unavailable
from controlbo.spec import POLICY_ARTIFACT
from controlbo.web.views.charts import Chart, Figure, axis
from controlbo.web.views.shots import MAX_CHARTS
from experiments_db.storage.artifacts import artifact_details

MAX_EPISODES = 50


def training(inputs: ReportInputs) -> Figure:
    if not (trained := artifact_details(inputs.history.store, inputs.config.name, POLICY_ARTIFACT)):
        raise Unavailable("The policy is not trained yet. Run `controlbo train`.")
    epochs, charts = {one["epoch"]: one for one in trained["epochs"]}, []
    for key, name in (("loss", "training loss"), ("score", trained["scored_by"])):
        charts.append(chart := Chart(axis("epoch"), axis(name)))
        chart.add("line", name, list(epochs), [one[key] for one in epochs.values()])
        chart.add("best", "chosen", [trained["chosen_epoch"]], [epochs[trained["chosen_epoch"]][key]])
    return Figure(f"The epoch is chosen by the {trained['scored_by']}.", charts)


def choices(inputs: ReportInputs) -> Figure:
    actions, charts = inputs.kind.policies().actions, []
    numbers = set(inputs.own["shot"][inputs.own["state"] == "completed"][-MAX_EPISODES:])
    played = inputs.history.traces(inputs.config.name, actions.names, numbers) if numbers else ()
    if not (episodes := [traces for _, traces in played if len(traces) == len(actions.names)]):
        raise Unavailable("The policy has played no episode yet.")
    for name in actions.names[:MAX_CHARTS]:
        declared, longest = actions.declared[name], max(len(one[name].values) for one in episodes)
        counts = np.zeros((len(actions.levels[name]), longest))
        for bins in (actions.bins(name, one[name].values) for one in episodes):
            np.add.at(counts, (bins, np.arange(len(bins))), bins >= 0)
        charts.append(chart := Chart(axis("generation"), axis(name, declared)))
        levels = actions.levels[name] if declared.numeric else declared.choices
        shares = counts / np.maximum(counts.sum(axis=0), 1)
        chart.fill("share of episodes", 1 + np.arange(longest), levels, shares.round(3), smooth=False)
    return Figure(f"Over the latest {counted(len(episodes), 'episode')}.", charts)

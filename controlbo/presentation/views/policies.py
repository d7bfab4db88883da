"""The answer and the views of a Q-Mamba campaign."""

from typing import Any

import numpy as np

from controlbo.evaluation.runs import summaries
from controlbo.phrasing import counted, spanned
from controlbo.presentation.answer import Answer
from controlbo.presentation.charts import Axis, Chart
from controlbo.presentation.facts import Fact, written
from controlbo.presentation.inputs import Inputs
from controlbo.presentation.parts import Section, Unavailable, some_of
from controlbo.presentation.views import listings
from controlbo.spec import POLICY_ARTIFACT
from experiments_db.storage.artifacts import artifact_details
from experiments_db.vocabulary.records import Array

MAX_EPISODES = 200
MAX_CHARTS = 9


def _stored(inputs: Inputs, kind: str) -> dict[str, Any] | None:
    return artifact_details(inputs.history.store, inputs.config.name, kind)


def answer(inputs: Inputs) -> Answer:
    if not (trained := _stored(inputs, POLICY_ARTIFACT)):
        steps = "First `collect` or `import` episodes, and then `train` on them."
        return Answer("No policy yet", f"There are {counted(len(inputs.imported), 'stored episode')}. {steps}")
    lead = f"It learned from {counted(trained['episodes'], 'episode')}, and is that of epoch {trained['chosen_epoch']}."
    found = Answer(f"Policy {(inputs.kind.model_hash() or '')[:12]}", lead)
    stored = summaries(inputs.history.store, inputs.config.name, "simulation", 1, inputs.kind.settings())
    if not (current := [result for result, changed in stored if not changed]):
        return found
    [result] = current
    found.lead += (
        f" Below is the mean log10 error over {counted(result['episodes'], 'held-out episode')}. Lower is better."
    )
    for name, own in result["methods"].items():
        gap = own.get("paired", {}).get("log_error")
        detail = f"{spanned(gap['difference'], gap['interval'], '+.2f')} against {result['paired_with']}" if gap else ""
        found.setting.append(Fact(name, written(own["log_error"], 3), detail))
    return found


def declarations(inputs: Inputs) -> Section:
    return listings.declarations(inputs, inputs.kind.policies().actions.declared)


def training(inputs: Inputs) -> Section:
    if not (trained := _stored(inputs, POLICY_ARTIFACT)):
        raise Unavailable("The policy is not trained yet. Run `controlbo train`.")
    epochs, charts = [one["epoch"] for one in trained["epochs"]], []
    for key, name in (("loss", "training loss"), ("score", trained["scored_by"])):
        values, chosen = [one[key] for one in trained["epochs"]], epochs.index(trained["chosen_epoch"])
        chart = Chart(key, Axis("epoch", scale="count"), Axis(name), origin=inputs.origin(trained["datasets"]))
        chart.add("marked line", "", epochs, values)
        chart.add("best", "chosen", [epochs[chosen]], [values[chosen]])
        chart.alt = f"The {name} by epoch, ending at {written(values[-1], 3)}."
        charts.append(chart)
    return Section(f"The epoch is chosen from the second half of training, by the {trained['scored_by']}.", charts)


def choices(inputs: Inputs) -> Section:
    config, actions = inputs.config, inputs.kind.policies().actions
    numbers = inputs.own["shot"][inputs.own["state"] == "completed"][-MAX_EPISODES:]
    played = inputs.history.traces(config.name, actions.names, set(numbers)) if len(numbers) else ()
    episodes = [traces for _, traces in played if len(traces) == len(actions.names)]
    if not episodes:
        raise Unavailable("The policy has played no episode yet.")
    charts = []
    for name in actions.names[:MAX_CHARTS]:
        declared, levels = actions.declared[name], actions.levels[name]
        counts: Array = np.zeros((len(levels), max(len(one[name].values) for one in episodes)))
        for bins in (actions.bins(name, one[name].values) for one in episodes):
            np.add.at(counts, (bins, np.arange(len(bins))), bins >= 0)
        chart = Chart(
            name, Axis("generation", scale="count"), Axis.of(name, declared), "", inputs.origin([config.name])
        )
        heights = levels if declared.numeric else np.arange(len(levels))
        shares = counts / np.maximum(counts.sum(axis=0), 1)
        chart.fill("share of episodes", 1 + np.arange(counts.shape[1]), heights, shares)
        chart.alt = f"How often the policy chose each level of {name}, by generation."
        charts.append(chart)
    caption = f"Over the latest {counted(len(episodes), 'episode')} that it played."
    return Section(caption + some_of(MAX_CHARTS, len(actions.names), "hyperparameters"), charts)

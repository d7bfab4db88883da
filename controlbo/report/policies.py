"""The answer and the views of a Q-Mamba campaign."""

from typing import Any

import numpy as np

from controlbo.evaluation.runs import summaries
from controlbo.phrasing import counted, spanned
from controlbo.report import drawing, listings
from controlbo.report.answer import Answer, Fact
from controlbo.report.drawing import BLUE, INK, canvas, scale
from controlbo.report.inputs import ReportInputs
from controlbo.report.parts import Chart, Section, Unavailable, some_of, written
from controlbo.spec import POLICY_ARTIFACT
from experiments_db.storage.artifacts import artifact_details
from experiments_db.vocabulary.records import Array

MAX_EPISODES = 200
MAX_CHARTS = 9


def _stored(inputs: ReportInputs, kind: str) -> dict[str, Any] | None:
    return artifact_details(inputs.history.store, inputs.config.name, kind)


def answer(inputs: ReportInputs) -> Answer:
    if not (trained := _stored(inputs, POLICY_ARTIFACT)):
        steps = "`controlbo collect` or `controlbo import` stores episodes, and `controlbo train` learns from them."
        return Answer("No policy yet", f"There are {counted(len(inputs.imported), 'stored episode')}. {steps}")
    lead = f"It learned from {counted(trained['episodes'], 'episode')}, and is that of epoch {trained['chosen_epoch']}."
    found = Answer(f"Policy {(inputs.kind.model_hash() or '')[:12]}", lead)
    stored = summaries(inputs.history.store, inputs.config.name, "simulation", 1, inputs.kind.settings())
    if not (current := [result for result, changed in stored if not changed]):
        found.lead += " `controlbo simulate` compares it with other policies." * (
            inputs.config.adapter.kind == "evolution"
        )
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


def declarations(inputs: ReportInputs) -> Section:
    return listings.declarations(inputs, inputs.kind.policies().actions.declared)


def training(inputs: ReportInputs) -> Section:
    if not (trained := _stored(inputs, POLICY_ARTIFACT)):
        raise Unavailable("The policy is not trained yet. Run `controlbo train`.")
    epochs, charts = [one["epoch"] for one in trained["epochs"]], []
    for key, name in (("loss", "training loss"), ("score", trained["scored_by"])):
        figure, axes = canvas(inputs.origin(trained["datasets"]))
        values = [one[key] for one in trained["epochs"]]
        axes.plot(epochs, values, "o-", color=BLUE, markersize=4)
        chosen = epochs.index(trained["chosen_epoch"])
        axes.plot([epochs[chosen]], [values[chosen]], "*", color=INK, markersize=12, label="chosen")
        axes.set_ylabel(drawing.label(name))
        drawing.whole_numbers(axes, "epoch")
        drawing.legend(figure)
        charts.append(Chart(figure, f"The {name} by epoch, ending at {written(values[-1], 3)}.", key))
    return Section(f"The epoch is chosen from the second half of training, by the {trained['scored_by']}.", charts)


def choices(inputs: ReportInputs) -> Section:
    config, actions = inputs.config, inputs.kind.policies().actions
    numbers = inputs.own["shot"][inputs.own["state"] == "completed"][-MAX_EPISODES:]
    played = inputs.history.traces(config.name, actions.names, set(numbers)) if len(numbers) else ()
    episodes = [traces for _, traces in played if len(traces) == len(actions.names)]
    if not episodes:
        raise Unavailable("The policy has played no episode yet. `controlbo run` plays some.")
    charts = []
    for name in actions.names[:MAX_CHARTS]:
        declared, levels = actions.declared[name], actions.levels[name]
        counts: Array = np.zeros((len(levels), max(len(one[name].values) for one in episodes)))
        for bins in (actions.bins(name, one[name].values) for one in episodes):
            np.add.at(counts, (bins, np.arange(len(bins))), bins >= 0)
        figure, axes = canvas(inputs.origin([config.name]))
        heights = levels if declared.numeric else np.arange(len(levels))
        shares = counts / np.maximum(counts.sum(axis=0), 1)
        mesh = axes.pcolormesh(1 + np.arange(counts.shape[1]), heights, shares, cmap="Blues", vmin=0, rasterized=True)
        figure.colorbar(mesh, label="share of episodes")
        axes.grid(False)
        scale(axes, "y", name, declared)
        drawing.whole_numbers(axes, "generation")
        charts.append(Chart(figure, f"How often the policy chose each level of {name}, by generation.", name))
    caption = f"Over the latest {counted(len(episodes), 'episode')} that `controlbo run` played."
    return Section(caption + some_of(MAX_CHARTS, len(actions.names), "hyperparameters"), charts)

"""The top of the report: the best setting, how sure the model is, and how the campaign compares with history."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from controlbo.phrasing import ACCOUNTS, UNKNOWN_HEADERS, as_chance, counted, enough_digits, spanned, unknown_rows
from controlbo.report.inputs import ReportInputs
from controlbo.report.parts import Table, with_unit, written
from controlbo.results import Prediction
from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.errors import ControlboError, listing
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.verdicts import constraint_verdicts, success_rate

MAX_DATASETS = 12


@dataclass(frozen=True)
class Fact:
    name: str
    value: str
    detail: str = ""


@dataclass
class Answer:
    title: str
    lead: str
    setting: list[Fact] = field(default_factory=list)
    confidence: list[Fact] = field(default_factory=list)
    record: list[Fact] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    best: dict[str, Any] | None = None  # as `best --json` has it, without the Pareto set


def answer(inputs: ReportInputs) -> Answer:
    try:
        found = _believed(inputs)
    except ControlboError as why:
        found = _seen(inputs, str(why))
    found.record = _record(inputs)
    if rows := _by_dataset(inputs):
        goal = inputs.config.goals[0]
        headers = ["Dataset", "Origin", "Shots", "Compared", f"Median {goal}", f"Best {goal}"]
        headers += ["Success (95% interval)"] * (len(rows[0]) > len(headers))
        title = "By dataset. Recorded shots are compared only where they lie inside today's bounds"
        found.tables.append(Table(title, headers, rows))
    return found


def _believed(inputs: ReportInputs) -> Answer:
    config = inputs.config
    best, several = inputs.best[0], len(config.goals) > 1
    shots = len(inputs.model.data.outcomes[config.goals[0]])
    grounds = [counted(shots, "shot")] * bool(shots) + ["the prior model"] * bool(inputs.has_prior)
    lead = f"What the model believes, from {' and '.join(grounds)}. {context_words(inputs)}"
    lead = " ".join([lead, *best.prediction.get("corrections", ())])
    found = Answer("Most balanced setting" if several else "Best setting", lead, _setting(config, best.parameters))
    found.best = {"parameters": best.parameters, "context": inputs.context, "prediction": best.prediction}
    found.confidence = confidence(config, best.prediction)
    if rows := unknown_rows(best.prediction):
        found.tables.append(Table("The unknowns of the prior model", UNKNOWN_HEADERS, rows))
    return found


def confidence(config: Problem, said: Prediction) -> list[Fact]:
    """How sure a prediction is."""
    facts = []
    if success := said.get("success"):
        ends = f"95% interval: {as_chance(success['low'])} to {as_chance(success['high'])}"
        facts.append(Fact("Chance of success", as_chance(success["chance"]), ends))
    for name, one in said["outcomes"].items():
        digits = enough_digits([one["low"], one["high"]])
        ends = f"95% interval of the mean: {written(one['low'], digits)} to {written(one['high'], digits)}"
        facts.append(Fact(f"Expected {name}", with_unit(one["mean"], config.outcomes[name].unit, digits), ends))
    for name, risk in said.get("risk", {}).items():
        ends = f"95% interval: {as_chance(risk['low'])} to {as_chance(risk['high'])}"
        facts.append(Fact(f"Risk of breaking {name}", as_chance(risk["share"]), ends))
    chances = {"Chance that the constraints hold": said.get("feasible"), "Chance of no result": said.get("failure")}
    facts += [Fact(name, as_chance(chance)) for name, chance in chances.items() if chance is not None]
    if model := said.get("model"):
        alone = with_unit(model["expects"], config.outcomes[config.goals[0]].unit, 3)
        facts.append(Fact("Trust in the prior model", f"{model['trust']:.0%}", f"Alone, it expects {alone}"))
    for name, dataset in said.get("datasets", {}).items():
        facts.append(Fact(f"Trust in {name}", f"{dataset['trust']:.0%}", ACCOUNTS[dataset["account"]]))
    for name, value in said.get("delivered", {}).items():
        facts.append(Fact(f"Delivered {name}", with_unit(value, config.inputs[name].unit), "Expected, from past gaps"))
    return facts


def _seen(inputs: ReportInputs, why: str) -> Answer:
    """Without a model, the best shot so far."""
    config, goal = inputs.config, inputs.config.goals[0]
    for shots in (_scored(config, inputs.own), _comparable(config, inputs.imported)):
        if len(shots := shots[constraint_verdicts(config, shots).met]):
            row = shots.iloc[int(np.argmax(config.outcomes[goal].sign * shots[goal].to_numpy()))]
            gave = with_unit(float(row[goal]), config.outcomes[goal].unit)
            lead = f"Shot {row['shot']} of {row['dataset']} gave {goal} = {gave}. It is one shot, not a forecast. {why}"
            return Answer("Best shot seen", lead, _setting(config, {name: row[name] for name in config.inputs}))
    steps = "`controlbo import` stores past shots, and `controlbo ask` proposes the next."
    return Answer("No best setting yet", f"{why if len(inputs.shots) else 'There are no shots yet.'} {steps}")


def _setting(problem: Problem, values: Mapping[str, Any]) -> list[Fact]:
    return [Fact(name, with_unit(value, problem.inputs[name].unit, 15)) for name, value in values.items()]


def context_words(inputs: ReportInputs) -> str:
    parts = []
    for name, value in inputs.context.items():
        why = f" ({inputs.assumed[name]})" if name in inputs.assumed else ""
        parts.append(f"{name} = {with_unit(value, inputs.config.context[name].unit, 6)}{why}")
    advice = " Choose another with `--context`." if inputs.assumed else ""
    return f"The context is {', '.join(parts)}.{advice}" if parts else ""


def _scored(problem: Problem, shots: pd.DataFrame) -> pd.DataFrame:
    shots = usable(shots)
    return shots[np.isfinite(shots[problem.goals[0]])]


def _comparable(problem: Problem, shots: pd.DataFrame) -> pd.DataFrame:
    shots = _scored(problem, shots)
    inside = np.ones(len(shots), bool)
    for name, own in problem.inputs.items():
        column = shots[name]
        inside &= (
            column.isna() | (column.isin(own.choices) if own.choices else column.between(*own.bounds))
        ).to_numpy()
    return shots[inside]


def _successes(problem: Problem, shots: pd.DataFrame) -> tuple[int, int, str] | None:
    """How many shots succeeded, of how many that can be judged, and what that means. None if it has no meaning."""
    name, goal = problem.goals[0], problem.outcomes[problem.goals[0]]
    if goal.success_at is not None:
        count = np.nan_to_num(success_rate(goal, shots[name].to_numpy(float))) * len(shots)
        return round(float(count)), len(shots), f"reached {with_unit(goal.success_at, goal.unit)}"
    if any(outcome.constrained for outcome in problem.outcomes.values()):
        met, broke = constraint_verdicts(problem, shots)
        return int(met.sum()), int((met | broke).sum()), "met the constraints"
    return None


def _interval(count: int, total: int) -> list[float]:
    return list(binomtest(count, total).proportion_ci(method="wilson"))


def _record(inputs: ReportInputs) -> list[Fact]:
    config, name = inputs.config, inputs.config.goals[0]
    goal = config.outcomes[name]
    own, past = _scored(config, inputs.own), _comparable(config, inputs.past)
    facts = []
    for who, shots in (("this campaign", own), ("history", past)):
        if not len(shots):
            which = "of this machine inside the bounds " * (shots is past)
            facts.append(Fact(who.capitalize(), "none yet", f"No shot {which}has {name}"))
        elif (success := _successes(config, shots)) and success[1]:
            count, total, meaning = success
            low, high = _interval(count, total)
            detail = f"{count:,} of {counted(total, 'shot')} {meaning}; 95% interval: {low:.0%} to {high:.0%}"
            facts.append(Fact(f"Success rate, {who}", f"{count / total:.0%}", detail))
        else:
            median = with_unit(float(shots[name].median()), goal.unit)
            facts.append(Fact(f"Median {name}, {who}", median, f"Of {counted(len(shots), 'shot')}"))
    if len(own) and len(past) and not _successes(config, own):
        count = int((goal.sign * own[name] > goal.sign * past[name].median()).sum())
        detail = f"{count:,} of {counted(len(own), 'shot')} beat the median of history"
        facts.insert(0, Fact("Success rate", f"{count / len(own):.0%}", detail))
    if config.critical:
        broke = constraint_verdicts(config, inputs.own, config.critical).broke.sum()
        facts.append(Fact("Violations", f"{broke:,}", f"Trials that broke the critical {listing(config.critical)}"))
    if failed := int((usable(inputs.own)["state"] == "failed").sum()):
        facts.append(Fact("Failed shots", f"{failed:,}", "They gave no result, and are not counted in the rates"))
    return facts if len(inputs.shots) else []


def _by_dataset(inputs: ReportInputs) -> list[list[object]]:
    config, name = inputs.config, inputs.config.goals[0]
    goal, rows = config.outcomes[name], []
    groups = [(config.name, inputs.own)] * bool(len(inputs.own))
    groups += [(str(dataset), shots) for dataset, shots in inputs.imported.groupby("dataset", sort=False)]
    for dataset, stored in groups[:MAX_DATASETS]:
        shots = _scored(config, stored) if dataset == config.name else _comparable(config, stored)
        origin = "simulated" if dataset in inputs.simulated else "measured"
        ends = shots[name].median(), goal.sign * (goal.sign * shots[name][constraint_verdicts(config, shots).met]).max()
        row: list[object] = [dataset, origin, f"{len(stored):,}", f"{len(shots):,}"]
        row += [with_unit(float(value), goal.unit) if np.isfinite(value) else "" for value in ends]
        if success := _successes(config, shots):
            count, total, _ = success
            row.append(spanned(count / total, _interval(count, total), ".0%") if total else "")
        rows.append(row)
    return rows

"""A campaign's answer: the best setting, how sure the model is, and how the campaign compares with history."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from controlbo.phrasing import counted, spanned
from controlbo.presentation.facts import Fact, expectations, grounds, quantity, setting_facts
from controlbo.presentation.inputs import Inputs, is_feasible
from controlbo.presentation.parts import Table
from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.errors import ControlboError, listing
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.verdicts import constraint_verdicts, success_rate

MAX_DATASETS = 12


@dataclass
class Answer:
    title: str
    lead: str
    setting: list[Fact] = field(default_factory=list)
    confidence: list[Fact] = field(default_factory=list)
    grounds: list[str] = field(default_factory=list)
    record: list[Fact] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    best: dict[str, Any] | None = None  # as `best --json` has it, without the Pareto set


def answer(inputs: Inputs) -> Answer:
    try:
        shots = len(inputs.model.data.outcomes[inputs.config.lead])
        evidence = " and ".join([counted(shots)] * bool(shots) + ["the prior model"] * inputs.has_prior)
        titles = {0: "Surest setting in the window", 1: "Best setting"}
        found = believed(inputs, titles.get(len(inputs.config.goals), "Most balanced setting"), evidence)
    except ControlboError as why:
        found = _seen(inputs, str(why))
    found.record = _record(inputs)
    if rows := _by_dataset(inputs):
        goal = inputs.config.lead
        headers = [
            "Dataset",
            "Origin",
            "Shots",
            "Compared",
            f"Median {goal}",
            f"{'Best' if inputs.config.goals else 'Highest'} {goal}",
        ]
        headers += ["Success (95% interval)"] * (len(rows[0]) > len(headers))
        title = "By dataset. Recorded shots are compared only where they lie inside today's bounds"
        found.tables.append(Table(title, headers, rows))
    return found


def believed(inputs: Inputs, title: str, evidence: str) -> Answer:
    config, best = inputs.config, inputs.best[0]
    return Answer(
        title + ", but likely infeasible" * (not is_feasible(best.prediction)),
        f"What the model believes, from {evidence}. {context_words(inputs)}".strip(),
        setting_facts(config, best.parameters),
        expectations(config, best.prediction),
        grounds(config, best.prediction),
        best={"parameters": best.parameters, "context": inputs.context, "prediction": best.prediction},
    )


def _seen(inputs: Inputs, why: str) -> Answer:
    """Without a model, the best shot so far."""
    config, goal = inputs.config, inputs.config.lead
    for shots in (_scored(config, inputs.own), _comparable(config, inputs.imported)) if config.goals else ():
        if len(shots := shots[constraint_verdicts(config, shots).met]):
            row = shots.iloc[int(np.argmax(config.outcomes[goal].sign * shots[goal].to_numpy()))]
            gave = quantity(config, goal, float(row[goal]))
            lead = f"Shot {row['shot']} of {row['dataset']} gave {goal} = {gave}. It is one shot, not a forecast. {why}"
            return Answer(
                "Best shot seen",
                lead,
                setting_facts(config, config.conditions.present({name: row[name] for name in config.inputs})),
            )
    steps = "You can `import` past shots, or begin with `ask`."
    return Answer("No best setting yet", f"{why if len(inputs.shots) else 'There are no shots yet.'} {steps}")


def context_words(inputs: Inputs) -> str:
    parts = []
    for name, value in inputs.context.items():
        why = f" ({inputs.assumed[name]})" if name in inputs.assumed else ""
        parts.append(f"{name} = {quantity(inputs.config, name, value, 6)}{why}")
    return f"The context is {', '.join(parts)}." if parts else ""


def _scored(problem: Problem, shots: pd.DataFrame) -> pd.DataFrame:
    shots = usable(shots)
    return shots[np.isfinite(shots[problem.lead])]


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
    name, goal = problem.lead, problem.outcomes[problem.lead]
    if goal.success_at is not None:
        count = np.nan_to_num(success_rate(goal, shots[name].to_numpy(float))) * len(shots)
        return round(float(count)), len(shots), f"reached {quantity(problem, name, goal.success_at)}"
    if any(outcome.constrained for outcome in problem.outcomes.values()):
        met, broke = constraint_verdicts(problem, shots)
        return int(met.sum()), int((met | broke).sum()), "met the constraints"
    return None


def _interval(count: int, total: int) -> list[float]:
    return list(binomtest(count, total).proportion_ci(method="wilson"))


def _record(inputs: Inputs) -> list[Fact]:
    config, name = inputs.config, inputs.config.lead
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
            median = quantity(config, name, float(shots[name].median()))
            facts.append(Fact(f"Median {name}, {who}", median, f"Of {counted(len(shots), 'shot')}"))
    if len(own) and len(past) and config.goals and not _successes(config, own):
        count = int((goal.sign * own[name] > goal.sign * past[name].median()).sum())
        detail = f"{count:,} of {counted(len(own), 'shot')} beat the median of history"
        facts.insert(0, Fact("Success rate", f"{count / len(own):.0%}", detail))
    if config.critical:
        broke = constraint_verdicts(config, inputs.own, config.critical).broke.sum()
        facts.append(Fact("Violations", f"{broke:,}", f"Trials that broke the critical {listing(config.critical)}"))
    if failed := int((usable(inputs.own)["state"] == "failed").sum()):
        facts.append(Fact("Failed shots", f"{failed:,}", "They gave no result, and are not counted in the rates"))
    return facts if len(inputs.shots) else []


def _by_dataset(inputs: Inputs) -> list[list[str]]:
    config, name = inputs.config, inputs.config.lead
    goal, rows = config.outcomes[name], []
    groups = [(config.name, inputs.own)] * bool(len(inputs.own))
    groups += [(str(dataset), shots) for dataset, shots in inputs.imported.groupby("dataset", sort=False)]
    for dataset, stored in groups[:MAX_DATASETS]:
        shots = _scored(config, stored) if dataset == config.name else _comparable(config, stored)
        origin = "simulated" if dataset in inputs.simulated else "measured"
        ends = shots[name].median(), goal.sign * (goal.sign * shots[name][constraint_verdicts(config, shots).met]).max()
        row = [dataset, origin, f"{len(stored):,}", f"{len(shots):,}"]
        row += [quantity(config, name, float(value)) if np.isfinite(value) else "" for value in ends]
        if success := _successes(config, shots):
            count, total, _ = success
            row.append(spanned(count / total, _interval(count, total), ".0%") if total else "")
        rows.append(row)
    return rows

"""The one wording of a setting, a prediction and a correction. Every string is plain text, which a face escapes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from controlbo.phrasing import as_chance, enough_digits, rounded
from controlbo.results import Expected, Prediction, Reply
from experiments_db.vocabulary.columns import EXCLUDED, WITHDRAWN
from experiments_db.vocabulary.problem import Problem

EXACT = 12  # digits: all of a setting's, without the noise of floating point
ACCOUNTS = {  # of another dataset
    "same": "It counts as this machine until shots say otherwise",
    "related": "It seems to have this machine's shape, with a level and a gain of its own",
    "unrelated": "It says little about this machine",
    "opposite": "It seems to have this machine's shape upside down",
}


@dataclass(frozen=True)
class Fact:
    name: str
    value: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.name}: {self.value}" + f" ({self.detail})" * bool(self.detail)


def written(value: object, digits: int = 4) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float):
        return "" if np.isnan(value) else rounded(value, digits)
    return "" if value is None or repr(value) == "<NA>" else str(value)


def unit_of(problem: Problem, name: str) -> str:
    declared = problem.outcomes.get(name) or problem.inputs.get(name)
    return declared.unit if declared else ""


def quantity(problem: Problem, name: str, value: object, digits: int = 4) -> str:
    """Gives a value with its unit, or nothing for a gap."""
    text = written(value, digits)
    return text and f"{text} {unit_of(problem, name)}".strip()


def assigned(problem: Problem, values: Mapping[str, Any], digits: int = EXACT) -> str:
    return ", ".join(f"{name} = {quantity(problem, name, value, digits)}" for name, value in values.items())


def setting_facts(problem: Problem, values: Mapping[str, Any]) -> list[Fact]:
    roles = {"upper": "Leader", "lower": "Follower", None: ""}
    levels = {name: parameter.level for name, parameter in problem.parameters.items()}
    return [Fact(name, quantity(problem, name, x, EXACT), roles[levels.get(name)]) for name, x in values.items()]


def expectations(problem: Problem, prediction: Prediction) -> list[Fact]:
    """Lists what is expected of a setting, safety first. Intervals are those of the mean of many shots."""
    facts = []
    for name, risk in prediction.get("risk", {}).items():
        title = f"Risk of breaking {name}, with {risk['allowed']:.0%} allowed"
        facts.append(Fact(title, as_chance(risk["share"]), _chances(risk["low"], risk["high"])))
    if "feasible" in prediction:
        title = "Chance that the constraints hold" + ", each within its allowed risk" * ("risk" in prediction)
        facts.append(Fact(title, as_chance(prediction["feasible"])))
    if success := prediction.get("success"):
        facts.append(Fact("Chance of success", as_chance(success["chance"]), _chances(success["low"], success["high"])))
    facts += [estimate(problem, f"Expected {name}", name, one) for name, one in prediction.get("outcomes", {}).items()]
    if "failure" in prediction:
        facts.append(Fact("Chance of no result", as_chance(prediction["failure"])))
    if reply := prediction.get("reply"):
        facts += _replies(problem, reply)
    return facts


def _chances(low: float, high: float) -> str:
    ends = as_chance(low), as_chance(high)
    return f"95%: {ends[0]} to {ends[1]}" * (ends[0] != ends[1])


def estimate(problem: Problem, title: str, name: str, one: Expected, level: int = 95) -> Fact:
    digits = enough_digits([one["low"], one["high"]], least=4)
    interval = f"{level}%: {rounded(one['low'], digits)} to {rounded(one['high'], digits)}"
    return Fact(title, quantity(problem, name, one["mean"], digits), interval)


def _replies(problem: Problem, reply: Reply) -> Iterator[Fact]:
    goal = problem.goal_of("upper")
    yield Fact("Chance of this reply", as_chance(reply["chance"]), "or of one near it")
    for other in reply["others"]:
        then = f"the leader then gets {quantity(problem, goal, other['leader_gets'])}"
        yield Fact(f"Chance of the reply {assigned(problem, other['parameters'], 3)}", as_chance(other["chance"]), then)
    yield estimate(problem, f"{goal} over all replies", goal, reply["leader_gets"])


def grounds(problem: Problem, prediction: Prediction) -> list[str]:
    """Lists what a prediction rests on, in sentences."""
    said = [prediction["note"]] if "note" in prediction else []
    priors = {problem.lead: prediction["model"]} if "model" in prediction else {}
    for name, prior in (priors | prediction.get("models", {})).items():
        success = f", with success {as_chance(prior['chance'])}" if "chance" in prior else ""
        alone = f"The prior model alone expects {assigned(problem, {name: prior['expects']}, 4)}{success}"
        said.append(f"{alone}. Trust in it: {prior['trust']:.0%}.")
    if priors and prediction.get("nearest") and "unknowns" not in prediction:  # without shots, it is the hyperprior's
        said.append(f"The shots so far suggest a shift of {assigned(problem, prediction['model']['shift'], 2)}.")
    for name, unknown in prediction.get("unknowns", {}).items():
        digits = enough_digits([unknown["low"], unknown["high"]])
        mean, low, high = (rounded(x, digits) for x in (unknown["mean"], unknown["low"], unknown["high"]))
        verdict = "determined" if unknown["determined"] else "not determined"
        said.append(f"The unknown {name} is about {mean} (90%: {low} to {high}), and {verdict} by the shots.")
    for name, dataset in prediction.get("datasets", {}).items():
        said.append(f"Trust in {name}: {dataset['trust']:.0%}. {ACCOUNTS[dataset['account']]}.")
    if delivered := prediction.get("delivered"):
        said.append(f"The hardware is expected to deliver {assigned(problem, delivered, 4)}, which is allowed for.")
    said += prediction.get("corrections", ())
    if recommended := prediction.get("recommendation"):
        said.append(f"Believed best so far: {assigned(problem, recommended)}.")
    for near in prediction.get("nearest", ()):
        name = prediction.get("nearest_of") or problem.lead
        gave = f"{name} {'≥' if near['at_least'] else '='} {quantity(problem, name, near['outcome'])}"
        said.append(f"Nearby: shot {near['shot']} of {near['dataset']} gave {gave} (distance {near['distance']:.2f}).")
    if policy := prediction.get("policy"):
        said.append(f"The policy {policy[:12]} steers this episode.")
    return said


def change(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """Says what an amendment did."""

    def shown(value: object) -> str:
        return f"{len(value['time']):,} samples" if isinstance(value, dict) else written(value, 15) or "empty"

    if new.get(WITHDRAWN):
        return "withdrawn, with " + ", ".join(f"{name} = {shown(old[name])}" for name in old if name != WITHDRAWN)
    flags = {WITHDRAWN: "restored", EXCLUDED: "excluded" if new.get(EXCLUDED) else "included again"}
    parts = [flags.get(name) or f"{name} from {shown(old.get(name))} to {shown(new[name])}" for name in new]
    return ", ".join(parts) or "traces added"
